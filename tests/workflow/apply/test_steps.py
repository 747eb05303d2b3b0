"""The steps that one host, a fleet and the Python API share."""

import json
from pathlib import Path
from unittest import mock

import pytest

import vmplace as api
from vmplace.hypervisor.journal import journals_of

DEFAULTS = "id: site\ndefaults: {vcpus: 1, memory: 32MiB, hugepages: none, cpus: shared}"


def spec(*names):
    vms = ", ".join(f"{{name: {name}}}" for name in names)
    Path("spec.yaml").write_text(f"{DEFAULTS}\nvms: [{vms}]\n")
    return "spec.yaml"


@pytest.mark.libvirt
def test_a_prune_lists_the_domains_once_to_plan_and_once_to_verify(embed, apply):
    apply(spec("a", "b"))
    kind = type(embed.raw)
    real = kind.listAllDomains
    with mock.patch.object(kind, "listAllDomains", autospec=True, side_effect=real) as listing:
        apply(spec("a", "c"), "--prune", "--dry-run")
        assert listing.call_count == 1
        listing.reset_mock()
        apply(spec("a", "c"), "--prune")
        assert listing.call_count == 2
    assert sorted(domain.name() for domain in embed.raw.listAllDomains()) == ["a", "c"]


@pytest.mark.libvirt
def test_the_api_reports_a_recovery_as_the_command_does(embed, apply):
    apply(spec("a"))
    (entry,) = journals_of(embed).entries()
    entry.path.rename(str(entry.path).replace(entry.state, "running"))
    settings = "\nhypervisor: qemu\nreserve: {cores_per_node: 0}"
    result = api.apply(api.parse_spec(Path(spec("b")).read_text() + settings), uri=embed.uri)
    assert (result.changes[0].kind, result.changes[0].made) == ("recover", True)
    assert "recovering" in [notice.code for notice in result.notices]
    assert [domain.name() for domain in embed.raw.listAllDomains()] == ["b"]


def test_a_bad_fleet_file_is_reported_in_json_as_a_bad_spec_is(vmplace):
    result = vmplace("apply", spec("a"), "--fleet", "absent.yaml", "--format", "json", status=2)
    document = json.loads(result.stdout)
    assert (document["error"]["status"], document["hosts"], document["changed"]) == (2, [], False)


def test_a_saved_plans_options_are_refused_before_any_host_is_asked(vmplace):
    vmplace("plan", spec("a"), "--host", "epyc-7601", "--out-dir", "out")
    unreachable = "--connect", "test:///no/such/file.xml", "--format", "json"
    result = vmplace("apply", "out/plan.json", "--vcpus", "2", *unreachable, status=2)
    assert json.loads(result.stdout)["error"]["code"] == "usage"
