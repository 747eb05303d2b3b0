"""Nothing is lost when libvirt, the disk or the process itself fails, at any point."""

import errno
import itertools
import json
import os
import signal
import subprocess
import sys
from unittest import mock

import pytest

from tests.hypervisor.guests import NEW, PASSWORD, database, edit, stored
from tests.support.applying import arguments, lose_libvirt_after, run
from tests.support.embed import fresh_root
from tests.support.emulation import CHECKOUT
from tests.support.faults import AT_ONCE, CHANGES, around_libvirt, failing_at, failure, snapshot
from tests.support.said import Code
from vmplace.hypervisor.connection import libvirt
from vmplace.hypervisor.journal import journals_of

pytestmark = pytest.mark.libvirt

MADE = {"defineXML", "pinVcpu", "pinEmulator", "pinIOThread", "createWithFlags"}


def test_a_failure_at_each_call_of_apply_restores_everything(embed, tmp_path):
    embed.raw.defineXML(database()).create()
    before, hit = snapshot(embed), set()
    for point in itertools.count():
        with failing_at(point) as failed:
            result = run(arguments(tmp_path, embed.uri))
        if not failed:
            break
        hit.update(failed)
        assert result.exit_code == 4 and "injected failure" in result.stderr, (point, failed)
        if journals_of(embed.uri).unfinished():  # it failed as it let the guests run
            break
        assert snapshot(embed) == before, (point, failed)
        assert not journals_of(embed.uri).entries()
    assert hit > MADE
    assert run(arguments(tmp_path, embed.uri)).exit_code == 0
    assert embed.raw.lookupByName("web").state()[0] == libvirt().VIR_DOMAIN_RUNNING


@pytest.mark.parametrize("start", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_failure_at_each_call_of_rollback_is_finished_by_the_next(
    embed, rollback, tmp_path, start
):
    embed.raw.defineXML(database()).create()
    before, hit = snapshot(embed), set()
    for point in itertools.count():
        if snapshot(embed) == before:
            assert run(arguments(tmp_path, embed.uri, start)).exit_code == 0
        with failing_at(point) as failed:
            result = run(["rollback", *AT_ONCE, "-c", embed.uri, "--yes"])
        if not failed:
            break
        hit.update(failed)
        assert result.exit_code == 4 and "injected failure" in result.stderr, (point, failed)
        if journals_of(embed.uri).unfinished():
            rollback()
            assert snapshot(embed) == before, (point, failed)
    assert snapshot(embed) == before and hit > MADE - {"createWithFlags"} | {"undefineFlags"}


def test_apply_goes_on_if_libvirt_does_not_tell_its_mounts(embed, apply):
    with mock.patch.object(type(embed.raw), "domainXMLToNative", side_effect=failure()):
        assert "applied 1 new domain" in apply(*NEW).stderr


def test_a_guest_that_will_not_stop_keeps_its_definition(embed, rollback, tmp_path):
    embed.raw.defineXML(database()).create()
    before = snapshot(embed)
    run(arguments(tmp_path, embed.uri))
    during = snapshot(embed)
    with mock.patch.object(type(embed.raw.lookupByName("web")), "destroy", side_effect=failure()):
        assert Code("unfinished", "web") in rollback("--force", status=4).stderr
    assert snapshot(embed) == during
    rollback()
    assert snapshot(embed) == before


@pytest.mark.parametrize("change", sorted(MADE))
def test_after_a_lost_connection_rollback_restores_everything(embed, rollback, tmp_path, change):
    embed.raw.defineXML(database()).create()
    before = snapshot(embed)
    lose_libvirt_after(change, arguments(tmp_path, embed.uri))
    assert snapshot(embed) != before
    rollback()
    assert snapshot(embed) == before


def test_a_mistyped_spec_is_refused_before_any_recovery(embed, apply, tmp_path):
    embed.raw.defineXML(database()).create()
    lose_libvirt_after("defineXML", arguments(tmp_path, embed.uri))
    left = snapshot(embed)
    assert "typo.yaml" in apply(tmp_path / "typo.yaml", status=2).stderr
    assert snapshot(embed) == left and journals_of(embed.uri).unfinished()


def test_a_guest_that_someone_starts_just_before_apply_does_is_not_apply_s_to_stop(embed, apply):
    def around(name, call):
        if name == "createWithFlags":
            call()  # the other one's
        return call()

    with around_libvirt(around):
        apply(*NEW, "--start")
    (entry,) = journals_of(embed.uri).entries()
    assert [start.run_id for start in entry.read().changes.starts] == [""]
    assert embed.raw.lookupByName("vm1").isActive()


def test_recovery_never_powers_off_and_a_dry_run_never_recovers(embed, tmp_path):
    embed.raw.defineXML(database()).create()
    command = arguments(tmp_path, embed.uri)
    lose_libvirt_after("createWithFlags", command)
    embed.raw.lookupByName("web").resume()
    during = snapshot(embed), journals_of(embed.uri).entries()
    assert "apply 1 has not finished" in run([*command, "--dry-run"]).stderr
    assert "the rest shuts down web" in run(command).stderr
    assert (snapshot(embed), journals_of(embed.uri).entries()) == during


@pytest.mark.parametrize("new", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        ("</uuid>", "</uuid><title>mine</title>"),
        ("</devices>", "<interface type='user'/></devices>"),
        (PASSWORD, "changed"),
        ("<emulatorpin cpuset='", "<emulatorpin cpuset='77,"),
    ],
)
def test_recovery_keeps_an_edit_to_a_definition_whose_answer_was_lost(
    embed, apply, tmp_path, new, change
):
    (tmp_path / "db.xml").write_text(database())
    if not new:
        embed.raw.defineXML(database())
    domain = str(tmp_path / "db.xml") if new else "db"
    options = ["--hypervisor", "qemu", "--reserve-cores", "0", "-c", embed.uri, "--yes"]
    lose_libvirt_after("defineXML", ["apply", "--domain", domain, *options])
    edited = edit(embed, "db", *change)
    assert "edited since" in apply(*NEW, status=2).stderr
    assert stored(embed, "db") == edited


