"""Whether the guests' memory is there to be had, and leaves the host its own."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from vmplace.audit import needs
from vmplace.audit.rule import Hit, Rule
from vmplace.audit.scene import Scene
from vmplace.capacity.memory import confining_nodes, overcommitted
from vmplace.host.model import Node
from vmplace.model.state import ExistingDomain
from vmplace.phrases import named
from vmplace.units import GIB, MIB, format_size

_HOST_SHARE = 0.05  # of all memory: half of what a plan leaves it
_ENOUGH_KIB = 8 * GIB
_ENOUGH_ON_A_NODE_KIB = 512 * MIB


def _total_and_pooled_kib(nodes: Sequence[Node]) -> tuple[int, int]:
    return sum(node.memory_kib or 0 for node in nodes), sum(node.pooled_kib for node in nodes)


def _huge_kib(vm: ExistingDomain) -> int:
    return sum(demand.memory_kib for demand in vm.placement.demands if demand.huge)


@Rule(
    "node-memory-overcommit",
    "error",
    cost="When the guests use it all, the kernel swaps or kills one, though other nodes have room.",
    fix="Move a VM to another node, lower its memory, or shrink a pool of huge pages.",
    spares="`preferred` and interleaved memory, which spills; huge pages beside their own pool; "
    "page cache.",
    needs=(needs.memory,),
    xen=True,
    remedy="move",
)
def node_memory_overcommit(scene: Scene) -> Iterator[Hit]:
    """More memory is strictly bound to a node, or a set of nodes, than it has."""
    host, dormant, seen = scene.host, {vm.name for vm in scene.vms if vm.dormant}, set()
    found = overcommitted(host, {vm.name: vm.placement for vm in scene.vms}, dormant)
    # Nodes can be short both of ordinary pages and of memory in all. The larger lack is reported.
    for short, _ in sorted(found, key=lambda pair: pair[0].room - pair[0].need):
        key = short.nodes, frozenset(dormant.intersection(short.domains))
        if key not in seen:
            seen.add(key)
            total = _total_and_pooled_kib([host.node[node] for node in short.nodes])[0]
            where = " outside pools of huge pages" if short.room < total else ""
            message = (
                f"{format_size(short.need)} is bound to {named('node', short.nodes)}, "
                f"{format_size(short.need - short.room)} more than the "
                f"{format_size(short.room)} there{where}"
            )
            yield Hit(short.domains, message, short.dormant)


def _held_kib(scene: Scene, vm: ExistingDomain) -> Counter[str]:
    """A VM's ordinary pages that the host cannot count on getting back, by the reason why."""
    plain = [demand for demand in vm.placement.demands if not demand.huge]
    if vm.placement.locked or vm.domain.hostdevs or vm.domain.confidential:  # each pins its pages
        return Counter({"locked guest memory": sum(demand.memory_kib for demand in plain)})
    bound = (demand.memory_kib for demand in plain if confining_nodes(scene.host, demand))
    return Counter({"strictly bound guest memory": sum(bound)})


@Rule(
    "host-memory-starved",
    "error",
    cost="The host swaps or runs out of memory, and then kills its largest process: a guest.",
    fix="Shrink the pools, the guests or ZFS's cache (zfs_arc_max), to leave the host a tenth.",
    spares="Page cache; guests' huge pages beside their own pool; unbound memory, which can swap.",
    needs=(needs.memory,),
)
def host_memory_starved(scene: Scene) -> Iterator[Hit]:
    """The host is left with under 5% of its memory, and under 8 GiB. The rest is taken by huge page
    pools, ZFS's cache, and guest memory that is locked or strictly bound. A guest with a
    passed-through device counts as locked. The rule also reports a node that a guest's QEMU is
    confined to, if the pools leave under 5% and under 512 MiB of that node.
    """
    total, pools = _total_and_pooled_kib(scene.host.nodes)
    floor = min(_HOST_SHARE * total, _ENOUGH_KIB)
    active = [vm for vm in scene.vms if not vm.dormant]
    held = {vm: _held_kib(scene, vm) for vm in scene.vms}
    shared = sum((held[vm] for vm in active), Counter())
    huge = sum(map(_huge_kib, active))

    def starved(uses: Counter[str], huge_kib: int) -> str | None:
        uses = Counter({"huge pages": max(pools, huge_kib)}) + uses
        if uses:  # with nothing else to fill memory, ZFS does so by design
            uses += {"ZFS's cache": scene.system.zfs_cache_kib}
        left = total - uses.total()
        parts = ", ".join(f"{format_size(kib)} of {what}" for what, kib in uses.items())
        leaves = format_size(left) if left > 0 else "nothing"
        return (
            f"the host keeps {leaves} of {format_size(total)}, after {parts}"
            if left < floor
            else None
        )

    if message := starved(shared, huge):
        yield Hit([vm.name for vm in active if held[vm].total() or _huge_kib(vm)], message)
        return
    for vm in scene.vms:
        if vm.dormant and (message := starved(shared + held[vm], huge + _huge_kib(vm))):
            yield Hit((vm.name,), message, dormant=True)
    yield from _starved_nodes(scene, active)


def _starved_nodes(scene: Scene, vms: list[ExistingDomain]) -> Iterator[Hit]:
    confined = defaultdict(list)
    for vm in vms:
        if all(confining_nodes(scene.host, cell) for cell in vm.placement.cells):
            confined[vm.placement.memory_nodes & scene.host.memory_nodes].append(vm.name)
    for nodes, names in confined.items():
        total, pools = _total_and_pooled_kib([scene.host.node[node] for node in nodes])
        if (left := total - pools) < min(_HOST_SHARE * total, _ENOUGH_ON_A_NODE_KIB):
            where = f"{format_size(max(0, left))} of {named('node', nodes)}"
            yield Hit(
                names, f"huge pages leave {where} for QEMU's own memory, which is bound there"
            )


@Rule(
    "memory-oversubscribed",
    "info",
    cost="If the guests use all that they were given, the host swaps or kills one.",
    fix="Lower the guests' memory, or make sure that swap or KSM covers the difference.",
    spares="Domains that are shut off and do not start at boot. A ballooned guest counts at its "
    "full size, because it can take the memory back.",
    needs=(needs.memory,),
)
def memory_oversubscribed(scene: Scene) -> Iterator[Hit]:
    """The guests together have more ordinary memory than the host has outside its pools."""
    plain = {
        vm.name: kib
        for vm in scene.vms
        if not vm.dormant and (kib := vm.placement.memory_kib - _huge_kib(vm)) > 0
    }
    total, pools = _total_and_pooled_kib(scene.host.nodes)
    room = max(0, total - pools)
    if (need := sum(plain.values())) > room:
        message = f"the guests have {format_size(need)} of ordinary memory"
        yield Hit(tuple(plain), f"{message}, and the host {format_size(room)}")
