"""The cores and memory that the host keeps for itself."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from vmplace.arithmetic import grouped, split
from vmplace.errors import InputError
from vmplace.host.model import Core, Host, cpus_of
from vmplace.idset import IdSet, format_ids
from vmplace.model.request import Reserve
from vmplace.units import GIB, MIB

_MEMORY_CAP_KIB = 16 * GIB  # where 10% is more; but never under 5%


@dataclass(frozen=True)
class HostReserve:
    """What the host keeps. A core with any CPU in `cpus` is closed to guests."""

    cpus: IdSet
    memory_kib: Mapping[int, int]  # by node
    notices: tuple[str, ...] = ()


def host_reserve(host: Host, reserve: Reserve, owned: Collection[Core]) -> HostReserve:
    """Choose the host's reserve, outside the `owned` cores."""
    memory = _memory(host, reserve)
    if reserve.cpus is not None:
        return HostReserve(reserve.cpus, memory)
    usable = [c for c in host.cores if c not in owned and host.isolated.isdisjoint(c.cpus)]
    usable.sort(key=lambda core: core.kind != "slow")
    notices: tuple[str, ...] = ()
    if reserve.cores_per_node is not None:
        cores = _first(usable, "node", reserve.cores_per_node)
    elif reserve.cores_per_socket is not None:
        cores = _first(usable, "socket", reserve.cores_per_socket)
    elif _nodes_are_small(host):
        cores = _first(usable, "socket", 1)
        notices = ("the nodes are small, so the host keeps one core of each socket, not each node",)
    else:
        firsts = _first(usable, "node", 1)
        cores = [c for c in firsts if c.node is None or len(host.node_cores[c.node]) > 1]
        cores = cores or firsts[:1]
    return HostReserve(cpus_of(cores), memory, notices)


def check_reserved(host: Host, cpus: IdSet) -> None:
    """Refuse CPUs that the host cannot keep for itself."""
    if absent := cpus - host.cpus:
        raise InputError(
            f"the reserved CPUs {format_ids(absent)} are not online on {host.name}",
            f"choose among {format_ids(host.cpus - host.isolated)}",
        )
    if isolated := cpus & host.isolated:
        raise InputError(
            f"the kernel isolates the reserved CPUs {format_ids(isolated)}",
            f"the host cannot balance its work there; choose among "
            f"{format_ids(host.cpus - host.isolated)}",
        )


def _first(cores: Sequence[Core], level: str, count: int) -> list[Core]:
    groups = grouped(cores, lambda core: getattr(core, level))
    return [core for group in groups.values() for core in group[:count]]


def _nodes_are_small(host: Host) -> bool:
    """Whether a core of each node is too much, as when each L3 group is made a node."""
    per_socket = len(host.node_cores) / len(host.sockets)
    largest = max(map(len, host.node_cores.values()), default=0)
    return per_socket > 1 and largest <= (8 if per_socket > 4 else 4)


def _memory(host: Host, reserve: Reserve) -> dict[int, int]:
    totals = {node.id: node.memory_kib or 0 for node in host.nodes}
    homes = sorted({host.memory_node(node) for node in host.node_cores})
    if reserve.total_memory_kib is not None:
        parts = split(reserve.total_memory_kib, [totals[n] // GIB or 1 for n in homes], MIB)
        return dict.fromkeys(totals, 0) | dict(zip(homes, parts, strict=True))
    if reserve.memory_kib is not None:
        return {node: reserve.memory_kib if node in homes else 0 for node in totals}
    if reserve.memory_percent is not None:
        return {node: int(kib * reserve.memory_percent / 100) for node, kib in totals.items()}
    return {node: max(min(kib // 10, _MEMORY_CAP_KIB), kib // 20) for node, kib in totals.items()}
