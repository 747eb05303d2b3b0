"""A request checked against the host, with the nodes, devices and page sizes that it implies."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from math import gcd
from operator import attrgetter

from vmplace.arithmetic import grouped
from vmplace.capacity.cpus import Confinement
from vmplace.capacity.free import FreeResources
from vmplace.capacity.taken import check_page_size
from vmplace.errors import InvalidSpecError, NotOnHostError, UnsupportedError
from vmplace.frozen import frozen
from vmplace.host.abilities import default_machine
from vmplace.host.model import Core, Host, Hypervisor
from vmplace.host.pci import Weight
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.limits import MAX_VCPUS
from vmplace.model.placement import Cell, Placement
from vmplace.model.plan import Score
from vmplace.model.request import NO_HUGE_PAGES, CpuPolicy, Existing, VmRequest
from vmplace.phrases import count_of
from vmplace.planner.request import demands
from vmplace.planner.request.affinity import (
    Affinity,
    affinity_to,
    controller_affinities,
    device_affinities,
)
from vmplace.planner.request.demands import Extra
from vmplace.planner.request.style import with_style
from vmplace.units import MIB, format_exact, format_size

XEN_VCPUS = 128  # the most in an HVM guest
WINDOWS_VCPUS = 128  # the most that Windows Pro uses
MIN_CELL_KIB = 256 * MIB  # the smallest guest cell that the planner makes if it has the choice


class PageChoice(Enum):
    """What decides a VM's page size."""

    SPEC = auto()  # its entry gives a size, or asks for no huge pages
    DOMAIN = auto()  # it is an existing domain, and keeps the pages that it has
    PLANNER = auto()  # the placement rules


