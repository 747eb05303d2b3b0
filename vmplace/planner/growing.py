"""More cores and memory for a guest that keeps those it has."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle

from vmplace.capacity.free import Allocation, FreeResources, grade
from vmplace.host.model import Core
from vmplace.model.constraints import Group
from vmplace.model.placement import Placement
from vmplace.planner.keep import present_allocation
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.request.shape import shape_on


def grown_allocation(
    vm: ResolvedVm, free: FreeResources, groups: Sequence[Group]
) -> Allocation | None:
    """A dedicated VM's present cores with more beside them, or None if those are not free."""
    now, host = vm.request.current, free.host
    if now is None or not (now.dedicated_cpus and now.dedicated_cpus <= host.cpus):
        return None
    pins = list(now.pins)
    if not all(pins):
        found = list(_cores_by_vcpus(vm, now, free))
        if sum(len(vcpus) for vcpus, _ in found) < len(pins):
            return None
        for vcpus, core in found:
            for vcpu, cpu in zip(vcpus, cycle(core.cpus)):
                pins[vcpu] = frozenset([cpu])
    request = vm.request.changed(current=replace(now, pins=tuple(pins)))
    return present_allocation(replace(vm, request=request, grows=False), free, groups)


def _cores_by_vcpus(
    vm: ResolvedVm, now: Placement, free: FreeResources
) -> Iterator[tuple[list[int], Core]]:
    """The vCPUs of each host core. New ones get a core near that of the vCPUs before them."""
    host = free.host
    core_of = {vcpu: host.core_of[cpu] for vcpu, cpu in now.own_cpus.items()}
    helpers = host.cores_of(now.thread_cpus) if vm.helper_cores else set()
    spare = set(vm.usable_cores(free)) - {*core_of.values(), *helpers}
    shape = shape_on(vm, len(next(iter(core_of.values())).cpus), host.arch)
    used: set[Core] = set()
    for cell in now.cells:
        core = next((core_of[vcpu] for vcpu in sorted(cell.vcpus) if vcpu in core_of), None)
        for vcpus in shape.cores(sorted(cell.vcpus)):
            own = (core_of[v] for v in vcpus if v in core_of and core_of[v] not in used)
            core = next(own, None) or (core and _nearest(core, spare - used, now, free))
            if core is None:
                return
            used.add(core)
            yield vcpus, core


def _nearest(to: Core, spare: set[Core], now: Placement, free: FreeResources) -> Core | None:
    """The best like core of the same node: isolated if that one is, and in its L3 group."""
    isolated, own_groups = free.host.isolated, free.host.l3_groups_of(now.dedicated_cpus)

    def distance(core: Core) -> tuple[object, ...]:
        unlike = isolated.issuperset(core.cpus) != isolated.issuperset(to.cpus)
        apart = core.l3_group != to.l3_group, core.l3_group not in own_groups
        return unlike, *apart, 0 in core.cpus, core.cpus

    alike = (core for core in spare if core.node == to.node and grade(core) == grade(to))
    return min(alike, key=distance, default=None)
