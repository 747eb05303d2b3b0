"""The state of the search: which VM holds which bins, and what is left in them."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from vmplace.arithmetic import split
from vmplace.capacity.flow import BinFlow, Draw
from vmplace.planner.request.shape import memory_unit
from vmplace.planner.solver import cost
from vmplace.planner.solver.beside import Need, PoolDraws, needs_beside
from vmplace.planner.solver.problem import Demand, Problem, Variant

_FULL = 1 << 20  # the load of a zone whose cores, or whose memory, are all in use

Ceiling = Callable[[], int]  # the cost to stay under, which falls as better placements are found


class NodeMinimum(NamedTuple):
    """The least that a VM must take from one of its nodes."""

    node: int
    zones: tuple[int, ...]
    cores: int
    memory_kib: int


class ZoneSet(NamedTuple):
    """The zones that one VM uses, with the least that it must take from each node.

    For 10 cores on nodes 0 and 1 with a minimum of 4 on each, the other 2 may come from either.
    """

    cost: int  # without the term for L3 groups
    variant: Variant
    zones: tuple[int, ...]
    minimums: tuple[NodeMinimum, ...]
    page_kib: int


class Candidate(NamedTuple):
    """A place for a VM: a zone set, and the bins (L3 groups) that it uses in each zone."""

    cost: int
    zone_set: ZoneSet
    bins: tuple[tuple[int, ...], ...]

    def bins_by_node(self) -> list[tuple[int, ...]]:
        """Its bins on each node, in the order of the zone set's minimums."""
        bins = dict(zip(self.zone_set.zones, self.bins, strict=True))
        return [tuple(b for z in m.zones for b in bins[z]) for m in self.zone_set.minimums]


