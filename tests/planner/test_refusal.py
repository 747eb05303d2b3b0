"""What "does not fit" says."""

import pytest

from tests.support.hosts import make_host
from tests.support.planning import placements, plan_on, state_of, vm
from tests.support.planted import HUGE
from vmplace.errors import DoesNotFitError
from vmplace.host.model import Pages
from vmplace.model.constraints import Group
from vmplace.model.request import SetAside, Spec
from vmplace.planner.nofit import trials
from vmplace.planner.plan import try_plan
from vmplace.planner.stages import arrange
from vmplace.units import GIB

HOST = make_host()


def refusal(*vms, host=HOST, **fields):
    with pytest.raises(DoesNotFitError) as refused:
        plan_on(host, *vms, **fields)
    return refused.value.message, refused.value.hint


def test_memory_on_one_node():
    assert refusal(vm("db", 8, 48, max_nodes=1)) == (
        '"db" needs 48.3 GiB of memory on one node, with QEMU\'s own; node 0 has the most, '
        "28.8 GiB free, short by 19.5 GiB (no placement exists)",
        'allow "db" to span nodes (max_nodes: 2), or give "db" 28GiB',
    )


def test_cores_for_one_vm():
    assert refusal(vm("big", 200, 8)) == (
        '"big" needs 100 cores for its 200 vCPUs; 56 free, short by 44 (no placement exists)',
        'give "big" 112 vCPUs',
    )


def test_cores_for_a_row():
    assert refusal(vm("vm", 32, 8, count=4)) == (
        "the VMs need 64 cores; 56 free, short by 8 (no placement exists)",
        'give each "vm" 28 vCPUs, or lower the count from 4 to 3',
    )


def test_both_sizes():
    assert refusal(vm("big", 200, 300))[1] == 'give "big" 112 vCPUs and 230GiB'


def test_the_change_offered_for_a_mixed_list_is_the_smallest():
    vms = [vm("a", 56, 8), vm("b", 40, 8), vm("c", 20, 8)]
    message, hint = refusal(*vms)
    assert "short by 2" in message
    assert hint == 'give "c" 16 vCPUs'


def test_a_rule_that_cannot_be_kept():
    message, hint = refusal(vm("db", 2, 1, count=3), groups=(Group("apart", "socket", ("db",)),))
    assert message == (
        "3 VMs are to be kept apart by socket; there are free cores on 2 sockets, short by 1 "
        "(no placement exists)"
    )
    assert hint.startswith("drop the rule that keeps it apart by socket")


def test_cores_that_are_free_but_in_pieces():
    message, hint = refusal(vm("vm", 8, 1, count=9, max_nodes=1))
    assert message.endswith("3 free, short by 1 (no placement exists)")
    assert "max_nodes: 2" in hint


def test_a_large_guest_on_a_full_host_with_32_nodes():
    host = make_host(*HUGE)
    full = placements(plan_on(host, vm("old", 60, 200, count=32)))
    message, _ = refusal(vm("new", 256, 512), host=host, taken=full)
    assert "128 cores for its 256 vCPUs; 32 free, short by 96 (no placement exists)" in message


def test_a_full_host_names_the_smallest_domain_that_makes_room():
    full = placements(plan_on(HOST, vm("a", 56, 8), vm("b", 42, 8), vm("c", 12, 8), vm("d", 2, 8)))
    assert refusal(vm("new", 8, 4), taken=full)[1] == 'move "c" off this host'
    assert refusal(vm("new", 64, 4), taken=full)[1] == 'move "a", "c" off this host'


def test_too_few_vcpus_for_the_memory():
    assert refusal(vm("a", 2, 100))[1].endswith(
        'give "a" 4 vCPUs, one for each node that its memory needs'
    )


def test_too_few_pages_for_the_cells():
    assert refusal(vm("a", 16, 1, page_kib=GIB)) == (
        '"a" spans at least 2 nodes and needs a 1G page on each; it has 1, short by 1 '
        "(no placement exists)",
        'give "a" 2M pages, or give "a" 14 vCPUs',
    )


def test_more_shared_vcpus_than_the_limit_allows():
    assert refusal(vm("vm", 4, 0.25, count=60, cpus="shared"), vcpus_per_cpu=2) == (
        "the shared VMs weigh 240 vCPUs; at 2 for each CPU, 112 free CPUs can carry 224, "
        "short by 16 (no placement exists)",
        'give each "vm" 3 vCPUs, or lower the count from 60 to 56',
    )


def test_a_change_leaves_room_for_an_open_row():
    rest = vm("rest", 8, 1, count=None)
    assert refusal(vm("big", 200, 8), rest)[1] == 'give "big" 104 vCPUs'
    assert len(plan_on(HOST, vm("big", 104, 8), rest).vms) == 2


def test_several_vms_that_are_each_too_large():
    assert refusal(vm("a", 200, 8), vm("b", 300, 8))[1] == (
        'no single change is enough; leave out "b" and give "a" 112 vCPUs'
    )


def test_more_pages_set_aside_than_a_node_has():
    dpdk = SetAside("dpdk", pages=(Pages(0, GIB, 400),))
    assert refusal(vm("a", 2, 1), set_aside=(dpdk,))[0] == (
        '"dpdk" sets aside 400 pages of 1G on node 0, which has room for 28, short by 372'
    )


def test_try_plan_gives_a_value_and_searches_for_hints_only_when_asked(monkeypatch):
    searched = []
    monkeypatch.setattr(trials, "arrange", lambda task: searched.append(task) or arrange(task))
    result = try_plan(state_of(HOST), Spec((vm("big", 200, 8), vm("small", 2, 1))))
    assert (result.left_out, searched) == (["big"], [])
    assert result.error().hint == 'give "big" 110 vCPUs'
    assert searched
