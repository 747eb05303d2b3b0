"""A VM's options on the board, cheapest first, without those that mirror an earlier one."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations_with_replacement, count, islice, product
from math import comb

from vmplace.planner.solver import cost
from vmplace.planner.solver.problem import Demand
from vmplace.planner.solver.state import Option, SearchState, ZoneSet

_BIN_SETS = 12  # tried for each site and number of bins


def options(
    board: SearchState,
    demand: Demand,
    tiers: Iterable[Iterator[ZoneSet]],
    ceiling: Callable[[], int],
    snug: bool = False,
) -> Iterator[Option]:
    """Options that cost less than the ceiling, which may fall meanwhile.

    Among equals they follow the order of the sites, and take the emptiest L3 groups or, if `snug`,
    the fullest that will do.
    """
    for sites in tiers:
        if board.rough:
            yield from _whole_zones(board, sites, ceiling)
            continue
        later: list[tuple[int, int, Option | None, Iterator[Option]]] = []
        turn = count()
        for site in _distinct(board, sites):
            least = site.cost + cost.L3 * site.form.fewest.l3_groups
            if least >= ceiling():
                continue
            stream = _fillings(board, site, snug)
            if least > demand.floor:
                heapq.heappush(later, (least, next(turn), None, stream))
                continue
            for option in stream:
                if option.cost > demand.floor:
                    heapq.heappush(later, (option.cost, next(turn), option, stream))
                    break
                yield option
        yield from _merge(board, later, ceiling)


def _whole_zones(
    board: SearchState, sites: Iterator[ZoneSet], ceiling: Callable[[], int]
) -> Iterator[Option]:
    """One option for each site, which may use all its bins."""
    firm, l3 = board.cores.firm, board.problem.l3
    for site in sorted(_distinct(board, sites), key=lambda site: board.judged(site.cost)):
        if board.judged(site.cost) >= ceiling():
            return
        bins = tuple(tuple(b for b in site.form.region.zones[z] if firm[b]) for z in site.zones)
        yield Option(site.cost + cost.L3 * len({l3[b] for bs in bins for b in bs}), site, bins)


def _merge(
    board: SearchState,
    heap: list[tuple[int, int, Option | None, Iterator[Option]]],
    ceiling: Callable[[], int],
) -> Iterator[Option]:
    while heap:
        price, turn, option, stream = heapq.heappop(heap)
        if price < ceiling():
            if option:
                yield option
        elif board.problem.l3_in_order:
            return
        if option := next(stream, None):
            heapq.heappush(heap, (option.cost, turn, option, stream))


def _distinct(board: SearchState, sites: Iterator[ZoneSet]) -> Iterator[ZoneSet]:
    """Sites but those on zones that are twins of an earlier site's, and just as full."""
    first = next(sites, None)
    if first is None:
        return
    yield first  # most often the only one that is wanted, so it is not held up
    seen = {_likeness(board, first)}
    for site in sites:
        likeness = _likeness(board, site)
        if likeness not in seen:
            seen.add(likeness)
            yield site


def _likeness(board: SearchState, site: ZoneSet) -> object:
    problem, cores, memory = board.problem, board.cores, board.memory
    states: list[tuple[int, ...]] = []
    for z in site.zones:
        zone = problem.zones[z]
        place = problem.memory_bins[zone.node, site.page_kib][-1]
        if memory.movers[place] or any(cores.movers[b] for b in zone.bins):
            states.append((-1, z))
        else:
            states.append(
                (problem.twin[z], memory.room[place], *sorted(cores.room[b] for b in zone.bins))
            )
    return site.cost, id(site.form), *sorted(states)


def _fillings(board: SearchState, site: ZoneSet, snug: bool) -> Iterator[Option]:
    """The sets of bins within a site that might hold the VM's cores, fewest first."""
    firm, room, l3 = board.cores.firm, board.cores.room, board.problem.l3
    needs = {z: s.cores if len(s.zones) == 1 else 1 for s in site.stakes for z in s.zones}
    ranked, fewest = [], []
    for z in site.zones:
        bins = sorted(
            (b for b in site.form.region.zones[z] if firm[b]), key=lambda b: (-firm[b], -room[b])
        )
        size, total = 0, 0
        while total < needs[z]:
            if size == len(bins):
                return
            total += firm[bins[size]]
            size += 1
        ranked.append(bins)
        fewest.append(size)
    for sizes in _counts(board, site, ranked, fewest):
        board.steps += 1
        choices = [
            _bin_sets(board, bins, size, needs[z], snug)
            for z, bins, size in zip(site.zones, ranked, sizes, strict=True)
        ]
        for number, chosen in enumerate(product(*choices)):
            if number == _BIN_SETS:
                board.complete = False
                break
            used = [b for bins in chosen for b in bins]
            if len(chosen) == 1 or sum(firm[b] for b in used) >= site.form.cores:
                yield Option(site.cost + cost.L3 * len({l3[b] for b in used}), site, chosen)


def _counts(
    board: SearchState, site: ZoneSet, ranked: list[list[int]], fewest: list[int]
) -> Iterator[list[int]]:
    """How many bins to use in each zone, with the total rising."""
    if len(ranked) == 1:
        yield from ([size] for size in range(fewest[0], min(len(ranked[0]), site.form.cores) + 1))
        return
    firm = board.cores.firm
    others = sorted((-firm[b], i) for i, bins in enumerate(ranked) for b in bins[fewest[i] :])
    total = sum(firm[b] for bins, size in zip(ranked, fewest, strict=True) for b in bins[:size])
    roomiest = list(fewest)
    for extra in range(min(len(others), site.form.cores - sum(fewest)) + 1):
        if extra:
            size, i = others[extra - 1]
            total -= size
            roomiest[i] += 1
        if total < site.form.cores:
            continue
        yield list(roomiest)
        if comb(len(ranked) + extra - 1, extra) > 3 * _BIN_SETS:
            board.complete = board.complete and extra == len(others)
            continue
        for picks in combinations_with_replacement(range(len(ranked)), extra):
            sizes = [size + picks.count(i) for i, size in enumerate(fewest)]
            if sizes != roomiest and all(map(int.__le__, sizes, map(len, ranked))):
                yield sizes


def _bin_sets(
    board: SearchState, ranked: list[int], size: int, cores: int, snug: bool
) -> list[tuple[int, ...]]:
    """Sets of `size` bins, from a list with the roomiest first, that might hold `cores`."""
    if size == len(ranked):
        return [tuple(sorted(ranked))]
    found = list(islice(_subsets(board, ranked, size, cores), _BIN_SETS + 1))
    if len(found) > _BIN_SETS:
        board.complete = False
    if snug:
        room = board.cores.room
        found.sort(key=lambda bins: (sum(room[b] for b in bins) - cores) % (1 << 30))
    return [tuple(sorted(bins)) for bins in found[:_BIN_SETS]]


def _subsets(
    board: SearchState, ranked: list[int], size: int, cores: int
) -> Iterator[tuple[int, ...]]:
    problem, firm, movers = board.problem, board.cores.firm, board.cores.movers
    mirrored = problem.symmetric and problem.private_l3
    previous = None
    for i in range(len(ranked) - size + 1):
        first = ranked[i]
        if sum(firm[b] for b in ranked[i : i + size]) < cores:
            return
        if mirrored and not movers[first]:
            if firm[first] == previous:
                continue
            previous = firm[first]
        if size == 1:
            yield (first,)
        else:
            for rest in _subsets(board, ranked[i + 1 :], size - 1, cores - firm[first]):
                yield (first, *rest)
