"""From the guests as they run to the moves that would balance them. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from vmplace.capacity.free import FreeResources
from vmplace.capacity.taken import free_resources
from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.domain import Domain
from vmplace.model.placement import Placement
from vmplace.model.policy import HostPolicy
from vmplace.model.request import Reserve
from vmplace.model.state import ExistingDomain, HostState
from vmplace.rebalance.board import Scene, Tenant
from vmplace.rebalance.moves import DEFAULT_TARGET, Outcome, rebalance
from vmplace.rebalance.tenants import (
    Ground,
    MemoryMotion,
    Running,
    held_kib,
    left_alone,
    memory_motion,
    moved,
    tenant_of,
)


@dataclass(frozen=True)
class Observed:
    """The host and its guests at one time."""

    host: Host
    running: Sequence[Running]
    stored: Sequence[Domain]  # the definitions of guests that run, or that hold their place
    available_kib: Mapping[int, int]  # by node
    cgroups: bool = True
    balancing: bool = False


@dataclass(frozen=True)
class Policy:
    """What the operator asks for."""

    target: float = DEFAULT_TARGET
    reserve: Reserve = field(default_factory=Reserve)
    excluded: Collection[str] = ()


@dataclass(frozen=True)
class Move:
    """One guest's change of pools."""

    name: str
    load: float
    from_nodes: IdSet
    to_nodes: IdSet
    cpus: IdSet
    memory: MemoryMotion


@dataclass(frozen=True)
class PoolUse:
    """A node's pool, and its load over its CPUs."""

    node: int
    cpus: IdSet
    before: float
    after: float


@dataclass(frozen=True)
class Proposal:
    """The moves, their effect, and what could not be done."""

    target: float
    moves: tuple[Move, ...]
    pools: tuple[PoolUse, ...]
    notices: tuple[str, ...]


def propose(seen: Observed, policy: Policy) -> tuple[Proposal, dict[str, Placement]]:
    """The proposal, and the new placement of each guest that it moves."""
    ground, stock = _ground(seen, policy.reserve)
    guests = {g.domain.name: g for g in seen.running if not g.domain.placement.dedicated_cpus}
    alone = {
        name: "it is excluded" if name in policy.excluded else left_alone(guest.domain, ground)
        for name, guest in guests.items()
    }
    tenants = {name: tenant_of(guest, ground, bool(alone[name])) for name, guest in guests.items()}
    scene = Scene(seen.host, ground.pools, _free_kib(seen, ground, stock), (*tenants.values(),))
    outcome = rebalance(scene, policy.target)
    moves, placements = [], {}
    for name, nodes in outcome.moves.items():
        tenant, domain = tenants[name], guests[name].domain
        old, new = domain.placement, moved(domain, nodes, ground)
        if (new.pins, new.cells) != (old.pins, old.cells):
            motion = memory_motion(domain, ground)[0]
            moves.append(Move(name, round(tenant.load, 2), tenant.nodes, nodes, new.cpus, motion))
            placements[name] = new
    pools = tuple(
        PoolUse(node, cpus, round(outcome.before[node], 3), round(outcome.after[node], 3))
        for node, cpus in ground.pools.items()
    )
    reasons = [(name, f"left alone, as {why}") for name, why in alone.items() if why]
    reasons += [
        (name, f"the memory cannot move, as {memory_motion(guests[name].domain, ground)[1]}")
        for name, tenant in tenants.items()
        if tenant.home and len(ground.pools) > 1
    ]
    reasons += [(name, "no pool has the memory for it") for name in outcome.stuck]
    notices = (*_grouped(reasons), *_still_over(outcome, [*tenants.values()], policy.target))
    return Proposal(policy.target, tuple(moves), pools, notices), placements


def _ground(seen: Observed, reserve: Reserve) -> tuple[Ground, FreeResources]:
    """Pools are what the planner would leave over, or what it did, where a definition shows it."""
    host = seen.host
    live = {guest.domain.name: guest.domain for guest in seen.running}
    domains = (ExistingDomain(d.name, d, live.get(d.name), autostart=True) for d in seen.stored)
    taken = tuple(
        d for d in domains if any(p.dedicated_cpus or p.memory_nodes for p in d.placements)
    )
    stock = free_resources(HostState(host, taken, HostPolicy(reserve)))
    unowned = _open_cpus(free_resources(HostState(host, taken, HostPolicy(Reserve(cpus=EMPTY)))))
    default = _open_cpus(stock)
    fast = frozenset(cpu for cpu in default if host.core_of[cpu].kind == "fast")
    told = reserve.cpus is not None or reserve.cores_per_node is not None
    floating = (d.placement.cpus for d in seen.stored if d.placement.floating and not told)
    planned = unowned & EMPTY.union(*floating)
    pools = {
        node: planned & host.node_cpus(node) or (fast or default) & host.node_cpus(node)
        for node in host.node_cores
    }
    ground = Ground(
        host=host,
        pools={node: cpus for node, cpus in pools.items() if len(cpus) > 1},  # one would be a pin
        host_cpus=stock.reserve.cpus - planned,
        closed=host.cpus - unowned - stock.reserve.cpus,
        per_vm_kib=reserve.per_vm_kib,
        cgroups=seen.cgroups,
        balancing=seen.balancing,
    )
    return ground, stock


def _open_cpus(stock: FreeResources) -> IdSet:
    cpus = frozenset(cpu for core in stock.cores | stock.floated for cpu in core.cpus)
    return cpus - stock.host.isolated


def _free_kib(seen: Observed, ground: Ground, stock: FreeResources) -> dict[int, int]:
    """Room both on paper and in fact, since a bound guest that finds its node full is killed."""
    on_paper, in_fact = Counter(stock.plain), Counter(seen.available_kib)
    for guest in seen.running:
        placement = guest.domain.placement
        if not (placement.dedicated_cpus or placement.memory_nodes):
            on_paper.subtract(guest.resident_kib)
        in_fact.subtract(Counter(held_kib(guest, ground)) - Counter(guest.resident_kib))
    return {node: min(on_paper[node], in_fact[node]) for node in seen.host.node}


def _grouped(reasons: Sequence[tuple[str, str]]) -> Iterator[str]:
    for reason in dict.fromkeys(reason for _, reason in reasons):
        yield f"{', '.join(name for name, why in reasons if why == reason)}: {reason}"


def _still_over(outcome: Outcome, tenants: Sequence[Tenant], target: float) -> Iterator[str]:
    if tenants and not outcome.after:
        yield "no node has two CPUs left for a pool; see --reserve-cores"
    if over := [node for node, use in outcome.after.items() if use > target]:
        nodes = f"node {over[0]} stays" if len(over) == 1 else f"nodes {format_ids(over)} stay"
        yield (
            f"{nodes} over the target: no other pool has both the memory for a guest from there "
            "and clearly less load"
        )
