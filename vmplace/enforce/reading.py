"""Reading the cpusets and the interrupts of a running kernel. Nothing here changes anything."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from vmplace.enforce.values import (
    DEFAULT_AFFINITY,
    IRQBALANCE_SETTINGS,
    WORK_QUEUES,
    Affinity,
    Cpuset,
    Irqbalance,
    Kernel,
)
from vmplace.errors import InputError
from vmplace.host import cgroups
from vmplace.host.cgroups import (
    CPUS,
    EXCLUSIVE,
    ISOLATED,
    MEMBER,
    PARTITION,
    ROOT,
    GuestCgroups,
    read_cpus,
)
from vmplace.host.fences import UNITS
from vmplace.host.ledger import Ledger, read_ledger
from vmplace.host.tree import Dump
from vmplace.idset import EMPTY, IdSet, ids_of_mask, parse_ids
from vmplace.runtime.nextboot import pool_hook

_PASSED_THROUGH = re.compile(r"vfio-.*\((.+)\)")  # such as vfio-msix[0](0000:41:00.0)
_BANNED = re.compile(
    r"""^[^#\n]*IRQBALANCE_BANNED_(CPULIST|CPUS)=["']?([-,0-9a-fA-F]+)""", re.MULTILINE
)
_ALLOWED = re.compile(r"^Cpus_allowed:\s*(\S+)", re.MULTILINE)
_FLAGS, _NO_SETAFFINITY = 6, 0x04000000  # a field of /proc/PID/stat after the name, and a bit in it
_IRQBALANCE_DROP_INS = f"{UNITS}/irqbalance.service.d"
_IRQBALANCE_FILES = ("etc/default/irqbalance", "etc/sysconfig/irqbalance")


def read_kernel(dump: Dump) -> Kernel:
    """The present settings, with the ledger that says which of them are vmplace's."""
    ledger, guests = read_ledger(dump), cgroups.guest_cgroups(dump)
    outermost = cgroups.outermost(dump, guests.values())
    return Kernel(
        guests,
        _cpusets(dump, guests, outermost, ledger),
        tuple(outermost),
        cgroups.has_partitions(dump),
        (*_affinities(dump), *_root_tasks(dump)),
        _irqbalance(dump),
        pool_hook(dump) is not None,
        ledger,
    )


def _cpusets(
    dump: Dump, guests: Mapping[str, GuestCgroups], outermost: list[str], ledger: Ledger
) -> dict[str, Cpuset]:
    """Those of the guests, those above and beside them, and those that the ledger names."""
    leaves = {leaf for guest in guests.values() for leaf in guest.leaves}
    above = {cgroup for leaf in leaves for cgroup in cgroups.ancestors(leaf)}
    altered = (posixpath.dirname(path) for path in ledger.altered if path.startswith(ROOT))
    own = (f"{leaf}/{ISOLATED}" for leaf in leaves)
    found = {}
    for cgroup in sorted({*leaves, *own, *above, *outermost, *altered}):
        if (cpus := dump.text(f"{cgroup}/{CPUS}")) is not None:
            found[cgroup] = Cpuset(
                parse_ids(cpus),
                read_cpus(dump, f"{cgroup}/{EXCLUSIVE}"),
                dump.text(f"{cgroup}/{PARTITION}") or MEMBER,
                cgroup in leaves and "populated 1" in (dump.text(f"{cgroup}/cgroup.events") or ""),
            )
    return found


def _root_tasks(dump: Dump) -> Iterator[Affinity]:
    """The tasks in the root cgroup, which has no cpuset, less those that must stay where they are.

    An interrupt's thread follows its interrupt.
    """
    online = read_cpus(dump, "sys/devices/system/cpu/online")
    for task in (dump.text(f"{ROOT}/cgroup.threads") or "").split():
        head, _, rest = (dump.text(f"proc/{task}/stat") or "").rpartition(") ")
        if rest and not int(rest.split()[_FLAGS]) & _NO_SETAFFINITY and " (irq/" not in head:
            allowed = _ALLOWED.search(dump.text(f"proc/{task}/status") or "")
            if cpus := _mask(allowed and allowed[1]) & online:
                yield Affinity(f"proc/{task}", cpus, is_task=True)


def _affinities(dump: Dump) -> Iterator[Affinity]:
    # The kernel takes the CPUs of isolated partitions out of `cpumask` by itself.
    queues = dump.text(f"{WORK_QUEUES}_requested") or dump.text(WORK_QUEUES)
    for path, mask in ((DEFAULT_AFFINITY, dump.text(DEFAULT_AFFINITY)), (WORK_QUEUES, queues)):
        if cpus := _mask(mask):
            yield Affinity(path, cpus)
    for number in dump.numbered("proc/irq", ""):
        folder = f"proc/irq/{number}"
        if cpus := _mask(dump.text(f"{folder}/smp_affinity")):
            handlers = filter(None, map(_PASSED_THROUGH.fullmatch, dump.names(folder)))
            device = next((match[1] for match in handlers), None)
            yield Affinity(f"{folder}/smp_affinity", cpus, dump.number(f"{folder}/node"), device)


def _mask(text: str | None) -> IdSet:
    with suppress(ValueError):
        return ids_of_mask(int((text or "").replace(",", ""), 16))
    return EMPTY


def _irqbalance(dump: Dump) -> Irqbalance | None:
    """Without a ban from the operator, irqbalance leaves the isolated and tickless CPUs alone."""
    by_vmplace = _banned(dump, IRQBALANCE_SETTINGS)
    if not by_vmplace and "invocation:irqbalance.service" not in dump.names("run/systemd/units"):
        return None
    drop_ins = (f"{_IRQBALANCE_DROP_INS}/{name}" for name in dump.names(_IRQBALANCE_DROP_INS))
    stated = EMPTY.union(*(_banned(dump, path) for path in (*drop_ins, *_IRQBALANCE_FILES)))
    quiet = (read_cpus(dump, f"sys/devices/system/cpu/{n}") for n in ("isolated", "nohz_full"))
    return Irqbalance(stated or EMPTY.union(*quiet), by_vmplace)


def _banned(dump: Dump, path: str) -> IdSet:
    cpus = EMPTY
    for form, value in _BANNED.findall(dump.text(path) or ""):
        with suppress(InputError):
            cpus |= parse_ids(value) if form == "CPULIST" else _mask(value)
    return cpus
