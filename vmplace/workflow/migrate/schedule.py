"""Destinations for one or all of a host's domains. Nothing here changes anything."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from vmplace.errors import InputError, UnreachableError
from vmplace.fleet.drain import choose_destinations
from vmplace.hypervisor.connection import Connection, connect
from vmplace.hypervisor.inventory import guests_by_name
from vmplace.hypervisor.migration.facts import Departure, read_departure
from vmplace.hypervisor.migration.record import Endpoint
from vmplace.inventory.domains import check_names
from vmplace.inventory.fleet import read_each, read_fleet
from vmplace.model.fleet import Fleet, FleetHost
from vmplace.model.migration import MigrationOptions, Obstacle
from vmplace.model.plan import Plan
from vmplace.model.request import VmRequest
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.planner.request.resolve import natural
from vmplace.spec.fleet import FleetFile, HostEntry
from vmplace.workflow.migrate import checks
from vmplace.workflow.migrate.arrival import plan_alone, request_of, unplaced
from vmplace.workflow.migrate.hosts import Hosts, Route, endpoint_of
from vmplace.workflow.migrate.storage import Target
from vmplace.workflow.migrate.transfer import Transfer, plan_transfer, pools_to_grow

_CHECK_HOST = "check it with `virsh -c URI version`"


class Only(NamedTuple):
    """The one domain that `migrate` moves, and its destination."""

    name: str
    to: Endpoint


@dataclass(frozen=True)
class Order:
    """What the operator asked of `migrate` or `drain`, apart from the domains and their hosts."""

    options: MigrationOptions
    fleet: Path | None = None
    policy: Path | None = None  # for a destination that names none
    forget: tuple[str, ...] = ()
    partial: bool = False  # if there is no room for all, move those that fit
    dry_run: bool = False


@dataclass(repr=False)  # its XML may hold passwords
class Schedule:
    """The migrations to make, and why the other domains stay."""

    transfers: list[Transfer] = field(default_factory=list)  # in the order of moving
    plans: list[Plan] = field(default_factory=list)  # one for each destination
    blocked: dict[str, Obstacle] = field(default_factory=dict)  # those that can go to no host
    no_room: Mapping[str, str] = field(default_factory=dict)  # the reason for each that has none
    notices: list[Notice] = field(default_factory=list)

    def add(
        self,
        route: Route,
        state: HostState,
        plan: Plan,
        departures: Mapping[str, Departure],
        options: MigrationOptions,
    ) -> None:
        """Add the migrations to one destination, whose domains `plan` places together."""
        transfers = [
            plan_transfer(route, departures[vm.name], state, plan, options) for vm in plan.vms
        ]
        for step in pools_to_grow(state, plan, transfers):
            host = state.host.name
            text = f"on {host}, the pool of {step.name} grows from {step.before} to {step.after}"
            self.notices.append(Notice("pool-grows", text, host))
        self.transfers += transfers
        self.plans.append(plan)
        self.notices += [*plan.notices, *(text for one in transfers for text in one.notices)]


def make_schedule(
    hosts: Hosts, source: Endpoint, order: Order, only: Only | None, skip: Collection[str] = ()
) -> Schedule:
    """Plan for `only` one domain of `source`, or else for all but those in `skip`.

    If `only` one is to move and cannot, the reason is raised.
    """
    here, schedule = hosts.open(source), Schedule()
    guests = guests_by_name(here.connection)
    names = [only.name] if only else [name for name in guests if name not in skip]
    check_names(names, guests)
    fleet, file = _read_hosts(hosts, source, order, only)
    for name, cause in fleet.unreachable.items():
        text = f"{name} could not be read, so it gets no VM: {cause}"
        schedule.notices.append(Notice("unreachable", text, name))
    departures, requests = {}, []
    for name in names:
        departure = read_departure(here.connection, guests[name])
        obstacles = [*checks.on_source(departure, order.options)]
        obstacles += checks.of_rules(departure, fleet, order.forget, whole=bool(order.fleet))
        try:
            request = unplaced(request_of(departure, here.host, order.forget))
        except InputError as error:
            obstacles.append(Obstacle(f"has no other place: {error}", error.hint))
        if only and not obstacles:
            there, to = hosts.open(only.to).connection, fleet.by_name[only.to.name]
            obstacles += _obstacles(there, to, {name: departure}, order).values()
        if only and obstacles:
            raise obstacles[0].error(name)
        if obstacles:
            schedule.blocked[name] = obstacles[0]
        else:
            departures[name] = departure
            requests.append(request)
    if not requests:
        return schedule
    if order.fleet:  # its planner keeps the rules by host and label, which one host cannot see
        refusals = {only.to.name: {}} if only else _refusals(file, fleet, departures, order)
        choice = choose_destinations(fleet, requests, partial(_veto, refusals, only))
        if only and choice.left_out:
            raise choice.error()
        plans, schedule.no_room = choice.plans, choice.left_out
        schedule.notices += choice.notices
    else:
        plans = {host.name: plan_alone(host.state, requests[0]) for host in fleet.hosts}
    for host, plan in plans.items():
        route = Route(here, hosts.open(only.to if only else endpoint_of(file, host, order.policy)))
        schedule.add(route, fleet.by_name[host].state, plan, departures, order.options)
    schedule.transfers.sort(key=_urgency)
    return schedule


def _read_hosts(
    hosts: Hosts, source: Endpoint, order: Order, only: Only | None
) -> tuple[Fleet, FleetFile]:
    """The fleet with its source closed. Without a fleet file, it is the destination alone."""
    if only and not order.fleet:
        return Fleet((FleetHost(only.to.name, hosts.open(only.to).read().state),)), FleetFile(())
    assert order.fleet
    found = read_fleet(order.fleet, order.policy)
    require_read(found.fleet, source.name, *([only.to.name] if only else []))
    return found.fleet.closing(source.name), found.file


def require_read(fleet: Fleet, *names: str) -> None:
    """Raise if one of these hosts could not be read."""
    if name := next((name for name in names if name in fleet.unreachable), None):
        message = f"cannot read {name}: {fleet.unreachable[name]}"
        raise UnreachableError(message, _CHECK_HOST).about(name)


def _veto(
    refusals: Mapping[str, Mapping[str, Obstacle]],
    only: Only | None,
    vm: VmRequest,
    host: FleetHost,
) -> str | None:
    if host.name not in refusals:
        return "it was not asked for" if only else "it cannot be reached"
    obstacle = refusals[host.name].get(vm.name)
    return f"it {obstacle.reason}; {obstacle.hint}" if obstacle else None


def _urgency(transfer: Transfer) -> tuple[object, ...]:
    """Running guests go first, and of those the largest, whose room is hardest to find again."""
    size = transfer.arrival.placements[0].memory_kib
    return not transfer.starting, -size, natural(transfer.name)


def _obstacles(
    connection: Connection, host: FleetHost, departures: Mapping[str, Departure], order: Order
) -> dict[str, Obstacle]:
    """Why each domain that cannot go to a host cannot."""
    target = Target(connection, host.name)
    found = {
        name: next(checks.on_destination(target, host.state, departure, order.options), None)
        for name, departure in departures.items()
    }
    return {name: obstacle for name, obstacle in found.items() if obstacle}


def _refusals(
    file: FleetFile, fleet: Fleet, departures: Mapping[str, Departure], order: Order
) -> dict[str, dict[str, Obstacle]]:
    """The obstacles on each open host that answers. The hosts are asked side by side."""

    def ask(entry: HostEntry) -> dict[str, Obstacle]:
        with connect(entry.uri, readonly=False, timeout=file.timeout) as connection:
            return _obstacles(connection, fleet.by_name[entry.name], departures, order)

    open_hosts = {host.name for host in fleet.hosts if not host.closed}
    entries = tuple(entry for entry in file.hosts if entry.uri and entry.name in open_hosts)
    answers, failures = read_each(replace(file, hosts=entries), ask)
    failures.update(fleet.unreachable)
    if failures and not answers:
        host, cause = next(iter(failures.items()))
        raise UnreachableError(f"no destination answers; {host}: {cause}", _CHECK_HOST)
    return answers
