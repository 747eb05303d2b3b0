"""A host as nested boxes, for the terminal and HTML drawings alike.

Sockets, nodes and L3 groups do not always nest. Each node is drawn once, in a panel named after
every socket that it has cores on. An L3 group is drawn in each node that has part of it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from vmplace.arithmetic import grouped
from vmplace.host.model import Core, Host, Node
from vmplace.idset import format_ids
from vmplace.phrases import count_of
from vmplace.units import format_size

HOST = "host"  # the owner of the host's own share

Owners = Mapping[int, str]  # of each CPU that has one
Memory = Mapping[int, Mapping[str, int]]  # KiB, by node and owner
UNOWNED: Mapping[int, Any] = MappingProxyType({})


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


def owner_names(owners: Owners, memory: Memory) -> list[str]:
    """The owners other than the host, in the order of their first CPU."""
    by_cpu = (owners[cpu] for cpu in sorted(owners))
    by_memory = (owner for shares in memory.values() for owner in shares)
    return [name for name in dict.fromkeys([*by_cpu, *by_memory]) if name != HOST]


def host_has_share(owners: Owners, memory: Memory) -> bool:
    """Whether the host owns any CPU or memory."""
    return HOST in owners.values() or any(HOST in shares for shares in memory.values())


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
