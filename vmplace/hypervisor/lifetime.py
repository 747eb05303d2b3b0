"""Whether a domain starts with its host, and removing one. No file of a guest is ever deleted."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from vmplace.errors import OvertakenError
from vmplace.hypervisor.comparison import same_definition
from vmplace.hypervisor.connection import Connection, failing
from vmplace.hypervisor.definitions import moved_away, name_taken, saved_states, undefine
from vmplace.hypervisor.inventory import Guest, acting_on, find_guest
from vmplace.hypervisor.steps import PreemptedError, Undo
from vmplace.notice import Notice


@dataclass(frozen=True)
class Autostart:
    """Switch a domain's autostart, which libvirt keeps outside its definition."""

    name: str
    uuid: str
    after: bool  # it was the opposite before

    def do(self, connection: Connection) -> "Autostart":
        """Switch it, unless someone else just has."""
        guest = find_guest(connection, self.uuid)
        if guest is None or guest.autostart == self.after:
            raise PreemptedError(f'"{self.name}" was changed by someone else just now')
        set_autostart(connection, self.name, self.uuid, self.after)
        return self

    def assess(self, connection: Connection, stopping: Collection[str] = ()) -> Undo | None:
        """The undo that switches autostart back. None if it is as before, or the domain is gone."""
        guest = find_guest(connection, self.uuid)
        if guest is None or not guest.persistent or guest.autostart != self.after:
            return None
        return Undo(self.name, f"turn autostart {'off' if self.after else 'on'} again")

    def undo(self, connection: Connection) -> Notice | None:
        """Switch it back."""
        set_autostart(connection, self.name, self.uuid, not self.after)
        return None


def set_autostart(connection: Connection, name: str, uuid: str, on: bool) -> None:
    """Say whether a domain starts with its host."""
    with acting_on(connection, uuid, f'set the autostart of "{name}"') as domain:
        domain.setAutostart(int(on))


def why_it_stays(connection: Connection, guest: Guest) -> str | None:
    """Why undefining a domain would lose something, and the way forward. None if it may go."""
    if guest.running:
        return f"it is running; shut it down with `virsh shutdown {shlex.quote(guest.name)}`"
    with failing(f'read "{guest.name}"'):
        if states := saved_states(connection, guest):
            return f"it has {' and '.join(states)}; see `{'`, `'.join(states.values())}`"
    return None


@dataclass(frozen=True)
class Prune:
    """Undefine a domain that is shut off."""

    name: str
    uuid: str
    before: str = field(repr=False)  # as libvirt gave it, with secrets
    autostart: bool = False
    done: bool = False  # the outcome

    def do(self, connection: Connection) -> "Prune":
        """Undefine it, unless someone has changed or used it since it was read."""
        guest = find_guest(connection, self.uuid)
        same = guest and self._is_as_before(guest) and guest.autostart == self.autostart
        if not (guest and same) or why_it_stays(connection, guest):
            raise PreemptedError(f'"{self.name}" was changed or started by someone else just now')
        with failing(f'undefine "{self.name}"'):
            undefine(connection, self.uuid)
        if find_guest(connection, self.uuid):  # libvirt lets a running guest be undefined
            raise OvertakenError(
                f'"{self.name}" was started by someone else just now', "run the command again"
            ).about(self.name)
        return replace(self, done=True)

    def assess(self, connection: Connection, stopping: Collection[str] = ()) -> Undo | None:
        """The undo that defines the domain again. None if it is as before, or was never removed."""
        guest, action = find_guest(connection, self.uuid), "define it again"
        if guest is None and (away := moved_away(connection, self.name, self.uuid)):
            return away
        if guest is None or not guest.persistent:
            with failing(f'read "{self.name}"'):
                taken = None if guest else name_taken(connection, self.name)
            obstacle, remedy = taken or (None, None)
            return Undo(self.name, action, obstacle, remedy, restored_xml=self.before)
        if self._is_as_before(guest):
            lost = self.autostart and not guest.autostart
            return Undo(self.name, "turn autostart on again") if lost else None
        if not self.done:
            return None
        return Undo(
            subject=self.name,
            action=action,
            conflict="it has been defined anew since",
            present_xml=guest.xml.decode(),
            restored_xml=self.before,
            keep_copy=True,
        )

    def undo(self, connection: Connection) -> Notice | None:
        """Define it as it was. Its UUID and NVRAM path lead libvirt back to its state."""
        with failing(f'restore "{self.name}"'):
            connection.raw.defineXML(self.before)
        if self.autostart:
            set_autostart(connection, self.name, self.uuid, True)
        return None

    def _is_as_before(self, guest: Guest) -> bool:
        return guest.persistent and same_definition(guest.xml.decode(), self.before)
