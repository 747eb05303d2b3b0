"""Counts that prove that VMs cannot fit, put as the resource and how much of it is missing."""

from collections import Counter
from collections.abc import Sequence

from vmplace.arithmetic import ceil_div, grouped
from vmplace.capacity.free import FreeResources, grade
from vmplace.host.model import Core, cpus_of
from vmplace.model.constraints import Group
from vmplace.phrases import count_of, named
from vmplace.planner.request.resolve import MIN_CELL_KIB, ResolvedVm, node_of
from vmplace.planner.request.shape import cores_in_all, shape_on
from vmplace.planner.request.totals import cores_beside_pools, l3_groups_for_owners
from vmplace.planner.shared import CpuPools
from vmplace.units import format_exact, format_size


def alone(free: FreeResources, vm: ResolvedVm) -> str | None:
    """The cause, if the VM would not fit even with the free cores and memory to itself."""
    cores = vm.usable_cores(free)
    if not vm.dedicated and not CpuPools(free).widest(vm):
        return f'"{vm.name}" is shared, but no core is left for a pool'
    checks = (_of_own_l3, _of_cores, _of_cells) if vm.dedicated else ()
    cause = next(filter(None, (check(free, vm, cores) for check in checks)), None)
    cause = cause or _of_styles(free, [vm])
    return cause or _of_memory(free, vm, cores) or _of_far_memory(free, [vm])


def in_all(free: FreeResources, vms: Sequence[ResolvedVm], limit: float | None) -> str | None:
    """The cause, if the VMs together need more than there is. `limit` is vCPUs for each CPU."""
    threads, arch = {len(core.cpus) for core in free.cores} or {1}, free.host.arch
    cores = sum(min(cores_in_all(vm, t, arch) for t in threads) for vm in vms if vm.dedicated)
    if cores > len(free.cores):
        return (
            f"the VMs need {count_of(cores, 'core')}; {len(free.cores)} free, "
            f"short by {cores - len(free.cores)}"
        )
    if cause := _of_far_memory(free, vms) or _of_styles(free, vms) or _of_all_memory(free, vms):
        return cause
    load = round(sum(vm.load for vm in vms if not vm.dedicated), 6)
    cpus = cpus_of(free.cores | free.floated) - free.host.isolated
    if limit and load > (most := len(cpus) * limit):
        return (
            f"the shared VMs weigh {load:g} vCPUs; at {limit:g} for each CPU, "
            f"{count_of(len(cpus), 'free CPU')} can carry {most:g}, short by {load - most:g}"
        )
    return None


def lacks_cores(free: FreeResources, vms: Sequence[ResolvedVm]) -> bool:
    """Whether more cores could help: the VMs would have the memory, each alone and in all."""
    cores = [core for core in free.host.cores if core.node is not None]
    return not _of_all_memory(free, vms) and not any(_of_memory(free, vm, cores) for vm in vms)


def of_apart(free: FreeResources, vms: Sequence[ResolvedVm], groups: Sequence[Group]) -> str | None:
    """The cause, if more VMs are to be kept apart than there are nodes or sockets for them."""
    for group in (group for group in groups if group.rule == "apart"):
        count = len({vm.name for vm in vms} & set(group.vms))
        units = len(group.units(free.cores | free.floated))
        if count > units * group.at_most > 0:
            limit = f", with at most {group.at_most} on each" if group.at_most > 1 else ""
            return (
                f"{count} VMs are to be kept apart by {group.level}{limit}; there are free cores "
                f"on {count_of(units, group.noun)}, "
                f"short by {ceil_div(count, group.at_most) - units}"
            )
    return None


def _of_all_memory(free: FreeResources, vms: Sequence[ResolvedVm]) -> str | None:
    nodes = set(free.host.node_cores).union(*(vm.memory_nodes for vm in vms))
    room = free.total_room(nodes, (page for vm in vms for page in vm.pages))
    needed = sum(_near_kib(vm) + free.per_vm_kib for vm in vms)
    if needed > room:
        least = "" if all(vm.memory_kib for vm in vms) else "at least "
        return (
            f"the VMs need {least}{format_size(needed)} of memory, with QEMU's own; there is "
            f"{format_size(room)} free, short by {format_size(needed - room)}"
        )
    return None


def _node_limit(vm: ResolvedVm, cores: Sequence[Core]) -> tuple[int | None, str]:
    """The VM's `max_nodes` if that is fewer than the nodes of these cores, and it in words."""
    limit = vm.request.constraints.max_nodes
    if vm.may_span(len({core.node for core in cores})):
        return None, ""
    return limit, " on one node" if limit == 1 else f" on {limit} nodes"


