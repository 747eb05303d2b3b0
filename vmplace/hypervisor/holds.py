"""Putting a domain on hold, and lifting a hold. Only the domain's metadata changes."""

from collections.abc import Collection
from dataclasses import dataclass

from vmplace.domain.hold import NAMESPACE, PREFIX, hold_xml, is_held
from vmplace.hypervisor.connection import Connection, libvirt
from vmplace.hypervisor.inventory import Guest, acting_on, find_guest
from vmplace.hypervisor.steps import PreemptedError, Undo
from vmplace.notice import Notice


@dataclass(frozen=True)
class Hold:
    """Set or lift a hold: in a domain's definition, or in a transient guest as it runs."""

    name: str
    uuid: str
    after: bool  # it was the opposite before

    def do(self, connection: Connection) -> "Hold":
        """Set or lift it, unless someone else just has."""
        guest = find_guest(connection, self.uuid)
        if guest is None or is_held(guest.definition()) == self.after:
            raise PreemptedError(f'"{self.name}" was changed by someone else just now')
        _set(connection, guest, self.after)
        return self

    def assess(self, connection: Connection, stopping: Collection[str] = ()) -> Undo | None:
        """The undo that switches the hold back. None if it is as before, or the domain is gone."""
        guest = find_guest(connection, self.uuid)
        if guest is None or is_held(guest.definition()) != self.after:
            return None
        return Undo(self.name, "lift its hold" if self.after else "put it on hold again")

    def undo(self, connection: Connection) -> Notice | None:
        """Switch it back."""
        if guest := find_guest(connection, self.uuid):
            _set(connection, guest, not self.after)
        return None


def _set(connection: Connection, guest: Guest, held: bool) -> None:
    api = libvirt()
    entry = hold_xml(guest.definition()) if held else None
    flags = api.VIR_DOMAIN_AFFECT_CONFIG if guest.persistent else api.VIR_DOMAIN_AFFECT_LIVE
    action = f'{"record" if held else "lift"} the hold of "{guest.name}"'
    with acting_on(connection, guest.uuid, action) as domain:
        domain.setMetadata(api.VIR_DOMAIN_METADATA_ELEMENT, entry, PREFIX, NAMESPACE, flags)
