"""Which threads run where, on how much memory, and how timings become rates."""

from dataclasses import replace

import click
import pytest

from tests.support.harness import machine_of
from tests.support.hosts import make_host
from tests.support.planning import plan_for
from vmplace.bench.latency import LatencyRun, latency_probes, with_latencies
from vmplace.bench.modes import stream_jobs
from vmplace.bench.runner import last_lines
from vmplace.bench.stream import Timings, room_kib, run_stream, size_arrays
from vmplace.errors import SystemFailureError
from vmplace.host.model import Node
from vmplace.host.snapshot import dump_snapshot, read_snapshot
from vmplace.model.request import Spec, VmRequest
from vmplace.report.bench import heat_map
from vmplace.units import GIB, MIB

HOST = make_host(sockets=2, nodes=2, l3=2, cores=2)  # 16 cores; CPU c's sibling is c + 16
MACHINE = machine_of(HOST)


def seats(mode, machine=MACHINE):
    return next(stream_jobs(machine, [mode])).seats


def test_the_modes_use_one_thread_one_per_l3_and_one_per_core():
    assert list(map(str, seats("one"))) == ["0"]
    assert list(map(str, seats("l3"))) == [str(cpu) for cpu in range(0, 16, 2)]
    assert list(map(str, seats("cores"))) == [str(cpu) for cpu in range(16)]


def test_without_an_l3_a_socket_is_the_group():
    host = replace(HOST, cores=tuple(replace(core, l3=None) for core in HOST.cores))
    assert list(map(str, seats("l3", machine_of(host)))) == ["0", "8"]


def test_the_matrix_runs_from_nodes_with_cpus_to_nodes_with_memory():
    nodes = (*HOST.nodes[:3], Node(3, 0), Node(17, 64 * GIB))
    machine = machine_of(replace(HOST, nodes=nodes))
    pairs = [(a, b) for a in range(4) for b in (0, 1, 2, 17)]
    jobs = {(job.cpu_node, job.memory_node): job for job in stream_jobs(machine, ["nodes"])}
    assert list(jobs) == pairs
    assert list(map(str, jobs[3, 17].seats)) == ["12/17", "13/17", "14/17", "15/17"]
    probes = [probe for probe in latency_probes(machine) if probe.level == "memory"]
    assert [(probe.cpu_node, probe.memory_node) for probe in probes] == pairs
    assert all(probe.cpu in HOST.node_cpus(probe.cpu_node) for probe in probes)


@pytest.mark.parametrize(("mode", "groups"), [("one", 1), ("nodes", 2), ("l3", 8), ("cores", 8)])
def test_each_array_is_four_times_the_last_level_caches_in_use(mode, groups):
    arrays = size_arrays(MACHINE, seats(mode), room_kib(MACHINE, seats(mode)))
    assert (arrays.kib, arrays.warnings) == (4 * groups * 32 * MIB, ())


def test_the_fullest_node_limits_the_arrays_and_the_broken_rule_is_told():
    full = replace(MACHINE.nodes[2], available_kib=600 * MIB)
    machine = replace(MACHINE, nodes=(*MACHINE.nodes[:2], full, MACHINE.nodes[3]))
    arrays = size_arrays(machine, seats("cores"), room_kib(machine, seats("cores")))
    assert arrays.kib == 400 * MIB  # a quarter of three of them is half of 600 MiB
    assert "arrays are 400 MiB and should be 1 GiB" in arrays.warnings[-1]


def test_unknown_caches_are_told():
    machine = replace(MACHINE, cpus=tuple(replace(cpu, caches=()) for cpu in MACHINE.cpus))
    assert "unknown" in size_arrays(machine, seats("cores"), GIB).warnings[0]


def test_rates_follow_stream_s_rules():
    passes = ((0, 0.001, 0.002, 0.003, 0.004), (1, 1.5, 2, 3, 5), (5, 6, 7, 9, 10))
    timings = Timings("", 1, 10**6, 4, "", 1e-9, 10, passes)
    assert timings.rates() == {"copy": 32, "scale": 32, "add": 24, "triad": 24}
    assert timings.mean_rates()["triad"] == 16
    assert timings.warnings == ()
    assert "20 clock ticks" in replace(timings, tick=0.03).warnings[0]


class Liar:
    name = "a guest"

    def __init__(self, output):
        self.output = output

    def run(self, _):
        return 0, self.output


HEAD = b'{"format":"vmplace-harness","version":1,"kernels":"x","threads":1,"elements":128,'
TAIL = b'"page_kib":4,"wrong":"","tick":1e-9,"elapsed":1,"passes":'


@pytest.mark.parametrize(
    "output",
    [
        b"",
        b"Welcome!\n",
        HEAD,
        HEAD.replace(b":1,", b":2,", 1) + TAIL + b"[[0,1,2,3,4],[4,5,6,7,8]]}",
        HEAD.replace(b'"x"', b'"\\u001b[2J"') + TAIL + b"[[0,1,2,3,4],[4,5,6,7,8]]}",
        HEAD + TAIL + b"[]}",
        HEAD + TAIL + b"[[0,1],[2,3]]}",
        HEAD + TAIL + b"[[0,1,2,3,4],[4,5,6,7,NaN]]}",
        HEAD + TAIL + b"[[0,1,2,3,4],[4,5,6,7,1e300]]}",
        HEAD + TAIL + b"[[0,1,2,3,4],[8,7,6,5,4]]}",
    ],
)
def test_an_unusable_answer_is_an_error(output):
    with pytest.raises(SystemFailureError, match="a guest"):
        run_stream(Liar(output), seats("one"), 1, passes=2)


def test_an_answer_is_found_behind_a_login_banner():
    output = b"Welcome!\r\n" + HEAD + TAIL + b"[[0,1,2,3,4],[4,5,6,7,8]]}\r\nbye"
    assert run_stream(Liar(output), seats("one"), 1, passes=2).passes[1][-1] == 8


def test_a_guest_s_output_cannot_steer_the_terminal():
    assert last_lines(b"a\x1b]0;x\x07\xff\r\n\nb") == ":\n  | a]0;x\ufffd\n  | b"


def test_measured_latencies_change_which_nodes_a_vm_gets():
    host = make_host(sockets=1, nodes=4, l3=1)  # firmware says 16 for every pair

    def nodes_given(partner):
        def ns(a, b):
            return 80 if a == b else 110 if b == a ^ partner else 200

        runs = [
            LatencyRun("memory", 0, a, b, 1, 4, ns(a, b), 0, 0, ())
            for a in range(4)
            for b in range(4)
        ]
        saved = read_snapshot(dump_snapshot(with_latencies(host, runs)).encode(), "host.json")
        plan = plan_for(saved, Spec((VmRequest("db", vcpus=12, memory_kib=8 * GIB),)))
        return sorted(plan.vms[0].placement.memory_nodes)

    for partner in (1, 2, 3):
        a, b = nodes_given(partner)
        assert a ^ b == partner


def test_the_heat_map_darkens_with_distance_and_not_with_noise():
    def shades(row, **how):
        text = click.unstyle(heat_map({0: dict(enumerate(row))}, **how))
        return "".join(c for c in text if c in "░▒▓█")

    assert shades([80, 130, 240], high_is_good=False) == "░█"
    assert shades([40, 10], high_is_good=True) == "█"
    assert shades([80, 82, 84], high_is_good=False) == ""
