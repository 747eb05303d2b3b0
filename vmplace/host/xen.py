"""The memory of a Xen host's nodes, which Xen reports with the holes in it."""

from collections.abc import Mapping
from dataclasses import replace

from vmplace.host.model import Host
from vmplace.notice import Notice
from vmplace.units import GIB, format_size

_LOW_KIB = 4 * GIB  # on x86, the PCI hole and the DMA zone are both below this address


def without_holes(host: Host, total_kib: int) -> Host:
    """The host with nodes that add up to its real memory.

    Xen gives the span of each node's addresses as its size. On x86 the first node spans the PCI
    hole. Any more is taken from the largest nodes, as only their sum is known.
    """
    sizes = _spans(host)
    excess = sum(sizes.values()) - total_kib
    if not sizes or excess <= 0:
        return host
    if host.arch == "x86_64":
        first = min(sizes)
        hole = min(excess, _LOW_KIB, sizes[first] - 1)
        sizes[first] -= hole
        excess -= hole
    largest = sorted(sizes, key=lambda node: -sizes[node])
    for count in range(1, len(largest) + 1):  # level them down, one more node at a time
        level = (sum(sizes[node] for node in largest[:count]) - excess) // count
        if count == len(largest) or level >= sizes[largest[count]]:
            return _resized(host, sizes | dict.fromkeys(largest[:count], level))
    return host


def with_hole_guessed(host: Host) -> Host:
    """A host from Xen's capabilities alone, which do not give its real memory."""
    sizes = _spans(host)
    if host.hypervisor != "xen" or host.arch != "x86_64" or not sizes:
        return host
    first = min(sizes)
    hole = sizes[first] - max((kib for node, kib in sizes.items() if node != first), default=0)
    if len(sizes) > 1 and 0 < hole < _LOW_KIB:
        host = _resized(host, {first: sizes[first] - hole})
        assumed = f"assuming {format_size(hole)}, by which it exceeds the other nodes"
    else:
        assumed = f"it may have up to {format_size(_LOW_KIB)} less"
    text = (
        f"Xen counts the PCI hole in node {first}'s memory; {assumed}. For that, free memory and "
        "cpupools, use --connect, or a snapshot from `vmplace probe -o` on the host"
    )
    note = Notice("xen-pci-hole", text)
    return replace(host, unknown=(*host.unknown, note))


def dma_zone_kib(reported: Host, real: Host) -> dict[int, int]:
    """The low memory of the first node, which Xen hands out only when every node is otherwise full.

    Xen's `arch_get_dma_bitsize` ends the zone at the power of two that holds a quarter of the
    node's span, and at 4 GiB at most. A host with one node has no such zone.
    """
    spans = _spans(reported)
    if reported.arch != "x86_64" or len(reported.nodes) < 2 or not spans:
        return {}
    first = min(spans)
    hole = spans[first] - (real.node[first].memory_kib or 0)
    end = 1 << (spans[first] // 4 - 1).bit_length()
    return {first: max(0, min(end, _LOW_KIB - hole))}


def _spans(host: Host) -> dict[int, int]:
    return {node.id: node.memory_kib for node in host.nodes if node.memory_kib}


def _resized(host: Host, sizes: Mapping[int, int]) -> Host:
    nodes = (replace(node, memory_kib=sizes.get(node.id, node.memory_kib)) for node in host.nodes)
    return replace(host, nodes=tuple(nodes))
