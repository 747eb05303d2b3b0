"""Dedicated VMs into seats: runs the search, then turns its counts into cores and memory."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vmplace.arithmetic import split
from vmplace.capacity.free import Allocation, FreeResources, NodeAllocation
from vmplace.host.model import Core
from vmplace.model.request import Group
from vmplace.planner.memory import even_out
from vmplace.planner.request.resolve import LEAST_KIB, ResolvedVm
from vmplace.planner.solver.flow import BinFlow, Draw
from vmplace.planner.solver.problem import Demand, Problem
from vmplace.planner.solver.search import Result, search
from vmplace.planner.solver.state import Option, core_needs, granule


@dataclass(frozen=True)
class Seating:
    """Seats by VM name, and whether the search proved that no seating is better."""

    seats: Mapping[str, Allocation]
    proven: bool


def seat_all(
    stock: FreeResources, wants: Sequence[ResolvedVm], groups: Sequence[Group], trial: bool = False
) -> Seating:
    """Seat as many of the VMs as possible, and take their seats from the stock.

    A `trial` asks only whether all of them fit, and spends little on that.
    """
    if not wants:
        return Seating({}, proven=True)
    seating = _search(stock, _while_open(wants, stock), groups, trial)
    if len(seating.seats) < len(wants) and any(len(want.pages) > 1 for want in wants):
        # Smaller pages let memory be cut finer, and may have a pool of their own.
        fine = _search(stock, [replace(w, pages=w.pages[-1:]) for w in wants], groups, trial)
        several_pools = len({page for (_, page), kib in stock.idle.items() if kib > 0}) > 1
        proven = fine.proven and seating.proven and not several_pools
        seating = Seating(max(seating.seats, fine.seats, key=len), proven)
    seats = dict(seating.seats)
    for name, seat in seats.items():
        stock.take(name, seat)
    for want in (want for want in wants if want.name in seats and want.memory_kib):
        seats[want.name] = even_out(want, seats[want.name], stock)
    return Seating(seats, seating.proven)


def _while_open(wants: Sequence[ResolvedVm], stock: FreeResources) -> list[ResolvedVm]:
    """Until its size is known, a VM counts on the page size that has the most room."""
    page = {pages: stock.roomiest(pages) for pages in {want.pages for want in wants}}
    return [want if want.memory_kib else replace(want, pages=(page[want.pages],)) for want in wants]


def _search(
    stock: FreeResources, wants: Sequence[ResolvedVm], groups: Sequence[Group], trial: bool
) -> Seating:
    stock = stock.copy()
    elsewhere = {want.name: _elsewhere(want, stock) for want in wants if want.memory_nodes}
    wants = [want for want in wants if elsewhere.get(want.name, True)]
    problem = Problem(stock, wants, groups)
    result = _in_host_order(problem, search(problem, 0.1 if trial else 1, any_fit=trial))
    counts = _divide_cores(problem, result.options)
    seats = {}
    # Those with a claim on particular cores choose first.
    for vm in sorted(
        counts, key=lambda v: (not wants[v].request.current, not wants[v].request.realtime, v)
    ):
        want, site = wants[vm], result.options[vm].site
        cores = _pick(problem, want, counts[vm][0])
        parts = tuple(
            NodeAllocation(
                stake.node, tuple(core for core in cores if core.node == stake.node), kib
            )
            for stake, kib in zip(site.stakes, result.memory[vm], strict=True)
        )
        away = elsewhere.get(want.name) or Allocation((), site.page_kib)
        helper = next((problem.bins[b].pop() for b in counts[vm][1]), None)
        seats[want.name] = Allocation(parts + away.parts, away.page_kib, helper)
    return Seating(seats, result.proven)


def _elsewhere(want: ResolvedVm, stock: FreeResources) -> Allocation | None:
    """Take the memory of a VM that names its memory nodes, if they have it."""
    nodes = sorted(want.memory_nodes)
    for page in want.pages:
        memory_kib = want.memory_kib or len(nodes) * max(page, LEAST_KIB)
        unit = granule(page, memory_kib)
        if want.request.memory_mode != "interleave":
            weights = [stock.room(node, page) // unit + 1 for node in nodes]
        elif memory_kib % (unit * len(nodes)) and page != want.pages[-1]:
            continue
        else:
            weights = [1] * len(nodes)
        sizes = dict(zip(nodes, split(memory_kib, weights, unit), strict=True))
        if all(kib <= stock.room(node, page) for node, kib in sizes.items()):
            for node, kib in sizes.items():
                stock.charge(node, page, kib)
            return Allocation(
                tuple(NodeAllocation(node, (), kib) for node, kib in sizes.items()), page
            )
    return None


def _in_host_order(problem: Problem, result: Result) -> Result:
    """Deal the places of equal VMs out again, so that their names follow the host's order."""
    equals: dict[Demand, list[int]] = defaultdict(list)
    for vm, demand in enumerate(problem.demands):
        equals[demand].append(vm)
    heirs: dict[int, int] = {}
    for vms in equals.values():
        placed = (vm for vm in vms if vm in result.options)
        order = sorted(
            placed, key=lambda vm: (result.options[vm].site.zones, result.options[vm].bins)
        )
        heirs.update(zip(vms, order, strict=False))
    return replace(
        result,
        options={heir: result.options[vm] for heir, vm in sorted(heirs.items())},
        memory={heir: result.memory[vm] for heir, vm in heirs.items()},
    )


