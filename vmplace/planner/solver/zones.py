"""The sets of zones that could hold a VM.

They come in *tiers*: all sets of one tier have the same number of sockets and of zones, and tiers
with fewer come first.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations
from math import comb

from vmplace.arithmetic import grouped
from vmplace.planner.request.resolve import MIN_CELL_KIB
from vmplace.planner.request.shape import chunk_sizes, memory_unit
from vmplace.planner.solver import cost
from vmplace.planner.solver.problem import Demand, Variant
from vmplace.planner.solver.state import Ceiling, NodeMinimum, SearchState, ZoneSet

_ALL_SUBSETS = 130  # up to this many, every subset is tried; past it, only likely ones
_SEEDS = 12  # the likely subsets are those around this many zones or sockets
_TIER_SIZE = 150

Size = tuple[int, int]  # cores and KiB


def tiers(
    state: SearchState, demand: Demand, zones: Sequence[int], ceiling: Ceiling
) -> Iterator[Iterator[ZoneSet]]:
    """The VM's zone sets among these zones, for as long as a tier could cost under the ceiling."""
    if demand.fewest.nodes == 1:
        yield _single_zones(state, demand, zones)
    device_cost = demand.solo_cost - demand.solo_cost % cost.FAR

    def worthwhile(sockets: int, count: int) -> bool:
        nodes = count if state.problem.whole_nodes else 1
        return (
            demand.vm.may_span(nodes) and device_cost + cost.of_spread(sockets, nodes) < ceiling()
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


def on_same_zones(state: SearchState, demand: Demand, at: ZoneSet) -> Iterator[ZoneSet]:
    """The VM's zone sets with the same zones and variant as this one."""
    if len(at.zones) == 1:
        yield from (s for s in _single_zones(state, demand, at.zones) if s.variant is at.variant)
    elif all(state.zone_room[z] > 0 for z in at.zones):
        yield from _Spans(state, demand, at.variant, at.zones).zone_sets(at.zones)


def on_nodes(state: SearchState, demand: Demand, nodes: Collection[int]) -> Iterator[ZoneSet]:
    """The VM's zone sets that use all of these nodes, and no other."""
    zone = state.problem.zones
    zones = [z for z in demand.zones if zone[z].node in nodes]
    if len(nodes) == 1:
        yield from _single_zones(state, demand, zones)
        return
    for span in (_Spans(state, demand, variant, zones) for variant in demand.variants):
        if len({zone[z].node for z in span.room}) == len(nodes) <= span.variant.cores:
            yield from span.zone_sets(tuple(sorted(span.room)))


def _single_zones(state: SearchState, demand: Demand, zones: Sequence[int]) -> Iterator[ZoneSet]:
    problem, page = state.problem, demand.vm.pages[0]
    memory_kib = max(page, MIN_CELL_KIB) if _grows_later(demand) else demand.memory_kib
    needed = memory_kib + problem.free.per_vm_kib
    for variant in demand.variants:
        cores, allowed = variant.cores + demand.vm.helper_cores, variant.region.zones
        for z in zones:
            if state.zone_room[z] >= cores and z in allowed:
                node = problem.zones[z].node
                if state.memory_room(node, page) >= needed:
                    price = state.cost_on(demand, variant, (z,))
                    if price is not None:
                        minimum = NodeMinimum(node, (z,), variant.cores, memory_kib)
                        yield ZoneSet(price, variant, (z,), (minimum,), page)


def _grows_later(demand: Demand) -> bool:
    """Whether its memory is auto-sized. The search then holds only a small cell on each node."""
    return not (demand.vm.memory_kib or demand.vm.memory_nodes)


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
    """The ways in which one variant of a VM can span the zones that have room."""

    def __init__(
        self, state: SearchState, demand: Demand, variant: Variant, zones: Sequence[int]
    ) -> None:
        self.state, self.demand, self.variant = state, demand, variant
        problem, claimable, vm = state.problem, state.cores.claimable, demand.vm
        self.need = variant.cores + vm.helper_cores, demand.memory_kib + problem.free.per_vm_kib
        self.room: dict[int, Size] = {}
        self.by_socket: dict[int, list[int]] = defaultdict(list)
        for z in zones:
            if state.zone_room[z] > 0 and z in variant.region.zones:
                zone = problem.zones[z]
                cores = min(state.zone_room[z], sum(claimable[b] for b in variant.region.zones[z]))
                self.room[z] = cores, max(state.memory_room(zone.node, p) for p in vm.pages)
                self.by_socket[zone.socket].append(z)
        state.steps += len(self.room) // 4

    def socket_sets(self, count: int) -> list[list[int]]:
        """The zones of each set of `count` sockets that has room."""
        room = {socket: _total(self.room, zones) for socket, zones in self.by_socket.items()}
        node = {s: self.state.problem.zones[zones[0]].node for s, zones in self.by_socket.items()}
        chosen = self._subsets(room, node, count)
        return [[z for socket in sockets for z in self.by_socket[socket]] for sockets in chosen]

    def zone_subsets(self, within: Sequence[int], count: int) -> list[tuple[int, ...]]:
        """The sets of `count` of these zones that have room."""
        node = {z: self.state.problem.zones[z].node for z in within}
        return self._subsets({z: self.room[z] for z in within}, node, count)

    def _subsets(
        self, room: Mapping[int, Size], node: Mapping[int, int], count: int
    ) -> list[tuple[int, ...]]:
        """Sets of `count` zones or sockets that hold the VM, given each one's room and a node."""
        state, (cores, kib) = self.state, self.need
        by_cores = sorted(room, key=lambda item: -room[item][0])
        by_memory = sorted(room, key=lambda item: -room[item][1])
        state.steps += 1
        if (
            count > min(len(room), self.variant.cores)
            or _total(room, by_cores[:count])[0] < cores
            or _total(room, by_memory[:count])[1] < kib
        ):
            return []
        if comb(len(room), count) <= _ALL_SUBSETS:
            sets = list(combinations(room, count))
        else:
            state.complete = False
            by_both = sorted(room, key=lambda i: -min(room[i][0] * kib, room[i][1] * cores))
            small = {i: room[i][0] < cores // count or room[i][1] < kib // count for i in room}
            far = state.problem.host.remoteness
            # Around each seed: first those that can hold an even share, the nearest first.
            orders = [
                sorted(by_both, key=lambda i: (small[i], far(node[seed], node[i])))
                for seed in list(room)[:_SEEDS]
            ]
            orders += [by_both, by_cores, by_memory]
            sets = list(dict.fromkeys(tuple(sorted(order[:count])) for order in orders))
        state.steps += len(sets) // 8
        totals = (_total(room, items) for items in sets)
        return [s for s, (c, k) in zip(sets, totals, strict=True) if c >= cores and k >= kib]

    def zone_sets(self, zones: tuple[int, ...]) -> Iterator[ZoneSet]:
        """The VM on these zones: with even cells if they might fit, then with any cells."""
        state, demand, memory_kib = self.state, self.demand, self.demand.memory_kib
        state.steps += 1
        on_node = grouped(zones, lambda z: state.problem.zones[z].node)
        count, price = len(on_node), state.cost_on(demand, self.variant, zones)
        page = next((p for p in demand.vm.pages if p * count <= memory_kib or not memory_kib), None)
        if price is None or page is None or not demand.vm.may_span(count):
            return
        if count < demand.vm.least_nodes:
            return
        cores = {node: _total(self.room, some)[0] for node, some in on_node.items()}
        unit, overhead = memory_unit(page, memory_kib), state.problem.free.per_vm_kib // count
        kib = {node: (state.memory_room(node, page) - overhead) // unit * unit for node in on_node}
        if sum(kib.values()) < memory_kib:
            return
        for extra, least in self._divisions(cores, kib, page):
            if all(c <= cores[node] and k <= kib[node] for node, (c, k) in least.items()):
                minimums = (NodeMinimum(n, tuple(on_node[n]), *size) for n, size in least.items())
                yield ZoneSet(price + extra, self.variant, zones, tuple(minimums), page)

    def _divisions(
        self, cores: Mapping[int, int], kib: Mapping[int, int], page: int
    ) -> Iterator[tuple[int, dict[int, Size]]]:
        """Ways to divide the VM among nodes with this room: a cost, and the least on each node."""
        demand, variant, count = self.demand, self.variant, len(cores)
        if demand.vm.fixed_cells:
            self.state.complete = False  # other ways to group the cells are not tried
            if sizes := chunk_sizes(demand.vm.fixed_cells, variant.shape, count):
                sizes = [(c, k if demand.memory_kib else 0) for c, k in sizes]
                nodes = list(cores)
                if len(set(sizes)) > 1:  # the largest cells go to the roomiest node
                    nodes.sort(key=lambda node: (cores[node], kib[node]))
                rank = sorted(range(count), key=sizes.__getitem__)
                yield 0, {nodes[rank.index(i)]: size for i, size in enumerate(sizes)}
            return
        unit = memory_unit(page, demand.memory_kib)
        even_kib = demand.memory_kib * (variant.cores // count) // variant.cores // unit * unit
        if not demand.vm.memory_nodes:
            even_kib = max(even_kib, page, MIN_CELL_KIB if _grows_later(demand) else unit)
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
