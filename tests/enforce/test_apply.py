"""What apply does about the units. The embedded driver stands in for the system's daemon."""

import json
import sys

import pytest

from tests.support.said import Code
from vmplace.enforce import units
from vmplace.host.fences import read_enforced
from vmplace.host.tree import Dump, Folder
from vmplace.hypervisor.connection import Connection

pytestmark = pytest.mark.libvirt

VM = "{name: db, vcpus: 1, memory: 32MiB, hugepages: none}"
SHARED = VM.replace("db", "web, cpus: shared")


@pytest.fixture
def run(vmplace, embed, tmp_path):
    def command(name, spec=None, *options, status=0):
        if spec:
            (tmp_path / "spec.yaml").write_text(spec)
            options += (tmp_path / "spec.yaml", "--hypervisor", "qemu", "--reserve-cores", "0")
            options += ("--format", "json")
        return vmplace(name, *options, "--connect", embed.uri, "--yes", status=status)

    return command


@pytest.fixture
def system(machine, monkeypatch):
    """The machine, as the host behind the connection."""
    files = Dump(Folder(machine.root))
    monkeypatch.setattr(Connection, "is_system", True)
    monkeypatch.setattr("vmplace.host.sysfs.read_enforced", lambda _: read_enforced(files))
    return machine


def kinds(result):
    return [change["kind"] for change in json.loads(result.stdout)["changes"]]


def test_a_driver_that_is_not_the_systems_gets_no_units(machine, run):
    assert kinds(run("apply", f"vms: [{VM}]")) == ["define"]
    assert not units.are_present(machine.root) and machine.calls() == []


def test_dedicated_vms_get_the_units_once_and_a_rollback_removes_them(system, run):
    before = system.everything()
    assert kinds(run("apply", f"vms: [{VM}]", "--dry-run")) == ["units", "define"]
    assert system.everything() == before
    assert kinds(run("apply", f"vms: [{VM}]")) == ["units", "define"]
    assert units.are_current(system.root)
    assert kinds(run("apply", f"vms: [{VM}]")) == []
    run("rollback")
    assert system.everything() == before


def test_shared_vms_need_no_units(system, run):
    assert kinds(run("apply", f"vms: [{SHARED}]")) == ["define"]


def test_the_units_outlast_a_rollback_if_a_later_vm_may_rely_on_them(system, run):
    run("apply", f"vms: [{VM}]")
    run("apply", f"vms: [{SHARED}]")
    assert Code("units-stay", "web") in run("rollback", None, "1").stderr
    assert units.are_current(system.root)


def test_a_rollback_by_someone_who_cannot_remove_the_units_says_that_they_stay(
    system, run, monkeypatch
):
    run("apply", f"vms: [{VM}]")
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    assert Code("units-stay") in run("rollback").stderr
    assert units.are_current(system.root)


@pytest.mark.parametrize("removed", [False, True])
def test_the_units_of_another_installation_are_replaced_only_if_it_is_gone(
    system, run, monkeypatch, tmp_path, removed
):
    python = tmp_path / "it's 100% $old\\python"
    python.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"')
    python.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setattr("sys.executable", str(python))
        units.install(system.root)
    if removed:
        python.unlink()
    assert ("units" in kinds(run("apply", f"vms: [{VM}]"))) == removed
    assert units.are_current(system.root) == removed


def test_a_failed_installation_undoes_the_apply(system, run, tmp_path):
    before = system.everything()
    (tmp_path / "bin/systemctl").write_text('#!/bin/sh\n[ "$1" != start ]')
    run("apply", f"vms: [{VM}]", status=4)
    assert system.everything() == before


def test_enforce_false_is_remembered_until_a_spec_says_true(system, run, vmplace, embed):
    assert kinds(run("apply", f"enforce: false\nvms: [{VM}]")) == ["define"]
    assert kinds(run("apply", f"vms: [{VM}]")) == []
    assert "enforce: false" in vmplace("export", "--connect", embed.uri).stdout
    assert "units" in kinds(run("apply", f"enforce: true\nvms: [{VM}]"))


def test_a_host_that_cannot_get_the_units_is_told_so(system, run, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    result = run("apply", f"vms: [{VM}]")
    assert kinds(result) == ["define"] and Code("not-enforced") in result.stderr


@pytest.mark.parametrize(
    ("installed", "autostart", "status"), [(False, True, 3), (False, False, 0), (True, True, 0)]
)
def test_autostart_is_refused_on_pages_that_a_reboot_would_take(
    system, run, monkeypatch, installed, autostart, status
):
    if installed:
        units.install(system.root)
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    monkeypatch.setattr("vmplace.hypervisor.abilities._sizes_with_mounts", lambda *_: (2048,))
    spec = f"vms: [{VM.replace('none', f'2M, autostart: {autostart}')}]"
    result = run("apply", spec, "--allocate-hugepages", "--dry-run", status=status)
    assert (Code("too-few-pages", "db") in result.stderr) == bool(status)
