"""What the user asks for, checked and independent of any host."""

from dataclasses import field, fields, replace
from typing import Any, Literal

from vmplace.arithmetic import grouped
from vmplace.frozen import frozen
from vmplace.host.model import Hypervisor, Pages, Pool
from vmplace.idset import EMPTY, IdSet
from vmplace.model.constraints import Constraints, Group
from vmplace.model.devices import Devices
from vmplace.model.placement import MemoryMode, Placement
from vmplace.model.stated import Stated
from vmplace.phrases import count_of
from vmplace.units import MIB, format_size

CpuPolicy = Literal["dedicated", "one-per-core", "shared", "auto"]
EmulatorPolicy = Literal["host", "sibling", "core"]
Level = Literal["host", "socket", "node", "l3"]
GuestOs = Literal["other", "windows", "windows-server"]

NO_HUGE_PAGES = 0
Max = Literal["max"]  # a size that asks for all that fits

# The keys of a spec that a domain's metadata remembers, and that `forget` can lift.
REMEMBERED_KEYS = (
    *("nodes", "near", "max_nodes", "core_kind", "largest_l3", "own_l3", "share_devices"),
    *("apart", "together", "realtime", "migratable", "emulator", "weight", "iothreads"),
    "shared_vcpus",
    "far_memory",
    *("max_vcpus", "max_memory"),
)


@frozen
class Existing:
    """What is known of a VM that exists already. For a new VM, every field has its default."""

    current: Placement | None = None  # where it is now
    fixed_cells: bool = False  # the cells of `current` must stay, as other XML refers to them
    fixed_topology: bool = False  # likewise its CPU topology
    far_demands: IdSet = EMPTY  # those of `current.demands` that are on nodes without CPUs
    fingerprint: str | None = None  # of its definition when the plan was made
    file: str | None = None  # the absolute path of its XML; None if it is on the connection
    stated: bool = False  # the spec states its placement, which is written with no tuning
    current_memory_kib: int | None = None  # if `stated`, what its balloon leaves it; None is all


# The part of a VmRequest that holds each field that is not the request's own.
_PART_OF = {
    member.name: part.__name__.lower()
    for part in (Constraints, Devices, Existing)
    for member in fields(part)
}


