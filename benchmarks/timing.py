"""Whole-process time and peak memory of commands, beside a bare import of our dependencies."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

Command = Sequence[str | Path]

BASELINE = (sys.executable, "-c", "import click, lxml.etree, jinja2, yaml")
VMPLACE = (sys.executable, "-c", "from vmplace.cli.main import main; main()")
# Installed packages have their bytecode, so an editable checkout must get to write its own.
_ENVIRONMENT = {k: value for k, value in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}


class Run(NamedTuple):
    """One run of a command."""

    seconds: float
    cpu_seconds: float  # which changes little with the load on the machine
    peak_mb: float  # never below this process's own, so keep that small
    status: int
    errors: str


class Measure(NamedTuple):
    """One command's cost over several runs."""

    seconds: float  # the median
    baseline_seconds: float  # likewise
    ratio: float  # the median of each run's time over that of the baseline just before it
    peak_mb: float  # the largest resident size, in 10^6 bytes

    def __str__(self) -> str:
        return (
            f"{self.seconds * 1000:.0f} ms, {self.ratio:.2f}x the baseline's "
            f"{self.baseline_seconds * 1000:.0f} ms, {self.peak_mb:.0f} MB"
        )


def measure(command: Command, runs: int = 15, status: int = 0, cwd: Path | None = None) -> Measure:
    """Run the baseline and the command in turn, so that both meet the same load on the machine.

    A first pair, which is not counted, fills the caches of bytecode and files.
    """
    pairs = [(_checked(BASELINE, 0, cwd), _checked(command, status, cwd)) for _ in range(runs + 1)]
    del pairs[0]
    return Measure(
        statistics.median(ours.seconds for _, ours in pairs),
        statistics.median(base.seconds for base, _ in pairs),
        statistics.median(ours.seconds / base.seconds for base, ours in pairs),
        max(ours.peak_mb for _, ours in pairs),
    )


def run_once(command: Command, cwd: Path | None = None, most_seconds: float = 0) -> Run:
    """Run a command, whatever its status. It is killed after about `most_seconds` of CPU time."""
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=cwd, env=_ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=errors
        )
        if most_seconds:
            resource.prlimit(process.pid, resource.RLIMIT_CPU, (int(most_seconds) + 2,) * 2)
        _, waited, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(waited)
        errors.seek(0)
        cpu_seconds, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
        return Run(seconds, cpu_seconds, peak_mb, process.returncode, errors.read().decode())


def _checked(command: Command, status: int, cwd: Path | None) -> Run:
    if (done := run_once(command, cwd)).status != status:
        sys.exit(f"{command} exited with {done.status}:\n{done.errors}")
    return done
