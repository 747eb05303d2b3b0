"""How a reason is declared, and what it finds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from vmplace.errors import CannotStartError
from vmplace.frozen import frozen
from vmplace.host.model import Host
from vmplace.model.domain import Domain
from vmplace.model.placement import Placement
from vmplace.model.settings import Settings
from vmplace.notice import Notice
from vmplace.phrases import name_list


class Stops(IntEnum):
    """What a reason makes vmplace refuse, along with all below it. Other steps give a notice."""

    PLAN = 1  # only another request, or a newer hypervisor, would help
    APPLY = 2  # storing the definition
    START = 3  # starting the guest, or migrating it while it runs
    WRITE = 4  # only writing the fault into XML that did not have it, as the guest may start
    NOTHING = 5  # vmplace cannot be sure that the start would fail


class Start(NamedTuple):
    """A domain that is to start on a host, beside the `others` that run there."""

    host: Host
    domain: Domain
    others: Sequence[Domain] = ()

    @property
    def placement(self) -> Placement:
        """The domain's placement."""
        return self.domain.placement

    @property
    def settings(self) -> Settings:
        """The domain's other settings."""
        return self.domain.settings

    @property
    def arch(self) -> str:
        """The guest's architecture."""
        return self.domain.arch or self.host.arch

    @property
    def x86(self) -> bool:
        """Whether the guest is a PC, of 32 or 64 bits."""
        return self.arch in ("x86_64", "i686")


# A check yields clauses about the guest, such as "it has no ACPI". A clause may come with a hint
# that is more exact than the reason's own.
Clause = str | tuple[str, str]
Check = Callable[[Start], Iterable[Clause]]


@frozen
class Reason:
    """One reason why a guest would not start. Its `code` is also the id of its audit rule."""

    code: str
    check: Check  # its docstring says what it finds
    stops: Stops
    of_host: bool  # the cure is another host, or other settings on it, and not other XML
    xen: bool  # whether it applies to Xen's guests too
    cost: str
    hint: str
    spares: str  # the near misses that it does not report

    def faults(self, start: Start) -> Iterator["Fault"]:
        """Each way in which this reason holds."""
        for found in self.check(start) if self.xen or start.domain.type != "xen" else ():
            clause, hint = (found, self.hint) if isinstance(found, str) else found
            yield Fault(self, start.domain.name, clause, hint)


class Fault(NamedTuple):
    """A reason that holds for one domain."""

    reason: Reason
    name: str
    clause: str
    hint: str

    def error(self) -> CannotStartError:
        """The refusal. Its subjects are the domain's name and the reason's code."""
        verb = "may fail" if self.reason.stops > Stops.START else "cannot start"
        message = f'"{self.name}" {verb}: {self.clause}'
        return CannotStartError(message, self.hint).about(self.name, self.reason.code)

    def notice(self, *others: str) -> Notice:
        """The same for a command that goes on, about this domain and `others` that are like it."""
        also = f". The same holds for {name_list(others)}" if others else ""
        text = f"{self.error()}; {self.hint}{also}"
        return Notice(self.reason.code, text, self.name, *others)


def reason(
    code: str,
    stops: Stops = Stops.START,
    *,
    cost: str,
    hint: str,
    spares: str,
    of_host: bool = False,
    xen: bool = False,
) -> Callable[[Check], Reason]:
    """Make a reason of a check."""
    return lambda check: Reason(code, check, stops, of_host, xen, cost, hint, spares)
