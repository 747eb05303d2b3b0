"""Where a VM's emulator and I/O threads run, and how its vCPUs are scheduled."""

from dataclasses import replace

from vmplace.capacity.free import Allocation
from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Placement
from vmplace.planner.request.resolve import ResolvedVm


def with_scheduling(vm: ResolvedVm, placement: Placement) -> Placement:
    """Add real-time scheduling, and what an existing domain has of its own."""
    request, current = vm.request, vm.request.current
    if request.preallocated or (current and current.preallocated):
        placement = replace(placement, preallocated=True)
    if request.domain and current:
        placement = replace(
            placement,
            disabled=current.disabled,
            locked=current.locked,
            shares=placement.shares or current.shares,
            realtime_vcpus=frozenset(v for v in current.realtime_vcpus if v < vm.vcpus),
        )
    if request.realtime:
        # vCPU 0 keeps the ordinary scheduler, for the guest's own housekeeping.
        vcpus = placement.realtime_vcpus or frozenset(range(min(1, vm.vcpus - 1), vm.vcpus))
        placement = replace(placement, realtime_vcpus=vcpus, locked=True)
    return placement


def with_threads(
    vm: ResolvedVm, allocation: Allocation, placement: Placement, host: Host, host_cpus: IdSet
) -> Placement:
    """Add the pins of the emulator and the I/O threads."""
    current = vm.request.current
    numbers = sorted(current.iothreads)[: vm.request.iothreads] if current else []
    first = max(numbers, default=0) + 1
    numbers += range(first, first + vm.request.iothreads - len(numbers))
    if placement.automatic:
        return replace(placement, iothreads=dict.fromkeys(numbers, EMPTY))
    cpus = _own(vm, allocation, placement, host)
    served = host.nodes_of(cpus)
    for node in (node for node in allocation.nodes if node not in served):
        cpus |= host_cpus & host.node_cpus(node)
    if placement.floating:
        cpus = cpus or placement.cpus
    cpus = cpus or _nearest(host, host_cpus, allocation.nodes) or _ordinary(placement)
    emulator = cpus | _to_start(allocation, placement, host, host_cpus, cpus)
    iothreads = dict.fromkeys(numbers, cpus)
    if (
        vm.request.domain
        and current
        and not (vm.emulator_cores or vm.request.emulator == "sibling")
    ):
        # Threads that an existing domain keeps on some of the same host cores may stay there.
        if (
            host.nodes_of(current.emulator) == host.nodes_of(emulator)
            and current.emulator <= emulator
        ):
            emulator = current.emulator
        iothreads |= {
            n: pin for n, pin in current.iothreads.items() if EMPTY < pin <= cpus and n in iothreads
        }
    return replace(placement, emulator=emulator, iothreads=iothreads)


def idle_siblings(allocation: Allocation, placement: Placement) -> IdSet:
    """The threads of the VM's cores that no vCPU uses."""
    return frozenset(cpu for core in allocation.cores for cpu in core.cpus) - placement.cpus


def _own(vm: ResolvedVm, allocation: Allocation, placement: Placement, host: Host) -> IdSet:
    """The emulator's own core, or the VM's idle siblings, where it is to have those."""
    asked = vm.request.emulator
    if allocation.emulator_core:
        cpus = frozenset(allocation.emulator_core.cpus)
    elif asked == "sibling" or (asked is None and vm.policy == "dedicated"):
        cpus = idle_siblings(allocation, placement)
    else:
        return EMPTY
    if not (cpus & host.isolated or (vm.request.realtime and not allocation.emulator_core)):
        return cpus
    # Nothing balances load among isolated CPUs, so a thread there gets just one.
    return (
        frozenset(sorted(cpus)[:1])
        if allocation.emulator_core or len(allocation.nodes) == 1
        else EMPTY
    )


def _nearest(host: Host, host_cpus: IdSet, nodes: list[int]) -> IdSet:
    far = {n: min(host.remoteness(own, n) for own in nodes) for n in host.nodes_of(host_cpus)}
    sockets = {core.socket for node in nodes for core in host.node_cores[node]}
    rank = {n: (far[n], host.node_cores[n][0].socket not in sockets) for n in far}
    best = [node for node in rank if rank[node] == min(rank.values())]
    return host_cpus & EMPTY.union(*map(host.node_cpus, best)) or host_cpus


def _ordinary(placement: Placement) -> IdSet:
    """The CPUs of the vCPUs that are not real-time, or of all if there are none."""
    pins = [pin for v, pin in enumerate(placement.pins) if v not in placement.realtime_vcpus]
    return EMPTY.union(*pins) or placement.cpus


def _to_start(
    allocation: Allocation, placement: Placement, host: Host, host_cpus: IdSet, cpus: IdSet
) -> IdSet:
    """A CPU on each node that `cpus` misses, where the guest would not start without one."""
    needed = EMPTY.union(*placement.nodes_filled_locally(host.libvirt_version))
    extra = EMPTY
    for node in needed - host.nodes_of(cpus):
        local = host.node_cpus(node)
        own = (idle_siblings(allocation, placement), _ordinary(placement), placement.cpus)
        one = next((frozenset([min(mine & local)]) for mine in own if mine & local), EMPTY)
        extra |= host_cpus & local or one
    return extra
