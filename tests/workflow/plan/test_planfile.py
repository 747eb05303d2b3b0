"""Saved plans."""

import json
from pathlib import Path

import pytest

from tests.support.said import Code, raising
from vmplace.errors import InputError
from vmplace.inventory.planfile import dump_plan, read_plan
from vmplace.report.planpage import plan_page
from vmplace.report.plantable import plan_table
from vmplace.workflow.plan.definitions import domain_trees
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import plan_from

ROOT = Path(__file__).parents[3]
SAMPLE = ROOT / "tests/formats/plan-v1.json"


@pytest.mark.parametrize("example", ["database", "router", "workstation"])
def test_a_plan_survives_saving(example):
    existing = (ROOT / "examples/router/running",)
    spec = ROOT / "examples" / example / "spec.yaml"
    plan = plan_from(PlanInputs(spec, existing=existing, host_source="epyc-7601"))
    assert read_plan(dump_plan(plan).encode(), "plan.json") == plan


def test_version_1_still_opens():
    plan = read_plan(SAMPLE.read_bytes(), SAMPLE.name)
    assert [(vm.name, len(vm.placement.pins)) for vm in plan.vms] == [("vm1", 2), ("vm2", 2)]
    assert list(domain_trees(plan, None)) == ["vm1", "vm2"]


def edited(path, value):
    document = json.loads(SAMPLE.read_text())
    parent = document
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return json.dumps(document).encode()


FIRST = ("vms", 0, "placement")


@pytest.mark.parametrize(
    ("path", "value", "says"),
    [
        (("version",), 2, Code("newer-version", "2")),
        (("format",), "vmplace-host", Code("wrong-format")),
        (("host_cpus",), "999", Code("malformed", "999")),
        ((*FIRST, "name"), "../../x", "unsafe name"),
        ((*FIRST, "name"), "vm2", "two with one name"),
        ((*FIRST, "pins"), ["900", "901"], "which its host lacks"),
        ((*FIRST, "cells"), [], "has no memory"),
        ((*FIRST, "cells", 0, "nodes"), "7", "bound to nodes 7"),
        ((*FIRST, "cells", 0, "vcpus"), "0", "each vCPU once"),
        ((*FIRST, "topology", "cores"), 5, "topology"),
        ((*FIRST, "pins"), json.loads(SAMPLE.read_text())["vms"][1]["placement"]["pins"], "both"),
    ],
)
def test_a_damaged_plan_is_refused(path, value, says):
    with raising(says):
        read_plan(edited(path, value), "plan.json")


def paths(value, path=()):
    items = enumerate(value[:1]) if isinstance(value, list) else ()
    for key, item in value.items() if isinstance(value, dict) else items:
        yield (*path, key)
        yield from paths(item, (*path, key))


@pytest.mark.parametrize("value", [None, -1, 0, 10**30, "", "\x00", [], {}])
def test_no_edit_leads_to_a_traceback(value, monkeypatch):
    monkeypatch.setenv("LIBVIRT_DEFAULT_URI", "test:///default")  # an edit may name a domain
    refused = 0
    for path in paths(json.loads(SAMPLE.read_text())):
        try:
            plan = read_plan(edited(path, value), "plan.json")
            assert plan_table(plan) and plan_page(plan) and domain_trees(plan, None), path
        except InputError:
            refused += 1
    assert refused > 20
