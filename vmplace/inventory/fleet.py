"""A fleet's hosts, read side by side. One that fails or hangs does not hold up the others."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import parse_qs, urlsplit

from vmplace.errors import DuplicateError, SystemFailureError, UnreachableError, VmplaceError
from vmplace.inventory.source import Source, opened, read_inventory
from vmplace.inventory.state import Inventory
from vmplace.model.fleet import Fleet, FleetHost
from vmplace.model.state import HostState
from vmplace.spec.fleet import FleetFile, HostEntry, read_fleet_file

if TYPE_CHECKING:
    from vmplace.hypervisor.connection import Connection

_Result = TypeVar("_Result")
_AT_ONCE = 64  # open connections, each of which may be an ssh process


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class FleetInventory:
    """A fleet file, the fleet's state, and the inventory of each host that could be read."""

    file: FleetFile
    fleet: Fleet
    inventories: Mapping[str, Inventory]

    def changed(self, change: Callable[[HostState], HostState]) -> "FleetInventory":
        """The same fleet, with a change made to the state of each host."""
        hosts = tuple(replace(host, state=change(host.state)) for host in self.fleet.hosts)
        inventories = {h.name: replace(self.inventories[h.name], state=h.state) for h in hosts}
        return FleetInventory(self.file, replace(self.fleet, hosts=hosts), inventories)


def read_fleet(path: Path, policy: Path | None = None) -> FleetInventory:
    """Read every host of a fleet file. `policy` is for the hosts that name none."""
    file = read_fleet_file(path)
    found, failures = read_distinct(file, policy, lambda source: read_inventory(source).parsed())
    hosts = (
        FleetHost.of(found[entry.name].state, entry.labels, entry.closed)
        for entry in file.hosts
        if entry.name in found
    )
    if not found:
        name, cause = next(iter(failures.items()))
        raise UnreachableError(
            f"no host of {path} could be read; {name}: {cause}",
            "check each connect: with `virsh -c URI version`",
        )
    return FleetInventory(file, Fleet(tuple(hosts), failures), found)


def source_of(entry: HostEntry, policy: Path | None) -> Source:
    """Where a fleet's host is read from. `policy` is for an entry that names none.

    A folder under `existing` that holds no XML files stands for a host without domains.
    """
    files = [p for p in entry.existing if not p.is_dir() or any(p.glob("*.[xX][mM][lL]"))]
    policy = entry.policy or policy
    return Source(entry.uri, entry.source, entry.node_memory_kib, files, policy, entry.name)


def read_each(
    file: FleetFile, read: Callable[[HostEntry], _Result]
) -> tuple[dict[str, _Result], dict[str, str]]:
    """What `read` gives for each host, and why each of the others could not be reached.

    Bad input is raised, with the host's name.
    """
    outcomes = _in_threads([entry for entry in file.hosts if entry.uri], read, file.timeout)
    found, failures = {}, {}
    for entry in file.hosts:
        outcome = outcomes[entry.name] if entry.uri else _attempt(read, entry)
        if isinstance(outcome, SystemFailureError):
            failures[entry.name] = outcome.message
        elif isinstance(outcome, VmplaceError):
            message = f'{entry.where}: host "{entry.name}": {outcome.message}'
            raise outcome.reworded(message).about(entry.name) from outcome
        elif isinstance(outcome, Exception):
            raise outcome
        else:
            found[entry.name] = outcome
    return found, failures


def read_distinct(
    file: FleetFile, policy: Path | None, read: Callable[[Source], _Result]
) -> tuple[dict[str, _Result], dict[str, str]]:
    """As `read_each`, for each host's source. Two entries that lead to one host are refused."""
    daemons: dict[str, object] = {}

    def identified(entry: HostEntry) -> _Result:
        with opened(entry.uri) as connection:
            daemons[entry.name] = connection and _daemon(connection)
            return read(replace(source_of(entry, policy), access=connection))

    found, failures = read_each(file, identified)
    _refuse_one_host_twice([(e, daemons.get(e.name)) for e in file.hosts if e.name in found])
    return found, failures


def _daemon(connection: "Connection") -> object:
    """A value that is equal for two connections to one libvirt daemon. None if it is unknown."""
    from vmplace.hypervisor.identity import identity_of

    try:
        identity = identity_of(connection)
    except SystemFailureError:
        return None
    if identity.id:
        return identity
    # Until a daemon has an id, only the URI tells it from the machine's other daemons.
    uri = urlsplit(connection.uri)
    query = parse_qs(uri.query)
    user = uri.username if uri.path == "/session" else None
    driver = uri.scheme.partition("+")[0]
    return identity, driver, uri.path, user, *query.get("socket", ()), *query.get("root", ())


def _refuse_one_host_twice(daemons: list[tuple[HostEntry, object]]) -> None:
    """Refuse two entries for one daemon, as that host's cores would be given out twice."""
    first: dict[object, HostEntry] = {}
    for entry, daemon in daemons:
        if daemon and (other := first.setdefault(daemon, entry)) is not entry:
            raise DuplicateError(
                f'{entry.where}: "{entry.name}" is the same host as "{other.name}"; '
                f"see {other.where}",
                "list each host once; if these are two machines, give each its own host name",
            ).about(entry.name, other.name)


def ask_each(file: FleetFile, ask: "Callable[[Connection], _Result]") -> dict[str, _Result]:
    """What `ask` gives for a read-only connection to each host that answers."""
    from vmplace.hypervisor.connection import connect

    def read(entry: HostEntry) -> _Result:
        with connect(entry.uri) as connection:
            return ask(connection)

    return read_each(replace(file, hosts=tuple(e for e in file.hosts if e.uri)), read)[0]


def _attempt(read: Callable[[HostEntry], _Result], entry: HostEntry) -> _Result | Exception:
    try:
        return read(entry)
    except Exception as error:  # read_each raises it in the main thread
        return error


def _in_threads(
    entries: list[HostEntry], read: Callable[[HostEntry], _Result], seconds: int
) -> dict[str, _Result | Exception]:
    """Read each host in a thread of its own, with `seconds` to answer.

    A libvirt call cannot be cancelled, so a thread that is past its time is left behind.
    That rules out ThreadPoolExecutor, which waits for its threads when the program ends.
    """
    done: queue.SimpleQueue[tuple[str, _Result | Exception]] = queue.SimpleQueue()
    outcomes: dict[str, _Result | Exception] = {}
    waiting = deque(entries)
    deadlines: dict[str, float] = {}  # the earliest first

    def work(entry: HostEntry) -> None:
        done.put((entry.name, _attempt(read, entry)))

    while waiting or deadlines:
        while waiting and len(deadlines) < _AT_ONCE:
            entry = waiting.popleft()
            deadlines[entry.name] = time.monotonic() + seconds
            threading.Thread(target=work, args=(entry,), daemon=True).start()
        name, deadline = next(iter(deadlines.items()))
        try:
            name, outcome = done.get(timeout=max(deadline - time.monotonic(), 0))
        except queue.Empty:
            outcome = UnreachableError(f"no answer within {seconds} s", "raise timeout:")
        if deadlines.pop(name, None) is not None:
            outcomes[name] = outcome
    return outcomes
