"""The request of an existing VM with headroom, which is what `max_vcpus` and `max_memory` add.

Headroom is not reserved, so the planner sees only the vCPUs that are plugged in, numbered without
gaps. A guest's *frame* is its whole placement at the size that it is to have: it has the topology,
cells and virtio-mem devices that the guest started with. `guest.headroom` puts the plan into it.
"""

from collections.abc import Sequence
from dataclasses import replace

from vmplace.arithmetic import grouped
from vmplace.errors import InvalidSpecError, UnchangeableError
from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Cell, Placement
from vmplace.model.request import VmRequest
from vmplace.planner.request.demands import main_page
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.units import format_exact


def with_frame(vm: ResolvedVm, host: Host, *, running: bool) -> ResolvedVm:
    """The VM as the planner is to see it. A running guest that grows is kept on its own nodes.

    A guest that is off, or that its frame cannot take, is laid out anew for its next start.
    """
    request, now = vm.request, vm.request.current
    if now is None or not (now.has_headroom or request.max_vcpus or request.max_memory_kib):
        return vm
    existing = request.existing
    resized = (vm.vcpus, vm.memory_kib) != (now.vcpu_count, now.memory_kib)
    may_keep = running or not resized or existing.fixed_cells
    frame = _resized(now, request) if may_keep and _has_room(now, request, host) else None
    if frame is None:
        _check_may_lay_out(request, now)
        bare = tuple(replace(cell, devices=()) for cell in now.cells)
        seen = _plugged_only(replace(now, cells=bare))
        return replace(vm, request=request.changed(current=seen), existing=existing)
    grows = vm.vcpus > now.vcpu_count or vm.memory_kib > now.memory_kib
    # A migration may let the cells span nodes, and keeps them by itself.
    seen, fixed = _plugged_only(frame), existing.fixed_cells or not request.keep_topology
    return replace(
        vm,
        request=request.changed(current=seen, fixed_cells=fixed, fixed_topology=True),
        pages=vm.pages if request.domain else (main_page(now, EMPTY, host),),
        cpu_nodes=_own_nodes(vm, now, host) if grows and running else vm.cpu_nodes,
        existing=existing,
        frame=frame,
        grows=grows,
    )


def _own_nodes(vm: ResolvedVm, now: Placement, host: Host) -> IdSet:
    """The nodes that a guest is on, unless its entry sends it to others."""
    own = host.nodes_of(now.cpus)
    return own if own <= (vm.cpu_nodes or own) else vm.cpu_nodes


def _has_room(now: Placement, request: VmRequest, host: Host) -> bool:
    """Whether the guest has the very headroom that the request asks for, on the same pages."""
    most = request.max_vcpus or request.vcpus
    same_vcpus = most == len(now.pins) and (request.max_vcpus or not now.spare_vcpus)
    same_memory = (
        request.max_memory_kib == now.most_kib
        if request.max_memory_kib
        else request.memory_kib == now.memory_kib and not (now.grows_memory and _devices(now.cells))
    )
    pages = None if request.domain and request.existing.fixed_cells else request.page_kib
    same_pages = pages is None or pages == main_page(now, EMPTY, host)
    told = now.guest_numa or len(host.nodes_of(now.cpus)) <= 1 or now.floating
    is_asked = request.max_vcpus or request.max_memory_kib
    return bool(is_asked and same_vcpus and same_memory and same_pages and told)


def _check_may_lay_out(request: VmRequest, now: Placement) -> None:
    existing = request.existing
    if existing.fixed_cells or (existing.fixed_topology and request.max_vcpus):
        raise UnchangeableError(
            f'"{request.name}" would need new cells or a new topology for that size and headroom, '
            "but other parts of its XML refer to those that it has",
            f"keep to its {len(now.pins)} vCPUs and {format_exact(now.most_kib)} as the maximum, "
            "or change it with `virsh edit` first",
        ).about(request.name)


