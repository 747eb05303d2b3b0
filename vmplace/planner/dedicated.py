"""Dedicated VMs into seats: runs the search, then turns its counts into cores and memory."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vmplace.arithmetic import split
from vmplace.capacity.flow import BinFlow, Draw
from vmplace.capacity.free import Allocation, FreeResources, NodeAllocation
from vmplace.host.model import Core
from vmplace.model.request import Group
from vmplace.planner.memory import even_out
from vmplace.planner.request.resolve import MIN_CELL_KIB, ResolvedVm
from vmplace.planner.solver.problem import Demand, Problem
from vmplace.planner.solver.search import Result, search
from vmplace.planner.solver.state import Candidate, core_needs, memory_unit


@dataclass(frozen=True)
class Allocated:
    """Seats by VM name, and whether the search proved that no seating is better."""

    allocations: Mapping[str, Allocation]
    proven: bool


def allocate(
    free: FreeResources, vms: Sequence[ResolvedVm], groups: Sequence[Group], trial: bool = False
) -> Allocated:
    """Seat as many of the VMs as possible, and take their seats from the stock.

    A `trial` asks only whether all of them fit, and spends little on that.
    """
    if not vms:
        return Allocated({}, proven=True)
    allocated = _search(free, _with_provisional_pages(vms, free), groups, trial)
    if len(allocated.allocations) < len(vms) and any(len(vm.pages) > 1 for vm in vms):
        # Smaller pages let memory be cut finer, and may have a pool of their own.
        fine = _search(free, [replace(vm, pages=vm.pages[-1:]) for vm in vms], groups, trial)
        several_pools = len({page for (_, page), kib in free.idle.items() if kib > 0}) > 1
        proven = fine.proven and allocated.proven and not several_pools
        allocated = Allocated(max(allocated.allocations, fine.allocations, key=len), proven)
    allocations = dict(allocated.allocations)
    for name, allocation in allocations.items():
        free.take(name, allocation)
    for vm in (vm for vm in vms if vm.name in allocations and vm.memory_kib):
        allocations[vm.name] = even_out(vm, allocations[vm.name], free)
    return Allocated(allocations, allocated.proven)


def _with_provisional_pages(vms: Sequence[ResolvedVm], free: FreeResources) -> list[ResolvedVm]:
    """Until its size is known, a VM counts on the page size that has the most room."""
    page = {pages: free.roomiest(pages) for pages in {vm.pages for vm in vms}}
    return [vm if vm.memory_kib else replace(vm, pages=(page[vm.pages],)) for vm in vms]


def _search(
    free: FreeResources, vms: Sequence[ResolvedVm], groups: Sequence[Group], trial: bool
) -> Allocated:
    free = free.copy()
    elsewhere = {vm.name: _elsewhere(vm, free) for vm in vms if vm.memory_nodes}
    vms = [vm for vm in vms if elsewhere.get(vm.name, True)]
    problem = Problem(free, vms, groups)
    result = _in_host_order(problem, search(problem, 0.1 if trial else 1, any_fit=trial))
    counts = _divide_cores(problem, result.candidates)
    allocations = {}
    # Those with a claim on particular cores choose first.
    for i in sorted(
        counts, key=lambda i: (not vms[i].request.current, not vms[i].request.realtime, i)
    ):
        vm, zone_set = vms[i], result.candidates[i].zone_set
        cores = _pick(problem, vm, counts[i][0])
        parts = tuple(
            NodeAllocation(
                minimum.node, tuple(core for core in cores if core.node == minimum.node), kib
            )
            for minimum, kib in zip(zone_set.minimums, result.memory[i], strict=True)
        )
        away = elsewhere.get(vm.name) or Allocation((), zone_set.page_kib)
        emulator_core = next((problem.bins[b].pop() for b in counts[i][1]), None)
        allocations[vm.name] = Allocation(parts + away.parts, away.page_kib, emulator_core)
    return Allocated(allocations, result.proven)


def _elsewhere(vm: ResolvedVm, free: FreeResources) -> Allocation | None:
    """Take the memory of a VM that names its memory nodes, if they have it."""
    nodes = sorted(vm.memory_nodes)
    for page in vm.pages:
        memory_kib = vm.memory_kib or len(nodes) * max(page, MIN_CELL_KIB)
        unit = memory_unit(page, memory_kib)
        if vm.request.memory_mode != "interleave":
            weights = [free.room(node, page) // unit + 1 for node in nodes]
        elif memory_kib % (unit * len(nodes)) and page != vm.pages[-1]:
            continue
        else:
            weights = [1] * len(nodes)
        sizes = dict(zip(nodes, split(memory_kib, weights, unit), strict=True))
        if free.has_memory(sizes, page):
            for node, kib in sizes.items():
                free.charge(node, page, kib)
            return Allocation(
                tuple(NodeAllocation(node, (), kib) for node, kib in sizes.items()), page
            )
    return None


def _in_host_order(problem: Problem, result: Result) -> Result:
    """Deal the places of equal VMs out again, so that their names follow the host's order."""
    equals: dict[Demand, list[int]] = defaultdict(list)
    for i, demand in enumerate(problem.demands):
        equals[demand].append(i)
    heirs: dict[int, int] = {}
    for indexes in equals.values():
        placed = (i for i in indexes if i in result.candidates)
        order = sorted(
            placed, key=lambda i: (result.candidates[i].zone_set.zones, result.candidates[i].bins)
        )
        heirs.update(zip(indexes, order, strict=False))
    return replace(
        result,
        candidates={heir: result.candidates[i] for heir, i in sorted(heirs.items())},
        memory={heir: result.memory[i] for heir, i in heirs.items()},
    )


