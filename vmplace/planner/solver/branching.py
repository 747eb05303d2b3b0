"""Branch and bound over the options of a few VMs."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence

from vmplace.planner.solver import cost
from vmplace.planner.solver.candidates import candidates
from vmplace.planner.solver.problem import Demand
from vmplace.planner.solver.state import Candidate, SearchState, ZoneSet
from vmplace.planner.solver.zones import on_same_zones, tiers

_NONE: frozenset[object] = frozenset()


def left_out(demand: Demand) -> int:
    """The cost of giving a VM no place."""
    return cost.UNPLACED * demand.cores


def ranked(
    state: SearchState, demand: Demand, zones: Iterable[int], rng: random.Random | None
) -> list[int]:
    """The zones with room: the VM's home, those with idle huge pages, then the emptiest."""
    problem, load, room = state.problem, state.load, state.zone_room
    state.steps += 1
    free = [z for z in zones if room[z] > 0]
    if rng is not None:
        return sorted(free, key=lambda z: load[z] * (0.6 + rng.random()))
    free.sort(key=lambda z: (load[z], state.socket_load[problem.zones[z].socket]))
    if problem.pooled:
        part = max(demand.memory_kib // max(demand.fewest.nodes, 1), 1)
        pools = {z: problem.memory_bins[problem.zones[z].node, demand.pages[0]][:-1] for z in free}
        free.sort(key=lambda z: sum(state.memory.room[b] for b in pools[z]) < part)
    if demand.home:
        free.sort(key=lambda z: problem.zones[z].node not in demand.home)
    return free


class Branching:
    """A search over VMs that are off the board. It leaves the board as it was.

    With `rng`, ties are broken by chance and towards snug fits; without, towards spreading.
    """

    def __init__(
        self,
        state: SearchState,
        vms: Sequence[int],
        zones: Sequence[int],
        rng: random.Random | None,
    ) -> None:
        self.state, self.vms, self.zones, self.rng = state, vms, zones, rng
        self.demands = [state.problem.demands[vm] for vm in vms]
        self.solo_costs = [state.judged(demand.solo_cost) for demand in self.demands]
        self.best: dict[int, Candidate] | None = None
        self.limit = self.last_step = 0

    def run(self, limit: int, steps: int) -> bool:
        """Look for a total below `limit`. True if the search ended within its steps."""
        state = self.state
        self.limit, self.last_step = state.judged(limit), state.steps + steps
        self._descend(0, 0, sum(self.solo_costs), _NONE)
        return state.steps < self.last_step

    def _found(self, spent: int) -> None:
        held = self.state.held
        self.best = {vm: held[vm].candidate for vm in self.vms if vm in held}
        self.limit = spent

    def _tiers(self, depth: int, ceiling: Callable[[], int]) -> Iterable[Iterator[ZoneSet]]:
        state, demand = self.state, self.demands[depth]
        slack = ceiling() - self.solo_costs[depth]
        if self.rng is None and depth and self._forced_spanning(depth) >= slack:
            return ()
        return tiers(state, demand, ranked(state, demand, self.zones, self.rng), ceiling)

    def _twin_follows(self, depth: int) -> bool:
        return self.demands[depth + 1 : depth + 2] == [self.demands[depth]]

    def _descend(self, depth: int, spent: int, solo_costs: int, barred: frozenset[object]) -> None:
        if depth == len(self.vms):
            self._found(spent)
            return
        state, vm, demand = self.state, self.vms[depth], self.demands[depth]
        solo_costs -= self.solo_costs[depth]
        # Once an option is searched through, an equal VM after this one need not try it.
        twin_follows = self._twin_follows(depth)

        def ceiling() -> int:
            return self.limit - spent - solo_costs if state.steps < self.last_step else 0

        best_fit = self.rng is not None
        for candidate in candidates(state, demand, self._tiers(depth, ceiling), ceiling, best_fit):
            key = candidate.cost, candidate.bins, id(candidate.zone_set.variant)
            if key not in barred and state.add(vm, candidate):
                paid = spent + state.judged(candidate.cost)
                self._descend(depth + 1, paid, solo_costs, barred if twin_follows else _NONE)
                state.remove(vm)
                barred |= {key} if twin_follows else _NONE
            if ceiling() <= self.solo_costs[depth]:
                return
        if left_out(demand) < ceiling():
            self._descend(depth + 1, spent + left_out(demand), solo_costs, _NONE)

    def _forced_spanning(self, depth: int) -> int:
        """The least that the remaining VMs add by spanning, where no one zone can hold them."""
        state, problem = self.state, self.state.problem
        single = [d for d in self.demands[depth:] if d.solo_cost % cost.SOCKET < 2 * cost.NODE]
        if not single or not problem.whole_nodes or problem.pooled:
            return 0
        state.steps += 1
        cores = sorted(demand.cores for demand in single)
        sizes = sorted(demand.memory_kib + problem.free.per_vm_kib for demand in single)
        places, fitting = 0, set()
        for z in self.zones:
            free, kib = (
                state.zone_room[z],
                state.memory_room(problem.zones[z].node, single[0].pages[0]),
            )
            most = kib - problem.free.per_vm_kib
            fitting |= {i for i, d in enumerate(single) if d.cores <= free and d.memory_kib <= most}
            for count, size in zip(cores, sizes, strict=True):
                free, kib = free - count, kib - size
                if free < 0 or kib < 0:
                    break
                places += 1
        forced = len(single) - min(places, len(fitting))
        # A VM that spans may save on every lesser term.
        return forced and forced * cost.NODE - sum(
            demand.solo_cost % cost.NODE for demand in single
        )


class TwoLevel(Branching):
    """A rough search of all VMs that works out evenness and L3 groups only for whole layouts.

    A plain search would find the same dead ends among nodes again under each choice of L3 groups.
    """

    def run(self, limit: int, steps: int) -> bool:
        """Look for a total below `limit`. True if the search ended within its steps."""
        self._exact_limit = limit
        self._fine = SearchState(self.state.problem)
        return super().run(limit + cost.DISTANCE, steps)

    def _found(self, spent: int) -> None:
        state, fine = self.state, self._fine
        inner = _OnGivenZones(
            fine, self.vms, [state.held[vm].candidate.zone_set for vm in self.vms]
        )
        fine.steps = state.steps
        inner.run(self._exact_limit, self.last_step - state.steps)
        state.steps = fine.steps
        state.complete = state.complete and fine.complete and fine.memory.exact
        if inner.best:
            self.best, self._exact_limit = inner.best, inner.limit
            self.limit = spent + cost.DISTANCE


class _OnGivenZones(Branching):
    """A search in which each VM's zones are given."""

    def __init__(
        self, state: SearchState, vms: Sequence[int], zone_sets: Sequence[ZoneSet]
    ) -> None:
        super().__init__(state, vms, (), None)
        self.zone_sets = zone_sets
        self.solo_costs = [self._solo_cost(depth) for depth in range(len(vms))]

    def _solo_cost(self, depth: int) -> int:
        """What a VM costs on its zones before any other is placed."""
        demand, most = self.demands[depth], left_out(self.demands[depth])
        found = candidates(self.state, demand, self._tiers(depth, lambda: most), lambda: most)
        first = next(found, None) if self.state.problem.l3_in_order else None
        price = self.zone_sets[depth].cost
        return max(first.cost if first else price - price % cost.DISTANCE, demand.solo_cost)

    def _tiers(self, depth: int, ceiling: Callable[[], int]) -> Iterable[Iterator[ZoneSet]]:
        return [on_same_zones(self.state, self.demands[depth], self.zone_sets[depth])]

    def _twin_follows(self, depth: int) -> bool:
        return False
