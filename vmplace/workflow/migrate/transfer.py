"""One domain's migration, checked and planned between two open hosts. Nothing is changed here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vmplace.capacity.crowding import lacking_memory, rivals
from vmplace.domain.read import read_domain
from vmplace.domain.storage import flattened
from vmplace.errors import DoesNotFitError, TooFewPagesError
from vmplace.hypervisor.migration.facts import Departure
from vmplace.hypervisor.pools import Grow
from vmplace.model.domain import Domain
from vmplace.model.migration import MigrationOptions
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan
from vmplace.model.state import ExistingDomain, HostState
from vmplace.notice import Notice
from vmplace.phrases import name_list
from vmplace.startable.checks import check_startable
from vmplace.startable.reason import Start
from vmplace.workflow.apply import room
from vmplace.workflow.apply.host import check_topology
from vmplace.workflow.migrate import checks
from vmplace.workflow.migrate.arrival import Arrival, arrival_of
from vmplace.workflow.migrate.hosts import OpenHost, Route
from vmplace.workflow.migrate.storage import Passage, Target


class CrowdedOutError(DoesNotFitError):
    """The planned place was taken meanwhile, and the domain is on its source."""


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class Transfer:
    """A migration that has been checked, and not begun."""

    route: Route
    departure: Departure
    arrival: Arrival
    passages: tuple[Passage, ...]
    options: MigrationOptions
    notices: tuple[Notice, ...]

    @property
    def name(self) -> str:
        """The domain's name."""
        return self.departure.name

    @property
    def starting(self) -> tuple[Placement, ...]:
        """Where the guest will run on arrival. Empty for a domain that is shut off."""
        return self.arrival.placements[:1] if self.departure.guest.running else ()

    @property
    def owns_cores(self) -> bool:
        """Whether the guest has cores of its own."""
        return any(at.dedicated_cpus for at in self.arrival.placements)

    def as_arrived(self) -> ExistingDomain:
        """The domain as it is once it has arrived, as far as its cores and memory go."""
        live = Domain(self.arrival.placements[0]) if self.starting else None
        return ExistingDomain(self.name, Domain(self.arrival.placements[-1]), live, autostart=True)

    @property
    def copies_disks(self) -> bool:
        """Whether disks are sent with the guest's memory."""
        return any(passage.mirrored for passage in self.passages)


def plan_transfer(
    route: Route,
    departure: Departure,
    target: Target,
    state: HostState,
    plan: Plan,
    options: MigrationOptions,
) -> Transfer:
    """The migration of a domain to its place in `plan`. `state` is the destination's."""
    check_topology(route.destination.connection)
    passages = tuple(checks.passages(target, departure, options))
    arrival = arrival_of(_as_copied(departure, passages), route.source.host, state, plan)
    root = arrival.stored if arrival.live is None else arrival.live
    assert root is not None
    starting = [departure.name] if departure.guest.running else []
    running = [domain.live for domain in state.domains if domain.live]
    now, name = departure.live, departure.name
    runs_as = None if now is None else Start(route.source.host, read_domain(now, name))
    notices = (
        *arrival.notices,
        *check_startable(state.host, [read_domain(root, name)], starting, running, runs_as),
        *checks.doubts(target, departure, passages, options),
    )
    uri = options.migrate_uri and options.migrate_uri.replace("{host}", target.name)
    return Transfer(route, departure, arrival, passages, replace(options, migrate_uri=uri), notices)


def _as_copied(departure: Departure, passages: tuple[Passage, ...]) -> Departure:
    """The domain without the backing files of its copied disks, as a copy has all the data."""
    copied = {passage.store.name for passage in passages if passage.mirrored}
    live, stored = (
        None if root is None else flattened(root, copied)
        for root in (departure.live, departure.stored)
    )
    return replace(departure, live=live, stored=stored)


def pool_growth(
    there: OpenHost | None,
    state: HostState,
    plan: Plan,
    starting: Sequence[Placement],
    options: MigrationOptions,
) -> list[Grow]:
    """The steps that give a destination the huge pages for a plan. Raises if it may not grow."""
    growth = room.pool_growth(state, plan, starting)
    connection = there.connection if there else None
    try:
        room.check_growth(connection, state, plan, growth, allowed=options.allocate_hugepages)
    except TooFewPagesError as error:
        hint = "pass --allocate-hugepages, or make the pools at boot with `vmplace host-config`"
        raise error.reworded(f"{state.host.name}: {error.message}", hint) from error
    return growth


def check_room(others: HostState, arrival: Arrival) -> None:
    """Raise CrowdedOutError if the other domains have taken the cores or memory of an arrival."""
    name, host = arrival.plan.vms[0].name, others.host.name
    if found := rivals(others, arrival.placements):
        cause = f"{name_list(found)} took the cores"
    elif nodes := lacking_memory(others, arrival.placements):
        cause = f"other domains took the memory of {nodes}"
    else:
        return
    raise CrowdedOutError(f'{cause} planned for "{name}" on {host}', "run this again").about(name)
