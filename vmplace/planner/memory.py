"""The memory of VMs that have their cores: even cells, the page size, and automatic sizes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from math import lcm

from vmplace.arithmetic import ceil_div, largest, split
from vmplace.capacity.free import Allocation, FreeResources
from vmplace.planner.request.proportion import Usable
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.request.shape import memory_unit
from vmplace.planner.solver.cost import is_uneven
from vmplace.units import GIB, MIB

_FINE_KIB = 16 * MIB  # the step of an automatic size where whole GiB would waste too much
_PARTS = 4096  # proportional sizes that do not fit shrink in steps of one part in this many


def _weights(alloc: Allocation) -> list[int]:
    """Each node's share of the memory: by its cores, unless some nodes are for memory alone."""
    if all(part.cores for part in alloc.parts):
        return [len(part.cores) for part in alloc.parts]
    return [int(not part.cores) for part in alloc.parts]


def with_memory(alloc: Allocation, sizes: Iterable[int], page_kib: int) -> Allocation:
    """The allocation with this much memory on each of its nodes."""
    parts = (part._replace(memory_kib=kib) for part, kib in zip(alloc.parts, sizes, strict=True))
    return alloc._replace(parts=tuple(parts), page_kib=page_kib)


def evenly(
    alloc: Allocation, memory_kib: int, pages: Sequence[int], free: FreeResources
) -> Allocation | None:
    """The allocation with memory in proportion to its cores, if there is room for that."""
    return next(filter(free.holds, _even_divisions(alloc, memory_kib, pages)), None)


def _even_divisions(alloc: Allocation, kib: int, pages: Sequence[int]) -> Iterator[Allocation]:
    """One for each page size, with those that divide the memory exactly first."""
    weights = _weights(alloc)
    total, cells = sum(weights), sum(map(bool, weights))
    usable = [page for page in pages if kib % memory_unit(page, kib) == 0 and page * cells <= kib]
    exact = [p for p in usable if all(kib * w % (total * (p or MIB)) == 0 for w in weights)]
    for page in exact + usable:
        sizes = split(kib, weights, memory_unit(page, kib))
        if sum(map(bool, sizes)) == cells:
            yield with_memory(alloc, sizes, page)


def even_out(vm: ResolvedVm, alloc: Allocation, free: FreeResources) -> Allocation:
    """Trade an allocation that is taken for the evenest, on the largest pages, that has room."""
    settled = len(alloc.parts) == 1 and alloc.page_kib == vm.pages[0]
    if settled or vm.memory_nodes or vm.fixed_cells:
        return alloc
    free.charge_allocation(alloc, -1)
    alloc = evenly(alloc, vm.memory_kib, vm.pages, free) or _nearly_even(vm, alloc, free)
    free.charge_allocation(alloc)
    return alloc


