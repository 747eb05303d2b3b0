"""Whether the host's pools of huge pages hold a plan, and by how much they may grow."""

from collections import Counter
from collections.abc import Iterable, Sequence

from vmplace.capacity.memory import memory_use
from vmplace.errors import DoesNotFitError
from vmplace.host.model import Host, Pool
from vmplace.hypervisor.pools import Grow
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan
from vmplace.units import format_size

# KiB by node and page size. Ordinary memory has the size 0.
Usage = Counter[tuple[int, int]]


def pool_growth(
    plan: Plan, host: Host, running: Sequence[Placement], starting: Sequence[Placement]
) -> list[Grow]:
    """The pools that are too small for the plan's VMs or for what it sets aside, with new sizes.

    `host` has the pools as they are now, and `running` is the live placement of every guest. A pool
    must hold all that the plan counts, plus the pages of users that it knows nothing of; and now,
    beside everything that is in use, the guests that are `starting`.
    """
    placements = [vm.placement for vm in plan.vms]
    counted = {placement.name for placement in (*placements, *plan.taken)}
    aside: Usage = Counter()
    for pages in (pages for other in plan.set_aside for pages in other.pages):
        aside[pages.node, pages.page_kib] += pages.count * pages.page_kib
    wanted, at_once = _usage(host, placements), _usage(host, starting)
    needed = wanted + _usage(host, plan.taken) + aside
    known = _usage(host, (placement for placement in running if placement.name in counted)) + aside
    growth = []
    for node, size in sorted((node, size) for node, size in wanted + aside if size):
        key, pool = (node, size), _pool(host, node, size)
        used = 0 if pool.free is None else (pool.total - pool.free) * size
        strangers = max(0, used - known[key])
        kib = max(needed[key] + strangers, used + at_once[key])
        if kib > pool.total * size:
            growth.append(Grow(node, size, pool.total, -(-kib // size)))
    return growth


def refuse_short_pools(growth: Sequence[Grow]) -> None:
    """Without leave to grow them, pools that are too small stop the apply."""
    if growth:
        short = "; ".join(f"{g.name}: {g.before} of {g.after}" for g in growth[:8])
        raise DoesNotFitError(
            f"the host has too few huge pages ({short}{'; and more' if growth[8:] else ''})",
            "pass --allocate-hugepages to grow the pools now, or make them at boot with "
            "`vmplace host-config`, or plan with --hugepages none",
        )


def check_host_share(
    plan: Plan, host: Host, running: Sequence[Placement], growth: Sequence[Grow]
) -> None:
    """Grown pools must leave the host its share, and guests the ordinary memory they have now."""
    live = _usage(host, running)
    for budget in plan.budgets:
        node = host.node.get(budget.node)
        more = sum((g.after - g.before) * g.page_kib for g in growth if g.node == budget.node)
        if not more or node is None or node.memory_kib is None:
            continue
        pools = more + node.pooled_kib
        huge = sum(p.count * p.page_kib for p in plan.pages if p.node == node.id)
        ordinary = max(budget.planned_kib + budget.taken_kib - huge, live[node.id, 0])
        if (short := pools + ordinary + budget.host_kib - node.memory_kib) > 0:
            raise DoesNotFitError(
                f"pools of {format_size(pools)} on node {node.id}, beside {format_size(ordinary)} "
                f"of guests' ordinary memory, would take {format_size(short)} of the host's share",
                "shrink the pools that nothing uses (virsh allocpages), shut down guests that are "
                "to move to huge pages, or plan less memory",
            )


def _pool(host: Host, node: int, size: int) -> Pool:
    pools = host.node[node].pools if node in host.node else ()
    return next((pool for pool in pools if pool.page_kib == size), Pool(size, 0, 0))


def _usage(host: Host, placements: Iterable[Placement]) -> Usage:
    """Placements of one name, such as a guest's live and stored ones, count once."""
    by_name: dict[str, Usage] = {}
    for placement in placements:
        by_name[placement.name] = by_name.get(placement.name, Counter()) | memory_use(
            host, placement
        )
    return sum(by_name.values(), Counter())
