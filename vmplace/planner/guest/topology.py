"""What the guest is told: its cells, its CPU topology, and the host CPU of each vCPU."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle, groupby

from vmplace.arithmetic import ceil_div, split
from vmplace.capacity.free import Allocation, NodeAllocation
from vmplace.capacity.pools import what_is_left
from vmplace.host.abilities import cpu_shares
from vmplace.host.model import Core, Host, Hypervisor
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import XAPIC_IDS, Cell, MemoryMode, Placement, Topology
from vmplace.planner.guest.caches import (
    can_pass_caches,
    is_zen1,
    may_keep_caches,
    whole_groups_first,
)
from vmplace.planner.request.resolve import PageChoice, ResolvedVm
from vmplace.planner.request.shape import Shape, anchors, chunks, memory_unit, shape_on

PROCESSOR_GROUP = 64  # the most vCPUs that Windows puts in one group
_RESTRICTIVE_SINCE = 7_003_000


def dedicated_guest(
    vm: ResolvedVm,
    alloc: Allocation,
    host: Host,
    hypervisor: Hypervisor,
    pool_on: Callable[[int], IdSet],
) -> Placement:
    """The pins, cells and topology of a VM that owns cores. `pool_on` gives a node's pool."""
    shape = shape_on(vm, len(alloc.cores[0].cpus), host.arch, len(alloc.cores))
    parts = [part for part in alloc.parts if part.cores]
    current = vm.request.current
    stays = current and host.cores_of(current.dedicated_cpus or current.cpus) == set(alloc.cores)
    if is_zen1(host) and not stays:
        parts = [part._replace(cores=tuple(whole_groups_first(part.cores))) for part in parts]
    lay_out = _fixed_cells if vm.fixed_cells else _new_cells
    laid = lay_out(vm, alloc, parts, shape)
    pins = _pins(vm, laid, pool_on)
    if vm.request.core_pins:
        pins = _on_whole_cores(vm, pins, host)
    mode = vm.request.memory_mode or "strict"
    cells = [
        replace(cell, nodes=vm.memory_nodes or frozenset([host.memory_node(node)]), mode=mode)
        for cell, node, _ in laid
    ]
    nodes = [node for _, node, _ in laid]
    guest_numa = len(cells) > 1
    if vm.fixed_cells and vm.request.current:
        guest_numa = vm.request.current.guest_numa
    elif guest_numa and (vm.memory_nodes or (hypervisor == "xen" and not _xen_can(vm, nodes))):
        cells, guest_numa = (
            [_flat(vm, alloc, frozenset().union(*(c.nodes for c in cells)), mode)],
            False,
        )
    if guest_numa and len(cells) > 1:
        cells = [replace(c, distances=distances_from(host, nodes, i)) for i, c in enumerate(cells)]
    beside = anchors(vm, shape)  # for the topology, a floating vCPU counts as on that one's core
    cores = [host.core_of[min(pins[beside.get(vcpu, vcpu)])] for vcpu in range(vm.vcpus)]
    topology = _topology(vm, host, hypervisor, cores, cells, shape.threads)
    own = (pin for vcpu, pin in enumerate(pins) if vcpu not in shape.floating)
    placement = Placement(
        name=vm.name,
        pins=pins,
        core_pins=tuple(pin for pin in dict.fromkeys(own) if len(pin) > 1),
        own_l3=vm.own_l3,
        cells=tuple(cells),
        guest_numa=guest_numa,
        topology=topology,
        device_cells=_device_cells(vm, host, nodes) if guest_numa and len(cells) > 1 else {},
    )
    cpus = list(placement.own_cpus.values())
    passes = hypervisor == "kvm" and not beside and _owns_caches(vm, host, cpus, topology)
    return replace(placement, cache_passthrough=True) if passes else placement


def shared_guest(
    vm: ResolvedVm, alloc: Allocation, cpus: IdSet, host: Host, hypervisor: Hypervisor
) -> Placement:
    """A VM that floats on `cpus`, or wherever numad puts it. It is told of no siblings or cells."""
    request, current = vm.request, vm.request.current
    automatic = vm.policy == "auto"
    movable = (host.libvirt_version or _RESTRICTIVE_SINCE) >= _RESTRICTIVE_SINCE
    restrictive = (
        movable and not automatic and not (alloc.page_kib or alloc.extras) and hypervisor != "xen"
    )
    mode = request.memory_mode or ("restrictive" if restrictive else "strict")
    nodes = frozenset(() if automatic else (host.memory_node(part.node) for part in alloc.parts))
    cells = [
        replace(cell, nodes=nodes, mode=mode, page_kib=_page(vm, alloc, cell))
        for cell in vm.fixed_cells
    ]
    keeps = current and request.existing.fixed_topology
    return Placement(
        name=vm.name,
        pins=(frozenset() if automatic else cpus,) * vm.vcpus,
        cells=tuple(cells) or (_flat(vm, alloc, nodes, mode),),
        guest_numa=bool(cells and current and current.guest_numa),
        topology=current.topology if current and keeps else _plain_topology(vm, host, cells),
        floating=not automatic,
        automatic=automatic,
        shares=None
        if request.weight == 1
        else cpu_shares(request.weight, host, xen=hypervisor == "xen"),
    )


