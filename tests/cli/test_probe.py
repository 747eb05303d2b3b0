import json
import subprocess
import sys

import pytest

from tests.host.dumps import lscpu_text
from tests.support.hosts import make_host
from tests.support.said import Code
from vmplace.host.load import load_host, local_host
from vmplace.units import GIB

TABLE = lscpu_text(make_host(sockets=2, nodes=1, l3=1, cores=4))


def probe(vmplace, *options):
    return json.loads(vmplace("probe", "--format", "json", *options).stdout)


def test_this_machine_is_the_default(vmplace):
    assert probe(vmplace)["summary"]["cpus"] == len(local_host().cpus)


def test_the_table_has_no_colour_off_a_terminal(vmplace):
    result = vmplace("probe", "--host", "epyc-7601")
    assert "2 sockets, 8 nodes, 16 L3 groups, 64 cores, 128 CPUs" in result.stdout
    assert "\x1b" not in result.output
    assert "illustrative" in result.stderr


def test_the_snapshot_is_the_json_output(vmplace, tmp_path):
    path = tmp_path / "host.json"
    result = vmplace("probe", "--host", "xeon-8480", "--format", "json", "--output", path)
    assert path.read_text() == result.stdout
    assert load_host(str(path)) == load_host("xeon-8480")


def test_a_snapshot_never_replaces_its_source_or_a_link(vmplace, tmp_path):
    source, link = tmp_path / "host.txt", tmp_path / "link"
    source.write_text(TABLE)
    link.symlink_to(source)
    for output in (source, link, tmp_path):
        vmplace("probe", "--host", source, "-o", output, status=2)
    assert link.is_symlink()
    assert source.read_text() == TABLE


def test_node_memory_fills_in_only_what_is_unknown(vmplace, tmp_path):
    path = tmp_path / "host.txt"
    path.write_text(TABLE)
    assert Code("no-node-memory", "--node-memory") in vmplace("probe", "--host", path).stderr
    filled = probe(vmplace, "--host", path, "--node-memory", "64G")
    assert [node["memory_kib"] for node in filled["nodes"]] == [64 * GIB] * 2
    assert not any("give it with" in note for note in filled["unknown"])
    known = probe(vmplace, "--host", "altra-q80", "--node-memory", "64G")
    assert known["nodes"] == probe(vmplace, "--host", "altra-q80")["nodes"]
    assert "not used" in known["unknown"][0]


def test_standard_input():
    command = [sys.executable, "-m", "vmplace", "probe", "--host", "-", "--format", "json"]
    output = subprocess.run(command, input=TABLE.encode(), capture_output=True, check=True).stdout
    assert json.loads(output)["summary"]["cores"] == 8


@pytest.mark.libvirt
def test_a_local_connection_is_read_from_sysfs(vmplace, embed):
    found, local = probe(vmplace, "--connect", embed.uri), probe(vmplace)
    assert (found["cores"], found["cmdline"]) == (local["cores"], local["cmdline"])
    assert found["hypervisor"] in ("kvm", "qemu")
    assert found["libvirt_version"] == embed.raw.getLibVersion()


@pytest.mark.libvirt
def test_a_local_socket_to_another_machine_is_not(vmplace, embed, monkeypatch):
    monkeypatch.setattr("vmplace.host.load.local_host", lambda: make_host(sockets=7))
    found = probe(vmplace, "--connect", embed.uri)
    assert (found["summary"]["cpus"], found["cmdline"]) == (len(local_host().cpus), None)


@pytest.mark.libvirt
def test_another_host_is_read_from_its_capabilities(vmplace):
    found = probe(vmplace, "--connect", "test:///default")
    assert [node["memory_kib"] for node in found["nodes"]] == [2 * GIB, 4 * GIB]
    assert (found["summary"]["cpus"], found["huge_page_kib"]) == (16, [2048, GIB])
