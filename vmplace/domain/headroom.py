"""Writing a guest's headroom: which vCPUs are plugged in, and its virtio-mem devices."""

from vmplace.domain.edit import add, assign, ensure, remove, set_size
from vmplace.domain.effective import memory_devices
from vmplace.domain.fields import number, size_kib
from vmplace.model.placement import Placement
from vmplace.xmlparse import Element

VIRTIO_MEM = "devices/memory[@model='virtio-mem']"


def plug_vcpus(root: Element, at: Placement) -> None:
    """`current` counts the vCPUs that are plugged in. `<vcpus>` may also say which they are.

    With headroom, every vCPU but those of the first core can be unplugged again.
    """
    assign(ensure(root, "vcpu"), current=len(at.plugged) if at.disabled else None)
    if at.grows_vcpus:
        remove(root.iterfind("vcpus"))
        listed, fixed = add(root, "vcpus"), at.seen_topology.threads
        for i in range(len(at.pins)):
            add(listed, "vcpu", id=i, enabled="yes", hotpluggable="no" if i < fixed else "yes")
    for vcpu in root.iterfind("vcpus/vcpu"):
        if number(vcpu, "id") in at.disabled:
            assign(vcpu, enabled="no", hotpluggable="yes", order=None)
        else:
            assign(vcpu, enabled="yes")


def follow_vcpus_headroom(root: Element, old: Placement, new: Placement) -> None:
    """Write the spare vCPUs, if the domain has or had headroom and they differ."""
    before, after = ((at.grows_vcpus, len(at.pins), at.disabled) for at in (old, new))
    if before != after and (old.grows_vcpus or new.grows_vcpus):
        remove(root.iterfind("vcpus"))
        plug_vcpus(root, new)


def clear_devices(root: Element, old: Placement, new: Placement) -> None:
    """Take out the virtio-mem devices of the headroom, if the cells or their headroom change."""
    if old.grows_memory and _layout(old) != _layout(new):
        remove(root.iterfind(VIRTIO_MEM))
        remove(root.iterfind("maxMemory") if root.find("devices/memory") is None else ())


def write_devices(root: Element, at: Placement) -> None:
    """Add the virtio-mem devices that the domain lacks, and ask each for the planned memory."""
    if not at.grows_memory:
        return
    added = 0
    for i, (cell, elements) in enumerate(
        zip(at.cells, memory_devices(root, len(at.cells)), strict=True)
    ):
        for device in cell.devices[len(elements) :]:
            elements.append(_add_device(root, i, device.most_kib, device.block_kib))
            added += 1
        for device, element in zip(cell.devices, elements, strict=True):
            requested = element.find("target/requested")
            if requested is not None and size_kib(requested) != device.memory_kib:
                set_size(requested, device.memory_kib)
    if added:
        # libvirt before 9.6 wants a number of slots, though virtio-mem takes none.
        assign(ensure(root, "maxMemory"), slots=added)
        for tag in ("maxMemory", "memory", "currentMemory"):
            set_size(ensure(root, tag), at.most_kib)


def _add_device(root: Element, cell: int, size_kib: int, block_kib: int) -> Element:
    device = add(ensure(root, "devices"), "memory", model="virtio-mem")
    target = add(device, "target")
    add(target, "size", size_kib, unit="KiB")
    add(target, "node", cell)
    add(target, "block", block_kib, unit="KiB")
    add(target, "requested", 0, unit="KiB")
    return device


def _layout(at: Placement) -> object:
    """What cannot change while the devices stay."""
    return [
        (cell.vcpus, cell.own_kib, [(d.most_kib, d.block_kib) for d in cell.devices])
        for cell in at.cells
    ]
