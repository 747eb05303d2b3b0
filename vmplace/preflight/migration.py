"""What is known beforehand to keep a domain from leaving its host, or from reaching another."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from vmplace.domain.attached import Kind, host_resources
from vmplace.domain.migrating import host_state
from vmplace.errors import InputError
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.migration import facts
from vmplace.hypervisor.migration.facts import Departure
from vmplace.hypervisor.presence import look_for
from vmplace.model.migration import MigrationOptions, migration_blockers
from vmplace.model.saving import INVARIANT_TSC
from vmplace.model.state import ExistingDomain, HostState
from vmplace.phrases import listed
from vmplace.units import GIB

_REMOVE = "end or remove that first"
_REMEDIES = {  # by a part of the blocker
    INVARIANT_TSC: "give it `migratable: true` and restart it, or shut it down and move it stopped",
    "managed-save": "start it, and migrate it as it runs",
    "managed by": "move it with that program",
    "on hold": "take hold: true out of its entry, and apply the spec",
}


class Obstacle(NamedTuple):
    """A reason not to migrate, which follows the domain's name, and the way forward."""

    reason: str
    hint: str

    def error(self, name: str) -> InputError:
        """The refusal to show."""
        return InputError(f'cannot migrate "{name}": it {self.reason}', self.hint)


def check_driver(connection: Connection) -> None:
    """Only libvirt's QEMU driver takes new XML for both the guest and its definition."""
    if not connection.qemu or "/embed" in connection.uri:
        raise InputError(
            f"cannot migrate with {connection.uri}: it is not a daemon of libvirt's QEMU driver",
            "give `virsh migrate --xml` the XML from `vmplace plan --keep-topology`",
        )


def on_source(
    departure: Departure, domain: ExistingDomain, options: MigrationOptions
) -> Iterator[Obstacle]:
    """What keeps a domain from going to any host."""
    for reason in migration_blockers(domain, live=domain.running):
        hints = (hint for text, hint in _REMEDIES.items() if text in reason)
        yield Obstacle(reason, next(hints, _REMOVE))
    for hindrance in departure.hindrances:
        yield Obstacle(f"has {hindrance}", _REMOVE)
    if domain.running:
        if options.post_copy and any((c.page_kib or 0) >= GIB for c in domain.placement.cells):
            yield Obstacle("is on 1 GiB pages, on which post-copy stalls", "pass --auto-converge")
        return
    start = "start it, and migrate it as it runs"
    for state in host_state(departure.root):
        yield Obstacle(f"is shut off, so its {state} would stay behind", start)
    if departure.unshared and not options.shared_storage:
        yield Obstacle(
            f"is shut off, so its disk {departure.unshared[0].resource.name} might stay behind",
            f"pass --shared-storage if both hosts reach that same disk; or {start}, with "
            "--copy-storage",
        )


def on_destination(
    connection: Connection, state: HostState, departure: Departure, options: MigrationOptions
) -> Iterator[Obstacle]:
    """What keeps a domain from one host, besides room."""
    host, root = state.host.name, departure.root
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
    if departure.live is not None and not options.ignore_cpu:
        yield from _cpus(connection, departure, host)
    copied = {disk.resource for disk in departure.unshared if options.copy_storage}
    roots = (tree for tree in (departure.live, departure.stored) if tree is not None)
    for resource in dict.fromkeys(r for tree in roots for r in host_resources(tree)):
        absence = look_for(connection, resource)
        if absence and absence.certain and resource not in copied:
            what = f"the {resource.kind.value} {resource.name}"
            copy = ", or pass --copy-storage" * (resource.kind in (Kind.DISK, Kind.VOLUME))
            yield Obstacle(
                f"needs {what}, which {absence.reason} on {host}",
                f"provide it there{copy}",
            )


def _cpus(connection: Connection, departure: Departure, host: str) -> Iterator[Obstacle]:
    hint = "choose a host with the same CPU and microcode, or shut the guest down and move it then"
    if departure.host_cpu:
        if differences := departure.host_cpu ^ facts.host_cpu(connection, departure.root):
            yield Obstacle(
                f"has its host's own CPU, and that of {host} differs in "
                f"{listed(sorted(differences), most=6)}",
                f"{hint}; --ignore-cpu goes ahead, at the risk of a crash in the guest",
            )
    elif refusal := facts.cpu_refusal(connection, departure.root):
        yield Obstacle(f"has a CPU that {host} cannot provide: {refusal}", hint)


def doubts(
    connection: Connection, departure: Departure, options: MigrationOptions
) -> Iterator[str]:
    """What the operator should know before agreeing to a live migration."""
    if departure.live is None:
        return
    for disk in departure.unshared:
        about = f'"{departure.name}": {disk.resource.name}'
        if options.copy_storage:
            there = look_for(connection, disk.resource) is None
            fate = "OVERWRITES the disk" if there else "overwrites any disk"
            yield f"{about} is copied, which {fate} of that name there; the original stays"
        elif disk.block and not options.shared_storage:
            yield f"{about} is taken to be the same device on both hosts, as libvirt cannot tell"
        elif not options.shared_storage:
            yield f"{about} is in no shared pool; libvirt refuses unless its file system is shared"
    if options.post_copy:
        yield (
            "in post-copy the guest runs on both hosts' memory: it cannot be cancelled, it stalls "
            "if the network fails, and it is lost if either host does"
        )


def forgotten_policy(state: HostState, leaving: Collection[str]) -> Iterator[str]:
    """A notice if the last domains that record a host's policy leave it."""
    kept = state.policy.phrases() if state.policy.remembered else []
    if kept and not state.without(leaving).policy_records:
        yield (
            f"{state.host.name} loses the last domain to record the policy ({', '.join(kept)}); "
            "put that in a policy file, or the host forgets it"
        )
