"""What the rules look at: a host, its state, and the domains on it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from vmplace.audit.fenced import Fences
from vmplace.host.bootargs import default_page_kib
from vmplace.host.model import Core, CoreKind, Host
from vmplace.idset import IdSet
from vmplace.model.fleet import Fleet
from vmplace.model.state import ExistingDomain, HostState
from vmplace.runtime.process import Region, Thread
from vmplace.runtime.system import System


@dataclass(frozen=True)
class Footprint:
    """The parts of the host that some CPUs belong to."""

    cores: IdSet  # each by its first CPU
    nodes: IdSet
    sockets: IdSet
    l3_groups: IdSet
    kinds: frozenset[CoreKind]


@dataclass(frozen=True, eq=False)
class Scene:
    """A host's state, with what was seen of its kernel and of its guests' processes."""

    state: HostState
    system: System = field(default_factory=System)
    connected: bool = False  # every domain comes from a connection, in the state that it has there
    unreadable: Mapping[str, str] = field(default_factory=dict)  # the error, by domain or file
    # By domain, for each running guest whose process could be read. Its pages take root.
    threads: Mapping[str, tuple[Thread, ...]] = field(default_factory=dict)
    guest_ram: Mapping[str, tuple[Region, ...]] = field(default_factory=dict)
    fleet: Fleet | None = None  # with --fleet: all of its hosts, this one too
    applied: bool = False  # it shows the host as a fix would leave it

    @cached_property
    def host(self) -> Host:
        """The host."""
        return self.state.host

    @cached_property
    def vms(self) -> tuple[ExistingDomain, ...]:
        """The domains under audit."""
        return self.state.domains

    def with_vms(self, vms: Iterable[ExistingDomain]) -> "Scene":
        """The same scene with other domains."""
        return replace(self, state=replace(self.state, domains=tuple(vms)))

    @cached_property
    def footprint(self) -> Callable[[IdSet], Footprint]:
        """Where CPUs are. It remembers, as hundreds of VMs may float in one large pool."""
        core_of = self.host.core_of
        return cache(lambda cpus: _footprint([core_of[cpu] for cpu in cpus if cpu in core_of]))

    @cached_property
    def balanced(self) -> IdSet:
        """The CPUs that the kernel runs an unpinned thread on."""
        return self.host.cpus - self.host.isolated

    @cached_property
    def fences(self) -> Fences:
        """The CPUs that the kernel keeps for one domain alone."""
        return Fences(self.state, self.applied)

    @cached_property
    def full_nodes(self) -> IdSet:
        """The nodes that have both CPUs and memory. Nothing is remote unless there are two."""
        return self.host.memory_nodes.intersection(self.host.node_cores)

    @cached_property
    def default_page_kib(self) -> int:
        """The size that `<hugepages/>` gets."""
        return self.system.default_page_kib or default_page_kib(self.host)

    def as_defined(self) -> "Scene":
        """The scene with every guest as its stored definition has it."""
        return replace(self.with_vms(vm.as_defined() for vm in self.vms), connected=False)


def _footprint(cores: list[Core]) -> Footprint:
    return Footprint(
        cores=frozenset(core.cpus[0] for core in cores),
        nodes=frozenset(core.node for core in cores if core.node is not None),
        sockets=frozenset(core.socket for core in cores),
        l3_groups=frozenset(core.l3 for core in cores if core.l3 is not None),
        kinds=frozenset(core.kind for core in cores),
    )
