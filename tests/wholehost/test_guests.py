"""KVM guests on a Debian host as it installs, with AppArmor enforcing."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.emulation import REMOVE_DOMAINS
from tests.support.faults import AT_ONCE
from tests.support.fenced import REMOVE_UNITS
from tests.support.placed import check_guest, planned
from tests.support.wholehost.operator import audit, domains, faults

pytestmark = pytest.mark.wholehost

APPLY = "vmplace apply spec.yaml --allocate-hugepages --start --yes"


@pytest.fixture
def with_1_gib_mount(host):
    """The host, while it is fresh enough to grant such a page."""
    restart = "systemctl restart libvirtd"
    host.run(f"""
        echo 3 >/proc/sys/vm/drop_caches
        mkdir /dev/pages; mount -t hugetlbfs -o pagesize=1G none /dev/pages; {restart}""")
    yield host
    host.run(f"{REMOVE_UNITS}\n{REMOVE_DOMAINS}\numount /dev/pages; rmdir /dev/pages; {restart}")


@pytest.mark.slow
def test_a_windows_guest_starts_confined_on_a_1_gib_page(with_1_gib_mount):
    host, options = with_1_gib_mount, "spec.yaml --profile desktop --hugepages 1G"
    host.write("spec.yaml", "vms: [{name: desktop, vcpus: 4, memory: 1GiB, nodes: 1}]")
    desktop = planned(host, options)["desktop"]
    assert desktop["cells"][0]["page_kib"] == 2**20
    host.run(f"vmplace apply {options} --allocate-hugepages --start --yes")
    check_guest(host, desktop)
    process = "/proc/$(</run/libvirt/qemu/desktop.pid)"
    assert host.run(f"cat {process}/attr/current").stdout.strip().endswith(" (enforce)")
    assert "hv-relaxed" in host.run(f"cat {process}/cmdline").stdout
    assert domains(host, "--state-running") == ["desktop"]


@pytest.mark.slow
def test_weights_keep_their_ratio_in_the_kernel(host):
    host.write(
        "spec.yaml",
        "defaults: {cpus: shared, vcpus: 1, memory: 64MiB, nodes: 1}\n"
        "vms: [{name: normal}, {name: heavy, weight: 2}]",
    )
    host.run(APPLY)
    weights = host.run("""
        for name in normal heavy; do
          cat /sys/fs/cgroup/machine.slice/machine-qemu*$name.scope/cpu.weight
        done""")
    assert weights.stdout.split() == ["100", "200"]


@pytest.mark.slow
def test_a_domain_that_the_first_release_wrote_is_found_and_mended(host):
    host.copy(Path(__file__).with_name("memfd-0.1.xml"))
    host.write("spec.yaml", "vms: [{name: old, vcpus: 2, memory: 64MiB, hugepages: 2M, nodes: 1}]")
    host.run("virsh define memfd-0.1.xml; virsh allocpages 2M 32 --cellno 1")
    assert "failed to resize memfd" in host.run("virsh start old", status=1).stderr
    assert faults(audit(host)).keys() == {("memfd-under-apparmor", "old")}

    uuid, old = host.run("virsh domuuid old").stdout, planned(host, "spec.yaml")["old"]
    host.run("vmplace apply spec.yaml --yes; virsh start old")
    check_guest(host, old)
    assert host.run("virsh domuuid old").stdout == uuid
    assert faults(audit(host)) == {}


def test_a_page_size_without_a_mount_is_refused_before_any_change(host):
    host.write("spec.yaml", "vms: [{name: big, vcpus: 2, memory: 1GiB, hugepages: 1G}]")
    refusal = host.run(APPLY, status=2).stderr
    assert "hugetlbfs" in refusal and "host-config" in refusal
    assert domains(host) == []
    assert host.run("grep Hugetlb /proc/meminfo").stdout.split() == ["Hugetlb:", "0", "kB"]


def test_real_time_vcpus_do_not_start_on_cpus_that_are_not_isolated(host):
    host.write("spec.yaml", "vms: [{name: rt, vcpus: 2, memory: 64MiB, realtime: true, nodes: 1}]")
    refusal = host.run(APPLY, status=2).stderr
    assert "host-config" in refusal and "sched_rt_runtime_us" not in refusal
    assert domains(host) == []


def test_a_guest_is_placed_audited_and_rolled_back_over_ssh(host, tmp_path):
    def remotely(*arguments):
        command = [sys.executable, "-m", "vmplace", *arguments, "--connect", host.uri]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    spec = tmp_path / "spec.yaml"
    spec.write_text("vms: [{name: far, vcpus: 2, memory: 64MiB, nodes: 1}]")
    [far] = json.loads(remotely("plan", spec, "--format", "json"))["vms"]
    remotely("apply", spec, "--allocate-hugepages", "--start", "--yes")
    check_guest(host, far["placement"])
    report = json.loads(remotely("audit", "--format", "json"))
    assert report["hosts"][0]["domains"] == ["far"]
    assert faults(report) == {}
    remotely("rollback", *AT_ONCE, "--yes")
    assert domains(host) == []


@pytest.mark.parametrize("name", ["SIGINT", pytest.param("SIGHUP", marks=pytest.mark.slow)])
def test_ctrl_c_over_ssh_undoes_an_apply(host, name):
    """The signal goes to the whole process group, as a terminal sends it, and so reaches ssh."""
    options = "--vms 3 --vcpus 1 --memory 64MiB --cpus shared --start --yes --connect"
    command = ["env", "--default-signal", sys.executable, "-m", "vmplace", "apply"]
    with subprocess.Popen(
        [*command, *options.split(), host.uri],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert "started vm1\n" in process.stderr
        os.killpg(process.pid, signal.Signals[name])
        said = process.stderr.read()
    assert process.returncode == 4 and name in said, said
    assert domains(host) == []
