"""The error for VMs that do not fit: why, whether that is proven, and what would fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from vmplace.capacity.stopped import IGNORE_STOPPED, held_while_stopped
from vmplace.capacity.xen import xen_obstacles
from vmplace.errors import DoesNotFitError, UnprovenError
from vmplace.host.model import Core, Host
from vmplace.idset import format_ids
from vmplace.model.request import Spec
from vmplace.phrases import count_of, name_list, named
from vmplace.planner.budget import GLANCE
from vmplace.planner.nofit import causes
from vmplace.planner.passes import Arrangement
from vmplace.planner.request.resolve import MIN_CELL_KIB, ResolvedVm
from vmplace.planner.stages import Arranged, arrange
from vmplace.planner.task import Task, prepare
from vmplace.units import format_size

_MOST_SUSPECTS = 50


@dataclass(frozen=True)
class Shortfall(Arranged):
    """An arrangement that leaves VMs out. Causes and hints are worked out only by `error`."""

    # Whether the caller would place another spec, with its choices and moves.
    would_place: Callable[[Spec], bool] | None = None

    @property
    def left_out(self) -> list[str]:
        """The names of the VMs that found no place."""
        return [vm.name for vm in self.found.left_out]

    def error(self) -> DoesNotFitError:
        """The error to show. Finding its hints takes many trial plans."""
        from vmplace.planner.nofit.remedies import remedies

        task, found = self.task, self.found
        free = self.free_beside(found.stayed)
        asked = {vm.name: vm for vm in task.vms}  # in these, automatic sizes are still unset
        left_out = sorted((asked.get(vm.name, vm) for vm in found.left_out), key=_size)
        suspects = list({vm.entry: vm for vm in left_out}.values())
        alone = ((vm, causes.alone(free, vm)) for vm in suspects[:_MOST_SUSPECTS])
        culprit, cause = next(((vm, c) for vm, c in alone if c), (left_out[-1], None))
        moving = [vm for vm in task.vms if vm.name not in found.stayed]
        cause = cause or causes.in_all(free, moving, task.spec.vcpus_per_cpu)
        cause = cause or causes.of_apart(free, moving, task.groups)
        proven = (cause or found.proven) and (
            task.best_choices or causes.in_all(free, moving, None)
        )
        cause = cause or _in_pieces(task, found, culprit)
        if culprit.grows and culprit.cpu_nodes:
            cause += f"; while it runs, it can grow only on {named('node', culprit.cpu_nodes)}"
        hints = [remedies(task, found, culprit, self.would_place), *_obstacles(task, found)]
        if stopped := _stopped_in_the_way(task):
            cause += f"; {held_while_stopped(stopped)}"
            hints.insert(0, IGNORE_STOPPED)
        if (offline := task.free.host.offline) and causes.lacks_cores(free, moving):
            cause += f"; the host has {count_of(len(offline), 'CPU')} offline"
            hints[:0] = _bringing_online(task.free.host)
        return no_room(cause, "; ".join(hints), proven=bool(proven)).about(culprit.name)


def no_room(cause: str, hint: str, *, proven: bool) -> DoesNotFitError:
    """The error for VMs that got no place. It says whether it is proven that none exists."""
    if proven:
        return DoesNotFitError(f"{cause} (no placement exists)", hint)
    verdict = "the search found no placement, but has not proven that none exists"
    return UnprovenError(f"{cause} ({verdict})", hint)


def _bringing_online(host: Host) -> list[str]:
    """The hint for offline CPUs, unless they may be siblings that SMT was turned off for."""
    smt_off = host.most_threads == 1 and len(host.offline) % len(host.cpus) == 0
    return [] if smt_off else [f"bring those online with `chcpu -e {format_ids(host.offline)}`"]


def _stopped_in_the_way(task: Task) -> list[str]:
    """The stopped strangers that hold what the VMs could have, if the VMs fit without them."""
    planned = {vm.name for vm in task.vms}
    stopped = [domain for domain in task.state.stopped_strangers if domain.name not in planned]
    if not stopped:
        return []
    without = prepare(task.state.without({domain.name for domain in stopped}), task.spec)
    found = arrange(replace(without, trial=True))
    if found.left_out:
        return []
    host, used = task.state.host, {node for at in found.allocations.values() for node in at.nodes}
    near = (d for d in stopped if used & (host.nodes_of(d.cpus) | d.placement.memory_nodes))
    return [domain.name for domain in list(near) or stopped]


def _size(vm: ResolvedVm) -> tuple[int, int]:
    return vm.vcpus, vm.memory_kib


def _in_pieces(task: Task, found: Arrangement, vm: ResolvedVm) -> str:
    """The cause where the totals would do, but what is left is in the wrong places."""
    groups = (g for g in task.groups if vm.name in g.vms or vm.entry in g.vms)
    rules = [f"is to be kept {group.rule} by {group.level}" for group in groups]
    rules += [f"must be on the socket of {a.name}" for a in vm.affinities if a.required]
    if vm.own_l3:
        rules.append("is to have its L3 groups to itself")
    if vm.dedicated and vm.pool_vcpus:
        rules.append("needs a pool for its shared_vcpus on each of its nodes")
    if not vm.dedicated and task.spec.vcpus_per_cpu:
        rules.append(f"may not load a pool past {task.spec.vcpus_per_cpu:g} vCPUs per CPU")
    if cause := causes.alone(found.free, vm):
        cause = f"with the other VMs placed, {cause}"
    else:
        size = f"{count_of(vm.vcpus or 1, 'vCPU')} and {format_size(vm.memory_kib or MIN_CELL_KIB)}"
        cause = f'no set of nodes that "{vm.name}" may use has room for its {size}'
        cores = "a core" if vm.helper_cores == 1 else "cores"
        cause += f", with {cores} for {' and '.join(vm.helpers)}" if vm.helpers else ""
    return cause + "".join(f"; it {rule}" for rule in rules)


def _obstacles(task: Task, found: Arrangement) -> Iterator[str]:
    """What holds resources that the user may not have thought of."""
    pages = {page for vm in found.left_out for page in vm.pages}
    idle = sum(kib for (_, page), kib in task.free.idle.items() if kib > 0 and page not in pages)
    if idle:
        yield f"{format_size(idle)} is in idle huge pages of a size that it does not use"
    yield from xen_obstacles(task.free.host)
    if any(vm.request.domain for vm in found.left_out):
        yield "to resize an existing domain, give the size in its entry of a spec"
    if owners := sorted({*task.free.l3_owners.values(), *(v.name for v in task.vms if v.own_l3)}):
        yield f"own_l3 keeps other VMs out of the L3 groups of {name_list(owners)}"
    floated = task.free.floated - task.free.host.cores_of(task.free.reserve.cpus)
    if floated and _fits_on(task, floated):
        yield "cores that other domains float on count as taken"


def _fits_on(task: Task, more: set[Core]) -> bool:
    free = task.free.copy()
    free.cores |= more
    free.floated -= more
    return not arrange(replace(task, free=free, trial=True, budget=GLANCE)).left_out
