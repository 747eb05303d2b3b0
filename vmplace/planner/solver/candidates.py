"""A VM's options on the board, cheapest first, without those that mirror an earlier one."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations_with_replacement, count, islice, product
from math import comb

from vmplace.planner.solver import cost
from vmplace.planner.solver.problem import Demand
from vmplace.planner.solver.state import Candidate, SearchState, ZoneSet

_BIN_SETS = 12  # tried for each site and number of bins


def candidates(
    state: SearchState,
    demand: Demand,
    tiers: Iterable[Iterator[ZoneSet]],
    ceiling: Callable[[], int],
    best_fit: bool = False,
) -> Iterator[Candidate]:
    """Options that cost less than the ceiling, which may fall meanwhile.

    Among equals they follow the order of the sites, and take the emptiest L3 groups or, if `snug`,
    the fullest that will do.
    """
    for zone_sets in tiers:
        if state.coarse:
            yield from _whole_zones(state, zone_sets, ceiling)
            continue
        later: list[tuple[int, int, Candidate | None, Iterator[Candidate]]] = []
        turn = count()
        for zone_set in _distinct(state, zone_sets):
            least = zone_set.cost + cost.L3 * zone_set.variant.fewest.l3_groups
            if least >= ceiling():
                continue
            stream = _fillings(state, zone_set, best_fit)
            if least > demand.solo_cost:
                heapq.heappush(later, (least, next(turn), None, stream))
                continue
            for candidate in stream:
                if candidate.cost > demand.solo_cost:
                    heapq.heappush(later, (candidate.cost, next(turn), candidate, stream))
                    break
                yield candidate
        yield from _merge(state, later, ceiling)


def _whole_zones(
    state: SearchState, zone_sets: Iterator[ZoneSet], ceiling: Callable[[], int]
) -> Iterator[Candidate]:
    """One option for each site, which may use all its bins."""
    claimable, l3 = state.cores.claimable, state.problem.l3
    for zone_set in sorted(
        _distinct(state, zone_sets), key=lambda zone_set: state.judged(zone_set.cost)
    ):
        if state.judged(zone_set.cost) >= ceiling():
            return
        bins = tuple(
            tuple(b for b in zone_set.variant.region.zones[z] if claimable[b])
            for z in zone_set.zones
        )
        yield Candidate(
            zone_set.cost + cost.L3 * len({l3[b] for bs in bins for b in bs}), zone_set, bins
        )


def _merge(
    state: SearchState,
    heap: list[tuple[int, int, Candidate | None, Iterator[Candidate]]],
    ceiling: Callable[[], int],
) -> Iterator[Candidate]:
    while heap:
        price, turn, candidate, stream = heapq.heappop(heap)
        if price < ceiling():
            if candidate:
                yield candidate
        elif state.problem.l3_in_order:
            return
        if candidate := next(stream, None):
            heapq.heappush(heap, (candidate.cost, turn, candidate, stream))


def _distinct(state: SearchState, zone_sets: Iterator[ZoneSet]) -> Iterator[ZoneSet]:
    """Sites but those on zones that are twins of an earlier site's, and just as full."""
    first = next(zone_sets, None)
    if first is None:
        return
    yield first  # most often the only one that is wanted, so it is not held up
    seen = {_likeness(state, first)}
    for zone_set in zone_sets:
        likeness = _likeness(state, zone_set)
        if likeness not in seen:
            seen.add(likeness)
            yield zone_set


def _likeness(state: SearchState, zone_set: ZoneSet) -> object:
    problem, cores, memory = state.problem, state.cores, state.memory
    states: list[tuple[int, ...]] = []
    for z in zone_set.zones:
        zone = problem.zones[z]
        place = problem.memory_bins[zone.node, zone_set.page_kib][-1]
        if memory.movable[place] or any(cores.movable[b] for b in zone.bins):
            states.append((-1, z))
        else:
            states.append(
                (problem.twin[z], memory.room[place], *sorted(cores.room[b] for b in zone.bins))
            )
    return zone_set.cost, id(zone_set.variant), *sorted(states)


