"""From the guests as they run to the moves that would balance them. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from vmplace.arithmetic import lists_by_key
from vmplace.capacity.free import FreeResources
from vmplace.capacity.pools import CpuPool, pool_cores
from vmplace.capacity.taken import free_resources
from vmplace.host.model import CoreKind, cpus_of
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.diff import VCPUS_OR_MEMORY, diff
from vmplace.model.placement import Placement
from vmplace.model.request import Reserve
from vmplace.model.state import ExistingDomain, HostState
from vmplace.notice import Notice
from vmplace.rebalance import guests
from vmplace.rebalance.constraints import barred_pools
from vmplace.rebalance.guests import MemoryMotion, PoolLayout
from vmplace.rebalance.loads import LoadProblem, nodes_of
from vmplace.rebalance.moves import DEFAULT_TARGET, Balance, rebalance
from vmplace.runtime.sampling import Activity


@dataclass(frozen=True)
class Observed:
    """A host's state, and what was measured on it."""

    state: HostState
    activity: Mapping[str, Activity]  # of each guest that ran throughout
    available_kib: Mapping[int, int]  # by node
    cgroups: bool = True
    balancing: bool = False


@dataclass(frozen=True)
class PoolChange:
    """One guest's change of pools."""

    name: str
    load: float
    from_nodes: IdSet
    to_nodes: IdSet
    cpus: IdSet
    memory: MemoryMotion


@dataclass(frozen=True)
class PoolUse:
    """A pool, and its load over its CPUs."""

    node: int
    cpus: IdSet
    before: float
    after: float
    kind: CoreKind


@dataclass(frozen=True)
class Rebalancing:
    """The moves, their effect, and what could not be done."""

    target: float
    moves: tuple[PoolChange, ...]
    pools: tuple[PoolUse, ...]
    notices: tuple[Notice, ...]


def propose(
    seen: Observed, target: float = DEFAULT_TARGET, excluded: Collection[str] = ()
) -> tuple[Rebalancing, dict[str, Placement]]:
    """The proposal, and the new placement of each guest that it moves."""
    layout, free = _layout(seen)
    running = (seen.state.by_name[name].domain for name in seen.activity)
    domains = {domain.name: domain for domain in running if not domain.placement.dedicated_cpus}
    barred, by_name = barred_pools(seen.state, layout.pools), seen.state.by_name
    spared = {name: "it is on hold" for name in domains if by_name[name].on_hold}
    spared |= dict.fromkeys(excluded, "it is excluded")
    alone = {
        name: spared.get(name) or guests.left_alone(domain, layout)
        for name, domain in domains.items()
    }
    loads = {
        name: guests.load_of(by_name[name], seen.activity[name], layout, barred[name], bool(why))
        for name, why in alone.items()
    }
    free_kib = _free_kib(seen, layout, free)
    balance = rebalance(
        LoadProblem(layout.host, layout.pools, free_kib, (*loads.values(),)), target
    )
    moves, placements = [], {}
    for name, pools in balance.moves.items():
        guest, new = loads[name], guests.moved(domains[name], pools, layout)
        if diff(domains[name].placement, new).changes.keys() & VCPUS_OR_MEMORY:
            motion, load = guests.memory_motion(domains[name], layout)[0], round(guest.load, 2)
            moves.append(
                PoolChange(name, load, nodes_of(guest.pools), nodes_of(pools), new.cpus, motion)
            )
            placements[name] = new
    uses = tuple(
        PoolUse(p.node, cpus, round(balance.before[p], 3), round(balance.after[p], 3), p.kind)
        for p, cpus in layout.pools.items()
    )
    reasons = [
        (name, Notice("left-alone", f"left alone, as {why}")) for name, why in alone.items() if why
    ]
    reasons += [
        (
            name,
            Notice(
                "memory-cannot-move",
                f"the memory cannot move, as {guests.memory_motion(domains[name], layout)[1]}",
            ),
        )
        for name, guest in loads.items()
        if guest.home and len(nodes_of(frozenset(layout.pools))) > 1
    ]
    reasons += [
        (name, Notice("no-pool-has-memory", "no pool has the memory for it"))
        for name in balance.stuck
    ]
    over = {pool for pool, use in balance.after.items() if use > target}
    held = (name for name, guest in loads.items() if guest.barred and guest.pools & over)
    reasons += [
        (name, Notice("constrained", "its recorded constraints limit where it may go"))
        for name in held
    ]
    notices = (*_grouped(reasons), *(_still_over(balance, target) if loads else ()))
    return Rebalancing(target, tuple(moves), uses, notices), placements


