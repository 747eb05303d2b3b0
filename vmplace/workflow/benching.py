"""Before a benchmark loads this host: which CPUs it may use, and whose they are."""

from collections.abc import Iterable
from dataclasses import replace

from vmplace.bench.machine import Machine, read_machine
from vmplace.bench.runner import Runner
from vmplace.errors import NotOnHostError, WrongHostError
from vmplace.hypervisor.connection import Connection, connect, default_available
from vmplace.hypervisor.inventory import Guest, list_guests
from vmplace.idset import EMPTY, IdSet, format_ids


def machine_within(runner: Runner, cpus: IdSet | None) -> Machine:
    """The machine, with only these CPUs usable if any are given."""
    machine = read_machine(runner)
    if cpus is None:
        return machine
    usable = {cpu.id for cpu in machine.usable}
    if cpus - usable:
        raise NotOnHostError(
            f"--on-cpus: cannot run on CPU {format_ids(cpus - usable)}",
            f"choose from {format_ids(usable)}",
        )
    return replace(machine, cpus=tuple(replace(c, usable=c.id in cpus) for c in machine.cpus))


def require_local(connection: Connection) -> None:
    """Refuse a connection whose guests are not QEMU processes of this machine."""
    if not (connection.local and connection.uri.startswith("qemu")):
        raise WrongHostError(
            f"{connection.uri} is not the QEMU driver of this machine",
            "run this on the KVM host itself: it measures the host and reads its /proc",
        )


def running_guests(uri: str | None) -> list[Guest]:
    """The guests that run on this host; none if it has no libvirt."""
    if uri is None and not default_available():
        return []
    with connect(uri) as connection:
        require_local(connection)
        return [guest for guest in list_guests(connection) if guest.running]


def core_owners(machine: Machine, cpus: IdSet, guests: Iterable[Guest]) -> list[str]:
    """A line for each running guest that is pinned to a core of these CPUs."""
    cores = EMPTY.union(*(cpu.siblings for cpu in machine.cpus if cpu.id in cpus))
    return [
        f'the running VM "{guest.name}" has CPUs {format_ids(shared)}, on cores that this will load'
        for guest in guests
        if guest.running and (shared := guest.placement().cpus & cores)
    ]
