"""Where one VM's threads and memory are. The planner makes these; the audit reads them back."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import field, replace
from functools import cached_property
from itertools import cycle
from typing import Literal, NamedTuple

from vmplace.frozen import frozen
from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet

MemoryMode = Literal["strict", "preferred", "interleave", "restrictive"]

# As a cell's page size: huge pages of the host's default size, which is what `<hugepages/>` gives.
# A request's page size is another matter: there 0 is NO_HUGE_PAGES. Saved plans hold both numbers.
DEFAULT_HUGE_PAGES = 0

_MOST_CORE_THREADS = 8
XAPIC_IDS = 255  # the APIC ids that need no interrupt remapping; id 255 is the broadcast


@frozen
class Topology:
    """The guest's CPU topology. Threads vary fastest, then cores, clusters, dies and sockets."""

    sockets: int = 1
    dies: int = 1
    clusters: int = 1
    cores: int = 1
    threads: int = 1

    @property
    def levels(self) -> dict[str, int]:
        """The count at each level, as XML and specs state it: dies and clusters only if several."""
        return {k: n for k, n in vars(self).items() if n > 1 or k not in ("dies", "clusters")}

    @property
    def die_vcpus(self) -> int:
        """The number of vCPUs in one die."""
        return self.clusters * self.cores * self.threads

    @property
    def socket_vcpus(self) -> int:
        """The number of vCPUs in one socket."""
        return self.dies * self.die_vcpus

    @property
    def apic_ids(self) -> int:
        """One more than the highest x86 APIC id, which pads each level to a power of two."""
        return self.apic_id(self.sockets * self.socket_vcpus - 1) + 1

    def apic_id(self, vcpu: int) -> int:
        """The x86 APIC id of a vCPU."""
        apic_id = shift = 0
        for count in (self.threads, self.cores, self.clusters, self.dies):
            vcpu, index = divmod(vcpu, count)
            apic_id |= index << shift
            shift += (count - 1).bit_length()
        return apic_id | vcpu << shift

    @property
    def needs_topoext(self) -> bool:
        """Whether it has siblings or dies, which a guest on AMD or Hygon sees only with topoext."""
        return self.threads > 1 or self.dies > 1


@frozen
class MemoryDevice:
    """A DIMM or a virtio-mem device: memory that is plugged into a guest cell."""

    memory_kib: int  # what the guest has of it now: a whole DIMM, or what virtio-mem is asked for
    growth_kib: int = 0  # what a virtio-mem device can add to that
    nodes: IdSet = EMPTY  # the host nodes that it is bound to, if they are not its cell's
    page_kib: int | None = None  # its own huge page size, 0 for ordinary pages, or None: its cell's
    block_kib: int = field(default=0, compare=False)  # in which virtio-mem grows; 0 for a DIMM

    @property
    def most_kib(self) -> int:
        """Its size when it is full."""
        return self.memory_kib + self.growth_kib


class MemoryDemand(NamedTuple):
    """A piece of a guest's memory as the host must supply it: a cell's own, or a device's."""

    memory_kib: int  # what is present
    growth_kib: int  # what may be added while the guest runs; nothing is kept free for that
    nodes: IdSet  # these three mean what they do in a `Cell`
    mode: MemoryMode
    page_kib: int | None
    cell: int  # the number of its guest cell
    device: int | None = None  # its index among that cell's `devices`

    @property
    def huge(self) -> bool:
        """Whether it is on huge pages."""
        return self.page_kib is not None


@frozen
class Cell:
    """A guest NUMA cell, or all of a flat guest."""

    vcpus: IdSet  # empty in a cell that has only memory
    memory_kib: int  # with what is present of its `devices`
    nodes: IdSet = EMPTY  # host nodes that its memory is bound to; empty when unbound
    mode: MemoryMode = "strict"
    page_kib: int | None = None  # a huge page size, DEFAULT_HUGE_PAGES, or None for ordinary
    distances: tuple[int, ...] = ()  # to each guest cell, as the guest is told; may be empty
    devices: tuple[MemoryDevice, ...] = ()  # in the order of the XML

    @property
    def huge(self) -> bool:
        """Whether it is on huge pages. A device may have pages of its own."""
        return self.page_kib is not None

    @property
    def own_kib(self) -> int:
        """Its memory without its devices, which is what `<cell>` states."""
        return self.memory_kib - sum(device.memory_kib for device in self.devices)

    @property
    def most_kib(self) -> int:
        """Its memory once every virtio-mem device is full."""
        return self.memory_kib + sum(device.growth_kib for device in self.devices)

    def with_plugged(self, index: int, kib: int) -> "Cell":
        """The cell with this much memory in one of its virtio-mem devices."""
        devices, old = list(self.devices), self.devices[index]
        devices[index] = replace(old, memory_kib=kib, growth_kib=old.most_kib - kib)
        return replace(self, memory_kib=self.memory_kib + kib - old.memory_kib, devices=(*devices,))

    def demands(self, number: int) -> Iterator[MemoryDemand]:
        """What the cell of this number asks of the host: its own memory, then each device's."""
        yield MemoryDemand(self.own_kib, 0, self.nodes, self.mode, self.page_kib, number)
        for i, device in enumerate(self.devices):
            page = self.page_kib if device.page_kib is None else device.page_kib or None
            nodes = device.nodes or self.nodes
            yield MemoryDemand(
                device.memory_kib, device.growth_kib, nodes, self.mode, page, number, i
            )


