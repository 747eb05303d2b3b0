"""A domain as it really runs, against its XML."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from vmplace.arithmetic import grouped
from vmplace.audit import needs
from vmplace.audit.rule import Gap, Hit, Rule, each_vm
from vmplace.audit.scene import Scene
from vmplace.capacity.memory import confining_nodes
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.state import ExistingDomain
from vmplace.phrases import listed, named
from vmplace.runtime.process import Region, Thread
from vmplace.units import MIB, format_size

_STRAY_SHARE = 0.01  # of the resident guest memory
_STRAY_KIB = 4 * MIB


@Rule(
    "domain-unreadable",
    "error",
    cost="No other rule could look at it, or count what it holds.",
    fix="Correct the XML, or save it again with `virsh dumpxml`.",
    spares="Files in a folder that do not end in `.xml`.",
    xen=True,
)
def domain_unreadable(scene: Scene) -> Iterator[Hit]:
    """A file or a definition is not a domain that libvirt would accept."""
    for name, error in scene.unreadable.items():
        yield Hit((name,), error)


@Rule(
    "runtime-drift",
    "warning",
    cost="The guest does not have the placement that its XML promises, and libvirt does not know.",
    fix="Find what moved the thread or the memory, such as taskset, numad or a hook. To repin "
    "the threads, apply the plan of `vmplace audit --fix` with --live.",
    spares="Pages that were never touched; shared libraries and QEMU's own memory; under 1% of the "
    "guest's memory; `preferred` and interleaved memory; QEMU's preallocation threads, and "
    "io_uring's workers.",
    needs=(needs.connection, needs.processes),
    remedy="rewrite",
)
def runtime_drift(scene: Scene) -> Iterator[Hit | Gap]:
    """A thread may run outside its pin, or guest memory is outside the nodes it is bound to."""
    running = [vm for vm in scene.vms if vm.running]
    if hidden := [vm.name for vm in running if vm.name not in scene.guest_ram]:
        yield Gap(f"only root can see where the pages of {listed(hidden)} are")
    for vm in running:
        threads = list(dict.fromkeys(_stray_threads(scene, vm, scene.threads.get(vm.name, ()))))
        pages = _stray_pages(scene, vm, scene.guest_ram.get(vm.name, ()))
        phrases = [listed(threads, "; ")] if threads else []
        phrases += [
            f"{format_size(found.total())} that is bound to {named('node', nodes)} "
            f"is on {named('node', found)}"
            for nodes, found in pages.items()
        ]
        fixes = [runtime_drift.fix] if threads else []
        fixes += [_page_fix(vm, pages)] if pages else []
        if phrases:
            yield Hit((vm.name,), "; ".join(phrases), fix=" ".join(fixes))


def _page_fix(vm: ExistingDomain, stray: Mapping[IdSet, Counter[int]]) -> str:
    """How to bring a guest's stray pages back.

    migratepages moves all that a process has on a node, so it suits only a single binding.
    """
    if len({demand.nodes for demand in vm.placement.demands}) > 1 or vm.pid is None:
        return "Restart the guest, to bring its pages back."
    ((nodes, found),) = stray.items()
    command = f"migratepages {vm.pid} {format_ids(found)} {format_ids(nodes)}"
    return f"Restart the guest, or bring its pages back with `{command}`."


def _stray_threads(scene: Scene, vm: ExistingDomain, threads: Sequence[Thread]) -> Iterator[str]:
    for thread in threads:
        who, pin = _pin_of(vm, thread)
        if pin and not (cpus := thread.affinity & scene.host.cpus) <= pin:
            yield f"{who} may run on {named('CPU', cpus)}, but its pin is {format_ids(pin)}"


def _pin_of(vm: ExistingDomain, thread: Thread) -> tuple[str, IdSet]:
    """What a message calls a thread, and where the XML lets it run."""
    if thread.role == "vcpu":
        own = EMPTY if thread.index is None else vm.pins.get(thread.index, EMPTY)
        return f"vCPU {thread.index}", own
    if thread.role == "iothread":
        who = f"I/O thread {thread.index}"
        return who, vm.helpers.get(who, EMPTY)
    emulator = vm.placement.emulator
    # QEMU or the kernel places these. No call can change the affinity of an io_uring worker.
    if thread.name.startswith(("TC ", "kvm-", "iou-")) or not emulator:
        return thread.name, EMPTY
    if thread.name == "worker" or thread.name.startswith("vhost-"):  # any thread may start these
        pins = [*vm.helpers.values(), *vm.pins.values()]
        return "a worker thread", EMPTY.union(*pins) if all(pins) else EMPTY
    return "the emulator", emulator


def _stray_pages(
    scene: Scene, vm: ExistingDomain, regions: Sequence[Region]
) -> dict[IdSet, Counter[int]]:
    """For each binding, the KiB on each node outside it."""
    by_cell = grouped(vm.placement.demands, lambda demand: demand.cell).values()
    confined = ([confining_nodes(scene.host, demand) for demand in own] for own in by_cell)
    bound = [EMPTY.union(*nodes) if all(nodes) else EMPTY for nodes in confined]
    anywhere = EMPTY.union(*bound) if all(bound) else EMPTY
    stray: dict[IdSet, Counter[int]] = {}
    for region in regions:
        known = region.cell is not None and region.cell < len(bound)
        if nodes := bound[region.cell or 0] if known else anywhere:
            outside = {node: kib for node, kib in region.node_kib.items() if node not in nodes}
            stray.setdefault(nodes, Counter()).update(outside)
    resident = sum(sum(region.node_kib.values()) for region in regions)
    least = max(_STRAY_KIB, _STRAY_SHARE * resident)
    return {nodes: found for nodes, found in stray.items() if found.total() >= least}


@Rule(
    "pending-restart",
    "info",
    cost="The placement changes at the next start, and what was changed only live is then lost.",
    fix="Shut the guest down and start it, or make live changes last with `virsh ... --config`.",
    spares="Changes that are not placement, such as devices.",
    needs=(needs.connection,),
    xen=True,
)
@each_vm
def pending_restart(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A running guest's placement differs from that of its stored definition."""
    if vm.edits:
        yield f"its definition differs from what runs in: {', '.join(vm.edits)}"