def _of_cores(free: FreeResources, vm: ResolvedVm, cores: Sequence[Core]) -> str | None:
    limit, where = _node_limit(vm, cores)
    by_grade, choices = grouped(cores, grade), []
    for kind, threads in sorted(by_grade or set(map(grade, free.host.cores))):
        on_nodes = Counter(map(node_of, by_grade.get((kind, threads), ()))).most_common(limit)
        choices.append((cores_in_all(vm, threads, free.host.arch), sum(n for _, n in on_nodes)))
    needed, available = min(choices, key=lambda choice: choice[0] - choice[1])
    if needed <= available:
        return None
    alike = " alike" if len(by_grade) > 1 else ""
    users = " and ".join([count_of(vm.vcpus or 1, "vCPU"), *vm.helpers])
    allowed = " where it may run" if len(cores) < len(free.cores) else ""
    kept = len(free.host.cores_of(free.reserve.cpus))
    if needed <= available + kept == len(free.host.cores):  # or the host would seem to have them
        allowed = f" after the host's own {kept}"
    return (
        f'"{vm.name}" needs {count_of(needed, "core")}{alike}{where} for its {users}; '
        f"{available} free{allowed}, short by {needed - available}"
    )


def _of_styles(free: FreeResources, vms: Sequence[ResolvedVm]) -> str | None:
    """The cause, if the VMs with `own_l3` or with `shared_vcpus` together need too much."""
    needed, available = l3_groups_for_owners(free, vms)
    if needed > available:
        return (
            f"the VMs with own_l3 need {count_of(needed, 'L3 group')}; no other VM runs in "
            f"{available}, short by {needed - available}"
        )
    needed, available = cores_beside_pools(free, vms)
    if needed > available:
        return (
            f"the VMs with shared_vcpus need {count_of(needed, 'core')}; {available} free beside a "
            f"pool on each node, short by {needed - available}"
        )
    return None


def _of_own_l3(free: FreeResources, vm: ResolvedVm, cores: Sequence[Core]) -> str | None:
    """The cause, if the L3 groups in which no other VM runs have too few cores for a VM."""
    needed = cores_in_all(vm, free.host.most_threads, free.host.arch) - vm.helper_cores
    if not vm.own_l3 or needed <= len(cores) or not free.used_l3:
        return None
    return (
        f'"{vm.name}" has own_l3, and needs {count_of(needed, "core")} in L3 groups where no '
        f"other VM runs; {len(cores)} free there, short by {needed - len(cores)}"
    )


def _of_cells(free: FreeResources, vm: ResolvedVm, cores: Sequence[Core]) -> str | None:
    """The cause, if a fixed cell fits on no one node, or a cell would have less than one page."""
    most = max(Counter(core.node for core in cores).values())
    threads, page = max(len(core.cpus) for core in cores), vm.pages[-1]
    for number, cell in enumerate(vm.fixed_cells):
        if (needed := shape_on(vm, threads, free.host.arch).cores_for([cell])) > most:
            return (
                f'cell {number} of "{vm.name}" must stay whole, as other XML refers to it, and '
                f"needs {needed} cores on one node; the most is {most}, short by {needed - most}"
            )
    nodes = ceil_div(cores_in_all(vm, threads, free.host.arch) - vm.helper_cores, most)
    if vm.memory_nodes or not 0 < vm.near_kib < nodes * page:
        return None
    return (
        f'"{vm.name}" spans at least {nodes} nodes and needs a {format_exact(page)} page on '
        f"each; it has {vm.near_kib // page}, short by {nodes - vm.near_kib // page}"
    )


def _near_kib(vm: ResolvedVm) -> int:
    return vm.near_kib if vm.memory_kib else MIN_CELL_KIB


def _of_far_memory(free: FreeResources, vms: Sequence[ResolvedVm]) -> str | None:
    extras = [extra for vm in vms for extra in vm.extras if extra.far]
    nodes = {node for vm in vms for node in vm.far_nodes}
    needed = sum(extra.memory_kib for extra in extras)
    if not extras or needed <= (room := free.total_room(nodes, {e.page_kib for e in extras})):
        return None
    who = f'"{vms[0].name}" needs' if len(vms) == 1 else "the VMs need"
    return (
        f"{who} {format_size(needed)} of far memory; there is {format_size(room)} free on "
        f"{named('node', nodes)}, short by {format_size(needed - room)}"
    )


def _of_memory(free: FreeResources, vm: ResolvedVm, cores: Sequence[Core]) -> str | None:
    nodes = sorted({free.memory_node[node] for node in vm.memory_nodes or map(node_of, cores)})
    pages = {*vm.pages, *(extra.page_kib for extra in vm.extras)}
    nodes.sort(key=lambda node: -free.total_room([node], pages))
    needed = _near_kib(vm)
    limit, where, with_qemu = None, "", ""
    if not vm.memory_nodes:
        needed, with_qemu = needed + free.per_vm_kib, ", with QEMU's own"
        limit, where = _node_limit(vm, cores)
        if vm.dedicated and 0 < vm.vcpus < (limit or len(nodes)):
            limit, where = (
                vm.vcpus,
                f" on the {count_of(vm.vcpus, 'node')} that its vCPUs can be on",
            )
    room = free.total_room(nodes[:limit], pages)
    if needed <= room:
        return None
    has = f"node {nodes[0]} has the most," if limit == 1 < len(nodes) else "there is"
    return (
        f'"{vm.name}" needs {format_size(needed)} of memory{where}{with_qemu}; {has} '
        f"{format_size(room)} free, short by {format_size(needed - room)}"
    )
