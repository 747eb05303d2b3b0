"""What the harness sees of the machine that it runs on, be it the host or a guest."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from vmplace.bench.runner import Runner, ask
from vmplace.errors import MeasuringError
from vmplace.host.model import Pool
from vmplace.idset import EMPTY, IdSet, format_ids

CONFINED_HINT = "run it among the guests: systemd-run --scope --slice=machine.slice vmplace ..."


@dataclass(frozen=True)
class Cache:
    """A data or unified cache."""

    level: int
    kib: int  # 0 where firmware does not say
    cpus: IdSet


@dataclass(frozen=True)
class Cpu:
    """An online CPU."""

    id: int
    usable: bool  # False outside the harness's cgroup
    socket: int
    siblings: IdSet
    caches: tuple[Cache, ...]

    @property
    def last_cache(self) -> Cache | None:
        """Its last-level cache."""
        return max(self.caches, key=lambda cache: cache.level, default=None)


@dataclass(frozen=True)
class MemoryNode:
    """A NUMA node, with what is free on it now."""

    id: int
    cpus: IdSet
    memory_kib: int
    available_kib: int  # free, or holding only page cache
    distances: tuple[int, ...]  # to each node, in order of id
    pools: tuple[Pool, ...]


@dataclass(frozen=True)
class Seat:
    """Where one thread of the harness runs, and where its memory is."""

    cpus: IdSet
    nodes: IdSet = EMPTY  # empty: wherever the thread is when it first touches a page
    interleave: bool = False
    cgroup: str = ""  # the folder of a vCPU's cgroup, which the thread joins to reach fenced CPUs

    def __str__(self) -> str:
        policy = "interleave" if self.interleave and self.nodes else ""
        place = "/".join(filter(None, (format_ids(self.cpus), format_ids(self.nodes), policy)))
        return f"{place}@{self.cgroup}" if self.cgroup else place


@dataclass(frozen=True)
class Machine:
    """The harness's `topology` answer. CPUs and nodes are in order of id."""

    memory_kib: int
    available_kib: int
    default_page_kib: int  # of huge pages
    cpus: tuple[Cpu, ...]
    nodes: tuple[MemoryNode, ...]
    emulated: bool  # its CPUs are QEMU's software, so its speed means nothing
    virtual: bool = False  # it is a guest of some hypervisor

    @property
    def usable(self) -> list[Cpu]:
        """The CPUs that a thread can be pinned to."""
        return [cpu for cpu in self.cpus if cpu.usable]

    @property
    def barred(self) -> IdSet:
        """The online CPUs that are not usable, as they are fenced or outside this cgroup."""
        return frozenset(cpu.id for cpu in self.cpus if not cpu.usable)

    @property
    def memory_nodes(self) -> IdSet:
        """The nodes that have memory."""
        return frozenset(node.id for node in self.nodes if node.memory_kib)

    def whole_cores(self, cpus: Iterable[int]) -> IdSet:
        """The online CPUs among these, with their siblings."""
        wanted = frozenset(cpus)
        return EMPTY.union(*(cpu.siblings for cpu in self.cpus if cpu.id in wanted))

    def seat(self, cpus: Iterable[int], nodes: Iterable[int] = (), spread: bool = False) -> Seat:
        """A seat. On one node nothing is bound, so that no NUMA system call is needed."""
        bound = frozenset(nodes) if len(self.memory_nodes) > 1 else EMPTY
        return Seat(frozenset(cpus), bound, spread)

    def nodes_for(self, seat: Seat) -> IdSet:
        """The nodes that a seat's memory will come from."""
        local = frozenset(node.id for node in self.nodes if node.cpus & seat.cpus)
        return seat.nodes or local & self.memory_nodes or self.memory_nodes

    def available_on(self, nodes: IdSet) -> int:
        """KiB that can be taken from these nodes without swapping."""
        there = sum(node.available_kib for node in self.nodes if node.id in nodes)
        return min(there, self.available_kib)

    def last_caches_kib(self, cpus: IdSet) -> int:
        """The sum of the last-level caches of these CPUs; 0 if unknown."""
        caches = {cpu.last_cache for cpu in self.cpus if cpu.id in cpus}
        return sum(cache.kib for cache in caches if cache)


def read_machine(runner: Runner) -> Machine:
    """Ask the harness. A kernel built without NUMA gets one node that has everything."""
    machine = ask(runner, Machine, "topology")
    if not machine.usable:
        raise MeasuringError(f"the harness sees no CPU on {runner.name}", "mount /sys there")
    if machine.memory_nodes:
        return machine
    cpus = frozenset(cpu.id for cpu in machine.cpus)
    node = MemoryNode(0, cpus, machine.memory_kib, machine.available_kib, (10,), ())
    return replace(machine, nodes=(node,))
