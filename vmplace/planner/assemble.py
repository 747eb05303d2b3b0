"""An arrangement of seats into a plan."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vmplace.arithmetic import ceil_div
from vmplace.capacity.free import Allocation, FreeResources
from vmplace.capacity.memory import memory_use
from vmplace.host.model import Hypervisor, Pages
from vmplace.idset import EMPTY, IdSet
from vmplace.model.diff import Aspect, diff
from vmplace.model.placement import Placement
from vmplace.model.plan import NodeBudget, Plan, PlannedVm, Score
from vmplace.phrases import count_of
from vmplace.planner.guest.explain import Case, concessions, reasons
from vmplace.planner.guest.hypervisor import suit_hypervisor
from vmplace.planner.guest.threads import with_scheduling, with_threads
from vmplace.planner.guest.topology import dedicated_guest, shared_guest
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.request.shape import fixed_cells
from vmplace.planner.shared import CpuPools
from vmplace.planner.solver.problem import l3_of
from vmplace.planner.stages import Arrangement, demands_of, price
from vmplace.planner.task import Task
from vmplace.units import format_exact, format_size


def assemble(task: Task, found: Arrangement) -> Plan:
    """The plan for an arrangement in which every VM has a seat."""
    before, host, hypervisor = task.free, task.free.host, task.hypervisor
    demands = demands_of(found, before)
    pools = CpuPools(found.free, (), None)
    free_cores: dict[int | None, Counter[int | None]] = defaultdict(Counter)
    for core in before.cores:
        free_cores[core.node][core.l3] += 1
    planned = []
    for name, vm in found.vms.items():
        allocation = found.allocations[name]
        placement = _placement(vm, allocation, pools, hypervisor)
        fewest = demands[name].fewest if vm.dedicated else Score()
        stayed, host_cpus = name in found.stayed, before.reserve.cpus
        case = Case(
            host, host_cpus, vm, allocation, placement, fewest, free_cores, bool(demands), stayed
        )
        request = replace(vm.request, memory_kib=allocation.memory_kib)
        kept = _stays(request.current, placement, hypervisor)
        planned.append(
            PlannedVm(request, vm.policy, placement, reasons(case), concessions(case), kept)
        )
    allocations = [found.allocations[name] for name in demands]
    at_bound = (
        price(found.vms[n], found.allocations[n], d, before) <= d.bound for n, d in demands.items()
    )
    pages = _pages(found, planned)
    realtime = (found.allocations[vm.name] for vm in planned if vm.request.realtime)
    budgets, policy = _budgets(before, found.free), task.state.policy
    unused = _unused(found.free, planned) if policy.reserve.unused_cores else EMPTY
    plan = Plan(
        host=host,
        hypervisor=hypervisor,
        vms=tuple(planned),
        host_cpus=before.reserve.cpus | unused,
        budgets=budgets,
        pages=pages,
        score=_total([_touched(allocation) for allocation in allocations]),
        bound=_total([demand.fewest for demand in demands.values()]),
        proven=bool(demands) and (found.proven or all(at_bound)),
        taken=task.others,
        set_aside=policy.set_aside,
        isolate=frozenset(cpu for alloc in realtime for core in alloc.cores for cpu in core.cpus),
        max_cstate=task.spec.max_cstate,
        notices=(
            *task.notices,
            *_about_others(planned, task.others, budgets),
            *_widened(planned),
            *_larger_pools(before, pages),
        ),
    )
    return suit_hypervisor(plan, task.state)


def _unused(free: FreeResources, vms: Sequence[PlannedVm]) -> IdSet:
    """The CPUs of the cores that no VM owns or floats on, and that the kernel does not isolate."""
    closed = free.host.isolated.union(*(vm.placement.cpus for vm in vms))
    return EMPTY.union(*(core.cpus for core in free.cores if closed.isdisjoint(core.cpus)))


def _placement(
    vm: ResolvedVm, allocation: Allocation, pools: CpuPools, hypervisor: Hypervisor
) -> Placement:
    host = pools.free.host
    if vm.dedicated:
        placement = dedicated_guest(vm, allocation, host, hypervisor)
    else:
        placement = shared_guest(vm, allocation, pools.cpus(vm, allocation), host, hypervisor)
    if hypervisor == "xen":
        return replace(placement, disabled=with_scheduling(vm, placement).disabled)
    return with_threads(
        vm, allocation, with_scheduling(vm, placement), host, pools.free.reserve.cpus
    )


def _stays(current: Placement | None, placement: Placement, hypervisor: Hypervisor) -> bool:
    """Whether threads and memory are where they are now. Xen's XML does not bind memory."""
    unsaid = (Aspect.MEMORY_BINDING,) if hypervisor == "xen" else ()
    return current is not None and not diff(current, placement).without(*unsaid).moves


def _touched(allocation: Allocation) -> Score:
    cores = allocation.cores
    return Score(len({c.socket for c in cores}), len(allocation.nodes), len(set(map(l3_of, cores))))


def _total(scores: Sequence[Score]) -> Score:
    return Score(
        sum(score.sockets for score in scores),
        sum(score.nodes for score in scores),
        sum(score.l3_groups for score in scores),
    )


def _pages(found: Arrangement, planned: Sequence[PlannedVm]) -> tuple[Pages, ...]:
    used = found.free.used + found.free.spanning_use()
    for vm in planned:
        if fixed_cells(found.vms[vm.name]) and not found.allocations[vm.name].page_kib:
            used.update(memory_use(found.free.host, vm.placement))  # a page size for each cell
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
) -> Iterator[str]:
    """Notices of what the other domains do that the plan cannot prevent."""
    owned = EMPTY.union(*(vm.placement.dedicated_cpus for vm in vms))
    unpinned = list(
        dict.fromkeys(p.name for p in others if any(not pin or pin & owned for pin in set(p.pins)))
    )
    if owned and unpinned:
        more = f" and {count_of(len(unpinned) - 1, 'other domain')}" if unpinned[1:] else ""
        yield (
            f'"{unpinned[0]}"{more} may run on any CPU, those of the dedicated VMs included; '
            "to prevent that, list each in the spec as a domain, with cpus: shared"
        )
    for budget in budgets:
        if budget.total_kib is not None and budget.taken_kib > budget.total_kib:
            yield (
                f"other domains ask for {format_size(budget.taken_kib)} on node {budget.node}, "
                f"which has {format_size(budget.total_kib)}"
            )


def _widened(planned: Sequence[PlannedVm]) -> Iterator[str]:
    for vm in planned:
        yield from (
            f'"{vm.name}": {c.text}' for c in vm.given_up if "device-remote-node" in c.rules
        )


def _larger_pools(free: FreeResources, needed: Sequence[Pages]) -> Iterator[str]:
    counts = {(pages.node, pages.page_kib): pages.count for pages in needed}
    spare: Counter[int] = Counter()
    for node in free.host.nodes:
        for pool in node.pools:
            spare[pool.page_kib] += max(pool.total - counts.get((node.id, pool.page_kib), 0), 0)
    for page_kib, count in sorted((+spare).items()):
        yield (
            f"{count} of the host's {format_exact(page_kib)} pages are not in this plan or its "
            "kernel command line; list them under set_aside if something else needs them"
        )
