"""The host's note that it has the units of `enforce`, and the step that installs them."""

import os
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from vmplace.domain.read import parse_domain, read_domain
from vmplace.hypervisor import notes
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.inventory import list_guests
from vmplace.hypervisor.steps import Undo
from vmplace.idset import IdSet
from vmplace.notice import Notice
from vmplace.phrases import some_names

THIS_MACHINE = Path("/")


def is_this_host(connection: Connection) -> bool:
    """Whether this process is root on the very machine whose system daemon the connection uses.

    A container that is only given libvirt's socket does not see the daemon's own files.
    """
    near = connection.local and connection.qemu and connection.is_system
    return near and os.geteuid() == 0 and (THIS_MACHINE / "etc/libvirt/qemu").is_dir()


def free_to_pin(connection: Connection, name: str, cpus: IdSet) -> AbstractContextManager[None]:
    """A block in which no partition of vmplace's keeps a guest's threads from these CPUs."""
    if not is_this_host(connection):
        return nullcontext()
    from vmplace.enforce.acting import partitions_lifted

    return partitions_lifted(THIS_MACHINE, name, cpus)


def record_units(connection: Connection, *, installed: bool) -> None:
    """Let remote connections know whether the units are there."""
    if installed:
        notes.write_note(connection, notes.ENFORCED, "systemd runs `vmplace enforce` on this host")
    else:
        notes.remove_note(connection, notes.ENFORCED)


@dataclass(frozen=True)
class InstallUnits:
    """Install the units of `enforce` on this machine."""

    domains: tuple[str, ...]  # the UUIDs of all that the host has once the run is done

    @property
    def name(self) -> str:
        """What it changes."""
        return "the units of vmplace enforce"

    def do(self, connection: Connection) -> "InstallUnits":
        """Install and start them."""
        from vmplace.enforce import units

        units.install(THIS_MACHINE)
        record_units(connection, installed=True)
        return self

    def assess(self, connection: Connection, stopping: Collection[str] = ()) -> Undo | None:
        """Nothing if they are gone."""
        from vmplace.enforce import units

        if is_this_host(connection):
            present = units.are_present(THIS_MACHINE)
        else:
            present = notes.read_note(connection, notes.ENFORCED) is not None
        if not present:
            return None
        if reason := self._reason_to_stay(connection):
            return Undo(self.name, f"keep them, as {reason}")
        return Undo(self.name, "remove them, and lift the fences")

    def undo(self, connection: Connection) -> Notice | None:
        """Remove them, unless they have a reason to stay."""
        from vmplace.enforce import units
        from vmplace.enforce.converge import converge, nothing_wanted

        if reason := self._reason_to_stay(connection):
            text = f"{self.name} stay, as {reason}; `vmplace enforce --remove` removes them"
            return Notice("units-stay", text)
        units.remove(THIS_MACHINE)
        record_units(connection, installed=False)
        return next(iter(converge(THIS_MACHINE, nothing_wanted).failures), None)

    def _reason_to_stay(self, connection: Connection) -> str | None:
        if not is_this_host(connection):
            return "only root on the host itself can remove them"
        later = (guest for guest in list_guests(connection) if guest.uuid not in self.domains)
        domains = (read_domain(parse_domain(g.xml, g.name), g.name) for g in later)
        names = [domain.name for domain in domains if domain.placed_by_vmplace]
        return f"{some_names(names)} may rely on them" if names else None
