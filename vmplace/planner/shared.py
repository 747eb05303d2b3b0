"""Shared VMs: each floats on the CPU pool of one node, or on those of the fewest that will do."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile, zip_longest
from typing import NamedTuple

from vmplace.arithmetic import grouped, largest, split
from vmplace.capacity.free import Allocation, FreeResources, NodeAllocation
from vmplace.capacity.pools import own_pool, pool_cores
from vmplace.host.model import Core, CoreKind, cpus_of
from vmplace.idset import IdSet
from vmplace.limits import MAX_VMS
from vmplace.model.constraints import Group
from vmplace.planner.extras import drawn_to_far_nodes, with_extras
from vmplace.planner.request.resolve import MIN_CELL_KIB, CoreIndex, ResolvedVm, node_of
from vmplace.planner.request.shape import memory_unit
from vmplace.planner.solver import cost

_SEEDS = 16  # a VM that spans nodes tries the neighbours of this many


class _Pool(NamedTuple):
    """The cores of one kind that a VM may float on, on one node or on several together."""

    nodes: tuple[int, ...]
    kind: CoreKind
    cores: list[Core]
    cpus: int


_ByNode = dict[int, _Pool]
_Rank = tuple[int, int, int]  # a pool's steps from the VM's devices, its sockets, its distances
_Entry = tuple[bool, _Rank, tuple[float, bool, float], _Pool]  # overloaded, rank, how busy


class _Queue:
    """Pools in the order in which VMs of one load should try them. It outlasts a VM's arrival."""

    def __init__(
        self, pools: "CpuPools", ranked: Iterable[tuple[_Rank, _Pool]], load: float, pack: bool
    ) -> None:
        self.loads, self.limit, self.load, self.pack = pools.free.load, pools.limit, load, pack
        self.entries = sorted(self._entry(rank, pool) for rank, pool in ranked)
        self.on_node = grouped(self.entries, lambda entry: entry[-1].nodes[0])

    def _entry(self, rank: _Rank, pool: _Pool) -> _Entry:
        load = sum((self.loads[node, pool.kind] for node in pool.nodes), self.load)
        ratio = round(load / pool.cpus, 6)
        # Slow cores are used only where the fast ones would be overloaded.
        busy = (-ratio, False, 0.0) if self.pack else (max(ratio, 1), pool.kind == "slow", ratio)
        return ratio > self.limit, rank, busy, pool

    def update(self, nodes: Iterable[int]) -> None:
        """Move the one-node pools whose load has changed."""
        for entries in (self.on_node.get(node, []) for node in nodes):
            for i, (_, rank, _, pool) in enumerate(entries):
                del self.entries[bisect_left(self.entries, entries[i])]
                entries[i] = self._entry(rank, pool)
                insort(self.entries, entries[i])

    def __iter__(self) -> Iterator[_Pool]:
        """The pools that one more such VM would not overload, best first."""
        return (entry[-1] for entry in takewhile(lambda entry: not entry[0], self.entries))


