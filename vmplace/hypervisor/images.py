"""What a host can tell about its domains' disks: which are the same, and what is in them.

This machine's files are read directly. A remote host shows only the volumes of its storage pools.
"""

import os
import posixpath
import stat
import struct
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from vmplace.hypervisor.connection import Connection, libvirt
from vmplace.model.domain import Domain
from vmplace.model.state import HostState
from vmplace.xmlparse import parse_xml

# The first bytes of each format that QEMU reads. A LUKS header is left out, as a guest may well
# encrypt the whole of a raw disk.
_SIGNATURES: dict[str, tuple[int, bytes | tuple[bytes, ...]]] = {
    "qcow2": (0, b"QFI\xfb"),
    "qed": (0, b"QED\0"),
    "vdi": (64, b"\x7f\x10\xda\xbe"),
    "vhdx": (0, b"vhdxfile"),
    "vmdk": (0, (b"KDMV", b"# Disk DescriptorFile")),
    "vpc": (0, b"conectix"),
}
_MOST_BACKING_FILES = 200  # libvirt's own limit for a chain


class Image(NamedTuple):
    """What an image's header says."""

    format: str
    backing: str | None = None  # the path of the image under it


class Images:
    """The disks of one host. Without a connection, that host is this machine."""

    def __init__(self, connection: Connection | None) -> None:
        self._connection = connection
        self._local = connection is None or connection.local
        self._names: dict[str, str] = {}  # the real name for each name that was asked about
        self._first: dict[object, str] = {}  # the first name under which each disk was met

    def real_name(self, source: str) -> str:
        """One name for a disk, whether it is reached by a path, a link or a pool's volume."""
        if source not in self._names:
            path = self._path(source)
            self._names[source] = self._first.setdefault(self._identity(path), path)
        return self._names[source]

    def header(self, source: str) -> Image | None:
        """What an image's header says. None if the image is missing or cannot be read."""
        path = self.real_name(source)
        if self._local and path.startswith("/"):
            with suppress(OSError):
                return _read_header(path)
        if volume := self._volume(path):
            with suppress(libvirt().libvirtError):
                root = parse_xml(volume.XMLDesc().encode(), f"the volume {path}")
                for found in root.iterfind("target/format[@type]"):
                    kind = found.get("type", "")
                    kind = kind if kind in _SIGNATURES else "raw"
                    return Image(kind, root.findtext("backingStore/path"))
        return None

    def raw_content(self, source: str, uuid: str) -> Image | None:
        """What is in a disk that a defined domain opens as raw. A remote host tells that too."""
        if self._connection:
            domain = self._connection.raw.lookupByUUIDString(uuid)
            with suppress(libvirt().libvirtError):
                return Image(_format_of(domain.blockPeek(source, 0, 512)))
        return None

    def resolved(self, domain: Domain) -> Domain:
        """The domain with its disks' real names, and the backing files that their headers name."""
        if not (domain.disks or domain.backing_files or domain.qcow2_disks):
            return domain
        under = [*domain.backing_files, *(b for d in domain.qcow2_disks for b in self._chain(d))]
        return replace(
            domain,
            disks=tuple(map(self.real_name, domain.disks)),
            backing_files=tuple(dict.fromkeys(map(self.real_name, under))),
        )

    def resolved_state(self, state: HostState) -> HostState:
        """The host's state with every domain resolved."""
        domains = (
            replace(d, stored=self.resolved(d.stored), live=d.live and self.resolved(d.live))
            for d in state.domains
        )
        return replace(state, domains=tuple(domains))

    def _chain(self, source: str) -> list[str]:
        chain = [source]
        while len(chain) <= _MOST_BACKING_FILES and (image := self.header(chain[-1])):
            if image.backing is None:
                break
            chain.append(image.backing)
        return chain[1:]

    def _path(self, source: str) -> str:
        if not source.startswith("/") and (volume := self._volume(source)):
            with suppress(libvirt().libvirtError):
                source = volume.path()
        return os.path.realpath(source) if self._local and source.startswith("/") else source

    def _identity(self, path: str) -> object:
        if self._local:
            with suppress(OSError):
                found = os.stat(path)  # noqa: PTH116 (pathlib is slow for thousands of disks)
                return (
                    found.st_rdev if stat.S_ISBLK(found.st_mode) else (found.st_dev, found.st_ino)
                )
        elif volume := self._volume(path):
            return volume.key()
        return path

    def _volume(self, source: str) -> Any:
        """libvirt's volume for a path or for POOL/VOLUME, if it has one."""
        if self._connection is None or "://" in source:
            return None
        with suppress(libvirt().libvirtError):
            if source.startswith("/"):
                return self._connection.raw.storageVolLookupByPath(source)
            pool, _, name = source.partition("/")
            return self._connection.raw.storagePoolLookupByName(pool).storageVolLookupByName(name)
        return None


def _format_of(head: bytes) -> str:
    kinds = (kind for kind, (at, magic) in _SIGNATURES.items() if head.startswith(magic, at))
    return next(kinds, "raw")


def _read_header(path: str) -> Image:
    """The file is opened without blocking, as it may be a pipe or an empty drive."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        head = os.pread(descriptor, 512, 0).ljust(512, b"\0")
        kind = _format_of(head)
        offset, length = struct.unpack_from(">QI", head, 8)
        if kind != "qcow2" or not 0 < offset < 2**32:
            return Image(kind)
        name = os.fsdecode(os.pread(descriptor, min(length, 1023), offset)).partition("\0")[0]
        return Image(kind, posixpath.normpath(posixpath.join(posixpath.dirname(path), name)))
    finally:
        os.close(descriptor)
