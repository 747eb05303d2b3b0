"""Shared VMs that do not fit when each in turn takes the least loaded pool."""

from collections.abc import Mapping, Sequence

from vmplace.capacity.free import Allocation
from vmplace.planner.packing.nodes import Packing, pack
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.shared import CpuPools


def allocate_shared(
    pools: CpuPools, vms: Sequence[ResolvedVm], effort: float
) -> tuple[dict[str, Allocation], bool]:
    """Allocations, taken from the pools, and whether it is proven that not all the VMs fit.

    The VMs are packed if one would otherwise have no place, or span nodes for its memory.
    """
    greedy = pools.allocate(vms)
    fits = len(greedy) == len(vms)
    if fits and not any(pools.spans_for_memory(vm, greedy[vm.name]) for vm in vms):
        return greedy, False
    _count(pools, vms, greedy, -1)
    packing = pack(pools.free, vms, pools.groups, pools.limit, effort)
    if not (fits and packing.spans) and (packed := as_packed(pools, vms, packing)):
        return balanced(pools, vms, packed), False
    _count(pools, vms, greedy, 1)
    return greedy, packing.proven


def as_packed(
    pools: CpuPools, vms: Sequence[ResolvedVm], packing: Packing
) -> dict[str, Allocation]:
    """Allocations, taken from the pools, on the packing's nodes: for all the VMs, or for none."""
    found: dict[str, Allocation] = {}
    for vm in vms if packing.shares else ():
        if not (alloc := pools.on_nodes(vm, packing.shares[vm.name])):
            _count(pools, vms, found, -1)
            return {}
        pools.take(vm, alloc)
        found[vm.name] = alloc
    return found


def balanced(
    pools: CpuPools, vms: Sequence[ResolvedVm], packed: Mapping[str, Allocation]
) -> dict[str, Allocation]:
    """Let each VM, heaviest first, trade its place for the best that the others leave."""
    found = dict(packed)
    for vm in sorted(vms, key=lambda vm: -vm.load):
        pools.take(vm, found[vm.name], -1)
        if not (better := pools.allocate([vm])):
            pools.take(vm, found[vm.name])
        found |= better
    return found


def _count(
    pools: CpuPools, vms: Sequence[ResolvedVm], at: Mapping[str, Allocation], sign: int
) -> None:
    for vm in (vm for vm in vms if vm.name in at):
        pools.take(vm, at[vm.name], sign)