def test_a_full_disk_at_each_write_restores_everything(embed, tmp_path, monkeypatch, state_dir):
    embed.raw.defineXML(database()).create()
    before, real = snapshot(embed), os.open
    for room in itertools.count():
        files = itertools.count()

        def open_file(path, flags, *rest, files=files, room=room):
            if flags & os.O_CREAT and str(state_dir) in str(path) and next(files) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(path, flags, *rest)

        with monkeypatch.context() as patch:
            patch.setattr(os, "open", open_file)
            result = run(arguments(tmp_path, embed.uri))
        if result.exit_code == 0:
            break
        assert result.exit_code == 4 and "No space left on device" in result.stderr
        assert snapshot(embed) == before and not list(state_dir.glob("*/*"))
    assert room == 3


def test_the_journal_is_on_disk_before_the_first_change(embed, tmp_path, monkeypatch):
    embed.raw.defineXML(database()).create()
    before, events, real = stored(embed, "db"), [], os.fsync

    def fsync(file):
        if str(tmp_path) in os.path.realpath(f"/proc/self/fd/{file}"):  # not the host's record
            events.append("fsync")
        real(file)

    monkeypatch.setattr(os, "fsync", fsync)

    def around(name, call):
        if name in CHANGES and "change" not in events:
            (entry,) = journals_of(embed.uri).unfinished()
            assert entry.read().changes.definitions[0].before == before
            events.append("change")
        return call()

    with around_libvirt(around):
        run(arguments(tmp_path, embed.uri))
    assert events.index("change") == 3  # after the new folder, the file, and the file's name


