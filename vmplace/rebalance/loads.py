"""CPU pools, the guests that float in them, and the load and memory that follow from that."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from vmplace.capacity.pools import CpuPool
from vmplace.host.model import Host
from vmplace.idset import IdSet

PoolSet = frozenset[CpuPool]
NO_POOLS: PoolSet = frozenset()


def nodes_of(pools: PoolSet) -> IdSet:
    """The nodes that these pools are on."""
    return frozenset(pool.node for pool in pools)


@dataclass(frozen=True)
class GuestLoad:
    """What the search knows of a running guest that floats."""

    name: str
    vcpus: int
    load: float  # the CPUs that it would keep busy
    memory_kib: int  # all that it may come to use, QEMU's own included
    pools: PoolSet  # those that it can run in now
    holds_kib: Mapping[int, int] = field(default_factory=dict)  # counted against it, by node
    placed: bool = True  # it is confined to pools, with its memory beside them
    home: PoolSet = NO_POOLS  # where it must run, if its memory cannot move
    fixed: bool = False  # it is left alone, though its load counts
    barred: PoolSet = NO_POOLS  # pools that its recorded constraints rule out
    max_nodes: int | None = None


@dataclass(frozen=True)
class LoadProblem:
    """All that a rebalancing depends on."""

    host: Host
    pools: Mapping[CpuPool, IdSet]  # the CPUs of each; none is empty
    free_kib: Mapping[int, int]  # what each node can take on, beyond what guests hold
    guests: tuple[GuestLoad, ...]


class PoolLoads:
    """Each pool's load and each node's free memory, while guests are tried in other pools.

    Memory that a guest leaves behind is not counted as free, so moves are safe in any order, and
    also while pages are still on their way.
    """

    def __init__(self, problem: LoadProblem) -> None:
        self.host = problem.host
        self.size = {pool: len(cpus) for pool, cpus in problem.pools.items()}
        self.load = dict.fromkeys(self.size, 0.0)
        self.free_kib: dict[int, float] = defaultdict(float, problem.free_kib)
        self.where = {guest.name: NO_POOLS for guest in problem.guests}
        self._near = {pool: self._by_distance(pool) for pool in self.size}
        for guest in problem.guests:
            self.put(guest, guest.pools)

    def use(self, pool: CpuPool) -> float:
        """A pool's load over its CPUs, free of the rounding errors of trial moves."""
        return round(self.load[pool] / self.size[pool], 9)

    def put(self, guest: GuestLoad, pools: PoolSet) -> None:
        """Move a guest. With no pools, its load counts nowhere."""
        for sign, place in ((-1, self.where[guest.name]), (1, pools)):
            for pool in place:
                self.load[pool] += sign * self.added_use(guest, place) * self.size[pool]
            for node, kib in self.brings_kib(guest, place).items():
                self.free_kib[node] -= sign * kib
        self.where[guest.name] = pools

    def added_use(self, guest: GuestLoad, pools: PoolSet) -> float:
        """What a guest adds to the use of each of these pools, as the scheduler spreads it."""
        return guest.load / sum(self.size[pool] for pool in pools)

    def brings_kib(self, guest: GuestLoad, pools: PoolSet) -> dict[int, float]:
        """The memory that each node must find for a guest that runs in these pools."""
        if guest.home or (guest.placed and pools == guest.pools):
            return {}
        targets = {self.host.memory_node(pool.node) for pool in pools}
        share = guest.memory_kib / max(1, len(targets))
        return {node: max(0.0, share - guest.holds_kib.get(node, 0)) for node in targets}

    def places(self, guest: GuestLoad) -> list[PoolSet]:
        """The smallest, closest sets of pools that have CPUs for its vCPUs and room for it."""
        if guest.home:
            return [guest.home]
        orders = [
            [pool for pool in order if pool not in guest.barred][: guest.max_nodes]
            for start, order in self._near.items()
            if start not in guest.barred
        ]
        widest = max((sum(map(self.size.__getitem__, order)) for order in orders), default=0)
        own = self.brings_kib(guest, self.where[guest.name])
        found: dict[PoolSet, tuple[int, int]] = {}
        for order in orders:
            for pools in self._growing(order, min(guest.vcpus, widest)):
                brings = self.brings_kib(guest, pools).items()
                if all(not kib or kib <= self.free_kib[n] + own.get(n, 0) for n, kib in brings):
                    span = max(self.host.distance(order[0].node, pool.node) for pool in pools)
                    found.setdefault(pools, (len(pools), span))
                    break
        best = min(found.values(), default=None)
        return [pools for pools, rank in found.items() if rank == best]

    def _growing(self, order: Sequence[CpuPool], vcpus: int) -> Iterator[PoolSet]:
        cpus = 0
        for count, pool in enumerate(order, 1):
            cpus += self.size[pool]
            if cpus >= vcpus:
                yield frozenset(order[:count])

    def _by_distance(self, start: CpuPool) -> list[CpuPool]:
        """The pools of its kind, nearest first. Ties rotate, so each start gives other sets."""
        return sorted(
            (pool for pool in self.size if pool.kind == start.kind),
            key=lambda p: (p != start, self.host.remoteness(start.node, p.node), p < start, p),
        )
