"""From what the user gave, and a fleet file, to a plan for each host."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from vmplace.domain.macs import check_macs
from vmplace.errors import (
    NotFoundError,
    UnreachableError,
    UsageError,
    suggest,
)
from vmplace.files import read_bytes
from vmplace.fleet.choose import choose_hosts, plan_on
from vmplace.fleet.requests import single_vms
from vmplace.idset import IdSet
from vmplace.inventory.domains import read_xml
from vmplace.inventory.fleet import FleetInventory, read_fleet
from vmplace.inventory.state import Inventory
from vmplace.limits import MAX_FLEET_VMS
from vmplace.model.fleet import Fleet, FleetHost
from vmplace.model.plan import Plan
from vmplace.model.request import Spec
from vmplace.model.stated import Stated
from vmplace.notice import Notice
from vmplace.phrases import listed, some_names
from vmplace.planner.intent import Memberships, memberships_after
from vmplace.planner.nofit.shortfall import Shortfall
from vmplace.planner.request.naming import with_existing_names
from vmplace.spec.fleet import FleetFile
from vmplace.workflow.plan.holds import Holds, holds_of
from vmplace.workflow.plan.inputs import PlanInputs, spec_from
from vmplace.workflow.plan.neighbours import completed, finished_plan, may_make_way, try_among
from vmplace.workflow.plan.stated import Statements
from vmplace.workflow.plan.storage import with_controllers
from vmplace.xmlparse import Element


@dataclass(frozen=True)
class FleetPlan:
    """A plan for each host that has VMs of the spec."""

    file: FleetFile
    plans: Mapping[str, Plan]  # by the host's name, in the file's order
    unreachable: Mapping[str, str]
    notices: tuple[Notice, ...]


def plan_fleet(inputs: PlanInputs, path: Path) -> FleetPlan:
    """Choose a host for each new VM, and plan every host. VMs that exist stay on theirs."""
    check_fleet_options(inputs)
    spec, notices = spec_from(inputs, spec_data(inputs), MAX_FLEET_VMS)
    _check_none_stated(spec)
    found = read_fleet(path, inputs.policy)
    found = found.ignoring_stopped() if spec.ignore_stopped else found
    spec = with_existing_names(spec, found.fleet.as_one.domains)
    spec, originals = _with_originals(spec, found)
    unplanned = {origin: _domain_name(found.fleet, origin) for origin in spec.unplanned}
    holds = holds_of(spec, found.fleet.as_one, unplanned)
    kept = {unplanned[entry.domain]: entry for entry in spec.stated}
    found = _with_held(found, holds, kept)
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
    choice = choose_hosts(fleet, spec, planner=planner.finished, move_others=inputs.move_others)
    if choice.left_out:
        raise choice.error(may_ignore_stopped=True)
    everywhere = {n: root for i in found.inventories.values() for n, root in i.definitions.items()}
    for vm in (vm for plan in choice.plans.values() for vm in plan.vms):
        check_macs(vm, everywhere)  # the hosts of a fleet share their networks
    notices += [*unreachable_notices(fleet), *choice.notices]
    plans = dict(_with_unplanned(found, choice.plans, planner, holds, kept))
    return FleetPlan(found.file, plans, fleet.unreachable, tuple(notices))


def spec_data(inputs: PlanInputs) -> bytes | None:
    """The content of SPEC, for a command that cannot take a saved plan."""
    data = read_bytes(inputs.spec) if inputs.spec else None
    if data and b'"vmplace-plan"' in data:
        raise UsageError(
            f"{inputs.spec} is a saved plan, and this needs a spec",
            "give the spec; one host's plan.json is for plan or apply without --fleet",
        )
    return data


def check_fleet_options(inputs: PlanInputs) -> None:
    """Refuse the options that describe one host."""
    given = {
        "--host": inputs.host_source,
        "--connect": inputs.uri,
        "--existing": inputs.existing,
        "--node-memory": inputs.node_memory_kib,
    }
    for option in (option for option, value in given.items() if value):
        raise UsageError(
            f"{option} is for one host, and --fleet names several",
            f"write {option[2:].replace('-', '_')}: in that host's entry of the fleet file",
        )


def unreachable_notices(fleet: Fleet) -> list[Notice]:
    """A notice for each host that could not be read."""
    return [
        Notice("unreachable", f"{name} is left out: {cause}", name)
        for name, cause in fleet.unreachable.items()
    ]


def _check_none_hidden(fleet: Fleet, names: list[str]) -> None:
    """The domains are the only record of where a VM is, so a silent host may have any of them."""
    if fleet.unreachable and (missing := [name for name in names if name not in fleet.homes]):
        causes = [f"{name} ({cause})" for name, cause in fleet.unreachable.items()]
        shown = some_names(missing)
        raise UnreachableError(
            f"cannot reach {listed(causes, most=20)}, so nothing is planned: {shown} may exist "
            "there, and must not be created twice",
            "try again when every host answers; if a host is gone for good, take it out of the "
            "fleet file",
        )


def _domain_name(fleet: Fleet, origin: str) -> str:
    """The name of the fleet's domain that an entry gives by its name or its file."""
    if origin in fleet.homes:
        return origin
    for domain in (domain for domain in fleet.as_one.domains if domain.file == origin):
        return domain.name
    _check_none_hidden(fleet, [origin])
    hint = suggest(origin, list(fleet.homes)[:200]) if fleet.homes else "check the fleet file"
    raise NotFoundError(f'no host of the fleet has the domain "{origin}"', hint).about(origin)


