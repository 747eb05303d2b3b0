import configparser
import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.hostconfigs import KVM, ODD_NAME, PRESENT, XEN, written
from tests.support.said import Code
from tests.tuning.plans import guest, plan_of, small_host
from vmplace.host.bootargs import parse_bootargs, split_words
from vmplace.model.policy import PolicyRecord
from vmplace.tuning.hostconfig import host_config
from vmplace.tuning.linux import kernel_mask
from vmplace.units import GIB


def sh(script, *args, stdin="", **env):
    command = ["sh", "-euc", script, "sh", *args]
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=True, env=os.environ | env
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("plan", [KVM, XEN], ids=["kvm", "xen"])
def test_scripts_and_commands_are_valid_shell(plan, tmp_path):
    for path, text in written(plan, tmp_path).items():
        if text.startswith("#!"):
            sh('sh -n "$1"', tmp_path / path)
    for part in host_config(plan).parts:
        sh('sh -nc "$1"', "\n".join(part.install + part.remove))


@pytest.mark.needs("systemd-analyze")
@pytest.mark.parametrize(("plan", "count"), [(KVM, 4), (XEN, 2)], ids=["kvm", "xen"])
def test_systemd_accepts_the_units(plan, count, tmp_path):
    units = [tmp_path / p for p in written(plan, tmp_path) if p.endswith((".service", ".mount"))]
    assert len(units) == count
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert str(tmp_path) not in done.stderr


def after_grub(plan, folder, variable, always, default):
    """The two variables after grub-mkconfig has sourced the defaults and then the drop-in."""
    written(plan, folder)
    script = f'. "$1"; printf "%s\\n" "${variable}" "${variable}_DEFAULT"'
    env = {variable: always, f"{variable}_DEFAULT": default}
    return sh(script, folder / "etc/default/grub.d/zz-vmplace.cfg", **env).splitlines()


def test_the_grub_drop_in_gives_the_merged_line(tmp_path):
    boot = host_config(KVM).boot
    always, default = after_grub(KVM, tmp_path, "GRUB_CMDLINE_LINUX", "", PRESENT)
    assert always == ""
    assert sorted(split_words(default)) == sorted(split_words(boot.merged))
    assert parse_bootargs(default, KVM.host) == parse_bootargs(boot.merged, KVM.host)


def test_the_grub_drop_in_follows_later_edits_and_keeps_text_as_text(tmp_path):
    own = 'acpi_osi="Windows  2015" a=$(false) * kvm.hugepages=1 processorXmax_cstate=1'
    conflicting = "hugepages=1 hugepages=2\tnohz-full=3 rcu_nocbs"
    always, default = after_grub(
        KVM, tmp_path, "GRUB_CMDLINE_LINUX", f"{conflicting} {own}", f"{conflicting} -- single"
    )
    assert always == own
    assert default == " ".join(host_config(KVM).boot.added) + " -- single"


def test_grubby_puts_back_what_it_replaced():
    part = next(part for part in host_config(KVM).parts if "grubby" in part.title)
    install, remove = (shlex.split(commands[0]) for commands in (part.install, part.remove))
    assert install[2] == remove[2]
    assert "default_hugepagesz" not in install[2]
    assert " hugepages=0:4 hugepagesz=2M hugepages=0:16,1:32,2:16,3:16 " in install[3]
    assert remove[3] == "--args=hugepages=64 isolcpus=9 numa_balancing=disable"


@pytest.mark.parametrize("theirs", ["hugepages=64", "isolcpus=9"])
def test_arguments_that_were_never_seen_are_not_replaced(tmp_path, theirs):
    blind = replace(KVM, host=small_host())
    added = " ".join(host_config(blind).boot.added)
    assert after_grub(blind, tmp_path, "GRUB_CMDLINE_LINUX", "", "ro") == ["", f"{added} ro"]
    assert after_grub(blind, tmp_path, "GRUB_CMDLINE_LINUX", theirs, "ro") == [theirs, "ro"]
    (install,) = next(part for part in host_config(blind).parts if part.name == "grubby").install
    grubby = """grubby() { case $1 in --info=*) echo "args=\\"$A\\"";; *) echo CHANGED;; esac; }"""
    assert "CHANGED" in sh(f"{grubby}; {install}", A="ro")
    assert "CHANGED" not in sh(f"{grubby}; {install} || :", A=theirs)


def test_the_tuned_profile_has_the_same_settings():
    config = host_config(KVM)
    profile = configparser.ConfigParser(delimiters="=")
    profile.read_string(config.files["etc/tuned/vmplace/tuned.conf"])
    assert profile["bootloader"]["cmdline_vmplace"] == " ".join(config.boot.added)
    assert len({text for path, text in config.files.items() if "tuned.conf" in path}) == 1
    assert "etc/tuned/profiles/vmplace/tuned.conf" in config.files
    assert profile["systemd"]["cpu_affinity"] == "0,4,8,12,16,20,24,28"
    assert profile["sysctl"]["kernel.numa_balancing"] == "0"
    for key, value in profile["sysctl"].items():
        assert f"{key} = {value}\n" in config.files["etc/sysctl.d/90-vmplace.conf"]


def test_parts_that_a_plan_has_no_use_for_are_left_out():
    plan = plan_of(guest(nodes=(), page_kib=None), host_cpus=frozenset())
    assert not [p for p in host_config(plan).files if "grub" in p or "pools" in p or "confine" in p]


