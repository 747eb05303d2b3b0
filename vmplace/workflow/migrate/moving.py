"""The loop that `migrate`, `drain` and `undrain` share: plan, show, ask and move.

The operator is shown a `Schedule` before each question, and `Progress` while a guest is sent.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

from vmplace.errors import DoesNotFitError, InputError, SignalledError, StaleError, VmplaceError
from vmplace.hypervisor.inventory import list_guests
from vmplace.hypervisor.migration.channel import needs_channel
from vmplace.hypervisor.migration.record import unfinished_migrations
from vmplace.model.migration import Obstacle
from vmplace.notice import Notice
from vmplace.phrases import count_of
from vmplace.workflow.migrate.checks import check_named_disks
from vmplace.workflow.migrate.hosts import Hosts, OpenHost
from vmplace.workflow.migrate.landing import Landing
from vmplace.workflow.migrate.migrating import carry_out, verify_latest, with_channels
from vmplace.workflow.migrate.order import Order, Trip
from vmplace.workflow.migrate.schedule import Leg, Schedule, make_schedule
from vmplace.workflow.migrate.transfer import CrowdedOutError, Transfer
from vmplace.workflow.migrate.way import give_back, way_in
from vmplace.workflow.operator import Operator

_ATTEMPTS = 3  # at planning anew, when the hosts keep changing between a plan and its first move
_UNTRIED = Notice(
    "encryption-untried",
    "a dry run does not try TLS or a tunnel; a real run does before any guest moves",
)


class Run:
    """One run of a command. Its fields say how far it has got, even after a failure."""

    def __init__(self, order: Order, operator: Operator) -> None:
        self.order, self._tell = order, operator.notice
        self.operator = replace(operator, notice=self._notice)
        self.schedule: Schedule | None = None  # the latest
        self.moved: list[Leg] = []
        self.made_way: list[tuple[str, str]] = []  # each VM that made room, and its host
        self.failed: dict[str, VmplaceError] = {}
        self.notices: list[Notice] = []
        self.changed_more = False  # it has marked a host, lifted a mark or finished an earlier run
        self._attempts = _ATTEMPTS
        self._current = ""  # the name of the domain that is being moved

    def _notice(self, notice: Notice) -> None:
        self.notices.append(notice)
        self._tell(notice)

    @property
    def staying(self) -> dict[str, Obstacle]:
        """Why each domain that is refused, has failed or has no room stays where it is."""
        if (schedule := self.schedule) is None:
            return {}
        room_hint = schedule.no_room.hint if schedule.no_room else ""
        return {
            **{
                name: why._replace(reason=f"it {why.reason}")
                for name, why in schedule.blocked.items()
            },
            **{
                name: Obstacle(e.message.splitlines()[0], e.hint) for name, e in self.failed.items()
            },
            **{name: Obstacle(reason, room_hint) for name, reason in schedule.left_out.items()},
        }

    def move(
        self, trip: Trip, agreed: Callable[[Hosts, Schedule], None] = lambda *_: None
    ) -> Schedule:
        """Plan and move until nothing more can move, and return the last schedule.

        `agreed` runs once the operator has agreed to a schedule, before its first move. If the trip
        names one domain, a failure is raised, and both hosts stay locked while the operator reads
        the plan. Otherwise a domain that fails stays, and is noted in `failed`.
        """
        order, operator = self.order, self.operator
        while True:
            with Hosts(operator) as hosts:
                if trip.source and trip.to and not trip.on_paper:
                    ends = trip.ends[trip.source], trip.ends[trip.to]
                    hosts.enter_context(hosts.route(*ends, lock=not order.dry_run))
                with operator.working("finding room"):
                    schedule = make_schedule(hosts, trip, order, skip=self.failed)
                first, self.schedule = self.schedule is None, schedule
                if not schedule.legs:
                    return schedule
                if first and schedule.transfers and (trip.name or order.options.shared_storage):
                    check_named_disks([one.departure for one in schedule.transfers], order.options)
                self._show(schedule)
                if schedule.no_room and not order.partial:
                    return schedule
                if order.dry_run:
                    self._note_rehearsed(schedule)
                    return schedule
                operator.ask(_question(trip, schedule))
                transfers = with_channels(schedule.transfers, hosts)
                agreed(hosts, schedule)
                if not self._carry_out(transfers, schedule, trip, hosts):
                    continue
                if trip.name:
                    return schedule
                if self._is_complete(trip, schedule, hosts):
                    self.schedule = Schedule(schedule.fleet)  # without reading every host again
                    return self.schedule

    def _is_complete(self, trip: Trip, schedule: Schedule, hosts: Hosts) -> bool:
        """Whether the source of a drain is empty, or all the domains of an undrain are back."""
        if trip.source:
            return not list_guests(hosts.open(trip.ends[trip.source]).connection)
        return not self.staying and len(_arrived(schedule)) == len(schedule.legs)

    def _show(self, schedule: Schedule) -> None:
        self.operator.show(schedule)
        staying = (
            Notice("stays", f'"{name}" will stay: it {obstacle.reason}', name)
            for name, obstacle in schedule.blocked.items()
        )
        for notice in dict.fromkeys((*schedule.notices, *staying)):
            self.operator.notice(notice)
        unsecured = (one.starting and needs_channel(one.options) for one in schedule.transfers)
        if self.order.dry_run and any(unsecured):
            self.operator.notice(_UNTRIED)

    def _note_rehearsed(self, schedule: Schedule) -> None:
        self.moved = list(schedule.legs)
        plans = schedule.plans.items()
        self.made_way = [(vm.name, host) for host, plan in plans for vm in way_in(plan)]

    def _carry_out(
        self, transfers: list[Transfer], schedule: Schedule, trip: Trip, hosts: Hosts
    ) -> bool:
        """Make the migrations of a schedule. False if it went out of date before the last."""
        self._attempts -= 1
        # Where one of these stays, the places that were planned for the others may break a rule.
        bound = {name for group in schedule.fleet.as_one.groups for name in group.vms}
        try:
            for route, group in itertools.groupby(transfers, lambda transfer: transfer.route):
                batch, landing = list(group), schedule.landings[route.destination.endpoint.name]
                self._current = batch[0].name
                with hosts.route(route.source.endpoint, route.destination.endpoint):
                    self._land(batch, landing, hosts, lambda name: bool(trip.name) or name in bound)
        except VmplaceError as error:
            self._give_back(schedule)
            self._note_failure(error, trip)
            return False
        finally:
            self._note_arrivals(schedule)
        self._give_back(schedule)
        return True

    def _land(
        self, batch: list[Transfer], landing: Landing, hosts: Hosts, stops: Callable[[str], bool]
    ) -> None:
        """Migrate domains between two locked hosts.

        A domain that is refused stays while the others go on, unless its name `stops` them. Any
        other error is raised.
        """
        landing.look(now=True)
        try:
            for transfer in batch:
                self._current, to = transfer.name, landing.host.endpoint.name
                try:
                    carry_out(transfer, landing, hosts, last=transfer is batch[-1])
                except InputError as error:
                    if isinstance(error, StaleError) or stops(transfer.name):
                        raise
                    self._let_stay(error)
                else:
                    self.operator.say(f'migrated "{transfer.name}" to {to}')
                self._attempts = _ATTEMPTS
        except (InputError, DoesNotFitError):
            self._verify(landing, hosts)
            raise
        self._verify(landing, hosts)

    def _verify(self, landing: Landing, hosts: Hosts) -> None:
        """Verify the places of the guests that arrived between two readings of the destination."""
        failing = self._current
        while landing.unverified and landing.look(now=True):
            self._current = landing.unverified[-1].transfer.name
            verify_latest(landing, hosts)
        self._current = failing

    def _note_failure(self, error: VmplaceError, trip: Trip) -> None:
        """Raise an error that ends the run. After any other, the rest is planned anew."""
        stale = isinstance(error, StaleError) and not trip.name
        fatal = trip.name or isinstance(error, SignalledError)
        if (stale or isinstance(error, CrowdedOutError)) and self._attempts:
            self.operator.notice(error.as_notice(f"{error.message} Planning anew."))
        elif fatal or any(found.name == self._current for found in unfinished_migrations()):
            raise error
        else:
            self._let_stay(error)

    def _let_stay(self, error: VmplaceError) -> None:
        self.operator.notice(error.as_notice(error.message))
        self.failed[self._current], self._attempts = error, _ATTEMPTS

    def _note_arrivals(self, schedule: Schedule) -> None:
        self.moved += _arrived(schedule)
        for host, landing in schedule.landings.items():
            self.made_way += [(vm.name, host) for vm in way_in(landing.plan) if landing.way_is_made]

    def _give_back(self, schedule: Schedule) -> None:
        """Give shared VMs the cores that a guest has left, or that one did not come for."""
        arrived = {leg.vm.name for leg in _arrived(schedule)}
        freed: list[OpenHost] = []
        for transfer in schedule.transfers:
            source, destination = transfer.route
            landing = schedule.landings[destination.endpoint.name]
            if transfer.owns_cores and landing.arrived:
                freed.append(source if transfer.name in arrived else destination)
        for host in dict.fromkeys(freed):
            give_back(host, self.operator)


def _arrived(schedule: Schedule) -> list[Leg]:
    return [leg for leg in schedule.legs if leg.vm.name in schedule.landings[leg.to].arrived]


def _question(trip: Trip, schedule: Schedule) -> str:
    count = count_of(len(schedule.legs), "domain")
    if trip.name:
        return f"Migrate {trip.name} from {trip.source} to {trip.to}?"
    return (
        f"Move {count} off {trip.source}?" if trip.source else f"Bring {count} back to {trip.to}?"
    )
