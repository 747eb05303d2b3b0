"""The places that a VM could take next: for each set of zones, the choice of L3 groups.

They come cheapest first. One that only mirrors an earlier one, on equal zones or bins, is skipped.
"""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain, combinations_with_replacement, count, islice, product
from math import comb

from vmplace.planner.solver import cost
from vmplace.planner.solver.problem import Demand
from vmplace.planner.solver.state import Candidate, Ceiling, SearchState, ZoneSet

_BIN_SETS = 12  # tried for each set of zones and number of bins

# A cost, a number that keeps equal costs in order, a candidate if one is known, and those after it.
_Queue = list[tuple[int, int, Candidate | None, Iterator[Candidate]]]


def candidates(
    state: SearchState,
    demand: Demand,
    tiers: Iterable[Iterator[ZoneSet]],
    ceiling: Ceiling,
    best_fit: bool = False,
) -> Iterator[Candidate]:
    """The candidates that cost less than the ceiling.

    Equals follow the order of the zone sets. They take the emptiest L3 groups or, with
    `best_fit`, the fullest that will do.
    """
    # With all the bins of its zones, such a VM would keep others out of every one of them.
    claims_bins = demand.vm.own_l3 or any(variant.l3_rules for variant in demand.variants)
    for tier in tiers:
        zone_sets = _distinct(state, tier)
        if state.coarse and not claims_bins:
            yield from _with_all_bins(state, zone_sets, ceiling)
            continue
        # Nothing is cheaper than the solo cost, so only dearer candidates wait to be sorted.
        queue: _Queue = []
        turn = count()
        for zone_set in zone_sets:
            least = zone_set.cost + cost.L3 * zone_set.variant.fewest.l3_groups
            if least >= ceiling():
                continue
            stream = _with_some_bins(state, zone_set, best_fit)
            if least > demand.solo_cost:
                heapq.heappush(queue, (least, next(turn), None, stream))
                continue
            for candidate in stream:
                if candidate.cost > demand.solo_cost:
                    heapq.heappush(queue, (candidate.cost, next(turn), candidate, stream))
                    break
                yield candidate
        yield from _cheapest_first(state, queue, ceiling)


def _cheapest_first(state: SearchState, queue: _Queue, ceiling: Ceiling) -> Iterator[Candidate]:
    while queue:
        price, turn, candidate, stream = heapq.heappop(queue)
        if price < ceiling():
            if candidate:
                yield candidate
        elif state.problem.l3_in_order:
            return
        if candidate := next(stream, None):
            heapq.heappush(queue, (candidate.cost, turn, candidate, stream))


def _distinct(state: SearchState, zone_sets: Iterator[ZoneSet]) -> Iterator[ZoneSet]:
    """The zone sets, less those whose zones are equivalent to an earlier one's and just as full."""
    if (first := next(zone_sets, None)) is None:
        return
    yield first  # usually the only one that is used, so nothing is compared before it
    seen = {_likeness(state, first)}
    for zone_set in zone_sets:
        if (likeness := _likeness(state, zone_set)) not in seen:
            seen.add(likeness)
            yield zone_set


def _likeness(state: SearchState, zone_set: ZoneSet) -> object:
    problem, cores, memory = state.problem, state.cores, state.memory
    zones: list[tuple[int, ...]] = []
    for z in zone_set.zones:
        zone = problem.zones[z]
        ordinary = problem.memory_bins[zone.node, zone_set.page_kib][-1]
        if memory.movable[ordinary] or any(cores.movable[b] for b in zone.bins):
            zones.append((-1, z))  # its load may still shift, so it is like no other
        else:
            room = sorted((cores.room[b], problem.traits[b]) for b in zone.bins)
            pooled = bool(state.pools.draws) and state.pools.has_draw(zone)
            first = problem.first_equivalent[z]
            zones.append((first, memory.room[ordinary], pooled, *chain(*room)))
    return zone_set.cost, id(zone_set.variant), *sorted(zones)


