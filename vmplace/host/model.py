"""The immutable description of a host. Ids are the kernel's own: sparse and in any order."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from itertools import combinations, repeat
from typing import Literal

from vmplace.arithmetic import grouped
from vmplace.frozen import frozen
from vmplace.host.pci import Device, PciTree
from vmplace.idset import EMPTY, IdSet
from vmplace.notice import Notice
from vmplace.units import GIB, MIB

CoreKind = Literal["fast", "slow"]
Hypervisor = Literal["kvm", "qemu", "xen"]

_LOCAL, _REMOTE = 10, 20  # the kernel's distances where firmware gives none
_POWER8_THREADS = 8
SecurityDriver = Literal["apparmor", "selinux", "none"]
OnShutdown = Literal["suspend", "shutdown", "nothing"]


@frozen
class Core:
    """A physical core with its online threads, in ascending order."""

    cpus: tuple[int, ...]
    socket: int
    node: int | None  # None where firmware puts the core in no node
    l3: int | None = None  # a key of Host.l3_kib; None where caches are unknown or absent
    kind: CoreKind = "fast"  # every core of a uniform host is "fast"

    @property
    def l3_group(self) -> int:
        """Its L3 group. Where caches are unknown, each socket is one, with an id below 0."""
        return -2 - self.socket if self.l3 is None else self.l3

    def __hash__(self) -> int:
        return hash(self.cpus)  # unique on a host, and sets of cores are the planner's hot path


def cpus_of(cores: Iterable[Core]) -> IdSet:
    """All the threads of these cores."""
    return frozenset(cpu for core in cores for cpu in core.cpus)


@frozen
class Pool:
    """The huge pages of one size on one node."""

    page_kib: int
    total: int
    free: int | None = None  # None where the source does not say


@frozen
class Pages:
    """A number of huge pages of one size on one node."""

    node: int
    page_kib: int
    count: int


@frozen
class PoolShares:
    """Whose pages are in the pools that the unit from `vmplace host-config` set at this boot."""

    own: tuple[Pages, ...] = ()
    kept: tuple[Pages, ...] = ()  # for other programs


@frozen
class Fence:
    """The CPUs that the kernel now keeps for one running guest, and gives to nothing else."""

    domain: str
    cpus: IdSet
    # Everything else is "confined" to other CPUs. Real-time vCPUs also have "isolated" partitions.
    kind: Literal["confined", "isolated"] = "confined"
    invalid: str | None = None  # the kernel's words for a partition of it that does not hold
    closed: IdSet = EMPTY  # the CPUs of its partitions, on which no other guest can start


@frozen
class Node:
    """A NUMA node. It may have no CPUs, or no memory."""

    id: int
    memory_kib: int | None  # the total, huge pages included; None where the source does not say
    pools: tuple[Pool, ...] = ()
    distances: Mapping[int, int] = field(default_factory=dict)  # firmware's, by node; may be empty
    latency_ns: Mapping[int, float] = field(default_factory=dict)  # measured, to each node's memory

    @property
    def pooled_kib(self) -> int:
        """The memory in all its pools of huge pages."""
        return sum(pool.total * pool.page_kib for pool in self.pools)


@frozen
class Tsc:
    """The invariant time stamp counter of an x86 host."""

    frequency_hz: int
    scaling: bool | None = None  # guests can have another frequency; None where that is unknown


@frozen
class XenCpupool:
    """A Xen cpupool: CPUs with a scheduler of their own. A CPU, like a guest, is in at most one."""

    name: str
    cpus: IdSet
    domains: tuple[str, ...] = ()  # the guests that run in it
    # Which guests the hook from `vmplace host-config` moves into it as they start.
    takes: tuple[str, ...] = ()  # these, by name
    takes_by_pins: bool = False  # and any whose pins are exactly its CPUs

    @property
    def hooked(self) -> bool:
        """Whether it is one of vmplace's own, with the hook that lets guests start in it."""
        return bool(self.takes) or self.takes_by_pins


@frozen
class XenState:
    """What Xen had handed out when the host was read."""

    free_kib: Mapping[int, int]  # by node
    dma_zone_kib: Mapping[int, int] = field(default_factory=dict)  # counts as free, but goes last
    dom0_kib: int = 0
    dom0_balloons: bool = False  # it has taken the spare memory, and shrinks when a guest starts
    running: tuple[str, ...] = ()  # the guests whose memory was not free
    cpupools: tuple[XenCpupool, ...] = ()  # empty if unknown; libvirt builds guests in the first
    other_hook: bool = False  # a libxl hook of the operator's own handles cpupools


