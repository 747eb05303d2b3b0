"""Real machines, whose true counts other tools have given."""

import json

import pytest
from click.testing import CliRunner

from tests.support.said import Code, raising
from vmplace.cli.main import main
from vmplace.host.load import load_host
from vmplace.host.snapshot import dump_snapshot, summary
from vmplace.units import GIB


@pytest.fixture(scope="module")
def expected(corpus):
    return json.loads((corpus / "hosts/expected.json").read_text())


@pytest.fixture(scope="module")
def hosts(corpus, expected):
    names = (name for name in expected if not name.startswith("numactl/"))
    return {name: load_host(str(corpus / "hosts" / name)) for name in names}


def test_counts(hosts, expected):
    for name, host in hosts.items():
        known = {key: n for key, n in expected[name].items() if key != "note" and n is not None}
        assert {key: summary(host)[key] for key in known} == known, name


def test_numactl_is_refused(corpus):
    with raising(Code("wrong-format")):
        load_host(str(next((corpus / "hosts/numactl").iterdir())))


def test_only_hybrid_parts_have_slow_cores(hosts):
    for name, host in hosts.items():
        assert any(core.kind == "slow" for core in host.cores) == ("hybrid" in name), name


def test_lscpu_and_sysfs_of_one_machine_agree(hosts):
    def layout(host):
        return [(core.cpus, core.node, core.l3, core.kind) for core in host.cores]

    pairs = [(name, f"sysfs/{name[6:-6]}.tar.gz") for name in hosts if name.startswith("lscpu/")]
    pairs = [pair for pair in pairs if pair[1] in hosts]
    assert pairs
    for text, dump in pairs:
        assert layout(hosts[text]) == layout(hosts[dump]), text


def has_room(host):
    """Whether two VMs of 2 vCPUs and 1 GiB plainly fit beside the host's share and QEMU."""
    sizes = [host.node[node].memory_kib for node in host.node_cores]
    slots = sum(2 if kib is None else kib // (1.5 * GIB) for kib in sizes)
    return slots >= 2 and len(host.cores) >= 4 + len(host.sockets)


def test_each_host_plans_two_vms_and_its_snapshot_gives_the_same_plan(corpus, hosts, tmp_path):
    def plan(source):
        request = ["plan", "--vms", "2", "--vcpus", "2", "--memory", "1GiB", "--format", "json"]
        result = CliRunner().invoke(main, [*request, "--host", str(source)], catch_exceptions=False)
        return result.exit_code, result.stdout, result.stderr

    snapshot = tmp_path / "host.json"
    for name, host in hosts.items():
        snapshot.write_text(dump_snapshot(host))
        status, output, messages = plan(corpus / "hosts" / name)
        assert (status, output, messages) == plan(snapshot), name
        assert status in ((0,) if has_room(host) else (0, 3)), (name, messages)
        assert status or len(json.loads(output)["vms"]) == 2, name
