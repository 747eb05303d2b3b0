"""The search for the cheapest placement of a list of dedicated VMs.

1. Each VM's floor is what it costs with the host to itself. Their sum bounds the total.
2. The VMs are placed largest first, each on the least loaded zones.
3. While some VM is above its floor, it and a few neighbours are placed again by branch and bound.
4. A short list is also searched whole: roughly, by nodes alone, and then exactly, which proves the
   result best if the search ends.

Effort is counted in steps, and chance comes from a fixed seed, so results repeat.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from vmplace.planner.solver import cost
from vmplace.planner.solver.branching import Branching, TwoLevel, left_out, ranked
from vmplace.planner.solver.candidates import candidates
from vmplace.planner.solver.problem import Demand, Problem
from vmplace.planner.solver.state import Candidate, SearchState
from vmplace.planner.solver.zones import tiers

_STEPS = 14_000
_STEPS_PER_VM = 110
_SOLO_STEPS = 600
_REPAIR_STEPS = 150
_WHOLE_VMS = 16
# Shares of the steps for improving and for searching whole, that search, and whether it is rough.
# Most short lists are settled by the first, small round.
_ROUNDS = ((0.05, 0.05, Branching, False), (0.2, 0.4, Branching, True), (0.15, 0.6, TwoLevel, True))
_NEVER = cost.UNPLACED << 40


@dataclass(frozen=True)
class Result:
    """The best placement found. VMs are numbered as the problem's demands."""

    candidates: dict[int, Candidate]  # lacks the VMs that found no place
    memory: dict[int, list[int]]  # KiB at each stake
    cost: int
    proven: bool  # nothing costs less or, if a VM has no place, the list cannot fit


def search(problem: Problem, effort: float = 1.0, any_fit: bool = False) -> Result:
    """Place the problem's VMs. With `any_fit`, stop as soon as all have a place."""
    return _Search(problem, effort).run(any_fit)


