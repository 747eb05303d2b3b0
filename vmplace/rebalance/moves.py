"""The fewest moves that put each floating guest on few nodes and each pool under a target use."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from vmplace.capacity.pools import CpuPool
from vmplace.rebalance.loads import NO_POOLS, GuestLoad, LoadProblem, PoolLoads, PoolSet, nodes_of

DEFAULT_TARGET = 0.85

# A pool is relieved above the target, but filled only to HEADROOM below it. Past that, a guest
# moves only to a pool that ends up RELIEF below the one that it left. So no small change of load
# can send a guest back.
HEADROOM = 0.05
RELIEF = 0.2
_IDLE = 0.05  # CPUs; moving a guest with less load relieves nothing
_STEPS = 5_000  # of one exact search, so that its result does not depend on the clock

Step = tuple[GuestLoad, PoolSet]


@dataclass(frozen=True)
class Balance:
    """Where guests should go, and each pool's use before and after."""

    moves: Mapping[str, PoolSet]  # the new pools of each guest that changes
    before: Mapping[CpuPool, float]
    after: Mapping[CpuPool, float]
    stuck: tuple[str, ...]  # guests that should be confined, but that no node has the memory for


def rebalance(problem: LoadProblem, target: float = DEFAULT_TARGET) -> Balance:
    """Confine the guests that roam, then relieve the pools that are over `target`."""
    loads = PoolLoads(problem)
    before = {pool: loads.use(pool) for pool in loads.size}
    movable = sorted((g for g in problem.guests if not g.fixed), key=lambda g: (-g.load, g.name))
    stuck = _confine(loads, [g for g in movable if not g.placed], target)
    movable = [g for g in movable if g.name not in stuck]
    free = [g for g in movable if not g.home]
    busy = [g for g in free if g.load >= _IDLE]
    while _narrow(loads, free, target) | _relieve(loads, busy, target):
        pass
    moves = {
        g.name: loads.where[g.name]
        for g in sorted(movable, key=lambda g: g.name)
        if not g.placed or loads.where[g.name] != g.pools
    }
    return Balance(moves, before, {pool: loads.use(pool) for pool in loads.size}, tuple(stuck))


def _fill_limit(target: float) -> float:
    """The use up to which a pool is filled."""
    return round(target - HEADROOM, 9)


def _confine(loads: PoolLoads, guests: list[GuestLoad], target: float) -> list[str]:
    """Place the busiest first, beside most of its memory if that pool can take the load."""
    for guest in guests:
        loads.put(guest, guest.home)
    stuck = []
    for guest in (g for g in guests if not g.home):
        place = _best_place(loads, guest, loads.places(guest), target)
        loads.put(guest, place or guest.pools)
        stuck += [] if place else [guest.name]
    return stuck


def _narrow(loads: PoolLoads, guests: list[GuestLoad], target: float) -> bool:
    """Gather guests that span more nodes than they need, where that overloads no pool."""
    changed = False
    for guest in (g for g in guests if len(nodes_of(loads.where[g.name])) > 1):
        now = nodes_of(loads.where[guest.name])
        places = [
            place
            for place in loads.places(guest)
            if len(place) < len(now) and _peak(loads, guest, place) <= _fill_limit(target)
        ]
        if places:
            loads.put(guest, _best_place(loads, guest, places, target))
            changed = True
    return changed


def _best_place(
    loads: PoolLoads, guest: GuestLoad, places: list[PoolSet], target: float
) -> PoolSet:
    def rank(place: PoolSet) -> tuple[float, bool, float, float]:
        peak = _peak(loads, guest, place)
        slow = min(place).kind == "slow"
        return max(peak, _fill_limit(target)), slow, _copied_kib(loads, guest, place), peak

    return min(places, key=rank, default=NO_POOLS)


def _copied_kib(loads: PoolLoads, guest: GuestLoad, place: PoolSet) -> int:
    stays = {loads.host.memory_node(node) for node in nodes_of(place)}
    return sum(kib for node, kib in guest.holds_kib.items() if node not in stays)


def _uses(loads: PoolLoads, guest: GuestLoad, place: PoolSet) -> dict[CpuPool, float]:
    """The use of each pool that a move would touch, after it."""
    now = loads.where[guest.name]
    uses = {pool: loads.use(pool) for pool in now | place}
    for sign, pools in ((-1, now), (1, place)):
        for pool in pools:
            uses[pool] = round(uses[pool] + sign * loads.added_use(guest, pools), 9)
    return uses


def _peak(loads: PoolLoads, guest: GuestLoad, place: PoolSet) -> float:
    uses = _uses(loads, guest, place)
    return max(uses[pool] for pool in place)


