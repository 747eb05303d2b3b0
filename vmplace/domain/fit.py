"""A planned placement, as far as one particular domain can and should take it."""

from dataclasses import replace

from vmplace.domain.machine import Machine
from vmplace.domain.record import Record
from vmplace.errors import UnsupportedError
from vmplace.host.abilities import cpu_shares, shares_range
from vmplace.host.model import Host
from vmplace.idset import EMPTY
from vmplace.model.placement import DEFAULT_HUGE_PAGES, Cell, Placement
from vmplace.model.plan import PlannedVm
from vmplace.model.request import VmRequest

_NEAREST, _FARTHEST = 11, 254  # between two cells; 10 is a cell itself and 255 is unreachable


def fit_to_domain(
    vm: PlannedVm, old: Placement, before: Record, machine: Machine, host: Host
) -> Placement:
    """The placement to write into a domain that is now placed as `old`.

    The planner knows the host, but not a domain's CPU mode, nor that it may be of another
    architecture or hypervisor than the plan.
    """
    new = _keeping_settings(_within_distances(vm.placement), vm.request, old, before)
    new = replace(new, shares=_shares(vm, old, before, machine, host))
    if machine.cpu_mode not in ("host-passthrough", "maximum") or machine.xen or not machine.x86:
        new = replace(new, cache_passthrough=old.cache_passthrough and new.cache_passthrough)
    if new.topology and new.topology != old.topology and not machine.x86:  # dies are x86's
        sockets = new.topology.sockets * new.topology.dies
        new = replace(new, topology=replace(new.topology, sockets=sockets, dies=1))
    if machine.xen:
        return _on_xen(new, cells=machine.x86 and vm.request.may_have_xen_cells)
    if vm.request.far_memory_kib and not machine.numa:
        raise UnsupportedError(
            f'"{vm.name}" has far_memory, but its machine type can have no cells',
            "leave far_memory out, or use another machine type",
        ).about(vm.name)
    return new if machine.numa or old.guest_numa else _flat(new)


def _within_distances(placement: Placement) -> Placement:
    cells = []
    for i, cell in enumerate(placement.cells):
        row = [min(max(distance, _NEAREST), _FARTHEST) for distance in cell.distances]
        distances = tuple(10 if j == i else distance for j, distance in enumerate(row))
        cells.append(replace(cell, distances=distances if placement.guest_numa else ()))
    return replace(placement, cells=tuple(cells))


def _keeping_settings(
    new: Placement, request: VmRequest, old: Placement, before: Record
) -> Placement:
    """The new placement, with the locking, scheduling and default pages that the user chose."""
    if not before.realtime:
        still_there = frozenset(vcpu for vcpu in old.realtime_vcpus if vcpu < len(new.pins))
        scheduled = new.realtime_vcpus or (EMPTY if new.floating else still_there)
        new = replace(new, locked=new.locked or old.locked, realtime_vcpus=scheduled)
    if request.page_kib is None and all(cell.page_kib == DEFAULT_HUGE_PAGES for cell in old.cells):
        cells = (replace(c, page_kib=DEFAULT_HUGE_PAGES) if c.vcpus else c for c in new.cells)
        new = replace(new, cells=tuple(cells))
    return new


def _shares(
    vm: PlannedVm, old: Placement, before: Record, machine: Machine, host: Host
) -> int | None:
    """The `<shares>` to write: the VM's weight on this host's scale, or else the user's own."""
    request = vm.request
    weighted = request.weight != 1 and vm.policy in ("shared", "auto")
    if weighted or (vm.placement.shares is not None and request.current is None):
        return cpu_shares(request.weight, host, xen=machine.xen)
    own, allowed = old.shares if before.weight == 1 else None, shares_range(host)
    return min(max(own, allowed[0]), allowed[-1]) if own and not machine.xen else own


def _on_xen(placement: Placement, *, cells: bool) -> Placement:
    """The placement as Xen can run it. It keeps its cells only if cell i is on host node i."""
    in_step = all(cell.vcpus and cell.nodes == {i} for i, cell in enumerate(placement.cells))
    if not (cells and placement.guest_numa and in_step):
        flat = _flat(placement)
        placement = replace(flat, cells=(Cell(flat.cells[0].vcpus, flat.memory_kib),))
    return replace(placement, emulator=EMPTY, iothreads={}, realtime_vcpus=EMPTY, automatic=False)


def _flat(placement: Placement) -> Placement:
    whole = replace(
        placement.cells[0],
        vcpus=frozenset(range(len(placement.pins))),
        memory_kib=placement.memory_kib,
        nodes=placement.memory_nodes,
        distances=(),
    )
    return replace(placement, cells=(whole,), guest_numa=False, device_cells={})
