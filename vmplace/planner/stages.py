"""All VMs into seats, in stages: those that stay, sized ones, open ones, then shared ones."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from vmplace.arithmetic import largest
from vmplace.capacity.free import Allocation, FreeResources
from vmplace.idset import EMPTY
from vmplace.limits import MAX_VMS
from vmplace.planner.dedicated import allocate
from vmplace.planner.keep import present_allocation, present_pool
from vmplace.planner.memory import grow, is_uneven
from vmplace.planner.request.expand import member
from vmplace.planner.request.resolve import ResolvedVm, natural
from vmplace.planner.request.shape import cores_in_all
from vmplace.planner.request.sizing import count_that_fits, fewest_vcpus, size_vcpus
from vmplace.planner.shared import CpuPools
from vmplace.planner.solver import cost
from vmplace.planner.solver.problem import Demand, Problem, l3_of
from vmplace.planner.task import Task
from vmplace.units import GIB

_USUAL_RATIO = 4  # vCPUs for each CPU that pools keep when dedicated VMs take all they can


@dataclass
class Arrangement:
    """Seats for the VMs that fit, and the stock that is left."""

    free: FreeResources
    vms: dict[str, ResolvedVm] = field(default_factory=dict)  # all, with their vCPUs known
    allocations: dict[str, Allocation] = field(default_factory=dict)
    stayed: set[str] = field(default_factory=set)
    proven: bool = True  # that nothing is better or, if a VM is left out, that they cannot fit

    @property
    def left_out(self) -> list[ResolvedVm]:
        """The VMs that have no seat."""
        return [vm for name, vm in self.vms.items() if name not in self.allocations]


def arrange(task: Task) -> Arrangement:
    """The best arrangement found."""
    if any(kib > 0 for kib in task.free.idle.values()) and not task.trial:
        # Pools that were made for this very plan must not steer it elsewhere.
        blank = task.free.copy()
        blank.release_idle_pools()
        found = _arrange_adopted(task, blank)
        if not found.left_out and _within_pools(found, task.free):
            return found
    return _arrange_adopted(task, task.free)


def _within_pools(found: Arrangement, free: FreeResources) -> bool:
    after = free.copy()
    for allocation in found.allocations.values():
        if not after.holds(allocation):
            return False
        after.charge_allocation(allocation)
    return all(kib >= 0 for (_, page), kib in after.idle.items() if page)


def _arrange_adopted(task: Task, free: FreeResources) -> Arrangement:
    """A domain that is placed anew stays where it is, unless moving makes the plan better."""
    if task.moving is not None:
        return _arrange_pools(task, free, task.moving)
    adopted = {vm.name for vm in task.vms if vm.request.domain and vm.dedicated}
    staying = _arrange_pools(task, free, moving=())
    movable = adopted & staying.stayed
    if not movable or (task.trial and not staying.left_out):
        return staying
    fresh = _arrange_pools(task, free, moving=adopted)
    if fresh.left_out:
        return fresh if staying.left_out else staying
    prices = costs_of(fresh, free)
    before = costs_of(staying, free)
    gaining = {name for name in movable if prices[name] < before[name]}
    some = [_arrange_pools(task, free, moving=gaining)] if set() < gaining < movable else []
    whole = (found for found in (staying, *some, fresh) if not found.left_out)
    best = min(whole, key=lambda found: sum(costs_of(found, free).values()))
    best.proven = fresh.proven
    return best


def _arrange_pools(task: Task, free: FreeResources, moving: Collection[str]) -> Arrangement:
    """Pools get what dedicated VMs leave. Where that is too little, they choose first."""
    everything = [*task.vms, *task.max_entries]
    mixed = len({vm.dedicated for vm in everything}) == 2
    greedy = any(vm.dedicated and not vm.vcpus for vm in task.vms) or any(
        entry.dedicated for entry in task.max_entries
    )
    found = _Stages(task, free, moving).run(_USUAL_RATIO if mixed and greedy else None)
    if mixed and found.left_out and (greedy or any(not vm.dedicated for vm in found.left_out)):
        again = _Stages(task, free, moving).run(math.inf)
        found.proven = False
        return found if again.left_out else again
    return found


class _Stages:
    def __init__(self, task: Task, free: FreeResources, moving: Collection[str]) -> None:
        self.task, self.moving = task, moving
        self.free = free.copy()
        self.groups = task.groups
        self.found = Arrangement(self.free, {vm.name: vm for vm in task.vms})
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
        self._allocate(self._waiting(dedicated=True, sized=True))
        if ratio == _USUAL_RATIO:
            self._shared(pack=False)
            self._hold_back(ratio)
        self._auto_sized_dedicated()
        if ratio is None:
            self._shared(pack=False)
        self._drop_surplus()
        growing = [
            vm for vm in found.vms.values() if not vm.memory_kib and vm.name in found.allocations
        ]
        if growing and not found.left_out and not self.task.trial:
            found.allocations |= grow(growing, found.allocations, self.free)
        found.vms = dict(sorted(found.vms.items(), key=lambda item: natural(item[0])))
        found.proven = found.proven and self.searches <= 1
        return found

    def _pools(self) -> CpuPools:
        return CpuPools(self.free, self.groups, self.task.spec.vcpus_per_cpu)

    def _hold_back(self, ratio: float) -> None:
        """Close to dedicated VMs the cores that the shared VMs with a seat need."""
        found = self.found
        allocated = (
            (found.vms[name], allocation) for name, allocation in found.allocations.items()
        )
        if shared := [(vm, allocation) for vm, allocation in allocated if not vm.dedicated]:
            host = self.free.host
            threads = min((len(core.cpus) for core in self.free.cores), default=1)
            waiting = (vm for vm in (*found.left_out, *self.task.max_entries) if vm.dedicated)
            leave = sum(cores_in_all(vm, threads, host.arch) for vm in waiting)
            self._pools().hold_back(shared, ratio, leave)
            found.proven = False

    def _drop_surplus(self) -> None:
        """An open row's count was an estimate, so VMs may be left over. One must fit, though."""
        found = self.found
        started = {found.vms[name].entry for name in found.allocations}
        started &= {entry.entry for entry in self.task.max_entries}
        for vm in found.left_out:
            if vm.entry in started and not vm.request.current:
                del found.vms[vm.name]

    def _waiting(self, dedicated: bool, sized: bool) -> list[ResolvedVm]:
        return [
            vm for vm in self.found.left_out if (vm.dedicated, bool(vm.vcpus)) == (dedicated, sized)
        ]

    def _known(self, vms: Sequence[ResolvedVm]) -> list[ResolvedVm]:
        """Note the VMs' sizes. Without the host's memory to go by, an open size is 1 GiB a vCPU."""
        host = self.free.host
        if any(host.node[node].memory_kib is None for node in host.node_cores):
            vms = [vm if vm.memory_kib else vm.resized(memory_kib=vm.vcpus * GIB) for vm in vms]
        self.found.vms |= {vm.name: vm for vm in vms}
        return list(vms)

    def _keep(self) -> None:
        found = self.found
        placed = [vm for vm in self.task.vms if vm.request.current and vm.name not in self.moving]
        for vm in sorted(placed, key=lambda vm: bool(vm.request.domain)):
            if vm.dedicated and (allocation := present_allocation(vm, self.free, self.groups)):
                self.free.take(vm.name, allocation)
                found.allocations[vm.name] = allocation
        pools = self._pools()
        for vm in placed:
            if vm.policy == "shared" and (allocation := present_pool(vm, pools)):
                pools.take(vm, allocation)
                found.allocations[vm.name] = allocation
        found.stayed = set(found.allocations)

    def _auto_sized_dedicated(self) -> None:
        if unsized := self._waiting(dedicated=True, sized=False):
            self._allocate_largest(size_vcpus(self.free, unsized))
        entries = [entry for entry in self.task.max_entries if entry.dedicated]
        started = {self.found.vms[name].entry for name in self.found.stayed}
        if entries and all(entry.entry in started for entry in entries):
            self._spare_present_pools()
        self._fill(entries)

    def _spare_present_pools(self) -> None:
        """Rows that have their VMs already grow only into cores that no shared VM floats on."""
        staying = (self.found.vms[name].request.current for name in self.found.stayed)
        cpus = EMPTY.union(*(current.cpus for current in staying if current and current.floating))
        self.free.leave_to_pools(self.free.host.cores_of(cpus))

    def _fill(self, entries: Sequence[ResolvedVm]) -> None:
        """Add to open rows until no VM joins, so that planning again adds none either."""
        for entry in entries:
            while self._add_to(entry):
                self._drop_surplus()

    def _add_to(self, entry: ResolvedVm) -> bool:
        """Seat more VMs of an open row. True if any joined it."""
        allocations, before, narrow = (
            self.found.allocations,
            len(self.found.allocations),
            self._narrow(entry),
        )
        if entry.dedicated:
            self._allocate(self._more(entry, count_that_fits(self.free, narrow)))
        else:
            count = self._pools().count_that_fits(narrow)
            # Seat them as they were counted. Only a row's first VM may overload a pool.
            limit = self.task.spec.vcpus_per_cpu or (1 if count else None)
            most = narrow.request.max_nodes
            more = [vm.within(most) for vm in self._known(self._more(entry, count))]
            allocations |= CpuPools(self.free, self.groups, limit).allocate(more)
        return len(allocations) > before

    def _narrow(self, entry: ResolvedVm) -> ResolvedVm:
        """More VMs join a row only if they span no more nodes than those that it has."""
        found = self.found
        allocations = (
            allocation
            for name, allocation in found.allocations.items()
            if found.vms[name].entry == entry.entry
        )
        return entry.within(
            max((len(s.nodes) for s in allocations), default=entry.request.max_nodes)
        )

    def _allocate(self, vms: Sequence[ResolvedVm]) -> None:
        allocated = allocate(self.free, self._known(vms), self.groups, self.task.trial)
        self.found.allocations |= allocated.allocations
        self.found.proven = self.found.proven and allocated.proven
        self.searches += bool(vms)

    def _allocate_largest(self, vms: Sequence[ResolvedVm]) -> None:
        """Seat VMs whose sizes were estimated, with fewer vCPUs if the estimate does not fit."""

        def smaller(vcpus: int) -> list[ResolvedVm]:
            return [vm.resized(min(vm.vcpus, vcpus)) for vm in vms]

        def fits(sized: Sequence[ResolvedVm]) -> bool:
            trial = allocate(self.free.copy(), self._known(sized), self.groups, trial=True)
            return len(trial.allocations) == len(sized)

        threads = max(len(core.cpus) for core in self.free.host.cores)
        step = threads if all(vm.vcpus % threads == 0 for vm in vms) else 1
        steps = largest(max(vm.vcpus for vm in vms) // step, lambda n: fits(smaller(n * step)))
        if steps:
            self._allocate(smaller(steps * step))
        elif fits(smaller(1)):
            self._allocate(smaller(1))
        else:
            self._allocate([vm.resized(fewest_vcpus(self.free, vm, len(vms))) for vm in vms])

    def _shared(self, pack: bool) -> None:
        pools, allocations = self._pools(), self.found.allocations
        allocations |= pools.allocate(self._known(self._waiting(dedicated=False, sized=True)), pack)
        if unsized := self._waiting(dedicated=False, sized=False):
            rivals = len(self._waiting(dedicated=True, sized=False))
            allocations |= pools.allocate(self._known(pools.size_vcpus(unsized, rivals)), pack)
        self._fill([entry for entry in self.task.max_entries if not entry.dedicated])
        if any(not vm.dedicated for vm in self.found.left_out):
            self.found.proven = False

    def _more(self, entry: ResolvedVm, count: int) -> list[ResolvedVm]:
        """New VMs for an open row, under its unused names. An empty row gets at least one."""
        vms = self.found.vms
        present = sum(vm.entry == entry.entry for vm in vms.values())
        if any(group.rule == "apart" and entry.entry in group.vms for group in self.groups):
            host = self.free.host
            count = min(count, max(len(host.node_cores), len(host.sockets)) - present)
        count = min(max(count, not present), MAX_VMS - len(vms))
        names = entry.request.names(max(2, len(vms) + count))
        names = [name for name in names if name not in vms][:count]
        self.groups = [
            replace(group, vms=(*group.vms, *names)) if entry.entry in group.vms else group
            for group in self.groups
        ]
        return [member(entry, name) for name in names]


def demands_of(found: Arrangement, free: FreeResources) -> dict[str, Demand]:
    """What each dedicated VM would need with the stock to itself."""
    vms = [vm for vm in found.vms.values() if vm.dedicated]
    if not vms:
        return {}
    return dict(zip((vm.name for vm in vms), Problem(free, vms, ()).demands, strict=True))


def costs_of(found: Arrangement, free: FreeResources) -> dict[str, int]:
    """The cost of each dedicated VM's allocation. `free` is what was free before the plan."""
    demands = demands_of(found, free).items()
    return {
        n: price(found.vms[n], found.allocations[n], d, free)
        for n, d in demands
        if n in found.allocations
    }


def price(vm: ResolvedVm, allocation: Allocation, demand: Demand, free: FreeResources) -> int:
    """What a seat costs, in the terms of the search."""
    host, cores, nodes = free.host, allocation.cores, allocation.nodes
    sockets = {core.socket for core in cores}
    groups = set(map(l3_of, cores))
    smaller = vm.request.largest_l3 and min(host.l3_kib.get(g) or 0 for g in groups) < max(
        host.l3_kib.get(l3_of(core)) or 0 for core in free.cores if vm.allows(core)
    )
    return (
        cost.FAR * (cost.device_steps(host, vm.affinities, nodes, sockets, demand.fewest) or 0)
        + cost.SOCKET * len(sockets)
        + cost.NODE * len(nodes)
        + cost.SLOW * vm.vcpus * (cores[0].kind == "slow")
        + cost.SMALL_L3 * smaller
        + cost.DISTANCE * cost.distances(host, nodes)
        + cost.UNEVEN * (not demand.cells and is_uneven(allocation))
        + cost.L3 * len(groups)
    )
