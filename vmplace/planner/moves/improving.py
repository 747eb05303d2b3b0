"""Moves that make a plan better, where the VMs would fit without them, or fit only badly.

The ideal is the plan in which every willing VM is placed anew. It shows what is possible, and few
moves then reach the same.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from vmplace.planner.moves.attempts import Attempt, Attempts, Limit, Names, coarse
from vmplace.planner.moves.making_room import make_room, present_limits


@dataclass(frozen=True)
class Choice:
    """An attempt, and for whose sake its VMs move."""

    attempt: Attempt
    gaining: Names = frozenset()  # adopted domains that move to a better place
    helped: Names = frozenset()  # the VMs that the other movers make room for


def improved(
    attempts: Attempts, start: Attempt, shared: Names, adopted: Names, rank: Mapping[str, int]
) -> Choice:
    """The best plan that moves some of these VMs, which all stay in `start`."""
    if not (shared or adopted) or (start.fits and not _can_gain(start, adopted)):
        return Choice(start)
    ideal = attempts.run(shared | adopted)
    if not ideal.better_than(start):
        return Choice(start)
    alone = _alone(attempts, start, ideal, adopted)
    if not (behind := _behind(alone.attempt, ideal)):
        return alone
    gaining = alone.gaining | (behind & adopted)
    limits = present_limits(attempts, shared | adopted)
    for name, paid in ideal.costs.items():
        if name not in adopted - gaining or coarse(paid) > coarse(start.costs[name]):
            cores = ideal.found.allocations[name].cores
            limits[name] = Limit.as_good_as(ideal.found.vms[name], cores)
    needy = alone.attempt if gaining == alone.gaining else attempts.run(gaining)
    roomy = make_room(attempts, needy, (shared | adopted) - gaining, limits, rank)
    return Choice(roomy, gaining, behind) if roomy and roomy.better_than(alone.attempt) else alone


def _can_gain(start: Attempt, adopted: Names) -> bool:
    """Whether an adopted domain could be placed better at all, or another VM on fewer nodes."""
    return any(
        paid > start.demands[name].bound
        if name in adopted
        else name not in start.found.stayed and coarse(paid) > coarse(start.demands[name].bound)
        for name, paid in start.costs.items()
    )


def _alone(attempts: Attempts, start: Attempt, ideal: Attempt, adopted: Names) -> Choice:
    """Move the adopted domains that get a better place with no other VM making room."""
    hopeful = _cheaper(adopted, ideal, start)
    while hopeful and start.fits and (attempt := attempts.run(hopeful)).better_than(start):
        if (gaining := _cheaper(hopeful, attempt, start)) == hopeful:
            return Choice(attempt, gaining)
        hopeful = gaining
    return Choice(start)


def _cheaper(names: Names, attempt: Attempt, before: Attempt) -> Names:
    return frozenset(name for name in names if attempt.costs[name] < before.costs[name])


def _behind(attempt: Attempt, ideal: Attempt) -> Names:
    """The VMs that have no place, or that the ideal gives fewer nodes, sockets or slow cores."""
    if attempt.fits and not attempt.worse_than(ideal):
        return frozenset()
    now, best = attempt.costs, ideal.costs
    worse = (name for name in now if coarse(best[name]) < coarse(now[name]))
    return frozenset(vm.name for vm in attempt.found.left_out).union(worse)
