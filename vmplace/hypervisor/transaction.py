"""Making a set of changes wholly or not at all, and undoing one.

The caller holds the host's lock (`journal.locked`) from before it reads the guests.
"""

import shlex
import signal
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Literal

from vmplace.errors import SignalledError, UnfinishedError, VmplaceError
from vmplace.hypervisor.connection import Connection, default_uri
from vmplace.hypervisor.definitions import Define
from vmplace.hypervisor.enforcement import InstallUnits
from vmplace.hypervisor.holds import Hold
from vmplace.hypervisor.hostrecord import RecordPolicy
from vmplace.hypervisor.journal import Changes, Journal, JournalFile, Journals
from vmplace.hypervisor.lifetime import Autostart, Prune
from vmplace.hypervisor.lock import check_lock
from vmplace.hypervisor.migration.marks import refuse_if_migrating
from vmplace.hypervisor.overtaking import announce_run, withdraw_run
from vmplace.hypervisor.pinning import Repin
from vmplace.hypervisor.pools import Grow
from vmplace.hypervisor.resizing import Resize
from vmplace.hypervisor.running import Start
from vmplace.hypervisor.steps import PreemptedError, Step, Undo
from vmplace.notice import Notice

# What to do where someone else has changed the same thing since.
OnConflict = Literal["refuse", "overwrite", "skip"]


@dataclass(frozen=True)
class Committed:
    """A finished transaction or rollback."""

    entry: JournalFile
    notices: tuple[Notice, ...] = ()
    resizes: tuple[Resize, ...] = ()  # each with what its guest really took


def rollback_command(connection: Connection, entry: JournalFile) -> str:
    """The command that undoes a journal. Another host has other journals of that number."""
    elsewhere = [] if connection.uri == default_uri() else ["--connect", connection.uri]
    return shlex.join(["vmplace", "rollback", str(entry.number), *elsewhere])


def commit(
    connection: Connection,
    journals: Journals,
    command: str,
    changes: Changes,
    *,
    verify: Callable[[], None] = lambda: None,
    progress: Callable[[Step], None] = lambda _: None,
    journal_id: str = "",
) -> Committed:
    """Journal the changes, then make them. On any failure or signal, undo what was done.

    `verify` may raise to refuse the result; it runs before any guest is started.
    """
    if unfinished := journals.unfinished():
        hint = f"run `{rollback_command(connection, unfinished[0])}`"
        raise UnfinishedError(f"{unfinished[0]} did not finish", hint)
    _spare_migrating(connection, command, changes)
    steps, reached = list(changes.steps), 0
    notices: list[Notice] = []

    def run_until(end: int) -> None:
        nonlocal reached
        for index in range(reached, end):
            stop_if_signalled()
            check_lock(connection)
            reached = index + 1
            step = steps[index] = steps[index].do(connection)
            # Apart from `do`, so that if it fails, the undo knows what libvirt stored.
            if isinstance(step, Define) and (lost := step.read_back()):
                notices.append(lost)
            if isinstance(step, Resize):
                notices.append(step.outcome())
            progress(step)

    with _signals_held() as stop_if_signalled:
        entry, journal = journals.begin(command, replace(changes, starts=()), journal_id)
        try:
            announce_run(connection, journal.id, command)
            run_until(len(steps) - len(changes.starts))
            verify()
            if changes.starts:  # journalled only now, or a guest started by hand would seem ours
                entry.write(replace(journal, changes=_changes(steps)))
                entry = entry.become("starting")
                announce_run(connection, journal.id, command, changes.starts)
                run_until(len(steps))
            stop_if_signalled()
            check_lock(connection)
            done = _changes(steps)
            starts = tuple(replace(start, paused=False) for start in done.starts)
            entry.write(replace(journal, changes=replace(done, starts=starts)))
            if not starts:
                return Committed(entry.become("applied"), tuple(notices), done.resizes)
        except BaseException as error:
            # A step that failed may have taken effect. One that was preempted has not.
            tried = steps[: reached - 1 if isinstance(error, PreemptedError) else reached]
            result = _abandon(connection, entry, replace(journal, changes=_changes(tried)))
            if isinstance(error, VmplaceError):
                raise error.reworded(f"{error.message}\n{result}") from error
            raise
        return Committed(_let_run(connection, entry, starts), tuple(notices), done.resizes)


def _spare_migrating(connection: Connection, command: str, changes: Changes) -> None:
    """Refuse to change a domain that is migrating, unless the migration itself does so."""
    if command != "migrate":
        refuse_if_migrating(connection, {step.name for step in changes.steps})


def _let_run(connection: Connection, entry: JournalFile, starts: Sequence[Start]) -> JournalFile:
    """Resume the guests, and finish the journal. A failure undoes nothing, as a guest may run."""
    try:
        for start in starts:
            check_lock(connection)
            start.let_run(connection)
        return entry.become("applied")
    except VmplaceError as error:
        raise UnfinishedError(
            f"{error.message}\nAll changes are made, but guests may still be paused.",
            "run the command again, which resumes them",
        ) from error


