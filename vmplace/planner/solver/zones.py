"""The sets of zones that could hold a VM, in tiers of fewest sockets, then fewest zones."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from math import comb

from vmplace.planner.request.resolve import MIN_CELL_KIB
from vmplace.planner.request.shape import chunk_sizes
from vmplace.planner.solver import cost
from vmplace.planner.solver.problem import Demand, Variant
from vmplace.planner.solver.state import NodeMinimum, SearchState, ZoneSet, memory_unit

_ALL_SUBSETS = 130  # up to this many, every subset is tried; past it, likely ones
_SEEDS = 12
_TIER_SIZE = 150

Size = tuple[int, int]  # cores and KiB


def tiers(
    state: SearchState, demand: Demand, zones: Sequence[int], ceiling: Callable[[], int]
) -> Iterator[Iterator[ZoneSet]]:
    """The VM's sites among these zones, in tiers, as long as one could cost under the ceiling."""
    if demand.fewest.nodes == 1:
        yield _single_zones(state, demand, zones)
    yield from _spanning_tiers(state, demand, zones, ceiling)


def on_same_zones(state: SearchState, demand: Demand, zone_set: ZoneSet) -> Iterator[ZoneSet]:
    """The VM's sites on just the zones of this one."""
    if len(zone_set.zones) == 1:
        yield from (
            s for s in _single_zones(state, demand, zone_set.zones) if s.variant is zone_set.variant
        )
    elif all(state.zone_room[z] > 0 for z in zone_set.zones):
        yield from _Spans(state, demand, zone_set.variant, zone_set.zones).zone_sets(zone_set.zones)


def _single_zones(state: SearchState, demand: Demand, zones: Sequence[int]) -> Iterator[ZoneSet]:
    problem = state.problem
    page = demand.pages[0]
    memory_kib = max(page, MIN_CELL_KIB) if demand.auto_memory else demand.memory_kib
    needed = memory_kib + problem.free.per_vm_kib
    for variant in demand.variants:
        cores, allowed = variant.cores + demand.emulator_cores, variant.region.zones
        for z in zones:
            if state.zone_room[z] >= cores and z in allowed:
                node = problem.zones[z].node
                if state.memory_room(node, page) >= needed:
                    price = _price(state, demand, variant, (z,), (node,))
                    if price is not None:
                        yield ZoneSet(
                            price,
                            variant,
                            (z,),
                            (NodeMinimum(node, (z,), variant.cores, memory_kib),),
                            page,
                        )


def _spanning_tiers(
    state: SearchState, demand: Demand, zones: Sequence[int], ceiling: Callable[[], int]
) -> Iterator[Iterator[ZoneSet]]:
    base = demand.solo_cost - demand.solo_cost % cost.FAR
    whole_nodes = state.problem.whole_nodes

    def worthwhile(sockets: int, count: int) -> bool:
        nodes = count if whole_nodes else 1
        return (
            nodes <= demand.max_nodes
            and base + sockets * cost.SOCKET + nodes * cost.NODE < ceiling()
        )

    if not worthwhile(1, 2):
        return
    spans = [_Spans(state, demand, variant, zones) for variant in demand.variants]
    for sockets in range(1, max((len(span.by_socket) for span in spans), default=0) + 1):
        if not worthwhile(sockets, max(sockets, 2)):
            return
        choices = [(span, within) for span in spans for within in span.socket_sets(sockets)]
        most = max((min(len(within), span.variant.cores) for span, within in choices), default=0)
        for count in range(max(sockets, 2), most + 1):
            if not worthwhile(sockets, count):
                break
            yield _tier(state, choices, sockets, count)


def _tier(
    state: SearchState, choices: list[tuple["_Spans", list[int]]], sockets: int, count: int
) -> Iterator[ZoneSet]:
    made = 0
    for span, within in choices:
        if made > _TIER_SIZE:
            state.complete = False
            return
        for chosen in span.zone_subsets(within, count):
            if len({state.problem.zones[z].socket for z in chosen}) == sockets:
                made += 1
                yield from span.zone_sets(tuple(sorted(chosen)))