class SearchState:
    """A problem's bins, to which VMs are added and from which they are removed again."""

    def __init__(self, problem: Problem) -> None:
        self.problem, zones, free = problem, problem.zones, problem.free
        self.cores = BinFlow(problem.sizes)
        self.pools = PoolDraws(problem, self.cores)
        self.memory = free.memory_bins(problem.nodes, problem.pages).flow
        self.candidates: dict[int, Candidate] = {}  # of the VMs that have a place
        self._draws: dict[int, tuple[list[Draw], list[Draw]]] = {}  # of their cores and memory
        self.memory_may_shift: set[int] = set()  # those with more memory than their minimums
        self.steps = 0  # the work done so far, which bounds the search
        self.coarse = False  # count only zones in a cost, and neither evenness nor L3 groups
        self.complete = True  # no candidate has been skipped to save steps
        self.zone_room = [sum(self.cores.room[b] for b in zone.bins) for zone in zones]
        self.vms_in_zone: list[dict[int, None]] = [{} for _ in zones]  # sets that keep their order
        self._costs: dict[tuple[int, ...], int] = {}  # of sets of zones

        usable = Counter(c.node for c in free.host.cores if free.reserve.cpus.isdisjoint(c.cpus))
        taken = usable - Counter(core.node for core in free.cores)
        self._core_load = [_FULL // usable[zone.node] for zone in zones]
        self.load = [taken[zone.node] * self._core_load[z] for z, zone in enumerate(zones)]
        self._socket_of = [zone.socket for zone in zones]
        self.socket_load = dict.fromkeys(self._socket_of, 0)
        for zone, load in zip(zones, self.load, strict=True):
            self.socket_load[zone.socket] += load
        # For each rule of apart or together, its VMs in each L3 group, node or socket.
        self._group_use = [free.use_of(group) for group in problem.groups]

    def counted(self, price: int) -> int:
        """A cost, without the terms that a coarse search leaves out."""
        return price - price % cost.DISTANCE if self.coarse else price

    def memory_room(self, node: int, page_kib: int) -> int:
        """The most memory that a VM could get on a node."""
        bins, claimable = self.problem.memory_bins[node, page_kib], self.memory.claimable
        return claimable[bins[0]] if len(bins) == 1 else claimable[bins[0]] + claimable[bins[1]]

    def bins_with_room(self, at: ZoneSet, zone: int) -> list[int]:
        """The bins of one of its zones from which a VM could get a core, or all if it must."""
        bins, claimable = at.variant.region.zones[zone], self.cores.claimable
        if rules := at.variant.l3_rules:
            bins = tuple(b for b in bins if self._keeps(rules, [b]))
        if at.variant.whole_bins:
            return [b for b in bins if claimable[b] == self.problem.sizes[b]]
        return [b for b in bins if claimable[b]]

    def _keeps(self, rules: Iterable[int], bins: Sequence[int]) -> bool:
        """Whether these rules of apart and together let one more of their VMs be in the bins."""
        groups, units = self.problem.groups, self.problem.units
        return not any(groups[n].forbids(units(n, bins), self._group_use[n]) for n in rules)

    def zones_of(self, vm: int) -> tuple[int, ...]:
        """The zones that a VM is in, if it has a place."""
        return self.candidates[vm].zone_set.zones if vm in self.candidates else ()

    def best_zones(
        self, demand: Demand, zones: Iterable[int], rng: random.Random | None = None
    ) -> list[int]:
        """The zones with room: preferred ones, those with idle huge pages, then the emptiest."""
        problem, load, zone = self.problem, self.load, self.problem.zones
        self.steps += 1
        found = [z for z in zones if self.zone_room[z] > 0]
        if rng is not None:
            return sorted(found, key=lambda z: load[z] * (0.6 + rng.random()))
        socket_loads = map(self.socket_load.__getitem__, map(self._socket_of.__getitem__, found))
        found.sort(key=dict(zip(found, socket_loads, strict=True)).__getitem__)
        found.sort(key=load.__getitem__)
        if problem.has_idle_pools:
            cell_kib = max(demand.memory_kib // max(demand.fewest.nodes, 1), 1)
            pools = {z: problem.memory_bins[zone[z].node, demand.vm.pages[0]][:-1] for z in found}
            found.sort(key=lambda z: sum(self.memory.room[b] for b in pools[z]) < cell_kib)
        if demand.preferred_nodes:
            found.sort(key=lambda z: zone[z].node not in demand.preferred_nodes)
        return found

    def cost_on(self, demand: Demand, variant: Variant, zones: tuple[int, ...]) -> int | None:
        """A VM's cost on these zones, but for evenness and L3 groups. None if a rule forbids it."""
        problem = self.problem
        if demand.groups:
            by_zone = (number for number in demand.groups if number not in variant.l3_rules)
            if not self._keeps(by_zone, [problem.zones[z].bins[0] for z in zones]):
                return None
        if zones in self._costs and not demand.vm.affinities:
            return self._costs[zones] + variant.cost
        nodes = {problem.zones[z].node for z in zones}
        sockets = {problem.zones[z].socket for z in zones}
        if zones not in self._costs:
            distance = cost.distances(problem.host, nodes)
            self._costs[zones] = cost.of_spread(len(sockets), len(nodes), distance)
        steps = demand.vm.device_steps(nodes, sockets, demand.fewest)
        return None if steps is None else self._costs[zones] + variant.cost + cost.FAR * steps

    def add(self, vm: int, candidate: Candidate) -> bool:
        """Give a VM a candidate's cores and memory, if they can be had."""
        self.steps += len(candidate.bins)
        demand = self.problem.demands[vm]
        if (rules := candidate.zone_set.variant.l3_rules) and not self._keeps(
            rules, [*chain(*candidate.bins)]
        ):
            return False
        memory = self.memory.take_all(self._memory_needs(demand, candidate.zone_set))
        if memory is None:
            return False
        needs = core_needs(candidate, self.cores.claimable)
        needs += needs_beside(self.problem, demand.vm, candidate.zone_set.variant, candidate.bins)
        cores = self.cores.take_all(needs)
        if cores is None or not self.pools.add(demand.vm, candidate.zone_set.zones):
            self.cores.give_back(*cores or ())
            self.memory.give_back(*memory)
            return False
        self.candidates[vm], self._draws[vm] = candidate, (cores, memory)
        if len(memory) > len(candidate.zone_set.minimums):
            self.memory_may_shift.add(vm)
        self._count(demand, candidate, 1)
        for z in candidate.zone_set.zones:
            self.vms_in_zone[z][vm] = None
        return True

    def remove(self, vm: int) -> None:
        """Free a VM's cores and memory."""
        candidate, (cores, memory) = self.candidates.pop(vm), self._draws.pop(vm)
        self.memory_may_shift.discard(vm)
        self.cores.give_back(*cores)
        self.pools.remove(self.problem.demands[vm].vm, candidate.zone_set.zones)
        self.memory.give_back(*memory)
        self._count(self.problem.demands[vm], candidate, -1)
        for z in candidate.zone_set.zones:
            del self.vms_in_zone[z][vm]

    def memory_of(self, vm: int) -> list[int]:
        """For a VM whose memory may shift, what it has now on each of its nodes."""
        at, rest = self.candidates[vm].zone_set, self._draws[vm][1][-1]
        counted: set[int] = set()  # nodes without memory share a neighbour's bins
        sizes = []
        for minimum in at.minimums:
            bins = set(self.problem.memory_bins[minimum.node, at.page_kib]) - counted
            sizes.append(minimum.memory_kib + sum(map(rest.amount, bins)))
            counted |= bins
        return sizes

    def _memory_needs(self, demand: Demand, at: ZoneSet) -> list[Need]:
        """Each node's minimum with its share of QEMU's own memory, then the rest from any."""
        count, qemu_kib = len(at.minimums), self.problem.free.per_vm_kib
        shares = split(qemu_kib, [1] * count) if count > 1 else [qemu_kib]
        needs, rest = [], demand.memory_kib
        for (node, _, _, kib), share in zip(at.minimums, shares, strict=True):
            needs.append((kib + share, self.problem.memory_bins[node, at.page_kib], 1))
            rest -= kib
        if rest > 0 and count > 1:
            anywhere = tuple(dict.fromkeys(b for _, bins, _ in needs for b in bins))
            needs.append((rest, anywhere, memory_unit(at.page_kib, demand.memory_kib)))
        return needs

    def _count(self, demand: Demand, candidate: Candidate, sign: int) -> None:
        """Update the tallies for a VM that comes (1) or goes (-1)."""
        problem, at = self.problem, candidate.zone_set
        count = len(at.zones)
        helpers = demand.vm.helper_cores if count == 1 else 0
        for minimum in at.minimums:
            if len(minimum.zones) == 1:
                self.zone_room[minimum.zones[0]] -= sign * (minimum.cores + helpers)
        for z in at.zones:
            zone = problem.zones[z]
            load = at.variant.cores * self._core_load[z]
            load += demand.memory_kib * _FULL // (problem.most_kib[zone.node] + 1)
            self.load[z] += sign * (load // count)
            self.socket_load[zone.socket] += sign * (load // count)
        for number in demand.groups:
            for unit in problem.units(number, chain(*candidate.bins)):
                self._group_use[number][unit] += sign


def core_needs(candidate: Candidate, claimable: Sequence[int] = ()) -> list[Need]:
    """The cores of a VM's vCPUs: each node's minimum, then the rest from any node.

    Given what the bins have, a node's minimum rises to what the other nodes cannot hold.
    """
    at, total = candidate.zone_set, candidate.zone_set.variant.cores
    if len(at.zones) == 1:
        needs = [(total, candidate.bins[0], 1)]
    else:
        by_node = candidate.bins_by_node()
        most = [sum(claimable[b] for b in bins) if claimable else total for bins in by_node]
        slack = sum(most) - total if claimable else total
        sizes = [max(m.cores, cores - slack) for m, cores in zip(at.minimums, most, strict=True)]
        needs = [(size, bins, 1) for size, bins in zip(sizes, by_node, strict=True)]
        if total > sum(sizes):
            needs.append((total - sum(sizes), tuple(b for bins in candidate.bins for b in bins), 1))
    return needs
