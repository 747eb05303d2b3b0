"""Counts that prove that VMs cannot fit, put as the resource and how much of it is missing."""

from collections import Counter
from collections.abc import Sequence

from vmplace.arithmetic import ceil_div
from vmplace.capacity.free import FreeResources, grade
from vmplace.host.model import Core
from vmplace.model.request import Group
from vmplace.phrases import count_of
from vmplace.planner.request.resolve import MIN_CELL_KIB, ResolvedVm
from vmplace.planner.request.shape import cores_in_all, fixed_cells, shape_on
from vmplace.planner.shared import CpuPools
from vmplace.units import format_exact, format_size


def alone(free: FreeResources, vm: ResolvedVm) -> str | None:
    """The cause, if the VM would not fit even with the free cores and memory to itself."""
    usable = free.cores if vm.dedicated else free.cores | free.floated
    cores = [core for core in free.host.cores if core in usable and vm.allows(core)]
    if vm.dedicated:
        cause = (
            _of_cores(free, vm, cores) or _for_a_cell(free, vm, cores) or _of_pages(free, vm, cores)
        )
    elif not CpuPools(free, (), None).widest(vm):
        cause = f'"{vm.name}" is shared, but no core is left for a pool'
    else:
        cause = None
    return cause or _of_memory(free, vm, cores)


def in_all(
    free: FreeResources, vms: Sequence[ResolvedVm], vcpus_per_cpu: float | None
) -> str | None:
    """The cause, if the VMs together need more than there is."""
    threads = {len(core.cpus) for core in free.cores} or {1}
    dedicated = (vm for vm in vms if vm.dedicated)
    cores = sum(min(cores_in_all(vm, t, free.host.arch) for t in threads) for vm in dedicated)
    if cores > len(free.cores):
        return (
            f"the VMs need {count_of(cores, 'core')}; {len(free.cores)} free, "
            f"short by {cores - len(free.cores)}"
        )
    nodes = set(free.host.node_cores).union(*(vm.memory_nodes for vm in vms))
    room = free.total_room(nodes, (page for vm in vms for page in vm.pages))
    needed = sum((vm.memory_kib or MIN_CELL_KIB) + free.per_vm_kib for vm in vms)
    if needed > room:
        least = "" if all(vm.memory_kib for vm in vms) else "at least "
        return (
            f"the VMs need {least}{format_size(needed)} of memory, with QEMU's own; there is "
            f"{format_size(room)} free, short by {format_size(needed - room)}"
        )
    return _of_pools(free, vms, vcpus_per_cpu) if vcpus_per_cpu else None


def of_places(
    free: FreeResources, vms: Sequence[ResolvedVm], groups: Sequence[Group]
) -> str | None:
    """The cause, if more VMs are to be kept apart than there are nodes or sockets for them."""
    for group in (group for group in groups if group.rule == "apart"):
        count = len({vm.name for vm in vms} & set(group.vms))
        units = len({getattr(core, group.level) for core in free.cores | free.floated})
        if count > units > 0:
            return (
                f"{count} VMs are to be kept apart by {group.level}; there are free cores on "
                f"{count_of(units, group.level)}, short by {count - units}"
            )
    return None


def _of_pools(free: FreeResources, vms: Sequence[ResolvedVm], vcpus_per_cpu: float) -> str | None:
    load = round(sum(vm.vcpus * vm.request.weight for vm in vms if not vm.dedicated), 6)
    cpus = {cpu for core in free.cores | free.floated for cpu in core.cpus} - free.host.isolated
    if load <= (most := len(cpus) * vcpus_per_cpu):
        return None
    return (
        f"the shared VMs weigh {load:g} vCPUs; at {vcpus_per_cpu:g} for each CPU, "
        f"{count_of(len(cpus), 'free CPU')} can carry {most:g}, short by {load - most:g}"
    )


def _node_limit(vm: ResolvedVm, cores: Sequence[Core]) -> tuple[int | None, str]:
    """The VM's limit on nodes if it holds the VM back, and that in words."""
    limit = vm.request.max_nodes
    if not limit or limit >= len({core.node for core in cores}):
        return None, ""
    return limit, " on one node" if limit == 1 else f" on {limit} nodes"


def _of_cores(free: FreeResources, vm: ResolvedVm, cores: Sequence[Core]) -> str | None:
    limit, where = _node_limit(vm, cores)
    choices = []
    for kind in sorted({grade(core) for core in cores or free.host.cores}):
        per_node = Counter(core.node for core in cores if grade(core) == kind)
        choices.append(
            (
                cores_in_all(vm, kind[1], free.host.arch),
                sum(n for _, n in per_node.most_common(limit)),
            )
        )
    needed, available = min(choices, key=lambda choice: choice[0] - choice[1])
    if needed <= available:
        return None
    alike = " alike" if cores and len(choices) > 1 else ""
    emulator = " and its emulator" if vm.emulator_cores else ""
    vcpus = count_of(vm.vcpus or 1, "vCPU")
    allowed = " where it may run" if len(cores) < len(free.cores) else ""
    return (
        f'"{vm.name}" needs {count_of(needed, "core")}{alike}{where} for its '
        f"{vcpus}{emulator}; {available} free{allowed}, short by {needed - available}"
    )


def _for_a_cell(free: FreeResources, vm: ResolvedVm, cores: Sequence[Core]) -> str | None:
    most = max(Counter(core.node for core in cores).values())
    threads = max(len(core.cpus) for core in cores)
    for number, cell in enumerate(fixed_cells(vm)):
        needed = len(shape_on(vm, threads, free.host.arch).cores(sorted(cell.vcpus)))
        if needed > most:
            return (
                f'cell {number} of "{vm.name}" must stay whole, as other XML refers to it, and '
                f"needs {needed} cores on one node; the most is {most}, short by {needed - most}"
            )
    return None


def _of_pages(free: FreeResources, vm: ResolvedVm, cores: Sequence[Core]) -> str | None:
    page, most = vm.pages[-1], max(Counter(core.node for core in cores).values())
    threads = max(len(core.cpus) for core in cores)
    nodes = ceil_div(cores_in_all(vm, threads, free.host.arch) - vm.emulator_cores, most)
    if vm.memory_nodes or not 0 < vm.memory_kib < nodes * page:
        return None
    return (
        f'"{vm.name}" spans at least {nodes} nodes and needs a {format_exact(page)} page on '
        f"each; it has {vm.memory_kib // page}, short by {nodes - vm.memory_kib // page}"
    )


def _of_memory(free: FreeResources, vm: ResolvedVm, cores: Sequence[Core]) -> str | None:
    nodes = vm.memory_nodes or {core.node or 0 for core in cores}
    homes = sorted({free.memory_node[node] for node in nodes})
    homes.sort(key=lambda node: -free.total_room([node], vm.pages))
    needed = vm.memory_kib or MIN_CELL_KIB
    limit, where, with_qemu = None, "", ""
    if not vm.memory_nodes:
        needed, with_qemu = needed + free.per_vm_kib, ", with QEMU's own"
        limit, where = _node_limit(vm, cores)
        if vm.dedicated and 0 < vm.vcpus < (limit or len(homes)):
            limit = vm.vcpus
            where = f" on the {count_of(limit, 'node')} that its vCPUs can be on"
    room = free.total_room(homes[:limit], vm.pages)
    if needed <= room:
        return None
    has = f"node {homes[0]} has the most," if limit == 1 < len(homes) else "there is"
    return (
        f'"{vm.name}" needs {format_size(needed)} of memory{where}{with_qemu}; {has} '
        f"{format_size(room)} free, short by {format_size(needed - room)}"
    )