class _Spans:
    """The ways in which one form of a VM can span the zones that have room."""

    def __init__(
        self, state: SearchState, demand: Demand, variant: Variant, zones: Sequence[int]
    ) -> None:
        self.state, self.demand, self.variant = state, demand, variant
        problem, claimable = state.problem, state.cores.claimable
        self.need = (
            variant.cores + demand.emulator_cores,
            demand.memory_kib + problem.free.per_vm_kib,
        )
        self.room: dict[int, Size] = {}
        self.by_socket: dict[int, list[int]] = defaultdict(list)
        for z in zones:
            if state.zone_room[z] > 0 and z in variant.region.zones:
                zone = problem.zones[z]
                cores = min(state.zone_room[z], sum(claimable[b] for b in variant.region.zones[z]))
                self.room[z] = cores, max(state.memory_room(zone.node, p) for p in demand.pages)
                self.by_socket[zone.socket].append(z)
        state.steps += len(self.room) // 4

    def socket_sets(self, count: int) -> list[list[int]]:
        """The zones of each set of `count` sockets that has room."""
        room = {socket: _total(self.room, zones) for socket, zones in self.by_socket.items()}
        node = {s: self.state.problem.zones[zs[0]].node for s, zs in self.by_socket.items()}
        chosen = self._covers(room, node, count)
        return [[z for socket in sockets for z in self.by_socket[socket]] for sockets in chosen]

    def zone_subsets(self, within: Sequence[int], count: int) -> list[tuple[int, ...]]:
        """Sets of `count` zones that have room."""
        node = {z: self.state.problem.zones[z].node for z in within}
        return self._covers({z: self.room[z] for z in within}, node, count)

    def _covers(
        self, room: Mapping[int, Size], node: Mapping[int, int], count: int
    ) -> list[tuple[int, ...]]:
        cores, kib = self.need
        by_cores = sorted(room, key=lambda item: -room[item][0])
        by_memory = sorted(room, key=lambda item: -room[item][1])
        self.state.steps += 1
        if (
            count > min(len(room), self.variant.cores)
            or _total(room, by_cores[:count])[0] < cores
            or _total(room, by_memory[:count])[1] < kib
        ):
            return []
        if comb(len(room), count) <= _ALL_SUBSETS:
            sets = list(combinations(room, count))
        else:
            self.state.complete = False
            by_both = sorted(room, key=lambda i: -min(room[i][0] * kib, room[i][1] * cores))
            ranks = [self._around(seed, by_both, room, node, count) for seed in list(room)[:_SEEDS]]
            ranks += [by_both, by_cores, by_memory]
            sets = list(dict.fromkeys(tuple(sorted(rank[:count])) for rank in ranks))
        self.state.steps += len(sets) // 8
        totals = (_total(room, items) for items in sets)
        return [s for s, (c, k) in zip(sets, totals, strict=True) if c >= cores and k >= kib]

    def _around(
        self,
        seed: int,
        items: list[int],
        room: Mapping[int, Size],
        node: Mapping[int, int],
        count: int,
    ) -> list[int]:
        """Items that can hold an even part first, and among those the nearest to the seed."""
        host, (cores, kib) = self.state.problem.host, self.need
        return sorted(
            items,
            key=lambda i: (
                room[i][0] < cores // count or room[i][1] < kib // count,
                host.remoteness(node[seed], node[i]),
            ),
        )

    def zone_sets(self, zones: tuple[int, ...]) -> Iterator[ZoneSet]:
        """The VM on these zones: with even cells if they might fit, then with any cells."""
        state, demand, variant = self.state, self.demand, self.variant
        state.steps += 1
        on: dict[int, tuple[int, ...]] = defaultdict(tuple)
        for z in zones:
            on[state.problem.zones[z].node] += (z,)
        count = len(on)
        price = _price(state, demand, variant, zones, tuple(on))
        page = next((p for p in demand.pages if p * count <= demand.memory_kib), None)
        page = demand.pages[0] if not demand.memory_kib else page
        if price is None or page is None or count > demand.max_nodes:
            return
        cores = {node: _total(self.room, zs)[0] for node, zs in on.items()}
        unit = memory_unit(page, demand.memory_kib)
        overhead = state.problem.free.per_vm_kib // count
        kib = {node: (state.memory_room(node, page) - overhead) // unit * unit for node in on}
        if sum(kib.values()) < demand.memory_kib:
            return
        for extra, least in self._divisions(cores, kib, page):
            if all(c <= cores[node] and k <= kib[node] for node, (c, k) in least.items()):
                minimums = tuple(NodeMinimum(node, on[node], *size) for node, size in least.items())
                yield ZoneSet(price + extra, variant, zones, minimums, page)

    def _divisions(
        self, cores: Mapping[int, int], kib: Mapping[int, int], page: int
    ) -> Iterator[tuple[int, dict[int, Size]]]:
        """An added cost, and the least that the VM then has on each node."""
        demand, variant, count = self.demand, self.variant, len(cores)
        if demand.cells:
            self.state.complete = False  # other ways to group the cells are not tried
            if sizes := chunk_sizes(demand.cells, variant.shape, count):
                sizes = [(c, k if demand.memory_kib else 0) for c, k in sizes]
                nodes = sorted(
                    cores, key=lambda n: (cores[n], kib[n]) if len(set(sizes)) > 1 else ()
                )
                rank = sorted(range(count), key=sizes.__getitem__)
                yield 0, {nodes[rank.index(i)]: size for i, size in enumerate(sizes)}
            return
        unit = memory_unit(page, demand.memory_kib)
        even_kib = demand.memory_kib * (variant.cores // count) // variant.cores // unit * unit
        if demand.memory_kib or demand.auto_memory:
            even_kib = max(even_kib, page, MIN_CELL_KIB if demand.auto_memory else unit)
        even = variant.cores // count, even_kib
        least = (1, min(even_kib, max(unit, MIN_CELL_KIB))) if count > 1 else even
        if least == even or not self.state.coarse:
            yield 0, dict.fromkeys(cores, even)
        if least != even:
            yield cost.UNEVEN, dict.fromkeys(cores, least)


def _total(room: Mapping[int, Size], items: Sequence[int]) -> Size:
    cores = kib = 0
    for item in items:
        cores += room[item][0]
        kib += room[item][1]
    return cores, kib


def _price(
    state: SearchState,
    demand: Demand,
    variant: Variant,
    zones: tuple[int, ...],
    nodes: tuple[int, ...],
) -> int | None:
    """The cost of a site but for evenness and L3 groups, or None if the VM may not be there."""
    problem = state.problem
    if demand.groups and not state.admits(demand, zones):
        return None
    if zones not in problem.prices:
        sockets = {problem.zones[z].socket for z in zones}
        far = cost.distances(problem.host, nodes)
        problem.prices[zones] = (
            cost.SOCKET * len(sockets) + cost.NODE * len(nodes) + cost.DISTANCE * far
        )
    price = problem.prices[zones] + variant.penalty
    if demand.affinities:
        sockets = {problem.zones[z].socket for z in zones}
        steps = cost.device_steps(problem.host, demand.affinities, nodes, sockets, demand.fewest)
        return None if steps is None else price + cost.FAR * steps
    return price
