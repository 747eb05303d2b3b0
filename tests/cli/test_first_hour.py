"""What a newcomer types first, and the words that must not mislead them."""

import re

import pytest
import yaml

from tests.support.emulation import CHECKOUT
from tests.support.said import Code

EPYC, RYZEN = ("--host", "epyc-7601"), ("--host", "ryzen-7950x3d")
TABLE = ("--format", "table")


@pytest.fixture
def db(vmplace, tmp_path):
    """The file of a planned VM, on node 0 and on huge pages."""
    (tmp_path / "spec.yaml").write_text("vms: [{name: db, vcpus: 4, memory: 16GiB, nodes: 0}]")
    vmplace("plan", tmp_path / "spec.yaml", *EPYC, "--out-dir", tmp_path / "out")
    return tmp_path / "out/db.xml"


@pytest.fixture
def far_db(db):
    """The same with its memory on the other socket, and no record that keeps it on node 0."""
    text = re.sub(r"<metadata>.*</metadata>", "", db.read_text(), flags=re.DOTALL)
    db.write_text(text.replace('nodeset="0"', 'nodeset="5"'))
    return db


def words(text):
    return " ".join(text.split())


def test_a_size_alone_plans_one_vm(vmplace):
    assert "planned 1 VM " in vmplace("plan", "--vcpus", 8, "--memory", "16G", *EPYC).stderr


def test_a_number_for_cpus_points_to_vcpus(vmplace):
    assert "use vcpus" in vmplace("plan", "--cpus", 4, *EPYC, status=2).stderr


def test_a_vm_whose_memory_moves_is_not_said_to_stay(vmplace, far_db):
    said = vmplace("plan", "--domain", far_db, *EPYC, *TABLE).stdout
    assert "its memory moves from node 5 to node 0" in said and "stays where" not in said


def test_a_vm_that_spans_nodes_for_its_memory_is_told_so(vmplace):
    said = vmplace("plan", "--vcpus", 8, "--memory", "230GiB", *EPYC, *TABLE).stdout
    assert "as no node has 230 GiB free" in words(said)


def test_a_guessed_memory_size_is_named(vmplace, tmp_path):
    rows = "".join(f"{cpu} 0 0 {cpu}\n" for cpu in range(4))
    (tmp_path / "host.txt").write_text(f"CPU NODE SOCKET CORE\n{rows}")
    options = ("plan", "--vms", 1, "--host", tmp_path / "host.txt")
    assert Code("memory-guessed") in vmplace(*options).stderr
    assert Code("memory-guessed") not in vmplace(*options, "--memory", "4GiB").stderr


def test_a_refusal_names_the_core_that_the_host_keeps_only_if_that_would_do(vmplace):
    for vcpus, named in ((32, True), (34, False)):
        said = vmplace("plan", "--vcpus", vcpus, "--memory", "16G", *RYZEN, status=3).stderr
        assert ("15 free after the host's own 1," in said) == named


def test_the_huge_pages_of_other_domains_are_no_notice_of_a_plan_without_any(vmplace, db):
    said = vmplace("plan", "--vms", 1, "--hugepages", "none", "--existing", db, *EPYC).stderr
    assert Code("needs-pages") not in said


def test_export_holds_no_vm_for_pools_that_are_unknown(vmplace, db):
    [entry] = yaml.safe_load(vmplace("export", db, *EPYC).stdout)["vms"]
    assert "hold" not in entry


def test_an_audit_leads_to_a_fix_and_that_to_mended_files(vmplace, far_db, tmp_path):
    assert "next: add --fix" in vmplace("audit", far_db, *EPYC, status=1).stderr
    assert "no file was written" in vmplace("audit", far_db, *EPYC, "--fix").stderr
    said = vmplace("audit", far_db, *EPYC, "--fix", "-o", tmp_path / "fix.json").stderr
    command = re.search(r"mended XML: vmplace (.*) DIR", said)[1].split()
    vmplace(*command, tmp_path / "mended")
    assert "next:" not in vmplace("audit", tmp_path / "mended", *EPYC).stderr
    # The emulator goes along to node 5, and keeps no CPU on the other socket.
    assert '<emulatorpin cpuset="40,104"/>' in (tmp_path / "mended/db.xml").read_text()


def test_a_fix_of_several_steps_does_not_say_that_a_vm_both_moves_and_stays(vmplace, tmp_path):
    pins = "<vcpupin vcpu='0' cpuset='1'/><vcpupin vcpu='1' cpuset='65'/>"
    for name in "ab":
        (tmp_path / f"{name}.xml").write_text(
            f"<domain type='kvm'><name>{name}</name><memory unit='GiB'>1</memory><vcpu>2</vcpu>"
            f"<cputune>{pins}</cputune><os><type>hvm</type></os><cpu mode='host-passthrough'/>"
            "</domain>"
        )
    said = vmplace("audit", tmp_path, *EPYC, "--fix", *TABLE).stdout
    assert "moves, as the audit finds vcpu-pin-overlap" in said and "stays" not in said


def test_the_legend_has_only_what_the_map_shows(vmplace, db):
    other = db.with_name("other.xml")
    text = db.read_text().replace("<name>db<", "<name>other<")
    first = re.search(r'vcpu="0" cpuset="(\d+)"', text)[1]
    pins = iter([first, "20", "21", "22"])
    other.write_text(re.sub(r'(vcpu="\d" cpuset=)"\d+"', lambda m: f'{m[1]}"{next(pins)}"', text))
    shown = vmplace("audit", db, other, *EPYC, status=1).stdout
    assert "+ two owners" in shown and "several VMs" not in shown


def test_the_hook_alone_asks_for_no_reboot(vmplace, tmp_path):
    domain = ("--domain", CHECKOUT / "examples/workstation/win11.xml", "--profile", "desktop")
    options = ("--hugepages", "2M", "--hook", "--out-dir", tmp_path)
    result = vmplace("host-config", *domain, *options, *RYZEN)
    assert "No reboot is needed" in result.stdout and "then reboot" not in result.stdout
    assert Code("cmdline-unknown") not in result.stderr


@pytest.mark.parametrize("group", [(), ("bench",)])
def test_no_summary_of_a_command_is_cut_short(vmplace, group):
    assert "..." not in vmplace(*group, "--help").stdout.partition("Commands:")[2]