def _divide_cores(
    problem: Problem, candidates: Mapping[int, Candidate]
) -> dict[int, tuple[dict[int, int], list[int]]]:
    """For each VM, its cores in each bin, and the bin of its emulator's core if it has one.

    The search left these numbers open. They are made as even as the other VMs allow: first
    between nodes, then between L3 groups.
    """
    flow = BinFlow([len(cores) for cores in problem.bins])
    draws: dict[int, list[Draw]] = {}
    emulator_draws: dict[int, list[Draw]] = {}
    for i, candidate in candidates.items():
        demand = problem.demands[i]
        drawn = [_sure(flow, amount, bins) for amount, bins, _ in core_needs(demand, candidate)]
        emulator_draws[i] = [drawn.pop()] if demand.emulator_cores else []
        draws[i] = drawn
    per_node = {}
    for i, candidate in candidates.items():
        places = [candidate.bins_of(minimum) for minimum in candidate.zone_set.minimums]
        sizes = [minimum.cores for minimum in candidate.zone_set.minimums]
        if len(draws[i]) > len(places):
            draws[i], sizes = _level(flow, draws[i], places, candidate.zone_set.variant.cores)
        per_node[i] = list(zip(sizes, places, strict=True))
    counts = {}
    for i in candidates:
        if any(len(bins) > 1 for _, bins in per_node[i]):
            for draw in draws[i]:
                flow.give_back(draw)
            draws[i] = [_sure(flow, size, bins) for size, bins in per_node[i]]
            for n, (size, bins) in enumerate(per_node[i]):
                draws[i] += _level(flow, [draws[i][n]], [(b,) for b in bins], size)[0]
            del draws[i][: len(per_node[i])]
    for i in candidates:
        amounts: dict[int, int] = defaultdict(int)
        for draw in draws[i]:
            for place in {*draw.fixed, *draw.flexible}:
                amounts[place] += draw.amount(place)
        spare = [
            b for draw in emulator_draws[i] for b in {*draw.fixed, *draw.flexible} if draw.amount(b)
        ]
        counts[i] = amounts, spare
    return counts


def _sure(flow: BinFlow, amount: int, bins: Sequence[int]) -> Draw:
    draw = flow.take(amount, bins)
    assert draw is not None, "the search found room for these cores"
    return draw


def _level(
    flow: BinFlow, draws: list[Draw], places: Sequence[Sequence[int]], cores: int
) -> tuple[list[Draw], list[int]]:
    """Draw the same cores again, one by one, each from the place that has given the fewest."""
    for draw in draws:
        flow.give_back(draw)
    sizes, unfilled = [0] * len(places), list(range(len(places)))
    singles: list[Draw] = []
    while len(singles) < cores:
        n = min(unfilled, key=sizes.__getitem__)
        if single := flow.take(1, places[n]):
            singles.append(single)
            sizes[n] += 1
        else:
            unfilled.remove(n)
    for draw in singles:
        flow.give_back(draw)
    return [_sure(flow, size, bins) for size, bins in zip(sizes, places, strict=True)], sizes


def _pick(problem: Problem, vm: ResolvedVm, counts: Mapping[int, int]) -> list[Core]:
    """Take cores out of the bins: those it has now, then isolated ones, and the boot CPU last."""
    isolated, current = problem.host.isolated, vm.request.current
    own = current.cpus if current else frozenset()
    cores = []
    for place, count in counts.items():
        bin_cores = problem.bins[place]
        bin_cores.sort(
            key=lambda c: (own.isdisjoint(c.cpus), isolated.isdisjoint(c.cpus), 0 in c.cpus, c.cpus)
        )
        cores += [
            (bin_cores[0].socket, problem.l3[place], core.cpus, core) for core in bin_cores[:count]
        ]
        del bin_cores[:count]
    return [core for *_, core in sorted(cores, key=lambda entry: entry[:3])]