@frozen
class Placement:
    """The effective placement of one VM. An empty set of CPUs means that it may run anywhere."""

    name: str
    pins: tuple[IdSet, ...]  # host CPUs of each vCPU, up to the maximum count
    cells: tuple[Cell, ...]  # never empty; a flat guest has one
    guest_numa: bool = False  # whether the guest is told of its cells
    topology: Topology | None = None
    disabled: IdSet = EMPTY  # vCPUs that are not plugged in
    emulator: IdSet = EMPTY
    iothreads: Mapping[int, IdSet] = field(default_factory=dict)  # host CPUs, by thread id
    realtime_vcpus: IdSet = EMPTY  # vCPUs under the FIFO or round-robin scheduler
    locked: bool = False  # memory is locked in RAM
    preallocated: bool = False  # QEMU touches even ordinary pages when the guest starts
    floating: bool = False  # a shared VM by vmplace's record, even if its pool is a single CPU
    automatic: bool = False  # placement='auto': numad decides when the guest starts
    shares: int | None = None  # CPU weight against other VMs
    cache_passthrough: bool = False
    device_cells: Mapping[str, int] = field(default_factory=dict)  # guest cell, by PCI address
    # Those of `pins` that give vCPUs all the threads of a core of their own. See `on`.
    core_pins: tuple[IdSet, ...] = field(default=(), compare=False)
    own_l3: bool = field(default=False, compare=False)  # no other VM may run in its L3 groups
    # Its headroom, by vmplace's record: whether it has `max_vcpus`, and whether `max_memory`.
    grows_vcpus: bool = field(default=False, compare=False)
    grows_memory: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        """A spare vCPU has no pin here, whatever the XML says, as it holds no CPU."""
        if spare := self.spare_vcpus:
            pins = tuple(EMPTY if vcpu in spare else pin for vcpu, pin in enumerate(self.pins))
            object.__setattr__(self, "pins", pins)

    @property
    def has_headroom(self) -> bool:
        """Whether `apply --live` may change its vCPUs or its memory while it runs."""
        return self.grows_vcpus or self.grows_memory

    @property
    def spare_vcpus(self) -> IdSet:
        """The vCPUs that `max_vcpus` adds, and that are not plugged in."""
        return self.disabled if self.grows_vcpus else EMPTY

    @property
    def counted_vcpus(self) -> list[int]:
        """The vCPUs that need a place: all but the spare ones."""
        return self.plugged if self.grows_vcpus else list(range(len(self.pins)))

    @property
    def counted_pins(self) -> list[IdSet]:
        """The pins of those vCPUs."""
        return [self.pins[vcpu] for vcpu in self.counted_vcpus]

    @property
    def vcpu_count(self) -> int:
        """The number of those vCPUs, which is `vcpus` in a spec."""
        return len(self.pins) - len(self.spare_vcpus)

    @property
    def memory_kib(self) -> int:
        """All the memory that the guest has now."""
        return sum(cell.memory_kib for cell in self.cells)

    @property
    def most_kib(self) -> int:
        """Its memory once every virtio-mem device is full, which is what `<memory>` states."""
        return sum(cell.most_kib for cell in self.cells)

    @cached_property
    def demands(self) -> tuple[MemoryDemand, ...]:
        """Its memory as the host sees it. Whatever counts pages or bindings goes by these."""
        return tuple(demand for i, cell in enumerate(self.cells) for demand in cell.demands(i))

    def without_far_cells(self) -> "Placement":
        """The placement without the cells that have no vCPUs, such as that of `far_memory`."""
        cells = tuple(cell for cell in self.cells if cell.vcpus)
        return self if len(cells) == len(self.cells) else replace(self, cells=cells)

    @property
    def on_huge_pages(self) -> bool:
        """Whether any of its memory is on huge pages."""
        return any(demand.huge for demand in self.demands)

    @property
    def seen_topology(self) -> Topology:
        """What the guest is told. Without a topology, libvirt gives each vCPU a socket."""
        return self.topology or Topology(sockets=len(self.pins))

    @property
    def plugged(self) -> list[int]:
        """The vCPUs that the guest has. Linux numbers them from 0, in this order."""
        return [vcpu for vcpu in range(len(self.pins)) if vcpu not in self.disabled]

    @cached_property
    def cpus(self) -> IdSet:
        """The host CPUs that any vCPU is pinned to."""
        return EMPTY.union(*set(self.pins))

    @property
    def helper_pins(self) -> list[IdSet]:
        """The pins of the emulator and of each I/O thread."""
        return [self.emulator, *self.iothreads.values()]

    @property
    def thread_cpus(self) -> IdSet:
        """The host CPUs that any vCPU, the emulator or an I/O thread is pinned to."""
        return self.cpus.union(*self.helper_pins)

    @property
    def memory_nodes(self) -> IdSet:
        """The host nodes that any memory is bound to."""
        return EMPTY.union(*(demand.nodes for demand in self.demands))

    def nodes_filled_locally(self, libvirt_version: int | None) -> list[IdSet]:
        """The nodes of each cell that will not start unless the emulator has a CPU on them.

        libvirt 8.10 has QEMU preallocate a cell from a thread on that cell's nodes. From 9.2, it
        leaves out those that the emulator cannot run on ("Prune .node-affinity wrt emulatorpin").
        """
        if libvirt_version and not 8_010_000 <= libvirt_version < 9_002_000:
            return []
        filled = (d for d in self.demands if self.preallocated or d.huge)
        return [demand.nodes for demand in filled if demand.mode != "restrictive"]

    def on(self, host: Host) -> "Placement":
        """The placement with its `core_pins`, which only the host's siblings can tell from pools.

        A `HostState` does this for its domains. Do it for a placement that is read from XML alone.
        """
        if not (self._narrow_pins or self.core_pins):
            return self
        core_of = host.core_of
        found = tuple(
            pin
            for pin in self._narrow_pins
            if min(pin) in core_of and pin.issubset(core_of[min(pin)].cpus)
        )
        return self if found == self.core_pins else replace(self, core_pins=found)

    @cached_property
    def _narrow_pins(self) -> list[IdSet]:
        """The pins that could each give a core to its vCPUs, as they have a CPU for every vCPU.

        Beside one-to-one pins, a wider pin is a pool. So is the only pin of a guest that is told
        of no siblings.
        """
        users = Counter(self.counted_pins)
        is_pool = len(users) == 1 and self.seen_topology.threads == 1
        if self.floating or is_pool or any(len(pin) == 1 for pin in users):
            return []
        return [pin for pin, count in users.items() if count <= len(pin) <= _MOST_CORE_THREADS]

    @cached_property
    def own_pins(self) -> Mapping[int, IdSet]:
        """The pin of each dedicated vCPU: one CPU, or the threads of one core. The others float."""
        pins, cores = () if self.floating else self.pins, set(self.core_pins)
        return {vcpu: pin for vcpu, pin in enumerate(pins) if len(pin) == 1 or pin in cores}

    @cached_property
    def own_cpus(self) -> Mapping[int, int]:
        """One host CPU for each dedicated vCPU. Those pinned to a core are dealt its threads."""
        threads = {pin: cycle(sorted(pin)) for pin in self.core_pins}
        pins = self.own_pins.items()
        return {vcpu: next(threads[pin]) if pin in threads else min(pin) for vcpu, pin in pins}

    @cached_property
    def dedicated_cpus(self) -> IdSet:
        """The host CPUs of the dedicated vCPUs."""
        return EMPTY.union(*self.own_pins.values())

    @cached_property
    def shared_vcpus(self) -> IdSet:
        """The vCPUs that float beside dedicated ones, which make it a *mixed* VM.

        A real-time vCPU, and one that is neither pinned nor plugged in, only lacks its core.
        """
        if not self.own_pins:
            return EMPTY
        others = (v for v, pin in enumerate(self.pins) if pin or v not in self.disabled)
        return frozenset(others).difference(self.own_pins, self.realtime_vcpus)

    @cached_property
    def pool_cpus(self) -> IdSet:
        """The host CPUs that its floating vCPUs are pinned to."""
        if not self.own_pins:
            return self.cpus
        return EMPTY.union(*(pin for v, pin in enumerate(self.pins) if v not in self.own_pins))
