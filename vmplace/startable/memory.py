"""Reasons in a guest's memory: its nodes, its pages, and the limits around its size."""

import re
from collections.abc import Iterator

from vmplace.arithmetic import ceil_div
from vmplace.capacity.memory import page_size
from vmplace.host import gaps
from vmplace.host.abilities import format_version
from vmplace.host.model import Host
from vmplace.idset import EMPTY
from vmplace.model.placement import Placement
from vmplace.phrases import count_of, named
from vmplace.startable.reason import Clause, Start, Stops, reason
from vmplace.units import MIB, format_exact, format_size

_PREFERS_MANY = 9_000_000  # the first libvirt that takes `preferred` with several nodes
_KERNEL_PREFERS_MANY = (5, 15)
_ADDS_A_CELL = 9_006_000  # this libvirt gives a guest with <maxMemory> a cell if it has none
_MOST_SLOTS = 256  # of ACPI


def prefers_several_nodes(placement: Placement) -> bool:
    """Whether a cell's memory has the `preferred` mode over more than one node."""
    return any(d.mode == "preferred" and len(d.nodes) > 1 for d in placement.demands)


def lacks_page_size(host: Host, page_kib: int) -> bool:
    """Whether the host is known to have no huge pages of this size. x86 has only the usual ones."""
    known = host.arch == "x86_64" or not gaps.lacks(host, gaps.PAGE_SIZES)
    return known and bool(host.huge_page_kib) and page_kib not in host.huge_page_kib


@reason(
    "bind-to-unusable-node",
    cost="The guest does not start, or gets none of its memory from that node.",
    hint="bind the memory to nodes that have some. In <memnode>, nodeset names host nodes",
    spares="Nodes that have memory but no CPUs.",
    xen=True,
)
def bind_to_unusable_node(start: Start) -> Iterator[Clause]:
    """Memory is bound to a node that is absent or has no memory."""
    unusable = (
        start.placement.memory_nodes | start.settings.device_nodes
    ) - start.host.memory_nodes
    if absent := unusable.difference(start.host.node):
        yield f"its memory is bound to {named('node', absent)}, which the host does not have"
    if empty := unusable - absent:
        yield f"its memory is bound to {named('node', empty)}, where the host has no memory"


@reason(
    "preferred-nodes-unsupported",
    Stops.PLAN,
    cost="The guest does not start.",
    hint="use another memory_mode, or keep it on one node with max_nodes: 1",
    spares="libvirt 9.0 with Linux 5.15, or later; Red Hat's kernels; unknown versions.",
)
def preferred_nodes_unsupported(start: Start) -> Iterator[Clause]:
    """Memory prefers several nodes, on a libvirt or a kernel that can prefer only one."""
    if prefers_several_nodes(start.placement) and (old := _too_old_to_prefer_many(start.host)):
        yield f"it prefers several nodes for its memory, and {old} can prefer only one"


def _too_old_to_prefer_many(host: Host) -> str | None:
    if host.libvirt_version and host.libvirt_version < _PREFERS_MANY:
        return f"libvirt {format_version(host.libvirt_version)}"
    release = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", host.kernel or "")
    old = release and tuple(map(int, release.groups())) < _KERNEL_PREFERS_MANY
    return f"Linux {release[0]}" if release and old and not host.is_red_hat else None


@reason(
    "emulator-misses-node",
    Stops.NOTHING,
    cost='With libvirt 8.10 to 9.1 and QEMU 7.2 or later, the start fails with "Setting CPU '
    'affinity failed".',
    hint="add a CPU of each of the guest's memory nodes to <emulatorpin>",
    spares="Pages allocated on demand; `restrictive` mode; an unpinned emulator; CPU-less nodes; "
    "a libvirt known to be before 8.10, or 9.2 or later; a guest that has started as defined.",
)
def emulator_misses_node(start: Start) -> Iterator[Clause]:
    """Huge or preallocated pages are bound to nodes where the emulator has no CPU to fill them."""
    host, at = start.host, start.placement
    filled = at.nodes_filled_locally(host.libvirt_version)
    reached = host.nodes_of(at.emulator) if filled else EMPTY
    missed = EMPTY.union(*(nodes for nodes in filled if not nodes & reached))
    if reached and (missed := missed.intersection(host.memory_nodes, host.node_cores)):
        yield (
            f"its preallocated pages are on {named('node', missed)}, "
            f"but the emulator has CPUs only on {named('node', reached)}"
        )


@reason(
    "page-size-unavailable",
    cost="The guest does not start, and no pool of that size can be made.",
    hint="use a page size that the host has",
    spares="A size that has no pool yet; a host of another architecture than x86 whose "
    "description does not list its sizes.",
)
def page_size_unavailable(start: Start) -> Iterator[Clause]:
    """A guest is on huge pages of a size that the host's CPU or kernel does not have."""
    host = start.host
    for kib in sorted({demand.page_kib or 0 for demand in start.placement.demands} - {0}):
        if lacks_page_size(host, kib):
            sizes = " and ".join(map(format_size, host.huge_page_kib))
            yield (
                f"the host has no huge pages of {format_size(kib)}",
                f"give <page> one of the host's huge page sizes, which are {sizes}",
            )


