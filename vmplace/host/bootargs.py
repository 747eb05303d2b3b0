"""What a kernel makes of a command line: huge page pools, isolation lists, and its mistakes."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from vmplace.host.model import Host, Pages
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.limits import MAX_CPUS
from vmplace.units import MIB, format_size

MAX_LENGTH = 2047  # COMMAND_LINE_SIZE, less its NUL

_CHOICES = {
    "transparent_hugepage": ("always", "madvise", "never"),
    "numa_balancing": ("enable", "disable"),
}
_PLAIN_LISTS = (
    "rcu_nocbs",
    "irqaffinity",
    "systemd.cpu_affinity",
    "workqueue.unbound_cpus",
    "kthread_cpus",
)
_MASK = re.compile(r"[0-9a-fA-F,]{1,2048}")
_WORD = re.compile(r'(?:"[^"]*"?|[^\s"])+')
_SIZE = re.compile(r"([0-9]{1,18})([kmgt]?)", re.IGNORECASE)
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9})/([1-9][0-9]{0,8}))?)?")
_COUNT = re.compile(r"[0-9]{1,18}")
_NODE_COUNT = re.compile(r"([0-9]{1,9}):([0-9]{1,18})")


class BootArgs(NamedTuple):
    """The effect of a kernel command line on one host."""

    pages: tuple[Pages, ...]  # the pools after boot, by size and node
    default_page_kib: int  # what `<hugepages/>` without a size gets
    isolated: IdSet  # out of load balancing: `isolcpus` with the `domain` flag, or with no flag
    nohz_full: IdSet  # from `nohz_full`, or the `nohz` flag of `isolcpus`
    irqaffinity: IdSet
    services: IdSet  # where `systemd.cpu_affinity` keeps all services; empty without it
    conflicts: tuple[str, ...]  # what the kernel ignores, or what defeats itself, a phrase each
    lists: Mapping[str, IdSet]  # every list of CPUs, by its argument or its flag of `isolcpus`


def split_words(cmdline: str) -> list[str]:
    """The arguments, as written. White space between double quotes does not end one."""
    return _WORD.findall(cmdline)


def key_of(word: str) -> str:
    """An argument's name. To the kernel, `-` and `_` in a name are the same."""
    return word.replace('"', "").partition("=")[0].replace("-", "_")


def _value_of(word: str) -> str:
    return word.replace('"', "").partition("=")[2]


def kernel_words(cmdline: str) -> list[str]:
    """The arguments before `--`. Those after it go to init."""
    words = split_words(cmdline)
    return words[: words.index("--")] if "--" in words else words


def kernel_version(host: Host) -> tuple[int, int] | None:
    """The host kernel's major and minor number, if it is known."""
    match = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", host.kernel or "")
    return (int(match[1]), int(match[2])) if match else None


def default_page_kib(host: Host) -> int:
    """The size that `<hugepages/>` gets. Without the command line, a lone pool tells it."""
    filled = {pool.page_kib for node in host.nodes for pool in node.pools if pool.total}
    if host.cmdline is None and len(filled) == 1:
        return filled.pop()
    return parse_bootargs(host.cmdline or "", host).default_page_kib


def _builtin_page_kib(host: Host) -> int:
    """The default huge page size of a kernel that is not told one."""
    sizes = host.huge_page_kib
    if host.arch == "aarch64" and 512 * MIB in sizes:  # 64 KiB base pages
        return 512 * MIB
    if host.arch == "aarch64" and sizes[:2] == (2 * MIB, 32 * MIB):  # 16 KiB base pages
        return 32 * MIB
    return 2 * MIB if not sizes or 2 * MIB in sizes else sizes[0]


