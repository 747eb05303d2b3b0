"""`vmplace plan`, offline."""

import json
import os
import re
import stat
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.shell_completion import BashComplete
from lxml import etree

from tests.support.embed import small_domain
from tests.support.said import Code
from vmplace.cli.main import main
from vmplace.cli.plan import command
from vmplace.hypervisor import connection
from vmplace.idset import parse_ids
from vmplace.units import GIB

ROOT = Path(__file__).parents[2]
EPYC = ("--host", "epyc-7601")
BILLING = ROOT / "examples/router/running/billing.xml"
WITH_PASSWORD = small_domain("old", devices="<graphics type='vnc' passwd='hunter2'/>", mib=1024)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def planned(vmplace):
    return lambda *args: json.loads(vmplace("plan", *EPYC, "--format", "json", *args).stdout)


def domains(text):
    return {root.findtext("name"): root for root in etree.fromstring(f"<all>{text}</all>")}


def placements(plan):
    return {vm["placement"]["name"]: vm["placement"] for vm in plan["vms"]}


def cpus(placement):
    return parse_ids(",".join(placement["pins"]))


def test_every_option_is_exercised():
    tests = (
        Path(__file__).read_text() + (ROOT / "tests/workflow/plan/test_connected.py").read_text()
    )
    tests += (ROOT / "tests/workflow/plan/test_intent.py").read_text()
    tests += (ROOT / "tests/workflow/migrate/test_keep_topology.py").read_text()
    tests += (ROOT / "tests/workflow/plan/test_stopped.py").read_text()
    tests += (ROOT / "tests/cli/test_pastes.py").read_text()
    options = [max(p.opts, key=len) for p in command.params if isinstance(p, click.Option)]
    assert [option for option in options if f'"{option}"' not in tests] == []


def test_xml_goes_to_stdout_and_the_rest_to_stderr(vmplace):
    result = vmplace("plan", "--vms", 4, *EPYC)
    assert list(domains(result.stdout)) == ["vm1", "vm2", "vm3", "vm4"]
    assert result.stderr.startswith("planned 4 VMs (dedicated) on epyc-7601")
    assert "--allocate-hugepages" in result.stderr


def test_other_domains_move_only_when_asked(vmplace, planned):
    vmplace("plan", *EPYC, "--vms", 8, "--vcpus", 2, "--memory", "1GiB", "--out-dir", "old")
    Path("big.yaml").write_text("vms: [{name: big, vcpus: 14, memory: 8GiB, max_nodes: 1}]")
    vmplace("plan", *EPYC, "big.yaml", "--existing", "old", status=3)
    plan = planned("big.yaml", "--existing", "old", "--move-others")
    assert [vm["makes_way"] for vm in plan["vms"]] == [False, True]


def test_sizes_and_policy(planned):
    options = ("--vcpus", 3, "--memory", "2gb", "--hugepages", "2M", "--cpus", "one-per-core")
    (vm,) = planned("--vms", 1, *options)["vms"]
    (cell,) = vm["placement"]["cells"]
    assert (vm["policy"], cell["vcpus"]) == ("one-per-core", "0-2")
    assert (cell["memory_kib"], cell["page_kib"]) == (2 * GIB, 2048)


def test_without_huge_pages_there_are_no_pools_to_make(vmplace):
    assert (
        Code("needs-pages") not in vmplace("plan", "--vms", 2, *EPYC, "--hugepages", "none").stderr
    )


def test_the_host_s_share(planned):
    plan = planned("--vms", 1, "--reserve-cpus", "0,64", "--reserve-memory", "16GiB")
    assert plan["host_cpus"] == "0,64"
    assert sum(budget["host_kib"] for budget in plan["budgets"]) == pytest.approx(16 * GIB, abs=8)
    plan = planned("--vms", 1, "--reserve-cores", 2, "--reserve-memory", "25%")
    assert len(parse_ids(plan["host_cpus"])) == 32
    assert plan["budgets"][1]["host_kib"] == pytest.approx(8 * GIB, rel=0.01)


