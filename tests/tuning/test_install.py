"""The printed commands, run on a root of the test's own, and what the audit then reads there."""

import os
import subprocess

import pytest

from tests.support.hostconfigs import KVM, XEN, written
from vmplace.files import write_files
from vmplace.host.hook import QEMU_HOOK as HOOK
from vmplace.host.model import Pages
from vmplace.host.tree import Dump, Folder
from vmplace.runtime.system import read_system
from vmplace.tuning.hostconfig import host_config
from vmplace.units import GIB

MOUNT = "etc/systemd/system/dev-hugepages1G.mount"
UNIT = "etc/systemd/system/vmplace-pools.service"
STOCK = {
    "etc/default/grub": 'GRUB_CMDLINE_LINUX_DEFAULT="quiet"\n',
    "etc/default/irqbalance": "IRQBALANCE_BANNED_CPULIST=7\n",
    "etc/tuned/active_profile": "virtual-host\n",
    "etc/tuned/profile_mode": "auto\n",
    "etc/tuned/bootcmdline": 'TUNED_BOOT_CMDLINE=""\n',
}
EMPTY_FOLDERS = ("etc/sysctl.d", "etc/systemd/system", "etc/tuned/profiles")
# Stand-ins. tuned-adm edits the files that TuneD 2.25 edits, and undoes as little.
TOOLS = {
    "update-grub": "",
    "grubby": "",
    "systemctl": """
        wants=$DESTDIR/etc/systemd/system/sysinit.target.wants
        case $1 in
            enable) mkdir -p $wants; ln -sf ../$2 $wants/$2 ;;
            disable) rm -f $wants/$2; rmdir $wants 2>/dev/null || : ;;
        esac""",
    "tuned-adm": r"""
        cd $DESTDIR/etc
        [ $1 = recommend ] && exec echo virtual-host
        grep -qw vmplace tuned/active_profile && sed -i /BANNED/d default/irqbalance
        case $1 in
            profile) shift; echo "$@" >tuned/active_profile; echo manual >tuned/profile_mode ;;
            auto_profile) echo virtual-host >tuned/active_profile; echo auto >tuned/profile_mode ;;
            off) : >tuned/active_profile ;;
        esac
        if grep -q '\( \|^\)vmplace$' tuned/active_profile; then
            echo IRQBALANCE_BANNED_CPULIST=1-3 >default/irqbalance
            name=GRUB_CMDLINE_LINUX_DEFAULT
            printf '%s="${%s:+$%s }\\$tuned_params"\n' $name $name $name >>default/grub
        fi""",
}


