"""Failures and kills around the real libvirt calls, and a snapshot to show what they cost.

As a program, `python -m tests.support.faults SIGNAL POINT ARGUMENT...` runs vmplace and sends
itself the signal at that point, counting before and after each change to libvirt or to a journal.
"""

import functools
import inspect
import itertools
import os
import signal
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from vmplace.cli.main import main
from vmplace.hypervisor.connection import libvirt
from vmplace.hypervisor.inventory import list_guests

CHANGES = {
    "allocPages",
    "createWithFlags",
    "defineXML",
    "destroy",
    "migrate3",
    "migrateToURI3",
    "resume",
    "setAutostart",
    "pinEmulator",
    "pinIOThread",
    "pinVcpu",
    "setNumaParameters",
    "setVcpu",
    "undefineFlags",
    "updateDeviceFlags",
}
AT_ONCE = ("--power-off", "--timeout", "0")  # for a rollback of guests with no system to shut down
# Requests that may go unanswered. A host need not have a storage driver.
OPTIONAL = {"blockPeek", "domainXMLToNative", "shutdown", "storageVolLookupByPath"}
_NEVER_FAIL = {"name", "UUIDString", "ID", "c_pointer", "connect", "close"}  # they ask nobody


def _wrapped(stack, owner, name, around):
    real = getattr(owner, name)

    @functools.wraps(real)
    def call(*args, **keywords):
        return around(name, lambda: real(*args, **keywords))

    stack.enter_context(mock.patch.object(owner, name, call))


@contextmanager
def around_libvirt(around):
    """Send every call on a connection or a domain through `around(name, call)`."""
    with ExitStack() as stack:
        for owner in (libvirt().virConnect, libvirt().virDomain):
            for name, _ in inspect.getmembers(owner, inspect.isfunction):
                if not name.startswith("_") and name not in _NEVER_FAIL:
                    _wrapped(stack, owner, name, around)
        yield


def failure():
    """An error such as libvirt raises."""
    error = libvirt().libvirtError("injected failure")
    error.err, error.args = None, ("injected failure",)  # not this thread's last real error
    return error


@contextmanager
def failing_at(point, from_first_change=False):
    """Fail one call. Yields a list that gets the call's name.

    A call that changes something has two points: it is refused, or its answer is lost.
    """
    points, failed, counting = itertools.count(), [], not from_first_change

    def fail_here(name):
        if next(points) == point:
            failed.append(name)
            raise failure()

    def around(name, call):
        nonlocal counting
        counting = counting or name in CHANGES
        if counting and name not in OPTIONAL:
            fail_here(name)
        result = call()
        if name in CHANGES:
            fail_here(name)
        return result

    with around_libvirt(around):
        yield failed


def snapshot(connection):
    """Each domain's definition with its secrets, which run of it this is, and its affinities."""
    found = {}
    for guest in list_guests(connection):
        found[guest.name] = {"xml": guest.xml.decode(), "pid": guest.pid, "on": guest.autostart}
        if guest.running:
            domain = connection.raw.lookupByName(guest.name)
            found[guest.name]["affinity"] = repr(
                (domain.vcpus()[1], domain.ioThreadInfo(), sorted(os.sched_getaffinity(guest.pid)))
            )
    return found


def run_until(number, point, arguments):
    """Run vmplace, and send this process the signal of that number at that point."""
    points = itertools.count()

    def around(name, call):
        counts = name in CHANGES or name == "replace"
        if counts and next(points) == point:
            os.kill(os.getpid(), number)
        result = call()
        if counts and next(points) == point:
            os.kill(os.getpid(), number)
        return result

    with ExitStack() as stack, around_libvirt(around):
        _wrapped(stack, Path, "replace", around)
        main(arguments, prog_name="vmplace")


if __name__ == "__main__":
    run_until(signal.Signals[sys.argv[1]], int(sys.argv[2]), sys.argv[3:])
