"""What a reader finds in its source, and the one way that becomes a `Host`."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from vmplace.arithmetic import grouped
from vmplace.errors import MalformedError
from vmplace.host import gaps
from vmplace.host.kinds import Traits, core_kinds
from vmplace.host.model import Core, Host, Hypervisor, Node
from vmplace.host.pci import Device
from vmplace.host.snapshot import check_host
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.notice import Notice
from vmplace.units import GIB, MIB, format_size

NO_NODES = Notice("no-nodes", "NUMA nodes are not listed; assuming one")
NO_SOCKETS = Notice("no-sockets", "sockets are not listed; assuming one for each node")
AGAIN = "save it again, or run `vmplace probe -o host.json` on the host"

_SUFFIX = re.compile(r"(\.tar)?\.(xml|txt|csv|tar|t?[gx]z|t?bz2)$", re.IGNORECASE)
_VENDORS = {"AuthenticAMD": "AMD", "GenuineIntel": "Intel", "HygonGenuine": "Hygon"}
# POWER is absent: its sizes depend on whether the MMU runs in hash or radix mode.
_USUAL_PAGES = {
    "x86_64": (2 * MIB, GIB),
    "aarch64": (2 * MIB, GIB),
    "riscv64": (2 * MIB, GIB),
    "s390x": (MIB,),
}


@dataclass(frozen=True)
class Cpu:
    """An online CPU. CPUs with equal `core` keys are siblings; equal `l3` keys share that cache."""

    id: int
    core: Hashable
    socket: int
    node: int | None
    l3: Hashable | None = None
    l3_kib: int | None = None
    traits: Traits = field(default_factory=Traits)
    l3_id: int | None = None  # the kernel's


@dataclass(frozen=True)
class Survey:
    """A host as its source gives it. None stands for what the source does not say."""

    cpus: Sequence[Cpu]
    nodes: Sequence[Node]
    name: str | None = None
    arch: str | None = None
    vendor: str = ""
    model: str = ""
    huge_page_kib: Iterable[int] | None = None
    usual_pages: bool = True  # whether the architecture's usual sizes may stand in for those
    offline: IdSet = EMPTY
    isolated: IdSet | None = None
    devices: Iterable[Device] = ()
    cmdline: str | None = None
    kernel: str | None = None
    hypervisor: Hypervisor | None = None
    notes: Sequence[Notice] = ()


def build_host(survey: Survey, source: str) -> Host:
    """The host, with a note in `unknown` for each gap and for what is assumed in its place."""
    if not survey.cpus:
        raise MalformedError(f"{source} lists no online CPUs", AGAIN)
    if len({cpu.id for cpu in survey.cpus}) < len(survey.cpus):
        twice = Counter(cpu.id for cpu in survey.cpus).most_common(1)[0][0]
        raise MalformedError(f"{source} lists CPU {twice} more than once", AGAIN)
    cores, l3_kib = _cores(survey.cpus)
    online = frozenset(cpu.id for cpu in survey.cpus)
    host = Host(
        name=_one_line(survey.name or _SUFFIX.sub("", PurePath(source).name)) or "host",
        cores=cores,
        nodes=_ordered(survey.nodes),
        arch=survey.arch or "x86_64",
        vendor=_VENDORS.get(survey.vendor, survey.vendor),
        model=_one_line(survey.model),
        l3_kib=l3_kib,
        l3_ids=_l3_ids(survey.cpus, cores),
        huge_page_kib=_page_sizes(survey),
        offline=survey.offline - online,
        isolated=(survey.isolated or EMPTY) & online,
        devices=_devices(survey),
        cmdline=survey.cmdline,
        kernel=survey.kernel,
        hypervisor=survey.hypervisor,
    )
    check_host(host, source)
    return replace(host, unknown=(*survey.notes, *_topology_gaps(host), *_other_gaps(survey, host)))


def with_node_memory(host: Host, kib: int) -> Host:
    """The host with this much memory on each node whose size its source does not give."""
    lacking = [node.id for node in host.nodes if node.memory_kib is None]
    if lacking:
        message = f"assuming {format_size(kib)} on {_nodes(lacking)}, as --node-memory says"
        note = Notice("node-memory-given", message)
    else:
        message = "--node-memory is not used, as the size of every node is known"
        note = Notice("node-memory-unused", message)
    return replace(
        host,
        nodes=tuple(replace(n, memory_kib=kib) if n.id in lacking else n for n in host.nodes),
        unknown=(*(gap for gap in host.unknown if gap.code != "no-node-memory"), note),
    )


def whole_number(text: str | None, what: str, source: str) -> int:
    """The value of a field that must be a number of zero or more."""
    if text is None or not re.fullmatch(r"\s*[0-9]{1,19}\s*", text):
        found = "missing" if text is None else f"{text[:40]!r}, not a number"
        raise MalformedError(f"{source} is damaged: {what} is {found}", AGAIN)
    return int(text)


def huge_sizes(page_kib: Iterable[int]) -> list[int]:
    """The huge page sizes in a list that holds the base page size as well."""
    sizes = sorted(set(page_kib) - {0})
    return [kib for kib in sizes if kib > 64 or (kib == 64 and kib != sizes[0])]


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))


def _cores(cpus: Iterable[Cpu]) -> tuple[tuple[Core, ...], dict[int, int | None]]:
    """The cores, and the size of each L3 group. Groups are numbered in order of first CPU."""
    threads = grouped(sorted(cpus, key=lambda cpu: cpu.id), lambda cpu: cpu.core)
    firsts = [siblings[0] for siblings in threads.values()]
    sizes = {cpu.l3: cpu.l3_kib or None for cpu in firsts if cpu.l3 is not None}
    group: Mapping[Hashable, int] = {key: i for i, key in enumerate(sizes)}
    kinds = core_kinds([cpu.traits for cpu in firsts])
    cores = tuple(
        Core(tuple(c.id for c in threads[cpu.core]), cpu.socket, cpu.node, group.get(cpu.l3), kind)
        for cpu, kind in zip(firsts, kinds, strict=True)
    )
    return cores, dict(enumerate(sizes.values()))


def _l3_ids(cpus: Iterable[Cpu], cores: Iterable[Core]) -> dict[int, int]:
    """The kernel's id of each L3 group, if the source gives each group an id of its own."""
    given = {cpu.id: cpu.l3_id for cpu in cpus}
    found = {core.l3: given[core.cpus[0]] for core in cores if core.l3 is not None}
    ids = {l3: number for l3, number in found.items() if number is not None and number < 2**32}
    return ids if len(set(ids.values())) == len(found) else {}


