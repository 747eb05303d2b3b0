"""The huge pages that an apply needs beside a stopped domain that vmplace did not place."""

from dataclasses import replace

from tests.support.planning import plan_on, vm
from vmplace import probe
from vmplace.capacity.pages import larger_pools
from vmplace.host.model import Pages, Pool
from vmplace.model.domain import Domain
from vmplace.model.request import Spec
from vmplace.model.state import ExistingDomain, HostState
from vmplace.planner.plan import make_plan
from vmplace.units import GIB

EPYC = probe("epyc-7601")
HOST = replace(EPYC, nodes=(replace(EPYC.nodes[0], pools=(Pool(GIB, 8),)), *EPYC.nodes[1:]))
DB = vm("db", 4, 8, nodes=frozenset([0]), page_kib=GIB)
[PLACED] = plan_on(HOST, DB).vms
OLD = ExistingDomain("old", Domain(replace(PLACED.placement, name="old")))


def growth(*domains, **fields):
    state = HostState(HOST, domains)
    return larger_pools(state, make_plan(state, Spec((DB,), **fields)), [])


def test_a_new_vm_leaves_the_stopped_domain_its_pages():
    assert growth(OLD) == [Pages(0, GIB, 16)]
    assert growth(OLD, ignore_stopped=True) == []


def test_a_vm_that_shares_the_pool_already_needs_no_larger_one():
    ours = Domain(PLACED.placement, created=True, cpu_policy="dedicated")
    assert growth(OLD, ExistingDomain("db", ours)) == []
