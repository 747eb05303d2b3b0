"""Who runs on which CPU."""

from collections.abc import Iterator
from dataclasses import replace

from vmplace.audit import needs
from vmplace.audit.holders import Holders
from vmplace.audit.rule import Hit, Rule, each_vm
from vmplace.audit.scene import Scene
from vmplace.capacity.cpus import confined_cpus, crowded_vcpus, iothread_cpus, own_l3_cpus
from vmplace.idset import EMPTY
from vmplace.model.state import ExistingDomain
from vmplace.phrases import count_of, listed, named


@Rule(
    "vcpu-pin-overlap",
    "warning",
    cost="The vCPUs take turns: each gets half the CPU under load, and stalls for whole time "
    "slices.",
    fix="Give each vCPU a CPU of its own, or let the VMs float in a shared pool.",
    spares="VMs that float in one pool; vCPUs that are not plugged in; a guest's siblings that are "
    "pinned to all threads of one core, or on POWER8 to its one online CPU.",
    xen=True,
    remedy="move",
)
def vcpu_pin_overlap(scene: Scene) -> Iterator[Hit]:
    """Two dedicated vCPUs are pinned to the same CPU. A dedicated vCPU is pinned to one CPU, or to
    the threads of one core."""

    def evidence(a: ExistingDomain, b: ExistingDomain) -> str:
        both = a.dedicated & b.dedicated & scene.host.cpus
        return f"{a.name} and {b.name} both pin a vCPU to {named('CPU', both)}"

    yield from _overlap_within(scene)
    holders = Holders(scene.vms, lambda vm: vm.dedicated & scene.host.cpus)
    yield from holders.pairs(lambda vm: vm.dedicated, evidence)


def _overlap_within(scene: Scene) -> Iterator[Hit]:
    for vm in scene.vms:
        crowded = crowded_vcpus(scene.host, vm.placement) if len(vm.dedicated) < len(vm.own) else {}
        plugged = {cpu: [v for v in vcpus if v in vm.own] for cpu, vcpus in crowded.items()}
        phrases = [f"{named('vCPU', v)} share CPU {cpu}" for cpu, v in plugged.items() if v[1:]]
        if phrases:
            yield Hit((vm.name,), listed(phrases, "; "))


@Rule(
    "core-shared-across-vms",
    "warning",
    cost="Each guest's speed depends on the other's load, and the core is a side channel.",
    fix="Give each VM whole cores, with all their threads.",
    spares="VMs that float in one pool; cores that `vcpu-pin-overlap` reports already.",
    needs=(needs.siblings,),
    xen=True,
    remedy="move",
)
def core_shared_across_vms(scene: Scene) -> Iterator[Hit]:
    """Two VMs have dedicated vCPUs on different threads of one core."""

    host, cores = scene.host, {vm: scene.footprint(vm.dedicated).cores for vm in scene.vms}

    def evidence(a: ExistingDomain, b: ExistingDomain) -> str | None:
        shared = (cores[a] & cores[b]) - scene.footprint(a.dedicated & b.dedicated).cores
        if not shared:
            return None
        first, second = (named("CPU", vm.dedicated & host.whole_cores(shared)) for vm in (a, b))
        return f"{a.name} on {first} and {b.name} on {second} share {count_of(len(shared), 'core')}"

    holders = Holders(scene.vms, lambda vm: vm.dedicated)
    yield from holders.pairs(lambda vm: host.whole_cores(vm.dedicated) - vm.dedicated, evidence)


@Rule(
    "shared-on-dedicated",
    "warning",
    cost="The floating vCPUs preempt the dedicated ones, which were pinned to prevent just that.",
    fix="Use <vcpu cpuset> to confine the floating VM to cores that no VM owns.",
    spares="VMs that float in one pool; unpinned VMs, where the dedicated CPUs are isolated; "
    "cores that a fence keeps the floating VM off.",
    xen=True,
    remedy="move",
)
def shared_on_dedicated(scene: Scene) -> Iterator[Hit]:
    """A VM floats, in a pool or unpinned, over the cores of another VM's dedicated vCPUs or I/O
    threads."""
    host = scene.host
    own = {vm: host.whole_cores(vm.dedicated) | iothread_cpus(host, vm) for vm in scene.vms}
    holders = Holders(scene.vms, own.__getitem__)
    for vm in scene.vms:
        pools = [scene.fences.narrowed(pool or scene.balanced) for pool in vm.pools]
        reach = pools[0] if len(pools) == 1 else EMPTY.union(*pools)
        owners, number = holders.foremost(holders.others(vm, reach))
        if owners:
            names = [owner.name for owner in owners]
            where = named("CPU", reach & own[owners[0]])
            rest = f", and over those of {count_of(number - 1, 'other VM')}" if number > 1 else ""
            how = "floats" if vm.pinned else "is unpinned, so it floats"
            message = f"{vm.name} {how} over the cores of {names[0]} ({where}){rest}"
            yield Hit((vm.name, *names), message, vm.dormant or owners[0].dormant)


