"""The plan of a run: which domain goes where, and why the others stay. Nothing is changed here."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from vmplace.arithmetic import grouped
from vmplace.errors import DoesNotFitError, InputError, UnreachableError
from vmplace.fleet.choose import Choice
from vmplace.hypervisor.connection import Connection, connect
from vmplace.hypervisor.pools import Grow
from vmplace.inventory.fleet import read_each, read_fleet
from vmplace.model.fleet import Fleet, FleetHost, drained_error
from vmplace.model.migration import Obstacle
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.request import VmRequest
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.planner.request.resolve import natural
from vmplace.spec.fleet import FleetFile, HostEntry
from vmplace.workflow.apply.enforcing import check_lasting_pages
from vmplace.workflow.migrate import checks
from vmplace.workflow.migrate.destinations import Destinations, opened_for
from vmplace.workflow.migrate.hosts import Hosts, Route
from vmplace.workflow.migrate.landing import Landing
from vmplace.workflow.migrate.leavers import Leaver, read_leavers
from vmplace.workflow.migrate.order import Order, Trip
from vmplace.workflow.migrate.storage import Target
from vmplace.workflow.migrate.transfer import Transfer, plan_transfer, pool_growth
from vmplace.workflow.migrate.way import once_made, way_targets

_CHECK_HOST = "check it with `virsh -c URI version`"
_ON_PAPER = Notice(
    "on-paper",
    "on paper every domain counts as running, and its disks, networks and machine type are not "
    "checked",
)


class Leg(NamedTuple):
    """One domain's way to its new place."""

    leaver: Leaver
    to: str
    vm: PlannedVm


@dataclass(repr=False)  # its XML may hold passwords
class Schedule:
    """The migrations to make, and why the other domains stay."""

    fleet: Fleet
    legs: list[Leg] = field(default_factory=list)  # in the order of moving
    transfers: list[Transfer] = field(default_factory=list)  # one for each leg, unless on paper
    plans: Mapping[str, Plan] = field(default_factory=dict)  # by destination
    landings: dict[str, Landing] = field(default_factory=dict)  # likewise, unless on paper
    blocked: dict[str, Obstacle] = field(default_factory=dict)  # those that can go to no host
    left_out: Mapping[str, str] = field(default_factory=dict)  # the reason for each without room
    no_room: DoesNotFitError | None = None  # the refusal for all of those
    notices: list[Notice] = field(default_factory=list)


def make_schedule(hosts: Hosts, trip: Trip, order: Order, skip: Collection[str] = ()) -> Schedule:
    """Plan for the domains of a trip, but for those in `skip`.

    If the trip names one domain and that cannot move, the reason is raised.
    """
    return _Scheduler(hosts, trip, order).run(skip)


def require_read(fleet: Fleet, *names: str | None) -> None:
    """Raise if one of these hosts could not be read."""
    if name := next((name for name in names if name in fleet.unreachable), None):
        message = f"cannot read {name}: {fleet.unreachable[name]}"
        raise UnreachableError(message, _CHECK_HOST).about(name)


