"""Defining domains, and undoing that. No disk, NVRAM or TPM state is ever deleted."""

import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from vmplace.domain.write import to_text
from vmplace.errors import LibvirtFailedError
from vmplace.hypervisor.comparison import dropped, resembles, same_definition, same_placement
from vmplace.hypervisor.connection import Connection, failing, libvirt
from vmplace.hypervisor.hostrecord import read_record
from vmplace.hypervisor.inventory import Guest, find_guest, if_supported
from vmplace.hypervisor.steps import PreemptedError, Undo
from vmplace.notice import Notice
from vmplace.xmlparse import Element, parse_xml

_KEEP_TPM, _KEEP_TPM_SINCE = 64, 8_009_000  # VIR_DOMAIN_UNDEFINE_KEEP_TPM, and libvirt 8.9


@dataclass(frozen=True)
class Define:
    """Store a definition. `wanted` must hold the UUID."""

    name: str
    uuid: str
    before: str | None = field(repr=False)  # as libvirt gave it, with secrets; None if it is new
    wanted: str = field(repr=False)
    stored: str | None = field(default=None, repr=False)  # the outcome: what libvirt made of it

    @classmethod
    def over(cls, guest: Guest, root: Element) -> "Define":
        """The step that gives an existing domain this definition."""
        return cls(guest.name, guest.uuid, _definition(guest), to_text(root))

    def do(self, connection: Connection) -> "Define":
        """Define the domain, unless someone has changed it since it was read."""
        guest = find_guest(connection, self.uuid)
        if not same_definition(_definition(guest), self.before) or (guest and guest.managed_save):
            raise PreemptedError(f'"{self.name}" was changed by someone else just now')
        with failing(
            f'define "{self.name}"', "see its XML with `vmplace plan` and the same options"
        ):
            connection.raw.defineXML(self.wanted)
        return replace(self, stored=_definition(find_guest(connection, self.uuid)))

    def read_back(self) -> Notice | None:
        """Fail if libvirt did not keep the placement. Returns a notice of what else it dropped."""
        wanted = self._tree(self.wanted)
        if self.stored is None or not same_placement(wanted, self._tree(self.stored)):
            raise LibvirtFailedError(
                f'libvirt accepted "{self.name}", but stored another placement than the plan\'s',
                "this libvirt may be too old for the plan; compare `vmplace plan` with its manual",
            ).about(self.name)
        lost = ", ".join(f"<{path}>" for path in dropped(wanted, self._tree(self.stored)))
        return (
            Notice("elements-dropped", f'libvirt did not keep {lost} of "{self.name}"', self.name)
            if lost
            else None
        )

    def assess(self, connection: Connection, stopping: Collection[str] = ()) -> Undo | None:
        """The undo that restores the old definition. None if that is what libvirt has."""
        guest = find_guest(connection, self.uuid)
        if guest is None and (away := moved_away(connection, self.name, self.uuid)):
            return away
        present = _definition(guest)
        if same_definition(present, self.before) or not self._may_have_run(present):
            return None
        action = "restore its definition" if self.before else "undefine it; its disks stay"
        if guest and guest.running and self.uuid not in stopping:
            action += " (for its next start)" if self.before else ", and it runs on until shut down"
        with failing(f'read "{self.name}"'):
            obstacle, remedy = next(self._obstacles(connection, guest, stopping), (None, None))
        return Undo(
            subject=self.name,
            action=action,
            conflict=obstacle or self._conflict(guest, present, stopping),
            remedy=remedy,
            present_xml=present,
            restored_xml=self.before,
            keep_copy=not same_definition(present, self.stored),
        )

    def undo(self, connection: Connection) -> Notice | None:
        """Define the domain as it was, or remove one that was new."""
        with failing(f'restore "{self.name}"'):
            if self.before is None:
                undefine(connection, self.uuid)
                return None
            connection.raw.defineXML(self.before)
        if not same_definition(_definition(find_guest(connection, self.uuid)), self.before):
            text = (
                f'libvirt rewrote the old definition of "{self.name}"; the journal has it as it was'
            )
            return Notice("definition-rewritten", text, self.name)
        return None

    def _tree(self, xml: str) -> Element:
        return parse_xml(xml.encode(), f'the definition of "{self.name}"')

    def _may_have_run(self, present: str | None) -> bool:
        if self.stored is not None or self.before is None:
            return True
        if present is None:
            return False
        now, before, wanted = map(self._tree, (present, self.before, self.wanted))
        return same_placement(now, wanted) or not same_placement(now, before)

    def _obstacles(
        self, connection: Connection, guest: Guest | None, stopping: Collection[str]
    ) -> Iterator[tuple[str, str]]:
        """Why libvirt would refuse the undo, or lose state in it, each with the way to clear it."""
        name = shlex.quote(guest.name if guest else self.name)
        if guest is None:
            yield from filter(None, [name_taken(connection, self.name)])
        elif self.before is None:
            if states := saved_states(connection, guest):
                yield f"it has {' and '.join(states)}, made since", "; ".join(states.values())
            if guest.running and guest.uuid not in stopping and would_lose_tpm(connection, guest):
                reason = "it runs, and libvirt before 8.9 would delete its TPM state when it stops"
                yield reason, f"virsh shutdown {name}"
        elif guest.name != self.name:
            back = f"virsh domrename {name} {shlex.quote(self.name)}"
            yield f'it has been renamed "{guest.name}" since', back

    def _conflict(
        self, guest: Guest | None, present: str | None, stopping: Collection[str]
    ) -> str | None:
        if guest is None or present is None:
            return "it has been undefined since, so first make sure that no other host has it"
        new = self.before is None
        if not same_definition(present, self.stored) and (
            self.stored or not resembles(self._tree(present), self._tree(self.wanted), new)
        ):
            return "its definition has been edited since"
        if guest.managed_save:
            return "it has a managed-save image, made since"
        if new and guest.running and self.uuid not in stopping:
            return "it has been started since"
        return None


