"""STREAM in several guests at the same moment.

Guests share no clock and start late by different amounts. So each runs for some seconds and
reports when every pass began and ended, and only those passes count that certainly fell
within the time when all were running.
"""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from vmplace.bench.stream import Timings
from vmplace.errors import MeasuringError
from vmplace.validate.bandwidth import Load
from vmplace.validate.results import Together, spread

_SECONDS = (2, 6, 20, 60)  # each is tried if the one before was too short
_LEAST_PASSES = 3


@dataclass(frozen=True)
class Timed:
    """A run, and the earliest and the latest that it can have started, by the host's clock."""

    timings: Timings
    earliest: float
    latest: float


def overlapping(runs: Sequence[Timed]) -> list[Timings] | None:
    """Each run with only the passes during which all ran. None if one has too few of those."""
    start = max(run.latest + run.timings.passes[0][0] for run in runs)
    end = min(run.earliest + run.timings.passes[-1][-1] for run in runs)
    kept = []
    for run in runs:
        first, *rest = run.timings.passes  # rates leave the first out
        inside = [p for p in rest if run.earliest + p[0] >= start and run.latest + p[-1] <= end]
        if len(inside) < _LEAST_PASSES:
            return None
        kept.append(replace(run.timings, passes=(first, *inside)))
    return kept


def run_together(
    loads: Mapping[str, Load], alone: Mapping[str, float], repeats: int
) -> tuple[Together, ...]:
    """Each VM's sustained Triad while all of them run, beside its rate alone."""
    rounds: list[list[Timings]] = []
    for seconds in _SECONDS:
        while found := overlapping(_at_once(list(loads.values()), seconds)):
            rounds.append(found)
            if len(rounds) == repeats:
                return tuple(
                    Together(
                        name,
                        alone[name],
                        spread([run.mean_rates()["triad"] for run in runs]),
                        checked=not any(run.wrong for run in runs),
                    )
                    for name, runs in zip(loads, zip(*rounds, strict=True), strict=True)
                )
    raise MeasuringError(
        f"the guests' runs of {_SECONDS[-1]} s did not overlap for {_LEAST_PASSES} passes",
        "try fewer VMs, or another --array-size",
    )


def _at_once(loads: Sequence[Load], seconds: float) -> list[Timed]:
    def timed(load: Load) -> Timed:
        sent = time.monotonic()
        timings = load.run(seconds)
        return Timed(timings, sent, max(sent, time.monotonic() - timings.elapsed))

    pool = ThreadPoolExecutor(len(loads))
    try:
        return list(pool.map(timed, loads))
    finally:
        pool.shutdown(wait=False)  # after an error or Ctrl-C, the threads end with their guests
