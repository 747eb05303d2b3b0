"""The state of the search: which VM holds which bins."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vmplace.arithmetic import split
from vmplace.capacity.free import clash
from vmplace.planner.solver import cost
from vmplace.planner.solver.flow import BinFlow, Draw
from vmplace.planner.solver.problem import Demand, Form, Problem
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
    form: Form
    zones: tuple[int, ...]
    stakes: tuple[NodeMinimum, ...]
    page_kib: int


class Option(NamedTuple):
    """A site, and the bins that the VM uses in each of its zones."""

    cost: int
    site: ZoneSet
    bins: tuple[tuple[int, ...], ...]

    def bins_of(self, stake: NodeMinimum) -> tuple[int, ...]:
        """The bins on a stake's node."""
        pairs = zip(self.site.zones, self.bins, strict=True)
        return tuple(b for z, bins in pairs if z in stake.zones for b in bins)


class _Holding(NamedTuple):
    option: Option
    cores: list[Draw]
    memory: list[Draw]


def granule(page_kib: int, memory_kib: int) -> int:
    """The unit in which a VM's memory is divided among nodes."""
    return page_kib or (1 if memory_kib % MIB else MIB)


class SearchState:
    """VMs put on a problem's bins, and taken off again."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.cores = BinFlow([len(cores) for cores in problem.bins])
        self.memory = BinFlow(problem.memory)
        self.held: dict[int, _Holding] = {}
        self.steps = 0  # the work done so far, which bounds the search
        self.rough = False  # judge by zones alone: leave out evenness and L3 groups
        self.complete = True  # no option has been passed over for lack of time
        zones, stock = problem.zones, problem.stock
        self.zone_room = [sum(self.cores.room[b] for b in zone.bins) for zone in zones]
        self.tenants: list[dict[int, None]] = [{} for _ in zones]

        open_cores = Counter(
            core.node for core in problem.host.cores if stock.share.cpus.isdisjoint(core.cpus)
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
                for home in stock.homes.get(name, ())
            )
            for group in problem.groups
        ]

    def judged(self, price: int) -> int:
        """A cost, without the terms that do not count at present."""
        return price - price % cost.DISTANCE if self.rough else price

    def memory_room(self, node: int, page_kib: int) -> int:
        """The most memory that a VM could get on a node."""
        bins, firm = self.problem.memory_bins[node, page_kib], self.memory.firm
        return firm[bins[0]] if len(bins) == 1 else firm[bins[0]] + firm[bins[1]]

    def admits(self, demand: Demand, zones: Iterable[int]) -> bool:
        """Whether the VM's groups let it use these zones."""
        for number in demand.groups:
            group, use = self.problem.groups[number], self.group_use[number]
            units = {getattr(self.problem.zones[z], group.level) for z in zones}
            if clash(group, units, {unit for unit, count in use.items() if count}):
                return False
        return True

    def put(self, vm: int, option: Option) -> bool:
        """Give a VM an option's cores and memory, if they can be had."""
        self.steps += len(option.bins)
        demand = self.problem.demands[vm]
        memory = _take_all(self.memory, self._memory_needs(demand, option.site))
        if memory is None:
            return False
        cores = _take_all(self.cores, core_needs(demand, option, self.cores.firm))
        if cores is None:
            _give_all(self.memory, memory)
            return False
        self.held[vm] = _Holding(option, cores, memory)
        self._count(demand, option.site, 1)
        for z in option.site.zones:
            self.tenants[z][vm] = None
        return True

    def lift(self, vm: int) -> None:
        """Take a VM off the board."""
        option, cores, memory = self.held.pop(vm)
        _give_all(self.cores, cores)
        _give_all(self.memory, memory)
        self._count(self.problem.demands[vm], option.site, -1)
        for z in option.site.zones:
            del self.tenants[z][vm]

    def memory_of(self, vm: int) -> list[int]:
        """The memory that a VM has now at each of its stakes."""
        option, _, draws = self.held[vm]
        stakes = option.site.stakes
        sizes = [stake.memory_kib for stake in stakes]
        if len(draws) > len(stakes):
            counted: set[int] = set()  # nodes without memory share a neighbour's bins
            for i, stake in enumerate(stakes):
                bins = set(self.problem.memory_bins[stake.node, option.site.page_kib]) - counted
                sizes[i] += sum(map(draws[-1].amount, bins))
                counted |= bins
        return sizes

    def _memory_needs(
        self, demand: Demand, site: ZoneSet
    ) -> list[tuple[int, tuple[int, ...], int]]:
        problem, page = self.problem, site.page_kib
        overhead = problem.stock.per_vm_kib
        if len(site.stakes) == 1:
            stake = site.stakes[0]
            return [(stake.memory_kib + overhead, problem.memory_bins[stake.node, page], 1)]
        needs = [
            (stake.memory_kib + kib, problem.memory_bins[stake.node, page], 1)
            for stake, kib in zip(site.stakes, split(overhead, [1] * len(site.stakes)), strict=True)
        ]
        rest = demand.memory_kib - sum(stake.memory_kib for stake in site.stakes)
        if rest > 0:
            anywhere = tuple(dict.fromkeys(b for _, bins, _ in needs for b in bins))
            needs.append((rest, anywhere, granule(page, demand.memory_kib)))
        return needs

    def _count(self, demand: Demand, site: ZoneSet, sign: int) -> None:
        problem, count = self.problem, len(site.zones)
        for stake in site.stakes:
            if len(stake.zones) == 1:
                self.zone_room[stake.zones[0]] -= sign * (
                    stake.cores + demand.helper * (count == 1)
                )
        for z in site.zones:
            zone = problem.zones[z]
            load = site.form.cores * self._core_load[z]
            load += demand.memory_kib * _FULL // (problem.most_kib[zone.node] + 1)
            self.load[z] += sign * (load // count)
            self.socket_load[zone.socket] += sign * (load // count)
            for number in demand.groups:
                self.group_use[number][getattr(zone, problem.groups[number].level)] += sign


def core_needs(
    demand: Demand, option: Option, firm: Sequence[int] = ()
) -> list[tuple[int, tuple[int, ...], int]]:
    """(cores, bins, unit) for each stake, then for the rest, then for an emulator's core.

    Given what the bins have, a stake also gets what the other stakes cannot hold.
    """
    site = option.site
    if len(site.zones) == 1:
        needs = [(site.form.cores, option.bins[0], 1)]
    else:
        places = [option.bins_of(stake) for stake in site.stakes]
        most = [sum(firm[b] for b in bins) if firm else site.form.cores for bins in places]
        slack = sum(most) - site.form.cores if firm else site.form.cores
        needs = [
            (max(stake.cores, cores - slack), bins, 1)
            for stake, cores, bins in zip(site.stakes, most, places, strict=True)
        ]
        if (rest := site.form.cores - sum(cores for cores, _, _ in needs)) > 0:
            needs.append((rest, tuple(b for bins in option.bins for b in bins), 1))
    if demand.helper:
        needs.append((1, tuple(b for z in site.zones for b in site.form.region.zones[z]), 1))
    return needs


def _take_all(ledger: BinFlow, needs: list[tuple[int, tuple[int, ...], int]]) -> list[Draw] | None:
    draws: list[Draw] = []
    for amount, bins, unit in needs:
        draw = ledger.take(amount, bins, unit)
        if draw is None:
            _give_all(ledger, draws)
            return None
        draws.append(draw)
    return draws


def _give_all(ledger: BinFlow, draws: list[Draw]) -> None:
    for draw in draws:
        ledger.give_back(draw)