class Root:
    """A host's /etc, and a folder of host-config's files to install there."""

    def __init__(self, folder, plan, files):
        self.path, self.out, tools = folder / "root", folder / "out", folder / "bin"
        self.parts = host_config(plan).parts
        written(plan, self.out)
        for empty in (tools, *(self.path / name for name in EMPTY_FOLDERS)):
            empty.mkdir(parents=True)
        for name, text in TOOLS.items():
            (tools / name).write_text(f"#!/bin/sh\n{text}\n")
            (tools / name).chmod(0o755)
        for name, text in (STOCK | files).items():
            self.write(name, text)
        self.env = {"PATH": f"{tools}:{os.environ['PATH']}", "DESTDIR": str(self.path)}

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def run(self, action, title="", status=0, order=list):
        parts = order([part for part in self.parts if title in part.title])
        script = "\n".join(command for part in parts for command in getattr(part, action))
        done = subprocess.run(
            ["sh", "-ec", script], cwd=self.out, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stderr

    def state(self):
        paths = self.path.rglob("*")
        return {str(p.relative_to(self.path)): p.is_file() and p.read_text() for p in paths}

    def system(self):
        return read_system(Dump(Folder(self.path)), KVM.host)


@pytest.fixture
def root(tmp_path):
    return lambda files=None, plan=KVM: Root(tmp_path, plan, files or {})


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("plan", [KVM, XEN], ids=["kvm", "xen"])
def test_removal_leaves_the_host_as_it_was(root, plan, order):
    host = root(plan=plan)
    before = host.state()
    host.run("install")
    for part in host.parts:
        for path, text in part.files.items():
            assert (host.path / path).read_text() == text
            assert os.access(host.path / path, os.X_OK) == text.startswith("#!")
    assert host.run("remove", order=order) == ""
    assert host.state() == before


def test_installing_or_removing_twice_does_no_harm(root):
    host = root()
    before = host.state()
    for action in ("install", "install", "remove", "remove"):
        host.run(action)
    assert host.state() == before


def test_a_folder_stays_for_another_part_or_for_the_operators_files(root):
    host = root()
    before = host.state()
    host.run("install")
    host.run("remove", "pools")
    assert (host.path / "etc/vmplace/settings.sh").exists()
    host.write("etc/vmplace/host.yaml", "reserve: {}")
    assert "/etc/vmplace stays" in host.run("remove")
    assert host.state() == before | {"etc/vmplace": False, "etc/vmplace/host.yaml": "reserve: {}"}


@pytest.mark.parametrize(
    "files",
    [
        {MOUNT: "[Mount]\nOptions=pagesize=1G,gid=dpdk\n"},
        {"etc/fstab": "nodev /dev/hugepages1G hugetlbfs pagesize=1G 0 0\n"},
    ],
    ids=["unit", "fstab"],
)
def test_the_hosts_own_mount_is_neither_replaced_nor_removed(root, files):
    host = root(files)
    before = host.state()
    assert "has its own mount" in host.run("install", "pools")
    assert host.state().get(MOUNT) == before.get(MOUNT)
    assert UNIT in host.state()
    host.run("remove", "pools")
    assert host.state() == before


def test_another_file_in_the_way_stops_its_part_before_any_change(root):
    host = root({"etc/sysctl.d/90-vmplace.conf": "vm.swappiness = 1\n"})
    before = host.state()
    assert "90-vmplace.conf is not from vmplace" in host.run("install", "Sysctl", status=1)
    assert host.state() == before
    host.run("remove", "Sysctl")
    assert host.state() == before


@pytest.mark.parametrize("active", ["", "virtual-host\n", "my-vmplace latency-performance\n"])
def test_tuned_gets_back_the_profiles_that_it_had(root, active):
    host = root({"etc/tuned/active_profile": active, "etc/tuned/profile_mode": "manual\n"})
    before = host.state()
    host.run("install", "TuneD")
    assert host.state()["etc/tuned/active_profile"].split() == [*active.split(), "vmplace"]
    host.run("remove", "TuneD")
    assert host.state() == before


@pytest.mark.parametrize(("gib", "status"), [(4, 1), (120, 0)])
def test_pools_for_a_larger_host_are_not_installed(root, gib, status):
    host = root({"proc/meminfo": f"MemTotal:   {gib * GIB} kB\nMemFree: 1 kB\n"})
    before = host.state()
    host.run("install", "GRUB", status=status)
    assert (host.state() == before) == bool(status)


def test_the_hosts_own_cpu_affinity_is_not_overridden(root):
    host = root({"etc/systemd/system.conf": "[Manager]\n#CPUAffinity=\nCPUAffinity=0 16\n"})
    host.run("install", "Confinement")
    assert "etc/systemd/system.conf.d/50-vmplace.conf" not in host.state()
    assert "etc/vmplace/confine.sh" in host.state()


@pytest.mark.parametrize(
    ("now", "at_boot", "allowed", "installed"),
    [
        ("1", "enforcing", "", False),
        ("0", "enforcing", "", False),
        ("0", "permissive", "", True),
        ("1", "enforcing", "yes", True),
    ],
)
def test_no_hook_is_installed_that_selinux_may_refuse(root, now, at_boot, allowed, installed):
    host = root({"sys/fs/selinux/enforce": now, "etc/selinux/config": f"SELINUX={at_boot}\n"})
    config = host_config(KVM, hook=True)
    write_files({host.out / path: text for path, text in config.files.items()})
    host.parts, host.env["VMPLACE_SELINUX_ALLOWS_HOOKS"] = config.parts, allowed
    host.run("install", "hook", status=int(not installed))
    assert (HOOK in host.state()) == installed


def test_the_audit_follows_the_installed_pools(root):
    host = root()
    host.run("install")
    system = host.system()
    assert system.pool_script is None
    theirs = (Pages(node, 2048, 16) for node in (0, 2, 3))
    assert {pool for pool in system.own_pools if pool.count} == {*KVM.pages, *theirs}
    assert Pages(3, GIB, 0) in system.own_pools


def test_a_unit_that_is_not_enabled_sets_no_pools(root):
    host = root()
    host.run("install", "pools")
    (host.path / "etc/systemd/system/sysinit.target.wants/vmplace-pools.service").unlink()
    assert (host.system().own_pools, host.system().pool_script) == ((), None)


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("etc/vmplace/pools.sh", "sysctl vm.nr_hugepages=9"),
        ("etc/rc.local", "sh /etc/vmplace/pools.sh"),
    ],
)
def test_what_the_operator_adds_is_not_taken_for_understood(root, path, line):
    host = root()
    host.run("install", "pools")
    host.write(path, host.state().get(path, "") + line)
    assert host.system().pool_script == f"/{path}"
