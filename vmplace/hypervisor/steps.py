"""What every kind of change has in common. The journal stores a step's fields."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Protocol

from vmplace.errors import SystemFailureError
from vmplace.hypervisor.connection import Connection
from vmplace.notice import Notice


class PreemptedError(SystemFailureError):
    """A step did nothing, because what it was to change is no longer as it was read."""

    def __init__(self, message: str, hint: str = "run the command again") -> None:
        super().__init__(message, hint)


@dataclass(frozen=True)
class Undo:
    """What undoing a step would do now."""

    subject: str  # a domain's name, or a pool
    action: str
    conflict: str | None = None  # the later change, by someone else, that it would overwrite
    remedy: str | None = None  # what the operator must do first, if not even --force can undo it
    moved_to: str | None = None  # the host that its domain has migrated to; nothing is undone
    stops: str | None = None  # the UUID of a guest that it would stop
    in_use: bool = False  # that guest has run, so cutting its power could lose data
    present_xml: str | None = field(default=None, repr=False)
    restored_xml: str | None = field(default=None, repr=False)
    keep_copy: bool = False  # the journal cannot bring `present_xml` back


class Step(Protocol):
    """One change, with the state before it.

    A journal cannot say whether the call that was under way at a kill took effect. So a step
    finds out what there is to undo by looking at the host, and undoing twice does no harm.
    """

    @property
    def name(self) -> str:
        """The domain or pool that it changes."""

    def do(self, connection: Connection) -> "Step":
        """Make the change. Returns the step with its outcome filled in."""

    def assess(self, connection: Connection, stopping: Collection[str] = ()) -> Undo | None:
        """What there is to undo, if anything, once the guests in `stopping` are off."""

    def undo(self, connection: Connection) -> Notice | None:
        """Restore the state before. Returns a notice if that was possible only in part."""