@frozen
class VmRequest:
    """An entry: one VM, or several like VMs that the planner numbers `name1`, `name2` and so on."""

    name: str
    count: int | None = 1  # None: `each` for every `per`, or without `per` as many as fit
    numbered: bool = False  # number the name even if the entry turns out to have one VM
    per: Level | None = None  # confine each of its VMs to its own socket, node or L3 group
    each: int = 1  # VMs that share one `per`
    bare_first: bool = field(default=False, compare=False)  # its first VM exists with no number

    # A size that is None is in proportion to the other. If both are, the VMs fill the host.
    vcpus: int | None = None
    memory_kib: int | None = None
    far_memory_kib: int = 0  # a further cell, on the nearest node without CPUs
    max_vcpus: int = 0  # how far it can grow while it runs; 0: not at all
    max_memory_kib: int = 0  # likewise
    # The sizes that are given as `max`, which are None and become all that fits.
    max_sizes: tuple[str, ...] = field(default=(), compare=False)

    cpus: CpuPolicy | None = None  # None: dedicated, or shared if there are more VMs than cores
    shared_vcpus: IdSet = EMPTY  # these float in a pool, while the other vCPUs own cores
    core_pins: bool = False  # each dedicated vCPU is pinned to all the threads of its core
    page_kib: int | None = None  # a huge page size, NO_HUGE_PAGES, or None for by the rules
    memory_mode: MemoryMode | None = None  # None: strict, or restrictive for a shared VM
    emulator: EmulatorPolicy | None = None  # None: an idle sibling if there is one, else "host"
    iothreads: int = 0
    dedicated_iothreads: bool | None = None  # each has a core; None: as its metadata records
    iothread_near: tuple[str, ...] = ()  # the devices that those are to be near, dealt in turn
    realtime: bool = False
    migratable: bool | None = None  # see `is_made_savable`
    weight: float = 1.0  # the load of one vCPU of a shared VM, against others
    os: GuestOs = "other"
    autostart: bool | None = None  # it starts with the host; None leaves that as it is

    # In a plan, a VM that vmplace created earlier starts from its own definition. Its base is then
    # the file of that definition, or None if it is on the connection.
    base: str | None = None  # absolute path of domain XML to start from, instead of the skeleton
    preallocated: bool = False  # its base XML has QEMU touch all its memory at the start

    # What an entry can ask of a domain that exists.
    domain: str | None = None  # its name or the absolute path of its file, if it is placed anew
    forget: tuple[str, ...] = ()  # those of REMEMBERED_KEYS whose recorded values no longer hold
    keep_topology: bool = False  # all that an existing domain's guest sees stays, for a migration
    hold: bool | None = None  # put it on hold, or lift its hold; None leaves that as it is

    constraints: Constraints = field(default=Constraints())
    devices: Devices = field(default=Devices())
    existing: Existing = Existing()

    @staticmethod
    def of(name: str, **values: Any) -> "VmRequest":
        """A request from flat values, as a spec has them. See `changed`."""
        return VmRequest(name).changed(**values)

    def changed(self, **values: Any) -> "VmRequest":
        """A copy with other values for its own fields or those of its parts, as in `near=()`."""
        own = {name: value for name, value in values.items() if name not in _PART_OF}
        for part, names in grouped(values.keys() - own.keys(), _PART_OF.__getitem__).items():
            own[part] = replace(own.get(part, getattr(self, part)), **{n: values[n] for n in names})
        return replace(self, **own)

    @property
    def current(self) -> Placement | None:
        """Where the VM is now, or None if it is new."""
        return self.existing.current

    @property
    def named_devices(self) -> tuple[str, ...]:
        """The host's devices that draw the VM: those it is to be near, and those it is given."""
        return self.constraints.near + self.devices.hostdevs

    @property
    def is_new(self) -> bool:
        """Whether the VM had no definition when its plan was made."""
        return self.existing.fingerprint is None

    @property
    def is_made_savable(self) -> bool:
        """Whether vmplace gives up CPU features and Xen cells so that the guest can be saved.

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

    @property
    def needs_cores(self) -> bool:
        """Whether it asks for something that only a VM with cores of its own can have."""
        for_helpers = self.emulator in ("core", "sibling") or self.dedicated_iothreads
        return bool(self.realtime or for_helpers or self.shared_vcpus or self.constraints.own_l3)

    @property
    def shared_vcpus_fault(self) -> tuple[str, str] | None:
        """The problem and the hint, if `shared_vcpus` does not go with the number of vCPUs."""
        if not (self.shared_vcpus and self.vcpus):
            return None
        if (last := max(self.shared_vcpus)) >= self.vcpus:
            problem = f"has vCPU {last} in shared_vcpus, but only {count_of(self.vcpus, 'vCPU')}"
            return problem, f"name vCPUs of the guest, from 0 to {self.vcpus - 1}, not host CPUs"
        if len(self.shared_vcpus) == self.vcpus:
            return "has all its vCPUs in shared_vcpus", "write cpus: shared instead"
        return None

    @property
    def headroom_fault(self) -> tuple[str, str] | None:
        """The problem and the hint, if `max_vcpus` or `max_memory` does not go with the rest."""
        most, most_kib, vcpus, kib = (
            self.max_vcpus,
            self.max_memory_kib,
            self.vcpus,
            self.memory_kib,
        )
        if not (most or most_kib):
            return None
        key, raise_it = "max_vcpus" if most else "max_memory", "which takes a restart of the guest"
        faults = {
            (
                f"has {vcpus} vCPUs, above its max_vcpus of {most}",
                f"lower vcpus, or raise max_vcpus, {raise_it}",
            ): most and vcpus and vcpus > most,
            (
                f"has {format_size(kib or 0)}, above its max_memory of {format_size(most_kib)}",
                f"lower memory, or raise max_memory, {raise_it}",
            ): most_kib and kib and kib > most_kib,
            (
                "is realtime, and QEMU cannot add to locked memory",
                "drop max_memory; max_vcpus works for a real-time VM",
            ): most_kib and self.realtime,
            (
                f"has {key}, but with cpus: auto numad places it only as it starts",
                "give it cpus: shared",
            ): self.cpus == "auto",
            (f"has both {key} and far_memory", "drop one of the two"): self.far_memory_kib,
            ("has both max_vcpus and shared_vcpus", "drop one of the two"): most
            and self.shared_vcpus,
        }
        return next((fault for fault, found in faults.items() if found), None)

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


@frozen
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


@frozen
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


@frozen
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
    enforce: bool | None = None  # None leaves it to the host's policy
    id: str | None = None  # what --prune knows this spec's VMs by
    ignore_stopped: bool = False  # its VMs may use what stopped domains are pinned or bound to
    # The devices that the planner has settled on for VMs with `device_queries`, by VM.
    settled_devices: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @property
    def unplanned(self) -> tuple[str, ...]:
        """The names or files of the domains that are held, or whose placement is stated."""
        return tuple(dict.fromkeys((*self.held, *(entry.domain for entry in self.stated))))
