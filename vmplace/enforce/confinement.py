"""Fences: every other cgroup gets a cpuset that leaves the fenced CPUs out.

A guest's cgroups are confined at their leaves. libvirt writes those same files when it pins a
thread, so no fence can make a start or a repin fail.
"""

import posixpath
from collections import defaultdict
from collections.abc import Mapping

from vmplace.capacity.fences import WantedFence, thread_pins
from vmplace.enforce.values import Action, Cpuset, Decision, Kernel, Verb
from vmplace.host.cgroups import CPUS
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import named, some_names


def decide_confinement(
    decision: Decision, state: HostState, kernel: Kernel, fences: Mapping[str, WantedFence]
) -> None:
    """Add the actions that keep the other cgroups off these fences, and off no other CPUs."""
    fenced = EMPTY.union(*(fence.cpus for fence in fences.values()))
    decision.fenced |= {kernel.guests[name].parent: fence.cpus for name, fence in fences.items()}
    purpose = Notice("fence", f"fence {named('CPU', fenced)} for {some_names([*fences])}", *fences)
    if not fenced:
        purpose = Notice("fence-lift", "lift the fences")
    host, outside, pins = state.host, _outsiders(kernel, fences), _leaf_pins(state, kernel)
    held = _held_by_partitions(kernel)
    everywhere = host.cpus | host.offline  # what an empty list stands for
    for cgroup, cpuset in kernel.cpusets.items():
        path, present = f"{cgroup}/{CPUS}", cpuset.cpus or everywhere
        before = pins.get(cgroup) or kernel.ledger.original(path, present)
        wanted = before - fenced if cgroup in outside else before
        if wanted != before and wanted.isdisjoint(host.cpus):
            text = f"the cgroup /{cgroup} is given only fenced CPUs, so it stays on them"
            decision.notices.append(Notice("fence-breached", text, cgroup))
            wanted = before
        if wanted != before or path in kernel.ledger.altered:
            wanted = wanted - held[posixpath.dirname(cgroup)] or present
        if decision.alter(path, before, present, wanted):
            verb: Verb = "release" if wanted == everywhere else "confine"
            decision.actions.append(Action(verb, path, format_ids(wanted), purpose))


def _held_by_partitions(kernel: Kernel) -> defaultdict[str, IdSet]:
    """The CPUs of the partitions directly below each cgroup.

    Such a partition would end if one of its siblings were given any of them.
    """
    held: defaultdict[str, IdSet] = defaultdict(frozenset)
    for cgroup, cpuset in kernel.cpusets.items():
        if cpuset.is_partition:
            held[posixpath.dirname(cgroup)] |= cpuset.exclusive or cpuset.cpus
    return held


def _leaf_pins(state: HostState, kernel: Kernel) -> dict[str, IdSet]:
    """The pin of each leaf that vmplace has narrowed. After a repin, the ledger is out of date."""
    pins = {
        f"{guest.parent}/{group}": pin
        for name, guest in kernel.guests.items()
        if name in state.by_name
        for group, pin in thread_pins(state.by_name[name]).items()
    }
    return {leaf: pin for leaf, pin in pins.items() if f"{leaf}/{CPUS}" in kernel.ledger.altered}


def _outsiders(kernel: Kernel, fences: Mapping[str, WantedFence]) -> set[str]:
    """The host's cgroups, and the guests' leaves that libvirt has filled and no fence takes in.

    Someone else's partitions are left as they are.
    """
    inside = {
        f"{kernel.guests[name].parent}/{group}"
        for name, fence in fences.items()
        for group in fence.inside
    }
    leaves = (cgroup for cgroup, cpuset in kernel.cpusets.items() if cpuset.has_threads)
    outside = {*kernel.outermost, *leaves} - inside
    return {cgroup for cgroup in outside if not kernel.cpusets.get(cgroup, Cpuset()).is_partition}
