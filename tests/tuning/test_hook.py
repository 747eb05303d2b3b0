"""The libvirt hook, on a /sys and a systemctl of the test's own. tests/wholehost has real ones."""

import os
import subprocess
from dataclasses import replace

import pytest

from tests.audit.domains import HOST, HUGE, found, with_pools, xml
from tests.tuning.plans import guest, plan_of
from vmplace.host.hook import PATH, read_hooked
from vmplace.host.model import Pages
from vmplace.host.tree import Dump, Folder
from vmplace.runtime.system import read_system
from vmplace.tuning.hostconfig import host_config
from vmplace.units import GIB

ODD = "it's $(touch x) *"
PLAN = plan_of(guest("a", (1, 17)), guest(ODD, (2, 18), gib=2), pages=[(0, GIB, 7)])
CONFIG = host_config(PLAN, hook=True)
SYSTEMCTL = """#!/bin/sh
case $1 in
  show) cat "$ROOT/$5" ;;
  set-property) echo ${4#*=} >"$ROOT/$3" ;;
esac
"""


@pytest.fixture
def call(tmp_path):
    """Call the hook. Returns the size of the pool, and the CPUs of two units."""
    pool = tmp_path / "devices/system/node/node0/hugepages/hugepages-1048576kB/nr_hugepages"
    files = {pool: "1", PATH: CONFIG.files[PATH], "systemctl": SYSTEMCTL, "user.slice": "0-3 16"}
    for name, text in (files | {"system.slice": "", "init.scope": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    places = {"ROOT": str(tmp_path), "VMPLACE_SYSFS": str(tmp_path)}
    env = os.environ | places | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}

    def run(name, operation, warns=False):
        command = [tmp_path / PATH, name, operation, "begin", "-"]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stdout, bool(done.stderr)) == (0, "", warns)
        cpus = ((tmp_path / unit).read_text().split() for unit in ("system.slice", "user.slice"))
        return int(pool.read_text()), *cpus

    return run


def test_each_guest_takes_its_own_and_the_last_restores_what_the_host_had(call, tmp_path):
    def without(*cpus):
        return [str(cpu) for cpu in range(32) if cpu not in cpus]

    before = call("someone-elses", "prepare")
    assert before == (1, [], ["0-3", "16"])
    assert call("a", "prepare") == (5, without(1, 17), ["0", "2", "3", "16"])
    assert call(ODD, "prepare") == (7, without(1, 17, 2, 18), ["0", "3", "16"])
    assert call("a", "started") == call("a", "reconnect") == call("a", "prepare")
    assert call("a", "release") == (3, without(2, 18), ["0", "1", "3", "16"])
    assert call(ODD, "release") == call(ODD, "release") == before
    assert not (tmp_path / "x").exists()


def test_under_cgroup_v1_it_lends_pages_and_says_that_it_cannot_lend_cpus(call, tmp_path):
    (tmp_path / "fs/cgroup/cpuset").mkdir(parents=True)
    assert call("a", "prepare", warns=True) == (5, [], ["0-3", "16"])
    v1 = replace(PLAN, host=replace(PLAN.host, cgroup_version=1))
    assert len(host_config(v1, hook=True).boot.notices) == len(CONFIG.boot.notices) + 1


def test_only_the_pages_of_others_are_made_at_boot():
    assert [part.name for part in CONFIG.parts] == ["grub", "grubby", "pools", "hook"]
    assert CONFIG.boot.added == ("hugepagesz=1G", "hugepages=0:1")
    alone = host_config(replace(PLAN, pages=(Pages(0, GIB, 6),)), hook=True)
    assert [part.name for part in alone.parts] == ["hook"]
    assert "etc/systemd/system/dev-hugepages1G.mount" in alone.files


def test_the_audit_spares_just_the_guests_that_the_hook_has_enough_for(call, tmp_path):
    dump = Dump(Folder(tmp_path))
    hooked = read_hooked(dump)
    assert hooked == {"a": (Pages(0, GIB, 4),), ODD: (Pages(0, GIB, 2),)}
    scene = {"host": with_pools([0], hooked=hooked), "system": read_system(dump, HOST)}
    assert not found("hugepage-node-shortfall", xml(backing=HUGE), **scene)
    assert found("hugepage-node-shortfall", xml(backing=HUGE, gib=5), **scene)
    assert found("hugepage-node-shortfall", xml("b", backing=HUGE), **scene)
