"""A host's lock, on real daemons."""

import dataclasses
import os
import signal
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.embed import small_domain
from vmplace.errors import SystemFailureError
from vmplace.formats.codec import dump_document
from vmplace.hypervisor import lock, notes
from vmplace.hypervisor.connection import connect
from vmplace.hypervisor.definitions import Define
from vmplace.hypervisor.journal import Changes, locked
from vmplace.hypervisor.transaction import commit

pytestmark = [pytest.mark.libvirt, pytest.mark.xdist_group("migration")]

HOLD = """
import sys
from vmplace.hypervisor.journal import locked
with locked(sys.argv[1], print):
    print("held", flush=True)
    input()
"""


@pytest.fixture
def holder(site, tmp_path):
    """Another admin's process, which has the lock of host a until it reads a line."""
    process = site.spawn([site.a.uri], ("-c", HOLD), VMPLACE_STATE_DIR=str(tmp_path / "theirs"))
    with process:
        assert process.stdout.readline() == "held\n"
        yield process
        process.kill()


def leave_lock(host, text=None):
    """A lock of a run on another machine, which never renews it."""
    elsewhere = dataclasses.replace(lock.this_process(), user="ann", pid_space="another boot")
    with connect(host.uri, readonly=False) as connection:
        text = text or dump_document("lock", 1, elsewhere)
        notes.define_secret(connection, "lock", str(uuid.uuid4()), text)


def names(host):
    return sorted(secret.usageID() for secret in host.raw.listAllSecrets())


def test_a_waiter_is_told_who_holds_it_and_other_hosts_are_free(site, holder, monkeypatch):
    monkeypatch.setattr(lock, "WAIT_SECONDS", 0.3)
    said = []
    with locked(site.b.uri, said.append):
        assert not said
    with pytest.raises(SystemFailureError) as error, locked(site.a.uri, said.append):
        pass
    who = f"on {os.uname().nodename} (process {holder.pid},"
    assert who in error.value.message and [who in text for text in said] == [True]
    holder.communicate("\n")
    assert names(site.a) == ["/vmplace/id"]


def test_a_holder_that_died_on_this_machine_is_replaced_at_once(site, holder, monkeypatch):
    monkeypatch.setattr(lock, "WAIT_SECONDS", -1)
    holder.send_signal(signal.SIGKILL)
    os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)  # not yet reaped
    with locked(site.a.uri, print):
        assert "/vmplace/lock" in names(site.a)


@pytest.mark.parametrize("text", [None, "not <JSON>"])
def test_one_that_died_elsewhere_is_replaced_only_after_its_lease(site, monkeypatch, text):
    leave_lock(site.a, text)
    monkeypatch.setattr(lock, "WAIT_SECONDS", 0.3)
    with pytest.raises(SystemFailureError), locked(site.a.uri, print):
        pass
    monkeypatch.setattr(lock, "WAIT_SECONDS", 60)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.3)
    with locked(site.a.uri, print):
        pass
    assert names(site.a) == ["/vmplace/id"]


def test_of_many_that_take_over_one_is_inside_at_a_time(site, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 3)
    leave_lock(site.a)
    inside = threading.Lock()

    def visit(_):
        with connect(site.a.uri, readonly=False) as connection, lock.host_lock(connection, print):
            assert inside.acquire(blocking=False)
            time.sleep(0.02)
            lock.check_lock(connection)
            inside.release()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(visit, range(24)))


def test_a_holder_that_only_waits_keeps_it_for_many_leases(site, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 2)
    monkeypatch.setattr(lock, "WAIT_SECONDS", 4.5)

    def other():
        with locked(site.a.uri, print):
            pass

    with connect(site.a.uri, readonly=False) as connection, locked(connection, print):
        with ThreadPoolExecutor() as pool, pytest.raises(SystemFailureError):
            pool.submit(other).result()
        lock.check_lock(connection)


def test_a_holder_that_has_lost_it_neither_changes_nor_undoes(site):
    def lose(step):
        if isinstance(step, Define):
            site.a.raw.secretLookupByUsage(1, "/vmplace/lock").undefine()
            leave_lock(site.a)

    ids = {name: str(uuid.uuid4()) for name in ("one", "two")}
    steps = (Define(n, i, None, small_domain(n, f"<uuid>{i}</uuid>")) for n, i in ids.items())
    with (
        connect(site.a.uri, readonly=False) as connection,
        locked(connection, print) as journals,
        pytest.raises(lock.LostLockError),
    ):
        commit(connection, journals, "apply", Changes(definitions=tuple(steps)), progress=lose)
    assert [domain.name() for domain in site.a.raw.listAllDomains()] == ["one"]
    assert "/vmplace/lock" in names(site.a)  # the other's


def test_it_outlasts_a_restart_of_the_daemon(site, holder, monkeypatch):
    site.a.kill()
    site.a.start()
    site.a.wait()
    monkeypatch.setattr(lock, "WAIT_SECONDS", 0.3)
    with pytest.raises(SystemFailureError, match=str(holder.pid)), locked(site.a.uri, print):
        pass


def test_commands_that_only_look_neither_wait_nor_write(site, holder, vmplace, state_dir):
    site.define(site.b, "vm", start=False)
    for host in (site.a, site.b):
        before = [secret.XMLDesc() for secret in host.raw.listAllSecrets()]
        sizes = "--vcpus", 1, "--memory", "8MiB", "--hugepages", "none", "--hypervisor", "qemu"
        vmplace("apply", "--vms", 1, *sizes, "-c", host.uri, "--policy", site.policy, "--dry-run")
        vmplace("rollback", "--list", "-c", host.uri)
        vmplace("migrate", "vm", "-c", site.b.uri, "--to", site.a.uri, *site.common, "--dry-run")
        assert sorted(secret.XMLDesc() for secret in host.raw.listAllSecrets()) == sorted(before)
    assert not state_dir.exists()


def test_one_host_under_two_uris_is_refused_and_not_waited_for(site, vmplace, tmp_path):
    site.define(site.a, "vm", start=False)
    (tmp_path / "s").symlink_to(site.a.folder / "libvirt/libvirt-sock")
    again = f"qemu+unix:///session?socket={tmp_path}/s"
    vmplace("migrate", "vm", "-c", site.a.uri, "--to", again, "--yes", status=2)
    assert site.copies() == {"a": "off"} and "/vmplace/lock" not in names(site.a)


@pytest.mark.parametrize(("drivers", "status"), [(("qemu", "secret"), 0), (("qemu",), 4)])
def test_it_needs_the_secret_driver_and_no_other(site, vmplace, drivers, status):
    folder = Path(tempfile.mkdtemp(dir=site.a.folder))
    for driver in drivers:
        name = f"libvirt/connection-driver/libvirt_driver_{driver}.so"
        path, *_ = *Path("/usr").glob(f"lib*/{name}"), *Path("/usr").glob(f"lib/*/{name}")
        (folder / path.name).symlink_to(path)
    site.define(site.a, "vm", start=False)
    site.a.kill()
    site.a.start(LIBVIRT_DRIVER_DIR=str(folder))
    try:
        site.a.wait()
        command = "apply", "--domain", "vm", "-c", site.a.uri, "--policy", site.policy
        vmplace(*command, "--dry-run")
        assert ("secret driver" in vmplace(*command, "--yes", status=status).stderr) == bool(status)
    finally:
        site.a.kill()
        site.a.start()
        site.a.wait()
