"""Giving a domain that vmplace created the disks, networks and PCI devices of its entry.

What the entry lists and the domain lacks is added. What it no longer lists is removed only if the
metadata records it as vmplace's own. A domain of release 0.1.0 has no such record and gets none.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath

from vmplace.domain.devices import add_disk, add_network, set_disk_options, set_network
from vmplace.domain.edit import add, assign, ensure, remove
from vmplace.domain.effective import is_xen
from vmplace.domain.fields import attribute
from vmplace.domain.guestcpu import suit_iommu_to_hostdevs
from vmplace.domain.machine import Machine
from vmplace.domain.ownership import OwnDevice, read_own_devices, write_own_devices
from vmplace.domain.pci import add_hostdev, passed_through
from vmplace.model.devices import Disk, Network
from vmplace.model.plan import PlannedVm
from vmplace.model.request import VmRequest
from vmplace.xmlparse import Element


def follow_devices(root: Element, vm: PlannedVm, machine: Machine) -> None:
    """Add, change and remove devices, and record which are vmplace's own."""
    recorded = read_own_devices(root)
    own = [
        *_follow_disks(root, vm, machine, _of_kind(recorded, "disk")),
        *_follow_networks(root, vm.request.devices.network_devices, machine, recorded),
        *_follow_hostdevs(root, vm.request, _of_kind(recorded, "hostdev")),
    ]
    suit_iommu_to_hostdevs(root)
    if recorded is not None:
        write_own_devices(root, own)


def unlisted_devices(root: Element, request: VmRequest) -> list[str]:
    """vmplace's own devices that the entry no longer lists, each in a few words."""
    listed = [*request.devices.disks, *request.devices.networks, *request.devices.hostdevs]
    unlisted = []
    for device in read_own_devices(root) or ():
        if device.source in listed:
            listed.remove(device.source)
        else:
            unlisted.append(f"{device.kind} {device.source}")
    return unlisted


def lacking_disks(root: Element, request: VmRequest) -> list[Disk]:
    """The entry's disks that are not in the domain, not even as the backing file of a snapshot."""
    sources = root.iterfind("devices/disk//source")
    present = {source.get("file") or source.get("dev") for source in sources}
    return [disk for disk in request.devices.disk_devices if disk.path not in present]


def choose_macs(root: Element) -> None:
    """Give vmplace's own interfaces the addresses that libvirt would, so as to record them."""
    if (recorded := read_own_devices(root)) is None:
        return
    prefix = "00:16:3e" if is_xen(root) else "52:54:00"
    for i, device in enumerate(recorded):
        interface = _own_interface(root, device) if device.kind == "network" else None
        if interface is not None and _mac(interface) is None:
            mac = f"{prefix}:{os.urandom(3).hex(':')}"
            assign(ensure(interface, "mac"), address=mac)
            recorded[i] = device._replace(known_as=mac)
    write_own_devices(root, recorded)


def _of_kind(recorded: Sequence[OwnDevice] | None, kind: str) -> dict[str, OwnDevice]:
    return {device.source: device for device in recorded or () if device.kind == kind}


def _follow_disks(
    root: Element, vm: PlannedVm, machine: Machine, recorded: dict[str, OwnDevice]
) -> Iterator[OwnDevice]:
    request, iothreads = vm.request, vm.placement.iothreads
    for device in (d for d in recorded.values() if d.source not in request.devices.disks):
        remove(disk for disk in root.iterfind("devices/disk") if _holds(disk, device))
    unlisted = [d for d in root.iterfind("devices/disk") if _path(d) not in request.devices.disks]
    tracked = read_own_devices(root) is not None
    own = {path for path in request.devices.disks if path in recorded}
    for disk in lacking_disks(root, request):
        if known := recorded.get(disk.path):
            replaced = any(_target(other) == known.known_as for other in unlisted)
        else:
            replaced = not tracked and any(_may_replace(other, disk) for other in unlisted)
        if not replaced:  # or else the guest would get a stale copy, or its own backing file
            add_disk(root, disk, machine, iothreads)
            own.add(disk.path)
    set_disk_options(root, request, iothreads)
    targets = {_path(disk): _target(disk) for disk in root.iterfind("devices/disk")}
    for path in (path for path in request.devices.disks if path in own):
        yield OwnDevice("disk", path, targets[path]) if path in targets else recorded[path]


