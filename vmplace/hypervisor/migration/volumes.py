"""What a host's libvirt shows of a piece of storage, and the volumes that are made for copies."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lxml import etree

from vmplace.domain.edit import add
from vmplace.domain.storage import Medium, Store, is_loopback
from vmplace.hypervisor.connection import Connection, failing, libvirt
from vmplace.xmlparse import Element, parse_xml

_ON_A_SERVER = ("netfs", "gluster", "rbd", "iscsi-direct", "vstorage")
_OF_FILES = ("dir", "fs", "netfs", "vstorage")
_OF_LUNS = ("iscsi", "scsi")  # a volume's key is what scsi_id prints
# The names that udev and multipath make of an NAA or EUI-64 id. Serial numbers are left out: those
# of virtual disks and cheap enclosures repeat from host to host.
_WWID = re.compile(
    r"(?:/dev/disk/by-id/(?:wwn-0x|nvme-eui\.|(?:scsi-|dm-name-|dm-uuid-mpath-)[23])"
    r"|/dev/mapper/[23]|[23])(?!0+\b)([0-9a-f]{16,32}(?:-part\d+)?)"
)


@dataclass(frozen=True)
class Sight:
    """One host's view of a piece of storage."""

    path: str
    exists: bool | None = None  # None if libvirt cannot tell
    block: bool = False
    pool: str | None = None  # the active pool that has it, or would hold it
    place: str | None = None  # the server and the name there, if that pool is on a server
    wwids: frozenset[str] = frozenset()
    stamp: str | None = None  # a file's size and times, which are the same from every host
    backing: str | None = None  # the image under it, by its own header


class Storage:
    """A host's storage pools and block devices. Each pool is listed anew before it is believed."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._listed: dict[str, set[str] | None] = {}

    def look(self, store: Store) -> Sight:
        """What libvirt shows of it."""
        sight = Sight(store.name, block=store.medium is Medium.BLOCK)
        if store.medium is Medium.OTHER:
            return sight
        with suppress(libvirt().libvirtError):  # no pool has it, or there is no storage driver
            sight = self._in_pool(sight, *self._find(store))
        if not _is_device(sight.path):
            return sight
        names = self._devices.get(sight.path)
        wwids = sight.wwids | _wwids(names or [sight.path])
        return replace(sight, block=True, wwids=wwids, exists=True if names else sight.exists)

    def chain(self, store: Store) -> Iterator[tuple[Store, Sight]]:
        """A disk, and the images that the headers put under it."""
        seen = set()
        while store.name not in seen:
            seen.add(store.name)
            yield store, (sight := self.look(store))
            if sight.backing and store.format != "raw":  # a raw disk's header is the guest's data
                store = Store(sight.backing, Medium.FILE, store.target, format="")

    def _find(self, store: Store) -> tuple[Any, str]:
        """The pool that has it or would have it, and its name there."""
        raw = self._connection.raw
        if store.medium is Medium.VOLUME:
            pool, _, name = store.name.partition("/")
            return raw.storagePoolLookupByName(pool), name
        if _is_device(store.name):
            volume = raw.storageVolLookupByPath(store.name)
            return volume.storagePoolLookupByVolume(), volume.name()
        folder, name = posixpath.split(store.name)
        return self._pools_by_folder.get(folder), name

    def _in_pool(self, sight: Sight, pool: Any, name: str) -> Sight:
        if not (pool and pool.isActive()) or (volumes := self._list_anew(pool)) is None:
            return sight
        about = _about(pool)
        sight = replace(sight, pool=pool.name(), block=about.get("type") not in _OF_FILES)
        if name not in volumes:
            path = posixpath.join(about.findtext("target/path") or "", name)
            return replace(sight, path=path, exists=False)
        volume = parse_xml(pool.storageVolLookupByName(name).XMLDesc().encode(), name)
        parts = ("physical", "target/timestamps/mtime", "target/timestamps/ctime")
        stamp = " ".join(volume.findtext(part) or "" for part in parts)
        block = volume.get("type") != "file"
        return replace(
            sight,
            path=volume.findtext("target/path") or sight.path,
            exists=True,
            block=block,
            place=_place(about, name),
            wwids=_wwids([volume.findtext("key") or ""] * (about.get("type") in _OF_LUNS)),
            stamp=None if block else stamp,
            backing=volume.findtext("backingStore/path"),
        )

    def _list_anew(self, pool: Any) -> set[str] | None:
        """The names of a pool's volumes, after one refresh. None if that failed.

        libvirt lists a pool when it starts, and knows nothing of files that came since.
        """
        if pool.name() not in self._listed:
            self._listed[pool.name()] = None
            pool.refresh()
            self._listed[pool.name()] = set(pool.listVolumes())
        return self._listed[pool.name()]

    @cached_property
    def _pools_by_folder(self) -> dict[str, Any]:
        active = libvirt().VIR_CONNECT_LIST_STORAGE_POOLS_ACTIVE
        return {
            posixpath.normpath(_about(pool).findtext("target/path") or ""): pool
            for pool in self._connection.raw.listAllStoragePools(active)
        }

    @cached_property
    def _devices(self) -> dict[str, list[str]]:
        """All the names of each block device that udev knows, by each of them."""
        api, found = libvirt(), {}
        with suppress(api.libvirtError):  # there is no driver for devices
            raw = self._connection.raw
            for device in raw.listAllDevices(api.VIR_CONNECT_LIST_NODE_DEVICES_CAP_STORAGE):
                root = parse_xml(device.XMLDesc().encode(), "a block device")
                names = [node.text or "" for node in root.iterfind("devnode")]
                found.update(dict.fromkeys(names, names))
        return found


def _about(pool: Any) -> Element:
    return parse_xml(pool.XMLDesc().encode(), "a storage pool")


def _is_device(path: str) -> bool:
    return path.startswith("/dev/") and not path.startswith("/dev/shm/")


def _wwids(names: Iterable[str]) -> frozenset[str]:
    return frozenset(match[1] for name in names if (match := _WWID.fullmatch(name)))


def _place(pool: Element, name: str) -> str | None:
    hosts = [(h.get("name", ""), h.get("port", "")) for h in pool.iterfind("source/host")]
    if pool.get("type") not in _ON_A_SERVER or any(is_loopback(host) for host, _ in hosts):
        return None
    paths = [part.get("path", "").rstrip("/") for part in pool.iterfind("source/*[@path]")]
    return repr((pool.get("type"), sorted(hosts), pool.findtext("source/name"), paths, name))


def create_volume(connection: Connection, pool: str, store: Store, capacity: int) -> Any:
    """An empty image for a copy. libvirt refuses if a file is there, even an unlisted one."""
    root = etree.Element("volume")
    add(root, "name", posixpath.basename(store.name))
    add(root, "capacity", capacity)
    add(root, "allocation", 0)
    add(root, "target")
    add(root[-1], "format", type=store.format)
    if store.format == "qcow2":
        add(root[-1], "compat", "1.1")
    with failing(f"create {store.name} on {connection.uri}", f"see `virsh vol-list {pool}` there"):
        xml = etree.tostring(root, encoding="unicode")
        return connection.raw.storagePoolLookupByName(pool).createXML(xml)
