"""Which of a spec's existing VMs cannot stay where they are, and why."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

from vmplace.arithmetic import lists_by_key
from vmplace.capacity.free import Allocation, FreeResources
from vmplace.host.model import Core, Host
from vmplace.model.constraints import Group
from vmplace.model.placement import Placement
from vmplace.phrases import named
from vmplace.planner.keep import has_its_style, present_allocation, present_pool, staying_order
from vmplace.planner.moves.cover import Conflict, cover
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.request.shape import cores_in_all
from vmplace.planner.shared import CpuPools
from vmplace.planner.task import Task

_Places = Mapping[str, Allocation]


class Displaced(NamedTuple):
    """Names of VMs, each with the reason that it would move for."""

    moving: Mapping[str, str]
    rivals: Mapping[str, str]  # they stay, but could move instead of some of those


def displaced(task: Task, leaving: Collection[str], rank: Mapping[str, int]) -> Displaced:
    """The VMs that have to move, besides those that are `leaving`.

    VMs that vmplace created keep their place before adopted domains do. Where adopted domains
    conflict with each other, as few as possible move.
    """
    free, reasons = task.free.copy(), {}
    existing = [vm for vm in task.vms if vm.request.current and vm.name not in leaving]
    adopted = {}
    for vm in sorted((vm for vm in existing if vm.dedicated), key=staying_order):
        allocation = present_allocation(vm, free, task.groups)
        if allocation is None:
            reasons[vm.name] = _why_not_there(vm, free.for_staying())
        elif vm.request.domain:
            adopted[vm.name] = allocation
        else:
            free.take(vm.name, allocation)
    losers, rivals = _fewest_losers(adopted, free, task.groups, rank)
    reasons |= losers
    for name in adopted.keys() - reasons.keys():
        free.take(name, adopted[name])
    pools = CpuPools(free, task.groups, task.spec.vcpus_per_cpu)
    for vm in (vm for vm in existing if vm.policy == "shared"):
        if allocation := present_pool(vm, pools):
            pools.take(vm, allocation)
        else:
            reasons[vm.name] = _why_not_there(vm, free)
    return Displaced(reasons, rivals)


def _why_not_there(vm: ResolvedVm, free: FreeResources) -> str:
    current, host = vm.present, free.host
    assert current is not None
    if vm.grows or (vm.vcpus, vm.memory_kib) != (len(current.pins), current.memory_kib):
        return "its size changes"
    if not vm.dedicated:
        return "its pool no longer meets its request" if current.floating else "it has no pool yet"
    if not has_its_style(vm, current, host):
        if vm.request.shared_vcpus:
            return "it does not have the dedicated and floating vCPUs that it asks for"
        return "its vCPUs do not each have a CPU of their own"
    if closed := {cpu for cpu in current.dedicated_cpus if host.core_of.get(cpu) not in free.cores}:
        return f"it may not have {named('CPU', closed)}"
    if vm.own_l3 and not free.used_l3.isdisjoint(host.l3_groups_of(current.dedicated_cpus)):
        return "other VMs run in its L3 groups"
    if vm.policy == "dedicated" and _has_idle_siblings(vm, current, host):
        return "its vCPUs do not fill whole cores"
    return "its present place does not meet its request"


def _has_idle_siblings(vm: ResolvedVm, current: Placement, host: Host) -> bool:
    """Whether it is on more cores than it would be given."""
    cores = host.cores_of(current.dedicated_cpus)
    return len(cores) > cores_in_all(vm, min(len(core.cpus) for core in cores), host.arch)


def _fewest_losers(
    places: _Places, free: FreeResources, groups: Collection[Group], rank: Mapping[str, int]
) -> Displaced:
    """The fewest of these VMs to move so that the others can all stay."""
    found = [*_over_cores(places), *_over_memory(places, free), *_over_groups(places, groups)]
    moving = cover((conflict for conflict, _ in found), rank)
    reasons: dict[str, str] = {}
    for conflict, reason in found:
        first, *rest = sorted(conflict.weights, key=lambda name: (name in moving, name))
        for name in conflict.weights:
            rival = first if name != first or not rest else rest[0]
            reasons.setdefault(name, reason.replace("{rival}", f'"{rival}"'))
    rivals = {name: reason for name, reason in reasons.items() if name not in moving}
    return Displaced({name: reasons[name] for name in moving}, rivals)


def _over_cores(places: _Places) -> Iterator[tuple[Conflict, str]]:
    users: dict[Core, list[str]] = defaultdict(list)
    for name, allocation in places.items():
        for core in (*allocation.cores, *allocation.helper_cores, *allocation.idle_cores):
            users[core].append(name)
    for names in dict.fromkeys(tuple(names) for names in users.values() if names[1:]):
        yield Conflict.over_one(names), "it shares a core with {rival}"


def _over_memory(places: _Places, free: FreeResources) -> Iterator[tuple[Conflict, str]]:
    """A conflict for each node with too little memory, of one page size or of all together."""
    uses: dict[tuple[int, tuple[int, ...]], Counter[str]] = defaultdict(Counter)
    pages = tuple({allocation.page_kib for allocation in places.values()})
    for name, allocation in places.items():
        for node, page_kib, kib in free.needs(allocation):
            for sizes in {(page_kib,), pages}:
                uses[free.memory_node[node], sizes][name] += kib
    for (node, sizes), kib_by_vm in uses.items():
        if (excess := kib_by_vm.total() - free.total_room([node], sizes)) > 0:
            yield Conflict(+kib_by_vm, excess), f"node {node} has too little memory"


def _over_groups(places: _Places, groups: Collection[Group]) -> Iterator[tuple[Conflict, str]]:
    for group in groups:
        units = {name: group.units(places[name].cores) for name in group.vms if name in places}
        if group.rule == "apart":
            for names in lists_by_key((unit, n) for n in units for unit in units[n]).values():
                if (excess := len(names) - group.at_most) > 0:
                    conflict = Conflict(dict.fromkeys(names, 1), excess)
                    yield conflict, "it is to be kept apart from {rival}"
            continue
        for one, other in combinations(units, 2):
            if len(units[one] | units[other]) > 1:
                yield Conflict.over_one([one, other]), "it is to be kept together with {rival}"
