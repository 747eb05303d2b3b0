"""The order of the placement rules, as one number: each term outweighs all those before it."""

from collections.abc import Collection, Sequence

from vmplace.host.model import Host
from vmplace.model.plan import Score
from vmplace.planner.request.resolve import Affinity

(
    L3,  # for each L3 group that a VM uses
    UNEVEN,  # for a VM whose cells are not as equal as its size allows
    DISTANCE,  # times the distances between its nodes, and to their memory
    SMALL_L3,  # for a VM that wants the largest L3 and does not get it
    SLOW,  # for each vCPU on a slow core
    NODE,  # for each node
    SOCKET,  # for each socket
    FAR,  # for each step away from a device: to its socket, then beyond
    UNPLACED,  # for each core of a VM that has no place
) = (1 << 40 * level for level in range(9))


def distances(host: Host, nodes: Collection[int]) -> int:
    """The distances between nodes, both ways, and beyond local for those without memory."""
    between = sum(host.remoteness(a, b) for a in nodes for b in nodes if a != b)
    lacking = (node for node in nodes if host.node[node].memory_kib == 0)
    return between + sum(host.remoteness(node, host.memory_node(node)) for node in lacking)


def steps_from(
    host: Host, affinity: Affinity, nodes: Collection[int], sockets: Collection[int]
) -> int:
    """0 on the anchor's node, 1 elsewhere on its socket, and 2 beyond."""
    if affinity.node in nodes:
        return 0
    return 1 if any(core.socket in sockets for core in host.node_cores[affinity.node]) else 2


def device_steps(
    host: Host,
    affinities: Sequence[Affinity],
    nodes: Collection[int],
    sockets: Collection[int],
    fewest: Score | None = None,
) -> int | None:
    """The steps from all anchors, or None if the VM is off the socket of every required one.

    Spanning more than the `fewest` nodes or sockets, only to touch an anchor's, gains nothing.
    """
    least = 0
    if fewest is not None:
        least = 2 if len(sockets) > fewest.sockets else int(len(nodes) > fewest.nodes)
    steps = [max(least, steps_from(host, affinity, nodes, sockets)) for affinity in affinities]
    required = [step for step, affinity in zip(steps, affinities, strict=True) if affinity.required]
    if required and min(required) == 2:
        return None
    return sum(steps)
