"""A host's free cores and memory as counts for each node, which is all that the packing sees.

These counts are quick, and exact for dedicated VMs on most hosts. They know nothing of L3 groups,
devices or CPU pools, so the planner has the last word on each host.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from vmplace.arithmetic import ceil_div
from vmplace.capacity.cpus import floated_cores
from vmplace.capacity.free import FreeResources
from vmplace.capacity.hostdevs import matching
from vmplace.capacity.pools import least_pool_cpus
from vmplace.errors import NotOnHostError
from vmplace.host.model import Hypervisor
from vmplace.model.request import VmRequest
from vmplace.model.state import HostState
from vmplace.planner.request.headroom import with_frame
from vmplace.planner.request.resolve import MIN_CELL_KIB, resolve
from vmplace.planner.request.shape import cores_in_all, memory_unit

Part = tuple[int, float, int]  # a node's index, and the cores and KiB that a VM takes of it


class Need(NamedTuple):
    """What one VM takes of one host."""

    cores: float  # for a shared VM, its share under `vcpus_per_cpu`; without that limit, 0
    kib: int  # with QEMU's own
    nodes: tuple[int, ...]  # the indexes of those that it may use
    most_nodes: int
    unit_kib: int  # its memory is divided among nodes in multiples of this
    load: float  # of its vCPUs if it is shared, else 0
    own_kib: int  # QEMU's part of `kib`


@dataclass(frozen=True)
class HostRoom:
    """What a host has free before the packing starts."""

    free: FreeResources
    hypervisor: Hypervisor
    nodes: tuple[int, ...]  # the ids of those with CPUs
    cores: tuple[int, ...]
    kib: tuple[int, ...]  # on pages of any size
    pool_cores: tuple[int, ...]  # the cores that shared VMs float on, and leave when they make way
    threads: int  # the most on a core
    all_kib: int  # with the nodes that have no CPUs
    kind: object  # equal for hosts on which a VM without devices has the same Need
    movable: bool = False  # some of its domains may change nodes to make room

    @classmethod
    def of(cls, free: FreeResources, hypervisor: Hypervisor) -> "HostRoom":
        """The counts of these free resources."""
        host, pages = free.host, {0, *free.page_sizes}
        nodes = tuple(host.node_cores)
        cores, pooled = (Counter(c.node for c in some) for some in (free.cores, free.floated))
        threads = max(len(core.cpus) for core in host.cores)
        kinds = frozenset((core.node, core.kind) for core in host.cores)
        kind = host.arch, hypervisor, host.huge_page_kib, tuple(host.node), nodes, kinds, threads
        return cls(
            free,
            hypervisor,
            nodes,
            tuple(cores[node] for node in nodes),
            tuple(free.total_room([node], pages) for node in nodes),
            tuple(pooled[node] for node in nodes),
            threads,
            free.total_room(host.node, pages),
            (kind, free.per_vm_kib),
        )

    def need(self, request: VmRequest, vcpus_per_cpu: float | None) -> Need:
        """Raises InputError if the VM cannot run on this host, however empty."""
        host = self.free.host
        vm = resolve(request, host, self.hypervisor, request.cpus or "dedicated")
        vm = with_frame(vm, host, running=True)
        for address in request.devices.hostdevs if host.devices else ():
            if host.device(address) is None:
                raise NotOnHostError(
                    f"{host.name} has no PCI device {address}", "see vmplace probe"
                )
        if query := next(
            (q for q in request.devices.queries if len(matching(host, q)) < q.count), None
        ):
            raise NotOnHostError(
                f"{host.name} has too few of hostdev: {query}", "see vmplace probe"
            )
        if vm.dedicated:
            cores: float = cores_in_all(vm, self.threads, host.arch)
            if vm.own_l3:  # it takes at least the smallest group whole
                groups = Counter(core.l3_group for core in vm.usable_cores(self.free))
                cores = max(cores, min(groups.values(), default=0))
        else:
            cores = vm.load / self.threads / (vcpus_per_cpu or math.inf)
        allowed = (any(map(vm.confinement.allows, host.node_cores[node])) for node in self.nodes)
        nodes = tuple(index for index, usable in enumerate(allowed) if usable)
        own_kib = self.free.per_vm_kib
        return Need(
            cores,
            own_kib + vm.local_kib,
            nodes,
            min(request.constraints.max_nodes or len(nodes), len(nodes)),
            memory_unit(vm.pages[-1], vm.memory_kib),
            0 if vm.dedicated else vm.load,
            own_kib,
        )

    def idle_pool_cores(self, state: HostState) -> list[int]:
        """For each node, the cores that its pools can give up and still have a CPU for each vCPU.

        A node has none if a domain that does not make way floats on it.
        """
        fixed = (d for d in state.domains if d.holds_resources and not d.pool_makes_way)
        closed = {core.node for d in fixed for core in floated_cores(state.host, d.placement)}
        idle = []
        for node, cores in zip(self.nodes, self.pool_cores, strict=True):
            load = sum(load for (at, _), load in self.free.load.items() if at == node)
            kept = math.ceil(least_pool_cpus(load, 1) / self.threads)
            idle.append(0 if node in closed else max(cores - kept, 0))
        return idle

    def most(self, need: Need) -> int:
        """A number of such VMs that no placement on this host exceeds."""
        rooms = [(self.cores[n] + self.pool_cores[n], self.kib[n]) for n in need.nodes]
        if need.most_nodes > 1 or self.movable:
            rooms = [(sum(cores for cores, _ in rooms), sum(kib for _, kib in rooms))]
        return sum(_times(need, cores, kib) for cores, kib in rooms if cores)

    def likely_most(self, need: Need) -> int:
        """Like `most`, but a guess in which each pool keeps one core from dedicated VMs."""
        spare = tuple(max(cores - 1, 0) for cores in self.pool_cores)
        return (self if need.load else replace(self, pool_cores=spare)).most(need)


def _times(need: Need, cores: float, kib: int) -> int:
    by_memory = kib // max(need.kib, 1)
    return min(by_memory, int(cores / need.cores + 1e-6)) if need.cores else by_memory


def on_several_nodes(
    need: Need, cores: Sequence[float], kib: Sequence[int], uneven: bool
) -> list[Part] | None:
    """The VM in equal cells on the fewest nodes that hold it, or with `uneven` in any cells."""
    least = max(need.unit_kib, MIN_CELL_KIB)
    nodes = [n for n in need.nodes if cores[n] >= 1 and kib[n] >= least + need.own_kib]
    if len(nodes) > 2:
        nodes.sort(key=lambda n: -min(cores[n] / (need.cores or 1e-9), kib[n] / need.kib))
    most = min(need.most_nodes, len(nodes), (need.kib - need.own_kib) // least)
    for count in range(2, (most if need.load else min(most, int(need.cores))) + 1):
        chosen, own, unit = nodes[:count], ceil_div(need.own_kib, count), need.unit_kib
        units = (need.kib - need.own_kib) // unit
        sizes = _divide(units, [(kib[n] - own) // unit for n in chosen], uneven)
        shares: Sequence[float] | None = [need.cores / count] * count
        if not need.load:
            shares = _divide(int(need.cores), [int(cores[n]) for n in chosen], uneven)
        if sizes and shares:
            parts = zip(chosen, shares, sizes, strict=True)
            return [(node, share, size * unit + own) for node, share, size in parts]
    return None


def _divide(amount: int, rooms: list[int], uneven: bool) -> list[int] | None:
    """Parts that are as equal as the rooms allow. Without `uneven`, they differ by 1 at most."""
    if sum(rooms) < amount or (not uneven and min(rooms) < amount // len(rooms)):
        return None
    parts, left = [0] * len(rooms), len(rooms)
    for i in sorted(range(left), key=rooms.__getitem__):
        parts[i] = min(rooms[i], amount // left)
        amount -= parts[i]
        left -= 1
    return parts
