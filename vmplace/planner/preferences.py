"""Rules with `prefer: true` within a host. They steer new VMs, and cost no VM its place or size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from vmplace.model.constraints import Group
from vmplace.model.plan import PlannedVm
from vmplace.model.spreading import bent_as_needed, breaches_within
from vmplace.notice import Notice
from vmplace.planner.passes import Arrangement
from vmplace.planner.task import Task


def with_preferences(
    task: Task, plain: Arrangement, arrange: Callable[[Task], Arrangement]
) -> Arrangement:
    """An arrangement that does all that `plain` does, and keeps the preferred rules if it can."""
    placed = plain.vms.keys() - plain.stayed
    preferred = [group for group in _expanded(task, plain) if not placed.isdisjoint(group.vms)]
    if plain.left_out or not preferred:
        return plain

    def attempt(kept: Sequence[Group]) -> tuple[Arrangement, set[str]]:
        found = arrange(replace(task, groups=(*task.groups, *kept))) if kept else plain
        names = plain.vms.keys() | found.vms.keys()
        return found, {name for name in names if _fares_worse(name, found, plain)}

    return bent_as_needed(preferred, attempt)


def _fares_worse(name: str, found: Arrangement, plain: Arrangement) -> bool:
    if name not in found.allocations or name not in plain.vms:
        return True
    moved = name in plain.stayed and name not in found.stayed
    return moved or found.vms[name].vcpus < plain.vms[name].vcpus


def _expanded(task: Task, found: Arrangement) -> Iterator[Group]:
    """The preferred rules, with the VMs that `count: max` has added to their entries."""
    for group in task.preferred:
        names = set(group.vms)
        names.update([name for name, vm in found.vms.items() if vm.entry in names])
        yield replace(group, vms=tuple(sorted(names)))


def bent_rules(task: Task, found: Arrangement, planned: Sequence[PlannedVm]) -> Iterator[Notice]:
    """A notice for each place where the plan's VMs do not keep a preferred rule."""
    places = {at.name: at for at in (*task.others, *(vm.placement for vm in planned))}
    for group in _expanded(task, found):
        for breach in breaches_within(group, task.free.host, places):
            if not found.vms.keys().isdisjoint(breach.vms):
                yield breach.as_notice()
