"""The lock that lets one run at a time change a host, whoever connects and from wherever.

The lock is a libvirt secret with a fixed name, and a UUID that each holder draws anew. libvirt
refuses a second secret of that name, and keeps the first across a restart. The holder gives the
secret a new value every few seconds. A waiter that sees no new value for a whole lease, by its own
clock, removes the secret. It does so by UUID, so it cannot remove the lock of a later holder.
"""

import itertools
import os
import pwd
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vmplace.errors import InputError, SystemFailureError, TimedOutError
from vmplace.formats.codec import dump_document, from_json, load_document
from vmplace.formats.stored import LOCK
from vmplace.hypervisor import notes
from vmplace.hypervisor.connection import Connection, embed_root, failing, libvirt
from vmplace.hypervisor.history import utc_now
from vmplace.notice import Notice

VERSION = 1
WAIT_SECONDS = 120
LEASE_SECONDS = 30.0
_RENEWALS = 10  # in each lease
_POLL_SECONDS = 0.1
_NAME = "lock"


class SameHostError(InputError):
    """A run asked for a lock that it holds already, through another URI of the same host."""


class LostLockError(SystemFailureError):
    """Another run has taken over the lock that this one held."""


@dataclass(frozen=True)
class Holder:
    """Who holds a host's lock. This is the description of the secret `/vmplace/lock`."""

    user: str
    machine: str  # the name of the machine that vmplace runs on
    pid: int
    time: str  # at which it asked for the lock: UTC, in ISO 8601, by that machine's clock
    pid_space: str  # the boot and the namespace in which `pid` is this process

    def __str__(self) -> str:
        return f"{self.user} on {self.machine} (process {self.pid}, since {self.time})"

    @property
    def is_dead(self) -> bool:
        """Whether its process is known to have ended. Only its own machine can know that."""
        if self.pid < 1 or not self.pid_space or self.pid_space != _pid_space():
            return False
        try:
            os.kill(self.pid, 0)
            status = Path(f"/proc/{self.pid}/stat").read_bytes()
        except (OSError, OverflowError) as error:
            return isinstance(error, ProcessLookupError)
        return status.rpartition(b") ")[2].startswith(b"Z")


def this_process() -> Holder:
    """This run, as a lock describes it."""
    user = f"user {os.getuid()}"
    with suppress(KeyError):
        user = pwd.getpwuid(os.getuid()).pw_name
    user = os.environ.get("SUDO_USER") or user
    return Holder(user, os.uname().nodename, os.getpid(), utc_now(), _pid_space())


def _pid_space() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return ""


def read_holder(text: str) -> Holder | None:
    """The holder that a lock describes, or None if its description cannot be read."""
    with suppress(InputError):
        document = load_document(text.encode(), "lock", VERSION, "the lock")
        return from_json(Holder, document, "the lock", LOCK)
    return None


class _Lease:
    """A lock that this process holds."""

    def __init__(self, secret: Any) -> None:
        self.secret, self.owner = secret, threading.get_ident()
        self._renewed, self._counter = time.monotonic(), itertools.count()
        self._ended = threading.Event()
        threading.Thread(target=self._keep_renewing, name="vmplace-lease", daemon=True).start()

    def _keep_renewing(self) -> None:
        while not self._ended.wait(LEASE_SECONDS / _RENEWALS):
            with suppress(libvirt().libvirtError):  # `check` reports it before the next change
                self._renew()

    def _renew(self) -> None:
        """Give the lock a new value.

        After a stall, a waiter may have decided already to take over. It gets time for that.
        """
        began = time.monotonic()
        self.secret.setValue(str(next(self._counter)).encode())
        if time.monotonic() - self._renewed > LEASE_SECONDS * 0.9:
            time.sleep(LEASE_SECONDS / _RENEWALS)
        self._renewed = began

    def check(self) -> bool:
        """Whether the lock is still this one, with at least half of its lease to run."""
        with notes.unless_gone():
            if time.monotonic() - self._renewed > LEASE_SECONDS / 2:
                self._renew()
            self.secret.XMLDesc()
            return True
        return False

    def end(self) -> None:
        """Give the lock back. If the host cannot be reached, the lease runs out instead."""
        self._ended.set()
        with suppress(libvirt().libvirtError):
            self.secret.undefine()


