"""Automatic vCPU counts, and `count: max`, for dedicated VMs.

"The most that fits" counts only *aligned* places: inside one node, or else whole nodes of one
socket, or else whole sockets. A larger size that had to straddle would be the slower VM.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

from vmplace.arithmetic import ceil_div, grouped, largest
from vmplace.capacity.free import FreeResources, grade
from vmplace.host.model import Core, CoreKind
from vmplace.limits import MAX_VMS
from vmplace.planner.request.resolve import MIN_CELL_KIB, CoreIndex, ResolvedVm, node_of
from vmplace.planner.request.shape import cores_in_all

_FAST_FIRST: tuple[set[CoreKind], ...] = {"fast"}, {"fast", "slow"}


def size_vcpus(free: FreeResources, vms: Sequence[ResolvedVm]) -> list[ResolvedVm]:
    """The VMs with the largest equal number of cores that gives each an aligned place."""
    for kinds in _FAST_FIRST:
        if sized := _size_on(free, vms, kinds):
            return sized
    in_unit = Counter(vm.unit for vm in vms)
    return [vm.resized(_straddling_vcpus(free, vm, in_unit[vm.unit])) for vm in vms]


def _size_on(
    free: FreeResources, vms: Sequence[ResolvedVm], kinds: set[CoreKind]
) -> list[ResolvedVm]:
    equals = Counter(replace(vm, request=vm.request.changed(name="", current=None)) for vm in vms)
    confined_first = sorted(equals, key=lambda vm: (vm.unit is None, not vm.cpu_nodes))
    threads = dict(sorted(map(grade, free.cores)))  # the most on a core of each kind

    def sized(vm: ResolvedVm, cores: int) -> ResolvedVm:
        kind = vm.request.constraints.core_kind or min(threads)
        per_core = 1 if vm.policy == "one-per-core" else threads.get(kind, 1)
        return vm.resized(min(cores, max(vm.most_vcpus // per_core, 1)) * per_core)

    def fits(cores: int) -> bool:
        places = _AlignedPlaces(free, kinds)
        return all(places.take(sized(vm, cores), equals[vm]) == equals[vm] for vm in confined_first)

    # VMs with a limit of their own may leave the others more than an equal share.
    unequal = len({vm.proportional_vcpus and vm.most_vcpus for vm in vms}) > 1
    cores = largest(len(free.cores) // (1 if unequal else len(vms)), fits)
    if helpers := max(vm.helper_cores for vm in vms):
        cores = _in_equal_cells(free, cores, helpers)
    return [sized(vm, cores) for vm in vms] if cores else []


def _in_equal_cells(free: FreeResources, cores: int, helpers: int) -> int:
    """The most cores that give equal cells, where helpers take cores from whole nodes."""
    most = max(Counter(core.node for core in free.cores).values(), default=1)
    nodes, rest = divmod(cores + helpers, most)
    # With more nodes than each has cores, the smaller VM would be put on fewer of them.
    return cores if rest or nodes > most else nodes * (most - ceil_div(helpers, nodes))


def fewest_vcpus(free: FreeResources, vm: ResolvedVm, count: int) -> int:
    """The smallest size for one of `count` VMs: a core on each node that its memory needs."""
    threads = [len(core.cpus) for core in vm.usable_cores(free)] or [1]
    per_core = min(threads) if count >= len(threads) else max(threads)
    return _nodes_for_memory(free, vm) * (1 if vm.policy == "one-per-core" else per_core)


def _nodes_for_memory(free: FreeResources, vm: ResolvedVm) -> int:
    room = max(free.total_room([node], vm.pages) for node in free.host.node_cores)
    nodes = ceil_div(vm.memory_kib, max(room - free.per_vm_kib, 1))
    return max(1, min(nodes, len(free.host.node_cores)))


def _straddling_vcpus(free: FreeResources, vm: ResolvedVm, count: int) -> int:
    """Where no size has aligned places: an equal share of the cores, in equal cells."""
    cores = Counter(core.node for core in vm.usable_cores(free))
    each = (cores.total() // count - vm.helper_cores) // _nodes_for_memory(free, vm)
    each = min(each, max(cores.values(), default=1))
    return min(fewest_vcpus(free, vm, count) * max(each, 1), vm.most_vcpus)


def count_that_fits(free: FreeResources, entry: ResolvedVm) -> int:
    """How many VMs of an entry have an aligned place."""
    return _AlignedPlaces(free, _FAST_FIRST[-1]).take(entry, MAX_VMS)


class _AlignedPlaces:
    """A quick, greedy estimate: free cores and memory as counts, from which VMs are taken."""

    def __init__(self, free: FreeResources, kinds: Collection[CoreKind]) -> None:
        self.free, self.kinds = free.copy(), kinds
        self.left = {cores[0]: len(cores) for cores in free.bins()}  # by each bin's first core
        self.index, self.roomiest = CoreIndex(list(self.left)), cache(free.roomiest)

    def take(self, vm: ResolvedVm, count: int) -> int:
        """Find places for up to `count` such VMs, and return how many have one."""
        page = self.roomiest(vm.pages)
        bins = (core for core in self.index.allowed(vm) if self._suits(vm, core, page))
        placed = 0
        for (_, threads), alike in grouped(bins, grade).items():
            nodes = list(grouped(alike, lambda core: (core.socket, core.node)).values())
            sockets = list(grouped(nodes, lambda bins: bins[0].socket).values())
            whole_sockets = [[core for bins in socket for core in bins] for socket in sockets]
            cores, before = cores_in_all(vm, threads, self.free.host.arch), placed
            # A VM is made of pieces of one scope: a node, a socket's nodes, or the host's sockets.
            for level, scopes in enumerate(([[bins] for bins in nodes], sockets, [whole_sockets])):
                for pieces in scopes:
                    pieces.sort(key=lambda bins: -sum(map(self.left.__getitem__, bins)))
                    while placed < count and self._take_one(vm, page, cores, pieces, level > 0):
                        placed += 1
                if placed > before:
                    break
        return placed

    def _suits(self, vm: ResolvedVm, core: Core, page: int) -> bool:
        return (
            bool(core.kind in self.kinds or vm.request.constraints.core_kind)
            and vm.device_steps((), [core.socket]) is not None
            and bool(vm.memory_nodes or self.free.room(node_of(core), page) >= MIN_CELL_KIB)
        )

    def _take_one(
        self, vm: ResolvedVm, page: int, cores: int, pieces: list[list[Core]], whole: bool
    ) -> bool:
        """Take the first pieces that hold one VM: only what it needs, or all of them if `whole`."""
        free, left = self.free, self.left
        memory_kib = vm.least_local_kib + free.per_vm_kib
        bins: list[Core] = []
        for used, piece in enumerate(pieces, 1):
            bins += piece
            nodes = set(map(node_of, bins))
            if not vm.may_span(len(nodes)):
                return False
            if sum(left[b] for b in bins) >= cores and free.total_room(nodes, [page]) >= memory_kib:
                del pieces[: used if whole else 0]
                break
        else:
            return False
        for b in bins:
            taken = left[b] if whole else min(cores, left[b])
            left[b] -= taken
            cores -= taken
        for node in sorted(nodes):
            kib = min(memory_kib, free.room(node, page))
            free.charge(node, page, kib)
            memory_kib -= kib
        return True