def parse_bootargs(cmdline: str, host: Host) -> BootArgs:
    """Read a command line as the host's kernel would. What it would ignore is in `conflicts`."""
    pools = _PoolReader(host)
    conflicts: list[str] = []
    lists: dict[str, IdSet] = {}
    for word in kernel_words(cmdline):
        key, value = key_of(word), _value_of(word)
        try:
            if key in ("default_hugepagesz", "hugepagesz", "hugepages"):
                pools.read(key, value)
            elif key in ("isolcpus", "nohz_full", *_PLAIN_LISTS):
                _read_list(key, value, max(host.cpus | host.offline), lists)
            elif key == "tuned.non_isolcpus" and _MASK.fullmatch(value):
                mask = int("0" + value.replace(",", ""), 16)
                lists[key] = frozenset(cpu for cpu in host.cpus if mask >> cpu & 1)
            elif key in _CHOICES and value not in _CHOICES[key]:
                raise _IgnoredError(f"it takes {' or '.join(_CHOICES[key])}")
        except _IgnoredError as reason:
            conflicts.append(f"{word[:80]} is ignored: {reason}")
    pages = pools.pages()
    conflicts += [*pools.conflicts(pages), *_list_conflicts(lists, host)]
    return BootArgs(
        pages=pages,
        default_page_kib=pools.default_kib,
        isolated=lists.get("domain", EMPTY),
        nohz_full=lists.get("nohz", EMPTY),
        irqaffinity=lists.get("irqaffinity", EMPTY),
        services=lists.get("systemd.cpu_affinity", EMPTY),
        conflicts=tuple(conflicts),
        lists=lists,
    )


def service_cpus(host: Host) -> IdSet:
    """The CPUs that the host's command line keeps its services on. Empty if it names none."""
    named = host.cmdline and "systemd.cpu" in host.cmdline
    return parse_bootargs(host.cmdline or "", host).services & host.cpus if named else EMPTY


def quiet_cpus(host: Host) -> IdSet:
    """The CPUs that the host, as it was booted, keeps its own processes off."""
    return host.isolated | (host.cpus - (service_cpus(host) or host.cpus))


def isolated_by(cmdline: str, last_cpu: int) -> IdSet:
    """`BootArgs.isolated` alone, for a host that is still being read."""
    lists: dict[str, IdSet] = {}
    for word in kernel_words(cmdline):
        if key_of(word) in ("isolcpus", "nohz_full"):
            with suppress(_IgnoredError):
                _read_list(key_of(word), _value_of(word), last_cpu, lists)
    return lists.get("domain", EMPTY)


def listed_cpus(text: str, host: Host) -> IdSet:
    """The host's CPUs in a list of the kernel's form. Empty if the text is no such list."""
    with suppress(_IgnoredError):
        return _cpu_list(text, MAX_CPUS) & host.cpus
    return EMPTY


class _IgnoredError(Exception):
    """The kernel passes over an argument, for this reason."""


