"""How a workflow talks to the person who runs it, without printing anything itself."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from vmplace.frozen import frozen
from vmplace.notice import Notice

_Item = TypeVar("_Item")


def _ignore(_: object) -> None:
    """Do nothing."""


@frozen
class Operator:
    """The callbacks of a command. The defaults show nothing and agree to every question."""

    show: Callable[[Any], None] = _ignore  # gets a value, such as a diff, for `report` to render
    ask: Callable[[str], None] = _ignore  # gets a question, and raises unless the answer is yes
    say: Callable[[str], None] = _ignore  # gets a line of progress
    notice: Callable[[Notice], None] = _ignore
    working: Callable[[str], AbstractContextManager[object]] = nullcontext  # wraps slow work
    unattended: bool = True  # `ask` agrees without asking anyone, as with --yes

    def each(self, doing: str, items: Mapping[str, _Item]) -> Iterator[_Item]:
        """Go through named items, and report the work on each as "`doing` kvm3 (3 of 10)"."""
        for number, (name, item) in enumerate(items.items(), 1):
            place = f" ({number} of {len(items)})" if len(items) > 1 else ""
            with self.working(f"{doing} {name or 'the host'}{place}"):
                yield item
