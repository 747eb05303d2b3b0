"""`keep_topology`: a domain gets new CPUs and nodes, and all that its guest sees stays.

libvirt refuses a migration whose destination has another topology, other cells or distances, or
another description of the caches.
"""

from collections.abc import Iterator
from dataclasses import replace

from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Cell, Placement
from vmplace.model.plan import Concession
from vmplace.model.request import VmRequest
from vmplace.phrases import named
from vmplace.planner.guest.caches import can_pass_caches


def as_the_guest_sees_it(planned: Placement, request: VmRequest) -> Placement:
    """The planned pins and nodes, under the topology, cells and caches that the guest has now."""
    current = request.current
    if current is None or not request.keep_topology:
        return planned
    first = planned.cells[0]
    if request.existing.fixed_cells:
        pairs = zip(planned.cells, current.cells, strict=True)
        cells = [replace(new, distances=old.distances) for new, old in pairs]
    else:
        cells = [
            replace(cell, nodes=nodes, mode=first.mode, page_kib=first.page_kib)
            for cell, nodes in zip(current.cells, _nodes_of(current.cells, planned), strict=True)
        ]
    return replace(
        planned,
        cells=tuple(cells),
        guest_numa=current.guest_numa,
        topology=current.topology,
        cache_passthrough=current.cache_passthrough,
        device_cells=current.device_cells,
    )


def _nodes_of(cells: tuple[Cell, ...], planned: Placement) -> list[IdSet]:
    """Each cell gets the nodes of its vCPUs if the memory planned there will do, else all."""
    everywhere = planned.memory_nodes
    own = [
        EMPTY.union(*(part.nodes for part in planned.cells if part.vcpus & cell.vcpus))
        or everywhere
        for cell in cells
    ]
    for nodes in own:
        need = sum(c.memory_kib for c, at in zip(cells, own, strict=True) if at <= nodes)
        if need > sum(part.memory_kib for part in planned.cells if part.nodes <= nodes):
            return [everywhere] * len(cells)
    return own


def untruths(host: Host, placement: Placement) -> Iterator[Concession]:
    """What a dedicated guest is still told that is not true of its new place."""
    cpus = {v: placement.own_cpus.get(v, min(placement.pins[v])) for v in placement.counted_vcpus}
    cores, topology = {v: host.core_of[cpu] for v, cpu in cpus.items()}, placement.seen_topology
    homes = [host.nodes_of(cpus[v] for v in cell.vcpus if v in cpus) for cell in placement.cells]
    for number, nodes in enumerate(homes if len(homes) > 1 else ()):
        if len(nodes) > 1:
            text = f"its cell {number} spans {named('node', nodes)}, as no one node has room"
            yield Concession(text, ("guest-numa-mismatch", "memory-remote"))
    untrue = (
        (a, b, told, real)
        for a, cell in enumerate(placement.cells)
        for b, told in enumerate(cell.distances)
        if a < b and len(homes[a]) == len(homes[b]) == 1
        if (real := host.distance(min(homes[a]), min(homes[b]))) != told
    )
    if found := next(untrue, None):
        text = "it is told a distance of {2} between cells {0} and {1}, which is {3} here"
        yield Concession(text.format(*found), ("guest-numa-mismatch",))
    sockets = {(vcpu // topology.socket_vcpus, core.socket) for vcpu, core in cores.items()}
    if len(sockets) > topology.sockets:
        yield Concession("a socket of the guest spans sockets of the host")
    dies = {(vcpu // topology.die_vcpus, core.l3) for vcpu, core in cores.items()}
    if topology.dies > 1 and len(dies) > topology.sockets * topology.dies:
        yield Concession("a die of the guest spans L3 groups", ("guest-l3-mismatch",))
    if placement.cache_passthrough and not can_pass_caches(host, [*cpus.values()], topology):
        text = "it keeps the host's description of caches, which does not fit its cores here"
        yield Concession(text, ("guest-l3-mismatch",))
