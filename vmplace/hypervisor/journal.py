"""The journals of a connection, and the lock that lets one run at a time change it.

A journal is `NUMBER.COMMAND.STATE.json`. Its state changes by renaming, which a full disk allows.
"""

import fcntl
import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, cast
from urllib.parse import parse_qs, urlsplit

from vmplace.errors import InputError, SystemFailureError
from vmplace.files import sync_folder, write_files
from vmplace.formats.codec import dump_document, from_json, load_document, to_json
from vmplace.formats.stored import JOURNAL
from vmplace.hypervisor.connection import embed_root
from vmplace.hypervisor.definitions import Define
from vmplace.hypervisor.lifetime import Autostart, Prune
from vmplace.hypervisor.pinning import Repin
from vmplace.hypervisor.pools import Grow
from vmplace.hypervisor.running import Start
from vmplace.hypervisor.steps import Step
from vmplace.phrases import count_of

VERSION = 2
KEPT = 100  # finished journals of each command
LOCK_SECONDS = 120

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

    @property
    def version(self) -> int:
        """The oldest format that holds them. Its readers would pass over steps of a later one."""
        return 2 if self.prunes or self.autostarts else 1

    @property
    def steps(self) -> tuple[Step, ...]:
        """All of them, in the order in which they are made."""
        stored: tuple[Step, ...] = (*self.prunes, *self.definitions, *self.autostarts)
        return (*self.pools, *stored, *self.repins, *self.starts)

    def summary(self) -> str:
        """Such as `2 new domains, 2 starts`."""
        new = sum(step.before is None for step in self.definitions)
        counts = {
            "larger pool": len(self.pools),
            "pruned domain": len(self.prunes),
            "new domain": new,
            "changed domain": len(self.definitions) - new,
            "autostart setting": len(self.autostarts),
            "live move": len(self.repins),
            "start": len(self.starts),
        }
        return ", ".join(count_of(n, noun) for noun, n in counts.items() if n) or "no changes"


@dataclass(frozen=True)
class Journal:
    """What a journal file holds. Its definitions include their secrets.

    The file is `NUMBER.COMMAND.STATE.json`, where the state is `running`, `starting`, `applied`,
    `undoing` or `undone`. It also has the `sha256` of `changes`. Its version is 2 if there are
    `prunes` or `autostarts`, so that release 0.1.0 refuses it instead of undoing half of it.
    """

    time: str  # UTC, in ISO 8601
    changes: Changes


@dataclass(frozen=True, order=True)
class JournalFile:
    """A journal on disk. Its name holds its number, its command and its state."""

    number: int
    command: str
    state: State
    folder: Path

    @property
    def path(self) -> Path:
        """Where it is."""
        return self.folder / f"{self.number}.{self.command}.{self.state}.json"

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
                raise InputError(f"{source} is damaged: its checksum does not match", "")
            return from_json(Journal, document, source, JOURNAL)
        except InputError as error:
            raise SystemFailureError(
                error.message,
                "vmplace cannot undo it. Check the domains by hand (the file has their old XML "
                'under "before"), then move the file out of its folder',
            ) from error

    def write(self, journal: Journal) -> None:
        """Put it on disk, whole or not at all, for its owner's eyes only."""
        body = to_json(journal, JOURNAL)
        signed = {"sha256": _digest(body["changes"]), **body}
        text = dump_document("journal", journal.changes.version, signed)
        write_files({self.path: text}, private=[self.path])

    def become(self, state: State) -> "JournalFile":
        """The same journal in another state."""
        changed = replace(self, state=state)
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
    """The folder of one connection's journals."""

    folder: Path

    def entries(self) -> list[JournalFile]:
        """The journals, oldest first."""
        with _state_access(self.folder):
            names = [path.name for path in self.folder.iterdir()] if self.folder.exists() else []
        matches = filter(None, map(_NAME.fullmatch, names))
        return sorted(JournalFile(int(m[1]), m[2], cast(State, m[3]), self.folder) for m in matches)

    def unfinished(self) -> list[JournalFile]:
        """Those whose run was killed or could not be undone, newest first."""
        return [entry for entry in reversed(self.entries()) if not entry.finished]

    def begin(self, command: str, changes: Changes) -> tuple[JournalFile, Journal]:
        """Write the next journal, and drop the oldest."""
        entries = self.entries()
        entry = JournalFile(
            entries[-1].number + 1 if entries else 1, command, "running", self.folder
        )
        journal = Journal(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), changes)
        entry.write(journal)
        with _state_access(self.folder):
            for old in [e for e in entries if e.command == command and e.finished][:-KEPT]:
                old.path.unlink()
        return entry, journal


def journals_of(uri: str) -> Journals:
    """The journals of a connection. URIs that differ only in transport or user share them."""
    parts = urlsplit(uri)
    host = "" if parts.hostname in (None, "localhost") and not parts.port else parts.netloc
    host = host.rpartition("@")[2].lower()
    user = parts.username if parts.path == "/session" else None
    root = embed_root(uri)
    place = root.resolve() if root else parse_qs(parts.query).get("socket", [""])[0]
    words = [parts.scheme.partition("+")[0], user, host, parts.path, place]
    identity = " ".join(str(word) for word in words if word)
    readable = re.sub(r"[^\w.]+", "-", identity, flags=re.ASCII)[:60].strip("-")
    return Journals(state_dir() / f"{readable}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}")


def state_dir() -> Path:
    """The folder of all that vmplace records on this machine."""
    if chosen := os.environ.get("VMPLACE_STATE_DIR"):
        return Path(chosen)
    if os.geteuid() == 0:
        return Path("/var/lib/vmplace")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "vmplace"


@contextmanager
def locked(uri: str, notice: Callable[[str], None]) -> Iterator[Journals]:
    """Hold a connection's lock. The kernel frees it when the process ends, however it ends."""
    journals = journals_of(uri)
    with _state_access(journals.folder):
        journals.folder.parent.mkdir(parents=True, exist_ok=True)
        journals.folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(journals.folder.parent)
        descriptor = os.open(journals.folder, os.O_RDONLY)
    try:
        _wait_for_lock(descriptor, uri, notice)
        with _state_access(journals.folder):
            for half_written in journals.folder.glob(".vmplace-*.part"):
                half_written.unlink()
        yield journals
    finally:
        os.close(descriptor)


def _wait_for_lock(descriptor: int, uri: str, notice: Callable[[str], None]) -> None:
    for attempt in range(LOCK_SECONDS * 10):
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if attempt == 0:
                notice(f"waiting for another vmplace that is changing {uri}")
            time.sleep(0.1)
    raise SystemFailureError(
        f"another vmplace has been changing {uri} for over {LOCK_SECONDS} s",
        "let it finish, or answer its question; `lslocks` shows its process",
    )


@contextmanager
def _state_access(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SystemFailureError(
            f"cannot use {path}, where vmplace keeps its journals: {error.strerror}",
            "check its permissions and free space, or set VMPLACE_STATE_DIR to another folder",
        ) from error
