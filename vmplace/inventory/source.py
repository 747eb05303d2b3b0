"""Reading a host: its hardware, its domains and its policy. Every command starts here.

libvirt and the readers of domain XML are imported where they are used, as a plan for an empty
host on paper needs neither.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from vmplace.frozen import frozen
from vmplace.host.load import load_host, local_host
from vmplace.host.model import Host
from vmplace.inventory.policy import find_policy
from vmplace.model.policy import HostPolicy
from vmplace.model.state import HostState
from vmplace.notice import Notice

if TYPE_CHECKING:
    from vmplace.hypervisor.connection import Access, Connection
    from vmplace.hypervisor.inventory import Guest
    from vmplace.inventory.domains import DomainWithXml
    from vmplace.inventory.state import Inventory


@frozen
class Source:
    """Where a host is read from. The default is this machine, without asking libvirt."""

    access: "Access | None" = None  # the URI or the open connection that has its domains
    host: Host | str | None = None  # its hardware or what --host names, instead of asking for it
    node_memory_kib: int | None = None
    files: Sequence[Path] = ()  # the XML of further domains, or folders of it
    policy: Path | None = None  # the default for this machine is its own policy file
    name: str | None = None  # what to call the host, instead of its own name

    def or_default_connection(self) -> "Source":
        """This source, with this machine's libvirt if it names no connection and no host."""
        if self.access or self.host is not None:
            return self
        from vmplace.hypervisor.connection import check_no_domains, default_available, default_uri

        if default_available():
            return replace(self, access=default_uri())
        check_no_domains()
        return self


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class RawInventory:
    """All that was read from a `Source`. The domains' XML is parsed when it is first needed."""

    host: Host
    guests: "Mapping[str, Guest]"  # the domains of the connection, by name
    files: Sequence[Path]
    policy: HostPolicy | None  # from `find_policy`, before the domains' own records are added
    connected: bool
    local: bool  # the host is this machine
    described: bool  # the hardware is not all as the host itself reports it

    @cached_property
    def on_connection(self) -> "Mapping[str, DomainWithXml]":
        """The domains of the connection, by name."""
        from vmplace.inventory.domains import from_guest

        return {name: from_guest(guest) for name, guest in self.guests.items()}

    @cached_property
    def in_files(self) -> "Mapping[str, DomainWithXml]":
        """The domains in the files, by name."""
        from vmplace.inventory.domains import from_files

        return from_files(self.files)

    def parsed(self, others: "Iterable[DomainWithXml]" = ()) -> "Inventory":
        """The host with its domains, and with those of `others` whose names it lacks.

        A file stands in for the connection's domain of the same name.
        """
        from vmplace.inventory.state import inventory_of

        domains = (*others, *self.on_connection.values(), *self.in_files.values())
        return inventory_of(self.host, domains, self.policy)

    @cached_property
    def state(self) -> HostState:
        """The host with its domains and the policy that is in force."""
        return self.parsed().state

    @property
    def notices(self) -> list[Notice]:
        """A notice if the host is this machine and libvirt could not be asked for its domains."""
        text = (
            "libvirt's daemon or Python module is missing, so the domains on this machine were "
            "not counted; pass --connect URI, or their XML with --existing"
        )
        return [Notice("domains-not-counted", text)] if self.local and not self.connected else []


def read_inventory(source: Source) -> RawInventory:
    """Read a host once. A connection that this opens is closed again before it returns."""
    with opened(source.access) as connection:
        guests = {}
        if connection:
            from vmplace.hypervisor.inventory import guests_by_name

            guests = guests_by_name(connection)
        host = find_host(replace(source, access=connection))
        local = connection.local if connection else source.host is None
        policy = find_policy(source.policy, connection, this_machine=local)
    described = source.host is not None or source.node_memory_kib is not None
    return RawInventory(host, guests, source.files, policy, bool(connection), local, described)


def find_host(source: Source) -> Host:
    """The hardware alone: as it is described, else behind the connection, else this machine's."""
    if source.host is not None:
        host = load_host(source.host) if isinstance(source.host, str) else source.host
    elif source.access is not None:
        from vmplace.hypervisor.connection import connect
        from vmplace.hypervisor.inventory import read_host

        with connect(source.access) as connection:
            host = read_host(connection)
    else:
        host = local_host()
    if source.node_memory_kib is not None:
        from vmplace.host.survey import with_node_memory

        host = with_node_memory(host, source.node_memory_kib)
    return replace(host, name=source.name) if source.name else host


@contextmanager
def opened(access: "Access | None") -> "Iterator[Connection | None]":
    """A connection to read from, or None for a host on paper."""
    if not access:
        yield None
        return
    from vmplace.hypervisor.connection import connect

    with connect(access) as connection:
        yield connection