def _cpu_list(text: str, last: int) -> IdSet:
    """The kernel's list syntax: `0-3,8`, `all`, `N` for the last CPU, `0-15:2/4` for 2 in 4."""
    cpus: set[int] = set()
    for part in filter(None, text.replace("all", "0-N").replace("N", str(last)).split(",")):
        match = _RANGE.fullmatch(part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise _IgnoredError(f'"{part[:40]}" is not a range of CPUs')
        start, end = int(match[1]), int(match[2] or match[1])
        if end > last:
            raise _IgnoredError(f"the host's last CPU is {last}")
        used, group = int(match[3] or 1), int(match[4] or 1)
        cpus.update(cpu for cpu in range(start, end + 1) if (cpu - start) % group < used)
    return frozenset(cpus)


def _read_list(key: str, value: str, last_cpu: int, lists: dict[str, IdSet]) -> None:
    """Record a list under each thing that it asks for, as the flags of `isolcpus` name them."""
    if key in _PLAIN_LISTS:
        if key.startswith("systemd"):  # it also takes spaces, and CPUs that the host lacks
            value, last_cpu = value.replace(" ", ","), MAX_CPUS
        lists[key] = _cpu_list(value, last_cpu)
        return
    flags = ["nohz"] if key == "nohz_full" else []
    while key == "isolcpus" and (flag := re.match(r"([a-z_]+),", value)):
        flags.append(flag[1])
        value = value[flag.end() :]
    flags = [f for f in flags if f in ("nohz", "domain", "managed_irq")] or ["domain"]
    cpus = _cpu_list(value, last_cpu)
    if any(lists.get(flag, cpus) != cpus for flag in flags):
        raise _IgnoredError("an earlier isolcpus or nohz_full gives other CPUs")
    lists.update(dict.fromkeys(flags, cpus))


def _list_conflicts(lists: Mapping[str, IdSet], host: Host) -> Iterator[str]:
    isolated, tickless = lists.get("domain", EMPTY), lists.get("nohz", EMPTY)
    if isolated and tickless and isolated != tickless:
        yield f"isolcpus has {format_ids(isolated)} but nohz_full has {format_ids(tickless)}"
    if host.cpus <= isolated | tickless:
        yield "isolcpus or nohz_full leaves no CPU for housekeeping"
    elif 0 in tickless:
        yield "nohz_full has the boot CPU, which keeps its tick"
    if overlap := lists.get("irqaffinity", EMPTY) & (isolated | tickless):
        yield f"irqaffinity sends interrupts to the isolated CPUs {format_ids(overlap)}"


class _PoolReader:
    """The kernel's state while it reads huge page arguments, whose order matters."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.default_kib = _builtin_page_kib(host)
        self.default_given = False
        self.sizes: set[int] = set()
        self.size: int | None = 0  # what a count binds to: 0 is the default size; None is nothing
        self.counts: dict[int, Mapping[int, int]] = {}  # by size, then by node

    def read(self, key: str, value: str) -> None:
        if key == "hugepages":
            self._read_count(value)
            return
        self.size = None
        size = self._page_size(value)
        if key == "default_hugepagesz":
            if self.default_given:
                raise _IgnoredError("the default size is given twice")
            self.default_kib, self.default_given = size, True
        elif size in self.sizes:
            raise _IgnoredError("that size is given twice")
        else:
            self.sizes.add(size)
        self.size = size

    def _page_size(self, value: str) -> int:
        match = _SIZE.match(value)
        unit = " kmgt".index(match[2].lower() or " ") if match else 0
        size = (int(match[1]) << 10 * unit) // 1024 if match else 0
        if not size or size not in (self.host.huge_page_kib or (size,)):
            raise _IgnoredError("the host has no huge pages of that size")
        return size

    def _read_count(self, value: str) -> None:
        if self.size is None:
            raise _IgnoredError("it does not follow a valid hugepagesz")
        if self.size in self.counts:
            raise _IgnoredError("that size has a count already")
        if ":" in value:
            self.counts[self.size] = self._per_node(value)
        elif total := _COUNT.match(value):
            self.counts[self.size] = spread_pages(self.host, int(total[0]))
        else:
            raise _IgnoredError("it is not a number")

    def _per_node(self, value: str) -> dict[int, int]:
        counts = {}
        for part in value.rstrip(",").split(","):
            match = _NODE_COUNT.fullmatch(part)
            if not match:
                raise _IgnoredError(f'"{part[:40]}" is not NODE:COUNT')
            if int(match[1]) not in self.host.node:
                raise _IgnoredError(f"the host has no node {match[1]}")
            counts[int(match[1])] = int(match[2])
        # Distributions carry this form back to older kernels; pools that match it show as much.
        if not takes_node_counts(self.host, frozenset(counts)) and not self._granted(counts):
            raise _IgnoredError("this kernel cannot take a count for those nodes")
        return counts

    def _granted(self, counts: Mapping[int, int]) -> bool:
        return all(
            any(pool.total == count for pool in self.host.node[node].pools)
            for node, count in counts.items()
        )

    def pages(self) -> tuple[Pages, ...]:
        counts = {size: nodes for size, nodes in self.counts.items() if size}
        if 0 in self.counts:
            counts[self.default_kib] = self.counts[0]
        return tuple(
            Pages(node, size, count)
            for size in sorted(counts)
            for node, count in sorted(counts[size].items())
            if count
        )

    def conflicts(self, pages: tuple[Pages, ...]) -> Iterator[str]:
        if 0 in self.counts and self.default_kib in self.counts:
            yield "hugepages before any size overrides the later count for the default size"
        for node in self.host.nodes:
            asked = sum(p.page_kib * p.count for p in pages if p.node == node.id)
            if asked and node.memory_kib is not None and asked >= node.memory_kib:
                yield (
                    f"hugepages asks for {format_size(asked)} on node {node.id}, "
                    f"which has {format_size(node.memory_kib)}"
                )


def spread_pages(host: Host, total: int) -> dict[int, int]:
    """What each node gets of a plain count of huge pages."""
    nodes = sorted(host.memory_nodes)
    return {node: (total + len(nodes) - 1 - i) // len(nodes) for i, node in enumerate(nodes)}


def takes_node_counts(host: Host, nodes: IdSet) -> bool:
    """Whether `hugepages=NODE:COUNT` works for these nodes. An unknown kernel counts as new."""
    if host.arch.startswith("ppc"):  # firmware hands out the gigantic pages there
        return False
    # Linux 5.16 added the form, but until 5.19 took the number of nodes for the highest id.
    sparse = max(nodes, default=0) >= len(host.nodes)
    return (kernel_version(host) or (99, 0)) >= ((5, 19) if sparse else (5, 16))