class Elsewhere:
    """A driver with a running `db`, which only other processes open, so that they can be killed."""

    def __init__(self, uri):
        self.uri = uri
        self.before = self.python(f"c.raw.defineXML({database()!r}).create()")

    def python(self, code=""):
        """Run code with the connection `c`, and return the snapshot after it."""
        program = (
            "import json; from tests.support.faults import main, snapshot\n"
            "from vmplace.hypervisor.connection import connect\n"
            f"with connect({self.uri!r}, readonly=False) as c:\n"
            f"    {code}\n"
            "    print(); print(json.dumps(snapshot(c)))"
        )
        done = self.run("-c", program)
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr
        self.said = done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    def vmplace(self, *commands):
        return self.python("; ".join(f"main({c!r}, standalone_mode=False)" for c in commands))

    def signalled(self, name, point, command, signals="--default-signal"):
        """By default as from a terminal, even if the tests run under nohup or in the background."""
        arguments = ("-m", "tests.support.faults", name, str(point), *command)
        return self.run(*arguments, under=("env", signals))

    @staticmethod
    def run(*arguments, under=()):
        command = [*under, sys.executable, *arguments]
        return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=120)


@pytest.fixture
def elsewhere():
    with fresh_root() as uri:
        yield Elsewhere(uri)


# CI takes every third step, as each costs several processes.
every_step = pytest.mark.parametrize("stride", [3, pytest.param(1, marks=pytest.mark.slow)])


@every_step
def test_after_a_kill_at_each_step_the_next_apply_recovers(elsewhere, tmp_path, stride):
    """What it then applies is rolled back, which ends at the start only if nothing was lost."""
    command, journals = arguments(tmp_path, elsewhere.uri), journals_of(elsewhere.uri)
    again = arguments(tmp_path, elsewhere.uri, start=False)
    back, recoveries = ["rollback", *AT_ONCE, "-c", elsewhere.uri, "--yes"], set()
    for point in itertools.count(0, stride):
        killed = elsewhere.signalled("SIGKILL", point, command)
        if killed.returncode == 0:
            break
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        unfinished = journals.unfinished()
        assert elsewhere.vmplace(again, back) == elsewhere.before, point
        noticed = {way for way in ("undone first", "changes are kept") if way in elsewhere.said}
        assert len(noticed) == len(unfinished), point
        assert {entry.state for entry in journals.entries()} == {"undone"}
        assert not list(journals.folder.glob(".*"))
        recoveries |= noticed
    assert point > 20 and len(recoveries) == 2


@every_step
def test_after_a_kill_at_each_step_of_rollback_the_next_finishes(elsewhere, tmp_path, stride):
    command, journals = arguments(tmp_path, elsewhere.uri), journals_of(elsewhere.uri)
    back = ["rollback", *AT_ONCE, "-c", elsewhere.uri, "--yes"]
    for point in itertools.count(1, 2 * stride):  # after a step, which is before the next
        elsewhere.vmplace(command)
        killed = elsewhere.signalled("SIGKILL", point, back)
        if not journals.unfinished():
            break
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        assert elsewhere.vmplace(back) == elsewhere.before, point
    assert point > 10 and elsewhere.python() == elsewhere.before


def test_under_nohup_a_hangup_lets_apply_finish(elsewhere, tmp_path):
    command = arguments(tmp_path, elsewhere.uri)
    assert elsewhere.signalled("SIGHUP", 7, command, "--ignore-signal=HUP").returncode == 0
    assert len(journals_of(elsewhere.uri).entries()) == 1


@pytest.mark.parametrize(("name", "point"), [("SIGINT", 2), ("SIGTERM", 7), ("SIGHUP", 17)])
def test_a_signal_undoes_what_was_done(elsewhere, tmp_path, name, point):
    done = elsewhere.signalled(name, point, arguments(tmp_path, elsewhere.uri))
    assert done.returncode == 4 and f"interrupted by {name}" in done.stderr
    assert elsewhere.python() == elsewhere.before
    assert not journals_of(elsewhere.uri).entries()
