"""All VMs into seats, in stages: those that stay, sized ones, open ones, then shared ones."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from vmplace.arithmetic import largest
from vmplace.capacity.free import Allocation, FreeResources
from vmplace.idset import EMPTY
from vmplace.limits import MAX_VMS
from vmplace.model.request import Group
from vmplace.planner.dedicated import seat_all
from vmplace.planner.keep import present_pool, present_seat
from vmplace.planner.memory import grow, is_uneven
from vmplace.planner.request.expand import member
from vmplace.planner.request.resolve import ResolvedVm, natural
from vmplace.planner.request.shape import cores_in_all
from vmplace.planner.request.sizing import count_that_fits, fewest_vcpus, size_vcpus
from vmplace.planner.shared import CpuPools
from vmplace.planner.solver import cost
from vmplace.planner.solver.problem import Demand, Problem, l3_of
from vmplace.units import GIB

_USUAL_RATIO = 4  # vCPUs for each CPU that pools keep when dedicated VMs take all they can


@dataclass(frozen=True)
class Task:
    """What is to be arranged, and on what."""

    stock: FreeResources
    wants: Sequence[ResolvedVm]
    open_rows: Sequence[ResolvedVm]  # each gets as many more VMs as fit
    groups: Sequence[Group]
    vcpus_per_cpu: float | None
    trial: bool = False  # only whether it fits matters


@dataclass
class Arrangement:
    """Seats for the VMs that fit, and the stock that is left."""

    stock: FreeResources
    wants: dict[str, ResolvedVm] = field(
        default_factory=dict
    )  # all, with their vCPUs known
    seats: dict[str, Allocation] = field(default_factory=dict)
    stayed: set[str] = field(default_factory=set)
    proven: bool = True  # that nothing is better or, if a VM is left out, that they cannot fit

    @property
    def left_out(self) -> list[ResolvedVm]:
        """The VMs that have no seat."""
        return [want for name, want in self.wants.items() if name not in self.seats]


def arrange(task: Task) -> Arrangement:
    """The best arrangement found."""
    if any(kib > 0 for kib in task.stock.idle.values()) and not task.trial:
        # Pools that were made for this very plan must not steer it elsewhere.
        blank = task.stock.copy()
        blank.release_idle_pools()
        found = _arrange_adopted(task, blank)
        if not found.left_out and _within_pools(found, task.stock):
            return found
    return _arrange_adopted(task, task.stock)


def _within_pools(found: Arrangement, stock: FreeResources) -> bool:
    after = stock.copy()
    for seat in found.seats.values():
        if not after.holds(seat):
            return False
        after.charge_seat(seat)
    return all(kib >= 0 for (_, page), kib in after.idle.items() if page)


def _arrange_adopted(task: Task, stock: FreeResources) -> Arrangement:
    """A domain that is placed anew stays where it is, unless moving makes the plan better."""
    adopted = {want.name for want in task.wants if want.request.domain and want.dedicated}
    staying = _arrange_pools(task, stock, moving=())
    movable = adopted & staying.stayed
    if not movable or (task.trial and not staying.left_out):
        return staying
    fresh = _arrange_pools(task, stock, moving=adopted)
    if fresh.left_out:
        return fresh if staying.left_out else staying
    prices = _prices(fresh, stock)
    before = _prices(staying, stock)
    gaining = {name for name in movable if prices[name] < before[name]}
    some = [_arrange_pools(task, stock, moving=gaining)] if set() < gaining < movable else []
    whole = (found for found in (staying, *some, fresh) if not found.left_out)
    best = min(whole, key=lambda found: sum(_prices(found, stock).values()))
    best.proven = fresh.proven
    return best


def _arrange_pools(task: Task, stock: FreeResources, moving: Collection[str]) -> Arrangement:
    """Pools get what dedicated VMs leave. Where that is too little, they choose first."""
    everything = [*task.wants, *task.open_rows]
    mixed = len({want.dedicated for want in everything}) == 2
    greedy = any(w.dedicated and not w.vcpus for w in task.wants) or any(
        row.dedicated for row in task.open_rows
    )
    found = _Stages(task, stock, moving).run(_USUAL_RATIO if mixed and greedy else None)
    if mixed and found.left_out and (greedy or any(not w.dedicated for w in found.left_out)):
        again = _Stages(task, stock, moving).run(math.inf)
        found.proven = False
        return found if again.left_out else again
    return found


class _Stages:
    def __init__(self, task: Task, stock: FreeResources, moving: Collection[str]) -> None:
        self.task, self.moving = task, moving
        self.stock = stock.copy()
        self.groups = task.groups
        self.found = Arrangement(self.stock, {want.name: want for want in task.wants})
        self.searches = 0

    def run(self, ratio: float | None) -> Arrangement:
        """Pools keep a CPU for every `ratio` vCPUs, or with None get only what is left.

        With an infinite ratio they keep the least that they can, but choose before all others.
        """
        found = self.found
        self._keep()
        if ratio == math.inf:
            self._shared(pack=True)
        self._hold_back(math.inf)
        self._seat(self._waiting(dedicated=True, sized=True))
        if ratio == _USUAL_RATIO:
            self._shared(pack=False)
            self._hold_back(ratio)
        self._open_dedicated()
        if ratio is None:
            self._shared(pack=False)
        self._drop_surplus()
        growing = [w for w in found.wants.values() if not w.memory_kib and w.name in found.seats]
        if growing and not found.left_out and not self.task.trial:
            found.seats |= grow(growing, found.seats, self.stock)
        found.wants = dict(sorted(found.wants.items(), key=lambda item: natural(item[0])))
        found.proven = found.proven and self.searches <= 1
        return found

    def _pools(self) -> CpuPools:
        return CpuPools(self.stock, self.groups, self.task.vcpus_per_cpu)

    def _hold_back(self, ratio: float) -> None:
        """Close to dedicated VMs the cores that the shared VMs with a seat need."""
        found = self.found
        seated = ((found.wants[name], seat) for name, seat in found.seats.items())
        if shared := [(want, seat) for want, seat in seated if not want.dedicated]:
            host = self.stock.host
            threads = min((len(core.cpus) for core in self.stock.cores), default=1)
            waiting = (want for want in (*found.left_out, *self.task.open_rows) if want.dedicated)
            leave = sum(cores_in_all(want, threads, host.arch) for want in waiting)
            self._pools().hold_back(shared, ratio, leave)
            found.proven = False

    def _drop_surplus(self) -> None:
        """An open row's count was an estimate, so VMs may be left over. One must fit, though."""
        found = self.found
        started = {found.wants[name].row for name in found.seats}
        started &= {row.row for row in self.task.open_rows}
        for want in found.left_out:
            if want.row in started and not want.request.current:
                del found.wants[want.name]

    def _waiting(self, dedicated: bool, sized: bool) -> list[ResolvedVm]:
        return [
            w for w in self.found.left_out if (w.dedicated, bool(w.vcpus)) == (dedicated, sized)
        ]

    def _known(self, wants: Sequence[ResolvedVm]) -> list[ResolvedVm]:
        """Note the VMs' sizes. Without the host's memory to go by, an open size is 1 GiB a vCPU."""
        host = self.stock.host
        if any(host.node[node].memory_kib is None for node in host.node_cores):
            wants = [w if w.memory_kib else w.resized(memory_kib=w.vcpus * GIB) for w in wants]
        self.found.wants |= {want.name: want for want in wants}
        return list(wants)

    def _keep(self) -> None:
        found = self.found
        placed = [w for w in self.task.wants if w.request.current and w.name not in self.moving]
        for want in sorted(placed, key=lambda want: bool(want.request.domain)):
            if want.dedicated and (seat := present_seat(want, self.stock, self.groups)):
                self.stock.take(want.name, seat)
                found.seats[want.name] = seat
        pools = self._pools()
        for want in placed:
            if want.policy == "shared" and (seat := present_pool(want, pools)):
                pools.take(want, seat)
                found.seats[want.name] = seat
        found.stayed = set(found.seats)

    def _open_dedicated(self) -> None:
        if unsized := self._waiting(dedicated=True, sized=False):
            self._seat_largest(size_vcpus(self.stock, unsized))
        rows = [row for row in self.task.open_rows if row.dedicated]
        started = {self.found.wants[name].row for name in self.found.stayed}
        if rows and all(row.row in started for row in rows):
            self._spare_present_pools()
        self._fill(rows)

    def _spare_present_pools(self) -> None:
        """Rows that have their VMs already grow only into cores that no shared VM floats on."""
        staying = (self.found.wants[name].request.current for name in self.found.stayed)
        cpus = EMPTY.union(*(current.cpus for current in staying if current and current.floating))
        self.stock.leave_to_pools(self.stock.host.cores_of(cpus))

    def _fill(self, rows: Sequence[ResolvedVm]) -> None:
        """Add to open rows until no VM joins, so that planning again adds none either."""
        for row in rows:
            while self._add_to(row):
                self._drop_surplus()

    def _add_to(self, row: ResolvedVm) -> bool:
        """Seat more VMs of an open row. True if any joined it."""
        seats, before, narrow = self.found.seats, len(self.found.seats), self._narrow(row)
        if row.dedicated:
            self._seat(self._more(row, count_that_fits(self.stock, narrow)))
        else:
            count = self._pools().count_that_fits(narrow)
            # Seat them as they were counted. Only a row's first VM may overload a pool.
            limit = self.task.vcpus_per_cpu or (1 if count else None)
            most = narrow.request.max_nodes
            more = [want.within(most) for want in self._known(self._more(row, count))]
            seats |= CpuPools(self.stock, self.groups, limit).seat_all(more)
        return len(seats) > before

    def _narrow(self, row: ResolvedVm) -> ResolvedVm:
        """More VMs join a row only if they span no more nodes than those that it has."""
        found = self.found
        seats = (seat for name, seat in found.seats.items() if found.wants[name].row == row.row)
        return row.within(max((len(s.nodes) for s in seats), default=row.request.max_nodes))

    def _seat(self, wants: Sequence[ResolvedVm]) -> None:
        seating = seat_all(self.stock, self._known(wants), self.groups, self.task.trial)
        self.found.seats |= seating.seats
        self.found.proven = self.found.proven and seating.proven
        self.searches += bool(wants)

    def _seat_largest(self, wants: Sequence[ResolvedVm]) -> None:
        """Seat VMs whose sizes were estimated, with fewer vCPUs if the estimate does not fit."""

        def smaller(vcpus: int) -> list[ResolvedVm]:
            return [want.resized(min(want.vcpus, vcpus)) for want in wants]

        def fits(sized: Sequence[ResolvedVm]) -> bool:
            trial = seat_all(self.stock.copy(), self._known(sized), self.groups, trial=True)
            return len(trial.seats) == len(sized)

        threads = max(len(core.cpus) for core in self.stock.host.cores)
        step = threads if all(want.vcpus % threads == 0 for want in wants) else 1
        steps = largest(max(w.vcpus for w in wants) // step, lambda n: fits(smaller(n * step)))
        if steps:
            self._seat(smaller(steps * step))
        elif fits(smaller(1)):
            self._seat(smaller(1))
        else:
            self._seat([w.resized(fewest_vcpus(self.stock, w, len(wants))) for w in wants])

    def _shared(self, pack: bool) -> None:
        pools, seats = self._pools(), self.found.seats
        seats |= pools.seat_all(self._known(self._waiting(dedicated=False, sized=True)), pack)
        if unsized := self._waiting(dedicated=False, sized=False):
            rivals = len(self._waiting(dedicated=True, sized=False))
            seats |= pools.seat_all(self._known(pools.size_vcpus(unsized, rivals)), pack)
        self._fill([row for row in self.task.open_rows if not row.dedicated])
        if any(not want.dedicated for want in self.found.left_out):
            self.found.proven = False

    def _more(self, row: ResolvedVm, count: int) -> list[ResolvedVm]:
        """New VMs for an open row, under its unused names. An empty row gets at least one."""
        wants = self.found.wants
        present = sum(want.row == row.row for want in wants.values())
        if any(group.rule == "apart" and row.row in group.vms for group in self.groups):
            host = self.stock.host
            count = min(count, max(len(host.node_cores), len(host.sockets)) - present)
        count = min(max(count, not present), MAX_VMS - len(wants))
        names = row.request.names(max(2, len(wants) + count))
        names = [name for name in names if name not in wants][:count]
        self.groups = [
            replace(group, vms=(*group.vms, *names)) if row.row in group.vms else group
            for group in self.groups
        ]
        return [member(row, name) for name in names]


def demands_of(found: Arrangement, stock: FreeResources) -> dict[str, Demand]:
    """What each dedicated VM would need with the stock to itself."""
    wants = [want for want in found.wants.values() if want.dedicated]
    if not wants:
        return {}
    return dict(zip((w.name for w in wants), Problem(stock, wants, ()).demands, strict=True))


def _prices(found: Arrangement, stock: FreeResources) -> dict[str, int]:
    demands = demands_of(found, stock).items()
    return {
        n: price(found.wants[n], found.seats[n], d, stock) for n, d in demands if n in found.seats
    }


def price(want: ResolvedVm, seat: Allocation, demand: Demand, stock: FreeResources) -> int:
    """What a seat costs, in the terms of the search."""
    host, cores, nodes = stock.host, seat.cores, seat.nodes
    sockets = {core.socket for core in cores}
    groups = set(map(l3_of, cores))
    smaller = want.request.largest_l3 and min(host.l3_kib.get(g) or 0 for g in groups) < max(
        host.l3_kib.get(l3_of(core)) or 0 for core in stock.cores if want.allows(core)
    )
    return (
        cost.FAR * (cost.farness(host, want.anchors, nodes, sockets, demand.fewest) or 0)
        + cost.SOCKET * len(sockets)
        + cost.NODE * len(nodes)
        + cost.SLOW * want.vcpus * (cores[0].kind == "slow")
        + cost.SMALL_L3 * smaller
        + cost.DISTANCE * cost.distances(host, nodes)
        + cost.UNEVEN * (not demand.cells and is_uneven(seat))
        + cost.L3 * len(groups)
    )
