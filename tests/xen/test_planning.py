"""Plans on a Xen host as it really is."""

import json
from dataclasses import replace

import pytest

from tests.audit.domains import domain, xml
from tests.support.planning import cpus_of, nodes_of, placements, plan_on, vm
from tests.support.said import Code, raising
from tests.xen.reported import FREE_KIB, pool, xen_host
from vmplace.errors import DoesNotFitError
from vmplace.host.snapshot import dump_snapshot
from vmplace.idset import parse_ids
from vmplace.startable.checks import check_startable
from vmplace.units import GIB, MIB

OWN = pool("vmplace-node1", "7-9", takes=("web1",), takes_by_pins=True)


def test_a_guest_goes_where_memory_is_free_outside_the_dma_zone():
    assert nodes_of(plan_on(xen_host(), vm("db", 2, 2))) == {"db": {1}}
    with pytest.raises(DoesNotFitError) as refused:
        plan_on(xen_host(), vm("db", 2, 2, nodes=frozenset({0})))
    assert refused.value == Code("does-not-fit", "653")


def test_guests_of_open_size_get_no_more_than_is_free():
    plan = plan_on(xen_host(), vm("a", 2), vm("b", 2))
    for at in placements(plan):
        (node,) = plan.host.nodes_of(at.cpus)
        others = [p.memory_kib for p in placements(plan) if plan.host.nodes_of(p.cpus) == {node}]
        assert 0 < sum(others) * 1.01 <= FREE_KIB[node] - (2 * GIB if node == 0 else 0)


def test_a_running_guest_is_counted_once_and_stays():
    first = plan_on(xen_host(), vm("db", 2, 3))
    after = xen_host(free_kib=FREE_KIB | {1: FREE_KIB[1] - 3 * GIB - 28 * MIB}, running=("db",))
    assert plan_on(after, vm("db", 2, 3), taken=placements(first)).vms[0].kept
    assert nodes_of(plan_on(after, vm("b", 1, 0.25), taken=placements(first))) == {"b": {0}}


def test_a_guest_that_the_plan_does_not_know_is_counted():
    host = xen_host(free_kib=FREE_KIB | {1: 100 * MIB}, running=("stranger",))
    plan = plan_on(host, vm("a", 1, 0.25))
    assert nodes_of(plan) == {"a": {0}}
    with pytest.raises(DoesNotFitError):
        plan_on(host, vm("a", 1, 1))
    assert Code("xen-memory-taken", "1") in plan.notices


def test_a_dom0_without_a_size_does_not_stop_the_plan_that_gives_it_one():
    host = xen_host(free_kib={0: 64 * MIB, 1: 64 * MIB}, dom0_kib=7 * GIB, dom0_balloons=True)
    plan = plan_on(host, vm("db", 2, 3))
    assert nodes_of(plan) == {"db": {1}}
    assert plan.notices[0] == Code("dom0-balloons", "Dom0", "7 GiB")


@pytest.mark.parametrize("cpus", ["dedicated", "shared"])
def test_other_cpupools_and_cpus_in_none_are_left_alone(cpus):
    host = xen_host(pool("Pool-0", "0-5,8-10"), pool("other", "6-7"))
    plan = plan_on(host, vm("db", 2, 2, cpus=cpus))
    assert (plan.host_cpus, cpus_of(plan)) == ({0, 8}, {"db": {9, 10}})


def test_a_refusal_names_the_cpupools():
    host = xen_host(pool("Pool-0", "0-6"), OWN)
    with pytest.raises(DoesNotFitError) as refused:
        plan_on(host, vm("db", 6, 0.25, cpus="dedicated"))
    assert refused.value == Code("does-not-fit", "7-9")
    assert refused.value == Code("does-not-fit", "10-11", "Pool-0")


def test_vmplaces_own_cpupool_is_for_shared_vms_and_they_keep_to_it():
    host, one = xen_host(pool("Pool-0", "0-6,10-11"), OWN), frozenset({1})
    assert cpus_of(plan_on(host, vm("db", 2, 1, nodes=one))) == {"db": {10, 11}}
    assert cpus_of(plan_on(host, vm("later", 2, 1, cpus="shared", nodes=one))) == {
        "later": parse_ids("7-9")
    }


def guest(name, *pins):
    return xml(name, pins, kind="xen", threads=1, emulator=None, nodes=None, gib=1, balloon="xen")


def test_a_start_that_xen_would_refuse_is_refused_first():
    later = [domain(guest("later", "7-9", "7-9"))]
    assert check_startable(xen_host(pool("Pool-0", "0-6"), OWN), later, {"later"}) == []
    by_name_only = xen_host(pool("Pool-0", "0-6"), replace(OWN, takes_by_pins=False))
    assert "cannot start" in check_startable(by_name_only, later)[0]
    with raising(Code("cannot-start", "7-9", "vmplace-node1")):
        check_startable(by_name_only, later, {"later"})


def test_the_audits_fix_brings_a_guest_back_into_the_first_cpupool(vmplace, tmp_path):
    host = xen_host(pool("Pool-0", "0-8"), pool("other", "9-11"))
    (tmp_path / "host.json").write_text(dump_snapshot(host))
    (tmp_path / "a.xml").write_text(guest("a", 10, 11))
    options = (tmp_path / "a.xml", "--host", tmp_path / "host.json")
    assert "error pin-outside-cpupool" in vmplace("audit", *options, status=1).stdout
    vmplace("audit", *options, "--fix", "-o", tmp_path / "fix.json")
    (moved,) = json.loads((tmp_path / "fix.json").read_text())["vms"]
    assert moved["placement"]["pins"] == ["7", "8"]
