"""The state of a host beyond its hardware, from the running machine or from a copy of its files."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from vmplace.errors import InputError
from vmplace.host.model import Host, Pages
from vmplace.host.tree import Dump, Folder
from vmplace.idset import IdSet, parse_ids
from vmplace.runtime import nextboot

# What to keep of an archive, beside the files that describe the hardware.
ARCHIVED = (
    r"proc/(?:interrupts|uptime|[0-9]+/comm|irq/[0-9]+/\w+_list|spl/kstat/zfs/arcstats)$",
    r"kernel/mm/ksm/|module/zfs/parameters/",
    *nextboot.ARCHIVED,
)


@dataclass(frozen=True)
class Interrupt:
    """A device's interrupt."""

    number: int
    name: str  # the handler's, such as nvme0q3 or vfio-msix[0](0000:41:00.0)
    counts: Mapping[int, int]  # by CPU, leaving out those that have had none

    def belongs_to(self, devices: Iterable[str]) -> bool:
        """Whether it comes from one of these passed-through devices, by their PCI addresses."""
        return any(address in self.name for address in devices)


@dataclass(frozen=True)
class System:
    """None, or an empty mapping, stands for what cannot be read."""

    interrupts: tuple[Interrupt, ...] | None = None
    interrupt_seconds: float | None = None  # the time that their counts cover
    governors: Mapping[int, str] = field(default_factory=dict)  # by CPU
    ksm_across_nodes: bool | None = None  # KSM runs, and may merge pages of different nodes
    numa_balancing: bool | None = None
    numad: bool | None = None
    zfs_cache_kib: int = 0
    default_page_kib: int | None = None
    next_cmdline: str | None = None  # what the boot loader will pass
    own_pools: tuple[Pages, ...] = ()  # what host-config's unit will set during boot
    pool_script: str | None = None  # another file that sets huge page pools during boot
    pool_hook: str | None = None  # a libvirt hook that sets them when a guest starts


def read_system(dump: Dump, host: Host) -> System:
    """What a machine's files say. Interrupts are counted since boot."""
    ksm = dump.text("sys/kernel/mm/ksm/run")
    across = dump.text("sys/kernel/mm/ksm/merge_across_nodes") != "0"
    balancing = dump.text("proc/sys/kernel/numa_balancing")
    return System(
        interrupts=_interrupts_since_boot(dump),
        interrupt_seconds=_number(dump, "proc/uptime", r"\A"),
        governors=_governors(dump, host),
        ksm_across_nodes=None if ksm is None else ksm == "1" and across,
        numa_balancing=None if balancing is None else balancing in ("1", "3"),  # 2 only promotes
        numad=_runs_numad(dump),
        zfs_cache_kib=_zfs_cache_kib(dump),
        default_page_kib=_number(dump, "proc/meminfo", r"^Hugepagesize:\s*"),
        next_cmdline=nextboot.next_cmdline(dump, host.kernel or ""),
        own_pools=nextboot.own_pools(dump),
        pool_script=nextboot.pool_script(dump),
        pool_hook=nextboot.pool_hook(dump),
    )


def local_system(host: Host, seconds: float) -> System:
    """This machine, with interrupts counted over `seconds`, so that old ones do not count."""
    dump = Dump(Folder(Path("/")))
    system = read_system(dump, host)  # first, as its own reads from disk cause interrupts
    before, started = read_interrupts(dump), time.monotonic()
    if before is None:
        return system
    time.sleep(seconds)
    since = interrupts_between(before, read_interrupts(dump) or ())
    return replace(system, interrupts=since, interrupt_seconds=time.monotonic() - started)


def interrupts_between(
    before: Iterable[Interrupt], after: Iterable[Interrupt]
) -> tuple[Interrupt, ...]:
    """The interrupts of the later reading, with only the counts since the earlier one."""
    earlier = {irq.number: irq.counts for irq in before}
    return tuple(
        replace(irq, counts=_increase(earlier.get(irq.number, {}), irq.counts)) for irq in after
    )


def _increase(before: Mapping[int, int], after: Mapping[int, int]) -> dict[int, int]:
    return {cpu: n - before.get(cpu, 0) for cpu, n in after.items() if n > before.get(cpu, 0)}


def _number(dump: Dump, path: str, before: str) -> int | None:
    """The whole number that follows a pattern in a file."""
    match = re.search(before + "([0-9]{1,19})", dump.text(path) or "", re.MULTILINE)
    return int(match[1]) if match else None


def read_interrupts(dump: Dump) -> tuple[Interrupt, ...] | None:
    """The numbered rows. The others are timers and IPIs, which no affinity moves."""
    header, *rows = (dump.text("proc/interrupts") or "").split("\n")
    cpus = [int(cpu) for cpu in re.findall(r"CPU([0-9]{1,9})", header)]
    found = []
    for row in rows:
        if match := re.match(r"\s*([0-9]{1,9}):((?:\s+[0-9]{1,19}\b)+)(.*)", row):
            counts = zip(cpus, map(int, match[2].split()), strict=False)
            name = "".join(match[3].split()[-1:])
            found.append(Interrupt(int(match[1]), name, {cpu: n for cpu, n in counts if n}))
    return tuple(found) if cpus else None


def _interrupts_since_boot(dump: Dump) -> tuple[Interrupt, ...] | None:
    """Without the counts on CPUs that an interrupt has since been moved away from."""
    interrupts = read_interrupts(dump)
    if interrupts is None:
        return None
    return tuple(
        replace(irq, counts={cpu: n for cpu, n in irq.counts.items() if cpu in affinity})
        if irq.counts and (affinity := _affinity(dump, irq.number))
        else irq
        for irq in interrupts
    )


def _affinity(dump: Dump, irq: int) -> IdSet | None:
    for name in ("effective_affinity_list", "smp_affinity_list"):
        with suppress(InputError):
            if cpus := parse_ids(dump.text(f"proc/irq/{irq}/{name}") or ""):
                return cpus
    return None


def _governors(dump: Dump, host: Host) -> dict[int, str]:
    path = "sys/devices/system/cpu/cpu{}/cpufreq/scaling_governor"
    return {cpu: name for cpu in host.cpus if (name := dump.text(path.format(cpu)))}


def _runs_numad(dump: Dump) -> bool | None:
    names = {dump.text(f"proc/{pid}/comm") for pid in dump.numbered("proc", "")} - {None}
    return "numad" in names if names else None


def _zfs_cache_kib(dump: Dump) -> int:
    """Its present size, or the limit that the operator set. The default limit is most of RAM."""
    size = _number(dump, "proc/spl/kstat/zfs/arcstats", r"^size\s+[0-9]+\s+")
    limit = _number(dump, "sys/module/zfs/parameters/zfs_arc_max", r"\A")
    return max(size or 0, limit or 0) // 1024
