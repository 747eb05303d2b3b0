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
from vmplace.planner.request.resolve import MIN_CELL_KIB, ResolvedVm
from vmplace.planner.request.shape import cores_in_all
from vmplace.planner.solver import cost


def size_vcpus(free: FreeResources, vms: Sequence[ResolvedVm]) -> list[ResolvedVm]:
    """The VMs with the largest equal number of cores that gives each a neat place."""
    fast_first: list[set[CoreKind]] = [{"fast"}, {"fast", "slow"}]
    for kinds in fast_first:
        if sized := _size_on(free, vms, kinds):
            return sized
    rivals = Counter(vm.unit for vm in vms)
    return [vm.resized(_straddling_vcpus(free, vm, rivals[vm.unit])) for vm in vms]


def _size_on(
    free: FreeResources, vms: Sequence[ResolvedVm], kinds: set[CoreKind]
) -> list[ResolvedVm]:
    batches = Counter(map(_anonymous, vms))
    choosiest_first = sorted(batches, key=lambda vm: (vm.unit is None, not vm.cpu_nodes))
    threads = {core.kind: 1 for core in free.cores}
    for core in free.cores:
        threads[core.kind] = max(threads[core.kind], len(core.cpus))

    def sized(vm: ResolvedVm, cores: int) -> ResolvedVm:
        kind = vm.request.core_kind or min(threads)
        per_core = 1 if vm.policy == "one-per-core" else threads.get(kind, 1)
        return vm.resized(min(cores, vm.most_vcpus // per_core) * per_core)

    def fits(cores: int) -> bool:
        capacity = _Capacity(free, kinds)
        return all(
            capacity.fill(sized(vm, cores), batches[vm]) == batches[vm] for vm in choosiest_first
        )

    cores = largest(len(free.cores) // len(vms), fits)
    if any(vm.emulator_cores for vm in vms):
        cores = _in_equal_cells(free, cores)
    return [sized(vm, cores) for vm in vms] if cores else []


def _in_equal_cells(free: FreeResources, cores: int) -> int:
    """The emulator's core leaves one of several whole nodes short, so the others match that one."""
    most = max(Counter(core.node for core in free.cores).values(), default=1)
    nodes, rest = divmod(cores + 1, most)
    # With more nodes than each has cores, the smaller VM would be put on fewer of them.
    return cores if rest or nodes > most else nodes * (most - 1)


def _anonymous(vm: ResolvedVm) -> ResolvedVm:
    return replace(vm, request=replace(vm.request, name="", current=None))


def fewest_vcpus(free: FreeResources, vm: ResolvedVm, count: int) -> int:
    """For one of `count` VMs: a core on each node that its memory needs."""
    threads = [len(core.cpus) for core in free.cores if vm.allows(core)] or [1]
    if vm.policy == "one-per-core":
        return _nodes_for_memory(free, vm)
    return _nodes_for_memory(free, vm) * (min if count >= len(threads) else max)(threads)


def _nodes_for_memory(free: FreeResources, vm: ResolvedVm) -> int:
    room = max(free.total_room([node], vm.pages) for node in free.host.node_cores)
    nodes = ceil_div(vm.memory_kib, max(room - free.per_vm_kib, 1))
    return max(1, min(nodes, len(free.host.node_cores)))


def _straddling_vcpus(free: FreeResources, vm: ResolvedVm, count: int) -> int:
    """Where no size has neat places: an equal share of the cores, in equal cells."""
    nodes = _nodes_for_memory(free, vm)
    cores_left = Counter(core.node for core in free.cores if vm.allows(core))
    each = min(
        (cores_left.total() // count - vm.emulator_cores) // nodes,
        max(cores_left.values(), default=1),
    )
    return min(fewest_vcpus(free, vm, count) * max(each, 1), vm.most_vcpus)


def count_that_fits(free: FreeResources, entry: ResolvedVm) -> int:
    """How many VMs of a row have a neat place."""
    return _Capacity(free, {"fast", "slow"}).fill(entry, MAX_VMS)


class _Capacity:
    """Counts of free cores and memory, filled greedily."""

    def __init__(self, free: FreeResources, kinds: set[CoreKind]) -> None:
        self.free = free.copy()
        self.kinds = kinds
        self.bins = free.bins()
        self.cores_left = [len(cores) for cores in self.bins]

    def fill(self, vm: ResolvedVm, count: int) -> int:
        """Find places for up to `count` such VMs, and return how many have one."""
        zones: dict[Grade, dict[tuple[int, int], list[int]]] = defaultdict(
            lambda: defaultdict(list)
        )
        vm = replace(vm, pages=(self.free.roomiest(vm.pages),))
        required = [affinity for affinity in vm.affinities if affinity.required]
        for number, (core, *_) in enumerate(self.bins):
            if cost.device_steps(self.free.host, required, (), [core.socket]) is None:
                continue
            if not vm.memory_nodes and self.free.room(core.node or 0, vm.pages[0]) < MIN_CELL_KIB:
                continue
            if vm.allows(core) and (core.kind in self.kinds or vm.request.core_kind):
                zones[grade(core)][core.socket, core.node or 0].append(number)
        placed = 0
        for (_, threads), found in zones.items():
            cores = cores_in_all(vm, threads, self.free.host.arch)
            placed += self._fill_grade(vm, cores, found, count - placed)
        return placed

    def _fill_grade(
        self, vm: ResolvedVm, cores: int, zones: dict[tuple[int, int], list[int]], count: int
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
                scope.sort(key=lambda bins: -sum(self.cores_left[b] for b in bins))
                while placed < count and self._take(vm, cores, scope, whole=level > 0):
                    placed += 1
            if placed:
                return placed
        return 0

    def _take(self, vm: ResolvedVm, cores: int, pieces: list[list[int]], whole: bool) -> bool:
        """Take the first pieces that hold one VM: only what it needs, or all of them if `whole`."""
        free, page = self.free, vm.pages[0]
        memory_kib = (0 if vm.memory_nodes else vm.memory_kib or MIN_CELL_KIB) + free.per_vm_kib
        bins: list[int] = []
        used = 0
        for piece in pieces:
            bins += piece
            used += 1
            nodes = {self.bins[b][0].node or 0 for b in bins}
            if len(nodes) > (vm.request.max_nodes or len(nodes)):
                return False
            if (
                sum(self.cores_left[b] for b in bins) >= cores
                and free.total_room(nodes, [page]) >= memory_kib
            ):
                break
        else:
            return False
        for b in bins:
            taken = self.cores_left[b] if whole else min(cores, self.cores_left[b])
            self.cores_left[b] -= taken
            cores -= taken
        for node in sorted(nodes):
            kib = min(memory_kib, free.room(node, page))
            free.charge(node, page, kib)
            memory_kib -= kib
        if whole:
            del pieces[:used]
        return True
