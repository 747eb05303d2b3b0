"""Trying a task again with a change that a user could make to its spec, or to its host."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from typing import Any

from vmplace.arithmetic import largest, largest_near
from vmplace.errors import DoesNotFitError, InputError
from vmplace.planner.budget import GLANCE, TRIAL, Budget
from vmplace.planner.nofit import causes
from vmplace.planner.stages import arrange
from vmplace.planner.task import Task, prepare


def with_entry(task: Task, entry: str, **fields: Any) -> Task | None:
    """The task with other values in one entry of its spec, or None if the spec is then invalid."""
    vms = (r.changed(**fields) if r.name == entry else r for r in task.spec.vms)
    return with_spec(task, vms=tuple(vms))


def without_entries(task: Task, entries: Collection[str]) -> Task | None:
    """The task without some entries of its spec. Those of their VMs that exist count as taken."""
    names = {*entries, *(vm.name for vm in task.vms if vm.entry in entries)}
    vms = tuple(request for request in task.spec.vms if request.name not in entries)
    return with_spec(task, unlisted=names, vms=vms) if vms else None


def without_domains(task: Task, names: Collection[str]) -> Task | None:
    """The task on a host from which these domains are gone."""
    return with_spec(replace(task, state=task.state.without(names)), unlisted=names)


def once_shut_off(task: Task, name: str) -> Task | None:
    """The task on a host where this guest is off."""
    off = (replace(d, live=None, file=None) if d.name == name else d for d in task.state.domains)
    return with_spec(replace(task, state=replace(task.state, domains=tuple(off))))


def with_spec(task: Task, unlisted: Collection[str] = (), **fields: Any) -> Task | None:
    """The task with other values in its spec, and with the `unlisted` names out of its groups.

    It is prepared anew, as one change can bring others: with fewer VMs, none need be shared.
    """
    groups = (
        replace(g, vms=tuple(n for n in g.vms if n not in unlisted)) for g in task.spec.groups
    )
    try:
        again = prepare(task.state, replace(task.spec, groups=tuple(groups), **fields))
    except (InputError, DoesNotFitError):
        return None
    return replace(again, moving=task.moving)


def fits(task: Task | None) -> bool:
    """Whether a brief search finds a place for every VM."""
    return _within_totals(task) and works(task, GLANCE)


def works(task: Task | None, budget: Budget = TRIAL) -> bool:
    """Whether the planner itself places every VM."""
    return task is not None and not arrange(replace(task, trial=True, budget=budget)).left_out


def _within_totals(task: Task | None) -> bool:
    """A quick test by sums alone. VMs that stay where they are need not be within them."""
    if task is None or causes.of_apart(task.free, task.vms, task.groups):
        return False
    staying = any(vm.request.current for vm in task.vms)
    return staying or not causes.in_all(task.free, task.vms, task.spec.vcpus_per_cpu)


def most_that_works(top: int, changed: Callable[[int], Task | None]) -> int:
    """The largest number up to `top` whose task works, or 0."""
    task = cache(changed)
    top = largest(top, lambda number: _within_totals(task(number)))
    top = largest_near(top, top, lambda number: fits(task(number)))
    return largest_near(top, top, lambda number: works(task(number)))