@frozen
class ResolvedVm:
    """One VM to place, or an entry that stands for several.

    A size that the spec leaves out is *auto-sized*: it reads as 0 until the planner chooses it.
    """

    request: VmRequest
    entry: str  # the name of the spec's entry that it comes from
    policy: CpuPolicy
    pages: tuple[int, ...]  # the page sizes that it may have, best first, or NO_HUGE_PAGES
    cpu_nodes: IdSet = EMPTY  # empty: any
    memory_nodes: IdSet = EMPTY  # empty: those of its vCPUs
    affinities: tuple[Affinity, ...] = ()
    unit: int | None = None  # the socket, node or L3 group that `request.per` confines it to
    most_vcpus: int = MAX_VCPUS  # the limit on an automatic size
    proportional_memory: bool = False  # its entry gives vcpus, and leaves memory out
    iothread_nodes: tuple[int | None, ...] = ()  # the best node for each of its `iothread_cores`
    guest_threads: int = 0  # the vCPUs that a core runs at once, where that is more than its CPUs
    extras: tuple[Extra, ...] = ()  # its memory that the search does not place
    far_nodes: IdSet = EMPTY  # the nodes that may hold its far memory
    # For a VM that exists and has headroom; `request.headroom` explains these.
    existing: Existing | None = None  # as its entry gave it, with the spare vCPUs
    frame: Placement | None = None
    grows: bool = False  # it gets more vCPUs or memory within its frame

    @property
    def name(self) -> str:
        """The VM's name."""
        return self.request.name

    @property
    def vcpus(self) -> int:
        """The number of its vCPUs."""
        return self.request.vcpus or 0

    @property
    def memory_kib(self) -> int:
        """The memory that its request gives. `far_memory` comes on top of this."""
        return self.request.memory_kib or 0

    @property
    def near_kib(self) -> int:
        """Its memory without what is far."""
        if self.extras and self.fixed_cells:
            return sum(cell.memory_kib for cell in self.fixed_cells)
        return self.memory_kib

    @property
    def local_kib(self) -> int:
        """The memory that it needs on the nodes of its vCPUs. 0 if that is auto-sized."""
        return 0 if self.memory_nodes else self.near_kib

    @property
    def least_local_kib(self) -> int:
        """Likewise, but for auto-sized memory the size of a small cell."""
        return self.local_kib if self.memory_kib or self.memory_nodes else MIN_CELL_KIB

    @property
    def present(self) -> Placement | None:
        """Where it is now, as far as `memory_kib` sizes it: without a cell of `far_memory`."""
        at = self.request.current
        sized_apart = self.request.far_memory_kib or not (self.adopted or self.fixed_cells)
        return at.without_far_cells() if at and sized_apart else at

    @property
    def proportional_vcpus(self) -> bool:
        """Whether its entry gives memory and leaves vcpus out. `largest_l3` takes a whole group."""
        request = self.request
        return bool(self.memory_kib) and not (
            self.vcpus or "vcpus" in request.max_sizes or request.constraints.largest_l3
        )

    @property
    def dedicated(self) -> bool:
        """Whether it owns cores."""
        return self.policy in ("dedicated", "one-per-core")

    @property
    def pool_vcpus(self) -> int:
        """The number of its vCPUs that float."""
        return len(self.request.shared_vcpus) if self.dedicated else self.vcpus

    @property
    def own_l3(self) -> bool:
        """Whether no other VM may run in its L3 groups."""
        return self.request.constraints.own_l3

    @cached_property
    def shares_a_pool(self) -> bool:
        """Whether it floats in its nodes' pools. With `own_l3`, it floats in its groups instead."""
        return not self.dedicated or bool(self.request.shared_vcpus and not self.own_l3)

    @property
    def load(self) -> float:
        """What its floating vCPUs add to a CPU pool."""
        return self.pool_vcpus * self.request.weight

    @property
    def adopted(self) -> Placement | None:
        """Where it is now, if the spec names it as a `domain` to place anew."""
        return self.request.current if self.request.domain else None

    @property
    def page_choice(self) -> PageChoice:
        """What decides its page size."""
        if self.request.page_kib is not None:
            return PageChoice.SPEC
        return PageChoice.DOMAIN if self.adopted else PageChoice.PLANNER

    @cached_property
    def emulator_cores(self) -> int:
        """1 if its emulator gets a core of its own, as it does by default for real time; else 0."""
        default = "core" if self.request.realtime else None
        return int((self.request.emulator or default) == "core")

    @property
    def iothread_cores(self) -> int:
        """The cores that its I/O threads have to themselves, one each."""
        return self.request.iothreads if self.request.dedicated_iothreads else 0

    @cached_property
    def helper_cores(self) -> int:
        """The cores that it owns beside those of its vCPUs: for its emulator and I/O threads."""
        return self.emulator_cores + self.iothread_cores

    @property
    def helpers(self) -> list[str]:
        """Who gets the `helper_cores`, for messages."""
        threads = [count_of(self.iothread_cores, "I/O thread")] if self.iothread_cores else []
        return ["its emulator"] * self.emulator_cores + threads

    @cached_property
    def fixed_cells(self) -> tuple[Cell, ...]:
        """Its guest cells, if they must stay as they are, each without its far memory."""
        current = self.request.current
        if current is None or not self.request.existing.fixed_cells:
            return ()
        cells = list(current.cells)
        for number, kib, _, _ in (extra for extra in self.extras if extra.far):
            cells[number] = replace(cells[number], memory_kib=cells[number].memory_kib - kib)
        return tuple(cells)

    @cached_property
    def confinement(self) -> Confinement:
        """The cores that it may run on."""
        kind = self.request.constraints.core_kind
        units = EMPTY if self.unit is None else frozenset([self.unit])
        return Confinement(kind, self.cpu_nodes, self.request.per or "", units)

    @property
    def likeness(self) -> object:
        """A value that is equal for VMs that ask for the same, and so could swap places."""
        request, asked = self.request, self.request.constraints
        size = (
            self.vcpus,
            request.max_vcpus,
            self.memory_kib,
            self.policy,
            self.pages,
            self.helper_cores,
        )
        where = self.confinement, self.memory_nodes, self.affinities, self.iothread_nodes
        style = request.shared_vcpus, request.shared_vcpus and request.weight, self.own_l3
        return size, where, style, request.realtime, asked.largest_l3, asked.max_nodes

    def usable_cores(self, free: FreeResources) -> list[Core]:
        """The free cores that it may run on, in the host's order. Shared VMs may join a pool."""
        cores = free.cores if self.dedicated else free.cores | free.floated
        if self.own_l3:
            cores = {core for core in cores if core.l3_group not in free.used_l3}
        allows = self.confinement.allows
        return [c for c in free.host.cores if c in cores and c.node is not None and allows(c)]

    def may_span(self, nodes: int) -> bool:
        """Whether it may be on this many nodes."""
        return nodes <= (self.request.constraints.max_nodes or nodes)

    @property
    def least_nodes(self) -> int:
        """The nodes that it must be on. The cells of a guest that grows cannot leave theirs."""
        now = self.request.current if self.grows else None
        return len(now.memory_nodes) if now and now.memory_nodes == self.cpu_nodes else 1

    def device_steps(
        self, nodes: Collection[int], sockets: Collection[int], fewest: Score | None = None
    ) -> int | None:
        """The weighted steps to its affinities; None if it is off the socket of all required ones.

        A VM that spans more than the `fewest` nodes or sockets, so as to touch a device's, counts
        as no nearer than if it were elsewhere.
        """
        least = 0
        if fewest is not None:
            least = 2 if len(sockets) > fewest.sockets else int(len(nodes) > fewest.nodes)
        steps = [(a, max(least, a.steps_from(nodes, sockets))) for a in self.affinities]
        nearest = min((step for affinity, step in steps if affinity.required), default=0)
        return None if nearest == 2 else sum(affinity.weight * step for affinity, step in steps)

    def with_devices(self, host: Host, addresses: Sequence[str]) -> "ResolvedVm":
        """The same VM with these as the devices that are chosen for it."""
        old = self.request
        named = (address for address in old.devices.hostdevs if address not in old.devices.chosen)
        request = old.changed(hostdevs=(*named, *addresses), chosen=tuple(addresses))
        others = (a for a in self.affinities if a.name not in old.named_devices)
        return replace(
            self, request=request, affinities=(*device_affinities(request, host), *others)
        )

    def within(self, nodes: int | None) -> "ResolvedVm":
        """The same VM on at most this many nodes, or with None on any number."""
        return replace(self, request=self.request.changed(max_nodes=nodes))

    def resized(self, vcpus: int = 0, memory_kib: int = 0) -> "ResolvedVm":
        """The same VM with another number of vCPUs, or size of memory."""
        old = self.request
        request = replace(old, vcpus=vcpus or old.vcpus, memory_kib=memory_kib or old.memory_kib)
        divided = 0 if self.fixed_cells else memory_kib  # fixed cells keep their pages
        pages = tuple(page for page in self.pages if not page or divided % page == 0)
        return replace(self, request=request, pages=pages or (NO_HUGE_PAGES,))


