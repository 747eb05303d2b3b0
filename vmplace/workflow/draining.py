"""Destinations in a fleet for some or all of a host's domains. Nothing here changes anything."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vmplace.errors import DoesNotFitError, InputError, SystemFailureError
from vmplace.fleet.choose import Choice
from vmplace.fleet.drain import choose_destinations, in_order
from vmplace.hypervisor.connection import connect
from vmplace.hypervisor.inventory import list_guests
from vmplace.hypervisor.migration.facts import Departure, read_departure
from vmplace.hypervisor.migration.record import Endpoint
from vmplace.inventory.domains import check_names, from_guest
from vmplace.inventory.fleet import FleetInventory, read_each, read_fleet
from vmplace.model.fleet import FleetHost
from vmplace.model.migration import MigrationOptions
from vmplace.model.plan import Plan
from vmplace.model.request import VmRequest
from vmplace.placing.arrival import request_of, unplaced
from vmplace.preflight import migration as checks
from vmplace.preflight.room import pool_growth
from vmplace.spec.fleet import HostEntry


@dataclass(frozen=True)
class Drain:
    """Where the domains of a host go."""

    moves: Mapping[str, tuple[Endpoint, Plan]]  # by the domain's name, in the order of moving
    blocked: Mapping[str, checks.Obstacle]  # those that can go to no host
    choice: Choice | None  # its `left_out` has those without room; None if none can move
    notices: tuple[str, ...]


def endpoint_of(entry: HostEntry, policy: Path | None) -> Endpoint:
    """A host of a fleet as one end of a migration. `policy` is for a host that names none."""
    if entry.uri is None:
        raise InputError(f'{entry.where}: "{entry.name}" is on paper', "give it a connect: URI")
    path = entry.policy or policy
    return Endpoint(entry.name, entry.uri, str(path.absolute()) if path else None)


def plan_drain(
    path: Path,
    source: Endpoint,
    options: MigrationOptions,
    *,
    policy: Path | None = None,
    forget: tuple[str, ...] = (),
    only: tuple[str, str] | None = None,
    skip: Sequence[str] = (),
) -> Drain:
    """Plan for all domains of `source` but those in `skip`, or `only` one and its destination."""
    found = read_fleet(path, policy)
    if cause := found.fleet.unreachable.get(source.name):
        raise SystemFailureError(f"cannot read {source.name}: {cause}", "a drain needs it running")
    state = found.fleet.by_name[source.name].state
    departures, requests, blocked = [], [], {}
    with connect(source.uri, readonly=False) as connection:
        checks.check_driver(connection)
        guests = {g.name: g for g in list_guests(connection) if g.name in state.by_name}
        names = [only[0]] if only else [name for name in guests if name not in skip]
        check_names(names, guests)
        for name in names:
            departure = read_departure(connection, guests[name])
            obstacles = [*checks.on_source(departure, from_guest(guests[name]).existing, options)]
            try:
                request = unplaced(request_of(departure, state.host, forget))
            except InputError as error:
                obstacles.append(checks.Obstacle(f"has no other place: {error}", error.hint))
            if obstacles:
                blocked[name] = obstacles[0]
            else:
                departures.append(departure)
                requests.append(request)
    notices = [
        f"{name} could not be read, so it gets no VM and rules do not count its VMs: {cause}"
        for name, cause in found.fleet.unreachable.items()
    ]
    if not requests:
        return Drain({}, blocked, None, tuple(notices))
    candidates = (
        [only[1]] if only else [name for name in found.fleet.by_name if name != source.name]
    )
    refusals = _refusals(found, candidates, departures, options)

    def veto(request: VmRequest, host: FleetHost) -> str | None:
        if host.name not in refusals:
            return "it was not asked for" if only else "it cannot be reached"
        return refusals[host.name].get(request.name)

    choice = choose_destinations(found.fleet.closing(source.name), requests, veto)
    moves = {
        name: (endpoint_of(found.file.entry(host), policy), choice.plans[host])
        for name in in_order(state, list(choice.host_of))
        for host in [choice.host_of[name]]
    }
    for host, plan in choice.plans.items():
        arriving = [d for d in departures if choice.host_of.get(d.name) == host]
        notices += _about_host(found, host, plan, arriving, options)
    notices += checks.forgotten_policy(state, moves)
    return Drain(moves, blocked, choice, (*notices, *choice.notices))


def _about_host(
    found: FleetInventory,
    host: str,
    plan: Plan,
    arriving: Sequence[Departure],
    options: MigrationOptions,
) -> Iterator[str]:
    """Notices about one destination. Raises if its pools are short and may not grow."""
    running = {departure.name for departure in arriving if departure.guest.running}
    starting = [vm.placement for vm in plan.vms if vm.name in running]
    for step in pool_growth(found.fleet.by_name[host].state, plan, starting):
        text = f"{host} has {step.before} of the {step.after} {step.name} that it needs"
        if not options.allocate_hugepages:
            hint = "pass --allocate-hugepages, or make the pools with `vmplace host-config`"
            raise DoesNotFitError(text, hint)
        yield f"{text}; the pool will be grown"
    with connect(found.file.entry(host).uri) as connection:
        for departure in arriving:
            yield from checks.doubts(connection, departure, options)


def _refusals(
    found: FleetInventory,
    candidates: Sequence[str],
    departures: Sequence[Departure],
    options: MigrationOptions,
) -> dict[str, dict[str, str]]:
    """For each candidate that answers, why each domain that cannot go there cannot."""

    def ask(entry: HostEntry) -> dict[str, str]:
        state = found.fleet.by_name[entry.name].state
        with connect(entry.uri, readonly=False) as connection:
            return {
                departure.name: f"it {obstacle.reason}"
                for departure in departures
                for obstacle in [*checks.on_destination(connection, state, departure, options)][:1]
            }

    open_hosts = {host.name for host in found.fleet.hosts if not host.closed}
    entries = (
        e for e in found.file.hosts if e.uri and e.name in open_hosts and e.name in candidates
    )
    return read_each(replace(found.file, hosts=tuple(entries)), ask)[0]
