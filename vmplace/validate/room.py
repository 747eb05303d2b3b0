"""Whether twins fit in the memory that is free now.

Memory that is bound to a full node is taken by killing something, perhaps a running VM.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

from vmplace.bench.machine import Machine
from vmplace.capacity.memory import short_sets
from vmplace.errors import DoesNotFitError
from vmplace.idset import IdSet, format_ids
from vmplace.model.placement import DEFAULT_HUGE_PAGES, Placement
from vmplace.units import format_size

_RUNNING = "if the VM itself runs, validate it without --twin and --compare"


def require_room(twins: Sequence[Placement], host: Machine) -> None:
    """Refuse twins that need more than is free, on any set of nodes that one is bound to."""
    needed: dict[int | None, Counter[IdSet]] = defaultdict(Counter)
    for cell in (cell for twin in twins for cell in twin.cells):
        nodes = cell.nodes if cell.nodes and cell.mode != "preferred" else host.memory_nodes
        page = host.default_page_kib if cell.page_kib == DEFAULT_HUGE_PAGES else cell.page_kib
        needed[page][nodes] += cell.memory_kib
    for page, needs in needed.items():
        if first := next(short_sets(needs, needs, partial(_free_kib, host, page)), None):
            nodes, kib, free = first
            who = f'a twin of "{twins[0].name}" needs' if len(twins) == 1 else "the twins need"
            kind = f"{format_size(page)} pages" if page else "memory"
            way = (
                "grow the pools with `vmplace apply --allocate-hugepages`, or pass --hugepages none"
                if page
                else "free some, or plan with less --memory"
            )
            raise DoesNotFitError(
                f"{who} {format_size(kib)} of {kind} on node {format_ids(nodes)}, "
                f"where {format_size(free)} is free",
                f"{way}; {_RUNNING}",
            )


def _free_kib(host: Machine, page_kib: int | None, nodes: IdSet) -> int:
    if page_kib is None:
        return host.available_on(nodes)
    pools = (pool for node in host.nodes if node.id in nodes for pool in node.pools)
    return sum((pool.free or 0) * page_kib for pool in pools if pool.page_kib == page_kib)