def _candidate(state: SearchState, at: ZoneSet, bins: tuple[tuple[int, ...], ...]) -> Candidate:
    l3 = state.problem.l3
    return Candidate(at.cost + cost.L3 * len({l3[b] for some in bins for b in some}), at, bins)


def _with_all_bins(
    state: SearchState, zone_sets: Iterator[ZoneSet], ceiling: Ceiling
) -> Iterator[Candidate]:
    """One candidate for each zone set, which may take cores from any of its bins."""
    for at in sorted(zone_sets, key=lambda at: state.counted(at.cost)):
        if state.counted(at.cost) >= ceiling():
            return
        yield _candidate(state, at, tuple(tuple(state.bins_with_room(at, z)) for z in at.zones))


def _with_some_bins(state: SearchState, at: ZoneSet, best_fit: bool) -> Iterator[Candidate]:
    """A candidate for each choice of bins that might hold the VM's cores, fewest bins first."""
    claimable, room = state.cores.claimable, state.cores.room
    needs = {z: m.cores if len(m.zones) == 1 else 1 for m in at.minimums for z in m.zones}
    ranked, fewest = [], []  # for each zone: its bins, roomiest first, and how many it needs
    for z in at.zones:
        bins = sorted(state.bins_with_room(at, z), key=lambda b: (-claimable[b], -room[b]))
        size = total = 0
        while total < needs[z]:
            if size == len(bins):
                return
            total += claimable[bins[size]]
            size += 1
        ranked.append(bins)
        fewest.append(size)
    for sizes in _bin_counts(state, at.variant.cores, ranked, fewest):
        state.steps += 1
        choices = [
            _bin_sets(state, bins, size, needs[z], best_fit)
            for z, bins, size in zip(at.zones, ranked, sizes, strict=True)
        ]
        for number, chosen in enumerate(product(*choices)):
            if number == _BIN_SETS:
                state.complete = False
                break
            if len(chosen) == 1 or sum(claimable[b] for c in chosen for b in c) >= at.variant.cores:
                yield _candidate(state, at, chosen)


def _bin_counts(
    state: SearchState, cores: int, ranked: list[list[int]], fewest: list[int]
) -> Iterator[list[int]]:
    """How many bins to use in each zone, with the total rising. Each bin gives a core or more."""
    if len(ranked) == 1:
        yield from ([size] for size in range(fewest[0], min(len(ranked[0]), cores) + 1))
        return
    claimable = state.cores.claimable
    others = sorted((-claimable[b], i) for i, bins in enumerate(ranked) for b in bins[fewest[i] :])
    total = sum(claimable[b] for i, bins in enumerate(ranked) for b in bins[: fewest[i]])
    roomiest = list(fewest)  # the counts if every extra bin is the largest that is left
    for extra in range(min(len(others), cores - sum(fewest)) + 1):
        if extra:
            size, i = others[extra - 1]
            total -= size
            roomiest[i] += 1
        if total < cores:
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
    if best_fit:  # the modulus puts last the sets that have room only if other VMs shift
        room = state.cores.room
        found.sort(key=lambda bins: (sum(room[b] for b in bins) - cores) % (1 << 30))
    return [tuple(sorted(bins)) for bins in found[:_BIN_SETS]]


def _subsets(
    state: SearchState, ranked: list[int], size: int, cores: int
) -> Iterator[tuple[int, ...]]:
    claimable, movable = state.cores.claimable, state.cores.movable
    interchangeable = state.problem.symmetric and state.problem.private_l3
    previous = None
    for i, first in enumerate(ranked[: len(ranked) - size + 1]):
        if sum(claimable[b] for b in ranked[i : i + size]) < cores:
            return
        if interchangeable and not movable[first]:
            if (likeness := (claimable[first], state.problem.traits[first])) == previous:
                continue
            previous = likeness
        if size == 1:
            yield (first,)
        else:
            for rest in _subsets(state, ranked[i + 1 :], size - 1, cores - claimable[first]):
                yield (first, *rest)
