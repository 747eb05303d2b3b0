"""What VMs use of each node's memory, and where their claims exceed what there is."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from vmplace.arithmetic import grouped, split
from vmplace.host.bootargs import default_page_kib
from vmplace.host.model import Host, Pages
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import DEFAULT_HUGE_PAGES, Cell, MemoryDemand, Placement

MemoryUse = Counter[tuple[int, int]]  # KiB by node and huge page size; ordinary pages have size 0
MemoryClaims = Counter[tuple[IdSet, int]]  # likewise, by the set of nodes that it may be on


class Claim(NamedTuple):
    """An amount that a VM must find on some nodes, in any shares."""

    name: str
    nodes: IdSet
    amount: int
    dormant: bool = False


class Shortage(NamedTuple):
    """Nodes that have less room than the VMs confined to them need."""

    nodes: IdSet
    domains: tuple[str, ...]
    need: int
    room: int
    dormant: bool = False  # it comes only if the one dormant VM in `domains` is started


def memory_claims(host: Host, placements: Iterable[Placement], per_vm_kib: int = 0) -> MemoryClaims:
    """What one VM needs, if it has any one of these placements at a time, such as live and stored.

    Memory that is confined to several nodes is one claim on all of them. Memory that is not
    confined, and QEMU's own, counts on the nodes that it is likely to be on.
    """
    return reduce(or_, (claims_of(host, at, per_vm_kib) for at in placements), Counter())


def claims_of(host: Host, placement: Placement, per_vm_kib: int = 0) -> MemoryClaims:
    """The `memory_claims` of one placement."""
    claims: MemoryClaims = Counter()
    for demand in placement.demands:
        page_kib = page_size(host, demand)
        if nodes := confining_nodes(host, demand):
            claims[nodes, page_kib] += demand.memory_kib
            continue
        likely, even = _likely_nodes(host, placement, demand), demand.mode == "interleave"
        sizes = [1 if even else host.node[node].memory_kib or 1 for node in likely]
        for node, kib in zip(likely, split(demand.memory_kib, sizes, page_kib or 1), strict=True):
            claims[frozenset([node]), page_kib] += kib
    used = sorted(EMPTY.union(*(nodes for nodes, _ in +claims))) if per_vm_kib else []
    for node, kib in zip(used, split(per_vm_kib, [1] * len(used)), strict=True):
        claims[frozenset([node]), 0] += kib
    return +claims


def likely_use(host: Host, claims: MemoryClaims) -> MemoryUse:
    """The claims by node. One on several nodes counts on each in proportion to its size."""
    use: MemoryUse = Counter()
    for (within, page_kib), kib in claims.items():
        nodes = sorted(within)
        sizes = [host.node[node].memory_kib or 1 for node in nodes]
        for node, part in zip(nodes, split(kib, sizes, page_kib or 1), strict=True):
            use[node, page_kib] += part
    return +use


def memory_use(host: Host, placement: Placement, per_vm_kib: int = 0) -> MemoryUse:
    """What a VM is likely to use of each node."""
    return likely_use(host, claims_of(host, placement, per_vm_kib))


def huge_pages_of(host: Host, placement: Placement) -> tuple[Pages, ...]:
    """The huge pages that a VM is likely to take from each pool."""
    use = sorted(memory_use(host, placement).items())
    return tuple(Pages(node, page, -(-kib // page)) for (node, page), kib in use if page and kib)


def is_hooked(host: Host, placement: Placement) -> bool:
    """Whether vmplace's libvirt hook makes all the huge pages of a VM whenever it starts."""
    made = {(p.node, p.page_kib): p.count for p in host.hooked.get(placement.name, ())}
    needed = huge_pages_of(host, placement) if made else ()
    return bool(needed) and all(made.get((p.node, p.page_kib), 0) >= p.count for p in needed)


def _likely_nodes(host: Host, placement: Placement, demand: MemoryDemand) -> list[int]:
    nodes: IdSet = frozenset(node for node in demand.nodes if node in host.node)
    if not nodes:
        vcpus = placement.cells[demand.cell].vcpus
        pins = {placement.pins[vcpu] for vcpu in vcpus} or {placement.cpus}
        nodes = host.nodes_of(EMPTY.union(*pins)) or frozenset(host.node_cores or host.node)
    return sorted({host.memory_node(node) for node in nodes})


