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
from vmplace.planner.request.resolve import Anchor, ResolvedVm
from vmplace.planner.request.shape import Shape, cores_needed, fixed, shape_on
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

    def fewest(self, cores: int, helper: int, memory_kib: int) -> Score:
        """A lower bound on what a VM of this size touches."""
        return Score(
            1
            + max(
                bisect_left(self.socket_cores, cores + helper),
                bisect_left(self.socket_kib, memory_kib),
            ),
            1
            + max(
                bisect_left(self.node_cores, cores + helper), bisect_left(self.node_kib, memory_kib)
            ),
            1 + bisect_left(self.l3_cores, cores),
        )


def _running(sizes: Iterable[int]) -> list[int]:
    return list(accumulate(sorted(sizes, reverse=True)))


@dataclass(frozen=True)
class Form:
    """One way to build a VM: on one grade of core, within a region."""

    region: Region
    shape: Shape
    cores: int
    penalty: int
    fewest: Score


@dataclass(eq=False)
class Demand:
    """What the search knows of a VM. VMs that could swap places share one."""

    forms: list[Form]
    memory_kib: int  # 0: open, or on nodes that the search does not choose
    open_memory: bool
    pages: tuple[int, ...]
    helper: int
    max_nodes: int
    anchors: tuple[Anchor, ...]
    groups: tuple[int, ...]
    cells: tuple[Cell, ...]  # fixed guest cells
    home: frozenset[int]  # nodes to try first: where it is now, or else has isolated cores for it
    fewest: Score  # no placement touches less
    bound: int  # no placement costs less
    floor: int  # what it costs with the host to itself; `bound` until that is known

    @property
    def cores(self) -> int:
        """The fewest cores that it can take."""
        return min((form.cores for form in self.forms), default=1) + self.helper


