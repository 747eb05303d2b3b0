"""Binding a VM's memory to the nodes that its vCPUs are on. No thread moves."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from vmplace.audit.fix import rules
from vmplace.audit.fix.draft import Change, Draft, Obstacles
from vmplace.audit.fix.goal import state_for_moves
from vmplace.capacity.free import FreeResources
from vmplace.capacity.memory import memory_claims, memory_use
from vmplace.capacity.taken import free_resources
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Cell, Placement
from vmplace.model.plan import Concession
from vmplace.phrases import named

_SPILLS = Concession("strict binding: its node is short of memory, so pages may go to others")


def bind(draft: Draft, obstacles: Obstacles) -> dict[str, Change]:
    """Bind the memory of the VMs whose vCPUs can stay where they are."""
    moving = (rules.WRONG_CORES | {"device-remote-node"}) - rules.BINDING
    skip = {name for name, _ in draft.at_fault(moving)} | obstacles.keys()
    # A pool can follow its memory, and that needs no restart.
    skip |= {name for name, _ in draft.at_fault({"memory-remote"}) if draft.is_pooled(name)}
    return _bind_all(draft, skip)


def bind_anyway(draft: Draft, obstacles: Obstacles) -> dict[str, Change]:
    """Like `bind`, but also for VMs whose vCPUs should have moved and could not."""
    return _bind_all(draft, obstacles)


def prefer(draft: Draft, obstacles: Obstacles) -> dict[str, Change]:
    """The last resort for memory that is bound to no node: prefer its vCPUs' node."""
    changes = {}
    for name, findings in draft.at_fault({"memory-unbound"}):
        new = _bound(draft, name)
        if name not in obstacles and new and all(len(cell.nodes) == 1 for cell in new.cells):
            new = replace(new, cells=tuple(replace(c, mode="preferred") for c in new.cells))
            what = f"its memory prefers {named('node', new.memory_nodes)}"
            change = draft.repair(name, new, what, findings)
            given_up = (*change.vm.given_up, _SPILLS)
            changes[name] = replace(change, vm=replace(change.vm, given_up=given_up))
    return changes


def _bind_all(draft: Draft, skip: Collection[str]) -> dict[str, Change]:
    faulty = [(name, found) for name, found in draft.at_fault(rules.BINDING) if name not in skip]
    if not faulty:
        return {}
    state, changes = state_for_moves(draft, ()), {}
    free = free_resources(state)
    for name, findings in faulty:
        new = _bound(draft, name)
        if new and _take_memory(free, state.by_name[name].placements, new):
            what = f"its memory is bound to {named('node', new.memory_nodes)}"
            changes[name] = draft.repair(name, new, what, findings)
    return changes


def _bound(draft: Draft, name: str) -> Placement | None:
    """The VM with each cell that needs it bound beside its vCPUs. None if that changes nothing."""
    vm, host = draft.vms[name], draft.host

    def nodes_for(cell: Cell) -> IdSet:
        usable = cell.nodes & host.memory_nodes
        if not vm.pinned and cell.vcpus:
            return usable
        cpus = EMPTY.union(*vm.pins_of(cell)) or vm.cpus
        near = frozenset(map(host.memory_node, draft.scene.footprint(cpus).nodes))
        on_purpose = (
            cell.mode == "interleave" or not cell.vcpus or not usable & host.node_cores.keys()
        )
        # vCPUs that are scattered over nodes are to come to the memory, and not the other way.
        scattered = len(near) > 1 and ("guest-numa-mismatch", name) in draft.marks
        return usable if usable and (near <= usable or on_purpose or scattered) else near

    def rebound(cell: Cell) -> Cell:
        """A device with nodes of its own is bound by the same rule as its cell."""
        nodes = nodes_for(cell)
        own = ((d, d.nodes and nodes_for(replace(cell, nodes=d.nodes))) for d in cell.devices)
        devices = (replace(d, nodes=EMPTY if bound == nodes else bound) for d, bound in own)
        return replace(cell, nodes=nodes, devices=tuple(devices))

    cells = tuple(map(rebound, vm.placement.cells))
    if vm.xen or cells == vm.placement.cells:  # Xen's memory follows the pins
        return None
    new = replace(vm.placement, cells=cells, automatic=False)
    asked = draft.request(name).constraints.nodes
    allowed = {host.memory_node(node) for node in asked if node in host.node}
    return new if not asked or new.memory_nodes <= allowed else None


def _take_memory(free: FreeResources, held: Iterable[Placement], new: Placement) -> bool:
    """Count a VM's memory on its new nodes instead of its old ones, if they have room for it."""
    claims = memory_claims(free.host, held).items()
    old = [((min(nodes), page_kib), kib) for (nodes, page_kib), kib in claims if len(nodes) == 1]
    wanted = list(memory_use(free.host, new).items())
    for (node, page_kib), kib in old:
        free.charge(node, page_kib, -kib)
    fits = all(kib <= free.room(node, page_kib) for (node, page_kib), kib in wanted)
    for (node, page_kib), kib in wanted if fits else old:
        free.charge(node, page_kib, kib)
    return fits