def _check_none_stated(spec: Spec) -> None:
    """After a migration, the stated CPUs would be taken for those of the domain's new host."""
    if entry := next((entry for entry in spec.stated if entry.placement), None):
        raise UsageError(
            f'the placement of "{entry.domain}" names the CPUs and nodes of one host, and --fleet '
            "names several",
            "apply the spec to that host with --connect, or write placement: keep",
        ).about(entry.domain)


def _with_held(found: FleetInventory, holds: Holds, kept: Collection[str]) -> FleetInventory:
    """The fleet, with the domains marked that the spec holds or keeps where they are."""
    holds = replace(holds, held=[*holds.held, *kept])
    inventories = {name: holds.marked(own) for name, own in found.inventories.items()}
    hosts = tuple(replace(host, state=inventories[host.name].state) for host in found.fleet.hosts)
    return FleetInventory(found.file, replace(found.fleet, hosts=hosts), inventories)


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


def _with_originals(spec: Spec, found: FleetInventory) -> tuple[Spec, dict[str, Element]]:
    """The spec with what its domains and bases add to it, and their XML."""
    originals = {base: read_xml(Path(base)) for base in {vm.base for vm in spec.vms} if base}
    fleet, vms = found.fleet, []
    for vm in spec.vms:
        if not vm.domain:
            vms.append(completed(vm, originals))
            continue
        name = _domain_name(fleet, vm.domain)
        inventory = found.inventories[fleet.homes[name][0].name]
        file = inventory.state.by_name[name].file
        origin = file or name
        originals[origin] = inventory.definitions[name]
        vms.append(completed(vm.changed(domain=origin, file=file), originals))
    return replace(spec, vms=tuple(vms)), originals


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class HostPlanner:
    """Plans one host's share of a fleet's VMs, as `plan` does for a host on its own."""

    inventories: Mapping[str, Inventory]
    originals: Mapping[str, Element]  # the XML of each base and domain that the spec names
    move_others: bool = False
    memberships: Memberships | None = None  # of the whole fleet's rules

    def bare(self, host: FleetHost, spec: Spec, nodes: Mapping[str, IdSet]) -> Plan | Shortfall:
        """Where the VMs go."""
        if not host.state.domains:
            return plan_on(host, spec, nodes)
        inventory = self.inventories[host.name]
        found = try_among(inventory, spec, may_make_way(inventory, self.move_others))
        unsure = isinstance(found, Shortfall) and nodes and not found.found.proven
        return plan_on(host, spec, nodes) if unsure else found

    def finished(self, host: FleetHost, spec: Spec, nodes: Mapping[str, IdSet]) -> Plan | Shortfall:
        """The same, with its devices checked, and with its records and notices."""
        inventory = self.inventories[host.name]
        vms = (
            with_controllers(
                vm, self.originals.get(vm.domain or vm.base or ""), host.state.host, local=False
            )
            for vm in spec.vms
        )
        spec = replace(spec, vms=tuple(vms))
        found = self.bare(host, spec, nodes)
        if isinstance(found, Shortfall):
            return found
        plan = finished_plan(found, inventory, spec, self.originals, self.memberships)
        return replace(plan, notices=(*plan.host.unknown, *plan.notices))
