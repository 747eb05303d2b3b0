"""QEMU's own threads: the emulator and the I/O threads."""

from collections.abc import Iterator

from vmplace.audit.holders import Holders
from vmplace.audit.rule import Hit, Rule
from vmplace.audit.scene import Scene
from vmplace.idset import EMPTY, IdSet
from vmplace.model.state import ExistingDomain
from vmplace.phrases import listed, named


def _realtime_cpus(vm: ExistingDomain) -> IdSet:
    """The CPUs that its real-time vCPUs can all fill at once."""
    pins = [vm.pins[vcpu] for vcpu in vm.placement.realtime_vcpus if vcpu in vm.pins]
    return EMPTY.union(*(pin for pin in set(pins) if len(pin) <= pins.count(pin)))


def _starved(scene: Scene, cpus: IdSet, realtime: IdSet) -> IdSet:
    """The real-time CPUs that a thread with this pin cannot get away from."""
    met = cpus & realtime
    return met if met == cpus else met & scene.host.isolated


@Rule(
    "rt-starves-emulator",
    "error",
    cost="A busy real-time vCPU never yields, so the guest's I/O stalls, or the guest hangs.",
    fix="Pin the emulator and the I/O threads to CPUs that carry no real-time vCPU.",
    spares="Threads that the kernel can move to another CPU, which `emulator-on-vcpu` reports.",
    remedy="move",
)
def rt_starves_emulator(scene: Scene) -> Iterator[Hit]:
    """The emulator or an I/O thread is confined to CPUs that carry FIFO or round-robin vCPUs."""
    realtime = {vm: _realtime_cpus(vm) for vm in scene.vms}
    holders = Holders(scene.vms, realtime.__getitem__)
    for vm in scene.vms:
        starved = {
            who: met
            for who, cpus in vm.helpers.items()
            if (met := _starved(scene, cpus, holders.among(cpus)[0]))
        }
        if starved:
            cpus = EMPTY.union(*starved.values())
            owners = holders.foremost(holders.others(vm, cpus))[0]
            phrases = [f"{who} is on {named('CPU', met)}" for who, met in starved.items()]
            own = bool(cpus & realtime[vm])
            whose = "its own" if own else f"{owners[0].name}'s"
            message = f"{listed(phrases)}, with {whose} real-time vCPUs"
            others = [] if own else [owner.name for owner in owners]
            yield Hit((vm.name, *others), message, not own and (vm.dormant or owners[0].dormant))


@Rule(
    "emulator-on-vcpu",
    "warning",
    cost="Disk, network and timer work preempts the vCPUs, which the guest sees as jitter.",
    fix="Set <emulatorpin> and each <iothreadpin> to the host's cores on the VM's own nodes.",
    spares="An idle sibling of the VM's own core; VMs that float; unpinned threads, where the "
    "vCPUs' CPUs are isolated; cores that a fence keeps the thread off.",
    remedy="move",
)
def emulator_on_vcpu(scene: Scene) -> Iterator[Hit]:
    """The emulator or an I/O thread can run on a dedicated vCPU's CPU, or another VM's core."""
    cores = {vm: scene.host.whole_cores(vm.dedicated) for vm in scene.vms}
    holders = Holders(scene.vms, cores.__getitem__)
    for vm in scene.vms:
        phrases = list(_on_own_vcpus(scene, vm))
        # Threads that float with the vCPUs are part of what `shared-on-dedicated` reports.
        apart = {
            who: scene.fences.narrowed(cpus)
            for who, cpus in vm.helpers.items()
            if cpus and cpus not in vm.pools
        }
        reach = EMPTY.union(*apart.values()) - cores[vm]
        owners = holders.foremost(holders.others(vm, reach))[0]
        dormant = not phrases and bool(owners) and (vm.dormant or owners[0].dormant)
        for owner in owners:
            theirs = reach & cores[owner]
            who, cpus = next((who, cpus & theirs) for who, cpus in apart.items() if cpus & theirs)
            phrases.append(
                f"{who} of {vm.name} is on the cores of {owner.name} ({named('CPU', cpus)})"
            )
        if phrases:
            yield Hit((vm.name, *(owner.name for owner in owners)), listed(phrases, "; "), dormant)


def _on_own_vcpus(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    for who, cpus in vm.helpers.items():
        if met := vm.dedicated & scene.fences.narrowed(cpus or scene.balanced) & scene.host.cpus:
            how = "shares" if cpus else "is not pinned, so it shares"
            yield f"{who} {how} {named('CPU', met)} with the vCPUs"