def _fillings(state: SearchState, zone_set: ZoneSet, best_fit: bool) -> Iterator[Candidate]:
    """The sets of bins within a site that might hold the VM's cores, fewest first."""
    claimable, room, l3 = state.cores.claimable, state.cores.room, state.problem.l3
    needs = {z: s.cores if len(s.zones) == 1 else 1 for s in zone_set.minimums for z in s.zones}
    ranked, fewest = [], []
    for z in zone_set.zones:
        bins = sorted(
            (b for b in zone_set.variant.region.zones[z] if claimable[b]),
            key=lambda b: (-claimable[b], -room[b]),
        )
        size, total = 0, 0
        while total < needs[z]:
            if size == len(bins):
                return
            total += claimable[bins[size]]
            size += 1
        ranked.append(bins)
        fewest.append(size)
    for sizes in _counts(state, zone_set, ranked, fewest):
        state.steps += 1
        choices = [
            _bin_sets(state, bins, size, needs[z], best_fit)
            for z, bins, size in zip(zone_set.zones, ranked, sizes, strict=True)
        ]
        for number, chosen in enumerate(product(*choices)):
            if number == _BIN_SETS:
                state.complete = False
                break
            used = [b for bins in chosen for b in bins]
            if len(chosen) == 1 or sum(claimable[b] for b in used) >= zone_set.variant.cores:
                yield Candidate(
                    zone_set.cost + cost.L3 * len({l3[b] for b in used}), zone_set, chosen
                )


def _counts(
    state: SearchState, zone_set: ZoneSet, ranked: list[list[int]], fewest: list[int]
) -> Iterator[list[int]]:
    """How many bins to use in each zone, with the total rising."""
    if len(ranked) == 1:
        yield from (
            [size] for size in range(fewest[0], min(len(ranked[0]), zone_set.variant.cores) + 1)
        )
        return
    claimable = state.cores.claimable
    others = sorted((-claimable[b], i) for i, bins in enumerate(ranked) for b in bins[fewest[i] :])
    total = sum(
        claimable[b] for bins, size in zip(ranked, fewest, strict=True) for b in bins[:size]
    )
    roomiest = list(fewest)
    for extra in range(min(len(others), zone_set.variant.cores - sum(fewest)) + 1):
        if extra:
            size, i = others[extra - 1]
            total -= size
            roomiest[i] += 1
        if total < zone_set.variant.cores:
            continue
        yield list(roomiest)
        if comb(len(ranked) + extra - 1, extra) > 3 * _BIN_SETS:
            state.complete = state.complete and extra == len(others)
            continue
        for picks in combinations_with_replacement(range(len(ranked)), extra):
            sizes = [size + picks.count(i) for i, size in enumerate(fewest)]
            if sizes != roomiest and all(map(int.__le__, sizes, map(len, ranked))):
                yield sizes


def _bin_sets(
    state: SearchState, ranked: list[int], size: int, cores: int, best_fit: bool
) -> list[tuple[int, ...]]:
    """Sets of `size` bins, from a list with the roomiest first, that might hold `cores`."""
    if size == len(ranked):
        return [tuple(sorted(ranked))]
    found = list(islice(_subsets(state, ranked, size, cores), _BIN_SETS + 1))
    if len(found) > _BIN_SETS:
        state.complete = False
    if best_fit:
        room = state.cores.room
        found.sort(key=lambda bins: (sum(room[b] for b in bins) - cores) % (1 << 30))
    return [tuple(sorted(bins)) for bins in found[:_BIN_SETS]]


def _subsets(
    state: SearchState, ranked: list[int], size: int, cores: int
) -> Iterator[tuple[int, ...]]:
    problem, claimable, movable = state.problem, state.cores.claimable, state.cores.movable
    mirrored = problem.symmetric and problem.private_l3
    previous = None
    for i in range(len(ranked) - size + 1):
        first = ranked[i]
        if sum(claimable[b] for b in ranked[i : i + size]) < cores:
            return
        if mirrored and not movable[first]:
            if claimable[first] == previous:
                continue
            previous = claimable[first]
        if size == 1:
            yield (first,)
        else:
            for rest in _subsets(state, ranked[i + 1 :], size - 1, cores - claimable[first]):
                yield (first, *rest)
