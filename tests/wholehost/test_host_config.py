"""A host that is prepared with host-config's files, and booted through GRUB."""

import re

import pytest

from tests.support.fenced import POWER_BUTTON, check_fenced
from tests.support.placed import check_guest, planned
from tests.support.wholehost.machine import boot
from tests.support.wholehost.operator import (
    audit,
    domains,
    faults,
    files,
    follow,
    foreign_state,
    settings,
    start_foreign,
)
from tests.support.wholehost.shell import WORK
from vmplace.idset import parse_ids

pytestmark = pytest.mark.wholehost

DEBIAN_PARTS = "^(?!.*(grubby|TuneD))"
TUNED_PARTS = "TuneD|Huge page pools"
CONFINED = "Cpus_allowed_list:\t0-1,6-7"

DEMANDING = """
vms:
  - {name: big, vcpus: 2, memory: 1GiB, hugepages: 1G, nodes: 0}
  - {name: rt, vcpus: 2, memory: 64MiB, realtime: true, emulator: core, nodes: 1}
"""
LASTING = "vms: [{name: db, vcpus: 2, memory: 64MiB, hugepages: 2M, nodes: 0, autostart: true}]"
WITH_A_DEVICE = f"""<domain type='kvm'><name>nic</name><memory unit='MiB'>64</memory>
  <vcpu cpuset='10-11'>1</vcpu>
  <os><type arch='x86_64' machine='q35'>hvm</type></os><features><acpi/></features>
  <devices>
    <disk type='file'><source file='{WORK}/button.img'/><target dev='vda'/></disk>
    <controller type='usb' model='none'/>
    <hostdev mode='subsystem' type='pci' managed='yes'>
      <source><address bus='0x41' slot='0' function='0'/></source><rom enabled='no'/>
    </hostdev>
  </devices>
</domain>"""
GUESTS = "/etc/default/libvirt-guests"


def prepare(host, options, parts):
    """Install these parts and boot. The kernel must then have the plan's arguments."""
    host.run(f"vmplace host-config {options} --out-dir host")
    wanted = re.search(r"^  add: +(.*)", host.run("cat host/README.txt").stdout, re.M)[1]
    follow(host, "Install", parts)
    host.reboot()
    assert wanted in host.run("cat /proc/cmdline").stdout
    failed = host.run("systemctl --failed --no-legend").stdout
    assert not failed, host.run("journalctl -b -u 'vmplace-*'").stdout


@pytest.mark.slow
def test_a_boot_gives_1_gib_pages_and_isolates_a_real_time_guest(host, request):
    request.addfinalizer(host.power_off)
    host.write("spec.yaml", DEMANDING)
    prepare(host, "spec.yaml", DEBIAN_PARTS)
    big, rt = planned(host, "spec.yaml").values()
    assert big["cells"][0]["page_kib"] == 2**20
    host.run("vmplace apply spec.yaml --start --yes")
    assert domains(host, "--state-running") == ["big", "rt"]
    check_guest(host, big)
    assert "FF CPU 1/KVM" in host.run("ps -Lo cls=,comm= -p $(</run/libvirt/qemu/rt.pid)").stdout
    check_guest(host, rt)

    isolated = parse_ids(host.run("cat /sys/devices/system/cpu/isolated").stdout.strip())
    assert isolated == parse_ids(",".join(rt["pins"]))
    threads = host.run("ps -Lo cls=,comm= -p $(</run/libvirt/qemu/rt.pid)").stdout
    assert re.findall(r"(\w+) CPU (\d)/KVM", threads) == [("TS", "0"), ("FF", "1")]
    assert (
        "-overcommit\0mem-lock=on"
        in host.run("cat /proc/$(</run/libvirt/qemu/rt.pid)/cmdline").stdout
    )
    assert faults(audit(host)) == {}


