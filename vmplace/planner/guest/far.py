"""A guest's far memory and its memory devices, added to the cells of its vCPUs."""

from collections.abc import Iterator
from dataclasses import replace

from vmplace.arithmetic import lists_by_key
from vmplace.capacity.free import Allocation
from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Cell, Placement
from vmplace.model.plan import Concession
from vmplace.notice import Notice
from vmplace.phrases import named
from vmplace.planner.guest.topology import distances_from
from vmplace.planner.request.demands import NEW_CELL
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.units import format_size


def with_far_memory(vm: ResolvedVm, alloc: Allocation, at: Placement, host: Host) -> Placement:
    """The placement with each far demand on its nodes, and each other device on its cell's."""
    far, cells = _far_nodes(vm, alloc), at.cells
    if vm.fixed_cells:
        cells = tuple(_kept(vm, i, cell, far.get(i, EMPTY)) for i, cell in enumerate(cells))
    if NEW_CELL in far:
        _, kib, page_kib, _ = vm.extras[0]
        cells += (Cell(EMPTY, kib, far[NEW_CELL], cells[0].mode, page_kib or None),)
        at = replace(at, guest_numa=True)
    if any(not cells[number].vcpus for number in far):
        homes = [min(host.nodes_of(_cpus(at, cell)) or cell.nodes) for cell in cells]
        cells = tuple(
            replace(c, distances=distances_from(host, homes, i)) for i, c in enumerate(cells)
        )
    return at if cells == at.cells else replace(at, cells=cells)


def far_reasons(vm: ResolvedVm, alloc: Allocation, host: Host) -> Iterator[Notice]:
    """Where its far memory is."""
    if nodes := EMPTY.union(*_far_nodes(vm, alloc).values()):
        size = format_size(sum(extra.memory_kib for extra in vm.extras if extra.far))
        distance = min(host.distance(near, node) for near in alloc.nodes for node in nodes)
        text = f"{size} of far memory on {named('node', nodes)}, at a distance of {distance}"
        yield Notice("far-memory", text)


def far_concessions(vm: ResolvedVm, alloc: Allocation, host: Host) -> Iterator[Concession]:
    """The far nodes that are nearer to other CPUs than to those of the VM."""
    for node in sorted(EMPTY.union(*_far_nodes(vm, alloc).values())):
        nearest = host.cpu_node(node)
        if min(host.remoteness(n, node) for n in alloc.nodes) > host.remoteness(nearest, node):
            yield Concession(f"its far memory on node {node} is nearer to node {nearest}'s CPUs")


def _far_nodes(vm: ResolvedVm, alloc: Allocation) -> dict[int, IdSet]:
    """The nodes of each cell's far memory."""
    far = lists_by_key((e.cell, e.node) for e in alloc.extras if e.node in vm.far_nodes)
    return {cell: frozenset(nodes) for cell, nodes in far.items()}


def _cpus(at: Placement, cell: Cell) -> IdSet:
    return EMPTY.union(*{at.pins[vcpu] for vcpu in cell.vcpus})


def _kept(vm: ResolvedVm, number: int, planned: Cell, far: IdSet) -> Cell:
    """A fixed cell at its full size, where each of its demands keeps its kind of memory."""
    current, marked = vm.request.current, vm.request.existing.far_demands
    assert current is not None
    now = current.cells[number]
    own, *others = (
        far if i in marked else planned.nodes
        for i, demand in enumerate(current.demands)
        if demand.cell == number
    )
    pairs = zip(now.devices, others, strict=True)
    devices = tuple(replace(d, nodes=EMPTY if nodes == own else nodes) for d, nodes in pairs)
    # A far cell without vCPUs keeps its mode, but libvirt takes restrictive for all cells or none.
    keeps_mode = not (now.vcpus or vm.request.memory_mode or now.mode == "restrictive")
    mode = now.mode if far and own == far and keeps_mode else planned.mode
    return replace(planned, memory_kib=now.memory_kib, nodes=own, mode=mode, devices=devices)