class CoreIndex:
    """Finds which of some cores a VM may use, without testing all for each VM of a `per` entry."""

    def __init__(self, cores: Sequence[Core]) -> None:
        self.cores = cores
        self._by_unit: dict[str, dict[int | None, list[Core]]] = {}

    def allowed(self, vm: ResolvedVm) -> list[Core]:
        """The cores that the VM may run on, in their order."""
        cores, level = self.cores, vm.request.per
        if level and vm.unit is not None:
            if level not in self._by_unit:
                self._by_unit[level] = grouped(cores, attrgetter(level))
            cores = self._by_unit[level].get(vm.unit, [])
        return list(filter(vm.confinement.allows, cores))


def node_of(core: Core) -> int:
    """The node of a core that VMs may use. One that firmware puts in no node is never free."""
    assert core.node is not None
    return core.node


def natural(name: str) -> tuple[list[tuple[str, int]], str]:
    """A sort key that puts vm2 before vm10."""
    pairs = re.findall(r"([^0-9]*)([0-9]{0,18})", name)
    return [(text, int(digits or -1)) for text, digits in pairs], name


def resolve(
    request: VmRequest, host: Host, hypervisor: Hypervisor, policy: CpuPolicy
) -> ResolvedVm:
    """Check a request against the host, and look up what it names."""
    if request.memory_kib and not request.domain:
        request = replace(request, memory_kib=request.memory_kib + -request.memory_kib % MIB)
    request = with_style(request, host, policy)
    if request.per == "l3" and not host.l3_kib:
        request = replace(request, per="node")
    if hypervisor == "xen":
        request = _for_xen(request)
    if (request.max_vcpus or request.max_memory_kib) and host.arch != "x86_64":
        raise UnsupportedError(
            f'"{request.name}" has max_vcpus or max_memory, which vmplace supports only on x86-64',
            "leave those out, and resize it with a restart",
        ).about(request.name)
    request = demands.with_far_demands(request, host)
    kind = request.constraints.core_kind
    if kind and all(core.kind != kind for core in host.cores):
        raise NotOnHostError(
            f'"{request.name}" asks for {kind} cores; {host.name} has none',
            "leave the kind of core out",
        ).about(request.name)
    far_nodes = demands.far_nodes_for(request, host)
    cpu_nodes, memory_nodes = _nodes(request, host, far_nodes)
    affinities = device_affinities(request, host)
    if memory_nodes and not cpu_nodes and request.memory_mode != "interleave":
        node = min(memory_nodes)
        affinities += (affinity_to(host, f"the memory of node {node}", node, Weight.MOST),)
    controllers = controller_affinities(request, host)
    # A disk's controller draws the whole VM only where nothing else does.
    affinities = affinities or tuple({c.node: c for c in reversed(controllers) if c}.values())
    machine_limit = min(host.max_vcpus.get(default_machine(host.arch), MAX_VCPUS), MAX_VCPUS)
    most = XEN_VCPUS if hypervisor == "xen" else machine_limit
    most = min(most, WINDOWS_VCPUS) if request.os == "windows" else most
    vm = ResolvedVm(request, request.name, policy, (), cpu_nodes, memory_nodes, affinities)
    nodes = tuple(controller.node if controller else None for controller in controllers)
    pages = _pages(vm, host, hypervisor)
    extras = demands.extras_of(request, host, pages[0])
    for size in {extra.page_kib for extra in extras} - {NO_HUGE_PAGES}:
        check_page_size(host, request.name, size)
    return replace(
        vm,
        pages=pages,
        extras=extras,
        far_nodes=far_nodes,
        most_vcpus=most,
        proportional_memory=bool(request.vcpus and not (request.memory_kib or request.max_sizes)),
        iothread_nodes=nodes,
        guest_threads=host.guest_threads(0),
    )