def _definition(guest: Guest | None) -> str | None:
    return guest.xml.decode() if guest and guest.persistent else None


def moved_away(connection: Connection, name: str, uuid: str) -> Undo | None:
    """For a domain that is not here: the undo that does nothing, if vmplace migrated it away."""
    if (gone := read_record(connection).departure_of(uuid)) is None:
        return None
    return Undo(name, f"nothing, as it has moved to {gone.to}", moved_to=gone.to)


def name_taken(connection: Connection, name: str) -> tuple[str, str] | None:
    """If a domain has this name: that obstacle to defining another, and the way to clear it."""
    if any(domain.name() == name for domain in connection.raw.listAllDomains()):
        return "another domain has its name now", f"virsh domrename {shlex.quote(name)} NEW-NAME"
    return None


def saved_states(connection: Connection, guest: Guest) -> dict[str, str]:
    """What would be lost with a domain's definition, each with the command that discards it."""
    domain, name = connection.raw.lookupByUUIDString(guest.uuid), shlex.quote(guest.name)
    kept = {
        "snapshot": if_supported(domain.listAllSnapshots),
        "checkpoint": if_supported(domain.listAllCheckpoints),
    }
    commands = {f"{kind}s": f"virsh {kind}-delete {name} NAME" for kind in kept if kept[kind]}
    if guest.managed_save:
        commands["a managed-save image"] = f"virsh managedsave-remove {name}"
    return commands


def would_lose_tpm(connection: Connection, guest: Guest) -> bool:
    """Whether a running guest loses its TPM state when it stops, if it has no definition then."""
    root = parse_xml(guest.live_xml or guest.xml, guest.name)
    return bool(_fleeting_tpms(root)) and connection.raw.getLibVersion() < _KEEP_TPM_SINCE


def _fleeting_tpms(root: Element) -> list[Element]:
    """The emulated TPMs whose state libvirt deletes with the domain, unless told to keep it."""
    backends = root.iterfind("devices/tpm/backend[@type='emulator']")
    return [backend for backend in backends if backend.get("persistent_state") != "yes"]


def undefine(connection: Connection, uuid: str) -> None:
    """Undefine a domain, and delete no file. Drivers without NVRAM refuse the flag for it."""
    api, domain = libvirt(), connection.raw.lookupByUUIDString(uuid)
    xml = domain.XMLDesc(api.VIR_DOMAIN_XML_SECURE | api.VIR_DOMAIN_XML_INACTIVE)
    root = parse_xml(xml.encode(), f"domain {uuid}")
    flags = api.VIR_DOMAIN_UNDEFINE_KEEP_NVRAM if root.xpath("os/nvram|os/@firmware") else 0
    if tpms := _fleeting_tpms(root):
        if connection.raw.getLibVersion() >= _KEEP_TPM_SINCE:
            flags |= _KEEP_TPM
        else:  # only the definition itself can ask an older libvirt to keep the state
            for backend in tpms:
                backend.set("persistent_state", "yes")
            connection.raw.defineXML(to_text(root))
    domain.undefineFlags(flags)
