"""The number of VMs moved, against an exact solver."""

from collections import Counter
from dataclasses import replace
from itertools import count

import pytest

from tests.support.exact_moves import check_legal, crowded_case, fewest
from tests.support.planning import state_of
from vmplace.model.plan import Plan
from vmplace.planner.moves.fewest import fewest_moves


def moves_made(case):
    """Overlapping domains are named in the spec. Others are not, and may move."""
    state = state_of(case.host, [vm.current for vm in case.existing])
    if case.overlapping:
        plan = fewest_moves(state, replace(case.spec, vms=case.spec.vms + case.existing))
    else:
        plan = fewest_moves(state, case.spec, may_move=case.existing)
    if not isinstance(plan, Plan):
        return None
    check_legal(case, plan)
    moved = [vm for vm in plan.vms if vm.request.current]
    moved = [vm for vm in moved if vm.placement.cpus != vm.request.current.cpus]
    assert all(vm.reasons[0].startswith("moves") for vm in moved)
    return len(moved)


@pytest.mark.parametrize("cases", [60, pytest.param(300, marks=pytest.mark.slow)])
def test_small_cases_against_an_exact_solver(cases):
    """`cases` counts those that need at least one move."""
    minima, missed, seeds = Counter(), [], count()
    while minima.total() - minima[0] < cases:
        case = crowded_case(seed := next(seeds))
        least = fewest(case, whole=True)
        least = fewest(case, whole=False) if least is None else least
        if least is None:
            continue
        made = moves_made(case)
        assert made is not None, f"seed {seed} has room"
        minima[least] += 1
        if made != least:
            missed.append((seed, made, least))
    print(f"{seed + 1} cases; with room, by fewest moves: {sorted(minima.items())}")
    print(f"missed, as (seed, moved, fewest): {missed}")
    assert len(missed) <= 0.05 * cases
