"""The planner's second step: cores and memory for every VM, from the best of several passes."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from vmplace.arithmetic import largest_near
from vmplace.capacity.free import FreeResources
from vmplace.limits import MAX_VMS
from vmplace.planner.budget import GLANCE, Budget
from vmplace.planner.passes import (
    USUAL_RATIO,
    Arrangement,
    Pass,
    SharedVms,
    takes_all,
    with_members,
)
from vmplace.planner.preferences import with_preferences
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.request.vswitch import misses_switch
from vmplace.planner.solver import cost
from vmplace.planner.solver.problem import Demand, Problem
from vmplace.planner.task import Task


@dataclass(frozen=True)
class Arranged:
    """A task, and the arrangement that was found for it."""

    task: Task
    found: Arrangement

    @property
    def fits(self) -> bool:
        """Whether every VM has a place."""
        return not self.found.left_out

    @cached_property
    def demands(self) -> dict[str, Demand]:
        """What each dedicated VM would need, and at least cost, with no other VM of the plan."""
        vms = {name: vm for name, vm in self.found.vms.items() if vm.dedicated}
        problem = Problem(self.task.free, list(vms.values())) if vms else None
        return dict(zip(vms, problem.demands, strict=True)) if problem else {}

    def free_beside(self, names: Iterable[str]) -> FreeResources:
        """What is free once only these of the task's VMs have their places."""
        free = self.task.free.copy()
        for name in names:
            free.take(name, self.found.allocations[name])
        return free

    def cost_of(self, name: str) -> int:
        """The cost of a dedicated VM's place."""
        vm, alloc = self.found.vms[name], self.found.allocations[name]
        return cost.of_allocation(vm, alloc, self.demands[name].fewest, self.task.free)


def arrange(task: Task) -> Arrangement:
    """The best arrangement found."""
    found = _arrange(task)
    return with_preferences(task, found, _arrange) if task.preferred else found


def _arrange(task: Task) -> Arrangement:
    if any(kib > 0 for kib in task.free.idle.values()) and not task.trial:
        # Huge page pools that were made for this very plan must not steer it elsewhere. So plan as
        # if there were none, and use that if the pools hold it.
        blank = task.free.copy()
        blank.release_idle_pools()
        found = _arrange_adopted(task, blank)
        if not found.left_out and _within_pools(found, task.free.copy()):
            return found
    return _arrange_adopted(task, task.free)


def _within_pools(found: Arrangement, free: FreeResources) -> bool:
    for alloc in found.allocations.values():
        if not free.holds(alloc):
            return False
        free.charge_allocation(alloc)
    return all(kib >= 0 for (_, page), kib in free.idle.items() if page)


def _arrange_adopted(task: Task, free: FreeResources) -> Arrangement:
    """Arrange with the adopted domains where they are or, if the VMs do not fit so, anew."""
    if task.moving is not None:
        return _run_stages(task, free, task.moving)
    adopted = {vm.name for vm in task.vms if vm.request.domain and vm.dedicated}
    staying = _joining_switch(task, free) or _run_stages(task, free, moving=())
    stuck = staying.left_out and adopted & staying.stayed
    return _run_stages(task, free, moving=adopted) if stuck else staying


def _joining_switch(task: Task, free: FreeResources) -> Arrangement | None:
    """An arrangement in which adopted domains move to their virtual switch, as far as they can."""
    nodes_of = free.host.nodes_of
    away = {
        vm.name: vm
        for vm in task.vms
        if vm.adopted and misses_switch(vm, nodes_of(vm.adopted.cpus))
    }
    while away:
        found = _run_stages(task, free, moving=away)
        if found.left_out:
            return None
        at = {name: frozenset(found.allocations[name].nodes) for name in away}
        joined = {name: vm for name, vm in away.items() if not misses_switch(vm, at[name])}
        if len(joined) == len(away):
            return found
        away = joined
    return None


