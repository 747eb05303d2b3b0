"""The cpusets of cgroup v2, and where libvirt has put each running guest among them."""

import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from vmplace.errors import InputError
from vmplace.host.tree import Dump
from vmplace.idset import EMPTY, IdSet, parse_ids

ROOT = "sys/fs/cgroup"
RUNNING = "run/libvirt/qemu"  # libvirt's status file and pid file for each running guest
CPUS, EXCLUSIVE, PARTITION = "cpuset.cpus", "cpuset.cpus.exclusive", "cpuset.cpus.partition"
EFFECTIVE = "cpuset.cpus.effective"
MEMBER = "member"  # the state of a cgroup that is no partition
ISOLATED = "vmplace"  # the name of the partition that vmplace makes below a real-time vCPU's cgroup

_THREAD_GROUP = re.compile(r"emulator|(vcpu|iothread)[0-9]+")
_GUEST = re.compile(r"machine-qemu.*\.scope|.*\.libvirt-qemu")  # with systemd, and without
_EMULATOR = re.compile(r"^0::(/.+)/emulator$", re.MULTILINE)


@dataclass(frozen=True)
class GuestCgroups:
    """The cgroups of one running guest. Paths begin with `ROOT`."""

    parent: str  # the cgroup above those of its threads
    threads: tuple[str, ...]  # the names of those cgroups: emulator, vcpu0, iothread1 and so on

    @property
    def leaves(self) -> list[str]:
        """The paths of those cgroups."""
        return [f"{self.parent}/{name}" for name in self.threads]


def guest_cgroups(dump: Dump) -> dict[str, GuestCgroups]:
    """The cgroups of each guest of the system's libvirt, by the guest's name."""
    found = {}
    for file in dump.names(RUNNING):
        name, ending = posixpath.splitext(file)
        pid = dump.number(f"{RUNNING}/{file}") if ending == ".pid" else None
        if pid and (match := _EMULATOR.search(dump.text(f"proc/{pid}/cgroup") or "")):
            parent = ROOT + match[1]
            threads = filter(_THREAD_GROUP.fullmatch, dump.names(parent))
            found[name] = GuestCgroups(parent, tuple(threads))
    return found


def ancestors(cgroup: str) -> list[str]:
    """The cgroups between the root and this one, from the top down, with neither of the two."""
    parts = cgroup.removeprefix(f"{ROOT}/").split("/")
    return ["/".join([ROOT, *parts[:depth]]) for depth in range(1, len(parts))]


def children(dump: Dump, cgroup: str) -> list[str]:
    """The cgroups directly below this one that have a cpuset."""
    below = (f"{cgroup}/{name}" for name in dump.names(cgroup))
    return [path for path in below if dump.text(f"{path}/{CPUS}") is not None]


def outermost(dump: Dump, guests: Iterable[GuestCgroups]) -> list[str]:
    """The topmost cgroups that hold no guest. With the guests' leaves, they cover all but the root.

    A guest that is just starting is passed over, as it has a cgroup but no leaves yet.
    """
    above = {ROOT, *(cgroup for guest in guests for cgroup in ancestors(guest.parent))}
    slices = (cgroup for cgroup in above if not _is_guest(cgroup))
    below = (child for cgroup in slices for child in children(dump, cgroup))
    return sorted(child for child in below if child not in above and not _is_guest(child))


def _is_guest(cgroup: str) -> bool:
    return bool(_GUEST.fullmatch(posixpath.basename(cgroup)))


def has_partitions(dump: Dump) -> bool:
    """False if cpusets lack the exclusive lists that deep partitions need, as before Linux 6.7."""
    return all(dump.text(f"{top}/{EXCLUSIVE}") is not None for top in children(dump, ROOT)[:1])


def read_cpus(dump: Dump, path: str) -> IdSet:
    """The CPUs that a file lists. A file that is missing lists none."""
    with suppress(InputError):
        return parse_ids(dump.text(path) or "")
    return EMPTY
