"""Adding a disk or a network interface to a domain, be it new or existing."""

import itertools
import string
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from vmplace.domain.edit import add, ensure
from vmplace.domain.machine import Machine
from vmplace.model.devices import Disk, Network
from vmplace.xmlparse import Element

_FORMATS = {".qcow2": "qcow2", ".qcow": "qcow2", ".vmdk": "vmdk"}
_TARGET_PREFIXES = {"virtio": "vd", "xen": "xvd", "sata": "sd", "scsi": "sd"}


def add_disk(root: Element, disk: Disk, machine: Machine, iothreads: Collection[int]) -> Element:
    """Add a `<disk>` under a free name, on the least used of these I/O threads."""
    devices, bus = ensure(root, "devices"), _bus(disk, machine)
    thread = _least_used(devices, iothreads)
    if bus == "scsi" and devices.find("controller[@type='scsi']") is None:
        controller = add(devices, "controller", type="scsi", model="virtio-scsi")
        if thread and not disk.cdrom:  # a SCSI disk is served by its controller's thread
            add(controller, "driver", iothread=thread)
    kind, source = ("block", "dev") if disk.block else ("file", "file")
    element = add(devices, "disk", type=kind, device="cdrom" if disk.cdrom else "disk")
    add(element, "driver", **_driver(disk, machine), iothread=thread if bus == "virtio" else None)
    add(element, "source", **{source: disk.path})
    add(element, "target", dev=next(_free_targets(devices, _TARGET_PREFIXES[bus])), bus=bus)
    if disk.cdrom:
        add(element, "readonly")
    return element


def add_network(root: Element, network: Network, machine: Machine) -> Element:
    """Add an `<interface>`. Without a MAC address, libvirt makes one when it is defined."""
    options = network.options
    interface = add(ensure(root, "devices"), "interface", type=network.kind)
    if options.mac:
        add(interface, "mac", address=options.mac)
    add(interface, "source", **{network.kind: network.name})
    if model := options.model or (None if machine.xen else "virtio"):
        add(interface, "model", type=model)
    if (options.queues or 1) > 1:
        add(interface, "driver", queues=options.queues)
    return interface


def _bus(disk: Disk, machine: Machine) -> str:
    if machine.xen:
        return "xen"
    return disk.options.bus or (("sata" if machine.x86 else "scsi") if disk.cdrom else "virtio")


def _driver(disk: Disk, machine: Machine) -> dict[str, str | None]:
    """The format is never read from the image: a guest could forge the header of a raw one."""
    options = disk.options
    image = options.format or _FORMATS.get(PurePosixPath(disk.path).suffix.lower(), "raw")
    if machine.xen:
        return {"name": "phy" if disk.block and image == "raw" else "qemu", "type": image}
    # Native I/O works only where the host's page cache is bypassed.
    cache = options.cache or ("none" if disk.block or options.io == "native" else None)
    io = options.io or ("native" if disk.block and cache in ("none", "directsync") else None)
    discard = None if disk.cdrom else "unmap"
    return {"name": "qemu", "type": image, "cache": cache, "io": io, "discard": discard}


def _least_used(devices: Element, iothreads: Collection[int]) -> int | None:
    load = Counter(driver.get("iothread") for driver in devices.iterfind("*/driver"))
    return min(sorted(iothreads), key=lambda thread: load[str(thread)], default=None)


def _free_targets(devices: Element, prefix: str) -> Iterator[str]:
    """`vda` to `vdz`, then `vdaa` and so on, without those in use."""
    used = {target.get("dev") for target in devices.iterfind("disk/target")}
    for length in itertools.count(1):
        for letters in itertools.product(string.ascii_lowercase, repeat=length):
            if (name := prefix + "".join(letters)) not in used:
                yield name