def _nearly_even(vm: ResolvedVm, alloc: Allocation, free: FreeResources) -> Allocation:
    """Nodes that cannot hold their share give what they have, and the others divide the rest."""
    weights, unit = _weights(alloc), memory_unit(alloc.page_kib, vm.memory_kib)
    overhead = free.per_vm_kib // len(weights) + 1
    most = [(free.room(part.node, alloc.page_kib) - overhead) // unit for part in alloc.parts]
    units, sizes = vm.memory_kib // unit, [0] * len(weights)
    for i in sorted(range(len(weights)), key=lambda i: most[i] / weights[i]):
        left = sum(weight for weight, size in zip(weights, sizes, strict=True) if not size)
        sizes[i] = max(1, min(most[i], ceil_div(units * weights[i], left)))
        units -= sizes[i]
    other = with_memory(alloc, [size * unit for size in sizes], alloc.page_kib)
    better = units == 0 and free.holds(other) and is_uneven(other) <= is_uneven(alloc)
    return other if better else alloc


def size_memory(
    vms: Sequence[ResolvedVm], allocations: Mapping[str, Allocation], free: FreeResources
) -> dict[str, Allocation]:
    """Trade auto-sized VMs' allocations for ones with their final memory, where they are."""
    sized: dict[str, Allocation] = {}
    for size, proportional in ((_in_proportion, True), (_largest_equal, False)):
        alike = [vm for vm in vms if vm.proportional_memory == proportional]
        at = {vm.name: allocations[vm.name] for vm in alike}
        for alloc in at.values():
            free.charge_allocation(alloc, -1)
        sized |= at and (size(alike, at, free) or at)
        for name in at:
            free.charge_allocation(sized[name])
    return sized


def _in_proportion(
    vms: Sequence[ResolvedVm], at: Mapping[str, Allocation], free: FreeResources
) -> dict[str, Allocation]:
    """Memory in proportion to each VM's cores. Where that does not fit, they all get less."""
    usable = Usable(free)
    wanted = {vm.name: usable.memory_for(vm, at[vm.name]) for vm in vms}

    def scaled(parts: int) -> dict[str, Allocation]:
        sizes = {
            vm.name: _rounded(wanted[vm.name] * parts // _PARTS, vm, at[vm.name]) for vm in vms
        }
        return _with_sizes(vms, at, sizes, free)

    return scaled(_PARTS) or scaled(largest(_PARTS, lambda parts: bool(scaled(parts))))


def _rounded(kib: int, vm: ResolvedVm, alloc: Allocation) -> int:
    """A size rounded down to whole GiB in each cell, unless that loses over a third of it."""
    cells, finest = sum(map(bool, _weights(alloc))), max(_FINE_KIB, vm.pages[-1])
    whole, fine = (kib - kib % (step * cells) for step in (max(GIB, finest), finest))
    return max(whole if 3 * whole >= 2 * fine else fine, alloc.memory_kib)


def _with_sizes(
    vms: Sequence[ResolvedVm],
    at: Mapping[str, Allocation],
    sizes: Mapping[str, int],
    free: FreeResources,
) -> dict[str, Allocation]:
    """The VMs' allocations with these sizes, or none if they do not all fit."""
    left, sized = free.copy(), {}
    for vm in vms:
        if not (alloc := evenly(at[vm.name], sizes[vm.name], vm.pages, left)):
            return {}
        left.charge_allocation(alloc)
        sized[vm.name] = alloc
    return sized


def _largest_equal(
    vms: Sequence[ResolvedVm], at: Mapping[str, Allocation], free: FreeResources
) -> dict[str, Allocation]:
    """The largest equal size that fits, or nothing if none does."""

    @cache
    def with_size(memory_kib: int) -> dict[str, Allocation]:
        return _with_sizes(vms, at, dict.fromkeys(at, memory_kib), free)

    def largest_multiple(step: int) -> int:
        return step * largest(most // step, lambda steps: bool(with_size(steps * step)))

    most = _size_limit(at.values(), {page for vm in vms for page in vm.pages}, free)
    cells = lcm(*(sum(map(bool, _weights(alloc))) for alloc in at.values()))
    cells = cells if cells <= 64 else 1
    finest = max(_FINE_KIB, *(vm.pages[-1] for vm in vms))
    kib = largest_multiple(max(GIB, finest) * cells)
    if kib < 2 * GIB * cells and 3 * kib < 2 * (fine_kib := largest_multiple(finest * cells)):
        kib = fine_kib  # whole GiB would waste over a third
    return with_size(kib) if kib else {}


def _size_limit(allocations: Iterable[Allocation], pages: set[int], free: FreeResources) -> int:
    """The equal size at which these VMs would fill one of their nodes."""
    shares: Counter[int] = Counter()  # of one VM's memory, in millionths
    overhead: Counter[int] = Counter()
    for alloc in allocations:
        for part, share in zip(alloc.parts, split(10**6, _weights(alloc)), strict=True):
            shares[free.memory_node[part.node]] += share
        for node in alloc.nodes:
            overhead[free.memory_node[node]] += free.per_vm_kib // len(alloc.nodes)
    return min((free.total_room([n], pages) - overhead[n]) * 10**6 // shares[n] for n in +shares)