class CpuPools:
    """The pools that the unowned cores make. `limit` is the most vCPUs for each of their CPUs."""

    def __init__(
        self, free: FreeResources, groups: Sequence[Group] = (), limit: float | None = None
    ) -> None:
        self.free, self.groups, self.limit = free, groups, limit or math.inf
        self._full_at = limit or 1  # automatic sizes and counts go no further
        self._by_confinement: dict[object, dict[CoreKind, _ByNode]] = {}
        self._widest: dict[object, int] = {}
        self._queue: _Queue | None = None  # of one-node pools, for VMs like `_queue_for`
        self._queue_for: object = None

    @cached_property
    def _cores(self) -> CoreIndex:
        cores = (core for pool in pool_cores(self.free).values() for core in pool)
        return CoreIndex(sorted(cores, key=lambda core: core.cpus))

    def _pools(self, vm: ResolvedVm) -> dict[CoreKind, _ByNode]:
        """What the VM may use of each node's pool, by kind of core."""
        if (key := vm.confinement) not in self._by_confinement:
            by_kind = grouped(self._cores.allowed(vm), lambda core: core.kind)
            self._by_confinement[key] = {
                kind: {
                    node: _Pool((node,), kind, cores, len(self._cpus(cores)))
                    for node, cores in grouped(by_kind[kind], node_of).items()
                }
                for kind in sorted(by_kind)
            }
        return self._by_confinement[key]

    def _cpus(self, cores: Sequence[Core]) -> IdSet:
        return cpus_of(cores) - self.free.host.isolated

    def cores(self, vm: ResolvedVm, alloc: Allocation) -> list[Core]:
        """The cores that a VM with this allocation floats on."""
        if vm.dedicated:
            kind = alloc.cores[0].kind
            return [c for c in self._cores.cores if c.kind == kind and c.node in alloc.pool_nodes]
        pools = self._pools(vm).get(alloc.pool_kind or "fast", {})
        return [core for node in alloc.nodes if node in pools for core in pools[node].cores]

    def cpus(self, vm: ResolvedVm, alloc: Allocation) -> IdSet:
        """The CPUs that a VM with this allocation floats on."""
        return self._cpus(self.cores(vm, alloc))

    def beside(self, vm: ResolvedVm, alloc: Allocation, node: int) -> IdSet:
        """The CPUs for the floating vCPUs of a mixed VM's cell on this node."""
        host = self.free.host
        if vm.own_l3:
            return next(filter(None, (own_pool(host, alloc, at) for at in (node, *alloc.nodes))))
        cpus = self.cpus(vm, alloc)
        return cpus & host.node_cpus(node) or cpus

    def widest(self, vm: ResolvedVm) -> int:
        """The most CPUs that the VM could float on."""
        if vm.confinement not in self._widest:
            sizes = (sum(p.cpus for p in pools.values()) for pools in self._pools(vm).values())
            self._widest[vm.confinement] = max(sizes, default=0)
        return self._widest[vm.confinement]

    def spans_for_memory(self, vm: ResolvedVm, alloc: Allocation) -> bool:
        """Whether a VM is on several nodes, though one of them has the CPUs for it."""
        pools = self._pools(vm)[alloc.pool_kind or "fast"]
        return len(alloc.nodes) > 1 and any(pools[n].cpus >= vm.vcpus for n in alloc.nodes)

    def take(self, vm: ResolvedVm, alloc: Allocation, sign: int = 1) -> None:
        """Count a shared VM's load and memory, or with sign -1 take that back."""
        cores = self.cores(vm, alloc)
        self.free.charge_allocation(alloc, sign)
        self.free.add_load(cores, sign * vm.load)
        if self._queue:
            self._queue.update(alloc.nodes)
        if self.groups:
            self.free.note_home(vm.name, cores if sign > 0 else ())

    def allocate(self, vms: Sequence[ResolvedVm], pack: bool = False) -> dict[str, Allocation]:
        """Place those that fit, heaviest first, in the emptiest pool or, to `pack`, the fullest."""
        found = {}
        failed = set()  # room only shrinks, so a VM like one that failed fails too
        for vm in sorted(vms, key=lambda vm: (-vm.load, -vm.memory_kib)):
            groups = tuple(vm.name in group.vms for group in self.groups)
            likeness = vm.entry, vm.unit, vm.vcpus, vm.memory_kib, groups
            if likeness not in failed and (alloc := self._choose(vm, pack)):
                self.take(vm, alloc)
                found[vm.name] = alloc
            else:
                failed.add(likeness)
        return found

    def size_vcpus(self, vms: Sequence[ResolvedVm], dedicated: int) -> list[ResolvedVm]:
        """The VMs with the most vCPUs, no more than a node has, that overload no pool.

        An equal share of the CPUs is left for this many auto-sized `dedicated` VMs.
        """

        def most(vm: ResolvedVm) -> int:
            sizes = (pool.cpus for pools in self._pools(vm).values() for pool in pools.values())
            return min(vm.most_vcpus, self.widest(vm) if vm.request.per else max(sizes, default=0))

        def sized(vcpus: int) -> list[ResolvedVm]:
            return [vm.resized(min(vcpus, vm.most_vcpus)) for vm in vms]

        def fits(vcpus: int) -> bool:
            trial = CpuPools(self.free.copy(), self.groups, self._full_at)
            return len(trial.allocate(sized(vcpus))) == len(vms)

        cpus = sum(len(core.cpus) for core in self.free.cores | self.free.floated)
        equal_share = int(cpus * (1 if dedicated else self._full_at) / (len(vms) + dedicated))
        filling = [most(vm) for vm in vms if not vm.proportional_vcpus]
        if filling:
            return sized(largest(min(equal_share, *filling), fits) or 1)
        return sized(largest(max(min(vm.most_vcpus, self.widest(vm)) for vm in vms), fits) or 1)

    def count_that_fits(self, entry: ResolvedVm) -> int:
        """How many VMs of an entry overload no pool, each on as few nodes as the first."""
        trial = CpuPools(self.free.copy(), (), self._full_at)
        count, first = 0, trial._choose(entry)
        while count < MAX_VMS and first and (alloc := trial._choose(entry)):
            if len(alloc.nodes) > len(first.nodes):
                break
            trial.take(entry, alloc)
            count += 1
        return count

    def _choose(self, vm: ResolvedVm, pack: bool = False) -> Allocation | None:
        """The best pool on the fewest nodes that has a CPU for each vCPU, or else any CPU."""
        if not (drawn := drawn_to_far_nodes([vm], self.free)):
            return None
        vm = drawn[0]
        narrow = []
        least_cpus = min(max(vm.vcpus, 2), self.widest(vm))
        for queue in self._queues(vm, pack):
            if alloc := self._first_with_room(vm, (p for p in queue if p.cpus >= least_cpus)):
                return alloc
            narrow += [pool for pool in queue if 0 < pool.cpus < least_cpus]
        return self._first_with_room(vm, narrow)

    def on_nodes(self, vm: ResolvedVm, shares: Mapping[int, int]) -> Allocation | None:
        """The VM in the pools of these nodes, with about this many KiB on each, if it fits."""
        ranked = (
            found
            for kind, pools in self._pools(vm).items()
            if shares.keys() <= pools.keys()
            for found in self._joined(vm, kind, [tuple(sorted(shares))])
        )
        return self._first_with_room(vm, _Queue(self, ranked, vm.load, pack=False), shares)

    def _first_with_room(
        self, vm: ResolvedVm, pools: Iterable[_Pool], shares: Mapping[int, int] | None = None
    ) -> Allocation | None:
        admits = self.free.admission(self.groups, vm.name)
        admitted = (pool for pool in pools if admits(pool.cores))
        found = (self.with_memory(vm, pool.nodes, pool.kind, shares=shares) for pool in admitted)
        return next(filter(None, found), None)

    def _queues(self, vm: ResolvedVm, pack: bool) -> Iterator[_Queue]:
        """The likely pools of one node, then those of two nodes, and so on."""
        kinds = self._pools(vm)
        likeness = vm.confinement, vm.affinities, vm.load, pack
        if self._queue is None or self._queue_for != likeness:
            single = (r for kind in kinds for r in self._joined(vm, kind, zip(kinds[kind])))
            self._queue, self._queue_for = _Queue(self, single, vm.load, pack), likeness
        yield self._queue
        most = max(map(len, kinds.values()), default=0)
        most = min(vm.request.constraints.max_nodes or most, most)
        if most < 2 or not any(self._may_hold(vm, pools) for pools in kinds.values()):
            return
        orders = {kind: self._node_orders(vm, pools) for kind, pools in kinds.items()}
        for count in range(2, most + 1):
            sets = ((kind, self._node_sets(vm, orders[kind], count)) for kind in kinds)
            ranked = (found for kind, own in sets for found in self._joined(vm, kind, own))
            yield _Queue(self, ranked, vm.load, pack)

    def _joined(
        self, vm: ResolvedVm, kind: CoreKind, node_sets: Iterable[tuple[int, ...]]
    ) -> Iterator[tuple[_Rank, _Pool]]:
        """A pool for each set of nodes that is near enough to the VM's devices."""
        pools = self._pools(vm)[kind]
        for nodes in node_sets:
            sockets = {pools[node].cores[0].socket for node in nodes}
            if (steps := vm.device_steps(nodes, sockets)) is not None:
                cores = [core for node in nodes for core in pools[node].cores]
                pool = _Pool(nodes, kind, cores, sum(pools[node].cpus for node in nodes))
                yield (steps, len(sockets), cost.distances(self.free.host, nodes)), pool

    def _may_hold(self, vm: ResolvedVm, pools: _ByNode) -> bool:
        """Whether all of these pools together have the memory, and the CPU time to spare."""
        spare = (self.limit * p.cpus - self.free.load[node, p.kind] for node, p in pools.items())
        has_time = round(sum(max(vcpus, 0) for vcpus in spare) - vm.load, 6) >= 0
        return has_time and self.free.total_room(vm.memory_nodes or pools, vm.pages) >= vm.near_kib

    def _node_orders(self, vm: ResolvedVm, pools: _ByNode) -> list[list[int]]:
        """The nodes in order of their room, and in order of distance from each of the roomiest."""
        far, socket = self.free.host.remoteness, {n: p.cores[0].socket for n, p in pools.items()}
        roomy = sorted(pools, key=lambda node: -self.free.room(node, vm.pages[0]))
        return [roomy] + [
            sorted(roomy, key=lambda n: (socket[n] != socket[seed], far(seed, n)))
            for seed in roomy[:_SEEDS]
        ]

    def _node_sets(
        self, vm: ResolvedVm, orders: Sequence[list[int]], count: int
    ) -> Iterable[tuple[int, ...]]:
        """The first `count` nodes of each order, unless even the roomiest lack the memory."""
        roomiest = orders[0][:count]
        if len(roomiest) < count or self.free.total_room(roomiest, vm.pages) < vm.local_kib:
            return ()
        return dict.fromkeys(tuple(sorted(order[:count])) for order in orders)

    def with_memory(
        self,
        vm: ResolvedVm,
        nodes: tuple[int, ...],
        kind: CoreKind,
        *,
        stays: bool = False,
        shares: Mapping[int, int] | None = None,
    ) -> Allocation | None:
        """The VM in these nodes' pools, if it fits. Its memory goes by `shares`, or their room."""
        page, holders = vm.pages[0], sorted(vm.memory_nodes) or list(nodes)
        memory_kib = vm.near_kib if vm.memory_kib else len(holders) * max(page, MIN_CELL_KIB)
        unit, overhead = memory_unit(page, memory_kib), self.free.per_vm_kib // len(nodes)
        room = {node: self.free.room(node, page) for node in holders}
        if len(holders) == 1 and room[holders[0]] < memory_kib and not (vm.extras or stays):
            return None
        offered = shares if shares and not vm.memory_nodes else room
        weights = [max(offered[node] - overhead, 0) // unit for node in holders]
        if vm.request.memory_mode == "interleave" or not any(weights):
            weights = [1] * len(holders)
        sizes = zip(holders, split(memory_kib, weights, unit), strict=True)
        parts = tuple(NodeAllocation(node, (), kib) for node, kib in sizes)
        alloc = Allocation(parts, page, pool_kind=kind, pool_nodes=nodes)
        whole = with_extras(vm, alloc, self.free, stays=stays)
        return whole if whole and self.free.holds(whole) else None

    def hold_back(self, vm: ResolvedVm, alloc: Allocation, ratio: float, leave: float) -> bool:
        """Close to dedicated VMs the cores that a VM's floating vCPUs need.

        Its pool keeps a core on each node, two CPUs, and what the limit on load asks. While more
        than `leave` cores are free, it also keeps a CPU for each of this VM's vCPUs, and for every
        `ratio` vCPUs of all its VMs. Returns whether it kept any core for those last two reasons.
        """
        free, cores = self.free, self.cores(vm, alloc)
        if vm.dedicated and (now := vm.adopted):
            cores.sort(key=lambda core: now.pool_cpus.isdisjoint(core.cpus))
        load = sum(free.load[node, alloc.pool_kind or "fast"] for node in alloc.pool_nodes)
        least = max(2, load / self.limit)
        enough = max(least, vm.pool_vcpus, load / ratio)
        held = len(self._cpus([core for core in cores if core in free.floated]))
        spare = False
        for turn, one_of_each_node in enumerate(zip_longest(*grouped(cores, node_of).values())):
            for core in one_of_each_node:
                short = held < (enough if len(free.cores) > leave else least)
                if (short or turn == 0) and core in free.cores:
                    spare |= turn > 0 and held >= least
                    free.leave_to_pools([core])
                    held += len(self._cpus([core]))
        return spare
