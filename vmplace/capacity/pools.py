"""CPU pools: the cores that no VM owns, on which shared VMs float."""

import math
from collections import defaultdict
from typing import NamedTuple

from vmplace.capacity.free import Allocation, FreeResources
from vmplace.host.model import Core, CoreKind, Host, cpus_of
from vmplace.idset import IdSet


class CpuPool(NamedTuple):
    """The unowned cores of one kind on one node. One kind keeps a guest's vCPUs alike."""

    node: int
    kind: CoreKind = "fast"


def pool_cores(free: FreeResources) -> dict[CpuPool, list[Core]]:
    """The cores of each pool that has any. Nothing balances load on isolated ones."""
    pools = defaultdict(list)
    for node, cores in free.host.node_cores.items():
        for core in cores:
            unowned = core in free.cores or core in free.floated
            unowned = unowned and core not in free.dedicated_only
            if unowned and not free.host.isolated.issuperset(core.cpus):
                pools[CpuPool(node, core.kind)].append(core)
    return dict(pools)


def least_pool_cpus(load: float, limit: float | None) -> int:
    """The fewest CPUs for a pool with this load, where `limit` is the most vCPUs for each CPU.

    A pool has two CPUs or more, as a pin to one CPU would read as a dedicated one.
    """
    return max(2, math.ceil(round(load / limit, 6)) if limit else 0)


def lacking_pool_cpus(free: FreeResources, pool: CpuPool, load: float, limit: float | None) -> int:
    """How many free CPUs a pool must keep, beside those that it is sure of, to take more load."""
    sure = (c for c in free.host.node_cores[pool.node] if c in free.floated and c.kind == pool.kind)
    least = least_pool_cpus(free.load[pool] + load, limit)
    return max(least - len(cpus_of(sure) - free.host.isolated), 0)


def own_pool(host: Host, alloc: Allocation, node: int) -> IdSet:
    """The CPUs of a node that a mixed VM with `own_l3` floats on: the spare ones of its groups."""
    alike = (c for c in alloc.idle_cores if (c.node, c.kind) == (node, alloc.cores[0].kind))
    return cpus_of(alike) - host.isolated


def what_is_left(present: IdSet, offered: IdSet, vcpus: int) -> IdSet:
    """What is still offered of a VM's present pool or, if that is too little, all that is."""
    left = present & offered
    return left if len(left) >= max(2, min(vcpus, len(present))) else offered