def test_node_memory_completes_a_host(vmplace):
    Path("lscpu").write_text("# CPU,Core,Socket,Node\n0,0,0,0\n1,1,0,0\n2,2,0,0\n")
    options = ("--host", "lscpu", "--node-memory", "8GiB", "--format", "json")
    plan = json.loads(vmplace("plan", "--vms", 1, *options).stdout)
    assert 5 * GIB < plan["vms"][0]["placement"]["cells"][0]["memory_kib"] < 8 * GIB
    assert "--node-memory" in vmplace("plan", "--vms", 1, "--host", "lscpu").stderr


def test_a_folder_s_xml_files_count_in_any_letter_case(planned):
    Path("old").mkdir()
    Path("old/a.xml").write_text(small_domain("a"))
    Path("old/BILLING.XML").write_text(BILLING.read_text())
    taken = planned("--vms", 1, "--existing", "old")["taken"]
    assert {placement["name"] for placement in taken} == {"a", "billing"}


def test_vm_is_repeatable(vmplace):
    result = vmplace("plan", "--vms", 4, *EPYC, "--vm", "vm3", "--vm", "vm1")
    assert list(domains(result.stdout)) == ["vm1", "vm3"]


def test_one_vm_of_another_hypervisor(vmplace):
    result = vmplace("plan", "--vms", 4, *EPYC, "--vm", "vm3", "--hypervisor", "qemu")
    assert [(n, root.get("type")) for n, root in domains(result.stdout).items()] == [
        ("vm3", "qemu")
    ]


def test_cmdline(vmplace):
    arguments = ("plan", "--profile", "per-node", "--memory", "8G", *EPYC, "--format", "cmdline")
    assert " hugepages=0:8,1:8," in vmplace(*arguments).stdout
    assert " hugepages=64 " in vmplace(*arguments, "--legacy-cmdline").stdout


def test_a_base_gives_its_devices_to_each_vm(vmplace):
    Path("base.xml").write_text(small_domain("base", devices="<watchdog model='i6300esb'/>"))
    found = domains(vmplace("plan", "--vms", 2, *EPYC, "--base", "base.xml").stdout)
    assert [name for name, root in found.items() if root.xpath("//watchdog")] == ["vm1", "vm2"]


def test_each_vm_needs_its_own_disk(vmplace):
    Path("s.yaml").write_text("vms: {name: a, count: 2, disk: [$name.img, os.iso]}")
    second = domains(vmplace("plan", "s.yaml", *EPYC).stdout)["a2"]
    assert second.xpath("devices/disk/source/@file") == [
        f"{Path.cwd()}/{f}" for f in ("a2.img", "os.iso")
    ]
    Path("s.yaml").write_text("vms: {name: a, count: 2, disk: a.img}")
    assert Code("in-use", "a1", "a2") in vmplace("plan", "s.yaml", *EPYC, status=2).stderr


def test_existing_domains_are_planned_around(planned):
    plan = planned("--vms", 1, "--existing", BILLING, "--existing", BILLING)
    assert [held["name"] for held in plan["taken"]] == ["billing"]
    assert cpus(placements(plan)["vm1"]).isdisjoint({17, 18, 81, 82})


def test_a_domain_placed_anew_is_not_also_taken(planned):
    plan = planned("--domain", BILLING, "--existing", BILLING.parent)
    assert [held["name"] for held in plan["taken"]] == ["mail"]
    assert len(placements(plan)["billing"]["pins"]) == 4


def test_a_stranger_with_a_new_vm_s_name_keeps_its_cores(planned):
    Path("s.yaml").write_text("vms: {name: billing, vcpus: 4, memory: 12GiB, nodes: 2}")
    plan = planned("s.yaml", "--existing", BILLING)
    assert cpus(placements(plan)["billing"]).isdisjoint({17, 18, 81, 82})
    assert "apply will refuse" in plan["notices"][-1]


def test_adding_a_vm_moves_no_other(vmplace):
    rows = "vms:\n  - {name: web, count: 3, vcpus: 4, memory: 4GiB}\n"
    Path("s.yaml").write_text(rows)
    vmplace("plan", "s.yaml", *EPYC, "--out-dir", "out")
    edited = Path("out/web2.xml").read_text().replace("</name>", "</name><title>mine</title>", 1)
    Path("out/web2.xml").write_text(edited)
    before = {path: path.read_text() for path in Path("out").glob("*.xml")}
    Path("s.yaml").write_text(rows + "  - {name: a, vcpus: 14, memory: 20GiB}\n")
    vmplace("plan", "s.yaml", *EPYC, "--existing", "out", "--out-dir", "out")
    assert {path: path.read_text() for path in before} == before
    assert domains(vmplace("plan", "out/plan.json").stdout)["web2"].findtext("title") == "mine"


