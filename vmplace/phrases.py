"""Counts and lists in words, for messages and reports."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from vmplace.idset import format_ids

T = TypeVar("T")

_MOST_RANGES = 12
SEE_FULL = "(see --full)"
_whole_lists = False


@contextmanager
def whole_lists() -> Iterator[None]:
    """While this lasts, no list in any message is cut short. It changes wording only."""
    global _whole_lists
    _whole_lists = True
    try:
        yield
    finally:
        _whole_lists = False


def in_full() -> bool:
    """Whether the user has asked for every detail, with --full."""
    return _whole_lists


def abridged(items: Sequence[T], most: int) -> tuple[Sequence[T], int]:
    """The items to show, and the number of the others."""
    shown = items if _whole_lists else items[:most]
    return shown, len(items) - len(shown)


def count_of(number: int, noun: str) -> str:
    """`1 core`, `2 cores`."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def listed(phrases: Sequence[str], between: str = ", ", most: int = 3) -> str:
    """The first few phrases, and the number of the others."""
    shown, more = abridged(phrases, most)
    return between.join([*shown, f"and {more} more {SEE_FULL}"] if more else shown)


def named(noun: str, ids: Iterable[int]) -> str:
    """`CPU 3`, `CPUs 0-3,8`."""
    text = format_ids(ids)
    ranges, more = abridged(text.split(","), _MOST_RANGES)
    shown = ",".join([*ranges, f"... {SEE_FULL}"]) if more else text
    return f"{noun} {shown}" if text.isdigit() else f"{noun}s {shown}"


def some_names(names: Sequence[str], most: int = 20) -> str:
    """The `name_list` of the first few names, and the number of the others."""
    shown, more = abridged(names, most)
    return name_list(shown) + (f" and {more} more {SEE_FULL}" if more else "")


def name_list(names: Iterable[str]) -> str:
    """Names with their numbers folded into ranges, as in `db, web[1-6,9]`."""
    numbers: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for name in names:
        stem = name.rstrip("0123456789")
        digits = name[len(stem) :]
        numbered = digits == "0" or digits[:1] not in ("", "0")
        numbers[stem if numbered else name, numbered].extend([int(digits)] if numbered else [])
    return ", ".join(
        f"{stem}[{_numbers(found)}]"
        if len(found) > 2
        else ", ".join(f"{stem}{number}" for number in found) or stem
        for (stem, _), found in numbers.items()
    )


def _numbers(numbers: list[int]) -> str:
    """Ranges, or `1,9,...,217` for VMs that were dealt out in turn."""
    first, second, *rest = sorted(numbers)
    step = second - first
    if step > 1 and len(rest) > 2 and rest == list(range(second + step, rest[-1] + 1, step)):
        return f"{first},{second},...,{rest[-1]}"
    return format_ids(numbers)
