"""A plan that places a spec's VMs among existing domains, and moves as few of those as it can."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from vmplace.errors import InputError
from vmplace.model.domain import Domain
from vmplace.model.plan import Plan
from vmplace.model.request import Spec, VmRequest
from vmplace.model.state import ExistingDomain, HostState
from vmplace.moves.attempts import NO_LIMITS, Attempt, Attempts, Limit, Names, coarse
from vmplace.moves.conflicts import displaced
from vmplace.moves.domains import move_cost, needs_restart
from vmplace.moves.homes import beside_memory
from vmplace.moves.making_room import make_room, present_limits
from vmplace.moves.outcome import plan_of
from vmplace.phrases import name_list
from vmplace.planner.nofit.shortfall import Shortfall
from vmplace.planner.request.resolve import resolve
from vmplace.planner.task import Task


@dataclass(frozen=True)
class Move:
    """Why a caller has a VM placed anew."""

    reason: str  # it follows "moves, as"
    beside_memory: bool = True  # prefer the nodes of its memory; False if those are the fault


def fewest_moves(
    state: HostState,
    spec: Spec,
    must_move: Mapping[str, Move] = MappingProxyType({}),
    may_move: Sequence[VmRequest] = (),
    improve: bool = False,
) -> Plan | Shortfall:
    """Place the spec's VMs. Those that exist stay, unless they must move or are in the way.

    `may_move` has the adopted requests of domains that may make room. They are in the plan only
    if they move or, being vmplace's own shared VMs, if their pools change. With `improve`, a
    domain that the spec adopts also moves if that gives a better plan.
    """
    mover = _Mover(state, spec, must_move, may_move, improve)
    best = mover.improved(mover.attempts.run())
    if not best.fits:
        best = mover.with_room(best) or best
    if not best.fits:
        last = mover.attempts.run(mover.adopted) if improve and mover.adopted else best
        return Shortfall(last.task, last.found)
    leaving = {name for name, move in must_move.items() if not move.beside_memory}
    best = beside_memory(mover.attempts, best, leaving | mover.gaining)
    return plan_of(best, mover.reasons(best), mover.attempts.others.keys())


class _Mover:
    """The steps of `fewest_moves`, and the reasons that they leave."""

    def __init__(
        self,
        state: HostState,
        spec: Spec,
        must_move: Mapping[str, Move],
        may_move: Sequence[VmRequest],
        improve: bool,
    ) -> None:
        self.state, self.improve = state, improve
        self.attempts = attempts = Attempts(state, spec, {})
        existing = [vm for vm in attempts.task().vms if vm.request.current]
        planned = {vm.name for vm in attempts.task().vms}
        outside = (vm for vm in may_move if vm.name not in planned)
        attempts.others = {vm.name: vm for vm in outside if _resolves(vm, attempts.task())}
        self.rank = _ranks(state, [*(vm.request for vm in existing), *attempts.others.values()])
        attempts.pooled = frozenset(filter(self._is_own_shared, attempts.others))
        reasons = displaced(attempts.task(), must_move, self.rank)
        while stuck := attempts.pooled.intersection(reasons):  # they count as taken instead
            attempts.pooled -= stuck
            reasons = displaced(attempts.task(), must_move, self.rank)
        self.forced = reasons | {name: move.reason for name, move in must_move.items()}
        attempts.forced = frozenset(self.forced)

        staying = [vm for vm in attempts.task().vms if vm.request.current]
        staying = [vm for vm in staying if vm.name not in self.forced]
        self.adopted = frozenset(vm.name for vm in staying if vm.request.domain and vm.dedicated)
        self.shared = frozenset(vm.name for vm in staying if vm.policy == "shared")
        allowed = {vm.name for vm in may_move} & self.rank.keys()
        self.movable = (self.adopted | self.shared | allowed) - attempts.forced
        self.gaining: Names = frozenset()  # the adopted domains that move for their own good
        self.helped: list[str] = []  # the VMs that others make room for

    def _is_own_shared(self, name: str) -> bool:
        return self.state.by_name[name].stored.policy == "shared"

    def improved(self, start: Attempt) -> Attempt:
        """Move shared VMs that can move live, and with `improve` adopted ones, for a better plan.

        The plan in which all of them move shows what is possible. Few moves then reach the same.
        """
        domains = self.state.by_name
        shared = {n for n in self.shared if n not in domains or not needs_restart(domains[n])}
        adopted = self.adopted if self.improve else frozenset()
        if not (shared or adopted) or (start.fits and not self._can_gain(start, adopted)):
            return start
        ideal = self.attempts.run(shared | adopted)
        if not ideal.better_than(start):
            return start
        best = self._alone(start, ideal, adopted)
        behind = _behind(best, ideal)
        gaining = self.gaining | (behind & adopted)
        if best.fits and not behind:
            return best
        limits = present_limits(self.attempts, adopted | shared)
        for name in ideal.costs:
            limit = Limit.as_good_as(ideal.found.vms[name], ideal.found.allocations[name].cores)
            willing = name in adopted - gaining and ideal.costs[name] <= start.costs[name]
            limits[name] = limits[name] if willing else limit
        needy = self.attempts.run(gaining) if gaining != self.gaining else best
        roomy = make_room(self.attempts, needy, (adopted | shared) - gaining, limits, self.rank)
        if roomy is None or not roomy.better_than(best):
            return best
        self.gaining, self.helped = gaining, sorted(behind)
        return roomy

    def _can_gain(self, start: Attempt, adopted: Names) -> bool:
        """Whether an adopted domain could be placed better at all, or another by a whole node."""
        return any(
            paid > start.bounds[name]
            if name in adopted
            else name not in start.found.stayed and coarse(paid) > coarse(start.bounds[name])
            for name, paid in start.costs.items()
        )

    def _alone(self, start: Attempt, ideal: Attempt, adopted: Names) -> Attempt:
        """Move the adopted domains that get a better place with no other VM making room."""
        hopeful = {name for name in adopted if ideal.costs[name] < start.costs[name]}
        while hopeful and start.fits and (attempt := self.attempts.run(hopeful)).better_than(start):
            gaining = {name for name in hopeful if attempt.costs[name] < start.costs[name]}
            if gaining == hopeful:
                self.gaining = frozenset(gaining)
                return attempt
            hopeful = gaining
        return start

    def with_room(self, start: Attempt) -> Attempt | None:
        """Move what it takes to fit. Only as a last resort is a VM placed worse for that."""
        if not self.movable:
            return None
        self.helped = [vm.name for vm in start.found.left_out]
        attempts = (
            make_room(self.attempts, start, self.movable, limits, self.rank)
            for limits in (present_limits(self.attempts, self.movable), NO_LIMITS)
        )
        return next(filter(None, attempts), None)

    def reasons(self, best: Attempt) -> dict[str, str]:
        """Why each VM is placed anew."""
        helped = name_list(self.helped) or "the other VMs"
        reasons = dict.fromkeys(best.moving, f"moves to make room for {helped}")
        reasons |= dict.fromkeys(self.gaining, "moves, as there is a better place for it")
        return reasons | {name: f"moves, as {reason}" for name, reason in self.forced.items()}


def _resolves(request: VmRequest, task: Task) -> bool:
    """Whether the host has what a domain asks for, such as its nodes and its page size."""
    try:
        resolve(request, task.state.host, task.hypervisor, request.cpus or "dedicated")
    except InputError:
        return False
    return True


def _behind(attempt: Attempt, ideal: Attempt) -> Names:
    """The VMs that have no place, or that the ideal gives fewer nodes, sockets or slow cores."""
    now, best = attempt.costs, ideal.costs
    missing = frozenset(vm.name for vm in attempt.found.left_out)
    if not missing and sum(map(coarse, now.values())) <= sum(map(coarse, best.values())):
        return missing
    return missing.union(name for name in now if coarse(best[name]) < coarse(now[name]))


def _ranks(state: HostState, requests: Sequence[VmRequest]) -> dict[str, int]:
    """The place of each existing VM in the order of cost to move, cheapest first."""
    costs = {
        request.name: move_cost(
            state.by_name.get(request.name) or ExistingDomain(request.name, Domain(request.current))
        )
        for request in requests
        if request.current
    }
    return {name: number for number, name in enumerate(sorted(costs, key=costs.__getitem__))}
