"""Single VMs, with their requests checked against the host."""

import re
from dataclasses import dataclass, replace

from vmplace.capacity.free import FreeResources
from vmplace.capacity.memory import page_size
from vmplace.capacity.taken import check_page_size
from vmplace.errors import InputError, suggest
from vmplace.host.abilities import default_machine
from vmplace.host.model import Core, Host, Hypervisor
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.limits import MAX_VCPUS
from vmplace.model.request import NO_HUGE_PAGES, CpuPolicy, VmRequest
from vmplace.units import GIB, MIB, format_exact, format_size

XEN_VCPUS = 128  # the most in an HVM guest
WINDOWS_VCPUS = 128  # the most that Windows Pro uses
MIN_CELL_KIB = 256 * MIB  # the smallest guest cell that the planner makes if it has the choice


@dataclass(frozen=True)
class Affinity:
    """Something on a known node that a VM should be near."""

    name: str
    node: int
    required: bool  # the VM may not leave its socket


@dataclass(frozen=True)
class ResolvedVm:
    """One VM to place. Its request has the VM's own name, and its sizes once they are known."""

    request: VmRequest
    entry: str  # the name of the request that it came from
    policy: CpuPolicy
    pages: tuple[int, ...]  # page sizes that it may have, best first; 0 is ordinary pages
    cpu_nodes: IdSet = EMPTY  # empty: any
    memory_nodes: IdSet = EMPTY  # empty: those of its vCPUs
    affinities: tuple[Affinity, ...] = ()
    unit: int | None = None  # the socket, node or L3 group that `request.per` confines it to
    most_vcpus: int = MAX_VCPUS  # for a size that is left open

    @property
    def name(self) -> str:
        """The VM's name."""
        return self.request.name

    @property
    def vcpus(self) -> int:
        """Its vCPUs, or 0 while that is open."""
        return self.request.vcpus or 0

    @property
    def memory_kib(self) -> int:
        """Its memory, or 0 while that is open."""
        return self.request.memory_kib or 0

    @property
    def dedicated(self) -> bool:
        """Whether it owns cores."""
        return self.policy in ("dedicated", "one-per-core")

    @property
    def emulator_cores(self) -> int:
        """The number of cores that it needs for its emulator alone."""
        default = "core" if self.request.realtime else None
        return int((self.request.emulator or default) == "core")

    def allows(self, core: Core) -> bool:
        """Whether it may run on this core."""
        request = self.request
        return (
            request.core_kind in (None, core.kind)
            and (not self.cpu_nodes or core.node in self.cpu_nodes)
            and (self.unit is None or getattr(core, request.per or "") == self.unit)
        )

    def usable_cores(self, free: FreeResources) -> list[Core]:
        """The free cores that it may run on, in the host's order. Shared VMs may join a pool."""
        cores = free.cores if self.dedicated else free.cores | free.floated
        return [core for core in free.host.cores if core in cores and self.allows(core)]

    def within(self, nodes: int | None) -> "ResolvedVm":
        """The same VM on at most this many nodes, or with None on any number."""
        return replace(self, request=replace(self.request, max_nodes=nodes))

    def resized(self, vcpus: int = 0, memory_kib: int = 0) -> "ResolvedVm":
        """The same VM with another number of vCPUs, or size of memory."""
        request = replace(
            self.request,
            vcpus=vcpus or self.request.vcpus,
            memory_kib=memory_kib or self.request.memory_kib,
        )
        pages = tuple(page for page in self.pages if not page or memory_kib % page == 0)
        return replace(self, request=request, pages=pages or (0,))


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
    if request.per == "l3" and not host.l3_kib:
        request = replace(request, per="node")
    if hypervisor == "xen":
        request = _for_xen(request)
    if request.core_kind and all(core.kind != request.core_kind for core in host.cores):
        raise InputError(
            f'"{request.name}" asks for {request.core_kind} cores; {host.name} has none',
            "leave the kind of core out",
        )
    cpu_nodes, memory_nodes = _nodes(request, host)
    affinities = _affinities(request, host)
    if memory_nodes and not cpu_nodes and request.memory_mode != "interleave":
        home = min(memory_nodes)
        nearest = min(host.node_cores, key=lambda node: host.remoteness(node, home))
        affinities += (Affinity(f"the memory of node {home}", nearest, required=False),)
    pages = _pages(request, host, hypervisor, policy)
    machine_limit = min(host.max_vcpus.get(default_machine(host.arch), MAX_VCPUS), MAX_VCPUS)
    most = XEN_VCPUS if hypervisor == "xen" else machine_limit
    most = min(most, WINDOWS_VCPUS) if request.os == "windows" else most
    return ResolvedVm(
        request, request.name, policy, pages, cpu_nodes, memory_nodes, affinities, None, most
    )


