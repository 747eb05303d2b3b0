"""What is known beforehand to keep a domain from leaving its host, or from reaching another."""

import posixpath
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from vmplace.domain.attached import Kind, host_resources
from vmplace.domain.migrating import host_state
from vmplace.domain.saving import fixed_tsc_hz
from vmplace.errors import UsageError
from vmplace.host.cpumodels import are_known_to_differ
from vmplace.host.model import Host
from vmplace.host.tsc import tsc_obstacle
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.identity import host_uuid
from vmplace.hypervisor.migration import facts
from vmplace.hypervisor.migration.facts import Departure
from vmplace.hypervisor.migration.job import post_copy_obstacle
from vmplace.hypervisor.migration.record import Link
from vmplace.hypervisor.presence import look_for
from vmplace.inventory.domains import from_guest
from vmplace.model.constraints import recorded_groups
from vmplace.model.fleet import Fleet
from vmplace.model.migration import (
    REMOVE_FIRST,
    START_FIRST,
    MigrationOptions,
    Obstacle,
    migration_blockers,
)
from vmplace.model.state import ExistingDomain, HostState
from vmplace.notice import Notice
from vmplace.phrases import listed
from vmplace.startable.checks import faults
from vmplace.startable.cpus import architecture_mismatch, cpu_model_unavailable
from vmplace.startable.reason import Start
from vmplace.units import GIB
from vmplace.workflow.migrate import storage
from vmplace.workflow.migrate.hints import Situation, leading_somewhere
from vmplace.workflow.migrate.storage import Fate, Passage, Target


def on_source(departure: Departure, host: Host, options: MigrationOptions) -> Iterator[Obstacle]:
    """What keeps a domain from going to any host. `host` is its own."""
    domain = from_guest(departure.guest).existing
    for obstacle in _in_the_domain(departure, domain, options):
        resources = host_resources(departure.root) if obstacle.remedy == "start" else ()
        absences = ((what, look_for(departure.origin, what)) for what in resources)
        lacking = [f"the {r.kind.value} {r.name}" for r, why in absences if why and why.certain]
        yield leading_somewhere(
            obstacle, Situation(domain, host, _must_run(departure, options), lacking)
        )
    yield from storage.on_source(departure, options)


def _in_the_domain(
    departure: Departure, domain: ExistingDomain, options: MigrationOptions
) -> Iterator[Obstacle]:
    yield from migration_blockers(domain, live=domain.running)
    for hindrance in departure.hindrances:
        yield Obstacle(f"has {hindrance}", REMOVE_FIRST)
    if not domain.running:
        for state in host_state(departure.root):
            yield Obstacle(f"is shut off, so its {state} would stay behind", START_FIRST, "start")
    elif options.post_copy and any((d.page_kib or 0) >= GIB for d in domain.placement.demands):
        hint = "pass --auto-converge in place of --post-copy"
        yield Obstacle("is on 1 GiB pages, on which post-copy stalls", hint)


def _must_run(departure: Departure, options: MigrationOptions) -> bool:
    """Whether a domain has something that only a live migration carries, or is transient."""
    unproven = (not (held.sight.place or held.sight.wwids) for held in departure.storage)
    local_disks = not options.shared_storage and any(unproven)
    return departure.stored is None or local_disks or bool(host_state(departure.root))


def on_paper(
    domain: ExistingDomain, source: Host, state: HostState, options: MigrationOptions, live: bool
) -> Iterator[Obstacle]:
    """What keeps a domain from one host, as far as the two hosts' descriptions tell."""
    host, stored = state.host, replace(domain.stored, arch=domain.stored.arch or source.arch)
    yield from _by_description(state, domain.name, stored.uuid, {stored.tsc_hz})
    for fault in faults(Start(host, stored), [architecture_mismatch, cpu_model_unavailable]):
        yield Obstacle(f"cannot run on {host.name}: {fault.clause}", fault.hint)
    hosts_own = stored.type == "kvm" and stored.cpu_mode != "custom"
    unlike = are_known_to_differ(source.model, host.model)
    if live and hosts_own and unlike and not options.ignore_cpu:
        yield Obstacle(
            f"has its host's own CPU, the {source.model}, and {host.name} has the {host.model}",
            "choose a host with the same CPU; --ignore-cpu leaves this check out",
        )


def _by_description(
    state: HostState, name: str, uuid: str | None, frequencies: Collection[int | None]
) -> Iterator[Obstacle]:
    host = state.host.name
    for other in state.domains:
        if other.name == name or (uuid and other.stored.uuid == uuid):
            yield Obstacle(
                f'would replace "{other.name}" on {host}, which has its name or UUID',
                "if that is an unused copy, remove it: virsh undefine --keep-nvram --keep-tpm",
            )
    for hertz in frequencies:
        if why := tsc_obstacle(state.host, hertz, need_proof=True):
            hint = "choose a host with the same TSC frequency, or one that can scale it"
            yield Obstacle(f"cannot run on {host}: {why}", hint)


