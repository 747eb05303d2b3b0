"""Isolated cpuset partitions for real-time vCPUs, from Linux 6.7.

A vCPU's thread moves into a partition below the cgroup that libvirt gave it, and every cgroup
above lists the CPU as exclusive. The partition ends with the guest's cgroups.

libvirt's own cgroup must never be the partition. When a sibling of a partition is given one of its
CPUs, as by `virsh vcpupin`, Linux 6.12 loses track of the partition and its CPUs until a reboot
(`update_cpumask` in kernel/cgroup/cpuset.c). One level down, a partition has no siblings.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from vmplace.capacity.fences import WantedFence
from vmplace.enforce.values import Action, Cpuset, Decision, Kernel
from vmplace.host.cgroups import CPUS, EXCLUSIVE, ISOLATED, MEMBER, PARTITION, ancestors
from vmplace.idset import IdSet, format_ids
from vmplace.notice import Notice
from vmplace.phrases import some_names


def decide_partitions(
    decision: Decision, kernel: Kernel, fences: Mapping[str, WantedFence]
) -> None:
    """Add the actions that isolate these guests' real-time vCPUs, and no others.

    All lifting comes first, as a CPU may pass from one vCPU to another.
    """
    names = [name for name, fence in fences.items() if fence.isolated]
    if not kernel.partitions:
        if names:
            text = f"before Linux 6.7, {some_names(names)} can get no isolated partitions"
            decision.notices.append(Notice("no-partitions", text, *names))
        return
    purpose = Notice("isolate", f"isolate the real-time vCPUs of {some_names(names)}", *names)
    if not names:
        purpose = Notice("isolate-lift", "end the isolated partitions")
    wanted = {
        f"{kernel.guests[name].parent}/{group}/{ISOLATED}": cpus
        for name, fence in fences.items()
        for group, cpus in fence.isolated.items()
    }
    ours = (f"{leaf}/{ISOLATED}" for guest in kernel.guests.values() for leaf in guest.leaves)
    present = {path: kernel.cpusets[path] for path in ours if path in kernel.cpusets}
    sound = {p for p, cpus in wanted.items() if present.get(p) == Cpuset(cpus, cpus, "isolated")}
    for path in (path for path in present if path not in sound):
        decision.actions.append(Action("write", f"{path}/{PARTITION}", MEMBER, purpose))
        decision.actions.append(Action("unnest", path, "", purpose))
    decision.actions += _exclusive_lists(decision, kernel, wanted, purpose)
    for path in (path for path in wanted if path not in sound):
        decision.actions += _isolate(path, wanted[path], purpose)


def _isolate(path: str, cpus: IdSet, purpose: Notice) -> Iterator[Action]:
    yield Action("nest", path, "", purpose)
    for file in (CPUS, EXCLUSIVE):
        yield Action("write", f"{path}/{file}", format_ids(cpus), purpose)
    yield Action("write", f"{path}/{PARTITION}", "isolated", purpose)


def _exclusive_lists(
    decision: Decision, kernel: Kernel, partitions: Mapping[str, IdSet], purpose: Notice
) -> list[Action]:
    """Shrink the lists from the bottom up, then grow them from the top down.

    CPUs that someone else has put in a list stay there.
    """
    below: dict[str, set[int]] = defaultdict(set)
    for partition, cpus in partitions.items():
        for cgroup in ancestors(partition):
            below[cgroup] |= cpus
    shrinking: list[Action] = []
    growing: list[Action] = []
    for cgroup in sorted(c for c in kernel.cpusets if not c.endswith(f"/{ISOLATED}")):
        path, present = f"{cgroup}/{EXCLUSIVE}", kernel.cpusets[cgroup].exclusive
        before = present - kernel.ledger.added(path)
        wanted = before.union(below.get(cgroup, ()))
        if decision.alter(path, before, present, wanted):
            if (kept := present & wanted) != present:
                shrinking.append(Action("write", path, format_ids(kept), purpose))
            if kept != wanted:
                growing.append(Action("write", path, format_ids(wanted), purpose))
    return [*reversed(shrinking), *growing]
