"""Sums that show at once that mixed VMs, or VMs with `own_l3`, cannot all fit."""

from collections import Counter
from collections.abc import Sequence

from vmplace.arithmetic import ceil_div, fewest_to_reach
from vmplace.capacity.free import FreeResources
from vmplace.capacity.pools import CpuPool, lacking_pool_cpus
from vmplace.planner.request.resolve import ResolvedVm, node_of
from vmplace.planner.request.shape import cores_in_all


def l3_groups_for_owners(free: FreeResources, vms: Sequence[ResolvedVm]) -> tuple[int, int]:
    """The fewest L3 groups that the VMs with `own_l3` need, and the groups in which no VM runs."""
    owners = [_cores(free, vm) - vm.helper_cores for vm in vms if vm.own_l3]
    groups = (core.l3_group for core in free.cores) if owners else ()
    sizes = Counter(group for group in groups if group not in free.used_l3).values()
    return sum(fewest_to_reach(cores, sizes) for cores in owners), len(sizes)


def cores_beside_pools(free: FreeResources, vms: Sequence[ResolvedVm]) -> tuple[int, int]:
    """The cores that the mixed VMs need, and those that are free once every node has its pool."""
    mixed = [_cores(free, vm) - vm.helper_cores for vm in vms if vm.dedicated and vm.shares_a_pool]
    sizes = Counter(CpuPool(node_of(core), core.kind) for core in (free.cores if mixed else ()))
    threads = free.host.most_threads
    kept = {pool: ceil_div(lacking_pool_cpus(free, pool, 0, None), threads) for pool in sizes}
    return sum(mixed), sum(max(sizes[pool] - kept[pool], 0) for pool in sizes)


def _cores(free: FreeResources, vm: ResolvedVm) -> int:
    return cores_in_all(vm, free.host.most_threads, free.host.arch)
