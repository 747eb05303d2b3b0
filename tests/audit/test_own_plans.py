"""The planner and the audit check each other, through the real XML writer and reader."""

from collections import defaultdict
from dataclasses import replace

import pytest
from hypothesis import assume, example, given, settings

from tests.support.planning import plan_for
from tests.support.strategies import cases, random_case
from vmplace.audit.run import audit
from vmplace.audit.scene import Scene
from vmplace.domain.read import parse_domain, read_domain
from vmplace.domain.write import new_domain, to_text
from vmplace.errors import DoesNotFitError, InputError
from vmplace.host.bundled import NAMES
from vmplace.host.model import Pool
from vmplace.model.state import ExistingDomain, HostState
from vmplace.spec.profiles import profile_names
from vmplace.tuning.cmdline import cmdline_notices, kernel_cmdline
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import plan_from


def configured(plan):
    """The host with the pools, the isolation and the command line that the plan asks for."""
    pages = defaultdict(int, {(p.node, p.page_kib): p.count for p in plan.pages})
    host = plan.host
    nodes = tuple(
        replace(node, pools=tuple(Pool(kib, pages[node.id, kib]) for kib in host.huge_page_kib))
        for node in host.nodes
    )
    isolated = host.isolated | plan.isolate
    return replace(host, nodes=nodes, isolated=isolated, cmdline=kernel_cmdline(plan), unknown=())


def unannounced(plan):
    texts = {vm.name: to_text(new_domain(vm, plan)).encode() for vm in plan.vms}
    vms = tuple(
        ExistingDomain(name, read_domain(parse_domain(xml, name), name), file=f"/{name}.xml")
        for name, xml in texts.items()
    )
    announced = {(r, vm.name) for vm in plan.vms for given in vm.given_up for r in given.rules}
    # An isolated boot CPU is announced with the command line, not on a VM.
    isolated = plan.isolate | plan.host.isolated
    on_host = {"cmdline-conflict"} if 0 in isolated and cmdline_notices(plan) else set()
    return [
        (finding.rule, finding.domains, finding.message)
        for finding in audit(Scene(HostState(configured(plan), vms))).faults
        if finding.rule not in on_host
        and not any((finding.rule, name) in announced for name in finding.domains)
    ]


@settings(max_examples=100)
@given(cases)
@example(random_case(42071))  # someone else isolated the boot CPU
def test_a_plan_for_any_host_has_only_the_faults_that_it_announced(case):
    try:
        plan = plan_for(*case)
    except (DoesNotFitError, InputError):
        assume(False)
    assert unannounced(plan) == []


@pytest.mark.parametrize("host", NAMES)
def test_so_has_each_profile_on_each_bundled_host(host):
    for profile in profile_names():
        assert unannounced(plan_from(PlanInputs(profiles=(profile,), host_source=host))) == []
