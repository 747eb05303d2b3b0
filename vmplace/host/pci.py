"""A host's PCI devices, and the tree of root ports and switches that joins them."""

import re
from collections.abc import Iterable
from enum import IntEnum
from typing import Literal

from vmplace.arithmetic import grouped
from vmplace.frozen import frozen

PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")

# "display" is a server's management controller or an emulated card, which nobody computes on.
DeviceKind = Literal[
    "gpu", "accelerator", "nic", "nvme", "storage", "usb", "audio", "display", "bridge", "other"
]
# A disk that is mounted or under a volume; an interface that is configured; the console's screen.
HostUse = Literal["disk", "network", "console"]

_KINDS: dict[str, DeviceKind] = {
    "01": "storage",
    "0108": "nvme",
    "02": "nic",
    "03": "gpu",
    "0401": "audio",
    "0403": "audio",
    "06": "bridge",
    "0b40": "accelerator",
    "0c03": "usb",
    "0c04": "storage",  # Fibre Channel
    "0c06": "nic",  # early InfiniBand
    "12": "accelerator",
}
_VGA, _ETHERNET = "0300", "0200"
_MELLANOX, _FAST_MBIT = "15b3", 10_000
# ASPEED, Matrox, Huawei, XGI, Silicon Motion and HPE; two old ATI chips; then emulated cards.
_PLAIN_DISPLAYS = (
    *("1a03", "102b", "19e5", "18ca", "126f", "103c", "1002:515e", "1002:4752"),
    *("1013", "1234", "1b36", "1af4", "15ad", "1414", "80ee", "1ab8", "1d0f:1111"),
)
_CHIPSET_PORTS = ("0000:00:1c", "0000:00:1d", "0000:00:1e")  # Intel's, which are a few lanes wide


@frozen
class Device:
    """A PCI function. Each field but the first two has its default where the source is silent."""

    address: str  # lower case, with its domain: 0000:41:00.0
    node: int | None
    pci_class: str = ""  # four hex digits, such as 0200 for Ethernet
    interfaces: tuple[str, ...] = ()  # network interface names
    iommu_group: int | None = None  # None without an IOMMU
    driver: str | None = None  # the host driver that holds it now, if any
    pci_id: str = ""  # the vendor's and the device's id, such as 10de:2330
    root_bus: str = ""  # the bus of the host bridge that it is under, such as 0000:40
    parent: str | None = None  # the bridge right above it; None on a root bus
    physical_function: str | None = None  # of an SR-IOV virtual function
    bars_kib: tuple[int, ...] = ()  # the sizes of its memory BARs
    speed_mbit: int | None = None  # of its fastest network link
    host_use: HostUse | None = None  # what the host itself needs it for

    @property
    def slot(self) -> str:
        """The address without its function, which the functions of one card share."""
        return self.address[:-2]


class Weight(IntEnum):
    """How much it counts that a VM is near something, where several things pull apart."""

    LEAST = 1  # USB, sound and the like
    DISK = 2  # also a slow network
    NETWORK = 8  # of unknown speed
    FAST_NETWORK = 16
    MOST = 32  # a GPU, an accelerator, or what the user asked to be near


class Path(IntEnum):
    """What traffic between two devices crosses, nearest first, with `nvidia-smi topo`'s names."""

    SWITCH = 0  # PIX: at most one switch
    SWITCHES = 1  # PXB: several switches under one root port
    HOST_BRIDGE = 2  # PHB
    NODE = 3  # NODE: two host bridges of one node
    SYSTEM = 4  # SYS: the link between nodes


class PciTree:
    """The relations between a host's devices. `Host.pci` has one."""

    def __init__(self, devices: Iterable[Device]) -> None:
        self.at = {device.address: device for device in devices}
        self._groups = grouped(self.at.values(), lambda device: device.iommu_group)
        self._slots = grouped(self.at.values(), lambda device: device.slot)
        self._virtual = grouped(self.at.values(), lambda device: device.physical_function)

    def kind(self, device: Device) -> DeviceKind:
        """What a device is for."""
        kind = _KINDS.get(device.pci_class) or _KINDS.get(device.pci_class[:2])
        if kind == "gpu" and self._is_plain_display(device):
            return "display"
        return kind or ("nic" if device.interfaces else "other")

    def weight(self, device: Device) -> Weight:
        """How much traffic a device may be expected to have with its VM's memory."""
        kind = self.kind(device)
        if kind in ("gpu", "accelerator"):
            return Weight.MOST
        if kind != "nic":
            return Weight.DISK if kind in ("nvme", "storage") else Weight.LEAST
        if device.speed_mbit:
            return Weight.FAST_NETWORK if device.speed_mbit >= _FAST_MBIT else Weight.DISK
        fast = device.pci_class != _ETHERNET or device.pci_id.startswith(_MELLANOX)
        return Weight.FAST_NETWORK if fast else Weight.NETWORK

    def bridges(self, device: Device) -> tuple[str, ...]:
        """The addresses of the bridges above a device, from its root port down."""
        found: list[str] = []
        above = device.parent
        while above is not None and above not in found:
            found.append(above)
            above = self.at[above].parent if above in self.at else None
        return tuple(reversed(found))

    def switches(self, device: Device) -> tuple[str, ...]:
        """The switches above a device, outermost first, each by its upstream port's address.

        Below the root port, a switch shows as two bridges: its upstream and a downstream port.
        Some cards, such as AMD's GPUs, have a switch of their own.
        """
        return self.bridges(device)[1:-1:2]

    def path(self, a: Device, b: Device) -> Path:
        """How far apart two devices are. Where the tree is unknown, their nodes decide."""
        if a.slot == b.slot or (a.parent is not None and a.parent == b.parent):
            return Path.SWITCH
        above_a, above_b = self.switches(a), self.switches(b)
        if above_a and above_b and above_a[0] == above_b[0]:
            return Path.SWITCH if above_a == above_b else Path.SWITCHES
        if a.root_bus and a.root_bus == b.root_bus:
            return Path.HOST_BRIDGE
        return Path.NODE if a.node == b.node else Path.SYSTEM

    def group_mates(self, device: Device) -> list[Device]:
        """The rest of a device's IOMMU group, without the bridges, which stay with the host."""
        group = () if device.iommu_group is None else self._groups.get(device.iommu_group, ())
        return [d for d in group if d.address != device.address and self.kind(d) != "bridge"]

    def card_mates(self, device: Device) -> list[Device]:
        """The other physical functions in a device's slot, such as a GPU's audio."""
        slot = () if device.physical_function else self._slots.get(device.slot, ())
        return [d for d in slot if d.address != device.address and not d.physical_function]

    def virtual_functions(self, device: Device) -> list[Device]:
        """The SR-IOV functions that a physical function has now."""
        return list(self._virtual.get(device.address, ()))

    def _is_plain_display(self, device: Device) -> bool:
        """Without ids, a BMC shows by its place: behind a legacy PCI bridge, or the chipset."""
        if device.pci_id:
            return device.pci_id.startswith(_PLAIN_DISPLAYS)
        if device.pci_class != _VGA or any(d.pci_class == "0403" for d in self.card_mates(device)):
            return False
        bridges = self.bridges(device)
        return bool(bridges) and (len(bridges) % 2 == 0 or bridges[0].startswith(_CHIPSET_PORTS))
