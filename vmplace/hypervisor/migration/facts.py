"""What libvirt knows about whether a domain can move. Nothing here changes anything."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from lxml import etree

from vmplace.domain.edit import add
from vmplace.domain.migrating import cpu_model_xml
from vmplace.domain.read import parse_domain
from vmplace.domain.storage import Medium, Store, stores
from vmplace.hypervisor.connection import Connection, failing, libvirt
from vmplace.hypervisor.inventory import Guest, acting_on, if_supported
from vmplace.hypervisor.migration.volumes import Sight, Storage
from vmplace.xmlparse import Element, parse_xml


class Held(NamedTuple):
    """A piece of a domain's storage, as its own host shows it."""

    store: Store
    sight: Sight
    live: bool  # the running guest has it
    pending: bool  # only an edit for the running guest's next start has it

    @property
    def copyable(self) -> bool:
        """Whether a migration can copy it. QEMU does that, for the disks that a guest writes."""
        return self.live and self.store.own and self.store.medium is not Medium.OTHER

    def is_among(self, names: Collection[str]) -> bool:
        """Whether one of these is its path, or its POOL/VOLUME."""
        return self.store.name in names or self.sight.path in names


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class Departure:
    """A domain as its host would send it."""

    guest: Guest
    live: Element | None  # in the form that another libvirt can take over; None if it is shut off
    stored: Element | None  # None if it is transient
    paused: bool
    hindrances: tuple[str, ...]  # snapshots and jobs, each in a few words
    storage: tuple[Held, ...]
    origin: Connection
    host_cpu: frozenset[str]  # its host's model and features, if the guest is given all of those

    @property
    def name(self) -> str:
        """The domain's name."""
        return self.guest.name

    @property
    def root(self) -> Element:
        """The domain as it runs, or else as it is defined."""
        return next(root for root in (self.live, self.stored) if root is not None)


def read_departure(connection: Connection, guest: Guest, storage: Storage) -> Departure:
    """Read a domain for migration. The connection must be writable, to show its secrets."""
    api, source = libvirt(), f'domain "{guest.name}"'
    root = guest.definition()
    stored, live = root if guest.persistent else None, None
    with acting_on(connection, guest.uuid, f'read "{guest.name}"') as domain:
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
            storage=tuple(held_by(storage, guest)),
            origin=connection,
            host_cpu=host_cpu(connection, root) if guest.running else frozenset(),
        )


def _has_job(domain: Any, target: Element) -> bool:
    with suppress(libvirt().libvirtError):  # an empty drive, or one that another process serves
        return bool(domain.blockJobInfo(target.get("dev")))
    return False


def held_by(storage: Storage, guest: Guest) -> Iterator[Held]:
    """A domain's storage. A running guest's XML has whole chains; a definition's may not."""
    running = stores(parse_domain(guest.live_xml, guest.name)) if guest.live_xml else []
    yield from (Held(store, storage.look(store), True, False) for store in running)
    seen = {store.name for store in running}
    for top in stores(guest.definition()):
        for store, sight in () if top.name in seen else storage.chain(top):
            yield Held(store, sight, False, guest.running)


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


def cpu_differences(departure: Departure, destination: Connection) -> set[str]:
    """How the CPUs of two hosts differ, leaving out what only one of the two libvirts can name."""
    ours, theirs = departure.host_cpu, host_cpu(destination, departure.root)
    found = set(ours ^ theirs)
    if not all(any("vmx-" in name for name in cpu) for cpu in (ours, theirs)):
        found = {name for name in found if "vmx-" not in name}  # libvirt 9.0 lists none of these
    with failing(f"compare CPUs on {destination.uri}"):
        if departure.origin.raw.getLibVersion() == destination.raw.getLibVersion():
            return found
    return {
        name
        for name in found
        if _knows(departure.origin, name)
        is _knows(destination, name)  # a model is known to neither
    }


def _knows(connection: Connection, feature: str) -> bool:
    """Whether this libvirt has a name for a feature of x86 CPUs."""
    cpu = etree.Element("cpu")
    add(cpu, "arch", "x86_64")
    add(cpu, "model", "486")
    add(cpu, "feature", name=feature.removeprefix("no "))
    try:
        connection.raw.baselineCPU([etree.tostring(cpu, encoding="unicode")])
    except libvirt().libvirtError:
        return False
    return True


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
