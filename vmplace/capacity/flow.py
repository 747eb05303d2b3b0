"""Bins of cores or memory, from which a draw may take any mix of the bins that it names.

The search decides only which bins a VM uses. How much it has in each stays open: when a later
draw needs room, earlier ones are shifted along augmenting paths, as in a maximum flow.
"""

from collections import Counter
from collections.abc import Iterable, Sequence


class Draw:
    """An amount taken from some bins. The `flexible` part may still move between them."""

    __slots__ = ("fixed", "flexible", "unit")

    def __init__(self, unit: int) -> None:
        self.unit = unit
        self.fixed: dict[int, int] = {}
        self.flexible: dict[int, int] = {}

    def amount(self, place: int) -> int:
        """How much it has in one bin now."""
        return self.fixed.get(place, 0) + self.flexible.get(place, 0)

    def amounts(self) -> Counter[int]:
        """How much it has in each of its bins now."""
        return Counter({place: self.amount(place) for place in self.fixed | self.flexible})


class BinFlow:
    """What is left in each bin."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.room = list(sizes)  # free now
        self.claimable = list(sizes)  # free if every flexible amount moved out
        self.movable: list[list[Draw]] = [[] for _ in sizes]
        self.exact = True  # every refusal so far was certain
        self._units: Counter[int] = Counter()  # the number of flexible draws of each unit

    def take(self, amount: int, bins: Sequence[int], unit: int = 1) -> Draw | None:
        """Take `amount` from `bins`, in multiples of `unit` from each, if that can be done."""
        draw = Draw(unit)
        room, claimable = self.room, self.claimable
        if len(bins) == 1 and room[bins[0]] >= amount:
            draw.fixed[bins[0]] = amount
            room[bins[0]] -= amount
            claimable[bins[0]] -= amount
            return draw
        most = [claimable[b] - claimable[b] % unit for b in bins]
        slack = sum(most) - amount
        if slack < 0:
            return None
        # What the other bins cannot hold has to be in this one, whatever happens later.
        for place, size in zip(bins, most, strict=True):
            if size > slack:
                if not self._fill({place: 0}, size - slack, unit):
                    self._refuse(draw)
                    return None
                draw.fixed[place] = size - slack
                claimable[place] -= size - slack
                amount -= size - slack
        if amount:
            flexible = dict.fromkeys(bins, 0)
            if not self._fill(flexible, amount, unit):
                self._refuse(draw)
                return None
            draw.flexible = flexible
            self._units[unit] += 1
            for place in bins:
                self.movable[place].append(draw)
        return draw

    def take_all(self, needs: Iterable[tuple[int, Sequence[int], int]]) -> list[Draw] | None:
        """Make a draw for each amount, bins and unit: all of them, or none."""
        draws: list[Draw] = []
        for amount, bins, unit in needs:
            if (draw := self.take(amount, bins, unit)) is None:
                self.give_back(*draws)
                return None
            draws.append(draw)
        return draws

    def give_back(self, *draws: Draw) -> None:
        """Undo draws."""
        for draw in draws:
            if draw.flexible:
                self._units[draw.unit] -= 1
            for place, amount in draw.fixed.items():
                self.room[place] += amount
                self.claimable[place] += amount
            for place, amount in draw.flexible.items():
                self.room[place] += amount
                self.movable[place].remove(draw)

    def _refuse(self, draw: Draw) -> None:
        self.give_back(draw)
        if self.exact and (units := set(+self._units)):
            # Augmenting paths are complete only while everything moves in the same unit.
            self.exact = len(units if draw.unit == 1 else units | {draw.unit}) == 1

    def _fill(self, into: dict[int, int], amount: int, unit: int) -> bool:
        room = self.room
        while True:
            for place in into:
                got = min(amount, room[place] - room[place] % unit)
                into[place] += got
                room[place] -= got
                amount -= got
            if not amount:
                return True
            seen = set(into)
            if not any(self._vacate(place, amount, seen) for place in into):
                for place, got in into.items():
                    room[place] += got
                return False

    def _vacate(self, place: int, wanted: int, seen: set[int]) -> bool:
        """Move flexible amounts out of a bin until it has room for `wanted`. True if any moved."""
        room, moved = self.room, False
        for draw in self.movable[place]:
            flexible, unit = draw.flexible, draw.unit
            for other in flexible:
                short = wanted - room[place]
                if short <= 0 or not flexible[place]:
                    break
                if other in seen:
                    continue
                amount = min(flexible[place], short + -short % unit)
                if room[other] < amount:
                    seen.add(other)
                    self._vacate(other, amount, seen)
                amount = min(amount, flexible[place], room[other] - room[other] % unit)
                flexible[place] -= amount
                flexible[other] += amount
                room[place] += amount
                room[other] -= amount
                moved = moved or amount > 0
        return moved
