"""The C program itself, run for real."""

import json
import os
import platform
import subprocess
from dataclasses import dataclass

import pytest

from tests.support.harness import altered_harness
from tests.support.tools import need
from vmplace.bench.build import FLAGS, SOURCES, find_harness
from vmplace.bench.machine import Seat, read_machine
from vmplace.bench.noise import run_spin
from vmplace.bench.runner import LocalRunner
from vmplace.bench.stream import run_stream
from vmplace.errors import SystemFailureError
from vmplace.host.load import local_host

CPU = min(os.sched_getaffinity(0))
SEATS = [Seat(frozenset({cpu})) for cpu in sorted(os.sched_getaffinity(0))[:2]]


@pytest.fixture(scope="module")
def runner():
    return LocalRunner(find_harness())


@dataclass
class Emulated:
    command: list
    name = "qemu-user"

    def run(self, arguments):
        done = subprocess.run([*self.command, *arguments], capture_output=True)
        return done.returncode, done.stdout + done.stderr


def build_strictly(compiler, target):
    need(compiler)
    strict = ["-Werror", "-Wconversion", "-Wshadow", "-Wl,--fatal-warnings"]
    command = [compiler, *FLAGS, *strict, *SOURCES.glob("*.c"), "-o", target]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return target


@pytest.mark.parametrize(
    ("arch", "cpus"),
    [("x86_64", {"Nehalem": "SSE2", "max": "AVX"}), ("aarch64", {"cortex-a72": "NEON"})],
)
def test_each_architecture_builds_without_warnings_and_computes_rightly(arch, cpus, tmp_path):
    need(f"qemu-{arch}")
    binary = build_strictly(f"{arch}-linux-gnu-gcc", tmp_path / "harness")
    for cpu, isa in cpus.items():
        emulated = Emulated([f"qemu-{arch}", "-cpu", cpu, binary])
        for stores in ("non-temporal", "plain"):
            timings = run_stream(emulated, SEATS, 64, stores)
            assert (timings.kernels, timings.wrong) == (f"{isa} {stores}", "")
    assert len(read_machine(emulated).cpus) == len(local_host().cpus)
    status, output = emulated.run(["latency", "64", "2", "0", str(CPU)])
    assert status == 0
    assert len(json.loads(output)["ns"]) == 2
    [spin] = run_spin(emulated, SEATS[:1], 0.1)
    assert spin.loops > 0
    assert spin.spun_us >= 99_000


def test_it_is_static(runner):
    headers = subprocess.run(["readelf", "-ld", runner.harness], capture_output=True, text=True)
    assert "LOAD" in headers.stdout
    assert "INTERP" not in headers.stdout
    assert "NEEDED" not in headers.stdout


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
def test_only_the_non_temporal_kernels_bypass_the_cache():
    command = ["cc", *FLAGS, "-S", "-o", "-", SOURCES / "kernels.c"]
    assembly = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    functions = [part for part in assembly.split("\t.type\t") if "@function" in part]
    kernels = {part.split(",")[0]: part for part in functions if "best_kernels," not in part[:20]}
    assert len(kernels) == 24
    for name, code in kernels.items():
        assert ("movnt" in code) == ("_nt_" in name), name
        assert "memcpy" not in code
        assert "memmove" not in code


def test_its_topology_agrees_with_the_probe(runner):
    machine, host = read_machine(runner), local_host()
    assert {cpu.siblings for cpu in machine.cpus} == {frozenset(core.cpus) for core in host.cores}
    assert {n.id: n.cpus for n in machine.nodes} == {n: host.node_cpus(n) for n in host.node}
    assert {cpu.id for cpu in machine.usable} >= os.sched_getaffinity(0)
    l3 = {cache for cpu in machine.cpus for cache in cpu.caches if cache.level == 3}
    assert sorted(cache.kib for cache in l3) == sorted(host.l3_kib.values())


@pytest.mark.needs("systemd-detect-virt")
def test_it_agrees_with_systemd_on_whether_this_machine_is_emulated(runner):
    kind = subprocess.run(["systemd-detect-virt", "--vm"], capture_output=True, text=True).stdout
    assert read_machine(runner).emulated == (kind == "qemu\n" and os.uname().machine == "x86_64")


@pytest.mark.parametrize("passes", [2, 100, 101, 400])
def test_results_stay_right_past_the_point_where_the_values_would_overflow(runner, passes):
    timings = run_stream(runner, SEATS[:1], 9, passes=passes)
    assert (timings.wrong, len(timings.passes)) == ("", passes)
    stamps = [stamp for row in timings.passes for stamp in row]
    assert stamps == sorted(stamps)


def test_threads_may_outnumber_cpus_and_run_for_a_time(runner):
    timings = run_stream(runner, SEATS[:1] * 3, 1000, seconds=0.3)
    assert (timings.wrong, timings.threads) == ("", 3)
    assert 1000 * 128 <= timings.elements < 1001 * 128
    assert timings.passes[-1][-1] - timings.passes[0][0] >= 0.3


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("COPIED(i) x[i]", "COPIED(i) x[i] * 1.000000001"),
        ("ADDED(i) x[i] + y[i]", 'ADDED(i) x[i] + y[i] + __builtin_nan("")'),
        ("i < length * sizeof", "i + 2 < length * sizeof"),
    ],
    ids=["tiny error", "NaN", "last line skipped"],
)
def test_the_result_check_catches_a_wrong_kernel(tmp_path, old, new):
    wrong = LocalRunner(altered_harness(tmp_path, "kernels.c", old, new))
    assert run_stream(wrong, SEATS, 1024).wrong == "abc"


def test_a_chain_that_is_not_one_cycle_is_refused(tmp_path):
    fisher_yates = altered_harness(tmp_path, "latency.c", "number() % i]", "number() % (i + 1)]")
    status, output = LocalRunner(fisher_yates).run(["latency", "1024", "1", "0", str(CPU)])
    assert status == 1
    assert b"every cache line" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "usage"),
        ("stream 0 10 0 plain 0", "not a number"),
        ("stream 64 10 0 fast 0", "not a kind of store"),
        ("stream 64 10 0 plain 3-1", "not a number"),
        ("stream 64 10 0 plain 16384", "not a number"),
        ("stream 64 10 0 plain 0/0/often", "not a memory policy"),
        ("stream 64 10 0 plain 16000", "cannot pin"),
        (f"latency 64 1 0 {CPU}/1000", "cannot bind"),
    ],
)
def test_bad_arguments_are_named(runner, arguments, message):
    status, output = runner.run(arguments.split())
    assert status == 1
    assert message in output.decode()


def test_a_failure_carries_the_harness_s_own_words(runner):
    with pytest.raises(SystemFailureError, match=r"this host with status 1:\n.*cannot pin"):
        run_stream(runner, [Seat(frozenset({16000}))], 64)


def test_an_answer_that_does_not_say_whether_the_machine_is_emulated_is_refused(runner, tmp_path):
    answer = json.loads(runner.run(["topology"])[1])
    del answer["emulated"]
    (tmp_path / "answer").write_text(json.dumps(answer, separators=(",", ":")))
    (old := tmp_path / "old").write_text(f"#!/bin/sh\ncat {tmp_path}/answer\n")
    old.chmod(0o755)
    with pytest.raises(SystemFailureError, match="emulated") as refusal:
        read_machine(LocalRunner(old))
    assert "vmplace bench build" in refusal.value.hint
