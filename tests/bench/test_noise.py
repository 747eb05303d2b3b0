"""The harness's spinning threads and its load, run for real."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from vmplace.bench.build import find_harness
from vmplace.bench.machine import Seat
from vmplace.bench.noise import light_load, run_spin
from vmplace.bench.runner import LocalRunner
from vmplace.errors import MeasuringError

CPU = max(os.sched_getaffinity(0))
SEAT = Seat(frozenset({CPU}))


@pytest.fixture(scope="module")
def runner():
    return LocalRunner(find_harness())


def threads_of(pid, count):
    """The process's threads, once it has this many."""
    while len(tasks := list(Path(f"/proc/{pid}/task").iterdir())) < count:
        time.sleep(0.005)
    return [int(task.name) for task in tasks]


def test_a_stop_of_known_length_is_listed_and_counted(runner):
    """A stopped thread waits for no other task, like a vCPU that its host has taken away."""
    command = [runner.harness, "noise", "1500", "100000", str(CPU)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        spinner = Path(f"/proc/{process.pid}/task/{max(threads_of(process.pid, 2))}/schedstat")
        while int(spinner.read_text().split()[0]) < 10**7:
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        began = time.monotonic()
        time.sleep(0.15)
        ended = time.monotonic()
        process.send_signal(signal.SIGCONT)
        [thread] = json.loads(process.stdout.read())["threads"]
    longest = max(thread["gaps"], key=lambda gap: gap["us"])
    assert longest["at"] <= began + 1e-3 and ended - 1e-3 <= longest["at"] + longest["us"] / 1e6
    assert 0.99e6 * (ended - began) <= thread["longest_us"] <= longest["us"]
    assert thread["counts"]["100000"] >= 1


def test_time_that_the_same_machine_s_tasks_take_is_kept_apart(runner):
    spins = run_spin(runner, [SEAT] * 3, 0.4)
    for spin in spins:
        assert spin.preempted_us > spin.spun_us / 4
        assert spin.lost_us < spin.preempted_us
        assert spin.gaps == ()


@dataclass
class Answering:
    threads: list
    name = "a guest"

    def run(self, arguments):
        document = {"format": "vmplace-harness", "version": 1, "threads": self.threads}
        return 0, json.dumps(document, separators=(",", ":")).encode()


@pytest.mark.parametrize(
    "change", [{"spun_us": 0}, {"lost_us": float("nan")}, {"counts": {"1": -1}}, {"loops": "x"}]
)
def test_an_impossible_answer_from_a_guest_is_refused(change):
    figures = {"loops": 1, "spun_us": 1, "lost_us": 0, "longest_us": 0, "preempted_us": 0}
    good = {**figures, "counts": {}, "gaps": []}
    assert len(run_spin(Answering([good]), [SEAT], 1)) == 1
    for threads in ([good | change], [], [good, good]):
        with pytest.raises(MeasuringError):
            run_spin(Answering(threads), [SEAT], 1)


def test_the_load_is_light_and_ends_by_itself(runner):
    command = [runner.harness, "load", "600", str(CPU)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as load:
        began = time.monotonic()
        assert {os.getpriority(os.PRIO_PROCESS, tid) for tid in threads_of(load.pid, 2)} == {19}
        _, status, usage = os.wait4(load.pid, 0)
        assert status == 0
        assert 0 < usage.ru_utime + usage.ru_stime < 0.3 * (time.monotonic() - began)


def test_the_load_ends_when_its_parent_is_killed(runner):
    script = f"""
import os, pathlib
from vmplace.bench.machine import Seat
from vmplace.bench.noise import light_load
from vmplace.bench.runner import LocalRunner
runner = LocalRunner(pathlib.Path({str(runner.harness)!r}))
with light_load(runner, [Seat(frozenset({{{CPU}}}))], 60):
    os.kill(os.getpid(), 9)
"""
    # The load inherits this pipe, so the output ends only once the load has.
    done = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, timeout=30)
    assert done.returncode == -signal.SIGKILL


def test_a_load_that_cannot_start_is_an_error_and_not_a_quiet_host(runner):
    with pytest.raises(MeasuringError), light_load(runner, [Seat(frozenset({16000}))], 60):
        pass
