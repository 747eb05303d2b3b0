"""Counts that prove that VMs cannot fit, put as the resource and how much of it is missing."""

from collections import Counter
from collections.abc import Sequence

from vmplace.arithmetic import ceil_div
from vmplace.capacity.free import FreeResources, grade
from vmplace.host.model import Core
from vmplace.model.request import Group
from vmplace.phrases import count_of
from vmplace.planner.request.resolve import LEAST_KIB, ResolvedVm
from vmplace.planner.request.shape import cores_in_all, fixed, shape_on
from vmplace.planner.shared import CpuPools
from vmplace.units import format_exact, format_size


def alone(stock: FreeResources, want: ResolvedVm) -> str | None:
    """The cause, if the VM would not fit even with the free cores and memory to itself."""
    open_to = stock.cores if want.dedicated else stock.cores | stock.floated
    cores = [core for core in stock.host.cores if core in open_to and want.allows(core)]
    if want.dedicated:
        cause = (
            _of_cores(stock, want, cores)
            or _for_a_cell(stock, want, cores)
            or _of_pages(stock, want, cores)
        )
    elif not CpuPools(stock, (), None).widest(want):
        cause = f'"{want.name}" is shared, but no core is left for a pool'
    else:
        cause = None
    return cause or _of_memory(stock, want, cores)


def in_all(
    stock: FreeResources, wants: Sequence[ResolvedVm], vcpus_per_cpu: float | None
) -> str | None:
    """The cause, if the VMs together need more than there is."""
    threads = {len(core.cpus) for core in stock.cores} or {1}
    dedicated = (want for want in wants if want.dedicated)
    cores = sum(min(cores_in_all(want, t, stock.host.arch) for t in threads) for want in dedicated)
    if cores > len(stock.cores):
        return (
            f"the VMs need {count_of(cores, 'core')}; {len(stock.cores)} free, "
            f"short by {cores - len(stock.cores)}"
        )
    nodes = set(stock.host.node_cores).union(*(want.memory_nodes for want in wants))
    room = stock.total_room(nodes, (page for want in wants for page in want.pages))
    needed = sum((want.memory_kib or LEAST_KIB) + stock.per_vm_kib for want in wants)
    if needed > room:
        least = "" if all(want.memory_kib for want in wants) else "at least "
        return (
            f"the VMs need {least}{format_size(needed)} of memory, with QEMU's own; there is "
            f"{format_size(room)} free, short by {format_size(needed - room)}"
        )
    return _of_pools(stock, wants, vcpus_per_cpu) if vcpus_per_cpu else None


def of_places(
    stock: FreeResources, wants: Sequence[ResolvedVm], groups: Sequence[Group]
) -> str | None:
    """The cause, if more VMs are to be kept apart than there are nodes or sockets for them."""
    for group in (group for group in groups if group.rule == "apart"):
        count = len({want.name for want in wants} & set(group.vms))
        units = len({getattr(core, group.level) for core in stock.cores | stock.floated})
        if count > units > 0:
            return (
                f"{count} VMs are to be kept apart by {group.level}; there are free cores on "
                f"{count_of(units, group.level)}, short by {count - units}"
            )
    return None


def _of_pools(
    stock: FreeResources, wants: Sequence[ResolvedVm], vcpus_per_cpu: float
) -> str | None:
    load = round(sum(w.vcpus * w.request.weight for w in wants if not w.dedicated), 6)
    cpus = {cpu for core in stock.cores | stock.floated for cpu in core.cpus} - stock.host.isolated
    if load <= (most := len(cpus) * vcpus_per_cpu):
        return None
    return (
        f"the shared VMs weigh {load:g} vCPUs; at {vcpus_per_cpu:g} for each CPU, "
        f"{count_of(len(cpus), 'free CPU')} can carry {most:g}, short by {load - most:g}"
    )


def _node_limit(want: ResolvedVm, cores: Sequence[Core]) -> tuple[int | None, str]:
    """The VM's limit on nodes if it holds the VM back, and that in words."""
    limit = want.request.max_nodes
    if not limit or limit >= len({core.node for core in cores}):
        return None, ""
    return limit, " on one node" if limit == 1 else f" on {limit} nodes"


def _of_cores(stock: FreeResources, want: ResolvedVm, cores: Sequence[Core]) -> str | None:
    limit, where = _node_limit(want, cores)
    choices = []
    for kind in sorted({grade(core) for core in cores or stock.host.cores}):
        per_node = Counter(core.node for core in cores if grade(core) == kind)
        choices.append(
            (
                cores_in_all(want, kind[1], stock.host.arch),
                sum(n for _, n in per_node.most_common(limit)),
            )
        )
    needed, free = min(choices, key=lambda choice: choice[0] - choice[1])
    if needed <= free:
        return None
    alike = " alike" if cores and len(choices) > 1 else ""
    emulator = " and its emulator" if want.helper else ""
    vcpus = count_of(want.vcpus or 1, "vCPU")
    allowed = " where it may run" if len(cores) < len(stock.cores) else ""
    return (
        f'"{want.name}" needs {count_of(needed, "core")}{alike}{where} for its '
        f"{vcpus}{emulator}; {free} free{allowed}, short by {needed - free}"
    )


def _for_a_cell(stock: FreeResources, want: ResolvedVm, cores: Sequence[Core]) -> str | None:
    most = max(Counter(core.node for core in cores).values())
    threads = max(len(core.cpus) for core in cores)
    for number, cell in enumerate(fixed(want)):
        needed = len(shape_on(want, threads, stock.host.arch).cores(sorted(cell.vcpus)))
        if needed > most:
            return (
                f'cell {number} of "{want.name}" must stay whole, as other XML refers to it, and '
                f"needs {needed} cores on one node; the most is {most}, short by {needed - most}"
            )
    return None


def _of_pages(stock: FreeResources, want: ResolvedVm, cores: Sequence[Core]) -> str | None:
    page, most = want.pages[-1], max(Counter(core.node for core in cores).values())
    threads = max(len(core.cpus) for core in cores)
    nodes = ceil_div(cores_in_all(want, threads, stock.host.arch) - want.helper, most)
    if want.memory_nodes or not 0 < want.memory_kib < nodes * page:
        return None
    return (
        f'"{want.name}" spans at least {nodes} nodes and needs a {format_exact(page)} page on '
        f"each; it has {want.memory_kib // page}, short by {nodes - want.memory_kib // page}"
    )


def _of_memory(stock: FreeResources, want: ResolvedVm, cores: Sequence[Core]) -> str | None:
    nodes = want.memory_nodes or {core.node or 0 for core in cores}
    homes = sorted({stock.memory_node[node] for node in nodes})
    homes.sort(key=lambda node: -stock.total_room([node], want.pages))
    needed = want.memory_kib or LEAST_KIB
    limit, where, with_qemu = None, "", ""
    if not want.memory_nodes:
        needed, with_qemu = needed + stock.per_vm_kib, ", with QEMU's own"
        limit, where = _node_limit(want, cores)
        if want.dedicated and 0 < want.vcpus < (limit or len(homes)):
            limit = want.vcpus
            where = f" on the {count_of(limit, 'node')} that its vCPUs can be on"
    room = stock.total_room(homes[:limit], want.pages)
    if needed <= room:
        return None
    has = f"node {homes[0]} has the most," if limit == 1 < len(homes) else "there is"
    return (
        f'"{want.name}" needs {format_size(needed)} of memory{where}{with_qemu}; {has} '
        f"{format_size(room)} free, short by {format_size(needed - room)}"
    )
