"""Dedicated VMs and free resources, reduced to the counts that the search works on."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from vmplace.capacity.free import FreeResources, Grade, grade
from vmplace.host.model import Core
from vmplace.model.placement import Cell
from vmplace.model.plan import Score
from vmplace.model.request import Group
from vmplace.planner.request.resolve import Affinity, ResolvedVm
from vmplace.planner.request.shape import Shape, cores_needed, fixed_cells, shape_on
from vmplace.planner.solver import cost


def l3_of(core: Core) -> int:
    """A core's L3 group. Where caches are unknown, each socket counts as one."""
    return -2 - core.socket if core.l3 is None else core.l3


@dataclass(frozen=True)
class Zone:
    """The free cores of one grade that share a socket and a node, in a bin for each L3 group."""

    socket: int
    node: int
    grade: Grade
    bins: tuple[int, ...]


class Region:
    """The bins of one grade that a VM may use, and the fewest of each thing that hold an amount."""

    def __init__(self, problem: "Problem", zones: dict[int, tuple[int, ...]]) -> None:
        self.zones = zones
        cores = [core for bins in zones.values() for b in bins for core in problem.bins[b]]
        by_socket = defaultdict(set)
        for zone in (problem.zones[z] for z in zones):
            by_socket[zone.socket].add(zone.node)
        nodes = set().union(*by_socket.values())
        self.socket_cores = _running(Counter(core.socket for core in cores).values())
        self.node_cores = _running(Counter(core.node for core in cores).values())
        self.l3_cores = _running(Counter(map(l3_of, cores)).values())
        self.socket_kib = _running(
            sum(problem.most_kib[n] for n in ns) for ns in by_socket.values()
        )
        self.node_kib = _running(problem.most_kib[node] for node in nodes)

    def fewest(self, cores: int, emulator_cores: int, memory_kib: int) -> Score:
        """A lower bound on what a VM of this size touches."""
        return Score(
            1
            + max(
                bisect_left(self.socket_cores, cores + emulator_cores),
                bisect_left(self.socket_kib, memory_kib),
            ),
            1
            + max(
                bisect_left(self.node_cores, cores + emulator_cores),
                bisect_left(self.node_kib, memory_kib),
            ),
            1 + bisect_left(self.l3_cores, cores),
        )


def _running(sizes: Iterable[int]) -> list[int]:
    return list(accumulate(sorted(sizes, reverse=True)))


@dataclass(frozen=True)
class Variant:
    """One way to build a VM: on one grade of core, within a region."""

    region: Region
    shape: Shape
    cores: int
    penalty: int
    fewest: Score


@dataclass(eq=False)
class Demand:
    """What the search knows of a VM. VMs that could swap places share one."""

    variants: list[Variant]
    memory_kib: int  # 0: open, or on nodes that the search does not choose
    auto_memory: bool
    pages: tuple[int, ...]
    emulator_cores: int
    max_nodes: int
    affinities: tuple[Affinity, ...]
    groups: tuple[int, ...]
    cells: tuple[Cell, ...]  # fixed guest cells
    home: frozenset[int]  # nodes to try first: where it is now, or else has isolated cores for it
    fewest: Score  # no placement touches less
    bound: int  # no placement costs less
    solo_cost: int  # what it costs with the host to itself; `bound` until that is known

    @property
    def cores(self) -> int:
        """The fewest cores that it can take."""
        return min((variant.cores for variant in self.variants), default=1) + self.emulator_cores


