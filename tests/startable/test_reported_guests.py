"""Guests that were rebuilt from public reports, through the command line."""

import json
import shutil
from pathlib import Path

import pytest
from lxml import etree

from tests.support.said import Code
from vmplace.idset import parse_ids

GUESTS = Path(__file__).parent / "guests"


class Case:
    """A copy of one folder, which has a domain and mostly a host."""

    def __init__(self, vmplace):
        self.run = vmplace

    def with_host(self, options):
        return options if "--host" in options else (*options, "--host", *Path().glob("host.*"))

    def findings(self, *options, file="vm.xml"):
        done = self.run("audit", file, "--format", "json", *self.with_host(options), status=None)
        return {
            f["rule"]: f for f in json.loads(done.stdout)["findings"] if f["severity"] != "info"
        }

    def plan(self, *options, source=("--domain", "vm.xml")):
        """The planned XML, which is also saved as placed.xml."""
        done = self.run("plan", *source, "--format", "xml", *self.with_host(options))
        self.said = done.stderr
        Path("placed.xml").write_text(done.stdout)
        return etree.fromstring(done.stdout.encode())

    def edit(self, file, old, new):
        text = Path(file).read_text()
        assert old in text
        Path(file).write_text(text.replace(old, new))


@pytest.fixture
def case(vmplace, tmp_path, monkeypatch):
    def enter(name):
        monkeypatch.chdir(shutil.copytree(GUESTS / name, tmp_path / name))
        return Case(vmplace)

    return enter


def pinned_cpus(root):
    return set().union(*map(parse_ids, root.xpath("//vcpupin/@cpuset")))


@pytest.mark.parametrize(
    ("name", "rule", "named"),
    [
        ("cachetune", "cache-reservation-unused", "cachetune"),
        ("phys-bits", "address-bits-too-few", "maxphysaddr"),
        ("cell-alignment", "memory-not-whole-pages", "1 GiB"),
        ("no-mount", "hugetlbfs-mount-missing", "hugetlbfs"),
        ("no-such-page", "page-size-unavailable", "1 MiB"),
        ("hard-limit", "memory-hard-limit", "hard_limit"),
        ("shares-range", "shares-out-of-range", "shares"),
        ("windows-64", "windows-cell-limit", "64"),
    ],
)
def test_the_audit_finds_the_one_fault(case, name, rule, named):
    found = case(name).findings()
    assert list(found) == [rule] and named in found[rule]["message"]


MENDABLE = ["cachetune", "phys-bits", "shares-range", "windows-64", "cell-alignment"]


@pytest.mark.parametrize("name", MENDABLE)
def test_a_plan_mends_it(case, name):
    guest = case(name)
    guest.plan()
    assert guest.findings(file="placed.xml") == {}


@pytest.mark.parametrize("name", MENDABLE)
def test_so_does_a_fix(case, name):
    guest = case(name)
    guest.run("audit", "vm.xml", "--fix", "-o", "fix.json", *guest.with_host(()))
    guest.run("plan", "fix.json", "--out-dir", "out")
    assert guest.findings(file="out") == {}


@pytest.mark.parametrize(
    ("name", "code"), [("no-mount", "hugetlbfs-mount-missing"), ("hard-limit", "memory-hard-limit")]
)
def test_a_plan_names_a_fault_that_no_placement_mends(case, name, code):
    guest = case(name)
    guest.plan()
    assert Code(code) in guest.said


def test_the_fix_for_a_page_size_that_the_host_lacks_lists_the_real_ones(case):
    fix = case("no-such-page").findings()["page-size-unavailable"]["fix"]
    assert "2 MiB" in fix and "1 GiB" in fix


def test_reservations_follow_the_vcpus(case):
    assert case("cachetune").plan().xpath("//cachetune/cache/@id | //memorytune/node/@id") == [
        "1",
        "1",
    ]


def test_a_large_guest_gets_the_address_bits_that_it_needs(case):
    assert case("phys-bits").plan().find("cpu/maxphysaddr").get("bits") == "41"


def test_queues_leave_the_io_threads_that_a_spec_takes_away(case):
    guest = case("vq-mapping")
    root = guest.plan("--host", "epyc-7601", source=["spec.yaml"])
    assert root.findtext("iothreads") == "2"
    assert root.xpath("//driver/iothreads/iothread/@id") == ["1", "2"]
    assert Code("iothreads-removed", "vq") in guest.said


@pytest.mark.parametrize(("host", "kept"), [("xeon-8480", False), ("epyc-9655", True)])
def test_topoext_stays_only_on_amd(case, host, kept):
    guest = case("amd-flag")
    assert bool(guest.plan("--host", host).xpath("//feature[@name='topoext']")) == kept
    assert (Code("topoext-removed", "db") in guest.said) != kept


def test_an_owners_topoext_goes_in_the_first_plan_that_moves_the_guest_off_amd(case):
    guest = case("no-mount")
    first = guest.plan("--host", "xeon-8480-8gpu")
    assert not first.xpath("//feature") and Code("topoext-removed", "game") in guest.said
    again = guest.plan("--host", "xeon-8480-8gpu", source=["--domain", "placed.xml"])
    assert etree.tostring(again) == etree.tostring(first)


