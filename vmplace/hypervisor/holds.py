"""Putting a domain on hold, and lifting a hold. Only the domain's metadata changes."""

from collections.abc import Collection
from dataclasses import dataclass

from vmplace.domain.hold import NAMESPACE, PREFIX, hold_xml, is_held
from vmplace.domain.read import parse_domain
from vmplace.hypervisor.connection import Connection, failing, libvirt
from vmplace.hypervisor.inventory import Guest, find_guest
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
        if guest is None or on_hold(guest) == self.after:
            raise PreemptedError(f'"{self.name}" was changed by someone else just now')
        _set(connection, guest, self.after)
        return self

    def assess(self, connection: Connection, stopping: Collection[str] = ()) -> Undo | None:
        """Nothing if it is as before, or if the domain is gone."""
        guest = find_guest(connection, self.uuid)
        if guest is None or on_hold(guest) != self.after:
            return None
        return Undo(self.name, "lift its hold" if self.after else "put it on hold again")

    def undo(self, connection: Connection) -> Notice | None:
        """Switch it back."""
        if guest := find_guest(connection, self.uuid):
            _set(connection, guest, not self.after)
        return None


def on_hold(guest: Guest) -> bool:
    """Whether a domain of the connection is on hold."""
    return is_held(parse_domain(guest.xml, guest.name))


def _set(connection: Connection, guest: Guest, held: bool) -> None:
    api = libvirt()
    entry = hold_xml(parse_domain(guest.xml, guest.name)) if held else None
    flags = api.VIR_DOMAIN_AFFECT_CONFIG if guest.persistent else api.VIR_DOMAIN_AFFECT_LIVE
    with failing(f'{"record" if held else "lift"} the hold of "{guest.name}"'):
        domain = connection.raw.lookupByUUIDString(guest.uuid)
        domain.setMetadata(api.VIR_DOMAIN_METADATA_ELEMENT, entry, PREFIX, NAMESPACE, flags)
