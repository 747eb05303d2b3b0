"""A plan that places a spec's VMs among existing domains, and moves as few of those as it can.

1. The VMs that cannot stay are placed anew, with the new ones (`conflicts`).
2. Shared VMs and adopted domains move if that gives a better plan (`improving`).
3. If the VMs do not fit yet, the fewest others move to make room (`making_room`).
4. Those that move get CPUs beside their present memory, where that costs nothing (`homes`).
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType

from vmplace.model.plan import Plan
from vmplace.model.request import Spec, VmRequest
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import name_list
from vmplace.planner.budget import TRIAL, USUAL, Budget
from vmplace.planner.choices import hostcores
from vmplace.planner.choices.best import best_arrangement
from vmplace.planner.moves.attempts import NO_LIMITS, Attempt, Attempts, Limit
from vmplace.planner.moves.conflicts import displaced
from vmplace.planner.moves.homes import beside_memory, home_nodes
from vmplace.planner.moves.improving import Choice, improved
from vmplace.planner.moves.making_room import has_room, make_room, present_limits
from vmplace.planner.moves.movers import Movers, movers_of
from vmplace.planner.moves.result import plan_of
from vmplace.planner.nofit.shortfall import Shortfall
from vmplace.planner.request.expand import may_name
from vmplace.planner.task import prepare

_MOST_RIVALS = 8  # where conflicts involve more VMs, only one smallest cover of them is tried
_TO_POLISH = Budget(to_improve=0.25)


def fewest_moves(
    state: HostState,
    spec: Spec,
    must_move: Mapping[str, str] = MappingProxyType({}),
    may_move: Sequence[VmRequest] = (),
    improve: bool = False,
    *,
    under_way: Sequence[VmRequest] = (),
    leaving: Collection[str] = (),
) -> Plan | Shortfall:
    """Place the spec's VMs. Those that exist stay, unless they must move or are in the way.

    `must_move` gives the reason for each VM that the caller wants placed anew. Such a VM prefers
    the nodes of its memory, unless it is in `leaving` because those nodes are the fault.

    `may_move` has the adopted requests of domains that may make room. They are in the plan only
    if they move or, being vmplace's own shared VMs, if their pools change. `under_way` has those
    of guests that vmplace has redefined since they started; one that still runs on the cores of a
    VM of the spec is in the plan, as it is defined. It also has those of mixed VMs, which are in
    the plan if their pools shrink.

    With `improve`, a domain that the spec adopts also moves if that gives a better plan.
    """
    movers = movers_of(state, spec, must_move.keys(), may_move, under_way)
    if movers.attempts.outside and (dedicated := _with_dedicated_vms(movers.attempts)):
        again = partial(fewest_moves, under_way=under_way, leaving=leaving)
        plan = again(state, dedicated, must_move, may_move, improve)
        if isinstance(plan, Plan):
            return plan
    forced, choice = _fewest(movers, must_move, improve)
    attempts, best = replace(movers.attempts, forced=frozenset(forced)), choice.attempt
    if not best.fits:
        last = attempts.run(movers.adopted) if improve and movers.adopted else best
        return Shortfall(last.task, last.found)
    best = _polished(attempts, beside_memory(attempts, best, choice.gaining.union(leaving)))
    helped = name_list(sorted(choice.helped)) or "the other VMs"
    reasons = {
        **dict.fromkeys(
            best.moving,
            Notice("makes-room", f"moves to make room for {helped}", *sorted(choice.helped)),
        ),
        **dict.fromkeys(
            choice.gaining, Notice("moves", "moves, as there is a better place for it")
        ),
        **{name: Notice("moves", f"moves, as {reason}") for name, reason in forced.items()},
    }
    return plan_of(best, reasons, attempts.others.keys())


def fits_with_moves(
    state: HostState, spec: Spec, may_move: Sequence[VmRequest], under_way: Sequence[VmRequest]
) -> bool:
    """Whether `fewest_moves` would give a plan. This is much quicker than making one."""
    movers = movers_of(state, spec, (), may_move, under_way)
    dedicated = movers.attempts.outside and _with_dedicated_vms(movers.attempts)
    if dedicated and fits_with_moves(state, dedicated, may_move, under_way):
        return True
    attempts = replace(movers.attempts, forced=frozenset(movers.displaced.moving))
    start = attempts.run(budget=TRIAL)
    return start.fits or _can_make_room(movers, attempts, start)


def with_choices(
    state: HostState, spec: Spec, *, trial: bool = False
) -> tuple[HostState, Spec, bool]:
    """The state and spec with the host's cores and the VMs' devices settled, and whether those are
    surely the best. vmplace's shared VMs make way, so devices are chosen as if they were not there.
    """
    choosing = any(vm.devices.queries for vm in spec.vms)
    if not choosing and any(domain.stored.placed_by_vmplace for domain in state.domains):
        return state, spec, True
    is_open = hostcores.is_open(prepare(state, spec))
    if not (is_open or choosing):
        return state, spec, True
    pooled = (d for d in state.domains if d.stored.cpu_policy == "shared" and not d.stored.hostdevs)
    named = {name for group in spec.groups for name in group.vms}
    gone = {d.name for d in pooled if not any(may_name(vm, d.name) for vm in spec.vms)} - named
    task = best_arrangement(state.without(gone), spec, anew=True, trial=trial).task
    chosen = replace(state, chosen_cpus=task.state.chosen_cpus) if is_open else state
    return chosen, task.spec, task.best_choices


def _with_dedicated_vms(attempts: Attempts) -> Spec | None:
    """The spec with its CPU policies spelled out, if new VMs would float for lack of cores."""
    if all(vm.dedicated or vm.request.cpus or vm.request.current for vm in attempts.task().vms):
        return None
    requests = (replace(vm, cpus=vm.cpus or "dedicated") for vm in attempts.spec.vms)
    return replace(attempts.spec, vms=tuple(requests))


def _fewest(
    movers: Movers, asked: Mapping[str, str], improve: bool
) -> tuple[dict[str, str], Choice]:
    """The VMs that cannot stay, with their reasons, and the best plan in which those move.

    Where VMs conflict, one choice of the side that moves may need fewer others to make room.
    """
    forced = {**movers.displaced.moving, **asked}
    best = _with_room(movers, forced, improve)
    rivals = movers.displaced.rivals
    if len(rivals) > _MOST_RIVALS or best.attempt.moving - best.gaining == forced.keys():
        return forced, best
    for rival in sorted(rivals, key=movers.rank.__getitem__):
        leaving = {**asked, rival: rivals[rival]}
        instead = {**displaced(movers.attempts.task(), leaving, movers.rank).moving, **leaving}
        if len(instead) < len(best.attempt.moving):
            other = _with_room(movers, instead, improve)
            if other.attempt.fits and len(other.attempt.moving) < len(best.attempt.moving):
                forced, best = instead, other
    return forced, best


def _can_make_room(movers: Movers, attempts: Attempts, start: Attempt) -> bool:
    """Whether any moves were found that place the VMs which `start` leaves out."""
    movable = movers.movable & (start.found.stayed | attempts.outside)
    return bool(movable) and has_room(attempts, start, movable, movers.rank)


def _polished(attempts: Attempts, best: Attempt) -> Attempt:
    """The same movers after a search of the usual length. Those at home stay there."""
    if not best.found.may_improve or not best.moving:
        return best
    limits = dict(best.limits)
    for vm in best.placed:
        if (home := home_nodes(attempts.state, vm)).issuperset(
            best.found.allocations[vm.name].nodes
        ):
            limit = limits.get(vm.name, Limit())
            limits[vm.name] = replace(limit, nodes=limit.nodes or home)
    again = attempts.run(best.moving, limits, _TO_POLISH)
    return again if again.better_than(best) else best


def _with_room(movers: Movers, forced: Mapping[str, str], improve: bool) -> Choice:
    """The plan in which the `forced` VMs move, and as few others as will do."""
    attempts = replace(movers.attempts, forced=frozenset(forced))
    start = attempts.run() if forced else attempts.run(budget=USUAL)  # this may be the plan itself
    stayed = start.found.stayed
    movable = movers.movable & (stayed | attempts.outside)
    if not (start.fits or _can_make_room(movers, attempts, start)):
        return Choice(start)
    adopted = movers.adopted & stayed if improve else frozenset()
    choice = improved(attempts, start, movers.shared & stayed, adopted, movers.rank)
    if choice.attempt.fits:
        return choice
    # Only as a last resort is a VM placed worse than it is now, to make room.
    for limits in (present_limits(attempts, movable), NO_LIMITS):
        if roomy := make_room(attempts, start, movable, limits, movers.rank):
            return Choice(roomy, helped=frozenset(vm.name for vm in start.found.left_out))
    return choice
