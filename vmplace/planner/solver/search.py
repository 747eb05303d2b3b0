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
from vmplace.planner.solver.candidates import options
from vmplace.planner.solver.problem import Demand, Problem
from vmplace.planner.solver.state import Option, SearchState
from vmplace.planner.solver.zones import tiers

_STEPS = 14_000
_STEPS_PER_VM = 110
_FLOOR_STEPS = 600
_REPAIR_STEPS = 150
_WHOLE_VMS = 16
# Shares of the steps for improving and for searching whole, that search, and whether it is rough.
# Most short lists are settled by the first, small round.
_ROUNDS = ((0.05, 0.05, Branching, False), (0.2, 0.4, Branching, True), (0.15, 0.6, TwoLevel, True))
_NEVER = cost.UNPLACED << 40


@dataclass(frozen=True)
class Result:
    """The best placement found. VMs are numbered as the problem's demands."""

    options: dict[int, Option]  # lacks the VMs that found no place
    memory: dict[int, list[int]]  # KiB at each stake
    cost: int
    proven: bool  # nothing costs less or, if a VM has no place, the list cannot fit


def search(problem: Problem, effort: float = 1.0, any_fit: bool = False) -> Result:
    """Place the problem's VMs. With `any_fit`, stop as soon as all have a place."""
    return _Search(problem, effort).run(any_fit)


