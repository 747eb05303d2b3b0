"""Defining and starting domains, and undoing that. No disk, NVRAM or TPM state is ever deleted."""

import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from vmplace.errors import SystemFailureError
from vmplace.hypervisor.comparison import dropped, resembles, same_definition, same_placement
from vmplace.hypervisor.connection import Connection, embed_root, failing, libvirt
from vmplace.hypervisor.inventory import Guest, find_guest, if_supported
from vmplace.hypervisor.steps import PreemptedError, Undo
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

    def read_back(self) -> str | None:
        """Fail if libvirt did not keep the placement. Returns a notice of what else it dropped."""
        wanted = self._tree(self.wanted)
        if self.stored is None or not same_placement(wanted, self._tree(self.stored)):
            raise SystemFailureError(
                f'libvirt accepted "{self.name}", but stored another placement than the plan\'s',
                "this libvirt may be too old for the plan; compare `vmplace plan` with its manual",
            )
        lost = ", ".join(f"<{path}>" for path in dropped(wanted, self._tree(self.stored)))
        return f'libvirt did not keep {lost} of "{self.name}"' if lost else None

    def assess(self, connection: Connection, stopping: Collection[str] = ()) -> Undo | None:
        """Nothing if the definition is as before, or if this step was never reached."""
        guest = find_guest(connection, self.uuid)
        present = _definition(guest)
        if same_definition(present, self.before) or not self._may_have_run(present):
            return None
        action = "restore its definition" if self.before else "undefine it; its disks stay"
        if guest and guest.running and self.uuid not in stopping:
            action += " (for its next start)" if self.before else ", and it runs on until shut down"
        with failing(f'read "{self.name}"'):
            obstacle, remedy = next(self._obstacles(connection, guest), (None, None))
        return Undo(
            subject=self.name,
            action=action,
            conflict=obstacle or self._conflict(guest, present, stopping),
            remedy=remedy,
            present_xml=present,
            restored_xml=self.before,
            keep_copy=not same_definition(present, self.stored),
        )

    def undo(self, connection: Connection) -> str | None:
        """Define the domain as it was, or remove one that was new."""
        with failing(f'restore "{self.name}"'):
            if self.before is None:
                undefine(connection, self.uuid)
                return None
            connection.raw.defineXML(self.before)
        if not same_definition(_definition(find_guest(connection, self.uuid)), self.before):
            return (
                f'libvirt rewrote the old definition of "{self.name}"; the journal has it as it was'
            )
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

    def _obstacles(self, connection: Connection, guest: Guest | None) -> Iterator[tuple[str, str]]:
        """Why libvirt would refuse the undo, or lose state in it, each with the way to clear it."""
        name = shlex.quote(guest.name if guest else self.name)
        if guest is None:
            yield from filter(None, [name_taken(connection, self.name)])
        elif self.before is None:
            if states := saved_states(connection, guest):
                yield f"it has {' and '.join(states)}, made since", "; ".join(states.values())
        elif guest.name != self.name:
            back = f"virsh domrename {name} {shlex.quote(self.name)}"
            yield f'it has been renamed "{guest.name}" since', back

    def _conflict(
        self, guest: Guest | None, present: str | None, stopping: Collection[str]
    ) -> str | None:
        if guest is None or present is None:
            return "it has been undefined since"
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
    """Whether this libvirt deletes the state of the domain's TPM, whatever it is told."""
    root = parse_xml(guest.xml, guest.name)
    emulated = root.xpath("devices/tpm/backend[@type='emulator'][not(@persistent_state='yes')]")
    return bool(emulated) and connection.raw.getLibVersion() < _KEEP_TPM_SINCE


def undefine(connection: Connection, uuid: str) -> None:
    """Undefine a domain, and delete no file. Drivers without NVRAM refuse the flag for it."""
    domain = connection.raw.lookupByUUIDString(uuid)
    root = parse_xml(domain.XMLDesc().encode(), f"domain {uuid}")
    nvram = libvirt().VIR_DOMAIN_UNDEFINE_KEEP_NVRAM if root.xpath("os/nvram|os/@firmware") else 0
    tpm = root.find("devices/tpm") is not None and connection.raw.getLibVersion() >= _KEEP_TPM_SINCE
    domain.undefineFlags(nvram | (_KEEP_TPM if tpm else 0))


def _start_hint(uri: str, name: str) -> str:
    if root := embed_root(uri):
        return (
            f"see {root}/log/qemu/{name}.log; with no virtlogd, {root}/etc/qemu.conf needs "
            'stdio_handler = "file"'
        )
    if uri.startswith("xen"):
        return "the logs in /var/log/libvirt/libxl say more"
    session = urlsplit(uri).path == "/session"
    folder = "~/.cache/libvirt/qemu/log" if session else "/var/log/libvirt/qemu"
    return f"QEMU's log says more: {folder}/{name}.log"


@dataclass(frozen=True)
class Start:
    """Start a guest that is shut off."""

    name: str
    uuid: str
    run_id: str | None = None  # the outcome; "" if no run of the guest is this step's

    def do(self, connection: Connection) -> "Start":
        """Start it. If someone else just has, this run of it is not ours to stop."""
        with failing(f'start "{self.name}"', _start_hint(connection.uri, self.name)):
            domain = connection.raw.lookupByUUIDString(self.uuid)
            try:
                if not domain.isActive():
                    domain.create()
                    return self.settled(connection)
            except libvirt().libvirtError as error:
                refused = error.get_error_code() == libvirt().VIR_ERR_OPERATION_INVALID
                if not (refused and domain.isActive()):
                    raise
        return replace(self, run_id="")

    def settled(self, connection: Connection) -> "Start":
        """The step with the guest's present run as its outcome."""
        guest = find_guest(connection, self.uuid)
        return replace(self, run_id=(guest and guest.run_id) or "")

    def assess(self, connection: Connection, stopping: Collection[str] = ()) -> Undo | None:
        """Nothing if the guest is off, or if someone else has started it again."""
        guest = find_guest(connection, self.uuid)
        if guest is None or not guest.running or self.run_id not in (None, guest.run_id):
            return None
        return Undo(self.name, "power it off, without a shutdown", powers_off=self.uuid)

    def undo(self, connection: Connection) -> str | None:
        """Stop the guest, letting QEMU flush its disks."""
        with failing(f'power off "{self.name}"'):
            try:
                connection.raw.lookupByUUIDString(self.uuid).destroy()
            except libvirt().libvirtError as error:
                # libvirt also says this when it sees QEMU end before its own call has returned.
                not_running = error.get_error_code() == libvirt().VIR_ERR_OPERATION_INVALID
                if not not_running or self.assess(connection):
                    raise
        return None
