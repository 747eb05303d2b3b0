"""Runs of the planner in which a chosen set of existing VMs is placed anew."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType

from vmplace.host.model import Core, CoreKind
from vmplace.idset import EMPTY, IdSet
from vmplace.model.request import Spec, VmRequest
from vmplace.model.state import HostState
from vmplace.planner.budget import Budget
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.solver import cost
from vmplace.planner.stages import Arranged, arrange
from vmplace.planner.task import Task, prepare

Names = frozenset[str]

_TO_COMPARE = Budget(to_improve=0.1)  # for an attempt that may well be thrown away


@dataclass(frozen=True)
class Limit:
    """Where a VM may go in one attempt. It narrows the VM's request, but is never recorded."""

    max_nodes: int | None = None
    nodes: IdSet = EMPTY
    core_kind: CoreKind | None = None

    @staticmethod
    def as_good_as(vm: ResolvedVm, cores: Collection[Core]) -> "Limit":
        """On no more nodes than these cores, on cores as fast, and as near to what it needs."""
        nodes = frozenset(core.node for core in cores if core.node is not None)
        fast = vm.dedicated and {core.kind for core in cores} == {"fast"}
        tied = vm.affinities or vm.request.constraints.largest_l3
        return Limit(len(nodes) or None, nodes if tied else EMPTY, "fast" if fast else None)

    def on(self, vm: ResolvedVm) -> ResolvedVm:
        """The VM within this limit, wherever its own request allows that."""
        asked = vm.request
        max_nodes = min(filter(None, (asked.constraints.max_nodes, self.max_nodes)), default=None)
        kind = asked.constraints.core_kind or self.core_kind
        request = asked.changed(max_nodes=max_nodes, core_kind=kind)
        nodes = self.nodes & vm.cpu_nodes if vm.cpu_nodes else self.nodes
        return replace(vm, request=request, cpu_nodes=nodes or vm.cpu_nodes)


Limits = Mapping[str, Limit]
NO_LIMITS: Limits = MappingProxyType({})


def coarse(vm_cost: int) -> int:
    """The part of a cost for which other VMs move: devices, sockets, nodes and kinds of core."""
    return vm_cost // cost.SMALL_L3


@dataclass(frozen=True)
class Attempt(Arranged):
    """One run of the planner, in which the `moving` VMs were placed anew within `limits`."""

    moving: Names
    limits: Limits

    @cached_property
    def placed(self) -> list[ResolvedVm]:
        """The VMs that did not stay: new ones, and those that were placed anew."""
        vms = {vm.name: vm for vm in (*self.found.left_out, *self.task.vms)}
        return [vm for name, vm in vms.items() if name not in self.found.stayed]

    @cached_property
    def costs(self) -> Mapping[str, int]:
        """The planner's cost of each dedicated VM that has a place and a given size."""
        sized = {vm.name for vm in self.task.vms if vm.vcpus} & self.found.allocations.keys()
        return {name: self.cost_of(name) for name in self.demands if name in sized}

    @property
    def total(self) -> int:
        """The sum of the costs."""
        return sum(self.costs.values())

    def better_than(self, other: "Attempt") -> bool:
        """Whether it fits, and the other either does not or costs more."""
        return self.fits and (not other.fits or self.total < other.total)

    def worse_than(self, other: "Attempt") -> bool:
        """Whether the coarse costs of its VMs add up to more. Both must fit."""
        return sum(map(coarse, self.costs.values())) > sum(map(coarse, other.costs.values()))


@dataclass(frozen=True)
class Attempts:
    """Plans one spec again and again, with other VMs moving each time."""

    state: HostState
    spec: Spec
    others: Mapping[str, VmRequest] = field(default_factory=dict)  # adopted, outside the spec
    joined: Names = frozenset()  # the others that are part of every attempt, moving or not
    forced: Names = frozenset()  # the VMs that move in every attempt
    _tasks: dict[Names, Task] = field(default_factory=dict)  # by the others in them

    @property
    def outside(self) -> Names:
        """The others that count as taken, unless they move."""
        return frozenset(self.others) - self.joined

    def task(self, moving: Iterable[str] = ()) -> Task:
        """The task in which these VMs are planned, and the other domains count as taken."""
        joining = self.joined.union(name for name in moving if name in self.others)
        if joining not in self._tasks:
            requests = (*self.spec.vms, *(self.others[name] for name in sorted(joining)))
            task = prepare(self.state, replace(self.spec, vms=requests))
            self._tasks[joining] = replace(task, vms=[_in_its_l3(vm, task) for vm in task.vms])
        return self._tasks[joining]

    def run(
        self, moving: Iterable[str] = (), limits: Limits = NO_LIMITS, budget: Budget = _TO_COMPARE
    ) -> Attempt:
        """Place these VMs anew, and keep the rest. With no budget to improve, it is a trial."""
        moving = self.forced.union(moving)
        task = replace(self.task(moving), moving=moving)
        new = {vm.name for vm in task.vms if not vm.request.current}
        limits = {name: limit for name, limit in limits.items() if name in moving or name in new}
        vms = [limits[vm.name].on(vm) if vm.name in limits else vm for vm in task.vms]
        found = arrange(replace(task, vms=vms, trial=not budget.to_improve, budget=budget))
        for vm in (vm for vm in task.vms if vm.name in limits and vm.name in found.vms):
            sized = found.vms[vm.name]
            found.vms[vm.name] = vm.resized(sized.vcpus, sized.memory_kib)
        found.proven = found.proven and not limits
        return Attempt(task, found, moving, limits)


def _in_its_l3(vm: ResolvedVm, task: Task) -> ResolvedVm:
    """The VM, kept to its present L3 group if it is adopted, shared and made with `per: l3`."""
    request = vm.request
    if vm.dedicated or not (request.domain and request.constraints.per_l3 and request.current):
        return vm
    groups = {core.l3 for core in task.state.host.cores_of(request.current.cpus)}
    if len(groups) != 1:
        return vm
    return replace(vm, request=replace(request, per="l3"), unit=groups.pop())