_Laid = list[tuple[Cell, int, list[tuple[Core, list[int]]]]]  # each cell, its node and its cores


def _pins(vm: ResolvedVm, laid: _Laid, pool_on: Callable[[int], IdSet]) -> tuple[IdSet, ...]:
    """Each vCPU's pin: a thread of its core, or else its cell's pool."""
    pins, now = {}, vm.adopted.pins if vm.adopted else ()
    for cell, node, cores in laid:
        for core, vcpus in cores:
            for vcpu, cpu in zip(vcpus, cycle(core.cpus)):
                pins[vcpu] = frozenset([cpu])
        floating = cell.vcpus & vm.request.shared_vcpus
        pool = pool_on(node) if floating else EMPTY
        for vcpu in floating:
            present = now[vcpu] if vcpu < len(now) else EMPTY
            pins[vcpu] = what_is_left(present, pool, len(floating))
    return tuple(pins[vcpu] for vcpu in range(vm.vcpus))


def _on_whole_cores(vm: ResolvedVm, pins: tuple[IdSet, ...], host: Host) -> tuple[IdSet, ...]:
    """The pins with each dedicated vCPU on all threads of its core, where that is sound.

    The kernel balances no load between isolated CPUs. And beside pins to whole cores, a pool of
    one core would read as dedicated. In both cases, each vCPU keeps its one thread.
    """
    shared = vm.request.shared_vcpus
    whole = tuple(pin if v in shared else host.whole_cores(pin) for v, pin in enumerate(pins))
    isolated = vm.request.realtime or any(pin & host.isolated for pin in whole)
    return pins if isolated or any(len(host.cores_of(pins[v])) == 1 for v in shared) else whole