def _ways_off(loads: PoolLoads, guest: GuestLoad, pool: CpuPool) -> list[PoolSet]:
    """Where a guest can go to leave a pool, without spanning more nodes than it does."""
    width = len(loads.where[guest.name])
    return [place for place in loads.places(guest) if pool not in place and len(place) <= width]


def _relieve(loads: PoolLoads, guests: list[GuestLoad], target: float) -> bool:
    """Take the best move again and again, unless an exact search clears every pool with fewer."""
    start = dict(loads.where)
    while step := _best_step(loads, guests, target):
        loads.put(*step)
    greedy = [(g, loads.where[g.name]) for g in guests if loads.where[g.name] != start[g.name]]
    cleared = all(loads.use(pool) <= target for pool in loads.size)
    for guest, _ in greedy:
        loads.put(guest, start[guest.name])
    most = len(greedy) - 1 if cleared else len(greedy) + 2  # two more allow for a swap
    steps = _Search(loads, guests, target).shortest(most) or greedy
    for step in steps:
        loads.put(*step)
    return bool(steps)


def _best_step(loads: PoolLoads, guests: list[GuestLoad], target: float) -> Step | None:
    """The best move off the hottest pool that has one."""
    hot = sorted((n for n in loads.size if loads.use(n) > target), key=loads.use, reverse=True)
    return next(filter(None, (_best_step_off(loads, guests, n, target) for n in hot)), None)


def _best_step_off(
    loads: PoolLoads, guests: list[GuestLoad], pool: CpuPool, target: float
) -> Step | None:
    """The move that removes the most overload, and of those the one that copies the least."""

    def gain(uses: Mapping[CpuPool, float]) -> float:
        def overload(pool: CpuPool, use: float) -> float:
            return loads.size[pool] * max(0.0, use - target) ** 2

        return round(sum(overload(n, loads.use(n)) - overload(n, u) for n, u in uses.items()), 7)

    limit = max(_fill_limit(target), loads.use(pool) - RELIEF)
    best, best_rank = None, (0.0, 0, -math.inf)
    for guest in (g for g in guests if pool in loads.where[g.name]):
        if gain(_uses(loads, guest, NO_POOLS)) < best_rank[0]:  # even if it loaded no other pool
            continue
        for place in _ways_off(loads, guest, pool):
            if (peak := _peak(loads, guest, place)) <= limit:
                rank = gain(_uses(loads, guest, place)), -_copied_kib(loads, guest, place), -peak
                if rank[0] > 0 and rank > best_rank:
                    best, best_rank = (guest, place), rank
    return best


class _Search:
    """Iterative deepening: some guest must leave the pool that is furthest over its limit."""

    def __init__(self, loads: PoolLoads, guests: list[GuestLoad], target: float) -> None:
        self.loads, self.guests, self.target = loads, guests, target
        self.budget = _STEPS

    def shortest(self, most: int) -> list[Step] | None:
        """The fewest moves, up to `most`, after which no pool is over. No guest is moved."""
        loads = self.loads
        if sum(loads.load.values()) > self.target * sum(loads.size.values()):
            return None
        limits = dict.fromkeys(loads.size, self.target)
        found = (self._descend(self.guests, limits, depth) for depth in range(1, most + 1))
        return next(filter(None, found), None)

    def _descend(
        self, guests: list[GuestLoad], limits: dict[CpuPool, float], depth: int
    ) -> list[Step] | None:
        loads = self.loads
        over = {n: loads.use(n) - limit for n, limit in limits.items() if loads.use(n) > limit}
        if not over:
            return []
        self.budget -= 1 + len(guests) // 20
        if self.budget < 0 or self._at_least(guests, over) > depth:
            return None
        pool = max(over, key=lambda n: over[n])
        there = [g for g in guests if pool in loads.where[g.name]]
        for guest, place in ((g, p) for g in there for p in _ways_off(loads, g, pool)):
            now = loads.where[guest.name]
            loads.put(guest, place)
            filled = limits | dict.fromkeys(place, _fill_limit(self.target))
            rest = self._descend([g for g in guests if g is not guest], filled, depth - 1)
            loads.put(guest, now)
            if rest is not None:
                return [(guest, place), *rest]
            if self.budget < 0:
                break
        return None

    def _at_least(self, guests: list[GuestLoad], over: Mapping[CpuPool, float]) -> float:
        """A lower bound on the moves: each pool must shed guests, at best its busiest."""
        loads, needed = self.loads, 0.0
        for pool, excess in over.items():
            there = [g for g in guests if pool in loads.where[g.name]]
            shares = sorted(loads.added_use(g, loads.where[g.name]) for g in there)
            widest = max((len(loads.where[g.name]) for g in there), default=1)
            while excess > 1e-9:
                if not shares:
                    return math.inf
                excess -= shares.pop()
                needed += 1 / widest
        return needed - 1e-9
