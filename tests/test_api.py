"""The public API gives what the command gives."""

import json
import runpy
from pathlib import Path

import pytest

import vmplace as api
from tests.support.applying import lose_libvirt_after
from tests.support.embed import small_domain
from tests.support.said import Code, raising

ROOT = Path(__file__).parents[1]
ROUTER = ROOT / "examples/router"


def test_the_api_agrees_with_the_command(vmplace):
    spec = api.load_spec(ROUTER / "spec.yaml")
    plan = api.plan(api.probe("epyc-7601"), spec, existing=[ROUTER / "running"])
    command = (
        "plan",
        ROUTER / "spec.yaml",
        "--existing",
        ROUTER / "running",
        "--host",
        "epyc-7601",
    )
    assert api.domain_xml(plan) == {"router": vmplace(*command).stdout}
    assert api.kernel_cmdline(plan) + "\n" == vmplace(*command, "--format", "cmdline").stdout


def test_profiles_alone():
    assert len(api.plan(api.probe("epyc-7601"), api.parse_spec(profiles=["per-node"])).vms) == 8


def test_errors_are_raised_with_hints():
    with pytest.raises(api.DoesNotFitError) as caught:
        api.plan(api.probe("epyc-7601"), api.parse_spec("vms: {name: a, memory: 1TiB}"))
    assert isinstance(caught.value, api.VmplaceError) and caught.value.hint


def test_every_name_is_there():
    assert all(callable(getattr(api, name)) for name in api.__all__)
    assert not hasattr(api, "make_plan")


def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples/api.py"))
    assert "db: nodes [" in capsys.readouterr().out


def test_the_audit_agrees_with_the_command(vmplace, tmp_path):
    xml = small_domain("big", "<cputune><vcpupin vcpu='0' cpuset='999'/></cputune>")
    (file := tmp_path / "big.xml").write_text(xml)
    report = api.audit_domains([file], host="epyc-7601")
    printed = vmplace("audit", file, "--host", "epyc-7601", "--format", "json", status=1).stdout
    assert report.faults
    assert [f.message for f in report.findings] == [
        f["message"] for f in json.loads(printed)["findings"]
    ]


@pytest.mark.libvirt
def test_apply_checks_recovers_prunes_and_is_silent(embed, vmplace, tmp_path, capfd):
    def text(*names):
        shape = {"vcpus": 1, "memory": "32MiB", "hugepages": "none", "cpus": "shared"}
        host = {"id": "site", "hypervisor": "qemu", "reserve": {"cores_per_node": 0}}
        return json.dumps({**host, "defaults": shape, "vms": [{"name": n} for n in names]})

    def apply(*names, **options):
        result = api.apply(api.parse_spec(text(*names)), uri=embed.uri, **options)
        return [(change.kind, change.name, change.made) for change in result.changes]

    assert apply("a", check=True) == [("define", "a", False)] and not embed.raw.listAllDomains()
    (tmp_path / "s.json").write_text(text("lost"))
    lose_libvirt_after("defineXML", ["apply", str(tmp_path / "s.json"), "-c", embed.uri, "--yes"])
    assert [name for _, name, made in apply("a", "b") if made] == ["apply 1", "a", "b"]
    plan = api.plan(api.probe(uri=embed.uri), api.parse_spec(text("a", "b")), uri=embed.uri)
    assert not api.apply(plan, uri=embed.uri).changed
    with raising(Code("would-lose-data")):
        apply("c", prune=True)
    assert ("prune", "b", True) in apply("a", prune=True)
    vmplace("rollback", "-c", embed.uri, "--yes")
    assert {domain.name() for domain in embed.raw.listAllDomains()} == {"a", "b"}
    assert capfd.readouterr() == ("", "")
