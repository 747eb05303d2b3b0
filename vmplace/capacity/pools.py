"""CPU pools: the cores that no VM owns, on which shared VMs float."""

from collections import defaultdict
from typing import NamedTuple

from vmplace.capacity.free import FreeResources
from vmplace.host.model import Core, CoreKind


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