def _is_placed(domain: ExistingDomain) -> bool:
    return any(
        placement.dedicated_cpus or placement.memory_nodes for placement in domain.placements
    )


def _layout(seen: Observed) -> tuple[PoolLayout, FreeResources]:
    """The pools that a plan would leave. Unless the reserve is stated, shared VMs' pins win."""
    state = replace(seen.state, domains=tuple(filter(_is_placed, seen.state.domains)))
    host, reserve, free = state.host, state.policy.reserve, free_resources(state)
    nothing_reserved = replace(state.policy, reserve=Reserve(cpus=EMPTY))
    unowned = _pool_cpus(free_resources(replace(state, policy=nothing_reserved)))
    stated = reserve.cpus is not None or reserve.cores_per_node is not None
    stored = (domain.stored.placement for domain in seen.state.domains)
    defined = EMPTY.union(*(placement.cpus for placement in stored if placement.floating))
    usual = _pool_cpus(free)
    pools = {
        pool: (EMPTY if stated else cpus & defined) or usual.get(pool, EMPTY)
        for pool, cpus in sorted(unowned.items())
    }
    layout = PoolLayout(
        host=host,
        pools={pool: cpus for pool, cpus in pools.items() if len(cpus) > 1},  # one would be a pin
        host_cpus=free.reserve.cpus.difference(*pools.values()),
        closed=host.cpus.difference(*unowned.values(), free.reserve.cpus),
        per_vm_kib=reserve.per_vm_kib,
        cgroups=seen.cgroups,
        balancing=seen.balancing,
    )
    return layout, free


def _pool_cpus(free: FreeResources) -> dict[CpuPool, IdSet]:
    return {pool: cpus_of(cores) - free.host.isolated for pool, cores in pool_cores(free).items()}


def _free_kib(seen: Observed, layout: PoolLayout, free: FreeResources) -> dict[int, int]:
    """Each node's free memory: the less of what plans leave and what the kernel has.

    Both count, because a bound guest that finds its node full is killed.
    """
    on_paper, in_fact = Counter(free.plain), Counter(seen.available_kib)
    for (node, _), kib in free.spanning_use().items():
        on_paper[node] -= kib
    for name, activity in seen.activity.items():
        domain, resident = seen.state.by_name[name], Counter(guests.resident_kib(activity))
        if not _is_placed(domain):
            on_paper.subtract(resident)
        in_fact.subtract(Counter(guests.held_kib(domain.placement, activity, layout)) - resident)
    return {node: min(on_paper[node], in_fact[node]) for node in layout.host.node}


def _grouped(reasons: Sequence[tuple[str, Notice]]) -> Iterator[Notice]:
    for reason, names in lists_by_key((why, name) for name, why in reasons).items():
        yield reason.prefixed(f"{', '.join(names)}: ", *names)


def _still_over(balance: Balance, target: float) -> Iterator[Notice]:
    if not balance.after:
        yield Notice("no-pools", "no node has two CPUs left for a pool; see --reserve-cores")
    if over := sorted({pool.node for pool, use in balance.after.items() if use > target}):
        nodes = f"node {over[0]} stays" if len(over) == 1 else f"nodes {format_ids(over)} stay"
        text = (
            f"{nodes} over the target: no other pool has both the memory for a guest from there "
            "and clearly less load"
        )
        yield Notice("over-target", text)