def test_a_guest_of_another_architecture_is_not_told_to_add_topoext(case):
    guest = case("no-mount")
    guest.edit("vm.xml", "<feature policy='require' name='topoext'/>", "")
    assert "amd-topoext-missing" in guest.findings("--host", "epyc-9655")
    guest.edit("vm.xml", "x86_64", "ppc64le")
    found = guest.findings("--host", "epyc-9655")
    assert "architecture-mismatch" in found and "amd-topoext-missing" not in found


def test_a_named_model_on_amd_gets_a_notice_and_no_topoext(case):
    guest = case("fleet-cpu")
    guest.edit("db.xml", "Icelake-Server</model><vendor>Intel</vendor>", "qemu64</model>")
    root = guest.plan("--host", "epyc-7601", source=["--domain", "db.xml"])
    assert not root.xpath("//feature") and Code("cpu-model-hides-siblings", "db") in guest.said
    assert guest.findings("--host", "epyc-7601", file="placed.xml") == {}


def test_a_guest_joins_its_virtual_switch(case):
    guest, policy = case("vswitch-node"), ("--policy", "policy.yaml")
    assert list(guest.findings(*policy)) == ["vswitch-remote-node"]
    assert guest.findings() == {}
    root = guest.plan(*policy)
    assert root.find("numatune/memory").get("nodeset") == "1"
    assert pinned_cpus(root) <= parse_ids("16-31,48-63")
    assert guest.findings(*policy, file="placed.xml") == {}


def test_a_fix_moves_a_guest_to_its_virtual_switch(case):
    guest, policy = case("vswitch-node"), ("--policy", "policy.yaml")
    guest.run("audit", "vm.xml", "--fix", "-o", "fix.json", *guest.with_host(policy))
    guest.run("plan", "fix.json", "--out-dir", "out")
    assert guest.findings(*policy, file="out") == {}


def test_a_guest_stays_if_the_node_of_its_switch_is_full(case):
    guest = case("vswitch-node")
    guest.edit("policy.yaml", "cores: 2", "cores: 15")
    before = pinned_cpus(etree.parse("vm.xml"))
    assert pinned_cpus(guest.plan("--policy", "policy.yaml")) == before


def test_what_is_set_aside_for_something_else_draws_no_guest(case):
    guest = case("vswitch-node")
    guest.edit("policy.yaml", "ovs-dpdk", "spdk")
    assert guest.findings("--policy", "policy.yaml") == {}


@pytest.mark.parametrize(("model", "zen1"), [("9375F", False), ("7742", False), ("7601", True)])
def test_only_zen_1_is_called_zen_1(case, model, zen1):
    guest = case("not-zen1")
    guest.edit("host.txt", "9375F", model)
    guest.plan(source=["spec.yaml"])
    assert ("Zen 1" in guest.said) == zen1


def test_a_refusal_for_want_of_cores_names_the_offline_cpus(case):
    guest = case("offline-cores")
    options = "--domain", "vm.xml", "--keep-topology", "--host", "host.txt"
    refusal = guest.run("plan", *options, status=3).stderr
    assert Code("does-not-fit", "56 CPUs offline", "2-15,18-31,34-47,50-63") in refusal
    options = "--vms", 1, "--vcpus", 2, "--memory", "1T", "--host", "host.txt"
    assert "offline" not in guest.run("plan", *options, status=3).stderr


ICE_LAKE = "".join(f"<feature name='avx512{name}'/>" for name in ("f", "vnni", "vbmi2"))


@pytest.mark.parametrize(
    ("old", "new", "absorbed"),
    [
        ("Broadwell", "Broadwell", False),
        ("Broadwell", "SapphireRapids", True),
        ("Broadwell", "Intel(R) Xeon(R) Gold 6248R CPU", False),
        ("Broadwell</model>", f"Broadwell</model>{ICE_LAKE}", True),  # as an old libvirt names it
        ("Broadwell", "Unheard-Of", True),
        ("<vendor>Intel", "<vendor>AMD", False),
        ("x86_64", "aarch64", False),
    ],
)
def test_a_host_absorbs_only_guests_that_its_cpu_can_run(case, old, new, absorbed):
    guest = case("fleet-cpu")
    guest.edit("kvm2.xml", old, new)
    options = "--vcpus", 2, "--memory", "2G", "--fleet", "fleet.yaml", "--format", "json"
    losses = json.loads(guest.run("capacity", *options).stdout)["losses"]
    assert {loss["host"]: loss["absorbed"] for loss in losses} == {"kvm1": absorbed, "kvm2": True}


def test_a_new_vm_goes_only_to_a_host_that_can_run_its_base(case):
    guest = case("fleet-cpu")
    cpu = "<cpu><model>Icelake-Server</model></cpu>"
    Path("base.xml").write_text(f"<domain type='kvm'><os><type>hvm</type></os>{cpu}</domain>")
    Path("spec.yaml").write_text("vms: [{name: app, vcpus: 2, memory: 2GiB, base: base.xml}]")
    options = "spec.yaml", "--fleet", "fleet.yaml"
    hosts = json.loads(guest.run("capacity", *options, "--format", "json").stdout)["hosts"]
    assert [host["limit"] for host in hosts] == ["cores", "unsuitable"]
    guest.run("plan", *options, "--out-dir", "out")
    assert Path("out/kvm1/app.xml").exists()