@reason(
    "memory-not-whole-pages",
    cost="QEMU does not start the guest. Before 9.1 it may, if the pages come from hugetlbfs.",
    hint="make each cell and each DIMM a whole number of pages, or use smaller pages",
    spares="Sizes that are whole once libvirt has rounded them up to MiB; ordinary pages.",
)
def memory_not_whole_pages(start: Start) -> Iterator[Clause]:
    """A guest, a cell or a memory device is not a whole number of its huge pages."""
    at = start.placement
    for demand in (demand for demand in at.demands if demand.huge):
        page, kib = page_size(start.host, demand), demand.memory_kib + demand.growth_kib
        step = MIB if demand.device is None else 2 * MIB  # to which libvirt rounds a size up
        if ceil_div(kib, step) * step % page:
            what = f"cell {demand.cell}" if at.guest_numa else "it"
            what = what if demand.device is None else "a memory device"
            yield (
                f"{what} has {format_exact(kib)}, which is not a whole number of "
                f"{format_size(page)} pages"
            )


@reason(
    "memory-settings-conflict",
    cost="libvirt does not define the domain, or QEMU does not start it.",
    hint="remove one of the two settings",
    spares="Cells that are all `restrictive`, or that differ in other modes.",
)
def memory_settings_conflict(start: Start) -> Iterator[Clause]:
    """Two settings of a guest's memory exclude each other."""
    at, settings = start.placement, start.settings
    if len({cell.mode == "restrictive" for cell in at.cells}) > 1:
        yield "only some of its cells have the mode restrictive, which must be on all or none"
    if at.on_huge_pages and settings.anonymous:
        yield "it has both huge pages and <source type='anonymous'/>"
    if at.on_huge_pages and settings.on_demand:
        yield "it has both huge pages and <allocation mode='ondemand'/>"
    if at.locked and settings.virtio_mem:
        yield (
            "it has both locked memory and a virtio-mem device",
            "use a DIMM instead, or do without <locked/>, which a real-time VM gets",
        )


@reason(
    "memory-hotplug-invalid",
    cost="libvirt does not define the domain, or QEMU does not start it.",
    hint="raise <maxMemory> in its XML, or ask for less memory",
    spares="A guest with <maxMemory> and no cell, unless libvirt is known to be before 9.6.",
)
def memory_hotplug_invalid(start: Start) -> Iterator[Clause]:
    """A guest's memory or memory devices do not fit its `<maxMemory>`, or lack a cell or ACPI."""
    settings, version = start.settings, start.host.libvirt_version
    most, total = settings.max_memory_kib, settings.boot_kib + settings.device_kib
    if not most:
        if settings.device_kib:
            yield "it has memory devices, but no <maxMemory>", "add <maxMemory> to its XML"
        return
    if total > most:
        yield f"it has {format_size(total)}, but its <maxMemory> is {format_size(most)}"
    elif settings.slots and most == settings.boot_kib:
        yield f"its <maxMemory> has slots, but no room beyond its {format_size(most)}"
    if settings.dimms > settings.slots or (start.x86 and settings.slots > _MOST_SLOTS):
        yield (
            f"it has {count_of(settings.slots, 'slot')} for {count_of(settings.dimms, 'DIMM')}",
            f"give <maxMemory> a slot for each DIMM, and at most {_MOST_SLOTS}",
        )
    if start.x86 and settings.dimms and not settings.acpi:
        yield "it has DIMMs, but no ACPI", "add <acpi/> to its <features>"
    if start.x86 and not start.placement.guest_numa and version and version < _ADDS_A_CELL:
        yield "it has <maxMemory>, but no cell", "add a <cell> with all its vCPUs and memory"


@reason(
    "memory-hard-limit",
    Stops.WRITE,
    cost="The kernel kills QEMU, or swaps, once the guest has used that much. A guest whose "
    "memory is locked does not start.",
    hint="remove <hard_limit>, or raise it well above the guest's memory, as QEMU needs some too",
    spares="Huge pages, which the limit does not count, unless they are locked.",
)
def memory_hard_limit(start: Start) -> Iterator[Clause]:
    """A guest's `<hard_limit>` is below its memory."""
    at, limit = start.placement, start.settings.hard_limit_kib
    locked = at.locked or start.domain.hostdevs  # libvirt then uses the limit for locking too
    counted = sum(demand.memory_kib for demand in at.demands if locked or not demand.huge)
    if 0 < limit < counted:
        yield f"it has {format_size(counted)}, but its <hard_limit> is {format_size(limit)}"


@reason(
    "vhostuser-not-shared",
    Stops.NOTHING,
    cost="The backend cannot read guest memory: the guest fails to start, or the device is dead.",
    hint="add <access mode='shared'/> to <memoryBacking>, and drop any memAccess='private'",
    spares="memAccess='shared' on every cell.",
)
def vhostuser_not_shared(start: Start) -> Iterator[Clause]:
    """A vhost-user or virtiofs device is in a guest whose memory is not all shared."""
    if start.domain.vhostuser and not start.domain.shared_memory:
        devices = " and a ".join(dict.fromkeys(start.domain.vhostuser))
        yield f"it has a {devices}, but not all of its memory is shared"
