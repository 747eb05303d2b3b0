"""The storage that a domain's XML names, as a migration must account for it."""

import ipaddress
import posixpath
from collections.abc import Collection, Iterator
from enum import Enum
from typing import NamedTuple, cast

from vmplace.domain.edit import clone, remove
from vmplace.xmlparse import Element


class Medium(Enum):
    """How the host reaches a piece of storage."""

    FILE = "file"
    BLOCK = "block"
    VOLUME = "volume"
    NVDIMM = "nvdimm"  # a file or device that QEMU migrates as memory
    OTHER = "other"  # a folder, a socket, a PCI device, or a server that each host finds for itself


class Store(NamedTuple):
    """Something on a host that holds a guest's data."""

    name: str  # its path, or POOL/VOLUME
    medium: Medium
    target: str = ""  # the disk that it is part of, such as vda
    own: bool = False  # it is the top of a disk that this guest alone writes, so it can be copied
    format: str = "raw"


def stores(root: Element) -> list[Store]:
    """All that must be the same on another host: disks, the images under them, and the like.

    A disk on a server that the XML names is the same from every host, and is left out.
    """
    found = [store for disk in root.iterfind("devices/disk") for store in _layers(disk)]
    for path in root.iterfind("devices/memory/source/path"):
        found.append(Store(posixpath.normpath(path.text or ""), Medium.NVDIMM))
    for source in root.iterfind("devices/filesystem/source"):
        if name := source.get("dir") or source.get("file") or source.get("socket"):
            found.append(Store(name, Medium.OTHER))
    for source in root.iterfind("devices/hostdev[@type='scsi']/source[adapter]"):
        found.append(Store(_words(source), Medium.OTHER))
    return found


def _layers(disk: Element) -> Iterator[Store]:
    target = next((t.get("dev", "") for t in disk.iterfind("target")), "")
    image = next((driver.get("type", "raw") for driver in disk.iterfind("driver")), "raw")
    for layer in (disk, *disk.iter("backingStore", "dataStore")):
        source = layer.find("source")
        if source is not None and (found := _named(source)):
            own = layer is disk and not disk.xpath("readonly | shareable")
            yield Store(*found, target, own, image)


def _named(source: Element) -> tuple[str, Medium] | None:
    for attribute, medium in (("file", Medium.FILE), ("dev", Medium.BLOCK)):
        if path := source.get(attribute):
            return posixpath.normpath(path), medium
    if volume := source.get("volume"):
        return f"{source.get('pool')}/{volume}", Medium.VOLUME
    if protocol := source.get("protocol"):
        servers = [host.get("name", "") for host in source.iterfind("host")]
        if servers and all(name and not is_loopback(name) for name in servers):
            return None
        return f"{protocol}:{source.get('name', '')}", Medium.OTHER
    name = source.get("dir") or source.get("path") or _words(source)
    return (name, Medium.OTHER) if name else None  # else it is an empty drive


def _words(source: Element) -> str:
    """A name for a device that has only an address."""
    parts = source.iterchildren("adapter", "address")
    return ":".join(str(value) for part in parts for value in part.attrib.values())


def nvram_path(root: Element) -> str | None:
    """The file with the firmware's variables. A live migration writes it on the destination."""
    paths = cast(list[str], root.xpath("os/nvram/text() | os/nvram/source/@file"))
    return next((posixpath.normpath(path.strip()) for path in paths if path.strip()), None)


def is_loopback(host: str) -> bool:
    """Whether a host name or an address stands for whichever machine uses it."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() in ("localhost", "localhost.localdomain", "ip6-localhost")


def flattened(root: Element, names: Collection[str]) -> Element:
    """The domain without the images under these disks, as the copy of a disk has all its data."""
    root = clone(root)
    for disk in root.iterfind("devices/disk"):
        if any(store.own and store.name in names for store in _layers(disk)):
            remove([*disk.findall("backingStore"), *disk.findall("source/dataStore")])
    return root


def relabels_files(live: Element) -> bool:
    """Whether libvirt takes one of a running guest's image files back when the guest leaves."""
    models = {
        label.get("model")
        for label in live.iterfind("seclabel[@relabel='yes']")
        if label.get("model") in ("dac", "selinux")
    }
    return any(
        models - {label.get("model") for label in source.iterfind("seclabel[@relabel='no']")}
        for disk in live.iterfind("devices/disk")
        if not disk.xpath("readonly | shareable")
        for source in disk.iterfind("source")
        if source.get("file") or source.get("volume")
    )
