"""Why each VM is where it is, and what its placement gives up."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from vmplace.arithmetic import fewest_to_reach, grouped
from vmplace.capacity.cpus import crowded_vcpus
from vmplace.capacity.free import Allocation
from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.placement import Placement
from vmplace.model.plan import Concession, Score
from vmplace.notice import Notice
from vmplace.phrases import count_of, named
from vmplace.planner.guest.caches import hidden_l3_groups
from vmplace.planner.guest.emulator import idle_siblings
from vmplace.planner.guest.far import far_concessions, far_reasons
from vmplace.planner.guest.topology import PROCESSOR_GROUP
from vmplace.planner.guest.unchanged import untruths
from vmplace.planner.request.resolve import WINDOWS_VCPUS, PageChoice, ResolvedVm
from vmplace.planner.request.shape import cores_in_all
from vmplace.planner.request.vswitch import misses_switch
from vmplace.planner.solver import cost
from vmplace.units import format_exact, format_size


class Case(NamedTuple):
    """One placed VM, and what the planner knew when it placed it."""

    host: Host
    host_cpus: IdSet
    free_cores: Mapping[int, Counter[int | None]]  # before the plan, by node and L3 group
    beside_dedicated: bool  # some VM of the plan owns cores
    vm: ResolvedVm
    alloc: Allocation
    placement: Placement
    fewest: Score  # the least that it could touch with the free cores to itself
    stayed: bool


def reasons(case: Case) -> tuple[Notice, ...]:
    """The decisions about a VM, each with its reason."""
    where = _why_cores(case) if case.vm.dedicated else _why_pool(case)
    return (*where, *_why_style(case), *_why_asked(case), *_why_memory_and_emulator(case))


def concessions(case: Case) -> tuple[Concession, ...]:
    """What the placement gives up, each with the audit rules that will report it."""
    spread = (*_spread(case), *_guest(case)) if case.vm.dedicated else tuple(_pool(case))
    threads = (*_threads(case), *_iothreads(case))
    return (*spread, *_devices(case), *_memory(case), *threads, *_windows(case))


def _why_cores(case: Case) -> Iterator[Notice]:
    vm, cores, nodes = case.vm, case.alloc.cores, len(case.alloc.nodes)
    size, sockets = count_of(len(cores), "whole core"), len({core.socket for core in cores})
    if case.stayed:
        yield _what_stays(case)
    elif nodes == 1:
        yield Notice("one-node", f"{size} on one node, so that all its memory is near")
    elif case.fewest.nodes > 1:
        most = max(groups.total() for groups in case.free_cores.values())
        threads = max(len(core.cpus) for core in cores)
        if cores_in_all(vm, threads, case.host.arch) > most:
            cause = f"no node has more than {most} free"
        elif vm.cpu_nodes or vm.unit is not None or case.host.hybrid:
            cause = "no node that it may use has room for it"
        else:
            cause = f"no node has {format_size(case.alloc.memory_kib)} free"
        within = "of one socket" if sockets == 1 else f"of {sockets} sockets"
        yield Notice("needs-several-nodes", f"{size} on {nodes} nodes {within}, as {cause}")
    else:
        text = f"{size} on {nodes} nodes, as no one node that suits it has room left"
        yield Notice("no-node-has-room", text)
    groups = Counter(core.l3 for core in cores)
    if None not in groups and len(groups) == 1:
        yield Notice("one-l3-group", "within one L3 group")
    elif None not in groups and len(set(groups.values())) == 1:
        text = f"{count_of(len(cores) // len(groups), 'core')} from each of {len(groups)} L3 groups"
        yield Notice("even-l3-groups", text)
    if case.host.hybrid:
        yield Notice("one-kind-of-core", f"only {cores[0].kind} cores, so that its vCPUs are alike")


def _why_style(case: Case) -> Iterator[Notice]:
    at = case.placement
    if at.shared_vcpus:
        where = "the spare cores of its L3 groups" if at.own_l3 else "cores that no VM owns"
        who = named("vCPU", at.shared_vcpus) + (" float" if len(at.shared_vcpus) > 1 else " floats")
        yield Notice("shared-vcpus", f"{who} on {where}, beside the dedicated vCPUs")
    if at.core_pins:
        yield Notice("core-pins", "each vCPU is pinned to all threads of its core, as it was")
    if at.own_l3:
        yield Notice("own-l3", "no other VM runs in its L3 groups")


def _what_stays(case: Case) -> Notice:
    now, nodes = case.vm.request.current, case.placement.memory_nodes
    if now and now.memory_nodes and nodes and now.memory_nodes != nodes:
        way = f"from {named('node', now.memory_nodes)} to {named('node', nodes)}"
        return Notice("stays", f"its vCPUs stay where they are, and its memory moves {way}")
    return Notice("stays", "stays where it is, which meets its request")


def _why_pool(case: Case) -> Iterator[Notice]:
    if case.placement.automatic:
        yield Notice("left-to-numad", "numad chooses its nodes when it starts")
    elif case.stayed:
        yield Notice("stays", "stays in its pool, which meets its request")
    elif len(case.alloc.nodes) == 1:
        text = "floats on the unowned cores of one node, chosen to balance the load"
        yield Notice("pool-on-one-node", text)
    else:
        text = f"floats on {len(case.alloc.nodes)} nodes, as no single one has room for it"
        yield Notice("pool-on-several-nodes", text)


def _why_asked(case: Case) -> Iterator[Notice]:
    vm = case.vm
    if case.placement.automatic:
        return
    if chosen := vm.request.devices.chosen:
        text = f"gets {', '.join(chosen)}: of the free devices, those nearest to it and each other"
        yield Notice("devices-chosen", text, *chosen)
    near = (affinity for affinity in vm.affinities if affinity.node in case.alloc.nodes)
    for node, there in grouped(near, lambda affinity: affinity.node).items():
        names = tuple(affinity.name for affinity in there)
        text = f"on node {node}, with {'its devices' if names == chosen else ', '.join(names)}"
        yield Notice("near-devices", text, *names)
    if vm.unit is not None:
        text = f"kept within one {'L3 group' if vm.request.per == 'l3' else vm.request.per}"
        yield Notice("within-unit", text)


def _why_memory_and_emulator(case: Case) -> Iterator[Notice]:
    alloc, placement = case.alloc, case.placement
    if placement.cells[0].mode == "interleave":
        yield Notice("memory-interleaved", "memory interleaved, as asked")
    elif placement.cells[0].mode == "restrictive":
        text = "memory bound in restrictive mode, so that it can be moved while the guest runs"
        yield Notice("memory-restrictive", text)
    if alloc.page_kib and case.vm.page_choice is PageChoice.PLANNER:
        size = format_exact(alloc.page_kib)
        text = f"{size} pages, the largest that fit and divide its memory evenly"
        yield Notice("page-size", text)
    yield from far_reasons(case.vm, alloc, case.host)
    if alloc.iothread_cores:
        wanted = zip(alloc.iothread_cores, case.vm.iothread_nodes, strict=True)
        near = all(core.node == node for core, node in wanted)
        text = "each I/O thread has a core of its own" + ", near its disk's controller" * near
        yield Notice("iothread-cores", text)
    if alloc.emulator_core:
        yield Notice("emulator-core", "the emulator has a core of its own")
    elif placement.emulator & idle_siblings(case.host, placement):
        yield Notice("emulator-on-sibling", "the emulator runs on its idle sibling")
    elif placement.emulator & case.host_cpus:
        text = "the emulator runs on the nearest of the host's cores"
        yield Notice("emulator-on-host-cores", text)
    elif case.host.needs_one_kind:
        text = "the emulator is on the vCPUs' kind of core, as KVM on Arm needs to start the guest"
        yield Notice("emulator-on-same-kind", text)


def _spread(case: Case) -> Iterator[Concession]:
    cores, nodes, fewest = case.alloc.cores, len(case.alloc.nodes), case.fewest.nodes
    sockets, groups = len({c.socket for c in cores}), len({c.l3 for c in cores})
    if sockets > 1:
        yield Concession(f"spans {sockets} sockets", ("socket-straddle",))
    if nodes > 1:
        needless = f", though its size needs only {fewest}" if nodes > fewest else ""
        yield Concession(f"spans {nodes} nodes{needless}")
        if cost.is_uneven(case.alloc):
            yield Concession("its cells are unequal, as its nodes have unequal room")
    if groups > (least := _fewest_groups(case)):
        text = f"uses {groups} L3 groups; with its nodes to itself it would need only {least}"
        yield Concession(text, ("llc-straddle",))
    asked, sizes = case.vm.request.constraints, (kib or 0 for kib in case.host.l3_kib.values())
    if cores[0].kind == "slow" and asked.core_kind is None:
        yield Concession("runs on slow cores, as too few fast ones are free")
    if asked.largest_l3 and min(cost.l3_kib(case.host, c) for c in cores) < max(sizes, default=0):
        yield Concession("not all its cores have the largest L3")
    if not case.alloc.own_l3.isdisjoint(case.host.l3_groups_of(case.host_cpus)):
        yield Concession("the host's own work still runs in its L3 group")


def _fewest_groups(case: Case) -> int:
    """The L3 groups that would hold the same cells on the same nodes, but for the other VMs."""
    return sum(
        fewest_to_reach(len(part.cores), free.values())
        for part in case.alloc.parts
        if part.cores and (free := case.free_cores.get(part.node))
    )


def _guest(case: Case) -> Iterator[Concession]:
    placement, nodes = case.placement, len(case.alloc.nodes)
    guest_cores = {vcpu // placement.seen_topology.threads for vcpu in placement.own_pins}
    if 0 < (cpus := len(placement.pool_cpus)) < len(placement.shared_vcpus):
        yield Concession(f"has more floating vCPUs than the {count_of(cpus, 'CPU')} of its pool")
    has_siblings = len(case.alloc.cores[0].cpus) > 1
    if case.vm.request.core_pins and has_siblings and not placement.core_pins:
        cause = "its cores are isolated, or its pool is one core"
        yield Concession(f"each vCPU is pinned to one thread and not to its core, as {cause}")
    if crowded_vcpus(case.host, placement):
        text = "its topology has more threads than the host's cores, so vCPUs share CPUs"
        yield Concession(text, ("smt-sibling-mismatch", "vcpu-pin-overlap"))
    elif len(case.alloc.cores) != len(guest_cores):
        text = "the guest is not told of its real siblings, as its vCPUs do not divide into cores"
        yield Concession(text, ("smt-sibling-mismatch",))
    cells = len(placement.without_far_cells().cells)
    if nodes > 1 and cells == 1:
        yield Concession("the guest is not told of its nodes", ("guest-numa-mismatch",))
    elif cells > nodes:
        yield Concession("it has more cells than nodes", ("guest-numa-mismatch",))
    linux = case.vm.request.os == "other"
    if case.host.arch == "x86_64" and hidden_l3_groups(case.host, placement, linux=linux):
        yield Concession("the guest is not told of its L3 groups", ("guest-l3-mismatch",))
    if case.vm.request.keep_topology and case.vm.adopted:
        yield from untruths(case.host, placement)


def _pool(case: Case) -> Iterator[Concession]:
    placement, cpus = case.placement, case.placement.cpus
    if placement.automatic:
        yield Concession("nothing is pinned", ("unpinned", "memory-unbound"))
        if case.beside_dedicated:
            text = "numad may run it on the cores of dedicated VMs; cpus: shared keeps it off them"
            yield Concession(text, ("shared-on-dedicated",))
        return
    if cpus & case.host_cpus:
        yield Concession(
            "shares the host's own cores, as there are too few others", ("no-housekeeping-cpu",)
        )
    if len({core.kind for core in case.host.cores_of(cpus)}) > 1:
        yield Concession("its pool has both fast and slow cores", ("mixed-core-types",))
    if len(cpus) < placement.vcpu_count:
        yield Concession(f"has more vCPUs than the {count_of(len(cpus), 'CPU')} of its pool")
    if len(case.alloc.nodes) > 1:
        yield Concession(f"spans {len(case.alloc.nodes)} nodes", ("guest-numa-mismatch",))
    if len({core.socket for core in case.host.cores_of(cpus)}) > 1:
        yield Concession("its pool spans sockets", ("socket-straddle",))
    told_of_cells = placement.guest_numa and not (case.vm.far_nodes or placement.grows_memory)
    if told_of_cells or placement.seen_topology.threads > 1:
        text = "it keeps cells or siblings that floating vCPUs do not have"
        yield Concession(text, ("guest-numa-mismatch", "smt-sibling-mismatch"))


def _devices(case: Case) -> Iterator[Concession]:
    vm, nodes = case.vm, case.alloc.nodes
    for affinity in () if case.placement.automatic else vm.affinities:
        sockets = {core.socket for core in case.host.cores_of(case.placement.cpus)}
        served = affinity.switch and not misses_switch(vm, frozenset(nodes))
        if not served and (steps := affinity.steps_from(nodes, sockets)):
            where = "the same socket" if steps == 1 else "another socket"
            if case.stayed:
                cause = "is not where it runs now"
            elif any(other.node in nodes for other in vm.affinities):
                cause = "is not the node of its other devices"
            elif vm.unit is not None or vm.cpu_nodes:
                cause = "is closed to it or has no room"
            else:
                cause = "has no room for it"
            text = f"node {affinity.node}, with {affinity.name}, {cause}; it is on {where}"
            rule = "vswitch-remote-node" if affinity.switch else "device-remote-node"
            yield Concession(text, (rule,))


def _memory(case: Case) -> Iterator[Concession]:
    vm, placement, nodes = case.vm, case.placement, case.placement.memory_nodes
    if nodes and not nodes >= set(case.alloc.nodes):
        cause = "as asked" if vm.memory_nodes or vm.far_nodes else "as its own has none"
        yield Concession(f"its memory is on node {format_ids(nodes)}, {cause}", ("memory-remote",))
    yield from far_concessions(vm, case.alloc, case.host)
    if placement.cells[0].mode == "preferred":
        yield Concession("its memory may spill to other nodes", ("memory-unbound",))
    by_rule = vm.dedicated and vm.page_choice is PageChoice.PLANNER
    if by_rule and not case.alloc.page_kib and placement.emulator:
        known = case.host.huge_page_kib
        cause = "no size divides its memory" if known else "the host has none that are known"
        yield Concession(f"no huge pages, as {cause}")
    size = placement.seen_topology.die_vcpus
    if any(len({v // size for v in c.vcpus}) * size != len(c.vcpus) for c in placement.cells):
        yield Concession(
            "a cell cuts through a guest socket or die", ("guest-cell-splits-topology",)
        )


def _threads(case: Case) -> Iterator[Concession]:
    host, placement, emulator = case.host, case.placement, case.placement.emulator
    if shared := emulator & placement.dedicated_cpus:
        cause = "or the guest would not start" if case.host_cpus else "as the host keeps no core"
        text = f"the emulator may also run on CPU {format_ids(shared)} of its vCPUs, {cause}"
        yield Concession(text, ("emulator-on-vcpu", "rt-starves-emulator"))
    quiet = case.alloc.cores if case.vm.request.realtime else ()  # the plan isolates these
    if len(emulator) > 1 and emulator & host.isolated.union(*(core.cpus for core in quiet)):
        yield Concession("the emulator's CPUs include an isolated one", ("range-on-isolated-cpus",))
    if not case.host_cpus:
        yield Concession("the host keeps no core of its own", ("no-housekeeping-cpu",))
    needed = EMPTY.union(*placement.nodes_filled_locally(host.libvirt_version))
    missed = [node for node in needed - host.nodes_of(emulator) if node in host.node_cores]
    if missed and emulator:  # under Xen it has no pin
        text = f"the emulator has no CPU on node {format_ids(missed)}, as libvirt may need"
        yield Concession(text, ("emulator-misses-node",))
    if case.vm.request.emulator == "sibling" and not idle_siblings(host, placement):
        yield Concession("it has no idle sibling for the emulator")


def _iothreads(case: Case) -> Iterator[Concession]:
    request, cores = case.vm.request, case.alloc.iothread_cores
    wanted = zip(cores, case.vm.iothread_nodes, strict=True)
    drawn = {a.node for a in case.vm.affinities}.difference(case.alloc.nodes)  # `_devices` tells
    if missed := {node for core, node in wanted if node is not None and node != core.node} - drawn:
        yield Concession(f"has an I/O thread off node {format_ids(missed)}, where its disk is")
    disks = sum(not disk.cdrom for disk in request.devices.disk_devices)
    if disks < len(cores) and not (request.base or request.domain):
        idle = count_of(len(cores) - disks, "I/O thread")
        yield Concession(f"has {idle} with a core and no disk, as a disk is served by one thread")


def _windows(case: Case) -> Iterator[Concession]:
    placement, system = case.placement, case.vm.request.os
    if system == "windows" and (sockets := placement.seen_topology.sockets) > 2:
        text = f"it keeps {sockets} sockets, of which desktop Windows uses at most 2"
        yield Concession(text, ("windows-socket-limit",))
    if system == "windows" and len(placement.pins) > WINDOWS_VCPUS:
        yield Concession(f"Windows Pro uses only {WINDOWS_VCPUS} vCPUs")
    if system != "other" and any(len(cell.vcpus) > PROCESSOR_GROUP for cell in placement.cells):
        yield Concession(
            "a cell is larger than one of Windows' processor groups", ("windows-cell-limit",)
        )
