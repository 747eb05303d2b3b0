"""A fix on a host with fences, which follow the guests that it repins."""

from dataclasses import replace

import pytest

from tests.audit.domains import HOST, cores, pool_xml, xml
from tests.audit.fix.fixing import audited
from vmplace.host.model import Fence
from vmplace.workflow.fixing import plan_fix

PLACED = """<metadata>
  <v:placement xmlns:v='urn:vmplace:domain' version='1' policy='dedicated'/></metadata>"""


def fix_of(host, *texts):
    return plan_fix(audited(host, texts, running=True))


@pytest.mark.parametrize("enforced", [True, False])
def test_a_guest_is_repinned_though_its_new_cores_have_no_fence_yet(enforced):
    fix = fix_of(replace(HOST, fences=(), enforced=enforced), xml(), xml("b", cores(2, 3)))
    assert (len(fix.plan.vms), fix.left) == (1, ())


def test_an_unpinned_guest_that_the_fences_keep_off_is_left_alone():
    fences = (Fence("a", frozenset(cores(1))), Fence("b", frozenset(cores(3))))
    guests = xml(extra=PLACED), xml("b", cores(2, 3), extra=PLACED), pool_xml("floats", None)
    fix = fix_of(replace(HOST, fences=fences, enforced=True), *guests)
    assert "floats" not in [vm.name for vm in fix.plan.vms]
    assert fix.left == ()


def test_a_missing_fence_is_left_over_where_no_plan_helps():
    guests = xml(extra=PLACED), pool_xml("floats", None)
    fix = fix_of(replace(HOST, fences=(), enforced=True), *guests)
    assert (fix.plan, [finding.rule for finding in fix.left]) == (None, ["fence-missing"])
