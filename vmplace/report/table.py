"""Plain-text tables."""

import sys
from collections.abc import Collection, Iterable, Sequence
from itertools import zip_longest

from vmplace.report.wrapping import terminal_width, wrapped

_GAP = "  "
_NARROWEST = 4


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[int] = ()
) -> str:
    """Rows under a header, in aligned columns. `right` holds the columns that align right.

    On a terminal that is too narrow for the table, the cells of its widest columns wrap.
    """
    lines: list[Sequence[str]] = [header, *([str(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    if (room := terminal_width(sys.stdout)) and len(_GAP.join(" " * n for n in widths)) > room:
        widths = _narrowed(widths, room - len(_GAP) * (len(widths) - 1))
        cells = (map(wrapped, line, widths) for line in lines)
        lines = [line for row in cells for line in zip_longest(*row, fillvalue="")]
    return "\n".join(
        _GAP.join(
            text.rjust(width) if i in right else text.ljust(width)
            for i, (text, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )


def _narrowed(widths: Sequence[int], room: int) -> list[int]:
    """The widths, with the largest cut to one size that lets them all fit."""
    fitting = (n for n in range(room, _NARROWEST, -1) if sum(min(w, n) for w in widths) <= room)
    most = next(fitting, _NARROWEST)
    return [max(1, min(width, most)) for width in widths]
