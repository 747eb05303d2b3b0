"""Dedicated VMs and free resources, reduced to the counts that the search works on.

A *bin* holds resources that can replace each other: the free cores of one grade in one L3 group
and node, or a node's memory of one page size. A *zone* is a node's bins of one grade of core (and
of one socket, should the node span two). Bins, zones and VMs are referred to by their index.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import accumulate, compress
from operator import add, ne
from typing import NamedTuple

from vmplace.arithmetic import grouped
from vmplace.capacity.free import FreeResources, Grade, grade
from vmplace.capacity.pools import CpuPool, lacking_pool_cpus
from vmplace.host.bootargs import isolated_by, quiet_cpus
from vmplace.host.model import Core
from vmplace.idset import IdSet
from vmplace.model.constraints import Group
from vmplace.model.plan import Score
from vmplace.planner.request.resolve import CoreIndex, ResolvedVm, node_of
from vmplace.planner.request.shape import Shape, cores_needed, shape_on
from vmplace.planner.solver import cost


class Zone(NamedTuple):
    """The free cores of one grade that share a node and a socket, in a bin for each L3 group."""

    node: int
    socket: int
    grade: Grade
    bins: tuple[int, ...]


class Region:
    """The bins of one grade of core that a VM may use."""

    def __init__(self, problem: "Problem", bins: Sequence[int], small_l3: bool) -> None:
        by_zone = grouped(bins, problem.zone_of.__getitem__)
        self.zones = {z: tuple(by_zone[z]) for z in sorted(by_zone)}  # the bins in each zone
        self.grade = grade(problem.bins[bins[0]][0])
        self.small_l3 = small_l3  # some of these are not in the L3 groups that the VM prefers
        cores = [core for b in bins for core in problem.bins[b]]
        self.cores = len(cores)
        kib = {(core.socket, core.node): problem.most_kib[node_of(core)] for core in cores}
        by_socket = grouped(kib, lambda socket_and_node: socket_and_node[0]).values()
        self._socket_kib = _running_totals(sum(map(kib.__getitem__, keys)) for keys in by_socket)
        self._node_kib = _running_totals({node: size for (_, node), size in kib.items()}.values())
        self._socket_cores = _running_totals(Counter(core.socket for core in cores).values())
        self._node_cores = _running_totals(Counter(core.node for core in cores).values())
        self._l3_cores = _running_totals(Counter(core.l3_group for core in cores).values())

    def fewest(self, vcpu_cores: int, helper_cores: int, kib: int) -> Score:
        """The fewest sockets, nodes and L3 groups that hold a VM, by taking the largest first."""
        cores = vcpu_cores + helper_cores
        sockets = max(bisect_left(self._socket_cores, cores), bisect_left(self._socket_kib, kib))
        nodes = max(bisect_left(self._node_cores, cores), bisect_left(self._node_kib, kib))
        return Score(1 + sockets, 1 + nodes, 1 + bisect_left(self._l3_cores, vcpu_cores))


def _running_totals(sizes: Iterable[int]) -> list[int]:
    return list(accumulate(sorted(sizes, reverse=True)))


class Variant(NamedTuple):
    """One way to build a VM. 8 vCPUs may be 4 fast cores with two threads, or 8 slow ones."""

    region: Region
    shape: Shape
    cores: int  # for its vCPUs
    cost: int  # of this kind of core
    fewest: Score
    whole_bins: bool  # no other VM may have a core in its bins
    l3_rules: tuple[int, ...] = ()  # those of the VM's groups that are by L3 group

    @property
    def grade(self) -> Grade:
        """The grade of its cores."""
        return self.region.grade


@dataclass(eq=False)
class Demand:
    """What the search knows of a VM. VMs that could swap places share one."""

    vm: ResolvedVm
    variants: list[Variant]  # cheapest first
    cores: int  # the fewest that it can take, with its helpers'
    memory_kib: int  # 0 if it is auto-sized, or on nodes that the search does not choose
    groups: tuple[int, ...]  # the apart and together rules that it is in
    preferred_nodes: frozenset[int]  # where it is now or, for real time, where CPUs are isolated
    fewest: Score  # no placement touches less
    bound: int  # no placement costs less, judging by sizes alone
    solo_cost: int  # its cost with the free resources to itself; `bound` until that is known

    @cached_property
    def zones(self) -> list[int]:
        """The zones that it may use, for one variant after another."""
        return list({z: None for variant in self.variants for z in variant.region.zones})


class Problem:
    """Bins of cores in zones, bins of memory, and a demand for each VM."""

    def __init__(
        self,
        free: FreeResources,
        vms: Sequence[ResolvedVm],
        groups: Sequence[Group] = (),
        limit: float | None = None,
    ) -> None:
        self.free, self.host, self.groups = free, free.host, groups
        self.names = [vm.name for vm in vms]
        self.quiet = quiet_cpus(free.host)
        self.limit = limit  # the most floating vCPUs for each CPU of a mixed VM's pool
        self.bins = free.bins(for_pools=any(vm.pool_vcpus for vm in vms))
        self.sizes = [len(cores) for cores in self.bins]
        samples = [cores[0] for cores in self.bins]
        self._samples, self._bin_of = CoreIndex(samples), {c: b for b, c in enumerate(samples)}
        self.l3 = [core.l3_group for core in samples]
        keys = [(node_of(core), core.socket, grade(core)) for core in samples]
        by_zone = grouped(range(len(keys)), keys.__getitem__)
        self.zones = [Zone(*key, tuple(bins)) for key, bins in sorted(by_zone.items())]
        self.zone_of = {b: z for z, zone in enumerate(self.zones) for b in zone.bins}
        self.nodes = sorted({zone.node for zone in self.zones})

        self.pages = pages = sorted({page for vm in vms for page in vm.pages})
        memory = free.memory_bins(self.nodes, pages)
        self.memory = memory.flow.room
        self.memory_bins = {  # the bin of a huge page pool with idle pages, then the ordinary one
            (n, page): memory.of([free.memory_node[n]], page) for n in self.nodes for page in pages
        }
        self.has_idle_pools = any(len(bins) > 1 for bins in self.memory_bins.values())
        self.most_kib = {n: max((free.room(n, p) for p in pages), default=0) for n in self.nodes}

        # Shortcuts of the search hold only if no node spans sockets, if no L3 group spans zones,
        # or if no VM cares which zone it is in.
        self.whole_nodes = len({(zone.node, zone.grade) for zone in self.zones}) == len(self.zones)
        self.private_l3 = len({(c.l3_group, grade(c)) for c in samples}) == len(samples)
        self.symmetric = not groups and not any(map(_is_confined, vms))
        # Whether a VM's cost can only rise as it takes more bins of the same zones.
        self.l3_in_order = self.private_l3 or len(self.zones) == len(self.bins)

        self._regions: dict[object, list[Region]] = {}
        groups_of = defaultdict(list)
        for number, group in enumerate(groups):
            for name in group.vms:
                groups_of[name].append(number)
        known: dict[object, Demand] = {}
        self.demands = []
        for vm in vms:
            key = (vm.likeness, vm.request.current and vm.name), tuple(groups_of[vm.name])
            if key not in known:
                known[key] = self._demand(vm, key[1])
            self.demands.append(known[key])

    def units(self, number: int, bins: Iterable[int]) -> set[int]:
        """The L3 groups, nodes or sockets of these bins, by the level of one of `groups`."""
        return self.groups[number].units(self._samples.cores[b] for b in bins)

    def is_quiet(self, core: Core) -> bool:
        """Whether the kernel, or its command line, keeps the host's own work off a core."""
        return self._isolated.issuperset(core.cpus)

    @cached_property
    def pool_cpus(self) -> list[int]:
        """For each bin, the CPUs that one of its cores would give a pool."""
        return [len(set(cores[0].cpus) - self.host.isolated) for cores in self.bins]

    @cached_property
    def traits(self) -> list[int]:
        """For each bin, a number that is equal for bins that can trade places at equal room.

        Bins differ only to a VM with `own_l3`, or with floating vCPUs.
        """
        vms, free = [demand.vm for demand in self.demands], self.free
        own_l3, mixed = any(vm.own_l3 for vm in vms), any(vm.pool_vcpus for vm in vms)

        def trait(b: int) -> object:
            group, zone = self.l3[b], self.zones[self.zone_of[b]]
            pool = CpuPool(zone.node, zone.grade[0])
            return (
                own_l3 and (self.sizes[b], len(self.host.l3_cores[group]), group in free.used_l3),
                mixed and (self.pool_cpus[b], lacking_pool_cpus(free, pool, 0, None)),
                mixed and self.limit and pool,
            )

        numbers: dict[object, int] = {}
        return [numbers.setdefault(trait(b), len(numbers)) for b in range(len(self.bins))]

    @cached_property
    def pool_bins(self) -> dict[CpuPool, list[int]]:
        """The bins that could give each pool a core."""
        pools = [CpuPool(node_of(cores[0]), cores[0].kind) for cores in self.bins]
        return grouped((b for b, cpus in enumerate(self.pool_cpus) if cpus), pools.__getitem__)

    @cached_property
    def _isolated(self) -> IdSet:
        return self.quiet | isolated_by(self.host.cmdline or "", max(self.host.cpus))

    @cached_property
    def first_equivalent(self) -> list[int]:
        """For each zone, the first that could trade places with it if both were equally full."""
        found = list(range(len(self.zones)))
        if not self.symmetric or self.has_idle_pools:
            return found
        zones_on = Counter(zone.node for zone in self.zones)
        zones_in = Counter(zone.socket for zone in self.zones)
        memory_users = Counter(self.free.memory_node[node] for node in self.nodes)
        rows = self._distances
        trips = {
            n: list(map(add, rows[n], back))
            for n, back in zip(rows, zip(*rows.values(), strict=True), strict=True)
        }

        def equally_far(a: int, b: int) -> bool:
            return all(n in (a, b) for n in compress(self.nodes, map(ne, trips[a], trips[b])))

        firsts: dict[object, list[int]] = defaultdict(list)
        for z, zone in enumerate(self.zones):
            if zones_on[zone.node] > 1 or memory_users[zone.node] != 1:
                continue
            caches = None if self.private_l3 else tuple(self.l3[b] for b in zone.bins)
            alike = firsts[zone.grade, caches, zone.socket if zones_in[zone.socket] > 1 else None]
            equal = (y for y in alike[-4:] if equally_far(zone.node, self.zones[y].node))
            found[z] = next(equal, z)
            if found[z] == z:
                alike.append(z)
        return found

    @cached_property
    def _distances(self) -> dict[int, list[int]]:
        """From each node to each of `nodes`. There may be a million, so they are handled by row."""
        return {node: self.host.remoteness_row(node, self.nodes) for node in self.nodes}

    @cached_property
    def _least_distance(self) -> int:
        rows = (row[:i] + row[i + 1 :] for i, row in enumerate(self._distances.values()))
        return min(map(min, rows)) if len(self.nodes) > 1 else 0

    def _regions_of(self, vm: ResolvedVm) -> list[Region]:
        """Where a VM may go. The bins of the L3 groups that it prefers come first on their own."""
        key = vm.confinement, vm.request.constraints.largest_l3, vm.own_l3
        if key not in self._regions:
            samples, cores = self._samples.cores, self._samples.allowed(vm)
            if vm.own_l3:
                cores = [core for core in cores if core.l3_group not in self.free.used_l3]
            allowed = [self._bin_of[core] for core in cores]
            best = [self._bin_of[core] for core in cost.in_best_l3(vm, cores, self.free)]
            self._regions[key] = [
                Region(self, bins, small_l3=choice is not best)
                for choice in ([best] if best == allowed else [best, allowed])
                for bins in grouped(
                    sorted(choice, key=self.zone_of.__getitem__), lambda b: grade(samples[b])
                ).values()
            ]
        return self._regions[key]

    def _demand(self, vm: ResolvedVm, groups: tuple[int, ...]) -> Demand:
        memory_kib = vm.local_kib
        variants = self._variants(vm, memory_kib, least_cores=1)
        if variants and all(v.fewest.nodes > v.cores for v in variants):
            # Its memory needs more nodes than it has cores, so it uses fewer threads of each.
            variants = self._variants(vm, memory_kib, min(v.fewest.nodes for v in variants))
        variants.sort(key=lambda variant: (variant.cost, variant.cores))
        if by_l3 := tuple(number for number in groups if self.groups[number].level == "l3"):
            variants = [variant._replace(l3_rules=by_l3) for variant in variants]
        cores = min((variant.cores for variant in variants), default=1) + vm.helper_cores
        current = vm.request.current
        preferred = current.cpus if current else self.quiet if vm.request.realtime else ()
        fewest = Score(*map(min, zip(*(astuple(v.fewest) for v in variants), strict=True)))
        bound = min(map(self._least_cost, variants), default=0)
        nodes = self.host.nodes_of(preferred)
        return Demand(vm, variants, cores, memory_kib, groups, nodes, fewest, bound, bound)

    def _variants(self, vm: ResolvedVm, memory_kib: int, least_cores: int) -> list[Variant]:
        variants = []
        for region in self._regions_of(vm):
            kind, threads = region.grade
            shape = shape_on(vm, threads, self.host.arch, least_cores)
            cores = cores_needed(vm, shape)
            if cores + vm.helper_cores <= region.cores:
                price = cost.of_cores(vm, kind, region.small_l3)
                fewest = region.fewest(cores, vm.helper_cores, memory_kib + self.free.per_vm_kib)
                variants.append(Variant(region, shape, cores, price, fewest, vm.own_l3))
        return variants

    def _least_cost(self, variant: Variant) -> int:
        sockets, nodes, l3_groups = astuple(variant.fewest)
        distance = self._least_distance * nodes * (nodes - 1) if nodes > 1 else 0
        return variant.cost + cost.of_spread(sockets, nodes, distance, l3_groups)


def _is_confined(vm: ResolvedVm) -> bool:
    by_size = vm.request.constraints.largest_l3
    return bool(vm.cpu_nodes or vm.affinities or by_size) or vm.unit is not None
