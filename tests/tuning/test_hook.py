"""The libvirt hook, on a /sys of the test's own. tests/wholehost has a real one."""

import os
import subprocess
from dataclasses import replace

import pytest

from tests.audit.domains import HOST, HUGE, found, with_pools, xml
from tests.tuning.plans import guest, plan_of
from vmplace.host.hook import PAGES, QEMU_HOOK, read_hooked
from vmplace.host.model import Pages
from vmplace.host.tree import Dump, Folder
from vmplace.runtime.system import read_system
from vmplace.tuning.hostconfig import host_config
from vmplace.units import GIB

ODD = "it's $(touch x) *"
PLAN = plan_of(guest("a", (1, 17)), guest(ODD, (2, 18), gib=2), pages=[(0, GIB, 7)])
CONFIG = host_config(PLAN, hook=True)


@pytest.fixture
def call(tmp_path):
    """Call the hook. Returns the size of the pool."""
    pool = tmp_path / "devices/system/node/node0/hugepages/hugepages-1048576kB/nr_hugepages"
    for name, text in {pool: "1", **{p: CONFIG.files[p] for p in (QEMU_HOOK, PAGES)}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    env = os.environ | {"VMPLACE_SYSFS": str(tmp_path)}

    def run(name, operation):
        command = [tmp_path / QEMU_HOOK, name, operation, "begin", "-"]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
        return int(pool.read_text())

    return run


def test_each_guest_takes_its_own_and_the_last_restores_what_the_host_had(call, tmp_path):
    assert call("someone-elses", "prepare") == 1
    assert call("a", "prepare") == 5
    assert call(ODD, "prepare") == 7
    assert call("a", "started") == call("a", "reconnect") == call("a", "prepare") == 7
    assert call("a", "release") == 3
    assert call(ODD, "release") == call(ODD, "release") == 1
    assert not (tmp_path / "x").exists()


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