def _for_xen(request: VmRequest) -> VmRequest:
    asked = {
        f"more than {XEN_VCPUS} vCPUs": not request.domain and (request.vcpus or 0) > XEN_VCPUS,
        "huge pages": request.page_kib,
        "far_memory": request.far_memory_kib,
        "max_vcpus or max_memory": request.max_vcpus or request.max_memory_kib,
        "I/O threads": request.iothreads,
        "real-time scheduling": request.realtime,
        "placement by numad": request.cpus == "auto",
        "interleaved memory": request.memory_mode == "interleave",
    }
    for what, value in asked.items():
        if value:
            raise UnsupportedError(
                f'"{request.name}" asks for {what}, which libvirt cannot set under Xen',
                "leave that out, or plan for --hypervisor kvm",
            ).about(request.name)
    return replace(request, emulator="host")


def _nodes(request: VmRequest, host: Host, far_nodes: IdSet) -> tuple[IdSet, IdSet]:
    """The nodes for its vCPUs, and those for its memory if that does not follow them."""
    asked = request.constraints.nodes
    if absent := asked - host.node.keys():
        raise NotOnHostError(
            f'"{request.name}" names node {format_ids(absent)}, which {host.name} does not have',
            f"its nodes are {format_ids(host.node)}",
        ).about(request.name)
    asked = asked - far_nodes or demands.whole_far_nodes(request, host)
    with_cpus = frozenset(node for node in asked if node in host.node_cores)
    if request.memory_mode == "interleave":
        nodes = asked or host.node_cores
        return with_cpus, frozenset(host.memory_node(node) for node in nodes)
    return with_cpus, frozenset(host.memory_node(node) for node in asked - with_cpus)


def _pages(vm: ResolvedVm, host: Host, hypervisor: Hypervisor) -> tuple[int, ...]:
    request, size = vm.request, vm.request.page_kib
    if vm.adopted and vm.page_choice is PageChoice.DOMAIN:
        return (demands.main_page(vm.adopted, request.existing.far_demands, host),)
    if size is None:
        usual = host.usual_page_kib if vm.dedicated and hypervisor != "xen" else ()
        whole = gcd(vm.memory_kib, request.max_memory_kib)
        return tuple(kib for kib in usual if whole % kib == 0) or (NO_HUGE_PAGES,)
    if size != NO_HUGE_PAGES:
        check_page_size(host, request.name, size)
        on_these = (d.memory_kib for d in demands.planned_demands(request) if d.page_kib == size)
        if (kib := sum(on_these) or vm.memory_kib) % size:
            raise InvalidSpecError(
                f'"{request.name}" has {format_size(kib)}, which is not a whole '
                f"number of {format_exact(size)} pages",
                f"give it {format_exact(kib + -kib % size)}, or smaller pages",
            ).about(request.name)
    return (size,)