@pytest.mark.parametrize(
    ("cmdline", "mounts"),
    [("quiet", ["1G"]), ("default_hugepagesz=1G", ["2M"]), (None, ["1G", "2M"])],
)
def test_each_size_that_systemd_may_not_mount_gets_a_mount_before_libvirt(cmdline, mounts):
    files = host_config(replace(KVM, host=replace(KVM.host, cmdline=cmdline))).files
    units = [f"dev-hugepages{size}.mount" for size in mounts]
    assert [Path(path).name for path in files if path.endswith(".mount")] == units
    for size, unit in zip(mounts, units, strict=True):
        assert f"\nWants={unit}\n" in files["etc/systemd/system/vmplace-pools.service"]
        assert f"pagesize={size}," in files[f"etc/systemd/system/{unit}"]
        assert "Before=libvirtd.service virtqemud.service" in files[f"etc/systemd/system/{unit}"]


def test_the_default_size_gets_a_mount_where_the_host_lacks_systemds():
    files = host_config(replace(KVM, host=replace(KVM.host, mounted_page_kib=(GIB,)))).files
    assert sum(path.endswith(".mount") for path in files) == 2  # the 1G one may not outlast a boot


def test_masks_have_a_comma_after_32_bits():
    assert kernel_mask(frozenset({0, 4})) == "00000011"
    assert kernel_mask(frozenset({1, 64})) == "00000001,00000000,00000002"


def test_xens_drop_in_replaces_what_would_fix_dom0_elsewhere(tmp_path):
    lines = after_grub(XEN, tmp_path, "GRUB_CMDLINE_XEN", "dom0_vcpus_pin", "dom0_mem=1G smt=on")
    assert lines == ["", "dom0_mem=12288M,max:12288M dom0_max_vcpus=8 smt=on"]


@pytest.fixture
def xen(tmp_path):
    """Run one of the Xen plan's scripts against a stand-in for xl, and return that one's state."""
    written(XEN, tmp_path)
    xl, state = tmp_path / "xl", tmp_path / "xl.json"
    call = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("fake_xl.py"))])
    xl.write_text(f'#!/bin/sh\nexec {call} "$@"\n')
    xl.chmod(0o755)
    state.write_text(json.dumps({"pools": {"Pool-0": [*range(32)]}, "domains": {}, "dom0": {}}))

    def run(path, *args, stdin=""):
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "XL_STATE": str(state)}
        assert sh('sh "$@"', tmp_path / path, *args, stdin=stdin, **env) == ""
        return json.loads(state.read_text())

    return run


def test_dom0s_vcpus_are_pinned_with_siblings_adjacent(xen):
    pins = xen("etc/vmplace/dom0.sh")["dom0"]
    assert [pins[str(vcpu)] for vcpu in range(8)] == [[c] for c in (0, 16, 4, 20, 8, 24, 12, 28)]


def test_shared_vms_start_in_pool_0_and_end_in_their_own(xen):
    hook, cpus = "etc/libvirt/hooks/libxl.d/50-vmplace", [5, 6, 21, 22]
    made = xen("etc/vmplace/cpupools.sh")
    assert list(made["pools"]) == ["Pool-0", "vmplace-node1"]
    assert made["pools"]["vmplace-node1"] == cpus
    assert xen("etc/vmplace/cpupools.sh") == made
    assert xen(hook, "db", "prepare") == made
    xen(hook, "web1", "prepare")
    xen(hook, ODD_NAME, "prepare")
    assert set(xen(hook, "web1", "started")["pools"]["Pool-0"]) & set(cpus)  # one is still starting
    state = xen(hook, ODD_NAME, "started")
    assert state["pools"] == made["pools"]
    assert state["domains"] == {"web1": "vmplace-node1", ODD_NAME: "vmplace-node1"}
    xen(hook, "web1", "prepare")
    assert xen(hook, "web1", "release")["pools"] == made["pools"]  # its start failed


@pytest.mark.parametrize(
    ("pins", "domains"),
    [(["5-6,21-22"] * 2, {"later": "vmplace-node1"}), (["5-6,21-22", "1"], {}), (["5-6"], {})],
)
def test_a_later_vm_gets_into_a_pool_by_its_pins(xen, pins, domains):
    hook = "etc/libvirt/hooks/libxl.d/50-vmplace"
    xml = "".join(f"    <vcpupin vcpu='{i}' cpuset='{pin}'/>\n" for i, pin in enumerate(pins))
    made = xen("etc/vmplace/cpupools.sh")
    xen(hook, "later", "prepare", stdin=xml)
    assert xen(hook, "later", "started", stdin=xml) == made | {"domains": domains}


def test_vms_that_can_have_no_cpupool_are_named():
    assert host_config(XEN).boot.notices[0] == Code("no-cpupool", "wide")
    overlapped = replace(XEN, taken=(guest("old", cpus=(5,)),))
    assert host_config(overlapped).boot.notices[0] == Code("no-cpupool", "web1", "wide")


@pytest.mark.parametrize(
    ("enforced", "opted_out", "legacy", "left_out"),
    [
        (False, False, False, set()),
        (True, False, False, {"pools", "confine"}),
        (True, False, True, {"confine"}),  # the unit has to free what the even spread makes
        (True, True, False, set()),
    ],
)
def test_what_the_units_of_enforce_do_is_left_out(enforced, opted_out, legacy, left_out):
    plan = plan_of(
        host=small_host(enforced=enforced, cmdline="quiet"),
        pages=[(0, GIB, 4)],
        policy_record=PolicyRecord("00000001", enforce=not opted_out),
    )
    names = {part.name for part in host_config(plan, legacy=legacy).parts}
    assert {"grub", "pools", "settings", "confine"} - names == left_out
