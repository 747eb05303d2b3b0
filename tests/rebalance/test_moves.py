import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import rebalance as simulation
from tests.support.hosts import make_host
from vmplace.capacity.pools import CpuPool
from vmplace.rebalance.loads import GuestLoad, LoadProblem, PoolLoads, nodes_of
from vmplace.rebalance.moves import DEFAULT_TARGET, HEADROOM, rebalance
from vmplace.units import GIB

HOST = make_host(sockets=2, nodes=2, l3=1, cores=5, alternate=True)  # 0 and 2 share a socket
EVERYWHERE = (0, 1, 2, 3)


def pools_on(nodes):
    return frozenset(map(CpuPool, nodes))


def tenant(name, load, *nodes, vcpus=8, gib=1, **fields):
    holds = dict.fromkeys(nodes, gib * GIB // len(nodes))
    fields = {"holds_kib": holds} | fields
    return GuestLoad(name, vcpus, load, gib * GIB, pools_on(nodes), **fields)


def scene(*tenants, nodes=EVERYWHERE, free_gib=(32, 32, 32, 32)):
    """Pools of 10 CPUs."""
    free = {node: gib * GIB for node, gib in enumerate(free_gib)}
    return LoadProblem(HOST, {CpuPool(node): HOST.node_cpus(node) for node in nodes}, free, tenants)


def moves(*tenants, **fields):
    return {name: nodes_of(to) for name, to in rebalance(scene(*tenants, **fields)).moves.items()}


def test_a_pile_is_spread_and_one_guest_stays():
    outcome = rebalance(scene(*(tenant(name, 6, 0) for name in "abcd")))
    assert len(outcome.moves) == 3
    assert (outcome.before[CpuPool(0)], set(outcome.after.values())) == (2.4, {0.6})


def test_uneven_pools_under_the_target_are_left():
    assert moves(tenant("a", 4, 0), tenant("b", 4.5, 0)) == {}


def test_of_the_guests_that_would_do_the_one_with_least_memory_goes():
    guests = tenant("big", 5, 0, gib=16), tenant("small", 4, 0, gib=2), tenant("idle", 0.01, 0)
    assert list(moves(*guests)) == ["small"]


def test_two_guests_swap_when_no_single_move_helps():
    guests = tenant("a", 5, 0), tenant("b", 4, 0), tenant("c", 4, 1), tenant("d", 3, 1)
    assert rebalance(scene(*guests, nodes=(0, 1))).after == {CpuPool(0): 0.8, CpuPool(1): 0.8}


def test_a_guest_that_fills_a_node_alone_is_not_passed_round():
    assert moves(tenant("a", 10, 0, vcpus=10)) == {}


def test_an_overloaded_host_is_evened_out_but_not_for_little():
    def pile(first, second):
        return [tenant(f"{n}-{i}", 1, n) for n, k in ((0, first), (1, second)) for i in range(k)]

    assert len(moves(*pile(20, 10), nodes=(0, 1))) == 4
    assert moves(*pile(16, 14), nodes=(0, 1)) == {}


def test_no_guest_goes_where_its_memory_does_not_fit():
    guests = [tenant(name, 6, 0, gib=8) for name in "abc"]
    assert list(moves(*guests, free_gib=(0, 7, 8, 7)).values()) == [{2}]


def test_a_roaming_guest_is_confined_beside_its_memory():
    roaming = tenant("a", 2, *EVERYWHERE, holds_kib={0: 1, 3: GIB}, placed=False)
    assert moves(roaming) == {"a": {3}}
    assert moves(roaming, tenant("b", 8, 3)) == {"a": {0}}


def test_a_guest_too_wide_or_too_large_for_a_node_stays_in_a_socket():
    sockets = ({0, 2}, {1, 3})
    assert moves(tenant("a", 2, *EVERYWHERE, vcpus=12, placed=False))["a"] in sockets
    assert moves(tenant("a", 2, *EVERYWHERE, gib=60, placed=False))["a"] in sockets
    large = tenant("a", 2, *EVERYWHERE, gib=60, holds_kib={}, placed=False)
    assert rebalance(scene(large, free_gib=(9, 9, 9, 9))).stuck == ("a",)


def test_a_guest_on_more_nodes_than_it_needs_is_gathered_if_one_can_take_it():
    assert moves(tenant("a", 7, 0, 2)) == {"a": {0}}
    assert moves(tenant("a", 9, 0, 2, vcpus=10)) == {}


def test_guests_that_cannot_move_make_others_go():
    bound = tenant("bound", 4, 0, home=pools_on([0]))
    assert list(moves(bound, tenant("fixed", 4, 0, fixed=True), tenant("z", 1, 0))) == ["z"]


loads = st.integers(1, 70).map(lambda tenths: tenths / 10)


@settings(max_examples=150)
@given(st.lists(st.tuples(loads, st.integers(0, 2)), min_size=2, max_size=6))
def test_it_needs_as_few_moves_as_trying_everything(guests):
    def acceptable(places):
        use = [sum(g[0] for g, p in zip(guests, places, strict=True) if p == n) for n in range(3)]
        filled = {p for g, p in zip(guests, places, strict=True) if p != g[1]}
        limits = [10 * (DEFAULT_TARGET - HEADROOM * (node in filled)) for node in range(3)]
        return all(load <= limit + 1e-9 for load, limit in zip(use, limits, strict=True))

    counts = [
        sum(place != guest[1] for guest, place in zip(guests, places, strict=True))
        for places in itertools.product(range(3), repeat=len(guests))
        if acceptable(places)
    ]
    outcome = rebalance(scene(*(tenant(str(i), *g) for i, g in enumerate(guests)), nodes=(0, 1, 2)))
    if counts:
        assert max(outcome.after.values()) <= DEFAULT_TARGET
        assert len(outcome.moves) <= min(counts)


tenants = st.builds(
    lambda load, nodes, vcpus, gib, placed: tenant(
        "", load, *nodes, vcpus=vcpus, gib=gib, placed=placed
    ),
    loads,
    st.sampled_from([(0,), (0,), (1,), (2,), (3,), (0, 2), EVERYWHERE]),
    st.sampled_from([8, 8, 12]),
    st.integers(1, 8),
    st.booleans(),
)


@given(st.lists(tenants, max_size=12))
def test_a_second_run_moves_nothing_whatever_the_order(guests):
    guests = [replace(guest, name=f"vm{i}") for i, guest in enumerate(guests)]
    roomy = {"free_gib": (200,) * 4}
    first = moves(*guests, **roomy)
    assert moves(*reversed(guests), **roomy) == first
    after = [
        replace(simulation.put(g, pools_on(first.get(g.name, ())) or g.pools), placed=True)
        for g in guests
    ]
    assert moves(*after, **roomy) == {}


@given(st.lists(tenants, max_size=12), st.tuples(*[st.integers(0, 9)] * 4))
def test_no_node_is_given_more_memory_than_it_has_free(guests, free_gib):
    guests = [replace(guest, name=f"vm{i}") for i, guest in enumerate(guests)]
    found = moves(*guests, free_gib=free_gib)
    for node in EVERYWHERE:
        arriving = [g for g in guests if node in found.get(g.name, ())]
        extra = [g.memory_kib / len(found[g.name]) - g.holds_kib.get(node, 0) for g in arriving]
        assert sum(max(0, kib) for kib in extra) <= free_gib[node] * GIB + len(guests)


def test_a_load_that_wavers_round_the_target_moves_one_guest_once():
    guests, count = (
        [tenant("a", 4, 0), tenant("b", 1, 0), tenant("c", 3.5, 0), tenant("d", 6.7, 1)],
        0,
    )
    for factor in (1.03, 0.97) * 5:
        found = moves(*(replace(g, load=g.load * factor) for g in guests), nodes=(0, 1))
        guests = [
            simulation.put(guest, pools_on(found.get(guest.name, ())) or guest.pools)
            for guest in guests
        ]
        count += len(found)
    assert count == 1


def test_a_wide_guest_loads_unequal_pools_equally():
    pools = {CpuPool(0): frozenset({0, 1}), CpuPool(2): HOST.node_cpus(2)}
    board = PoolLoads(replace(scene(tenant("a", 6, 0, 2)), pools=pools))
    assert (board.use(CpuPool(0)), board.use(CpuPool(2))) == (0.5, 0.5)


@pytest.mark.parametrize("scenario", [(0.65, 0.0), (0.65, 0.05)])
def test_in_the_simulation_it_beats_staying_put_with_few_moves(scenario):
    stay, ours, repack = (
        simulation.simulate(strategy, scenario, seed=0, rounds=24)
        for strategy in simulation.STRATEGIES.values()
    )
    assert ours["unserved"] < stay["unserved"] / 2
    assert ours["peak"] < stay["peak"]
    assert 0 < ours["moves"] < repack["moves"] / 10
