"""What is known beforehand to keep a domain from leaving its host, or from reaching another."""

import posixpath
from collections.abc import Iterator, Sequence

from vmplace.domain.attached import Kind, host_resources
from vmplace.domain.migrating import host_state
from vmplace.domain.read import read_domain
from vmplace.errors import CannotMigrateError, UsageError
from vmplace.host.tsc import tsc_obstacle
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.migration import facts
from vmplace.hypervisor.migration.facts import Departure
from vmplace.hypervisor.migration.job import post_copy_obstacle
from vmplace.hypervisor.presence import look_for
from vmplace.model.constraints import Group, recorded_groups
from vmplace.model.fleet import Fleet
from vmplace.model.migration import MigrationOptions, Obstacle, migration_blockers
from vmplace.model.saving import INVARIANT_TSC, MAKE_SAVABLE
from vmplace.model.state import ExistingDomain, HostState
from vmplace.model.stated import lift_hint
from vmplace.phrases import listed
from vmplace.units import GIB
from vmplace.workflow.migrate import storage
from vmplace.workflow.migrate.storage import Fate, Passage, Target

_REMOVE = "end or remove that first"
_REMEDIES = {  # by a part of the blocker
    INVARIANT_TSC: f"shut it down, and move it stopped. {MAKE_SAVABLE}",
    "managed-save": "start it, and migrate it as it runs",
    "managed by": "move it with that program",
}


def check_driver(connection: Connection) -> None:
    """Only libvirt's QEMU driver takes new XML for both the guest and its definition."""
    if not connection.qemu or "/embed" in connection.uri:
        raise CannotMigrateError(
            f"cannot migrate with {connection.uri}: it is not a daemon of libvirt's QEMU driver",
            "give `virsh migrate --xml` the XML from `vmplace plan --keep-topology`",
        )


def on_source(
    departure: Departure, domain: ExistingDomain, options: MigrationOptions
) -> Iterator[Obstacle]:
    """What keeps a domain from going to any host."""
    for reason in migration_blockers(domain, live=domain.running):
        hints = (hint for text, hint in _REMEDIES.items() if text in reason)
        yield Obstacle(reason, lift_hint(domain.name) if domain.on_hold else next(hints, _REMOVE))
    for hindrance in departure.hindrances:
        yield Obstacle(f"has {hindrance}", _REMOVE)
    if not domain.running:
        for state in host_state(departure.root):
            start = "start it, and migrate it as it runs"
            yield Obstacle(f"is shut off, so its {state} would stay behind", start)
    elif options.post_copy and any((c.page_kib or 0) >= GIB for c in domain.placement.cells):
        yield Obstacle("is on 1 GiB pages, on which post-copy stalls", "pass --auto-converge")
    yield from storage.on_source(departure, options)


def on_destination(
    target: Target, state: HostState, departure: Departure, options: MigrationOptions
) -> Iterator[Obstacle]:
    """What keeps a domain from one host, besides room."""
    connection, host, root = target.connection, state.host.name, departure.root
    if facts.host_uuid(connection) == departure.host_uuid:
        yield Obstacle(
            f"would go to {host}, which has the host UUID of its own host",
            "if they are two machines, give each a host_uuid in libvirtd.conf",
        )
    for other in state.domains:
        if other.name == departure.name or other.stored.uuid == departure.guest.uuid:
            yield Obstacle(
                f'would replace "{other.name}" on {host}, which has its name or UUID',
                "if that is an unused copy, remove it: virsh undefine --keep-nvram --keep-tpm",
            )
    if refusal := facts.machine_refusal(connection, root):
        yield Obstacle(f"cannot run on {host}: {refusal}", "install the same QEMU there")
        return
    roots = [tree for tree in (departure.live, departure.stored) if tree is not None]
    for hertz in {read_domain(tree, departure.name).tsc_hz for tree in roots}:
        if why := tsc_obstacle(state.host, hertz, need_proof=True):
            hint = "choose a host with the same TSC frequency, or one that can scale it"
            yield Obstacle(f"cannot run on {host}: {why}", hint)
    if departure.live is not None and not options.ignore_cpu:
        yield from _cpus(connection, departure, host)
    ways = storage.passages(departure, target, options)
    yield from (way for way in ways if isinstance(way, Obstacle))
    made = {way.store.name for way in ways if isinstance(way, Passage) and way.fate is Fate.COPIED}
    for resource in dict.fromkeys(r for tree in roots for r in host_resources(tree)):
        absence = look_for(connection, resource)
        if absence and absence.certain and posixpath.normpath(resource.name) not in made:
            what = f"the {resource.kind.value} {resource.name}"
            yield Obstacle(f"needs {what}, which {absence.reason} on {host}", "provide it there")