class Problem:
    """Bins of cores in zones, bins of memory, and a demand for each VM."""

    def __init__(
        self, stock: FreeResources, wants: Sequence[ResolvedVm], groups: Sequence[Group]
    ) -> None:
        self.stock, self.host, self.groups = stock, stock.host, groups
        self.bins = stock.bins()
        self.l3 = [l3_of(cores[0]) for cores in self.bins]
        self.zones = _zones(self.bins)
        self.nodes = sorted({zone.node for zone in self.zones})
        self._memory(sorted({page for want in wants for page in want.pages}))

        zones_on = Counter(zone.node for zone in self.zones)
        grades_on = Counter((zone.node, zone.grade) for zone in self.zones)
        self.whole_nodes = max(grades_on.values(), default=1) == 1  # none spans sockets
        self.private_l3 = len(set(zip(self.l3, map(_grade, self.bins), strict=True))) == len(
            self.l3
        )
        self.l3_in_order = self.private_l3 or all(len(zone.bins) == 1 for zone in self.zones)
        self.symmetric = not groups and not any(map(_is_choosy, wants))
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
        for want in wants:
            key = _likeness(want), tuple(member_of[want.name])
            if key not in known:
                known[key] = self._demand(want, key[1])
            self.demands.append(known[key])

    def _memory(self, pages: Sequence[int]) -> None:
        """A bin for each node's ordinary memory, and one for each pool with idle pages."""
        stock = self.stock
        homes = sorted({stock.memory_node[node] for node in self.nodes})
        sizes = {(home, 0): max(stock.plain[home], 0) for home in homes}
        sizes |= {
            (h, p): kib
            for h in homes
            for p in pages
            if p and (kib := stock.idle.get((h, p), 0)) > 0
        }
        number = {key: i for i, key in enumerate(sizes)}
        self.memory = list(sizes.values())
        self.pooled = len(sizes) > len(homes)
        self.memory_bins: dict[tuple[int, int], tuple[int, ...]] = {}
        for node in self.nodes:
            for page in pages:
                keys = dict.fromkeys(
                    [(stock.memory_node[node], page), (stock.memory_node[node], 0)]
                )
                self.memory_bins[node, page] = tuple(number[key] for key in keys if key in number)
        self.most_kib = {n: max((stock.room(n, p) for p in pages), default=0) for n in self.nodes}

    def _twins(self, zones_on: Counter[int]) -> list[int]:
        """For each zone, the first that could trade places with it if both were equally full."""
        host = self.host
        lenders = Counter(self.stock.memory_node[node] for node in self.nodes)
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

    def _regions_of(self, want: ResolvedVm) -> list[tuple[Grade, Region, bool]]:
        """Where a VM may go, and whether that means a smaller L3 than it would like."""
        request = want.request
        key = request.core_kind, want.cpu_nodes, request.per, want.unit, request.largest_l3
        if key not in self._regions:
            allowed = {b for b, cores in enumerate(self.bins) if want.allows(cores[0])}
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

    def _demand(self, want: ResolvedVm, groups: tuple[int, ...]) -> Demand:
        memory_kib = 0 if want.memory_nodes else want.memory_kib
        forms = self._forms(want, memory_kib, least_cores=1)
        if forms and all(form.fewest.nodes > form.cores for form in forms):
            # Its memory needs more nodes than it has cores, so it uses fewer threads of each.
            forms = self._forms(want, memory_kib, min(form.fewest.nodes for form in forms))
        forms.sort(key=lambda form: (form.penalty, form.cores))
        bound = min(map(self._least_cost, forms), default=0)
        current = want.request.current
        home = current.cpus if current else self.host.isolated if want.request.realtime else ()
        return Demand(
            forms=forms,
            memory_kib=memory_kib,
            open_memory=not (want.memory_kib or want.memory_nodes),
            pages=want.pages,
            helper=want.helper,
            max_nodes=want.request.max_nodes or len(self.nodes),
            anchors=want.anchors,
            groups=groups,
            cells=fixed(want),
            home=self.host.nodes_of(home),
            fewest=Score(
                min((form.fewest.sockets for form in forms), default=0),
                min((form.fewest.nodes for form in forms), default=0),
                min((form.fewest.l3_groups for form in forms), default=0),
            ),
            bound=bound,
            floor=bound,
        )

    def _forms(self, want: ResolvedVm, memory_kib: int, least_cores: int) -> list[Form]:
        forms = []
        for (kind, threads), region, smaller in self._regions_of(want):
            shape = shape_on(want, threads, self.host.arch, least_cores)
            cores = cores_needed(want, shape)
            if cores + want.helper <= region.node_cores[-1]:
                penalty = cost.SLOW * want.vcpus * (kind == "slow") + cost.SMALL_L3 * smaller
                fewest = region.fewest(cores, want.helper, memory_kib + self.stock.per_vm_kib)
                forms.append(Form(region, shape, cores, penalty, fewest))
        return forms

    def _least_cost(self, form: Form) -> int:
        nodes = form.fewest.nodes
        return (
            form.penalty
            + cost.SOCKET * form.fewest.sockets
            + cost.NODE * nodes
            + cost.DISTANCE * self.nearest * nodes * (nodes - 1)
            + cost.L3 * form.fewest.l3_groups
        )


def _grade(cores: list[Core]) -> Grade:
    return grade(cores[0])


def _zones(bins: Sequence[list[Core]]) -> list[Zone]:
    found: dict[tuple[int, int, Grade], list[int]] = defaultdict(list)
    for number, (core, *_) in enumerate(bins):
        found[core.node or 0, core.socket, grade(core)].append(number)
    return [Zone(socket, node, g, tuple(b)) for (node, socket, g), b in sorted(found.items())]


def _is_choosy(want: ResolvedVm) -> bool:
    return bool(want.cpu_nodes or want.anchors or want.request.largest_l3) or want.unit is not None


def _likeness(want: ResolvedVm) -> object:
    """Equal for VMs that could swap places."""
    request = want.request
    return (
        (want.vcpus, want.memory_kib, want.policy, want.pages, want.helper),
        (want.cpu_nodes, want.memory_nodes, want.anchors, request.per, want.unit),
        (request.core_kind, request.largest_l3, request.max_nodes, request.realtime),
        request.current and want.name,
    )
