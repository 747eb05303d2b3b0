"""What a domain's XML says, as far as placement and the audit care. It holds no secret."""

from dataclasses import field, replace

from vmplace.frozen import frozen
from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet
from vmplace.model.constraints import Constraints
from vmplace.model.placement import Placement
from vmplace.model.policy import PolicyRecord
from vmplace.model.request import GuestOs
from vmplace.model.saving import CONFIDENTIAL
from vmplace.model.settings import Settings


@frozen
class Domain:
    """A domain's effective placement, and the other settings that bear on it."""

    placement: Placement
    uuid: str | None = None
    type: str = "kvm"  # libvirt's domain type: kvm, qemu, xen and others
    arch: str | None = None
    machine: str | None = None
    os: GuestOs = "other"  # from libosinfo metadata, else Hyper-V features suggest "windows"
    cpu_mode: str = "custom"
    cpu_model: str | None = None
    cpu_features: tuple[str, ...] = ()  # those required or forced
    cpu_features_off: tuple[str, ...] = ()  # those disabled or forbidden
    cpu_argument: bool = False  # the four above are from a -cpu argument, which overrides <cpu>
    current_memory_kib: int | None = None
    balloon: bool = True  # libvirt adds one unless the XML says model='none'
    shared_memory: bool = False  # every cell is mapped shared
    mergeable: bool = True  # KSM may merge its pages: there is no <nosharepages/>
    vhostuser: tuple[str, ...] = ()  # the devices that need shared memory, each in a few words
    hostdevs: tuple[str, ...] = ()  # host PCI addresses that are passed through
    split_irqchip: bool = False  # <ioapic driver='qemu'/>
    extended_interrupts: bool = False  # an IOMMU with intremap and eim on
    managed_by: str | None = None  # "OpenStack Nova", "oVirt" or "KubeVirt"
    cpu_policy: str | None = None  # in vmplace's metadata, if vmplace placed it
    created: bool = False  # vmplace's metadata says that vmplace made this domain
    weight: float = 1.0  # the load weight in vmplace's metadata
    memfd: bool = False  # its memory comes from memfd, which needs no hugetlbfs mount
    confined: bool = True  # no <seclabel> exempts it from AppArmor
    emulated_iommu: bool = False  # the guest has an <iommu> device
    switched: bool = False  # a switch such as OVS-DPDK serves one of its interfaces
    settings: Settings = field(default_factory=Settings)
    disks: tuple[str, ...] = ()  # the sources of those that it writes to, and does not share
    # The images under its disks. libvirt lists them for a running guest, and after a snapshot.
    backing_files: tuple[str, ...] = field(default=(), compare=False)
    qcow2_disks: tuple[str, ...] = field(default=(), compare=False)  # whose headers may name more
    # From vmplace's metadata. A guest runs no differently for a change to these.
    constraints: Constraints = field(default=Constraints(), compare=False)
    policy_record: PolicyRecord | None = field(default=None, compare=False)
    on_hold: bool = field(default=False, compare=False)
    copied: bool = field(default=False, compare=False)  # its metadata is another domain's
    former_name: str | None = field(default=None, compare=False)  # its own, or its original's
    spec_id: str | None = field(default=None, compare=False)  # of the spec that made it
    own_devices: tuple[str, ...] = field(default=(), compare=False)  # sources of those it added
    save_blockers: tuple[str, ...] = ()  # what keeps it from being saved or migrated
    tsc_hz: int | None = None  # the TSC frequency that its XML fixes, under KVM
    dedicated_iothreads: bool = field(default=False, compare=False)  # by vmplace's metadata
    dedicated_emulator: bool = field(default=False, compare=False)  # likewise
    host_cpus: IdSet = field(default=EMPTY, compare=False)  # that its plan chose for the host

    @property
    def name(self) -> str:
        """The domain's name."""
        return self.placement.name

    def on(self, host: Host) -> "Domain":
        """The domain with the `core_pins` that it has on this host."""
        placement = self.placement.on(host)
        return self if placement is self.placement else replace(self, placement=placement)

    @property
    def confidential(self) -> bool:
        """Whether its memory is encrypted or hidden from the host, which pins it in place."""
        return CONFIDENTIAL in self.save_blockers

    @property
    def placed_by_vmplace(self) -> bool:
        """Whether vmplace chose its placement, whoever created it."""
        return self.cpu_policy is not None
