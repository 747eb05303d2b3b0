import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.said import Code, raising
from vmplace.errors import InputError
from vmplace.host.bundled import NAMES
from vmplace.host.load import load_host
from vmplace.host.model import Core, Device, Node, Pool
from vmplace.host.snapshot import dump_snapshot, read_snapshot
from vmplace.report.hostlayout import Occupancy
from vmplace.report.hosttable import host_table
from vmplace.report.picture import host_picture

SAMPLE = Path(__file__).parents[1] / "formats/host-v1.json"


def changed(path, value):
    document = target = json.loads(SAMPLE.read_text())
    for key in path[:-1]:
        target = target[key]
    target[path[-1]] = value
    return json.dumps(document).encode()


def paths(value, path=()):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield (*path, key)
        yield from paths(value[key], (*path, key))


def test_version_1_still_opens():
    host = load_host(str(SAMPLE))
    assert host.cores == (Core((0, 2), 0, 0, 0), Core((1,), 1, 1, 1, "slow"))
    assert host.nodes[0] == Node(0, 8388608, (Pool(2048, 4, 3),), {0: 10, 1: 21}, {0: 90.5})
    assert host.devices == (Device("0000:41:00.0", 1, "0200", ("eth0",)),)
    assert (host.offline, host.isolated, host.hypervisor) == ({3}, {1}, "kvm")


@pytest.mark.parametrize("name", NAMES)
def test_round_trip(name):
    host = load_host(name)
    assert read_snapshot(dump_snapshot(host).encode(), "x") == host


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["version"], 2, Code("newer-version", "2")),
        (["format"], "vmplace-plan", Code("wrong-format")),
        (["cores"], [], "no node has a CPU"),
        (["nodes"], [], "node 0, which is not listed"),
        (["cores", 0, "cpus"], [], "not ascending"),
        (["cores", 0, "cpus"], [0, 1], "CPU 1 is in two cores"),
        (["cores", 0, "cpus"], [-1], "not ascending"),
        (["cores", 0, "cpus"], [10**9], Code("past-limit")),
        (["cores", 0, "l3"], 7, "L3 group 7"),
        (["cores", 0, "socket"], -1, "negative socket"),
        (["cores", 0, "kind"], "big", "one of fast, slow"),
        (["nodes", 0, "memory_kib"], -1, "impossible memory"),
        (["nodes", 0, "latency_ns", "0"], 0, "impossible latency"),
        (["huge_page_kib"], [0], "powers of two"),
        (["offline"], "0", "do not agree"),
        (["devices", 0, "node"], 5, "on node 5"),
        (["name"], "a\nb", "control character"),
    ],
)
def test_damage_is_named(path, value, message):
    with raising(message):
        read_snapshot(changed(path, value), "x")


@settings(max_examples=300)
@given(
    st.sampled_from(list(paths(json.loads(SAMPLE.read_text())))),
    st.sampled_from(
        [None, -1, 0, 1, 10**30, 1e999, True, "", "x", "\ud800", [], [0], {}, {"9": 1}]
    ),
)
def test_any_damage_is_refused_or_harmless(path, value):
    try:
        host = read_snapshot(changed(path, value), "x")
    except InputError:
        return
    assert "socket" in host_table(host)
    assert "<figure" in host_picture(host, Occupancy())
