"""What is still free on the host while a plan is being made."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from vmplace.arithmetic import grouped, split
from vmplace.capacity.bins import MemoryBins
from vmplace.capacity.memory import MemoryClaims, MemoryUse, likely_use
from vmplace.capacity.reserve import HostReserve
from vmplace.host.model import Core, CoreKind, Host, Node, Pool, cpus_of
from vmplace.idset import EMPTY, IdSet
from vmplace.model.constraints import Group

UNKNOWN_KIB = 2**50  # stands for a node's size where the host's description does not give it

Grade = tuple[CoreKind, int]  # cores of one kind and one number of threads can replace each other


def grade(core: Core) -> Grade:
    """What a VM's cores must have in common."""
    return core.kind, len(core.cpus)


class NodeAllocation(NamedTuple):
    """What a VM has on one node. A shared VM's parts have no cores."""

    node: int
    cores: tuple[Core, ...]
    memory_kib: int  # on the node's own memory or, if it has none, the nearest


class ExtraAllocation(NamedTuple):
    """Memory of a VM that is on a node without CPUs, or on another page size than the rest."""

    cell: int  # the guest cell that it belongs to
    node: int
    page_kib: int
    memory_kib: int


class Allocation(NamedTuple):
    """The cores, the pool and the memory that one VM holds.

    A dedicated VM has cores, a shared VM has a pool, and a mixed VM has both.
    """

    parts: tuple[NodeAllocation, ...]
    page_kib: int = 0  # 0: ordinary pages
    emulator_core: Core | None = None  # a core for the emulator alone
    pool_kind: CoreKind | None = None  # the kind of core that its floating vCPUs run on
    pool_nodes: tuple[int, ...] = ()  # and their nodes
    iothread_cores: tuple[Core, ...] = ()  # a core for each I/O thread, in the order of their ids
    pool_cores: tuple[Core, ...] = ()  # those of a mixed VM's pool that no later VM may own
    pool_load: float = 0  # what a mixed VM adds to the pool of each of its `pool_nodes`
    own_l3: IdSet = EMPTY  # the L3 groups that it has to itself
    idle_cores: tuple[Core, ...] = ()  # the cores that this leaves without a VM
    extras: tuple[ExtraAllocation, ...] = ()  # the memory that is not in `parts`

    @property
    def helper_cores(self) -> list[Core]:
        """The cores that it owns beside those of its vCPUs."""
        return [*filter(None, [self.emulator_core]), *self.iothread_cores]

    @property
    def cores(self) -> list[Core]:
        """The cores of its vCPUs, in vCPU order."""
        return [core for part in self.parts for core in part.cores]

    def with_pool(self, nodes: Iterable[int], held: Iterable[Core], load: float) -> "Allocation":
        """The allocation of a mixed VM that floats on these nodes, and is sure of some cores."""
        kind, cores = self.cores[0].kind, tuple(held)
        return self._replace(pool_kind=kind, pool_nodes=(*nodes,), pool_cores=cores, pool_load=load)

    def with_own_l3(self, groups: Collection[int], free: "FreeResources") -> "Allocation":
        """The allocation with these L3 groups to itself, and so with their other free cores."""
        spare = free.cores.difference(self.cores, self.helper_cores)
        idle = (c for group in sorted(groups) for c in free.host.l3_cores[group] if c in spare)
        return self._replace(own_l3=frozenset(groups), idle_cores=tuple(idle))

    @property
    def memory_kib(self) -> int:
        """The guest's memory, without its `extras`."""
        return sum(part.memory_kib for part in self.parts)

    @property
    def nodes(self) -> list[int]:
        """The nodes that its vCPUs run on."""
        return [p.node for p in self.parts if p.cores] or list(self.pool_nodes)


def _true_pools(node: Node) -> tuple[Pool, ...]:
    """A node's huge page pools, or none if its description gives them more than the node has."""
    return node.pools if node.memory_kib is None or node.pooled_kib <= node.memory_kib else ()


