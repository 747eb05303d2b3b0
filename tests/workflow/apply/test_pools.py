"""How large the pools must be, and how far they may grow. tests/lab grows real ones."""

from dataclasses import replace

import pytest

from tests.support.hosts import make_host
from tests.support.planning import plan_for, state_of
from tests.support.said import Code, raising
from vmplace.host.model import Pages, Pool
from vmplace.model.placement import Cell, Placement
from vmplace.model.request import SetAside, Spec, VmRequest
from vmplace.units import GIB, MIB
from vmplace.workflow.apply.room import check_host_share, pool_growth

HOST = make_host(sockets=1, nodes=1, gib=32)
DB = VmRequest("db", vcpus=2, memory_kib=8 * GIB, page_kib=GIB)


def with_pools(*pools):
    return replace(HOST, nodes=(replace(HOST.nodes[0], pools=pools),))


def guest(name, gib, page_kib=GIB):
    cell = Cell(frozenset({0}), gib * GIB, frozenset({0}), page_kib=page_kib)
    return Placement(name, (frozenset({7}),), (cell,))


def in_use(host, running=(), taken=()):
    """Each name's first placement is its stored one."""
    stored = {placement.name: placement for placement in (*running, *reversed(taken))}
    return state_of(host, [*stored.values(), *running])


@pytest.mark.parametrize(
    ("total", "free", "taken", "running", "starts", "needed"),
    [
        pytest.param(8, 8, [], [], True, None, id="just enough"),
        pytest.param(7, 7, [], [], False, 8, id="one short"),
        pytest.param(8, 0, [], [guest("db", 8)], False, None, id="its own pages count once"),
        pytest.param(8, 5, [], [], False, 11, id="a process that the plan does not know"),
        pytest.param(8, 8, [guest("a", 4)], [], False, 12, id="a guest that is off"),
        pytest.param(12, 8, [guest("a", 4)], [guest("a", 4)], True, None, id="one that runs"),
        pytest.param(12, 8, [guest("a", 4), guest("a", 2)], [guest("a", 2)], False, 14, id="both"),
    ],
)
def test_a_pool_must_hold_every_user(total, free, taken, running, starts, needed):
    host = with_pools(Pool(GIB, total, free))
    for planned_on in (HOST, host):
        plan = plan_for(planned_on, Spec((DB,)), taken)
        growth = pool_growth(in_use(host, running, taken), plan, [plan.vms[0].placement] * starts)
        assert [(g.before, g.after) for g in growth] == ([(total, needed)] if needed else [])


def test_a_guest_that_will_shrink_still_holds_its_pages_when_another_starts():
    plan = plan_for(
        HOST, Spec((replace(DB, memory_kib=2 * GIB), replace(DB, name="web", memory_kib=4 * GIB)))
    )
    host, running = with_pools(Pool(GIB, 8, 0)), [guest("db", 8)]
    assert not pool_growth(in_use(host, running), plan, [])
    assert pool_growth(in_use(host, running), plan, [plan.vms[1].placement])[0].after == 12


def test_pages_set_aside_count_once_whether_in_use_or_not():
    plan = plan_for(HOST, Spec((DB,), set_aside=(SetAside("dpdk", pages=(Pages(0, GIB, 2),)),)))
    for free in (0, 2):
        assert pool_growth(in_use(with_pools(Pool(GIB, 2, free))), plan, [])[0].after == 10


def test_pages_set_aside_count_in_a_pool_that_no_vm_uses():
    aside = (SetAside("dpdk", pages=(Pages(0, 2 * MIB, 512),)),)
    plan = plan_for(HOST, Spec((DB,), set_aside=aside))
    (grow,) = pool_growth(in_use(with_pools(Pool(2 * MIB, 0, 0), Pool(GIB, 8, 8))), plan, [])
    assert (grow.page_kib, grow.after) == (2 * MIB, 512)


@pytest.mark.parametrize(
    ("other_pool_gib", "ordinary_gib", "fits"),
    [(0, 0, True), (20, 0, True), (21, 0, False), (0, 20, True), (0, 21, False)],
)
def test_growth_stops_at_the_hosts_share(other_pool_gib, ordinary_gib, fits):
    """The host keeps 3.2 of 32 GiB, and the new pool takes 8."""
    plan, pages = plan_for(HOST, Spec((DB,))), other_pool_gib * 512
    host = with_pools(Pool(2 * MIB, pages, pages), Pool(GIB, 0, 0))
    running = [guest("db", ordinary_gib, page_kib=None)]
    growth = pool_growth(in_use(host, running), plan, [])
    if fits:
        check_host_share(in_use(host, running), plan, growth)
    else:
        with raising(Code("too-few-pages")):
            check_host_share(in_use(host, running), plan, growth)
