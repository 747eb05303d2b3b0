"""Twins, booted for real through libvirt's QEMU driver."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from lxml import html

from tests.support.embed import fresh_root, small_domain
from tests.support.harness import WRONG_TRIAD, altered_harness
from tests.support.kernel import guest_kernel
from tests.support.said import Code
from vmplace.bench.machine import read_machine
from vmplace.hypervisor.connection import embed_root
from vmplace.hypervisor.twin import Twin

pytestmark = pytest.mark.libvirt

CPUS = sorted(os.sched_getaffinity(0))
SMALL = ("--memory", "256M", "--hugepages", "none", "--hypervisor", "qemu")
ONE = ("--vms", 1, "--vcpus", 1, *SMALL)
TWO_CELLS = f"""<domain type='qemu'>
  <name>db</name>
  <memory unit='MiB'>384</memory>
  <vcpu>4</vcpu>
  <iothreads>1</iothreads>
  <cputune>
    {"".join(f"<vcpupin vcpu='{v}' cpuset='{CPUS[-(v // 2)]}'/>" for v in range(4))}
    <emulatorpin cpuset='{CPUS[0]}'/>
    <iothreadpin iothread='1' cpuset='{CPUS[-1]}'/>
  </cputune>
  <os><type arch='x86_64' machine='q35'>hvm</type></os>
  <features><acpi/><apic/></features>
  <cpu mode='custom' check='none'>
    <model>Haswell-noTSX</model>
    <topology sockets='1' dies='2' cores='1' threads='2'/>
    <numa>
      <cell id='0' cpus='0-1' memory='192' unit='MiB'>
        <distances><sibling id='1' value='16'/></distances>
      </cell>
      <cell id='1' cpus='2-3' memory='192' unit='MiB'/>
    </numa>
  </cpu>
  <devices>
    <disk type='file'><source file='/nowhere/db.raw'/><target dev='vda'/></disk>
  </devices>