def test_secrets_reach_private_files_only(vmplace):
    Path("old.xml").write_text(WITH_PASSWORD)
    for output_format in ("xml", "json", "table", "html", "cmdline"):
        result = vmplace("plan", "--domain", "old.xml", *EPYC, "--format", output_format)
        assert "hunter2" not in result.output
        assert (Code("secrets-hidden", "old") in result.stderr) == (output_format == "xml")
    vmplace("plan", "--domain", "old.xml", *EPYC, "--out-dir", "out")
    assert [p.name for p in Path("out").iterdir() if "hunter2" in p.read_text()] == ["old.xml"]
    assert stat.S_IMODE(Path("out/old.xml").stat().st_mode) == 0o600


def test_a_domain_can_come_through_a_pipe(vmplace):
    reading, writing = os.pipe()
    os.write(writing, WITH_PASSWORD.encode())
    os.close(writing)
    result = vmplace("plan", "--domain", f"/dev/fd/{reading}", *EPYC)
    os.close(reading)
    assert list(domains(result.stdout)) == ["old"]


def test_out_dir_holds_what_the_formats_print(vmplace):
    arguments = ("plan", "--vms", 2, *EPYC)
    assert vmplace(*arguments, "--out-dir", "a/b").stdout == ""
    assert {path.name: path.read_text() for path in Path("a/b").iterdir()} == {
        "vm1.xml": vmplace(*arguments, "--vm", "vm1").stdout,
        "vm2.xml": vmplace(*arguments, "--vm", "vm2").stdout,
        "plan.json": vmplace(*arguments, "--format", "json").stdout,
        "cmdline.txt": vmplace(*arguments, "--format", "cmdline").stdout,
    }
    again = vmplace("plan", "--vms", 1, *EPYC, "--out-dir", "a/b")
    assert Code("stray-files", "vm2.xml") in again.stderr


def test_out_dir_is_all_or_nothing(vmplace):
    Path("out/plan.json").mkdir(parents=True)
    vmplace("plan", "--vms", 2, *EPYC, "--out-dir", "out", status=4)
    assert os.listdir("out") == ["plan.json"]  # noqa: PTH208


def test_out_dir_spares_a_base(vmplace):
    Path("vm1.xml").write_text(WITH_PASSWORD)
    vmplace("plan", "--vms", 1, *EPYC, "--base", "vm1.xml", "--out-dir", ".", status=2)
    assert Path("vm1.xml").read_text() == WITH_PASSWORD


def test_a_saved_plan_is_used_as_it_is(vmplace):
    Path("old.xml").write_text(WITH_PASSWORD)
    arguments = ("plan", "--vms", 2, "--domain", "old.xml", *EPYC)
    vmplace(*arguments, "--out-dir", "out")
    assert vmplace("plan", "out/plan.json", *EPYC).stdout == vmplace(*arguments).stdout
    refused = vmplace("plan", "out/plan.json", "--reserve-cores", 0, "--memory", "1G", status=2)
    assert Code("usage", "--memory", "--reserve-cores") in refused.stderr
    assert Code("usage") in vmplace("plan", "out/plan.json", "--host", "altra-q80", status=2).stderr
    Path("old.xml").write_text(WITH_PASSWORD.replace("1024", "2048"))
    assert Code("stale") in vmplace("plan", "out/plan.json", status=2).stderr


def test_this_machine_without_libvirt(vmplace, monkeypatch):
    monkeypatch.setattr(connection, "default_available", lambda: False)
    result = vmplace("plan", "--vms", 4, "--memory", "64MiB")
    assert len(domains(result.stdout)) == 4
    assert Code("domains-not-counted") in result.stderr


