"""Shared VMs: each floats on the unowned cores of one node, or of the fewest that will do."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vmplace.arithmetic import largest, split
from vmplace.capacity.free import Allocation, FreeResources, NodeAllocation
from vmplace.host.model import Core, CoreKind
from vmplace.idset import IdSet
from vmplace.limits import MAX_VMS
from vmplace.model.request import Group
from vmplace.planner.request.resolve import LEAST_KIB, ResolvedVm
from vmplace.planner.solver import cost
from vmplace.planner.solver.state import granule

_Pool = dict[int, list[Core]]  # open cores of one kind, by node


class _Place(NamedTuple):
    """Some nodes of a pool, with what does not change as VMs arrive."""

    nodes: tuple[int, ...]
    kind: CoreKind
    cores: list[Core]
    cpus: int
    price: tuple[int, int, int]  # steps from devices, sockets, and distances


class CpuPools:
    """The pools that a stock's unowned cores make."""

    def __init__(self, stock: FreeResources, groups: Sequence[Group], limit: float | None) -> None:
        self.stock, self.groups, self.limit = stock, groups, limit or math.inf
        self._open: dict[object, dict[CoreKind, _Pool]] = {}
        self._sizes: dict[int, int] = {}
        self._single: dict[object, list[_Place]] = {}

    def _pools(self, want: ResolvedVm) -> dict[CoreKind, _Pool]:
        key = want.request.core_kind, want.cpu_nodes, want.request.per, want.unit
        if key not in self._open:
            stock = self.stock
            found: dict[CoreKind, _Pool] = defaultdict(lambda: defaultdict(list))
            for core in stock.host.cores:
                free = core in stock.cores or core in stock.floated
                if free and want.allows(core) and not stock.host.isolated.issuperset(core.cpus):
                    found[core.kind][core.node or 0].append(core)
            self._open[key] = {kind: dict(pool) for kind, pool in sorted(found.items())}
        return self._open[key]

    def _size(self, cores: list[Core]) -> int:
        if id(cores) not in self._sizes:
            self._sizes[id(cores)] = len(self._cpus(cores))
        return self._sizes[id(cores)]

    def _cpus(self, cores: Sequence[Core]) -> IdSet:
        return frozenset(cpu for core in cores for cpu in core.cpus) - self.stock.host.isolated

    def cores(self, want: ResolvedVm, seat: Allocation) -> list[Core]:
        """The cores that a seated VM floats on."""
        pool = self._pools(want).get(seat.pool_kind or "fast", {})
        return [core for node in seat.nodes for core in pool.get(node, ())]

    def cpus(self, want: ResolvedVm, seat: Allocation) -> IdSet:
        """The CPUs that a seated VM floats on."""
        return self._cpus(self.cores(want, seat))

    def widest(self, want: ResolvedVm) -> int:
        """The most CPUs that the VM could float on."""
        return max(
            (sum(map(self._size, p.values())) for p in self._pools(want).values()), default=0
        )

    def take(self, want: ResolvedVm, seat: Allocation) -> None:
        """Count a shared VM's load and memory."""
        cores = self.cores(want, seat)
        self.stock.charge_seat(seat)
        self.stock.add_load(cores, want.vcpus * want.request.weight)
        if self.groups:
            self.stock.settle(want.name, cores)

    def seat_all(self, wants: Sequence[ResolvedVm], pack: bool = False) -> dict[str, Allocation]:
        """Seat the VMs that fit, heaviest first, each in the least loaded pool or the fullest."""
        seats = {}
        hopeless = set()  # room only shrinks, so a VM like one that failed fails too
        for want in sorted(wants, key=lambda w: (-w.vcpus * w.request.weight, -w.memory_kib)):
            groups = tuple(want.name in group.vms for group in self.groups)
            like = want.row, want.unit, want.vcpus, want.memory_kib, groups
            if like not in hopeless and (seat := self._choose(want, pack)):
                self.take(want, seat)
                seats[want.name] = seat
            else:
                hopeless.add(like)
        return seats

    def size_vcpus(self, wants: Sequence[ResolvedVm], rivals: int) -> list[ResolvedVm]:
        """The VMs with the most vCPUs, no more than a node has, that overload no pool.

        An equal share of the CPUs is left for each of the `rivals`.
        """
        limit = 1 if self.limit == math.inf else self.limit

        def most(want: ResolvedVm) -> int:
            sizes = (self._size(c) for pool in self._pools(want).values() for c in pool.values())
            return self.widest(want) if want.request.per else max(sizes, default=0)

        def fits(vcpus: int) -> bool:
            trial = CpuPools(self.stock.copy(), self.groups, limit)
            return len(trial.seat_all([want.resized(vcpus) for want in wants])) == len(wants)

        cpus = sum(len(core.cpus) for core in self.stock.cores | self.stock.floated)
        share = int(cpus * (1 if rivals else limit) / (len(wants) + rivals))
        vcpus = largest(min(share, *map(most, wants), *(w.most_vcpus for w in wants)), fits)
        return [want.resized(vcpus or 1) for want in wants]

    def count_that_fits(self, row: ResolvedVm) -> int:
        """How many VMs of a row overload no pool, each on as few nodes as the first."""
        trial = CpuPools(self.stock.copy(), (), 1 if self.limit == math.inf else self.limit)
        count, first = 0, trial._choose(row, pack=False)
        while count < MAX_VMS and first and (seat := trial._choose(row, pack=False)):
            if len(seat.nodes) > len(first.nodes):
                break
            trial.take(row, seat)
            count += 1
        return count

    def _choose(self, want: ResolvedVm, pack: bool) -> Allocation | None:
        pools = self._pools(want)
        wide = min(max(want.vcpus, 2), self.widest(want))
        most = min(want.request.max_nodes or math.inf, max(map(len, pools.values()), default=0))
        for least_cpus in (wide, 1):
            for count in range(1, int(most) + 1):
                if count == 2 and not any(self._may_hold(want, *item) for item in pools.items()):
                    break
                places = [place for place in self._places(want, count) if place.cpus >= least_cpus]
                for place in self._best_first(want, places, pack):
                    admitted = self.stock.admits(self.groups, want.name, place.cores)
                    if admitted and (seat := self._with_memory(want, place.nodes, place.kind)):
                        return seat
        return None

    def _places(self, want: ResolvedVm, count: int) -> list[_Place]:
        """Places of `count` nodes that are near enough to the VM's devices."""
        pools, host = self._pools(want), self.stock.host
        key = id(pools), want.anchors
        if count == 1 and key in self._single:
            return self._single[key]
        places = []
        for kind, pool in pools.items():
            for nodes in dict.fromkeys(self._node_sets(want, pool, count)):
                sockets = {pool[node][0].socket for node in nodes}
                if (far := cost.farness(host, want.anchors, nodes, sockets)) is not None:
                    cores = [core for node in nodes for core in pool[node]]
                    cpus = sum(self._size(pool[node]) for node in nodes)
                    price = far, len(sockets), cost.distances(host, nodes)
                    places.append(_Place(nodes, kind, cores, cpus, price))
        if count == 1:
            self._single[key] = places
        return places

    def _best_first(self, want: ResolvedVm, places: Sequence[_Place], pack: bool) -> list[_Place]:
        """The places that the VM would not overload."""
        loads, own = self.stock.load, want.vcpus * want.request.weight
        ranked = []
        for place in places:
            load = own
            for node in place.nodes:
                load += loads[node, place.kind]
            if (ratio := round(load / place.cpus, 6)) <= self.limit:
                busy = (
                    (-ratio, False, 0.0) if pack else (max(ratio, 1), place.kind == "slow", ratio)
                )
                ranked.append((place.price, busy, place))
        return [place for *_, place in sorted(ranked)]

    def _may_hold(self, want: ResolvedVm, kind: CoreKind, pool: _Pool) -> bool:
        """Whether all of a pool's nodes together have the memory, and the CPU time to spare."""
        stock = self.stock
        spare = (
            self.limit * self._size(cores) - stock.load[node, kind] for node, cores in pool.items()
        )
        return (
            round(sum(max(vcpus, 0) for vcpus in spare) - want.vcpus * want.request.weight, 6) >= 0
            and stock.total_room(want.memory_nodes or pool, want.pages) >= want.memory_kib
        )

    def _node_sets(self, want: ResolvedVm, pool: _Pool, count: int) -> Iterator[tuple[int, ...]]:
        """Each node with its nearest neighbours, and the nodes with the most memory."""
        if count == 1:
            yield from ((node,) for node in pool)
            return
        host = self.stock.host
        roomy = sorted(pool, key=lambda node: -self.stock.room(node, want.pages[0]))
        if count <= len(pool) and self.stock.total_room(roomy[:count], want.pages) >= (
            0 if want.memory_nodes else want.memory_kib
        ):
            yield tuple(sorted(roomy[:count]))
            for seed in pool:
                socket = pool[seed][0].socket
                near = sorted(
                    roomy, key=lambda n: (pool[n][0].socket != socket, host.remoteness(seed, n))
                )
                yield tuple(sorted(near[:count]))

    def _with_memory(
        self, want: ResolvedVm, nodes: tuple[int, ...], kind: CoreKind
    ) -> Allocation | None:
        page, homes = want.pages[0], sorted(want.memory_nodes) or list(nodes)
        memory_kib = want.memory_kib or len(homes) * max(page, LEAST_KIB)
        unit = granule(page, memory_kib)
        overhead = self.stock.per_vm_kib // len(nodes)
        weights = [max(self.stock.room(node, page) - overhead, 0) // unit for node in homes]
        if want.request.memory_mode == "interleave" or not any(weights):
            weights = [1] * len(homes)
        sizes = split(memory_kib, weights, unit)
        parts = tuple(NodeAllocation(node, (), kib) for node, kib in zip(homes, sizes, strict=True))
        seat = Allocation(parts, page, pool_kind=kind, pool_nodes=nodes)
        return seat if self.stock.holds(seat) else None

    def hold_back(
        self, seated: Sequence[tuple[ResolvedVm, Allocation]], ratio: float, leave: int
    ) -> None:
        """Close to dedicated VMs the cores that these VMs need.

        They get a CPU for every `ratio` vCPUs, and for each vCPU of one VM, as long as `leave`
        cores remain. Two CPUs, and what the limit on load asks, they get in any case.
        """
        stock = self.stock
        for want, seat in seated:
            cores = self.cores(want, seat)
            load = sum(stock.load[node, seat.pool_kind or "fast"] for node in seat.nodes)
            least = max(2, load / self.limit)
            enough = max(least, want.vcpus, load / ratio)
            held = len(self._cpus([core for core in cores if core in stock.floated]))
            # Go round the nodes, so that each keeps a core for the memory that it holds.
            turns = {
                c: i for n in seat.nodes for i, c in enumerate(k for k in cores if k.node == n)
            }
            for core in sorted(cores, key=turns.__getitem__):
                short = held < (enough if len(stock.cores) > leave else least)
                if (short or not turns[core]) and core in stock.cores:
                    stock.leave_to_pools([core])
                    held += len(self._cpus([core]))
