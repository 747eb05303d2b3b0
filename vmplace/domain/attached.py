"""What a domain uses of the host besides CPUs and memory: files, networks and devices."""

from enum import Enum
from typing import NamedTuple

from vmplace.domain.pci import passed_through
from vmplace.xmlparse import Element


class Kind(Enum):
    """A kind of thing that must be there for a guest to start, as messages call it."""

    DISK = "disk"
    FILE = "file"
    VOLUME = "storage volume"
    NETWORK = "network"
    BRIDGE = "bridge"
    INTERFACE = "host interface"
    PCI_DEVICE = "PCI device"


class Resource(NamedTuple):
    """One such thing, by its path, name or address. A volume's name is POOL/VOLUME."""

    kind: Kind
    name: str


_NEEDED = "source[not(@startupPolicy='optional')]"
_NAMED_BY = {
    Kind.DISK: f"devices/disk/{_NEEDED}/@file | devices/disk/{_NEEDED}/@dev",
    Kind.FILE: "os/kernel/text() | os/initrd/text() | os/dtb/text() | os/loader/text()"
    " | devices/filesystem[@type='mount']/source/@dir",
    Kind.NETWORK: "devices/interface[@type='network']/source/@network",
    Kind.BRIDGE: "devices/interface[@type='bridge']/source/@bridge",
    Kind.INTERFACE: "devices/interface[@type='direct']/source/@dev",
}


def host_resources(root: Element) -> list[Resource]:
    """What the domain cannot start without."""
    found = [Resource(kind, n) for kind, path in _NAMED_BY.items() for n in _texts(root, path)]
    pools, volumes = (
        _texts(root, f"devices/disk/{_NEEDED}[@pool][@volume]/@{part}")
        for part in ("pool", "volume")
    )
    found += [Resource(Kind.VOLUME, f"{p}/{v}") for p, v in zip(pools, volumes, strict=True)]
    found += [Resource(Kind.PCI_DEVICE, address) for address in passed_through(root)]
    return list(dict.fromkeys(found))


def _texts(root: Element, xpath: str) -> list[str]:
    found = root.xpath(xpath)
    return [str(text).strip() for text in found] if isinstance(found, list) else []
