"""Watching the guests that run on this machine."""

import itertools
import time
from collections.abc import Collection, Mapping, Sequence

from vmplace.errors import (
    FileSystemError,
    UnsupportedError,
    WrongHostError,
)
from vmplace.host.model import Host
from vmplace.hypervisor.connection import Connection, connect
from vmplace.hypervisor.history import utc_now
from vmplace.hypervisor.inventory import Guest, guests_by_name, read_host
from vmplace.inventory.domains import check_names
from vmplace.notice import Notice
from vmplace.runtime.counters import rates, read_counters
from vmplace.runtime.locality import Stat, guest_stat
from vmplace.runtime.sampling import Activity, measure
from vmplace.workflow.operator import Operator


def watch(
    uri: str | None, names: Collection[str], seconds: float, count: int | None, operator: Operator
) -> None:
    """Show `count` Stats, or by default endless ones, of the named guests or of all that run."""
    with connect(uri) as connection:
        host, start = watched_host(connection), time.monotonic()
        for number in itertools.islice(itertools.count(), count):
            guests = guests_by_name(connection)
            to_check = () if number else sorted(set(names))
            check_names(to_check, guests)
            chosen = [guest for guest in guests.values() if not names or guest.name in names]
            before = read_counters()
            seen = measure_guests(chosen, seconds)
            stats = tuple(guest_stat(host, guests[n].placement(), seen[n]) for n in sorted(seen))
            elapsed, changes = round(time.monotonic() - start, 2), rates(before, read_counters())
            operator.show(Stat(utc_now(), elapsed, tuple(host.node), stats, changes))
            for name in (name for name in to_check if name not in seen):
                operator.notice(Notice("not-running", f'"{name}" is not running', name))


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
    """The activity of each of these guests that runs throughout, by name."""
    pids = {guest.name: guest.pid for guest in guests if guest.pid}
    if not pids and any(guest.running for guest in guests):
        raise FileSystemError(
            "cannot find the QEMU process of any running guest",
            "run as root, on the host itself rather than in a container",
        )
    return measure(pids, seconds)
