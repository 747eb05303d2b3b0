"""Which running guests float, and how freely each may move."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from vmplace.capacity.memory import memory_use
from vmplace.capacity.pools import CpuPool
from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet
from vmplace.model.diff import MemoryObstacle, memory_obstacle
from vmplace.model.domain import Domain
from vmplace.model.placement import Placement
from vmplace.model.state import ExistingDomain
from vmplace.planner.guest.emulator import HelperCpus
from vmplace.rebalance.loads import GuestLoad, PoolSet, nodes_of
from vmplace.runtime.process import node_kib
from vmplace.runtime.sampling import Activity

# libvirt moves it with the guest; the kernel's NUMA balancing draws it along; or neither.
MemoryMotion = Literal["moves", "follows", "stays"]


@dataclass(frozen=True)
class PoolLayout:
    """The host as floating guests find it."""

    host: Host
    pools: Mapping[CpuPool, IdSet]
    host_cpus: IdSet  # the host's reserve
    closed: IdSet  # CPUs that are isolated, set aside, or on a dedicated guest's core
    per_vm_kib: int
    cgroups: bool  # libvirt can move memory: only the system's daemon has the cgroups for it
    balancing: bool  # the kernel's NUMA balancing is on

    def cpus_of(self, pools: PoolSet) -> IdSet:
        """The CPUs of these pools."""
        return EMPTY.union(*(self.pools[pool] for pool in pools))

    def memory_of(self, pools: PoolSet) -> IdSet:
        """The nodes that hold the memory for these pools' CPUs."""
        return frozenset(map(self.host.memory_node, nodes_of(pools)))


def left_alone(domain: Domain, layout: PoolLayout) -> str | None:
    """Why a guest that is not dedicated must still not be moved, if it must not."""
    placement, everywhere = domain.placement, frozenset(layout.pools)
    reasons = {
        f"{domain.managed_by} manages it": bool(domain.managed_by),
        "numad places it": placement.automatic,
        "it is told of its NUMA cells": len(placement.cells) > 1,
        "it has real-time vCPUs": bool(placement.realtime_vcpus),
        "its vCPUs have unlike pins": len(set(placement.counted_pins)) > 1,
        "its memory is interleaved": placement.cells[0].mode == "interleave",
        "it runs on no pool's CPUs": not _cpus(placement, layout) & layout.cpus_of(everywhere),
        "its memory is on nodes without a pool": (
            not placement.memory_nodes <= layout.memory_of(everywhere)
        ),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def memory_motion(domain: Domain, layout: PoolLayout) -> tuple[MemoryMotion, str]:
    """What becomes of a guest's memory if its vCPUs move, and if it stays, why."""
    obstacle = memory_obstacle(domain, cgroups=layout.cgroups)
    if obstacle is not MemoryObstacle.UNBOUND:
        return ("stays", obstacle.value) if obstacle else ("moves", "")
    why = f"{obstacle.value}, and the kernel's NUMA balancing is off"
    return ("follows", "") if layout.balancing else ("stays", why)


def load_of(
    existing: ExistingDomain, activity: Activity, layout: PoolLayout, barred: PoolSet, fixed: bool
) -> GuestLoad:
    """A guest as the search sees it. Its load includes what it had to wait for."""
    domain, placement = existing.domain, existing.placement
    cpus, bound = _cpus(placement, layout), placement.memory_nodes
    pools = frozenset(pool for pool, own in layout.pools.items() if own & cpus)
    holds = held_kib(placement, activity, layout)
    guest = GuestLoad(
        name=placement.name,
        vcpus=len(placement.plugged),
        load=activity.load + activity.waiting,
        memory_kib=sum(holds.values()),
        pools=pools,
        holds_kib=holds,
        fixed=fixed,
        barred=barred,
        max_nodes=existing.stored.constraints.max_nodes,
    )
    if fixed:
        return guest
    nodes, trespasses = nodes_of(pools), bool(cpus & layout.closed or pools & barred)
    if memory_motion(domain, layout)[0] != "stays":
        confined = not trespasses and (len(nodes) == 1 or nodes < nodes_of(frozenset(layout.pools)))
        return replace(guest, placed=confined and bound in (EMPTY, layout.memory_of(pools)))
    home = _home(guest, bound, activity, layout)
    if not home:  # its memory is on nodes that its constraints rule out
        return replace(guest, fixed=True)
    return replace(guest, home=home, placed=nodes <= nodes_of(home) and not trespasses)


def resident_kib(activity: Activity) -> dict[int, int]:
    """A guest's memory by node, but for huge pages, which come from pools of their own."""
    return node_kib(region for region in activity.process.regions if not region.huge)


def held_kib(placement: Placement, activity: Activity, layout: PoolLayout) -> dict[int, int]:
    """A guest's memory by node: all that it may come to use if it is bound, else what it has."""
    if not placement.memory_nodes:
        return resident_kib(activity)
    use = memory_use(layout.host, placement, layout.per_vm_kib)
    return {node: kib for (node, page_kib), kib in use.items() if not page_kib}


def moved(domain: Domain, pools: PoolSet, layout: PoolLayout) -> Placement:
    """A guest's placement in these pools. Helper threads on the host's CPUs stay on the host's."""
    old, cpus = domain.placement, layout.cpus_of(pools)
    new = replace(old, pins=(cpus,) * len(old.pins), floating=True)
    reserved = HelperCpus(layout.host, new, layout.host_cpus).best()

    def helper(before: IdSet) -> IdSet:
        return reserved if before and before <= layout.host_cpus else cpus

    cell = old.cells[0]
    if memory_motion(domain, layout)[0] == "moves":
        cell = replace(cell, nodes=layout.memory_of(pools))
    return replace(
        old,
        pins=new.pins,
        cells=(cell,),
        emulator=helper(old.emulator),
        iothreads={thread: helper(before) for thread, before in old.iothreads.items()},
    )


def _cpus(placement: Placement, layout: PoolLayout) -> IdSet:
    return placement.cpus or layout.host.cpus - layout.host.isolated


def _home(guest: GuestLoad, bound: IdSet, activity: Activity, layout: PoolLayout) -> PoolSet:
    """The pools beside memory that cannot move, widened until there is a CPU for each vCPU."""
    memory = Counter(node_kib(activity.process.regions))
    kind = min(pool.kind for pool in guest.pools)  # fast, if it runs on both kinds
    usable = (pool for pool in layout.pools if pool.kind == kind and pool not in guest.barred)
    near = {pool: layout.host.memory_node(pool.node) for pool in usable}
    now = guest.pools.intersection(near)

    def holds_most(pools: PoolSet) -> bool:
        return sum(memory[node] for node in layout.memory_of(pools)) >= 0.75 * memory.total()

    home = frozenset(pool for pool, node in near.items() if node in bound)
    if bound and guest.barred and not home:
        return home
    if now and (now <= home if bound else len(now) < len(near) and holds_most(now)):
        return now
    for pool in sorted(near, key=lambda pool: (-memory[near[pool]], pool not in now)):
        enough = len(layout.cpus_of(home)) >= guest.vcpus and (bound or holds_most(home))
        if enough or len(home) >= (guest.max_nodes or len(near)):
            break
        home |= {pool}
    return home
