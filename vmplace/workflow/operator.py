"""How a workflow talks to the person who runs it, without printing anything itself."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from vmplace.notice import Notice


def _ignore(_: object) -> None:
    """Do nothing."""


@dataclass(frozen=True)
class Operator:
    """The callbacks of a command. The defaults show nothing and agree to every question."""

    show: Callable[[Any], None] = _ignore  # gets a value, such as a diff, for `report` to render
    ask: Callable[[str], None] = _ignore  # gets a question, and raises unless the answer is yes
    say: Callable[[str], None] = _ignore  # gets a line of progress
    notice: Callable[[Notice], None] = _ignore
    working: Callable[[str], AbstractContextManager[object]] = nullcontext  # wraps slow work
    unattended: bool = True  # `ask` agrees without asking anyone, as with --yes
