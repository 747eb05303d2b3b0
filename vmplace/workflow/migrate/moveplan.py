"""A migration, checked and planned between two open hosts. Nothing here changes anything."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from vmplace.capacity.crowding import lacking_memory, rivals
from vmplace.domain.read import read_domain
from vmplace.domain.startable import check_startable
from vmplace.domain.storage import flattened
from vmplace.errors import DoesNotFitError
from vmplace.host.model import Host
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.inventory import Guest, list_guests, read_host
from vmplace.hypervisor.migration.facts import Departure, read_departure
from vmplace.hypervisor.migration.record import Endpoint
from vmplace.hypervisor.pools import Grow
from vmplace.inventory.domains import check_names, from_guest
from vmplace.inventory.policy import find_policy
from vmplace.inventory.state import take_inventory
from vmplace.model.migration import MigrationOptions
from vmplace.model.plan import Plan
from vmplace.model.state import HostState
from vmplace.phrases import name_list
from vmplace.workflow.apply import room
from vmplace.workflow.apply.host import check_topology
from vmplace.workflow.migrate import checks
from vmplace.workflow.migrate.arrival import Arrival, arrival_of, plan_alone, request_of, unplaced
from vmplace.workflow.migrate.storage import Passage, Target


class CrowdedOutError(DoesNotFitError):
    """The planned place was taken meanwhile, and the domain is on its source."""


@dataclass(frozen=True)
class OpenHost:
    """One end of a migration, with a writable connection. To change it, hold its lock."""

    endpoint: Endpoint
    connection: Connection

    @cached_property
    def host(self) -> Host:
        """Its hardware, read once."""
        return replace(read_host(self.connection), name=self.endpoint.name)

    def state(self, guests: list[Guest] | None = None) -> HostState:
        """Its domains as they are now, or as in `guests`, and its policy."""
        path = Path(self.endpoint.policy) if self.endpoint.policy else None
        policy = find_policy(path, self.connection.uri, this_machine=self.connection.local)
        guests = list_guests(self.connection) if guests is None else guests
        return take_inventory(self.host, guests, policy=policy).state


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class Move:
    """A migration that has been checked, and not begun."""

    source: OpenHost
    destination: OpenHost
    departure: Departure
    arrival: Arrival
    growth: tuple[Grow, ...]
    passages: tuple[Passage, ...]
    options: MigrationOptions
    notices: tuple[str, ...]


def prepare_move(
    source: OpenHost,
    destination: OpenHost,
    name: str,
    options: MigrationOptions,
    *,
    plan: Plan | None = None,
    forget: tuple[str, ...] = (),
) -> Move:
    """Check all that can be known, and plan the arrival unless `plan` has. Nothing is changed."""
    for end in (source, destination):
        checks.check_driver(end.connection)
    check_topology(destination.connection)
    guests = {guest.name: guest for guest in list_guests(source.connection)}
    check_names([name], guests)
    departure, state = read_departure(source.connection, guests[name]), destination.state()
    target = Target(destination.connection, state.host.name)
    domain = from_guest(guests[name]).existing
    obstacles = itertools.chain(
        checks.on_source(departure, domain, options),
        checks.on_destination(target, state, departure, options),
        () if plan else checks.beside_a_rival(domain, state, forget),  # a fleet's plan keeps them
    )
    if obstacle := next(obstacles, None):
        raise obstacle.error(name)
    plan = plan or plan_alone(state, unplaced(request_of(departure, source.host, forget)))
    passages = tuple(checks.passages(target, departure, options))
    arrival = arrival_of(_as_copied(departure, passages), source.host, state, plan)
    check_room(state, arrival)

    starting = arrival.placements[:1] if departure.live is not None else ()
    growth = room.pool_growth(state, arrival.plan, starting)
    if growth and not options.allocate_hugepages:
        try:
            room.refuse_short_pools(growth)
        except DoesNotFitError as error:
            hint = "pass --allocate-hugepages, or make the pools at boot with `vmplace host-config`"
            raise error.reworded(f"{state.host.name}: {error.message}", hint) from error
    room.check_host_share(state, plan, growth)
    room.check_may_grow(destination.connection, growth)
    root = arrival.stored if arrival.live is None else arrival.live
    assert root is not None
    running = [domain.live for domain in state.domains if domain.live]
    notices = (
        *arrival.notices,
        *check_startable(
            state.host, [read_domain(root, name)], {p.name for p in starting}, running
        ),
        *checks.doubts(target, departure, options),
    )
    return Move(source, destination, departure, arrival, tuple(growth), passages, options, notices)


def _as_copied(departure: Departure, passages: tuple[Passage, ...]) -> Departure:
    copied = {passage.store.name for passage in passages if passage.mirrored}
    live, stored = (
        None if root is None else flattened(root, copied)
        for root in (departure.live, departure.stored)
    )
    return replace(departure, live=live, stored=stored)


def check_room(others: HostState, arrival: Arrival) -> None:
    name, host = arrival.plan.vms[0].name, others.host.name
    if found := rivals(others, arrival.placements):
        cause = f"{name_list(found)} took the cores"
    elif nodes := lacking_memory(others, arrival.placements):
        cause = f"other domains took the memory of {nodes}"
    else:
        return
    raise CrowdedOutError(f'{cause} planned for "{name}" on {host}', "run this again")
