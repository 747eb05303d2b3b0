"""The PCI controller behind a disk image or a block device."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vmplace.host.pci import PCI_ADDRESS


def controllers_of(path: str, *, local: bool, sysfs: Path = Path("/sys")) -> list[str]:
    """The PCI addresses of the controllers that hold a disk. Empty if those are not known.

    A name under /dev/disk/by-path tells on any host; other paths only if the host is `local`.
    """
    if named := re.match(f"/dev/disk/by-path/pci-({PCI_ADDRESS.pattern})-", path):
        return [named[1]]
    if not (local and path.startswith("/")):
        return []
    for place in (Path(path), *Path(path).parents):  # an image may be made only later
        with suppress(OSError):
            status = place.stat()
            number = status.st_rdev if stat.S_ISBLK(status.st_mode) else status.st_dev
            device = sysfs / f"dev/block/{os.major(number)}:{os.minor(number)}"
            return sorted(set(_beneath(device.resolve())))
    return []


def _beneath(device: Path) -> Iterator[str]:
    """The controllers of a block device in sysfs, through partitions, LVM, RAID and multipath."""
    if addresses := [part for part in device.parts if PCI_ADDRESS.fullmatch(part)]:
        yield addresses[-1]
        return
    whole = device.parent if (device / "partition").exists() else device
    lower = list(whole.glob("slaves/*"))
    if whole.parent.name.startswith("nvme-subsys"):  # it links to each of its controllers
        lower += (link for link in whole.parent.glob("nvme*") if link.is_symlink())
    for link in lower:
        yield from _beneath(link.resolve())
