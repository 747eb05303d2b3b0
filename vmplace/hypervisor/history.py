"""The folders that hold a host's journals.

Each way to reach a host, such as locally or by name, has a folder. Beside it, `FOLDER.host` says
which host was there. A host's history is all the folders that name it.
"""

import hashlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from vmplace.errors import InputError
from vmplace.files import read_bytes, write_files
from vmplace.formats.codec import dump_document, from_json, load_document
from vmplace.formats.stored import IDENTITY
from vmplace.hypervisor.connection import embed_root
from vmplace.hypervisor.identity import Identity

VERSION = 1
_SUFFIX = ".host"


def utc_now() -> str:
    """The present time as records store it: UTC, in ISO 8601."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def state_dir() -> Path:
    """The folder of all that vmplace records on this machine."""
    if chosen := os.environ.get("VMPLACE_STATE_DIR"):
        return Path(chosen)
    if os.geteuid() == 0:
        return Path("/var/lib/vmplace")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "vmplace"


def folder_of(uri: str) -> Path:
    """The folder for a URI. URIs that differ only in transport or user have the same."""
    parts = urlsplit(uri)
    host = "" if parts.hostname in (None, "localhost") and not parts.port else parts.netloc
    host = host.rpartition("@")[2].lower()
    user = parts.username if parts.path == "/session" else None
    root = embed_root(uri)
    place = root.resolve() if root else parse_qs(parts.query).get("socket", [""])[0]
    words = [parts.scheme.partition("+")[0], user, host, parts.path, place]
    address = " ".join(str(word) for word in words if word)
    readable = re.sub(r"[^\w.]+", "-", address, flags=re.ASCII)[:60].strip("-")
    return state_dir() / f"{readable}-{hashlib.sha256(address.encode()).hexdigest()[:8]}"


def folders_of(uri: str, host: Identity) -> list[Path]:
    """The folder for new journals of the host at this URI, then the others that it has.

    A host that has the same id at the same URI is the same, even with a new name or UUID. At
    another URI it could be a clone, so its name and UUID must agree too.
    """
    labels = dict(_labels())
    own = folder_of(uri)
    if own in labels and labels[own].id != host.id:  # the URI has led to another host
        own = own.with_name(f"{own.name}-{host.id[:8]}")
    known = {host, labels.get(own)}
    return [own, *(folder for folder in labels if folder != own and labels[folder] in known)]


def label(folders: Sequence[Path], host: Identity) -> None:
    """Note beside each folder that it is this host's."""
    text = dump_document("identity", VERSION, host, IDENTITY)
    paths = (Path(f"{folder}{_SUFFIX}") for folder in folders)
    write_files({path: text for path in paths if _read_label(path) != host})


def _labels() -> Iterator[tuple[Path, Identity]]:
    """Each folder of journals, with the host that its label names.

    A folder whose label cannot be read is left to its URI, like one that has none.
    """
    for path in sorted(state_dir().glob(f"*{_SUFFIX}"), key=str):
        if host := _read_label(path):
            yield path.with_suffix(""), host


def _read_label(path: Path) -> Identity | None:
    try:
        return _parse_label(read_bytes(path), str(path))
    except InputError:
        return None


@cache  # a run on a fleet reads every label once for each host
def _parse_label(data: bytes, path: str) -> Identity:
    return from_json(Identity, load_document(data, "identity", VERSION, path), path, IDENTITY)
