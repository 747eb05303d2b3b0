"""Watching the guests that run on this machine."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence

from vmplace.errors import (
    FileSystemError,
    UnsupportedError,
    WrongHostError,
)
from vmplace.host.model import Host
from vmplace.hypervisor.connection import Connection, connect
from vmplace.hypervisor.inventory import Guest, list_guests, read_host
from vmplace.inventory.domains import check_names
from vmplace.runtime.counters import rates, read_counters
from vmplace.runtime.locality import Stat, guest_stat
from vmplace.runtime.sampling import Activity, measure


def watch(uri: str | None, names: Collection[str], seconds: float) -> Iterator[Stat]:
    """One Stat after another, without end. With no names, of every guest that runs just then."""
    with connect(uri) as connection:
        host = watched_host(connection)
        guests = list_guests(connection)
        check_names(names, {guest.name for guest in guests})
        start = time.monotonic()
        while True:
            chosen = [guest for guest in guests if not names or guest.name in names]
            before = read_counters()
            seen = measure_guests(chosen, seconds)
            yield Stat(
                time=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
                elapsed=round(time.monotonic() - start, 2),
                nodes=tuple(host.node),
                guests=tuple(
                    guest_stat(host, guest.placement(), seen[guest.name])
                    for guest in chosen
                    if guest.name in seen
                ),
                rates=rates(before, read_counters()),
            )
            guests = list_guests(connection)


def watched_host(connection: Connection) -> Host:
    """The connection's host, which must be this machine, with guests that are processes."""
    if not connection.local:
        raise WrongHostError(
            f"the guests of {connection.uri} are not processes of this machine",
            "run this command on their host: it reads /proc",
        )
    host = read_host(connection)
    if host.hypervisor == "xen":
        raise UnsupportedError(
            "Xen's guests are not processes that Dom0 can watch",
            "use xentop and `xl vcpu-list`",
        )
    return host


def measure_guests(guests: Sequence[Guest], seconds: float) -> Mapping[str, Activity]:
    """The activity of those that run throughout, by name."""
    pids = {guest.name: guest.pid for guest in guests if guest.pid}
    if not pids and any(guest.running for guest in guests):
        raise FileSystemError(
            "cannot find the QEMU process of any running guest",
            "run as root, on the host itself rather than in a container",
        )
    return measure(pids, seconds)
