"""The keys of a disk, a network, a device and I/O threads. Each has a short form too."""

import re
from typing import Any, get_args

from vmplace.errors import BadValueError
from vmplace.model.devices import (
    DeviceClass,
    DeviceQuery,
    Disk,
    DiskBus,
    DiskCache,
    DiskFormat,
    DiskIo,
    DiskOptions,
    Network,
    NetworkModel,
    NetworkOptions,
)
from vmplace.spec import scalars
from vmplace.spec.kinds import (
    TEXT,
    WORD,
    Setting,
    choice,
    either,
    many,
    path_scalar,
    record,
    scalar,
    short_or_long,
    whole,
)
from vmplace.spec.tree import Node

_MAC = "[0-9A-Fa-f]{2}([:-][0-9A-Fa-f]{2}){5}"


def _mac(text: str) -> str:
    if not re.fullmatch(_MAC, text):
        raise scalars.bad(text, "is not a MAC address", "write one such as 52:54:00:12:34:56")
    mac = text.lower().replace("-", ":")
    if int(mac[:2], 16) & 1 or mac == "00:00:00:00:00:00":
        raise BadValueError(f"{mac} is a multicast or null address", "start it with 52:54:00")
    if mac.startswith("fe:"):
        raise BadValueError(f"libvirt keeps {mac} for the host's side", "start it with 52:54:00")
    return mac


def _disk(values: dict[str, Any], node: Node) -> Disk:
    disk = Disk(values.pop("path"), DiskOptions(**values))
    options = disk.options
    if options.io == "native" and options.cache not in (None, "none", "directsync"):
        raise node.error(
            f"disk: io: native does not work with cache: {options.cache}",
            "write cache: none, or io: threads",
        )
    if disk.cdrom and options.bus == "virtio":
        raise node.error("disk: an .iso is a CD-ROM, which virtio lacks", "write bus: sata or scsi")
    return disk


def _network(values: dict[str, Any], node: Node) -> Network:
    network = Network(values.pop("source"), NetworkOptions(**values))
    options = network.options
    if (options.queues or 1) > 1 and options.model not in (None, "virtio"):
        raise node.error(
            f"network: model: {options.model} takes no queues", "drop queues, or drop model"
        )
    return network


def _pci_id(text: str) -> str:
    if not (match := re.fullmatch("(?:0x)?([0-9a-f]{4})", text.lower())):
        raise scalars.bad(
            text,
            "is not a PCI id",
            "write four hex digits; `lspci -nn` shows [10de:2330] for vendor: 10de, device: 2330",
        )
    return match[1]


def _query(values: dict[str, Any], node: Node) -> DeviceQuery:
    if not values.keys() & {"kind", "vendor", "vf_of"} or ("device" in values) > (
        "vendor" in values
    ):
        raise node.error(
            "hostdev: this does not say which devices",
            "give class, vendor or vf_of; device needs vendor",
        )
    return DeviceQuery(**values)


def _iothreads(values: dict[str, Any], node: Node) -> dict[str, Any]:
    """Fields of VmRequest. All are set, so that the short form replaces a long one before it."""
    dedicated = values["cpus"] == "dedicated" if "cpus" in values else None
    if "near" in values and not dedicated:
        raise node.error(
            "iothreads: near is for threads on cores of their own",
            "add cpus: dedicated beside it, or give the whole VM near:",
        )
    return {
        "iothreads": values["count"],
        "dedicated_iothreads": dedicated and values["count"] > 0,
        "iothread_near": values.get("near", ()),
    }


IOTHREADS = short_or_long(
    (
        Setting("count", whole(0, 256), "The number of I/O threads."),
        Setting(
            "cpus",
            choice(("dedicated", "shared")),
            "dedicated: each I/O thread gets a whole core on the VM's nodes. shared: the threads "
            "run on the emulator's CPUs. Default: shared.",
        ),
        Setting(
            "near",
            many(scalar(scalars.parse_device, WORD), 256),
            "A disk controller for each dedicated I/O thread, in order. The thread runs on its "
            "controller's node. The VM prefers that node too, unless its own near or hostdev "
            "points elsewhere. By default, vmplace finds a disk's controller in the host's sysfs, "
            "through partitions, LVM, RAID and multipath, but not through btrfs or ZFS. From "
            "another machine, it can do so only for a path under /dev/disk/by-path. audit --fix "
            "and --move-others use only this key, and do not look for controllers.",
        ),
    ),
    _iothreads,
)
DISK = short_or_long(
    (
        Setting("path", path_scalar(scalars.parse_path, TEXT), "A file or a device."),
        Setting(
            "format",
            choice(get_args(DiskFormat)),
            "The image's format. Default: the one that the file's name ends in, or else raw. The "
            "format is never read from the image, whose header a guest could forge.",
        ),
        Setting(
            "cache",
            choice(get_args(DiskCache)),
            "The use of the host's page cache. Default: none for a block device or io: native.",
        ),
        Setting(
            "io",
            choice(get_args(DiskIo)),
            "How QEMU submits I/O. native needs cache: none or directsync, and is the default "
            "for a block device.",
        ),
        Setting(
            "bus",
            choice(get_args(DiskBus)),
            "What the guest sees. Default: virtio; an .iso is a CD-ROM.",
        ),
    ),
    _disk,
)
NETWORK = short_or_long(
    (
        Setting(
            "source",
            scalar(scalars.parse_network, WORD),
            "A libvirt network, or bridge:NAME.",
        ),
        Setting("model", choice(get_args(NetworkModel)), "What the guest sees. Default: virtio."),
        # Some editors read an address of digits alone as a number in base 60.
        Setting(
            "mac",
            scalar(_mac, {"type": ["string", "integer"]}),
            "The MAC address, in an entry of one VM. Default: libvirt makes one.",
        ),
        Setting("queues", whole(1, 256), "Pairs of queues, for virtio. Default: 1."),
    ),
    _network,
)
HOSTDEV = either(
    scalar(scalars.parse_pci, WORD),
    record(
        (
            Setting("class", choice(get_args(DeviceClass)), "The kind of device.", "kind"),
            Setting("vendor", scalar(_pci_id, WORD), "The vendor's PCI id, such as 10de."),
            Setting("device", scalar(_pci_id, WORD), "With vendor: the device's id, such as 2330."),
            Setting(
                "vf_of",
                scalar(scalars.parse_device, WORD),
                "Choose an SR-IOV virtual function of this interface or PCI address.",
            ),
            Setting("count", whole(1, 64), "How many such devices each VM gets. Default: 1."),
        ),
        _query,
    ),
)


def device_fields(values: dict[str, Any]) -> dict[str, Any]:
    """A VM's values, with each kind of device as the two fields that `Devices` has for it."""
    if (hostdevs := values.get("hostdevs")) is not None:
        values["hostdevs"] = tuple(item for item in hostdevs if isinstance(item, str))
        values["queries"] = tuple(item for item in hostdevs if not isinstance(item, str))
    for names, options, blank in (
        ("disks", "disk_options", DiskOptions()),
        ("networks", "network_options", NetworkOptions()),
    ):
        if names in values:
            devices = values[names]
            stated = any(device.options != blank for device in devices)
            values[names] = tuple(device[0] for device in devices)
            values[options] = tuple(device.options for device in devices) if stated else ()
    return values
