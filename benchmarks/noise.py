"""The gaps that the harness finds in the clock, against those of oslat from Debian's rt-tests.

    sudo python benchmarks/noise.py [--rounds N] [--cpu N]

The two take turns on one CPU, for a second each. Both run at real-time priority 1, so that the
machine's other work stays out of the way. Meanwhile this process, at priority 2, takes the CPU from
them for known lengths of time, ten times for each length.

oslat gives only a histogram, so it is credited with every gap from one length up to the next,
whatever caused that gap, until it has as many as were injected. The harness lists its gaps, and is
credited only with one that covers an injection's own start and end.

The exit status is 1 if the harness finds fewer gaps of some length in some round than oslat does,
or if its loop is slower.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from vmplace.bench.build import find_harness
from vmplace.report.table import table

LENGTHS_US = (20, 50, 100, 200, 400, 800)  # oslat's histogram ends at 1024
EACH = 10
PAUSE = 0.005  # between injections
SETTLED = 0.25  # seconds that the measuring thread has run before the first injection
MOST_SPIN_US = 3_000_000
SLACK = 2e-6  # for the harness's conversion of its counter to this process's clock


def run_with_injections(command, warm_up_threads):
    """Run a command, and take its CPU now and then. Gives its output and the injections."""
    # Round robin lets a program's main thread run beside its spinning one.
    with subprocess.Popen(["chrt", "--rr", "1", *command], stdout=subprocess.PIPE) as process:
        wait_until_it_measures(process, warm_up_threads)
        injections = [inject(length) for length in LENGTHS_US * EACH]
        output, _ = process.communicate()
    if process.returncode:
        sys.exit(f"{command[0]} failed")
    return output, injections


def wait_until_it_measures(process, warm_up_threads):
    """Both programs measure in a new thread. oslat first runs another, to warm the CPU up."""
    busy = set()
    while len(busy) <= warm_up_threads:
        if process.poll() is not None:
            sys.exit(f"{process.args[3]} ended before the injections began")
        time.sleep(0.02)
        for task in Path(f"/proc/{process.pid}/task").iterdir():
            with suppress(OSError):
                ran = int((task / "schedstat").read_text().split()[0]) / 1e9
                busy |= {task.name} if ran >= SETTLED and task.name != str(process.pid) else set()


def inject(length_us):
    """Hold the CPU for this long. Gives the length, the start and the end."""
    time.sleep(PAUSE)
    began = ended = time.monotonic()
    while ended - began < length_us / 1e6:
        ended = time.monotonic()
    return length_us, began, ended


def oslat(cpu):
    """The gaps that it found of each length, and its readings of the clock in a second."""
    with tempfile.TemporaryDirectory() as folder:
        options = f"-q -c {cpu} -C {cpu} -D 1 -b 1024 --json={folder}/result"
        run_with_injections(["oslat", *options.split()], warm_up_threads=1)
        thread = json.loads(Path(folder, "result").read_text())["thread"]["0"]
    counts = {int(bucket): count for bucket, count in thread["histogram"].items()}
    found = {
        low: min(EACH, sum(count for us, count in counts.items() if low <= us < high))
        for low, high in zip(LENGTHS_US, (*LENGTHS_US[1:], float("inf")), strict=True)
    }
    return found, sum(counts.values()) / thread["duration"]


def harness(cpu):
    """The measured length of each injection that it found, and its readings in a second."""
    command = [str(find_harness()), "noise", "1000", "100000", str(cpu)]
    output, injections = run_with_injections(command, warm_up_threads=0)
    (thread,) = json.loads(output)["threads"]
    found = {length: [] for length in LENGTHS_US}
    for length, began, ended in injections:
        found[length] += [
            gap["us"]
            for gap in thread["gaps"]
            if gap["at"] - SLACK <= began and ended <= gap["at"] + gap["us"] / 1e6 + SLACK
        ]
    return found, thread["loops"] / thread["spun_us"] * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--cpu", type=int, default=max(os.sched_getaffinity(0)))
    options = parser.parse_args()

    find_harness()  # compile it before this process gets a real-time priority
    # The kernel kills a real-time thread that spins for longer, so none can keep the CPU.
    resource.setrlimit(resource.RLIMIT_RTTIME, (MOST_SPIN_US, MOST_SPIN_US))
    os.sched_setaffinity(0, {options.cpu})
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(2))
    rounds = [(oslat(options.cpu), harness(options.cpu)) for _ in range(options.rounds)]

    rows, missed = [], False
    for length in LENGTHS_US:
        pairs = [(theirs[length], ours[length]) for (theirs, _), (ours, _) in rounds]
        missed |= any(len(ours) < theirs for theirs, ours in pairs)
        measured = [us for _, ours in pairs for us in ours]
        typical = f"{median(measured):.0f}" if measured else "-"
        rows.append((length, EACH * len(rounds), sum(n for n, _ in pairs), len(measured), typical))
    print(table(("us", "injected", "oslat", "harness", "its median, us"), rows, range(5)))

    ratios = [ours / theirs for (_, theirs), (_, ours) in rounds]
    theirs, ours = (1e9 / median(speed for _, speed in side) for side in zip(*rounds, strict=True))
    print(
        f"One loop takes {ours:.1f} ns, and oslat's {theirs:.1f} ns. The harness is "
        f"{median(ratios):.2f} times as fast ({min(ratios):.2f} to {max(ratios):.2f})."
    )
    sys.exit(missed or median(ratios) < 1)


if __name__ == "__main__":
    main()