def _holds(disk: Element, device: OwnDevice) -> bool:
    """Whether this is the recorded disk, or the drive that the recorded CD was ejected from."""
    path = _path(disk)
    return path == device.source or (_is_empty_drive(disk) and _target(disk) == device.known_as)


def _may_replace(other: Element, disk: Disk) -> bool:
    """Whether `other` took the disk's place: as an empty drive, or as a snapshot's overlay."""
    if disk.cdrom:
        return _is_empty_drive(other)
    ours, theirs = PurePosixPath(disk.path), PurePosixPath(_path(other) or "")
    alike = (theirs.parent, theirs.stem) == (ours.parent, ours.stem)
    return alike and attribute(other, "driver", "type") == "qcow2"


def _is_empty_drive(disk: Element) -> bool:
    names = ("file", "dev", "volume", "protocol")
    return disk.get("device") == "cdrom" and not any(attribute(disk, "source", n) for n in names)


def _path(disk: Element) -> str | None:
    return attribute(disk, "source", "file") or attribute(disk, "source", "dev")


def _target(disk: Element) -> str:
    return attribute(disk, "target", "dev") or ""


def _follow_networks(
    root: Element, networks: Sequence[Network], machine: Machine, recorded: list[OwnDevice] | None
) -> Iterator[OwnDevice]:
    interfaces = root.findall("devices/interface")
    spare: list[tuple[OwnDevice, Element | None]]
    if recorded is None:  # any interface may be one of the entry's
        spare = [(OwnDevice("network", _source(i)), i) for i in interfaces]
    else:
        spare = [(d, _own_interface(root, d)) for d in recorded if d.kind == "network"]
    ours = {interface: device for device, interface in spare if interface is not None}
    by_mac = {mac: interface for interface in interfaces if (mac := _mac(interface))}
    stated = {i: by_mac[n.options.mac] for i, n in enumerate(networks) if n.options.mac in by_mac}
    spare = [pair for pair in spare if pair[1] not in stated.values()]
    matched = []
    for i, network in enumerate(networks):
        interface = stated.get(i)
        pair = next((pair for pair in spare if pair[0].source == network.source), None)
        if interface is None and pair:
            spare.remove(pair)
            interface = pair[1]
        if interface is None:
            interface = add_network(root, network, machine)
            ours[interface] = OwnDevice("network", network.source)
        _connect(interface, network)
        set_network(interface, network.options)
        matched.append((network, interface))
    if recorded is not None:
        remove(interface for _, interface in spare if interface is not None)
    for network, interface in (pair for pair in matched if pair[1] in ours):
        index = str(_on_source(root, network.source).index(interface))
        # An index that still holds stays, so that the address from libvirt is no change.
        holds = ours[interface].known_as == index and not network.options.mac
        yield OwnDevice("network", network.source, index if holds else _mac(interface) or index)


def _own_interface(root: Element, device: OwnDevice) -> Element | None:
    by_name = {str(i): element for i, element in enumerate(_on_source(root, device.source))}
    by_name |= {mac: i for i in root.iterfind("devices/interface") if (mac := _mac(i))}
    return by_name.get(device.known_as)


def _connect(interface: Element, network: Network) -> None:
    if _source(interface) != network.source:
        remove(interface.iterchildren("source"))
        interface.set("type", network.kind)
        add(interface, "source", **{network.kind: network.name})


def _on_source(root: Element, source: str) -> list[Element]:
    return [i for i in root.iterfind("devices/interface") if _source(i) == source]


def _source(interface: Element) -> str:
    """As an entry writes it. Empty for a type of interface that an entry cannot have."""
    kind = interface.get("type")
    name = attribute(interface, "source", kind) if kind in ("network", "bridge") else None
    return f"bridge:{name}" if name and kind == "bridge" else name or ""


def _mac(interface: Element) -> str | None:
    return (attribute(interface, "mac", "address") or "").lower() or None


def _follow_hostdevs(
    root: Element, request: VmRequest, recorded: Collection[str]
) -> list[OwnDevice]:
    """Add and remove PCI devices. Buses stay, so that no other device changes its address."""
    wanted, present = request.devices.hostdevs, passed_through(root)
    remove(present[a] for a in recorded if a in present and a not in wanted)
    for address in (address for address in wanted if address not in present):
        add_hostdev(root, address)
    return [OwnDevice("hostdev", a) for a in wanted if a in recorded or a not in present]
