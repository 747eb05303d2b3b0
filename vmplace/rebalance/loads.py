"""Pools, the guests that float in them, and the load and memory that follow from who is where."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet


@dataclass(frozen=True)
class Tenant:
    """A running guest that floats. Its load is the CPUs that it would keep busy."""

    name: str
    vcpus: int
    load: float
    memory_kib: int  # all that it may come to use, QEMU's own included
    nodes: IdSet  # those of the pools that it can run in now
    holds_kib: Mapping[int, int] = field(default_factory=dict)  # counted against it, by node
    placed: bool = True  # it is confined to pools, with its memory beside them
    home: IdSet = EMPTY  # the nodes that it must run on, if its memory cannot move
    fixed: bool = False  # it is left alone, though its load counts


@dataclass(frozen=True)
class Scene:
    """All that a rebalancing depends on."""

    host: Host
    pools: Mapping[int, IdSet]  # each node's CPUs for floating guests; none is empty
    free_kib: Mapping[int, int]  # what each node can take on, beyond what guests hold
    tenants: tuple[Tenant, ...]


class Board:
    """A scene in which guests can be tried in other places.

    Memory that a guest leaves behind is not counted as free, so moves are safe in any order, and
    also while pages are still on their way.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.size = {node: len(cpus) for node, cpus in scene.pools.items()}
        self.load = dict.fromkeys(self.size, 0.0)
        self.free_kib: dict[int, float] = defaultdict(float, scene.free_kib)
        self.where: dict[str, IdSet] = {tenant.name: EMPTY for tenant in scene.tenants}
        self._near = {node: self._by_distance(node) for node in self.size}
        for tenant in scene.tenants:
            self.put(tenant, tenant.nodes)

    def use(self, node: int) -> float:
        """A pool's load over its CPUs, free of the rounding errors of trial moves."""
        return round(self.load[node] / self.size[node], 9)

    def put(self, tenant: Tenant, nodes: IdSet) -> None:
        """Move a guest. With no nodes, it is off the board."""
        for sign, place in ((-1, self.where[tenant.name]), (1, nodes)):
            for node in place:
                self.load[node] += sign * self.added_use(tenant, place) * self.size[node]
            for node, kib in self.brings_kib(tenant, place).items():
                self.free_kib[node] -= sign * kib
        self.where[tenant.name] = nodes

    def added_use(self, tenant: Tenant, nodes: IdSet) -> float:
        """What a guest adds to the use of each of these pools, as the scheduler spreads it."""
        return tenant.load / sum(self.size[node] for node in nodes)

    def brings_kib(self, tenant: Tenant, nodes: IdSet) -> dict[int, float]:
        """The memory that each node must find for a guest that runs on these nodes."""
        if tenant.home or (tenant.placed and nodes == tenant.nodes):
            return {}
        targets = {self.scene.host.memory_node(node) for node in nodes}
        share = tenant.memory_kib / max(1, len(targets))
        return {node: max(0.0, share - tenant.holds_kib.get(node, 0)) for node in targets}

    def places(self, tenant: Tenant) -> list[IdSet]:
        """The smallest, closest sets of nodes that have CPUs for its vCPUs and room for it."""
        if tenant.home:
            return [tenant.home]
        vcpus = min(tenant.vcpus, sum(self.size.values()))
        own = self.brings_kib(tenant, self.where[tenant.name])
        found: dict[IdSet, tuple[int, int]] = {}
        for start, order in self._near.items():
            for nodes in self._growing(order, vcpus):
                brings = self.brings_kib(tenant, nodes).items()
                if all(not kib or kib <= self.free_kib[n] + own.get(n, 0) for n, kib in brings):
                    span = max(self.scene.host.distance(start, node) for node in nodes)
                    found.setdefault(nodes, (len(nodes), span))
                    break
        best = min(found.values(), default=None)
        return [nodes for nodes, rank in found.items() if rank == best]

    def _growing(self, order: Sequence[int], vcpus: int) -> Iterator[IdSet]:
        cpus = 0
        for count, node in enumerate(order, 1):
            cpus += self.size[node]
            if cpus >= vcpus:
                yield frozenset(order[:count])

    def _by_distance(self, start: int) -> list[int]:
        """Nearest first. Equals follow on from `start`, so that each start gives other sets."""
        remoteness = self.scene.host.remoteness
        return sorted(self.size, key=lambda n: (n != start, remoteness(start, n), n < start, n))
