"""Connections to libvirt. This module imports without the `libvirt` package."""

import atexit
import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from vmplace.errors import (
    BadValueError,
    LibvirtFailedError,
    NoLibvirtError,
    UnreachableError,
)
from vmplace.hypervisor.lasterror import keep_errors
from vmplace.hypervisor.ssh import runs_a_program, shielded

_SOCKETS = ("libvirt-sock-ro", "virtqemud-sock-ro", "virtxend-sock-ro")
_DEFINITIONS = (Path("/etc/libvirt/qemu"), Path("/etc/libvirt/libxl"))
_STATUS_HINT = "libvirt's log says more: journalctl -u libvirtd -u virtqemud"

# Parts of libvirt's messages, which all come with one error code, and the way forward from each.
_CONNECT_HINTS = {
    "Failed to acquire pid file": "another process has this embedded driver open; let it finish",
    "Permission denied": "run as root, or as a member of the libvirt group",
    "authentication": "run as root, or as a member of the libvirt group",
    "Failed to connect socket": "start libvirt's daemon: systemctl start libvirtd (or virtqemud)",
}


@dataclass(frozen=True)
class Connection:
    """An open connection."""

    raw: Any  # a libvirt.virConnect
    uri: str  # with any alias resolved
    local: bool  # its guests are processes of this machine
    readonly: bool = False

    @property
    def qemu(self) -> bool:
        """Whether it leads to libvirt's QEMU driver."""
        return self.uri.startswith("qemu")

    @property
    def is_system(self) -> bool:
        """Whether it leads to the system's daemon, which alone is root and gives guests cgroups."""
        return urlsplit(self.uri).path == "/system"


# The way to a host: its URI, or a connection to it that the caller holds open.
Access = str | Connection


@functools.cache
def libvirt() -> Any:
    """The `libvirt` module, set to raise its errors and not to print them."""
    try:
        import libvirt as module
    except ImportError as error:
        from vmplace.hypervisor.bindings import install_hint

        raise NoLibvirtError(
            f"this needs libvirt's Python module: {error}", install_hint()
        ) from error
    keep_errors(module)
    return module


def default_uri() -> str:
    """LIBVIRT_DEFAULT_URI, or else the system's daemon."""
    system = "xen:///system" if Path("/dev/xen/privcmd").exists() else "qemu:///system"
    return os.environ.get("LIBVIRT_DEFAULT_URI") or system


def default_available() -> bool:
    """Whether there is a default connection to try. Nothing is opened or imported to find out."""
    return _has_default() and find_spec("libvirt") is not None


def _has_default() -> bool:
    listening = any(os.path.lexists(f"/run/libvirt/{name}") for name in _SOCKETS)
    return listening or bool(os.environ.get("LIBVIRT_DEFAULT_URI"))


def check_no_domains() -> None:
    """Without a default connection, refuse a machine that may have domains all the same."""
    blind = "or pass --host / to count only the domains that you give with --existing"
    if _has_default():
        raise NoLibvirtError(
            "libvirt is in use here, but its Python module is missing, so its domains cannot be "
            "counted",
            f"install python3-libvirt, or libvirt-python with pip; {blind}",
        )
    readable = (folder for folder in _DEFINITIONS if os.access(folder, os.R_OK))
    if stored := next((path for folder in readable for path in folder.glob("*.xml")), None):
        raise NoLibvirtError(
            f"libvirt has domains here, such as {stored}, but its daemon does not run",
            f"start libvirtd or virtqemud; {blind}",
        )


def embed_root(uri: str) -> Path | None:
    """The folder of a `qemu:///embed?root=...` URI, or None for any other."""
    parts = urlsplit(uri)
    roots = parse_qs(parts.query).get("root")
    return Path(roots[0]) if parts.path == "/embed" and roots else None


@contextmanager
def failing(action: str, hint: str = _STATUS_HINT) -> Iterator[None]:
    """Turn libvirt's errors into "cannot `action`: libvirt's reason"."""
    errors = libvirt().libvirtError
    try:
        yield
    except errors as error:
        raise LibvirtFailedError(f"cannot {action}: {str(error).strip()}", hint) from error


