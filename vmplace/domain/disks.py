"""The disks that a guest writes to, and the images that they are based on."""

import posixpath

from vmplace.domain.fields import attribute
from vmplace.xmlparse import Element

_MAY_BE_SHARED = ("readonly", "shareable", "transient")


def writable_disks(root: Element) -> tuple[str, ...]:
    """The source of each disk that a second writer would destroy. No name holds a secret."""
    names = (
        _source_name(source)
        for disk in root.iterfind("devices/disk")
        if disk.get("device") != "cdrom" and all(disk.find(tag) is None for tag in _MAY_BE_SHARED)
        for source in disk.iterfind("source")
    )
    return tuple(dict.fromkeys(filter(None, names)))


def backing_files(root: Element) -> tuple[str, ...]:
    """The images under the guest's disks, as far as the XML lists them."""
    names = map(_source_name, root.iterfind("devices/disk//backingStore/source"))
    return tuple(dict.fromkeys(filter(None, names)))


def declared_formats(root: Element) -> dict[str, str]:
    """The format in which QEMU opens each disk, by its source."""
    return {
        name: attribute(disk, "driver", "type") or "raw"
        for disk in root.iterfind("devices/disk")
        for name in filter(None, map(_source_name, disk.iterfind("source")))
    }


def _source_name(source: Element) -> str | None:
    """A path, `POOL/VOLUME` for a storage pool's volume, or `PROTOCOL://HOST/NAME`."""
    if path := source.get("file") or source.get("dev") or source.get("dir"):
        return posixpath.normpath(path)
    if volume := source.get("volume"):
        return f"{source.get('pool', '')}/{volume}"
    if protocol := source.get("protocol"):
        hosts = (
            ":".join(filter(None, (host.get("name") or host.get("socket"), host.get("port"))))
            for host in source.iterfind("host")
        )
        return f"{protocol}://{min(hosts, default='')}/{source.get('name', '')}"
    return None
