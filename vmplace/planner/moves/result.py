"""The chosen attempt as a plan, with the reason for each move."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from vmplace.host.model import cpus_of
from vmplace.model.diff import memory_obstacle
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import name_list, named
from vmplace.planner.assemble import assemble
from vmplace.planner.moves.attempts import Attempt
from vmplace.planner.shared import CpuPools

_ALSO = {
    "others-move": "moves, to make room",
    "other-pools-resized": "resizes the CPU pools of",
    "other-threads-move": "has, to clear their threads off other VMs' cores",
}


def plan_of(attempt: Attempt, reasons: Mapping[str, Notice], others: Collection[str]) -> Plan:
    """The plan. `others` names the domains that are not the spec's."""
    task, found = attempt.task, attempt.found
    if untouched := _untouched(attempt, others):
        domains, free = [task.state.by_name[name] for name in untouched], task.free.copy()
        for name in untouched:
            free.take(name, found.allocations[name])
        held = (*task.others, *(at for domain in domains for at in domain.placements))
        order = {domain.name: number for number, domain in enumerate(task.state.domains)}
        task = replace(task, free=free, others=tuple(sorted(held, key=lambda at: order[at.name])))
        found = replace(found, vms={n: vm for n, vm in found.vms.items() if n not in untouched})
    plan = assemble(task, found)
    marked = (replace(vm, makes_way=vm.name in others) for vm in plan.vms)
    vms = tuple(
        replace(vm, reasons=(*_why(vm, reasons, found.stayed), *vm.reasons)) for vm in marked
    )
    notices = (*_about_others(vms), *_about_restarts(vms, task.state))
    return replace(plan, vms=vms, notices=(*plan.notices, *notices))


def has_moved(vm: PlannedVm) -> bool:
    """Whether an existing VM has other CPUs or memory nodes. A pool that is resized has not."""
    now, new = vm.request.current, vm.placement
    if now is None or (now.floating and new.floating):
        return now is not None and now.memory_nodes != new.memory_nodes
    if now.shared_vcpus and new.shared_vcpus:
        return (now.own_pins, now.memory_nodes) != (new.own_pins, new.memory_nodes)
    return (now.pins, now.memory_nodes) != (new.pins, new.memory_nodes)


def _untouched(attempt: Attempt, others: Collection[str]) -> set[str]:
    """The shared and mixed VMs outside the spec whose pools stay as they are."""
    found = attempt.found
    pools, untouched = CpuPools(found.free), set()
    owned = cpus_of(c for at in found.allocations.values() for c in (*at.cores, *at.iothread_cores))
    closed_l3 = found.free.closed_l3_cpus("")
    for name in found.stayed.intersection(others):
        domain, vm = attempt.task.state.by_name[name], found.vms[name]
        alloc = found.allocations[name]
        closed = owned - cpus_of((*alloc.cores, *alloc.iothread_cores)) | closed_l3
        if not vm.shares_a_pool or any(closed & at.thread_cpus for at in domain.placements):
            continue
        now, new = domain.stored.placement.pool_cpus, pools.cpus(vm, alloc)
        # Without a record of the host's policy, the cores that look free may be set aside.
        if new == now or (new > now and (vm.dedicated or domain.stored.policy_record is None)):
            untouched.add(name)
    return untouched


def _why(vm: PlannedVm, reasons: Mapping[str, Notice], stayed: Collection[str]) -> Iterator[Notice]:
    now, new = vm.request.current, vm.placement
    if now is None or _is_only_resized(now, new):
        return
    if (now.pins, now.memory_nodes) == (new.pins, new.memory_nodes):
        if vm.makes_way and vm.name in stayed:
            text = "is in the plan, as it has threads on cores that are for other VMs"
            yield Notice("threads-in-the-way", text)
        elif vm.makes_way:
            text = "keeps its cores, but its other threads are placed anew to make room"
            yield Notice("threads-make-room", text)
    elif vm.name not in stayed:
        text = "moves, as its present place does not meet its request"
        yield reasons.get(vm.name, Notice("moves", text))
    elif new.floating or new.shared_vcpus:
        if lost := now.pool_cpus - new.pool_cpus:
            text = f"its pool shrinks by {named('CPU', lost)}, now dedicated, reserved or set aside"
            yield Notice("pool-shrinks", text)
        if gained := new.pool_cpus - now.pool_cpus:
            text = f"its pool grows by {named('CPU', gained)}, which no VM owns"
            yield Notice("pool-grows", text)


def _is_only_resized(now: Placement, new: Placement) -> bool:
    """Whether a guest gets another size within its headroom, and the rest of it stays."""
    resized = (now.disabled, now.memory_kib) != (new.disabled, new.memory_kib)
    stays = all(a == b for a, b in zip(now.pins, new.pins, strict=False) if a and b)
    return new.has_headroom and resized and stays and now.memory_nodes == new.memory_nodes


def _about_others(vms: Collection[PlannedVm]) -> Iterator[Notice]:
    """The domains that the user did not name."""
    names = defaultdict(list)
    for vm in (vm for vm in vms if vm.makes_way):
        if has_moved(vm):
            names["others-move"].append(vm.name)
        elif vm.request.current and vm.request.current.pins != vm.placement.pins:
            names["other-pools-resized"].append(vm.name)
        else:
            names["other-threads-move"].append(vm.name)
    for code, some in names.items():
        yield Notice(code, f"the plan also {_ALSO[code]}: {name_list(some)}", *some)


def _about_restarts(vms: Collection[PlannedVm], state: HostState) -> Iterator[Notice]:
    """The running guests whose memory is to be on other nodes, and cannot get there live."""
    host, waiting = state.host, defaultdict(list)
    for vm in (vm for vm in vms if vm.request.current and vm.name in state.by_name):
        live = state.by_name[vm.name].live
        if live is None or (obstacle := memory_obstacle(live)) is None:
            continue
        now = live.placement.memory_nodes or host.nodes_of(live.placement.cpus) or host.memory_nodes
        if left := now - (vm.placement.memory_nodes or now):
            waiting[left, obstacle].append(vm.name)
    for (nodes, obstacle), names in waiting.items():
        text = (
            f"the memory of {name_list(names)} leaves {named('node', nodes)} only at a shutdown "
            f"and start, as {obstacle.value}; until then, other VMs cannot have it"
        )
        yield Notice("memory-waits", text, *names)
