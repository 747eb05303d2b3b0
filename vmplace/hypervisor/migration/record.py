"""The record of a migration that has begun: a file that lasts until the migration is finished.

It holds what the two hosts cannot tell afterwards, and no XML.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from vmplace.errors import DamagedRecordError, InputError, SystemFailureError
from vmplace.files import read_bytes, sync_folder, write_files
from vmplace.formats.codec import dump_document, from_json, load_document, to_json
from vmplace.formats.stored import MIGRATION
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.history import state_dir
from vmplace.model.migration import MigrationOptions

VERSION = 2
CONNECT_SECONDS = 30  # for a host to answer, where no fleet file sets the limit


@dataclass(frozen=True)
class Endpoint:
    """One end of a migration."""

    name: str  # for people: its name in the fleet, or else its URI
    uri: str
    policy: str | None = None  # the absolute path of its policy file
    timeout: int = field(default=CONNECT_SECONDS, compare=False)  # to connect; it is not stored
    id: str = field(default="", compare=False)  # the host's, once it has a mark; not in version 1


class Link(NamedTuple):
    """The connections to the two hosts of a migration."""

    source: Connection
    destination: Connection


@dataclass(frozen=True)
class Migration:
    """A domain on its way from one host to another, as it was when it set out."""

    name: str
    uuid: str
    time: str  # UTC, in ISO 8601
    source: Endpoint
    destination: Endpoint
    options: MigrationOptions
    run_id: str | None  # on the source; None if it was shut off
    paused: bool
    autostart: bool
    fingerprint: str | None  # of its stored definition; None if it has none
    arrived: bool = False  # the destination has taken it over

    def __str__(self) -> str:
        return f'the migration of "{self.name}" from {self.source.name} to {self.destination.name}'

    @property
    def path(self) -> Path:
        """Where its record is. A domain has at most one."""
        return folder() / f"{self.uuid}.json"

    def write(self) -> None:
        """Put the record on disk, whole or not at all."""
        text = dump_document("migration", VERSION, to_json(self, MIGRATION))
        write_files({self.path: text}, private=[self.path])

    def forget(self) -> None:
        """Remove the record. One who finishes another admin's migration may have none."""
        if self.path.exists():
            self.path.unlink(missing_ok=True)
            sync_folder(folder())


def folder() -> Path:
    """Where the records of all connections are."""
    return state_dir() / "migrations"


def read_migration(path: Path) -> Migration:
    """The record in a file."""
    try:
        document = load_document(read_bytes(path), "migration", VERSION, str(path))
        return from_json(Migration, document, str(path), MIGRATION)
    except InputError as error:
        raise DamagedRecordError(
            error.message,
            "it records a migration that did not finish. See that one host alone has the domain "
            "(virsh list --all), then move the file out of its folder",
        ) from error


def unfinished_migrations() -> list[Migration]:
    """This user's migrations that are under way, or whose run was killed or lost a host."""
    found = []
    for path in sorted(folder().glob("*.json")):
        try:
            found.append(read_migration(path))
        except SystemFailureError:
            if path.exists():  # else its run has just finished it
                raise
    return found
