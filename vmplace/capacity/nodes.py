"""What each node has left for more VMs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from vmplace.capacity.taken import charge_unknown_users, free_resources
from vmplace.model.state import HostState


@dataclass(frozen=True)
class NodeRoom:
    """What the host's reserve, what is set aside and the domains leave of one node."""

    node: int
    cores: int  # that no VM is pinned to
    shared_cores: int  # that only shared VMs are pinned to
    memory_kib: int | None  # outside huge page pools; None if the node's size is unknown
    pages: Mapping[int, int]  # by page size: those of its pool that nothing claims


def room_by_node(state: HostState) -> list[NodeRoom]:
    """What is free on each node. Memory that may be on several nodes counts where it likely is."""
    free = free_resources(state)
    charge_unknown_users(free, ())
    free.fix_spanning()
    cores = Counter(core.node for core in free.cores)
    shared = Counter(c.node for c in free.floated if free.reserve.cpus.isdisjoint(c.cpus))
    return [
        NodeRoom(
            node.id,
            cores[node.id],
            shared[node.id],
            None if node.memory_kib is None else max(free.plain[node.id], 0),
            {
                size: max(free.idle.get((node.id, size), 0), 0) // size
                for size in (pool.page_kib for pool in node.pools)
            },
        )
        for node in state.host.nodes
    ]
