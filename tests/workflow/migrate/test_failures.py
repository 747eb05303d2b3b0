"""Whatever goes wrong, one host has the domain afterwards, on cores of its own."""

import itertools
import signal
import threading
import time
from contextlib import contextmanager

import pytest

from tests.support.faults import around_libvirt, failure
from tests.support.said import Code
from vmplace.domain.read import parse_domain, read_domain
from vmplace.hypervisor.connection import connect, libvirt
from vmplace.hypervisor.incoming import outline
from vmplace.hypervisor.inventory import list_guests
from vmplace.hypervisor.journal import locked

pytestmark = [pytest.mark.libvirt, pytest.mark.xdist_group("migration")]

ON_ITS_WAY = {"a": "running", "b": "paused"}


@pytest.fixture
def slow(site):
    """Start a guest whose migration lasts until it is cancelled or given more bandwidth."""

    def start(host, name="vm"):
        # QEMU sends the ROM of each NIC with the guest's memory, and skips only pages of zeros.
        rom = site.shared / "slow.rom"
        if not rom.exists():
            rom.write_bytes(bytes(range(1, 256)) * (2**16))
        nic = f"<interface type='user'><model type='virtio'/><rom file='{rom}'/></interface>"
        domain = site.define(host, name, devices=nic)
        domain.setAutostart(1)
        return domain

    return start


@contextmanager
def at_the_job(before=lambda: None, meanwhile=None, after=lambda: None):
    """Act just before the first migration job, in a thread beside it, or just after it."""
    first = iter([True])

    def around(name, call):
        if name != "migrate3" or not next(first, False):
            return call()
        before()
        if meanwhile:
            threading.Thread(target=meanwhile, daemon=True).start()
        result = call()
        after()
        return result

    with around_libvirt(around):
        yield


def check_stayed(site, state_dir):
    assert site.copies() == {"a": "running"}
    assert site.a.raw.lookupByName("vm").autostart()
    assert not list((state_dir / "migrations").iterdir())


def test_a_destination_that_fills_up_on_the_way_cancels_it(site, slow, vmplace, state_dir):
    slow(site.a)

    def fill():
        site.wait_for(ON_ITS_WAY)
        for core in (0, 1):
            site.define(site.b, f"theirs{core}", core, start=False).setAutostart(1)

    with at_the_job(meanwhile=fill):
        said = vmplace(*site.migrate(), "--bandwidth", 1, status=3).stderr
    assert Code("crowded-out") in said
    assert "has no room" in said
    check_stayed(site, state_dir)


def test_a_guest_whose_cores_were_taken_as_it_arrived_gets_others(site, vmplace):
    site.define(site.a, "vm")

    def take_its_core():
        site.define(site.b, "theirs", site.core_of(site.b), start=False).setAutostart(1)

    with at_the_job(after=take_its_core):
        assert Code("placed-again") in vmplace(*site.migrate()).stderr
    assert site.copies() == {"b": "running"}
    assert site.core_of(site.b) != site.core_of(site.b, "theirs")


def test_it_goes_back_if_there_are_no_others(site, vmplace, state_dir):
    site.define(site.a, "vm").setAutostart(1)

    def fill():
        for core in (0, 1):
            site.define(site.b, f"theirs{core}", core, start=False).setAutostart(1)

    with at_the_job(after=fill):
        assert Code("crowded-out") in vmplace(*site.migrate(), status=3).stderr
    check_stayed(site, state_dir)


def test_a_cancelled_job_and_what_others_see_meanwhile(site, slow, vmplace, state_dir):
    domain = slow(site.a)
    run = site.spawn(site.migrate("vm", None, "--bandwidth", 1))
    site.wait_for(ON_ITS_WAY)
    with connect(site.b.uri) as connection:
        [guest] = list_guests(connection)
        assert guest.incoming
        sketch = outline(connection.raw.lookupByName("vm"))
    pins = [read_domain(parse_domain(x, ""), "").placement.pins for x in (guest.xml, sketch)]
    assert pins[0] == pins[1]
    with connect(site.a.uri) as connection:
        assert not list_guests(connection)[0].incoming
    two = ["--vms", 2, "--vcpus", 1, "--memory", "8MiB", "--cpus", "dedicated"]
    vmplace("plan", *two, "--connect", site.b.uri, "--policy", site.policy, status=3)
    vmplace("plan", *two, "--connect", site.c.uri, "--policy", site.policy)

    domain.abortJob()
    assert "is still on" in run.communicate()[0]
    assert run.returncode == 4
    check_stayed(site, state_dir)


def test_ctrl_c_and_the_time_limit_cancel_it(site, slow, vmplace, state_dir):
    slow(site.a)
    run = site.spawn(site.migrate("vm", None, "--bandwidth", 1))
    site.wait_for(ON_ITS_WAY)
    run.send_signal(signal.SIGINT)
    assert "is still on" in run.communicate()[0]
    assert run.returncode == 130
    check_stayed(site, state_dir)

    late = vmplace(*site.migrate(), "--bandwidth", 1, "--timeout", 1, status=4)
    assert Code("timed-out", "1 s") in late.stderr
    check_stayed(site, state_dir)


@pytest.mark.parametrize("lost", ["a", "b"])
def test_a_lost_daemon(lost, site, slow, vmplace):
    slow(site.a)
    host = getattr(site, lost)
    run = site.spawn(site.migrate("vm", None, "--bandwidth", 1))
    site.wait_for(ON_ITS_WAY)
    host.kill()
    said = run.communicate()[0]
    host.start()
    host.wait()
    assert "The next run finishes" in said
    assert run.returncode == 4
    assert "did not finish" in vmplace(*site.migrate()).stderr
    assert site.copies() == {"b": "running"}
    assert site.b.raw.lookupByName("vm").autostart()


