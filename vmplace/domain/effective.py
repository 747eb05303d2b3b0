"""The placement that libvirt works out from a domain's XML, with all its defaults."""

from typing import cast, get_args

from vmplace.domain.fields import attribute, ids, malformed, number, size_kib, text_of
from vmplace.domain.pci import read_device_cells
from vmplace.domain.record import read_record
from vmplace.idset import EMPTY, IdSet
from vmplace.limits import MAX_NODES, MAX_VCPUS
from vmplace.model.placement import Cell, MemoryDevice, MemoryMode, Placement, Topology
from vmplace.xmlparse import Element

REALTIME_SCHEDULERS = ("fifo", "rr")
_NOT_RAM = ("nvdimm", "virtio-pmem", "sgx-epc")  # files and enclaves take no host memory
_MAX_PINNED_IDS = 2**21  # in all the different sets of one domain, which bounds memory


def is_preallocated(root: Element) -> bool:
    """Whether QEMU touches all of the guest's memory when it starts."""
    return root.find("memoryBacking/allocation[@mode='immediate']") is not None


def is_xen(root: Element) -> bool:
    """Whether libvirt's Xen driver runs this domain, and so ignores QEMU's elements."""
    return root.get("type") == "xen"


def read_placement(root: Element) -> Placement:
    """Where the domain's threads and memory go when it starts."""
    vcpu = root.find("vcpu")
    count = 1 if vcpu is None else number(vcpu, least=1, most=MAX_VCPUS)
    auto_cpus = vcpu is not None and vcpu.get("placement") == "auto"
    qemu = not is_xen(root)
    default = EMPTY if auto_cpus else ids(vcpu, "cpuset")
    pinned = _pins(root, "vcpupin", "vcpu")
    pins = tuple(pinned.get(i, default) for i in range(count))
    one_to_one = len(set(pins)) > 1 and all(len(pin) == 1 for pin in pins)
    shares, record = root.find("cputune/shares"), read_record(root)
    return Placement(
        name=_name(root),
        pins=pins,
        cells=_cells(root, count),
        guest_numa=root.find("cpu/numa/cell") is not None,
        topology=_topology(root.find("cpu/topology")),
        disabled=_disabled(root, count),
        emulator=(ids(root.find("cputune/emulatorpin"), "cpuset") or default) if qemu else EMPTY,
        iothreads=_iothreads(root, default) if qemu else {},
        realtime_vcpus=_realtime_vcpus(root, count),
        locked=root.find("memoryBacking/locked") is not None,
        preallocated=is_preallocated(root),
        floating=record.policy == "shared" and not one_to_one,
        automatic=auto_cpus or attribute(root, "numatune/memory", "placement") == "auto",
        shares=None if shares is None else number(shares),
        cache_passthrough=attribute(root, "cpu/cache", "mode") == "passthrough",
        device_cells=read_device_cells(root),
        grows_vcpus=record.grows_vcpus,
        grows_memory=record.grows_memory,
    )


def cell_elements(root: Element) -> list[Element]:
    """The `<cell>` elements in order of id. One without an id has its position."""
    cells = root.findall("cpu/numa/cell")
    if len(cells) > MAX_NODES:
        raise malformed(cells[-1], "is past the limit", f"a guest has up to {MAX_NODES} cells")
    by_id = {}
    for position, cell in enumerate(cells):
        i = number(cell, "id", most=len(cells) - 1) if "id" in cell.attrib else position
        if i in by_id:
            raise malformed(cell, f"repeats id {i}", "number the cells from 0, without gaps")
        by_id[i] = cell
    return [by_id[i] for i in range(len(cells))]


def memory_devices(root: Element, cells: int) -> list[list[Element]]:
    """The DIMMs and virtio-mem devices that are plugged into each of this many guest cells."""
    plugged: list[list[Element]] = [[] for _ in range(cells)]
    for device in root.iterfind("devices/memory"):
        if device.get("model") not in _NOT_RAM:
            plugged[target_cell(device, cells)].append(device)
    return plugged


def target_cell(device: Element, cells: int) -> int:
    """The guest cell that a memory device is plugged into."""
    node = device.find("target/node")
    return 0 if node is None else number(node, most=cells - 1)


