"""The cores and memory that the host keeps for itself."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from vmplace.arithmetic import grouped, split
from vmplace.errors import BadReserveError
from vmplace.host.model import Core, Host, cpus_of
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.request import Reserve
from vmplace.notice import Notice
from vmplace.units import GIB, MIB

_MEMORY_CAP_KIB = 16 * GIB  # where 10% is more; but never under 5%
# The defaults in words, for the help and the reference.
DEFAULT_CORES = "Default: one on each node, or one on each socket if the nodes are small."
DEFAULT_MEMORY = "Default: 10% of each node up to 16 GiB, and never less than 5%."


class HostReserve(NamedTuple):
    """What the host keeps. A core with any CPU in `cpus` is closed to guests."""

    cpus: IdSet
    memory_kib: Mapping[int, int]  # by node
    notices: tuple[Notice, ...] = ()


def host_reserve(
    host: Host, reserve: Reserve, owned: Collection[Core], chosen: IdSet = EMPTY
) -> HostReserve:
    """The host's reserve, outside the `owned` cores. It has the `chosen` CPUs if it can."""
    memory = _memory(host, reserve)
    if reserve.cpus is not None:
        return HostReserve(reserve.cpus, memory)
    usable = [core for core in keepable_cores(host) if core not in owned]
    usable.sort(key=lambda core: (chosen.isdisjoint(core.cpus), core.kind != "slow"))
    level, count = cores_to_keep(host, reserve)
    units = grouped(usable, lambda core: getattr(core, level)).values()
    cores = [core for unit in units for core in unit[:count]]
    if reserve.counts_cores:
        return HostReserve(cpus_of(cores), memory)
    if reserve.unused_cores:  # the plan may have given up some nodes
        cores = [core for core in cores if chosen.intersection(core.cpus)] or cores
    if level == "socket":
        text = "the nodes are small, so the host keeps one core of each socket, not each node"
        notice = Notice("reserve-by-socket", text)
        return HostReserve(cpus_of(cores), memory, (notice,))
    spare = [c for c in cores if c.node is None or len(host.node_cores[c.node]) > 1]
    return HostReserve(cpus_of(spare or cores[:1]), memory)


def cores_to_keep(host: Host, reserve: Reserve) -> tuple[str, int]:
    """Whether the host keeps cores of each "node" or each "socket", and how many."""
    if reserve.cores_per_node is not None:
        return "node", reserve.cores_per_node
    if reserve.cores_per_socket is not None:
        return "socket", reserve.cores_per_socket
    return "socket" if _nodes_are_small(host) else "node", 1


def keepable_cores(host: Host) -> list[Core]:
    """The cores with no isolated thread or, if there are none, those with one that is not."""
    whole = [core for core in host.cores if host.isolated.isdisjoint(core.cpus)]
    return whole or [core for core in host.cores if not host.isolated.issuperset(core.cpus)]


def check_reserved(host: Host, cpus: IdSet) -> None:
    """Refuse CPUs that the host cannot keep for itself."""
    if absent := cpus - host.cpus:
        raise BadReserveError(
            f"the reserved CPUs {format_ids(absent)} are not online on {host.name}",
            f"choose among {format_ids(host.cpus - host.isolated)}",
        )
    if isolated := cpus & host.isolated:
        raise BadReserveError(
            f"the kernel isolates the reserved CPUs {format_ids(isolated)}",
            f"the host cannot balance its work there; choose among "
            f"{format_ids(host.cpus - host.isolated)}",
        )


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