</domain>"""


def verdicts(vm):
    return {name: check["verdict"] for name, check in vm["checks"].items()}


def test_the_harness_knows_an_emulated_machine_by_its_cpu(validate, monkeypatch):
    machines = []

    def read(runner):
        machines.append((isinstance(runner, Twin), read_machine(runner)))
        return replace(machines[-1][1], emulated=True)  # as if the host were emulated, too

    monkeypatch.setattr("vmplace.validate.session.read_machine", read)
    (vm,) = validate(*ONE, "--format", "json").document["vms"]
    assert [machine.emulated for in_twin, machine in machines if in_twin] == [True]
    assert "the host itself is emulated" in vm["checks"]["bandwidth"]["details"][0]


def test_planned_vms_boot_and_run_alone_and_together(validate):
    options = ("--vms", 2, "--vcpus", 1, *SMALL, "--together", "--format", "json")
    document = validate(*options).document
    assert (document["format"], document["failed"]) == ("vmplace-validation", False)
    assert len(document["vms"]) == 2
    for vm, together in zip(document["vms"], document["together"], strict=True):
        assert verdicts(vm) == {"placement": "pass", "topology": "pass", "bandwidth": "not judged"}
        for side in (vm["stream"]["guest"], vm["stream"]["host"]):
            assert side["checked"]
            assert all(rate["median"] > 0 for rate in side["mb_per_s"].values())
        assert together["name"] == vm["name"]
        assert together["checked"]
        assert together["together"]["median"] > 0


def test_an_existing_domain_with_two_cells_three_ways(validate, embed):
    stored = embed.raw.defineXML(TWO_CELLS).XMLDesc()
    page = html.fromstring(validate("--guest", "db", "--compare", "--format", "html").stdout)
    assert page.xpath("//td[contains(@class, 'verdict')]/text()") == ["pass", "pass", "not judged"]
    text = page.text_content()
    assert "6 threads pinned as planned" in text
    assert "2 cells, 1 socket, 2 L3 groups, 2 cores, 4 CPUs, distances as planned" in text
    assert text.count("no topology") == text.count("topology only") == 4
    assert embed.raw.lookupByName("db").XMLDesc() == stored


def test_a_guest_that_cannot_see_its_topology_and_computes_wrongly_fails(validate, tmp_path):
    """Without ACPI a guest learns of no cells."""
    (tmp_path / "db.xml").write_text(TWO_CELLS.replace("<acpi/>", ""))
    wrong = altered_harness(tmp_path, *WRONG_TRIAD)
    out = validate("--guest", tmp_path / "db.xml", "--harness", wrong, status=1).stdout
    assert "topology   FAIL" in out
    assert "bandwidth  FAIL        STREAM's result check failed in the guest" in out


def test_a_panic_ends_in_an_error_with_the_console_s_last_lines(validate, tmp_path):
    crashing = altered_harness(tmp_path, "serve.c", "    prepare();", '    die("no luck");')
    error = validate(*ONE, "--harness", crashing, status=4).stderr
    assert "panicked:" in error
    assert "Attempted to kill init" in error


def test_a_hang_ends_at_the_time_limit(validate, tmp_path):
    hanging = altered_harness(tmp_path, "serve.c", "    prepare();", "    pause();")
    assert (
        Code("no-answer", "2 s")
        in validate(*ONE, "--harness", hanging, "--timeout", 2, status=4).stderr
    )


def test_an_emulated_boot_that_hangs_is_tried_once_more(validate, tmp_path, monkeypatch):
    wait_for_boot = Twin.wait_for_boot

    def frozen(twin):
        monkeypatch.setattr(Twin, "wait_for_boot", wait_for_boot)
        twin._domain.suspend()
        twin._timeout = 1
        wait_for_boot(twin)

    monkeypatch.setattr(Twin, "wait_for_boot", frozen)
    (tmp_path / "db.xml").write_text(TWO_CELLS)
    assert validate("--guest", tmp_path / "db.xml").stderr.count("trying once more") == 1


def test_a_second_hang_is_an_error(validate, tmp_path):
    (tmp_path / "db.xml").write_text(TWO_CELLS)
    hanging = altered_harness(tmp_path, "serve.c", "    prepare();", "    pause();")
    options = ("--guest", tmp_path / "db.xml", "--harness", hanging, "--timeout", 1)
    error = validate(*options, status=4).stderr
    assert error.count("trying once more") == 1 and "gave no answer in 1 s" in error


def test_a_file_that_is_no_kernel_is_an_error(validate, tmp_path):
    (tmp_path / "notes").write_text("not a kernel")
    assert (
        "cannot start the twin" in validate(*ONE, "--kernel", tmp_path / "notes", status=4).stderr
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_twin_and_no_file(number, tmp_path):
    with fresh_root() as uri:
        command = [sys.executable, "-m", "vmplace", "validate", "-c", uri, *map(str, ONE)]
        with subprocess.Popen(
            [*command, "--kernel", guest_kernel().elf],
            env=os.environ | {"TMPDIR": str(tmp_path)},
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
        ) as process:
            pids = []
            while not pids and process.poll() is None:
                time.sleep(0.02)
                files = embed_root(uri).glob("run/qemu/vmplace-twin-*.pid")
                pids = [pid for file in files for pid in file.read_text().split()]
            process.send_signal(number)
            error = process.communicate(timeout=120)[1].decode()
        assert (process.returncode, error.split()[-1]) == (130, "interrupted"), error
        qemu = Path(f"/proc/{pids[0]}/cmdline")
        assert not qemu.exists() or qemu.read_bytes() == b""
        assert list(tmp_path.iterdir()) == []


def test_it_asks_before_loading_a_running_vm_s_cores(validate, embed):
    embed.raw.defineXML(TWO_CELLS)
    pin = f"<cputune><vcpupin vcpu='0' cpuset='{CPUS[0]}'/></cputune>"
    embed.raw.createXML(small_domain("shop", pin))
    error = validate("--guest", "db", status=2).stderr
    assert f'"shop" has CPUs {CPUS[0]}' in error
    assert "--yes" in error
    assert "booting" not in error


@pytest.mark.parametrize(
    ("old", "new", "status", "message"),
    [
        ("memory='192' unit='MiB'", "memory='9' unit='TiB'", 3, "needs 18 TiB of memory"),
        (
            "<os>",
            "<memoryBacking><hugepages><page size='16' unit='G'/></hugepages></memoryBacking><os>",
            3,
            "384 MiB of 16 GiB pages",
        ),
        (f"vcpu='0' cpuset='{CPUS[0]}'", "vcpu='0' cpuset='9999'", 2, "CPU 9999"),
        ("<os>", "<numatune><memory nodeset='999'/></numatune><os>", 2, "node 999"),
        ("type='qemu'", "type='xen'", 2, "xen domain"),
        ("x86_64", "s390x", 2, "for s390x"),
    ],
)
def test_a_twin_that_cannot_run_here_is_refused(validate, tmp_path, old, new, status, message):
    (tmp_path / "db.xml").write_text(TWO_CELLS.replace(old, new))
    error = validate("--guest", tmp_path / "db.xml", status=status).stderr
    assert message in error
    assert "booting" not in error


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((), "nothing to validate"),
        (("--vms", 8, "--host", "epyc-7601"), "cores are not this machine's"),
        (("db",), "--guest db"),
        (("--guest", "bd"), Code("not-found", "bd")),
        (("--guest", "db", "--guest", "db"), "twice"),
        (("--guest", "db", "--vms", 1), "cannot go with"),
        (("--guest", "db", "--vm", "web"), 'no VM named "web"'),
        (("--guest", "db", "--together"), "two VMs"),
        (("--guest", "db", "--ssh", "root@127.0.0.1"), Code("not-found", "--ssh")),
        (("--guest", "db", "--threshold", "0.9"), Code("bad-value")),
        (("--guest", "db", "-c", "test:///default"), "not the QEMU driver of this machine"),
    ],
)
def test_bad_usage_is_explained(validate, embed, args, message):
    embed.raw.defineXML(TWO_CELLS)
    assert message in validate(*args, status=2).stderr


def test_compare_takes_one_vm(validate):
    error = validate("--vms", 2, *SMALL, "--vcpus", 1, "--compare", status=2).stderr
    assert "runs one VM" in error


def test_a_saved_plan_stands_for_the_guests_that_apply_started(validate, vmplace, embed, tmp_path):
    vmplace("plan", *ONE, "-c", embed.uri, "--out-dir", tmp_path / "out")
    plan = tmp_path / "out/plan.json"
    vmplace("apply", plan, "-c", embed.uri, "--yes", "--start")
    assert Code("runs-in-guest") in validate(plan, status=2).stderr
    assert Code("runs-in-guest") not in validate(plan, "--twin", status=2).stderr
