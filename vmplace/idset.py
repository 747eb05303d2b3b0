"""Sets of CPU or node ids, in the list syntax of libvirt and the kernel."""

import re
from collections.abc import Iterable

from vmplace.errors import BadValueError, PastLimitError
from vmplace.limits import MAX_CPUS

IdSet = frozenset[int]
EMPTY: IdSet = frozenset()

_PART = re.compile(r"\^\s*([0-9]{1,9})|([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?")
_HINT = "write ids and ascending ranges with commas between them, such as 0-3,8,^2"


def parse_ids(text: str) -> IdSet:
    """Read `0-3,8,^2` from left to right, as libvirt does. Blank text is the empty set."""
    ids: set[int] = set()
    listed = 0
    for part in filter(None, map(str.strip, text.split(","))):
        match = _PART.fullmatch(part)
        if not match:
            raise BadValueError(f'"{part[:40]}" is not an id or a range of ids', _HINT)
        excluded, start, end = match.groups()
        first, last = int(excluded or start), int(excluded or end or start)
        if first > last:
            raise BadValueError(f'the range "{part}" runs backwards', _HINT)
        if last >= MAX_CPUS:
            raise PastLimitError(
                f"id {last} is past the limit", f"ids run from 0 to {MAX_CPUS - 1}"
            )
        listed += last - first + 1
        if listed > 4 * MAX_CPUS:
            raise PastLimitError("a list names the same ids over and over", "name each id once")
        if excluded:
            ids.discard(first)
        else:
            ids.update(range(first, last + 1))
    return frozenset(ids)


def ids_of_mask(mask: int) -> IdSet:
    """The positions of the set bits."""
    runs = re.finditer("1+", f"{mask:b}"[::-1])
    return frozenset(i for run in runs for i in range(*run.span()))


def format_ids(ids: Iterable[int]) -> str:
    """Write ids as `0-3,8`, which both libvirt and the kernel read."""
    runs: list[list[int]] = []
    for i in sorted(set(ids)):
        if runs and runs[-1][1] == i - 1:
            runs[-1][1] = i
        else:
            runs.append([i, i])
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in runs)


def kernel_mask(cpus: IdSet) -> str:
    """CPUs as the kernel's hexadecimal mask, with a comma after every 32 bits."""
    mask = sum(1 << cpu for cpu in cpus)
    words = reversed(range(0, max(cpus) + 1, 32))
    return ",".join(f"{mask >> shift & 0xFFFFFFFF:08x}" for shift in words)
