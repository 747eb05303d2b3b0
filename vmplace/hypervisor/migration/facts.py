"""What libvirt knows about whether a domain can move. Nothing here changes anything."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from vmplace.domain.attached import Kind, Resource
from vmplace.domain.migrating import HostDisk, cpu_model_xml, host_disks
from vmplace.domain.read import parse_domain
from vmplace.hypervisor.connection import Connection, failing, libvirt
from vmplace.hypervisor.inventory import Guest, if_supported
from vmplace.xmlparse import Element, parse_xml

_SHARED_POOLS = ("netfs", "gluster", "rbd", "iscsi", "iscsi-direct", "scsi", "mpath", "vstorage")


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class Departure:
    """A domain as its host would send it."""

    guest: Guest
    live: Element | None  # in the form that another libvirt can take over; None if it is shut off
    stored: Element | None  # None if it is transient
    paused: bool
    hindrances: tuple[str, ...]  # snapshots and jobs, each in a few words
    unshared: tuple[HostDisk, ...]  # the disks that no storage pool shows to be on shared storage
    host_uuid: str | None
    host_cpu: frozenset[str]  # its host's model and features, if the guest is given all of those

    @property
    def name(self) -> str:
        """The domain's name."""
        return self.guest.name

    @property
    def root(self) -> Element:
        """The domain as it runs, or else as it is defined."""
        return next(root for root in (self.live, self.stored) if root is not None)


def read_departure(connection: Connection, guest: Guest) -> Departure:
    """It needs a writable connection, as the XML has the guest's secrets."""
    api, source = libvirt(), f'domain "{guest.name}"'
    root = parse_domain(guest.xml, source)
    stored, live = root if guest.persistent else None, None
    with failing(f'read "{guest.name}"'):
        domain = connection.raw.lookupByUUIDString(guest.uuid)
        if guest.running:
            xml = domain.XMLDesc(api.VIR_DOMAIN_XML_MIGRATABLE | api.VIR_DOMAIN_XML_SECURE)
            root = live = parse_domain(xml.encode(), source)
        disks = root.iterfind("devices/disk[source]/target") if guest.running else ()
        hindrances = {
            "snapshots": if_supported(domain.listAllSnapshots),
            "checkpoints": if_supported(domain.listAllCheckpoints),
            "a job under way": guest.incoming or (guest.running and domain.jobInfo()[0]),
            "a block job": not guest.incoming and any(_has_job(domain, disk) for disk in disks),
        }
        return Departure(
            guest=guest,
            live=live,
            stored=stored,
            paused=domain.state()[0] == api.VIR_DOMAIN_PAUSED,
            hindrances=tuple(name for name, found in hindrances.items() if found),
            unshared=tuple(d for d in host_disks(root) if not _is_shared(connection, d.resource)),
            host_uuid=host_uuid(connection),
            host_cpu=host_cpu(connection, root) if guest.running else frozenset(),
        )


def _has_job(domain: Any, target: Element) -> bool:
    with suppress(libvirt().libvirtError):  # an empty drive, or one that another process serves
        return bool(domain.blockJobInfo(target.get("dev")))
    return False


def _is_shared(connection: Connection, disk: Resource) -> bool:
    with suppress(libvirt().libvirtError):  # it is in no pool
        if disk.kind is Kind.VOLUME:
            pool = connection.raw.storagePoolLookupByName(disk.name.partition("/")[0])
        else:
            pool = connection.raw.storageVolLookupByPath(disk.name).storagePoolLookupByVolume()
        return parse_xml(pool.XMLDesc().encode(), "a storage pool").get("type") in _SHARED_POOLS
    return False


def host_uuid(connection: Connection) -> str | None:
    """The UUID by which libvirt tells hosts apart."""
    with failing(f"read the capabilities of {connection.uri}"):
        capabilities = connection.raw.getCapabilities().encode()
    return parse_xml(capabilities, connection.uri).findtext("host/uuid")


def _machine(root: Element) -> tuple[str | None, ...]:
    """The emulator, architecture, machine type and domain type, in the order of libvirt's calls."""
    kind = next(root.iterfind("os/type"))
    return (
        root.findtext("devices/emulator"),
        kind.get("arch"),
        kind.get("machine"),
        root.get("type"),
    )


def machine_refusal(connection: Connection, root: Element) -> str | None:
    """libvirt's reason, if the host lacks the guest's emulator, accelerator or machine type."""
    try:
        connection.raw.getDomainCapabilities(*_machine(root))
    except libvirt().libvirtError as error:
        return str(error).strip()
    return None


def host_cpu(connection: Connection, root: Element) -> frozenset[str]:
    """The model and features that a guest with the host's own CPU sees. Empty for other guests.

    libvirt's comparison passes such a guest on any host, so the two hosts are compared instead.
    """
    if not root.xpath("self::*[@type='kvm']/cpu[@mode='host-passthrough' or @mode='maximum']"):
        return frozenset()
    with failing(f"read the CPU of {connection.uri}"):
        described = connection.raw.getDomainCapabilities(*_machine(root)).encode()
    parts = parse_xml(described, connection.uri).iterfind("cpu/mode[@name='host-model']/*")
    names = (
        f"{'no ' * (part.get('policy') == 'disable')}{part.get('name') or part.text}"
        for part in parts
        if part.tag in ("model", "feature")
    )
    return frozenset(names)


def cpu_refusal(connection: Connection, root: Element) -> str | None:
    """libvirt's reason, if the host cannot provide a KVM guest's named CPU model."""
    api, cpu = libvirt(), cpu_model_xml(root)
    if cpu is None or root.get("type") != "kvm":
        return None
    with failing(f"compare CPUs on {connection.uri}"):
        try:
            strictly = api.VIR_CONNECT_COMPARE_CPU_FAIL_INCOMPATIBLE
            if_supported(connection.raw.compareHypervisorCPU, *_machine(root), cpu, strictly)
        except api.libvirtError as error:
            if error.get_error_code() != api.VIR_ERR_CPU_INCOMPATIBLE:
                raise
            return str(error).strip()
    return None
