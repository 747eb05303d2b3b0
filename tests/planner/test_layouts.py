"""Particular layouts: the reference requests, sizes left open, and the host's share."""

from dataclasses import replace

import pytest

from tests.support.hosts import make_host
from tests.support.planning import cpus_of, nodes_of, plan_on, vm
from tests.support.said import Code
from vmplace.host.load import load_host
from vmplace.host.model import Pages, Pool
from vmplace.idset import parse_ids
from vmplace.model.placement import Topology
from vmplace.model.request import Reserve
from vmplace.units import GIB, MIB

EPYC = load_host("epyc-7601")


def test_one_vm_over_the_whole_reference_host():
    at = plan_on(EPYC, vm("big", 96, 200)).vms[0].placement
    cores = [8 * node + core for node in range(8) for core in range(1, 7)]
    assert [min(pin) for pin in at.pins] == [cpu for c in cores for cpu in (c, c + 64)]
    assert [(len(c.vcpus), c.memory_kib, c.nodes) for c in at.cells] == [
        (12, 25 * GIB, {node}) for node in range(8)
    ]
    assert at.cells[5].distances == (32, 32, 32, 32, 16, 10, 16, 16)
    assert at.topology == Topology(sockets=2, dies=8, cores=3, threads=2)


@pytest.mark.parametrize("count", [2, 4, 8])
def test_equal_vms_on_the_reference_host(count):
    plan = plan_on(EPYC, vm("vm", 96 // count, 200 // count, count=count))
    each = 8 // count
    assert list(nodes_of(plan).values()) == [set(range(n, n + each)) for n in range(0, 8, each)]
    for at in (planned.placement for planned in plan.vms):
        assert at.guest_numa == (each > 1)
        assert {(len(c.vcpus), c.memory_kib, c.page_kib) for c in at.cells} == {(12, 25 * GIB, GIB)}
    assert plan.proven


def test_as_many_small_vms_as_fit():
    plan = plan_on(EPYC, vm("vm", 2, count=None))
    assert list(cpus_of(plan).values()) == [{c, c + 64} for c in range(64) if c % 8]


def test_a_lone_vcpu_has_its_emulator_on_the_sibling():
    at = plan_on(EPYC, vm("vm", 1, 1)).vms[0].placement
    assert at.emulator == {min(at.cpus) + 64}


@pytest.mark.parametrize(
    ("count", "vcpus", "gib", "nodes"),
    [(1, 112, 224, 8), (3, 28, 56, 2), (4, 28, 56, 2), (5, 14, 28, 1), (16, 6, 14, 1)],
)
def test_open_sizes_are_the_largest_that_need_not_straddle(count, vcpus, gib, nodes):
    plan = plan_on(EPYC, vm("vm", count=count))
    assert {(v.request.vcpus, v.request.memory_kib) for v in plan.vms} == {(vcpus, gib * GIB)}
    assert {len(used) for used in nodes_of(plan).values()} == {nodes}


def test_open_sizes_leave_room_for_the_other_vms():
    plan = plan_on(make_host(1, 1), vm("db"), vm("dns", 2, 1), vm("web", 4, 2, cpus="shared"))
    assert [len(cpus) for cpus in cpus_of(plan).values()] == [8, 2, 4]


def test_vms_spread_over_sockets_and_nodes():
    assert nodes_of(plan_on(EPYC, vm("vm", 4, 4, count=2))) == {"vm1": {0}, "vm2": {4}}


def test_more_vms_than_cores_share_pools():
    plan = plan_on(make_host(1, 1, 1, 2, 1), vm("vm", count=4))
    assert {planned.policy for planned in plan.vms} == {"shared"}
    assert list(cpus_of(plan).values()) == [{0, 1}] * 4
    assert plan.notices[0] == Code("too-few-cores")


@pytest.mark.parametrize(
    ("vcpus", "mib", "cells", "page"),
    [
        (48, 50 * 1024, [12800] * 4, 2 * MIB),  # equal cells come before the largest pages
        (24, 1024, [512, 512], 2 * MIB),
        (26, 28 * 1024, [15 * 1024, 13 * 1024], GIB),  # 7 and 6 cores
        (2, 1001, [1001], None),
        (2, 40 * 1024, [20 * 1024] * 2, GIB),  # one thread on each of two nodes
    ],
)
def test_cells_and_page_sizes(vcpus, mib, cells, page):
    at = plan_on(EPYC, vm("vm", vcpus, mib / 1024)).vms[0].placement
    assert [(c.memory_kib // MIB, c.page_kib) for c in at.cells] == [(c, page) for c in cells]


def with_pool(host, node, pool):
    return replace(
        host, nodes=tuple(replace(n, pools=(pool,)) if n.id == node else n for n in host.nodes)
    )


def test_an_idle_pool_is_used_before_another_is_grown():
    plan = plan_on(with_pool(EPYC, 5, Pool(GIB, 8, 8)), vm("vm", 4, 8))
    assert plan.pages == (Pages(5, GIB, 8),)


def test_a_pool_of_smaller_pages_serves_where_nothing_else_is_left():
    host = with_pool(make_host(1, 1), 0, Pool(2 * MIB, 14000, 14000))
    assert plan_on(host, vm("vm", 4, 20)).pages == (Pages(0, 2 * MIB, 10240),)


def test_pages_that_a_stranger_uses_count_as_taken():
    plan = plan_on(with_pool(make_host(1, 1), 0, Pool(GIB, 8, 5)), vm("vm", 4, 8))
    assert plan.pages == (Pages(0, GIB, 11),)


def test_the_pools_of_a_plan_lead_to_the_same_plan():
    vms = [vm(f"vm{i}", 2 + 2 * (i % 5), 3 + 5 * (i % 3)) for i in range(14)]
    plan, booted = plan_on(EPYC, *vms), EPYC
    for pages in plan.pages:
        booted = with_pool(booted, pages.node, Pool(pages.page_kib, pages.count, pages.count))
    assert plan_on(booted, *vms).vms == plan.vms


@pytest.mark.parametrize(
    ("host", "reserve", "cpus"),
    [
        (make_host(1, 2, threads=1), Reserve(), "0,8"),
        (make_host(1, 2, threads=1, isolated=parse_ids("0-2")), Reserve(), "3,8"),
        (make_host(2, 8, 1, 8, 1), Reserve(), "0,64"),  # each L3 group is a node
        (make_host(1, 2, threads=1), Reserve(cores_per_node=2), "0-1,8-9"),
        (make_host(1, 2, threads=1), Reserve(cores_per_socket=3), "0-2"),
        (load_host("core-i9-13900k"), Reserve(), "16"),  # a slow core
    ],
)
def test_the_hosts_cores(host, reserve, cpus):
    assert plan_on(host, vm("vm", 2, 1), reserve=reserve).host_cpus == parse_ids(cpus)


@pytest.mark.parametrize(("gib", "kept"), [(30, 3), (200, 16), (1000, 50)])
def test_the_hosts_memory(gib, kept):
    assert plan_on(make_host(1, 1, gib=gib), vm("vm", 2, 1)).budgets[0].host_kib == kept * GIB


@pytest.mark.parametrize(
    ("libvirt", "fields", "emulator"),
    [
        (None, {}, {0, 12}),
        (9_000_000, {"page_kib": 0, "preallocated": True}, {0, 12}),
        (9_000_000, {"page_kib": 0}, {0}),
        (9_002_000, {}, {0}),
    ],
)
def test_a_vm_lends_its_emulator_a_cpu_only_to_be_able_to_start(libvirt, fields, emulator):
    host = make_host(1, 8, 1, 4, 1, libvirt_version=libvirt)
    plan = plan_on(host, vm("vm", 2, 1, nodes=frozenset([3]), **fields))
    assert plan.vms[0].placement.emulator == emulator


def test_cache_passthrough_only_for_whole_l3_groups():
    assert plan_on(EPYC, vm("vm", 8, 4)).vms[0].placement.cache_passthrough
    assert not plan_on(EPYC, vm("vm", 6, 4)).vms[0].placement.cache_passthrough


def test_l3_groups_are_sockets_where_there_are_no_dies():
    at = plan_on(make_host(1, 2, threads=1, arch="aarch64"), vm("vm", 12, 4)).vms[0].placement
    assert at.topology == Topology(sockets=4, cores=3)


@pytest.mark.parametrize(("gib", "page_kib"), [(4, 2048), (8, GIB)])
def test_small_nodes_get_small_huge_pages(gib, page_kib):
    plan = plan_on(make_host(2, 1, gib=gib), vm("vm", 2, 1))
    assert [pages.page_kib for pages in plan.pages] == [page_kib]
