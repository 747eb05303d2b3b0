"""From what the user gave, and a fleet file, to a plan for each host."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from vmplace.domain.macs import check_macs
from vmplace.errors import NotFoundError, UnreachableError, UsageError, suggest
from vmplace.files import read_bytes
from vmplace.fleet.choose import choose_hosts, plan_on
from vmplace.fleet.requests import single_vms
from vmplace.idset import IdSet
from vmplace.inventory.domains import DomainWithXml
from vmplace.inventory.fleet import FleetInventory, read_fleet
from vmplace.inventory.state import Inventory
from vmplace.limits import MAX_FLEET_VMS
from vmplace.model.fleet import Fleet, FleetHost
from vmplace.model.plan import Plan
from vmplace.model.request import Spec
from vmplace.model.state import HostState
from vmplace.model.stated import Stated
from vmplace.notice import Notice
from vmplace.phrases import listed, some_names
from vmplace.planner.intent import Memberships, memberships_after
from vmplace.planner.nofit.shortfall import Shortfall
from vmplace.planner.plan import spanning_if_needed, would_place
from vmplace.planner.request.naming import with_existing_names
from vmplace.workflow.plan.cpus import veto_of_bases
from vmplace.workflow.plan.definitions import is_on_connection
from vmplace.workflow.plan.holds import Holds, holds_of
from vmplace.workflow.plan.inputs import PlanInputs, spec_from
from vmplace.workflow.plan.neighbours import (
    finished_plan,
    may_make_way,
    try_among,
    with_originals,
    would_place_among,
)
from vmplace.workflow.plan.planning import FleetPlan
from vmplace.workflow.plan.stated import Statements
from vmplace.workflow.plan.storage import with_controllers
from vmplace.xmlparse import Element


def plan_fleet(inputs: PlanInputs, path: Path) -> FleetPlan:
    """Choose a host for each new VM, and plan every host. VMs that exist stay on theirs."""
    spec, notices = spec_from(inputs, spec_data(inputs), MAX_FLEET_VMS)
    _check_none_stated(spec)
    found, left_out = read_fleet_for(inputs, path)
    spec = with_existing_names(spec, found.fleet.as_one.domains)
    named = {vm.domain: _locate(found, vm.domain) for vm in spec.vms if vm.domain}
    spec, originals = with_originals(spec, named)
    unplanned = {origin: _locate(found, origin).existing.name for origin in spec.unplanned}
    holds = holds_of(spec, found.fleet.as_one, unplanned)
    kept = {unplanned[entry.domain]: entry for entry in spec.stated}
    found = found.changed(lambda state: state.with_held({*holds.held, *kept}))
    fleet = found.fleet
    entries = single_vms(spec)
    names = [vm.name for vms in entries.values() for vm in vms]
    _check_none_hidden(fleet, names)
    planner = HostPlanner(
        found.inventories,
        originals,
        inputs.move_others,
        memberships_after(fleet.as_one, spec, names),
    )
    veto = veto_of_bases(found, spec, originals)
    choice = choose_hosts(
        fleet, spec, veto=veto, planner=planner.finished, move_others=inputs.move_others
    )
    if choice.left_out:
        raise choice.error(may_ignore_stopped=True)
    everywhere = {n: root for i in found.inventories.values() for n, root in i.definitions.items()}
    for vm in (vm for plan in choice.plans.values() for vm in plan.vms):
        check_macs(vm, everywhere)  # the hosts of a fleet share their networks
    plans = dict(_with_unplanned(found, choice.plans, planner, holds, kept))
    # A host is asked again only if the XML of one of its VMs has to come from there.
    asked = {name for name, plan in plans.items() if any(map(is_on_connection, plan.vms))}
    uris = {entry.name: entry.uri if entry.name in asked else None for entry in found.file.hosts}
    return FleetPlan(plans, uris, fleet.unreachable, (*notices, *left_out, *choice.notices))


def spec_data(inputs: PlanInputs) -> bytes | None:
    """The content of SPEC, for a command that cannot take a saved plan."""
    data = read_bytes(inputs.spec) if inputs.spec else None
    if data and b'"vmplace-plan"' in data:
        raise UsageError(
            f"{inputs.spec} is a saved plan, and this needs a spec",
            "give the spec; one host's plan.json is for plan or apply without --fleet",
        )
    return data


def read_fleet_for(inputs: PlanInputs, path: Path) -> tuple[FleetInventory, list[Notice]]:
    """The fleet as the options see it, and a notice for each host that could not be read."""
    given = {
        "--host": inputs.host_source,
        "--connect": inputs.uri,
        "--existing": inputs.existing,
        "--node-memory": inputs.node_memory_kib,
    }
    if option := next(filter(given.get, given), None):
        raise UsageError(
            f"{option} is for one host, and --fleet names several",
            f"write {option[2:].replace('-', '_')}: in that host's entry of the fleet file",
        )
    found = read_fleet(path, inputs.policy)
    causes = found.fleet.unreachable.items()
    notices = [Notice("unreachable", f"{name} is left out: {why}", name) for name, why in causes]
    return found.changed(HostState.ignoring_stopped) if inputs.ignore_stopped else found, notices


def _check_none_hidden(fleet: Fleet, names: list[str]) -> None:
    """Refuse VMs that no host has while a host is silent, as that host may have them."""
    if fleet.unreachable and (missing := [name for name in names if name not in fleet.homes]):
        causes = [f"{name} ({cause})" for name, cause in fleet.unreachable.items()]
        shown = some_names(missing)
        raise UnreachableError(
            f"cannot reach {listed(causes, most=20)}, so nothing is planned: {shown} may exist "
            "there, and must not be created twice",
            "try again when every host answers; if a host is gone for good, take it out of the "
            "fleet file",
        )


def _locate(found: FleetInventory, origin: str) -> DomainWithXml:
    """The fleet's domain that an entry gives by its name or its file."""
    fleet = found.fleet
    in_file = (domain.name for domain in fleet.as_one.domains if domain.file == origin)
    if name := origin if origin in fleet.homes else next(in_file, None):
        home = found.inventories[fleet.homes[name][0].name]
        return DomainWithXml(home.state.by_name[name], home.definitions[name])
    _check_none_hidden(fleet, [origin])
    hint = suggest(origin, list(fleet.homes)[:200]) if fleet.homes else "check the fleet file"
    raise NotFoundError(f'no host of the fleet has the domain "{origin}"', hint).about(origin)


