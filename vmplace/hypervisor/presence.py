"""Whether the host has what a guest needs to start, as far as a connection can tell."""

import errno
import re
from pathlib import Path
from typing import Any, NamedTuple, cast

from vmplace.domain.attached import Kind, Resource
from vmplace.hypervisor.connection import Connection, embed_root, failing, libvirt
from vmplace.hypervisor.inventory import capabilities_of, if_supported
from vmplace.xmlparse import Element, parse_xml

_NETWORK_SOCKETS = ("/run/libvirt/libvirt-sock", "/run/libvirt/virtnetworkd-sock")
_FOLDERS = {
    Kind.BRIDGE: "/sys/class/net/",
    Kind.INTERFACE: "/sys/class/net/",
    Kind.PCI_DEVICE: "/sys/bus/pci/devices/",
}


class Absence(NamedTuple):
    """Why a resource cannot be used, or why it is in doubt."""

    reason: str  # follows its name in a message
    certain: bool = True


_MISSING = Absence("does not exist")
_UNKNOWN = Absence("cannot be checked over this connection", certain=False)
# Pools and the list of interfaces can be incomplete or out of date.
_UNLISTED = Absence("is not among those that libvirt lists, and may not exist", certain=False)


def look_for(connection: Connection, resource: Resource, user: str | None = None) -> Absence | None:
    """Why the host lacks a resource, or None. `user` is the UUID of a defined domain with it."""
    kind, name = resource
    if connection.local and kind not in (Kind.NETWORK, Kind.VOLUME):
        return _on_this_machine(kind, name)
    api = libvirt()
    try:
        return _ask(connection.raw, kind, name, user)
    except api.libvirtError as error:
        code = error.get_error_code()
        if code in (
            api.VIR_ERR_NO_NETWORK,
            api.VIR_ERR_NO_NODE_DEVICE,
            api.VIR_ERR_NO_STORAGE_POOL,
        ):
            return _MISSING
        if code == api.VIR_ERR_NO_STORAGE_VOL and kind is Kind.VOLUME:
            return _MISSING  # a start looks in the same list
        if code in (api.VIR_ERR_NO_STORAGE_VOL, api.VIR_ERR_NO_INTERFACE):
            return _UNLISTED
        if user and kind is Kind.DISK and error.get_int1() == errno.ENOENT:
            return _MISSING
    # An embedded driver has no networks of its own. At a start, it asks the system's daemon.
    alone = embed_root(connection.uri) and all(_stat(s) == _MISSING for s in _NETWORK_SOCKETS)
    if kind is Kind.NETWORK and alone:
        return Absence("does not exist, as no daemon of libvirt runs to provide it")
    return _UNKNOWN


def _on_this_machine(kind: Kind, name: str) -> Absence | None:
    path = _FOLDERS.get(kind, "") + name
    return _stat(path) if path.startswith("/") else None  # QEMU has its own search path


def _stat(path: str) -> Absence | None:
    try:
        Path(path).stat()
    except (FileNotFoundError, NotADirectoryError):
        return _MISSING
    except OSError as error:
        return Absence(f"cannot be checked ({error.strerror})", certain=False)
    return None


def _ask(raw: Any, kind: Kind, name: str, user: str | None) -> Absence | None:
    """Ask libvirt for a resource. Each lookup raises if it finds nothing."""
    if kind is Kind.NETWORK:
        return None if raw.networkLookupByName(name).isActive() else Absence("is not active")
    if kind is Kind.VOLUME:
        pool_name, _, volume = name.partition("/")
        pool = raw.storagePoolLookupByName(pool_name)
        if not pool.isActive():
            return Absence("is in a pool that is not active")
        pool.storageVolLookupByName(volume)
    elif kind is Kind.PCI_DEVICE:
        raw.nodeDeviceLookupByName("pci_" + re.sub("[:.]", "_", name))
    elif kind in (Kind.BRIDGE, Kind.INTERFACE):
        raw.interfaceLookupByName(name)
    elif kind is Kind.FILE:
        return _UNKNOWN
    elif user:
        raw.lookupByUUIDString(user).blockInfo(name)  # the daemon opens the file
    else:
        raw.storageVolLookupByPath(name)
    return None


def under_snapshots(connection: Connection, uuid: str) -> set[str]:
    """The images that a domain's external snapshots froze. Its XML may no longer name them."""
    with failing(f"read the snapshots of domain {uuid}"):
        snapshots = if_supported(connection.raw.lookupByUUIDString(uuid).listAllSnapshots) or ()
        roots = [parse_xml(s.getXMLDesc().encode(), "a snapshot") for s in snapshots]
    frozen = "domain/devices/disk[target/@dev = /*/disks/disk[@snapshot='external']/@name]/source"
    sources = (source for root in roots for source in cast(list[Element], root.xpath(frozen)))
    return {source.get("file") or source.get("dev") or "" for source in sources}


def guest_types(connection: Connection) -> set[tuple[str | None, str | None]] | None:
    """Each domain type and architecture that QEMU's driver has an emulator for, or None."""
    if not connection.qemu:
        return None
    arches = parse_xml(capabilities_of(connection), connection.uri).iterfind("guest/arch")
    return {(d.get("type"), arch.get("name")) for arch in arches for d in arch.iterfind("domain")}
