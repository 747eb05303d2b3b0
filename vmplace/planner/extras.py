"""Room for a VM's extras: its far memory, and the memory that has a page size of its own.

The search counts near extras as part of the VM's memory, and sees far ones only as a pull towards
a node. Once a VM has its cores, each extra gets its true nodes and pages here.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from vmplace.arithmetic import grouped, split
from vmplace.capacity.free import Allocation, ExtraAllocation, FreeResources
from vmplace.host.model import Host
from vmplace.host.pci import Weight
from vmplace.idset import EMPTY, IdSet
from vmplace.planner.request.affinity import Affinity
from vmplace.planner.request.demands import NEW_CELL, Extra
from vmplace.planner.request.resolve import ResolvedVm, node_of
from vmplace.planner.request.shape import chunks, cores_in_all, memory_unit, shape_on


def drawn_to_far_nodes(vms: Sequence[ResolvedVm], free: FreeResources) -> list[ResolvedVm]:
    """The VMs whose far memory has room, each with an affinity to a node that can hold it."""
    drawn: dict[str, ResolvedVm | None] = {}
    spoken_for: Counter[int] = Counter()  # cores, by the far node that they are nearest to
    for vm in _largest_first([vm for vm in vms if vm.far_nodes]):
        pulls, left = [], free
        for extras in _far_cells(vm).values():
            order = _by_promise(vm, left, spoken_for, extras[0].cell)
            if not (found := _first_with_room(vm, extras, order, left)):
                drawn[vm.name] = None
                break
            taken, left = found
            pulls.append(_affinity(free.host, taken[0].node))
            spoken_for[taken[0].node] += _cores(vm, free.host)
        else:
            drawn[vm.name], free = replace(vm, affinities=(*vm.affinities, *pulls)), left
    return list(filter(None, (drawn.get(vm.name, vm) for vm in vms)))


def with_all_extras(
    vms: Sequence[ResolvedVm], allocations: Mapping[str, Allocation], free: FreeResources
) -> dict[str, Allocation]:
    """The search's allocations with their extras, without the VMs whose extras have no room."""
    found = dict(allocations)
    if waiting := [vm for vm in vms if vm.extras and vm.name in found]:
        free = free.copy()
        for alloc in found.values():
            free.charge_allocation(alloc)
    for vm in _largest_first(waiting):
        free.charge_allocation(found[vm.name], -1)
        whole = with_extras(vm, found[vm.name], free)
        if whole and free.holds(whole):
            free.charge_allocation(whole)
            found[vm.name] = whole
        else:
            del found[vm.name]
    return found


def with_extras(
    vm: ResolvedVm, alloc: Allocation, free: FreeResources, *, stays: bool = False
) -> Allocation | None:
    """The allocation with the VM's extras, or None if its far memory has no room.

    Far memory goes on the nearest node that has room. If the vCPUs stay, it stays too if it can.
    """
    if not vm.extras:
        return alloc
    homes = _cell_nodes(vm, alloc, free.host)
    for extra in (extra for extra in vm.extras if not extra.far):
        alloc = _set_apart(extra, alloc, vm.memory_nodes or homes.get(extra.cell, alloc.nodes))
    for cell, extras in _far_cells(vm).items():
        order = _by_distance(vm, free, homes.get(cell, alloc.nodes), cell)
        now = _far_nodes_now(vm, cell)
        keeps = [now] if now and (stays or len(now) > 1) else []
        if not (found := _first_with_room(vm, extras, [*keeps, *order], free)):
            return None
        taken, free = found
        alloc = alloc._replace(extras=(*alloc.extras, *taken))
    return alloc


def _largest_first(vms: Sequence[ResolvedVm]) -> list[ResolvedVm]:
    return sorted(vms, key=lambda vm: -sum(extra.memory_kib for extra in vm.extras if extra.far))


def _far_cells(vm: ResolvedVm) -> dict[int, list[Extra]]:
    return grouped((extra for extra in vm.extras if extra.far), lambda extra: extra.cell)


def _far_nodes_now(vm: ResolvedVm, cell: int) -> IdSet:
    """The nodes that hold a cell's far memory now, if the VM may still use them."""
    at = vm.request.current
    number = len(at.cells) - 1 if at and cell == NEW_CELL else cell
    bound = (demand.nodes for demand in (at.demands if at else ()) if demand.cell == number)
    return EMPTY.union(*(nodes for nodes in bound if nodes <= vm.far_nodes))