class FreeResources:
    """Free cores, and free memory by node and page size.

    A huge page pool may grow into ordinary memory, but never shrinks: its idle pages serve only
    VMs with that page size.
    """

    def __init__(self, host: Host, reserve: HostReserve, per_vm_kib: int) -> None:
        self.host = host
        self.reserve = reserve
        self.per_vm_kib = per_vm_kib
        self.cores = {
            c for c in host.cores if c.node is not None and reserve.cpus.isdisjoint(c.cpus)
        }
        self.floated: set[Core] = set()  # closed to dedicated VMs, but open to shared ones
        # Cores that a stopped domain holds, but on which an existing VM of the plan may stay.
        self.overlapped: frozenset[Core] = frozenset()
        self.dedicated_only: frozenset[Core] = frozenset()  # closed to shared VMs
        self.used_l3: set[int] = set()  # the L3 groups in which some VM has a thread
        self.l3_owners: dict[int, str] = {}  # the VM with `own_l3` that has each group
        self.load: dict[tuple[int, CoreKind], float] = defaultdict(float)  # of shared vCPUs
        self.homes: dict[
            str, Collection[Core]
        ] = {}  # for each VM, a core of each place that it is in
        self.used: Counter[tuple[int, int]] = Counter()  # KiB, by node and page size
        self.idle = {
            (node.id, pool.page_kib): pool.total * pool.page_kib
            for node in host.nodes
            for pool in _true_pools(node)
        }
        self.plain = {
            node.id: (UNKNOWN_KIB if node.memory_kib is None else node.memory_kib)
            - reserve.memory_kib[node.id]
            - sum(pool.total * pool.page_kib for pool in _true_pools(node))
            for node in host.nodes
        }
        self.memory_node = {node.id: host.memory_node(node.id) for node in host.nodes}
        self.spanning: MemoryClaims = Counter()  # claims on several nodes; not in the three above
        self._bins: MemoryBins | None = None  # of all nodes, until the next charge

    def copy(self) -> "FreeResources":
        """A copy that can be changed on its own."""
        other = copy.copy(self)
        for name in (
            "cores",
            "floated",
            "used_l3",
            "l3_owners",
            "load",
            "homes",
            "used",
            "idle",
            "plain",
        ):
            setattr(other, name, copy.copy(getattr(self, name)))
        return other

    def for_staying(self) -> "FreeResources":
        """What is free for an existing VM that stays where it is. Do not change the result."""
        if not self.overlapped:
            return self
        other = self.copy()
        other.cores |= self.overlapped
        return other

    def room(self, node: int, page_kib: int = 0) -> int:
        """The memory that a VM on this node could still have."""
        if self.spanning:
            return self.total_room([node], [page_kib])
        home = self.memory_node[node]
        return max(self.plain[home], 0) + max(self.idle.get((home, page_kib), 0), 0)

    def total_room(self, nodes: Iterable[int], pages: Iterable[int]) -> int:
        """The memory that VMs with any of these page sizes could still have on these nodes."""
        homes, sizes = {self.memory_node[node] for node in nodes}, set(pages)
        if self.spanning:
            self._bins = self._bins or self.memory_bins(self.host.node, self.page_sizes)
            return self._bins.room(homes, sizes)
        idle = (self.idle.get((node, size), 0) for node in homes for size in sizes)
        return sum(max(self.plain[n], 0) for n in homes) + sum(max(kib, 0) for kib in idle)

    def roomiest(self, pages: Sequence[int]) -> int:
        """The page size with the most room. Of equals, the last."""
        return max(reversed(pages), key=lambda page: self.total_room(self.host.node, [page]))

    def charge(self, node: int, page_kib: int, kib: int) -> None:
        """Count memory as used, or with a negative amount as free again."""
        key = self.memory_node[node], page_kib
        before = self.idle.get(key, 0)
        self.idle[key] = before - kib
        self.plain[key[0]] += min(before - kib, 0) - min(before, 0)
        self.used[key] += kib
        self._bins = None

    def claim(self, claims: MemoryClaims) -> None:
        """Count a domain's memory as used."""
        for (nodes, page_kib), kib in claims.items():
            if len(nodes) == 1:
                self.charge(min(nodes), page_kib, kib)
            else:
                self.spanning = self.spanning + Counter({(nodes, page_kib): kib})
                self._bins = None

    @property
    def page_sizes(self) -> set[int]:
        """The sizes of the huge page pools."""
        return {page_kib for _, page_kib in self.idle if page_kib}

    def memory_bins(self, nodes: Iterable[int], pages: Iterable[int]) -> MemoryBins:
        """The free memory of these nodes and page sizes, as a flow of its own to draw from."""
        homes = {self.memory_node[node] for node in nodes}
        homes.update(*(within for within, _ in self.spanning))
        sizes = sorted({*pages, *(page_kib for _, page_kib in self.spanning)} - {0})
        bins = {(home, 0): max(self.plain[home], 0) for home in sorted(homes)}
        pools = ((home, page_kib) for home in sorted(homes) for page_kib in sizes)
        bins |= {pool: kib for pool in pools if (kib := self.idle.get(pool, 0)) > 0}
        return MemoryBins(bins, self.spanning)

    def spanning_use(self) -> MemoryUse:
        """Nodes for the claims that span several: by the nodes' sizes, or else as room allows."""
        even = likely_use(self.host, self.spanning)
        by_node: Counter[int] = Counter()
        for (node, _), kib in even.items():
            by_node[node] += kib
        in_pools = any(self.idle.get(key, 0) > 0 for key in even if key[1])
        if not in_pools and all(kib <= self.plain[node] for node, kib in by_node.items()):
            return even
        drawn = self.memory_bins((), ()).spanning_use()
        return drawn if drawn.total() == even.total() else even

    def fix_spanning(self) -> None:
        """Count each claim on several nodes where it likely is, so that the nodes add up."""
        for (node, page_kib), kib in self.spanning_use().items():
            self.charge(node, page_kib, kib)
        self.spanning = Counter()

    def release_idle_pools(self) -> None:
        """Count the idle huge pages as ordinary memory, but for those that a claim may need."""
        claimed = {(node, page_kib) for nodes, page_kib in self.spanning for node in nodes}
        for key, kib in self.idle.items():
            if kib > 0 and key not in claimed:
                self.plain[key[0]] += kib
                self.idle[key] = 0
        self._bins = None

    def needs(self, allocation: Allocation) -> Iterator[tuple[int, int, int]]:
        """(node, page size, KiB) for the guest's memory, and for QEMU's on each of its nodes."""
        for part in allocation.parts:
            yield part.node, allocation.page_kib, part.memory_kib
        for extra in allocation.extras:
            yield extra.node, extra.page_kib, extra.memory_kib
        nodes = allocation.nodes
        for node, kib in zip(nodes, split(self.per_vm_kib, [1] * len(nodes)), strict=True):
            yield node, 0, kib

    def holds(self, allocation: Allocation) -> bool:
        """Whether there is memory for the allocation."""
        if allocation.extras:
            left = self.after(allocation.extras)
            return left is not None and left.holds(allocation._replace(extras=()))
        wanted: Counter[int] = Counter()
        for node, _, kib in self.needs(allocation):
            wanted[self.memory_node[node]] += kib
        return self.has_memory(wanted, allocation.page_kib)

    def after(self, extras: Iterable[ExtraAllocation]) -> "FreeResources | None":
        """A copy in which this memory is used, or None if there is no room for it."""
        left = self.copy()
        for _, node, page_kib, kib in extras:
            if kib > left.room(node, page_kib):
                return None
            left.charge(node, page_kib, kib)
        return left

    def has_memory(self, wanted: Mapping[int, int], page_kib: int) -> bool:
        """Whether these nodes have this many KiB each, all at once."""
        fits = all(kib <= self.room(node, page_kib) for node, kib in wanted.items())
        if not (fits and self.spanning):
            return fits
        bins = self.memory_bins(wanted, [page_kib])
        return all(bins.flow.take(kib, bins.of([n], page_kib)) for n, kib in wanted.items())

    def charge_allocation(self, allocation: Allocation, sign: int = 1) -> None:
        """Count an allocation's memory as used, or with sign -1 as free again."""
        for node, page_kib, kib in self.needs(allocation):
            self.charge(node, page_kib, sign * kib)

    def take(self, name: str, allocation: Allocation) -> None:
        """Count the cores and memory of a dedicated VM as used."""
        self.charge_allocation(allocation)
        self.cores -= (owned := {*allocation.cores, *allocation.helper_cores})
        self.floated -= self.overlapped & owned
        self.overlapped -= owned
        self.note_home(name, allocation.cores)
        self.used_l3.update(core.l3_group for core in owned)
        self.leave_to_pools(allocation.pool_cores)
        for node in allocation.pool_nodes if allocation.cores else ():
            self.load[node, allocation.cores[0].kind] += allocation.pool_load
        self.close_l3(name, allocation.own_l3)

    def close_l3(self, owner: str, groups: Iterable[int]) -> None:
        """Close these L3 groups to every VM but their owner."""
        for group in groups:
            self.l3_owners[group] = owner
            self.used_l3.add(group)
            self.cores.difference_update(self.host.l3_cores[group])
            self.floated.difference_update(self.host.l3_cores[group])
            self.overlapped = self.overlapped.difference(self.host.l3_cores[group])

    def whole_l3_groups(self) -> set[int]:
        """The L3 groups whose cores are all free."""
        return {l3 for l3, cores in self.host.l3_cores.items() if self.cores.issuperset(cores)}

    def closed_l3_cpus(self, name: str) -> IdSet:
        """The CPUs of the L3 groups that other VMs than this one have to themselves."""
        groups = (group for group, owner in self.l3_owners.items() if owner != name)
        return cpus_of(core for group in groups for core in self.host.l3_cores[group])

    def leave_to_pools(self, cores: Iterable[Core]) -> None:
        """Close those of these cores that are free to dedicated VMs, but not to shared ones."""
        free = self.cores.intersection(cores)
        self.cores -= free
        self.floated |= free
        self.used_l3.update(core.l3_group for core in free)

    def note_home(self, name: str, cores: Iterable[Core]) -> None:
        """Note where a VM runs, for the rules that keep VMs apart or together."""
        self.homes[name] = tuple({(c.socket, c.node, c.l3): c for c in cores}.values())

    def use_of(self, group: Group, without: str = "") -> Counter[int]:
        """How many VMs of a group, other than `without`, are known to be in each of its units."""
        homes = (self.homes.get(name, ()) for name in group.vms if name != without)
        return Counter(unit for cores in homes for unit in group.units(cores))

    def admits(self, groups: Iterable[Group], name: str, cores: Collection[Core]) -> bool:
        """Whether its groups let a VM run on these cores, given the VMs whose homes are noted."""
        return self.admission(groups, name)(cores)

    def admission(self, groups: Iterable[Group], name: str) -> Callable[[Collection[Core]], bool]:
        """`admits` as a function of the cores. It holds until another home is noted."""
        own = [(group, self.use_of(group, without=name)) for group in groups if name in group.vms]
        return lambda cores: not any(g.forbids(g.units(cores), others) for g, others in own)

    def add_load(self, cores: Collection[Core], load: float) -> None:
        """Count the vCPUs of a VM that floats on these cores."""
        for (node, kind), count in Counter((core.node, core.kind) for core in cores).items():
            if node is not None:
                self.load[node, kind] += load * count / len(cores)

    def bins(self, for_pools: bool = False) -> list[list[Core]]:
        """The free cores, in lists that differ in nothing that placement cares about.

        With `for_pools`, isolated cores have lists of their own, as no pool can have them.
        """
        isolated = self.host.isolated

        def likeness(core: Core) -> object:
            quiet = for_pools and len(isolated.intersection(core.cpus))
            return core.node, core.socket, core.l3, grade(core), quiet

        free = (core for core in self.host.cores if core in self.cores)
        found = grouped(free, likeness)
        return sorted(
            found.values(), key=lambda cores: all(isolated.isdisjoint(c.cpus) for c in cores)
        )