class _Search:
    def __init__(self, problem: Problem, effort: float) -> None:
        self.problem, self.effort = problem, effort
        self.state = SearchState(problem)
        self.demands = problem.demands
        self.zones = range(len(problem.zones))
        self.rng = random.Random(0)
        first = {demand: vm for vm, demand in reversed(list(enumerate(self.demands)))}
        self.alone = list(first.values())
        self.size = [(-d.cores, -d.memory_kib, first[d]) for d in self.demands]
        self.costs = [left_out(demand) for demand in self.demands]
        self.total = sum(self.costs)
        self.best = Result({}, {}, _NEVER, False)

    def run(self, any_fit: bool) -> Result:
        state = self.state
        sure, hopeless = self._find_solo_costs()
        solo_costs = sum(demand.solo_cost for demand in self.demands)
        order = sorted(range(len(self.demands)), key=lambda vm: (not self._tied(vm), self.size[vm]))
        self._construct(order)
        if hopeless or self._exceeds_totals():
            return self._result(sure or not hopeless)
        goal = cost.UNPLACED - 1 if any_fit else solo_costs
        steps = int(self.effort * (_STEPS + _STEPS_PER_VM * len(order)))
        if len(order) > _WHOLE_VMS:
            self._improve(goal, steps)
        elif self._settle(order, goal, steps):
            return self._result(sure and state.complete and state.memory.exact)
        bound = solo_costs if sure else sum(demand.bound for demand in self.demands)
        return self._result(self.best.cost <= bound)

    def _result(self, proven: bool) -> Result:
        return Result(self.best.candidates, self.best.memory, self.best.cost, proven)

    def _tied(self, vm: int) -> bool:
        """Whether a VM has few places to choose from, so that it should choose first."""
        demand = self.demands[vm]
        few = sum(len(variant.region.zones) for variant in demand.variants) < len(self.zones)
        return bool(demand.affinities or demand.groups or few)

    def _find_solo_costs(self) -> tuple[bool, bool]:
        """Set each demand's floor. Returns whether all are certain, and whether one cannot fit."""
        state, sure, hopeless = self.state, True, False
        for vm in self.alone:
            demand = self.demands[vm]
            state.complete = True
            branching = Branching(state, [vm], self.zones, None)
            ended = branching.run(cost.UNPLACED, _SOLO_STEPS + 20 * len(self.zones))
            certain = (ended and state.complete) or branching.limit == demand.bound
            if branching.best:
                demand.solo_cost = branching.limit
            elif certain:
                return True, True
            sure = sure and certain
            hopeless = hopeless or (ended and not branching.best and len(self.demands) == 1)
        return sure, hopeless

    def _exceeds_totals(self) -> bool:
        problem = self.problem
        memory_kib = sum(d.memory_kib + problem.free.per_vm_kib for d in self.demands)
        cores = sum(demand.cores for demand in self.demands)
        return cores > sum(map(len, problem.bins)) or memory_kib > sum(problem.memory)

    def _construct(self, order: Sequence[int]) -> None:
        state = self.state
        failed: set[Demand] = set()
        for vm in order:
            demand = self.demands[vm]
            if demand in failed:
                continue
            last_step = state.steps + _SOLO_STEPS + 20 * len(self.zones)

            def ceiling(last_step: int = last_step) -> int:
                return _NEVER if state.steps < last_step else 0

            zone_sets = tiers(state, demand, ranked(state, demand, self.zones, None), ceiling)
            if not any(
                self._add(vm, candidate)
                for candidate in candidates(state, demand, zone_sets, ceiling)
            ):
                failed.add(demand)
        self._note()

    def _add(self, vm: int, candidate: Candidate) -> bool:
        if not self.state.add(vm, candidate):
            return False
        self.total += candidate.cost - self.costs[vm]
        self.costs[vm] = candidate.cost
        return True

    def _note(self) -> None:
        """Keep the board's placement if it is the best so far."""
        if self.total < self.best.cost:
            held = self.state.held
            chosen = {vm: holding.candidate for vm, holding in held.items()}
            self.best = Result(
                chosen, {vm: self.state.memory_of(vm) for vm in held}, self.total, False
            )

    def _place_again(self, branching: Branching, limit: int, steps: int) -> bool:
        """Replace some VMs' options by any that cost under `limit`. True if the search ended."""
        state = self.state
        before = {vm: state.held[vm].candidate for vm in branching.vms if vm in state.held}
        for vm in before:
            state.remove(vm)
            self.total += left_out(self.demands[vm]) - self.costs[vm]
            self.costs[vm] = left_out(self.demands[vm])
        ended = branching.run(limit, steps)
        placed = [self._add(vm, candidate) for vm, candidate in (branching.best or before).items()]
        self._note()
        return ended and all(placed)

    def _settle(self, order: Sequence[int], goal: int, steps: int) -> bool:
        """Improve a short list and search it whole, in turn. True if a whole search ended."""
        state = self.state
        for improving, searching, kind, coarse in _ROUNDS:
            self._improve(goal, int(steps * improving))
            if self.best.cost <= goal:
                break
            state.complete, state.memory.exact, state.coarse = True, True, coarse
            limit = min(self.best.cost, cost.UNPLACED - cost.DISTANCE)
            ended = self._place_again(
                kind(state, order, self.zones, None), limit, int(steps * searching)
            )
            state.coarse = False
            by_nodes_alone = coarse and kind is Branching and self.best.cost < cost.UNPLACED
            if ended and not by_nodes_alone:
                return True
        return False

    def _improve(self, goal: int, steps: int) -> None:
        state, rng = self.state, self.rng
        last_step = state.steps + steps
        while self.best.cost > goal and state.steps < last_step:
            above = [vm for vm, paid in enumerate(self.costs) if paid > self.demands[vm].solo_cost]
            if not above:
                return
            vm = max(
                rng.choices(above, k=2), key=lambda vm: self.costs[vm] - self.demands[vm].solo_cost
            )
            vms, zones = self._neighbours(vm)
            # An equal total is accepted too: it shuffles the board, and may open a way down.
            limit = sum(self.costs[vm] for vm in vms) + 1
            self._place_again(Branching(state, vms, zones, rng), limit, _REPAIR_STEPS)

    def _neighbours(self, vm: int) -> tuple[list[int], list[int]]:
        """A VM and some others to place again, and the zones that they may use."""
        state, rng, demand = self.state, self.rng, self.demands[vm]
        allowed = list({z: None for variant in demand.variants for z in variant.region.zones})
        if not allowed:
            state.steps += _REPAIR_STEPS
            return [], []
        zones = list(state.held[vm].candidate.zone_set.zones) if vm in state.held else []
        near = [
            z
            for z in allowed
            if any(self.problem.zones[z].node == a.node for a in demand.affinities)
        ]
        roomy = [z for z in allowed if state.zone_room[z] > 0]
        zones += near + rng.sample(roomy, min(len(roomy), rng.randint(0, 2)))
        seed = self.problem.zones[rng.choice(allowed)]
        beside = [z for z in allowed if self.problem.zones[z].socket == seed.socket]
        zones += rng.sample(beside, min(len(beside), demand.fewest.nodes + rng.randint(0, 1)))
        vms_in_zone = [
            other for other in {o: None for z in zones for o in state.vms_in_zone[z]} if other != vm
        ]
        vms = [vm, *rng.sample(vms_in_zone, min(len(vms_in_zone), rng.randint(3, 10)))]
        zones += [
            z
            for other in vms
            if other in state.held
            for z in state.held[other].candidate.zone_set.zones
        ]
        noise = {self.demands[other]: rng.uniform(0.8, 1.25) for other in vms}
        vms.sort(key=lambda o: (self.size[o][0] * noise[self.demands[o]], self.size[o]))
        return vms, sorted(set(zones))
