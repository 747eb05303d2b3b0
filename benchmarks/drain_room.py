"""Where CP-SAT finds room, how often `drain` does: python benchmarks/drain_room.py

Two arguments may give the number of cases and the first seed.
Exits with 1 if the share is under 98%.
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.exact_drains import drained, has_room, write_case

GOAL = 0.98


def outcome(seed):
    with tempfile.TemporaryDirectory() as name:
        case = write_case(seed, Path(name))
        start = time.process_time()
        chosen = drained(Path(name))
        seconds = time.process_time() - start
    if chosen is None:
        return "missed", seconds
    if has_room(case, chosen):
        return "found", seconds
    return "found by cuts finer than the model's", seconds


def main(cases="300", first="0"):
    counts, times = Counter(), []
    for seed in range(int(first), int(first) + int(cases)):
        result, seconds = outcome(seed)
        counts[result] += 1
        times.append(seconds)
        if result != "found":
            print(f"seed {seed}: {result}", flush=True)
    share = 1 - counts["missed"] / counts.total()
    print(f"{dict(counts)}: {share:.1%}")
    print(f"CPU seconds: median {sorted(times)[len(times) // 2]:.2f}, longest {max(times):.2f}")
    sys.exit(share < GOAL)


if __name__ == "__main__":
    main(*sys.argv[1:])