class _Scheduler:
    def __init__(self, hosts: Hosts, trip: Trip, order: Order) -> None:
        self.hosts, self.trip, self.order = hosts, trip, order
        if order.fleet:
            found = read_fleet(order.fleet, order.policy)
            self.file, fleet, self.inventories = found.file, found.fleet, found.inventories
            require_read(fleet, trip.source, trip.to)
        else:
            assert trip.to
            self.file = FleetFile(())
            self.inventories = {trip.to: hosts.open(trip.ends[trip.to]).read().parsed()}
            fleet = Fleet((FleetHost(trip.to, self.inventories[trip.to].state),))
        if trip.to and not trip.is_homecoming and fleet.by_name[trip.to].state.drained:
            raise drained_error(trip.to)
        self.fleet = opened_for(trip, fleet)
        self.leavers: dict[str, Leaver] = {}

    def run(self, skip: Collection[str]) -> Schedule:
        schedule = Schedule(self.fleet, notices=[_ON_PAPER] * self.trip.on_paper)
        for name, cause in self.fleet.unreachable.items():
            text = f"{name} could not be read, so it gets no VM: {cause}"
            schedule.notices.append(Notice("unreachable", text, name))
        if not (requests := self._requests(skip, schedule)):
            return schedule
        whole, move_others = bool(self.order.fleet), self.order.move_others
        there = Destinations(self.trip, self.fleet, self.inventories, whole, self._refusals())
        if self.trip.to:  # what keeps a domain from the one destination keeps it where it is
            self._block(schedule, there.refusals[self.trip.to])
            requests = [request for request in requests if request.name not in schedule.blocked]
        while requests:
            choice = there.choose(requests, move_others)
            no_room = there.no_room(choice, requests, move_others) if choice.left_out else None
            if self.trip.name and no_room:
                raise no_room
            if full := self._filled(replace(schedule, no_room=no_room), choice, there):
                return full
        return schedule

    def _requests(self, skip: Collection[str], schedule: Schedule) -> list[VmRequest]:
        """The request of each domain that may leave. The others are blocked."""
        requests, forget, whole = [], self.order.forget, bool(self.order.fleet)
        for leaver in read_leavers(self.hosts, self.trip, self.fleet, self.inventories, skip):
            request, name = leaver.request(self.trip, self.order), leaver.domain.name
            rules = checks.of_rules(leaver.domain, self.fleet, forget, whole=whole)
            if isinstance(request, Obstacle):
                self._block(schedule, {name: request})
            elif obstacle := next(rules, None):
                self._block(schedule, {name: obstacle})
            else:
                self.leavers[name] = leaver
                requests.append(request)
        return requests

    def _block(self, schedule: Schedule, obstacles: Mapping[str, Obstacle]) -> None:
        if (name := self.trip.name) and name in obstacles:
            raise obstacles[name].error(name)
        schedule.blocked.update(obstacles)

    def _refusals(self) -> dict[str, dict[str, Obstacle]]:
        """The obstacles on each host that may take domains. Hosts are asked side by side."""
        trip, file = self.trip, self.file
        names = [trip.to] if trip.to else [h.name for h in self.fleet.hosts if not h.closed]
        if trip.on_paper:
            return {name: self._obstacles(name, None) for name in names}
        if trip.to:
            return {
                trip.to: self._obstacles(trip.to, self.hosts.open(trip.ends[trip.to]).connection)
            }

        def ask(entry: HostEntry) -> dict[str, Obstacle]:
            with connect(entry.uri, readonly=False, timeout=file.timeout) as connection:
                return self._obstacles(entry.name, connection)

        entries = tuple(entry for entry in file.hosts if entry.uri and entry.name in names)
        answers, failures = read_each(replace(file, hosts=entries), ask)
        failures.update(self.fleet.unreachable)
        if failures and not answers:
            host, cause = next(iter(failures.items()))
            raise UnreachableError(f"no destination answers; {host}: {cause}", _CHECK_HOST)
        return answers

    def _obstacles(self, host: str, connection: Connection | None) -> dict[str, Obstacle]:
        """Why each domain that cannot go to a host cannot. On paper there is no connection."""
        state, options = self.fleet.by_name[host].state, self.order.options
        target, found = connection and Target(connection, host), {}
        for name, leaver in self.leavers.items():
            obstacles = (
                checks.on_destination(target, state, leaver.departure, options)
                if target and leaver.departure
                else checks.on_paper(leaver.domain, leaver.host, state, options, leaver.running)
            )
            if obstacle := next(obstacles, None):
                found[name] = obstacle
        return found

    def _filled(self, schedule: Schedule, choice: Choice, there: Destinations) -> Schedule | None:
        """The schedule with the chosen migrations, each checked against its host.

        None if one fails a check. That host then refuses it, and the choice must be made again.
        """
        plans = choice.plans
        legs = _in_order(
            Leg(self.leavers[vm.name], host, vm)
            for host, plan in plans.items()
            for vm in plan.vms
            if not vm.makes_way
        )
        transfers: dict[str, Transfer] = {}
        notices, landings = [*schedule.notices, *choice.notices], {}
        for host, plan in plans.items():
            own, state = [leg for leg in legs if leg.to == host], self.inventories[host].state
            starting = [leg.vm.placement for leg in own if leg.leaver.running]
            opened = None if self.trip.on_paper else self.hosts.open(self.trip.ends[host])
            growth = pool_growth(opened, state, plan, starting, self.order.options)
            for step in growth:
                text = (
                    f"on {host}, the pool of {step.name} grows from {step.before} to {step.after}"
                )
                notices.append(Notice("pool-grows", text, host))
            if growth or any(leg.vm.placement.dedicated_cpus for leg in own):
                notices += _lack_of_units(host, state, own, growth)
            notices += plan.notices
            if opened:
                landings[host] = Landing(opened, state, plan, bool(growth))
                transfers |= self._transfers(own, landings[host], there)
        if landings and len(transfers) < len(legs):
            return None
        ordered = [transfers[leg.vm.name] for leg in legs if transfers]
        notices += [notice for transfer in ordered for notice in transfer.notices]
        return replace(
            schedule,
            legs=legs,
            transfers=ordered,
            plans=plans,
            landings=landings,
            left_out=choice.left_out,
            notices=notices,
        )

    def _transfers(
        self, legs: list[Leg], landing: Landing, there: Destinations
    ) -> dict[str, Transfer]:
        """The migration of each of these legs that passes its checks, by the domain's name."""
        host, plan = legs[0].to, landing.plan
        inventory, target = self.inventories[host], Target(landing.host.connection, host)
        way = way_targets(inventory, plan, cgroups=there.moves_memory(host))
        state, found = once_made(inventory.state, way), {}
        for leaver, _, vm in legs:
            assert leaver.departure
            route = Route(self.hosts.open(self.trip.ends[leaver.source]), landing.host)
            alone, options = replace(plan, vms=(vm,)), self.order.options
            try:
                found[vm.name] = plan_transfer(
                    route, leaver.departure, target, state, alone, options
                )
            except (InputError, DoesNotFitError) as error:
                if self.trip.name:
                    raise
                there.refusals[host][vm.name] = Obstacle(f"is refused: {error}", error.hint)
        # The place for a guest's next start is not in the plan, so another guest may be given it.
        landing.disturbed = any(len(one.arrival.placements) > 1 for one in found.values())
        return found


