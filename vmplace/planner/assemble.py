"""An arrangement of seats into a plan."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vmplace.arithmetic import ceil_div
from vmplace.capacity.free import Allocation, FreeResources
from vmplace.capacity.taken import memory_use
from vmplace.host.model import Hypervisor, Pages
from vmplace.idset import EMPTY
from vmplace.model.placement import Placement
from vmplace.model.plan import NodeBudget, Plan, PlannedVm, Score
from vmplace.phrases import count_of
from vmplace.planner.guest.explain import Case, concessions, reasons
from vmplace.planner.guest.threads import with_scheduling, with_threads
from vmplace.planner.guest.topology import dedicated_guest, shared_guest
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.request.shape import fixed
from vmplace.planner.shared import CpuPools
from vmplace.planner.solver.problem import l3_of
from vmplace.planner.stages import Arrangement, Task, demands_of, price
from vmplace.units import format_exact, format_size


def assemble(task: Task, found: Arrangement, hypervisor: Hypervisor) -> Plan:
    """The plan for an arrangement in which every VM has a seat."""
    before, host = task.stock, task.stock.host
    demands = demands_of(found, before)
    pools = CpuPools(found.stock, (), None)
    free: dict[int | None, Counter[int | None]] = defaultdict(Counter)
    for core in before.cores:
        free[core.node][core.l3] += 1
    vms = []
    for name, want in found.wants.items():
        seat = found.seats[name]
        placement = _placement(want, seat, pools, hypervisor)
        fewest = demands[name].fewest if want.dedicated else Score()
        stayed, share = name in found.stayed, before.share.cpus
        case = Case(host, share, want, seat, placement, fewest, free, bool(demands), stayed)
        request = replace(want.request, memory_kib=seat.memory_kib)
        kept = _same(placement, request.current)
        vms.append(
            PlannedVm(request, want.policy, placement, reasons(case), concessions(case), kept)
        )
    seats = [found.seats[name] for name in demands]
    at_bound = (
        price(found.wants[n], found.seats[n], d, before) <= d.bound for n, d in demands.items()
    )
    pages = _pages(found, vms)
    return Plan(
        host=host,
        hypervisor=hypervisor,
        vms=tuple(vms),
        host_cpus=before.share.cpus,
        budgets=_budgets(before, found.stock),
        pages=pages,
        score=_total([_touched(seat) for seat in seats]),
        bound=_total([demand.fewest for demand in demands.values()]),
        proven=bool(demands) and (found.proven or all(at_bound)),
        notices=(*_widened(vms), *_larger_pools(before, pages)),
    )


def _placement(
    want: ResolvedVm, seat: Allocation, pools: CpuPools, hypervisor: Hypervisor
) -> Placement:
    host = pools.stock.host
    if want.dedicated:
        placement = dedicated_guest(want, seat, host, hypervisor)
    else:
        placement = shared_guest(want, seat, pools.cpus(want, seat), host, hypervisor)
    if hypervisor == "xen":
        return replace(placement, disabled=with_scheduling(want, placement).disabled)
    return with_threads(want, seat, with_scheduling(want, placement), host, pools.stock.share.cpus)


def _same(placement: Placement, current: Placement | None) -> bool:
    """Whether threads and memory are where they are now. Xen's XML does not bind memory."""

    def where(p: Placement) -> object:
        cells = [
            (c.vcpus, c.memory_kib, c.page_kib, c.nodes if p.emulator else None) for c in p.cells
        ]
        return p.pins, p.emulator, dict(p.iothreads), p.topology, cells

    return current is not None and where(placement) == where(current)


def _touched(seat: Allocation) -> Score:
    cores = seat.cores
    return Score(len({c.socket for c in cores}), len(seat.nodes), len(set(map(l3_of, cores))))


def _total(scores: Sequence[Score]) -> Score:
    return Score(
        sum(score.sockets for score in scores),
        sum(score.nodes for score in scores),
        sum(score.l3_groups for score in scores),
    )


def _pages(found: Arrangement, vms: Sequence[PlannedVm]) -> tuple[Pages, ...]:
    used = Counter(found.stock.used)
    for vm in vms:
        if fixed(found.wants[vm.name]) and not found.seats[vm.name].page_kib:
            used.update(memory_use(found.stock.host, vm.placement))  # a page size for each cell
    return tuple(
        Pages(node, page_kib, ceil_div(kib, page_kib))
        for (node, page_kib), kib in sorted(used.items())
        if page_kib and kib > 0
    )


def _budgets(before: FreeResources, after: FreeResources) -> tuple[NodeBudget, ...]:
    taken: Counter[int] = Counter()
    planned: Counter[int] = Counter()
    for (node, page_kib), kib in after.used.items():
        taken[node] += before.used[node, page_kib]
        planned[node] += kib - before.used[node, page_kib]
    return tuple(
        NodeBudget(n.id, n.memory_kib, before.share.memory_kib[n.id], taken[n.id], planned[n.id])
        for n in before.host.nodes
    )


def about_others(plan: Plan, others: Sequence[Placement]) -> Iterator[str]:
    """Notices of what the other domains do that the plan cannot prevent."""
    owned = EMPTY.union(*(vm.placement.dedicated_cpus for vm in plan.vms))
    loose = list(
        dict.fromkeys(p.name for p in others if any(not pin or pin & owned for pin in set(p.pins)))
    )
    if owned and loose:
        more = f" and {count_of(len(loose) - 1, 'other domain')}" if loose[1:] else ""
        yield (
            f'"{loose[0]}"{more} may run on any CPU, those of the dedicated VMs included; '
            "to prevent that, list each in the spec as a domain, with cpus: shared"
        )
    for budget in plan.budgets:
        if budget.total_kib is not None and budget.taken_kib > budget.total_kib:
            yield (
                f"other domains ask for {format_size(budget.taken_kib)} on node {budget.node}, "
                f"which has {format_size(budget.total_kib)}"
            )


def _widened(vms: Sequence[PlannedVm]) -> Iterator[str]:
    for vm in vms:
        yield from (
            f'"{vm.name}": {c.text}' for c in vm.given_up if "device-remote-node" in c.rules
        )


def _larger_pools(stock: FreeResources, needed: Sequence[Pages]) -> Iterator[str]:
    counts = {(pages.node, pages.page_kib): pages.count for pages in needed}
    spare: Counter[int] = Counter()
    for node in stock.host.nodes:
        for pool in node.pools:
            spare[pool.page_kib] += max(pool.total - counts.get((node.id, pool.page_kib), 0), 0)
    for page_kib, count in sorted((+spare).items()):
        yield (
            f"{count} of the host's {format_exact(page_kib)} pages are not in this plan or its "
            "kernel command line; list them under set_aside if something else needs them"
        )