def test_a_lost_answer_is_no_failure(site, vmplace):
    def lose_it():
        raise failure()

    site.define(site.a, "vm")
    with at_the_job(after=lose_it):
        vmplace(*site.migrate())
    assert site.copies() == {"b": "running"}


def test_a_kill_while_memory_is_sent(site, slow, vmplace):
    slow(site.a)
    run = site.spawn(site.migrate("vm", None, "--bandwidth", 1))
    site.wait_for(ON_ITS_WAY)
    run.kill()
    run.communicate()
    assert "is still on" in vmplace(*site.migrate()).stderr
    assert site.copies() == {"b": "running"}


@pytest.mark.parametrize("handed_over", [False, True])
def test_a_kill_while_the_guest_is_paused_for_the_handover(handed_over, site, slow, vmplace):
    """These moments are inside one libvirt call, so the processes are stopped to reach them."""
    domain = slow(site.a)
    run = site.spawn(site.migrate("vm", None, "--bandwidth", 1))
    while not domain.jobStats().get("data_processed"):
        time.sleep(0.05)
    run.send_signal(signal.SIGSTOP)
    domain.migrateSetMaxSpeed(1000)
    site.wait_for({"a": "paused", "b": "paused"})
    if handed_over:
        time.sleep(2)  # for the source's answer to be on its way
        site.a.process.send_signal(signal.SIGSTOP)
        run.send_signal(signal.SIGCONT)
        while run.poll() is None and site.b.raw.lookupByName("vm").state()[0] != 1:
            time.sleep(0.05)
        site.a.kill()
    run.kill()
    run.communicate()
    if handed_over:
        site.a.start()
        site.a.wait()
    site.wait_for({"a": "paused", "b": "running"} if handed_over else {"a": "paused"})
    said = vmplace(*site.migrate()).stderr
    assert f'finished it: "vm" is {"on" if handed_over else "still on"}' in said
    assert site.copies() == {"b": "running"}
    assert site.b.raw.lookupByName("vm").autostart()


@pytest.mark.parametrize("state", ["running", pytest.param("off", marks=pytest.mark.slow)])
def test_a_kill_at_each_step(state, site, vmplace, state_dir):
    site.define(site.a, "vm", start=state == "running").setAutostart(1)
    ends, seen = [site.a, site.b], set()
    for end in ends:
        with locked(end.uri, print):  # the files that a first lock writes are no steps of it
            pass
    # The state after one change is the state before the next, so every other point will do.
    for point in itertools.count(1, 2):
        command = ["migrate", "vm", "-c", ends[0].uri, "--to", ends[1].uri, *site.common, "--yes"]
        run = site.spawn(command, ("-m", "tests.support.faults", "SIGKILL", str(point)))
        said = run.communicate()[0]
        if run.returncode == 0:
            break
        assert run.returncode == -signal.SIGKILL, said
        copies = site.copies()
        seen.add(len(copies))
        assert list(copies.values()).count("running") == (state == "running")
        assert sum(getattr(site, host).raw.lookupByName("vm").autostart() for host in copies) <= 1

        assert "did not finish" in vmplace(*command).stderr
        assert site.copies() == {ends[1].name: state}
        assert ends[1].raw.lookupByName("vm").autostart()
        assert not list((state_dir / "migrations").iterdir())
        ends.reverse()
    assert point > 10
    assert seen == {1, 2}


def test_two_running_copies_are_both_left_alone(site, vmplace):
    domain = site.define(site.a, "vm")
    with at_the_job(after=domain.create):
        assert "Neither copy was touched" in vmplace(*site.migrate(), status=4).stderr
    vmplace(*site.migrate(), status=4)
    assert site.copies() == {"a": "running", "b": "running"}
    domain.destroy()
    assert "finished it" in vmplace(*site.migrate()).stderr
    assert site.copies() == {"b": "running"}


def test_an_edit_made_on_the_way_is_kept_in_a_file(site, vmplace, state_dir):
    domain = site.define(site.a, "vm")

    def edit():
        domain.setMetadata(libvirt().VIR_DOMAIN_METADATA_TITLE, "late edit", None, None)

    with at_the_job(after=edit):
        assert Code("edited-meanwhile") in vmplace(*site.migrate()).stderr
    [kept] = (state_dir / "migrations").iterdir()
    assert "late edit" in kept.read_text()


def test_two_migrations_to_one_host_from_two_machines(site, tmp_path):
    """The second waits while the first is at its prompt, and then plans around the first."""
    site.define(site.a, "vm")
    site.define(site.c, "other")
    wait = "import sys, click; click.confirm = lambda *a, **k: print('asked', flush=True) or "
    program = (
        wait
        + "not input(); sys.stdin.isatty = lambda: True; from vmplace.cli.main import main; main()"
    )
    command = [word for word in site.migrate() if word != "--yes"]
    first = site.spawn(command, ("-c", program), VMPLACE_STATE_DIR=str(tmp_path / "first"))
    assert "asked\n" in iter(first.stdout.readline, "")
    second = site.spawn(site.migrate("other", site.c), VMPLACE_STATE_DIR=str(tmp_path / "second"))
    assert f"(process {first.pid}," in second.stdout.readline()
    said = first.communicate("\n")[0] + second.communicate()[0]
    assert [first.returncode, second.returncode] == [0, 0], said
    assert site.copies() == site.copies("other") == {"b": "running"}
    assert {site.core_of(site.b), site.core_of(site.b, "other")} == {0, 1}
