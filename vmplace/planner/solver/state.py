"""The state of the search: which VM holds which bins."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vmplace.arithmetic import split
from vmplace.capacity.flow import BinFlow, Draw
from vmplace.capacity.free import clash
from vmplace.planner.solver import cost
from vmplace.planner.solver.problem import Demand, Problem, Variant
from vmplace.units import MIB

_FULL = 1 << 20  # the load of a zone whose cores, or whose memory, are all in use


class NodeMinimum(NamedTuple):
    """The least that a VM has on one of its nodes."""

    node: int
    zones: tuple[int, ...]
    cores: int
    memory_kib: int


class ZoneSet(NamedTuple):
    """Zones for a VM. What its stakes do not cover may be in any of them."""

    cost: int  # but for its L3 groups
    variant: Variant
    zones: tuple[int, ...]
    minimums: tuple[NodeMinimum, ...]
    page_kib: int


class Candidate(NamedTuple):
    """A site, and the bins that the VM uses in each of its zones."""

    cost: int
    zone_set: ZoneSet
    bins: tuple[tuple[int, ...], ...]

    def bins_of(self, minimum: NodeMinimum) -> tuple[int, ...]:
        """The bins on a stake's node."""
        pairs = zip(self.zone_set.zones, self.bins, strict=True)
        return tuple(b for z, bins in pairs if z in minimum.zones for b in bins)


class _Holding(NamedTuple):
    candidate: Candidate
    cores: list[Draw]
    memory: list[Draw]


def memory_unit(page_kib: int, memory_kib: int) -> int:
    """The unit in which a VM's memory is divided among nodes."""
    return page_kib or (1 if memory_kib % MIB else MIB)