def _ordered(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """The nodes by id. A source in which every node has zero memory does not know their sizes."""
    if not any(node.memory_kib for node in nodes):
        nodes = [replace(node, memory_kib=None) for node in nodes]
    return tuple(sorted(nodes, key=lambda node: node.id))


def _page_sizes(survey: Survey) -> tuple[int, ...]:
    if survey.huge_page_kib is not None:
        return tuple(sorted(set(survey.huge_page_kib)))
    return _USUAL_PAGES.get(survey.arch or "x86_64", ()) if survey.usual_pages else ()


def _devices(survey: Survey) -> tuple[Device, ...]:
    """Firmware names no node for a device on a host that has only one, and may name a false one."""
    ids = {node.id for node in survey.nodes}
    fallback = survey.nodes[0].id if len(ids) == 1 else None
    devices = (d if d.node in ids else replace(d, node=fallback) for d in survey.devices)
    return tuple(sorted(devices, key=lambda device: (len(device.address), device.address)))


def _nodes(ids: Sequence[int]) -> str:
    return f"node{'s' * (len(ids) > 1)} {format_ids(ids)}"


def _topology_gaps(host: Host) -> Iterable[Notice]:
    if lacking := [node.id for node in host.nodes if node.memory_kib is None]:
        text = (
            f"the memory size of {_nodes(lacking)} is unknown, so nothing checks that memory "
            "fits; give it with --node-memory SIZE"
        )
        yield Notice("no-node-memory", text)
    if strays := [cpu for core in host.cores if core.node is None for cpu in core.cpus]:
        yield Notice("cpus-without-node", f"CPUs {format_ids(strays)} are in no NUMA node")
    if not host.l3_kib:
        text = "no L3 cache is listed; assuming that all cores of a node are equally near"
        yield Notice("no-l3", text)
    elif None in host.l3_kib.values():
        yield Notice("no-l3-sizes", "L3 sizes are unknown; assuming that they are equal")
    if len(host.nodes) > 1 and not all(node.distances for node in host.nodes):
        yield Notice("no-distances", "distances between nodes are unknown; assuming 20")


def _other_gaps(survey: Survey, host: Host) -> Iterable[Notice]:
    if survey.arch is None:
        yield gaps.NO_ARCH
    if host.arch == "x86_64" and not host.vendor and len(host.cpus) > len(host.cores):
        text = "the CPU vendor is unknown; on AMD, a guest sees its siblings only with topoext"
        yield Notice("no-vendor", text)
    if survey.huge_page_kib is None:
        assumed = " and ".join(map(format_size, host.huge_page_kib)) or "none"
        yield Notice(gaps.NO_PAGE_SIZES.code, f"{gaps.NO_PAGE_SIZES}; assuming {assumed}")
    timed = any(cpu.traits.max_mhz or cpu.traits.capacity for cpu in survey.cpus)
    alike = all(core.kind == "fast" for core in host.cores)
    if survey.isolated is None and len(host.sockets) == 1 and alike and not timed:
        yield gaps.NO_KINDS_OR_ISOLATION
    elif survey.isolated is None:
        yield gaps.NO_ISOLATION
