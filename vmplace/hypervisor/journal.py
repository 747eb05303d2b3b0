"""The journals of a host, and the way to them under the host's lock.

A journal is `NUMBER.COMMAND.STATE.json`. Its state changes by renaming, which a full disk allows.
"""

import hashlib
import heapq
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, cast

from vmplace.errors import (
    DamagedRecordError,
    FileSystemError,
    InputError,
    MalformedError,
    VmplaceError,
)
from vmplace.files import sync_folder, write_files
from vmplace.formats.codec import dump_document, from_json, load_document, to_json
from vmplace.formats.stored import JOURNAL
from vmplace.hypervisor.connection import Access, connect
from vmplace.hypervisor.definitions import Define
from vmplace.hypervisor.enforcement import InstallUnits
from vmplace.hypervisor.history import folder_of, folders_of, label, state_dir, utc_now
from vmplace.hypervisor.holds import Hold
from vmplace.hypervisor.hostrecord import RecordPolicy
from vmplace.hypervisor.identity import give_id, identity_of
from vmplace.hypervisor.lifetime import Autostart, Prune
from vmplace.hypervisor.lock import host_lock
from vmplace.hypervisor.notes import has_daemon
from vmplace.hypervisor.overtaking import close_run
from vmplace.hypervisor.pinning import Repin
from vmplace.hypervisor.pools import Grow
from vmplace.hypervisor.resizing import Resize
from vmplace.hypervisor.running import Start
from vmplace.hypervisor.steps import Step
from vmplace.notice import Notice
from vmplace.phrases import count_of

VERSION = 3
KEPT = 100  # finished journals of each command

# "starting": all is done but starting guests. "undoing": a rollback has begun.
State = Literal["running", "starting", "applied", "undoing", "undone"]
_NAME = re.compile(r"([0-9]+)\.([a-z]+)\.(running|starting|applied|undoing|undone)\.json")


@dataclass(frozen=True)
class Changes:
    """The steps of one transaction."""

    pools: tuple[Grow, ...] = ()
    definitions: tuple[Define, ...] = ()
    repins: tuple[Repin, ...] = ()
    starts: tuple[Start, ...] = ()
    prunes: tuple[Prune, ...] = ()
    autostarts: tuple[Autostart, ...] = ()
    holds: tuple[Hold, ...] = ()
    policies: tuple[RecordPolicy, ...] = ()
    resizes: tuple[Resize, ...] = ()
    units: tuple[InstallUnits, ...] = ()

    @property
    def steps(self) -> tuple[Step, ...]:
        """All of them, in the order in which they are made."""
        stored: tuple[Step, ...] = (*self.prunes, *self.definitions, *self.autostarts, *self.holds)
        return (
            *self.policies,
            *self.pools,
            *self.units,
            *stored,
            *self.repins,
            *self.resizes,
            *self.starts,
        )

    def summary(self) -> str:
        """Such as `2 new domains, 2 starts`."""
        new = sum(step.before is None for step in self.definitions)
        counts = {
            "larger pool": len(self.pools),
            "set of units": len(self.units),
            "pruned domain": len(self.prunes),
            "new domain": new,
            "changed domain": len(self.definitions) - new,
            "autostart setting": len(self.autostarts),
            "new hold": sum(step.after for step in self.holds),
            "lifted hold": sum(not step.after for step in self.holds),
            "live move": len(self.repins),
            "live resize": len(self.resizes),
            "start": len(self.starts),
        }
        counted = ", ".join(count_of(n, noun) for noun, n in counts.items() if n)
        return counted or ("a new policy" if self.policies else "no changes")


@dataclass(frozen=True)
class Journal:
    """What a journal file holds. Its definitions include their secrets.

    The file is `NUMBER.COMMAND.STATE.json`, where the state is `running`, `starting`, `applied`,
    `undoing` or `undone`. It also has the `sha256` of `changes`.
    """

    time: str  # UTC, in ISO 8601
    changes: Changes
    id: str = ""  # unique; the host's record names an unfinished run by it


@dataclass(frozen=True, order=True)
class JournalFile:
    """A journal on disk. Its name holds its number, its command and its state."""

    number: int
    command: str
    state: State
    folder: Path
    stored_as: int | None = None  # the number in its name, if that is not yet `number`

    @property
    def path(self) -> Path:
        """Where it is."""
        return self.folder / f"{self.stored_as or self.number}.{self.command}.{self.state}.json"

    @property
    def time(self) -> str:
        """When it was begun, or "" if it is damaged."""
        with suppress(VmplaceError):
            return self.read().time
        return ""

    @property
    def id(self) -> str:
        """What names it to other admins. Journals before version 3 have only their time."""
        with suppress(VmplaceError):
            journal = self.read()
            return journal.id or journal.time
        return ""

    @property
    def finished(self) -> bool:
        """Whether its run left the host in a known state."""
        return self.state in ("applied", "undone")

    def __str__(self) -> str:
        return f"{self.command} {self.number}"

    def read(self) -> Journal:
        """The journal, if it is exactly as it was written."""
        with _state_access(self.path):
            data = self.path.read_bytes()
        source = f"the journal {self.path}"
        try:
            document = load_document(data, "journal", VERSION, source)
            if document.get("sha256") != _digest(document.get("changes")):
                raise MalformedError(f"{source} is damaged: its checksum does not match", "")
            return from_json(Journal, document, source, JOURNAL)
        except InputError as error:
            raise DamagedRecordError(
                error.message,
                "vmplace cannot undo it. Check the domains by hand (the file has their old XML "
                'under "before"), then move the file out of its folder',
            ) from error

    def write(self, journal: Journal) -> None:
        """Put it on disk, whole or not at all, for its owner's eyes only."""
        body = to_json(journal, JOURNAL)
        signed = {"sha256": _digest(body["changes"]), **body}
        text = dump_document("journal", VERSION, signed)
        write_files({self.path: text}, private=[self.path])

    def become(self, state: State) -> "JournalFile":
        """The same journal in another state."""
        changed = replace(self, state=state, stored_as=None)
        with _state_access(self.path):
            self.path.replace(changed.path)
            sync_folder(self.folder)
        return changed

    def keep_copy(self, xml: str) -> Path:
        """Save a definition that an undo is about to overwrite."""
        digest = hashlib.sha256(xml.encode()).hexdigest()[:12]
        path = self.folder / f"{self.number}.overwritten.{digest}.xml"
        write_files({path: xml}, private=[path])
        return path


