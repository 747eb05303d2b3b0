"""The fences that a host has now, and whether the units that keep them up are installed."""

from collections import Counter
from dataclasses import replace

from vmplace.host import cgroups
from vmplace.host.cgroups import GuestCgroups, read_cpus
from vmplace.host.ledger import read_ledger
from vmplace.host.model import Fence
from vmplace.host.tree import Dump
from vmplace.idset import EMPTY, IdSet

UNITS = "etc/systemd/system"
BOOT_UNIT = "vmplace-boot.service"


def read_enforced(dump: Dump) -> bool | None:
    """Whether systemd runs `vmplace enforce`. None if the files do not show systemd's units."""
    if not dump.names(UNITS):
        return None
    enabled = BOOT_UNIT in dump.names(f"{UNITS}/sysinit.target.wants")
    return enabled and bool(dump.text(f"{UNITS}/{BOOT_UNIT}"))  # a masked unit reads as empty


def read_fences(dump: Dump) -> tuple[Fence, ...] | None:
    """The fence of each running guest that has one. None if the files do not show cgroup v2.

    The ledger says which CPUs are meant for a guest. Those count that no other cgroup can use.
    """
    if dump.text(f"{cgroups.ROOT}/cgroup.controllers") is None:
        return None
    fenced = read_ledger(dump).fenced
    guests = cgroups.guest_cgroups(dump) if fenced else {}
    if not guests:
        return ()
    leaves = {
        name: EMPTY.union(*(_effective(dump, leaf) for leaf in guest.leaves))
        for name, guest in guests.items()
    }
    users = Counter(cpu for cpus in leaves.values() for cpu in cpus)
    host = EMPTY.union(*(_effective(dump, top) for top in cgroups.outermost(dump, guests.values())))
    fences = []
    for name, guest in guests.items():
        if meant := fenced.get(guest.parent):
            kept = frozenset(cpu for cpu in meant - host if users[cpu] == (cpu in leaves[name]))
            fences.append(_with_partitions(dump, guest, Fence(name, kept, "confined")))
    return tuple(fences)


def _effective(dump: Dump, cgroup: str) -> IdSet:
    """The CPUs that a cgroup's threads can use. Those of a real-time vCPU are in its partition."""
    inner = read_cpus(dump, f"{cgroup}/{cgroups.ISOLATED}/{cgroups.EFFECTIVE}")
    return inner or read_cpus(dump, f"{cgroup}/{cgroups.EFFECTIVE}")


def _with_partitions(dump: Dump, guest: GuestCgroups, fence: Fence) -> Fence:
    nested = (f"{leaf}/{cgroups.ISOLATED}" for leaf in guest.leaves)
    states = {path: state for path in nested if (state := dump.text(f"{path}/{cgroups.PARTITION}"))}
    if not states:
        return fence
    invalid = next((state for state in states.values() if state != "isolated"), None)
    valid = (_effective(dump, path) for path, state in states.items() if state == "isolated")
    return replace(fence, kind="isolated", invalid=invalid, closed=EMPTY.union(*valid))