def _new_cells(
    vm: ResolvedVm, alloc: Allocation, parts: Sequence[NodeAllocation], shape: Shape
) -> _Laid:
    vcpus, beside = iter(shape.cores(range(vm.vcpus))), anchors(vm, shape)
    laid: _Laid = []
    for part in parts:
        # Windows cuts a cell with more vCPUs than a processor group, and not always evenly.
        windows = vm.request.os != "other" and not vm.memory_nodes
        count = ceil_div(len(part.cores), PROCESSOR_GROUP // shape.per_core) if windows else 1
        unit = memory_unit(alloc.page_kib, part.memory_kib)
        count = count if part.memory_kib >= count * unit else 1
        sizes = split(len(part.cores), [1] * count)
        cores = iter(part.cores)
        for size, kib in zip(sizes, split(part.memory_kib, sizes, unit), strict=True):
            pairs = [(next(cores), next(vcpus)) for _ in range(size)]
            numbers = frozenset(vcpu for _, numbers in pairs for vcpu in numbers)
            numbers |= {vcpu for vcpu, anchor in beside.items() if anchor in numbers}
            kib = alloc.memory_kib if vm.memory_nodes else kib
            laid.append((Cell(numbers, kib, page_kib=_page(vm, alloc)), part.node, pairs))
    return laid


def _fixed_cells(
    vm: ResolvedVm, alloc: Allocation, parts: Sequence[NodeAllocation], shape: Shape
) -> _Laid:
    cells = vm.fixed_cells
    laid = {}
    for part, chunk in zip(parts, chunks(cells, shape, len(parts)), strict=True):
        cores = iter(part.cores)
        for i in chunk:
            pairs = [(next(cores), vcpus) for vcpus in shape.cores(sorted(cells[i].vcpus))]
            laid[i] = replace(cells[i], page_kib=_page(vm, alloc, cells[i])), part.node, pairs
    return [laid[i] for i in range(len(cells))]


def _page(vm: ResolvedVm, alloc: Allocation, cell: Cell | None = None) -> int | None:
    """A cell's page size. An existing domain keeps its own way of saying it."""
    if vm.adopted and vm.page_choice is PageChoice.DOMAIN:
        return (cell or vm.adopted.cells[0]).page_kib
    return alloc.page_kib or None


def _flat(vm: ResolvedVm, alloc: Allocation, nodes: IdSet, mode: MemoryMode) -> Cell:
    return Cell(frozenset(range(vm.vcpus)), alloc.memory_kib, nodes, mode, _page(vm, alloc))


def _xen_can(vm: ResolvedVm, nodes: Sequence[int]) -> bool:
    """Whether a Xen guest can be given a cell on each of these nodes.

    libxl puts guest cell i on host node i, and such a guest cannot be saved or migrated.
    """
    return vm.request.may_have_xen_cells and list(nodes) == list(range(len(nodes)))


def distances_from(host: Host, nodes: Sequence[int], cell: int) -> tuple[int, ...]:
    """The distances from one cell to every cell, within the range that libvirt accepts."""
    homes = [host.memory_node(node) for node in nodes]
    far = [min(max(host.distance(nodes[cell], home), 11), 254) for home in homes]
    return tuple(10 if i == cell else distance for i, distance in enumerate(far))


def _device_cells(vm: ResolvedVm, host: Host, nodes: Sequence[int]) -> dict[str, int]:
    return {
        affinity.name: min(range(len(nodes)), key=lambda i: host.distance(nodes[i], affinity.node))
        for affinity in vm.affinities
        if affinity.name in vm.request.devices.hostdevs
    }


def _topology(
    vm: ResolvedVm,
    host: Host,
    hypervisor: Hypervisor,
    cores: Sequence[Core],
    cells: Sequence[Cell],
    threads: int,
) -> Topology | None:
    """The finest topology that is true: a die for each L3 group, or else for each cell."""
    current = vm.request.current
    if current and vm.request.existing.fixed_topology:
        return current.topology
    cell_of = {vcpu: i for i, cell in enumerate(cells) for vcpu in cell.vcpus}
    sockets = _equal_runs([core.socket for core in cores], threads)
    groups = _equal_runs([(c.socket, cell_of[v], c.l3) for v, c in enumerate(cores)], threads)
    whole_cells = _equal_runs([cell_of[vcpu] for vcpu in range(len(cores))], threads)
    dies = groups or whole_cells or sockets or 1
    sockets = sockets if sockets and dies % sockets == 0 else 1
    finest = _with_dies(vm, host, sockets, dies, threads)
    choices = [finest, _with_dies(vm, host, 1, whole_cells or 1, threads)]
    # x86 pads APIC ids, and past 255 a guest needs interrupt settings that not all can have.
    if host.arch == "x86_64" and (vm.request.domain or hypervisor != "kvm"):
        finest = next((choice for choice in choices if choice.apic_ids <= XAPIC_IDS), finest)
    return finest


def _equal_runs(keys: Sequence[object], threads: int) -> int:
    """The number of runs of equal keys, if they are all as long, and whole cores; else 0."""
    lengths = [len(list(run)) for _, run in groupby(keys)]
    return len(lengths) if len(set(lengths)) == 1 and lengths[0] % threads == 0 else 0


def _with_dies(vm: ResolvedVm, host: Host, sockets: int, dies: int, threads: int) -> Topology:
    """`dies` equal pieces in all. Only x86 has dies; elsewhere each piece is a socket."""
    desktop = vm.request.os == "windows"
    if host.arch not in ("x86_64", "i686"):
        dies = sockets = 1 if desktop and dies > 2 else dies
    elif desktop or (vm.request.os == "windows-server" and sockets > 64):
        sockets = 1
    return Topology(sockets, dies // sockets, 1, vm.vcpus // dies // threads, threads)


def _plain_topology(vm: ResolvedVm, host: Host, cells: Sequence[Cell]) -> Topology:
    cell_of = {vcpu: i for i, cell in enumerate(cells) for vcpu in cell.vcpus}
    pieces = _equal_runs([cell_of.get(vcpu) for vcpu in range(vm.vcpus)], 1) or 1
    return _with_dies(vm, host, 1, pieces, 1)


def _owns_caches(
    vm: ResolvedVm, host: Host, cpus: Sequence[int], topology: Topology | None
) -> bool:
    """Whether the guest is given the host's description of its caches."""
    request = vm.request
    if request.domain and request.current and not request.current.cache_passthrough:
        return False
    if request.migratable or request.max_vcpus or host.arch != "x86_64" or topology is None:
        return False
    kept = request.domain and may_keep_caches(host, cpus, topology)
    return bool(kept) or can_pass_caches(host, cpus, topology)
