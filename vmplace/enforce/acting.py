"""Taking the actions of a decision on a running kernel, and keeping the ledger."""

import fcntl
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from vmplace.enforce.programs import run_program
from vmplace.enforce.values import Action, Decision, Verb
from vmplace.errors import TooFewPagesError, VmplaceError
from vmplace.files import write_files
from vmplace.host import ledger
from vmplace.host.cgroups import (
    CPUS,
    EFFECTIVE,
    ISOLATED,
    MEMBER,
    PARTITION,
    guest_cgroups,
    read_cpus,
)
from vmplace.host.ledger import Ledger
from vmplace.host.tree import Dump, Folder
from vmplace.idset import EMPTY, IdSet, ids_of_mask, parse_ids
from vmplace.notice import Notice


@contextmanager
def exclusively(root: Path) -> Iterator[None]:
    """Wait until no other run is changing this host."""
    folder = (root / ledger.PATH).parent
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder / "enforce.lock", os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


@contextmanager
def partitions_lifted(root: Path, name: str, cpus: IdSet) -> Iterator[None]:
    """Lift the partitions that would keep libvirt from pinning a guest's threads to these CPUs.

    No run restores them until the block ends. The new pins then make the units run.
    """
    dump = Dump(Folder(root))
    if not ledger.read_ledger(dump).fenced:
        yield
        return
    with exclusively(root):
        for owner, guest in guest_cgroups(dump).items():
            for cgroup in (f"{leaf}/{ISOLATED}" for leaf in guest.leaves):
                held = read_cpus(dump, f"{cgroup}/{CPUS}")
                if held and (owner == name or held & cpus):
                    with suppress(OSError):  # the guest has just stopped
                        _write(root / cgroup / PARTITION, MEMBER)
        yield


def carry_out(root: Path, decision: Decision) -> dict[Notice, str]:
    """Take every action that can be taken. Returns the first error of each change that had one."""
    if decision.ledger != decision.earlier:
        _store(root, decision.ledger)
    errors: dict[Notice, str] = {}
    refused = {}
    for action in decision.actions:
        try:
            _DOERS[action.verb](root / action.path, action.value)
        except (OSError, VmplaceError) as error:
            if action.verb in ("pin", "steer", "grow"):
                refused[action.path] = action.value
            errors.setdefault(action.purpose, _cause(action, error))
    if refused:
        _store(root, replace(decision.ledger, refused=decision.refused | refused))
    return errors


def _cause(action: Action, error: Exception) -> str:
    return f"/{action.path}: {error.strerror}" if isinstance(error, OSError) else str(error)


def _store(root: Path, new: Ledger) -> None:
    if new == Ledger():
        (root / ledger.PATH).unlink(missing_ok=True)
    else:
        write_files({root / ledger.PATH: ledger.ledger_text(new)})


def _write(path: Path, value: str) -> None:
    """The newline makes an empty value a write all the same. A missing file is never made."""
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, f"{value}\n".encode())
    finally:
        os.close(descriptor)


def _confine(path: Path, value: str) -> None:
    """Write a cgroup's CPUs, and give back the affinities that this wipes.

    Before Linux 6.2, a new cpuset wipes its threads' own affinities, such as DPDK's. A later kernel
    remembers them whole, fenced CPUs included, so an affinity that it has kept is not set again.
    Every kernel wipes the affinity with which `isolcpus` keeps threads off the isolated CPUs.
    """
    before, isolated = _allowed_cpus(path.parent), _isolated_cpus()
    pinned = list(_pinned_threads(before))
    _write(path, value)
    after = _allowed_cpus(path.parent) if pinned else {}
    for cgroup, thread, own in pinned:
        allowed = after.get(cgroup, EMPTY)
        by_isolcpus = own == before[cgroup] - isolated
        wanted = allowed - isolated if by_isolcpus else own & allowed
        with suppress(OSError):  # it has ended, or none of its CPUs is left
            now = os.sched_getaffinity(thread)
            if now != wanted and (by_isolcpus or now == allowed):
                os.sched_setaffinity(thread, wanted)


def _release(path: Path, value: str) -> None:
    _confine(path, value)
    with suppress(OSError):  # the kernel lets the list be emptied only where there is no task
        _write(path, "")


def _nest(path: Path, _: str) -> None:
    _write(path.parent / "cgroup.subtree_control", "+cpuset")
    path.mkdir(exist_ok=True)
    _write(path / "cgroup.type", "threaded")
    _move_threads(path.parent, path)


def _unnest(path: Path, _: str) -> None:
    _move_threads(path, path.parent)
    path.rmdir()
    _write(path.parent / "cgroup.subtree_control", "-cpuset")


def _move_threads(source: Path, target: Path) -> None:
    for thread in (source / "cgroup.threads").read_text().split():
        _write(target / "cgroup.threads", thread)


def _pin(path: Path, mask: str) -> None:
    os.sched_setaffinity(int(path.name), ids_of_mask(int(mask.replace(",", ""), 16)))


def _isolated_cpus() -> IdSet:
    return read_cpus(Dump(Folder(Path("/"))), "sys/devices/system/cpu/isolated")


def _allowed_cpus(top: Path) -> dict[Path, IdSet]:
    """The CPUs that a cgroup and each one below it may use."""
    allowed: dict[Path, IdSet] = {}
    for cgroup in (listing.parent for listing in top.rglob("cgroup.threads")):
        allowed[cgroup] = allowed.get(cgroup.parent, EMPTY)
        with suppress(OSError):  # a cgroup without the controller has its parent's cpuset
            allowed[cgroup] = parse_ids((cgroup / EFFECTIVE).read_text())
    return allowed


def _pinned_threads(allowed: Mapping[Path, IdSet]) -> Iterator[tuple[Path, int, IdSet]]:
    """Each thread that may run on fewer CPUs than its cgroup, with that cgroup and those CPUs."""
    for cgroup, cpus in allowed.items():
        with suppress(OSError):
            for thread in map(int, (cgroup / "cgroup.threads").read_text().split()):
                with suppress(OSError):
                    if (own := frozenset(os.sched_getaffinity(thread))) < cpus:
                        yield cgroup, thread, own


def _ban(path: Path, cpus: str) -> None:
    """The older variable is emptied, as irqbalance would prefer it."""
    if cpus:
        write_files({path: f"IRQBALANCE_BANNED_CPUS=\nIRQBALANCE_BANNED_CPULIST={cpus}\n"})
    else:
        path.unlink(missing_ok=True)
    run_program("systemctl", "try-restart", "--no-block", "irqbalance.service")


def _grow(path: Path, count: str) -> None:
    if int(path.read_text()) < int(count):  # someone else may have grown it further just now
        _write(path, count)
    if (granted := int(path.read_text())) < int(count):
        raise TooFewPagesError(f"the kernel granted only {granted}", "free some memory, or reboot")


def _mount(path: Path, size: str) -> None:
    path.mkdir(exist_ok=True)
    options = f"pagesize={size},nosuid,nodev"
    run_program("mount", "-t", "hugetlbfs", "-o", options, "hugetlbfs", str(path))


_DOERS: Mapping[Verb, Callable[[Path, str], None]] = {
    "write": _write,
    "nest": _nest,
    "unnest": _unnest,
    "confine": _confine,
    "release": _release,
    "pin": _pin,
    "steer": _write,
    "ban": _ban,
    "grow": _grow,
    "mount": _mount,
}