def _run_stages(task: Task, free: FreeResources, moving: Collection[str]) -> Arrangement:
    """Run the stages, and again with `count: max` filled last if some VM is left out.

    So `count: max` fits wherever `count: 1` does.
    """
    found = _in_any_order(task, free, moving)
    if found.left_out and task.max_entries:
        again = _in_any_order(replace(task, max_entries=()), free, moving, task.max_entries)
        found.proven = found.proven and again.proven
        found = found if again.left_out else again
    for entry in () if found.left_out else task.max_entries:
        found = _with_highest_count(task, free, moving, entry, found)
    return found


def _with_highest_count(
    task: Task, free: FreeResources, moving: Collection[str], entry: ResolvedVm, found: Arrangement
) -> Arrangement:
    """The arrangement with more VMs of a `count: max` entry, if they fit as part of one list.

    A pass only fills what the other VMs leave. The count is now stated, under the rules that
    automatic counts have: the limit on nodes, and the limit on the load of pools.
    """
    own = [at for name, at in found.allocations.items() if found.vms[name].entry == entry.entry]
    most_nodes = entry.request.constraints.max_nodes or 1
    stayed = [found.vms[name] for name in found.stayed]
    into_pools = any(vm.shares_a_pool for vm in stayed) and entry.entry in {v.entry for v in stayed}
    if (
        any(len(at.nodes) > most_nodes for at in own)
        or any(not vm.vcpus for vm in task.vms)
        or (entry.dedicated and into_pools)
    ):
        return found
    limit = USUAL_RATIO if all(other.dedicated for other in task.max_entries) else 1
    spec = replace(task.spec, vcpus_per_cpu=task.spec.vcpus_per_cpu or limit)
    counts = Counter(vm.entry for vm in found.vms.values())
    counts.subtract(vm.entry for vm in task.vms)

    def stated(more: int) -> Task:
        vms, groups = list(task.vms), task.groups
        for other in task.max_entries:
            count = counts[other.entry] + more * (other is entry)
            new, groups = with_members(other, count, {vm.name for vm in vms}, groups)
            vms += new
        vms = [vm.within(most_nodes) if vm.entry == entry.entry else vm for vm in vms]
        return replace(task, spec=spec, vms=vms, max_entries=(), groups=groups)

    def fits(more: int) -> bool:
        return not _in_any_order(replace(stated(more), trial=True), free, moving).left_out

    if not (more := largest_near(1, MAX_VMS - len(found.vms), fits)):
        return found
    better = _in_any_order(stated(more), free, moving)
    asked = entry.request.constraints.max_nodes
    better.vms |= {n: vm.within(asked) for n, vm in better.vms.items() if vm.entry == entry.entry}
    better.proven = False
    return better


def _in_any_order(
    task: Task, free: FreeResources, moving: Collection[str], late: Sequence[ResolvedVm] = ()
) -> Arrangement:
    """Find an order of the stages in which the VMs fit, and only then search for better places.

    So a plan places exactly the lists that a trial does.
    """
    mixed = len({vm.dedicated for vm in (*task.vms, *task.max_entries, *late)}) == 2
    fills_host = takes_all(task)
    budget = task.budget._replace(to_improve=0) if task.trial else task.budget
    brief = budget._replace(to_improve=0)

    def run(order: SharedVms, budget: Budget) -> Arrangement:
        if order is SharedVms.FIRST and not fills_host:  # the packing of both kinds does better
            budget = budget._replace(to_place=min(budget.to_place, GLANCE.to_place))
        return Pass(task, free, moving, late, budget).run(order)

    usual = SharedVms.BEFORE_AUTO_SIZED if mixed and fills_host else SharedVms.LAST
    if not (mixed or fills_host):
        return run(usual, budget)
    orders = [usual, SharedVms.FIRST, SharedVms.PACKED] if mixed else [usual]
    first = found = run(usual, brief)
    if not (fills_host or any(not vm.dedicated for vm in first.left_out)):
        # Only dedicated VMs lack room, which they may find in cores that pools kept as spare.
        orders[1:] = [SharedVms.PACKED] * first.pools_kept_spare
    while found.left_out:
        del orders[0]
        if not orders:
            first.proven = found.proven
            return first
        found = run(orders[0], brief)
    if budget == brief or not found.may_improve:
        return found
    return next((other for order in orders if not (other := run(order, budget)).left_out), found)
