"""Memory that is bound to a set of nodes counts for the planner as it does for the audit."""

import random
from dataclasses import replace
from itertools import combinations

import pytest

from tests.audit.domains import with_pools
from tests.support.hosts import make_host
from tests.support.planning import plan_on, vm
from tests.support.said import Code
from vmplace.errors import DoesNotFitError
from vmplace.host.model import Pages
from vmplace.model.placement import Cell, Placement
from vmplace.model.request import Reserve
from vmplace.units import GIB

HOST = make_host(1, 4)  # four nodes of 32 GiB
NOTHING_KEPT = Reserve(memory_kib=0, per_vm_kib=0)


def bound(name, gib, nodes, page_kib=None):
    cell = Cell(frozenset([0]), gib * GIB, frozenset(nodes), page_kib=page_kib)
    return Placement(name, (frozenset(),), (cell,))


def fits(taken, *vms, host=HOST):
    try:
        return plan_on(host, *vms, taken=taken, reserve=NOTHING_KEPT)
    except DoesNotFitError:
        return None


def on(node, gib, **fields):
    return vm(f"new{node}", 2, gib, nodes=frozenset([node]), **{"page_kib": 0} | fields)


@pytest.mark.parametrize("page_kib", [None, GIB])
@pytest.mark.parametrize("cpus", ["dedicated", "shared"])
def test_what_one_node_cannot_hold_counts_on_the_other(cpus, page_kib):
    taken = [bound("wide", 36, [0, 1], page_kib), bound("narrow", 26, [0])]
    assert fits(taken, on(1, 2, cpus=cpus))
    assert not fits(taken, on(1, 3, cpus=cpus))


@pytest.mark.parametrize("cpus", ["dedicated", "shared"])
def test_memory_on_two_nodes_makes_way_on_either_but_not_on_both(cpus):
    taken = [bound("wide", 36, [0, 1])]
    plan = fits(taken, on(0, 28, cpus=cpus))
    assert [budget.taken_kib // GIB for budget in plan.budgets] == [4, 32, 0, 0]
    assert fits(taken, on(1, 28, cpus=cpus))
    assert not fits(taken, on(0, 15, cpus=cpus), on(1, 14, cpus=cpus))


def test_huge_pages_on_two_nodes_are_counted_in_the_pools_that_have_them():
    host = with_pools([4, 20], free=[0, 0], host=HOST)
    plan = fits([bound("wide", 24, [0, 1], GIB)], on(2, 1), host=host)
    assert plan.pages == (Pages(0, GIB, 4), Pages(1, GIB, 20))
    assert Code("pages-in-use") not in plan.notices


def test_preferred_memory_is_not_confined():
    cell = replace(bound("wide", 36, [0, 1]).cells[0], mode="preferred")
    plan = fits([Placement("wide", (frozenset(),), (cell,))], on(2, 1))
    assert [budget.taken_kib // GIB for budget in plan.budgets] == [18, 18, 0, 0]


def hall_holds(claims):
    sets = (set(nodes) for size in range(1, 5) for nodes in combinations(range(4), size))
    return all(sum(gib for gib, on in claims if set(on) <= s) <= 32 * len(s) for s in sets)


@pytest.mark.parametrize("seed", range(40))
def test_vms_fit_exactly_when_no_set_of_nodes_is_short(seed):
    rng, claims = random.Random(seed), []
    for _ in range(5):
        claim = rng.randint(8, 40), rng.sample(range(4), rng.randint(1, 3))
        claims += [claim] if hall_holds([*claims, claim]) else []
    new = [(rng.randint(1, 20), [node]) for node in rng.sample(range(4), 2)]
    taken = [bound(f"old{i}", *claim) for i, claim in enumerate(claims)]
    cpus = rng.choice(["dedicated", "shared"])
    plan = fits(taken, *(on(nodes[0], gib, cpus=cpus) for gib, nodes in new))
    assert bool(plan) == hall_holds(claims + new)
