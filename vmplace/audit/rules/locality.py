"""How near a VM's vCPUs are to each other, to their memory and to their devices."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from vmplace.arithmetic import fewest_to_reach, grouped, lists_by_key
from vmplace.audit import needs
from vmplace.audit.rule import Hit, Rule, each_vm
from vmplace.audit.scene import Scene
from vmplace.capacity.taken import reserve_of
from vmplace.capacity.vswitch import switch_nodes
from vmplace.errors import InputError
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Cell
from vmplace.model.state import ExistingDomain
from vmplace.phrases import count_of, named
from vmplace.startable.caches import cache_ids_of, cpus_of_vcpus

_GUEST_SHARE = 0.9  # of a socket's memory


def _vcpu_nodes(scene: Scene, vm: ExistingDomain, cell: Cell) -> IdSet:
    """The nodes that a cell's vCPUs may run on."""
    return EMPTY.union(*(scene.footprint(pin or scene.balanced).nodes for pin in vm.pins_of(cell)))


def _is_near(scene: Scene, node: int, memory: IdSet) -> bool:
    """Whether some of this memory is a node's own, or as near as any to one that has none."""
    if node in scene.host.memory_nodes:
        return node in memory
    host = scene.host
    nearest = host.remoteness(node, host.memory_node(node))
    return any(host.remoteness(node, other) <= nearest for other in memory)