def _name(root: Element) -> str:
    name = root.find("name")
    if name is None or not text_of(name):
        raise malformed(root, "has no name", "add a <name> element")
    return text_of(name)


def _pins(root: Element, tag: str, key: str) -> dict[int, IdSet]:
    pins: dict[int, IdSet] = {}
    seen: set[IdSet] = set()
    total = 0
    for pin in root.iterfind(f"cputune/{tag}"):
        thread, cpus = number(pin, key), ids(pin, "cpuset")
        if thread in pins or not cpus:
            problem = f"repeats {key} {thread}" if cpus else "has no cpuset"
            raise malformed(pin, problem, f"give each {key} one <{tag}> with a cpuset")
        total += 0 if cpus in seen else len(cpus)
        if total > _MAX_PINNED_IDS:
            raise malformed(pin, "is past the limit of CPUs in all pins", "use smaller cpusets")
        seen.add(cpus)
        pins[thread] = cpus
    return pins


def _disabled(root: Element, count: int) -> IdSet:
    if listed := root.findall("vcpus/vcpu"):
        on = {number(v, "id", most=count - 1) for v in listed if v.get("enabled") == "yes"}
        return frozenset(range(count)) - on
    vcpu = root.find("vcpu[@current]")
    current = count if vcpu is None else number(vcpu, "current", least=1, most=count)
    return frozenset(range(current, count))


def _iothreads(root: Element, default: IdSet) -> dict[int, IdSet]:
    """The pins of each I/O thread. Those that `<iothreadids>` lacks take the lowest free ids."""
    threads = {number(t, "id", least=1) for t in root.iterfind("iothreadids/iothread")}
    declared = root.find("iothreads")
    count = 0 if declared is None else number(declared, most=MAX_VCPUS)
    free = [i for i in range(1, count + 1) if i not in threads]
    threads.update(free[: max(0, count - len(threads))])
    pins = _pins(root, "iothreadpin", "iothread")
    if unknown := pins.keys() - threads:
        problem = f"pins I/O thread {min(unknown)}, which it does not declare"
        raise malformed(root, problem, "raise <iothreads>, or remove that <iothreadpin>")
    return {thread: pins.get(thread, default) for thread in sorted(threads)}


def _realtime_vcpus(root: Element, count: int) -> IdSet:
    entries = root.iterfind("cputune/vcpusched")
    sets = (ids(e, "vcpus") for e in entries if e.get("scheduler") in REALTIME_SCHEDULERS)
    return frozenset(vcpu for vcpus in sets for vcpu in vcpus if vcpu < count)


def _topology(element: Element | None) -> Topology | None:
    if element is None:
        return None
    optional = [level for level in ("dies", "clusters") if level in element.attrib]
    levels = ("sockets", "cores", "threads", *optional)
    return Topology(**{level: number(element, level, least=1, most=MAX_VCPUS) for level in levels})


def _cells(root: Element, count: int) -> tuple[Cell, ...]:
    elements = cell_elements(root)
    sizes = [size_kib(cell, "memory") for cell in elements] or [_flat_kib(root)]
    vcpus = _cell_vcpus(elements, count)
    bindings = _bindings(root, len(elements))
    pages = _page_sizes(root, len(sizes))
    distances = _distances(elements) or [()] * len(sizes)
    plugged, cells = memory_devices(root, len(sizes)), []
    for i, (nodes, mode) in enumerate(bindings):
        devices = tuple(_memory_device(root, device, nodes) for device in plugged[i])
        kib = sizes[i] + sum(device.memory_kib for device in devices)
        cells.append(Cell(vcpus[i], kib, nodes, mode, pages[i], distances[i], devices))
    return tuple(cells)


def _flat_kib(root: Element) -> int:
    """A flat guest's size without its memory devices. With cells, libvirt ignores `<memory>`."""
    memory = root.find("memory")
    if memory is None or (total := size_kib(memory)) == 0:
        raise malformed(root, "has no memory", "give its size in a <memory> element")
    devices = (_size_at(device, "target/size") for device in memory_devices(root, 1)[0])
    return max(total - sum(devices), 0)


