"""Whether the host has the huge pages for a plan, or may get them."""

import os
from collections.abc import Sequence

from vmplace.capacity.pages import larger_pools, ordinary_kib
from vmplace.errors import TooFewPagesError, UnsupportedError
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.pools import Grow
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan
from vmplace.model.state import HostState
from vmplace.phrases import listed
from vmplace.units import format_size


def pool_growth(state: HostState, plan: Plan, starting: Sequence[Placement]) -> list[Grow]:
    """The steps that make the pools large enough."""
    now, larger = state.host.pool_pages, larger_pools(state, plan, starting)
    return [Grow(p.node, p.page_kib, now.get((p.node, p.page_kib), 0), p.count) for p in larger]


def check_growth(
    connection: Connection | None,
    state: HostState,
    plan: Plan,
    growth: Sequence[Grow],
    *,
    allowed: bool,
) -> None:
    """Refuse pools that are too small, unless they are `allowed` to grow and can."""
    if not growth:
        return
    if not allowed:
        short = listed([f"{g.name}: {g.before} of {g.after}" for g in growth], "; ", most=8)
        raise TooFewPagesError(
            f"the host has too few huge pages ({short})",
            "pass --allocate-hugepages to grow the pools now, or make them at boot with "
            "`vmplace host-config`, or plan with --hugepages none",
        )
    check_host_share(state, plan, growth)
    if connection:  # a host on paper has none
        check_may_grow(connection, growth)


def check_host_share(state: HostState, plan: Plan, growth: Sequence[Grow]) -> None:
    """Grown pools must leave the host its share, and guests the ordinary memory they have now."""
    guests = ordinary_kib(state, plan)
    for budget in plan.budgets:
        node = state.host.node.get(budget.node)
        more = sum((g.after - g.before) * g.page_kib for g in growth if g.node == budget.node)
        if not more or node is None or node.memory_kib is None:
            continue
        pools, ordinary = more + node.pooled_kib, guests[node.id]
        if (short := pools + ordinary + budget.host_kib - node.memory_kib) > 0:
            raise TooFewPagesError(
                f"pools of {format_size(pools)} on node {node.id}, beside {format_size(ordinary)} "
                f"of guests' ordinary memory, would take {format_size(short)} of the host's share",
                "shrink the pools that nothing uses (virsh allocpages), shut down guests that are "
                "to move to huge pages, or plan less memory",
            )


def check_may_grow(connection: Connection, growth: Sequence[Grow]) -> None:
    """Refuse to grow a pool through a session's daemon or an embedded driver that is not root."""
    if connection.local and not connection.is_system and os.geteuid() != 0:
        raise UnsupportedError(
            f"growing the pool of {growth[0].name} takes root, which {connection.uri} lacks",
            "make the pools as root (`virsh allocpages` or `vmplace host-config`), or plan with "
            "--hugepages none",
        )
