"""The disks, networks and devices of a VM's entry. What is None is left to the domain's writer."""

from itertools import chain, repeat
from typing import Literal, NamedTuple

from vmplace.frozen import frozen

DiskFormat = Literal["raw", "qcow2", "vmdk"]
DiskCache = Literal["none", "writeback", "writethrough", "directsync", "unsafe"]
DiskIo = Literal["native", "threads", "io_uring"]
DiskBus = Literal["virtio", "scsi", "sata"]
NetworkModel = Literal["virtio", "e1000e", "e1000", "igb", "rtl8139", "vmxnet3"]
DeviceClass = Literal["gpu", "accelerator", "nic", "nvme"]
Firmware = Literal["bios", "uefi"]


@frozen
class DiskOptions:
    """What the long form of `disk` says besides the path."""

    format: DiskFormat | None = None
    cache: DiskCache | None = None
    io: DiskIo | None = None
    bus: DiskBus | None = None


@frozen
class NetworkOptions:
    """What the long form of `network` says besides the source."""

    model: NetworkModel | None = None
    mac: str | None = None  # in lower case, with colons
    queues: int | None = None


class Disk(NamedTuple):
    """A disk image, a block device or a CD-ROM's image."""

    path: str  # absolute
    options: DiskOptions = DiskOptions()

    @property
    def cdrom(self) -> bool:
        """Whether the guest sees it as a CD-ROM, which it cannot write to."""
        return self.path.lower().endswith(".iso")

    @property
    def block(self) -> bool:
        """Whether it is a block device of the host."""
        return self.path.startswith("/dev/") and not self.path.startswith("/dev/shm/")


class Network(NamedTuple):
    """A network interface of the guest."""

    source: str  # a libvirt network's name, or bridge:NAME
    options: NetworkOptions = NetworkOptions()

    @property
    def kind(self) -> str:
        """libvirt's type of the interface: "bridge" or "network"."""
        return "bridge" if self.source.startswith("bridge:") else "network"

    @property
    def name(self) -> str:
        """The name of the bridge or the network."""
        return self.source.removeprefix("bridge:")


@frozen
class DeviceQuery:
    """Some PCI devices of one kind, which the planner chooses. Each stated field must match."""

    kind: DeviceClass | None = None
    vendor: str | None = None  # four hex digits
    device: str | None = None  # likewise
    vf_of: str | None = None  # the interface or PCI address of a physical function
    count: int = 1

    def __str__(self) -> str:
        keys = {"class": self.kind, "vendor": self.vendor, "device": self.device}
        stated = (
            f"{key}: {value}" for key, value in (keys | {"vf_of": self.vf_of}).items() if value
        )
        return f"{{{', '.join(stated)}}}"


@frozen
class Devices:
    """The hardware that an entry gives its VM. Only PCI devices and disks bear on its place."""

    disks: tuple[str, ...] = ()  # absolute paths
    networks: tuple[str, ...] = ()  # libvirt network names, or bridge:NAME
    # For each of `disks` and `networks`, in order. Empty if all were given in the short form.
    disk_options: tuple[DiskOptions, ...] = ()
    network_options: tuple[NetworkOptions, ...] = ()
    disk_controllers: tuple[str, ...] = ()  # each disk's PCI address, or "" if it is unknown
    hostdevs: tuple[str, ...] = ()  # PCI addresses to pass through; the VM is placed near them
    queries: tuple[DeviceQuery, ...] = ()  # more devices to pass through, by their kind
    chosen: tuple[str, ...] = ()  # those of `hostdevs` that the planner chose for these
    switched: bool = False  # its XML has an interface that a switch such as OVS-DPDK serves
    firmware: Firmware | None = None  # None: the base's, or else the architecture's usual one
    secure_boot: bool | None = None  # None: on for Windows, and else as libvirt chooses
    tpm: bool = False

    @property
    def disk_devices(self) -> list[Disk]:
        """Each disk with its options."""
        return list(map(Disk, self.disks, chain(self.disk_options, repeat(DiskOptions()))))

    @property
    def network_devices(self) -> list[Network]:
        """Each network with its options."""
        options = chain(self.network_options, repeat(NetworkOptions()))
        return list(map(Network, self.networks, options))
