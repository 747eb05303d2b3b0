"""The hosts that a migration works on: their connections, and their locks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from vmplace.errors import CannotMigrateError, UsageError
from vmplace.host.model import Host
from vmplace.hypervisor.connection import Connection, connect, keep_alive, start_event_loop
from vmplace.hypervisor.history import folder_of
from vmplace.hypervisor.identity import identity_of
from vmplace.hypervisor.lock import SameHostError
from vmplace.hypervisor.migration.record import Endpoint, Link
from vmplace.hypervisor.migration.volumes import Storage
from vmplace.inventory.source import RawInventory, Source, find_host, read_inventory
from vmplace.spec.fleet import FleetFile
from vmplace.workflow.operator import Operator
from vmplace.workflow.recovery import changing


def endpoints_of(file: FleetFile, policy: Path | None) -> dict[str, Endpoint]:
    """The connected hosts of a fleet, by name. `policy` is for those that name none."""
    return {
        entry.name: Endpoint(entry.name, entry.uri, _absolute(entry.policy or policy), file.timeout)
        for entry in file.hosts
        if entry.uri
    }


def _absolute(path: Path | None) -> str | None:
    return str(path.absolute()) if path else None


@dataclass(frozen=True)
class OpenHost:
    """One end of a migration, with a writable connection. To change it, hold its lock."""

    endpoint: Endpoint
    connection: Connection

    @cached_property
    def host(self) -> Host:
        """Its hardware, as it was when it was first needed."""
        return find_host(Source(self.connection, name=self.endpoint.name))

    @cached_property
    def storage(self) -> Storage:
        """Its storage pools, each of which is listed once."""
        return Storage(self.connection)

    def read(self) -> RawInventory:
        """Its domains, its pools of huge pages and its policy as they are now."""
        policy = Path(self.endpoint.policy) if self.endpoint.policy else None
        return read_inventory(Source(self.connection, policy=policy, name=self.endpoint.name))


class Route(NamedTuple):
    """The two hosts of a migration."""

    source: OpenHost
    destination: OpenHost

    @property
    def link(self) -> Link:
        """Their connections."""
        return Link(self.source.connection, self.destination.connection)


class Hosts(ExitStack):
    """The hosts that a run has connected to. Leaving the `with` block closes the connections."""

    def __init__(self, operator: Operator) -> None:
        super().__init__()
        self.operator = operator
        self._open: dict[Endpoint, OpenHost] = {}

    def open(self, end: Endpoint) -> OpenHost:
        """Connect to a host, unless that is done already."""
        if end not in self._open:
            start_event_loop()  # first, or the connection could not notice a dead host
            connection = self.enter_context(connect(end.uri, readonly=False, timeout=end.timeout))
            keep_alive(connection)
            # Only a daemon of the QEMU driver takes new XML for the guest and for its definition.
            if not connection.qemu or "/embed" in connection.uri:
                raise CannotMigrateError(
                    f"cannot migrate with {connection.uri}: it is not a daemon of libvirt's QEMU "
                    "driver",
                    "give `virsh migrate --xml` the XML from `vmplace plan --keep-topology`",
                )
            self._open[end] = OpenHost(end, connection)
        return self._open[end]

    @contextmanager
    def route(self, source: Endpoint, destination: Endpoint, lock: bool = True) -> Iterator[Route]:
        """Both hosts, by default locked. All runs lock hosts in one order, so none deadlock."""
        same = UsageError(f"{source.name} is both source and destination", "name another with --to")
        if folder_of(source.uri) == folder_of(destination.uri):
            raise same
        route = Route(self.open(source), self.open(destination))
        with ExitStack() as locks:
            for connection in sorted(route.link, key=identity_of) if lock else ():
                try:
                    locks.enter_context(changing(connection, self.operator))
                except SameHostError as error:
                    raise same from error
            yield route