def _check_none_stated(spec: Spec) -> None:
    """Refuse a stated placement, whose CPUs would be those of another host after a migration."""
    if entry := next((entry for entry in spec.stated if entry.placement), None):
        raise UsageError(
            f'the placement of "{entry.domain}" names the CPUs and nodes of one host, and --fleet '
            "names several",
            "apply the spec to that host with --connect, or write placement: keep",
        ).about(entry.domain)


def _with_unplanned(
    found: FleetInventory,
    plans: Mapping[str, Plan],
    planner: "HostPlanner",
    holds: Holds,
    kept: Mapping[str, Stated],
) -> Iterator[tuple[str, Plan]]:
    """Each host's plan with its holds. A connected host with only such domains gets a plan too."""
    connected = {entry.name for entry in found.file.hosts if entry.uri}
    for host in found.fleet.hosts:
        inventory, plan = found.inventories[host.name], plans.get(host.name)
        here = {*holds.held, *kept}.intersection(host.state.by_name)
        if plan is None and here and host.name in connected:
            empty = planner.finished(host, Spec((), record_policy=False), {})
            plan = None if isinstance(empty, Shortfall) else empty
        if plan is not None:
            statements = Statements({name: kept[name] for name in kept.keys() & here}, inventory)
            yield host.name, holds.added_to(statements.added_to(plan, inventory), inventory)


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class HostPlanner:
    """Plans one host's share of a fleet's VMs, as `plan` does for a host on its own."""

    inventories: Mapping[str, Inventory]
    originals: Mapping[str, Element]  # the XML of each base and domain that the spec names
    move_others: bool = False
    memberships: Memberships | None = None  # of the whole fleet's rules
    improve: bool = True  # VMs also move where that gives a better plan

    def bare(self, host: FleetHost, spec: Spec, nodes: Mapping[str, IdSet]) -> Plan | Shortfall:
        """Where the VMs go on this host, without the checks and notices of `finished`."""
        moving_none = partial(spanning_if_needed, partial(plan_on, host, nodes=nodes), spec)
        if not host.state.domains:
            return moving_none()
        inventory = self.inventories[host.name]
        found = try_among(inventory, spec, may_make_way(inventory, self.move_others), self.improve)
        unsure = isinstance(found, Shortfall) and nodes and not found.found.proven
        return moving_none() if unsure else found

    def would_place(self, host: FleetHost) -> Callable[[Spec], bool]:
        """A quick test of whether `bare` would give a plan for a spec of new VMs."""
        if not host.state.domains:
            return partial(would_place, host.state)
        inventory = self.inventories[host.name]
        return would_place_among(inventory, may_make_way(inventory, self.move_others))

    def finished(self, host: FleetHost, spec: Spec, nodes: Mapping[str, IdSet]) -> Plan | Shortfall:
        """The host's plan, with its devices checked, and with its records and notices."""
        inventory = self.inventories[host.name]
        spec = with_controllers(spec, self.originals, host.state.host, local=False)
        found = self.bare(host, spec, nodes)
        if isinstance(found, Shortfall):
            return found
        plan = finished_plan(found, inventory, spec, self.originals, self.memberships)
        return replace(plan, notices=(*plan.host.unknown, *plan.notices))
