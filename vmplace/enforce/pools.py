"""The huge page pools and the hugetlbfs mounts that the defined domains need. No pool shrinks."""

from collections import Counter
from collections.abc import Iterator

from vmplace.arithmetic import ceil_div, split
from vmplace.capacity.memory import (
    MemoryClaims,
    MemoryUse,
    is_hooked,
    memory_claims,
    memory_use,
    page_size,
)
from vmplace.capacity.taken import reserve_of
from vmplace.enforce.values import Action, Decision
from vmplace.host.abilities import has_mount
from vmplace.host.model import Host
from vmplace.host.shares import PageCounts, page_counts, recorded_shares
from vmplace.model.state import ExistingDomain, HostState
from vmplace.notice import Notice
from vmplace.units import format_exact, format_size

POOL_FILE = "sys/devices/system/node/node{}/hugepages/hugepages-{}kB/nr_hugepages"


def decide_pools(decision: Decision, state: HostState, *, pool_hook: bool, retry: bool) -> None:
    """Add the actions that grow the pools and make the mounts.

    Without `retry`, the kernel is not asked again for pages that it has failed to find, as each
    search moves the memory of running guests about.
    """
    host = state.host
    domains = [d for d in state.domains if _wants_pages(d, pool_hook=pool_hook)]
    sizes = _pool_sizes(decision, state, [d for d in domains if not is_hooked(host, d.placement)])
    for node, page_kib in sorted(sizes, key=lambda pool: (-pool[1], pool[0])):  # large pages first
        count, total = sizes[node, page_kib], host.pool_pages.get((node, page_kib), 0)
        path, pool = POOL_FILE.format(node, page_kib), f"{format_size(page_kib)} pages"
        if count > total and not retry and decision.is_refused(path, str(count)):
            text = f"node {node} has {total} of the {count} {pool} that its domains need"
            decision.notices.append(Notice("pool-short", text))
        elif count > total:
            text = f"grow the pool of {pool} on node {node} from {total} to {count}"
            decision.actions.append(Action("grow", path, str(count), Notice("pool", text)))
    decision.actions += _mounts(host, [d for d in state.domains if _wants_pages(d)])


def _wants_pages(domain: ExistingDomain, *, pool_hook: bool = False) -> bool:
    """Whether a domain counts: one that vmplace placed, or one that runs or starts at boot.

    Where a hook of the operator's may make a guest's pages at its start, a domain must be both.
    A transient guest has its pages already, and does not come back.
    """
    if not (domain.persistent and domain.placement.on_huge_pages):
        return False
    reasons = (domain.stored.placed_by_vmplace, not domain.dormant)
    return all(reasons) if pool_hook else any(reasons)


def _pool_sizes(decision: Decision, state: HostState, domains: list[ExistingDomain]) -> PageCounts:
    """The pages for what is set aside and for as many domains as fit, those that run first."""
    host = state.host
    aside = page_counts(pages for entry in state.policy.set_aside for pages in entry.pages)
    kept = aside | recorded_shares(host).kept_pages
    kept = Counter({pool: count for pool, count in kept.items() if pool in host.pool_pages})
    if not domains and not kept:
        return kept
    room = _room_kib(state)
    sizes = kept if _fits(host, kept, room) else Counter()
    together: MemoryClaims = Counter()
    cores: set[int] = set()
    for domain in sorted(domains, key=lambda d: (not d.running, not d.autostart, d.stopped)):
        own = memory_claims(host, (domain.stored.placement, domain.placement))
        in_turn = domain.stopped and not cores.isdisjoint(domain.dedicated)
        claims = own if in_turn else together + own
        larger = sizes | _pages_for(host, kept, claims)
        if _fits(host, larger, room):
            sizes, together = larger, together if in_turn else claims
            cores |= domain.dedicated
        else:
            text = f'the host has no room for the huge pages of "{domain.name}", so none are made'
            decision.notices.append(Notice("pool-no-room", text, domain.name))
    return sizes


def _pages_for(host: Host, kept: PageCounts, claims: MemoryClaims) -> PageCounts:
    """A claim on several nodes takes their spare pages first, and an equal share of the rest."""
    needed = kept.copy()
    for within, page_kib in sorted(claims, key=lambda claim: len(claim[0])):
        if page_kib:
            pools = [(node, page_kib) for node in sorted(within)]
            count = ceil_div(claims[within, page_kib], page_kib)
            for pool in pools:
                spare = min(count, max(host.pool_pages.get(pool, 0) - needed[pool], 0))
                needed[pool] += spare
                count -= spare
            needed.update(dict(zip(pools, split(count, [1] * len(pools)), strict=True)))
    return needed


def _room_kib(state: HostState) -> dict[int, int]:
    """The memory of each node that neither the host nor guests on ordinary pages need."""
    host, reserve = state.host, reserve_of(state).memory_kib
    used: MemoryUse = Counter()
    for domain in state.domains:
        if not domain.dormant and any(part.page_kib is None for part in domain.placement.demands):
            used.update(memory_use(host, domain.placement))
    return {n.id: (n.memory_kib or 0) - reserve.get(n.id, 0) - used[n.id, 0] for n in host.nodes}


def _fits(host: Host, sizes: PageCounts, room: dict[int, int]) -> bool:
    """Whether every pool that has to grow exists, and is on a node with room for all its pools."""
    growing = +(sizes - Counter(host.pool_pages))
    added: Counter[int] = Counter()
    for (node, page_kib), count in growing.items():
        added[node] += count * page_kib
    return growing.keys() <= host.pool_pages.keys() and all(
        host.node[node].pooled_kib + kib <= room[node] for node, kib in added.items()
    )


def _mounts(host: Host, domains: list[ExistingDomain]) -> Iterator[Action]:
    """A pool from the kernel's arguments gets one too, as apply refuses a size that has none."""
    pooled = {page_kib for (_, page_kib), total in host.pool_pages.items() if total}
    memory = (part for d in domains if not d.stored.memfd for part in d.stored.placement.demands)
    for page_kib in sorted(
        pooled.union(page_size(host, m) for m in memory) & {*host.huge_page_kib}
    ):
        if has_mount(host, page_kib) is False:
            size = format_exact(page_kib)
            text = f"mount /dev/hugepages{size}, which libvirt finds when its daemon next starts"
            yield Action("mount", f"dev/hugepages{size}", size, Notice("mount", text))
