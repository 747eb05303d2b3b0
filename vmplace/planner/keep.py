"""The seat that a VM has now, if that still meets its request."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from vmplace.capacity.free import Allocation, FreeResources, NodeAllocation, grade
from vmplace.capacity.memory import memory_use, page_size
from vmplace.host.model import Core
from vmplace.model.placement import Placement
from vmplace.model.request import Group
from vmplace.planner.memory import divisions
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.request.shape import chunk_sizes, cores_needed, fixed_cells, shape_on
from vmplace.planner.shared import CpuPools
from vmplace.planner.solver import cost


def present_allocation(
    vm: ResolvedVm, free: FreeResources, groups: Sequence[Group]
) -> Allocation | None:
    """A dedicated VM's present cores, with memory on their nodes, or None if it has to move."""
    current, host = vm.request.current, free.host
    if not current or not _same_size(vm, current) or len(current.dedicated_cpus) != vm.vcpus:
        return None
    if not current.cpus <= host.cpus or any(len(pin) != 1 for pin in current.pins):
        return None
    vcpus = [vcpu for cell in fixed_cells(vm) for vcpu in sorted(cell.vcpus)] or range(vm.vcpus)
    cores = list(dict.fromkeys(host.core_of[min(current.pins[vcpu])] for vcpu in vcpus))
    nodes = dict.fromkeys(core.node or 0 for core in cores)
    shape = shape_on(vm, len(cores[0].cpus), host.arch, len(nodes))
    if (
        len(cores) != cores_needed(vm, shape)
        or not all(c in free.cores and grade(c) == grade(cores[0]) for c in cores)
        or not _allowed(vm, free, groups, cores)
    ):
        return None
    allocation = Allocation(
        tuple(NodeAllocation(n, tuple(c for c in cores if c.node == n), 0) for n in nodes)
    )
    if vm.emulator_cores:
        spare = sorted(
            host.cores_of(current.emulator) & free.cores - set(cores), key=lambda c: c.cpus
        )
        if not spare:
            return None
        allocation = replace(allocation, emulator_core=spare[0])
    if cells := fixed_cells(vm):
        sizes = chunk_sizes(cells, shape, len(nodes))
        if vm.memory_nodes or [len(p.cores) for p in allocation.parts] != [
            count for count, _ in sizes
        ]:
            return None
        parts = (
            replace(p, memory_kib=kib) for p, (_, kib) in zip(allocation.parts, sizes, strict=True)
        )
        allocation = replace(allocation, parts=tuple(parts), page_kib=vm.pages[0])
        return allocation if free.holds(allocation) else None
    return _with_memory(vm, current, allocation, free)


def present_pool(vm: ResolvedVm, pools: CpuPools) -> Allocation | None:
    """A shared VM's present nodes, or None if it has to move."""
    current, free = vm.request.current, pools.free
    if not current or not current.floating or not _same_size(vm, current):
        return None
    cores = free.host.cores_of(current.cpus)
    nodes = tuple(sorted(free.host.nodes_of(current.cpus)))
    kind = min((core.kind for core in cores), default=None)
    homes = vm.memory_nodes or {free.memory_node[node] for node in nodes}
    use = memory_use(free.host, current)
    if set(use) != {(home, vm.pages[0]) for home in homes}:
        return None
    parts = tuple(NodeAllocation(node, (), kib) for (node, _), kib in sorted(use.items()))
    allocation = Allocation(parts, vm.pages[0], pool_kind=kind, pool_nodes=nodes)
    pool = pools.cores(vm, allocation)
    if {core.node for core in pool} != set(nodes) or not _allowed(vm, free, pools.groups, pool):
        return None
    return allocation if pool and (not vm.request.domain or free.holds(allocation)) else None


def _same_size(vm: ResolvedVm, current: Placement) -> bool:
    return (vm.vcpus, vm.memory_kib) == (len(current.pins), current.memory_kib)


def _allowed(
    vm: ResolvedVm, free: FreeResources, groups: Sequence[Group], cores: list[Core]
) -> bool:
    nodes, sockets = {core.node or 0 for core in cores}, {core.socket for core in cores}
    return (
        all(map(vm.allows, cores))
        and len(nodes) <= (vm.request.max_nodes or len(nodes))
        and cost.device_steps(free.host, vm.affinities, nodes, sockets) is not None
        and free.admits(groups, vm.name, cores)
    )


def _with_memory(
    vm: ResolvedVm, current: Placement, allocation: Allocation, free: FreeResources
) -> Allocation | None:
    """The seat with the memory as it is now or, if that will not do, divided afresh."""
    host = free.host
    pages = {page_size(host, cell) for cell in current.cells}
    now: Counter[int] = Counter()
    if vm.memory_nodes:
        now.update({node: kib for (node, _), kib in memory_use(host, current).items()})
        allocation = replace(
            allocation,
            parts=allocation.parts
            + tuple(NodeAllocation(n, (), 0) for n in sorted(vm.memory_nodes)),
        )
    else:
        for cell in current.cells:
            nodes = host.nodes_of(min(current.pins[vcpu]) for vcpu in cell.vcpus)
            now[min(nodes) if len(nodes) == 1 else -1] += cell.memory_kib
    holders = [part for part in allocation.parts if not (vm.memory_nodes and part.cores)]
    if set(now) == {part.node for part in holders} and len(pages) == 1 and pages <= set(vm.pages):
        parts = (
            replace(p, memory_kib=now[p.node]) if p in holders else p for p in allocation.parts
        )
        same = replace(allocation, parts=tuple(parts), page_kib=pages.pop())
        if not vm.request.domain or free.holds(same):
            return same
    return next((s for s in divisions(allocation, vm.memory_kib, vm.pages) if free.holds(s)), None)
