"""Open vCPU counts and open rows of dedicated VMs.

"The largest that fits" counts only neat places: inside one node, or else whole nodes of one
socket, or else whole sockets. A larger size that had to straddle would be the slower VM.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from vmplace.arithmetic import ceil_div, largest
from vmplace.capacity.free import FreeResources, Grade, grade
from vmplace.host.model import CoreKind
from vmplace.limits import MAX_VMS
from vmplace.planner.request.resolve import LEAST_KIB, ResolvedVm
from vmplace.planner.request.shape import cores_in_all
from vmplace.planner.solver import cost


def size_vcpus(stock: FreeResources, wants: Sequence[ResolvedVm]) -> list[ResolvedVm]:
    """The VMs with the largest equal number of cores that gives each a neat place."""
    fast_first: list[set[CoreKind]] = [{"fast"}, {"fast", "slow"}]
    for kinds in fast_first:
        if sized := _size_on(stock, wants, kinds):
            return sized
    rivals = Counter(want.unit for want in wants)
    return [want.resized(_straddling_vcpus(stock, want, rivals[want.unit])) for want in wants]


def _size_on(
    stock: FreeResources, wants: Sequence[ResolvedVm], kinds: set[CoreKind]
) -> list[ResolvedVm]:
    batches = Counter(map(_anonymous, wants))
    choosiest_first = sorted(batches, key=lambda want: (want.unit is None, not want.cpu_nodes))
    threads = {core.kind: 1 for core in stock.cores}
    for core in stock.cores:
        threads[core.kind] = max(threads[core.kind], len(core.cpus))

    def sized(want: ResolvedVm, cores: int) -> ResolvedVm:
        kind = want.request.core_kind or min(threads)
        per_core = 1 if want.policy == "one-per-core" else threads.get(kind, 1)
        return want.resized(min(cores, want.most_vcpus // per_core) * per_core)

    def fits(cores: int) -> bool:
        floor = _Floor(stock, kinds)
        return all(floor.fill(sized(w, cores), batches[w]) == batches[w] for w in choosiest_first)

    cores = largest(len(stock.cores) // len(wants), fits)
    if any(want.helper for want in wants):
        cores = _in_equal_cells(stock, cores)
    return [sized(want, cores) for want in wants] if cores else []


def _in_equal_cells(stock: FreeResources, cores: int) -> int:
    """The emulator's core leaves one of several whole nodes short, so the others match that one."""
    most = max(Counter(core.node for core in stock.cores).values(), default=1)
    nodes, rest = divmod(cores + 1, most)
    # With more nodes than each has cores, the smaller VM would be put on fewer of them.
    return cores if rest or nodes > most else nodes * (most - 1)


def _anonymous(want: ResolvedVm) -> ResolvedVm:
    return replace(want, request=replace(want.request, name="", current=None))


def fewest_vcpus(stock: FreeResources, want: ResolvedVm, count: int) -> int:
    """For one of `count` VMs: a core on each node that its memory needs."""
    threads = [len(core.cpus) for core in stock.cores if want.allows(core)] or [1]
    if want.policy == "one-per-core":
        return _nodes_for_memory(stock, want)
    return _nodes_for_memory(stock, want) * (min if count >= len(threads) else max)(threads)


def _nodes_for_memory(stock: FreeResources, want: ResolvedVm) -> int:
    room = max(stock.total_room([node], want.pages) for node in stock.host.node_cores)
    nodes = ceil_div(want.memory_kib, max(room - stock.per_vm_kib, 1))
    return max(1, min(nodes, len(stock.host.node_cores)))


def _straddling_vcpus(stock: FreeResources, want: ResolvedVm, count: int) -> int:
    """Where no size has neat places: an equal share of the cores, in equal cells."""
    nodes = _nodes_for_memory(stock, want)
    free = Counter(core.node for core in stock.cores if want.allows(core))
    each = min((free.total() // count - want.helper) // nodes, max(free.values(), default=1))
    return min(fewest_vcpus(stock, want, count) * max(each, 1), want.most_vcpus)


def count_that_fits(stock: FreeResources, row: ResolvedVm) -> int:
    """How many VMs of a row have a neat place."""
    return _Floor(stock, {"fast", "slow"}).fill(row, MAX_VMS)


class _Floor:
    """Counts of free cores and memory, filled greedily."""

    def __init__(self, stock: FreeResources, kinds: set[CoreKind]) -> None:
        self.stock = stock.copy()
        self.kinds = kinds
        self.bins = stock.bins()
        self.free = [len(cores) for cores in self.bins]

    def fill(self, want: ResolvedVm, count: int) -> int:
        """Find places for up to `count` such VMs, and return how many have one."""
        zones: dict[Grade, dict[tuple[int, int], list[int]]] = defaultdict(
            lambda: defaultdict(list)
        )
        want = replace(want, pages=(self.stock.roomiest(want.pages),))
        required = [anchor for anchor in want.anchors if anchor.required]
        for number, (core, *_) in enumerate(self.bins):
            if cost.farness(self.stock.host, required, (), [core.socket]) is None:
                continue
            if not want.memory_nodes and self.stock.room(core.node or 0, want.pages[0]) < LEAST_KIB:
                continue
            if want.allows(core) and (core.kind in self.kinds or want.request.core_kind):
                zones[grade(core)][core.socket, core.node or 0].append(number)
        placed = 0
        for (_, threads), found in zones.items():
            cores = cores_in_all(want, threads, self.stock.host.arch)
            placed += self._fill_grade(want, cores, found, count - placed)
        return placed

    def _fill_grade(
        self, want: ResolvedVm, cores: int, zones: dict[tuple[int, int], list[int]], count: int
    ) -> int:
        sockets: dict[int, list[list[int]]] = defaultdict(list)
        for (socket, _), bins in zones.items():
            sockets[socket].append(bins)
        levels = (
            [[bins] for bins in zones.values()],
            list(sockets.values()),
            [[[b for bins in parts for b in bins] for parts in sockets.values()]],
        )
        for level, scopes in enumerate(levels):
            placed = 0
            for scope in scopes:
                scope.sort(key=lambda bins: -sum(self.free[b] for b in bins))
                while placed < count and self._take(want, cores, scope, whole=level > 0):
                    placed += 1
            if placed:
                return placed
        return 0

    def _take(self, want: ResolvedVm, cores: int, pieces: list[list[int]], whole: bool) -> bool:
        """Take the first pieces that hold one VM: only what it needs, or all of them if `whole`."""
        stock, page = self.stock, want.pages[0]
        memory_kib = (0 if want.memory_nodes else want.memory_kib or LEAST_KIB) + stock.per_vm_kib
        bins: list[int] = []
        used = 0
        for piece in pieces:
            bins += piece
            used += 1
            nodes = {self.bins[b][0].node or 0 for b in bins}
            if len(nodes) > (want.request.max_nodes or len(nodes)):
                return False
            if (
                sum(self.free[b] for b in bins) >= cores
                and stock.total_room(nodes, [page]) >= memory_kib
            ):
                break
        else:
            return False
        for b in bins:
            taken = self.free[b] if whole else min(cores, self.free[b])
            self.free[b] -= taken
            cores -= taken
        for node in sorted(nodes):
            kib = min(memory_kib, stock.room(node, page))
            stock.charge(node, page, kib)
            memory_kib -= kib
        if whole:
            del pieces[:used]
        return True
