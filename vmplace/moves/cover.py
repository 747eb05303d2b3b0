"""The fewest VMs to move so that no conflict is left: a smallest cover of the conflicts."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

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
        moving |= _Search(tangle, rank, _greedy(tangle, rank)).best()
    return moving


def _by_vm(conflicts: Sequence[Conflict]) -> dict[str, list[int]]:
    """The numbers of each VM's conflicts."""
    numbers = defaultdict(list)
    for number, conflict in enumerate(conflicts):
        for name in conflict.weights:
            numbers[name].append(number)
    return numbers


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


def _greedy(conflicts: Sequence[Conflict], rank: Mapping[str, int]) -> set[str]:
    """Again and again, let the VM with the fewest open conflicts stay, and move what it shuts out.

    That gives a smallest cover wherever overlaps form chains or trees, as pins that slip do.
    """
    by_vm = _by_vm(conflicts)
    room = [conflict.room for conflict in conflicts]
    excess = [conflict.excess for conflict in conflicts]
    crowding = [len(c.weights) / max(c.room, 1) for c in conflicts]
    by_weight = [sorted(c.weights, key=c.weights.__getitem__) for c in conflicts]
    undecided, moving = set(by_vm), set()

    def entry(name: str) -> tuple[int, float, int, str]:
        shares = [conflicts[n].weights[name] * crowding[n] for n in by_vm[name] if excess[n] > 0]
        return len(shares), sum(shares), -rank[name], name

    def move_too_heavy(number: int) -> None:
        names, weights = by_weight[number], conflicts[number].weights
        while names and weights[names[-1]] > room[number]:
            if (name := names.pop()) in undecided:
                move(name)

    def move(name: str) -> None:
        undecided.remove(name)
        moving.add(name)
        for number in by_vm[name]:
            was_open = excess[number] > 0
            excess[number] -= conflicts[number].weights[name]
            if was_open and excess[number] <= 0:
                for other in undecided.intersection(conflicts[number].weights):
                    heapq.heappush(queue, entry(other))

    queue = sorted(map(entry, by_vm))
    for number in range(len(conflicts)):
        move_too_heavy(number)
    while queue:
        if (name := heapq.heappop(queue)[-1]) in undecided:
            undecided.remove(name)
            for number in by_vm[name]:
                room[number] -= conflicts[number].weights[name]
                move_too_heavy(number)
    return moving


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
    left = []
    for conflict in conflicts:
        if name not in conflict.weights:
            left.append(conflict)
        elif (excess := conflict.excess - moves * conflict.weights[name]) > 0:
            left.append(Conflict({n: w for n, w in conflict.weights.items() if n != name}, excess))
    return left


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
