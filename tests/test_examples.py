"""The worked examples do what examples/README.md says of them."""

from pathlib import Path

import pytest

from tests.domain.helpers import schema_errors
from vmplace.workflow.plan.definitions import domain_trees
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import plan_from

EXAMPLES = Path(__file__).parents[1] / "examples"
INPUTS = {
    "database": {"host_source": "epyc-7601"},
    "large-database": {"host_source": "xeon-8480"},
    "workstation": {"host_source": "ryzen-7950x3d", "profiles": ("desktop",)},
    "gpu-server": {"host_source": "xeon-8480-8gpu"},
    "telco": {"host_source": "epyc-9655"},
    "router": {"host_source": "epyc-7601", "existing": (EXAMPLES / "router/running",)},
}


def planned(example):
    plan = plan_from(PlanInputs(EXAMPLES / example / "spec.yaml", **INPUTS[example]))
    return plan, {vm.name: vm.placement for vm in plan.vms}


@pytest.mark.libvirt
@pytest.mark.parametrize("example", INPUTS)
def test_the_xml_is_valid(example):
    for tree in domain_trees(planned(example)[0], None).values():
        assert schema_errors(tree) == ""


@pytest.mark.parametrize(
    "title", ["A database", "One large", "A passthrough", "A GPU", "A DPDK", "A telco"]
)
def test_the_output_shown_is_real_and_the_result_passes_the_audit(
    title, vmplace, tmp_path, monkeypatch
):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    section = (EXAMPLES / "README.md").read_text().partition(f"## {title}")[2]
    for step in section.split("```")[1].split("$ vmplace ")[1:]:
        command, *shown = step.splitlines()
        faulty = any(line.startswith("warning") for line in shown)
        printed = vmplace(*command.split(), status=int(faulty)).stdout
        assert [line for line in shown if line.removesuffix("...") not in printed] == []


def test_database():
    plan, vms = planned("database")
    primary, replica = (plan.host.cores_of(vms[name].cpus) for name in ("primary", "replica"))
    assert {core.socket for core in primary}.isdisjoint(core.socket for core in replica)
    assert [vm.floating for vm in vms.values()] == [False, False] + [True] * 6


def test_workstation():
    plan, vms = planned("workstation")
    cores = plan.host.cores_of(vms["win11"].cpus)
    assert [core.l3 for core in cores] == [0] * 8
    tree = domain_trees(plan, None)["win11"]
    assert tree.xpath("cpu/topology/@sockets | devices/hostdev//@bus") == ["1", "0x01"]
    assert tree.findtext("uuid") == "6b1f6c0e-52d4-4c0b-9a57-3e1d8a7c2f90"


def test_router():
    plan, vms = planned("router")
    cores = plan.host.cores_of(vms["router"].cpus)
    assert [core.node for core in cores] == [plan.host.device("0000:41:00.0").node] * 3
    assert all(cores.isdisjoint(plan.host.cores_of(held.cpus)) for held in plan.taken)
    assert plan.isolate and any((p.node, p.count) == (2, 10) for p in plan.pages)
