"""The sets of zones that could hold a VM, in tiers of fewest sockets, then fewest zones."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from math import comb

from vmplace.planner.request.resolve import LEAST_KIB
from vmplace.planner.request.shape import chunk_sizes
from vmplace.planner.solver import cost
from vmplace.planner.solver.problem import Demand, Form
from vmplace.planner.solver.state import NodeMinimum, SearchState, ZoneSet, granule

_ALL_SUBSETS = 130  # up to this many, every subset is tried; past it, likely ones
_SEEDS = 12
_TIER_SITES = 150

Size = tuple[int, int]  # cores and KiB


def tiers(
    board: SearchState, demand: Demand, zones: Sequence[int], ceiling: Callable[[], int]
) -> Iterator[Iterator[ZoneSet]]:
    """The VM's sites among these zones, in tiers, as long as one could cost under the ceiling."""
    if demand.fewest.nodes == 1:
        yield _single_sites(board, demand, zones)
    yield from _spanning_tiers(board, demand, zones, ceiling)


def sites_like(board: SearchState, demand: Demand, site: ZoneSet) -> Iterator[ZoneSet]:
    """The VM's sites on just the zones of this one."""
    if len(site.zones) == 1:
        yield from (s for s in _single_sites(board, demand, site.zones) if s.form is site.form)
    elif all(board.zone_room[z] > 0 for z in site.zones):
        yield from _Spans(board, demand, site.form, site.zones).sites(site.zones)


def _single_sites(board: SearchState, demand: Demand, zones: Sequence[int]) -> Iterator[ZoneSet]:
    problem = board.problem
    page = demand.pages[0]
    memory_kib = max(page, LEAST_KIB) if demand.open_memory else demand.memory_kib
    needed = memory_kib + problem.stock.per_vm_kib
    for form in demand.forms:
        cores, allowed = form.cores + demand.helper, form.region.zones
        for z in zones:
            if board.zone_room[z] >= cores and z in allowed:
                node = problem.zones[z].node
                if board.memory_room(node, page) >= needed:
                    price = _price(board, demand, form, (z,), (node,))
                    if price is not None:
                        yield ZoneSet(
                            price,
                            form,
                            (z,),
                            (NodeMinimum(node, (z,), form.cores, memory_kib),),
                            page,
                        )


def _spanning_tiers(
    board: SearchState, demand: Demand, zones: Sequence[int], ceiling: Callable[[], int]
) -> Iterator[Iterator[ZoneSet]]:
    base = demand.floor - demand.floor % cost.FAR
    whole_nodes = board.problem.whole_nodes

    def worthwhile(sockets: int, count: int) -> bool:
        nodes = count if whole_nodes else 1
        return (
            nodes <= demand.max_nodes
            and base + sockets * cost.SOCKET + nodes * cost.NODE < ceiling()
        )

    if not worthwhile(1, 2):
        return
    spans = [_Spans(board, demand, form, zones) for form in demand.forms]
    for sockets in range(1, max((len(span.by_socket) for span in spans), default=0) + 1):
        if not worthwhile(sockets, max(sockets, 2)):
            return
        choices = [(span, within) for span in spans for within in span.socket_sets(sockets)]
        most = max((min(len(within), span.form.cores) for span, within in choices), default=0)
        for count in range(max(sockets, 2), most + 1):
            if not worthwhile(sockets, count):
                break
            yield _tier(board, choices, sockets, count)


def _tier(
    board: SearchState, choices: list[tuple["_Spans", list[int]]], sockets: int, count: int
) -> Iterator[ZoneSet]:
    made = 0
    for span, within in choices:
        if made > _TIER_SITES:
            board.complete = False
            return
        for chosen in span.zone_sets(within, count):
            if len({board.problem.zones[z].socket for z in chosen}) == sockets:
                made += 1
                yield from span.sites(tuple(sorted(chosen)))