def _cell_nodes(vm: ResolvedVm, alloc: Allocation, host: Host) -> dict[int, list[int]]:
    """The node that each fixed cell of a dedicated VM goes with, even one without vCPUs."""
    parts = [part for part in alloc.parts if part.cores]
    if not (parts and vm.fixed_cells):
        return {}
    shape = shape_on(vm, len(alloc.cores[0].cpus), host.arch, len(alloc.cores))
    lists = chunks(vm.fixed_cells, shape, len(parts))
    return {cell: [part.node] for part, own in zip(parts, lists, strict=True) for cell in own}


def _set_apart(extra: Extra, alloc: Allocation, nodes: Collection[int]) -> Allocation:
    """The allocation with a near extra taken out of its memory on these nodes."""
    weights = [max(part.memory_kib, 0) * (part.node in nodes) for part in alloc.parts]
    if not any(weights):
        return alloc
    shares = list(
        zip(alloc.parts, split(extra.memory_kib, weights, extra.page_kib or 1), strict=True)
    )
    taken = (ExtraAllocation(extra.cell, p.node, extra.page_kib, kib) for p, kib in shares if kib)
    parts = (part._replace(memory_kib=part.memory_kib - kib) for part, kib in shares)
    return alloc._replace(parts=tuple(parts), extras=(*alloc.extras, *taken))


def _first_with_room(
    vm: ResolvedVm, extras: Sequence[Extra], choices: Sequence[IdSet], free: FreeResources
) -> tuple[list[ExtraAllocation], FreeResources] | None:
    """A cell's far memory on the first of these sets of nodes that holds it, and what is left.

    If none does, the memory is spread over all the nodes that it may use.
    """
    for nodes in dict.fromkeys([*choices, vm.far_nodes]):
        taken = [part for extra in extras for part in _divided(extra, sorted(nodes), free)]
        if left := free.after(taken):
            return taken, left
    return None


def _divided(extra: Extra, nodes: Sequence[int], free: FreeResources) -> Iterator[ExtraAllocation]:
    unit = memory_unit(extra.page_kib, extra.memory_kib)
    rooms = [free.room(node, extra.page_kib) // unit for node in nodes]
    sizes = split(extra.memory_kib, rooms if any(rooms) else [1] * len(nodes), unit)
    for node, kib in zip(nodes, sizes, strict=True):
        yield ExtraAllocation(extra.cell, node, extra.page_kib, kib)


def _by_distance(
    vm: ResolvedVm, free: FreeResources, homes: Collection[int], cell: int
) -> list[IdSet]:
    """Each far node for a cell that goes with these nodes: like its present one, then nearest."""
    host, now = free.host, _far_nodes_now(vm, cell)

    def rank(node: int) -> tuple[object, ...]:
        distance = sum(host.remoteness(home, node) for home in homes)
        return _is_unlike(host, node, now), distance, node not in now, -free.room(node), node

    return [frozenset([node]) for node in sorted(vm.far_nodes, key=rank)]


def _is_unlike(host: Host, node: int, now: IdSet) -> bool:
    """Whether a node has another kind of memory than these, as HBM is nearer to CPUs than CXL."""
    kinds = {other: host.distance(host.cpu_node(other), other) for other in (node, *now)}
    return bool(now) and kinds[node] not in map(kinds.get, now)


def _by_promise(
    vm: ResolvedVm, free: FreeResources, spoken_for: Mapping[int, int], cell: int
) -> list[IdSet]:
    """Each far node for a VM that has no cores yet. First come those beside which it could run."""
    host, now = free.host, _far_nodes_now(vm, cell)
    cores = Counter(map(node_of, vm.usable_cores(free)))

    def rank(node: int) -> tuple[object, ...]:
        pull = _affinity(host, node)
        spare = sum(cores[near] for near in pull.as_near) - spoken_for[node]
        steps = vm.device_steps(pull.as_near, pull.sockets)
        crowded = spare < max(_cores(vm, host), 1)
        distance = host.remoteness(pull.node, node)
        unlike = _is_unlike(host, node, now)
        return unlike, steps is None, crowded, steps, node not in now, distance, -free.room(node)

    return [frozenset([node]) for node in sorted(sorted(vm.far_nodes), key=rank)]


def _cores(vm: ResolvedVm, host: Host) -> int:
    return cores_in_all(vm, host.most_threads, host.arch) if vm.dedicated else 0


def _affinity(host: Host, node: int) -> Affinity:
    """A pull towards the nodes with CPUs that are nearest to a far node. Devices pull harder."""
    first = host.cpu_node(node)
    least = host.remoteness(first, node)
    nearest = frozenset(n for n in host.node_cores if host.remoteness(n, node) == least)
    sockets = frozenset(core.socket for n in nearest for core in host.node_cores[n])
    return Affinity(
        f"the memory of node {node}", first, sockets, False, Weight.DISK, as_near=nearest
    )
