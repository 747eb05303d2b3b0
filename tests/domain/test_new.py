"""New domains: their text, and what libvirt's schema and QEMU driver make of them."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from lxml import etree

from tests.domain.helpers import HOST, build, plan_of, read, reread, schema_errors
from tests.support.hosts import make_host
from tests.support.planning import plan_for
from tests.support.said import Code, raising
from tests.support.strategies import cases
from vmplace.domain.read import parse_domain
from vmplace.domain.write import new_domain, place_domain, to_text
from vmplace.errors import DoesNotFitError, InputError
from vmplace.host.model import Device
from vmplace.model.request import VmRequest
from vmplace.units import GIB

GOLDEN = Path(__file__).with_name("golden")
NICS = ("0000:01:00.0", "0000:01:00.1", "0000:21:00.0")
DEVICES = tuple(map(Device, NICS, (0, 0, 1)))
PCI_HOST = replace(HOST, devices=DEVICES)
ARM = make_host(nodes=1, l3=1, cores=16, threads=1, arch="aarch64", vendor="ARM", devices=DEVICES)
LARGE = make_host(nodes=1, l3=1, cores=100, vendor="Intel")
SPANNING = {"vcpus": 24, "memory_kib": 8 * GIB}
DISKS = ("/images/a&b.qcow2", "/dev/vg/data", "/images/setup.ISO")

KINDS = {
    "dedicated": {"disks": DISKS, "networks": ("default", "bridge:br0"), "iothreads": 2},
    "cells": {"host": PCI_HOST, "hostdevs": NICS, **SPANNING},
    "shared": {"cpus": "shared", "weight": 2.0},
    "realtime": {"realtime": True},
    "windows": {"os": "windows", "migratable": True},
    "aarch64": {"host": ARM, "hostdevs": NICS, "disks": DISKS, **SPANNING},
    "one-per-core": {"cpus": "one-per-core"},
    "automatic": {"cpus": "auto"},
    "interleaved": {"memory_mode": "interleave", **SPANNING},
    "preferred": {"memory_mode": "preferred", **SPANNING},
    "restrictive": {"memory_mode": "restrictive", "page_kib": 0, **SPANNING},
    "shared-wide": {"cpus": "shared", **SPANNING},
    "past-255-vcpus": {"host": LARGE, "vcpus": 288},
    "past-255-apic-ids": {"host": make_host(3, 1, 1, 34, vendor="Intel"), "vcpus": 198},
}
OTHER_ARCHITECTURES = ("ppc64le", "s390x", "riscv64")


@pytest.mark.parametrize("kind", list(KINDS)[:6])
def test_golden(kind, golden):
    golden(GOLDEN / f"{kind}.xml", to_text(build(**KINDS[kind])[0]))


def _has_kvm(connection, arch):
    capabilities = etree.fromstring(connection.raw.getCapabilities())
    return capabilities.find(f"guest/arch[@name='{arch}']/domain[@type='kvm']") is not None


@pytest.mark.libvirt
@pytest.mark.parametrize("hypervisor", ["kvm", "qemu"])
@pytest.mark.parametrize("kind", KINDS)
def test_libvirt_defines_it_and_keeps_its_placement(kind, hypervisor, embed):
    fields = {"name": "vm", "vcpus": 4, "memory_kib": 4 * GIB} | KINDS[kind]
    host = fields.pop("host", HOST)
    plan = plan_of(VmRequest.of(**fields), host=host, hypervisor=hypervisor)
    root = new_domain(plan.vms[0], plan)
    assert not schema_errors(root)
    if not _has_kvm(embed, host.arch):
        root.set("type", "qemu")
    stored = parse_domain(embed.raw.defineXMLFlags(to_text(root), 1).XMLDesc(3).encode(), kind)
    assert read(stored).placement == read(root).placement
    assert to_text(place_domain(stored, plan.vms[0], plan)) == to_text(stored)


@pytest.mark.libvirt
@pytest.mark.parametrize("arch", OTHER_ARCHITECTURES)
def test_other_architectures_pass_the_schema(arch):
    root, _ = build(make_host(arch=arch, vendor=""), disks=DISKS, **SPANNING)
    assert not schema_errors(root)
    assert root.xpath("features | cpu/feature | cpu/topology/@dies | cpu/cache") == []
    assert read(root).placement.guest_numa == (arch != "s390x")


@settings(max_examples=60)
@given(cases, st.sampled_from(["x86_64", "aarch64"]))
def test_reading_back_gives_the_planned_placement(case, arch):
    host, spec = case
    try:
        plan = plan_for(replace(host, arch=arch), spec)
    except (DoesNotFitError, InputError):
        assume(False)
    for vm in plan.vms:
        root = reread(new_domain(vm, plan))
        assert read(root).placement == vm.placement
        assert to_text(place_domain(root, vm, plan)) == to_text(root)


@pytest.mark.parametrize("kind", ["past-255-vcpus", "past-255-apic-ids", "cells"])
def test_only_large_guests_get_remapped_interrupts(kind):
    root, placement = build(**KINDS[kind])
    found = read(root)
    assert (placement.topology.apic_ids > 255) == (kind != "cells")
    assert found.split_irqchip == found.extended_interrupts == (kind != "cells")


def test_each_device_is_shown_in_the_cell_of_its_node():
    root, _ = build(**KINDS["cells"])
    placement = read(root).placement
    nodes = [placement.cells[placement.device_cells[nic]].nodes for nic in NICS]
    assert nodes == [{0}, {0}, {1}]


def test_emulation_asks_nothing_of_the_hosts_cpu():
    found = read(build(hypervisor="qemu")[0])
    assert found.cpu_mode != "host-passthrough"
    assert found.cpu_features == ()


def test_a_changed_spec_changes_a_created_domain_as_if_it_were_new():
    root, _ = build(realtime=True, iothreads=2, disks=DISKS[:2], **SPANNING)
    request = VmRequest.of(
        "vm", vcpus=2, memory_kib=GIB, cpus="shared", iothreads=1, migratable=True, disks=DISKS[:2]
    )
    plan = plan_of(request)
    changed = place_domain(root, plan.vms[0], plan)
    assert read(changed).placement == plan.vms[0].placement
    assert changed.xpath("devices/disk/driver/@iothread") == ["1", "1"]
    assert changed.xpath("memoryBacking | features/kvm | cpu[@migratable='off']") == []


def test_cells_with_memory_plugged_in_since_are_not_rewritten():
    root, _ = build(**SPANNING)
    root.find("devices").append(etree.fromstring("<memory model='dimm'/>"))
    plan = plan_of(VmRequest("vm", vcpus=2, memory_kib=GIB))
    with pytest.raises(InputError, match="its memory devices or latencies refer to them"):
        place_domain(root, plan.vms[0], plan)


def test_an_expander_bus_follows_its_device_into_a_flat_guest():
    root, _ = build(**KINDS["cells"])
    request = VmRequest.of("vm", vcpus=2, memory_kib=GIB, hostdevs=NICS)
    plan = plan_of(request, host=PCI_HOST)
    changed = place_domain(root, plan.vms[0], plan)
    assert changed.xpath("//controller/target/node") == []
    assert changed.xpath("//address/@*") == root.xpath("//address/@*")


def test_text_that_xml_cannot_hold_is_refused():
    with raising(Code("bad-value")):
        build(disks=("/images/\x07.raw",))
