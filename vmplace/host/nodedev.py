"""A host's PCI devices from the XML of libvirt's node devices, which has no BARs."""

import re
from collections.abc import Iterator, Sequence

from vmplace.arithmetic import lists_by_key
from vmplace.host.pci import PCI_ADDRESS, Device, HostUse
from vmplace.xmlparse import Element

_PARTS = ("domain", "bus", "slot", "function")


def pci_devices(roots: Sequence[Element]) -> Iterator[Device]:
    """The PCI devices among these `<device>` documents. Any disk may be one that the host uses."""
    # Each device's path in sysfs names the PCI devices above it.
    below = lists_by_key((above[-1], root) for root in roots if (above := _above(root)))
    for root in roots:
        if (pci := root.find("capability[@type='pci']")) is not None:
            address = _address([pci.findtext(part) for part in _PARTS])
            yield _device(address, root, pci, below.get(address, []))


def _device(address: str, root: Element, pci: Element, below: Sequence[Element]) -> Device:
    numa, group = pci.find("numa[@node]"), pci.find("iommuGroup[@number]")
    node = -1 if numa is None else int(numa.attrib["node"])
    ids = [e.get("id", "")[2:] for tag in ("vendor", "product") for e in pci.iterfind(tag)]
    physical = pci.find("capability[@type='phys_function']/address")
    root_bus = re.search(r"/pci([0-9a-f]{4,8}:[0-9a-f]{2})/", root.findtext("path", ""))
    networks = [net for child in below for net in child.iterfind("capability[@type='net']")]
    links = [link for net in networks for link in net.iterfind("link")]
    uses: dict[HostUse, bool] = {
        "disk": any(child.findall("capability[@type='storage']") for child in below),
        "network": any(link.get("state") == "up" for link in links),
    }
    return Device(
        address=address,
        node=node if node >= 0 else None,
        pci_class=(pci.findtext("class") or "")[2:6],
        interfaces=tuple(sorted(net.findtext("interface", "") for net in networks)),
        iommu_group=None if group is None else int(group.attrib["number"]),
        driver=root.findtext("driver/name"),
        pci_id=":".join(ids),
        root_bus=root_bus[1] if root_bus else "",
        parent=next((a for a in reversed(_above(root)) if a != address), None),
        physical_function=None if physical is None else _address(list(map(physical.get, _PARTS))),
        speed_mbit=max((int(link.get("speed", "0")) for link in links), default=0) or None,
        host_use=next((use for use, found in uses.items() if found), None),
    )


def _above(root: Element) -> list[str]:
    """The PCI addresses on the way to a device, its own last if it has one."""
    if found := PCI_ADDRESS.findall(root.findtext("path", "")):
        return found
    parent = re.fullmatch(r"pci_(\w{4,8})_(\w\w)_(\w\w)_(\d)", root.findtext("parent", ""))
    return ["{}:{}:{}.{}".format(*parent.groups())] if parent else []


def _address(parts: Sequence[str | None]) -> str:
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*(int(part or "0", 0) for part in parts))
