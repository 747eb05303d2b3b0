"""The search for the cheapest placement of a list of dedicated VMs.

1. Each VM is placed alone. The sum of these solo costs is a lower bound on the total.
2. The VMs are placed largest first, each on the least loaded zones.
3. While a VM costs more than it would alone, it and a few neighbours are placed again by branch
   and bound.
4. A short list is also searched whole: coarsely, by nodes alone, and then exactly, which proves
   the result best if the search ends.
5. If a VM still has no place, or spans more nodes than it would alone, all the VMs take the nodes
   that the packing gives them, and step 3 goes on from there.

If step 2 leaves a VM out, the packing says at once whether the other steps are worth taking.

Effort is counted in steps, and chance comes from a fixed seed, so results repeat.
"""

import random
from bisect import bisect_left, insort
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vmplace.arithmetic import grouped
from vmplace.planner.budget import Budget
from vmplace.planner.packing.nodes import Packing
from vmplace.planner.request.totals import cores_beside_pools, l3_groups_for_owners
from vmplace.planner.solver import cost
from vmplace.planner.solver.branching import Branching, TwoLevel, unplaced_cost
from vmplace.planner.solver.candidates import candidates
from vmplace.planner.solver.problem import Demand, Problem
from vmplace.planner.solver.state import Candidate, SearchState
from vmplace.planner.solver.zones import on_nodes, tiers

_STEPS, _STEPS_PER_VM = 14_000, 110  # for steps 3 and 4 together
_ONE_VM_STEPS, _ONE_VM_STEPS_PER_ZONE = 600, 20  # for each VM in steps 1 and 2
_REPAIR_STEPS = 150  # for each turn of step 3
_SHORT_LIST = 16
_VERY_SHORT_LIST = 8  # the search may find a place, or a proof, where the packing has neither
_MANY_ZONES, _FEW_ZONES = 256, 32
# For each round on a short list: the fractions of the effort for step 3 and for step 4, the search
# of step 4, and whether it is coarse. Most lists are settled by the first, small round.
_ROUNDS = ((0.05, 0.05, Branching, False), (0.2, 0.4, Branching, True), (0.15, 0.6, TwoLevel, True))
# A list with devices to choose is searched once for each choice. If it is very short, the exact
# search often ends at once, so that gets a round before the others.
_EARLY_ROUND = (0.005, 0.1, TwoLevel, True)
_NO_LIMIT = cost.UNPLACED << 40


class Solution(NamedTuple):
    """The best placement found, by the index of each VM that has a place."""

    candidates: dict[int, Candidate]
    memory: dict[int, list[int]]  # KiB on each of its nodes, where that is more than the minimums
    cost: int


class Work(NamedTuple):
    """How a search went."""

    proven: bool  # that its placement is best, or that not all VMs fit
    steps: int = 0


def search(
    problem: Problem, budget: Budget, packing: Callable[[], Packing]
) -> tuple[Solution, Work]:
    """The best placement found. `packing` is called only if the search needs its help."""
    searcher = _Search(problem)
    proven = searcher.run(budget, packing)
    return searcher.best, Work(proven, searcher.state.steps)


def _share_to_place(count: int, packing: Packing) -> float:
    """The part of the usual steps that may go into placing VMs which the packing has not placed."""
    if count <= _VERY_SHORT_LIST:
        return 1
    return 0 if packing.is_final else 1 / 4


