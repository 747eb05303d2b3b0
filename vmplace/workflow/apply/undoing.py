"""Choosing what `rollback` undoes, and what to do about a run that did not finish."""

from collections.abc import Sequence
from dataclasses import dataclass

from vmplace.errors import (
    CannotUndoError,
    NotFoundError,
    NothingToUndoError,
    TimedOutError,
)
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.journal import JournalFile, Journals, journals_of
from vmplace.hypervisor.lock import check_lock
from vmplace.hypervisor.migration.marks import refuse_if_migrating
from vmplace.hypervisor.overtaking import is_overtaken
from vmplace.hypervisor.running import shut_down
from vmplace.hypervisor.steps import Undo
from vmplace.hypervisor.transaction import OnConflict, accept, assess, rollback_command, start_again
from vmplace.notice import Notice
from vmplace.phrases import name_list


@dataclass(frozen=True)
class Rollback:
    """A journal, and what undoing it would do now."""

    entry: JournalFile
    time: str
    command: str  # that does it
    undos: tuple[Undo, ...]
    overtaken: bool = False  # it did not finish, and a later run has built on what it left

    @property
    def running(self) -> list[str]:
        """The names of the guests in use that it would shut down."""
        return [undo.subject for undo in self.undos if undo.in_use]

    @property
    def in_use(self) -> bool:
        """Whether it was killed with only starts left to do, and a guest that it started runs."""
        return self.entry.state == "starting" and bool(self.running)


def rollback_of(connection: Connection, entry: JournalFile) -> Rollback:
    """Look at what there is to undo. Nothing is changed."""
    journal = entry.read()
    undos = tuple(assess(connection, journal.changes))
    overtaken = not entry.finished and (
        is_overtaken(connection, entry.id) or _came_before_others(connection, entry)
    )
    return Rollback(entry, journal.time, rollback_command(connection, entry), undos, overtaken)


def _came_before_others(connection: Connection, entry: JournalFile) -> bool:
    """Whether a later run, through another URI of the host, could have missed this journal."""
    later = later_than(journals_of(connection), entry)
    return entry.state != "undoing" and any(other.folder != entry.folder for other in later)


def keep_if_in_use(connection: Connection, rollback: Rollback) -> Notice | None:
    """The first step of recovery, which never stops a guest.

    Returns a notice if the unfinished run is kept, and None if the caller is to undo it.
    """
    entry = rollback.entry
    if rollback.overtaken:
        accept(connection, entry)
        text = f"{entry} did not finish, and another run has built on it; its changes are kept"
        return Notice("run-kept", text)
    if rollback.in_use:
        accept(connection, entry)
        text = f"{entry} was interrupted while it started guests; its changes are kept"
        return Notice("run-kept", text)
    if rollback.running:
        raise CannotUndoError(
            f"{entry} is partly undone, and the rest shuts down {', '.join(rollback.running)}",
            f"finish it with `{rollback.command}`",
        )
    return None


def stop_guests(
    connection: Connection, rollback: Rollback, seconds: int, power_off: bool
) -> list[str]:
    """Shut down the guests that a rollback stops. Returns the names of those to power off.

    Without `power_off`, a guest that is still on after `seconds` ends the rollback before its
    first change, and the guests that did shut down are started again.
    """
    in_use = {undo.stops for undo in rollback.undos if undo.in_use}
    asked = [start for start in rollback.entry.read().changes.starts if start.uuid in in_use]
    check_lock(connection)
    refuse_if_migrating(connection, {undo.subject for undo in rollback.undos})
    still_on = shut_down(connection, asked, seconds)
    names = [start.name for start in still_on]
    if power_off or not still_on:
        return names
    again = ""
    if off := [start for start in asked if start not in still_on]:
        start_again(connection, rollback.entry, {start.uuid for start in off})
        again = f"; {name_list(start.name for start in off)} did, and was started again"
    raise TimedOutError(
        f"nothing was undone, as {name_list(names)} did not shut down within {seconds} s{again}",
        "shut it down from inside, or allow more time with --timeout; --power-off cuts its power "
        "instead, which loses whatever it has not written to its disks",
    )


def choose(journals: Journals, number: int | None) -> JournalFile:
    """The journal with this number, else an unfinished one, else the last apply or rebalance."""
    entries = journals.entries()
    see = "`vmplace rollback --list` shows the journals of this host"
    if number is None:
        applied = [e for e in reversed(entries) if e.state == "applied" and e.command != "migrate"]
        if entry := next(iter((*journals.unfinished(), *applied)), None):
            return entry
        raise NothingToUndoError(f"there is nothing to undo in {journals.folder}", see)
    for entry in entries:
        if entry.number == number and entry.state == "undone":
            raise NothingToUndoError(f"{entry} has been undone already", see)
        if entry.number == number:
            return entry
    raise NotFoundError(f"there is no journal {number}", see)


def later_than(journals: Journals, entry: JournalFile) -> Sequence[JournalFile]:
    """The journals that are in effect, and were planned with this one's changes in place."""
    return [e for e in journals.entries() if e.number > entry.number and e.state == "applied"]


def check_rollback(rollback: Rollback, on_conflict: OnConflict) -> None:
    """Refuse a rollback that would stop halfway, or overwrite what others have changed since."""
    if rollback.overtaken and rollback.undos and on_conflict != "overwrite":
        raise CannotUndoError(
            f"{rollback.entry} did not finish, and another run has since built on what it left",
            "apply the spec again, which keeps those changes and makes the rest; to undo them "
            f"all the same, run `{rollback.command}` with --force",
        )
    made_way = rollback.entry.command == "migrate" and rollback.entry.state == "applied"
    if made_way and on_conflict != "overwrite" and any(u.restored_xml for u in rollback.undos):
        raise CannotUndoError(
            f"{rollback.entry} moved VMs for a migration, whose guest may have their old cores",
            "migrate that guest away, which gives shared VMs their cores back; to undo the journal "
            f"all the same, run `{rollback.command}` with --force",
        )
    if on_conflict == "skip":
        return
    if blocked := [undo for undo in rollback.undos if undo.remedy]:
        remedies = "; ".join(undo.remedy or "" for undo in blocked)
        raise CannotUndoError(
            f"{rollback.entry} cannot be wholly undone, even with --force: {_conflicts(blocked)}",
            f"run `{rollback.command}` with --keep-edits to undo only the rest, or first clear "
            f"the way: {remedies}",
        )
    if on_conflict == "refuse" and (conflicts := _conflicts(rollback.undos)):
        raise CannotUndoError(
            f"undoing {rollback.entry} would overwrite later changes: {conflicts}",
            f"run `{rollback.command}` with --keep-edits to undo only the rest, or with --force "
            "to undo it all and save a copy of each edited definition",
        )


def _conflicts(undos: Sequence[Undo]) -> str:
    return "; ".join(f"{undo.subject}: {undo.conflict}" for undo in undos if undo.conflict)
