"""The way into every command that changes a host: connect, lock, and recover from a kill."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from vmplace.cli.output import confirm, notice, say
from vmplace.hypervisor.connection import Connection, connect
from vmplace.hypervisor.journal import JournalFile, Journals, locked
from vmplace.hypervisor.transaction import OnConflict, roll_back
from vmplace.report.changes import rollback_report
from vmplace.workflow.apply.undoing import (
    Rollback,
    check_rollback,
    keep_if_in_use,
    rollback_of,
    stop_guests,
)


@contextmanager
def changing(
    uri: str | None, yes: bool, recovered: Callable[[JournalFile], None] = lambda _: None
) -> Iterator[tuple[Connection, Journals]]:
    """A writable connection, locked, on which no earlier run is left half done."""
    with connect(uri, readonly=False) as connection, locked(connection.uri, notice) as journals:
        for entry in journals.unfinished():
            _recover(connection, rollback_of(connection, entry), yes)
            recovered(entry)
        yield connection, journals


def _recover(connection: Connection, rollback: Rollback, yes: bool) -> None:
    entry = rollback.entry
    if kept := keep_if_in_use(connection, rollback):
        notice(kept)
        return
    notice(f"{entry} of {rollback.time} did not finish, so it is undone first")
    click.echo(rollback_report(rollback), nl=False, err=True)
    undo(connection, rollback, "refuse", yes)


def undo(
    connection: Connection,
    rollback: Rollback,
    on_conflict: OnConflict,
    yes: bool,
    seconds: int = 0,
    power_off: bool = False,
) -> None:
    """Ask, give the guests `seconds` to shut down, and roll back."""
    check_rollback(rollback, on_conflict)
    guests = ", ".join(rollback.running)
    if rollback.undos and not yes:
        stopping = f", and {'POWER OFF' if power_off else 'SHUT DOWN'} the running {guests}"
        confirm(f"Undo {rollback.entry}{stopping if guests else ''}?", yes)
        check_rollback(rollback_of(connection, rollback.entry), on_conflict)  # time has passed
    if guests:
        say(f"asked {guests} to shut down; waiting up to {seconds} s")
        for name in stop_guests(connection, rollback, seconds, power_off):
            say(f"{name} did not shut down in time, so it is powered off")
    for text in roll_back(connection, rollback.entry, on_conflict, power_off=power_off).notices:
        notice(text)
    left = "" if rollback.undos else "; nothing of it was left to undo"
    say(f"undid {rollback.entry}{left}")
