"""Whether an existing VM can stay: its present placement as an allocation, if that will do."""

from collections import Counter
from collections.abc import Sequence

from vmplace.arithmetic import grouped
from vmplace.capacity.cpus import crowded_vcpus
from vmplace.capacity.free import Allocation, FreeResources, NodeAllocation, grade
from vmplace.capacity.memory import memory_use, page_size
from vmplace.capacity.pools import CpuPool, lacking_pool_cpus, own_pool
from vmplace.host.model import Core, CoreKind, Host
from vmplace.idset import EMPTY
from vmplace.model.constraints import Group
from vmplace.model.placement import Placement
from vmplace.planner.extras import with_extras
from vmplace.planner.memory import evenly, with_memory
from vmplace.planner.request.resolve import ResolvedVm, node_of
from vmplace.planner.request.shape import anchors, chunk_sizes, cores_needed, shape_on
from vmplace.planner.shared import CpuPools


def present_allocation(
    vm: ResolvedVm, free: FreeResources, groups: Sequence[Group]
) -> Allocation | None:
    """A dedicated VM's present cores, with memory on their nodes, or None if it has to move."""
    current, host, free = vm.present, free.host, free.for_staying()
    if not current or not _same_size(vm, current) or not has_its_style(vm, current, host):
        return None
    if not current.dedicated_cpus <= host.cpus:
        return None
    vcpus = [vcpu for cell in vm.fixed_cells for vcpu in sorted(cell.vcpus)] or range(vm.vcpus)
    own = current.own_cpus
    cores = list(dict.fromkeys(host.core_of[own[vcpu]] for vcpu in vcpus if vcpu in own))
    if not all(core in free.cores and grade(core) == grade(cores[0]) for core in cores):
        return None
    parts = [NodeAllocation(n, tuple(some), 0) for n, some in grouped(cores, node_of).items()]
    shape = shape_on(vm, len(cores[0].cpus), host.arch, len(parts))
    if len(cores) != cores_needed(vm, shape) or not _allowed(vm, free, groups, cores):
        return None
    alloc = Allocation(tuple(parts), iothread_cores=_iothread_cores(vm, current, free, cores))
    if len(alloc.iothread_cores) < vm.iothread_cores:
        return None
    if vm.emulator_cores:
        taken = {*cores, *alloc.iothread_cores}
        if not (spare := host.cores_of(current.emulator) & free.cores - taken):
            return None
        alloc = alloc._replace(emulator_core=min(spare, key=lambda core: core.cpus))
    floats_on = {node_of(host.core_of[own[vcpu]]) for vcpu in anchors(vm, shape).values()}
    if not (whole := _with_room_beside(vm, current, alloc, sorted(floats_on), free)):
        return None
    alloc = whole
    if not vm.fixed_cells:
        whole = with_extras(vm, alloc, free, stays=True)
        return whole and _with_present_memory(vm, current, whole, free)
    sizes = chunk_sizes(vm.fixed_cells, shape, len(parts))
    if vm.memory_nodes or [len(part.cores) for part in parts] != [count for count, _ in sizes]:
        return None
    alloc = with_memory(alloc, (kib for _, kib in sizes), vm.pages[0])
    whole = with_extras(vm, alloc, free, stays=True)
    return whole if whole and free.holds(whole) else None


def has_its_style(vm: ResolvedVm, current: Placement, host: Host) -> bool:
    """Whether the vCPUs that are to own CPUs each have their own now, and no others have."""
    dedicated = set(range(vm.vcpus)) - vm.request.shared_vcpus
    return current.own_pins.keys() == dedicated and not crowded_vcpus(host, current)


def staying_order(vm: ResolvedVm) -> tuple[bool, ...]:
    """A sort key for who keeps a contested core: vmplace's own VMs, then those that hold least."""
    return bool(vm.adopted), vm.own_l3, vm.shares_a_pool


def _with_room_beside(
    vm: ResolvedVm, current: Placement, alloc: Allocation, nodes: list[int], free: FreeResources
) -> Allocation | None:
    """The allocation with its own L3 groups, or a pool on these nodes, if it can have them."""
    host, kind = free.host, alloc.cores[0].kind
    if vm.own_l3:
        pool = current.pool_cpus if current.own_l3 else EMPTY
        groups = host.l3_groups_of(current.dedicated_cpus | pool)
        alloc = alloc.with_own_l3(groups, free)
        has_pools = all(len(own_pool(host, alloc, node)) > 1 for node in nodes)
        return alloc if has_pools and free.used_l3.isdisjoint(groups) else None
    held: list[Core] = []
    for node in nodes:
        lacking = lacking_pool_cpus(free, CpuPool(node, kind), 0, None)
        spare = free.cores.intersection(host.node_cores[node]) - {*alloc.cores, *alloc.helper_cores}
        for core in sorted(spare, key=lambda c: (current.pool_cpus.isdisjoint(c.cpus), c.cpus)):
            if lacking > 0 and core.kind == kind and (cpus := set(core.cpus) - host.isolated):
                held.append(core)
                lacking -= len(cpus)
        if lacking > 0:
            return None
    return alloc.with_pool(nodes, held, vm.load) if nodes else alloc