def _changes(steps: Sequence[Step]) -> Changes:
    return Changes(
        tuple(step for step in steps if isinstance(step, Grow)),
        tuple(step for step in steps if isinstance(step, Define)),
        tuple(step for step in steps if isinstance(step, Repin)),
        tuple(step for step in steps if isinstance(step, Start)),
        tuple(step for step in steps if isinstance(step, Prune)),
        tuple(step for step in steps if isinstance(step, Autostart)),
        tuple(step for step in steps if isinstance(step, Hold)),
        tuple(step for step in steps if isinstance(step, RecordPolicy)),
        tuple(step for step in steps if isinstance(step, Resize)),
        tuple(step for step in steps if isinstance(step, InstallUnits)),
    )


def _abandon(connection: Connection, entry: JournalFile, journal: Journal) -> str:
    """Undo a failed transaction, even if the disk has failed too, and say how that went."""
    with suppress(VmplaceError):
        entry = entry.become("undoing")
    with suppress(VmplaceError):
        entry.write(journal)
    notices, failures = _undo(connection, entry, journal.changes, "refuse", copies=False)
    if failures:
        left, command = "; ".join(failures), rollback_command(connection, entry)
        return f"Not all of it could be undone ({left}). Finish with `{command}`."
    with suppress(VmplaceError):
        withdraw_run(connection)
    with suppress(OSError):
        entry.path.unlink()
    undone = "What had been done was undone" + " as far as it could be" * bool(notices)
    return "; ".join([undone, *notices]) + "."


def accept(connection: Connection, entry: JournalFile) -> None:
    """Finish a transaction that was killed while it started guests, with those that run now."""
    journal = entry.read()
    starts = tuple(
        replace(start.with_present_run(connection), paused=False)
        for start in journal.changes.starts
    )
    entry.write(replace(journal, changes=replace(journal.changes, starts=starts)))
    _let_run(connection, entry, starts)


def start_again(connection: Connection, entry: JournalFile, uuids: Collection[str]) -> None:
    """Start a journal's guests that a rollback shut down, when that rollback cannot go on."""
    journal = entry.read()
    check_lock(connection)
    with _signals_held():
        starts = tuple(
            replace(start, paused=False).do(connection) if start.uuid in uuids else start
            for start in journal.changes.starts
        )
        entry.write(replace(journal, changes=replace(journal.changes, starts=starts)))


def assess(connection: Connection, changes: Changes) -> list[Undo]:
    """What undoing the changes would do, in order. Nothing is changed."""
    found: list[Undo] = []
    stopping: set[str] = set()
    for step in reversed(changes.steps):
        if undo := step.assess(connection, stopping):
            found.append(undo)
            stopping.update(filter(None, [undo.stops]))
    return found


def roll_back(
    connection: Connection, entry: JournalFile, on_conflict: OnConflict, *, power_off: bool = False
) -> Committed:
    """Undo a journal. If that fails or is killed halfway, the same call finishes it later.

    A guest that it started and that is in use must be off by now, unless `power_off` is set.
    """
    changes = entry.read().changes
    _spare_migrating(connection, entry.command, changes)
    with _signals_held():
        check_lock(connection)
        entry = entry.become("undoing")
        announce_run(connection, entry.id, "rollback")
        notices, failures = _undo(
            connection, entry, changes, on_conflict, copies=True, power_off=power_off
        )
        if failures:
            raise UnfinishedError(
                "\n".join([f"{entry} was not wholly undone: {'; '.join(failures)}", *notices]),
                f"mend that, then run `{rollback_command(connection, entry)}` again",
            )
        return Committed(entry.become("undone"), tuple(notices))


def _undo(
    connection: Connection,
    entry: JournalFile,
    changes: Changes,
    on_conflict: OnConflict,
    copies: bool,
    power_off: bool = False,
) -> tuple[list[Notice], list[str]]:
    """Undo every step that can be. Returns the notices and the failures."""
    notices: list[Notice] = []
    failures: list[str] = []
    for step in reversed(changes.steps):
        try:
            undo = step.assess(connection)
            if undo is None:
                continue
            if undo.moved_to:
                text = f"{undo.subject} has moved to {undo.moved_to}, and stays there"
                notices.append(Notice("left-on-other-host", text, undo.subject))
                continue
            if undo.in_use and not power_off:
                failures.append(f"{undo.subject} is running, so it keeps all that it needs")
                break
            if undo.conflict and (undo.remedy or on_conflict != "overwrite"):
                left = notices if on_conflict == "skip" else failures
                text = f"{undo.subject} was left as it is: {undo.conflict}"
                left.append(Notice("left-as-it-is", text, undo.subject))
                continue
            if copies and undo.keep_copy and undo.present_xml:
                path = entry.keep_copy(undo.present_xml)
                text = f"the definition that {undo.subject} had until now is in {path}"
                notices.append(Notice("definition-saved", text, undo.subject))
            check_lock(connection)
            notices.extend(filter(None, [step.undo(connection)]))
        except VmplaceError as error:
            failures.append(error.message)
            if isinstance(step, Start):  # it runs on, so it keeps its definition and its pages
                break
    return notices, list(dict.fromkeys(failures))


@contextmanager
def _signals_held() -> Iterator[Callable[[], None]]:
    """Put off Ctrl-C, SIGTERM and SIGHUP. Yields a function that raises if one has come."""
    received: list[int] = []

    def stop_if_signalled() -> None:
        if received:
            name = signal.Signals(received[0]).name
            raise SignalledError(f"interrupted by {name}", "run the command again")

    handled = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if handled and signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield stop_if_signalled
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
