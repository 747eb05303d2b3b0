"""Starting guests and stopping them again, without cutting the power of one that is in use.

A guest starts paused, and is let run only once all guests have started. Until then it has not
touched its disks, so an apply that fails can end it at no loss.
"""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from vmplace.hypervisor.connection import Connection, embed_root, failing, libvirt
from vmplace.hypervisor.inventory import find_guest
from vmplace.hypervisor.steps import Undo
from vmplace.notice import Notice

_ASK_SECONDS = 10  # between requests to shut down, as a guest that is booting misses them
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Start:
    """Start a guest that is shut off."""

    name: str
    uuid: str
    run_id: str | None = None  # the outcome; "" if no run of the guest is this step's
    paused: bool = False  # it starts paused, and vmplace has not begun to let it run

    def do(self, connection: Connection) -> "Start":
        """Start it. If someone else just has, this run of it is not ours to stop."""
        can_pause = not connection.uri.startswith("test")  # libvirt's test driver lacks the flag
        flags = libvirt().VIR_DOMAIN_START_PAUSED if self.paused and can_pause else 0
        with failing(f'start "{self.name}"', _start_hint(connection.uri, self.name)):
            domain = connection.raw.lookupByUUIDString(self.uuid)
            try:
                if not domain.isActive():
                    domain.createWithFlags(flags)
                    return self.with_present_run(connection)
            except libvirt().libvirtError as error:
                refused = error.get_error_code() == libvirt().VIR_ERR_OPERATION_INVALID
                if not (refused and domain.isActive()):
                    raise
        return replace(self, run_id="")

    def with_present_run(self, connection: Connection) -> "Start":
        """The step with the guest's present run as its outcome."""
        guest = find_guest(connection, self.uuid)
        return replace(self, run_id=(guest and guest.run_id) or "")

    def let_run(self, connection: Connection) -> None:
        """Resume the guest, if it is still paused from this start."""
        with failing(f'let "{self.name}" run'):
            if self.is_on(connection) and _is_paused(domain := self._domain(connection)):
                domain.resume()

    def assess(self, connection: Connection, stopping: Collection[str] = ()) -> Undo | None:
        """The undo that stops the guest. None if it is off, or was started again since."""
        if not self.is_on(connection):
            return None
        with failing(f'read "{self.name}"'):
            if self.paused and _is_paused(self._domain(connection)):
                return Undo(self.name, "end it; it is paused, and has never run", stops=self.uuid)
        return Undo(self.name, "ask it to shut down", stops=self.uuid, in_use=True)

    def undo(self, connection: Connection) -> Notice | None:
        """Power the guest off, letting QEMU flush its disks."""
        with failing(f'power off "{self.name}"'):
            try:
                self._domain(connection).destroy()
            except libvirt().libvirtError as error:
                # libvirt also says this when it sees QEMU end before its own call has returned.
                not_running = error.get_error_code() == libvirt().VIR_ERR_OPERATION_INVALID
                if not not_running or self.is_on(connection):
                    raise
        return None

    def is_on(self, connection: Connection) -> bool:
        """Whether the guest is on, and has not been started again since this step."""
        guest = find_guest(connection, self.uuid)
        return guest is not None and guest.running and self.run_id in (None, guest.run_id)

    def _domain(self, connection: Connection) -> Any:
        return connection.raw.lookupByUUIDString(self.uuid)


def shut_down(connection: Connection, starts: Sequence[Start], seconds: float) -> list[Start]:
    """Ask these guests to shut down, all at once. Returns those that still run after `seconds`."""
    deadline, next_request = time.monotonic() + seconds, 0.0
    while True:
        late = time.monotonic() >= deadline
        running = [start for start in starts if start.is_on(connection)]
        if time.monotonic() >= next_request:
            next_request = time.monotonic() + _ASK_SECONDS
            for start in running:
                with suppress(libvirt().libvirtError):  # it is paused, or has just ended
                    connection.raw.lookupByUUIDString(start.uuid).shutdown()
        if late or not running:
            return running
        time.sleep(_POLL_SECONDS)


def _is_paused(domain: Any) -> bool:
    return bool(domain.state()[0] == libvirt().VIR_DOMAIN_PAUSED)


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