def _lack_of_units(
    name: str, state: HostState, legs: Iterable[Leg], growth: Sequence[Grow]
) -> list[Notice]:
    """A notice if a destination is known to lack the units of `enforce`, and has not opted out.

    A guest with autostart is refused if its pages there would not outlast a reboot.
    """
    if state.host.enforced is not False or not state.policy.enforce:
        return []
    at_boot = (leg.vm.placement for leg in legs if leg.leaver.domain.autostart)
    cause = f"{name} lacks the units of vmplace enforce"
    check_lasting_pages(state.host, at_boot, growth, cause, "run `vmplace enforce --install` there")
    text = (
        f"{name} lacks the units of vmplace enforce, so other work can run on dedicated cores, and "
        "grown pools end with a reboot; run `vmplace enforce --install` there"
    )
    return [Notice("not-enforced", text, name)]


def _in_order(legs: Iterable[Leg]) -> list[Leg]:
    """Running guests go first, and of those the largest, whose room is hardest to find again.

    Guests that share both hosts with one of those follow it, so that two hosts are locked once.
    """

    def urgency(leg: Leg) -> tuple[object, ...]:
        return not leg.leaver.running, -leg.vm.placement.memory_kib, natural(leg.vm.name)

    batches = grouped(
        sorted(legs, key=urgency), lambda g: (g.leaver.running, g.leaver.source, g.to)
    )
    return [leg for batch in batches.values() for leg in batch]
