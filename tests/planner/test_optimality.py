"""The planner against an exact solver, and against placements that are known to exist."""

import math

import pytest

from tests.support.exact import cost_of, mixed_case, open_case, optimum, small_case
from tests.support.planning import plan_for
from tests.support.planted import HUGE, SHAPES, planted_case, spec_of, spread
from vmplace.errors import DoesNotFitError


@pytest.mark.parametrize(
    ("make_case", "count"),
    [
        (small_case, 50),
        (open_case, 25),
        (mixed_case, 30),
        pytest.param(small_case, 500, marks=pytest.mark.slow),
        pytest.param(open_case, 200, marks=pytest.mark.slow),
        pytest.param(mixed_case, 500, marks=pytest.mark.slow),
    ],
)
def test_small_cases_against_an_exact_solver(make_case, count):
    placed, missed, proven, seed = 0, [], 0, 0
    while placed < count:
        case, seed = make_case(seed), seed + 1
        best = optimum(case)
        if best is None:
            with pytest.raises(DoesNotFitError):
                plan_for(case.host, case.spec, case.taken)
            continue
        plan = plan_for(case.host, case.spec, case.taken)
        cost = cost_of(case, plan, best[1])
        placed += 1
        proven += plan.proven
        assert cost >= best[0], f"seed {seed - 1} breaks a rule"
        if cost > best[0]:
            assert not plan.proven, f"seed {seed - 1} is not the best"
            missed.append(seed - 1)
    print(f"{seed} cases, {placed} placed, {proven} proven best, not optimal: {missed}")
    # With devices and the host's cores open too, the search more often runs out of effort.
    slack = 2 if make_case is open_case else 1
    assert len(missed) <= math.ceil(0.01 * slack * placed)
    unproven = 0.1 if make_case is small_case else 0.2
    assert proven >= math.floor((1 - unproven) * placed)


def as_good_as_the_witness(shape, seed):
    host, vms = planted_case(shape, seed)
    plan = plan_for(host, spec_of(vms))
    got = spread(host, [vm.placement.cpus for vm in plan.vms])
    known = spread(host, [vm.cpus for vm in vms])
    bound = plan.bound.sockets, plan.bound.nodes, plan.bound.l3_groups
    assert got == (plan.score.sockets, plan.score.nodes, plan.score.l3_groups)
    assert bound <= min(got, known)
    assert got <= known or not plan.proven
    return got <= known


def test_full_hosts_against_known_placements():
    results = [as_good_as_the_witness(s, seed) for s in SHAPES.values() for seed in range(30)]
    assert sum(results) >= 0.98 * len(results)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_full_host_with_2048_cpus(seed):
    assert as_good_as_the_witness(HUGE, seed)
