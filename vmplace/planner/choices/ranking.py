"""An arrangement under one choice of devices and of the host's cores, and how good it is."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from vmplace.planner.solver import cost
from vmplace.planner.stages import Arranged, arrange
from vmplace.planner.task import Task

_SOLVER_STEPS = 36_000  # that use up the whole effort; one hard list takes about 18,000
_LEAST_SHARE = 0.2  # of the usual search for better places
_STEPS = 50_000  # for all choices together
_STEPS_WITH_DEVICES = 200_000  # as each choice of the host's cores then has many of devices
_STEPS_TO_SET_UP = 40  # for each VM and each node of an arrangement
_STEPS_TO_GIVE_UP = 3000  # what a packing that finds nothing counts as


class Rank(NamedTuple):
    """Lower is better, in this order."""

    left_out: int
    far: int  # the weighted steps from VMs to their devices
    paths: int  # between the devices of each VM
    vcpus: int  # negated; it differs only where sizes or counts are automatic
    rest: int  # the rest of the solver's cost


class Ranked(Arranged):
    """An arranged task that can be compared with those of other choices."""

    @cached_property
    def rank(self) -> Rank:
        """How it compares with the results of other choices."""
        free, found = self.task.free, self.found
        total = paths = vcpus = 0
        for name, alloc in found.allocations.items():
            vm = found.vms[name]
            if vm.request.devices.queries:
                paths += free.host.paths_between(vm.request.named_devices)
            if vm.dedicated:
                total += self.cost_of(name)
                vcpus += vm.vcpus
            else:
                sockets = {free.host.node_cores[node][0].socket for node in alloc.nodes}
                total += cost.FAR * (vm.device_steps(alloc.nodes, sockets) or 0)
        return Rank(len(found.left_out), total // cost.FAR, paths, -vcpus, total % cost.FAR)


class Effort:
    """Arranges tasks, and counts that against what one plan may spend on its choices."""

    def __init__(self, task: Task) -> None:
        with_devices = any(vm.request.devices.queries for vm in task.vms)
        self.left = self.total = _STEPS_WITH_DEVICES if with_devices else _STEPS

    def arrange(self, task: Task) -> Ranked:
        """The result of a task, whatever is left. In the second half, searches get shorter."""
        share = min(max(2 * self.left / self.total, _LEAST_SHARE), 1)
        found = arrange(replace(task, budget=task.budget._replace(to_improve=share)))
        self.left -= found.steps * self.total // _SOLVER_STEPS
        self.left -= _STEPS_TO_SET_UP * (len(found.vms) + len(task.free.plain))
        self.left -= _STEPS_TO_GIVE_UP if found.left_out and not found.proven else 0
        return Ranked(task, found)
