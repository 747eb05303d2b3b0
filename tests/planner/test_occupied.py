"""Planning around what is there already."""

from dataclasses import replace

import pytest

from tests.support.hosts import make_host
from tests.support.planning import cpus_of, nodes_of, placements, plan_on, state_of, vm
from vmplace.errors import DoesNotFitError
from vmplace.host.model import Pages
from vmplace.idset import parse_ids
from vmplace.model.constraints import Group
from vmplace.model.placement import Cell, Placement
from vmplace.model.request import SetAside, Spec
from vmplace.planner.moves.fewest import fewest_moves
from vmplace.units import GIB

HOST = make_host()
VMS = [vm("db", 24, 40), vm("app", 6, 8, count=5), vm("web", 4, 2, count=3, cpus="shared")]


def pinned(name, cpus, gib=1, nodes=()):
    pins = tuple(frozenset([cpu]) for cpu in cpus)
    return Placement(name, pins, (Cell(frozenset(range(len(pins))), gib * GIB, frozenset(nodes)),))


def anew(placement):
    size = len(placement.pins), placement.memory_kib / GIB
    return vm(placement.name, *size, domain=placement.name, current=placement, page_kib=0)


def test_one_pinned_thread_takes_its_whole_core():
    plan = plan_on(make_host(1, 1), vm("new"), taken=[pinned("old", [11, 4])])
    assert cpus_of(plan)["new"] == parse_ids("1-2,5-7,9-10,13-15")


def test_unbound_memory_counts_on_the_nodes_of_its_pins():
    plan = plan_on(make_host(1, 2), vm("new", 2, 20), taken=[pinned("old", [1], gib=20)])
    assert nodes_of(plan) == {"new": {1}}


def test_live_and_stored_placements_count_once():
    taken = [pinned("old", [1], 10), pinned("old", [2], 10)]
    plan = plan_on(make_host(1, 1), vm("new", 10, 18), taken=taken)
    assert cpus_of(plan)["new"].isdisjoint({1, 2})


def test_what_is_set_aside_is_left_alone():
    dpdk = SetAside("dpdk", parse_ids("2-3"), (Pages(0, GIB, 8),))
    plan = plan_on(make_host(1, 1), vm("new"), set_aside=(dpdk,))
    assert cpus_of(plan)["new"] == parse_ids("1,4-7,9,12-15")
    assert (plan.vms[0].request.memory_kib, plan.pages) == (20 * GIB, (Pages(0, GIB, 28),))


@pytest.mark.parametrize(
    "vms", [[*VMS, vm("extra", 10, 20)], [vm("db", 28, 50), *VMS[1:]], [vm("db", 4, 4), *VMS[1:]]]
)
def test_adding_or_resizing_one_vm_moves_no_other(vms):
    before = plan_on(HOST, *VMS)
    after = plan_on(HOST, *vms, taken=placements(before))
    for name in (name for name in cpus_of(before) if name != "db"):
        assert nodes_of(after)[name] == nodes_of(before)[name]
        assert name.startswith("web") or cpus_of(after)[name] == cpus_of(before)[name]
    assert nodes_of(after)["db"] <= nodes_of(before)["db"]


def test_a_domain_that_is_well_placed_keeps_its_cores():
    well = pinned("old", [45, 109, 47, 111], 4, [5])
    assert plan_on(HOST, anew(well)).vms[0].placement.pins == well.pins


def test_only_the_badly_placed_domain_moves():
    well, badly = pinned("well", [45, 109], 4, [5]), pinned("badly", [1, 65, 63, 127], 4)
    plan = fewest_moves(state_of(HOST), Spec((anew(well), anew(badly))), improve=True)
    assert cpus_of(plan)["well"] == well.cpus
    assert len(nodes_of(plan)["badly"]) == 1


def test_cells_that_must_stay_are_each_bound_to_a_node():
    cells = (
        Cell(parse_ids("0-9"), 20 * GIB),
        Cell(parse_ids("10-13"), 20 * GIB),
        Cell(frozenset(), GIB),
    )
    current = Placement("old", (frozenset(),) * 14, cells, guest_numa=True)
    at = plan_on(HOST, anew(current).changed(fixed_cells=True)).vms[0].placement
    assert [(c.vcpus, c.memory_kib) for c in at.cells] == [(c.vcpus, c.memory_kib) for c in cells]
    for cell in at.cells[:2]:
        assert HOST.nodes_of(min(at.pins[vcpu]) for vcpu in cell.vcpus) == cell.nodes


def test_groups_count_domains_that_are_in_place():
    rule = Group("together", "node", ("new", "old"))
    plan = plan_on(HOST, vm("new", 2, 1), taken=[pinned("old", [50])], groups=(rule,))
    assert nodes_of(plan) == {"new": {6}}


def test_another_domains_pool_is_not_given_to_a_dedicated_vm():
    host = make_host(1, 1)
    floating = replace(pinned("old", [0, 0]), pins=(parse_ids("1-7,9-15"),) * 2)
    assert plan_on(host, vm("new", 2, 1, cpus="shared"), taken=[floating]).vms
    with pytest.raises(DoesNotFitError) as refused:
        plan_on(host, vm("new", 2, 1, cpus="dedicated"), taken=[floating])
    assert "float on" in refused.value.hint


@pytest.mark.parametrize(("cmdline", "page_kib"), [("quiet", 2048), ("default_hugepagesz=1G", GIB)])
def test_pages_without_a_size_are_the_kernels_default(cmdline, page_kib):
    old = replace(
        pinned("old", [1]), cells=(Cell(frozenset([0]), GIB, frozenset([0]), page_kib=0),)
    )
    plan = plan_on(make_host(cmdline=cmdline), vm("new", 2, 1, page_kib=0), taken=[old])
    assert plan.pages == (Pages(0, page_kib, GIB // page_kib),)


def without_a_node(host, cpus):
    cores = (replace(core, node=None) if core.cpus[0] in cpus else core for core in host.cores)
    return replace(host, cores=tuple(cores))


@pytest.mark.parametrize("first_node", [0, 1])
def test_a_core_in_no_node_is_in_no_pool(first_node):
    """The host's own cores join a pool that would be one CPU, but not one that has no node."""
    host = without_a_node(make_host(2, 1, 1, 4, 1), range(2 if first_node == 0 else 4))
    host = replace(host, nodes=host.nodes[first_node:])
    taken = [pinned("db", [3, 5, 6])]
    plan = plan_on(host, vm("web", 2, 1, cpus="shared"), taken=taken)
    assert all(host.core_of[cpu].node is not None for cpu in cpus_of(plan)["web"])
    assert plan.vms[0].placement.memory_nodes == nodes_of(plan)["web"]


def test_a_domain_on_cores_in_no_node_moves():
    host = without_a_node(make_host(1, 1, 1, 8, 1), range(4))
    assert cpus_of(plan_on(host, anew(pinned("old", [2, 3]))))["old"] <= host.node_cpus(0)


def test_a_shared_vm_that_stays_on_two_nodes_counts_where_they_have_room():
    host, wide = make_host(1, 2), vm("wide", 4, 36, cpus="shared")
    taken = [pinned("old", [1], 20, [0])]
    taken += placements(plan_on(host, wide, taken=taken))
    with pytest.raises(DoesNotFitError):
        plan_on(host, wide, vm("new", 2, 8), taken=taken)
