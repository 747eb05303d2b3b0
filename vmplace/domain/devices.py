"""Writing the disks and network interfaces of a domain, be it new or existing."""

import itertools
import string
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from vmplace.domain.edit import add, assign, ensure, prune, remove
from vmplace.domain.fields import attribute
from vmplace.domain.machine import Machine
from vmplace.errors import UnsupportedError
from vmplace.model.devices import Disk, DiskOptions, Network, NetworkOptions
from vmplace.model.request import VmRequest
from vmplace.xmlparse import Element

_FORMATS = {".qcow2": "qcow2", ".qcow": "qcow2", ".vmdk": "vmdk"}
_DIRECT = ("none", "directsync")  # native I/O needs a cache mode that bypasses the page cache
_TARGET_PREFIXES = {"virtio": "vd", "xen": "xvd", "sata": "sd", "scsi": "sd"}


def check_supported(request: VmRequest, machine: Machine) -> None:
    """Refuse the keys that libvirt's Xen driver would reject or ignore."""
    stated = {"firmware": request.devices.firmware == "uefi", "tpm": request.devices.tpm}
    for disk in request.devices.disk_options:
        stated |= {key: True for key in ("cache", "io", "bus") if getattr(disk, key)}
    for network in request.devices.network_options:
        stated |= {key: True for key in ("model", "queues") if getattr(network, key)}
    if key := next((key for key in stated if machine.xen and stated[key]), None):
        raise UnsupportedError(
            f'"{request.name}" has {key}, which vmplace does not set under Xen',
            "leave that out, or put what Xen needs in a base",
        ).about(request.name)


def add_disk(root: Element, disk: Disk, machine: Machine, iothreads: Collection[int]) -> Element:
    """Add a `<disk>` under a free name, on the least used of these I/O threads."""
    kind, source = ("block", "dev") if disk.block else ("file", "file")
    devices = ensure(root, "devices")
    element = add(devices, "disk", type=kind, device="cdrom" if disk.cdrom else "disk")
    add(element, "driver", **_driver(disk, machine))
    add(element, "source", **{source: disk.path})
    _plug(devices, element, _bus(disk, machine), iothreads)
    if disk.cdrom:
        add(element, "readonly")
    return element


def add_network(root: Element, network: Network, machine: Machine) -> Element:
    """Add an `<interface>`. Without a MAC address, libvirt makes one when it is defined."""
    interface = add(ensure(root, "devices"), "interface", type=network.kind)
    add(interface, "source", **{network.kind: network.name})
    if not machine.xen:
        add(interface, "model", type="virtio")
    set_network(interface, network.options)
    return interface


def set_disk_options(root: Element, request: VmRequest, iothreads: Collection[int]) -> None:
    """Give the disks that a domain has the options that its entry states."""
    devices = ensure(root, "devices")
    by_path = {
        source.get("file") or source.get("dev"): element
        for element in devices.iterfind("disk")
        for source in element.iterfind("source")
    }
    for disk in request.devices.disk_devices:
        if disk.path in by_path:
            _set_disk(devices, by_path[disk.path], disk.options, iothreads)


def bind_disks(root: Element, iothreads: Collection[int]) -> None:
    """Give an I/O thread to each virtio disk and virtio SCSI controller that has none."""
    devices = ensure(root, "devices")
    disks = [d for d in devices.iterfind("disk") if attribute(d, "target", "bus") == "virtio"]
    for device in (*disks, *devices.iterfind("controller[@model='virtio-scsi']")):
        bound = device.xpath("boolean(driver/@iothread | driver/iothreads)")
        if not bound and device.get("type") != "vhostuser":  # another process serves that kind
            assign(ensure(device, "driver"), iothread=_least_used(devices, iothreads))


def _plug(devices: Element, disk: Element, bus: str, iothreads: Collection[int]) -> None:
    """Put a disk on a bus. One on SCSI is served by its controller's I/O thread."""
    thread = _least_used(devices, iothreads) if disk.get("device") == "disk" else None
    if bus == "scsi" and devices.find("controller[@type='scsi']") is None:
        controller = add(devices, "controller", type="scsi", model="virtio-scsi")
        if thread:
            add(controller, "driver", iothread=thread)
    remove(disk.iterfind("driver/iothreads"))  # only a virtio disk has such a mapping
    assign(ensure(disk, "driver"), iothread=thread if bus == "virtio" else None)
    name = next(_free_targets(devices, _TARGET_PREFIXES[bus]))
    assign(ensure(disk, "target"), dev=name, bus=bus)


def _set_disk(
    devices: Element, disk: Element, options: DiskOptions, iothreads: Collection[int]
) -> None:
    if options == DiskOptions():
        return
    driver = ensure(disk, "driver")
    cache, io = options.cache or driver.get("cache"), options.io or driver.get("io")
    if io == "native" and cache not in _DIRECT:  # the one that was stated wins
        cache, io = ("none", io) if options.io else (cache, None)
    assign(driver, type=options.format or driver.get("type"), cache=cache, io=io)
    if options.bus and options.bus != attribute(disk, "target", "bus"):
        remove(disk.iterchildren("address"))
        _plug(devices, disk, options.bus, iothreads)


def set_network(interface: Element, options: NetworkOptions) -> None:
    """Give an interface the options that are stated."""
    if options.mac:
        assign(ensure(interface, "mac"), address=options.mac)
    several = (options.queues or 1) > 1
    if model := options.model or ("virtio" if several else None):
        assign(ensure(interface, "model"), type=model)
    if options.queues or model not in (None, "virtio"):
        assign(ensure(interface, "driver"), queues=options.queues if several else None)
        prune(interface, "driver")


def _bus(disk: Disk, machine: Machine) -> str:
    if machine.xen:
        return "xen"
    return disk.options.bus or (("sata" if machine.x86 else "scsi") if disk.cdrom else "virtio")


def _driver(disk: Disk, machine: Machine) -> dict[str, str | None]:
    """The attributes of `<driver>`. The format goes by name, as a guest can forge a header."""
    options = disk.options
    image = options.format or _FORMATS.get(PurePosixPath(disk.path).suffix.lower(), "raw")
    if machine.xen:
        return {"name": "phy" if disk.block and image == "raw" else "qemu", "type": image}
    cache = options.cache or ("none" if disk.block or options.io == "native" else None)
    io = options.io or ("native" if disk.block and cache in _DIRECT else None)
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
