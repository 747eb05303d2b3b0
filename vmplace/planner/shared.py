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
from vmplace.planner.request.resolve import MIN_CELL_KIB, ResolvedVm
from vmplace.planner.solver import cost
from vmplace.planner.solver.state import memory_unit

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

    def __init__(
        self, free: FreeResources, groups: Sequence[Group] = (), limit: float | None = None
    ) -> None:
        self.free, self.groups, self.limit = free, groups, limit or math.inf
        self._by_constraint: dict[object, dict[CoreKind, _Pool]] = {}
        self._sizes: dict[int, int] = {}
        self._single: dict[object, list[_Place]] = {}

    def _pools(self, vm: ResolvedVm) -> dict[CoreKind, _Pool]:
        key = vm.request.core_kind, vm.cpu_nodes, vm.request.per, vm.unit
        if key not in self._by_constraint:
            free = self.free
            found: dict[CoreKind, _Pool] = defaultdict(lambda: defaultdict(list))
            for core in free.host.cores:
                unowned = core in free.cores or core in free.floated
                if unowned and vm.allows(core) and not free.host.isolated.issuperset(core.cpus):
                    found[core.kind][core.node or 0].append(core)
            self._by_constraint[key] = {kind: dict(pool) for kind, pool in sorted(found.items())}
        return self._by_constraint[key]

    def _size(self, cores: list[Core]) -> int:
        if id(cores) not in self._sizes:
            self._sizes[id(cores)] = len(self._cpus(cores))
        return self._sizes[id(cores)]

    def _cpus(self, cores: Sequence[Core]) -> IdSet:
        return frozenset(cpu for core in cores for cpu in core.cpus) - self.free.host.isolated

    def cores(self, vm: ResolvedVm, allocation: Allocation) -> list[Core]:
        """The cores that a seated VM floats on."""
        pool = self._pools(vm).get(allocation.pool_kind or "fast", {})
        return [core for node in allocation.nodes for core in pool.get(node, ())]

    def cpus(self, vm: ResolvedVm, allocation: Allocation) -> IdSet:
        """The CPUs that a seated VM floats on."""
        return self._cpus(self.cores(vm, allocation))

    def widest(self, vm: ResolvedVm) -> int:
        """The most CPUs that the VM could float on."""
        return max((sum(map(self._size, p.values())) for p in self._pools(vm).values()), default=0)

    def take(self, vm: ResolvedVm, allocation: Allocation) -> None:
        """Count a shared VM's load and memory."""
        cores = self.cores(vm, allocation)
        self.free.charge_allocation(allocation)
        self.free.add_load(cores, vm.vcpus * vm.request.weight)
        if self.groups:
            self.free.settle(vm.name, cores)

    def allocate(self, vms: Sequence[ResolvedVm], pack: bool = False) -> dict[str, Allocation]:
        """Seat the VMs that fit, heaviest first, each in the least loaded pool or the fullest."""
        allocations = {}
        hopeless = set()  # room only shrinks, so a VM like one that failed fails too
        for vm in sorted(vms, key=lambda vm: (-vm.vcpus * vm.request.weight, -vm.memory_kib)):
            groups = tuple(vm.name in group.vms for group in self.groups)
            like = vm.entry, vm.unit, vm.vcpus, vm.memory_kib, groups
            if like not in hopeless and (allocation := self._choose(vm, pack)):
                self.take(vm, allocation)
                allocations[vm.name] = allocation
            else:
                hopeless.add(like)
        return allocations

    def size_vcpus(self, vms: Sequence[ResolvedVm], rivals: int) -> list[ResolvedVm]:
        """The VMs with the most vCPUs, no more than a node has, that overload no pool.

        An equal share of the CPUs is left for each of the `rivals`.
        """
        limit = 1 if self.limit == math.inf else self.limit

        def most(vm: ResolvedVm) -> int:
            sizes = (self._size(c) for pool in self._pools(vm).values() for c in pool.values())
            return self.widest(vm) if vm.request.per else max(sizes, default=0)

        def fits(vcpus: int) -> bool:
            trial = CpuPools(self.free.copy(), self.groups, limit)
            return len(trial.allocate([vm.resized(vcpus) for vm in vms])) == len(vms)

        cpus = sum(len(core.cpus) for core in self.free.cores | self.free.floated)
        fair_vcpus = int(cpus * (1 if rivals else limit) / (len(vms) + rivals))
        vcpus = largest(min(fair_vcpus, *map(most, vms), *(vm.most_vcpus for vm in vms)), fits)
        return [vm.resized(vcpus or 1) for vm in vms]

    def count_that_fits(self, entry: ResolvedVm) -> int:
        """How many VMs of a row overload no pool, each on as few nodes as the first."""
        trial = CpuPools(self.free.copy(), (), 1 if self.limit == math.inf else self.limit)
        count, first = 0, trial._choose(entry, pack=False)
        while count < MAX_VMS and first and (allocation := trial._choose(entry, pack=False)):
            if len(allocation.nodes) > len(first.nodes):
                break
            trial.take(entry, allocation)
            count += 1
        return count

    def _choose(self, vm: ResolvedVm, pack: bool) -> Allocation | None:
        pools = self._pools(vm)
        wide = min(max(vm.vcpus, 2), self.widest(vm))
        most = min(vm.request.max_nodes or math.inf, max(map(len, pools.values()), default=0))
        for least_cpus in (wide, 1):
            for count in range(1, int(most) + 1):
                if count == 2 and not any(self._may_hold(vm, *item) for item in pools.items()):
                    break
                places = [place for place in self._places(vm, count) if place.cpus >= least_cpus]
                for place in self._best_first(vm, places, pack):
                    admitted = self.free.admits(self.groups, vm.name, place.cores)
                    if admitted and (allocation := self._with_memory(vm, place.nodes, place.kind)):
                        return allocation
        return None

    def _places(self, vm: ResolvedVm, count: int) -> list[_Place]:
        """Places of `count` nodes that are near enough to the VM's devices."""
        pools, host = self._pools(vm), self.free.host
        key = id(pools), vm.affinities
        if count == 1 and key in self._single:
            return self._single[key]
        places = []
        for kind, pool in pools.items():
            for nodes in dict.fromkeys(self._node_sets(vm, pool, count)):
                sockets = {pool[node][0].socket for node in nodes}
                if (far := cost.device_steps(host, vm.affinities, nodes, sockets)) is not None:
                    cores = [core for node in nodes for core in pool[node]]
                    cpus = sum(self._size(pool[node]) for node in nodes)
                    price = far, len(sockets), cost.distances(host, nodes)
                    places.append(_Place(nodes, kind, cores, cpus, price))
        if count == 1:
            self._single[key] = places
        return places

    def _best_first(self, vm: ResolvedVm, places: Sequence[_Place], pack: bool) -> list[_Place]:
        """The places that the VM would not overload."""
        loads, own = self.free.load, vm.vcpus * vm.request.weight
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

    def _may_hold(self, vm: ResolvedVm, kind: CoreKind, pool: _Pool) -> bool:
        """Whether all of a pool's nodes together have the memory, and the CPU time to spare."""
        free = self.free
        spare = (
            self.limit * self._size(cores) - free.load[node, kind] for node, cores in pool.items()
        )
        return (
            round(sum(max(vcpus, 0) for vcpus in spare) - vm.vcpus * vm.request.weight, 6) >= 0
            and free.total_room(vm.memory_nodes or pool, vm.pages) >= vm.memory_kib
        )

    def _node_sets(self, vm: ResolvedVm, pool: _Pool, count: int) -> Iterator[tuple[int, ...]]:
        """Each node with its nearest neighbours, and the nodes with the most memory."""
        if count == 1:
            yield from ((node,) for node in pool)
            return
        host = self.free.host
        roomy = sorted(pool, key=lambda node: -self.free.room(node, vm.pages[0]))
        if count <= len(pool) and self.free.total_room(roomy[:count], vm.pages) >= (
            0 if vm.memory_nodes else vm.memory_kib
        ):
            yield tuple(sorted(roomy[:count]))
            for seed in pool:
                socket = pool[seed][0].socket
                near = sorted(
                    roomy, key=lambda n: (pool[n][0].socket != socket, host.remoteness(seed, n))
                )
                yield tuple(sorted(near[:count]))

    def _with_memory(
        self, vm: ResolvedVm, nodes: tuple[int, ...], kind: CoreKind
    ) -> Allocation | None:
        page, homes = vm.pages[0], sorted(vm.memory_nodes) or list(nodes)
        memory_kib = vm.memory_kib or len(homes) * max(page, MIN_CELL_KIB)
        unit = memory_unit(page, memory_kib)
        overhead = self.free.per_vm_kib // len(nodes)
        weights = [max(self.free.room(node, page) - overhead, 0) // unit for node in homes]
        if vm.request.memory_mode == "interleave" or not any(weights):
            weights = [1] * len(homes)
        sizes = split(memory_kib, weights, unit)
        parts = tuple(NodeAllocation(node, (), kib) for node, kib in zip(homes, sizes, strict=True))
        allocation = Allocation(parts, page, pool_kind=kind, pool_nodes=nodes)
        return allocation if self.free.holds(allocation) else None

    def hold_back(
        self, allocated: Sequence[tuple[ResolvedVm, Allocation]], ratio: float, leave: int
    ) -> None:
        """Close to dedicated VMs the cores that these VMs need.

        They get a CPU for every `ratio` vCPUs, and for each vCPU of one VM, as long as `leave`
        cores remain. Two CPUs, and what the limit on load asks, they get in any case.
        """
        free = self.free
        for vm, allocation in allocated:
            cores = self.cores(vm, allocation)
            load = sum(free.load[node, allocation.pool_kind or "fast"] for node in allocation.nodes)
            least = max(2, load / self.limit)
            enough = max(least, vm.vcpus, load / ratio)
            held = len(self._cpus([core for core in cores if core in free.floated]))
            # Go round the nodes, so that each keeps a core for the memory that it holds.
            turns = {
                c: i
                for n in allocation.nodes
                for i, c in enumerate(k for k in cores if k.node == n)
            }
            for core in sorted(cores, key=turns.__getitem__):
                short = held < (enough if len(free.cores) > leave else least)
                if (short or not turns[core]) and core in free.cores:
                    free.leave_to_pools([core])
                    held += len(self._cpus([core]))
