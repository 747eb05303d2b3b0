"""The planner's last step: from each VM's cores and memory to a plan, with pins and reasons."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, replace
from functools import partial

from vmplace.arithmetic import ceil_div, grouped
from vmplace.capacity.free import Allocation, FreeResources
from vmplace.capacity.policy import ovs_settings
from vmplace.capacity.stopped import stopped_notice
from vmplace.host.model import Hypervisor, Pages, cpus_of
from vmplace.idset import EMPTY, IdSet
from vmplace.model.diff import Aspect, diff
from vmplace.model.placement import Placement
from vmplace.model.plan import NodeBudget, Plan, PlannedVm, Score
from vmplace.notice import Notice
from vmplace.phrases import count_of, listed, name_list, named
from vmplace.planner.guest.explain import Case, concessions, reasons
from vmplace.planner.guest.far import far_concessions, with_far_memory
from vmplace.planner.guest.headroom import headroom_reasons, out_of_reach, with_headroom
from vmplace.planner.guest.hypervisor import suit_hypervisor
from vmplace.planner.guest.threads import with_scheduling, with_threads
from vmplace.planner.guest.topology import dedicated_guest, shared_guest
from vmplace.planner.guest.unchanged import as_the_guest_sees_it
from vmplace.planner.passes import Arrangement
from vmplace.planner.preferences import bent_rules
from vmplace.planner.request.resolve import ResolvedVm, node_of
from vmplace.planner.shared import CpuPools
from vmplace.planner.solver import cost
from vmplace.planner.stages import Arranged
from vmplace.planner.task import Task
from vmplace.units import format_exact, format_size


def assemble(task: Task, found: Arrangement) -> Plan:
    """The plan for an arrangement in which every VM has an allocation."""
    arranged = Arranged(task, found)
    before, demands, pools = task.free, arranged.demands, CpuPools(found.free)
    by_node = grouped(before.cores, node_of)
    free_cores = {node: Counter(core.l3 for core in cores) for node, cores in by_node.items()}
    case_of = partial(Case, before.host, before.reserve.cpus, free_cores, bool(demands))
    planned = []
    for name, vm in found.vms.items():
        alloc = found.allocations[name]
        placement = with_headroom(vm, _placement(vm, alloc, pools, task.hypervisor), before.host)
        fewest = demands[name].fewest if vm.dedicated else Score()
        case = case_of(vm, alloc, placement, fewest, name in found.stayed)
        request = replace(vm.request, memory_kib=vm.memory_kib or alloc.memory_kib)
        request = replace(request, existing=vm.existing) if vm.existing else request
        kept = _stays(request.current, placement, task.hypervisor)
        why = (*reasons(case), *headroom_reasons(vm, placement))
        planned.append(PlannedVm(request, vm.policy, placement, why, concessions(case), kept))
    at_bound = (
        arranged.cost_of(name) <= demand.bound
        and not any(far_concessions(found.vms[name], found.allocations[name], before.host))
        for name, demand in demands.items()
    )
    pages = _pages(found.free)
    realtime = (found.allocations[vm.name] for vm in planned if vm.request.realtime)
    budgets, policy = _budgets(before, found.free), task.state.policy
    quiet = (before.host.whole_cores(item.cpus) for item in policy.set_aside if item.isolate)
    unused = _unused(found.free, planned) if policy.reserve.unused_cores else EMPTY
    stopped = {domain.name for domain in task.state.stopped_strangers}
    plan = Plan(
        host=before.host,
        hypervisor=task.hypervisor,
        vms=tuple(planned),
        host_cpus=before.reserve.cpus | unused,
        budgets=budgets,
        pages=pages,
        score=_total(cost.touched(found.allocations[name]) for name in demands),
        bound=_total(demand.fewest for demand in demands.values()),
        proven=bool(demands) and task.best_choices and (found.proven or all(at_bound)),
        taken=task.others,
        set_aside=policy.set_aside,
        isolate=cpus_of(core for alloc in realtime for core in alloc.cores).union(*quiet),
        chosen_cpus=task.state.chosen_cpus and before.reserve.cpus,
        ignore_stopped=task.spec.ignore_stopped,
        max_cstate=task.spec.max_cstate,
        notices=(
            *task.notices,
            *_about_others(planned, [at for at in task.others if at.name not in stopped], budgets),
            *_about_stopped(task, planned),
            *_about_choices(task),
            *bent_rules(task, found, planned),
            *_guessed_memory(task),
            *_idle_for_l3(found, planned),
            *_away_from_devices(planned),
            *(text for vm in planned for text in out_of_reach(vm.placement, before)),
            *_spare_huge_pages(before, pages),
        ),
    )
    return suit_hypervisor(plan, task.state)


def _guessed_memory(task: Task) -> Iterator[Notice]:
    if unsized := [vm.name for vm in (*task.vms, *task.max_entries) if task.guesses_memory(vm)]:
        text = f"the memory of {name_list(unsized)} is a guess, 1 GiB for each vCPU; set --memory"
        yield Notice("memory-guessed", text, *unsized)


def _idle_for_l3(found: Arrangement, planned: Sequence[PlannedVm]) -> Iterator[Notice]:
    """The number of cores that `own_l3` leaves without a thread."""
    idle = {
        vm.name: sum(vm.placement.thread_cpus.isdisjoint(core.cpus) for core in alloc.idle_cores)
        for vm in planned
        if (alloc := found.allocations[vm.name]).own_l3
    }
    if idle:
        cores = count_of(sum(idle.values()), "core")
        text = f"own_l3 leaves {cores} idle in the L3 groups of {name_list(idle)}"
        yield Notice("own-l3-idle-cores", text, *idle)


def _unused(free: FreeResources, vms: Sequence[PlannedVm]) -> IdSet:
    """The CPUs of the cores that no VM owns or floats on, and that the kernel does not isolate."""
    closed = free.host.isolated.union(*(vm.placement.cpus for vm in vms))
    return cpus_of(core for core in free.cores if closed.isdisjoint(core.cpus))


def _placement(
    vm: ResolvedVm, alloc: Allocation, pools: CpuPools, hypervisor: Hypervisor
) -> Placement:
    host = pools.free.host
    if vm.dedicated:
        placement = dedicated_guest(vm, alloc, host, hypervisor, partial(pools.beside, vm, alloc))
    else:
        placement = shared_guest(vm, alloc, pools.cpus(vm, alloc), host, hypervisor)
    placement = as_the_guest_sees_it(with_far_memory(vm, alloc, placement, host), vm.request)
    if hypervisor == "xen":
        return replace(placement, disabled=with_scheduling(vm, placement).disabled)
    return with_threads(vm, alloc, with_scheduling(vm, placement), pools.free)


def _stays(current: Placement | None, placement: Placement, hypervisor: Hypervisor) -> bool:
    """Whether threads and memory are where they are now. Xen's XML does not bind memory."""
    unsaid = (Aspect.MEMORY_BINDING,) if hypervisor == "xen" else ()
    return current is not None and not diff(current, placement).without(*unsaid).moves


