"""What is behind a connection: the host and its guests. Nothing here changes anything."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from vmplace.domain.read import parse_domain, read_domain
from vmplace.host.capabilities import read_capabilities
from vmplace.host.load import prefer_local
from vmplace.host.model import Host, Node
from vmplace.host.nodedev import pci_devices
from vmplace.host.pci import Device
from vmplace.hypervisor.abilities import ask_abilities
from vmplace.hypervisor.connection import Connection, embed_root, failing, libvirt
from vmplace.hypervisor.incoming import HIDES_ITS_XML, is_incoming, outline
from vmplace.hypervisor.xen import ask_xen
from vmplace.model.domain import Domain
from vmplace.model.placement import Placement
from vmplace.xmlparse import Element, parse_xml

# A command asks for a host's capabilities before each of its checks, and they seldom change.
_read_once = lru_cache(maxsize=128)(read_capabilities)


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class Guest:
    """A domain that libvirt knows."""

    name: str
    uuid: str
    xml: bytes  # the stored definition, with its secrets unless the connection is read-only
    live_xml: bytes | None  # what it runs with now
    running: bool  # or paused
    autostart: bool
    persistent: bool
    managed_save: bool
    pid: int | None  # of its QEMU, on a local connection
    run_id: str | None = None  # differs at each start: libvirt's id, which a reboot reuses, and pid
    incoming: bool = False  # it is migrating to this host

    @property
    def number(self) -> int:
        """libvirt's id, which is higher for a guest that started later. 0 if it is shut off."""
        return int((self.run_id or "0").partition(":")[0])

    def definition(self) -> Element:
        """Its stored definition, parsed anew, so the caller may change it."""
        return parse_domain(self.xml, f'domain "{self.name}"')

    def domain(self) -> Domain:
        """What it runs with now. `inventory.domains.from_guest` also reads its definition."""
        source = f'the running "{self.name}"'
        return read_domain(parse_domain(self.live_xml or self.xml, source), source)

    def placement(self) -> Placement:
        """Where it runs now."""
        return self.domain().placement


def list_guests(connection: Connection) -> list[Guest]:
    """Every domain, in order of name. Xen's Domain-0 is the host, and is left out."""
    with failing(f"list the domains of {connection.uri}"):
        domains = [domain for domain in connection.raw.listAllDomains() if domain.ID() != 0]
    guests = filter(None, (find_guest(connection, domain.UUIDString()) for domain in domains))
    return sorted(guests, key=lambda guest: guest.name)


def guests_by_name(connection: Connection) -> dict[str, Guest]:
    """The same domains, by name."""
    return {guest.name: guest for guest in list_guests(connection)}


def find_guest(connection: Connection, uuid: str) -> Guest | None:
    """The domain with this UUID, if there is one."""
    with failing(f"read domain {uuid}"):
        try:
            return _read_guest(connection, connection.raw.lookupByUUIDString(uuid))
        except libvirt().libvirtError as error:
            if error.get_error_code() == libvirt().VIR_ERR_NO_DOMAIN:
                return None
            raise


def _read_guest(connection: Connection, domain: Any) -> Guest:
    secure = 0 if connection.readonly else libvirt().VIR_DOMAIN_XML_SECURE
    running = bool(domain.isActive())
    pid = _pid(connection.uri, domain.name()) if running and connection.local else None
    incoming = running and connection.qemu and is_incoming(domain)
    live_xml: bytes | None
    if incoming and connection.raw.getLibVersion() in HIDES_ITS_XML:
        xml = live_xml = outline(domain)
    else:
        xml = domain.XMLDesc(secure | libvirt().VIR_DOMAIN_XML_INACTIVE).encode()
        live_xml = domain.XMLDesc(secure).encode() if running else None
    return Guest(
        incoming=incoming,
        name=domain.name(),
        uuid=domain.UUIDString(),
        xml=xml,
        live_xml=live_xml,
        running=running,
        autostart=bool(if_supported(domain.autostart)),
        persistent=bool(domain.isPersistent()),
        managed_save=bool(if_supported(domain.hasManagedSaveImage)),
        pid=pid,
        run_id=f"{domain.ID()}:{pid or 0}" if running else None,
    )


