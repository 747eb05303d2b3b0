"""What Xen leaves for guests: the CPUs of its cpupools, and the memory that is really free."""

from collections import Counter
from collections.abc import Iterator

from vmplace.capacity.free import FreeResources
from vmplace.capacity.memory import likely_use, memory_claims
from vmplace.host.model import Core, Host, XenCpupool, XenState
from vmplace.idset import EMPTY, format_ids
from vmplace.model.placement import Placement
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import listed
from vmplace.units import GIB, format_size

_OVERHEAD = 1.01  # a guest's page tables and video memory come from its node too


def outside_first_cpupool(host: Host) -> set[Core]:
    """The cores that neither Dom0 nor a guest can have, as libvirt builds guests in that pool."""
    pools = host.xen.cpupools if host.xen else ()
    return host.cores_of(host.cpus - pools[0].cpus) if pools else set()


def open_own_cpupools(free: FreeResources, closed: set[Core]) -> None:
    """Make each cpupool from host-config its node's pool for shared VMs, but for `closed` cores.

    A guest is in one cpupool, so shared VMs keep off the node's other cores.
    """
    host = free.host
    own = (pool for pool in (host.xen.cpupools[1:] if host.xen else ()) if pool.hooked)
    for pool in own:
        cores = host.cores_of(pool.cpus)
        free.floated |= cores - closed
        beside = (core for node in host.nodes_of(pool.cpus) for core in host.node_cores[node])
        free.dedicated_only |= set(beside) - cores


def starting_cpupool(xen: XenState, placement: Placement) -> XenCpupool:
    """The cpupool that a guest is in once libvirt and host-config's hook have started it."""
    by_name = (pool for pool in xen.cpupools if placement.name in pool.takes)
    by_pins = (p for p in xen.cpupools if p.takes_by_pins and set(placement.pins) == {p.cpus})
    return next(by_name, None) or next(by_pins, xen.cpupools[0])


def cpupool_obstacle(host: Host, placement: Placement) -> str | None:
    """Why Xen would refuse a guest's pins: one of them holds no CPU of the guest's cpupool."""
    if not host.xen or not host.xen.cpupools:
        return None
    pool = starting_cpupool(host.xen, placement)
    pins = (placement.pins[vcpu] & host.cpus for vcpu in placement.plugged)
    outside = EMPTY.union(*(pin for pin in pins if pin.isdisjoint(pool.cpus)))
    if not outside:
        return None
    homes = [f'"{other.name}"' for other in host.xen.cpupools if other.cpus & outside]
    where = f"cpupool {' and '.join(homes)}" if homes else "no cpupool"
    return (
        f'it starts in cpupool "{pool.name}", but its pins to {format_ids(outside)} are in {where}'
    )


def xen_obstacles(host: Host) -> Iterator[str]:
    """Hints on the CPUs and memory that Xen holds back, for a plan that does not fit."""
    if (xen := host.xen) is None:
        return
    if own := EMPTY.union(*(pool.cpus for pool in xen.cpupools[1:] if pool.hooked)):
        yield (
            f"CPUs {format_ids(own)} are in vmplace's cpupools, which only shared VMs can use; to "
            "share them out anew, remove that part of host-config's files and reboot"
        )
    if xen.cpupools and (closed := host.cpus - xen.cpupools[0].cpus - own):
        yield (
            f'CPUs {format_ids(closed)} are outside cpupool "{xen.cpupools[0].name}", in which '
            "libvirt starts guests; `xl cpupool-cpu-add` gives them back"
        )
    if not xen.dom0_balloons:
        room = (f"{format_size(kib)} on node {n}" for n, kib in sorted(usable_kib(xen).items()))
        yield f"Xen has room now for {listed(list(room))}"


def usable_kib(xen: XenState) -> dict[int, int]:
    """By node, the guest memory that Xen can still place there before it turns to other nodes."""
    return {
        node: int(max(0, kib - xen.dma_zone_kib.get(node, 0)) / _OVERHEAD)
        for node, kib in xen.free_kib.items()
    }


def in_use_kib(host: Host, xen: XenState) -> dict[int, int]:
    """By node, what Xen, Dom0 and the running guests have together."""
    return {n: max(0, (host.node[n].memory_kib or 0) - kib) for n, kib in xen.free_kib.items()}


def charge_xen_memory(free: FreeResources, state: HostState) -> list[Notice]:
    """Count as taken what is not free, and is neither the host's reserve nor a known guest's.

    That is Dom0's memory past the reserve, Xen's own, its DMA zone, and other running guests.
    """
    host, xen = state.host, state.host.xen
    if xen is None:
        return []
    if xen.dom0_balloons:  # what is free says nothing, so plan for a Dom0 of the reserve's size
        for node, kib in xen.dma_zone_kib.items():
            free.charge(node, 0, kib)
        text = (
            f"Dom0 has no fixed size and holds {format_size(xen.dom0_kib)}. It gives memory back "
            "from any node, so guests' pages may not be on theirs; install the files of "
            "`vmplace host-config`, which set dom0_mem, and reboot"
        )
        return [Notice("dom0-balloons", text)]
    known, notices = _running_kib(state, xen, free.per_vm_kib), []
    for node, usable in usable_kib(xen).items():
        share = (host.node[node].memory_kib or 0) - free.reserve.memory_kib[node]
        if (kib := share - usable - known[node]) > 0:
            free.charge(node, 0, kib)
        if kib >= GIB:
            holders = "Xen's DMA zone, Dom0" if xen.dma_zone_kib.get(node) else "Dom0"
            text = (
                f"beyond the host's reserve, {format_size(kib)} of node {node} counts as taken: "
                f"{holders} or guests that the plan does not know have it"
            )
            notices.append(Notice("xen-memory-taken", text))
    return notices


def _running_kib(state: HostState, xen: XenState, per_vm_kib: int) -> Counter[int]:
    """What the plan counts, by node, for the guests that ran when free memory was read."""
    guests: Counter[int] = Counter()
    charged: Counter[int] = Counter()
    for domain in (domain for domain in state.domains if domain.name in xen.running):
        for total, overhead in ((guests, 0), (charged, per_vm_kib)):
            use = likely_use(state.host, memory_claims(state.host, [domain.placement], overhead))
            total.update({node: kib for (node, _), kib in use.items()})
    return charged - (guests - Counter(in_use_kib(state.host, xen)))  # less what has spilled
