"""The Ansible modules that move domains, and the rolling upgrade, between session daemons."""

import pytest

from tests.support.maintenance import roll
from tests.support.playbooks import module_runner

pytestmark = [pytest.mark.libvirt, pytest.mark.xdist_group("migration")]


@pytest.fixture
def module(tmp_path):
    return module_runner(tmp_path)


def moves(result):
    return [(move["vm"], move["from"], move["to"]) for move in result["moves"]]


def test_each_module_checks_then_changes_and_then_changes_nothing(site, module):
    site.write_fleet(c="closed: true")
    site.define(site.a, "vm", start=False)
    inputs = {"fleet": str(site.fleet), "policy_content": site.policy.read_text(), "timeout": 60}
    for name, own, source, to in (
        ("drain", {"host": "a"}, "a", "b"),
        ("undrain", {"host": "a"}, "b", "a"),
        ("migrate", {"name": "vm", "to": "b", "forget": ["nodes", "near"]}, "a", "b"),
    ):
        for check in (True, False):
            result = module(name, check=check, **inputs, **own)
            assert result["changed"] and moves(result) == [("vm", source, to)]
            assert result["diff"] == {"before": f"vm: {source}\n", "after": f"vm: {to}\n"}
            assert list(site.copies()) == [source if check else to]
        assert not module(name, **inputs, **own)["changed"]


def test_a_failed_drain_says_what_moved_and_what_stays(site, module):
    site.write_fleet(c="closed: true")
    for host, name, core in ((site.a, "one", 0), (site.a, "two", 1), (site.b, "theirs", 0)):
        site.define(host, name, core, start=False)
    inputs = {"host": "a", "fleet": str(site.fleet), "policy": str(site.policy)}
    result = module("drain", **inputs, partial=True, failed=True)
    assert (result["rc"], result["changed"]) == (3, True)
    assert sorted(entry["vm"] for entry in result["moves"] + result["staying"]) == ["one", "two"]
    assert module("drain", **inputs, tls=True, plaintext=True, failed=True)["rc"] == 2


@pytest.mark.slow  # CI runs the same playbook on two whole hosts
def test_the_playbook_drains_and_refills_each_host_in_turn(site, vmplace, tmp_path):
    policy = f"policy: {site.policy}"
    site.write_fleet(a=policy, b=policy, c=f"{policy}, closed: true")
    spec = tmp_path / "spec.yaml"
    spec.write_text("""
        hypervisor: qemu
        defaults: {vcpus: 1, memory: 8MiB, hugepages: none}
        vms: [{name: db}, {name: web, count: 2, cpus: shared}]
        apart: [{vms: [web], by: host, prefer: true}]""")
    vmplace("apply", spec, "--fleet", site.fleet, "--start", "--yes")
    names = [d.name() for host in site.hosts for d in host.raw.listAllDomains()]
    before = {name: site.copies(name) for name in names}
    uris = {host.name: host.uri for host in (site.a, site.b)}
    steps = roll(tmp_path, uris, fleet=site.fleet, spec=spec, migrate_uri=site.common[-1])
    for host, (drained, refilled) in steps.items():
        own = {name for name in names if host in before[name]}
        assert own and {m["vm"] for m in drained["moves"]} == own
        assert {m["vm"] for m in refilled["moves"]} == own
    assert {name: site.copies(name) for name in names} == before
