"""Lists that fill the nodes' memory: python benchmarks/packing.py [FIRST_SEED [SEEDS]]

Every twentieth list is planned in full. The others leave out the search for better places, which
takes most of the time and has no say in whether a list fits. Exits with 1 if under 99% of the
lists of some kind are placed.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.tight import KINDS, overdrawn, tight_case
from vmplace.model.plan import Plan
from vmplace.model.state import HostState
from vmplace.planner.assemble import assemble
from vmplace.planner.budget import Budget
from vmplace.planner.plan import try_plan
from vmplace.planner.stages import arrange
from vmplace.planner.task import prepare


def first_plan(state, spec):
    task = replace(prepare(state, spec), budget=Budget(to_improve=0))
    found = arrange(task)
    return None if found.left_out else assemble(task, found)


def main(first=0, seeds=500):
    results = []
    for kind in KINDS:
        missed, seconds = [], []
        for seed in range(first, first + seeds):
            host, spec = tight_case(kind, seed)
            started = time.process_time()
            plan = (try_plan if seed % 20 == 0 else first_plan)(HostState(host), spec)
            seconds.append(time.process_time() - started)
            if not isinstance(plan, Plan) or overdrawn(plan):
                missed.append(seed)
        print(
            f"{kind}: {seeds - len(missed)} of {seeds} placed, in {sum(seconds) / seeds:.2f} s on "
            f"average and {max(seconds):.2f} s at most; missed: {missed or 'none'}",
            flush=True,
        )
        results.append(len(missed) <= seeds / 100)
    return not all(results)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
