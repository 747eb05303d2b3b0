"""The steps of `rollback`, and the recovery that every command runs before it changes a host.

Both show a `Rollback` to the operator before they undo it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from vmplace.hypervisor.connection import Access, Connection, connect
from vmplace.hypervisor.journal import JournalFile, Journals, journals_of, locked
from vmplace.hypervisor.transaction import OnConflict, roll_back
from vmplace.notice import Notice
from vmplace.workflow.apply import undoing
from vmplace.workflow.operator import Operator


class UndoOptions(NamedTuple):
    """How far a rollback may go. The defaults overwrite nothing and stop no guest."""

    on_conflict: OnConflict = "refuse"
    seconds: int = 0  # that the guests get to shut down
    power_off: bool = False  # cut the power of a guest that has not shut down by then


@contextmanager
def changing(
    access: Access | None,
    operator: Operator,
    recovered: Callable[[JournalFile], None] = lambda _: None,
    timeout: float | None = None,
) -> Iterator[tuple[Connection, Journals]]:
    """A writable connection, locked, on which no earlier run is left half done."""
    with (
        connect(access, readonly=False, timeout=timeout) as connection,
        locked(connection, operator.notice) as journals,
    ):
        for entry in journals.unfinished():
            rollback = undoing.rollback_of(connection, entry)
            if kept := undoing.keep_if_in_use(connection, rollback):
                operator.notice(kept)
            else:
                text = f"{entry} of {rollback.time} did not finish, so it is undone first"
                operator.notice(Notice("recovering", text))
                operator.show(rollback)
                _undo(connection, rollback, UndoOptions(), operator)
            recovered(entry)
        yield connection, journals


def list_journals(uri: str | None) -> list[JournalFile]:
    """This user's journals of a host, oldest first."""
    with connect(uri) as connection:
        return journals_of(connection).entries()


def roll_back_run(
    uri: str | None, number: int | None, options: UndoOptions, operator: Operator, dry_run: bool
) -> None:
    """Undo the journal with this number, or by default the last one that is in effect."""
    with (
        connect(uri, readonly=False) as connection,
        nullcontext() if dry_run else locked(connection, operator.notice),
    ):
        journals = journals_of(connection)
        rollback = undoing.rollback_of(connection, undoing.choose(journals, number))
        operator.say(f"{rollback.entry} was made at {rollback.time}")
        operator.show(rollback)
        if later := ", ".join(map(str, undoing.later_than(journals, rollback.entry))):
            text = f"{later} came later, and may use what this gives back"
            operator.notice(Notice("later-runs", f"{text}; check with `vmplace audit`"))
        if dry_run:
            undoing.check_rollback(rollback, options.on_conflict)
            operator.say(f"dry run: would undo {rollback.entry}")
        else:
            _undo(connection, rollback, options, operator)


def _undo(
    connection: Connection, rollback: undoing.Rollback, options: UndoOptions, operator: Operator
) -> None:
    """Ask the operator, let the guests shut down, and roll back."""
    entry, guests = rollback.entry, ", ".join(rollback.running)
    on_conflict, seconds, power_off = options
    undoing.check_rollback(rollback, on_conflict)
    if rollback.undos and not operator.unattended:
        stopping = f", and {'POWER OFF' if power_off else 'SHUT DOWN'} the running {guests}"
        operator.ask(f"Undo {entry}{stopping if guests else ''}?")
        # The host may have changed while the operator read the question.
        undoing.check_rollback(undoing.rollback_of(connection, entry), on_conflict)
    if guests:
        operator.say(f"asked {guests} to shut down; waiting up to {seconds} s")
        for name in undoing.stop_guests(connection, rollback, seconds, power_off):
            operator.say(f"{name} did not shut down in time, so it is powered off")
    for text in roll_back(connection, entry, on_conflict, power_off=power_off).notices:
        operator.notice(text)
    operator.say(f"undid {entry}{'' if rollback.undos else '; nothing of it was left to undo'}")
