"""Which running guests float, and how freely each may move."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from vmplace.capacity.memory import memory_use
from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet
from vmplace.model.domain import Domain
from vmplace.model.placement import Placement
from vmplace.rebalance.board import Tenant
from vmplace.runtime.process import node_kib
from vmplace.runtime.sampling import Activity

# libvirt moves it with the guest; the kernel's NUMA balancing draws it along; or neither.
MemoryMotion = Literal["moves", "follows", "stays"]


@dataclass(frozen=True)
class Running:
    """A guest as it runs, and what it was seen to do."""

    domain: Domain
    activity: Activity

    @property
    def resident_kib(self) -> dict[int, int]:
        """Its memory by node, but for huge pages, which come from pools of their own."""
        return node_kib(r for r in self.activity.process.regions if not r.huge)


@dataclass(frozen=True)
class Ground:
    """The host as floating guests find it."""

    host: Host
    pools: Mapping[int, IdSet]
    host_cpus: IdSet  # the host's share
    closed: IdSet  # CPUs that are isolated, or on a dedicated guest's core
    per_vm_kib: int
    cgroups: bool  # libvirt can move memory: only the system's daemon has the cgroups for it
    balancing: bool  # the kernel's NUMA balancing is on

    def cpus_of(self, nodes: IdSet) -> IdSet:
        """The CPUs of these nodes' pools."""
        return EMPTY.union(*(self.pools[node] for node in nodes))

    def memory_of(self, nodes: IdSet) -> IdSet:
        """The nodes that hold the memory for these nodes' CPUs."""
        return frozenset(map(self.host.memory_node, nodes))


def left_alone(domain: Domain, ground: Ground) -> str | None:
    """Why a guest that is not dedicated must still not be moved, if it must not."""
    placement = domain.placement
    pooled = ground.cpus_of(frozenset(ground.pools))
    reasons = {
        f"{domain.managed_by} manages it": bool(domain.managed_by),
        "numad places it": placement.automatic,
        "it is told of its NUMA cells": len(placement.cells) > 1,
        "it has real-time vCPUs": bool(placement.realtime_vcpus),
        "its vCPUs have unlike pins": len(set(placement.pins)) > 1,
        "its memory is interleaved": placement.cells[0].mode == "interleave",
        "it runs on no pool's CPUs": not _cpus(placement, ground) & pooled,
        "its memory is on nodes without a pool": (
            not placement.memory_nodes <= ground.memory_of(frozenset(ground.pools))
        ),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def memory_motion(domain: Domain, ground: Ground) -> tuple[MemoryMotion, str]:
    """What becomes of a guest's memory if its vCPUs move, and if it stays, why."""
    cell = domain.placement.cells[0]
    if cell.page_kib is not None:
        return "stays", "it is on huge pages"
    if domain.hostdevs or domain.placement.locked:
        return "stays", "it is locked in place"
    if not cell.nodes:
        why = "it is not bound in restrictive mode, and the kernel's NUMA balancing is off"
        return ("follows", "") if ground.balancing else ("stays", why)
    if cell.mode != "restrictive":
        return "stays", f"it is bound in {cell.mode} mode, not restrictive"
    return ("moves", "") if ground.cgroups else ("stays", "this connection has no cgroups")


def tenant_of(guest: Running, ground: Ground, fixed: bool) -> Tenant:
    """A guest as the search sees it. Its load includes what it had to wait for."""
    placement, activity = guest.domain.placement, guest.activity
    cpus, bound = _cpus(placement, ground), placement.memory_nodes
    nodes = frozenset(node for node, pool in ground.pools.items() if pool & cpus)
    holds = held_kib(guest, ground)
    tenant = Tenant(
        name=placement.name,
        vcpus=len(placement.plugged),
        load=activity.load + activity.waiting,
        memory_kib=sum(holds.values()),
        nodes=nodes,
        holds_kib=holds,
        fixed=fixed,
    )
    if fixed:
        return tenant
    confined = not cpus & ground.closed and (len(nodes) < len(ground.pools) or len(nodes) == 1)
    if memory_motion(guest.domain, ground)[0] != "stays":
        return replace(tenant, placed=confined and bound in (EMPTY, ground.memory_of(nodes)))
    home = _home(guest, tenant, ground)
    return replace(tenant, home=home, placed=nodes <= home and not cpus & ground.closed)


def held_kib(guest: Running, ground: Ground) -> dict[int, int]:
    """A bound guest holds all that it may come to use; an unbound one only what it has."""
    placement = guest.domain.placement
    if not placement.memory_nodes:
        return guest.resident_kib
    use = memory_use(ground.host, placement, ground.per_vm_kib)
    return {node: kib for (node, page_kib), kib in use.items() if not page_kib}


def moved(domain: Domain, nodes: IdSet, ground: Ground) -> Placement:
    """A guest's placement on these nodes. Helper threads on the host's CPUs stay on the host's."""
    old, cpus = domain.placement, ground.cpus_of(nodes)
    share = ground.host_cpus & EMPTY.union(*map(ground.host.node_cpus, nodes))

    def helper(before: IdSet) -> IdSet:
        return share if share and before and before <= ground.host_cpus else cpus

    cell = old.cells[0]
    if memory_motion(domain, ground)[0] == "moves":
        cell = replace(cell, nodes=ground.memory_of(nodes))
    return replace(
        old,
        pins=(cpus,) * len(old.pins),
        cells=(cell,),
        emulator=helper(old.emulator),
        iothreads={thread: helper(before) for thread, before in old.iothreads.items()},
    )


def _cpus(placement: Placement, ground: Ground) -> IdSet:
    return placement.cpus or ground.host.cpus - ground.host.isolated


def _home(guest: Running, tenant: Tenant, ground: Ground) -> IdSet:
    """The pools beside memory that cannot move, widened until there is a CPU for each vCPU."""
    host, bound = ground.host, guest.domain.placement.memory_nodes
    memory = Counter(node_kib(guest.activity.process.regions))
    held = {node: memory[host.memory_node(node)] for node in ground.pools}

    def holds_most(nodes: IdSet) -> bool:
        return sum(memory[node] for node in ground.memory_of(nodes)) >= 0.75 * memory.total()

    if not bound and len(tenant.nodes) < len(ground.pools) and holds_most(tenant.nodes):
        return tenant.nodes
    home = frozenset(node for node in ground.pools if host.memory_node(node) in bound)
    if bound and tenant.nodes <= home:
        return tenant.nodes
    for node in sorted(held, key=lambda n: (-held[n], n not in tenant.nodes)):
        if len(ground.cpus_of(home)) >= tenant.vcpus and (bound or holds_most(home)):
            break
        home |= {node}
    return home
