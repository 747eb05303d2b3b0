"""What the guest is told of its CPUs, against the truth and against what it can use."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

from vmplace.arithmetic import grouped
from vmplace.audit import needs
from vmplace.audit.rule import Rule, each_vm
from vmplace.audit.scene import Scene
from vmplace.capacity.hypervisor import model_hides_siblings
from vmplace.host.cpumodels import can_have_topoext
from vmplace.idset import EMPTY, IdSet
from vmplace.model.state import ExistingDomain
from vmplace.phrases import count_of, named
from vmplace.planner.guest.caches import hidden_l3_groups
from vmplace.planner.guest.topology import PROCESSOR_GROUP

_WINDOWS_SOCKETS = 2


def _is_x86(scene: Scene, vm: ExistingDomain) -> bool:
    return (vm.domain.arch or scene.host.arch) in ("x86_64", "i686")


@Rule(
    "smt-sibling-mismatch",
    "warning",
    cost="The guest's scheduler puts two busy tasks on one real core while others idle.",
    fix="Pin adjacent vCPUs to the threads of one core, and set threads= in <topology> to match.",
    spares="One vCPU per core with threads='1'; VMs that float; a guest core on a part of a wider "
    "host core; hidden siblings in an odd number of vCPUs, which no topology can show.",
    needs=(needs.siblings,),
    remedy="move",
)
@each_vm
def smt_sibling_mismatch(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """Guest siblings are on different host cores, or host siblings look like separate cores."""
    threads = vm.placement.seen_topology.threads
    core = {} if vm.placement.floating else _single_cores(scene, vm)
    by_guest_core = grouped(core, lambda vcpu: vcpu // threads)
    by_host_core = grouped(core, core.__getitem__)
    false = [v for v in by_guest_core.values() if len({core[vcpu] for vcpu in v}) > 1]
    # No topology has siblings and an odd count.
    is_even = len(vm.placement.pins) % 2 == vm.placement.vcpu_count % 2 == 0
    hidden = [
        vcpus
        for vcpus in by_host_core.values()
        if is_even
        and len({vcpu // threads for vcpu in vcpus}) > 1
        and len(EMPTY.union(*(vm.pins[vcpu] for vcpu in vcpus))) > 1
    ]
    for groups, what in (
        (false, "are siblings to the guest, but are on different cores"),
        (hidden, "are separate cores to the guest, but are on one core"),
    ):
        if groups:
            cpus = EMPTY.union(*(vm.pins[vcpu] for vcpu in groups[0]))
            more = f", like {count_of(len(groups) - 1, 'more group')}" if len(groups) > 1 else ""
            yield f"{named('vCPU', groups[0])} {what} ({named('CPU', cpus)}){more}"


def _single_cores(scene: Scene, vm: ExistingDomain) -> dict[int, int]:
    """The host core of each vCPU that stays on one. A pool of one core is still a pool."""
    if len(set(vm.pins.values())) == 1 and not vm.placement.core_pins:
        return {}
    shared = vm.placement.shared_vcpus
    cores = {v: scene.footprint(pin).cores for v, pin in vm.pins.items() if v not in shared}
    return {vcpu: min(found) for vcpu, found in cores.items() if len(found) == 1}


@Rule(
    "amd-topoext-missing",
    "warning",
    cost="The guest sees each thread as a core of its own, and each socket as one L3 group, "
    "whatever <topology> says.",
    fix="With the host's own CPU, add <feature policy='require' name='topoext'/> to <cpu>, or "
    "+topoext to a -cpu argument. Change a named CPU model to an EPYC model, as no other has the "
    "description that topoext announces.",
    spares="One thread per core and one die per socket; `host-model` and QEMU's EPYC models, "
    "which include it; a `-cpu` argument that has it; software emulation; a topology that "
    "vmplace wrote for a named model, which `cpu-model-hides-siblings` reports.",
    needs=(needs.vendor,),
    remedy="rewrite",
)
@each_vm
def amd_topoext_missing(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A KVM guest on an AMD or Hygon host has SMT threads or dies, but not the topoext feature."""
    domain, shape = vm.domain, vm.placement.seen_topology
    if not scene.host.is_amd_design or domain.type != "kvm" or not shape.needs_topoext:
        return
    if not _is_x86(scene, vm):
        return
    if domain.placed_by_vmplace and model_hides_siblings(scene.host, domain):
        return
    has = (
        f"{shape.threads} threads per core"
        if shape.threads > 1
        else f"{shape.dies} dies per socket"
    )
    named_model = domain.cpu_mode == "custom" and can_have_topoext(domain.cpu_model)
    if "topoext" in domain.cpu_features_off:
        yield f"it has {has}, but topoext is turned off"
    elif not ("topoext" in domain.cpu_features or named_model or domain.cpu_mode == "host-model"):
        lacks = "its -cpu argument lacks" if domain.cpu_argument else "does not require"
        yield f"it has {has}, but {lacks} topoext"


