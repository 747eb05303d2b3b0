"""A host as nested boxes, for the terminal and HTML drawings alike.

Sockets, nodes and L3 groups do not always nest. Each node is drawn once, in a panel named after
every socket that it has cores on. An L3 group is drawn in each node that has part of it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vmplace.arithmetic import grouped, lists_by_key
from vmplace.host.model import Core, Host, Node
from vmplace.idset import format_ids
from vmplace.phrases import count_of
from vmplace.units import format_size

HOST = "host"  # the owner of the host's own share
SHARED = "shared VMs"
OVERLAP = "several VMs"  # the owner of a CPU that two VMs each take for their own, which is a fault
_DEVICE_TITLES = {"gpu": "GPU", "accelerator": "accelerator", "nic": "NIC", "nvme": "NVMe"}

Owners = Mapping[int, str]  # of each CPU that has one
Memory = Mapping[int, Mapping[str, int]]  # KiB, by node and owner


@dataclass(frozen=True)
class Occupancy:
    """Who holds each part of a host."""

    cpus: Owners = field(default_factory=dict)
    memory: Memory = field(default_factory=dict)
    devices: Mapping[str, Sequence[str]] | None = None  # VMs by address; None draws no devices
    bound_kib: Mapping[int, int] = field(default_factory=dict)  # what cannot leave each node

    @property
    def names(self) -> list[str]:
        """The owners that get a colour of their own, in the order of their first CPU."""
        by_cpu = (self.cpus[cpu] for cpu in sorted(self.cpus))
        by_memory = (owner for shares in self.memory.values() for owner in shares)
        names = dict.fromkeys([*by_cpu, *by_memory])
        return [name for name in names if name not in (HOST, OVERLAP)]

    @property
    def special(self) -> list[str]:
        """HOST and OVERLAP, if they hold anything."""
        present = {*self.cpus.values(), *(name for held in self.memory.values() for name in held)}
        return [name for name in (HOST, OVERLAP) if name in present]

    def excess_kib(self, node: Node | None) -> int:
        """How much more memory is bound to a node than the node has."""
        if node is None or node.memory_kib is None:
            return 0
        return max(0, self.bound_kib.get(node.id, 0) - node.memory_kib)


Palette = Mapping[str, int]  # the number of each owner's colour


def palette(hosts: Sequence[Occupancy]) -> Palette:
    """A colour for each owner. Shared VMs always have the first.

    On one host, each VM has its own. In a fleet, the VMs of a kind, such as web1 and web2, have the
    same one on every host.
    """
    names = [SHARED, *(name for held in hosts for name in held.names)]
    kinds = {name: name.rstrip("0123456789") if len(hosts) > 1 else name for name in names}
    numbers = {kind: number for number, kind in enumerate(dict.fromkeys(kinds.values()))}
    return {name: numbers[kind] for name, kind in kinds.items()}


@dataclass(frozen=True)
class DeviceBox:
    """A PCI device, and who has it. A free one has no owners."""

    title: str
    owners: tuple[str, ...]


@dataclass(frozen=True)
class CoreBox:
    """The cores of one node that have the same socket, L3 group and kind."""

    title: str
    cores: tuple[Core, ...]


@dataclass(frozen=True)
class NodeBox:
    """A node, or the cores of one socket that are in no node."""

    node: Node | None
    boxes: tuple[CoreBox, ...]

    @property
    def title(self) -> str:
        """`node 3`."""
        return "no node" if self.node is None else f"node {self.node.id}"

    @property
    def memory(self) -> str:
        """The node's size in words; blank where there is no node."""
        if self.node is None:
            return ""
        if self.node.memory_kib is None:
            return "? GiB"
        return format_size(self.node.memory_kib) if self.node.memory_kib else "no memory"


@dataclass(frozen=True)
class Panel:
    """The nodes of a socket, of several sockets, or of none."""

    title: str
    nodes: tuple[NodeBox, ...]


def panels(host: Host) -> list[Panel]:
    """The host's panels in order of socket, with the nodes that have no CPUs last."""
    strays = grouped((core for core in host.cores if core.node is None), lambda core: core.socket)
    members: list[tuple[Node | None, tuple[Core, ...]]]
    members = [(node, host.node_cores.get(node.id, ())) for node in host.nodes]
    members += [(None, tuple(cores)) for cores in strays.values()]
    found: dict[tuple[int, ...], list[NodeBox]] = {}
    for node, cores in members:
        sockets = tuple(sorted({core.socket for core in cores}))
        found.setdefault(sockets, []).append(NodeBox(node, _boxes(host, cores, len(sockets) > 1)))
    return [
        Panel(_panel_title(sockets), tuple(found[sockets]))
        for sockets in sorted(found, key=lambda sockets: (not sockets, sockets))
    ]


def device_boxes(host: Host, held: Occupancy) -> dict[int | None, list[DeviceBox]]:
    """The GPUs, accelerators and NICs of each node, and any other device that a VM has.

    A virtual function is drawn only if a VM has it. Devices on no known node are under None.
    """
    if held.devices is None:
        return {}
    found = []
    for device in host.devices:
        kind, owners = host.pci.kind(device), tuple(held.devices.get(device.address, ()))
        if owners or (kind in ("gpu", "accelerator", "nic") and not device.physical_function):
            name = device.interfaces[0] if device.interfaces else device.address
            title = f"{_DEVICE_TITLES.get(kind, 'PCI')} {name.removeprefix('0000:')}"
            node = host.nodes[0].id if len(host.nodes) == 1 else device.node
            found.append((node, DeviceBox(title, owners or (HOST,) * bool(device.host_use))))
    return lists_by_key(found)


def headline(host: Host) -> str:
    """`2 sockets, 8 nodes, 16 L3 groups, 64 cores, 128 CPUs, 255.9 GiB`."""
    counts = {
        "socket": host.sockets,
        "node": host.nodes,
        "L3 group": host.l3_kib,
        "core": host.cores,
        "CPU": host.cpus,
    }
    parts = [count_of(len(items), noun) for noun, items in counts.items() if items]
    sizes = [node.memory_kib for node in host.nodes if node.memory_kib is not None]
    return ", ".join(parts + [format_size(sum(sizes))] * (len(sizes) == len(host.nodes)))


def _panel_title(sockets: tuple[int, ...]) -> str:
    return f"socket{'s' * (len(sockets) > 1)} {format_ids(sockets)}" if sockets else "memory only"


def _boxes(host: Host, cores: tuple[Core, ...], name_socket: bool) -> tuple[CoreBox, ...]:
    found: dict[str, list[Core]] = {}
    for core in cores:
        words = [f"socket {core.socket}"] * name_socket
        if core.l3 is not None:
            size = host.l3_kib[core.l3]
            words += [f"L3 #{core.l3}", *([format_size(size)] if size else [])]
        words += ["slow"] * (core.kind == "slow")
        found.setdefault(", ".join(words), []).append(core)
    return tuple(CoreBox(title, tuple(members)) for title, members in found.items())
