"""What a spec can ask of a VM's place."""

from collections import Counter
from dataclasses import replace

import pytest

from tests.support.hosts import make_host
from tests.support.planning import cpus_of, nodes_of, plan_on, vm
from tests.support.said import Code, raising
from vmplace.errors import DoesNotFitError
from vmplace.host.load import load_host
from vmplace.host.model import Device, Node
from vmplace.idset import parse_ids
from vmplace.model.constraints import Group
from vmplace.units import GIB

NIC = "0000:41:00.0"
HOST = make_host(devices=(Device(NIC, 5, "0200", ("eth0",)), Device("0000:01:00.0", None)))


@pytest.mark.parametrize("name", [NIC, "eth0"])
def test_near_a_device(name):
    plan = plan_on(HOST, vm("router", 4, 4, near=(name,)), vm("vm", 14, 4, count=7))
    assert nodes_of(plan)["router"] == {5}
    assert not plan.notices


def test_near_widens_to_the_socket_with_a_notice_and_no_further():
    plan = plan_on(HOST, vm("r", 14, 4, count=2, near=(NIC,)))
    assert [len(nodes & {4, 5, 6, 7}) for nodes in nodes_of(plan).values()] == [1, 1]
    assert ["same socket" in notice for notice in plan.notices] == [True]
    with pytest.raises(DoesNotFitError, match=f"must be on the socket of {NIC}"):
        plan_on(HOST, vm("r", 14, 4, count=5, near=(NIC,)))


def test_a_device_without_a_node_gets_a_notice():
    assert "unknown" in plan_on(HOST, vm("r", 2, 1, near=("0000:01:00.0",))).notices[0]


def test_a_guest_is_told_the_cell_of_its_device():
    at = plan_on(HOST, vm("gpu", 24, 8, hostdevs=(NIC,))).vms[0].placement
    assert at.cells[at.device_cells[NIC]].nodes == {5}


def test_given_nodes():
    assert nodes_of(plan_on(HOST, vm("vm", 20, 8, nodes=parse_ids("2,7")))) == {"vm": {2, 7}}


def test_a_node_without_cpus_is_used_only_on_request():
    host = replace(HOST, nodes=(*HOST.nodes, Node(9, 512 * GIB)))
    assert 9 not in plan_on(host, vm("vm", 8, 60)).vms[0].placement.memory_nodes
    at = plan_on(host, vm("vm", 8, 300, nodes=parse_ids("3,9"))).vms[0].placement
    assert (host.nodes_of(at.cpus), at.memory_nodes, at.guest_numa) == ({3}, {9}, False)


def test_interleaved_memory_is_budgeted_on_every_node():
    plan = plan_on(HOST, vm("vm", 4, 80, memory_mode="interleave"))
    assert [(pages.node, pages.count) for pages in plan.pages] == [(n, 10) for n in range(8)]
    assert plan.vms[0].placement.cells[0].mode == "interleave"


def test_fast_cores_first_and_one_kind_each():
    host = load_host("core-i9-13900k")
    plan = plan_on(host, vm("a", 14, 2), vm("b", 4, 2), vm("c", 2, 2, core_kind="slow"))
    kinds = [{core.kind for core in host.cores_of(cpus)} for cpus in cpus_of(plan).values()]
    assert kinds == [{"fast"}, {"slow"}, {"slow"}]


def test_the_largest_l3():
    host = load_host("ryzen-7950x3d")
    plan = plan_on(host, vm("game", largest_l3=True))
    sizes = {host.l3_kib[core.l3] for core in host.cores_of(cpus_of(plan)["game"])}
    assert sizes == {max(host.l3_kib.values())}
    assert plan.vms[0].request.vcpus == 16  # the host has moved to the other group


@pytest.mark.parametrize("cpus", ["dedicated", "shared"])
@pytest.mark.parametrize(
    ("rule", "level", "places"),
    [("together", "node", 1), ("together", "socket", 1), ("apart", "socket", 2)],
)
def test_groups(cpus, rule, level, places):
    vms = vm("db", 4, 4, count=2, cpus=cpus), vm("filler", 6, 4, count=9)
    plan = plan_on(HOST, *vms, groups=(Group(rule, level, ("db",)),))
    used = [{getattr(c, level) for c in HOST.cores_of(cpus_of(plan)[n])} for n in ("db1", "db2")]
    assert [len(used[0]), len(used[1]), len(used[0] | used[1])] == [1, 1, places]


def test_shared_vms_are_balanced_by_weight():
    host = make_host(1, 2)
    heavy, light = vm("heavy", 4, 1, cpus="shared", weight=3), vm("w", 4, 1, cpus="shared", count=3)
    nodes = nodes_of(plan_on(host, heavy, light))
    assert Counter(nodes.values()) == {nodes["heavy"]: 1, nodes["w1"]: 3}


def test_a_limit_on_vcpus_per_cpu():
    row = vm("vm", 2, 0.25, cpus="shared", count=None)
    assert len(plan_on(make_host(1, 2), row, vcpus_per_cpu=3).vms) == 2 * 14 * 3 // 2


def test_dedicated_vms_leave_a_pool():
    plan = plan_on(make_host(1, 2), vm("db", 6, 1, count=4), vm("web", 4, 1, cpus="shared"))
    assert len(cpus_of(plan)["web"]) == 4


def test_windows_gets_one_socket_and_cells_within_a_processor_group():
    at = plan_on(make_host(2, 1, 7, 8), vm("win", 192, 16, os="windows")).vms[0].placement
    assert at.topology.sockets == 1
    assert [(len(c.vcpus), min(c.nodes)) for c in at.cells] == [(48, 0), (48, 0), (48, 1), (48, 1)]


def test_real_time():
    plan = plan_on(HOST, vm("rt", 4, 4, realtime=True))
    at = plan.vms[0].placement
    assert (at.realtime_vcpus, at.locked, plan.isolate) == ({1, 2, 3}, True, at.cpus)
    assert len(HOST.cores_of(at.emulator)) == 1
    assert at.emulator.isdisjoint(at.cpus | plan.host_cpus)


def test_real_time_takes_the_cores_that_are_isolated_already():
    isolated = parse_ids("53-54,117-118")
    plan = plan_on(replace(HOST, isolated=isolated), vm("rt", 4, 4, realtime=True))
    assert cpus_of(plan) == {"rt": isolated}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"near": ("eth9",)}, Code("not-on-host", "eth9")),
        ({"nodes": frozenset([8])}, Code("not-on-host", "8")),
        ({"core_kind": "slow"}, Code("not-on-host")),
        ({"page_kib": 16 * GIB}, "16G pages"),
        ({"page_kib": GIB, "gib": 1.5}, Code("invalid-spec", "1G")),
        ({"count": 5000}, Code("past-limit")),
    ],
)
def test_requests_that_the_host_cannot_mean(fields, message):
    with raising(message):
        plan_on(HOST, vm("vm", 2, **fields))
