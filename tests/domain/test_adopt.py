"""Existing domains: what changes, what stays and what is refused."""

from dataclasses import replace

import pytest

from tests.domain.helpers import (
    HOST,
    adopted,
    cells,
    domain,
    placed,
    plan_of,
    read,
    reread,
    without_placement,
)
from tests.support.hosts import make_host
from vmplace.domain.notices import domain_notices
from vmplace.domain.read import parse_domain
from vmplace.domain.write import to_text
from vmplace.errors import InputError
from vmplace.host.model import Device
from vmplace.units import GIB, MIB

DESKTOP = b"""<!-- kept in git -->
<domain type='kvm' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
    <name>vm</name>
    <uuid>6b1c2a54-7f0e-4c57-9d0c-3a1f5e2b8c41</uuid>
    <metadata>
        <app:note xmlns:app='urn:app'>mixed <b>content</b> </app:note>
    </metadata>
    <memory unit='GB'>8</memory>
    <currentMemory unit='GB'>6</currentMemory>
    <vcpu cpuset='0-3'>4</vcpu>
    <iothreadids>
        <iothread id='4'/>
    </iothreadids>
    <cputune>
        <!-- half a CPU each -->
        <shares>512</shares>
        <quota>50000</quota>
        <vcpupin vcpu='0' cpuset='0'/>
        <vcpusched vcpus='1' scheduler='rr' priority='7'/>
    </cputune>
    <os><type arch='x86_64' machine='pc-q35-7.2'>hvm</type></os>
    <cpu mode='host-model'/>
    <devices>
        <graphics type='vnc' passwd='hunter2'/>
        <hostdev mode='subsystem' type='pci'>
            <source><address bus='0x41'/></source>
            <address type='pci' bus='0x05'/>
        </hostdev>
    </devices>
    <qemu:commandline><qemu:arg value='-no-hpet'/></qemu:commandline>
</domain>
"""
GPU_HOST = replace(HOST, devices=(Device("0000:41:00.0", 5),))
HUGE = "<memoryBacking><hugepages/></memoryBacking>"


def dimm(source=""):
    target = "<target><size unit='GiB'>1</size><node>1</node></target>"
    return f"<memory model='dimm'>{source}{target}</memory>"


def test_only_the_placement_changes(golden, request):
    root = parse_domain(DESKTOP, "vm.xml")
    after = placed(root, GPU_HOST)
    assert without_placement(after) == without_placement(root)
    assert read(after).placement.memory_nodes == {5}
    assert to_text(root) == to_text(parse_domain(DESKTOP, "vm.xml"))
    golden(request.path.with_name("golden") / "adopted.xml", to_text(after))


@pytest.mark.parametrize("policy", [None, "shared", "one-per-core", "auto"])
def test_placing_it_again_changes_nothing(policy):
    once = reread(placed(domain(vcpu="<vcpu>24</vcpu>"), cpus=policy))
    assert read(once).cpu_policy == (policy or "dedicated")
    assert to_text(placed(once)) == to_text(once)


def test_the_default_page_size_stays_unnamed():
    root = domain(HUGE, vcpu="<vcpu>24</vcpu>")
    after = placed(root)
    assert [cell.page_kib for cell in read(after).placement.cells] == [0, 0]
    assert without_placement(after) == without_placement(root)


def test_pages_change_when_asked():
    anonymous = "<source type='anonymous'/><allocation mode='ondemand'/>"
    huge = placed(domain(f"<memoryBacking>{anonymous}</memoryBacking>"), page_kib=GIB)
    assert [e.tag for e in huge.find("memoryBacking")] == ["hugepages"]
    assert read(huge).placement.cells[0].page_kib == GIB
    assert placed(huge, page_kib=0).find("memoryBacking") is None


def test_a_page_nodeset_does_not_outlive_its_cells():
    page = "<hugepages><page size='2048' nodeset='0'/></hugepages>"
    after = placed(domain(f"<memoryBacking>{page}</memoryBacking>", vcpu="<vcpu>24</vcpu>"))
    assert [cell.page_kib for cell in read(after).placement.cells] == [2 * MIB] * 2


def test_cells_that_nothing_refers_to_go_and_their_memory_stays():
    after = read(placed(domain(cells("0-1", "2-3"), gib=1))).placement
    assert (after.guest_numa, after.memory_kib) == (False, 4 * GIB)


@pytest.mark.parametrize(
    ("body", "devices"),
    [
        (cells("0-1", "2-3") + "<maxMemory slots='2' unit='GiB'>8</maxMemory>", dimm()),
        (cells("0-3", ""), ""),
        (cells("0-1", "2-3").replace("id='1'", "id='1' memAccess='shared'"), ""),
        (
            cells("0-1", "2-3"),
            "<controller type='pci'><target><node>1</node></target></controller>",
        ),
    ],
)
def test_cells_that_other_xml_refers_to_stay(body, devices):
    root = domain(body, devices)
    after = placed(root)
    assert [c.attrib for c in after.iter("cell")] == [c.attrib for c in root.iter("cell")]
    assert all(len(cell.nodes) == 1 for cell in read(after).placement.cells)