class _Spans:
    """The ways in which one form of a VM can span the zones that have room."""

    def __init__(
        self, board: SearchState, demand: Demand, form: Form, zones: Sequence[int]
    ) -> None:
        self.board, self.demand, self.form = board, demand, form
        problem, firm = board.problem, board.cores.firm
        self.need = form.cores + demand.helper, demand.memory_kib + problem.stock.per_vm_kib
        self.room: dict[int, Size] = {}
        self.by_socket: dict[int, list[int]] = defaultdict(list)
        for z in zones:
            if board.zone_room[z] > 0 and z in form.region.zones:
                zone = problem.zones[z]
                cores = min(board.zone_room[z], sum(firm[b] for b in form.region.zones[z]))
                self.room[z] = cores, max(board.memory_room(zone.node, p) for p in demand.pages)
                self.by_socket[zone.socket].append(z)
        board.steps += len(self.room) // 4

    def socket_sets(self, count: int) -> list[list[int]]:
        """The zones of each set of `count` sockets that has room."""
        room = {socket: _total(self.room, zones) for socket, zones in self.by_socket.items()}
        node = {s: self.board.problem.zones[zs[0]].node for s, zs in self.by_socket.items()}
        chosen = self._covers(room, node, count)
        return [[z for socket in sockets for z in self.by_socket[socket]] for sockets in chosen]

    def zone_sets(self, within: Sequence[int], count: int) -> list[tuple[int, ...]]:
        """Sets of `count` zones that have room."""
        node = {z: self.board.problem.zones[z].node for z in within}
        return self._covers({z: self.room[z] for z in within}, node, count)

    def _covers(
        self, room: Mapping[int, Size], node: Mapping[int, int], count: int
    ) -> list[tuple[int, ...]]:
        cores, kib = self.need
        by_cores = sorted(room, key=lambda item: -room[item][0])
        by_memory = sorted(room, key=lambda item: -room[item][1])
        self.board.steps += 1
        if (
            count > min(len(room), self.form.cores)
            or _total(room, by_cores[:count])[0] < cores
            or _total(room, by_memory[:count])[1] < kib
        ):
            return []
        if comb(len(room), count) <= _ALL_SUBSETS:
            sets = list(combinations(room, count))
        else:
            self.board.complete = False
            by_both = sorted(room, key=lambda i: -min(room[i][0] * kib, room[i][1] * cores))
            ranks = [self._around(seed, by_both, room, node, count) for seed in list(room)[:_SEEDS]]
            ranks += [by_both, by_cores, by_memory]
            sets = list(dict.fromkeys(tuple(sorted(rank[:count])) for rank in ranks))
        self.board.steps += len(sets) // 8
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
        host, (cores, kib) = self.board.problem.host, self.need
        return sorted(
            items,
            key=lambda i: (
                room[i][0] < cores // count or room[i][1] < kib // count,
                host.remoteness(node[seed], node[i]),
            ),
        )

    def sites(self, zones: tuple[int, ...]) -> Iterator[ZoneSet]:
        """The VM on these zones: with even cells if they might fit, then with any cells."""
        board, demand, form = self.board, self.demand, self.form
        board.steps += 1
        on: dict[int, tuple[int, ...]] = defaultdict(tuple)
        for z in zones:
            on[board.problem.zones[z].node] += (z,)
        count = len(on)
        price = _price(board, demand, form, zones, tuple(on))
        page = next((p for p in demand.pages if p * count <= demand.memory_kib), None)
        page = demand.pages[0] if not demand.memory_kib else page
        if price is None or page is None or count > demand.max_nodes:
            return
        cores = {node: _total(self.room, zs)[0] for node, zs in on.items()}
        unit = granule(page, demand.memory_kib)
        overhead = board.problem.stock.per_vm_kib // count
        kib = {node: (board.memory_room(node, page) - overhead) // unit * unit for node in on}
        if sum(kib.values()) < demand.memory_kib:
            return
        for extra, least in self._divisions(cores, kib, page):
            if all(c <= cores[node] and k <= kib[node] for node, (c, k) in least.items()):
                stakes = tuple(NodeMinimum(node, on[node], *size) for node, size in least.items())
                yield ZoneSet(price + extra, form, zones, stakes, page)

    def _divisions(
        self, cores: Mapping[int, int], kib: Mapping[int, int], page: int
    ) -> Iterator[tuple[int, dict[int, Size]]]:
        """An added cost, and the least that the VM then has on each node."""
        demand, form, count = self.demand, self.form, len(cores)
        if demand.cells:
            self.board.complete = False  # other ways to group the cells are not tried
            if sizes := chunk_sizes(demand.cells, form.shape, count):
                sizes = [(c, k if demand.memory_kib else 0) for c, k in sizes]
                nodes = sorted(
                    cores, key=lambda n: (cores[n], kib[n]) if len(set(sizes)) > 1 else ()
                )
                rank = sorted(range(count), key=sizes.__getitem__)
                yield 0, {nodes[rank.index(i)]: size for i, size in enumerate(sizes)}
            return
        unit = granule(page, demand.memory_kib)
        even_kib = demand.memory_kib * (form.cores // count) // form.cores // unit * unit
        if demand.memory_kib or demand.open_memory:
            even_kib = max(even_kib, page, LEAST_KIB if demand.open_memory else unit)
        even = form.cores // count, even_kib
        least = (1, min(even_kib, max(unit, LEAST_KIB))) if count > 1 else even
        if least == even or not self.board.rough:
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
    board: SearchState, demand: Demand, form: Form, zones: tuple[int, ...], nodes: tuple[int, ...]
) -> int | None:
    """The cost of a site but for evenness and L3 groups, or None if the VM may not be there."""
    problem = board.problem
    if demand.groups and not board.admits(demand, zones):
        return None
    if zones not in problem.prices:
        sockets = {problem.zones[z].socket for z in zones}
        far = cost.distances(problem.host, nodes)
        problem.prices[zones] = (
            cost.SOCKET * len(sockets) + cost.NODE * len(nodes) + cost.DISTANCE * far
        )
    price = problem.prices[zones] + form.penalty
    if demand.anchors:
        sockets = {problem.zones[z].socket for z in zones}
        steps = cost.farness(problem.host, demand.anchors, nodes, sockets, demand.fewest)
        return None if steps is None else price + cost.FAR * steps
    return price
