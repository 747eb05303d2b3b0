"""The seat that a VM has now, if that still meets its request."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from vmplace.capacity.free import Allocation, FreeResources, NodeAllocation, grade
from vmplace.capacity.taken import memory_use, page_size
from vmplace.host.model import Core
from vmplace.model.placement import Placement
from vmplace.model.request import Group
from vmplace.planner.memory import divisions
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.request.shape import chunk_sizes, cores_needed, fixed, shape_on
from vmplace.planner.shared import CpuPools
from vmplace.planner.solver import cost


def present_seat(
    want: ResolvedVm, stock: FreeResources, groups: Sequence[Group]
) -> Allocation | None:
    """A dedicated VM's present cores, with memory on their nodes, or None if it has to move."""
    current, host = want.request.current, stock.host
    if not current or not _same_size(want, current) or len(current.dedicated_cpus) != want.vcpus:
        return None
    if not current.cpus <= host.cpus or any(len(pin) != 1 for pin in current.pins):
        return None
    vcpus = [vcpu for cell in fixed(want) for vcpu in sorted(cell.vcpus)] or range(want.vcpus)
    cores = list(dict.fromkeys(host.core_of[min(current.pins[vcpu])] for vcpu in vcpus))
    nodes = dict.fromkeys(core.node or 0 for core in cores)
    shape = shape_on(want, len(cores[0].cpus), host.arch, len(nodes))
    if (
        len(cores) != cores_needed(want, shape)
        or not all(c in stock.cores and grade(c) == grade(cores[0]) for c in cores)
        or not _allowed(want, stock, groups, cores)
    ):
        return None
    seat = Allocation(
        tuple(NodeAllocation(n, tuple(c for c in cores if c.node == n), 0) for n in nodes)
    )
    if want.helper:
        spare = sorted(
            host.cores_of(current.emulator) & stock.cores - set(cores), key=lambda c: c.cpus
        )
        if not spare:
            return None
        seat = replace(seat, helper=spare[0])
    if cells := fixed(want):
        sizes = chunk_sizes(cells, shape, len(nodes))
        if want.memory_nodes or [len(p.cores) for p in seat.parts] != [count for count, _ in sizes]:
            return None
        parts = (replace(p, memory_kib=kib) for p, (_, kib) in zip(seat.parts, sizes, strict=True))
        seat = replace(seat, parts=tuple(parts), page_kib=want.pages[0])
        return seat if stock.holds(seat) else None
    return _with_memory(want, current, seat, stock)


def present_pool(want: ResolvedVm, pools: CpuPools) -> Allocation | None:
    """A shared VM's present nodes, or None if it has to move."""
    current, stock = want.request.current, pools.stock
    if not current or not current.floating or not _same_size(want, current):
        return None
    cores = stock.host.cores_of(current.cpus)
    nodes = tuple(sorted(stock.host.nodes_of(current.cpus)))
    kind = min((core.kind for core in cores), default=None)
    homes = want.memory_nodes or {stock.memory_node[node] for node in nodes}
    use = memory_use(stock.host, current)
    if set(use) != {(home, want.pages[0]) for home in homes}:
        return None
    parts = tuple(NodeAllocation(node, (), kib) for (node, _), kib in sorted(use.items()))
    seat = Allocation(parts, want.pages[0], pool_kind=kind, pool_nodes=nodes)
    pool = pools.cores(want, seat)
    if {core.node for core in pool} != set(nodes) or not _allowed(want, stock, pools.groups, pool):
        return None
    return seat if pool and (not want.request.domain or stock.holds(seat)) else None


def _same_size(want: ResolvedVm, current: Placement) -> bool:
    return (want.vcpus, want.memory_kib) == (len(current.pins), current.memory_kib)


def _allowed(
    want: ResolvedVm, stock: FreeResources, groups: Sequence[Group], cores: list[Core]
) -> bool:
    nodes, sockets = {core.node or 0 for core in cores}, {core.socket for core in cores}
    return (
        all(map(want.allows, cores))
        and len(nodes) <= (want.request.max_nodes or len(nodes))
        and cost.farness(stock.host, want.anchors, nodes, sockets) is not None
        and stock.admits(groups, want.name, cores)
    )


def _with_memory(
    want: ResolvedVm, current: Placement, seat: Allocation, stock: FreeResources
) -> Allocation | None:
    """The seat with the memory as it is now or, if that will not do, divided afresh."""
    host = stock.host
    pages = {page_size(host, cell) for cell in current.cells}
    now: Counter[int] = Counter()
    if want.memory_nodes:
        now.update({node: kib for (node, _), kib in memory_use(host, current).items()})
        seat = replace(
            seat,
            parts=seat.parts + tuple(NodeAllocation(n, (), 0) for n in sorted(want.memory_nodes)),
        )
    else:
        for cell in current.cells:
            nodes = host.nodes_of(min(current.pins[vcpu]) for vcpu in cell.vcpus)
            now[min(nodes) if len(nodes) == 1 else -1] += cell.memory_kib
    holders = [part for part in seat.parts if not (want.memory_nodes and part.cores)]
    if set(now) == {part.node for part in holders} and len(pages) == 1 and pages <= set(want.pages):
        parts = (replace(p, memory_kib=now[p.node]) if p in holders else p for p in seat.parts)
        same = replace(seat, parts=tuple(parts), page_kib=pages.pop())
        if not want.request.domain or stock.holds(same):
            return same
    return next((s for s in divisions(seat, want.memory_kib, want.pages) if stock.holds(s)), None)