class SearchState:
    """VMs put on a problem's bins, and taken off again."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.cores = BinFlow([len(cores) for cores in problem.bins])
        self.memory = problem.free.memory_bins(problem.nodes, problem.pages).flow
        self.held: dict[int, _Holding] = {}
        self.steps = 0  # the work done so far, which bounds the search
        self.coarse = False  # judge by zones alone: leave out evenness and L3 groups
        self.complete = True  # no option has been passed over for lack of time
        zones, free = problem.zones, problem.free
        self.zone_room = [sum(self.cores.room[b] for b in zone.bins) for zone in zones]
        self.vms_in_zone: list[dict[int, None]] = [{} for _ in zones]

        open_cores = Counter(
            core.node for core in problem.host.cores if free.reserve.cpus.isdisjoint(core.cpus)
        )
        free_cores = Counter(core.node for cores in problem.bins for core in cores)
        self._core_load = [_FULL // open_cores[zone.node] for zone in zones]
        self.load = [
            (open_cores[zone.node] - free_cores[zone.node]) * weight
            for zone, weight in zip(zones, self._core_load, strict=True)
        ]
        self.socket_load: Counter[int] = Counter()
        for zone, load in zip(zones, self.load, strict=True):
            self.socket_load[zone.socket] += load
        self.group_use = [
            Counter(
                home[group.level == "node"]
                for name in group.vms
                for home in free.homes.get(name, ())
            )
            for group in problem.groups
        ]

    def judged(self, price: int) -> int:
        """A cost, without the terms that do not count at present."""
        return price - price % cost.DISTANCE if self.coarse else price

    def memory_room(self, node: int, page_kib: int) -> int:
        """The most memory that a VM could get on a node."""
        bins, claimable = self.problem.memory_bins[node, page_kib], self.memory.claimable
        return claimable[bins[0]] if len(bins) == 1 else claimable[bins[0]] + claimable[bins[1]]

    def admits(self, demand: Demand, zones: Iterable[int]) -> bool:
        """Whether the VM's groups let it use these zones."""
        for number in demand.groups:
            group, use = self.problem.groups[number], self.group_use[number]
            units = {getattr(self.problem.zones[z], group.level) for z in zones}
            if clash(group, units, {unit for unit, count in use.items() if count}):
                return False
        return True

    def add(self, vm: int, candidate: Candidate) -> bool:
        """Give a VM an option's cores and memory, if they can be had."""
        self.steps += len(candidate.bins)
        demand = self.problem.demands[vm]
        memory = _take_all(self.memory, self._memory_needs(demand, candidate.zone_set))
        if memory is None:
            return False
        cores = _take_all(self.cores, core_needs(demand, candidate, self.cores.claimable))
        if cores is None:
            _give_all(self.memory, memory)
            return False
        self.held[vm] = _Holding(candidate, cores, memory)
        self._count(demand, candidate.zone_set, 1)
        for z in candidate.zone_set.zones:
            self.vms_in_zone[z][vm] = None
        return True

    def remove(self, vm: int) -> None:
        """Take a VM off the board."""
        candidate, cores, memory = self.held.pop(vm)
        _give_all(self.cores, cores)
        _give_all(self.memory, memory)
        self._count(self.problem.demands[vm], candidate.zone_set, -1)
        for z in candidate.zone_set.zones:
            del self.vms_in_zone[z][vm]

    def memory_of(self, vm: int) -> list[int]:
        """The memory that a VM has now at each of its stakes."""
        candidate, _, draws = self.held[vm]
        minimums = candidate.zone_set.minimums
        sizes = [minimum.memory_kib for minimum in minimums]
        if len(draws) > len(minimums):
            counted: set[int] = set()  # nodes without memory share a neighbour's bins
            for i, minimum in enumerate(minimums):
                bins = (
                    set(self.problem.memory_bins[minimum.node, candidate.zone_set.page_kib])
                    - counted
                )
                sizes[i] += sum(map(draws[-1].amount, bins))
                counted |= bins
        return sizes

    def _memory_needs(
        self, demand: Demand, zone_set: ZoneSet
    ) -> list[tuple[int, tuple[int, ...], int]]:
        problem, page = self.problem, zone_set.page_kib
        overhead = problem.free.per_vm_kib
        if len(zone_set.minimums) == 1:
            minimum = zone_set.minimums[0]
            return [(minimum.memory_kib + overhead, problem.memory_bins[minimum.node, page], 1)]
        needs = [
            (minimum.memory_kib + kib, problem.memory_bins[minimum.node, page], 1)
            for minimum, kib in zip(
                zone_set.minimums, split(overhead, [1] * len(zone_set.minimums)), strict=True
            )
        ]
        rest = demand.memory_kib - sum(minimum.memory_kib for minimum in zone_set.minimums)
        if rest > 0:
            anywhere = tuple(dict.fromkeys(b for _, bins, _ in needs for b in bins))
            needs.append((rest, anywhere, memory_unit(page, demand.memory_kib)))
        return needs

    def _count(self, demand: Demand, zone_set: ZoneSet, sign: int) -> None:
        problem, count = self.problem, len(zone_set.zones)
        for minimum in zone_set.minimums:
            if len(minimum.zones) == 1:
                self.zone_room[minimum.zones[0]] -= sign * (
                    minimum.cores + demand.emulator_cores * (count == 1)
                )
        for z in zone_set.zones:
            zone = problem.zones[z]
            load = zone_set.variant.cores * self._core_load[z]
            load += demand.memory_kib * _FULL // (problem.most_kib[zone.node] + 1)
            self.load[z] += sign * (load // count)
            self.socket_load[zone.socket] += sign * (load // count)
            for number in demand.groups:
                self.group_use[number][getattr(zone, problem.groups[number].level)] += sign


def core_needs(
    demand: Demand, candidate: Candidate, claimable: Sequence[int] = ()
) -> list[tuple[int, tuple[int, ...], int]]:
    """(cores, bins, unit) for each stake, then for the rest, then for an emulator's core.

    Given what the bins have, a stake also gets what the other stakes cannot hold.
    """
    zone_set = candidate.zone_set
    if len(zone_set.zones) == 1:
        needs = [(zone_set.variant.cores, candidate.bins[0], 1)]
    else:
        places = [candidate.bins_of(minimum) for minimum in zone_set.minimums]
        most = [
            sum(claimable[b] for b in bins) if claimable else zone_set.variant.cores
            for bins in places
        ]
        slack = sum(most) - zone_set.variant.cores if claimable else zone_set.variant.cores
        needs = [
            (max(minimum.cores, cores - slack), bins, 1)
            for minimum, cores, bins in zip(zone_set.minimums, most, places, strict=True)
        ]
        if (rest := zone_set.variant.cores - sum(cores for cores, _, _ in needs)) > 0:
            needs.append((rest, tuple(b for bins in candidate.bins for b in bins), 1))
    if demand.emulator_cores:
        needs.append(
            (1, tuple(b for z in zone_set.zones for b in zone_set.variant.region.zones[z]), 1)
        )
    return needs


def _take_all(flow: BinFlow, needs: list[tuple[int, tuple[int, ...], int]]) -> list[Draw] | None:
    draws: list[Draw] = []
    for amount, bins, unit in needs:
        draw = flow.take(amount, bins, unit)
        if draw is None:
            _give_all(flow, draws)
            return None
        draws.append(draw)
    return draws


def _give_all(flow: BinFlow, draws: list[Draw]) -> None:
    for draw in draws:
        flow.give_back(draw)
