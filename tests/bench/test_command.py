"""`vmplace bench`, on this machine."""

import json
import os

import pytest

from tests.support.embed import small_domain
from tests.support.harness import WRONG_TRIAD, altered_harness
from tests.support.said import Code
from vmplace.bench.build import find_harness
from vmplace.host.load import load_host

CPU = max(os.sched_getaffinity(0))
QUICK = ("bench", "stream", "--array-size", "1M", "--passes", 3)


@pytest.fixture(autouse=True)
def no_default_connection(monkeypatch):
    """Keep clear of a libvirt daemon on the machine that runs the tests."""
    monkeypatch.setattr("vmplace.workflow.benching.default_available", lambda: False)


def test_stream_gives_checked_rates_under_the_size_rule(vmplace):
    result = vmplace("bench", "stream", "--mode", "one", "--passes", 2, "--format", "json")
    document = json.loads(result.stdout)
    assert (document["format"], document["checked"]) == ("vmplace-stream", True)
    assert "variant of STREAM" in document["label"]
    assert list(document["mb_per_s"]) == ["copy", "scale", "add", "triad"]
    assert all(rate > 0 for rate in document["mb_per_s"].values())
    caches = document["machine"]["cpus"][0]["caches"]
    assert document["runs"][0]["array_kib"] >= 4 * max(cache["kib"] for cache in caches)


def test_the_table_has_every_mode_and_small_arrays_are_called_out(vmplace):
    result = vmplace(*QUICK, "--stores", "plain")
    for text in ("plain stores", "one thread", "per L3 group", "every core", "CPUs \\ memory"):
        assert text in result.stdout
    assert "size rule is not met" in result.stderr


def test_only_the_given_cpus_are_used(vmplace):
    runs = json.loads(vmplace(*QUICK, "--on-cpus", CPU, "--format", "json").stdout)["runs"]
    assert {run["cpus"] for run in runs} == {str(CPU)}
    assert Code("not-on-host", "9999") in vmplace(*QUICK, "--on-cpus", 9999, status=2).stderr


def test_a_wrong_result_fails(vmplace, tmp_path):
    result = vmplace(*QUICK, "--harness", altered_harness(tmp_path, *WRONG_TRIAD), status=1)
    assert "WRONG" in result.stdout


def test_latency_rises_from_l1_to_memory_and_is_saved(vmplace, tmp_path):
    saved = tmp_path / "host.json"
    options = ("--repeats", 1, "--on-cpus", CPU, "--format", "json", "-o", saved)
    document = json.loads(vmplace("bench", "latency", *options).stdout)
    first, last = document["runs"][0], document["runs"][-1]
    assert (first["level"], last["level"]) == ("L1", "memory")
    assert first["ns"] < last["ns"]
    node = load_host(str(saved)).node[last["cpu_node"]]
    assert node.latency_ns[last["memory_node"]] == last["ns"]


def test_a_host_without_a_compiler_can_use_a_binary_built_elsewhere(vmplace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vmplace("bench", "build", "-o", "harness")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "--harness FILE" in vmplace(*QUICK, status=4).stderr
    assert list((tmp_path / "cache/vmplace").iterdir()) == []
    vmplace(*QUICK, "--harness", "harness")


def test_a_failed_build_shows_the_compiler_s_words(vmplace, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "cc -no-such-flag")
    assert "no-such-flag" in vmplace("bench", "build", "-o", tmp_path / "h", status=4).stderr
    assert list(tmp_path.iterdir()) == []


def test_the_harness_is_compiled_once(monkeypatch):
    first = find_harness()
    monkeypatch.setenv("PATH", "")
    assert find_harness() == first


def test_a_file_that_is_no_harness_is_named(vmplace, tmp_path):
    (tmp_path / "text").write_text("hello")
    assert Code("unreadable") in vmplace(*QUICK, "--harness", tmp_path / "text", status=2).stderr
    assert "no usable answer" in vmplace(*QUICK, "--harness", "/bin/true", status=4).stderr


@pytest.mark.libvirt
def test_it_asks_before_loading_a_running_vm_s_core(vmplace, embed):
    pin = f"<cputune><vcpupin vcpu='0' cpuset='{CPU}'/></cputune>"
    guest = embed.raw.defineXML(small_domain("db", pin))
    vmplace(*QUICK, "--connect", embed.uri)
    guest.create()
    refused = vmplace(*QUICK, "--connect", embed.uri, status=2)
    assert f'"db" has CPUs {CPU}' in refused.stderr
    assert refused.stdout == ""
    vmplace(*QUICK, "--connect", embed.uri, "--yes")
