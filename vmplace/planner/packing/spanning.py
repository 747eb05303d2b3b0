"""Packing in which some VMs span nodes, to use what no VM could use on one node.

A node may be left with memory but hardly a core, and another with cores but hardly any memory. A VM
that takes from both saves both. Each try places the VMs greedily, and more of them span from one
try to the next.
"""

import random
from collections.abc import Iterable, Sequence
from functools import lru_cache

from vmplace.arithmetic import ceil_div
from vmplace.planner.packing.items import (
    CORE_TIME,
    CORES,
    KIB,
    PLAIN_KIB,
    TIME,
    Amount,
    Item,
    Shares,
    holds,
    less,
    sizes,
    total,
)

_STEPS_PER_NODE = 6  # what a look at one node for one item counts as
_ORDERLY_TURNS = 8  # after these, every other try scatters the shared VMs


@lru_cache(maxsize=16)
def pack_spanning(
    rooms: tuple[Amount, ...], items: tuple[Item, ...], fixed: tuple[int, ...], steps: int
) -> tuple[Shares, ...] | None:
    """The nodes of each item, if a search of this many steps finds them.

    `fixed` has a node for each item that cannot span, in a packing of only those.
    """
    rng, size = random.Random(0), sizes(rooms, items)
    rigid = [i for i, item in enumerate(items) if item.most_nodes == 1]
    flexible = [i for i, item in enumerate(items) if item.most_nodes > 1]
    for turn in range(1 + steps // (_STEPS_PER_NODE * len(items) * len(rooms) + 100)):
        attempt = _Attempt(rooms, items, rng, scatter=turn > _ORDERLY_TURNS and turn % 2 == 1)
        noise = rng.random() if turn else 0
        order = sorted(range(len(items)), key=lambda i: -size[i] * (1 - noise * rng.random()))
        if not all(attempt.on_one_node(i) for i in order if i in rigid):
            attempt = _Attempt(rooms, items, rng)
            for i, node in zip(rigid, fixed, strict=True):
                attempt.take(i, {node: items[i].need})
        order = [i for i in order if i in flexible]
        # Floating vCPUs use any memory beside one free core, so their VMs mostly go last.
        order.sort(key=lambda i: bool(items[i].need[CORES]) == (turn % 4 == 3))
        whole = int(len(order) * (1 - rng.random() * min(turn / 6, 1)))
        rest = [i for i in order[:whole] if not attempt.on_one_node(i)] + order[whole:]
        if all(map(attempt.on_any_nodes, rest)):
            return tuple(attempt.shares[i] for i in range(len(items)))
    return None


class _Attempt:
    """What is left on the nodes during one try."""

    def __init__(
        self,
        rooms: Sequence[Amount],
        items: Sequence[Item],
        rng: random.Random,
        scatter: bool = False,
    ) -> None:
        """With `scatter`, shared VMs take any node, as their best fits can strand its cores."""
        self.rooms, self.items, self.rng, self.scatter = list(rooms), items, rng, scatter
        self.shares: dict[int, Shares] = {}
        self.waiting = total(item.need for item in items)
        supply = total(rooms)
        self.per_kib, self.per_time = 1 / (supply[KIB] or 1), 1 / (supply[TIME] or 1)
        self.balance = rng.choice(
            (0, 1, 4)
        )  # how much it counts that cores and memory end together

    def take(self, i: int, parts: dict[int, Amount]) -> None:
        """Place an item, with these parts on these nodes."""
        for node, part in parts.items():
            self.rooms[node] = less(self.rooms[node], part)
        self.waiting = less(self.waiting, self.items[i].need)
        self.shares[i] = {node: part[KIB] for node, part in parts.items()}

    def on_one_node(self, i: int) -> bool:
        """Place an item whole where it fits best, and return whether any node holds it."""
        need, rooms = self.items[i].need, self.rooms
        tilt = need[KIB] * self.per_kib - need[TIME] * self.per_time

        def misfit(node: int) -> float:
            kib, time = rooms[node][KIB] * self.per_kib, rooms[node][TIME] * self.per_time
            return (kib + time) / 8 + self.balance * (abs(kib - time - tilt) - abs(kib - time))

        if nodes := [node for node in self.items[i].nodes if holds(rooms[node], need)]:
            by_chance = self.scatter and not need[CORES]
            self.take(i, {self.rng.choice(nodes) if by_chance else min(nodes, key=misfit): need})
        return bool(nodes)

    def on_any_nodes(self, i: int) -> bool:
        """Place an item on the poorest node that helps, with richer ones for what that lacks.

        A node is poor if it has little memory for each of its cores.
        """
        item, rooms = self.items[i], self.rooms
        owns = bool(item.need[CORES])
        # A VM that owns no core gains nothing from poor nodes, so it takes as few as it can.
        few = not owns and item.most_nodes > 2
        if few and self.on_one_node(i):
            return True
        least = _part(item, item.least_pages, owns, item.most_nodes)
        pages = self._pages(item, (n for n in item.nodes if holds(rooms[n], least)), 2)
        poorest_first = sorted(pages, key=lambda n: pages[n] / (rooms[n][CORES] if owns else 1))
        for start in reversed(poorest_first) if few else poorest_first:
            nodes = self._enough(item, start, poorest_first, pages)
            parts = nodes and self._divide(item, nodes)
            if parts and all(holds(rooms[node], part) for node, part in parts.items()):
                self.take(i, parts)
                return True
        return self.on_one_node(i)

    def _pages(self, item: Item, nodes: Iterable[int], count: int) -> dict[int, int]:
        """The pages that each node has for an item on `count` nodes."""
        memory, own_kib = PLAIN_KIB if item.need[PLAIN_KIB] else KIB, ceil_div(item.own_kib, count)
        return {node: (self.rooms[node][memory] - own_kib) // item.page_kib for node in nodes}

    def _cores(self, nodes: Iterable[int]) -> int:
        return sum(self.rooms[node][CORES] for node in nodes)

    def _enough(
        self, item: Item, start: int, poorest_first: list[int], pages: dict[int, int]
    ) -> list[int]:
        """Nodes that hold an item together, from poor to rich. Empty if it may not have so many."""
        nodes, others = [start], [node for node in poorest_first if node != start]
        while True:
            lacking = item.pages - sum(pages[node] for node in nodes)
            cores = item.need[CORES] - self._cores(nodes)
            if lacking <= 0 and cores <= 0:
                return sorted(nodes, key=poorest_first.index)
            if not others or len(nodes) == item.most_nodes:
                return []
            if enough := [n for n in others if pages[n] >= lacking and self._cores([n]) >= cores]:
                nodes.append(enough[-1 if lacking > 0 else 0])
            else:
                nodes.append(max(others, key=pages.__getitem__) if lacking > 0 else others[0])
            others.remove(nodes[-1])

    def _divide(self, item: Item, nodes: list[int]) -> dict[int, Amount]:
        """An item's parts. Poor nodes give the memory that they can spare, and rich ones more."""
        if len(nodes) == 1:
            return {nodes[0]: item.need}
        usable = (node for node, room in enumerate(self.rooms) if room[KIB] > item.own_kib)
        spare = self._cores(usable) - self.waiting[CORES]  # the cores that may stay unused
        pages = self._pages(item, nodes, len(nodes))
        cores = self._divide_cores(item, pages)
        given = dict.fromkeys(nodes, item.least_pages)
        rest = item.pages - sum(given.values())
        for sparing in (True, False):
            for node in nodes if sparing else reversed(nodes):
                had = self._cores([node])
                still_needed = max(had - cores[node] - spare, 0) if sparing and cores[node] else 0
                most = pages[node] - pages[node] * still_needed // (had or 1)
                more = max(min(rest, most - given[node]), 0)
                given[node], rest = given[node] + more, rest - more
        return {} if rest else {n: _part(item, given[n], cores[n], len(nodes)) for n in nodes}

    def _divide_cores(self, item: Item, pages: dict[int, int]) -> dict[int, int]:
        """A core from each node, and more from rich nodes while their share of memory is needed."""
        if not item.need[CORES]:
            return dict.fromkeys(pages, 0)
        had = {node: self._cores([node]) for node in pages}
        cores = dict.fromkeys(pages, 1)
        for left in range(item.need[CORES] - len(pages), 0, -1):
            poor, *_, rich = 2 * [node for node in pages if cores[node] < had[node]]
            with_poor = sum(pages[n] * (cores[n] + left * (n == poor)) / had[n] for n in pages)
            cores[poor if with_poor >= item.pages else rich] += 1
        return cores


def _part(item: Item, pages: int, cores: int, count: int) -> Amount:
    """What an item takes of one of `count` nodes."""
    kib = pages * item.page_kib + ceil_div(item.own_kib, count)
    time = cores * CORE_TIME or ceil_div(item.need[TIME], count)
    return kib, item.need[PLAIN_KIB] and kib, cores, time, *item.need[TIME + 1 :]
