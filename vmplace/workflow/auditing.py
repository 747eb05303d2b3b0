"""Gathering a host, its state and its domains, and auditing them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from vmplace.audit.catalog import any_remedy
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
from vmplace.notice import Notice
from vmplace.runtime.process import Region, Thread, read_process, read_threads
from vmplace.runtime.system import ARCHIVED, System, local_system, read_system
from vmplace.workflow.operator import Operator
from vmplace.xmlparse import Element

_SAMPLE_SECONDS = 1.0  # over which this machine's interrupts are counted


@dataclass(frozen=True)
class AuditInputs:
    """The arguments and options of `audit` that are the same for each connection."""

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

    @property
    def may_be_fixed(self) -> bool:
        """Whether `--fix` has whole domains to work on, and a remedy for one of the findings."""
        whole = all(vm.fragment is None for vm in self.scene.vms)
        return whole and any_remedy(self.report.faults)


class Audits(NamedTuple):
    """The audits of one host or several."""

    audits: list[Audit]
    failures: Mapping[str, str]  # the error for each URI that was not reached
    unreached: Mapping[str, str] | None = None  # with a fleet file, the host's name for each


def waivers_in(paths: Sequence[Path]) -> list[Waiver]:
    """The waivers of all these files."""
    if not paths:
        return []
    from vmplace.inventory.waiverfile import read_waivers  # YAML is slow to import

    return [waiver for path in paths for waiver in read_waivers(path)]


def audit_hosts(
    inputs: AuditInputs, uris: Sequence[str], fleet: Path | None, operator: Operator
) -> Audits:
    """Audit a fleet, or else each connection. Among several hosts, one may be down."""
    if fleet:
        from vmplace.workflow.fleet_audit import audit_fleet

        with operator.working("auditing the hosts"):
            found = audit_fleet(inputs, fleet)
        for uri, text in found.failures.items():
            operator.notice(Notice("unreachable", text, uri))
    else:
        found = _audit_each(inputs, uris, operator)
    if not found.failures:
        check_names(inputs, found.audits)
    return found


def _audit_each(inputs: AuditInputs, uris: Sequence[str], operator: Operator) -> Audits:
    audits, failures = [], {}
    for uri in uris or (None,):
        try:
            audits.append(audit_host(inputs, uri))
        except SystemFailureError as error:
            if uri is None:
                offline = "or audit files, as in: vmplace audit FILE... --host SRC"
                raise error.reworded(error.message, f"{error.hint}; {offline}") from error
            if len(uris) == 1:
                raise
            failures[uri] = error.message
            operator.notice(error.as_notice())
    return Audits(audits, failures)


def audit_notices(audits: Sequence[Audit], inputs: AuditInputs) -> Iterator[Notice]:
    """A notice for each sign that the audit did not cover what the user meant."""
    if inputs.host_source and not inputs.targets and audits[0].uri is None:
        text = "only the host was audited; name domain XML files, or pass --connect URI"
        yield Notice("host-only", text)
    waived = [(w.finding, audit.scene.host.name) for audit in audits for w in audit.report.waived]
    for waiver in inputs.waivers:
        if not any(waiver.covers(finding, host) for finding, host in waived):
            text = f"{waiver.where}: this waiver of {waiver.rule} matches no finding"
            yield Notice("unused-waiver", text)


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
    """The kernel's state: this machine's if the host was read from its files, or else a dump's."""
    if local and host.cmdline is not None:
        return local_system(host, _SAMPLE_SECONDS if sample else 0)
    if not isinstance(source, str) or source.lower() in NAMES:
        return System()
    dump = open_dump(Path(source), ARCHIVED)
    return read_system(dump, host) if dump else System()
