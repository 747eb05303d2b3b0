"""Sizes and counts that are left open, beside rules and other VMs."""

from dataclasses import replace

import pytest

from tests.support.hosts import make_host
from tests.support.planning import nodes_of, placements, plan_on, vm
from vmplace.host.load import load_host
from vmplace.host.model import Pool
from vmplace.idset import EMPTY
from vmplace.model.constraints import Group
from vmplace.model.placement import Cell, Placement
from vmplace.model.request import Reserve
from vmplace.units import GIB, MIB

HOST = make_host()
ONE_NODE = make_host(sockets=1, nodes=1, cores=8, gib=64)


def vcpus(plan):
    return {planned.name: len(planned.placement.pins) for planned in plan.vms}


@pytest.mark.parametrize("cpus", ["dedicated", "shared"])
def test_rules_hold_for_a_row_of_as_many_as_fit(cpus):
    row = vm("vm", 2, 1, count=None, cpus=cpus)
    apart = plan_on(HOST, row, groups=(Group("apart", "node", ("vm",)),))
    assert sorted(map(min, nodes_of(apart).values())) == list(range(8))
    together = plan_on(HOST, row, groups=(Group("together", "node", ("vm",)),))
    assert len(set(nodes_of(together).values())) == 1


def test_an_open_size_leaves_room_for_an_open_row():
    plan = plan_on(ONE_NODE, vm("big"), vm("small", 4, 1, count=None))
    assert vcpus(plan) == {"big": 26, "small1": 4}


def test_an_open_shared_vm_and_an_open_dedicated_one_divide_the_node():
    assert vcpus(plan_on(ONE_NODE, vm("a", cpus="shared"), vm("b"))) == {"a": 15, "b": 14}


def test_a_pool_does_not_take_the_cores_of_a_vm_with_a_given_size():
    plan = plan_on(ONE_NODE, vm("a", 24, 1, cpus="shared"), vm("b", 16, 1), vm("c", gib=1))
    assert vcpus(plan)["b"] == 16
    assert len(plan.vms[0].placement.cpus) >= 2


def test_cells_are_equal_beside_the_emulators_core():
    for planned in plan_on(HOST, vm("rt", count=2, realtime=True)).vms:
        assert [len(cell.vcpus) for cell in planned.placement.cells] == [12] * 4


def test_vms_whose_memory_must_straddle_still_share_out_the_cores():
    assert min(vcpus(plan_on(HOST, vm("vm", gib=40, count=5))).values()) >= 16


def test_cores_on_a_node_with_no_memory_left_do_not_count():
    hog = Placement("hog", (EMPTY,), (Cell(frozenset([0]), 60 * GIB, frozenset([0])),))
    plan = plan_on(HOST, vm("vm", count=2), taken=[hog])
    assert nodes_of(plan) == {"vm1": {1, 2, 3}, "vm2": {4, 5, 6}}


def test_a_windows_desktop_gets_no_more_than_it_can_use():
    host = make_host(sockets=1, nodes=1, l3=12, cores=8, gib=512)
    assert vcpus(plan_on(host, vm("win", os="windows"))) == {"win": 128}


def test_the_largest_l3_of_a_host_without_one_is_a_node():
    plan = plan_on(load_host("altra-q80"), vm("desktop", largest_l3=True))
    assert nodes_of(plan) == {"desktop": {0}}


def test_planning_an_open_row_again_adds_no_vm():
    host, row = make_host(sockets=3, nodes=1, l3=1), vm("vm", 8, 1, count=None)
    first = plan_on(host, row)
    assert placements(plan_on(host, row, taken=placements(first))) == placements(first)


def with_pool(host, pool):
    return replace(host, nodes=tuple(replace(node, pools=(pool,)) for node in host.nodes))


def test_a_host_whose_memory_is_all_in_small_huge_pages():
    host = with_pool(HOST, Pool(2 * MIB, 30 * 512))
    plan = plan_on(host, vm("vm", count=None, per="node"))
    assert list(vcpus(plan).values()) == [14] * 8


def test_pools_larger_than_their_node_are_not_believed():
    (planned,) = plan_on(with_pool(ONE_NODE, Pool(GIB, 6144)), vm("vm")).vms
    assert planned.placement.memory_kib == 57 * GIB


def test_planning_a_shared_row_again_adds_no_vm_across_nodes():
    row = vm("vm", 4, 1, count=None, cpus="shared")
    first = plan_on(HOST, row)
    assert len(first.vms) == len(plan_on(HOST, row, taken=placements(first)).vms) == 24


def test_an_open_row_passes_over_a_name_of_the_spec_when_planned_again():
    vms = vm("a", 2, 1, count=None), vm("a3", 8, 1)
    first = plan_on(ONE_NODE, *vms)
    assert placements(plan_on(ONE_NODE, *vms, taken=placements(first))) == placements(first)


def test_the_host_can_keep_the_cores_that_no_vm_gets():
    plan = plan_on(ONE_NODE, vm("a", 8, 1), reserve=Reserve(unused_cores=True))
    assert plan.host_cpus == ONE_NODE.cpus - plan.vms[0].placement.cpus


def test_the_pages_of_a_running_vm_are_its_own_after_its_definition_has_changed():
    def on(node):
        return placements(plan_on(HOST, vm("a", 2, 4, nodes=frozenset([node]))))[0]

    nodes = (replace(HOST.nodes[0], pools=(Pool(GIB, 4, free=0),)), *HOST.nodes[1:])
    plan = plan_on(replace(HOST, nodes=nodes), vm("a", 2, 4), taken=[on(1), on(0)])  # stored, live
    assert [(pages.node, pages.count) for pages in plan.pages] == [(1, 4)]


def test_an_open_row_grows_into_freed_cores_but_not_into_a_pool():
    host, pool = make_host(1, 2), vm("web", 4, 1, cpus="shared", nodes=frozenset([0]))
    row = vm("a", 2, 1, count=None)
    first = plan_on(host, row, pool, vm("gone", 6, 1, nodes=frozenset([1])))
    left = [placement for placement in placements(first) if placement.name != "gone"]
    after = placements(plan_on(host, row, pool, taken=left))
    assert len(after) == len(left) + 3 and all(placement in after for placement in left)


def test_count_max_is_not_refused_for_the_room_that_other_vms_took_first():
    sized = [vm("a", 24, 15), vm("c", 7, 6), vm("d", 9, 5.5), vm("e", 22, 18), vm("h", 8, count=3)]
    pools = [vm("f", 3, 2.5, cpus="shared"), vm("g", 14, 17, cpus="shared")]
    vms = *sized, *pools, vm("b", 3, 6, count=None, emulator="core")
    first = plan_on(HOST, *vms)
    assert "b1" in vcpus(first)
    assert vcpus(plan_on(HOST, *vms, taken=placements(first))) == vcpus(first)
