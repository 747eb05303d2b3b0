"""The host kernel's settings, where they work against the placement."""

from collections import defaultdict
from collections.abc import Iterator

from vmplace.audit import needs
from vmplace.audit.rule import Hit, Rule, each_vm
from vmplace.audit.scene import Scene
from vmplace.host.bootargs import parse_bootargs, quiet_cpus
from vmplace.idset import EMPTY
from vmplace.model.state import ExistingDomain
from vmplace.phrases import listed, named
from vmplace.runtime.system import Interrupt

_BUSY_PER_SECOND = 10
_ASSUMED_SECONDS = 100  # for counts since boot, in a copy of /proc that lacks the uptime


@Rule(
    "cmdline-conflict",
    "warning",
    cost="The host does not get the pools or the isolation that the line seems to ask for.",
    fix="Correct the arguments. `vmplace host-config` derives a consistent set from a plan.",
    spares="`isolcpus` with only `managed_irq`, beside any other list.",
    needs=(needs.cmdline,),
)
def cmdline_conflict(scene: Scene) -> Iterator[Hit]:
    """The kernel's command line, now or at the next boot, has isolation or huge page arguments that
    the kernel ignores, or that contradict each other.
    """
    host = scene.host
    now = parse_bootargs(host.cmdline or "", host).conflicts
    later = parse_bootargs(scene.system.next_cmdline or "", host).conflicts
    phrases = [*now, *(f"at the next boot, {text}" for text in later if text not in now)]
    if phrases:
        yield Hit((), "; ".join(phrases))


@Rule(
    "isolation-splits-core",
    "warning",
    cost="The host's work runs on the other thread of each such core, and takes half of it from "
    "whatever was meant to have the isolated one.",
    fix="List both threads of each core in isolcpus. `vmplace probe` shows which are siblings.",
    spares="Cores that are isolated whole; siblings that are offline.",
    needs=(needs.isolation, needs.siblings),
)
def isolation_splits_core(scene: Scene) -> Iterator[Hit]:
    """The kernel isolates one thread of a core, and not its sibling."""
    if split := scene.host.split_by_isolation:
        siblings = named("sibling", scene.host.whole_cores(split) - split)
        names = [vm.name for vm in scene.vms if vm.dedicated & split]
        yield Hit(names, f"the kernel isolates {named('CPU', split)}, but not the {siblings}")


@Rule(
    "rt-not-isolated",
    "warning",
    cost="The host's tasks interrupt the vCPU, which adds latency, or starve behind it.",
    fix="Boot with the arguments from `vmplace host-config`, which isolate those CPUs.",
    spares="vCPUs under the ordinary scheduler; CPUs that a fence, `isolcpus` or "
    "`systemd.cpu_affinity` keeps the host off.",
    needs=(needs.isolation,),
)
@each_vm
def rt_not_isolated(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A real-time vCPU is on a CPU where the host runs its own work."""
    pins = [vm.pins[v] or scene.balanced for v in vm.placement.realtime_vcpus if v in vm.pins]
    unfenced = (EMPTY.union(*pins) & scene.host.cpus) - scene.fences.cpus
    if unfenced and (busy := unfenced - quiet_cpus(scene.host)):
        yield f"it has real-time vCPUs on {named('CPU', busy)}, which the kernel does not isolate"


@Rule(
    "irq-on-dedicated",
    "warning",
    cost="Each interrupt takes the vCPU out of the guest, which adds jitter.",
    fix="Move the interrupts to the host's cores, through /proc/irq/N/smp_affinity_list or with "
    "the settings from `vmplace host-config`.",
    spares=f"Interrupts under {_BUSY_PER_SECOND} a second; those of the VM's own passed-through "
    "devices; timers and IPIs; a stopped guest, if `enforce` will move them when it starts.",
    needs=(needs.interrupts,),
)
def irq_on_dedicated(scene: Scene) -> Iterator[Hit]:
    """A device's interrupts arrive on the CPUs of dedicated vCPUs."""
    measured = scene.system.interrupt_seconds
    least = _BUSY_PER_SECOND * (measured or _ASSUMED_SECONDS)
    on_cpu: dict[int, list[tuple[Interrupt, int]]] = defaultdict(list)
    for irq in scene.system.interrupts or ():
        for cpu, count in irq.counts.items():
            if count >= least:
                on_cpu[cpu].append((irq, count))
    for vm in scene.vms:
        arrivals = [
            (count, irq, cpu)
            for cpu in sorted(vm.dedicated - scene.fences.coming.get(vm.name, EMPTY))
            for irq, count in on_cpu.get(cpu, ())
            if not irq.belongs_to(vm.domain.hostdevs)
        ]
        phrases = [
            f"interrupt {irq.number} ({irq.name}) fires on CPU {cpu}, "
            + (f"{count / measured:.0f} times a second" if measured else f"{count} times so far")
            for count, irq, cpu in sorted(arrivals, key=lambda arrival: -arrival[0])
        ]
        if phrases:
            yield Hit((vm.name,), listed(phrases, "; "), vm.dormant)


@Rule(
    "background-page-movers",
    "info",
    cost="Scans and faults cost the guests time, and KSM and numad can undo their placement.",
    fix="Set merge_across_nodes to 0 for KSM, kernel.numa_balancing to 0, and stop numad.",
    spares="Hosts with one node; KSM beside huge pages or `<nosharepages/>`; NUMA balancing while "
    "some guest is unbound, and numad while some guest is automatic, as those need them.",
    needs=(needs.page_movers,),
)
def background_page_movers(scene: Scene) -> Iterator[Hit]:
    """KSM merges across nodes, or NUMA balancing or numad runs, beside guests that are placed."""
    active = [vm for vm in scene.vms if not vm.dormant]
    placed = [vm for vm in active if vm.dedicated or vm.placement.memory_nodes]
    if len(scene.full_nodes) < 2 or not placed:
        return
    system = scene.system
    movers = {
        "KSM merges pages across nodes": system.ksm_across_nodes and any(map(_merges, placed)),
        "NUMA balancing is on": system.numa_balancing and len(placed) == len(active),
        "numad is running": system.numad and not any(vm.placement.automatic for vm in active),
    }
    if phrases := [text for text, found in movers.items() if found]:
        yield Hit([vm.name for vm in placed], "; ".join(phrases))


def _merges(vm: ExistingDomain) -> bool:
    return vm.domain.mergeable and any(not demand.huge for demand in vm.placement.demands)


@Rule(
    "cpu-governor",
    "info",
    cost="The clock rises only after load arrives, so bursts of work start slowly.",
    fix="Set those CPUs' governor to performance, as `vmplace host-config` does.",
    spares="CPUs that carry no dedicated vCPU.",
    needs=(needs.governors,),
)
@each_vm
def cpu_governor(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """Dedicated CPUs have a cpufreq governor other than performance."""
    governors = {cpu: scene.system.governors.get(cpu, "performance") for cpu in vm.dedicated}
    for name in sorted(set(governors.values()) - {"performance"}):
        cpus = [cpu for cpu in governors if governors[cpu] == name]
        yield f"the governor of {named('CPU', cpus)} is {name}"
