"""Watching the guests that run on this machine."""

import itertools
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext

from vmplace.errors import (
    FileSystemError,
    UnsupportedError,
    WrongHostError,
)
from vmplace.host.model import Host
from vmplace.hypervisor.connection import Connection, connect
from vmplace.hypervisor.history import utc_now
from vmplace.hypervisor.inventory import Guest, guests_by_name, read_host
from vmplace.idset import EMPTY
from vmplace.inventory.domains import check_names
from vmplace.notice import Notice
from vmplace.runtime.counters import rates, read_counters
from vmplace.runtime.intruders import watching
from vmplace.runtime.locality import GuestStat, Stat, guest_stat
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
            before = read_counters()
            seen = _guest_stats(host, guests.values(), names, seconds)
            elapsed, changes = round(time.monotonic() - start, 2), rates(before, read_counters())
            operator.show(Stat(utc_now(), elapsed, tuple(host.node), tuple(seen.values()), changes))
            for name in (name for name in to_check if name not in seen):
                operator.notice(Notice("not-running", f'"{name}" is not running', name))


def _guest_stats(
    host: Host, guests: Collection[Guest], names: Collection[str], seconds: float
) -> dict[str, GuestStat]:
    """Measure the named guests or all, and watch the cores of those with dedicated vCPUs."""
    chosen = [guest for guest in guests if guest.running and (not names or guest.name in names)]
    domains = {guest.name: guest.domain() for guest in chosen}
    cores = {n: host.whole_cores(d.placement.on(host).dedicated_cpus) for n, d in domains.items()}
    watched = EMPTY.union(*cores.values())
    with watching(watched) if watched else nullcontext() as watch:
        seen = measure_guests(chosen, seconds)
    qemus = {guest.pid: guest.name for guest in guests if guest.pid}

    def summed_up(name: str) -> GuestStat:
        domain, pid, own = domains[name], seen[name].process.pid, cores[name]
        intrusion = watch.intrusion(own, pid, qemus, domain.hostdevs) if watch and own else None
        return guest_stat(host, domain.placement, seen[name], intrusion)

    return {name: summed_up(name) for name in sorted(seen)}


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