def on_destination(
    target: Target, state: HostState, departure: Departure, options: MigrationOptions
) -> Iterator[Obstacle]:
    """What keeps a domain from one host, besides room."""
    connection, host, root = target.connection, state.host.name, departure.root
    if host_uuid(connection) == host_uuid(departure.origin):
        yield Obstacle(
            f"would go to {host}, which has the host UUID of its own host",
            "if they are two machines, give each a host_uuid in libvirtd.conf",
        )
    roots = [tree for tree in (departure.live, departure.stored) if tree is not None]
    frequencies = {fixed_tsc_hz(tree) for tree in roots}
    yield from _by_description(state, departure.name, departure.guest.uuid, frequencies)
    if refusal := facts.machine_refusal(connection, root):
        yield Obstacle(f"cannot run on {host}: {refusal}", "install the same QEMU there")
        return
    if departure.live is not None and not options.ignore_cpu:
        yield from _cpus(connection, departure, host, _must_run(departure, options))
    ways = storage.passages(departure, target, options)
    yield from (way for way in ways if isinstance(way, Obstacle))
    made = {way.store.name for way in ways if isinstance(way, Passage) and way.fate is Fate.COPIED}
    for resource in dict.fromkeys(r for tree in roots for r in host_resources(tree)):
        absence = look_for(connection, resource)
        if absence and absence.certain and posixpath.normpath(resource.name) not in made:
            what = f"the {resource.kind.value} {resource.name}"
            yield Obstacle(f"needs {what}, which {absence.reason} on {host}", "provide it there")


def of_rules(
    domain: ExistingDomain, fleet: Fleet, forget: tuple[str, ...], *, whole: bool
) -> Iterator[Obstacle]:
    """The rules by host or label that stop a domain, where the fleet's planner cannot keep them.

    If the fleet is `whole`, a rule by label stops it when a silent host may have one of the rule's
    VMs. Otherwise the fleet is the destination alone, whose VMs are apart from it by no label.
    """
    if whole and not fleet.unreachable:
        return
    name = domain.name
    held = {other.name: other.stored.constraints.memberships for other in fleet.as_one.domains}
    held[name] = domain.stored.constraints.without(forget).memberships
    for rule, group in recorded_groups(held).items():
        if rule.prefer or not (rule.across_hosts and name in group.vms):
            continue
        hidden = [vm for vm in rule.vms if vm not in fleet.homes]
        rivals = [vm for vm in group.vms if vm in fleet.homes and vm != name]
        if whole and hidden and rule.level != "host":
            yield Obstacle(
                f'is to be {rule.rule} by {rule.level} with "{hidden[0]}", which may be on '
                f"{listed(list(fleet.unreachable))}",
                f"wait until every host answers, or lift the rule with --forget {rule.rule}",
            )
        elif not whole and len(rivals) >= rule.at_most and rule.rule == "apart":
            yield Obstacle(
                f'is to be apart by {rule.level} from "{rivals[0]}", on {fleet.hosts[0].name}',
                "choose another host, or lift the rule with --forget apart",
            )


def passages(target: Target, departure: Departure, options: MigrationOptions) -> list[Passage]:
    """How a domain's storage gets to a host. Raises InputError if some of it cannot."""
    found = []
    for way in storage.passages(departure, target, options):
        if isinstance(way, Obstacle):
            raise way.error(departure.name)
        found.append(way)
    return found


def check_named_disks(departures: Sequence[Departure], options: MigrationOptions) -> None:
    """Refuse a --copy-disk that names no disk, as --shared-storage would cover the one meant."""
    disks = [held for departure in departures for held in departure.storage if held.copyable]
    for name in options.copy_disks:
        if not any(held.is_among([name]) for held in disks):
            raise UsageError(
                f"--copy-disk {name} is no disk that a running guest of this move writes",
                "give the path as `virsh domblklist` shows it",
            )


def _cpus(
    connection: Connection, departure: Departure, host: str, must_run: bool
) -> Iterator[Obstacle]:
    hint = "choose a host with the same CPU and microcode"
    hint += "" if must_run else ", or shut the guest down and move it then"
    if departure.host_cpu:
        if differences := facts.cpu_differences(departure, connection):
            yield Obstacle(
                f"has its host's own CPU, and that of {host} differs in "
                f"{listed(sorted(differences), most=6)}",
                f"{hint}; --ignore-cpu goes ahead, at the risk of a crash in the guest",
            )
    elif refusal := facts.cpu_refusal(connection, departure.root):
        yield Obstacle(f"has a CPU that {host} cannot provide: {refusal}", hint)


def doubts(
    target: Target, departure: Departure, ways: Sequence[Passage], options: MigrationOptions
) -> Iterator[Notice]:
    """What the operator should know before agreeing to a migration."""
    name = departure.name
    for way in ways:
        if way.fate is not Fate.SAME:
            yield Notice("disk-fate", f'"{name}": {way.store.name} {way.fate.value}', name)
    for resource in host_resources(departure.root) if departure.live is None else ():
        absence = resource.kind is not Kind.DISK and look_for(target.connection, resource)
        if absence and not absence.certain:  # a live migration would fail without it
            what = f"the {resource.kind.value} {resource.name}"
            text = f'"{name}" needs {what}, which on {target.name} {absence.reason}'
            yield Notice("resource-in-doubt", text, name)
    if departure.live is not None and options.post_copy:
        obstacle = post_copy_obstacle(Link(departure.origin, target.connection))
        yield Notice(
            "post-copy-risk",
            "in post-copy the guest runs on both hosts' memory: it cannot be cancelled, it stalls "
            "if the network fails, and it is lost if either host does"
            + (f". These hosts could not resume it after a break: {obstacle}" if obstacle else ""),
        )
