"""Lists that fit only if they are packed tightly."""

import random
from itertools import product

import pytest

from tests.support.hosts import make_host
from tests.support.planning import nodes_of, plan_for, plan_on, state_of, vm
from tests.support.tight import KINDS, overdrawn, tight_case
from vmplace.errors import DoesNotFitError, UnprovenError
from vmplace.model.constraints import Group
from vmplace.planner.packing.items import Item, holds, total
from vmplace.planner.packing.whole import pack_whole
from vmplace.planner.plan import would_place

HOST = make_host()  # 8 nodes, each with 7 cores and 28.8 GiB for VMs
SIZES = (9, 9, 9, 8, 19, 11, 16, 4, 23, 7, 20, 18, 9, 13, 14, 5, 22)


@pytest.mark.parametrize("kind", KINDS)
def test_lists_that_are_cut_from_the_nodes_memory_are_placed(kind):
    for seed in range(4):
        host, spec = tight_case(kind, seed)
        plan = plan_for(host, spec)
        assert len(plan.vms) == len(spec.vms)
        assert not overdrawn(plan)
    assert all(would_place(state_of(h), s) for h, s in (tight_case(kind, n) for n in range(4, 24)))


@pytest.mark.parametrize("cpus", ["shared", "dedicated"])
def test_vms_that_may_span_nodes_are_packed_so_that_none_has_to(cpus):
    plan = plan_on(HOST, *(vm(f"v{i}", 4, gib, cpus=cpus) for i, gib in enumerate(SIZES)))
    assert {len(nodes) for nodes in nodes_of(plan).values()} == {1}


def test_a_packing_keeps_vms_apart_and_pools_within_their_limit():
    vms = [
        vm(f"v{i}", 8 if i < 4 else 4, gib, cpus="shared", max_nodes=1)
        for i, gib in enumerate(SIZES)
    ]
    rule = Group("apart", "node", ("v0", "v1", "v12"))
    plan = plan_on(HOST, *vms, groups=(rule,), vcpus_per_cpu=1.2)
    nodes = nodes_of(plan)
    assert len({nodes[name] for name in rule.vms}) == 3
    for node in HOST.node:
        assert sum(v.vcpus for v in vms if nodes[v.name] == {node}) <= 1.2 * 14


def test_vms_span_nodes_to_join_spare_cores_with_spare_memory():
    """Node 0 has one core and its memory left, and node 1 six cores and 2.5 GiB."""
    host = make_host(1, 2)
    first = plan_on(
        host, vm("a", 12, 1, nodes=frozenset([0])), vm("b", 2, 26, nodes=frozenset([1]))
    )
    taken = [planned.placement for planned in first.vms]
    assert nodes_of(plan_on(host, vm("c", 14, 29), taken=taken)) == {"c": {0, 1}}


def test_a_list_of_shared_vms_that_cannot_be_packed_is_refused_as_proven():
    vms = [vm(f"v{i}", 2, 15 + i % 3, cpus="shared", max_nodes=1) for i in range(9)]
    with pytest.raises(DoesNotFitError) as caught:
        plan_on(HOST, *vms)
    assert not isinstance(caught.value, UnprovenError)


def test_the_packing_agrees_with_trying_every_way():
    outcomes = set()
    for seed in range(150):
        rng = random.Random(seed)
        rooms = tuple(rng.choice([(10, 5), (10, 5), (12, 3)]) for _ in range(3))
        allowed = [(0, 1, 2)] * 5 + [(0, 1), (2,)]
        items = tuple(
            Item((rng.randint(2, 7), rng.randint(1, 3)), rng.choice(allowed)) for _ in range(6)
        )

        def works(nodes, rooms=rooms, items=items):
            on = ([i.need for i, at in zip(items, nodes, strict=True) if at == n] for n in range(3))
            return all(holds(room, total(needs)) for room, needs in zip(rooms, on, strict=True))

        found = pack_whole(rooms, items, 10_000)
        exists = any(map(works, product(*(item.nodes for item in items))))
        assert (found.nodes is not None, found.proven) == (exists, not exists)
        if found.nodes:
            assert works(found.nodes)
            assert all(node in item.nodes for node, item in zip(found.nodes, items, strict=True))
        outcomes.add(exists)
    assert outcomes == {True, False}