def _memory_device(root: Element, device: Element, cell_nodes: IdSet) -> MemoryDevice:
    """A memory device. Of virtio-mem, what is requested counts, or more if the guest keeps more."""
    size = present = _size_at(device, "target/size")
    if device.get("model") == "virtio-mem":
        present = min(size, max(_size_at(device, f"target/{t}") for t in ("requested", "current")))
    mask, page = device.find("source/nodemask"), _size_at(device, "source/pagesize")
    nodes = EMPTY if mask is None else ids(mask, None)
    own_page = (_huge_or_none(root, page) or 0) if page else None
    own_nodes, block = EMPTY if nodes == cell_nodes else nodes, _size_at(device, "target/block")
    return MemoryDevice(present, size - present, own_nodes, own_page, block)


def _size_at(parent: Element, path: str) -> int:
    element = parent.find(path)
    return 0 if element is None else size_kib(element)


def _huge_or_none(root: Element, page_kib: int) -> int | None:
    """A page size, or None if it is the system's own, by which libvirt means ordinary pages."""
    power = (attribute(root, "os/type", "arch") or "").startswith("ppc64")
    return None if page_kib == 4 or (power and page_kib == 64) else page_kib


def _cell_vcpus(cells: list[Element], count: int) -> list[IdSet]:
    unlisted = frozenset(range(count))
    listed = []
    for cell in cells:
        vcpus = ids(cell, "cpus")
        if stray := vcpus - unlisted:
            why = "is in another cell" if min(stray) < count else "does not exist"
            raise malformed(cell, f"lists vCPU {min(stray)}, which {why}")
        unlisted -= vcpus
        listed.append(vcpus)
    return [unlisted.union(*listed[:1]), *listed[1:]]


def _bindings(root: Element, cells: int) -> list[tuple[IdSet, MemoryMode]]:
    if is_xen(root):  # cell i is on host node i; a flat guest's memory follows its pins
        return [(frozenset({i}), "strict") for i in range(cells)] or [(EMPTY, "strict")]
    bindings = [_binding(root.find("numatune/memory"))] * max(1, cells)
    for memnode in root.iterfind("numatune/memnode"):
        if (cell := number(memnode, "cellid")) >= cells:
            raise malformed(memnode, f"names cell {cell}, which the guest does not have")
        bindings[cell] = _binding(memnode)
    return bindings


def _binding(element: Element | None) -> tuple[IdSet, MemoryMode]:
    if element is None:
        return EMPTY, "strict"
    mode, modes = element.get("mode", "strict"), get_args(MemoryMode)
    if mode not in modes:
        raise malformed(element, f'has mode="{mode[:40]}"', f"use one of: {', '.join(modes)}")
    nodes = EMPTY if element.get("placement") == "auto" else ids(element, "nodeset")
    return nodes, cast(MemoryMode, mode)


def _page_sizes(root: Element, cells: int) -> list[int | None]:
    """Each cell's page size. A `<page>` without a nodeset serves the cells that no other names."""
    hugepages = root.find("memoryBacking/hugepages")
    if hugepages is None:
        return [None] * cells
    pages = hugepages.findall("page")
    rest = None if pages else 0
    named: dict[int, int | None] = {}
    for page in pages:
        size, targets = _huge_or_none(root, size_kib(page, "size")), ids(page, "nodeset")
        if max(targets, default=0) >= cells:
            raise malformed(page, f"names cell {max(targets)}, which the guest does not have")
        named |= dict.fromkeys(targets, size)
        rest = rest if targets else size
    return [named.get(i, rest) for i in range(cells)]


def _distances(cells: list[Element]) -> list[tuple[int, ...]]:
    """Each cell's distances. One that is given one way holds both ways; the default is 20."""
    given = {
        (a, number(sibling, "id", most=len(cells) - 1)): number(sibling, "value", most=255)
        for a, cell in enumerate(cells)
        for sibling in cell.iterfind("distances/sibling")
    }
    span = range(len(cells) if given else 0)
    return [
        tuple(given.get((a, b)) or given.get((b, a)) or (10 if a == b else 20) for b in span)
        for a in span
    ]
