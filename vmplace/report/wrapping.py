"""Fitting text to the terminal. Output that goes to a pipe or a file keeps its long lines."""

import os
import re
import textwrap
from typing import TextIO

from click import unstyle

_LEAST_WIDTH = 60
_GLUE = "\0"  # stands for a space at which no line may end
_HANGING = re.compile(r" *(- |[a-z]+: +)?")


def terminal_width(stream: TextIO | None) -> int | None:
    """The columns of the terminal that a stream goes to, or None if it goes elsewhere."""
    if not (stream and stream.isatty()):
        return None
    return max(os.get_terminal_size(stream.fileno()).columns or 80, _LEAST_WIDTH)


def fitted(text: str, width: int | None) -> str:
    """The text with its long lines wrapped, each under its own label or indent."""
    if width is None:
        return text
    return "\n".join(part for line in text.split("\n") for part in _fitted(line, width))


def _fitted(line: str, width: int) -> list[str]:
    plain = unstyle(line)
    if len(plain) <= width:
        return [line]
    hanging = _HANGING.match(plain)
    return wrapped(line, width, " " * min(hanging.end() if hanging else 0, width // 4) or "  ")


def wrapped(text: str, width: int, indent: str = "") -> list[str]:
    """The lines of a paragraph or a table's cell. All but the first start with `indent`.

    A command in backticks stays on one line, however long, so that it can be copied.
    """
    glued = re.sub("`[^`]+`", lambda command: command[0].replace(" ", _GLUE), text)
    room = width - len(indent)
    # A list of CPUs or a path that is longer than a line is cut after a comma or a slash.
    pieces = re.compile(rf".{{1,{room}}}(?:$|(?<=[,/]))|.{{{room}}}")
    words = (w if _GLUE in w else " ".join(pieces.findall(w)) for w in glued.split(" "))
    lines = textwrap.wrap(
        " ".join(words),
        width,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace(_GLUE, " ") for line in lines]
