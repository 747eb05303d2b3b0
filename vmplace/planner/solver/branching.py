"""Branch and bound over the candidates of a few VMs."""

import random
from collections.abc import Iterable, Iterator, Sequence

from vmplace.planner.solver import cost
from vmplace.planner.solver.candidates import candidates
from vmplace.planner.solver.problem import Demand
from vmplace.planner.solver.state import Candidate, Ceiling, SearchState, ZoneSet
from vmplace.planner.solver.zones import on_same_zones, tiers

_NONE: frozenset[object] = frozenset()


def unplaced_cost(demand: Demand) -> int:
    """The cost of giving a VM no place."""
    return cost.UNPLACED * demand.cores


class Branching:
    """A search for the cheapest places of some unplaced VMs. It leaves the state as it was.

    With `rng`, ties are broken by chance and towards tight fits; without, towards spreading.
    """

    def __init__(
        self,
        state: SearchState,
        vms: Sequence[int],
        zones: Sequence[int],
        rng: random.Random | None = None,
    ) -> None:
        self.state, self.vms, self.zones, self.rng = state, vms, zones, rng
        self.demands = [state.problem.demands[vm] for vm in vms]
        self.bounds = [state.counted(demand.solo_cost) for demand in self.demands]
        self.best: dict[int, Candidate] | None = None
        self.limit = self.last_step = 0

    def run(self, limit: int, steps: int) -> bool:
        """Look for a total cost below `limit`. True if the search ended within its steps."""
        self.limit, self.last_step = self.state.counted(limit), self.state.steps + steps
        self._descend(0, 0, sum(self.bounds), _NONE)
        return self.state.steps < self.last_step

    def _found(self, spent: int) -> None:
        placed = self.state.candidates
        self.best = {vm: placed[vm] for vm in self.vms if vm in placed}
        self.limit = spent

    def _tiers(self, depth: int, ceiling: Ceiling) -> Iterable[Iterator[ZoneSet]]:
        state, demand = self.state, self.demands[depth]
        slack = ceiling() - self.bounds[depth]
        if self.rng is None and depth and self._forced_spanning(depth) >= slack:
            return ()
        return tiers(state, demand, state.best_zones(demand, self.zones, self.rng), ceiling)

    def _next_is_equal(self, depth: int) -> bool:
        return self.demands[depth + 1 : depth + 2] == [self.demands[depth]]

    def _descend(self, depth: int, spent: int, bound: int, tried: frozenset[object]) -> None:
        """Place the VMs from `depth` on. Those before cost `spent`; these cost at least `bound`.

        `tried` has the candidates that an equal VM just before this one has searched through.
        """
        if depth == len(self.vms):
            self._found(spent)
            return
        state, vm, demand = self.state, self.vms[depth], self.demands[depth]
        bound -= self.bounds[depth]
        next_is_equal = self._next_is_equal(depth)

        def ceiling() -> int:
            return self.limit - spent - bound if state.steps < self.last_step else 0

        best_fit = self.rng is not None
        for candidate in candidates(state, demand, self._tiers(depth, ceiling), ceiling, best_fit):
            key = candidate.cost, candidate.bins, id(candidate.zone_set.variant)
            if key not in tried and state.add(vm, candidate):
                paid = spent + state.counted(candidate.cost)
                self._descend(depth + 1, paid, bound, tried if next_is_equal else _NONE)
                state.remove(vm)
                tried |= {key} if next_is_equal else _NONE
            if ceiling() <= self.bounds[depth]:
                return
        if unplaced_cost(demand) < ceiling():
            self._descend(depth + 1, spent + unplaced_cost(demand), bound, _NONE)

    def _forced_spanning(self, depth: int) -> int:
        """A lower bound on the extra cost of the remaining one-node VMs that now have to span."""
        state, problem = self.state, self.state.problem
        single = [d for d in self.demands[depth:] if d.solo_cost % cost.SOCKET < 2 * cost.NODE]
        if not single or not problem.whole_nodes or problem.has_idle_pools:
            return 0
        state.steps += 1
        cores = sorted(demand.cores for demand in single)
        sizes = sorted(demand.memory_kib + problem.free.per_vm_kib for demand in single)
        places, fitting = 0, set()  # how many the zones hold, smallest first; which fit any zone
        for z in self.zones:
            room = state.zone_room[z]
            kib = state.memory_room(problem.zones[z].node, single[0].vm.pages[0])
            most = kib - problem.free.per_vm_kib
            fitting |= {i for i, d in enumerate(single) if d.cores <= room and d.memory_kib <= most}
            for count, size in zip(cores, sizes, strict=True):
                room, kib = room - count, kib - size
                if room < 0 or kib < 0:
                    break
                places += 1
        forced = len(single) - min(places, len(fitting))
        # A VM that spans may save on every lesser term.
        return forced and forced * cost.NODE - sum(d.solo_cost % cost.NODE for d in single)


class TwoLevel(Branching):
    """A coarse search that chooses evenness and L3 groups only once every VM has its zones.

    A plain search would find the same dead ends among nodes again under each choice of L3 groups.
    """

    def run(self, limit: int, steps: int) -> bool:
        self._exact_limit = limit
        self._fine = SearchState(self.state.problem)
        return super().run(limit + cost.DISTANCE, steps)

    def _found(self, spent: int) -> None:
        state, fine = self.state, self._fine
        zone_sets = [state.candidates[vm].zone_set for vm in self.vms]
        inner = _OnGivenZones(fine, self.vms, zone_sets)
        fine.steps = state.steps
        inner.run(self._exact_limit, self.last_step - state.steps)
        state.steps = fine.steps
        state.complete = state.complete and fine.complete and fine.memory.exact
        if inner.best:
            self.best, self._exact_limit = inner.best, inner.limit
            self.limit = spent + cost.DISTANCE


class _OnGivenZones(Branching):
    """A search in which each VM's zones are given."""

    def __init__(self, state: SearchState, vms: Sequence[int], given: Sequence[ZoneSet]) -> None:
        super().__init__(state, vms, ())
        self.given = given
        self.bounds = [self._bound(depth) for depth in range(len(vms))]

    def _bound(self, depth: int) -> int:
        """What a VM costs on its zones before any other is placed."""
        demand, most = self.demands[depth], unplaced_cost(self.demands[depth])
        found = candidates(self.state, demand, self._tiers(depth, lambda: most), lambda: most)
        first = next(found, None) if self.state.problem.l3_in_order else None
        price = self.given[depth].cost
        return max(first.cost if first else price - price % cost.DISTANCE, demand.solo_cost)

    def _tiers(self, depth: int, ceiling: Ceiling) -> Iterable[Iterator[ZoneSet]]:
        return [on_same_zones(self.state, self.demands[depth], self.given[depth])]

    def _next_is_equal(self, depth: int) -> bool:
        return False