@pytest.mark.parametrize(("vcpus", "count"), [(4, 1), (24, 2)])
@pytest.mark.parametrize(
    ("slots", "mapping"),
    [("<maxMemory slots='2' unit='GiB'>8</maxMemory>", ""), ("", "memAccess='shared'")],
)
def test_a_guest_that_needs_a_cell_keeps_one_and_may_get_more(slots, mapping, vcpus, count):
    root = domain(slots + cells("0-3", extra=mapping), vcpu=f"<vcpu>{vcpus}</vcpu>")
    after = reread(placed(root))
    assert len(after.findall("cpu/numa/cell")) == count
    assert read(after).shared_memory == bool(mapping)
    assert to_text(placed(after)) == to_text(after)


def test_a_memory_device_moves_with_its_cell():
    after = placed(domain(cells("0-1", "2-3"), dimm("<source><nodemask>9</nodemask></source>")))
    nodes = read(after).placement.cells[1].nodes
    assert {int(after.findtext("devices/memory/source/nodemask"))} == nodes


def test_hotpluggable_vcpus_keep_their_topology_and_all_get_cores():
    topology = "<cpu><topology sockets='3' cores='2' threads='1'/></cpu>"
    root = domain(topology, vcpu="<vcpu current='2'>6</vcpu>")
    before, after = read(root).placement, read(placed(root)).placement
    assert (after.topology, after.disabled) == (before.topology, before.disabled)
    assert len(after.dedicated_cpus) == 6


def test_vhost_user_gets_shared_memory():
    root = domain(devices="<interface type='vhostuser'/>", vcpu="<vcpu>24</vcpu>")
    assert read(placed(root)).shared_memory


def test_a_named_cpu_model_gets_no_feature_and_no_host_cache():
    after = placed(domain("<cpu><model>Skylake-Server</model></cpu>"))
    assert [child.tag for child in after.find("cpu")] == ["model", "topology"]


@pytest.mark.parametrize(
    ("fields", "asked", "reason"),
    [
        ({"type": "lxc"}, {}, 'its type is "lxc"'),
        (
            {
                "body": "<commandline xmlns='http://libvirt.org/schemas/domain/qemu/1.0'>"
                "<arg value='-numa'/></commandline>"
            },
            {},
            "-numa in its <qemu:commandline>",
        ),
        ({"body": cells("0-3", "")}, {"memory_kib": GIB}, "cells without vCPUs"),
        ({"vcpu": "<vcpu current='1'>4</vcpu>"}, {"vcpus": 8}, "hotpluggable vCPUs"),
        ({}, {"disks": ("/a.raw",)}, "keeps its devices"),
        (
            {"body": "<cputune><vcpusched vcpus='0' scheduler='fifo' priority='1'/></cputune>"},
            {"cpus": "shared"},
            "would starve",
        ),
    ],
)
def test_refusals_name_the_domain_and_the_reason(fields, asked, reason):
    with pytest.raises(InputError, match=f'^cannot place "vm": .*{reason}'):
        adopted(domain(**fields), **asked)


def test_another_architecture_is_a_notice():
    root = domain(type="qemu")
    plan = plan_of(adopted(root), host=make_host(arch="aarch64", vendor="ARM"))
    assert domain_notices(root, plan.vms[0], plan) == [
        '"vm" is a guest for x86_64, which this aarch64 host can only emulate'
    ]


def test_one_page_size_for_all_frees_cells_that_had_their_own():
    root = parse_domain(
        b"""<domain type='kvm'><name>vm</name><memory unit='GiB'>2</memory><vcpu>2</vcpu>
        <memoryBacking><hugepages><page size='1' unit='G' nodeset='0'/></hugepages></memoryBacking>
        <os><type arch='x86_64' machine='q35'>hvm</type></os>
        <cpu><numa><cell id='0' cpus='0' memory='1' unit='GiB'/>
        <cell id='1' cpus='1' memory='1' unit='GiB'/></numa></cpu></domain>""",
        "vm",
    )
    assert adopted(root).existing.fixed_cells
    assert not adopted(root, page_kib=2 * MIB).existing.fixed_cells


def test_a_balloon_that_stays_on_huge_pages_gets_a_notice():
    root = domain("<cpu mode='host-model'/>")
    plan = plan_of(adopted(root, page_kib=2 * MIB))
    assert domain_notices(root, plan.vms[0], plan) == [
        '"vm" keeps its balloon, which frees no huge pages; set its model to none'
    ]


@pytest.mark.parametrize("vcpus", [["0-3"], ["0-1", "2-3"]])
def test_one_page_element_is_left_when_the_cells_go(vcpus):
    pages = "<page size='2' unit='M'/>" + "".join(
        f"<page size='1' unit='G' nodeset='{cell}'/>" for cell in range(len(vcpus))
    )
    backing = f"<memoryBacking><hugepages>{pages}</hugepages></memoryBacking>"
    after = placed(domain(backing + cells(*vcpus)))
    assert [dict(page.attrib) for page in after.iter("page")] == [
        {"size": "1048576", "unit": "KiB"}
    ]
