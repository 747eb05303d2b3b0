"""Installing and removing the units, with a stand-in for systemctl."""

import os
import subprocess
from dataclasses import replace

import pytest

from tests.audit.domains import HOST, hostdev, vm, xml
from tests.support.machinefiles import placed
from tests.support.said import Code
from vmplace.enforce import units
from vmplace.model.policy import HostPolicy
from vmplace.model.state import HostState
from vmplace.workflow.enforcing import unsavable

pytestmark = pytest.mark.libvirt

UNITS = "etc/systemd/system"
OPEN_TO_OTHERS = units._open_to_others  # the `machine` fixture turns this check off


def test_removing_the_units_leaves_the_host_as_it_was(machine, enforce):
    machine.run(xml(extra=placed()))
    machine.write({"run/systemd/units/invocation:irqbalance.service": ""})
    machine.write(
        {"etc/default/irqbalance": "IRQBALANCE_BANNED_CPULIST=8\n#IRQBALANCE_BANNED_CPUS=1"}
    )
    before = machine.everything()
    assert not enforce("--install", "--check", status=1)["installed"]
    assert machine.everything() == before and machine.calls() == []

    assert enforce("--install")["installed"]
    assert machine.read("run/vmplace/irqbalance.env").endswith("CPULIST=1-2,8,33-34")
    assert [call.split()[1] for call in machine.calls()] == [
        "daemon-reload",
        "start",
        "try-restart",
    ]
    assert not enforce("--remove")["installed"]
    assert machine.everything() == before


@pytest.mark.needs("systemd-analyze")
def test_systemd_accepts_the_units(machine, enforce, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "it's 100% $odd"))
    enforce("--install")
    files = sorted((machine.root / UNITS).glob("vmplace-*"))
    done = subprocess.run(["systemd-analyze", "verify", *files], capture_output=True, text=True)
    assert len(files) == 7 and "vmplace-" not in done.stderr


def test_an_edited_unit_is_renewed_and_a_masked_one_is_refused(machine, enforce, vmplace):
    enforce("--install")
    timer = machine.root / UNITS / "vmplace-enforce.timer"
    timer.write_text(timer.read_text() + "OnBootSec=1\n")
    assert len(enforce("--install")["changes"]) == 1
    timer.unlink()
    timer.symlink_to("/dev/null")
    assert Code("would-lose-data") in vmplace("enforce", "--install", status=2).stderr
    enforce("--remove")
    assert timer.is_symlink()


def test_code_that_others_can_change_is_not_left_to_run_as_root(machine, vmplace, monkeypatch):
    monkeypatch.setattr(units, "_open_to_others", OPEN_TO_OTHERS)
    machine.root.chmod(0o777)
    monkeypatch.setenv("PYTHONPATH", str(machine.root))
    assert Code("unsupported") in vmplace("enforce", "--install", status=2).stderr
    assert not units.are_present(machine.root)


@pytest.mark.parametrize(
    ("mode", "user", "group", "safe"),
    [(0o755, 0, 50, True), (0o775, 0, 0, True), (0o775, 0, 50, False), (0o755, 1000, 0, False)],
)
def test_a_group_that_can_write_counts_as_another_user(mode, user, group, safe):
    status = os.stat_result((mode, 0, 0, 1, user, group, 0, 0, 0, 0))
    assert units._only_root_writes(status) == safe


def test_bad_usage(machine, vmplace, monkeypatch):
    assert Code("usage") in vmplace("enforce", "--install", "--remove", status=2).stderr
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    assert Code("wrong-host") in vmplace("enforce", "--check", status=2).stderr


def test_no_guest_is_shut_down_when_only_the_unit_stops(machine, enforce, tmp_path):
    machine.run(xml(devices=hostdev(0x41)))
    (tmp_path / "bin/says").write_text("running")
    assert enforce("--unit", "stop")["changes"] == []


def test_only_the_guests_that_libvirt_guests_would_kill_are_shut_down():
    texts = (xml("plain"), xml("gpu", devices=hostdev(0x41)), xml("transient"))
    domains = [replace(vm(t, persistent=t != texts[2]), live=vm(t).stored) for t in texts]
    state = HostState(HOST, (*domains, vm(xml("off", devices=hostdev(0x42)))))
    assert list(unsavable(state)) == ["gpu", "transient"]
    assert not unsavable(replace(state, host=replace(HOST, on_shutdown="shutdown")))
    assert not unsavable(replace(state, policy=HostPolicy(enforce=False)))
