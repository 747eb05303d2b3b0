"""One run of the STREAM variant: the size of its arrays, and the rates from its timings."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Literal

from vmplace.bench.machine import Machine, Seat
from vmplace.bench.runner import REBUILD_HINT, Runner, ask
from vmplace.errors import MeasuringError
from vmplace.idset import EMPTY
from vmplace.units import MIB, format_size

Stores = Literal["non-temporal", "plain"]

LABEL = "a variant of STREAM; these are not official STREAM benchmark results"
KERNEL_BYTES = {"copy": 16, "scale": 16, "add": 24, "triad": 24}  # counted for each element
PASSES = 10

_ELEMENTS_PER_KIB = 128
_LEAST_KIB = 8 * MIB  # STREAM asks for a million elements
_GUESSED_CACHE_KIB = 4 * MIB  # for each thread, where firmware gives no sizes
_LEAST_TICKS = 20
_LONGEST_SECONDS = 86400


@dataclass(frozen=True)
class Arrays:
    """The size of each of the three arrays, and how it falls short of STREAM's rule."""

    kib: int
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Timings:
    """The harness's `stream` answer. Times are in seconds since the harness started."""

    kernels: str  # the instruction set and the kind of store
    threads: int
    elements: int
    page_kib: int
    wrong: str  # the arrays, of a, b and c, that failed the result check
    tick: float
    elapsed: float
    passes: tuple[tuple[float, ...], ...]  # the start of each kernel, then the end of the last

    def rates(self, pick: Callable[[Sequence[float]], float] = min) -> dict[str, float]:
        """MB/s of each kernel. As in STREAM, the first pass is dropped and the best one counts."""
        return {
            kernel: _rate(size * self.elements, max(pick(times), self.tick))
            for (kernel, size), times in zip(KERNEL_BYTES.items(), self._times(), strict=True)
        }

    def mean_rates(self) -> dict[str, float]:
        """MB/s of each kernel, sustained over the passes after the first."""
        return self.rates(fmean)

    @property
    def warnings(self) -> tuple[str, ...]:
        """How the timing falls short of STREAM's rule."""
        coarse = min(map(min, self._times())) < _LEAST_TICKS * self.tick
        return (f"a kernel took under {_LEAST_TICKS} clock ticks",) if coarse else ()

    def _times(self) -> list[tuple[float, ...]]:
        rows = ([end - start for start, end in pairwise(row)] for row in self.passes[1:])
        return list(zip(*rows, strict=True))


def _rate(size: int, seconds: float) -> float:
    """MB/s to one decimal, and never 0. The harness prints times to 1e-7 s."""
    return max(0.1, round(size / 1e6 / max(seconds, 1e-7), 1))


def room_kib(machine: Machine, seats: Sequence[Seat]) -> int:
    """The largest array for which all three take at most half of what is free on any node."""
    threads = Counter(machine.nodes_for(seat) for seat in seats)
    each = min(machine.available_on(nodes) / count for nodes, count in threads.items())
    return int(min(each * len(seats), machine.available_kib) / 2 / 3)


def size_arrays(
    machine: Machine, seats: Sequence[Seat], room: int, wanted_kib: int | None = None
) -> Arrays:
    """Four times the last-level caches in use, or the size asked for, as far as there is room."""
    warnings = []
    caches = machine.last_caches_kib(EMPTY.union(*(seat.cpus for seat in seats)))
    if not caches:
        caches = _GUESSED_CACHE_KIB * len(seats)
        warnings.append(f"cache sizes are unknown; {format_size(caches)} is assumed")
    rule = max(4 * caches, _LEAST_KIB)
    wanted = wanted_kib or rule
    kib = max(1, min(wanted, room))
    if kib < wanted:
        warnings.append(f"free memory allows arrays of only {format_size(kib)}")
    if kib < rule:
        warnings.append(
            f"STREAM's size rule is not met: arrays are {format_size(kib)} and should be "
            f"{format_size(rule)}, so caches inflate the rates"
        )
    return Arrays(kib, tuple(warnings))


def run_stream(
    runner: Runner,
    seats: Sequence[Seat],
    array_kib: int,
    stores: Stores = "non-temporal",
    passes: int = PASSES,
    seconds: float = 0,
) -> Timings:
    """Run for at least that many passes and seconds, with one thread on each seat."""
    elements = array_kib * _ELEMENTS_PER_KIB
    timings = ask(runner, Timings, "stream", elements, passes, int(1000 * seconds), stores, *seats)
    if not _is_sound(timings, elements, passes):
        raise MeasuringError(
            f"the harness on {runner.name} did not run what was asked",
            REBUILD_HINT,
        )
    return timings


def _is_sound(timings: Timings, elements: int, passes: int) -> bool:
    stamps = [0, *(stamp for row in timings.passes for stamp in row), _LONGEST_SECONDS]
    return (
        len(timings.passes) >= passes
        and all(len(row) == len(KERNEL_BYTES) + 1 for row in timings.passes)
        and all(a <= b for a, b in pairwise(stamps))
        and elements <= timings.elements < 2**63
        and 0 <= timings.tick <= 1
        and timings.kernels.isprintable()
    )
