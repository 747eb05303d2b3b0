"""What the user asks for, checked and independent of any host."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, Literal

from vmplace.host.model import CoreKind, Hypervisor, Pages, Pool
from vmplace.idset import EMPTY, IdSet
from vmplace.model.devices import DeviceQuery, Disk, DiskOptions, Firmware, Network, NetworkOptions
from vmplace.model.placement import MemoryMode, Placement
from vmplace.model.stated import Stated
from vmplace.units import MIB

CpuPolicy = Literal["dedicated", "one-per-core", "shared", "auto"]
EmulatorPolicy = Literal["host", "sibling", "core"]
Level = Literal["host", "socket", "node", "l3"]
GuestOs = Literal["other", "windows", "windows-server"]

NO_HUGE_PAGES = 0
Max = Literal["max"]  # a size that asks for all that fits

# The keys of a spec that a domain's metadata remembers, and that `forget` can lift.
REMEMBERED_KEYS = (
    *("nodes", "near", "max_nodes", "core_kind", "largest_l3", "share_devices"),
    *("apart", "together", "realtime", "migratable", "emulator", "weight", "iothreads"),
)


@dataclass(frozen=True)
class Group:
    """VMs that must share no node, host or other unit ("apart"), or all be in one."""

    rule: Literal["apart", "together"]
    level: str  # "node", "socket", "host", or the name of a label of a fleet's hosts
    vms: tuple[str, ...]  # names of VMs, of whole entries, or of domains that are in place already

    @property
    def across_hosts(self) -> bool:
        """Whether it bears only on the choice of hosts, and not on the place within one."""
        return self.level not in ("node", "socket")

    def __str__(self) -> str:
        return f"{self.rule}: {{vms: [{', '.join(self.vms)}], by: {self.level}}}"


_WIDTH = {"node": 0, "socket": 1, "host": 2}  # a label is wider than these


def contradictions(groups: Collection[Group]) -> Iterator[tuple[Group, Group, list[str]]]:
    """Each rule of apart and rule of together that cannot both hold, with two VMs of both."""
    together = [group for group in groups if group.rule == "together"]
    for apart in (group for group in groups if group.rule == "apart"):
        names = set(apart.vms)
        for group in together:
            both = sorted(names.intersection(group.vms))
            within = _WIDTH.get(group.level, 3) < _WIDTH.get(apart.level, 3)
            if len(both) > 1 and (within or group.level == apart.level):
                yield apart, group, both[:2]


@dataclass(frozen=True)
class Membership:
    """A VM's place in a group, as its metadata records it.

    The group binds every domain that records it, and the `others`. Those are the domains that it
    names but that were not part of its plan, and so have no record of it.
    """

    group: Group  # as the spec stated it, with the names sorted
    others: tuple[str, ...] = ()


@dataclass(frozen=True)
class VmRequest:
    """An entry: one VM, or several like VMs that the planner numbers `name1`, `name2` and so on."""

    name: str
    count: int | None = 1  # None: `each` for every `per`, or without `per` as many as fit
    numbered: bool = False  # number the name even if the entry turns out to have one VM
    per: Level | None = None  # confine each of its VMs to its own socket, node or L3 group
    each: int = 1  # VMs that share one `per`
    # A size that is None is in proportion to the other. If both are, the VMs fill the host.
    vcpus: int | None = None
    memory_kib: int | None = None
    cpus: CpuPolicy | None = None  # None: dedicated, or shared if there are more VMs than cores
    page_kib: int | None = None  # a huge page size, NO_HUGE_PAGES, or None for by the rules
    memory_mode: MemoryMode | None = None  # None: strict, or restrictive for a shared VM
    emulator: EmulatorPolicy | None = None  # None: an idle sibling if there is one, else "host"
    iothreads: int = 0
    realtime: bool = False
    migratable: bool | None = None  # see `is_made_savable`
    max_nodes: int | None = None
    nodes: IdSet = EMPTY  # use only these; nodes without CPUs among them hold the memory
    near: tuple[str, ...] = ()  # PCI addresses (0000:41:00.0) or network interface names
    core_kind: CoreKind | None = None
    largest_l3: bool = False  # prefer the L3 groups with the most cache
    weight: float = 1.0  # the load of one vCPU of a shared VM, against others
    os: GuestOs = "other"
    preallocated: bool = False  # its base XML has QEMU touch all its memory at the start

    # The rest of a new domain. The planner passes these through.
    disks: tuple[str, ...] = ()  # absolute paths
    networks: tuple[str, ...] = ()  # libvirt network names, or bridge:NAME
    hostdevs: tuple[str, ...] = ()  # PCI addresses to pass through; the VM is placed near them
    # In a plan, a VM that vmplace created earlier starts from its own definition. Its base is then
    # the file of that definition, or None if it is on the connection.
    base: str | None = None  # absolute path of domain XML to start from, instead of the skeleton

    # A domain that exists already.
    domain: str | None = None  # its name or the absolute path of its file, if it is placed anew
    current: Placement | None = None  # where it is now
    fixed_cells: bool = False  # the cells of `current` must stay, as other XML refers to them
    fixed_topology: bool = False  # likewise its CPU topology
    fingerprint: str | None = None  # of its definition when the plan was made

    share_devices: bool = False  # it takes turns with other domains that have its devices or disks
    per_l3: bool = False  # it was made with `per: l3`, so a shared VM's pool is one L3 group
    memberships: tuple[Membership, ...] = ()  # the groups that its metadata records
    forget: tuple[str, ...] = ()  # those of REMEMBERED_KEYS whose recorded values no longer hold

    # For each of `disks` and `networks`, in order. Empty if all were given in the short form.
    disk_options: tuple[DiskOptions, ...] = ()
    network_options: tuple[NetworkOptions, ...] = ()
    firmware: Firmware | None = None  # None: the base's, or else the architecture's usual one
    secure_boot: bool | None = None  # None: on for Windows, and else as libvirt chooses
    tpm: bool = False
    keep_topology: bool = False  # all that an existing domain's guest sees stays, for a migration

    dedicated_iothreads: bool | None = None  # each has a core; None: as its metadata records
    iothread_near: tuple[str, ...] = ()  # the devices that those are to be near, dealt in turn
    disk_controllers: tuple[str, ...] = ()  # else each disk's PCI address, or "" if it is unknown
    autostart: bool | None = None  # it starts with the host; None leaves that as it is

    device_queries: tuple[DeviceQuery, ...] = ()  # more devices to pass through, by their kind
    chosen_devices: tuple[str, ...] = ()  # those of `hostdevs` that the planner chose for these

    hold: bool | None = None  # put it on hold, or lift its hold; None leaves that as it is
    stated: bool = False  # the spec states its placement, which is written with no tuning
    current_memory_kib: int | None = None  # if `stated`, what its balloon leaves it; None is all

    @property
    def is_made_savable(self) -> bool:
        """Whether its CPU and its Xen cells give way to saving and migration.

        That is the default for a VM that an entry creates. A domain that is only placed anew
        keeps them unless `migratable: true` is asked for.
        """
        return self.domain is None if self.migratable is None else self.migratable

    @property
    def may_have_xen_cells(self) -> bool:
        """Whether it may have cells under Xen, which can neither save nor migrate such a guest."""
        if self.domain and self.current and not self.current.guest_numa:
            return False  # it may be a PV guest, which cannot have them
        return not self.is_made_savable

    # The sizes that are given as `max`, which are None and become all that fits.
    max_sizes: tuple[str, ...] = field(default=(), compare=False)
    bare_first: bool = field(default=False, compare=False)  # its first VM exists with no number

    @property
    def disk_devices(self) -> list[Disk]:
        """Each disk with its options."""
        return list(map(Disk, self.disks, chain(self.disk_options, repeat(DiskOptions()))))

    @property
    def network_devices(self) -> list[Network]:
        """Each network with its options."""
        options = chain(self.network_options, repeat(NetworkOptions()))
        return list(map(Network, self.networks, options))

    @property
    def file(self) -> str | None:
        """The XML file of a domain that exists; None if it is on the connection, or is new."""
        origin = self.domain or self.base or ""  # libvirt allows no / in a name
        return origin if self.fingerprint and origin.startswith("/") else None

    def names(self, count: int) -> list[str]:
        """The names of the VMs, if the entry has `count` of them."""
        if count == 1 and not self.numbered:
            return [self.name]
        names = [self.numbered_name(number) for number in range(1, count + 1)]
        return [self.name, *names[1:]] if self.bare_first and names else names

    def numbered_name(self, number: int) -> str:
        """The entry's name with a number, such as web2, or n1-2 for the entry n1."""
        dash = "-" if self.name[-1].isdigit() else ""
        return f"{self.name}{dash}{number}"