def page_size(host: Host, memory: Cell | MemoryDemand) -> int:
    """The size of the huge pages that this memory is on, or 0."""
    return default_page_kib(host) if memory.page_kib == DEFAULT_HUGE_PAGES else memory.page_kib or 0


def confining_nodes(host: Host, memory: Cell | MemoryDemand) -> IdSet:
    """The nodes that this memory cannot leave. Preferred and interleaved memory spills."""
    return memory.nodes & host.memory_nodes if memory.mode in ("strict", "restrictive") else EMPTY


def overcommitted(
    host: Host, placements: Mapping[str, Placement], dormant: Collection[str] = ()
) -> Iterator[tuple[Shortage, list[Claim]]]:
    """Each set of nodes to which too much memory is confined, with the claims that were counted.

    Ordinary pages must fit outside the pools of huge pages, and all memory in the whole nodes.
    """
    bound = [
        (demand.huge, Claim(name, nodes, demand.memory_kib, name in dormant))
        for name, placement in placements.items()
        for demand in placement.demands
        if (nodes := confining_nodes(host, demand))
    ]
    sizes = {node.id: node.memory_kib or 0 for node in host.nodes}
    outside_pools = {node.id: max(0, sizes[node.id] - node.pooled_kib) for node in host.nodes}
    ordinary = [claim for huge, claim in bound if not huge]
    for claims, room in ((ordinary, outside_pools), ([claim for _, claim in bound], sizes)):
        yield from ((short, claims) for short in shortages(claims, room))


def shortages(claims: Sequence[Claim], room: Mapping[int, int]) -> Iterator[Shortage]:
    """The smallest sets of nodes that are short: first for the active VMs, then each other."""

    def room_on(nodes: IdSet) -> int:
        return sum(room.get(node, 0) for node in nodes)

    active = grouped((claim for claim in claims if not claim.dormant), lambda claim: claim.nodes)
    dormant = grouped((claim for claim in claims if claim.dormant), lambda claim: claim.name)
    needs = _needs(claim for claim in claims if not claim.dormant)
    for nodes, need, has in short_sets(needs, needs, room_on):
        within = (c.name for key, group in active.items() if key <= nodes for c in group)
        yield Shortage(nodes, tuple(dict.fromkeys(within)), need, has)
    for name, group in dormant.items():
        own = _needs(group)
        alone = next(short_sets(own, own, room_on), None)
        if found := alone or next(short_sets(own, needs + own, room_on), None):
            yield Shortage(found[0], (name,), *found[1:], dormant=alone is None)


def _needs(claims: Iterable[Claim]) -> Counter[IdSet]:
    needs: Counter[IdSet] = Counter()
    for claim in claims:
        needs[claim.nodes] += claim.amount
    return needs


def short_sets(
    sets: Iterable[IdSet], needs: Mapping[IdSet, int], room: Callable[[IdSet], int]
) -> Iterator[tuple[IdSet, int, int]]:
    """(nodes, need, room) for the smallest sets of nodes that cannot hold what is confined to them.

    This is Hall's condition, tested on each of `sets` and on unions of those that overlap.
    """
    short: list[IdSet] = []
    for nodes in sorted(_with_unions(sets), key=lambda nodes: (len(nodes), sorted(nodes))):
        need = sum(amount for within, amount in needs.items() if within <= nodes)
        has = room(nodes)
        if need > has and not any(smaller <= nodes for smaller in short):
            short.append(nodes)
            yield nodes, need, has


def _with_unions(sets: Iterable[IdSet]) -> set[IdSet]:
    found: set[IdSet] = set()
    groups: list[IdSet] = []
    for nodes in sorted(sets, key=len):
        joined = nodes.union(*(group for group in groups if group & nodes))
        groups = [*(group for group in groups if not group & nodes), joined]
        found |= {nodes, joined}
    return found
