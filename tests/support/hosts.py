"""Synthetic hosts."""

from dataclasses import replace

from vmplace.host.model import Core, Host, Node
from vmplace.units import GIB, MIB


def make_host(sockets=2, nodes=4, l3=2, cores=4, threads=2, gib=32, alternate=False, **fields):
    """A regular host: `nodes` per socket, `l3` groups per node and `cores` per group.

    Siblings are numbered a whole host apart. With `alternate`, node ids go round the sockets.
    """
    count = sockets * nodes
    total = count * l3 * cores

    def socket(node):
        return node % sockets if alternate else node // nodes

    def distance(a, b):
        return 10 if a == b else 16 if socket(a) == socket(b) else 32

    defaults = {
        "name": "synthetic",
        "vendor": "AMD",
        "huge_page_kib": (2 * MIB, GIB),
        "l3_kib": dict.fromkeys(range(count * l3), 32 * MIB),
        "cores": tuple(
            Core(
                cpus=tuple(c + t * total for t in range(threads)),
                socket=socket(c // (l3 * cores)),
                node=c // (l3 * cores),
                l3=c // cores,
            )
            for c in range(total)
        ),
        "nodes": tuple(
            Node(a, gib * GIB, distances={b: distance(a, b) for b in range(count)})
            for a in range(count)
        ),
    }
    return Host(**defaults | fields)


def with_far_nodes(host, *homes, gib=64, distance=14):
    """The host with a node without CPUs, such as CXL memory, beside each of these sockets."""
    first = len(host.nodes)
    socket = {core.node: core.socket for core in host.cores} | dict(enumerate(homes, first))

    def between(a, b):
        if a == b or max(a, b) < first:
            return 10 if a == b else host.distance(a, b)
        return distance + (0 if socket[a] == socket[b] else 20) + (10 if min(a, b) >= first else 0)

    sizes = {node.id: node for node in host.nodes} | {
        node: Node(node, gib * GIB) for node in range(first, first + len(homes))
    }
    nodes = (replace(n, distances={b: between(n.id, b) for b in sizes}) for n in sizes.values())
    return replace(host, nodes=tuple(nodes))