def _total(scores: Iterable[Score]) -> Score:
    return Score(*map(sum, zip(*map(astuple, scores), strict=True)))


def _pages(free: FreeResources) -> tuple[Pages, ...]:
    """The huge pages that the host needs for the plan and for what is there already."""
    used = free.used + free.spanning_use()
    return tuple(
        Pages(node, page_kib, ceil_div(kib, page_kib))
        for (node, page_kib), kib in sorted(used.items())
        if page_kib and kib > 0
    )


def _budgets(before: FreeResources, after: FreeResources) -> tuple[NodeBudget, ...]:
    taken: Counter[int] = Counter()
    planned: Counter[int] = Counter()
    for (node, _), kib in after.spanning_use().items():
        taken[node] += kib
    for (node, page_kib), kib in after.used.items():
        taken[node] += before.used[node, page_kib]
        planned[node] += kib - before.used[node, page_kib]
    return tuple(
        NodeBudget(n.id, n.memory_kib, before.reserve.memory_kib[n.id], taken[n.id], planned[n.id])
        for n in before.host.nodes
    )


def _about_others(
    vms: Sequence[PlannedVm], others: Sequence[Placement], budgets: Sequence[NodeBudget]
) -> Iterator[Notice]:
    """Notices of what the other domains do that the plan cannot prevent."""
    owned = EMPTY.union(*(vm.placement.dedicated_cpus for vm in vms))
    unpinned = list({p.name: 0 for p in others if p.cpus & owned or not all(p.counted_pins)})
    if owned and unpinned:
        names = listed([f'"{name}"' for name in unpinned])
        text = (
            f"{names} may run on any CPU, those of the dedicated VMs included; "
            "to prevent that, list each in the spec as a domain, with cpus: shared"
        )
        yield Notice("unpinned-neighbours", text, *unpinned)
    for budget in budgets:
        if budget.total_kib is not None and budget.taken_kib > budget.total_kib:
            text = (
                f"other domains ask for {format_size(budget.taken_kib)} on node {budget.node}, "
                f"which has {format_size(budget.total_kib)}"
            )
            yield Notice("node-overcommitted", text)


def _about_stopped(task: Task, planned: Sequence[PlannedVm]) -> Iterator[Notice]:
    """Why new VMs may have less than the running guests would seem to leave."""
    names = {vm.name for vm in planned}
    stopped = [d.name for d in task.state.stopped_strangers if d.name not in names]
    if stopped and any(vm.request.current is None for vm in planned):
        yield stopped_notice(stopped)


def _about_choices(task: Task) -> Iterator[Notice]:
    """The CPUs that the plan chose for the host, and for what is set aside by count."""
    host, kept = task.free.host, task.free.reserve.cpus
    if task.state.chosen_cpus and not any(d.stored.host_cpus for d in task.state.domains):
        text = (
            f"the host's own work goes on {named('CPU', kept)}, which leaves the VMs better cores"
        )
        yield Notice("host-cpus-chosen", text)
    counted = {item.name for item in task.spec.set_aside if item.cores}
    for item in (item for item in task.state.policy.set_aside if item.name in counted):
        settings = " ".join(ovs_settings(host, item, kept))
        where = f"{named('CPU', item.cpus)} of {named('node', host.nodes_of(item.cpus))}"
        text = f'"{item.name}" gets {where}; for OVS-DPDK, set {settings}'
        yield Notice("set-aside-chosen", text, item.name)


def _away_from_devices(planned: Sequence[PlannedVm]) -> Iterator[Notice]:
    concessions = ((vm.name, concession) for vm in planned for concession in vm.given_up)
    return (
        Notice("device-remote", f'"{name}": {c.text}', name)
        for name, c in concessions
        if "device-remote-node" in c.rules
    )


def _spare_huge_pages(free: FreeResources, needed: Sequence[Pages]) -> Iterator[Notice]:
    counts = {(pages.node, pages.page_kib): pages.count for pages in needed}
    spare: Counter[int] = Counter()
    for (node, page_kib), total in free.host.pool_pages.items():
        spare[page_kib] += max(total - counts.get((node, page_kib), 0), 0)
    for page_kib, count in sorted((+spare).items()):
        text = (
            f"{count} of the host's {format_exact(page_kib)} pages are not in this plan, and a "
            "later one may use them; list them under set_aside if something else needs them"
        )
        yield Notice("spare-pages", text)