@pytest.mark.parametrize("command", ["plan", "capacity"])
@pytest.mark.parametrize("missing", ["module", "daemon"])
def test_domains_that_cannot_be_counted_stop_a_plan(
    vmplace, monkeypatch, tmp_path, command, missing
):
    from vmplace.hypervisor import connection

    if missing == "module":
        monkeypatch.setenv("LIBVIRT_DEFAULT_URI", "test:///default")
        monkeypatch.setattr(connection, "find_spec", lambda _: None)
    else:
        (tmp_path / "db.xml").touch()
        monkeypatch.setattr(connection, "_DEFINITIONS", (tmp_path,))
    size = ("--vcpus", 1, "--memory", "64MiB", "--cpus", "shared")
    assert "--host /" in vmplace(command, *size, status=4).stderr
    vmplace(command, *size, "--host", "/")


@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        ("", 2, "no VMs to plan"),
        ("--vms 0", 2, Code("bad-value", "--vms", "0")),
        ("--vms 4097", 2, Code("past-limit", "4096")),
        ("--vms 1 --memory 4096", 2, Code("bad-value")),
        ("--vms 1 --reserve-cpus 0 --reserve-cores 1", 2, "set in 2 ways"),
        ("--vms 2 --vm vm3", 2, 'no VM named "vm3"'),
        ("--vms 2 --vm vm1 --format json", 2, "drop --vm"),
        ("absent.yaml", 2, Code("unreadable", "absent.yaml")),
        (".", 2, "pass plan.json"),
        (f"{BILLING}", 2, "is XML, not a spec"),
        (f"--vms 1 --out-dir {BILLING}", 2, "is a file"),
        ("--vms 1 --existing .", 2, "holds no .xml files"),
        ("--domain win11", 2, "no connection"),
        ("--vms 1 --vcpus 500", 3, "error:"),
    ],
)
def test_refusals(vmplace, arguments, status, says):
    result = vmplace("plan", *EPYC, *arguments.split(), status=status)
    assert says in result.stderr
    assert re.fullmatch(r"error: .+\nhint: .+\n", result.output)


@pytest.mark.parametrize(
    ("words", "start", "offered"),
    [
        ("plan --host", "epyc-76", ["epyc-7601"]),
        ("plan --profile", "per-", ["per-l3", "per-node", "per-socket"]),
        ("plan --format", "t", ["table"]),
        ("plan --hugepages", "n", ["none"]),
        ("profiles", "mi", ["micro"]),
    ],
)
def test_completion(words, start, offered):
    completions = BashComplete(main, {}, "vmplace", "_").get_completions(words.split(), start)
    assert [item.value for item in completions] == offered


def test_a_small_plan_imports_only_what_it_needs():
    script = (
        "import sys; from vmplace.cli.main import main;"
        "main('plan --vms 4 --host epyc-7601'.split(), standalone_mode=False); print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    unwanted = {"yaml", "libvirt", "tarfile", "vmplace.api", "vmplace.hypervisor", "vmplace.audit"}
    assert unwanted.isdisjoint(output.splitlines()[-1].split())


def test_a_long_hint_is_cut_on_the_screen_and_whole_in_json(vmplace):
    vms = [{"name": f"guest-number-{i}", "vcpus": 14, "memory": "28GiB"} for i in range(1, 81)]
    Path("many.json").write_text(json.dumps({"vms": vms}))
    result = vmplace("plan", "many.json", *EPYC, "--format", "json", status=3)
    assert result.stderr.endswith(" ... (`vmplace plan --format json` prints the whole hint)\n")
    refusal = json.loads(result.stdout)
    assert (refusal["format"], refusal["version"]) == ("vmplace-refusal", 1)
    assert refusal["error"] in result.stderr
    rest = [vm for vm in vms if f'"{vm["name"]}"' not in refusal["hint"]]
    Path("rest.json").write_text(json.dumps({"vms": rest}))
    assert len(domains(vmplace("plan", "rest.json", *EPYC).stdout)) == 8
    assert vmplace("plan", "many.json", *EPYC, status=3).stdout == ""


def test_a_fleet_names_its_own_hosts(vmplace):
    result = vmplace("plan", "--vms", "1", "--fleet", "f.yaml", "--host", "epyc-7601", status=2)
    assert Code("usage", "--host") in result.stderr