def _for_xen(request: VmRequest) -> VmRequest:
    asked = {
        f"more than {XEN_VCPUS} vCPUs": not request.domain and (request.vcpus or 0) > XEN_VCPUS,
        "huge pages": request.page_kib,
        "I/O threads": request.iothreads,
        "real-time scheduling": request.realtime,
        "placement by numad": request.cpus == "auto",
        "interleaved memory": request.memory_mode == "interleave",
    }
    for what, value in asked.items():
        if value:
            raise InputError(
                f'"{request.name}" asks for {what}, which libvirt cannot set under Xen',
                "leave that out, or plan for --hypervisor kvm",
            )
    return replace(request, emulator="host")


def _nodes(request: VmRequest, host: Host) -> tuple[IdSet, IdSet]:
    if absent := request.nodes - host.node.keys():
        raise InputError(
            f'"{request.name}" names node {format_ids(absent)}, which {host.name} does not have',
            f"its nodes are {format_ids(host.node)}",
        )
    with_cpus = frozenset(node for node in request.nodes if node in host.node_cores)
    if request.memory_mode == "interleave":
        nodes = request.nodes or host.node_cores
        return with_cpus, frozenset(host.memory_node(node) for node in nodes)
    return with_cpus, frozenset(host.memory_node(node) for node in request.nodes - with_cpus)


def _affinities(request: VmRequest, host: Host) -> tuple[Affinity, ...]:
    found = []
    for name in dict.fromkeys(request.near + request.hostdevs):
        device = host.device(name)
        if device is None and name in request.near and host.devices:
            known = [n for d in host.devices for n in (d.address, *d.interfaces)]
            raise InputError(
                f'"{request.name}" should be near {name}, which {host.name} does not have',
                suggest(name, known) if len(known) < 20 else "list the devices with: vmplace probe",
            )
        if device is not None and device.node is not None and device.node in host.node:
            home = device.node
            node = min(host.node_cores, key=lambda n: (n != home, host.remoteness(n, home)))
            found.append(Affinity(name, node, required=name in request.near))
    return tuple(found)


def _pages(
    request: VmRequest, host: Host, hypervisor: Hypervisor, policy: CpuPolicy
) -> tuple[int, ...]:
    size = request.page_kib
    if size is None and request.domain and request.current:
        sizes = {page_size(host, cell) for cell in request.current.cells}
        return (sizes.pop() if len(sizes) == 1 else 0,)
    if size is None:
        if hypervisor == "xen" or policy in ("shared", "auto"):
            return (0,)
        usual = [kib for kib in reversed(host.huge_page_kib) if MIB <= kib <= GIB]
        return tuple(kib for kib in usual if (request.memory_kib or 0) % kib == 0) or (0,)
    if size != NO_HUGE_PAGES:
        check_page_size(host, request.name, size)
        if request.memory_kib and request.memory_kib % size:
            raise InputError(
                f'"{request.name}" has {format_size(request.memory_kib)}, which is not a whole '
                f"number of {format_exact(size)} pages",
                f"give it {format_exact(request.memory_kib + -request.memory_kib % size)}, "
                "or smaller pages",
            )
    return (size,)
