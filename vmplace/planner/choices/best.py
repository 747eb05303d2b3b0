"""The best arrangement of a spec, over the devices and the host's cores that are open to choice."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, product

from vmplace.arithmetic import largest
from vmplace.errors import DoesNotFitError
from vmplace.host.bootargs import service_cpus
from vmplace.host.model import cpus_of
from vmplace.idset import EMPTY, IdSet
from vmplace.model.request import Spec, VmRequest
from vmplace.model.state import HostState
from vmplace.planner.choices import hostcores
from vmplace.planner.choices.ranking import Effort, Ranked
from vmplace.planner.task import Task, prepare


def best_arrangement(
    state: HostState, spec: Spec, *, anew: bool = False, trial: bool = False
) -> Ranked:
    """The best result found. Its task's state and spec hold the choices, for any later attempt.

    With `anew`, adopted domains count as placed anew, so that the choices suit their best places.
    A `trial` ends with the first result in which the VMs fit.
    """
    if entry := next(
        (vm for vm in spec.vms if vm.devices.queries and not (vm.count or vm.per)), None
    ):
        return _as_many_as_fit(
            state, spec, entry, partial(best_arrangement, anew=anew, trial=trial)
        )
    task = replace(prepare(state, spec), trial=trial)
    if anew:
        task = replace(task, moving=frozenset(vm.name for vm in task.vms if vm.adopted))
    if not hostcores.is_open(task):
        return _arranged(task, Effort(task))
    own = hostcores.partition_cpus(task.state)
    if own and _displaces(task):
        moved = _keeping(task, own)
        task = task if moved.free.reserve == task.free.reserve else moved
    return _with_best_reserve(task, Effort(task))


def _keeping(task: Task, cpus: IdSet) -> Task:
    """The task on a host that keeps these CPUs, as far as its count of cores goes."""
    other = prepare(replace(task.state, chosen_cpus=cpus), task.spec)
    return replace(other, moving=task.moving, trial=task.trial)


def _displaces(task: Task) -> bool:
    """Whether the default reserve may go against the command line, or adopted domains' pins."""
    pinned = (vm.adopted.dedicated_cpus for vm in task.vms if vm.adopted)
    return bool(service_cpus(task.free.host)) or any(
        task.free.reserve.cpus & cpus for cpus in pinned
    )


def _arranged(task: Task, effort: Effort) -> Ranked:
    if not any(vm.request.devices.queries for vm in task.vms):
        return effort.arrange(task)
    from vmplace.planner.choices.devices import with_best_devices

    return with_best_devices(task, effort)


def _with_best_reserve(task: Task, effort: Effort) -> Ranked:
    """The best result among the cores that the host could keep. The task's own win a tie."""
    best = _arranged(task, effort)
    dedicated = any(vm.dedicated for vm in (*task.vms, *task.max_entries))
    if (task.trial and best.fits) or not dedicated:
        return best
    if all(len(unit) == 1 for unit in hostcores.choices(task)[0]):
        return best
    # The plan for a host that keeps nothing shows which cores the VMs want, and what is possible.
    nothing = replace(task.spec.reserve, cores_per_node=0, cores_per_socket=None)
    unreserved = _keeping(replace(task, spec=replace(task.spec, reserve=nothing)), EMPTY)
    ideal = _arranged(unreserved, effort)
    sized = all(vm.vcpus for vm in task.vms) and not task.max_entries
    bounds = sized and _is_sure(ideal) and not ideal.rank.far
    units, sure = hostcores.choices(task, ideal.task.free.cores - ideal.found.free.cores)
    sure = sure and _is_sure(best)
    for tried, cpus in enumerate(map(cpus_of, map(chain.from_iterable, product(*units)))):
        if bounds and (ideal.found.left_out or best.rank <= ideal.rank):
            return best
        if task.trial and best.fits:
            return best
        if tried and effort.left < 0:
            sure = False
            break
        if cpus and cpus != task.free.reserve.cpus:
            other = _arranged(_keeping(task, cpus), effort)
            best = other if _is_better(other, best) else best
            sure = sure and _is_sure(other)
    sure = sure or (bounds and best.rank <= ideal.rank)
    return Ranked(replace(best.task, best_choices=sure), best.found)


def _is_better(other: Ranked, best: Ranked) -> bool:
    """Whether another result fits and ranks higher.

    One that does not fit never wins, as a refusal and its hints go by the default cores.
    """
    return not other.found.left_out and other.rank < best.rank


def _is_sure(result: Ranked) -> bool:
    return result.found.proven and result.task.best_choices


def _as_many_as_fit(
    state: HostState, spec: Spec, entry: VmRequest, arranged: Callable[..., Ranked]
) -> Ranked:
    """`count: max` of VMs with devices by kind: as many as there are devices and cores for."""

    def with_count(count: int) -> Spec:
        counted = replace(entry, count=count, numbered=True)
        return replace(spec, vms=tuple(counted if vm is entry else vm for vm in spec.vms))

    def fits(count: int) -> bool:
        try:
            return arranged(state, with_count(count), trial=True).fits
        except DoesNotFitError:
            return False

    return arranged(state, with_count(largest(len(state.host.devices), fits) or 1))
