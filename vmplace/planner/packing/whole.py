"""Bin packing of VMs that each lie on one node, by filling one node after another.

What the nodes have beyond the VMs' needs is the *slack*. A node is closed only if the slack covers
what is left on it, so the tighter a list is, the fewer ways there are to fill a node. With 28 GiB
on each of two nodes and VMs of 19, 16, 12 and 9 GiB, there is no slack, and 19 can go only with 9.

The search starts again in other orders, as one bad start can cost more than many good ones. Effort
is counted in steps, and chance comes from a fixed seed, so results repeat.
"""

import random
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from vmplace.planner.packing.items import Amount, Item, holds, less, sizes, total

_FIRST_STEPS_PER_VM = 40  # of the first round
_GROWTH = 1.15  # of the steps, from one round to the next
_BITS = 72  # for each number of an amount


class Homes(NamedTuple):
    """The result of a search."""

    nodes: tuple[int, ...] | None  # one for each item, or None if no packing was found
    proven: bool = False  # that there is none


@lru_cache(maxsize=16)  # a plan asks again, to improve on its first arrangement
def pack_whole(rooms: tuple[Amount, ...], items: tuple[Item, ...], steps: int) -> Homes:
    """A node for each item, if a search of this many steps finds them."""
    if too_many(rooms, items):
        return Homes(None, proven=True)
    rng, size = random.Random(0), dict(zip(items, sizes(rooms, items), strict=True))
    nodes = sorted(range(len(rooms)), key=rooms.__getitem__)
    for turn in count():
        allowed = min(steps, int(_FIRST_STEPS_PER_VM * len(items) * _GROWTH**turn))
        noise = rng.random() / 2 if turn > 1 else 0
        kinds = sorted(size, key=lambda item: -size[item] * (1 - noise * rng.random()))
        order = rng.sample(nodes, len(nodes)) if turn % 3 == 2 else nodes
        # A thrifty round spreads the slack over the nodes, as the last ones need it most.
        thrift = rng.uniform(1, 3) if turn % 2 else None
        search = _Round(rooms, order, kinds, Counter(items), thrift)
        if search.run(allowed):
            return Homes(tuple(search.homes[item].pop() for item in items))
        if search.steps >= 0 and not thrift:
            return Homes(None, proven=True)
        if (steps := steps - allowed + search.steps - len(items)) <= 0:
            break
    return Homes(None)


def too_many(rooms: Sequence[Amount], items: Sequence[Item]) -> bool:
    """Whether the items need more than there is, or those of some size outnumber its places."""
    if items and not holds(total(rooms), total(item.need for item in items)):
        return True
    counts = Counter(item.need for item in items)
    for need in counts:
        places = (min(had // n for had, n in zip(room, need, strict=True) if n) for room in rooms)
        if sum(places) < sum(number for other, number in counts.items() if holds(other, need)):
            return True
    return False


def _joined(amount: Amount) -> int:
    """An amount as one integer, so that one subtraction serves for all its numbers."""
    return sum(number << _BITS * place for place, number in enumerate(amount))


class _Round:
    """One depth-first search, with the nodes and the kinds of item in a given order.

    Amounts are joined into integers. `(guard + a - b) & guard == guard` says that `a` holds `b`, as
    any number that falls below zero borrows its bit of `guard`.
    """

    def __init__(
        self,
        rooms: Sequence[Amount],
        nodes: Sequence[int],
        kinds: Sequence[Item],
        counts: Counter[Item],
        thrift: float | None,
    ) -> None:
        self.rooms, self.nodes, self.kinds, self.thrift = rooms, nodes, kinds, thrift
        self.guard = _joined((1 << _BITS - 1,) * len(rooms[0]))
        self.needs = [_joined(kind.need) for kind in kinds]
        self.waiting = [counts[kind] for kind in kinds]
        supply = total(rooms)
        self.slack = less(supply, total(item.need for item in counts.elements()))
        self.scarcest = min(
            range(len(supply)), key=lambda i: (self.slack[i] + 1) / (supply[i] + 1e-9)
        )
        self.suited = [  # for each node in turn, the kinds that may use it
            [k for k, kind in enumerate(kinds) if node in kind.nodes] for node in nodes
        ]
        alike = [(rooms[node], suited) for node, suited in zip(nodes, self.suited, strict=True)]
        self.equal_from = max((t + 1 for t, it in enumerate(alike) if it != alike[-1]), default=0)
        self.last_room = _joined(rooms[nodes[-1]])
        self.homes: dict[Item, list[int]] = {kind: [] for kind in kinds}
        self.dead_ends: set[tuple[int, ...]] = set()
        self.steps = 0

    def run(self, steps: int) -> bool:
        """Whether every item got a node. If steps are left, no way was passed over."""
        self.steps = steps
        return self._open(0, _joined(self.slack))

    def _open(self, turn: int, slack: int) -> bool:
        """Place the waiting items on the nodes from this turn on."""
        waiting = self.waiting
        if not any(waiting):
            return True
        if turn == len(self.nodes) or (state := (turn, *waiting)) in self.dead_ends:
            return False
        self.dead_ends.add(state)
        self.steps -= 1 + len(waiting) // 4
        kinds = [k for k in self.suited[turn] if waiting[k]]
        room = _joined(self.rooms[self.nodes[turn]])
        offered = sum(self.needs[k] * waiting[k] for k in kinds)
        return self._fill(turn, kinds, 0, room, offered, slack, self._share(turn, slack))

    def _share(self, turn: int, slack: int) -> int:
        """The part of the slack that a node may use."""
        if not self.thrift or (part := self.thrift / (len(self.nodes) - turn)) >= 1:
            return slack
        numbers = [slack >> _BITS * place & (1 << _BITS) - 1 for place in range(len(self.slack))]
        numbers[self.scarcest] = int(numbers[self.scarcest] * part)
        return _joined(tuple(numbers))

    def _fill(
        self,
        turn: int,
        kinds: list[int],
        start: int,
        room: int,
        offered: int,
        slack: int,
        share: int,
    ) -> bool:
        """Add items of the kinds from `start` on, which need `offered` in all, to a node."""
        guard, needs, waiting = self.guard, self.needs, self.waiting
        guarded = guard + room
        for place in range(start, len(kinds)):
            self.steps -= 1
            if self.steps < 0 or (guard + share + offered - room) & guard != guard:
                return False
            kind = kinds[place]
            need = needs[kind]
            if waiting[kind] and (guarded - need) & guard == guard:
                waiting[kind] -= 1
                if self._fill(turn, kinds, place, room - need, offered - need, slack, share):
                    self.homes[self.kinds[kind]].append(self.nodes[turn])
                    return True
                waiting[kind] += 1
                if turn >= self.equal_from and room == self.last_room:
                    return False  # the item must go to some node, and all that are left are equal
            offered -= need * waiting[kind]
        if (guard + share - room) & guard != guard:
            return False
        # No packing needs to leave room on a node for an item that it puts on a later one.
        if any(waiting[k] and (guarded - needs[k]) & guard == guard for k in kinds):
            return False
        return self._open(turn + 1, slack - room)
