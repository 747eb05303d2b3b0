"""Fleets of real libvirt daemons, reached through unix sockets in a temporary folder."""

import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.fleet.fleets import capabilities, vm
from tests.support.daemons import daemons
from tests.support.guides import guide_script
from tests.support.said import Code
from vmplace.errors import SystemFailureError
from vmplace.inventory.fleet import read_each
from vmplace.spec.fleet import FleetFile, HostEntry

SPEC = {
    "defaults": {"cpus": "shared", "vcpus": 1, "memory": "128MiB"},
    "vms": [{"name": "web", "count": 2}],
    "apart": {"vms": "web", "by": "host"},
}


@pytest.fixture(scope="module")
def started():
    pytest.importorskip("libvirt")
    with daemons("a", "b") as hosts:
        yield hosts


@pytest.fixture
def hosts(started):
    yield started
    for host in started:
        host.clear()


@pytest.fixture
def run(vmplace, hosts, tmp_path):
    def run(command, *options, more=(), spec=SPEC, timeout=120, status=0):
        entries = [*({"name": host.name, "connect": host.uri} for host in hosts), *more]
        (tmp_path / "fleet.yaml").write_text(json.dumps({"hosts": entries, "timeout": timeout}))
        (tmp_path / "spec.yaml").write_text(json.dumps(spec))
        files = [str(tmp_path / "spec.yaml")] if command in ("plan", "apply") else []
        return vmplace(
            command, *files, "--fleet", str(tmp_path / "fleet.yaml"), *options, status=status
        )

    return run


def domains(hosts):
    return [sorted(domain.name() for domain in host.raw.listAllDomains()) for host in hosts]


def test_apply_defines_each_vm_once(run, hosts):
    run("apply", "--check", status=1)
    assert domains(hosts) == [[], []]
    result = run("apply", "--yes", "--format", "json")
    made = [(c["host"], c["name"], c["made"]) for c in json.loads(result.stdout)["changes"]]
    assert made == [("a", "web1", True), ("b", "web2", True)]
    assert domains(hosts) == [["web1"], ["web2"]]
    run("apply", "--check")
    assert json.loads(run("apply", "--yes", "--format", "json").stdout)["changed"] is False
    audited = json.loads(run("audit", "--format", "json").stdout)["hosts"]
    assert [(host["host"], host["domains"]) for host in audited] == [
        ("a", ["web1"]),
        ("b", ["web2"]),
    ]


@pytest.mark.parametrize("command", [("plan",), ("audit",), ("apply", "--yes")])
def test_two_spellings_of_one_host_are_refused(run, hosts, command):
    again = [{"name": "c", "connect": f"{hosts[0].uri}&mode=direct"}]
    assert Code("duplicate", "c", "a") in run(*command, more=again, status=2).stderr
    assert domains(hosts) == [[], []]


def test_apply_says_where_it_stopped_and_goes_on_from_there(run, hosts):
    saved = hosts[1].folder / "libvirt/qemu"
    mode = saved.stat().st_mode
    saved.chmod(0o500)  # so the daemon cannot store a definition
    try:
        result = run("apply", "--yes", "--format", "json", status=4)
    finally:
        saved.chmod(mode)
    assert "stopped at b; applied: a; not started: none" in result.stderr
    assert [change["made"] for change in json.loads(result.stdout)["changes"]] == [True, False]
    assert domains(hosts) == [["web1"], []]
    run("apply", "--yes")
    assert domains(hosts) == [["web1"], ["web2"]]


def test_nothing_is_created_while_a_host_is_down(run, hosts, tmp_path):
    down = [{"name": "c", "connect": f"qemu+unix:///session?socket={tmp_path}/none"}]
    result = run("apply", "--yes", more=down, status=4)
    assert Code("unreachable", "c") in result.stderr
    assert domains(hosts) == [[], []]
    run("apply", "--yes")
    result = run("apply", "--yes", more=down)  # all VMs are accounted for
    assert Code("unreachable", "c") in result.stderr
    for command in (["audit"], ["capacity", "--vcpus=1", "--memory=1GiB", "--cpus=shared"]):
        result = run(*command, "--format", "json", more=down, status=4)
        document = json.loads(result.stdout)
        assert (len(document["hosts"]), len(document["unreachable"])) == (2, 1)


def test_a_host_that_hangs_is_given_up(run):
    run("plan")  # a daemon's first answer is slow
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"qemu+tcp://127.0.0.1:{silent.getsockname()[1]}/system"
        result = run("plan", more=[{"name": "c", "connect": uri}], timeout=10, status=4)
    assert Code("unreachable", "10 s") in result.stderr


def test_a_host_on_paper_cannot_be_applied_to(run, hosts, tmp_path):
    (tmp_path / "c.xml").write_text(capabilities([(8, 32)]))
    spec = SPEC | {"vms": [vm("web", 1, 1, count=3)]}
    result = run("apply", "--yes", more=[{"name": "c", "host": "c.xml"}], spec=spec, status=2)
    assert Code("wrong-host", "c") in result.stderr
    assert domains(hosts) == [[], []]


def test_hosts_are_read_side_by_side():
    all_started = threading.Barrier(3, timeout=60)

    def read(entry):
        all_started.wait()
        if entry.name == "b":
            raise SystemFailureError("down", "")
        return entry.name

    file = FleetFile(tuple(HostEntry(name, name) for name in "abc"), timeout=120)
    assert read_each(file, read) == ({"a": "a", "c": "c"}, {"b": "down"})


def test_prune_is_refused(run):
    assert Code("usage", "--prune", "--fleet") in run("apply", "--prune", status=2).stderr


def test_the_guide(hosts, tmp_path):
    script = guide_script("fleet", hosts[0].folder.parent)
    for number, host in enumerate(hosts, 1):
        script = script.replace(f"qemu+ssh://root@kvm{number}/system", host.uri)
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, check=True)
    running = [[d.name() for d in host.raw.listAllDomains() if d.isActive()] for host in hosts]
    assert sorted(running) == [["web1"], ["web2"]]
    assert all(d.blockInfo("vda") for host in hosts for d in host.raw.listAllDomains())


@pytest.mark.libvirt
def test_libvirts_verdict_on_a_cpu_model_counts_for_a_host_with_a_connection(
    run, hosts, tmp_path, monkeypatch
):
    """Only a host with KVM compares CPUs, so the verdict itself is a stand-in."""
    facts = "vmplace.hypervisor.migration.facts"
    monkeypatch.setattr(f"{facts}.machine_refusal", lambda connection, root: None)
    monkeypatch.setattr(f"{facts}.cpu_refusal", lambda connection, root: "too old")
    guests = Path(__file__).parents[1] / "startable/guests/fleet-cpu"
    text = (guests / "db.xml").read_text().replace("<vendor>Intel</vendor>", "")
    (tmp_path / "db.xml").write_text(text)
    paper = {"name": "kvm1", "host": str(guests / "kvm1.xml"), "existing": "db.xml"}
    size = "--vcpus", "1", "--memory", "128M", "--cpus", "shared", "--format", "json"
    losses = json.loads(run("capacity", *size, more=[paper]).stdout)["losses"]
    assert [loss["host"] for loss in losses if "too old" in (loss["reason"] or "")] == ["kvm1"]
