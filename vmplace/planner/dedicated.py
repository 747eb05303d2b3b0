"""Cores and memory for dedicated VMs: runs the search, then turns its bins into real cores."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, repeat

from vmplace.arithmetic import grouped, split
from vmplace.capacity.flow import BinFlow, Draw
from vmplace.capacity.free import Allocation, FreeResources, NodeAllocation
from vmplace.host.model import Core
from vmplace.idset import EMPTY
from vmplace.model.constraints import Group
from vmplace.planner.budget import Budget
from vmplace.planner.extras import drawn_to_far_nodes, with_all_extras
from vmplace.planner.memory import even_out
from vmplace.planner.packing.nodes import Packing, pack
from vmplace.planner.request.resolve import MIN_CELL_KIB, ResolvedVm, node_of
from vmplace.planner.request.shape import memory_unit
from vmplace.planner.solver.beside import PoolDraws, needs_beside
from vmplace.planner.solver.problem import Problem
from vmplace.planner.solver.search import Solution, Work, search
from vmplace.planner.solver.state import Candidate, core_needs


def allocate(
    free: FreeResources,
    vms: Sequence[ResolvedVm],
    groups: Sequence[Group],
    budget: Budget,
    limit: float | None = None,
    packed: Packing | None = None,
) -> tuple[dict[str, Allocation], Work]:
    """Allocations, taken from `free`, for the VMs that fit.

    `limit` is the most floating vCPUs for each CPU of a mixed VM's pool. `packed` has nodes on
    which the VMs are known to fit, if the caller has packed them with others.
    """
    if not vms:
        return {}, Work(proven=True)
    packing = cache(lambda: packed or pack(free, vms, groups, limit, budget.to_place))
    # Until its memory is sized, a VM counts on the page size that has the most room.
    roomiest = {pages: (free.roomiest(pages),) for pages in {vm.pages for vm in vms}}
    asked = [vm if vm.memory_kib else replace(vm, pages=roomiest[vm.pages]) for vm in vms]
    # Smaller pages let memory be cut finer, and may have a pool of their own.
    has_finer = any(len(vm.pages) > 1 for vm in vms)
    pools = {page for (_, page), kib in free.idle.items() if kib > 0}
    # Without idle pools, whatever fits on large pages also fits on small ones.
    only_better = has_finer and not pools
    first = budget._replace(to_place=budget.to_place * budget.to_improve) if only_better else budget
    found, work = _search(free.copy(), asked, groups, first, limit, packing)
    if len(found) < len(vms) and has_finer and not packing().proven:
        asked = [replace(vm, pages=vm.pages[-1:]) for vm in vms]
        finer, more = _search(free.copy(), asked, groups, budget, limit, packing)
        covered = work.proven or (only_better and len(finer) < len(vms))
        proven = covered and more.proven and len(pools) <= 1
        found, work = max(found, finer, key=len), Work(proven, work.steps + more.steps)
    found = with_all_extras(vms, found, free)
    if any(vm.extras for vm in vms):  # the search did not weigh every place for those
        work = work._replace(proven=False)
    for name, alloc in found.items():
        free.take(name, alloc)
    for vm in (vm for vm in vms if vm.name in found and vm.memory_kib):
        found[vm.name] = even_out(vm, found[vm.name], free)
    return found, work


def _search(
    free: FreeResources,
    vms: Sequence[ResolvedVm],
    groups: Sequence[Group],
    budget: Budget,
    limit: float | None,
    packing: Callable[[], Packing],
) -> tuple[dict[str, Allocation], Work]:
    named = {vm.name: _take_named_memory(vm, free) for vm in vms if vm.memory_nodes}
    vms = drawn_to_far_nodes([vm for vm in vms if named.get(vm.name, True)], free)
    problem = Problem(free, vms, groups, limit)
    solution, work = search(problem, budget, packing)
    solution = _in_host_order(problem, solution)
    pools = PoolDraws(problem, BinFlow(problem.sizes))
    counts, helper_bins = _divide_cores(problem, solution.candidates, pools)
    for_pools = {pool: _pick_for_pool(problem, draw) for pool, draw in pools.draws.items()}
    found = {}
    # Existing VMs pick their cores first, and then real-time ones, which prefer isolated cores.
    for i in sorted(
        counts, key=lambda i: (not vms[i].request.current, not vms[i].request.realtime)
    ):
        vm, at = vms[i], solution.candidates[i].zone_set
        cores = grouped(_pick(problem, vm, counts[i]), node_of)
        sizes = solution.memory.get(i) or [m.memory_kib for m in at.minimums]
        nodes = zip((m.node for m in at.minimums), sizes, strict=True)
        parts = tuple(NodeAllocation(node, tuple(cores.get(node, ())), kib) for node, kib in nodes)
        memory = named.get(vm.name) or Allocation((), at.page_kib)
        helpers = _pick_helpers(problem, vm, helper_bins.get(i, ()), chain(*cores.values()))
        found[vm.name] = Allocation(
            parts + memory.parts,
            memory.page_kib,
            emulator_core=helpers[-1] if vm.emulator_cores else None,
            iothread_cores=tuple(helpers[: vm.iothread_cores]),
        )
        if vm.own_l3:
            l3 = {problem.l3[b] for some in solution.candidates[i].bins for b in some}
            found[vm.name] = found[vm.name].with_own_l3(l3, free)
        elif used := pools.pools_of(vm, at.zones):
            held = (core for pool in used for core in for_pools.get(pool, ()))
            found[vm.name] = found[vm.name].with_pool([pool.node for pool in used], held, vm.load)
    return found, work


def _take_named_memory(vm: ResolvedVm, free: FreeResources) -> Allocation | None:
    """Take the memory of a VM that names the nodes for it, if they have it."""
    nodes, interleaved = sorted(vm.memory_nodes), vm.request.memory_mode == "interleave"
    for page in vm.pages:
        memory_kib = vm.near_kib if vm.memory_kib else len(nodes) * max(page, MIN_CELL_KIB)
        unit = memory_unit(page, memory_kib)
        if interleaved and memory_kib % (unit * len(nodes)) and page != vm.pages[-1]:
            continue
        weights = [1 if interleaved else free.room(node, page) // unit + 1 for node in nodes]
        sizes = dict(zip(nodes, split(memory_kib, weights, unit), strict=True))
        if free.has_memory(sizes, page):
            for node, kib in sizes.items():
                free.charge(node, page, kib)
            return Allocation(tuple(NodeAllocation(n, (), kib) for n, kib in sizes.items()), page)
    return None


def _in_host_order(problem: Problem, solution: Solution) -> Solution:
    """Swap the places of equal VMs, so that vm1 comes before vm2 on the host."""
    at, memory, cost = solution
    swaps: list[tuple[int, int]] = []
    for equals in grouped(range(len(problem.demands)), problem.demands.__getitem__).values():
        placed = sorted((at[i].zone_set.zones, at[i].bins, i) for i in equals if i in at)
        swaps += zip(equals, (i for *_, i in placed), strict=False)
    memory = {i: memory[j] for i, j in swaps if j in memory}
    return Solution({i: at[j] for i, j in sorted(swaps)}, memory, cost)


def _divide_cores(
    problem: Problem, candidates: Mapping[int, Candidate], pools: PoolDraws
) -> tuple[dict[int, Counter[int]], dict[int, list[int]]]:
    """Each VM's number of cores in each bin, and the bin of each of its helpers' cores.

    The search chose bins but not numbers. They are made as even as the other VMs allow: first
    between nodes, then between L3 groups.
    """
    flow = pools.flow
    draws, helpers, by_node = {}, {}, {}
    for i, candidate in candidates.items():
        vm, at = problem.demands[i].vm, candidate.zone_set
        draws[i] = [_take(flow, amount, bins) for amount, bins, _ in core_needs(candidate)]
        needs = needs_beside(problem, vm, at.variant, candidate.bins)
        beside = [_take(flow, amount, bins) for amount, bins, _ in needs]
        if vm.helper_cores:
            helpers[i] = beside[:1], needs[0][1]
    with_pools = [
        i for i, at in candidates.items() if pools.add(problem.demands[i].vm, at.zone_set.zones)
    ]
    for i, (own, bins) in helpers.items():
        if (vm := problem.demands[i].vm).iothread_cores:
            flow.give_back(own.pop())
            own += _near_controllers(problem, flow, vm, bins)
    for i, candidate in candidates.items():
        places = candidate.bins_by_node()
        if len(draws[i]) > len(places):
            draws[i] = _level(flow, draws[i], places)
        by_node[i] = [(d.amounts().total(), bins) for d, bins in zip(draws[i], places, strict=True)]
    for i in (i for i in candidates if any(len(bins) > 1 for _, bins in by_node[i])):
        flow.give_back(*draws[i])
        retaken = [(_take(flow, size, bins), bins) for size, bins in by_node[i]]
        draws[i] = [d for draw, bins in retaken for d in _level(flow, [draw], [[b] for b in bins])]
    for i, (own, bins) in helpers.items():
        if problem.demands[i].vm.emulator_cores:
            own[-1] = _off_isolated(problem, flow, own[-1], bins, chain(*candidates[i].bins))
    counts: dict[int, Counter[int]] = {i: Counter() for i in with_pools}
    for i in with_pools:
        for draw in draws[i]:
            counts[i].update(draw.amounts())
    return counts, {i: [min(+draw.amounts()) for draw in own] for i, (own, _) in helpers.items()}


def _near_controllers(
    problem: Problem, flow: BinFlow, vm: ResolvedVm, bins: Sequence[int]
) -> list[Draw]:
    """A core for each I/O thread, on its controller's node if one is left; then the emulator's."""
    near = [
        flow.take(1, [b for b in bins if problem.zones[problem.zone_of[b]].node == node])
        for node in (*vm.iothread_nodes, *[None] * vm.emulator_cores)
    ]
    return [draw or _take(flow, 1, bins) for draw in near]


def _off_isolated(
    problem: Problem, flow: BinFlow, draw: Draw, bins: Sequence[int], vcpu_bins: Iterable[int]
) -> Draw:
    """The emulator's core from a bin that is not all isolated, unless the vCPUs' bins all are."""
    ordinary = [b for b in bins if not all(map(problem.is_quiet, problem.bins[b]))]
    if min(+draw.amounts()) in ordinary or set(ordinary).isdisjoint(vcpu_bins):
        return draw
    flow.give_back(draw)
    return flow.take(1, ordinary) or _take(flow, 1, bins)


def _take(flow: BinFlow, amount: int, bins: Sequence[int]) -> Draw:
    draw = flow.take(amount, bins)
    assert draw is not None, "the search found room for these cores"
    return draw


def _level(flow: BinFlow, draws: list[Draw], places: Sequence[Sequence[int]]) -> list[Draw]:
    """The same number of cores as one draw on each place (some bins), as evenly as will go."""
    cores = sum(draw.amounts().total() for draw in draws)
    flow.give_back(*draws)
    sizes, with_room = [0] * len(places), list(range(len(places)))
    singles: list[Draw] = []
    while len(singles) < cores:
        i = min(with_room, key=sizes.__getitem__)
        if single := flow.take(1, places[i]):
            singles.append(single)
            sizes[i] += 1
        else:
            with_room.remove(i)
    flow.give_back(*singles)
    return [_take(flow, size, bins) for size, bins in zip(sizes, places, strict=True)]


def _pick_for_pool(problem: Problem, draw: Draw) -> list[Core]:
    """Take the cores of a pool's draw out of the bins: the last that no existing VM is on."""
    now = (demand.vm.request.current for demand in problem.demands)
    avoided = EMPTY.union(*(at.dedicated_cpus for at in now if at))
    cores: list[Core] = []
    for b, count in (+draw.amounts()).items():
        problem.bins[b].sort(key=lambda core: avoided.isdisjoint(core.cpus))
        cores += (problem.bins[b].pop() for _ in range(count))
    return cores