def _digest(changes: object) -> str:
    return hashlib.sha256(json.dumps(changes, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Journals:
    """The journals that this user has of one host."""

    folder: Path  # for new ones
    others: tuple[Path, ...] = ()  # with those that were made through other URIs of the host

    def entries(self) -> list[JournalFile]:
        """The journals, oldest first.

        Folders that were numbered apart are merged by time, and later journals get higher numbers.
        """
        lists = [_entries_in(folder) for folder in sorted((self.folder, *self.others))]
        found = sorted(entry for entries in lists for entry in entries)
        if len({entry.number for entry in found}) == len(found):
            return found
        found = []
        for entry in heapq.merge(*lists, key=lambda entry: entry.time):
            if found and entry.number <= found[-1].number:
                entry = replace(entry, number=found[-1].number + 1, stored_as=entry.number)
            found.append(entry)
        return found

    def unfinished(self) -> list[JournalFile]:
        """Those whose run was killed or could not be undone, newest first."""
        return [entry for entry in reversed(self.entries()) if not entry.finished]

    def is_finished(self, journal_id: str) -> bool | None:
        """Whether the journal with this id is finished. None if it is not among these."""
        return next((e.finished for e in reversed(self.entries()) if e.id == journal_id), None)

    def begin(
        self, command: str, changes: Changes, journal_id: str = ""
    ) -> tuple[JournalFile, Journal]:
        """Write the next journal, and drop the oldest. By default its id is random."""
        entries = self.entries()
        entry = JournalFile(
            entries[-1].number + 1 if entries else 1, command, "running", self.folder
        )
        journal = Journal(utc_now(), changes, journal_id or os.urandom(8).hex())
        entry.write(journal)
        with _state_access(self.folder):
            for old in [e for e in entries if e.command == command and e.finished][:-KEPT]:
                old.path.unlink()
        return entry, journal

    def prepare(self) -> None:
        """Make the folder, remove half-written files, and give each file its journal's number."""
        with _state_access(self.folder):
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
            sync_folder(self.folder.parent)
            for half_written in self.folder.glob(".vmplace-*.part"):
                half_written.unlink()
        for entry in reversed(self.entries()):
            if entry.stored_as is not None:
                entry.become(entry.state)


def _entries_in(folder: Path) -> list[JournalFile]:
    with _state_access(folder):
        names = [path.name for path in folder.iterdir()] if folder.exists() else []
    matches = filter(None, map(_NAME.fullmatch, names))
    return sorted(JournalFile(int(m[1]), m[2], cast(State, m[3]), folder) for m in matches)


def journals_of(access: Access) -> Journals:
    """The journals of a host. Nothing is changed."""
    uri = access if isinstance(access, str) else access.uri
    if not has_daemon(uri):
        return Journals(folder_of(uri))
    with connect(access) as connection, _state_access(state_dir()):
        own, *others = folders_of(connection.uri, identity_of(connection))
    return Journals(own, tuple(others))


def any_unfinished() -> bool:
    """Whether this user has an unfinished journal of any host. No host is asked."""
    with _state_access(state_dir()):
        folders = [path.parent for path in state_dir().glob("*/*ing.json")]
    return any(Journals(folder).unfinished() for folder in folders)


@contextmanager
def locked(access: Access, notice: Callable[[Notice], None]) -> Iterator[Journals]:
    """Hold the lock of a host, and give its journals."""
    with connect(access, readonly=False) as connection, host_lock(connection, notice):
        give_id(connection)
        journals = journals_of(connection)
        journals.prepare()
        if has_daemon(connection.uri):
            label((journals.folder, *journals.others), identity_of(connection))
        if text := close_run(connection, journals.is_finished):
            notice(text)
        try:
            yield journals
        finally:
            with suppress(VmplaceError):  # the next holder of the lock does it instead
                close_run(connection, journals.is_finished)


@contextmanager
def _state_access(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileSystemError(
            f"cannot use {path}, where vmplace keeps its journals: {error.strerror}",
            "check its permissions and free space, or set VMPLACE_STATE_DIR to another folder",
        ) from error
