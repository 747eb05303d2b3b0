"""The third check: does the guest get its share of what the host gets from the same CPUs?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import comb
from statistics import median

from vmplace.bench.machine import Machine, Seat, read_machine
from vmplace.bench.runner import Runner
from vmplace.bench.stream import KERNEL_BYTES, Stores, Timings, room_kib, run_stream, size_arrays
from vmplace.model.placement import Placement
from vmplace.validate.fenced import VcpuCgroups, can_join, out_of_reach, vcpu_cgroups
from vmplace.validate.results import Check, Measurement, Side, spread

_CONFIDENCE = 0.9  # that the interval of `_median_interval` holds the true median
_WIDEST_INTERVAL = 0.1  # of shares; a wider one that has the threshold in it decides nothing
_HIGHEST_SHARE = 1.25  # huge pages can put a guest a little ahead of its host, but not this far


@dataclass(frozen=True)
class Method:
    """How bandwidth is measured and judged."""

    threshold: float = 0.9
    repeats: int = 5
    stores: Stores = "non-temporal"
    array_kib: int | None = None  # None: by STREAM's rule


@dataclass(frozen=True)
class Load:
    """STREAM, ready to run in one place."""

    runner: Runner
    seats: Sequence[Seat]
    array_kib: int
    stores: Stores

    def run(self, seconds: float = 0) -> Timings:
        """Run the usual passes, and more until that time is up."""
        return run_stream(self.runner, self.seats, self.array_kib, self.stores, seconds=seconds)


def host_seats(placement: Placement, host: Machine) -> list[Seat]:
    """A thread for each vCPU, on that vCPU's CPUs, with its memory where that vCPU's cell is."""
    anywhere = frozenset(cpu.id for cpu in host.usable)
    online = frozenset(cpu.id for cpu in host.cpus)
    cells = {vcpu: cell for cell in placement.cells for vcpu in cell.vcpus}
    return [
        host.seat(
            placement.pins[vcpu] & online or anywhere,
            cells[vcpu].nodes,
            cells[vcpu].mode == "interleave",
        )
        for vcpu in placement.plugged
    ]


def guest_load(runner: Runner, guest: Machine, array_kib: int, stores: Stores) -> Load:
    """A thread on each of the guest's CPUs, with arrays of this size if they fit."""
    seats = [guest.seat([cpu.id]) for cpu in guest.usable]
    return Load(runner, seats, max(1, min(array_kib, room_kib(guest, seats))), stores)


def baseline_seats(placement: Placement, host: Machine, pid: int | None) -> tuple[list[Seat], int]:
    """The baseline's seats, and the largest array that it has room for.

    If CPUs are kept for the guest, each seat is in its vCPU's cgroup. The arrays then count
    against the guest's memory limit, so they take at most half of what that limit leaves.
    """
    seats = host_seats(placement, host)
    room = room_kib(host, seats)
    if not any(seat.cpus & host.barred for seat in seats):
        return seats, room
    cgroups = vcpu_cgroups(pid) if pid and can_join() else VcpuCgroups()
    if not cgroups.folders.keys() >= set(placement.plugged):
        raise out_of_reach(placement.cpus & host.barred)
    seats = [
        replace(seat, cgroup=cgroups.folders[vcpu])
        for vcpu, seat in zip(placement.plugged, seats, strict=True)
    ]
    return seats, room if cgroups.room_kib is None else min(room, cgroups.room_kib // 2 // 3)


def measure(
    placement: Placement,
    inside: Runner,
    guest: Machine,
    outside: Runner,
    method: Method,
    pid: int | None = None,
) -> Measurement:
    """Run in the guest and on the host by turns, so that other load weighs on both alike.

    `pid` is the guest's QEMU process.
    """
    host = read_machine(outside)  # again, as the guest has taken some memory
    seats, room = baseline_seats(placement, host, pid)
    load = guest_load(inside, guest, room, method.stores)
    arrays = size_arrays(host, seats, load.array_kib, method.array_kib)
    loads = (
        Load(inside, load.seats, arrays.kib, method.stores),
        Load(outside, seats, arrays.kib, method.stores),
    )
    pairs = [[load.run() for load in loads] for _ in range(method.repeats)]
    shares = [a.rates()["triad"] / b.rates()["triad"] for a, b in pairs]
    timing = (warning for pair in pairs for run in pair for warning in run.warnings)
    return Measurement(
        threads=len(load.seats),
        array_kib=arrays.kib,
        guest=side([a for a, _ in pairs]),
        host=side([b for _, b in pairs]),
        share=spread(shares),
        warnings=(*arrays.warnings, *dict.fromkeys(timing)),
        shares=tuple(round(share, 4) for share in shares),
    )


def side(runs: Sequence[Timings]) -> Side:
    """Repeats, summed up."""
    rates = [run.rates() for run in runs]
    return Side(
        kernels=runs[0].kernels,
        checked=not any(run.wrong for run in runs),
        mb_per_s={kernel: spread([rate[kernel] for rate in rates]) for kernel in KERNEL_BYTES},
        mean_triad=round(median(run.mean_rates()["triad"] for run in runs), 1),
    )


def check_bandwidth(
    found: Measurement, threshold: float, *, emulated: bool, host_emulated: bool = False
) -> Check:
    """Wrong results fail anywhere. Speed is judged only on real CPUs, and from steady figures."""
    sides = {"in the guest": found.guest, "on the host": found.host}
    if wrong := [f"STREAM's result check failed {at}" for at, s in sides.items() if not s.checked]:
        return Check("fail", tuple(wrong))
    if host_emulated:
        why = "results are right; the host itself is emulated, so speed means nothing"
        return Check("not judged", (why,))
    if emulated:
        return Check("not judged", ("results are right; speed under emulation means nothing",))
    share = found.share
    text = (
        f"Triad is {share.median:.1%} of the host's ({share.low:.1%} to {share.high:.1%}); "
        f"{100 * threshold:g}% is needed"
    )
    if noise := _noise(found, threshold):
        return Check("not judged", (f"the figures are too noisy to judge: {noise}", text))
    return Check("pass" if share.median >= threshold else "fail", (text,))


def _noise(found: Measurement, threshold: float) -> str | None:
    """Why the shares allow no verdict, with what to do about it. None if they allow one."""
    if found.share.median > _HIGHEST_SHARE:
        return "the guest far outran its host, so something slowed the baseline; stop other load"
    low, high = _median_interval(found.shares)
    if low < threshold <= high and high - low > _WIDEST_INTERVAL:
        return "the repeats disagree on the verdict; stop other load, or raise --repeats"
    return None


def _median_interval(values: Sequence[float]) -> tuple[float, float]:
    """Where the true median lies, by the sign test, which assumes nothing about the noise.

    For up to 7 values it is their whole range. With 8 the lowest and the highest are left out, and
    with 11 two at each end, so more repeats outweigh a few disturbed ones.
    """
    ordered, count = sorted(values), len(values)
    dropped, misses = 0, 1  # misses: the ways in which at most `dropped` values are below it
    while 2 * (misses := misses + comb(count, dropped + 1)) / 2**count <= 1 - _CONFIDENCE:
        dropped += 1
    return ordered[dropped], ordered[-1 - dropped]