_leases: dict[Connection, _Lease] = {}
_within_process: dict[object, "threading.RLock"] = {}


@contextmanager
def host_lock(connection: Connection, notice: Callable[[Notice], None]) -> Iterator[None]:
    """Hold the lock of the host behind a writable connection. Such blocks may be nested."""
    if not notes.has_daemon(connection.uri):  # no other process can reach it
        root = embed_root(connection.uri)
        key = root.resolve() if root else connection.uri
        lock = _within_process.setdefault(key, threading.RLock())
        if not lock.acquire(blocking=False):
            text = f"waiting for another vmplace that is changing {connection.uri}"
            notice(Notice("waiting-for-lock", text))
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    elif connection in _leases:
        yield
    else:
        with failing(f"lock {connection.uri}", notes.DRIVER_HINT):
            _leases[connection] = _Lease(_acquire(connection, notice))
        try:
            yield
        finally:
            _leases.pop(connection).end()


def check_lock(connection: Connection) -> None:
    """Call this before each change. It raises if another run has taken this run's lock over."""
    lease = _leases.get(connection)
    with failing(f"check the lock of {connection.uri}"):
        if lease and not lease.check():
            raise LostLockError(
                f"this run has lost its lock on {connection.uri}, so it changes nothing more",
                f"another run takes over from one that is silent for {LEASE_SECONDS:g} s, as when "
                "it is suspended; run the command again",
            )


def _acquire(connection: Connection, notice: Callable[[Notice], None]) -> Any:
    deadline = time.monotonic() + WAIT_SECONDS
    first_seen: dict[tuple[str, bytes | None], float] = {}
    announced = False
    while True:
        if (secret := notes.find_secret(connection, _NAME)) is None:
            if secret := _try_to_take(connection):
                return secret
            continue
        _refuse_own_lock(connection, secret.UUIDString())
        with notes.unless_gone():
            holder = read_holder(notes.description_of(secret))
            asked = time.monotonic()
            sign_of_life = secret.UUIDString(), _value_of(secret)
            silence = asked - first_seen.setdefault(sign_of_life, time.monotonic())
            who = holder or "an unknown holder"
            if silence > LEASE_SECONDS or (holder and holder.is_dead):
                secret.undefine()
                text = f"removed the lock on {connection.uri} that {who} left behind"
                notice(Notice("lock-removed", text))
                continue
            if asked > deadline:
                raise TimedOutError(
                    f"another vmplace is still changing {connection.uri} after {WAIT_SECONDS} s: "
                    f"that of {who}",
                    "it is still running; let it finish, or answer its question",
                )
            if not announced:
                text = f"waiting for another vmplace that is changing {connection.uri}: {who}"
                notice(Notice("waiting-for-lock", text))
                announced = True
            time.sleep(_POLL_SECONDS)


def _try_to_take(connection: Connection) -> Any:
    """The new lock, or None if another run was quicker.

    libvirt gives that refusal no code of its own, and the other run may have finished already. So
    an error counts only if it comes several times in a row while the lock seems free.
    """
    text = dump_document("lock", VERSION, this_process(), LOCK)
    own = str(uuid.uuid4())
    for _ in range(4):
        with suppress(libvirt().libvirtError):
            return notes.define_secret(connection, _NAME, own, text)
        if secret := notes.find_secret(connection, _NAME):
            return secret if secret.UUIDString() == own else None
    return notes.define_secret(connection, _NAME, own, text)


def _value_of(secret: Any) -> bytes | None:
    """The lock's value, which its holder changes as a sign of life.

    None until the first renewal, as libvirt reports a secret without a value as missing.
    """
    with notes.unless_gone():
        return bytes(secret.value())
    return None


def _refuse_own_lock(connection: Connection, secret_uuid: str) -> None:
    for other, lease in list(_leases.items()):
        if (lease.owner, lease.secret.UUIDString()) == (threading.get_ident(), secret_uuid):
            raise SameHostError(
                f"{other.uri} and {connection.uri} are the same host", "name each host once"
            )