def _divide_cores(
    problem: Problem, options: Mapping[int, Option]
) -> dict[int, tuple[dict[int, int], list[int]]]:
    """For each VM, its cores in each bin, and the bin of its emulator's core if it has one.

    The search left these numbers open. They are made as even as the other VMs allow: first
    between nodes, then between L3 groups.
    """
    ledger = BinFlow([len(cores) for cores in problem.bins])
    draws: dict[int, list[Draw]] = {}
    helpers: dict[int, list[Draw]] = {}
    for vm, option in options.items():
        demand = problem.demands[vm]
        drawn = [_sure(ledger, amount, bins) for amount, bins, _ in core_needs(demand, option)]
        helpers[vm] = [drawn.pop()] if demand.helper else []
        draws[vm] = drawn
    per_node = {}
    for vm, option in options.items():
        places = [option.bins_of(stake) for stake in option.site.stakes]
        sizes = [stake.cores for stake in option.site.stakes]
        if len(draws[vm]) > len(places):
            draws[vm], sizes = _level(ledger, draws[vm], places, option.site.form.cores)
        per_node[vm] = list(zip(sizes, places, strict=True))
    counts = {}
    for vm in options:
        if any(len(bins) > 1 for _, bins in per_node[vm]):
            for draw in draws[vm]:
                ledger.give_back(draw)
            draws[vm] = [_sure(ledger, size, bins) for size, bins in per_node[vm]]
            for i, (size, bins) in enumerate(per_node[vm]):
                draws[vm] += _level(ledger, [draws[vm][i]], [(b,) for b in bins], size)[0]
            del draws[vm][: len(per_node[vm])]
    for vm in options:
        amounts: dict[int, int] = defaultdict(int)
        for draw in draws[vm]:
            for place in {*draw.fixed, *draw.loose}:
                amounts[place] += draw.amount(place)
        spare = [b for draw in helpers[vm] for b in {*draw.fixed, *draw.loose} if draw.amount(b)]
        counts[vm] = amounts, spare
    return counts


def _sure(ledger: BinFlow, amount: int, bins: Sequence[int]) -> Draw:
    draw = ledger.take(amount, bins)
    assert draw is not None, "the search found room for these cores"
    return draw


def _level(
    ledger: BinFlow, draws: list[Draw], places: Sequence[Sequence[int]], cores: int
) -> tuple[list[Draw], list[int]]:
    """Draw the same cores again, one by one, each from the place that has given the fewest."""
    for draw in draws:
        ledger.give_back(draw)
    sizes, still_open = [0] * len(places), list(range(len(places)))
    singles: list[Draw] = []
    while len(singles) < cores:
        i = min(still_open, key=sizes.__getitem__)
        if single := ledger.take(1, places[i]):
            singles.append(single)
            sizes[i] += 1
        else:
            still_open.remove(i)
    for draw in singles:
        ledger.give_back(draw)
    return [_sure(ledger, size, bins) for size, bins in zip(sizes, places, strict=True)], sizes


def _pick(problem: Problem, want: ResolvedVm, counts: Mapping[int, int]) -> list[Core]:
    """Take cores out of the bins: those it has now, then isolated ones, and the boot CPU last."""
    isolated, current = problem.host.isolated, want.request.current
    own = current.cpus if current else frozenset()
    cores = []
    for place, count in counts.items():
        free = problem.bins[place]
        free.sort(
            key=lambda c: (own.isdisjoint(c.cpus), isolated.isdisjoint(c.cpus), 0 in c.cpus, c.cpus)
        )
        cores += [(free[0].socket, problem.l3[place], core.cpus, core) for core in free[:count]]
        del free[:count]
    return [core for *_, core in sorted(cores, key=lambda entry: entry[:3])]