@Rule(
    "memory-remote",
    "warning",
    cost="Those vCPUs reach all their memory over the interconnect: more latency, less bandwidth.",
    fix="Bind each cell's memory to the node of its vCPUs, or pin the vCPUs to the memory's node.",
    spares="Hosts with one node; interleave; memory on nodes without CPUs (CXL, HBM); the nearest "
    "memory, for CPUs whose node has none.",
    xen=True,
    remedy="move",
)
@each_vm
def memory_remote(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """vCPUs run on a node that their cell's memory is not bound to."""
    if vm.placement.automatic and not vm.pinned:
        return
    for name, cell in vm.cells():
        devices = ((f"a memory device of {name}", d.nodes) for d in cell.devices if d.nodes)
        for what, nodes in dict.fromkeys([(name, cell.nodes), *devices]):
            memory = nodes & scene.host.memory_nodes
            if cell.mode == "interleave" or not memory & scene.full_nodes:
                continue
            if far := [n for n in _vcpu_nodes(scene, vm, cell) if not _is_near(scene, n, memory)]:
                vcpus = "vCPUs" if all(vm.pins_of(cell)) else "unpinned vCPUs that may run"
                bound = named("node", memory)
                yield f"{what} has memory on {bound}, but {vcpus} on {named('node', far)}"


@Rule(
    "memory-unbound",
    "warning",
    cost="Pages land on the node of the thread that first touches them, or wherever there is room.",
    fix="Bind the memory with <numatune>: strict, to the node of each cell's vCPUs.",
    spares="Hosts with one node; interleave; `placement='auto'`; VMs that float over every node.",
    remedy="move",
)
@each_vm
def memory_unbound(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """vCPUs are pinned, but their memory is bound to no node."""
    if len(scene.full_nodes) < 2 or vm.placement.automatic:
        return
    unbound = [
        (name, _vcpu_nodes(scene, vm, cell))
        for name, cell in vm.cells()
        if not cell.nodes
        and cell.mode != "interleave"
        and (pins := vm.pins_of(cell))
        and all(pin and not scene.full_nodes <= scene.footprint(pin).nodes for pin in pins)
    ]
    for name, nodes in unbound:
        if nodes:
            yield f"{name} has vCPUs pinned to {named('node', nodes)}, but its memory is unbound"


@Rule(
    "socket-straddle",
    "warning",
    cost="Its locks and shared data cross the link between sockets, the slowest path in the host.",
    fix="Move the VM onto one socket.",
    spares="Hosts with one node; interleave; a VM with devices on several sockets; a VM that needs "
    "more than a socket has, less a tenth of its memory, and a core of each node or the more that "
    "the host's policy keeps or sets aside.",
    xen=True,
    remedy="move",
)
def socket_straddle(scene: Scene) -> Iterator[Hit]:
    """A VM is pinned across sockets, though it would fit in one."""
    room = _socket_room(scene)
    for vm in scene.vms:
        used = scene.footprint(vm.cpus)
        if len(used.sockets) < 2 or len(used.nodes) < 2 or not vm.pinned or _spread(scene, vm):
            continue
        cores, kib = len(scene.footprint(vm.dedicated or vm.cpus).cores), vm.placement.memory_kib
        if any(cores <= most and kib <= most_kib for most, most_kib in room):
            message = f"its {cores} cores are on {named('socket', used.sockets)}"
            yield Hit((vm.name,), f"{message}, though one socket could hold them and its memory")


def _socket_room(scene: Scene) -> set[tuple[int, float]]:
    """The cores and KiB that each socket has for guests."""
    host = scene.host
    cores = Counter(core.socket for core in host.cores)
    nodes = lists_by_key({(core.socket, core.node) for core in host.cores if core.node is not None})
    closed = scene.state.policy.set_aside_cpus
    with suppress(InputError):  # a policy that does not fit the host keeps nothing
        closed |= reserve_of(scene.state).cpus
    kept = Counter(core.socket for core in host.cores_of(closed))
    room = set()
    for socket, own in nodes.items():
        sizes = [host.node[node].memory_kib for node in own]
        kib = float("inf") if None in sizes else _GUEST_SHARE * sum(filter(None, sizes))
        room.add((cores[socket] - max(len(own), kept[socket]), kib))
    return room


def _spread(scene: Scene, vm: ExistingDomain) -> bool:
    """Whether the VM is on several sockets on purpose."""
    host = scene.host
    nodes = set(_device_nodes(scene, vm).values())
    sockets = {host.node_cores[node][0].socket for node in nodes}
    return len(sockets) > 1 or any(cell.mode == "interleave" for cell in vm.placement.cells)


def _device_nodes(scene: Scene, vm: ExistingDomain) -> dict[str, int]:
    """The node of each passed-through device, where it is known and has CPUs."""
    devices = filter(None, map(scene.host.device, vm.domain.hostdevs))
    return {
        d.address: d.node for d in devices if d.node is not None and d.node in scene.host.node_cores
    }


@Rule(
    "device-remote-node",
    "warning",
    cost="Its DMA and interrupts cross the interconnect, which lowers throughput and adds latency.",
    fix="Move the VM to the device's node, or the device to a slot on the VM's node.",
    spares="Hosts with one node; a device with no known node; a VM with some vCPUs on that node.",
    needs=(needs.devices,),
    xen=True,
    remedy="move",
)
@each_vm
def device_remote_node(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A passed-through PCI device is on a node where the VM has no vCPU."""
    nodes = scene.footprint(vm.cpus).nodes
    for address, node in _device_nodes(scene, vm).items():
        if vm.pinned and nodes and node not in nodes:
            yield f"{address} is on node {node}, but the vCPUs are on {named('node', nodes)}"


@Rule(
    "vswitch-remote-node",
    "warning",
    cost="The switch copies every packet across the interconnect, which lowers the packet rate.",
    fix="Move the VM to a node of the switch, or set aside a core for the switch on the VM's node.",
    spares="A policy that sets no CPUs aside under a name with ovs, vswitch, vpp, dpdk or pmd; a "
    "VM with some vCPUs on such a node; a VM with a passed-through device, whose node counts.",
    remedy="move",
)
def vswitch_remote_node(scene: Scene) -> Iterator[Hit]:
    """A guest with a vhost-user interface has no vCPU on a node where the virtual switch runs."""
    polling = switch_nodes(scene.host, scene.state.policy)
    for vm in (vm for vm in scene.vms if polling and vm.domain.switched and vm.pinned):
        nodes = scene.footprint(vm.cpus).nodes
        if nodes and nodes.isdisjoint(polling) and not _device_nodes(scene, vm):
            message = f"its switch runs on {named('node', polling)}"
            yield Hit((vm.name,), f"{message}, but its vCPUs are on {named('node', nodes)}")


@Rule(
    "cache-reservation-unused",
    "warning",
    cost="The guest does not get its share of the cache that it runs in, and keeps others from a "
    "part of a cache that it does not use.",
    fix="Name the L3 caches of its vCPUs, by their <bank> ids in `virsh capabilities`, as "
    "`vmplace plan --domain` does. A running guest's reservation moves only at its next start.",
    spares="Unpinned vCPUs; caches of other levels; a host whose cache ids are unknown.",
    needs=(needs.cache_ids,),
    remedy="rewrite",
)
@each_vm
def cache_reservation_unused(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A `<cachetune>` or `<memorytune>` names an L3 cache that none of its vCPUs run in."""
    host = scene.host
    shares = (share for share in vm.domain.settings.cache_shares if share.level == 3)
    for (tag, vcpus), some in grouped(shares, lambda share: (share.tag, share.vcpus)).items():
        used = cache_ids_of(host, cpus_of_vcpus(vm.placement, vcpus, host))
        reserved = {share.cache_id for share in some}.intersection(host.cache_ids.values())
        if used and (unused := reserved - used):
            yield (
                f"its <{tag}> names {named('L3 cache', unused)}, but its vCPUs are in "
                f"{named('cache', used)}"
            )


@Rule(
    "llc-straddle",
    "info",
    cost="Data that its vCPUs share moves between caches, at several times the latency.",
    fix="Pin the vCPUs to as few L3 groups as will hold them.",
    spares="VMs that float; a VM that is larger than one group, on as few as it can be.",
    needs=(needs.caches,),
    xen=True,
)
def llc_straddle(scene: Scene) -> Iterator[Hit]:
    """A VM's dedicated cores are in more L3 groups than their number needs."""
    sizes = Counter(core.l3 for core in scene.host.cores if core.l3 is not None)
    for vm in scene.vms:
        used = scene.footprint(vm.dedicated)
        fewest = fewest_to_reach(len(used.cores), sizes.values())
        if len(used.l3_groups) > fewest:
            message = (
                f"its {count_of(len(used.cores), 'core')} are in {len(used.l3_groups)} L3 groups"
            )
            yield Hit((vm.name,), f"{message}; {fewest} could hold them")