@frozen
class Host:
    """Everything about a machine that placement depends on."""

    name: str
    cores: tuple[Core, ...]  # ordered by first CPU
    nodes: tuple[Node, ...]  # ordered by id; never empty
    arch: str = "x86_64"  # as libvirt names it
    vendor: str = ""  # "AMD", "Intel", or as the source gives it
    model: str = ""
    l3_kib: Mapping[int, int | None] = field(default_factory=dict)  # size of each L3 group
    l3_ids: Mapping[int, int] = field(default_factory=dict)  # the kernel's id of each, if known
    l3_way_kib: int | None = None  # the step in which resctrl divides an L3 cache
    cpu_features: tuple[str, ...] = ()  # telling ones that libvirt lists on top of `model`
    huge_page_kib: tuple[int, ...] = ()  # supported sizes, ascending
    offline: IdSet = EMPTY
    isolated: IdSet = EMPTY  # taken out of load balancing; `isolcpus=managed_irq` alone is not
    devices: tuple[Device, ...] = ()
    cmdline: str | None = None  # the kernel's present command line
    kernel: str | None = None  # its release, such as 6.1.0-18-amd64
    hypervisor: Hypervisor | None = None  # the best that a connection offers
    libvirt_version: int | None = None  # as libvirt counts: 9000000 is 9.0.0
    unknown: tuple[Notice, ...] = ()  # what the source does not say, and what is assumed instead

    # What the hypervisor can do. None, or an empty mapping, where the source does not say.
    qemu_version: int | None = None  # counted as libvirt's is
    security_driver: SecurityDriver | None = None  # what libvirt confines guests with
    cgroup_version: int | None = None  # 1 or 2: the hierarchy that has the CPU controller
    max_vcpus: Mapping[str, int] = field(default_factory=dict)  # by machine type, such as q35
    mounted_page_kib: tuple[int, ...] | None = None  # the sizes that have a hugetlbfs mount
    libvirt_page_kib: tuple[int, ...] | None = None  # the sizes that libvirt knows a mount for
    on_shutdown: OnShutdown | None = None  # what libvirt-guests does with guests at a shutdown
    denies_realtime: bool = False  # the kernel is known to refuse FIFO to a guest's threads
    tsc: Tsc | None = None  # libvirt reports it only if it is invariant
    xen: XenState | None = None  # from a connection to Xen
    # The huge pages that the hook from `vmplace host-config --hook` makes for each guest's start.
    hooked: Mapping[str, tuple[Pages, ...]] = field(default_factory=dict)
    pool_shares: PoolShares | None = None
    fences: tuple[Fence, ...] | None = None  # one for each running guest that has a fence
    enforced: bool | None = None  # the units of `vmplace enforce` are installed
    runs_tuned: bool = False  # TuneD is known to start at boot

    @property
    def is_amd_design(self) -> bool:
        """Whether its CPUs describe their topology as AMD's do. Hygon's are built on those."""
        return self.vendor in ("AMD", "Hygon")

    @property
    def is_red_hat(self) -> bool:
        """Whether it runs Red Hat's kernel, whose software has more than its versions say."""
        return self._kernel_tag == "el"

    @property
    def uses_grubby(self) -> bool:
        """Whether it runs Red Hat's or Fedora's kernel, whose arguments grubby manages."""
        return self._kernel_tag is not None

    @property
    def _kernel_tag(self) -> str | None:
        found = re.search(r"\.(el|fc)[0-9]", self.kernel or "")
        return found[1] if found else None

    @cached_property
    def cache_ids(self) -> Mapping[int, int]:
        """The kernel's id of each L3 group. Empty if those are unknown.

        x86 takes the ids of both caches and sockets from the APIC id, so a cache that spans a whole
        socket has that socket's id.
        """
        pairs = {(core.l3, core.socket) for core in self.cores if core.l3 is not None}
        per_socket = self.arch == "x86_64" and len(pairs) == len(self.sockets) == len(self.l3_kib)
        return self.l3_ids or (dict(pairs) if per_socket else {})

    @cached_property
    def core_of(self) -> Mapping[int, Core]:
        """The core of each online CPU."""
        return {cpu: core for core in self.cores for cpu in core.cpus}

    @cached_property
    def cpus(self) -> IdSet:
        """The online CPUs."""
        return frozenset(self.core_of)

    @cached_property
    def node(self) -> Mapping[int, Node]:
        """The nodes, by id."""
        return {node.id: node for node in self.nodes}

    @cached_property
    def node_cores(self) -> Mapping[int, tuple[Core, ...]]:
        """The cores of each node that has any, in order of node id."""
        found = grouped(self.cores, lambda core: core.node)
        return {node.id: tuple(found[node.id]) for node in self.nodes if node.id in found}

    @cached_property
    def memory_nodes(self) -> IdSet:
        """The nodes that have memory, or may have."""
        return frozenset(node.id for node in self.nodes if node.memory_kib != 0)

    @cached_property
    def far_nodes(self) -> IdSet:
        """The nodes with memory and no CPUs, such as CXL or HBM, that are no CPU's main memory."""
        return self.memory_nodes.difference(self.node_cores, map(self.memory_node, self.node_cores))

    @cached_property
    def knows_memory(self) -> bool:
        """Whether the size of every node with cores is known."""
        return all(self.node[node].memory_kib is not None for node in self.node_cores)

    @cached_property
    def pool_pages(self) -> Mapping[tuple[int, int], int]:
        """The number of huge pages in each pool, by node and page size."""
        return {(node.id, pool.page_kib): pool.total for node in self.nodes for pool in node.pools}

    @cached_property
    def usual_page_kib(self) -> tuple[int, ...]:
        """The huge page sizes that a VM gets unasked, largest first.

        Firmware and the kernel break up a few aligned GiB of each node, so on small nodes the
        kernel grants hardly any pages of that size. A size that has a pool is known to work.
        """
        pooled = {pool.page_kib for node in self.nodes for pool in node.pools if pool.total}
        smallest = min(filter(None, (self.node[n].memory_kib for n in self.node_cores)), default=0)
        most = min(GIB, smallest // 7 or GIB)  # an 8 GiB node reports a little less than that
        sizes = (kib for kib in reversed(self.huge_page_kib) if MIB <= kib <= GIB)
        return tuple(kib for kib in sizes if kib <= most or kib in pooled)

    @cached_property
    def sockets(self) -> tuple[int, ...]:
        """The socket ids, ascending."""
        return tuple(sorted({core.socket for core in self.cores}))

    @cached_property
    def hybrid(self) -> bool:
        """Whether it has slow cores."""
        return any(core.kind == "slow" for core in self.cores)

    @property
    def needs_one_kind(self) -> bool:
        """Whether a guest starts only if all its threads are on like cores, as under KVM on Arm."""
        return self.hybrid and self.arch == "aarch64" and self.hypervisor != "qemu"

    @cached_property
    def split_by_isolation(self) -> IdSet:
        """The isolated CPUs that have a sibling that is not isolated."""
        cores = (core for core in self.cores_of(self.isolated) if set(core.cpus) - self.isolated)
        return cpus_of(cores) & self.isolated

    @cached_property
    def most_threads(self) -> int:
        """The threads of its widest core."""
        return max(len(core.cpus) for core in self.cores)

    @cached_property
    def runs_guest_cores(self) -> bool:
        """Whether one online CPU runs all the threads of a guest core, as under KVM on POWER8.

        KVM there needs SMT off on the host, and wakes a core's offline threads for the guest.
        """
        later = re.search("POWER ?(9|1[0-9])", self.model, re.IGNORECASE)
        power8 = self.arch.startswith("ppc64") and not later
        return power8 and self.most_threads == 1 and self.hypervisor != "qemu"

    def guest_threads(self, core_threads: int) -> int:
        """The most vCPUs of one guest core that a host core with this many CPUs runs at once."""
        return _POWER8_THREADS if self.runs_guest_cores else core_threads

    @cached_property
    def l3_cores(self) -> Mapping[int, Sequence[Core]]:
        """The cores of each `Core.l3_group`."""
        return grouped(self.cores, lambda core: core.l3_group)

    def l3_groups_of(self, cpus: Iterable[int]) -> set[int]:
        """The L3 groups that hold any of these CPUs."""
        return {core.l3_group for core in self.cores_of(cpus)}

    @cached_property
    def l3_threads(self) -> Mapping[int | None, int]:
        """The number of online CPUs in each L3 group."""
        return Counter(core.l3 for core in self.core_of.values())

    @cached_property
    def _node_cpus(self) -> Mapping[int, IdSet]:
        return {node: cpus_of(cores) for node, cores in self.node_cores.items()}

    def node_cpus(self, node: int) -> IdSet:
        """The online CPUs of a node."""
        return self._node_cpus.get(node, EMPTY)

    def cpus_on(self, nodes: Iterable[int]) -> IdSet:
        """The online CPUs of several nodes."""
        return EMPTY.union(*map(self.node_cpus, nodes))

    def whole_cores(self, cpus: Iterable[int]) -> IdSet:
        """The online CPUs among these, with their siblings."""
        return cpus_of(self.cores_of(cpus))

    def cores_of(self, cpus: Iterable[int]) -> set[Core]:
        """The cores that hold any of these CPUs. CPUs that are not online are passed over."""
        return set(filter(None, map(self.core_of.get, cpus)))

    @cached_property
    def _node_of(self) -> Mapping[int, int | None]:
        return {cpu: core.node for cpu, core in self.core_of.items()}

    def nodes_of(self, cpus: Iterable[int]) -> IdSet:
        """The nodes that hold any of these CPUs."""
        return frozenset(node for node in set(map(self._node_of.get, cpus)) if node is not None)

    def distance(self, a: int, b: int) -> int:
        """Firmware's distance from node a to node b, or else the kernel's default."""
        return self.node[a].distances.get(b, _LOCAL if a == b else _REMOTE)

    @cached_property
    def _measured(self) -> bool:
        return all(self.memory_nodes <= self.node[n].latency_ns.keys() for n in self.node_cores)

    def remoteness(self, a: int, b: int) -> int:
        """How far node b's memory is from node a, on firmware's scale, where local is 10.

        Measured latencies are used when they cover the host, as they show what firmware hides.
        """
        latency = self.node[a].latency_ns
        if self._measured and b in latency:
            return round(10 * latency[b] / min(latency.values()))
        return self.distance(a, b)

    def remoteness_within(self, nodes: Collection[int]) -> int:
        """The sum of the remoteness from each of these nodes to each other one."""
        rows = self._remoteness_from
        for a in (a for a in nodes if a not in rows):
            rows[a] = {b: 0 if a == b else self.remoteness(a, b) for b in self.node}
        return sum(sum(map(rows[a].__getitem__, nodes)) for a in nodes)

    @cached_property
    def _remoteness_from(self) -> dict[int, dict[int, int]]:
        return {}  # filled on demand, as a host may have 1,024 nodes

    def remoteness_row(self, a: int, nodes: Sequence[int]) -> list[int]:
        """The `remoteness` of each of these nodes from node a, and quicker than one by one."""
        if self._measured:
            return [self.remoteness(a, b) for b in nodes]
        return list(map({a: _LOCAL, **self.node[a].distances}.get, nodes, repeat(_REMOTE)))

    def memory_node(self, node: int) -> int:
        """The node itself if it has memory, else the nearest that has, one with CPUs first."""
        if self.node[node].memory_kib != 0:
            return node
        return min(
            self.memory_nodes,
            key=lambda n: (n not in self.node_cores, self.remoteness(node, n), n),
            default=node,
        )

    def cpu_node(self, node: int) -> int:
        """The node itself if it has CPUs, else the nearest that has."""
        return min(self.node_cores, key=lambda n: (n != node, self.remoteness(n, node)))

    @cached_property
    def pci(self) -> PciTree:
        """How its devices are connected, and what kind each is."""
        return PciTree(self.devices)

    def device(self, name: str) -> Device | None:
        """The device with this PCI address or network interface name."""
        by_interface = (device for device in self.devices if name in device.interfaces)
        return self.pci.at.get(name) or next(by_interface, None)

    def paths_between(self, names: Iterable[str]) -> int:
        """How far devices are from each other: the `Path` between each pair of cards, summed."""
        cards = {device.slot: device for device in map(self.device, names) if device}
        return sum(self.pci.path(a, b) for a, b in combinations(cards.values(), 2))
