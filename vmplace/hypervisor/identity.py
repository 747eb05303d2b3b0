"""Which host is behind a connection, however its URI is spelled."""

import uuid
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from vmplace.hypervisor import notes
from vmplace.hypervisor.connection import Connection, failing
from vmplace.hypervisor.inventory import capabilities_of
from vmplace.xmlparse import parse_xml

_UUIDS: WeakKeyDictionary[Connection, str] = WeakKeyDictionary()
_NAME = "id"
_ABOUT = "The UUID of this secret tells vmplace which host this is. It has no value."


@dataclass(frozen=True, order=True)
class Identity:
    """What tells hosts apart. No one of these is enough.

    The system's daemon and a session's have the same `uuid` and `hostname`, and so may clones. A
    copy of a host's disk has its `id`. Without a UUID in the firmware, libvirt makes one up at each
    start. Runs that lock several hosts do so in the order of their identities, to avoid a deadlock.
    """

    uuid: str  # libvirt's, of the machine
    hostname: str
    id: str  # vmplace's, of the daemon; empty until the first run that locks it


def identity_of(connection: Connection) -> Identity:
    """The identity as it is now. Nothing is changed."""
    with failing(f"identify the host behind {connection.uri}"):
        hostname = connection.raw.getHostname()
    return Identity(host_uuid(connection), hostname, id_of(connection))


def host_uuid(connection: Connection) -> str:
    """libvirt's UUID of the machine. Only a restart of the daemon can change it."""
    if connection not in _UUIDS:
        root = parse_xml(capabilities_of(connection), connection.uri)
        _UUIDS[connection] = root.findtext("host/uuid") or ""
    return _UUIDS[connection]


def id_of(connection: Connection) -> str:
    """The id that vmplace has given the host, if any."""
    if not notes.has_daemon(connection.uri):
        return ""
    with failing(f"identify the host behind {connection.uri}", notes.DRIVER_HINT):
        secret = notes.find_secret(connection, _NAME)
        return str(secret.UUIDString()) if secret else ""


def give_id(connection: Connection) -> None:
    """Give a host its id, unless it has one. The caller holds its lock."""
    if notes.has_daemon(connection.uri) and not id_of(connection):
        with failing(f"give {connection.uri} an id", notes.DRIVER_HINT):
            notes.define_secret(connection, _NAME, str(uuid.uuid4()), _ABOUT)
