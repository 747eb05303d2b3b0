"""The cost of a placement: the order of preference in docs/planner.md, as one integer.

Each weight is 2**40 times the one before it, so no sum of lesser terms outweighs a greater one.
The search adds the terms up as it decides them; `of_allocation` does so for a finished VM.
"""

from collections.abc import Collection

from vmplace.capacity.free import Allocation, FreeResources
from vmplace.host.model import Core, CoreKind, Host
from vmplace.model.plan import Score
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.units import MIB

(
    L3,  # for each L3 group that a VM uses
    UNEVEN,  # for a VM whose cells are not as equal as its size allows
    DISTANCE,  # times the distances between its nodes, and to their memory
    SMALL_L3,  # for a VM that is not in the L3 groups that it prefers
    SLOW,  # for each vCPU on a slow core
    NODE,  # for each node
    SOCKET,  # for each socket
    FAR,  # for each step away from a device: to its socket, then beyond
    UNPLACED,  # for each core of a VM that has no place
) = (1 << 40 * level for level in range(9))


def of_cores(vm: ResolvedVm, kind: CoreKind, small_l3: bool) -> int:
    """The cost of the kind of core that a VM gets."""
    return SLOW * vm.vcpus * (kind == "slow") + SMALL_L3 * small_l3


def of_spread(sockets: int, nodes: int, distance: int = 0, l3_groups: int = 0) -> int:
    """The cost of touching this many sockets, nodes and L3 groups."""
    return SOCKET * sockets + NODE * nodes + DISTANCE * distance + L3 * l3_groups


def of_allocation(vm: ResolvedVm, alloc: Allocation, fewest: Score, free: FreeResources) -> int:
    """The whole cost of a dedicated VM. `fewest` and `free` are as they were before the plan."""
    host, cores, span = free.host, alloc.cores, touched(alloc)
    small_l3 = False
    if vm.request.constraints.largest_l3 or vm.own_l3:
        best = in_best_l3(vm, [*vm.usable_cores(free), *cores], free)
        small_l3 = not set(best).issuperset(cores)
    return (
        FAR * (vm.device_steps(alloc.nodes, {core.socket for core in cores}, fewest) or 0)
        + of_cores(vm, cores[0].kind, small_l3)
        + of_spread(span.sockets, span.nodes, distances(host, alloc.nodes), span.l3_groups)
        + UNEVEN * (not vm.fixed_cells and is_uneven(alloc))
    )


def in_best_l3(vm: ResolvedVm, cores: list[Core], free: FreeResources) -> list[Core]:
    """Those of the cores that are in the L3 groups that a VM prefers.

    With `own_l3`, those are the groups whose cores are all free, as neither the host nor what is
    set aside then uses the cache. With `largest_l3`, they are the largest.
    """
    host = free.host
    if vm.own_l3:
        whole = free.whole_l3_groups()
        cores = [core for core in cores if core.l3_group in whole] or cores
    if vm.request.constraints.largest_l3 and cores:
        most = max(l3_kib(host, core) for core in cores)
        cores = [core for core in cores if l3_kib(host, core) == most]
    return cores


def touched(alloc: Allocation) -> Score:
    """How many sockets, nodes and L3 groups a dedicated VM's vCPUs are on."""
    cores = alloc.cores
    return Score(len({c.socket for c in cores}), len(alloc.nodes), len({c.l3_group for c in cores}))


def distances(host: Host, nodes: Collection[int]) -> int:
    """The distances between nodes, both ways, and from each node without memory to its memory."""
    between = host.remoteness_within(nodes) if len(nodes) > 1 else 0
    lacking = (node for node in nodes if host.node[node].memory_kib == 0)
    return between + sum(host.remoteness(node, host.memory_node(node)) for node in lacking)


def is_uneven(alloc: Allocation) -> bool:
    """Whether a cell has fewer cores or less memory than any would have in an even division."""
    parts, total = [part for part in alloc.parts if part.cores], len(alloc.cores)
    cores = total // len(parts)
    kib = sum(part.memory_kib for part in parts) * cores // total
    kib -= kib % (alloc.page_kib or MIB)
    return any(len(part.cores) < cores or part.memory_kib < kib for part in parts)


def l3_kib(host: Host, core: Core) -> int:
    """The size of a core's L3 cache, or 0 if that is unknown."""
    return host.l3_kib.get(core.l3_group) or 0