@contextmanager
def acting_on(connection: Connection, uuid: str, action: str) -> Iterator[Any]:
    """libvirt's domain with this UUID. Errors in the block become "cannot `action`: reason"."""
    with failing(action):
        yield connection.raw.lookupByUUIDString(uuid)


def if_supported(call: Any, *args: Any) -> Any:
    """The result of a libvirt call, or None from a driver that does not have it."""
    try:
        return call(*args)
    except libvirt().libvirtError as error:
        if error.get_error_code() == libvirt().VIR_ERR_NO_SUPPORT:
            return None
        raise


def _pid(uri: str, name: str) -> int | None:
    if root := embed_root(uri):
        folder = root / "run/qemu"
    elif urlsplit(uri).path == "/session":
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(os.environ.get("XDG_RUNTIME_DIR") or cache) / "libvirt/qemu/run"
    else:
        folder = Path("/run/libvirt/qemu")
    try:
        return int((folder / f"{name}.pid").read_text())
    except (OSError, ValueError):
        return None


def read_host(connection: Connection) -> Host:
    """The host behind a connection. Under Xen, this machine's sysfs would show only Domain-0."""
    with failing(f"read the host behind {connection.uri}"):
        reported = reported_host(connection)
        near = connection.local and reported.hypervisor != "xen"
        host = prefer_local(reported) if near else reported
        if host is reported:
            host = replace(
                host,
                name=connection.raw.getHostname(),
                nodes=tuple(_with_free_pages(connection, node) for node in host.nodes),
                devices=tuple(sorted(_devices(connection), key=lambda device: device.address)),
            )
        host = replace(
            host,
            hypervisor=reported.hypervisor,
            libvirt_version=connection.raw.getLibVersion(),
            security_driver=reported.security_driver,
            max_vcpus=reported.max_vcpus,
            tsc=reported.tsc,
        )
        if not connection.is_system:  # `enforce` looks after the system daemon's guests alone
            host = replace(host, fences=None, enforced=None)
        if host.hypervisor == "xen" and connection.uri.startswith("xen"):
            host = ask_xen(connection, host)
        return ask_abilities(connection, host)


def read_node(connection: Connection, node: int) -> Node | None:
    """One node with its pools of huge pages as they are now, if the host still has it."""
    with failing(f"read the huge pages of node {node}"):
        found = reported_host(connection).node.get(node)
        return found and _with_free_pages(connection, found)


def capabilities_of(connection: Connection) -> bytes:
    """libvirt's description of the host, as XML."""
    with failing(f"read the capabilities of {connection.uri}"):
        return str(connection.raw.getCapabilities()).encode()


def reported_host(connection: Connection) -> Host:
    """The host as libvirt's capabilities describe it, which may be out of date."""
    return _read_once(capabilities_of(connection), f"the capabilities of {connection.uri}")


def _with_free_pages(connection: Connection, node: Node) -> Node:
    sizes = [pool.page_kib for pool in node.pools]
    free = if_supported(connection.raw.getFreePages, sizes, node.id, 1) if sizes else None
    if not free:
        return node
    pools = (replace(p, free=min(p.total, free[node.id][p.page_kib])) for p in node.pools)
    return replace(node, pools=tuple(pools))


def _devices(connection: Connection) -> Iterator[Device]:
    """The PCI devices. A host whose node device daemon is off, or absent, has none to show."""
    try:
        described = [device.XMLDesc() for device in connection.raw.listAllDevices()]
    except libvirt().libvirtError:
        return
    roots = [parse_xml(text.encode(), f"a device of {connection.uri}") for text in described]
    yield from pci_devices(roots)