class _Search:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.demands, self.state = problem, problem.demands, SearchState(problem)
        self.zones = range(len(problem.zones))
        self.one_vm_steps = _ONE_VM_STEPS + _ONE_VM_STEPS_PER_ZONE * len(self.zones)
        self.rng = random.Random(0)
        self.first = {demand: vm for vm, demand in reversed(list(enumerate(self.demands)))}
        self.size = [(-d.cores, -d.memory_kib, self.first[d]) for d in self.demands]
        self.costs = [unplaced_cost(demand) for demand in self.demands]
        self.total = sum(self.costs)
        self.dear = list(range(len(self.demands)))  # the VMs that cost more than they would alone
        self.best = Solution({}, {}, _NO_LIMIT)
        self.by_socket: dict[Demand, dict[int, list[int]]] = {}  # the zones that each may use

    def run(self, budget: Budget, packing: Callable[[], Packing]) -> bool:
        """Search, and return whether `best` is proven."""
        sure, hopeless = self._find_solo_costs()
        solo_costs = sum(demand.solo_cost for demand in self.demands)
        order = sorted(
            range(len(self.demands)), key=lambda vm: (not self._constrained(vm), self.size[vm])
        )
        self._place_greedily(order)
        if hopeless or self._exceeds_totals():
            return sure or not hopeless
        steps = _STEPS + _STEPS_PER_VM * len(order)
        if self.best.cost >= cost.UNPLACED:
            if packing().proven:
                return True
            if not self._can_follow(packing(), order):
                share = _share_to_place(len(order), packing()) * budget.to_place
                if self._search(order, cost.UNPLACED - 1, steps * share):
                    return sure and self._skipped_nothing
                if self.best.cost >= cost.UNPLACED:
                    return False
        if self._search(order, solo_costs + self._beside_the_host(), steps * budget.to_improve):
            return sure and self._skipped_nothing
        spread = budget.to_improve and self.total // cost.NODE > solo_costs // cost.NODE
        helps = spread and (self.total >= cost.UNPLACED or not packing().spans)
        if helps and self._follow(packing(), order):
            self._improve(solo_costs, int(steps * budget.to_improve / 4))
        return self.best.cost <= (solo_costs if sure else sum(d.bound for d in self.demands))

    def _beside_the_host(self) -> int:
        """The cost of the VMs with `own_l3` that outnumber the groups whose cores are all free.

        Each would have such a group if it were alone, so a search for their solo costs is in vain.
        """
        owners = [demand for demand in self.demands if demand.vm.own_l3]
        hopeful = sum(demand.solo_cost % cost.SLOW < cost.SMALL_L3 for demand in owners)
        whole = len(self.problem.free.whole_l3_groups()) if owners else 0
        return cost.SMALL_L3 * max(hopeful - whole, 0) if whole else 0

    @property
    def _skipped_nothing(self) -> bool:
        return self.state.complete and self.state.memory.exact and self.state.pools.exact

    def _search(self, order: Sequence[int], goal: int, steps: float) -> bool:
        """Steps 3 and 4, until the cost is down to the goal. True if a whole search ended."""
        if len(order) <= _SHORT_LIST and steps:
            return self._search_short_list(order, goal, int(steps))
        self._improve(goal, int(steps))
        return False

    def _can_follow(self, packing: Packing, order: Sequence[int]) -> bool:
        """Keep the packing's placement as the best so far, if it works, but search on from here."""
        other = _Search(self.problem)
        if works := other._follow(packing, order):
            self.best = other.best
        self.state.steps += other.state.steps
        return works

    def _follow(self, packing: Packing, order: Sequence[int]) -> bool:
        """Step 5: put each VM on its nodes, and then on its best bins there. True if all fit."""
        if not packing.shares:
            return False
        state, demands = self.state, self.demands
        for vm in list(state.candidates):
            self._remove(vm)
        state.coarse = True
        for vm in order:
            zone_sets = on_nodes(state, demands[vm], packing.shares[self.problem.names[vm]])
            found = candidates(state, demands[vm], [zone_sets], lambda: _NO_LIMIT)
            if not any(self._add(vm, at) for at in found):
                break
        state.coarse = False
        if len(state.candidates) < len(order):
            return False
        self._keep_if_best()
        for vm in order:
            self._place_again(
                Branching(state, [vm], state.zones_of(vm)), self.costs[vm], _REPAIR_STEPS
            )
        return True

    def _constrained(self, vm: int) -> bool:
        """Whether a VM has few places to choose from, so that it should choose first."""
        demand = self.demands[vm]
        few = sum(len(variant.region.zones) for variant in demand.variants) < len(self.zones)
        return bool(demand.vm.affinities or demand.groups or demand.vm.own_l3 or few)

    def _find_solo_costs(self) -> tuple[bool, bool]:
        """Step 1. Returns whether all these costs are certain, and whether some VM cannot fit."""
        state, sure, hopeless = self.state, True, False
        for demand, vm in self.first.items():
            state.complete = True
            branching = Branching(state, [vm], sorted(demand.zones))
            ended = branching.run(cost.UNPLACED, self.one_vm_steps)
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
        vms = [demand.vm for demand in self.demands]
        sums = (
            (cores, sum(problem.sizes)),
            (memory_kib, sum(problem.memory)),
            l3_groups_for_owners(problem.free, vms),
            cores_beside_pools(problem.free, vms),
        )
        return any(needed > available for needed, available in sums)

    def _place_greedily(self, order: Sequence[int]) -> None:
        """Step 2. Once a VM finds no place, its equals are not tried."""
        failed = set()
        for vm in order:
            if self.demands[vm] not in failed and not self._place_one(vm):
                failed.add(self.demands[vm])
        self._keep_if_best()

    def _place_one(self, vm: int) -> bool:
        """Give a VM its best free place, and return whether there is one.

        Among very many zones, it tries the best few for its solo cost, then more, then all.
        """
        demand = self.demands[vm]
        zones = self.state.best_zones(demand, sorted(demand.zones))
        tries = [(len(zones), _NO_LIMIT)]
        if len(zones) > _MANY_ZONES and not demand.vm.affinities:
            tries[:0] = (_FEW_ZONES, demand.solo_cost + 1), (4 * _FEW_ZONES, _NO_LIMIT)
        spanned = demand.fewest.nodes
        return any(self._place_on(vm, zones[: count + spanned], limit) for count, limit in tries)

    def _place_on(self, vm: int, zones: Sequence[int], limit: int) -> bool:
        state, demand = self.state, self.demands[vm]
        last_step = state.steps + self.one_vm_steps

        def ceiling() -> int:
            return limit if state.steps < last_step else 0

        zone_sets = tiers(state, demand, zones, ceiling)
        return any(self._add(vm, at) for at in candidates(state, demand, zone_sets, ceiling))

    def _add(self, vm: int, candidate: Candidate) -> bool:
        if added := self.state.add(vm, candidate):
            self._set_cost(vm, candidate.cost)
        return added

    def _remove(self, vm: int) -> None:
        self.state.remove(vm)
        self._set_cost(vm, unplaced_cost(self.demands[vm]))

    def _set_cost(self, vm: int, price: int) -> None:
        solo_cost = self.demands[vm].solo_cost
        if self.costs[vm] > solo_cost >= price:
            del self.dear[bisect_left(self.dear, vm)]
        elif price > solo_cost >= self.costs[vm]:
            insort(self.dear, vm)
        self.total += price - self.costs[vm]
        self.costs[vm] = price

    def _keep_if_best(self) -> None:
        if self.total < self.best.cost:
            memory = {vm: self.state.memory_of(vm) for vm in self.state.memory_may_shift}
            self.best = Solution(self.state.candidates.copy(), memory, self.total)

    def _place_again(self, branching: Branching, limit: int, steps: int) -> bool:
        """Give some VMs any places that cost under `limit` in all. True if the search ended."""
        state = self.state
        before = {vm: state.candidates[vm] for vm in branching.vms if vm in state.candidates}
        for vm in before:
            self._remove(vm)
        ended = branching.run(limit, steps)
        added = [self._add(vm, candidate) for vm, candidate in (branching.best or before).items()]
        self._keep_if_best()
        return ended and all(added)

    def _search_short_list(self, order: Sequence[int], goal: int, steps: int) -> bool:
        """Steps 3 and 4 in turn. True if a search that counts every term of the cost ended."""
        state = self.state
        with_devices = any(demand.vm.request.devices.queries for demand in self.demands)
        early = [_EARLY_ROUND] if with_devices and len(order) <= _VERY_SHORT_LIST else []
        for improving, searching, kind, coarse in (*early, *_ROUNDS):
            self._improve(goal, int(steps * improving))
            if self.best.cost <= goal:
                break
            state.complete, state.memory.exact, state.coarse = True, True, coarse
            limit = min(self.best.cost, cost.UNPLACED - cost.DISTANCE)
            ended = self._place_again(kind(state, order, self.zones), limit, int(steps * searching))
            state.coarse = False
            by_nodes_alone = coarse and kind is Branching and self.best.cost < cost.UNPLACED
            if ended and not by_nodes_alone:
                return True
        return False

    def _improve(self, goal: int, steps: int) -> None:
        """Step 3."""
        state, rng, costs, demands = self.state, self.rng, self.costs, self.demands
        last_step = state.steps + steps
        while self.best.cost > goal and state.steps < last_step and self.dear:
            vm = max(rng.choices(self.dear, k=2), key=lambda vm: costs[vm] - demands[vm].solo_cost)
            vms, zones = self._neighbourhood(vm)
            # An equal total is accepted too: it shuffles the VMs, and may open a way down.
            limit = sum(costs[vm] for vm in vms) + 1
            self._place_again(Branching(state, vms, zones, rng), limit, _REPAIR_STEPS)

    def _neighbourhood(self, vm: int) -> tuple[list[int], list[int]]:
        """A VM and some others to place again, largest first, and the zones that they may use.

        The zones are its own, its devices', up to two with room, and some of one random socket.
        """
        state, rng, demand, zone = self.state, self.rng, self.demands[vm], self.problem.zones
        if not (allowed := demand.zones):
            state.steps += _REPAIR_STEPS
            return [], []
        near = {affinity.node for affinity in demand.vm.affinities}
        zones = [
            *state.zones_of(vm),
            *(z for z in (allowed if near else ()) if zone[z].node in near),
        ]
        roomy = [z for z in allowed if state.zone_room[z] > 0]
        zones += rng.sample(roomy, min(len(roomy), rng.randint(0, 2)))
        if demand not in self.by_socket:
            self.by_socket[demand] = grouped(allowed, lambda z: zone[z].socket)
        beside = self.by_socket[demand][zone[rng.choice(allowed)].socket]
        zones += rng.sample(beside, min(len(beside), demand.fewest.nodes + rng.randint(0, 1)))
        others = list({o: None for z in zones for o in state.vms_in_zone[z] if o != vm})
        vms = [vm, *rng.sample(others, min(len(others), rng.randint(3, 10)))]
        noise = {self.demands[other]: rng.uniform(0.8, 1.25) for other in vms}
        vms.sort(key=lambda o: (self.size[o][0] * noise[self.demands[o]], self.size[o]))
        return vms, sorted({*zones, *(z for other in vms for z in state.zones_of(other))})
