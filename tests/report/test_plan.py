"""A plan as a table and as a page."""

from dataclasses import replace
from pathlib import Path

import pytest
from click import unstyle
from lxml import html

from tests.support.embed import small_domain
from tests.support.said import Code
from vmplace.host.model import Pool
from vmplace.model.plan import Concession, Score
from vmplace.report.planpage import plan_page
from vmplace.report.plansummary import pool_notice, verdict
from vmplace.report.plantable import plan_table
from vmplace.report.planview import cpu_owners, memory_owners, vm_grid
from vmplace.units import GIB
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import plan_from

ROUTER = Path(__file__).parents[2] / "examples/router"


def planned(host="epyc-7601", **inputs):
    return plan_from(PlanInputs(host_source=host, **inputs))


def test_a_row_says_where_a_vm_is():
    (row,) = vm_grid(planned(vms=1, vcpus=96, memory_kib=200 * GIB)).rows
    assert row[:8] == ("vm1", "dedicated", "96", "200 GiB", "1G", "0-1", "0-7", "0-15")
    assert row[8].startswith("1-6,9-14,")


def test_the_table_and_the_page_explain():
    plan = planned(vms=2)
    first = replace(plan.vms[0], reasons=("by choice",), given_up=(Concession("a nap"),))
    plan = replace(plan, vms=(first, plan.vms[1]))
    assert "vm1\n  why:      by choice\n  given up: a nap\n" in plan_table(plan)
    assert "<li>by choice</li>" in plan_page(plan) and "<li>a nap</li>" in plan_page(plan)


def test_the_verdict_claims_no_more_than_is_proven():
    plan = replace(planned(vms=1), score=Score(1, 2, 3), bound=Score(1, 1, 2))
    cases = [(True, plan.bound), (True, plan.score), (False, plan.bound), (False, plan.score)]
    texts = [verdict(replace(plan, proven=proven, bound=bound)) for proven, bound in cases]
    assert ["not proven" in text for text in texts] == [False, False, True, True]
    assert ["as it can be" in text for text in texts] == [False, True, False, True]
    assert "1 socket, 1 node, 2 L3 groups" in texts[2]


def test_the_verdict_counts_no_l3_groups_on_a_host_without_them():
    assert "sockets and nodes" in verdict(planned("altra-q80", vms=2))


@pytest.mark.parametrize(
    ("host", "profile"),
    [("epyc-7601", "micro"), ("epyc-7601", "oversubscribed"), ("epyc-9655", "micro")],
)
def test_many_like_vms_stay_readable(host, profile):
    lines = unstyle(plan_table(planned(host, profiles=(profile,)))).splitlines()
    assert len(lines) < 120
    assert max(map(len, lines)) <= 120


def test_owners():
    plan = planned(spec=ROUTER / "spec.yaml", existing=(ROUTER / "running",))
    owners, router = cpu_owners(plan), min(plan.vms[0].placement.cpus)
    found = [owners.get(cpu) for cpu in (0, 19, 17, router, router + 64, 63)]
    assert found == ["host", "ovs-dpdk", "billing", "router", "router", None]
    memory = memory_owners(plan)
    assert (memory[2]["ovs-dpdk"], memory[2]["billing"]) == (2 * GIB, 12 * GIB)


def test_the_page_loads_nothing_and_keeps_names_as_text(tmp_path):
    (tmp_path / "d.xml").write_text(small_domain("&lt;script&gt;a,b"))
    page = html.fromstring(plan_page(planned(domains=(str(tmp_path / "d.xml"),))))
    assert not page.xpath("//script | //*[@src] | //link")
    assert "<script>a,b" in [cell.text_content() for cell in page.iter("td")]


def test_pools_are_asked_for_only_where_they_lack():
    plan = planned(vms=1, vcpus=2, memory_kib=4 * GIB)

    def with_pages(count):
        nodes = tuple(replace(node, pools=(Pool(GIB, count),)) for node in plan.host.nodes)
        return replace(plan, host=replace(plan.host, nodes=nodes))

    assert pool_notice(with_pages(3)) == Code("needs-pages", "1", "1 GiB")
    assert pool_notice(with_pages(4)) is None


@pytest.mark.parametrize("command", ["plan", "audit"])
def test_a_fleets_page_starts_with_a_link_to_each_host(vmplace, tmp_path, command):
    fleet, spec = tmp_path / "fleet.yaml", tmp_path / "spec.yaml"
    fleet.write_text("hosts: [{name: a, host: epyc-7601}, {name: b, host: ryzen-7950x3d}]")
    spec.write_text("vms: [{name: v, count: 2, vcpus: 2, memory: 1G}]\napart: {vms: v, by: host}")
    arguments = [spec] * (command == "plan")
    page = html.fromstring(
        vmplace(command, *arguments, "--fleet", fleet, "--format", "html").stdout
    )
    links = page.xpath("/html/body/table//a")
    assert [link.text for link in links] == ["a", "b"]
    for link in links:
        assert page.get_element_by_id(link.get("href")[1:]).findtext("h1").endswith(f" {link.text}")
