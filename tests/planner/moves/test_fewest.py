"""Which VMs move, where to, and for what reason."""

from dataclasses import replace

import pytest

from tests.support.exact_moves import pinned
from tests.support.hosts import make_host
from tests.support.planning import nodes_of, vm
from tests.support.said import Code
from vmplace.model.constraints import Group
from vmplace.model.domain import Domain
from vmplace.model.placement import Cell, Placement
from vmplace.model.request import Reserve, Spec, VmRequest
from vmplace.model.state import ExistingDomain, HostState
from vmplace.planner.moves.fewest import fewest_moves
from vmplace.planner.moves.result import has_moved
from vmplace.planner.nofit.shortfall import Shortfall
from vmplace.units import GIB

# Three nodes of eight cores: node n has cores 8n to 8n+7. The host keeps only core 0.
HOST = make_host(sockets=1, nodes=3, l3=1, cores=8)
RESERVE = Reserve(cpus=frozenset(HOST.cores[0].cpus), memory_kib=GIB)


def on(name, cores, gib=1, **fields):
    return pinned(HOST, name, [HOST.cores[number] for number in cores], gib, **fields)


def floating(name, cores, gib=1, vcpus=2):
    pool = frozenset(cpu for number in cores for cpu in HOST.cores[number].cpus)
    cell = Cell(frozenset(range(vcpus)), gib * GIB, HOST.nodes_of(pool), "restrictive")
    now = Placement(name, (pool,) * vcpus, (cell,), floating=True)
    return vm(name, vcpus, gib, cpus="shared", page_kib=0, domain=name, current=now)


def state(requests, running=(), own=()):
    def domain(request):
        stored = Domain(request.current, cpu_policy=request.cpus if request.name in own else None)
        live = stored if request.name in running else None
        return ExistingDomain(request.name, stored, live, autostart=True)

    return HostState(HOST, tuple(map(domain, requests)))


def spec(*vms, **fields):
    return Spec(vms, RESERVE, **fields)


def moved(plan):
    return {vm.name: vm.reasons[0] for vm in plan.vms if has_moved(vm)}


BIG = vm("big", 16, 4, cpus="dedicated", max_nodes=1)  # all of node 1 or node 2


def test_nothing_moves_where_there_is_room():
    others = [on("a", [1]), on("b", [8])]
    plan = fewest_moves(state(others), spec(BIG), may_move=others)
    assert nodes_of(plan) == {"big": {2}}
    assert [held.name for held in plan.taken] == ["a", "b"]


def test_only_those_that_may_move_do():
    others = [on("a", [8]), on("b", [9]), on("c", [16])]
    assert isinstance(fewest_moves(state(others), spec(BIG)), Shortfall)
    plan = fewest_moves(state(others), spec(BIG), may_move=others)
    assert moved(plan) == {"c": "moves to make room for big"}
    assert [(vm.name, vm.makes_way) for vm in plan.vms] == [("big", False), ("c", True)]
    assert moved(fewest_moves(state(others), spec(BIG), may_move=others[:2])).keys() == {"a", "b"}


@pytest.mark.parametrize(("running", "stopped"), ["ab", "ba"])
def test_a_stopped_domain_moves_before_a_running_one(running, stopped):
    others = [on("a", [8]), on("b", [16])]
    plan = fewest_moves(state(others, running), spec(BIG), may_move=others)
    assert list(moved(plan)) == [stopped]
    assert Code("memory-waits") not in plan.notices


def test_the_plan_says_whose_memory_waits_for_a_restart():
    others = [on("a", [8])]
    plan = fewest_moves(
        state(others, running="a"), spec(BIG.changed(nodes=frozenset([1]))), may_move=others
    )
    assert Code("memory-waits", "1") in plan.notices


def test_one_move_can_need_another():
    others = [on("a", range(8, 13)), on("b", [1, 2, 3]), on("fixed", range(16, 21))]
    plan = fewest_moves(state(others), spec(BIG), may_move=others[:2])
    assert nodes_of(plan) == {"a": {0}, "b": {2}, "big": {1}}


def test_a_vm_is_split_to_make_room_only_as_a_last_resort():
    big = BIG.changed(nodes=frozenset([1]))
    others = [on("a", range(8, 13)), on("b", [1, 2, 3]), on("c", range(16, 21))]
    whole = fewest_moves(state(others), spec(big), may_move=others)
    assert all(len(nodes) == 1 for nodes in nodes_of(whole).values())
    split = fewest_moves(state(others), spec(big), may_move=others[:1])
    assert nodes_of(split)["a"] == {0, 2}
    assert split.vms[0].request == others[0]  # nothing of the search is recorded


def test_a_vm_that_moves_keeps_its_constraints():
    others = [on("a", [8], nodes=frozenset([1, 2])), on("b", [16], nodes=frozenset([2]))]
    plan = fewest_moves(state(others), spec(BIG), may_move=others)
    assert nodes_of(plan) == {"a": {2}, "big": {1}}


def test_a_vm_moves_away_from_one_that_it_is_to_be_apart_from():
    others = [on("a", [8])]
    new = vm("new", 2, 1, nodes=frozenset([1]))
    wanted = spec(new, groups=(Group("apart", "node", ("a", "new")),))
    assert nodes_of(fewest_moves(state(others), wanted, may_move=others))["a"] != {1}


def test_a_domain_that_asks_for_a_node_that_is_gone_stays():
    others = [on("a", [8], nodes=frozenset([7])), on("b", [16]), on("c", [17])]
    assert moved(fewest_moves(state(others), spec(BIG), may_move=others)).keys() == {"b", "c"}


