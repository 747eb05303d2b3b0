"""Gaps in the clock of a thread that spins, and a light load to measure them beside."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from vmplace.bench.machine import Seat
from vmplace.bench.runner import REBUILD_HINT, LocalRunner, Runner, ask, last_lines
from vmplace.errors import MeasuringError


@dataclass(frozen=True)
class Gap:
    """One step of the clock that took a microsecond or more."""

    at: float  # its start, in seconds of CLOCK_MONOTONIC
    us: float


@dataclass(frozen=True)
class Spin:
    """What one thread saw, in microseconds.

    The part of a gap in which the same machine's scheduler ran other tasks counts only in
    `preempted_us`. So in a guest, the other figures leave out the guest's own tasks.
    """

    loops: int  # readings of the clock
    spun_us: float
    lost_us: float  # the sum of the gaps
    longest_us: float
    preempted_us: float
    counts: Mapping[int, int]  # gaps, by the lower bound of their bucket
    gaps: tuple[Gap, ...]  # the first few at their full length, if they were asked for


@dataclass(frozen=True)
class _Answer:
    threads: tuple[Spin, ...]


def run_spin(
    runner: Runner, seats: Sequence[Seat], seconds: float, listed: int = 0
) -> tuple[Spin, ...]:
    """Spin on each seat for this long. Each thread also lists its first `listed` gaps."""
    spins = ask(runner, _Answer, "noise", max(1, round(1000 * seconds)), listed, *seats).threads
    if len(spins) != len(seats) or not all(map(_is_sound, spins)):
        raise MeasuringError(
            f"the harness on {runner.name} did not run what was asked", REBUILD_HINT
        )
    return spins


def _is_sound(spin: Spin) -> bool:
    figures = (spin.spun_us, spin.lost_us, spin.longest_us, spin.preempted_us)
    possible = all(0 <= n < 2**63 for n in (*figures, *spin.counts.values()))
    return possible and spin.spun_us > 0


@contextmanager
def light_load(runner: LocalRunner, seats: Sequence[Seat], most_seconds: float) -> Iterator[None]:
    """Keep a thread on each seat a quarter busy, at the lowest priority, during the block.

    The load also ends by itself after `most_seconds`, and as soon as this process dies.
    """
    command = [str(runner.harness), "load", str(round(1000 * most_seconds)), *map(str, seats)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as load:
        yield
        _, said = load.communicate()
    if load.returncode:
        raise MeasuringError(
            f"the load on {runner.name} failed with status {load.returncode}{last_lines(said)}",
            "run the command again; if a guest started meanwhile, its CPUs were taken away",
        )
