"""The fewest VMs to move so that no conflict is left: a smallest cover of the conflicts."""

import heapq
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from vmplace.arithmetic import lists_by_key

_MOST_SEARCHED = 64  # VMs in one tangle of conflicts; a larger one keeps the greedy answer
_STEPS_PER_VM = 60


@dataclass(frozen=True)
class Conflict:
    """VMs that cannot all stay: the weights of those that move must add up to `excess`.

    For an overfull node, the weights are the KiB of each VM and `excess` is the KiB too many.
    """

    weights: Mapping[str, int]
    excess: int

    @staticmethod
    def over_one(names: Collection[str]) -> "Conflict":
        """The conflict over something that only one of these VMs can have, such as a core."""
        return Conflict(dict.fromkeys(names, 1), len(names) - 1)

    def among(self, names: Collection[str]) -> "Conflict":
        """The conflict where only these VMs can move."""
        return Conflict({n: w for n, w in self.weights.items() if n in names}, self.excess)

    def without(self, names: Collection[str], moved: bool = True) -> "Conflict":
        """What is left of the conflict once these VMs have moved, or are known to stay."""
        rest = {name: weight for name, weight in self.weights.items() if name not in names}
        relief = sum(self.weights.values()) - sum(rest.values())
        return Conflict(rest, self.excess - moved * relief)

    @property
    def room(self) -> int:
        """The weight that may stay."""
        return max(sum(self.weights.values()) - self.excess, 0)


def cover(conflicts: Iterable[Conflict], rank: Mapping[str, int]) -> set[str]:
    """A smallest set of VMs whose moves end every conflict. Of equals, the lowest in `rank` move.

    Where even all of a conflict's VMs are not enough, all of them move.
    """
    real = (conflict for conflict in conflicts if conflict.excess > 0 and conflict.weights)
    distinct = {(frozenset(c.weights.items()), c.excess): c for c in real}
    moving: set[str] = set()
    for tangle in _tangles(list(distinct.values())):
        moving |= _Search(tangle, rank, _Greedy(tangle, rank).cover()).best()
    return moving


def _by_vm(conflicts: Sequence[Conflict]) -> dict[str, list[int]]:
    """The numbers of each VM's conflicts."""
    return lists_by_key((name, number) for number, c in enumerate(conflicts) for name in c.weights)


def _tangles(conflicts: Sequence[Conflict]) -> Iterator[list[Conflict]]:
    """The conflicts in sets that have no VM in common, so that each can be covered alone."""
    by_vm, seen = _by_vm(conflicts), set()
    for first in range(len(conflicts)):
        if first in seen:
            continue
        tangle = [first]
        seen.add(first)
        for number in tangle:
            for name in sorted(conflicts[number].weights):
                joining = [other for other in by_vm.pop(name, ()) if other not in seen]
                seen.update(joining)
                tangle += joining
        yield [conflicts[number] for number in tangle]


class _Greedy:
    """Lets the VM with the fewest open conflicts stay, moves those that it shuts out, and repeats.

    That gives a smallest cover wherever overlaps form chains or trees, as pins that slip do.
    """

    def __init__(self, conflicts: Sequence[Conflict], rank: Mapping[str, int]) -> None:
        self.conflicts, self.rank, self.by_vm = conflicts, rank, _by_vm(conflicts)
        self.room = [conflict.room for conflict in conflicts]
        self.excess = [conflict.excess for conflict in conflicts]
        self.crowding = [len(c.weights) / max(c.room, 1) for c in conflicts]
        self.by_weight = [sorted(c.weights, key=c.weights.__getitem__) for c in conflicts]
        self.undecided, self.moving = set(self.by_vm), set[str]()
        self.queue = sorted(map(self._priority, self.by_vm))

    def cover(self) -> set[str]:
        """The VMs that move."""
        for number in range(len(self.conflicts)):
            self._move_too_heavy(number)
        while self.queue:
            if (name := heapq.heappop(self.queue)[-1]) in self.undecided:
                self.undecided.remove(name)
                for number in self.by_vm[name]:
                    self.room[number] -= self.conflicts[number].weights[name]
                    self._move_too_heavy(number)
        return self.moving

    def _priority(self, name: str) -> tuple[int, float, int, str]:
        still_open = [number for number in self.by_vm[name] if self.excess[number] > 0]
        weight = sum(self.conflicts[n].weights[name] * self.crowding[n] for n in still_open)
        return len(still_open), weight, -self.rank[name], name

    def _move_too_heavy(self, number: int) -> None:
        names, weights = self.by_weight[number], self.conflicts[number].weights
        while names and weights[names[-1]] > self.room[number]:
            if (name := names.pop()) in self.undecided:
                self._move(name)

    def _move(self, name: str) -> None:
        self.undecided.remove(name)
        self.moving.add(name)
        for number in self.by_vm[name]:
            weights = self.conflicts[number].weights
            if 0 < self.excess[number] <= weights[name]:
                self.excess[number] = 0
                for other in self.undecided.intersection(weights):
                    heapq.heappush(self.queue, self._priority(other))
            else:
                self.excess[number] -= weights[name]


class _Search:
    """Branch and bound for a cover that is smaller than a known one, or as small and cheaper."""

    def __init__(self, conflicts: Sequence[Conflict], rank: Mapping[str, int], known: set[str]):
        self.rank, self.known = rank, known
        self.conflicts = [
            Conflict(dict(sorted(c.weights.items(), key=lambda w: (-w[1], rank[w[0]]))), c.excess)
            for c in conflicts
        ]
        vms = len(_by_vm(conflicts))
        self.steps = _STEPS_PER_VM * vms if vms <= _MOST_SEARCHED else 0

    def best(self) -> set[str]:
        """The best cover that was found."""
        self._branch(self.conflicts, set())
        return self.known

    def _cost(self, moving: set[str]) -> tuple[int, int]:
        return len(moving), sum(self.rank[name] for name in moving)

    def _branch(self, conflicts: Sequence[Conflict], moving: set[str]) -> None:
        self.steps -= 1 + len(conflicts) // 2
        if self.steps < 0:
            return
        count, ranks = self._cost(moving)
        more = _fewest_more(conflicts)
        if more is None or (count + more, ranks) >= self._cost(self.known):
            return
        if not conflicts:
            self.known = moving
            return
        name = next(iter(min(conflicts, key=lambda conflict: conflict.room).weights))
        self._branch(_without(conflicts, name, moves=True), moving | {name})
        self._branch(_without(conflicts, name, moves=False), moving)


def _without(conflicts: Sequence[Conflict], name: str, moves: bool) -> list[Conflict]:
    """The conflicts that are still open once it is decided whether this VM moves."""
    left = (c.without([name], moves) if name in c.weights else c for c in conflicts)
    return [conflict for conflict in left if conflict.excess > 0]


def _fewest_more(conflicts: Sequence[Conflict]) -> int | None:
    """A lower bound, from conflicts with no VM in common. None if one of them cannot be ended."""
    count, counted = 0, set[str]()
    for conflict in conflicts:
        if sum(conflict.weights.values()) < conflict.excess:
            return None
        if counted.isdisjoint(conflict.weights):
            counted.update(conflict.weights)
            excess = conflict.excess
            for weight in conflict.weights.values():  # the heaviest come first
                count += excess > 0
                excess -= weight
    return count
