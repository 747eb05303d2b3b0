"""A guest's headroom, added to the placement of what it has: spare vCPUs and virtio-mem devices."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from vmplace.arithmetic import ceil_div, split
from vmplace.capacity.free import FreeResources
from vmplace.capacity.memory import page_size
from vmplace.errors import InvalidSpecError
from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import MemoryDevice, Placement, Topology
from vmplace.notice import Notice
from vmplace.phrases import count_of, named
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.units import GIB, MIB, format_exact, format_size

_LEAST_BLOCK_KIB = 2 * MIB  # libvirt takes no block below the size of a transparent huge page
# Linux uses only the part of a device that is aligned to its own memory blocks, of these sizes.
_GUEST_BLOCKS_KIB = (2 * GIB, GIB, 128 * MIB)


def with_headroom(vm: ResolvedVm, at: Placement, host: Host) -> Placement:
    """The planned placement in the VM's frame, or with new headroom if it has no frame."""
    request = vm.request
    if frame := vm.frame:
        at = _spread(at, frame.counted_vcpus, [cell.vcpus for cell in frame.cells])
        return replace(at, grows_vcpus=frame.grows_vcpus, grows_memory=frame.grows_memory)
    if request.max_vcpus:
        at = _with_spare_vcpus(at, request.max_vcpus)
    if request.max_memory_kib:
        at = _with_devices(at, request.max_memory_kib, host)
    return at


def headroom_reasons(vm: ResolvedVm, at: Placement) -> Iterator[Notice]:
    """How an existing guest is resized, and how far the VM can still grow."""
    now = vm.existing and vm.existing.current
    size = at.vcpu_count, at.memory_kib
    if now and vm.frame and (change := _differing(size, (now.vcpu_count, now.memory_kib))):
        verb = "grows" if vm.grows else "shrinks"
        yield Notice("resizes", f"{verb} to {change}, which --live does while it runs")
    if at.has_headroom and (room := _differing((len(at.pins), at.most_kib), size)):
        yield Notice("headroom", f"can grow to {room} while it runs; nothing is reserved for that")


def out_of_reach(at: Placement, free: FreeResources) -> Iterator[Notice]:
    """A notice if a VM could not use all its headroom even with its nodes to itself."""
    if not at.has_headroom:
        return
    host, nodes = free.host, free.host.nodes_of(at.cpus)
    vcpus, kib = len(at.pins), at.most_kib
    if cores := host.cores_of(at.dedicated_cpus):
        usable = host.cores_of(host.cpus_on(nodes) - free.reserve.cpus)
        vcpus = min(vcpus, len(usable) * ceil_div(at.vcpu_count, len(cores)))
    if host.knows_memory and at.memory_nodes:
        sizes = (
            (host.node[n].memory_kib or 0) - free.reserve.memory_kib[n] for n in at.memory_nodes
        )
        kib = min(kib, sum(sizes))
    most = max(vcpus, at.vcpu_count), max(kib, at.memory_kib)
    if limit := _differing(most, (len(at.pins), at.most_kib)):
        text = (
            f'"{at.name}" can grow to {limit} at most while it runs, as it grows only on '
            f"{named('node', nodes)}; a larger size takes a restart"
        )
        yield Notice("headroom-out-of-reach", text, at.name)


def _differing(size: tuple[int, int], other: tuple[int, int]) -> str:
    """A number of vCPUs and a size of memory in words, as far as they differ from the other's."""
    words = count_of(size[0], "vCPU"), format_size(size[1])
    return " and ".join(word for word, a, b in zip(words, size, other, strict=True) if a != b)


def _spread(at: Placement, ids: Sequence[int], cells: Sequence[IdSet]) -> Placement:
    """The placement with its vCPUs under these `ids`. The other vCPUs of the `cells` are spare."""
    pins, count = dict(zip(ids, at.pins, strict=True)), sum(map(len, cells))
    spare = frozenset(range(count)).difference(ids)
    # libvirt cannot set a scheduler later, so a spare vCPU has the one that it will need.
    realtime = frozenset(ids[vcpu] for vcpu in at.realtime_vcpus)
    return replace(
        at,
        pins=tuple(pins.get(vcpu, EMPTY) for vcpu in range(count)),
        cells=tuple(replace(c, vcpus=vcpus) for c, vcpus in zip(at.cells, cells, strict=True)),
        disabled=spare.union(ids[vcpu] for vcpu in at.disabled),
        realtime_vcpus=realtime and realtime | spare,
    )


def _with_spare_vcpus(at: Placement, most: int) -> Placement:
    """Spare vCPUs after those of each cell in each die, so that all dies stay equal."""
    topology = _topology_for(at, most)
    dies, threads = topology.sockets * topology.dies, topology.threads
    cell_of = {vcpu: i for i, cell in enumerate(at.cells) for vcpu in cell.vcpus}
    die_vcpus, spare = len(at.pins) // dies, (most - len(at.pins)) // dies
    ids: list[int] = []
    cells, start = [EMPTY] * len(at.cells), 0
    for first in range(0, len(at.pins), die_vcpus):
        die = range(first, first + die_vcpus)
        runs = [(cell, len(list(vcpus))) for cell, vcpus in groupby(die, cell_of.__getitem__)]
        shares = split(spare, [size for _, size in runs], threads)
        for (cell, size), more in zip(runs, shares, strict=True):
            ids += range(start, start + size)
            cells[cell] |= frozenset(range(start, start + size + more))
            start += size + more
    return replace(_spread(at, ids, cells), topology=topology, grows_vcpus=True)


def _topology_for(at: Placement, most: int) -> Topology:
    """The planned topology with more cores, and fewer dies if those do not divide among all."""
    planned = at.seen_topology
    threads, dies = planned.threads, planned.sockets * planned.dies
    by_cell = len(at.cells) if dies % len(at.cells) == 0 else 1
    dies = next(count for count in (dies, by_cell, 1) if most % (count * threads) == 0)
    sockets = planned.sockets if dies % planned.sockets == 0 else 1
    return Topology(sockets, dies // sockets, 1, most // dies // threads, threads)


def _with_devices(at: Placement, most_kib: int, host: Host) -> Placement:
    """An empty virtio-mem device in each cell, in proportion to the cell's memory."""
    room, block = most_kib - at.memory_kib, max(page_size(host, at.cells[0]), _LEAST_BLOCK_KIB)
    if room % block:
        raise InvalidSpecError(
            f'"{at.name}" would grow in blocks of {format_exact(block)}, and its max_memory is '
            "not a whole number of those above its memory",
            f"give it max_memory: {format_exact(most_kib + -room % block)}",
        ).about(at.name)
    units = (kib for kib in _GUEST_BLOCKS_KIB if room % (kib * len(at.cells)) == 0)
    sizes = split(room, [cell.memory_kib for cell in at.cells], max(next(units, 0), block))
    cells = tuple(
        replace(cell, devices=(MemoryDevice(0, kib, block_kib=block),) if kib else ())
        for cell, kib in zip(at.cells, sizes, strict=True)
    )
    return replace(at, cells=cells, guest_numa=at.guest_numa or room > 0, grows_memory=True)
