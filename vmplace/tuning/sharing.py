"""The pools that a host needs for a plan, beside the huge pages that it has for others."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from vmplace.arithmetic import grouped
from vmplace.capacity.memory import huge_pages_of, is_hooked
from vmplace.host.bootargs import parse_bootargs
from vmplace.host.model import Host, Pages
from vmplace.host.shares import PageCounts, Shares, as_pages, page_counts
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan


@dataclass(frozen=True)
class Pools:
    """The pools of the sizes that vmplace sets. Each holds its `own` pages and those `kept`."""

    own: PageCounts = field(default_factory=Counter)
    kept: PageCounts = field(default_factory=Counter)  # for others
    booted: PageCounts = field(default_factory=Counter)  # others' boot arguments, of every size
    shared: PageCounts = field(default_factory=Counter)  # others' pages that the plan counts on

    @property
    def pages(self) -> tuple[Pages, ...]:
        """The whole pools."""
        return as_pages(self.own + self.kept)


def others_pages(plan: Plan, shares: Shares) -> PageCounts:
    """The host's huge pages that vmplace did not make, and that no existing domain accounts for.

    A pool in the boot arguments is not made by `apply`, so one of vmplace's own VMs accounts for
    its pages only while they are in use. A pool that was made later may well be for a stopped VM.
    """
    host = plan.host
    present = [vm.request.current for vm in plan.vms if vm.request.current]
    adopted = [vm.request.current for vm in plan.vms if vm.request.current and vm.request.domain]
    in_use = page_counts(
        Pages(node.id, pool.page_kib, pool.total - pool.free)
        for node in host.nodes
        for pool in node.pools
        if pool.free is not None
    )
    accounted = shares.own_pages | (_needs(host, [*plan.taken, *present]) & in_use)

    def lasting(placements: Iterable[Placement]) -> PageCounts:
        return _needs(host, (p for p in placements if not is_hooked(host, p)))

    booted = _booted(host)
    at_boot = booted - (accounted | lasting([*plan.taken, *adopted]))
    now = Counter(host.pool_pages) - (accounted | lasting([*plan.taken, *present]))
    return shares.kept_pages | at_boot | now


def pools_for(plan: Plan, shares: Shares, others: PageCounts, *, lent: bool = False) -> Pools:
    """The plan's pages on top of `others`. With `lent`, a hook makes those of the plan's VMs.

    A node that has no room for both gets the larger of the two. So does a host whose command line
    is unknown, as nothing tells there whether an earlier run has added the plan's pages already.
    """
    host, planned = plan.host, page_counts(plan.pages)
    vms = _needs(host, (vm.placement for vm in plan.vms))
    guests = planned & (vms + _needs(host, plan.taken))
    extra = others - (planned - guests)  # the rest of the plan's pages are for others already
    crowded = _crowded_nodes(plan, extra)
    stacked = (key for key in extra if key[0] not in crowded and host.cmdline is not None)
    total = (planned + Counter({key: extra[key] for key in stacked})) | others
    kept = others & (total - guests)
    shared = Counter({key: n for key, n in (others - kept).items() if key[0] in crowded})
    if lent:
        total, kept = (total - vms) | others, others
    aside = (pool for item in plan.set_aside for pool in item.pages)
    sizes = {size for _, size in (total - kept) + page_counts(aside)}
    return Pools(
        own=total - kept,
        kept=Counter({key: count for key, count in kept.items() if key[1] in sizes}),
        booted=(_booted(host) - shares.own_pages) & others,
        shared=shared,
    )


def _booted(host: Host) -> PageCounts:
    return page_counts(parse_bootargs(host.cmdline or "", host).pages)


def _needs(host: Host, placements: Iterable[Placement]) -> PageCounts:
    """The pages of these domains. One that is listed twice, as stored and live, counts once."""
    needs: PageCounts = Counter()
    for same in grouped(placements, lambda placement: placement.name).values():
        needs.update(reduce(or_, (page_counts(huge_pages_of(host, p)) for p in same)))
    return needs


def _crowded_nodes(plan: Plan, extra: PageCounts) -> set[int]:
    """The nodes on which the plan's VMs leave no room for these further pages."""
    kib: Counter[int] = Counter()
    for (node, size), count in extra.items():
        kib[node] += size * count
    return {
        b.node
        for b in plan.budgets
        if b.total_kib is not None and b.planned_kib and kib[b.node]
        if b.host_kib + b.taken_kib + b.planned_kib + kib[b.node] > b.total_kib
    }