@pytest.mark.slow
def test_four_guests_from_a_fresh_host_and_back(host):
    start_foreign(host)
    host.run("update-grub")  # the image's first menu was not made by it
    fresh_files, fresh_settings = files(host), settings(host)
    try:
        prepare(host, "--vms 4", DEBIAN_PARTS)
        prepared, theirs = settings(host), foreign_state(host)
        assert CONFINED in prepared

        placements = planned(host, "--vms 4")
        assert sorted(vm["cells"][0]["nodes"] for vm in placements.values()) == list("0011")
        host.run("vmplace apply --vms 4 --start --yes")
        assert domains(host, "--state-running") == sorted([*placements, "theirs"])
        for placement in placements.values():
            check_guest(host, placement)
        report = audit(host)
        assert faults(report) == {}
        unchecked = {entry["rule"] for entry in report["skipped"] + report["partly_skipped"]}
        assert not unchecked & {"hugepage-node-shortfall", "runtime-drift", "irq-on-dedicated"}

        host.run("vmplace rollback --power-off --timeout 0 --yes")
        assert domains(host) == ["theirs"]
        assert (settings(host), foreign_state(host)) == (prepared, theirs)

        follow(host, "Remove", DEBIAN_PARTS)
        host.reboot()
        assert sorted(files(host) ^ fresh_files) == []
        assert settings(host) == fresh_settings
    except BaseException:
        host.power_off()
        raise


def test_a_reboot_with_only_the_units(host, request):
    """One guest must come back fenced and on its pages, and one with a device must be shut down."""
    request.addfinalizer(host.power_off)
    host.write("lasting.yaml", LASTING)
    host.write("nic.xml", WITH_A_DEVICE)
    db = planned(host, "lasting.yaml")["db"]
    host.run(f"""{POWER_BUTTON}
        virsh 'define nic.xml; start nic'
        vmplace apply lasting.yaml --allocate-hugepages --yes
        echo ON_SHUTDOWN=suspend >>{GUESTS}""")
    host.reboot(first="", seconds=420)

    # The guest ended by itself while the unit waited, and not when systemd stopped its scope.
    journal = host.run("journalctl -b -1 --no-pager | grep -E 'vmplace-shutdown|nic.scope'").stdout
    events = re.findall(r"Stopping \S+|\S+: Deactivated successfully", journal)
    assert [re.sub(r"machine-\S+nic", "nic", event) for event in events[-3:]] == [
        "Stopping vmplace-shutdown.service",
        "nic.scope: Deactivated successfully",
        "vmplace-shutdown.service: Deactivated successfully",
    ], journal
    assert "hugepages" not in host.run("cat /proc/cmdline").stdout
    host.run("until virsh list --state-running --name | grep -qx db; do sleep 1; done")
    check_guest(host, db)
    check_fenced(host, "db")


@pytest.mark.slow
def test_tuned_activates_the_profile_and_it_holds_after_a_boot():
    with boot("tuned") as [host]:
        host.run("update-grub")
        profile = host.run("tuned-adm active").stdout.strip()
        fresh_files, fresh_settings = files(host), settings(host)
        host.write("spec.yaml", DEMANDING)
        prepare(host, "spec.yaml", TUNED_PARTS)
        assert host.run("tuned-adm active").stdout.strip() == f"{profile} vmplace"
        assert {
            CONFINED,
            "/sys/kernel/mm/ksm/merge_across_nodes:0",
            "kernel.sched_rt_runtime_us = -1",
            "vm.stat_interval = 10",
        } <= set(settings(host))

        placements = planned(host, "spec.yaml")
        host.run("vmplace apply spec.yaml --start --yes")
        for placement in placements.values():
            check_guest(host, placement)
        assert faults(audit(host)) == {}

        host.run("vmplace rollback --power-off --timeout 0 --yes")
        follow(host, "Remove", TUNED_PARTS)
        host.reboot()
        assert host.run("tuned-adm active").stdout.strip() == profile
        assert sorted(files(host) ^ fresh_files) == []
        assert settings(host) == fresh_settings
