"""What Prometheus gets: each node's room, and drift. promtool reads every text."""

from dataclasses import replace

import pytest

from tests.audit.domains import HOST, HUGE, cores, domain, pool_xml, scene, vm, xml
from tests.hypervisor.guests import SPEC, database
from tests.support.playbooks import check_metrics
from vmplace.audit.run import audit
from vmplace.host.model import Fence, Pool
from vmplace.host.snapshot import dump_snapshot, read_snapshot
from vmplace.report.auditdata import audit_metrics
from vmplace.units import GIB
from vmplace.workflow.auditing import Audit

POLICY = "reserve: {cores_per_node: 1, memory_per_node: 2GiB, memory_per_vm: 1GiB}\n"


@pytest.fixture
def room(vmplace, tmp_path):
    """The node gauges of HOST with these domains. Node 0 has 10 pages of 1 GiB, of 32 GiB."""

    def run(*domains, policy=POLICY, unused_pages=10, status=1):
        first = replace(HOST.nodes[0], pools=(Pool(GIB, 10, unused_pages),))
        host = replace(HOST, nodes=(first, *HOST.nodes[1:]))
        (tmp_path / "host.json").write_text(dump_snapshot(host))
        (tmp_path / "policy.yaml").write_text(policy)
        files = [tmp_path / f"{number}.xml" for number in range(len(domains))]
        for file, text in zip(files, domains, strict=True):
            file.write_text(text)
        options = "--host", tmp_path / "host.json", "--policy", tmp_path / "policy.yaml"
        done = vmplace("audit", *files, *options, "--format", "prometheus", status=status)
        metrics, gauges = check_metrics(done.stdout), {}
        assert metrics['vmplace_audit_up{uri=""}'] == 1
        for key, value in metrics.items():
            if key.startswith("vmplace_node_"):
                name = key.removeprefix("vmplace_node_").partition("{")[0]
                gauges.setdefault(name, []).append(value / 2**30 if "bytes" in name else value)
        return gauges

    return run


def test_a_node_has_what_the_policy_and_the_domains_leave(room):
    policy = POLICY + "set_aside: [{name: ovs, cpus: 17, hugepages: {node: 0, size: 1G, count: 1}}]"
    shared = xml("b", ["9-11,41-43"] * 2, nodes="1", emulator="8,40")
    assert room(xml(backing=HUGE), shared, policy=policy, status=0) == {
        "free_cores": [5, 4, 6, 7],
        "shared_cores": [0, 3, 0, 0],
        "free_memory_bytes": [32 - 2 - 10 - 1, 32 - 2 - 4 - 1, 30, 30],
        "free_hugepages": [10 - 4 - 1],
    }


def test_memory_that_is_not_bound_to_one_node_counts_once(room):
    free = room(pool_xml("a", None, nodes="2-3"))["free_memory_bytes"]
    assert free[:2] == [20, 30] and sum(free[2:]) == 60 - 4 - 1


def test_pages_of_an_unknown_user_are_not_free(room):
    assert room(xml(), unused_pages=3, status=0)["free_hugepages"] == [3]


def test_a_policy_that_does_not_fit_leaves_the_other_gauges(room):
    policy = "set_aside: [{name: ovs, hugepages: {node: 0, size: 1G, count: 99}}]"
    assert room(xml(nodes="2"), policy=policy) == {}


@pytest.mark.libvirt
def test_drift_from_a_spec(embed, vmplace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.yaml").write_text(SPEC)
    apply = "apply", "s.yaml", "--hypervisor", "qemu", "--reserve-cores", 0, "-c", embed.uri

    def metrics(status):
        done = vmplace(*apply, "--check", "--format", "prometheus", status=status)
        return check_metrics(done.stdout)

    up, drift = 'vmplace_drift_up{spec="s.yaml"}', 'vmplace_drift{spec="s.yaml"}'
    assert metrics(2) == {up: 0}  # the spec names a domain that is not there
    embed.raw.defineXML(database())
    assert "--check" in vmplace(*apply, "--yes", "--format", "prometheus", status=2).stderr
    assert metrics(1).items() >= {
        (up, 1),
        (drift, 1),
        ('vmplace_drift_changes{spec="s.yaml",kind="define",name="web"}', 1),
    }
    vmplace(*apply, "--yes")
    assert metrics(0)[drift] == 0


@pytest.mark.libvirt
def test_each_host_of_a_fleet_has_series_of_its_own(vmplace, tmp_path):
    down = f"qemu+unix:///session?socket={tmp_path}/none"
    (fleet := tmp_path / "fleet.yaml").write_text(
        "hosts: [{name: k1, host: epyc-7601}, {name: k2, host: epyc-7601}, "
        f"{{name: k3, connect: '{down}'}}]"
    )
    options = ("--fleet", fleet, "--format", "prometheus")
    audited = check_metrics(vmplace("audit", *options, status=4).stdout)
    assert {key: value for key, value in audited.items() if "audit_up" in key} == {
        'vmplace_audit_up{host="k1",uri=""}': 1,
        'vmplace_audit_up{host="k2",uri=""}': 1,
        f'vmplace_audit_up{{host="k3",uri="{down}"}}': 0,
    }
    counted = vmplace("capacity", "--vcpus", 2, "--memory", "2GiB", *options, status=None)
    assert all('{host="k' in key for key in (*audited, *check_metrics(counted.stdout)))


def test_a_snapshot_carries_the_fences_to_the_gauges():
    def placed(name, *core):
        record = "<v:placement xmlns:v='urn:vmplace:domain' version='1' policy='dedicated'/>"
        text = xml(name, cores(*core), extra=f"<metadata>{record}</metadata>")
        return vm(text, live=domain(text))

    def gauges(host):
        host = read_snapshot(dump_snapshot(host).encode(), "host.json")
        seen = scene(placed("a", 1), placed("b", 2, 3), placed("c", 4), host=host)
        metrics = check_metrics(
            audit_metrics([Audit(seen, audit(seen), None, frozenset(), {})], {})
        )
        found = {}
        for key, value in metrics.items():
            if key.startswith(("vmplace_fence_", "vmplace_enforce_")):
                found.setdefault(key.partition("{")[0].removeprefix("vmplace_"), []).append(value)
        return found

    fences = Fence("a", frozenset(cores(1))), Fence("b", frozenset({2}), invalid="root invalid")
    assert gauges(replace(HOST, fences=fences, enforced=True)) == {
        "enforce_installed": [1],
        "fence_cpus": [2, 1, 0],
        "fence_missing_cpus": [0, 3, 2],
        "fence_invalid": [0, 1, 0],
    }
    assert gauges(HOST) == {}
