"""Dividing things up: whole-number arithmetic, and grouping."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import TypeVar

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


def ceil_div(amount: int, divisor: int) -> int:
    """The quotient, rounded up."""
    return -(-amount // divisor)


def split(amount: int, weights: Sequence[int], unit: int = 1) -> list[int]:
    """`amount` in proportion to `weights`, in whole units. The first part takes any odd rest."""
    if len(weights) == 1:
        return [amount]
    units, odd = divmod(amount, unit)
    total = sum(weights)
    parts = [units * weight // total for weight in weights]
    # Parts that would be empty get the spare units first, then the largest remainders.
    order = sorted(
        range(len(parts)),
        key=lambda i: (parts[i] > 0 or not weights[i], -(units * weights[i] % total)),
    )
    for i in order[: units - sum(parts)]:
        parts[i] += 1
    return [part * unit + (odd if i == 0 else 0) for i, part in enumerate(parts)]


def largest(most: int, fits: Callable[[int], bool]) -> int:
    """The largest number from 1 to `most` that fits, or 0, given that smaller ones fit too."""
    if most < 1 or fits(most):
        return max(most, 0)
    return bisect_left(range(1, most), True, key=lambda number: not fits(number))


def largest_near(guess: int, most: int, fits: Callable[[int], bool]) -> int:
    """Like `largest`, but with fewer tests where the answer is at or near the guess."""
    low, high, step = 0, most + 1, 1  # the largest number known to fit, and the least known not to
    number = min(max(guess, 1), most)
    while high - low > 1:
        if fits(number):
            low, number = number, number + step
        else:
            high, number = number, number - step
        step *= 3
        if not low < number < high:
            number = (low + high) // 2
    return low


def fewest_to_reach(amount: int, sizes: Iterable[float]) -> int:
    """How many of the largest sizes add up to the amount, or one more than there are."""
    return 1 + bisect_left(list(accumulate(sorted(sizes, reverse=True))), amount)


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """The items in a list for each key. Keys and items keep the order in which they came."""
    return lists_by_key((key(item), item) for item in items)


def lists_by_key(pairs: Iterable[tuple[_Key, _Item]]) -> dict[_Key, list[_Item]]:
    """Like `grouped`, for items that come as (key, item), perhaps under several keys."""
    groups: dict[_Key, list[_Item]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups
