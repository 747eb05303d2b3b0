"""Devices by kind, and what counts where named devices pull apart."""

import itertools
import json
from dataclasses import replace

import pytest

from tests.support.hosts import make_host
from tests.support.papersite import Site
from tests.support.pcihosts import GPU, NIC, at, changed, gpu_server, switch
from tests.support.planning import nodes_of, plan_on, vm
from tests.support.said import Code, raising
from vmplace import probe
from vmplace.errors import DoesNotFitError, InputError
from vmplace.host.pci import Device
from vmplace.host.snapshot import dump_snapshot
from vmplace.model.devices import DeviceQuery

HOST = gpu_server()


def gpus(count=1):
    return (DeviceQuery("gpu", count=count),)


def given(plan):
    return {planned.name: planned.request.devices.hostdevs for planned in plan.vms}


def test_pairs_share_a_switch_and_vms_spread_over_the_nodes():
    plan = plan_on(HOST, vm("vm", 8, 8, count=2, queries=gpus(2)))
    assert given(plan) == {"vm1": at(0x13, 0x14), "vm2": at(0x33, 0x34)}
    assert nodes_of(plan) == {"vm1": {0}, "vm2": {1}} and plan.proven


def test_a_gpu_is_beside_its_nic():
    host = changed(HOST, *at(0x15), host_use="network")
    plan = plan_on(host, vm("a", 4, 4, queries=(*gpus(), DeviceQuery("nic"))))
    assert given(plan) == {"a": at(0x23, 0x25)}
    named = plan_on(HOST, vm("a", 4, 4, hostdevs=at(0x45), queries=gpus()))
    assert given(named) == {"a": at(0x45, 0x43)}


def test_devices_follow_the_cores_that_are_left():
    plan = plan_on(HOST, vm("db", 28, 8, nodes=frozenset([0])), vm("a", 8, 8, queries=gpus()))
    assert given(plan)["a"] == at(0x33) and nodes_of(plan)["a"] == {1}


def test_a_vm_that_takes_any_gpu_leaves_another_its_only_one():
    host = changed(HOST, *at(0x13), pci_id="1002:74a0")
    amd = (DeviceQuery(vendor="1002", device="74a0"),)
    plan = plan_on(host, vm("a", 8, 4, queries=gpus(7)), vm("b", 2, 4, queries=amd))
    assert given(plan)["b"] == at(0x13) and len({*given(plan)["a"], *at(0x13)}) == 8


def test_count_max_ends_with_the_devices_or_the_cores():
    entry = vm("vm", 4, 4, count=None, numbered=True, queries=gpus())
    assert len(plan_on(HOST, entry).vms) == 8
    assert len(plan_on(HOST, replace(entry, vcpus=30)).vms) == 2


def test_the_functions_of_a_card_go_along():
    audio = {"pci_class": "0403", "pci_id": "10de:22ba", "driver": "snd_hda_intel"}
    host = make_host(devices=tuple(switch(0x10, 0, [GPU, audio], [NIC, NIC])))
    for query, bus in ((DeviceQuery(vendor="10de"), 0x13), (DeviceQuery("nic"), 0x14)):
        plan = plan_on(host, vm("a", 2, 1, queries=(query,)))
        assert given(plan)["a"] == (f"0000:{bus:02x}:00.0", f"0000:{bus:02x}:00.1")
    with pytest.raises(DoesNotFitError, match="share an IOMMU group"):
        plan_on(host, vm("a", 2, 1, count=2, queries=(DeviceQuery("nic"),)))


def test_virtual_functions_of_an_uplink_but_never_the_uplink():
    uplink = Device("0000:81:00.0", 5, "0200", ("ens1f0",), 1, "ice", host_use="network")
    functions = [
        Device(f"0000:81:01.{n}", 5, "0200", (), 10 + n, "iavf", physical_function=uplink.address)
        for n in range(8)
    ]
    host = make_host(devices=(uplink, *functions))
    entry = vm("vm", 2, 1, count=3, queries=(DeviceQuery(vf_of="ens1f0", count=2),))
    plan = plan_on(host, entry)
    assert sorted(sum(given(plan).values(), ())) == [f.address for f in functions[:6]]
    assert set(map(min, nodes_of(plan).values())) == {5}
    with raising(Code("too-few-devices", "0000:81:00.0")):
        plan_on(host, vm("a", 2, 1, queries=(DeviceQuery("nic"),)))


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"host_use": "console"}, "0000:13:00.0 shows the host's console"),
        ({"iommu_group": 0x12}, "goes with 0000:15:00.0, which is in its IOMMU group and on the"),
    ],
)
def test_a_device_that_cannot_be_had_is_passed_over_and_named(fields, why):
    host = changed(HOST, *at(0x13), **fields)
    assert at(0x13)[0] not in given(plan_on(host, vm("a", 4, 4, queries=gpus(7))))["a"]
    with pytest.raises(DoesNotFitError, match=f"7 free, short by 1 .*{why}"):
        plan_on(host, vm("a", 4, 4, queries=gpus(8)))