@Rule(
    "l3-not-own",
    "warning",
    cost="The intruding VM evicts the owner's data from the cache, which own_l3 was set to "
    "prevent.",
    fix="Pin the intruding VM's threads outside those L3 groups, or lift the rule with "
    "`--forget own_l3`.",
    spares="The host's own work; unpinned threads, which `shared-on-dedicated` reports.",
    xen=True,
    remedy="move",
)
def l3_not_own(scene: Scene) -> Iterator[Hit]:
    """A VM has a thread pinned in an L3 group of a VM that was placed with `own_l3`."""
    host, owners = scene.host, (vm for vm in scene.vms if vm.stored.constraints.own_l3)
    own = {vm: own_l3_cpus(host, replace(vm.placement, own_l3=True)) for vm in owners}
    holders = Holders(scene.vms, lambda vm: own.get(vm, EMPTY))
    for vm in scene.vms if own else ():
        reach = confined_cpus(host, vm.placement)
        if found := holders.foremost(holders.others(vm, reach))[0]:
            where = named("CPU", reach & own[found[0]])
            message = f"{vm.name} has threads in the L3 groups of {found[0].name} ({where})"
            yield Hit((vm.name, *(o.name for o in found)), message, vm.dormant or found[0].dormant)


@Rule(
    "no-housekeeping-cpu",
    "warning",
    cost="The host's services, interrupts and QEMU's own threads take their time from the guests.",
    fix="Leave the host at least one whole core, better one on each node.",
    spares="VMs that float, even over every CPU.",
    xen=True,
    remedy="move",
)
def no_housekeeping_cpu(scene: Scene) -> Iterator[Hit]:
    """Every core that is not isolated carries a dedicated vCPU."""
    usable = scene.footprint(scene.balanced).cores
    held = {vm: scene.footprint(vm.dedicated).cores & usable for vm in scene.vms}
    active = {vm.name: cores for vm, cores in held.items() if cores and not vm.dormant}
    left = usable.difference(*active.values())
    if active and not left:
        cores = count_of(len(usable), "core") + " outside isolcpus" * bool(scene.host.isolated)
        yield Hit(tuple(active), f"dedicated vCPUs are on all of the host's {cores}")
    for vm, own in held.items():
        if vm.dormant and left and left <= own:
            yield Hit((vm.name,), "it takes the host's last free cores", dormant=own != usable)


@Rule(
    "range-on-isolated-cpus",
    "warning",
    cost="The kernel does not balance load on isolated CPUs, so the threads pile up on one.",
    fix="Pin each thread to a single isolated CPU, or keep ranges off the isolated ones.",
    spares="One-to-one pins; `isolcpus` with only `managed_irq` or `nohz`; unpinned threads.",
    needs=(needs.isolation,),
    remedy="move",
)
@each_vm
def range_on_isolated_cpus(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A thread is pinned to several CPUs, and `isolcpus` isolates some of them."""
    ranges = [*(("a vCPU", pin) for pin in dict.fromkeys(vm.pins.values())), *vm.helpers.items()]
    for who, cpus in ranges:
        if len(cpus) > 1 and (isolated := cpus & scene.host.isolated):
            some = "all" if isolated == cpus else f"with {named('CPU', isolated)}"
            yield f"{who} floats over {named('CPU', cpus)}, {some} isolated"


@Rule(
    "vcpus-exceed-cpus",
    "info",
    cost="Its vCPUs can never all run at once, so a guest that spins on a lock wastes its time.",
    fix="Lower the number of vCPUs, or widen the pool.",
    spares="Several VMs that oversubscribe a pool together.",
    xen=True,
)
@each_vm
def vcpus_exceed_cpus(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """One floating VM has more vCPUs than there are CPUs for it to run on."""
    cpus = len(vm.cpus & scene.host.cpus if vm.pinned else scene.balanced)
    if vm.pools and 0 < cpus < len(vm.pins):
        yield f"{len(vm.pins)} vCPUs float over {count_of(cpus, 'CPU')}"


@Rule(
    "unpinned",
    "info",
    cost="The scheduler moves the vCPUs between caches and nodes, away from their memory.",
    fix="Place it with `vmplace plan --domain NAME`; with `--cpus shared`, it floats in a pool.",
    spares="A pool given by `<vcpu cpuset>`; `placement='auto'`.",
    xen=True,
)
@each_vm
def unpinned(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A vCPU has no pin of any kind."""
    if not vm.pinned and not vm.placement.automatic:
        free = [vcpu for vcpu, pin in vm.pins.items() if not pin]
        yield f"{named('vCPU', free)} may run on any CPU"
