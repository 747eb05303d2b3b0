"""The fewest existing VMs to move so that the others fit, as the planner confirms it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice

from vmplace.arithmetic import ceil_div
from vmplace.capacity.cpus import floated_cores, own_l3_cpus, owned_cores
from vmplace.capacity.free import FreeResources
from vmplace.capacity.memory import MemoryUse, likely_use, memory_claims
from vmplace.host.model import Core
from vmplace.planner.budget import TRIAL, Budget
from vmplace.planner.moves.attempts import NO_LIMITS, Attempt, Attempts, Limit, Limits, Names
from vmplace.planner.moves.room import Occupant, Room
from vmplace.planner.moves.search import EvictionSearch
from vmplace.planner.nofit.causes import alone, in_all
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.shared import CpuPools
from vmplace.planner.task import Task

_SUGGESTIONS = 4  # of one search that the planner checks
_TO_CHECK = TRIAL._replace(to_place=0.3)  # a suggestion, or a set with fewer moves
_BRIEF_STEPS, _LONG_STEPS = 400, 4000  # the effort of the first search, and of the second
_MOST_SUSPECTS = 10  # VMs that are checked for being too large by themselves
_TRIALS_TO_CONFIRM = 6  # that a suggestion has no needless move
_TRIALS_TO_SHRINK = 48  # the set of all the movable VMs


def make_room(
    attempts: Attempts, start: Attempt, movable: Names, limits: Limits, rank: Mapping[str, int]
) -> Attempt | None:
    """An attempt that fits within `limits`, and moves few of `movable` beyond those of `start`.

    A search on an estimate proposes sets of VMs, and the planner checks them. If none will do,
    all the movable VMs are placed anew, and then as many as possible are left where they are.
    """
    if _hopeless(attempts.task(start.moving | movable), start, movable):
        return None

    def run(more: Iterable[str], budget: Budget = _TO_CHECK) -> Attempt:
        return attempts.run(start.moving.union(more), limits, budget)

    search = _search(attempts, start, movable, limits, rank)
    best = _first_that_fits(map(run, search.smallest(_BRIEF_STEPS)))
    by_halves = False
    if best is None:
        if not (anew := run(movable, TRIAL)).fits:
            return None
        best = _first_that_fits(map(run, search.smallest(_LONG_STEPS)))
        best = best or _first_that_fits(map(run, search.greedy()))
        best, by_halves = best or anew, not best
    # Searches of different lengths can disagree on a very tight list. Then more VMs move.
    choices = (
        _trimmed(best, start, run, rank, by_halves).moving,
        best.moving,
        start.moving | movable,
    )
    return _first_that_fits(attempts.run(moving, limits) for moving in dict.fromkeys(choices))


def has_room(attempts: Attempts, start: Attempt, movable: Names, rank: Mapping[str, int]) -> bool:
    """Whether `make_room` would find an attempt without limits."""
    if _hopeless(attempts.task(start.moving | movable), start, movable):
        return False

    def run(more: Iterable[str], budget: Budget = _TO_CHECK) -> Attempt:
        return attempts.run(start.moving.union(more), budget=budget)

    if run(movable, TRIAL).fits:
        return True
    suggestions = _search(attempts, start, movable, NO_LIMITS, rank).smallest(_BRIEF_STEPS)
    return _first_that_fits(map(run, suggestions)) is not None


def _first_that_fits(attempts: Iterator[Attempt]) -> Attempt | None:
    return next((found for found in islice(attempts, _SUGGESTIONS) if found.fits), None)


def _hopeless(everything: Task, start: Attempt, movable: Names) -> bool:
    """Whether counting alone shows that the VMs cannot fit, wherever the movable ones go."""
    staying, left_out = start.found.stayed - movable, {vm.name for vm in start.found.left_out}
    placed = [vm for vm in everything.vms if vm.name not in staying]
    suspects = {vm.entry: vm for vm in placed if vm.name in left_out}
    too_large = (alone(everything.free, vm) for vm in islice(suspects.values(), _MOST_SUSPECTS))
    return bool(in_all(everything.free, placed, None)) or any(too_large)


def _trimmed(
    best: Attempt,
    start: Attempt,
    run: Callable[[Iterable[str]], Attempt],
    rank: Mapping[str, int],
    by_halves: bool,
) -> Attempt:
    """Leave in place the VMs that the plan fits without, the costliest to move first."""
    moving = sorted(best.moving - start.moving, key=rank.__getitem__, reverse=True)
    size = ceil_div(len(moving), 2) if by_halves else 1
    trials = _TRIALS_TO_SHRINK if by_halves else _TRIALS_TO_CONFIRM
    while size:
        for batch in [moving[i : i + size] for i in range(0, len(moving), size)][:trials]:
            rest = [name for name in moving if name not in batch]
            trials -= 1
            if (fewer := run(rest)).fits:
                best, moving = fewer, rest
        size = ceil_div(size, 2) if size > 1 else 0
    return best


def present_limits(attempts: Attempts, movable: Names) -> dict[str, Limit]:
    """For each movable VM, the limit that keeps it placed at least as well as it is now."""
    host = attempts.state.host
    return {
        vm.name: Limit.as_good_as(vm, host.cores_of(vm.request.current.cpus))
        for vm in attempts.task(movable).vms
        if vm.name in movable and vm.request.current
    }


def _search(
    attempts: Attempts, start: Attempt, movable: Names, limits: Limits, rank: Mapping[str, int]
) -> EvictionSearch:
    everything, found = attempts.task(start.moving | movable), start.found
    free, host = everything.free.copy(), everything.free.host
    # The host's reserve avoids the domains that count as taken, so it is where `start` has it.
    free.cores |= host.cores_of(free.reserve.cpus)
    free.cores -= host.cores_of(start.task.free.reserve.cpus)
    pools = CpuPools(found.free)
    occupants = []
    for vm in everything.vms:
        limited = limits.get(vm.name, Limit()).on(vm)
        if vm.name in found.stayed:
            occupant = _planned_occupant(limited, start, pools)
            if vm.name in movable:
                occupants.append(occupant)
            else:
                _fix_in_place(occupant, free)
        elif vm.name in movable:
            occupants.append(_taken_occupant(limited, attempts, free))
    occupants = [replace(o, cores=o.cores & free.cores) for o in occupants]
    needy = [limits.get(vm.name, Limit()).on(vm) for vm in start.placed]
    return EvictionSearch(Room(free, everything.groups, occupants), needy, occupants, rank)


def _planned_occupant(vm: ResolvedVm, start: Attempt, pools: CpuPools) -> Occupant:
    """A VM that stays in `start`. A shared one holds only the cores that its pool must keep."""
    allocation, free = start.found.allocations[vm.name], start.found.free
    memory: MemoryUse = Counter()
    for node, page_kib, kib in free.needs(allocation):
        memory[free.memory_node[node], page_kib] += kib
    runs_on = allocation.cores or pools.cores(start.found.vms[vm.name], allocation)
    owned = {*runs_on, *allocation.helper_cores, *allocation.idle_cores}
    held = owned if vm.dedicated else free.floated & set(runs_on)
    return Occupant(vm, frozenset(held), memory, runs_on)


def _taken_occupant(vm: ResolvedVm, attempts: Attempts, free: FreeResources) -> Occupant:
    """A domain that counts as taken, both where it runs and where it is defined."""
    host, placements = free.host, attempts.state.by_name[vm.name].placements
    cores = [owned_cores(host, at) | floated_cores(host, at) for at in placements]
    cores += (host.cores_of(own_l3_cpus(host, at)) for at in placements)
    memory = likely_use(host, memory_claims(host, placements, free.per_vm_kib))
    runs_on = host.cores_of(cpu for placement in placements for cpu in placement.cpus)
    return Occupant(vm, frozenset[Core]().union(*cores), memory, runs_on)


def _fix_in_place(occupant: Occupant, free: FreeResources) -> None:
    if occupant.vm.dedicated:
        free.cores -= occupant.cores
    else:
        free.leave_to_pools(occupant.cores)
    for (node, page_kib), kib in occupant.memory.items():
        free.charge(node, page_kib, kib)
    free.note_home(occupant.vm.name, occupant.runs_on)
