"""Small named texts that vmplace keeps on a host, where everyone who connects finds them.

A note is the description of a libvirt secret that has no value. The secret driver serves every
hypervisor, needs no privileges in a session, stores its objects on disk, and shows them to
read-only connections. The embedded driver has no secrets, so its notes are files in its root.
Those of the test driver last as long as the connection.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from vmplace.errors import DamagedRecordError
from vmplace.files import decode, write_files
from vmplace.host.tree import Dump
from vmplace.hypervisor.connection import Connection, embed_root, failing, libvirt
from vmplace.hypervisor.inventory import if_supported
from vmplace.xmlparse import parse_xml

DRIVER_HINT = (
    "vmplace keeps a host's lock and record as libvirt secrets; install libvirt's secret driver, "
    "and with modular daemons run: systemctl enable --now virtsecretd.socket virtsecretd-ro.socket"
)
ENFORCED = "enforced"  # a note that exists while the host has the units of `vmplace enforce`
_PREFIX = "/vmplace/"
_in_memory: "WeakKeyDictionary[Any, dict[str, str]]" = WeakKeyDictionary()


def has_daemon(uri: str) -> bool:
    """Whether other processes can reach the same host. Embedded and test drivers serve only one."""
    return not (embed_root(uri) or uri.startswith("test"))


def read_note(connection: Connection, name: str) -> str | None:
    """The text of a note, if the host has it."""
    if has_daemon(connection.uri):
        with failing(f"read {_PREFIX}{name} on {connection.uri}", DRIVER_HINT), unless_gone():
            secret = find_secret(connection, name)
            return None if secret is None else description_of(secret)
        return None
    if (path := _file(connection, name)) is None:
        return _in_memory.get(connection.raw, {}).get(name)
    try:
        return decode(path.read_bytes(), str(path))
    except FileNotFoundError:
        return None
    except OSError as error:
        message = f"cannot read {path}: {error.strerror}"
        raise DamagedRecordError(message, "check its permissions") from error


def note_on_disk(dump: Dump, name: str) -> str | None:
    """The text of a note of the system daemon, read from its file, as the daemon may not run."""
    path = f"etc/libvirt/secrets/{_uuid_of(name)}.xml"
    data = dump.tree.read(path)
    return None if data is None else parse_xml(data, f"/{path}").findtext("description") or ""


def list_notes(connection: Connection, prefix: str) -> list[str]:
    """The names of the notes that begin with `prefix`."""
    if has_daemon(connection.uri):
        with failing(f"list the secrets of {connection.uri}", DRIVER_HINT):
            used = [s.usageID() or "" for s in if_supported(connection.raw.listAllSecrets) or ()]
        names = [name.removeprefix(_PREFIX) for name in used if name.startswith(_PREFIX)]
    elif path := _file(connection, prefix):
        names = [note.stem for note in path.parent.glob("*.json")]
    else:
        names = list(_in_memory.get(connection.raw, {}))
    return sorted(name for name in names if name.startswith(prefix))


def write_note(connection: Connection, name: str, text: str) -> None:
    """Store a note, whole or not at all. The caller holds the host's lock."""
    if has_daemon(connection.uri):
        with failing(f"write {_PREFIX}{name} on {connection.uri}", DRIVER_HINT):
            define_secret(connection, name, _uuid_of(name), text)
    elif path := _file(connection, name):
        write_files({path: text})
    else:
        _in_memory.setdefault(connection.raw, {})[name] = text


def remove_note(connection: Connection, name: str) -> None:
    """Remove a note, if the host has it."""
    if has_daemon(connection.uri):
        with failing(f"remove {_PREFIX}{name} on {connection.uri}", DRIVER_HINT), unless_gone():
            connection.raw.secretLookupByUUIDString(_uuid_of(name)).undefine()
    elif path := _file(connection, name):
        path.unlink(missing_ok=True)
    else:
        _in_memory.get(connection.raw, {}).pop(name, None)


def removal_command(connection: Connection, name: str) -> str:
    """How an operator removes a note."""
    path = _file(connection, name)
    return f"rm {path}" if path else f"virsh secret-undefine {_uuid_of(name)}"


def find_secret(connection: Connection, name: str) -> Any:
    """The secret of this name, or None. A daemon without the secret driver has none."""
    volume = libvirt().VIR_SECRET_USAGE_TYPE_VOLUME
    with unless_gone():
        return if_supported(connection.raw.secretLookupByUsage, volume, _PREFIX + name)
    return None


def define_secret(connection: Connection, name: str, secret_uuid: str, text: str) -> Any:
    """Store a secret. libvirt refuses it if one with another UUID has the name."""
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return connection.raw.secretDefineXML(
        f"<secret ephemeral='no' private='no'><uuid>{secret_uuid}</uuid>"
        f"<description>{escaped}</description>"
        f"<usage type='volume'><volume>{_PREFIX}{name}</volume></usage></secret>"
    )


def description_of(secret: Any) -> str:
    """The text that a secret was stored with."""
    return parse_xml(secret.XMLDesc().encode(), "a secret").findtext("description") or ""


@contextmanager
def unless_gone() -> Iterator[None]:
    """Leave the block quietly if a secret that it uses does not exist."""
    try:
        yield
    except libvirt().libvirtError as error:
        if error.get_error_code() != libvirt().VIR_ERR_NO_SECRET:
            raise


def _uuid_of(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"urn:vmplace:{name}"))


def _file(connection: Connection, name: str) -> Path | None:
    root = embed_root(connection.uri)
    return root / "etc/vmplace" / f"{name}.json" if root else None