def test_a_device_that_the_host_lacks_is_an_error_unless_it_lists_none():
    with raising(Code("not-on-host", "0000:99:00.0")):
        plan_on(HOST, vm("a", 2, 1, hostdevs=at(0x99)))
    with raising(Code("not-on-host")):
        plan_on(HOST, vm("a", 2, 1, queries=(DeviceQuery("nvme"),)))
    assert plan_on(make_host(), vm("a", 2, 1, hostdevs=at(0x99))).notices[0] == Code(
        "device-node-unknown"
    )


def test_a_group_that_cannot_be_passed_whole_is_an_error():
    host = changed(HOST, *at(0x14), iommu_group=0x10)
    with pytest.raises(InputError, match=r"shares IOMMU group 16 with 0000:14:00.0 \(nvidia\)"):
        plan_on(host, vm("a", 2, 1, hostdevs=at(0x13)))
    with pytest.raises(InputError, match=r'0000:14:00.0 of "b"'):
        plan_on(host, vm("a", 2, 1, hostdevs=at(0x13)), vm("b", 2, 1, hostdevs=at(0x14)))
    assert plan_on(host, vm("a", 2, 1, hostdevs=at(0x13, 0x14))).vms


@pytest.mark.parametrize(
    ("heavy", "light"),
    [
        ({"pci_class": "0300"}, {"pci_class": "0108"}),
        ({"pci_class": "0300"}, {"pci_class": "0c03"}),
        ({"pci_class": "0200", "speed_mbit": 100_000}, {"pci_class": "0200", "speed_mbit": 1000}),
    ],
)
def test_the_device_with_the_most_traffic_outweighs_three_others(heavy, light):
    others = (Device(address, 0, **light) for address in at(1, 2, 3))
    host = make_host(sockets=1, nodes=2, devices=(*others, Device(*at(4), 1, **heavy)))
    assert nodes_of(plan_on(host, vm("a", 4, 4, hostdevs=at(1, 2, 3, 4)))) == {"a": {1}}


def test_the_choice_stays_on_the_next_run(vmplace, tmp_path):
    (tmp_path / "host.json").write_text(dump_snapshot(HOST))
    site = Site(vmplace, tmp_path, tmp_path / "host.json")

    def run(*entries):
        site.plan(f"vms: [{', '.join(entries)}]")
        plan = json.loads((tmp_path / "out/plan.json").read_text())
        return {vm["request"]["name"]: vm["request"]["hostdevs"] for vm in plan["vms"]}

    late = "{name: z, hostdev: {class: gpu, count: 2}}"
    first, text = run(late), (site.domains / "z.xml").read_text()
    second = run("{name: a, vcpus: 8, hostdev: {class: GPU, count: 4}}", late)
    assert second["z"] == first["z"] and (site.domains / "z.xml").read_text() == text
    assert second["a"] == list(at(0x33, 0x34, 0x43, 0x44))
    assert run("{name: other, hostdev: {vendor: 0x10DE, device: 2330}}")["other"] == list(at(0x23))
    assert set(run(late.replace("2", "3"))["z"]) == {*first["z"], *at(0x24)}
    refusal = site.plan("vms: [{name: last, hostdev: {class: gpu}}]", status=3)
    assert Code("too-few-devices", "0000:13:00.0", "z") in refusal


@pytest.mark.parametrize("count", [1, 2, 4, 8])
@pytest.mark.parametrize("name", ["epyc-7402-rome-2s-nps1", "epyc-7a53-trento-nps4"])
def test_real_hosts_with_eight_gpus(corpus, name, count):
    host = probe(str(corpus / f"hosts/hwloc/{name}.xml"))
    fields = {"count": count, "numbered": True, "max_sizes": ("vcpus",)}
    plan = plan_on(host, vm("vm", None, 8, queries=gpus(8 // count), **fields))
    every = [device.address for device in host.devices if host.pci.kind(device) == "gpu"]
    assert sorted(sum(given(plan).values(), ())) == every
    nearest = min(map(host.paths_between, itertools.combinations(every, 8 // count)))
    for vm_name, addresses in given(plan).items():
        assert {host.device(address).node for address in addresses} == nodes_of(plan)[vm_name]
        assert host.paths_between(addresses) == nearest
    assert plan.proven
