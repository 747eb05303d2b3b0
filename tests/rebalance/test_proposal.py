from dataclasses import replace

import pytest

from tests.support.hosts import make_host
from tests.support.said import Code
from vmplace.host.load import load_host
from vmplace.host.model import Device
from vmplace.idset import parse_ids
from vmplace.model.constraints import Constraints, Group, Membership
from vmplace.model.domain import Domain
from vmplace.model.placement import Cell, Placement
from vmplace.model.policy import HostPolicy
from vmplace.model.request import Reserve, SetAside
from vmplace.model.state import ExistingDomain, HostState
from vmplace.rebalance.proposal import Observed, propose
from vmplace.runtime.process import Process, Region
from vmplace.runtime.sampling import Activity
from vmplace.units import GIB

# Node 0 has CPUs 0-3 and 8-11, node 1 has 4-7 and 12-15. The host keeps 0, 8, 4 and 12.
HOST = make_host(sockets=2, nodes=1, l3=1, cores=4)
POOL = {0: parse_ids("1-3,9-11"), 1: parse_ids("5-7,13-15")}


def guest(name, load=4, cpus=POOL[0], bound="0", on=0, gib=4, waiting=0, cell=None, **fields):
    nodes = parse_ids(bound)
    memory = Cell(frozenset(range(4)), gib * GIB, nodes, **{"mode": "restrictive"} | (cell or {}))
    domain = {
        key: fields.pop(key) for key in ("hostdevs", "managed_by", "constraints") if key in fields
    }
    placement = Placement(**{"name": name, "pins": (cpus,) * 4, "cells": (memory,)} | fields)
    region = Region(0, gib * GIB, {on: gib * GIB}, 4, False, "default", frozenset(), None)
    process = Process(1, (), (region,))
    return Domain(placement, **domain), Activity(load, waiting, {}, process)


def run(*guests, stopped=(), host=HOST, policy=None, excluded=(), held=(), **fields):
    domains = [ExistingDomain(domain.name, domain, domain) for domain, _ in guests]
    domains += [ExistingDomain(domain.name, domain) for domain, _ in stopped]
    state = HostState(host, tuple(domains), policy or HostPolicy()).with_held(held)
    activity = {domain.name: activity for domain, activity in guests}
    fields = {"available_kib": {0: 20 * GIB, 1: 30 * GIB}} | fields
    return propose(Observed(state, activity, **fields), excluded=excluded)


def test_vcpus_memory_and_helper_threads_move_together():
    helpers = {"emulator": parse_ids("0,8"), "iothreads": {1: POOL[0]}}
    proposal, placements = run(guest("a", gib=8), guest("b", **helpers))
    new = placements["b"]
    assert (new.pins, new.memory_nodes) == ((POOL[1],) * 4, {1})
    assert (new.emulator, new.iothreads) == ({4, 12}, {1: POOL[1]})
    assert [(p.before, p.after) for p in proposal.pools] == [(1.333, 0.667), (0, 0.667)]
    assert proposal.notices == ()


def test_a_guest_on_hold_stays_and_another_moves_instead():
    guests = guest("a", gib=8), guest("b")
    assert [list(run(*guests, held=held)[1]) for held in ("", "b", "ab")] == [["b"], ["a"], []]


def test_waiting_for_a_cpu_counts_as_load():
    assert not run(guest("a", 2), guest("b", 2))[1]
    assert run(guest("a", 2, waiting=1), guest("b", 2, waiting=1))[1]


@pytest.mark.parametrize("running", [True, False])
def test_a_dedicated_guests_cores_are_never_used(running):
    dedicated = guest("db", bound="1", on=1, pins=(frozenset({5}),) * 4)
    shared = guest("a", 3), guest("b", 3)
    _, placements = run(*shared, dedicated) if running else run(*shared, stopped=[dedicated])
    assert [p.cpus for p in placements.values()] == [parse_ids("6-7,14-15")]
    assert "db" not in placements


def test_a_guest_that_floats_over_a_dedicated_core_is_taken_off_it():
    dedicated = guest("db", pins=tuple(frozenset({cpu}) for cpu in (1, 9, 2, 10)))
    _, placements = run(dedicated, guest("a", 1))
    assert placements["a"].cpus == POOL[1]  # what is left of node 0 is too small for 4 vCPUs


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (
            {"cell": {"mode": "strict"}},
            "cannot move, as it is bound in another mode than restrictive",
        ),
        ({"cell": {"page_kib": 2048}}, "cannot move, as it is on huge pages"),
        ({"hostdevs": ("0000:41:00.0",)}, "cannot move, as it is locked"),
        ({"bound": ""}, "NUMA balancing is off"),
        ({"cell": {"mode": "interleave"}}, "left alone, as its memory is interleaved"),
        ({"automatic": True}, "left alone, as numad places it"),
        ({"managed_by": "oVirt"}, "left alone, as oVirt manages it"),
    ],
)
def test_guests_are_not_parted_from_memory_that_cannot_move(fields, reason):
    proposal, placements = run(guest("a", **fields), guest("b", **fields))
    assert placements == {}
    assert proposal.notices[0].startswith("a, b: ")
    assert reason in proposal.notices[0]
    assert proposal.notices[1] == Code("over-target", "node 0")


@pytest.mark.parametrize(("balancing", "memory"), [(True, "follows"), (False, "stays")])
def test_an_unplaced_guest_is_confined_to_the_node_of_its_memory(balancing, memory):
    proposal, placements = run(guest("a", cpus=frozenset(), bound="", on=1), balancing=balancing)
    assert [(move.cpus, move.memory) for move in proposal.moves] == [(POOL[1], memory)]
    assert placements["a"].memory_nodes == set()
    assert not run(guest("a", cpus=POOL[1], bound="", on=1), balancing=balancing)[1]


