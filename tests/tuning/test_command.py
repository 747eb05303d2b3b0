import json
from dataclasses import replace

import pytest

from tests.support.said import Code
from vmplace.tuning.hostconfig import host_config
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import plan_from


def test_it_writes_only_into_the_folder_and_prints_the_commands(vmplace, tmp_path):
    out = tmp_path / "host"
    result = vmplace("host-config", "--vms", 4, "--host", "epyc-7601", "--out-dir", out)
    commands = [line for line in result.stdout.splitlines() if line.startswith("    ")]
    assert commands and set(commands) < set((out / "README.txt").read_text().splitlines())
    assert list(tmp_path.iterdir()) == [out]
    cmdline = vmplace("plan", "--vms", 4, "--host", "epyc-7601", "--format", "cmdline").stdout
    assert cmdline.strip() in (out / "etc/default/grub.d/zz-vmplace.cfg").read_text()
    for path in (p.relative_to(out) for p in (out / "etc").rglob("*") if p.is_file()):
        assert (out / "README.txt").read_text().split().count(str(path)) == 2  # install, remove


def test_a_saved_plan_gives_the_same_files(vmplace, tmp_path):
    options = ("--profile", "realtime", "--host", "epyc-7601")
    vmplace("plan", *options, "--out-dir", tmp_path)
    direct = vmplace("host-config", *options, "--out-dir", tmp_path / "a").stdout
    assert "isolcpus=" in direct
    assert vmplace("host-config", tmp_path / "plan.json", "--out-dir", tmp_path).stdout == direct


def test_dom0_on_the_reference_host(vmplace, tmp_path):
    options = ("--vms", 4, "--host", "epyc-7601", "--hypervisor", "xen", "--reserve-memory", "12G")
    result = vmplace("host-config", *options, "--out-dir", tmp_path)
    assert "dom0_mem=12288M,max:12288M dom0_max_vcpus=16\n" in result.stdout
    assert "xl vcpu-pin 0 15 120\n" in (tmp_path / "etc/vmplace/dom0.sh").read_text()


def test_a_folder_that_cannot_be_made_is_a_clear_error(vmplace, tmp_path):
    (tmp_path / "file").touch()
    options = ("--vms", 4, "--host", "epyc-7601", "--out-dir", tmp_path / "file")
    assert Code("file-system") in vmplace("host-config", *options, status=4).stderr


def test_json_describes_the_folder_and_needs_none(vmplace, tmp_path):
    options = ("--vms", 4, "--host", "epyc-7601")
    assert "--out-dir" in vmplace("host-config", *options, status=2).stderr
    config = json.loads(vmplace("host-config", *options, "--format", "json").stdout)
    vmplace("host-config", *options, "--out-dir", tmp_path)
    readme = config["files"]["README.txt"]
    written = (path for path in tmp_path.rglob("*") if path.is_file())
    assert config["files"] == {str(p.relative_to(tmp_path)): p.read_text() for p in written}
    names = {part["name"] for part in config["parts"]}
    assert names >= {"grub", "grubby", "pools", "settings", "confine", "tuned"}
    for part in config["parts"]:
        assert all(f"    {line}\n" in readme for line in part["install"] + part["remove"])


def test_json_says_whether_the_kernel_runs_with_the_arguments(vmplace, tmp_path):
    snapshot = json.loads(vmplace("probe", "--host", "epyc-7601", "--format", "json").stdout)

    def boot(cmdline):
        (host := tmp_path / "host.json").write_text(json.dumps(snapshot | {"cmdline": cmdline}))
        printed = vmplace("host-config", "--vms", 4, "--host", host, "--format", "json").stdout
        return json.loads(printed)["boot"]

    assert boot(None)["in_effect"] is None
    fresh = boot("ro quiet")
    assert fresh["in_effect"] is False
    prepared = f"ro {' '.join(fresh['arguments'])} quiet"
    assert boot(prepared)["in_effect"] is True
    assert boot(f"{prepared} hugepages=1")["in_effect"] is False


@pytest.mark.parametrize(
    ("facts", "parts"),
    [
        ({"kernel": "6.12.0-1-amd64"}, ["grub", "pools", "settings"]),
        ({"kernel": "6.14.0-63.fc42.x86_64"}, ["grubby", "pools", "settings"]),
        ({"kernel": "5.14.0-570.el9.x86_64"}, ["grubby", "pools", "settings"]),
        ({"kernel": "5.14.0-570.el9.x86_64", "runs_tuned": True}, ["pools", "tuned"]),
    ],
)
def test_one_path_is_recommended_for_a_host(facts, parts):
    plan = plan_from(PlanInputs(vms=2, host_source="epyc-7601"))
    config = host_config(replace(plan, host=replace(plan.host, **facts)))
    assert [part.name for part in config.parts if part.title in config.recommendation] == parts
    assert all(part.title in config.instructions for part in config.parts)