class _Search:
    def __init__(self, problem: Problem, effort: float) -> None:
        self.problem, self.effort = problem, effort
        self.board = SearchState(problem)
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
        board = self.board
        sure, hopeless = self._find_floors()
        floors = sum(demand.floor for demand in self.demands)
        order = sorted(range(len(self.demands)), key=lambda vm: (not self._tied(vm), self.size[vm]))
        self._construct(order)
        if hopeless or self._exceeds_totals():
            return self._result(sure or not hopeless)
        goal = cost.UNPLACED - 1 if any_fit else floors
        steps = int(self.effort * (_STEPS + _STEPS_PER_VM * len(order)))
        if len(order) > _WHOLE_VMS:
            self._improve(goal, steps)
        elif self._settle(order, goal, steps):
            return self._result(sure and board.complete and board.memory.exact)
        bound = floors if sure else sum(demand.bound for demand in self.demands)
        return self._result(self.best.cost <= bound)

    def _result(self, proven: bool) -> Result:
        return Result(self.best.options, self.best.memory, self.best.cost, proven)

    def _tied(self, vm: int) -> bool:
        """Whether a VM has few places to choose from, so that it should choose first."""
        demand = self.demands[vm]
        few = sum(len(form.region.zones) for form in demand.forms) < len(self.zones)
        return bool(demand.anchors or demand.groups or few)

    def _find_floors(self) -> tuple[bool, bool]:
        """Set each demand's floor. Returns whether all are certain, and whether one cannot fit."""
        board, sure, hopeless = self.board, True, False
        for vm in self.alone:
            demand = self.demands[vm]
            board.complete = True
            branching = Branching(board, [vm], self.zones, None)
            ended = branching.run(cost.UNPLACED, _FLOOR_STEPS + 20 * len(self.zones))
            certain = (ended and board.complete) or branching.limit == demand.bound
            if branching.best:
                demand.floor = branching.limit
            elif certain:
                return True, True
            sure = sure and certain
            hopeless = hopeless or (ended and not branching.best and len(self.demands) == 1)
        return sure, hopeless

    def _exceeds_totals(self) -> bool:
        problem = self.problem
        memory_kib = sum(d.memory_kib + problem.stock.per_vm_kib for d in self.demands)
        cores = sum(demand.cores for demand in self.demands)
        return cores > sum(map(len, problem.bins)) or memory_kib > sum(problem.memory)

    def _construct(self, order: Sequence[int]) -> None:
        board = self.board
        failed: set[Demand] = set()
        for vm in order:
            demand = self.demands[vm]
            if demand in failed:
                continue
            last_step = board.steps + _FLOOR_STEPS + 20 * len(self.zones)

            def ceiling(last_step: int = last_step) -> int:
                return _NEVER if board.steps < last_step else 0

            sites = tiers(board, demand, ranked(board, demand, self.zones, None), ceiling)
            if not any(self._put(vm, option) for option in options(board, demand, sites, ceiling)):
                failed.add(demand)
        self._note()

    def _put(self, vm: int, option: Option) -> bool:
        if not self.board.put(vm, option):
            return False
        self.total += option.cost - self.costs[vm]
        self.costs[vm] = option.cost
        return True

    def _note(self) -> None:
        """Keep the board's placement if it is the best so far."""
        if self.total < self.best.cost:
            held = self.board.held
            chosen = {vm: holding.option for vm, holding in held.items()}
            self.best = Result(
                chosen, {vm: self.board.memory_of(vm) for vm in held}, self.total, False
            )

    def _place_again(self, branching: Branching, limit: int, steps: int) -> bool:
        """Replace some VMs' options by any that cost under `limit`. True if the search ended."""
        board = self.board
        before = {vm: board.held[vm].option for vm in branching.vms if vm in board.held}
        for vm in before:
            board.lift(vm)
            self.total += left_out(self.demands[vm]) - self.costs[vm]
            self.costs[vm] = left_out(self.demands[vm])
        ended = branching.run(limit, steps)
        placed = [self._put(vm, option) for vm, option in (branching.best or before).items()]
        self._note()
        return ended and all(placed)

    def _settle(self, order: Sequence[int], goal: int, steps: int) -> bool:
        """Improve a short list and search it whole, in turn. True if a whole search ended."""
        board = self.board
        for improving, searching, kind, rough in _ROUNDS:
            self._improve(goal, int(steps * improving))
            if self.best.cost <= goal:
                break
            board.complete, board.memory.exact, board.rough = True, True, rough
            limit = min(self.best.cost, cost.UNPLACED - cost.DISTANCE)
            ended = self._place_again(
                kind(board, order, self.zones, None), limit, int(steps * searching)
            )
            board.rough = False
            by_nodes_alone = rough and kind is Branching and self.best.cost < cost.UNPLACED
            if ended and not by_nodes_alone:
                return True
        return False

    def _improve(self, goal: int, steps: int) -> None:
        board, rng = self.board, self.rng
        last_step = board.steps + steps
        while self.best.cost > goal and board.steps < last_step:
            above = [vm for vm, paid in enumerate(self.costs) if paid > self.demands[vm].floor]
            if not above:
                return
            vm = max(
                rng.choices(above, k=2), key=lambda vm: self.costs[vm] - self.demands[vm].floor
            )
            vms, zones = self._neighbours(vm)
            # An equal total is accepted too: it shuffles the board, and may open a way down.
            limit = sum(self.costs[vm] for vm in vms) + 1
            self._place_again(Branching(board, vms, zones, rng), limit, _REPAIR_STEPS)

    def _neighbours(self, vm: int) -> tuple[list[int], list[int]]:
        """A VM and some others to place again, and the zones that they may use."""
        board, rng, demand = self.board, self.rng, self.demands[vm]
        allowed = list({z: None for form in demand.forms for z in form.region.zones})
        if not allowed:
            board.steps += _REPAIR_STEPS
            return [], []
        zones = list(board.held[vm].option.site.zones) if vm in board.held else []
        near = [
            z for z in allowed if any(self.problem.zones[z].node == a.node for a in demand.anchors)
        ]
        roomy = [z for z in allowed if board.zone_room[z] > 0]
        zones += near + rng.sample(roomy, min(len(roomy), rng.randint(0, 2)))
        seed = self.problem.zones[rng.choice(allowed)]
        beside = [z for z in allowed if self.problem.zones[z].socket == seed.socket]
        zones += rng.sample(beside, min(len(beside), demand.fewest.nodes + rng.randint(0, 1)))
        tenants = [
            other for other in {o: None for z in zones for o in board.tenants[z]} if other != vm
        ]
        vms = [vm, *rng.sample(tenants, min(len(tenants), rng.randint(3, 10)))]
        zones += [
            z for other in vms if other in board.held for z in board.held[other].option.site.zones
        ]
        noise = {self.demands[other]: rng.uniform(0.8, 1.25) for other in vms}
        vms.sort(key=lambda o: (self.size[o][0] * noise[self.demands[o]], self.size[o]))
        return vms, sorted(set(zones))
