"""Destinations in a fleet for some or all of a host's domains. Nothing here changes anything."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vmplace.errors import (
    DoesNotFitError,
    InputError,
    UnreachableError,
    WrongHostError,
)
from vmplace.fleet.choose import Choice
from vmplace.fleet.drain import choose_destinations, in_order
from vmplace.hypervisor.connection import connect
from vmplace.hypervisor.inventory import list_guests
from vmplace.hypervisor.migration.facts import Departure, read_departure
from vmplace.hypervisor.migration.record import Endpoint
from vmplace.inventory.domains import check_names, from_guest
from vmplace.inventory.fleet import FleetInventory, read_each, read_fleet
from vmplace.model.fleet import FleetHost
from vmplace.model.migration import MigrationOptions, Obstacle
from vmplace.model.plan import Plan
from vmplace.model.request import VmRequest
from vmplace.spec.fleet import FleetFile, HostEntry
from vmplace.workflow.apply.room import pool_growth
from vmplace.workflow.migrate import checks
from vmplace.workflow.migrate.arrival import request_of, unplaced
from vmplace.workflow.migrate.storage import Target


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class Drain:
    """Where the domains of a host go."""

    moves: Mapping[str, tuple[Endpoint, Plan]]  # by the domain's name, in the order of moving
    blocked: Mapping[str, Obstacle]  # those that can go to no host
    choice: Choice | None  # its `left_out` has those without room; None if none can move
    notices: tuple[str, ...]
    running: tuple[Departure, ...] = ()  # of those that move
    copying: frozenset[str] = frozenset()  # the names of those that have a disk copied


def endpoint_of(file: FleetFile, name: str, policy: Path | None) -> Endpoint:
    """A host of a fleet as one end of a migration. `policy` is for a host that names none."""
    entry = file.entry(name)
    if entry.uri is None:
        raise WrongHostError(
            f'{entry.where}: "{entry.name}" is on paper', "give it a connect: URI"
        ).about(entry.name)
    path = entry.policy or policy
    return Endpoint(entry.name, entry.uri, str(path.absolute()) if path else None, file.timeout)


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
        raise UnreachableError(f"cannot read {source.name}: {cause}", "a drain needs it running")
    with connect(source.uri, readonly=False, timeout=source.timeout) as connection:
        checks.check_driver(connection)
        state = found.fleet.by_name[source.name].state
        guests = {g.name: g for g in list_guests(connection) if g.name in state.by_name}
        names = [only[0]] if only else [name for name in guests if name not in skip]
        check_names(names, guests)
        departures = [read_departure(connection, guests[name]) for name in names]
        return _plan(found, source, departures, options, policy, forget, only[1] if only else None)


def _plan(
    found: FleetInventory,
    source: Endpoint,
    leaving: Sequence[Departure],
    options: MigrationOptions,
    policy: Path | None,
    forget: tuple[str, ...],
    only: str | None,
) -> Drain:
    state = found.fleet.by_name[source.name].state
    departures, requests, blocked = [], [], {}
    for departure in leaving:
        domain = from_guest(departure.guest).existing
        obstacles = [*checks.on_source(departure, domain, options)]
        obstacles += checks.hidden_partners(domain, found.fleet, forget)
        try:
            request = unplaced(request_of(departure, state.host, forget))
        except InputError as error:
            obstacles.append(Obstacle(f"has no other place: {error}", error.hint))
        if obstacles:
            blocked[departure.name] = obstacles[0]
        else:
            departures.append(departure)
            requests.append(request)
    notices = [
        f"{name} could not be read, so it gets no VM: {cause}"
        for name, cause in found.fleet.unreachable.items()
    ]
    if not requests:
        return Drain({}, blocked, None, tuple(notices))
    others = [entry.name for entry in found.file.hosts if entry.name != source.name]
    refusals = _refusals(found, [only] if only else others, departures, options)
    if only and (refused := refusals.get(only)):
        return Drain({}, refused, None, tuple(notices))

    def veto(request: VmRequest, host: FleetHost) -> str | None:
        if host.name not in refusals:
            return "it was not asked for" if only else "it cannot be reached"
        obstacle = refusals[host.name].get(request.name)
        return f"it {obstacle.reason}; {obstacle.hint}" if obstacle else None

    choice = choose_destinations(found.fleet.closing(source.name), requests, veto)
    moves = {
        name: (endpoint_of(found.file, host, policy), choice.plans[host])
        for name in in_order(state, list(choice.host_of))
        for host in [choice.host_of[name]]
    }
    copying: set[str] = set()
    for host, plan in choice.plans.items():
        arriving = [d for d in departures if choice.host_of.get(d.name) == host]
        notices += _about_pools(found, host, plan, arriving, options)
        with connect(found.file.entry(host).uri, readonly=False, timeout=source.timeout) as there:
            target = Target(there, host)
            for departure in arriving:
                notices += checks.doubts(target, departure, options)
                if any(way.mirrored for way in checks.passages(target, departure, options)):
                    copying.add(departure.name)
    running = tuple(d for d in departures if d.name in moves and d.guest.running)
    return Drain(moves, blocked, choice, (*notices, *choice.notices), running, frozenset(copying))


def _about_pools(
    found: FleetInventory,
    host: str,
    plan: Plan,
    arriving: Sequence[Departure],
    options: MigrationOptions,
) -> Iterator[str]:
    """Notices about one destination's huge pages. Raises if they are short and may not grow."""
    running = {departure.name for departure in arriving if departure.guest.running}
    starting = [vm.placement for vm in plan.vms if vm.name in running]
    for step in pool_growth(found.fleet.by_name[host].state, plan, starting):
        text = f"{host} has {step.before} of the {step.after} {step.name} that it needs"
        if not options.allocate_hugepages:
            hint = "pass --allocate-hugepages, or make the pools with `vmplace host-config`"
            raise DoesNotFitError(text, hint)
        yield f"{text}; the pool will be grown"


def _refusals(
    found: FleetInventory,
    candidates: Sequence[str],
    departures: Sequence[Departure],
    options: MigrationOptions,
) -> dict[str, dict[str, Obstacle]]:
    """For each candidate that answers, why each domain that cannot go there cannot."""

    def ask(entry: HostEntry) -> dict[str, Obstacle]:
        state = found.fleet.by_name[entry.name].state
        with connect(entry.uri, readonly=False, timeout=found.file.timeout) as connection:
            target = Target(connection, entry.name)
            return {
                departure.name: obstacle
                for departure in departures
                if (
                    obstacle := next(checks.on_destination(target, state, departure, options), None)
                )
            }

    open_hosts = {host.name for host in found.fleet.hosts if not host.closed}
    entries = (
        e for e in found.file.hosts if e.uri and e.name in open_hosts and e.name in candidates
    )
    answers, failures = read_each(replace(found.file, hosts=tuple(entries)), ask)
    failures.update((h, why) for h, why in found.fleet.unreachable.items() if h in candidates)
    if failures and not answers:
        host, cause = next(iter(failures.items()))
        raise UnreachableError(
            f"no destination answers; {host}: {cause}", "check it with `virsh -c URI version`"
        )
    return answers
