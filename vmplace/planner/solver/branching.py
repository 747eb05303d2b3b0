"""Branch and bound over the options of a few VMs."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence

from vmplace.planner.solver import cost
from vmplace.planner.solver.candidates import options
from vmplace.planner.solver.problem import Demand
from vmplace.planner.solver.state import Option, SearchState, ZoneSet
from vmplace.planner.solver.zones import sites_like, tiers

_NONE: frozenset[object] = frozenset()


def left_out(demand: Demand) -> int:
    """The cost of giving a VM no place."""
    return cost.UNPLACED * demand.cores


def ranked(
    board: SearchState, demand: Demand, zones: Iterable[int], rng: random.Random | None
) -> list[int]:
    """The zones with room: the VM's home, those with idle huge pages, then the emptiest."""
    problem, load, room = board.problem, board.load, board.zone_room
    board.steps += 1
    free = [z for z in zones if room[z] > 0]
    if rng is not None:
        return sorted(free, key=lambda z: load[z] * (0.6 + rng.random()))
    free.sort(key=lambda z: (load[z], board.socket_load[problem.zones[z].socket]))
    if problem.pooled:
        part = max(demand.memory_kib // max(demand.fewest.nodes, 1), 1)
        pools = {z: problem.memory_bins[problem.zones[z].node, demand.pages[0]][:-1] for z in free}
        free.sort(key=lambda z: sum(board.memory.room[b] for b in pools[z]) < part)
    if demand.home:
        free.sort(key=lambda z: problem.zones[z].node not in demand.home)
    return free


class Branching:
    """A search over VMs that are off the board. It leaves the board as it was.

    With `rng`, ties are broken by chance and towards snug fits; without, towards spreading.
    """

    def __init__(
        self,
        board: SearchState,
        vms: Sequence[int],
        zones: Sequence[int],
        rng: random.Random | None,
    ) -> None:
        self.board, self.vms, self.zones, self.rng = board, vms, zones, rng
        self.demands = [board.problem.demands[vm] for vm in vms]
        self.floors = [board.judged(demand.floor) for demand in self.demands]
        self.best: dict[int, Option] | None = None
        self.limit = self.last_step = 0

    def run(self, limit: int, steps: int) -> bool:
        """Look for a total below `limit`. True if the search ended within its steps."""
        board = self.board
        self.limit, self.last_step = board.judged(limit), board.steps + steps
        self._descend(0, 0, sum(self.floors), _NONE)
        return board.steps < self.last_step

    def _found(self, spent: int) -> None:
        held = self.board.held
        self.best = {vm: held[vm].option for vm in self.vms if vm in held}
        self.limit = spent

    def _tiers(self, depth: int, ceiling: Callable[[], int]) -> Iterable[Iterator[ZoneSet]]:
        board, demand = self.board, self.demands[depth]
        slack = ceiling() - self.floors[depth]
        if self.rng is None and depth and self._forced_spanning(depth) >= slack:
            return ()
        return tiers(board, demand, ranked(board, demand, self.zones, self.rng), ceiling)

    def _twin_follows(self, depth: int) -> bool:
        return self.demands[depth + 1 : depth + 2] == [self.demands[depth]]

    def _descend(self, depth: int, spent: int, floors: int, barred: frozenset[object]) -> None:
        if depth == len(self.vms):
            self._found(spent)
            return
        board, vm, demand = self.board, self.vms[depth], self.demands[depth]
        floors -= self.floors[depth]
        # Once an option is searched through, an equal VM after this one need not try it.
        twin_follows = self._twin_follows(depth)

        def ceiling() -> int:
            return self.limit - spent - floors if board.steps < self.last_step else 0

        snug = self.rng is not None
        for option in options(board, demand, self._tiers(depth, ceiling), ceiling, snug):
            key = option.cost, option.bins, id(option.site.form)
            if key not in barred and board.put(vm, option):
                paid = spent + board.judged(option.cost)
                self._descend(depth + 1, paid, floors, barred if twin_follows else _NONE)
                board.lift(vm)
                barred |= {key} if twin_follows else _NONE
            if ceiling() <= self.floors[depth]:
                return
        if left_out(demand) < ceiling():
            self._descend(depth + 1, spent + left_out(demand), floors, _NONE)

    def _forced_spanning(self, depth: int) -> int:
        """The least that the remaining VMs add by spanning, where no one zone can hold them."""
        board, problem = self.board, self.board.problem
        single = [d for d in self.demands[depth:] if d.floor % cost.SOCKET < 2 * cost.NODE]
        if not single or not problem.whole_nodes or problem.pooled:
            return 0
        board.steps += 1
        cores = sorted(demand.cores for demand in single)
        sizes = sorted(demand.memory_kib + problem.stock.per_vm_kib for demand in single)
        places, fitting = 0, set()
        for z in self.zones:
            free, kib = (
                board.zone_room[z],
                board.memory_room(problem.zones[z].node, single[0].pages[0]),
            )
            most = kib - problem.stock.per_vm_kib
            fitting |= {i for i, d in enumerate(single) if d.cores <= free and d.memory_kib <= most}
            for count, size in zip(cores, sizes, strict=True):
                free, kib = free - count, kib - size
                if free < 0 or kib < 0:
                    break
                places += 1
        forced = len(single) - min(places, len(fitting))
        # A VM that spans may save on every lesser term.
        return forced and forced * cost.NODE - sum(demand.floor % cost.NODE for demand in single)


class TwoLevel(Branching):
    """A rough search of all VMs that works out evenness and L3 groups only for whole layouts.

    A plain search would find the same dead ends among nodes again under each choice of L3 groups.
    """

    def run(self, limit: int, steps: int) -> bool:
        """Look for a total below `limit`. True if the search ended within its steps."""
        self._exact_limit = limit
        self._fine = SearchState(self.board.problem)
        return super().run(limit + cost.DISTANCE, steps)

    def _found(self, spent: int) -> None:
        board, fine = self.board, self._fine
        inner = _OnSites(fine, self.vms, [board.held[vm].option.site for vm in self.vms])
        fine.steps = board.steps
        inner.run(self._exact_limit, self.last_step - board.steps)
        board.steps = fine.steps
        board.complete = board.complete and fine.complete and fine.memory.exact
        if inner.best:
            self.best, self._exact_limit = inner.best, inner.limit
            self.limit = spent + cost.DISTANCE


class _OnSites(Branching):
    """A search in which each VM's zones are given."""

    def __init__(self, board: SearchState, vms: Sequence[int], sites: Sequence[ZoneSet]) -> None:
        super().__init__(board, vms, (), None)
        self.sites = sites
        self.floors = [self._floor(depth) for depth in range(len(vms))]

    def _floor(self, depth: int) -> int:
        """What a VM costs on its zones before any other is placed."""
        demand, most = self.demands[depth], left_out(self.demands[depth])
        found = options(self.board, demand, self._tiers(depth, lambda: most), lambda: most)
        first = next(found, None) if self.board.problem.l3_in_order else None
        price = self.sites[depth].cost
        return max(first.cost if first else price - price % cost.DISTANCE, demand.floor)

    def _tiers(self, depth: int, ceiling: Callable[[], int]) -> Iterable[Iterator[ZoneSet]]:
        return [sites_like(self.board, self.demands[depth], self.sites[depth])]

    def _twin_follows(self, depth: int) -> bool:
        return False