@dataclass(frozen=True)
class Reserve:
    """What the host keeps for itself. What is None follows the default rules."""

    cpus: IdSet | None = None  # wins over the two counts
    cores_per_node: int | None = None
    cores_per_socket: int | None = None
    memory_percent: float | None = None  # of each node
    memory_kib: int | None = None  # on each node; wins over the percentage
    total_memory_kib: int | None = None  # in all, spread over the nodes; wins over both
    unused_cores: bool = False  # the host also keeps the cores that no VM gets
    per_vm_kib: int = 300 * MIB  # for QEMU itself

    @property
    def counts_cores(self) -> bool:
        """Whether it says how many cores the host keeps."""
        return (self.cores_per_node, self.cores_per_socket) != (None, None)

    def stated(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        return {
            name: value for name, value in vars(self).items() if value != getattr(Reserve, name)
        }


# The fields of Reserve by what they decide. Setting one replaces the others of its part.
RESERVE_PARTS = {
    "cpus": ("cpus", "cores_per_node", "cores_per_socket"),
    "memory": ("memory_percent", "memory_kib", "total_memory_kib"),
    "unused_cores": ("unused_cores",),
    "per_vm_kib": ("per_vm_kib",),
}


@dataclass(frozen=True)
class SetAside:
    """CPUs and huge pages for something that is not a VM, such as DPDK."""

    name: str
    cpus: IdSet = EMPTY
    pages: tuple[Pages, ...] = ()
    isolate: bool = False  # the kernel is to keep its own work off these CPUs

    # What an entry may leave to vmplace. `capacity.policy` turns these into `cpus` and `pages`.
    cores: int = 0
    near: str | None = None  # the device whose node has those cores and `local_pages`
    local_pages: tuple[Pool, ...] = ()

    @property
    def lifts(self) -> bool:
        """Whether it holds nothing, and so ends an earlier entry of its name."""
        return not (self.cpus or self.pages or self.cores or self.local_pages)


@dataclass(frozen=True)
class Spec:
    """Profiles, a spec file and flags, merged."""

    vms: tuple[VmRequest, ...]
    reserve: Reserve = field(default_factory=Reserve)
    set_aside: tuple[SetAside, ...] = ()
    groups: tuple[Group, ...] = ()
    vcpus_per_cpu: float | None = None  # the most that a shared pool may carry; None: no limit
    max_cstate: int | None = None
    hypervisor: Hypervisor | None = None  # None: the host's, or else kvm
    # What it sets back to the default: keys of RESERVE_PARTS, or "reserve" and "set_aside" for all
    # that domains record of those.
    resets: tuple[str, ...] = ()
    held: tuple[str, ...] = ()  # the names or files of domains that count as taken and never change
    unrecorded: tuple[str, ...] = ()  # those of `held` whose holds bind only this spec
    lifted: tuple[str, ...] = ()  # the names or files of domains that have `hold: false`
    stated: tuple[Stated, ...] = ()  # the entries with `placement`, which are not among `vms`
    record_policy: bool = True  # a policy that no domain records is written even to VMs that stay
    id: str | None = None  # what --prune knows this spec's VMs by
    ignore_stopped: bool = False  # its VMs may use what stopped domains are pinned or bound to
    # The devices that the planner has settled on for VMs with `device_queries`, by VM.
    settled_devices: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @property
    def unplanned(self) -> tuple[str, ...]:
        """The names or files of the domains that are held, or whose placement is stated."""
        return tuple(dict.fromkeys((*self.held, *(entry.domain for entry in self.stated))))
