"""A temporary guest whose init is the harness, driven over its serial console."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from vmplace.bench.runner import last_lines
from vmplace.errors import SystemFailureError
from vmplace.hypervisor.connection import Connection, embed_root, failing, libvirt

_READY = re.compile(rb"\nvmplace-ready\n")
_EXIT = re.compile(rb"\nvmplace-exit ([0-9]{1,3})\n")
_PANIC = b"Kernel panic"
_LONGEST_MARK = 32  # one of those three can begin this far before the latest read
_KEPT_BYTES = 8 * 2**20  # of the console; the longest answer is a fraction of this
_PAUSE = 0.02

_START_HINT = (
    "QEMU's user must be able to reach TMPDIR; without KVM, pass --hypervisor qemu; "
    "libvirt's log says more"
)
_CONSOLE_HINT = (
    "check that --kernel is a Linux kernel with a serial console built in and that the VM has "
    "enough memory to boot it; on a slow host raise --timeout, and where KVM does not work "
    "pass --hypervisor qemu"
)


class NoAnswerError(SystemFailureError):
    """The twin has started, but then it hung, panicked or stopped."""


class Twin:
    """A running twin, as a runner of the harness."""

    def __init__(self, name: str, domain: Any, console: Any, timeout: float) -> None:
        self.name = name
        self._domain = domain
        self._console = console
        self._timeout = timeout

    def wait_for_boot(self) -> None:
        """Return once the harness listens."""
        self._exchange(b"", _READY)

    def run(self, arguments: Sequence[str]) -> tuple[int, bytes]:
        """The harness's exit status and all of its output."""
        match = self._exchange(" ".join(arguments).encode() + b"\n", _EXIT)
        return int(match[1]), match.string[: match.start()]

    def _exchange(self, line: bytes, answer: re.Pattern[bytes]) -> re.Match[bytes]:
        deadline, heard, panicked = time.monotonic() + self._timeout, b"", False
        while (data := self._receive()) is not None and time.monotonic() < deadline:
            line = self._send(line)
            heard = heard[-_KEPT_BYTES:] + data
            fresh = max(0, len(heard) - len(data) - _LONGEST_MARK)
            if match := answer.search(heard, fresh):
                return match
            if _PANIC in heard[fresh:]:  # wait for the report's last line, which repeats the cause
                panicked, wait = True, 0.2 if b"end " + _PANIC in heard[fresh:] else 10
                deadline = min(deadline, time.monotonic() + wait)
        silence = "stopped" if data is None else f"gave no answer in {self._timeout:g} s"
        fate = "panicked" if panicked else silence
        raise NoAnswerError(f"{self.name} {fate}{last_lines(heard)}", _CONSOLE_HINT)

    def _send(self, line: bytes) -> bytes:
        """Write what the console takes now, and return the rest."""
        with suppress(libvirt().libvirtError):  # the next read will notice
            line = line[max(0, self._console.send(line[:1024]) if line else 0) :]
        return line

    def _receive(self) -> bytes | None:
        """What the guest has printed, after a short pause if nothing. None once QEMU has gone."""
        try:
            data: bytes | int = self._console.recv(65536)
            if isinstance(data, bytes):
                return data or None
            time.sleep(_PAUSE)  # a number means that the read would block
            return b"" if self._domain.isActive() else None
        except libvirt().libvirtError:
            return None


@contextmanager
def start_twin(
    connection: Connection, xml: str, uuid: str, name: str, timeout: float
) -> Iterator[Twin]:
    """Start a transient guest, and destroy it afterwards, as a daemon also does if vmplace dies.

    `name` is how errors name it.
    """
    flags = libvirt().VIR_DOMAIN_START_PAUSED
    if not embed_root(connection.uri):  # an embedded driver dies with vmplace, and refuses this
        flags |= libvirt().VIR_DOMAIN_START_AUTODESTROY
    console = None
    try:
        with failing(f"start {name}", _START_HINT):
            domain = connection.raw.createXML(xml, flags)
            console = connection.raw.newStream(libvirt().VIR_STREAM_NONBLOCK)
            domain.openConsole(None, console)
            time.sleep(1)  # QEMU looks for a listener once a second, and drops output until then
            domain.resume()
        yield Twin(name, domain, console, timeout)
    finally:
        _destroy(connection, uuid, name)
        if console:
            with suppress(libvirt().libvirtError):
                console.abort()


def _destroy(connection: Connection, uuid: str, name: str) -> None:
    """Destroy a twin by its UUID, as Ctrl-C can come before the start has returned a handle."""
    gone = (libvirt().VIR_ERR_NO_DOMAIN, libvirt().VIR_ERR_OPERATION_INVALID)
    with failing(f"destroy {name}", f"run: virsh destroy {uuid}"):
        try:
            connection.raw.lookupByUUIDString(uuid).destroy()
        except libvirt().libvirtError as error:
            if error.get_error_code() not in gone:
                raise