def _resized(now: Placement, request: VmRequest) -> Placement | None:
    """The guest at the request's size. None if it cannot give back as much as that takes."""
    assert request.vcpus and request.memory_kib
    disabled = _disabled_at(now, request.vcpus) if request.max_vcpus else now.disabled
    cells = _cells_at(now, request.memory_kib)
    if disabled is None or cells is None:
        return None
    pins = now.pins
    if now.floating:  # its new vCPUs join its pool
        pins = (now.cpus,) * len(pins)
    return replace(
        now,
        pins=pins,
        cells=cells,
        disabled=disabled,
        grows_vcpus=bool(request.max_vcpus),
        grows_memory=bool(request.max_memory_kib),
    )


def _disabled_at(now: Placement, vcpus: int) -> IdSet | None:
    """The vCPUs that are unplugged at this size. Whole cores come and go, evenly over the cells."""
    shape, disabled = now.seen_topology, set(now.disabled)
    cores, odd = divmod(vcpus - len(now.plugged), shape.threads)
    if odd:
        raise InvalidSpecError(
            f'"{now.name}" grows and shrinks by whole cores of {shape.threads} vCPUs while it '
            f"runs, so it cannot go from {len(now.plugged)} to {vcpus}",
            f"give it vcpus: {vcpus - odd + shape.threads}, or shut it down first",
        ).about(now.name)
    cell_of = {vcpu: i for i, cell in enumerate(now.cells) for vcpu in cell.vcpus}
    die_vcpus = shape.die_vcpus if now.topology else len(now.pins)
    parts = grouped(range(len(now.pins)), lambda v: (cell_of[v], v // die_vcpus)).values()

    def plugged(part: Sequence[int]) -> list[int]:
        return [vcpu for vcpu in part if vcpu not in disabled]

    def fullness(part: Sequence[int]) -> float:
        return len(plugged(part)) / len(part)

    for _ in range(cores):
        part = min(parts, key=fullness)
        disabled -= set(sorted(disabled.intersection(part))[: shape.threads])
    for _ in range(-cores):
        if not (large := [part for part in parts if len(plugged(part)) > shape.threads]):
            return None
        disabled |= set(plugged(max(reversed(large), key=fullness))[-shape.threads :])
    return frozenset(disabled)


def _devices(cells: Sequence[Cell]) -> list[tuple[int, int]]:
    """Each virtio-mem device, as the number of its cell and its index there."""
    return [
        (c, i) for c, cell in enumerate(cells) for i, d in enumerate(cell.devices) if d.block_kib
    ]


def _cells_at(now: Placement, memory_kib: int) -> tuple[Cell, ...] | None:
    """The cells at this size, with all virtio-mem devices about equally full."""
    if memory_kib == now.memory_kib:
        return now.cells
    devices = {(c, i): now.cells[c].devices[i] for c, i in _devices(now.cells)}
    least = now.memory_kib - sum(device.memory_kib for device in devices.values())
    if memory_kib < least or not devices:
        return None
    block = max(device.block_kib for device in devices.values())
    blocks, odd = divmod(memory_kib - least, block)
    if odd:
        raise InvalidSpecError(
            f'"{now.name}" grows and shrinks in blocks of {format_exact(block)} while it runs, so '
            f"it cannot have {format_exact(memory_kib)}",
            f"give it memory: {format_exact(memory_kib - odd + block)}, or shut it down first",
        ).about(now.name)
    cells, room = list(now.cells), sum(device.most_kib // block for device in devices.values())
    for (cell, index), device in reversed(devices.items()):
        own = device.most_kib // block
        share = min(blocks * own // room, own) if own else 0
        blocks, room = blocks - share, room - own
        cells[cell] = cells[cell].with_plugged(index, share * block)
    return None if blocks else tuple(cells)


def _plugged_only(at: Placement) -> Placement:
    """The placement without its spare vCPUs, and with the others numbered without gaps."""
    number = {vcpu: i for i, vcpu in enumerate(at.counted_vcpus)}

    def renumbered(vcpus: IdSet) -> IdSet:
        return frozenset(number[vcpu] for vcpu in vcpus if vcpu in number)

    return replace(
        at,
        pins=tuple(at.pins[vcpu] for vcpu in number),
        cells=tuple(replace(cell, vcpus=renumbered(cell.vcpus)) for cell in at.cells),
        disabled=renumbered(at.disabled),
        realtime_vcpus=renumbered(at.realtime_vcpus),
        grows_vcpus=False,
    )
