"""Profiles apply in order, then the spec file, then flags."""

from pathlib import Path

import pytest

from tests.support.said import Code
from vmplace.errors import InputError
from vmplace.model.request import Reserve, VmRequest
from vmplace.units import GIB
from vmplace.workflow.plan.inputs import PlanInputs, spec_from


def merged(text=None, **inputs):
    path = text and Path("s.yaml")
    return spec_from(PlanInputs(spec=path, **inputs), text and text.encode())


def vms(text=None, **inputs):
    return merged(text, **inputs)[0].vms


def test_a_count_alone_is_one_numbered_row():
    assert vms(vms=1) == (VmRequest("vm", count=1, numbered=True),)


def test_a_layout_and_a_manner_combine_in_either_order():
    row = VmRequest("vm", None, True, "node", realtime=True, emulator="core")
    assert vms(profiles=("per-node", "realtime")) == (row,)
    assert vms(profiles=("realtime", "per-node")) == (row,)


def test_a_profile_adds_no_vm_to_a_spec():
    spec, notices = merged("vms: [{name: a}, {name: b, vcpus: 4}]", profiles=("micro",))
    assert [(vm.name, vm.count, vm.vcpus) for vm in spec.vms] == [("a", 1, 2), ("b", 1, 4)]
    assert notices == []


def test_a_profile_without_effect_is_pointed_out():
    spec, (notice,) = merged(profiles=("per-node", "per-socket"))
    assert spec.vms[0].per == "socket"
    assert notice == Code("profile-unused", "per-node")


def test_a_spec_without_vms_shapes_those_of_a_profile():
    (row,) = vms("defaults: {vcpus: 4}", profiles=("oversubscribed",))
    assert (row.count, row.vcpus, row.cpus) == (None, 4, "shared")


def test_a_count_replaces_that_of_a_profile_or_of_the_only_entry():
    assert [(vm.count, vm.per) for vm in vms(vms=3, profiles=("per-node",))] == [(3, "node")]
    assert vms("vms: {name: web, count: 9}", vms=2)[0].names(2) == ["web1", "web2"]


def test_flags_resize_new_vms_only():
    text = "vms: [{name: a, vcpus: 2}, {domain: b}, {domain: c, vcpus: 6}]"
    rows = vms(text, vcpus=8, memory_kib=GIB, page_kib=0)
    sizes = [(vm.vcpus, vm.memory_kib, vm.page_kib) for vm in rows]
    assert sizes == [(8, GIB, 0), (None, None, 0), (6, None, 0)]


def test_a_domain_takes_a_profile_s_defaults_but_not_its_vms():
    (row,) = vms(profiles=("desktop",), domains=("win11",))
    assert (row.domain, row.constraints.core_kind) == ("win11", "fast")
    assert [vm.name for vm in vms(vms=2, domains=("win11",))] == ["vm", "win11"]


def test_a_later_way_to_reserve_undoes_an_earlier_one():
    text = "reserve: {cpus: 0-3, memory: 8G, memory_per_vm: 1G}"
    spec, _ = merged(text, vms=1, reserve_cores=2, reserve_memory={"memory_percent": 5})
    assert spec.reserve == Reserve(cores_per_node=2, memory_percent=5, per_vm_kib=GIB)


def test_a_path_names_a_profile_of_one_s_own(tmp_path):
    (tmp_path / "mine.yaml").write_text("defaults: {disk: a.img}\napart: {vms: [a, b]}")
    spec, _ = merged("apart: {vms: [c, d]}", profiles=(str(tmp_path / "mine.yaml"),))
    assert spec.vms[0].devices.disks == (f"{tmp_path}/a.img",)
    assert [group.vms for group in spec.groups] == [("a", "b"), ("c", "d")]


@pytest.mark.parametrize(
    ("text", "inputs", "says"),
    [
        (None, {}, "no VMs to plan"),
        (None, {"profiles": ("per-nod",)}, 'did you mean "per-node"'),
        (None, {"profiles": ("oversubscribed", "realtime")}, "needs its own cores"),
        (None, {"domains": ("a",), "vcpus": 4}, "keeps its size"),
        (None, {"domains": ("a", "a")}, "used twice"),
        ("vms: [{name: a}, {name: b}]", {"vms": 2}, "which of the 2 entries"),
    ],
)
def test_refusals(text, inputs, says):
    with pytest.raises(InputError) as caught:
        merged(text, **inputs)
    assert says in caught.value.message + caught.value.hint