@Rule(
    "cpu-model-hides-siblings",
    "info",
    cost="The guest sees each thread as a core of its own, and each socket as one L3 group.",
    fix="Give it an EPYC model, or the CPU mode host-model. vmplace never changes a CPU model.",
    spares="One thread per core and one die per socket; Intel hosts; software emulation.",
    needs=(needs.vendor,),
)
@each_vm
def cpu_model_hides_siblings(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """vmplace placed a guest on AMD whose named CPU model cannot show it siblings or dies."""
    if vm.domain.placed_by_vmplace and model_hides_siblings(scene.host, vm.domain):
        yield f"its CPU model, {vm.domain.cpu_model or 'qemu64'}, cannot have topoext"


@Rule(
    "guest-l3-mismatch",
    "warning",
    cost="The guest spreads tasks that share data over caches that it takes for one, and each "
    "exchange between them then takes several times as long.",
    fix="Give <topology> a die for each L3 group, and pin the vCPUs of each die to one group. Drop "
    "<cache mode='passthrough'/> unless each die is a whole group.",
    spares="A guest in one L3 group; groups that hold unequal numbers of its vCPUs, which no "
    "topology can show; a passed-through cache description that matches the pins; VMs that float.",
    needs=(needs.caches,),
    remedy="move",
)
@each_vm
def guest_l3_mismatch(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """An x86 guest is shown several of the host's L3 groups as one."""
    at = vm.placement
    if "host-cache-info" in vm.domain.cpu_features:
        at = replace(at, cache_passthrough=True)
    total = len(scene.footprint(vm.dedicated).l3_groups)
    if total < 2 or not _is_x86(scene, vm) or vm.domain.type != "kvm":
        return
    if groups := hidden_l3_groups(scene.host, at, linux=vm.domain.os == "other"):
        some = "them" if groups == total else f"{groups} of them"
        yield f"its vCPUs are in {total} L3 groups, and it is shown {some} as one"


@Rule(
    "guest-numa-mismatch",
    "warning",
    cost="The guest cannot keep a task near its memory, as it does not know which memory is near.",
    fix="Give the guest one cell for each host node, with that node's vCPUs and distances. Xen "
    "cannot save a guest with cells, so there a VM gets them only with `migratable: false`.",
    spares="A guest without cells that floats or is interleaved; two cells on one node; "
    "memoryless nodes.",
    xen=True,
    remedy="move",
)
@each_vm
def guest_numa_mismatch(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A guest cell, or a pinned guest without cells, has vCPUs on several nodes. Or the distances
    between a guest's cells misrepresent those between the host's nodes.
    """

    def nodes(cpus: IdSet) -> IdSet:
        return scene.footprint(cpus).nodes & scene.host.memory_nodes

    told = sum(bool(cell.vcpus) for cell in vm.placement.cells) > 1
    homes = {}
    for i, (name, cell) in enumerate(vm.cells()):
        spans = [nodes(pin) for pin in vm.pins_of(cell)]
        spread = EMPTY.union(*spans)
        if len(spread) == 1:
            homes[i] = min(spread)
        elif spread and cell.mode != "interleave" and (told or max(map(len, spans)) == 1):
            sees = "" if told else ", but sees one node"
            yield f"{name} has vCPUs on {named('node', spread)}{sees}"
    yield from _false_distances(scene, vm, homes)


def _false_distances(scene: Scene, vm: ExistingDomain, homes: dict[int, int]) -> Iterator[str]:
    """Where the distances that a guest is told are in another order than the host's.

    Only the order counts, as that is what a guest's kernel acts on.
    """
    for a, home in homes.items():
        told, real = vm.placement.cells[a].distances, scene.host.node[home].distances
        known = [b for b in homes if b != a and homes[b] in real] if told else []
        seen = {(told[b], real[homes[b]]): b for b in known}
        for (near, b), (far, c) in permutations(seen.items(), 2):
            if near[0] < far[0] and near[1] > far[1]:
                yield f"cell {a} is told that cell {b} is nearer than cell {c}, but it is farther"
                return


@Rule(
    "guest-cell-splits-topology",
    "warning",
    cost="The guest sees a core or an L3 cache in two nodes, and builds wrong scheduling domains.",
    fix="Choose sockets or dies in <topology> so that each cell is a whole number of them.",
    spares="Unequal cells in a guest with a single die, if they keep cores whole; guests without a "
    "topology.",
    remedy="move",
)
@each_vm
def guest_cell_splits_topology(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A guest core, die or socket has vCPUs in more than one guest cell."""
    shape = vm.placement.seen_topology
    cells = [cell.vcpus for cell in vm.placement.cells if cell.vcpus]
    cluster = shape.cores * shape.threads
    units = [("core", shape.threads)]
    if len({len(vcpus) for vcpus in cells}) == 1 or len(vm.placement.pins) > shape.die_vcpus:
        level = "cluster" if shape.clusters > 1 else "die" if shape.dies > 1 else "socket"
        units.append((level, cluster))
    for level, size in units if len(cells) > 1 else ():
        seen: set[int] = set()
        split: set[int] = set()
        for vcpus in cells:
            held = {vcpu // size for vcpu in vcpus}
            split |= seen & held
            seen |= held
        if split:
            yield f"its cells cut through guest {named(level, split)}, of {size} vCPUs each"
            return


@Rule(
    "windows-socket-limit",
    "warning",
    cost="Windows Pro uses two sockets, Home one, and Enterprise four: further vCPUs stay idle.",
    fix="Set <topology> to one or two sockets with more cores. For Windows Server, which has no "
    "such limit, add its libosinfo id.",
    spares="Windows Server; other systems; sockets that have no vCPU plugged in.",
    remedy="move",
)
@each_vm
def windows_socket_limit(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A desktop Windows guest, by its libosinfo id or Hyper-V features, has over two sockets."""
    if vm.domain.os == "windows":
        shape = vm.placement.seen_topology
        sockets = len({vcpu // shape.socket_vcpus for vcpu in vm.pins})
        if sockets > _WINDOWS_SOCKETS:
            why = "" if vm.placement.topology else ", one for each vCPU, as it has no <topology>"
            yield f"Windows sees {sockets} sockets{why}"


@Rule(
    "windows-cell-limit",
    "warning",
    cost="Windows cuts the cell into processor groups, not always evenly, and many programs use "
    "only one group.",
    fix=f"Give the guest equal cells of at most {PROCESSOR_GROUP} vCPUs, as "
    "`vmplace plan --domain` does.",
    spares="Other systems; vCPUs that are not plugged in; VMs that float.",
    remedy="move",
)
@each_vm
def windows_cell_limit(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A pinned Windows guest has more vCPUs in one cell than a processor group holds."""
    for name, cell in vm.cells() if vm.domain.os != "other" and vm.dedicated else ():
        if (count := len(cell.vcpus.intersection(vm.pins))) > PROCESSOR_GROUP:
            yield f"{name} has {count} vCPUs, and a processor group holds {PROCESSOR_GROUP}"


@Rule(
    "mixed-core-types",
    "warning",
    cost="The guest cannot tell the kinds apart, so parallel work waits for the slow vCPUs. Under "
    "KVM on Arm, it may not start at all.",
    fix="Pin the vCPUs to one kind of core; on Arm, the emulator too.",
    spares="Except on Arm: an emulator on slow cores, and a VM that may run on every CPU, as the "
    "host's scheduler knows the kinds.",
    needs=(needs.core_kinds,),
    xen=True,
    remedy="move",
)
@each_vm
def mixed_core_types(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A VM's vCPUs are pinned to, or float over, both fast and slow cores."""
    if not scene.host.hybrid:
        return
    strict = scene.host.needs_one_kind and vm.domain.type == "kvm"
    kinds = {vcpu: scene.footprint(pin or scene.balanced).kinds for vcpu, pin in vm.pins.items()}
    fast, slow = ([v for v in kinds if kinds[v] == {kind}] for kind in ("fast", "slow"))
    confined = [v for v, pin in vm.pins.items() if strict or (pin and not pin >= scene.balanced)]
    if fast and slow:
        yield f"it has {named('vCPU', fast)} on fast cores, {named('vCPU', slow)} on slow ones"
    elif floating := [vcpu for vcpu in confined if len(kinds[vcpu]) > 1]:
        cpus = named("CPU", vm.pins[floating[0]] or scene.balanced)
        yield f"{named('vCPU', floating)} may run on both fast and slow cores ({cpus})"
    elif strict:
        emulator = scene.footprint(vm.placement.emulator or scene.balanced).kinds
        if emulator.difference(*kinds.values()):
            yield "its emulator may run on another kind of core than its vCPUs"
