"""apply and rollback on the emulated NUMA host, checked against /proc and /sys."""

import json
import re

import pytest

from tests.support.lab import boot
from tests.support.placed import check_guest, check_threads, observed, planned

pytestmark = pytest.mark.lab

POOLS = "cat /sys/devices/system/node/node[0-3]/hugepages/hugepages-2048kB/nr_hugepages"
WIDE = "reserve: {cores_per_node: 1}\nvms: [{name: wide, vcpus: 4, memory: 128MiB, iothreads: 1}]"


def pools(lab):
    return [int(count) for count in lab.run(POOLS).stdout.split()]


@pytest.mark.slow
def test_a_guest_with_two_cells_on_pools_that_apply_grows(lab):
    (lab.share / "wide.yaml").write_text(WIDE)
    refused = lab.run("vmplace apply wide.yaml --start --yes", status=3)
    assert "--allocate-hugepages" in refused.stderr and pools(lab) == [0] * 4
    wide = planned(lab, "wide.yaml")["wide"]
    assert len({cell["nodes"] for cell in wide["cells"]}) == 2
    lab.run("vmplace apply wide.yaml --start --allocate-hugepages --yes")
    assert sorted(pools(lab)) == [0, 0, 32, 32]
    check_guest(lab, wide)
    lab.run("vmplace rollback --power-off --timeout 0 --yes")
    assert pools(lab) == [0] * 4


@pytest.mark.slow
def test_a_live_repin_takes_effect_and_rollback_restores_it(lab):
    (lab.share / "db.xml").write_text("""
        <domain type='qemu'><name>db</name><memory unit='MiB'>64</memory>
          <vcpu>2</vcpu><iothreads>1</iothreads><os><type arch='x86_64'>hvm</type></os>
          <cputune><vcpupin vcpu='0' cpuset='1'/><vcpupin vcpu='1' cpuset='14'/></cputune>
          <numatune><memory mode='restrictive' nodeset='3'/></numatune>
        </domain>""")
    (lab.share / "db.yaml").write_text("vms: [{domain: db, nodes: 1}]")
    mems = "grep Mems_allowed_list /proc/$(</run/libvirt/qemu/db.pid)/status"
    before = lab.run(
        f"virsh -q define db.xml; virsh -q start db; virsh dumpxml --inactive db; {mems}"
    )
    threads, placement = observed(lab, "db")[0], planned(lab, "db.yaml")["db"]
    assert lab.run(f"vmplace apply db.yaml --live --yes; {mems}").stdout.split()[-1] == "1"
    check_threads(observed(lab, "db")[0], placement)
    after = lab.run(f"vmplace rollback --yes >&2; virsh dumpxml --inactive db; {mems}")
    assert after.stdout.strip() == before.stdout.strip()
    assert set(observed(lab, "db")[0]) == set(threads)


def test_pages_that_the_kernel_does_not_grant_undo_the_apply(lab):
    (lab.share / "big.yaml").write_text(
        "vms: [{name: a, vcpus: 2, memory: 64MiB, nodes: 1},"
        " {name: b, vcpus: 2, memory: 900MiB, nodes: 2}]"
    )
    failed = lab.run(
        """
        mkdir /tmp/hog; mount -t tmpfs -o mpol=bind:2 hog /tmp/hog
        trap 'umount /tmp/hog; rmdir /tmp/hog' EXIT
        fallocate -l 900M /tmp/hog/file
        vmplace apply big.yaml --allocate-hugepages --yes""",
        status=4,
    )
    assert "2 MiB pages on node 2" in failed.stderr and "was undone" in failed.stderr
    assert pools(lab) == [0] * 4 and not lab.run("virsh list --all --name").stdout.strip()


@pytest.mark.slow
def test_two_applies_at_once_cannot_take_one_core(lab):
    """One has another state folder, and so another lock, as a second user would."""
    for name in "abc":
        spec = f"vms: [{{name: {name}, vcpus: 2, memory: 64MiB, hugepages: none}}]"
        (lab.share / f"{name}.yaml").write_text(spec)
    lab.run("""
        vmplace apply a.yaml --yes & vmplace apply b.yaml --yes -c qemu+unix:///system &
        VMPLACE_STATE_DIR=/share/state vmplace apply c.yaml --yes & wait
        for name in a b c; do
          virsh domuuid $name || vmplace apply $name.yaml --yes
        done""")
    dumps = lab.run("for name in a b c; do virsh dumpxml $name; done").stdout
    cpus = re.findall(r"<vcpupin vcpu='\d' cpuset='(\d+)'", dumps)
    assert len(cpus) == len(set(cpus)) == 6


@pytest.mark.slow
def test_no_permission_and_a_full_disk_give_clear_messages(lab):
    apply = "vmplace apply --vms 1 --memory 64MiB --hugepages none --yes"
    denied = lab.run(f"setpriv --reuid 107 --regid 107 --clear-groups {apply}", status=4).stderr
    assert "Permission denied" in denied and "hint: run as root" in denied
    full = lab.run(
        f"""
        mkdir /tmp/full; mount -t tmpfs -o size=4k full /tmp/full
        trap 'umount /tmp/full; rmdir /tmp/full' EXIT
        echo >/tmp/full/file
        VMPLACE_STATE_DIR=/tmp/full {apply}""",
        status=4,
    )
    assert "No space left on device" in full.stderr and "Traceback" not in full.stderr
    assert not lab.run("virsh list --all --name").stdout.strip()


def test_a_remote_host_reads_as_the_local_one_does(lab):
    """Naming the socket makes the connection count as a tunnel, so only libvirt is asked."""
    probe = "vmplace probe --format json -c"
    local = json.loads(lab.run(f"{probe} qemu:///system").stdout)
    remote = json.loads(
        lab.run(f"{probe} qemu:///system?socket=/run/libvirt/libvirt-sock-ro").stdout
    )
    assert (
        local["summary"]
        == remote["summary"]
        == {"cpus": 16, "cores": 8, "sockets": 2, "nodes": 4, "l3": 4}
    )
    local, remote = (probed.get("host", probed) for probed in (local, remote))
    assert local["cmdline"] and remote["cmdline"] is None
    without_bars = [{**device, "bars_kib": []} for device in local["devices"]]  # libvirt has none
    assert remote["devices"] and remote["devices"] == without_bars
    assert remote["nodes"] == local["nodes"]


@pytest.mark.slow
def test_smt_switched_off_under_a_running_daemon_is_named():
    """It has a host of its own, as the emulated CPUs do not come back."""
    apply = "vmplace apply --vms 1 --memory 64MiB --hugepages none --start --yes"
    with boot() as host:
        host.run("firmware halt; echo off >/sys/devices/system/cpu/smt/control")
        for way in ("", "--dry-run -c qemu:///system?socket=/run/libvirt/libvirt-sock-ro"):
            error = host.run(f"{apply} {way}", status=2).stderr
            assert "libvirt and sysfs differ" in error and "restart libvirt's daemon" in error
        assert not host.run("virsh list --all --name").stdout.strip()
