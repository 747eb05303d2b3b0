"""Writing a guest's memory: its size, its host nodes and what backs it."""

from itertools import chain, repeat

from vmplace.domain.edit import add, assign, ensure, prune, remove, set_size
from vmplace.domain.effective import is_xen, memory_devices
from vmplace.domain.fields import attribute, size_kib
from vmplace.domain.read import has_shared_memory, vhostuser_devices
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.placement import Placement
from vmplace.xmlparse import Element


def place_size(root: Element, old: Placement, new: Placement) -> None:
    """Write the total: `<memory>` counts once the cells are gone, and on Xen even with them."""
    resized = new.most_kib != old.most_kib
    stated = root.find("memory")
    stale = stated is None or size_kib(stated) != new.memory_kib
    if stale and new != old and root.find("devices/memory") is None:
        set_size(ensure(root, "memory"), new.memory_kib)
    if resized or (is_xen(root) and new.guest_numa and new != old):  # vNUMA bars ballooned starts
        set_size(ensure(root, "currentMemory"), new.most_kib)


def bind_memory(root: Element, old: Placement, new: Placement) -> None:
    """Write `<numatune>`, and the host nodes of each memory device that names any."""
    for cell, elements in zip(new.cells, memory_devices(root, len(new.cells)), strict=True):
        own_nodes = chain((device.nodes for device in cell.devices), repeat(EMPTY))
        for element, own in zip(elements, own_nodes, strict=False):
            if own or element.find("source/nodemask") is not None:
                _set_nodemask(element, own or cell.nodes)
    if _bindings(new) == _bindings(old):
        return
    numatune = ensure(root, "numatune")
    remove(numatune.iterchildren("memory", "memnode"))
    several = new.guest_numa and (len(new.cells) > 1 or new.cells[0].nodes != new.memory_nodes)
    mode, nodes = new.cells[0].mode, new.memory_nodes if several else new.cells[0].nodes
    alike = all(cell.nodes and cell.mode == mode for cell in new.cells)
    if new.automatic:
        add(numatune, "memory", mode=mode, placement="auto")
    elif alike and (mode != "preferred" or len(nodes) == 1 or not several):
        add(numatune, "memory", mode=mode, nodeset=format_ids(nodes))
    for i, cell in enumerate(new.cells if several else ()):
        if cell.nodes:
            add(numatune, "memnode", cellid=i, mode=cell.mode, nodeset=format_ids(cell.nodes))
    prune(root, "numatune")


def back_memory(root: Element, old: Placement, new: Placement) -> None:
    """Write huge pages and locking, and share the memory with devices that need it."""
    sizes = [cell.page_kib for cell in new.cells]
    before = [cell.page_kib for cell in old.cells]
    pages = root.findall("memoryBacking/hugepages/page")
    renumbered = (len(sizes), new.guest_numa) != (len(before), old.guest_numa)
    if (len(set(sizes + before)) > 1 and sizes != before) or (renumbered and len(pages) > 1):
        _set_pages(root, sizes)
    elif renumbered and pages:
        assign(pages[0], nodeset=None)
    if new.locked != old.locked:
        _set_flag(root, "locked", new.locked)
    if vhostuser_devices(root) and not has_shared_memory(root):
        ensure(root, "memoryBacking/access").set("mode", "shared")
        for cell in root.iterfind("cpu/numa/cell[@memAccess='private']"):
            cell.set("memAccess", "shared")


def set_merging(root: Element, allowed: bool) -> None:
    """Let KSM merge the guest's pages, or keep it away."""
    _set_flag(root, "nosharepages", not allowed)


def drop_balloon(root: Element, placement: Placement) -> None:
    """Give the guest all its memory for good. libvirt adds a balloon unless told not to."""
    set_size(ensure(root, "currentMemory"), placement.most_kib)
    if attribute(root, "devices/memballoon", "model") != "none":
        remove(root.iterfind("devices/memballoon"))
        add(ensure(root, "devices"), "memballoon", model="none")


def _set_nodemask(device: Element, nodes: IdSet) -> None:
    ensure(device, "source/nodemask").text = format_ids(nodes)
    remove([] if nodes else device.findall("source/nodemask"))
    prune(device, "source")


def _bindings(at: Placement) -> object:
    """All that decides `<numatune>`. Only a guest that is told of cells may have a `<memnode>`."""
    return (
        [(cell.nodes, cell.mode) for cell in at.cells],
        at.memory_nodes,
        at.automatic,
        at.guest_numa,
    )


def _set_flag(root: Element, tag: str, on: bool) -> None:
    if on:
        ensure(root, f"memoryBacking/{tag}")
    elif flags := root.findall(f"memoryBacking/{tag}"):
        remove(flags)
        prune(root, "memoryBacking")


def _set_pages(root: Element, sizes: list[int | None]) -> None:
    backing = ensure(root, "memoryBacking")
    remove(backing.iterfind("hugepages"))
    if huge := sorted({size for size in sizes if size is not None}):
        hugepages = add(backing, "hugepages")
        for size in filter(None, huge):
            cells = [i for i, other in enumerate(sizes) if other == size]
            nodeset = format_ids(cells) if len(cells) < len(sizes) else None
            add(hugepages, "page", size=size, unit="KiB", nodeset=nodeset)
        remove(backing.iterfind("allocation[@mode='ondemand']"))
    prune(root, "memoryBacking")
