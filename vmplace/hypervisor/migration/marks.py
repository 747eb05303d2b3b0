"""What the two hosts of a migration remember of it, for admins who do not have its record.

Each host has a mark from before the first change until the migration is finished. Anyone who
reaches both hosts can finish it from the marks, and no other command changes the domain meanwhile.
"""

import shlex
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from vmplace.domain.record import read_intent
from vmplace.errors import CannotMigrateError, DamagedRecordError, InputError
from vmplace.formats.codec import dump_document, from_json, load_document
from vmplace.formats.stored import MARK
from vmplace.hypervisor import notes
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.hostrecord import Departed, HostRecord, read_record, update_record
from vmplace.hypervisor.identity import id_of
from vmplace.hypervisor.inventory import find_guest
from vmplace.hypervisor.lock import check_lock, this_process
from vmplace.hypervisor.migration.record import Link, Migration
from vmplace.model.policy import worth_keeping

VERSION = 1
_PREFIX = "migration-"
_MOST_DEPARTED = 256


@dataclass(frozen=True)
class Mark:
    """An unfinished migration. This is the description of the secret `/vmplace/migration-UUID`."""

    end: Literal["source", "destination"]  # which of the two has this mark
    by: str  # the user, machine and process that wrote it
    migration: Migration  # its URIs are that user's, so nobody else connects to them


def save(link: Link, migration: Migration) -> None:
    """Write the marks, and this user's record. The record is written even if a host is lost."""
    by = str(this_process())
    try:
        migration = replace(
            migration,
            source=replace(migration.source, id=id_of(link.source)),
            destination=replace(migration.destination, id=id_of(link.destination)),
        )
        marks = Mark("source", by, migration), Mark("destination", by, migration)
        for connection, mark in zip(link, marks, strict=True):
            check_lock(connection)
            text = dump_document("mark", VERSION, mark, MARK)
            notes.write_note(connection, _PREFIX + migration.uuid, text)
    finally:
        migration.write()


def forget(link: Link, migration: Migration) -> None:
    """Remove the marks and the record of a migration that is finished."""
    for connection in reversed(link):
        check_lock(connection)
        notes.remove_note(connection, _PREFIX + migration.uuid)
    migration.forget()


def marks_on(connection: Connection) -> list[Mark]:
    """The unfinished migrations to and from a host."""
    found = (_read(connection, name) for name in notes.list_notes(connection, _PREFIX))
    return [mark for mark in found if mark]


def _read(connection: Connection, name: str) -> Mark | None:
    text, source = notes.read_note(connection, name), f"the {name} on {connection.uri}"
    if text is None:
        return None
    try:
        return from_json(Mark, load_document(text.encode(), "mark", VERSION, source), source, MARK)
    except InputError as error:
        raise DamagedRecordError(
            error.message,
            "it marks a migration that did not finish. See that one host alone has the domain, "
            f"then run `{notes.removal_command(connection, name)}` there",
        ) from error


def refuse_if_migrating(connection: Connection, names: Collection[str]) -> None:
    """Refuse to change a domain that an unfinished migration may have left on two hosts."""
    if mark := next((m for m in marks_on(connection) if m.migration.name in names), None):
        migration = mark.migration
        raise CannotMigrateError(
            f"{migration} has not finished; {mark.by} began it",
            f"finish it with `vmplace migrate {shlex.quote(migration.name)}` between those two "
            "hosts. If the other host is gone for good, run "
            f"`{notes.removal_command(connection, _PREFIX + migration.uuid)}` on this one",
        )


def keep_policy(source: Connection, uuid: str) -> None:
    """Before a domain leaves, copy the policy that it records into its host's own record."""
    if guest := find_guest(source, uuid):
        _, policy = read_intent(guest.definition())
        update_record(source, lambda r: replace(r, policies=worth_keeping([*r.policies, policy])))


def note_arrival(link: Link, migration: Migration) -> None:
    """Have the source remember where the domain went, and the destination that it is back."""
    home = bool(read_record(link.destination).drained)  # a drained host takes only its own
    gone = Departed(migration.uuid, migration.name, migration.destination.name, home)

    def others(record: HostRecord) -> tuple[Departed, ...]:
        return tuple(entry for entry in record.departed if entry.uuid != gone.uuid)

    update_record(link.source, lambda r: replace(r, departed=(*others(r), gone)[-_MOST_DEPARTED:]))
    update_record(link.destination, lambda r: replace(r, departed=others(r)))