def test_of_overlapping_domains_the_fewest_move_and_stay_beside_their_memory():
    named = [on("a", [8, 9]), on("b", [9, 10]), on("c", [10, 11])]
    plan = fewest_moves(state(named), spec(*named))
    assert moved(plan) == {"b": 'moves, as it shares a core with "a"'}
    assert nodes_of(plan)["b"] == {1}


def test_of_an_overfull_node_one_domain_moves():
    named = [on("a", [8], 6), on("b", [9], 20), on("c", [10], 2), on("d", [11], 6)]
    plan = fewest_moves(state(named), spec(*named))
    assert moved(plan) == {"a": "moves, as node 1 has too little memory"}


@pytest.mark.parametrize("beside", [True, False])
def test_a_caller_has_a_vm_placed_anew(beside):
    named = on("a", [8, 9])
    remote = replace(named.current, cells=on("a", [16, 17]).current.cells)
    named = named.changed(current=remote)
    must, leaving = {"a": "it is told to"}, [] if beside else ["a"]
    plan = fewest_moves(state([named]), spec(named), must, leaving=leaving)
    assert moved(plan) == {"a": "moves, as it is told to"}
    assert nodes_of(plan)["a"] == ({2} if beside else {1})


def test_staying_beside_its_memory_never_splits_another_vm():
    named, others = on("a", [8]), [on("b", [1]), on("c", [16])]
    new = BIG.changed(max_nodes=None)
    plan = fewest_moves(state([named, *others]), spec(named, new), {"a": "it is told to"})
    assert nodes_of(plan)["big"] == {1}


def test_an_adopted_domain_moves_to_a_better_place_only_with_improve():
    straddler = on("a", [7, 8])
    cells = tuple(Cell(frozenset([2 * n, 2 * n + 1]), GIB // 2, frozenset([n])) for n in range(2))
    straddler = straddler.changed(current=replace(straddler.current, cells=cells))
    named = [straddler, on("b", [16, 17])]
    assert moved(fewest_moves(state(named), spec(*named))) == {}
    plan = fewest_moves(state(named), spec(*named), improve=True)
    assert moved(plan) == {"a": "moves, as there is a better place for it"}


def test_adopted_domains_make_room_so_that_a_new_vm_is_on_one_node():
    named = [on("a", [1]), on("b", [8]), on("c", [9]), on("d", [16])]
    plan = fewest_moves(state(named), spec(*named, BIG.changed(max_nodes=None)), improve=True)
    assert moved(plan) == {"d": "moves to make room for big"}
    assert nodes_of(plan)["big"] == {2}


def test_a_pool_that_someone_else_made_shrinks_in_place():
    web = floating("web", range(8, 16))
    web = web.changed(current=replace(web.current, floating=False))
    new = vm("new", 4, 1, cpus="dedicated", nodes=frozenset([1]))
    plan = fewest_moves(state([web]), spec(new), may_move=[web])
    assert nodes_of(plan) == {"new": {1}, "web": {1}}
    assert plan.vms[1].placement.cpus == web.current.cpus - plan.vms[0].placement.cpus


def test_others_move_before_a_new_vm_has_to_float():
    web = floating("web", range(1, 24))
    plan = fewest_moves(state([web]), spec(vm("new", 4, 1)), may_move=[web])
    assert [vm.policy for vm in plan.vms] == ["dedicated", "shared"]


def test_a_shared_vm_whose_memory_cannot_move_live_stays_while_the_plan_fits():
    webs = [floating("a", range(8, 16)), floating("b", range(16, 24))]
    new = spec(BIG.changed(max_nodes=None))
    live = fewest_moves(state(webs, "ab", own="ab"), new, may_move=webs)
    assert list(moved(live)) == ["a"]
    strict = [(w, replace(w.current.cells[0], mode="strict")) for w in webs]
    strict = [w.changed(current=replace(w.current, cells=(cell,))) for w, cell in strict]
    plan = fewest_moves(state(strict, "ab", own="ab"), new, may_move=strict)
    assert moved(plan) == {}
    assert len(nodes_of(plan)["big"]) == 2


def test_a_pool_of_the_first_release_does_not_grow():
    web = floating("web", range(8, 12))  # the rest of its node may be set aside
    new = vm("new", 2, 1, nodes=frozenset([2]))
    plan = fewest_moves(state([web], own=["web"]), spec(new), may_move=[web])
    assert [vm.name for vm in plan.vms] == ["new"]
    assert plan.taken == (web.current,)
    assert plan.budgets[1].planned_kib == 0 < plan.budgets[1].taken_kib


def test_a_guest_that_has_yet_to_leave_displaces_nobody():
    mover, was, big = on("a", [1]), on("a", [8]), on("big", range(8, 16))
    domains = (
        ExistingDomain("a", Domain(mover.current, cpu_policy="dedicated"), Domain(was.current)),
        ExistingDomain("big", Domain(big.current, cpu_policy="dedicated", created=True)),
    )
    asked = VmRequest("big", vcpus=16, memory_kib=GIB, page_kib=0)
    plan = fewest_moves(HostState(HOST, domains), spec(asked), under_way=[mover])
    assert moved(plan) == {}
    assert [(vm.name, vm.makes_way) for vm in plan.vms] == [("a", True), ("big", False)]


def test_many_new_vms_each_get_a_node_of_a_large_host():
    host = make_host(sockets=4, nodes=8, l3=1, cores=9, gib=64)
    others = [
        pinned(host, f"old{node}-{i}", cores[1 + i : 2 + i], 1 + i)
        for node, cores in host.node_cores.items()
        for i in range(3)
    ]
    domains = (ExistingDomain(o.name, Domain(o.current), autostart=True) for o in others)
    wanted = Spec((replace(BIG, count=12),), Reserve(cores_per_node=1))
    plan = fewest_moves(HostState(host, tuple(domains)), wanted, may_move=others)
    assert len(moved(plan)) == 12 * 3
