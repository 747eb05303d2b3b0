"""From what the user gave to a validation: which VMs, reached how, and whether that is safe."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vmplace.bench.build import find_harness
from vmplace.bench.machine import Machine, read_machine
from vmplace.bench.runner import LocalRunner
from vmplace.domain.read import parse_domain, read_domain
from vmplace.errors import (
    DuplicateError,
    NotFoundError,
    NotOnHostError,
    UnsupportedError,
    UsageError,
    WrongHostError,
    suggest,
)
from vmplace.files import read_bytes
from vmplace.host.load import local_host
from vmplace.hypervisor.connection import Connection, connect
from vmplace.hypervisor.inventory import Guest, guests_by_name
from vmplace.idset import EMPTY, format_ids
from vmplace.inventory.domains import locate
from vmplace.notice import Notice
from vmplace.spec.scalars import parse_domain_source
from vmplace.validate.bandwidth import Method, host_seats
from vmplace.validate.boot import read_kernel
from vmplace.validate.fenced import can_join, local_fences, out_of_reach, require_unfenced
from vmplace.validate.noise import NoiseMethod
from vmplace.validate.results import Validation
from vmplace.validate.room import require_room
from vmplace.validate.session import Session, Subject
from vmplace.workflow.benching import ask_about, core_owners, require_local
from vmplace.workflow.operator import Operator
from vmplace.workflow.plan.definitions import domain_trees
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import plan_from
from vmplace.xmlparse import Element

_ELSEWHERE = "validate on the host that it was planned for"


@dataclass(frozen=True)
class ValidateOptions:
    """The options of `validate` beside those of `plan`."""

    guests: tuple[str, ...] = ()  # existing domains to take as they are, by name or file
    only: tuple[str, ...] = ()  # the VMs of the plan to validate; empty for all
    twin: bool = False  # boot a twin even of a running VM
    together: bool = False
    compare: bool = False
    kernel: Path | None = None
    harness: Path | None = None
    ssh: tuple[str, ...] = ()  # [NAME=]DESTINATION
    ssh_config: Path | None = None
    timeout: float = 300
    method: Method = field(default_factory=Method)
    noise: NoiseMethod = field(default_factory=NoiseMethod)

    @property
    def only_twins(self) -> bool:
        """Whether running guests are left alone."""
        return self.twin or self.compare


def validate(inputs: PlanInputs, options: ValidateOptions, operator: Operator) -> Validation:
    """Validate the VMs. If that would slow running VMs, the operator is asked first."""
    with connect(inputs.uri, readonly=False) as connection:
        require_local(connection)
        guests = guests_by_name(connection)
        runner = LocalRunner(find_harness(options.harness))
        host = read_machine(runner)
        _require_one_source(inputs, options, guests)
        definitions = (
            _existing(options, guests)
            if options.guests
            else _planned(connection, inputs, host, operator.say)
        )
        subjects = _subjects(definitions, options, guests)
        for subject in subjects:
            _require_runnable(subject, host)
        twins = [subject.placement for subject in subjects if subject.via == "twin"]
        for some in [twins] if options.together else [[twin] for twin in twins]:
            require_room(some, host)
        session = Session(
            connection=connection,
            host=runner,
            harness=read_bytes(runner.harness),
            kernel=read_kernel(options.kernel) if twins else b"",
            method=options.method,
            timeout=max(options.timeout, 2 * options.noise.seconds),
            ssh_config=options.ssh_config,
            say=operator.say,
            noise=options.noise,
            hardware=local_host(),
        )
        ask_about(list(_warnings(subjects, options, host, guests)), operator)
        return _run(session, subjects, options)


def _run(session: Session, subjects: Sequence[Subject], options: ValidateOptions) -> Validation:
    if options.together:
        results, together = session.together(subjects)
    else:
        results, together = list(map(session.alone, subjects)), ()
    return Validation(
        host=os.uname().nodename,
        threshold=options.method.threshold,
        repeats=options.method.repeats,
        vms=tuple(results),
        together=together,
        compare=session.compare(subjects[0], results[0]) if options.compare else (),
    )


def _require_one_source(
    inputs: PlanInputs, options: ValidateOptions, guests: Mapping[str, Guest]
) -> None:
    hint = "give a spec, a saved plan or --vms N; or else --guest NAME for a domain as it is"
    planned = inputs != PlanInputs(uri=inputs.uri)
    if planned and options.guests:
        raise UsageError("--guest cannot go with a spec or the options of a plan", hint)
    if not planned and not options.guests:
        raise UsageError("there is nothing to validate", hint)
    if (spec := str(inputs.spec or "")) in guests and not os.path.lexists(spec):
        raise UsageError(f'"{spec}" is a domain, not a spec file', f"pass --guest {spec}")


def _planned(
    connection: Connection, inputs: PlanInputs, host: Machine, say: Callable[[str], None]
) -> Iterable[Element]:
    on_paper = inputs.host_source is not None and not inputs.uri  # as for `plan`
    plan = plan_from(inputs, None if on_paper else connection)
    if {frozenset(core.cpus) for core in plan.host.cores} != {cpu.siblings for cpu in host.cpus}:
        raise WrongHostError(
            f"the plan is for {plan.host.name}, whose cores are not this machine's", _ELSEWHERE
        )
    for notice in plan.notices:
        say(notice)
    return domain_trees(plan, connection).values()


def _existing(options: ValidateOptions, guests: Mapping[str, Guest]) -> Iterator[Element]:
    """What each domain runs with now or, for a twin, what it would start with."""
    for name in options.guests:
        found = locate(parse_domain_source(name, Path.cwd()), guests)
        guest = None if options.only_twins or found.existing.file else guests[found.existing.name]
        yield parse_domain(guest.live_xml, name) if guest and guest.live_xml else found.root


def _subjects(
    definitions: Iterable[Element], options: ValidateOptions, guests: Mapping[str, Guest]
) -> list[Subject]:
    """The VMs to validate. A definition stands for the running guest that has its UUID, if any."""
    running = {g.uuid: g for g in guests.values() if g.running and not options.only_twins}
    subjects: dict[str, Subject] = {}
    for root in definitions:
        domain = read_domain(root, "a domain to validate")
        if domain.name in subjects:
            message = f'"{domain.name}" is given twice'
            raise DuplicateError(message, "name each domain once").about(domain.name)
        guest = running.get((domain.uuid or "").lower())
        subjects[domain.name] = Subject(root, domain.placement, guest)
    for name in options.only:
        if name not in subjects:
            raise NotFoundError(
                f'--vm: there is no VM named "{name}"', suggest(name, subjects)
            ).about(name)
    chosen = {name: s for name, s in subjects.items() if name in (options.only or subjects)}
    if options.compare and len(chosen) != 1:
        raise UsageError(
            f"--compare runs one VM, and there are {len(chosen)}",
            f"choose one, as in --vm {next(iter(chosen))}",
        )
    if options.together and len(chosen) < 2:
        raise UsageError("--together needs two VMs or more", "give more VMs, or leave it out")
    return _with_ssh(chosen, options.ssh)


def _with_ssh(subjects: dict[str, Subject], entries: Sequence[str]) -> list[Subject]:
    running = [name for name, subject in subjects.items() if subject.running]
    for entry in entries:
        name, named, destination = entry.rpartition("=")
        name = name if named or len(running) != 1 else running[0]
        if name not in running or not destination:
            raise NotFoundError(
                f"--ssh {entry}: this does not name a running VM that is being validated",
                f"write --ssh {running[0]}=USER@ADDRESS" if running else "twins need no --ssh",
            )
        subjects[name] = replace(subjects[name], ssh=destination)
    return list(subjects.values())


def _require_runnable(subject: Subject, host: Machine) -> None:
    domain, native = read_domain(subject.definition, subject.name), os.uname().machine
    if domain.type not in ("kvm", "qemu") or domain.arch not in (None, native):
        raise UnsupportedError(
            f'"{subject.name}" is a {domain.type} domain for {domain.arch or native}',
            f"only kvm and qemu domains for {native} can be validated on this host",
        ).about(subject.name)
    online = {cpu.id for cpu in host.cpus}
    absent = [
        f"CPU {format_ids(pin)}" for pin in subject.placement.pins if pin and not pin & online
    ]
    absent += [f"node {node}" for node in subject.placement.memory_nodes - host.memory_nodes]
    if absent:
        raise NotOnHostError(
            f'"{subject.name}" is placed on {absent[0]}, which this machine does not have',
            _ELSEWHERE,
        ).about(subject.name)
    if subject.via == "twin":
        require_unfenced(subject.placement, frozenset(online), local_fences())
    if (barred := subject.placement.cpus & host.barred) and not can_join():
        raise out_of_reach(barred)


def _warnings(
    subjects: Sequence[Subject],
    options: ValidateOptions,
    host: Machine,
    guests: Mapping[str, Guest],
) -> Iterator[Notice]:
    seats = (seat for subject in subjects for seat in host_seats(subject.placement, host))
    cpus = EMPTY.union(*(seat.cpus for seat in seats))
    if options.compare:  # two of its twins are not pinned
        cpus = frozenset(cpu.id for cpu in host.cpus)
    entered = [subject.running.name for subject in subjects if subject.running]
    for name in entered:
        text = f'the benchmark will run inside the running VM "{name}", on all of its CPUs'
        yield Notice("runs-in-guest", text, name)
    yield from core_owners(host, cpus, (g for g in guests.values() if g.name not in entered))
