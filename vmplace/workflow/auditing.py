"""Gathering a host, its state and its domains, and auditing them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from vmplace.audit.findings import Report
from vmplace.audit.run import audit
from vmplace.audit.scene import Scene
from vmplace.audit.waivers import Waiver
from vmplace.domain.read import parse_domain
from vmplace.errors import NotFoundError, SystemFailureError, suggest
from vmplace.host.bundled import NAMES
from vmplace.host.detect import open_dump
from vmplace.host.model import Host
from vmplace.inventory.domains import sort_targets
from vmplace.inventory.lenient import read_files, read_guests
from vmplace.inventory.source import Source, opened, read_inventory
from vmplace.inventory.state import state_of
from vmplace.model.state import ExistingDomain
from vmplace.runtime.process import Region, Thread, read_process, read_threads
from vmplace.runtime.system import ARCHIVED, System, local_system, read_system
from vmplace.xmlparse import Element

_SAMPLE_SECONDS = 1.0  # over which this machine's interrupts are counted


@dataclass(frozen=True)
class AuditInputs:
    """What the user gave, but for the connection."""

    targets: Sequence[str] = ()  # names of domains, XML files and folders of them
    host_source: str | None = None
    node_memory_kib: int | None = None
    waivers: Sequence[Waiver] = ()
    policy: Path | None = None


@dataclass(frozen=True)
class Audit:
    """One host's audit, with what it was made from."""

    scene: Scene
    report: Report
    uri: str | None
    only: frozenset[str]  # the domains that the user picked among those of a connection
    xml: Mapping[str, bytes] = field(repr=False)  # each VM's definition, by its name in the scene

    @cached_property
    def definitions(self) -> Mapping[str, Element]:
        """Each VM's definition as a tree, which only a fix needs."""
        return {name: parse_domain(xml, name) for name, xml in self.xml.items()}


def audit_host(inputs: AuditInputs, uri: str | None = None) -> Audit:
    """Audit the files that were named, the domains of a connection, or both together.

    Without `uri`, the default connection is used if a name needs it, or if nothing was given.
    """
    names, paths = sort_targets(inputs.targets)
    if not uri and (names or (inputs.host_source is None and not paths)):
        from vmplace.hypervisor.connection import default_uri

        uri = default_uri()
    source = Source(uri, inputs.host_source, inputs.node_memory_kib, paths, inputs.policy)
    return judged(observe(source, names), inputs.waivers)


def judged(observed: Audit, waivers: Sequence[Waiver]) -> Audit:
    """What was observed, with its report."""
    return replace(observed, report=audit(observed.scene, waivers, observed.only))


def observe(source: Source, names: Sequence[str]) -> Audit:
    """All that an audit reads, with an empty report. `names` are the domains that were picked."""
    files = read_files(source.files)
    with opened(source.access) as connection:
        found = read_inventory(replace(source, access=connection))
        live, local = read_guests(found.guests.values()), found.local and source.host is None
        state = state_of(found.host, [*live.domains, *files.domains], found.policy)
        if connection or local:
            from vmplace.hypervisor.images import Images

            state = Images(connection).resolved_state(state)
    uri = connection.uri if connection else None
    vms = state.domains
    threads, guest_ram = _processes(vms)
    scene = Scene(
        state=state,
        system=_system(found.host, source.host, local, any(vm.dedicated for vm in vms)),
        connected=found.connected and not source.files,
        unreadable=live.unreadable | files.unreadable,
        threads=threads,
        guest_ram=guest_ram,
    )
    in_files = (domain.name for domain in files.domains)
    only = frozenset([*names, *in_files, *files.unreadable] if uri else ())
    return Audit(scene, Report((), ()), uri, only, live.xml | files.xml)


def check_names(inputs: AuditInputs, audits: Sequence[Audit]) -> None:
    """Each name that the user gave must be a domain on some host."""
    known = {name for one in audits for name in (*one.xml, *one.scene.unreadable)}
    for name in sort_targets(inputs.targets)[0]:
        if name not in known:
            raise NotFoundError(
                f'"{name}" is neither a file nor a domain of the connection',
                suggest(name, known) if known else "check the path, or the connection's URI",
            ).about(name)


def _processes(
    vms: Sequence[ExistingDomain],
) -> tuple[dict[str, tuple[Thread, ...]], dict[str, tuple[Region, ...]]]:
    """The guests' threads, which anyone may read, and their memory, which only root may."""
    threads, guest_ram = {}, {}
    for name, pid in ((vm.name, vm.pid) for vm in vms if vm.pid):
        try:
            process = read_process(pid)
            threads[name], guest_ram[name] = process.threads, process.guest_ram
        except SystemFailureError:
            with suppress(SystemFailureError):
                threads[name] = read_threads(pid)
    return threads, guest_ram


def _system(host: Host, source: Host | str | None, local: bool, sample: bool) -> System:
    """This machine's state counts only if the host was read from its files, too."""
    if local and host.cmdline is not None:
        return local_system(host, _SAMPLE_SECONDS if sample else 0)
    if not isinstance(source, str) or source.lower() in NAMES:
        return System()
    dump = open_dump(Path(source), ARCHIVED)
    return read_system(dump, host) if dump else System()
