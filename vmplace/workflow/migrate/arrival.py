"""A domain's place on the host that it migrates to, and the XML for it there."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from vmplace.capacity.devices import exclusives
from vmplace.capacity.memory import page_size
from vmplace.capacity.sharing import check_exclusives
from vmplace.domain.adopt import adopt
from vmplace.domain.attributes import ENTRY
from vmplace.domain.edit import clone, ensure, insert, remove
from vmplace.domain.read import read_domain
from vmplace.domain.write import place_domain
from vmplace.errors import DoesNotFitError
from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet
from vmplace.inventory.movable import as_it_is
from vmplace.model.placement import Cell, Placement
from vmplace.model.plan import Plan
from vmplace.model.policy import next_record
from vmplace.model.request import Spec, VmRequest
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.planner.plan import spanning_if_needed, try_plan
from vmplace.planner.request.demands import with_far_demands
from vmplace.planner.request.style import with_style
from vmplace.xmlparse import Element

if TYPE_CHECKING:
    from vmplace.hypervisor.migration.facts import Departure


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class Arrival:
    """A domain as it is to be on its destination."""

    plan: Plan  # with this VM alone: as it runs, or else as it is defined
    live: Element | None
    stored: Element | None
    placements: tuple[Placement, ...]  # a second one if its definition has another size
    notices: tuple[Notice, ...]


def request_for(root: Element, host: Host, forget: tuple[str, ...] = ()) -> VmRequest:
    """The request to place a domain without changing what its guest sees. `host` is its own."""
    domain = read_domain(root, "the domain")
    asked = replace(as_it_is(host, domain), forget=forget, keep_topology=True)
    request = with_far_demands(adopt(root, asked, domain), host)
    return with_style(request, host, request.cpus)


def placed_as(request: VmRequest, old: Placement | None) -> VmRequest:
    """The request with the place that its domain once had on the destination, or else with none.

    The CPUs and nodes that it has now mean nothing on another host. An old place is of use only if
    the domain has as many vCPUs and cells as it had then.
    """
    at = request.current
    assert at is not None
    if old is None or (len(old.pins), len(old.cells)) != (len(at.pins), len(at.cells)):
        cells = tuple(replace(cell, nodes=EMPTY) for cell in at.cells)
        old = replace(at, pins=(EMPTY,) * len(at.pins), cells=cells, emulator=EMPTY, iothreads={})
    there = replace(
        at,
        pins=old.pins,
        cells=tuple(_bound_to(c, was.nodes) for c, was in zip(at.cells, old.cells, strict=True)),
        emulator=old.emulator,
        iothreads={thread: old.iothreads.get(thread, EMPTY) for thread in at.iothreads},
    )
    return request.changed(current=there)


def _bound_to(cell: Cell, nodes: IdSet) -> Cell:
    return replace(cell, nodes=nodes, devices=tuple(replace(d, nodes=nodes) for d in cell.devices))


def plan_alone(state: HostState, request: VmRequest) -> Plan:
    """The plan for one VM among a host's domains, which all stay. Raises DoesNotFitError."""
    result = spanning_if_needed(partial(try_plan, state), Spec(vms=(request,)))
    if isinstance(result, Plan):
        return result
    bound = ", ".join(text for _, text in request.constraints.phrases())
    lift = f"; it records {bound}, which --forget lifts" if bound else ""
    raise DoesNotFitError(
        f"{state.host.name} has no room: {result.error().message}",
        f"`vmplace capacity` says what a host has room for{lift}",
    )


def arrival_of(departure: "Departure", source: Host, state: HostState, plan: Plan) -> Arrival:
    """The XML for the domain's place in a plan of the destination, whose state is `state`."""
    [vm] = [vm for vm in plan.vms if vm.name == departure.name]
    # The domain records its host's policy, which from now on is the destination's.
    record = next_record(state.policy, state.policy_records)
    plan = replace(plan, vms=(vm,), policy_record=record, policy_changed=True)
    wanted = exclusives(read_domain(departure.root, departure.name))
    notices = [*check_exclusives(plan, state, {vm.name: wanted})]
    live = stored = None
    placements = [vm.placement]
    if departure.live is not None:
        live = place_domain(with_stored_intent(departure), vm, plan)
    if departure.stored is not None:
        request = request_for(departure.stored, source, vm.request.forget)
        if _shape(request, source) != _shape(vm.request, source):
            vm = plan_alone(state, placed_as(request, None)).vms[0]
            placements.append(vm.placement)
            text = f'"{vm.name}" has edits for its next start, which get their own place'
            notices.append(Notice("edits-placed-apart", text, vm.name))
        stored = place_domain(departure.stored, replace(vm, request=request), plan)
    return Arrival(plan, live, stored, tuple(placements), tuple(notices))


def with_stored_intent(departure: "Departure") -> Element:
    """The domain as it runs, with the metadata of its definition, which is the more recent."""
    if departure.live is None or departure.stored is None:
        return departure.root
    root, record = clone(departure.live), clone(departure.stored).find(ENTRY)
    if record is not None:
        remove(root.iterfind(ENTRY))
        insert(ensure(root, "metadata"), record)
    return root


def _shape(request: VmRequest, host: Host) -> object:
    """Equal for two definitions of a domain that can have the same placement."""
    at = request.current
    assert at is not None
    cells = [(cell.vcpus, cell.memory_kib, page_size(host, cell)) for cell in at.cells]
    vcpus = at.seen_topology, at.realtime_vcpus, request.shared_vcpus, request.core_pins
    return cells, at.guest_numa, vcpus, at.spare_vcpus, set(at.iothreads), at.locked
