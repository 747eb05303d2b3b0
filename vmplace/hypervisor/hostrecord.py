"""What a host remembers apart from its domains, and the step that changes its policy."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from vmplace.errors import DamagedRecordError, InputError
from vmplace.formats.codec import dump_document, from_json, load_document, to_json
from vmplace.formats.stored import HOST_RECORD
from vmplace.host.tree import Dump
from vmplace.hypervisor import notes
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.lock import check_lock
from vmplace.hypervisor.steps import PreemptedError, Undo
from vmplace.model.policy import PolicyRecord
from vmplace.notice import Notice

VERSION = 1
_NAME = "record"


@dataclass(frozen=True)
class Departed:
    """A domain that vmplace migrated away, and that has not come back."""

    uuid: str
    name: str
    to: str  # the destination's name in the fleet, or else its URI
    home: bool = False  # `undrain` brought it back to the destination


@dataclass(frozen=True)
class Run:
    """An apply, a rebalance or a rollback that has begun to change the host."""

    journal: str  # the `id` of its journal
    command: str
    by: str  # its user, machine and process
    starting: tuple[str, ...] = ()  # the UUIDs of the guests that it starts paused


@dataclass(frozen=True)
class HostRecord:
    """A host's own record. This is the description of the secret `/vmplace/record`.

    vmplace keeps the keys that it does not know, so a later release can add some in this version.
    """

    policies: tuple[PolicyRecord, ...] = ()  # those in force; several add up, or else conflict
    departed: tuple[Departed, ...] = ()  # the last 256, oldest first
    unfinished: Run | None = None  # the run that is under way, or that was killed
    overtaken: tuple[str, ...] = ()  # the journals of killed runs that another admin has built on
    drained: str | None = None  # who drained the host and when; it takes no VMs until `undrain`

    def departure_of(self, uuid: str) -> Departed | None:
        """Where the domain with this UUID went, if the host remembers that."""
        return next((entry for entry in self.departed if entry.uuid == uuid), None)


def read_record(connection: Connection) -> HostRecord:
    """The host's record, which is empty until something is written. It needs only read access."""
    return _load(connection)[0]


def update_record(connection: Connection, change: Callable[[HostRecord], HostRecord]) -> None:
    """Store what `change` makes of the record, if that differs. The caller holds the lock."""
    record, document = _load(connection)
    if (changed := change(record)) != record:
        check_lock(connection)
        body = {**document, **to_json(changed, HOST_RECORD)}
        if changed != HostRecord() or body.keys() - {"format", "version", *HOST_RECORD.fields}:
            notes.write_note(connection, _NAME, dump_document("record", VERSION, body))
        else:
            notes.remove_note(connection, _NAME)


def record_on_disk(dump: Dump) -> HostRecord:
    """The record of this machine's system daemon, which need not run."""
    return _parse(notes.note_on_disk(dump, _NAME), "the host's record")[0]


def _parse(text: str | None, source: str) -> tuple[HostRecord, dict[str, Any]]:
    if text is None:
        return HostRecord(), {}
    document = load_document(text.encode(), "record", VERSION, source)
    return from_json(HostRecord, document, source, HOST_RECORD), document


def _load(connection: Connection) -> tuple[HostRecord, dict[str, Any]]:
    text = notes.read_note(connection, _NAME)
    try:
        return _parse(text, f"the record of {connection.uri}")
    except InputError as error:
        raise DamagedRecordError(
            error.message,
            "if a later vmplace wrote it, upgrade. Otherwise remove it there with "
            f"`{notes.removal_command(connection, _NAME)}`, and apply the host's policy again",
        ) from error


@dataclass(frozen=True)
class RecordPolicy:
    """Change the policy in the host's record."""

    before: tuple[PolicyRecord, ...]
    after: tuple[PolicyRecord, ...]

    @property
    def name(self) -> str:
        """What it changes."""
        return "the host's policy"

    def do(self, connection: Connection) -> "RecordPolicy":
        """Record it, unless someone has changed it since it was read."""
        if read_record(connection).policies != self.before:
            raise PreemptedError(f"{self.name} was changed by someone else just now")
        update_record(connection, lambda record: replace(record, policies=self.after))
        return self

    def assess(self, connection: Connection, stopping: Collection[str] = ()) -> Undo | None:
        """The undo that restores the old policy. None if it is in place, or the record is gone."""
        present = read_record(connection).policies
        if present in (self.before, ()):
            return None
        conflict = None if present == self.after else "it has been changed since"
        return Undo(self.name, "restore the one that was recorded before", conflict)

    def undo(self, connection: Connection) -> Notice | None:
        """Record the earlier policy again."""
        update_record(connection, lambda record: replace(record, policies=self.before))
        return None
