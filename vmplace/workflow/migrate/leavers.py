"""The domains that are to move: reading them, and the request to place each one elsewhere."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from vmplace.errors import InputError
from vmplace.host.model import Host
from vmplace.hypervisor.inventory import guests_by_name
from vmplace.hypervisor.migration.facts import Departure, read_departure
from vmplace.inventory.domains import check_names, from_guest
from vmplace.inventory.state import Inventory
from vmplace.model.fleet import Fleet
from vmplace.model.migration import Obstacle, migration_blockers
from vmplace.model.request import VmRequest
from vmplace.model.state import ExistingDomain
from vmplace.workflow.migrate import checks
from vmplace.workflow.migrate.arrival import placed_as, request_for, with_stored_intent
from vmplace.workflow.migrate.hosts import Hosts
from vmplace.workflow.migrate.order import Order, Trip
from vmplace.xmlparse import Element


class Leaver(NamedTuple):
    """A domain that is to leave its host."""

    domain: ExistingDomain
    root: Element  # its XML: as it runs, or else as it is defined
    source: str
    host: Host  # the source's hardware
    departure: Departure | None  # None if the source is on paper

    @property
    def running(self) -> bool:
        """Whether it migrates live. A file stands for a guest that runs."""
        return self.departure is None or self.domain.running

    def request(self, trip: Trip, order: Order) -> VmRequest | Obstacle:
        """The request to place it on another host, or the first thing that keeps it here."""
        obstacles = (
            checks.on_source(self.departure, self.host, order.options)
            if self.departure
            else migration_blockers(self.domain)
        )
        if obstacle := next(obstacles, None):
            return obstacle
        try:
            request = request_for(self.root, self.host, order.forget)
        except InputError as error:
            return Obstacle(f"has no other place: {error}", error.hint)
        return placed_as(request, trip.returning.get(self.domain.stored.uuid or ""))


def read_leavers(
    hosts: Hosts,
    trip: Trip,
    fleet: Fleet,
    inventories: Mapping[str, Inventory],
    skip: Collection[str],
) -> Iterator[Leaver]:
    """The domains of a trip, but for those named in `skip`."""
    for source in [trip.source] if trip.source else _hosts_of_returning(trip, fleet):
        if source not in trip.ends:
            inventory = inventories[source]
            state = inventory.state
            for name in _names(trip, state.by_name, skip):
                root = inventory.definitions[name]
                yield Leaver(state.by_name[name], root, source, state.host, None)
            continue
        here = hosts.open(trip.ends[source])
        guests = guests_by_name(here.connection)
        for guest in (guests[name] for name in _names(trip, guests, skip)):
            if trip.source or guest.uuid in trip.returning:
                departure = read_departure(here.connection, guest, here.storage)
                domain, root = from_guest(guest).existing, with_stored_intent(departure)
                yield Leaver(domain, root, source, here.host, departure)


def _names(trip: Trip, present: Collection[str], skip: Collection[str]) -> list[str]:
    if trip.name:
        check_names([trip.name], present)
    return [trip.name] if trip.name else [name for name in present if name not in skip]


def _hosts_of_returning(trip: Trip, fleet: Fleet) -> list[str]:
    """The other hosts that have one of the domains. Raises if two hosts have the same."""
    names = (d.name for d in fleet.as_one.domains if d.stored.uuid in trip.returning)
    homes = {home.name for name in names if (home := fleet.home_of(name))}
    return [name for name in trip.ends if name in homes and name != trip.to]
