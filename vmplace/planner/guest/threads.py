"""Where a VM's emulator and I/O threads run, and how its vCPUs are scheduled."""

from dataclasses import replace

from vmplace.capacity.free import Allocation, FreeResources
from vmplace.host.model import Core, Host
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Placement
from vmplace.planner.guest.emulator import HelperCpus, idle_siblings, ordinary_cpus
from vmplace.planner.request.resolve import ResolvedVm


def with_scheduling(vm: ResolvedVm, placement: Placement) -> Placement:
    """Add real-time scheduling, and the settings that an existing domain keeps."""
    request, current = vm.request, vm.request.current
    if request.preallocated or (current and current.preallocated):
        placement = replace(placement, preallocated=True)
    if current and vm.adopted:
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
        vcpus = vcpus - request.shared_vcpus or frozenset(placement.own_pins)
        placement = replace(placement, realtime_vcpus=vcpus, locked=True)
    return placement


def with_threads(
    vm: ResolvedVm, alloc: Allocation, placement: Placement, free: FreeResources
) -> Placement:
    """Add the pins of the emulator and the I/O threads."""
    host, current, count = free.host, vm.request.current, vm.request.iothreads
    numbers = sorted(current.iothreads)[:count] if current else []
    first = max(numbers, default=0) + 1
    numbers += range(first, first + count - len(numbers))
    if placement.automatic:
        return replace(placement, iothreads=dict.fromkeys(numbers, EMPTY))
    helpers = HelperCpus(host, placement, free.reserve.cpus, free.closed_l3_cpus(vm.name))
    cpus = helpers.best(_own(vm, alloc, placement, host)) or ordinary_cpus(placement)
    emulator = cpus | helpers.to_start(cpus)
    iothreads = dict.fromkeys(numbers, cpus)
    if (old := vm.adopted) and not (vm.emulator_cores or vm.request.emulator == "sibling"):
        # A thread that is pinned to some of the CPUs that it would get keeps its pin. One that
        # floats in the VM's pool follows the pool when that grows.
        pool = old.cpus if old.floating else None
        near = host.nodes_of(old.emulator) == host.nodes_of(emulator)
        if near and old.emulator <= emulator and old.emulator != pool:
            emulator = old.emulator
        pins = {n: old.iothreads.get(n, EMPTY) for n in numbers}
        iothreads |= {n: pin for n, pin in pins.items() if EMPTY < pin <= cpus and pin != pool}
    for number, core in zip(numbers, alloc.iothread_cores, strict=False):
        now = current.iothreads.get(number, EMPTY) if current else EMPTY
        iothreads[number] = _pin_on(core, now, host)
    return replace(placement, emulator=emulator, iothreads=iothreads)


def _pin_on(core: Core, now: IdSet, host: Host) -> IdSet:
    """The pin of an I/O thread on its own core: as it is now, if that is within the core."""
    cpus = now if now and now.issubset(core.cpus) else frozenset(core.cpus)
    return frozenset([min(cpus)]) if cpus & host.isolated else cpus


def _own(vm: ResolvedVm, alloc: Allocation, placement: Placement, host: Host) -> IdSet:
    """The emulator's own core, or the VM's idle siblings, where it is to have those."""
    asked = vm.request.emulator
    if alloc.emulator_core:
        cpus = frozenset(alloc.emulator_core.cpus)
    elif asked == "sibling" or (asked is None and vm.policy == "dedicated"):
        cpus = idle_siblings(host, placement)
    else:
        return EMPTY
    if not (cpus & host.isolated or (vm.request.realtime and not alloc.emulator_core)):
        return cpus
    # Nothing balances load among isolated CPUs, so a thread there gets just one.
    return frozenset(sorted(cpus)[:1]) if alloc.emulator_core or len(alloc.nodes) == 1 else EMPTY