def present_pool(vm: ResolvedVm, pools: CpuPools) -> Allocation | None:
    """A shared VM's present nodes, or None if it has to move."""
    current, free = vm.present, pools.free
    if not current or not current.floating or not _same_size(vm, current):
        return None
    nodes = tuple(sorted(free.host.nodes_of(current.cpus)))
    kind = min((core.kind for core in free.host.cores_of(current.cpus)), default=None)
    if not (alloc := _pool_with_present_memory(vm, current, pools, nodes, kind or "fast")):
        return None
    pool = pools.cores(vm, alloc)
    if {core.node for core in pool} != set(nodes) or not _allowed(vm, free, pools.groups, pool):
        return None
    return alloc if pool and (not vm.adopted or free.holds(alloc)) else None


def _pool_with_present_memory(
    vm: ResolvedVm, current: Placement, pools: CpuPools, nodes: tuple[int, ...], kind: CoreKind
) -> Allocation | None:
    """A shared VM on these nodes, if its memory is there and on the pages that it is to have."""
    free = pools.free
    memory_nodes = vm.memory_nodes or {free.memory_node[node] for node in nodes}
    use = memory_use(free.host, current)
    if vm.extras:
        near = {node for node, _ in use} - vm.far_nodes
        stays = near == memory_nodes or not vm.near_kib
        return pools.with_memory(vm, nodes, kind, stays=True) if stays else None
    if set(use) != {(node, vm.pages[0]) for node in memory_nodes}:
        return None
    parts = tuple(NodeAllocation(node, (), kib) for (node, _), kib in sorted(use.items()))
    alloc = Allocation(parts, vm.pages[0], pool_kind=kind, pool_nodes=nodes)
    if len(parts) > 1 and not free.holds(alloc):  # its memory is wherever its nodes have room
        return pools.with_memory(vm, nodes, kind) or alloc
    return alloc


def _iothread_cores(
    vm: ResolvedVm, current: Placement, free: FreeResources, vcpu_cores: Sequence[Core]
) -> tuple[Core, ...]:
    """The cores that its dedicated I/O threads have now: one each, free, and on the VM's nodes."""
    threads, nodes = sorted(current.iothreads)[: vm.iothread_cores], set(map(node_of, vcpu_cores))
    pinned = (free.host.cores_of(current.iothreads[thread]) for thread in threads)
    single = dict.fromkeys(core for cores in pinned if len(cores) == 1 for core in cores)
    return tuple(c for c in single if c in free.cores and c.node in nodes and c not in vcpu_cores)


def _same_size(vm: ResolvedVm, current: Placement) -> bool:
    return (vm.vcpus, vm.memory_kib) == (len(current.pins), current.memory_kib) and not vm.grows


def _allowed(vm: ResolvedVm, free: FreeResources, groups: Sequence[Group], at: list[Core]) -> bool:
    nodes, sockets = set(map(node_of, at)), {core.socket for core in at}
    near_enough = vm.device_steps(nodes, sockets) is not None
    within_limits = all(map(vm.confinement.allows, at)) and vm.may_span(len(nodes))
    binding = (group for group in groups if not group.prefer)  # no VM moves for a preference
    return near_enough and within_limits and free.admits(binding, vm.name, at)


def _with_present_memory(
    vm: ResolvedVm, current: Placement, alloc: Allocation, free: FreeResources
) -> Allocation | None:
    """The allocation with the memory as it is now or, if that will not do, divided afresh."""
    host, own = free.host, current.own_cpus
    pages = {page_size(host, cell) for cell in current.cells}
    now: Counter[int | None] = Counter()  # KiB by node; None for cells whose vCPUs span nodes
    if vm.memory_nodes:
        now.update({node: kib for (node, _), kib in memory_use(host, current).items()})
        named = tuple(NodeAllocation(node, (), 0) for node in sorted(vm.memory_nodes))
        alloc = alloc._replace(parts=alloc.parts + named)
    else:
        for cell in current.cells:
            nodes = host.nodes_of(own[vcpu] for vcpu in cell.vcpus if vcpu in own)
            now[min(nodes) if len(nodes) == 1 else None] += cell.memory_kib
    on_its_nodes = set(now) == (vm.memory_nodes or set(alloc.nodes))
    if on_its_nodes and len(pages) == 1 and pages <= set(vm.pages):
        sizes = (0 if vm.memory_nodes and part.cores else now[part.node] for part in alloc.parts)
        same = with_memory(alloc, sizes, pages.pop())
        whole_pages = not any(part.memory_kib % (same.page_kib or 1) for part in same.parts)
        if whole_pages and (not vm.adopted or free.holds(same)):
            return same
    return evenly(alloc, vm.memory_kib, vm.pages, free)