@contextmanager
def connect(
    access: Access | None, *, readonly: bool = True, timeout: float | None = None
) -> Iterator[Connection]:
    """Open a connection, or use the one that is given if it allows enough.

    The host has `timeout` seconds to accept the connection, or any time if that is None.
    """
    if isinstance(access, Connection) and (readonly or not access.readonly):
        yield access
        return
    uri = access.uri if isinstance(access, Connection) else access or default_uri()
    with failing(f"use {uri}"):
        connection = _open(uri, readonly, timeout)
        try:
            yield connection
        finally:
            if not embed_root(uri):
                with suppress(libvirt().libvirtError):
                    connection.raw.close()


def _open(uri: str, readonly: bool, timeout: float | None) -> Connection:
    try:
        raw, resolved = _dial(uri, readonly, timeout)
        parts = urlsplit(resolved)
    except ValueError as error:
        raise BadValueError(f'"{uri}" is not a URI', "write one such as qemu:///system") from error
    except libvirt().libvirtError as error:
        hints = (hint for text, hint in _CONNECT_HINTS.items() if text in str(error))
        raise UnreachableError(
            f"cannot connect to {uri}: {str(error).strip()}",
            next(hints, "check the URI, such as qemu:///system or qemu+ssh://root@HOST/system"),
        ) from error
    # A socket that the URI names may be a tunnel to another machine.
    near = not parts.netloc and "socket" not in parse_qs(parts.query)
    return Connection(raw, resolved, near and not parts.scheme.startswith("test"), readonly)


def _dial(uri: str, readonly: bool, timeout: float | None) -> tuple[Any, str]:
    """libvirt's connection, and its URI with any alias resolved."""
    if embed_root(uri):
        return _embedded(uri), _embedded(uri).getURI()
    if not readonly and runs_a_program(uri):
        start_event_loop()
        with shielded(uri) as wrapped:
            raw = _within(timeout, uri, lambda: libvirt().open(wrapped))
        _keep_alive(raw)  # Ctrl-C no longer ends a call to a host that has gone silent
        return raw, uri
    opener = libvirt().openReadOnly if readonly else libvirt().open
    raw = _within(timeout, uri, lambda: opener(uri))
    if not readonly and runs_a_program(resolved := raw.getURI()):  # the URI was an alias
        raw.close()
        return _dial(resolved, readonly, timeout)
    return raw, raw.getURI()


def _within(timeout: float | None, uri: str, opener: Callable[[], Any]) -> Any:
    """Open a connection in a thread, as neither a timer nor Ctrl-C can end libvirt's call."""
    outcome: list[Any] = []

    def run() -> None:
        try:
            outcome.append(opener())
        except Exception as error:  # raised again in the caller's thread
            outcome.append(error)

    thread = threading.Thread(target=run, name="libvirt-open", daemon=True)
    thread.start()
    thread.join(timeout)
    if not outcome:
        raise UnreachableError(
            f"cannot connect to {uri}: no answer within {timeout:g} s",
            "check the host with `virsh -c URI version`; in a fleet file, timeout: sets this limit",
        )
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


@functools.cache
def _embedded(uri: str) -> Any:
    """Open an embedded driver, once.

    An embedded driver cannot be shut down, so it stays open until the process ends.
    """
    start_event_loop()
    raw = libvirt().open(uri)
    atexit.register(raw.close)  # its finaliser would run after the libvirt module is torn down
    return raw


@functools.cache
def start_event_loop() -> None:
    """Run libvirt's event loop. An embedded driver needs it, and so does `keep_alive`."""

    def run() -> None:
        while True:
            libvirt().virEventRunDefaultImpl()

    libvirt().virEventRegisterDefaultImpl()
    threading.Thread(target=run, name="libvirt-events", daemon=True).start()


def keep_alive(connection: Connection) -> None:
    """Make calls fail when the other end has been silent for a minute, instead of never."""
    _keep_alive(connection.raw)


def _keep_alive(raw: Any) -> None:
    with suppress(libvirt().libvirtError):  # not every driver and daemon can
        raw.setKeepAlive(5, 12)
