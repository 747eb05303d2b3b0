"""The memory of seated VMs: even cells, the page size, and sizes that were left open."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import lcm

from vmplace.arithmetic import largest, split
from vmplace.capacity.free import Allocation, FreeResources
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.request.shape import fixed_cells
from vmplace.planner.solver.state import memory_unit
from vmplace.units import GIB, MIB

_FINE_KIB = 16 * MIB  # the step of an open size where whole GiB would waste too much


def _weights(allocation: Allocation) -> list[int]:
    """Memory follows the cores, unless the seat has parts for memory alone."""
    if all(part.cores for part in allocation.parts):
        return [len(part.cores) for part in allocation.parts]
    return [int(not part.cores) for part in allocation.parts]


def _with_sizes(allocation: Allocation, sizes: Sequence[int], page_kib: int) -> Allocation:
    parts = (
        replace(part, memory_kib=kib) for part, kib in zip(allocation.parts, sizes, strict=True)
    )
    return replace(allocation, parts=tuple(parts), page_kib=page_kib)


def divisions(
    allocation: Allocation, memory_kib: int, pages: Sequence[int]
) -> Iterator[Allocation]:
    """The seat with memory in proportion to its cores: exactly if some page size allows that."""
    weights = _weights(allocation)
    total, cells = sum(weights), sum(map(bool, weights))
    usable = [
        p for p in pages if memory_kib % memory_unit(p, memory_kib) == 0 and p * cells <= memory_kib
    ]
    exact = [p for p in usable if all(memory_kib * w % (total * (p or MIB)) == 0 for w in weights)]
    for page in exact + usable:
        sizes = split(memory_kib, weights, memory_unit(page, memory_kib))
        if sum(map(bool, sizes)) == cells:
            yield _with_sizes(allocation, sizes, page)


def is_uneven(allocation: Allocation) -> bool:
    """Whether a cell has less than the smallest would have in an even division."""
    parts = [part for part in allocation.parts if part.cores]
    total = len(allocation.cores)
    cores = total // len(parts)
    kib = sum(part.memory_kib for part in parts) * cores // total
    kib -= kib % (allocation.page_kib or MIB)
    return any(len(part.cores) < cores or part.memory_kib < kib for part in parts)


def even_out(vm: ResolvedVm, allocation: Allocation, free: FreeResources) -> Allocation:
    """The seat with the evenest cells and the largest pages that the stock has room for."""
    settled = len(allocation.parts) == 1 and allocation.page_kib == vm.pages[0]
    if settled or vm.memory_nodes or fixed_cells(vm):
        return allocation
    free.charge_allocation(allocation, -1)
    better = (
        other for other in divisions(allocation, vm.memory_kib, vm.pages) if free.holds(other)
    )
    allocation = next(better, None) or _as_even_as_room_allows(vm, allocation, free)
    free.charge_allocation(allocation)
    return allocation


def _as_even_as_room_allows(
    vm: ResolvedVm, allocation: Allocation, free: FreeResources
) -> Allocation:
    weights, unit = _weights(allocation), memory_unit(allocation.page_kib, vm.memory_kib)
    overhead = free.per_vm_kib // len(weights) + 1
    most = [
        (free.room(part.node, allocation.page_kib) - overhead) // unit for part in allocation.parts
    ]
    units, sizes = vm.memory_kib // unit, [0] * len(weights)
    # Nodes that cannot hold their part give what they have; the others share what is left.
    for i in sorted(range(len(weights)), key=lambda i: most[i] / weights[i]):
        left = sum(weight for weight, size in zip(weights, sizes, strict=True) if not size)
        sizes[i] = max(1, min(most[i], -(-units * weights[i] // left)))
        units -= sizes[i]
    other = _with_sizes(allocation, [size * unit for size in sizes], allocation.page_kib)
    better = units == 0 and free.holds(other) and is_uneven(other) <= is_uneven(allocation)
    return other if better else allocation


def grow(
    vms: Sequence[ResolvedVm], allocations: Mapping[str, Allocation], free: FreeResources
) -> dict[str, Allocation]:
    """The seats of VMs with open sizes, with the largest equal memory that fits where they are."""
    for vm in vms:
        free.charge_allocation(allocations[vm.name], -1)
    cells = lcm(*(sum(map(bool, _weights(allocations[vm.name]))) for vm in vms))
    cells = cells if cells <= 64 else 1
    smallest = max(_FINE_KIB, *(vm.pages[-1] for vm in vms))
    coarse_kib, coarse = _largest(vms, allocations, free, max(GIB, smallest) * cells)
    fine_kib, fine = (
        (0, None)
        if coarse_kib >= 2 * GIB * cells
        else _largest(vms, allocations, free, smallest * cells)
    )
    grown = (coarse if 3 * coarse_kib >= 2 * fine_kib else fine) or {
        w.name: allocations[w.name] for w in vms
    }
    for allocation in grown.values():
        free.charge_allocation(allocation)
    return grown


def _largest(
    vms: Sequence[ResolvedVm], allocations: Mapping[str, Allocation], free: FreeResources, step: int
) -> tuple[int, dict[str, Allocation] | None]:
    shares: Counter[int] = Counter()  # of one VM's memory, in millionths
    overhead: Counter[int] = Counter()
    for vm in vms:
        allocation = allocations[vm.name]
        for part, share in zip(allocation.parts, split(10**6, _weights(allocation)), strict=True):
            shares[free.memory_node[part.node]] += share
        for node in allocation.nodes:
            overhead[free.memory_node[node]] += free.per_vm_kib // len(allocation.nodes)
    pages = {page for vm in vms for page in vm.pages}
    most = min(
        (free.total_room([node], pages) - overhead[node]) * 10**6 // share
        for node, share in (+shares).items()
    )
    found: dict[int, dict[str, Allocation] | None] = {0: None}

    def fits(steps: int) -> bool:
        found[steps] = _resized(vms, allocations, free.copy(), steps * step)
        return found[steps] is not None

    steps = largest(most // step, fits)
    return steps * step, found[steps]


def _resized(
    vms: Sequence[ResolvedVm],
    allocations: Mapping[str, Allocation],
    free: FreeResources,
    memory_kib: int,
) -> dict[str, Allocation] | None:
    resized = {}
    for vm in vms:
        choices = divisions(allocations[vm.name], memory_kib, vm.pages)
        allocation = next((allocation for allocation in choices if free.holds(allocation)), None)
        if allocation is None:
            return None
        free.charge_allocation(allocation)
        resized[vm.name] = allocation
    return resized
