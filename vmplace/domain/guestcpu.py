"""Writing what the guest is told: its topology, cells, distances and caches."""

from vmplace.domain.edit import add, add_lines, assign, ensure, prune, remove
from vmplace.domain.effective import cell_elements
from vmplace.domain.fields import attribute, size_kib
from vmplace.domain.machine import Machine
from vmplace.errors import UnsupportedError
from vmplace.idset import format_ids
from vmplace.model.placement import XAPIC_IDS, Placement, Topology
from vmplace.units import GIB
from vmplace.xmlparse import Element

_SETS_ADDRESS_WIDTH = 6_005_000  # the first libvirt with `aw_bits`
_WITHIN_39_BITS_KIB = 508 * GIB  # 512 GiB of addresses, less the holes below 4 GiB


def cell_mapping(root: Element) -> dict[str, str] | None:
    """The `memAccess` and `discard` that every cell has. None if the cells differ in them."""
    mappings = [
        {name: value for name in ("memAccess", "discard") if (value := cell.get(name))}
        for cell in root.iterfind("cpu/numa/cell")
    ] or [{}]
    return mappings[0] if all(mapping == mappings[0] for mapping in mappings) else None


def needs_a_cell(root: Element) -> bool:
    """Whether one cell must stay even on one host node, for memory hotplug or its mapping."""
    return bool(cell_mapping(root)) or root.find("maxMemory") is not None


def same_cells(old: Placement, new: Placement) -> bool:
    """Whether the guest has the same vCPUs and the same memory of its own in each cell."""
    before, after = ([(c.vcpus, c.own_kib) for c in p.cells] for p in (old, new))
    return old.guest_numa == new.guest_numa and before == after


def place_cpu(root: Element, old: Placement, new: Placement) -> None:
    """Write the parts of `<cpu>` that differ. The model stays."""
    if new.topology != old.topology:
        _set_topology(ensure(root, "cpu"), new.topology)
    if new.cache_passthrough != old.cache_passthrough:
        remove(root.iterfind("cpu/cache"))
        if new.cache_passthrough:
            add(ensure(root, "cpu"), "cache", mode="passthrough")
    if not same_cells(old, new):
        _set_cells(root, new)
    if not same_cells(old, new) or _distances(old) != _distances(new):
        for cell, row in zip(cell_elements(root), _distances(new), strict=False):
            remove(cell.iterfind("distances"))
            if row:
                siblings = (f'<sibling id="{i}" value="{value}"/>' for i, value in enumerate(row))
                add_lines(cell, "distances", siblings)
    if new != old:
        prune(root, "cpu")


def require_topoext(root: Element) -> None:
    """Require `topoext` unless the XML names it. An AMD guest needs it for siblings and dies."""
    if root.find("cpu/feature[@name='topoext']") is None:
        add(ensure(root, "cpu"), "feature", policy="require", name="topoext")


def drop_topoext(root: Element) -> None:
    """Stop requiring `topoext`, which only AMD's and Hygon's CPUs have."""
    features = root.iterfind("cpu/feature[@name='topoext']")
    remove(feature for feature in features if feature.get("policy") in (None, "require"))


def set_address_bits(root: Element, bits: int) -> None:
    """Give the guest this address width, which is then the same on every host that it moves to."""
    assign(ensure(root, "cpu/maxphysaddr"), mode="emulate", bits=bits, limit=None)


def hint_dedicated(root: Element, on: bool) -> None:
    """Tell the guest that its vCPUs are never preempted, or stop telling it."""
    if on:
        ensure(root, "features/kvm/hint-dedicated").set("state", "on")
    elif hints := root.findall("features/kvm/hint-dedicated[@state='on']"):
        remove(hints)
        prune(root, "features/kvm")


def route_interrupts(
    root: Element, placement: Placement, machine: Machine, libvirt_version: int | None
) -> None:
    """Give an x86 guest the IOMMU that its APIC ids need, wide enough for all its memory.

    Up to QEMU 9.1, the Intel IOMMU translates 39 bits of address unless it is told otherwise.
    """
    had_one = root.find("devices/iommu") is not None
    if placement.seen_topology.apic_ids > XAPIC_IDS:
        _remap_interrupts(root, placement, machine)
    iommu = root.find("devices/iommu[@model='intel']")
    if iommu is None or (libvirt_version or _SETS_ADDRESS_WIDTH) < _SETS_ADDRESS_WIDTH:
        return
    most_kib = max([placement.memory_kib, *map(size_kib, root.iterfind("maxMemory"))])
    narrow = attribute(iommu, "driver", "aw_bits") in (None, "39")
    translates = attribute(iommu, "driver", "dma_translation") != "off"
    if not had_one or (narrow and translates and most_kib > _WITHIN_39_BITS_KIB):
        ensure(iommu, "driver").set("aw_bits", "48")


def suit_iommu_to_hostdevs(root: Element) -> None:
    """QEMU passes a device through behind an emulated Intel IOMMU only in caching mode."""
    if root.xpath("devices/hostdev[@type!='usb'] | devices/interface[@type='hostdev']"):
        for iommu in root.iterfind("devices/iommu[@model='intel']"):
            ensure(iommu, "driver").set("caching_mode", "on")


def _remap_interrupts(root: Element, placement: Placement, machine: Machine) -> None:
    apic_ids = placement.seen_topology.apic_ids
    if not machine.pcie or attribute(root, "devices/iommu", "model") not in (None, "intel"):
        raise UnsupportedError(
            f'"{placement.name}" would have APIC ids up to {apic_ids - 1}, '
            "which only a q35 machine with an Intel IOMMU can reach",
            "give it fewer vCPUs, or change its machine type to q35",
        ).about(placement.name)
    ensure(root, "features/ioapic").set("driver", "qemu")
    ensure(root, "devices/iommu").set("model", "intel")
    assign(ensure(root, "devices/iommu/driver"), intremap="on", eim="on")
    suit_iommu_to_hostdevs(root)


def _distances(placement: Placement) -> list[tuple[int, ...]]:
    return [cell.distances for cell in placement.cells]


def _set_topology(cpu: Element, topology: Topology | None) -> None:
    remove(cpu.iterfind("topology"))
    if topology is not None:
        add(cpu, "topology", **topology.levels)


def _set_cells(root: Element, placement: Placement) -> None:
    """Write the cells afresh, mapped as all the old ones were."""
    if root.xpath("devices/memory | cpu/numa/interconnects"):
        raise UnsupportedError(
            f'the plan changes the cells of "{placement.name}", but its memory devices or '
            "latencies refer to them",
            f"place it with `domain: {placement.name}`, which keeps its cells",
        ).about(placement.name)
    mapping = cell_mapping(root) or {}
    remove(root.iterfind("cpu/numa"))
    for i, cell in enumerate(placement.cells if placement.guest_numa else ()):
        vcpus, size = format_ids(cell.vcpus) or None, cell.own_kib
        add(ensure(root, "cpu/numa"), "cell", id=i, cpus=vcpus, memory=size, unit="KiB", **mapping)
