"""What a guest is shown of its devices, and what adoption says of all that it takes or leaves."""

from dataclasses import replace

import pytest

from tests.audit.domains import ARGUMENT, cores, hostdev, xml
from tests.audit.domains import HOST as PLAIN
from tests.domain.helpers import build, reread, schema_errors
from tests.support.pcihosts import GPU, at, gpu_server, switch
from tests.support.said import Code
from vmplace.domain.pci import bus_of, passed_through, read_device_cells
from vmplace.domain.read import parse_domain
from vmplace.domain.write import to_text
from vmplace.host.snapshot import dump_snapshot
from vmplace.units import GIB

HOST = gpu_server()
EVERY = at(*(bus + n for bus in (0x10, 0x20, 0x30, 0x40) for n in (3, 4, 5)))
VHOST_USER = """<interface type='vhostuser'><source type='unix' path='/run/$name' mode='server'/>
  <model type='virtio'/></interface>"""


def above(root, address):
    """The controllers from a device up to the root, as (model, index)."""
    buses = {int(c.get("index")): c for c in root.iterfind("devices/controller[@type='pci']")}
    element, found = passed_through(root)[address], []
    while index := bus_of(element):
        element = buses[index]
        found.append((element.get("model").removeprefix("pcie-"), index))
    return found


@pytest.fixture
def adopt(vmplace, tmp_path):
    """Plan a domain's XML on a host. Returns the new tree and the notices."""

    def run(text, host, *options, how="--domain"):
        (tmp_path / "a.xml").write_text(text)
        (tmp_path / "host.json").write_text(dump_snapshot(host))
        done = vmplace("plan", how, tmp_path / "a.xml", "--host", tmp_path / "host.json", *options)
        return parse_domain(done.stdout.encode(), "a"), done.stderr

    return run


def test_each_device_is_in_its_cell_behind_the_switch_of_its_neighbours():
    root, _ = build(HOST, vcpus=56, memory_kib=200 * GIB, hostdevs=EVERY)
    assert read_device_cells(root) == {a: HOST.device(a).node for a in EVERY}
    models = ["switch-downstream-port", "switch-upstream-port", "root-port", "expander-bus"]
    assert all([model for model, _ in above(root, address)] == models for address in EVERY)
    switches = [above(root, address)[1] for address in EVERY]
    assert [switches.index(switch) for switch in switches] == [0] * 3 + [3] * 3 + [6] * 3 + [9] * 3
    # An expander's numbers must hold its own bus, and one for each of the ten bridges below it.
    assert root.xpath("devices/controller/target/@busNr") == ["245", "234"]
    assert int(root.findtext("devices/controller/pcihole64")) == 2 * 8 * 128 * GIB


def test_a_guest_with_one_cell_gets_a_switch_only_for_cards_that_share_one():
    root, _ = build(HOST, hostdevs=at(0x13, 0x15, 0x25))
    assert above(root, *at(0x13))[1] == above(root, *at(0x15))[1] and not above(root, *at(0x25))
    assert build(HOST, hostdevs=at(0x15))[0].find("devices/controller") is None


def test_a_cards_functions_share_a_slot():
    host = gpu_server(devices=tuple(switch(0x10, 1, [GPU, {"pci_class": "0403"}])))
    root, _ = build(host, vcpus=56, hostdevs=("0000:13:00.0", "0000:13:00.1"))
    first, second = (dict(address.attrib) for address in root.iterfind("devices/hostdev/address"))
    assert first.pop("multifunction") == "on" and second == first | {"function": "0x1"}


@pytest.mark.libvirt
@pytest.mark.parametrize("vcpus", [4, 56])
def test_libvirt_keeps_the_tree(embed, vcpus):
    root, _ = build(HOST, "qemu", vcpus=vcpus, hostdevs=EVERY, page_kib=0)
    assert schema_errors(root) == ""
    defined = embed.raw.defineXMLFlags(to_text(root), 1)
    stored = parse_domain(defined.XMLDesc().encode(), "vm")
    assert all(above(stored, address) == above(reread(root), address) for address in EVERY)
    assert stored.find("devices/controller/pcihole64") is not None


def test_an_adopted_guest_gets_buses_or_is_told_what_it_would_gain(adopt):
    wide = {"pins": (), "vcpus": 56, "nodes": None, "emulator": None}
    root, said = adopt(xml(**wide, devices=hostdev(0x13) + hostdev(0x33)), HOST)
    assert list(read_device_cells(root).values()) == [0, 1] and Code("devices-not-told") not in said

    address = "<address type='pci' domain='0' bus='0' slot='{}' function='0'/></hostdev>"
    devices = [hostdev(bus).replace("</hostdev>", address.format(bus)) for bus in (0x13, 0x14)]
    root, said = adopt(xml(**wide, devices="".join(devices)), HOST)
    assert root.xpath("devices/hostdev/address/@slot") == ["19", "20"]
    assert Code("devices-not-told", "0000:13:00.0, 0000:14:00.0", "switch") in said


def test_a_cache_element_stays_or_a_notice_says_why_not(adopt):
    passthrough = "<cache mode='passthrough'/>"
    root, said = adopt(xml(cpu=passthrough), PLAIN)
    assert root.find("cpu/cache") is not None and Code("loses-element") not in said
    root, said = adopt(xml(pins=cores(1, 2, 3, 4, 5, 6), cpu=passthrough), PLAIN)
    assert root.find("cpu/cache") is None and "loses its <cache>, as the host's description" in said


def test_whatever_else_goes_is_named(adopt):
    hint = "<features><kvm><hidden state='on'/><hint-dedicated state='on'/></kvm></features>"
    _, said = adopt(
        xml(extra=hint, backing="<hugepages/>"), PLAIN, "--cpus", "shared", "--hugepages", "none"
    )
    assert "loses its <hint-dedicated>" in said and "loses its <memoryBacking>" in said


@pytest.mark.parametrize(("features", "lacks"), [("+topoext", False), ("kvm=off", True)])
def test_a_cpu_argument_stays_and_counts(adopt, features, lacks):
    root, said = adopt(xml(extra=ARGUMENT.format(features)), replace(PLAIN, vendor="AMD"))
    assert root.xpath("*/*/@value") == ["-cpu", f"host,{features}"]
    assert root.find("cpu/feature") is None and ("add +topoext" in said) == lacks


@pytest.mark.parametrize("how", [["--domain"], ["--base", "--vms", "1", "--cpus", "shared"]])
def test_a_vhost_user_interface_gets_shared_huge_pages(adopt, how):
    root, _ = adopt(xml(devices=VHOST_USER), PLAIN, *how[1:], how=how[0])
    assert root.xpath("memoryBacking/hugepages/page/@size | */access/@mode") == ["2048", "shared"]
    root, _ = adopt(xml(devices=VHOST_USER), PLAIN, *how[1:], "--hugepages", "none", how=how[0])
    assert root.find("memoryBacking/hugepages") is None