def _rules_of(
    domain: ExistingDomain, others: HostState, forget: tuple[str, ...]
) -> dict[Group, Group]:
    """The rules by host or label of a domain: as stated, and with the domains that they bind."""
    held = {other.name: other.stored.constraints.memberships for other in others.domains}
    held[domain.name] = domain.stored.constraints.without(forget).memberships
    groups = recorded_groups(held).items()
    return {rule: bound for rule, bound in groups if rule.across_hosts and domain.name in bound.vms}


def beside_a_rival(
    domain: ExistingDomain, state: HostState, forget: tuple[str, ...]
) -> Iterator[Obstacle]:
    """VMs on one host are apart by no label, so this much of a rule needs no fleet."""
    for group in _rules_of(domain, state, forget).values():
        rivals = [name for name in group.vms if name in state.by_name and name != domain.name]
        if group.rule == "apart" and rivals:
            yield Obstacle(
                f'is to be apart by {group.level} from "{rivals[0]}", on {state.host.name}',
                "choose another host, or lift the rule with --forget apart",
            )


def hidden_partners(
    domain: ExistingDomain, fleet: Fleet, forget: tuple[str, ...]
) -> Iterator[Obstacle]:
    """The rules by label that a move might break, as a silent host may have some of their VMs."""
    for group in _rules_of(domain, fleet.as_one, forget) if fleet.unreachable else ():
        hidden = [name for name in group.vms if name not in fleet.homes]
        if hidden and group.level != "host":
            yield Obstacle(
                f'is to be {group.rule} by {group.level} with "{hidden[0]}", which may be on '
                f"{listed(list(fleet.unreachable))}",
                f"wait until every host answers, or lift the rule with --forget {group.rule}",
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
    """A misspelt --copy-disk would leave its disk to --shared-storage, so it is refused."""
    disks = [held for departure in departures for held in departure.storage if held.copyable]
    for name in options.copy_disks:
        if not any(held.is_among([name]) for held in disks):
            raise UsageError(
                f"--copy-disk {name} is no disk that a running guest of this move writes",
                "give the path as `virsh domblklist` shows it",
            )


def _cpus(connection: Connection, departure: Departure, host: str) -> Iterator[Obstacle]:
    hint = "choose a host with the same CPU and microcode, or shut the guest down and move it then"
    if departure.host_cpu:
        if differences := facts.cpu_differences(departure, connection):
            yield Obstacle(
                f"has its host's own CPU, and that of {host} differs in "
                f"{listed(sorted(differences), most=6)}",
                f"{hint}; --ignore-cpu goes ahead, at the risk of a crash in the guest",
            )
    elif refusal := facts.cpu_refusal(connection, departure.root):
        yield Obstacle(f"has a CPU that {host} cannot provide: {refusal}", hint)


def doubts(target: Target, departure: Departure, options: MigrationOptions) -> Iterator[str]:
    """What the operator should know before agreeing to a migration."""
    for way in passages(target, departure, options):
        if way.fate is not Fate.SAME:
            yield f'"{departure.name}": {way.store.name} {way.fate.value}'
    for resource in host_resources(departure.root) if departure.live is None else ():
        absence = resource.kind is not Kind.DISK and look_for(target.connection, resource)
        if absence and not absence.certain:  # a live migration would fail without it
            what = f"the {resource.kind.value} {resource.name}"
            yield f'"{departure.name}" needs {what}, which on {target.name} {absence.reason}'
    if departure.live is not None and options.post_copy:
        obstacle = post_copy_obstacle(departure.origin, target.connection)
        yield (
            "in post-copy the guest runs on both hosts' memory: it cannot be cancelled, it stalls "
            "if the network fails, and it is lost if either host does"
            + (f". These hosts could not resume it after a break: {obstacle}" if obstacle else "")
        )
