"""What becomes of a killed run when another admin, who does not have its journal, comes first.

The host's record names each run before its first change. Whoever next takes the lock either has
that run's journal and recovers from it, or builds on what the run left. In the second case the run
is overtaken: undoing it would take back part of the other admin's result.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.hostrecord import Run, read_record, update_record
from vmplace.hypervisor.lock import this_process
from vmplace.hypervisor.running import Start
from vmplace.notice import Notice

_MOST_OVERTAKEN = 64


def announce_run(
    connection: Connection, journal_id: str, command: str, starts: Sequence[Start] = ()
) -> None:
    """Name a run in the host's record: before its first change, and again before its `starts`."""
    run = Run(journal_id, command, str(this_process()), tuple(s.uuid for s in starts if s.paused))
    update_record(connection, lambda record: replace(record, unfinished=run))


def withdraw_run(connection: Connection) -> None:
    """Take the run out of the record, as nothing is left of it."""
    update_record(connection, lambda record: replace(record, unfinished=None))


def close_run(connection: Connection, is_finished: Callable[[str], bool | None]) -> Notice | None:
    """Take a run out of the record, unless this admin can still recover from it.

    `is_finished` gives None for another admin's journal. A notice is returned for such a run.
    """
    run = read_record(connection).unfinished
    finished = False if run is None else is_finished(run.journal)
    if finished:
        withdraw_run(connection)
    if run is None or finished is not None:
        return None
    for uuid in run.starting:  # they would seem to run, and stay paused for good
        Start(uuid, uuid).let_run(connection)
    update_record(
        connection,
        lambda record: replace(
            record, unfinished=None, overtaken=(*record.overtaken, run.journal)[-_MOST_OVERTAKEN:]
        ),
    )
    text = f"the {run.command} of {run.by} did not finish; what it had changed stays"
    return Notice("run-kept", text)


def is_overtaken(connection: Connection, journal_id: str) -> bool:
    """Whether another admin has had the lock since this journal's run was killed."""
    return journal_id in read_record(connection).overtaken