def test_memory_left_on_another_node_is_brought_together_with_the_vcpus():
    (new,) = run(guest("a", cpus=POOL[1]))[1].values()
    assert HOST.nodes_of(new.cpus) == new.memory_nodes == {0}


def test_memory_is_not_sent_after_the_vcpus_to_a_full_node():
    apart = guest("a", cpus=POOL[1]), guest("b", cell={"mode": "strict"})
    assert run(*apart)[1]["a"].memory_nodes == {1}
    assert run(*apart, available_kib={0: 9 * GIB, 1: GIB})[1]["a"].memory_nodes == {0}


def test_a_node_needs_room_in_fact_and_on_paper():
    pile = guest("a"), guest("b")
    assert not run(*pile, available_kib={0: GIB, 1: 4 * GIB})[1]
    assert not run(*pile, stopped=[guest("c", cpus=POOL[1], bound="1", gib=26)])[1]


def test_an_excluded_guest_stays_and_its_load_counts():
    assert list(run(guest("a"), guest("b"), excluded=["a"])[1]) == ["b"]


def test_pools_are_as_planned_unless_the_hosts_share_is_given():
    planned = guest("a", 1, cpus=parse_ids("2-3,10-11"), floating=True)
    assert [p.cpus for p in run(planned)[0].pools] == [parse_ids("2-3,10-11"), POOL[1]]
    told = run(planned, policy=HostPolicy(reserve=Reserve(cpus=frozenset({0}))))[0]
    assert [p.cpus for p in told.pools] == [POOL[0], HOST.node_cpus(1)]


def test_pools_hold_no_isolated_cpu():
    proposal, _ = run(host=replace(HOST, isolated=parse_ids("7,15")))
    assert proposal.pools[1].cpus == parse_ids("5-6,13-14")


def test_pools_hold_no_cpu_that_is_set_aside_and_guests_are_taken_off_those():
    policy = HostPolicy(set_aside=(SetAside("dpdk", parse_ids("3")),))
    proposal, placements = run(guest("a", 1), policy=policy)
    assert proposal.pools[0].cpus == placements["a"].cpus == parse_ids("1-2,9-10")


def test_fast_and_slow_cores_are_two_pools_as_they_are_for_the_planner():
    host, fast, slow = load_host("core-i9-13900k"), parse_ids("0-15"), parse_ids("17-31")
    busy = [guest(name, cpus=fast, floating=True) for name in "abcd"]
    idle = guest("e", 0, cpus=slow, floating=True)
    proposal, placements = run(*busy, idle, host=host)
    assert [(p.kind, p.before, p.after) for p in proposal.pools] == [
        ("fast", 1, 0.75),
        ("slow", 0, 0.267),
    ]
    assert [placement.cpus for placement in placements.values()] == [slow]


def member(rule, level, *names, others=()):
    return Constraints(memberships=(Membership(Group(rule, level, names), others),))


@pytest.mark.parametrize(
    "constraints",
    [
        Constraints(nodes=frozenset({0})),
        Constraints(near=("eth0",)),
        member("together", "node", "a", "b"),
        member("together", "socket", "a", "b"),
    ],
)
def test_recorded_constraints_keep_guests_on_a_busy_node(constraints):
    host = replace(HOST, devices=(Device("0000:01:00.0", 0, "0200", ("eth0",)),))
    bound = [guest(name, constraints=constraints) for name in "ab"]
    proposal, placements = run(*bound, host=host)
    assert placements == {}
    assert Code("constrained") in proposal.notices
    assert list(run(*bound, guest("c"), host=host)[1]) == ["c"]


def test_a_guest_is_not_moved_beside_one_that_it_is_to_be_apart_from():
    apart = member("apart", "node", "a", "far", others=("a",))
    far = guest("far", 0.1, POOL[1], "1", on=1, constraints=apart)
    assert list(
        run(guest("a", gib=1), guest("b", gib=8), guest("far", 0.1, POOL[1], "1", 1))[1]
    ) == ["a"]
    assert list(run(guest("a", gib=1), guest("b", gib=8), far)[1]) == ["b"]


@pytest.mark.parametrize(("rule", "node"), [("apart", 0), ("together", 1)])
def test_an_unplaced_member_of_a_group_is_confined_where_the_rule_wants_it(rule, node):
    rules = member(rule, "node", "a", "far", others=("a",))
    loose = guest("a", 1, frozenset(), bound="", on=1 - node)
    _, placements = run(loose, guest("far", 1, POOL[1], "1", 1, constraints=rules), balancing=True)
    assert placements["a"].cpus == POOL[node]


@pytest.mark.parametrize("mode", ["restrictive", "strict"])
def test_max_nodes_holds_when_a_pool_has_become_too_small(mode):
    dedicated = [
        guest(
            f"db{n}", bound=str(n), on=n, pins=tuple(frozenset({4 * n + i}) for i in (1, 9, 2, 10))
        )
        for n in (0, 1)
    ]
    for limit, nodes in ((None, 2), (1, 1)):
        shared = guest(
            "a", 1, POOL[1], cell={"mode": mode}, constraints=Constraints(max_nodes=limit)
        )
        assert len(HOST.nodes_of(run(*dedicated, shared)[1]["a"].cpus)) == nodes


def test_a_guest_keeps_its_kind_of_core():
    slow = (replace(core, kind="slow") if core.node else core for core in HOST.cores)
    host = replace(HOST, cores=tuple(slow))
    assert run(guest("a"), guest("b"), host=host)[1]
    fast = (guest(name, constraints=Constraints(core_kind="fast")) for name in "ab")
    assert not run(*fast, host=host)[1]
