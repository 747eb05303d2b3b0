"""The bundled profiles, on the bundled hosts."""

import pytest

from tests.domain.helpers import schema_errors
from vmplace.host.bundled import NAMES
from vmplace.spec.profiles import profile_names
from vmplace.workflow.plan.definitions import domain_trees
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import plan_from


def planned(*profiles, host="epyc-7601", **inputs):
    return plan_from(PlanInputs(profiles=profiles, host_source=host, **inputs))


def test_listing_and_showing(vmplace):
    lines = vmplace("profiles").stdout.splitlines()[1:]
    assert len(lines) == 10
    assert all(len(line.split()) > 3 for line in lines)
    assert "realtime: true" in vmplace("profiles", "realtime").stdout
    assert 'did you mean "micro"?' in vmplace("profiles", "mikro", status=2).stderr


@pytest.mark.libvirt
@pytest.mark.parametrize("host", NAMES)
@pytest.mark.parametrize("profile", profile_names())
def test_every_profile_gives_valid_xml_on_every_host(profile, host):
    trees = domain_trees(planned(profile, host=host), None)
    assert trees
    for tree in trees.values():
        assert schema_errors(tree) == ""


@pytest.mark.parametrize(
    ("profile", "vms", "nodes_each"),
    [
        ("one-large", 1, 8),
        ("per-socket", 2, 4),
        ("two-per-socket", 4, 2),
        ("per-node", 8, 1),
        ("per-l3", 16, 1),
        ("micro", 56, 1),
        ("oversubscribed", 224, 1),
    ],
)
def test_layouts_on_the_reference_host(profile, vms, nodes_each):
    spans = [len(vm.placement.memory_nodes) for vm in planned(profile).vms]
    assert spans == [nodes_each] * vms


def test_micro_with_one_vcpu_runs_the_emulator_on_the_sibling():
    for vm in planned("micro", vcpus=1).vms:
        assert vm.placement.emulator == {cpu + 64 for cpu in vm.placement.cpus}


def test_realtime_combines_with_a_layout():
    plan = planned("per-node", "realtime")
    assert len(plan.vms) == 8
    for placement in (vm.placement for vm in plan.vms):
        assert placement.locked and placement.realtime_vcpus and 0 not in placement.realtime_vcpus
        assert placement.emulator.isdisjoint(plan.host_cpus | placement.cpus)


def test_desktop_takes_the_larger_l3_and_leaves_the_host_memory():
    plan = planned("desktop", host="ryzen-7950x3d")
    (placement,) = (vm.placement for vm in plan.vms)
    assert {core.l3 for core in plan.host.cores_of(placement.cpus)} == {0}
    assert placement.memory_kib <= plan.host.nodes[0].memory_kib * 0.6
    assert placement.topology.sockets == 1


def test_desktop_takes_fast_cores():
    plan = planned("desktop", host="core-i9-13900k")
    assert {core.kind for core in plan.host.cores_of(plan.vms[0].placement.cpus)} == {"fast"}


def test_auto_numa_pins_nothing():
    for tree in domain_trees(planned("auto-numa", vms=2), None).values():
        assert tree.xpath("vcpu/@placement") == ["auto"] and not tree.xpath("cputune/vcpupin")