class Problem:
    """Bins of cores in zones, bins of memory, and a demand for each VM."""

    def __init__(
        self, free: FreeResources, vms: Sequence[ResolvedVm], groups: Sequence[Group]
    ) -> None:
        self.free, self.host, self.groups = free, free.host, groups
        self.bins = free.bins()
        self.l3 = [l3_of(cores[0]) for cores in self.bins]
        self.zones = _zones(self.bins)
        self.nodes = sorted({zone.node for zone in self.zones})
        self._memory(sorted({page for vm in vms for page in vm.pages}))

        zones_on = Counter(zone.node for zone in self.zones)
        grades_on = Counter((zone.node, zone.grade) for zone in self.zones)
        self.whole_nodes = max(grades_on.values(), default=1) == 1  # none spans sockets
        self.private_l3 = len(set(zip(self.l3, map(_grade, self.bins), strict=True))) == len(
            self.l3
        )
        self.l3_in_order = self.private_l3 or all(len(zone.bins) == 1 for zone in self.zones)
        self.symmetric = not groups and not any(map(_is_choosy, vms))
        self.twin = self._twins(zones_on) if self.symmetric else list(range(len(self.zones)))
        self.nearest = min(
            (self.host.remoteness(a, b) for a in self.nodes for b in self.nodes if a != b),
            default=0,
        )

        self.prices: dict[tuple[int, ...], int] = {}  # of sets of zones, as the search meets them
        self._regions: dict[object, list[tuple[Grade, Region, bool]]] = {}
        member_of = defaultdict(list)
        for number, group in enumerate(groups):
            for name in group.vms:
                member_of[name].append(number)
        known: dict[object, Demand] = {}
        self.demands = []
        for vm in vms:
            key = _likeness(vm), tuple(member_of[vm.name])
            if key not in known:
                known[key] = self._demand(vm, key[1])
            self.demands.append(known[key])

    def _memory(self, pages: Sequence[int]) -> None:
        """A bin for each node's ordinary memory, and one for each pool with idle pages."""
        free = self.free
        self.pages = pages
        bins = free.memory_bins(self.nodes, pages)
        self.memory = bins.flow.room
        self.memory_bins = {
            (node, page): bins.of([free.memory_node[node]], page)
            for node in self.nodes
            for page in pages
        }
        self.pooled = any(len(found) > 1 for found in self.memory_bins.values())
        self.most_kib = {n: max((free.room(n, p) for p in pages), default=0) for n in self.nodes}

    def _twins(self, zones_on: Counter[int]) -> list[int]:
        """For each zone, the first that could trade places with it if both were equally full."""
        host = self.host
        lenders = Counter(self.free.memory_node[node] for node in self.nodes)
        in_socket = Counter(zone.socket for zone in self.zones)
        firsts: dict[object, list[int]] = defaultdict(list)
        twins = list(range(len(self.zones)))
        for z, zone in enumerate(self.zones):
            if zones_on[zone.node] > 1 or lenders[zone.node] != 1 or self.pooled:
                continue
            caches = None if self.private_l3 else tuple(self.l3[b] for b in zone.bins)
            alike = firsts[zone.grade, caches, zone.socket if in_socket[zone.socket] > 1 else None]
            for first in alike[-4:]:
                a, b = zone.node, self.zones[first].node
                others = (n for n in self.nodes if n not in (a, b))
                if all(
                    host.remoteness(a, n) + host.remoteness(n, a)
                    == host.remoteness(b, n) + host.remoteness(n, b)
                    for n in others
                ):
                    twins[z] = first
                    break
            else:
                alike.append(z)
        return twins

    def _regions_of(self, vm: ResolvedVm) -> list[tuple[Grade, Region, bool]]:
        """Where a VM may go, and whether that means a smaller L3 than it would like."""
        request = vm.request
        key = request.core_kind, vm.cpu_nodes, request.per, vm.unit, request.largest_l3
        if key not in self._regions:
            allowed = {b for b, cores in enumerate(self.bins) if vm.allows(cores[0])}
            choices = [(allowed, False)]
            if request.largest_l3:
                size = {b: self.host.l3_kib.get(self.l3[b]) or 0 for b in allowed}
                best = {b for b in allowed if size[b] == max(size.values())}
                choices = choices if best == allowed else [(best, False), (allowed, True)]
            self._regions[key] = []
            for bins, smaller in choices:
                by_grade: dict[Grade, dict[int, tuple[int, ...]]] = defaultdict(dict)
                for z, zone in enumerate(self.zones):
                    if usable := tuple(b for b in zone.bins if b in bins):
                        by_grade[zone.grade][z] = usable
                self._regions[key] += [(g, Region(self, zs), smaller) for g, zs in by_grade.items()]
        return self._regions[key]

    def _demand(self, vm: ResolvedVm, groups: tuple[int, ...]) -> Demand:
        memory_kib = 0 if vm.memory_nodes else vm.memory_kib
        variants = self._variants(vm, memory_kib, least_cores=1)
        if variants and all(variant.fewest.nodes > variant.cores for variant in variants):
            # Its memory needs more nodes than it has cores, so it uses fewer threads of each.
            variants = self._variants(
                vm, memory_kib, min(variant.fewest.nodes for variant in variants)
            )
        variants.sort(key=lambda variant: (variant.penalty, variant.cores))
        bound = min(map(self._least_cost, variants), default=0)
        current = vm.request.current
        home = current.cpus if current else self.host.isolated if vm.request.realtime else ()
        return Demand(
            variants=variants,
            memory_kib=memory_kib,
            auto_memory=not (vm.memory_kib or vm.memory_nodes),
            pages=vm.pages,
            emulator_cores=vm.emulator_cores,
            max_nodes=vm.request.max_nodes or len(self.nodes),
            affinities=vm.affinities,
            groups=groups,
            cells=fixed_cells(vm),
            home=self.host.nodes_of(home),
            fewest=Score(
                min((variant.fewest.sockets for variant in variants), default=0),
                min((variant.fewest.nodes for variant in variants), default=0),
                min((variant.fewest.l3_groups for variant in variants), default=0),
            ),
            bound=bound,
            solo_cost=bound,
        )

    def _variants(self, vm: ResolvedVm, memory_kib: int, least_cores: int) -> list[Variant]:
        variants = []
        for (kind, threads), region, smaller in self._regions_of(vm):
            shape = shape_on(vm, threads, self.host.arch, least_cores)
            cores = cores_needed(vm, shape)
            if cores + vm.emulator_cores <= region.node_cores[-1]:
                penalty = cost.SLOW * vm.vcpus * (kind == "slow") + cost.SMALL_L3 * smaller
                fewest = region.fewest(cores, vm.emulator_cores, memory_kib + self.free.per_vm_kib)
                variants.append(Variant(region, shape, cores, penalty, fewest))
        return variants

    def _least_cost(self, variant: Variant) -> int:
        nodes = variant.fewest.nodes
        return (
            variant.penalty
            + cost.SOCKET * variant.fewest.sockets
            + cost.NODE * nodes
            + cost.DISTANCE * self.nearest * nodes * (nodes - 1)
            + cost.L3 * variant.fewest.l3_groups
        )


def _grade(cores: list[Core]) -> Grade:
    return grade(cores[0])


def _zones(bins: Sequence[list[Core]]) -> list[Zone]:
    found: dict[tuple[int, int, Grade], list[int]] = defaultdict(list)
    for number, (core, *_) in enumerate(bins):
        found[core.node or 0, core.socket, grade(core)].append(number)
    return [Zone(socket, node, g, tuple(b)) for (node, socket, g), b in sorted(found.items())]


def _is_choosy(vm: ResolvedVm) -> bool:
    return bool(vm.cpu_nodes or vm.affinities or vm.request.largest_l3) or vm.unit is not None


def _likeness(vm: ResolvedVm) -> object:
    """Equal for VMs that could swap places."""
    request = vm.request
    return (
        (vm.vcpus, vm.memory_kib, vm.policy, vm.pages, vm.emulator_cores),
        (vm.cpu_nodes, vm.memory_nodes, vm.affinities, request.per, vm.unit),
        (request.core_kind, request.largest_l3, request.max_nodes, request.realtime),
        request.current and vm.name,
    )