def _pick(problem: Problem, vm: ResolvedVm, counts: Mapping[int, int]) -> list[Core]:
    """Take cores out of the bins: those it has now, then isolated ones, and the boot CPU last."""
    isolated = problem.quiet
    now = vm.request.current
    own = now.dedicated_cpus or now.cpus if now else EMPTY
    cores = []
    for b, count in counts.items():
        problem.bins[b].sort(
            key=lambda c: (
                own.isdisjoint(c.cpus),
                not isolated.issuperset(c.cpus),
                0 in c.cpus,
                c.cpus,
            )
        )
        cores += problem.bins[b][:count]
        del problem.bins[b][:count]
    return sorted(cores, key=lambda core: (core.socket, core.l3_group, core.cpus))


def _pick_helpers(
    problem: Problem, vm: ResolvedVm, bins: Sequence[int], vcpu_cores: Iterable[Core]
) -> list[Core]:
    """Take a core out of each of these bins: the one that an I/O thread has now, else the last.

    Helpers prefer isolated cores if the VM's vCPUs are on such cores. Otherwise they avoid them,
    as those cores were evidently isolated for something else.
    """
    now = vm.request.current.iothreads if vm.request.current and vm.iothread_cores else {}
    pins = [now[thread] for thread in sorted(now)]
    wanted, cores = any(map(problem.is_quiet, vcpu_cores)), []
    for b, pin in zip(bins, chain(pins, repeat(EMPTY)), strict=False):
        own = (core for core in problem.bins[b] if pin.intersection(core.cpus))
        alike = (core for core in reversed(problem.bins[b]) if problem.is_quiet(core) == wanted)
        cores.append(next(chain(own, alike), problem.bins[b][-1]))
        problem.bins[b].remove(cores[-1])
    return cores
