"""The long forms of disks and networks, firmware and the TPM, from a spec to libvirt."""

import json
import subprocess
from dataclasses import replace

import pytest
from lxml import etree

from tests.domain.helpers import build, domain, read
from tests.support.embed import small_domain
from tests.support.pcihosts import at, changed, gpu_server
from tests.support.planning import plan_on, vm
from tests.support.said import Code
from vmplace.domain.pins import place_threads
from vmplace.errors import InputError
from vmplace.model.state import HostState
from vmplace.startable.checks import check_startable
from vmplace.workflow.apply.host import check_chosen_devices
from vmplace.xmlparse import parse_xml

WINDOWS = """os: windows, firmware: UEFI, tpm: yes,
  disk: [{path: /i/$name.img, format: qcow2, io: native, bus: sata}, /i/setup.iso,
         {path: /dev/vg/a, cache: writeback, io: io_uring}, {path: /i/b.qcow2, bus: scsi}],
  network: [{source: default, model: e1000e, mac: 52-54-00-AA-00-01}, default,
            {source: "bridge:br0", queues: 4}]"""


@pytest.fixture
def spec(tmp_path):
    def write(keys, more=""):
        path = tmp_path / "spec.yaml"
        path.write_text(f"vms: [{{name: a, vcpus: 1, memory: 64MiB, {keys}}}{more}]")
        return path

    return write


def planned(vmplace, path, *options, status=0):
    return vmplace("plan", path, "--host", "epyc-7601", *options, status=status)


def attributes(root, path):
    return [dict(element.attrib) for element in root.iterfind(path)]


def test_each_key_reaches_the_xml(vmplace, spec):
    root = parse_xml(planned(vmplace, spec(f"iothreads: 2, {WINDOWS}")).stdout.encode(), "xml")
    drivers = [
        (d.get("type"), d.get("cache"), d.get("io")) for d in root.iterfind(".//disk/driver")
    ]
    assert drivers == [
        ("qcow2", "none", "native"),
        ("raw", None, None),
        ("raw", "writeback", "io_uring"),
        ("qcow2", None, None),
    ]
    assert root.xpath(".//disk/target/@dev") == ["sda", "sdb", "vda", "sdc"]
    assert root.xpath(".//disk/source/@file")[0] == "/i/a.img"
    assert root.xpath(".//disk/driver/@iothread | .//controller/driver/@iothread") == ["1", "2"]
    assert root.xpath(".//interface/model/@type") == ["e1000e", "virtio", "virtio"]
    assert root.xpath(".//interface/mac/@address") == ["52:54:00:aa:00:01"]
    assert attributes(root, "devices/interface/driver") == [{"queues": "4"}]
    assert root.xpath("os/@firmware | os/firmware/feature/@enabled") == ["efi", "yes"]
    assert attributes(root, "devices/tpm/backend") == [{"type": "emulator", "version": "2.0"}]


@pytest.mark.needs("virt-xml-validate")
def test_libvirts_schema_takes_it_and_a_saved_plan_keeps_it(vmplace, spec, tmp_path):
    out = tmp_path / "out"
    planned(vmplace, spec(WINDOWS), "--out-dir", out)
    subprocess.run(["virt-xml-validate", out / "a.xml", "domain"], check=True)
    request = json.loads((out / "plan.json").read_text())["vms"][0]["request"]
    assert request["disks"] == ["/i/a.img", "/i/setup.iso", "/dev/vg/a", "/i/b.qcow2"]
    assert request["networks"] == ["default", "default", "bridge:br0"]
    assert vmplace("plan", out / "plan.json").stdout == (out / "a.xml").read_text()


def test_an_entrys_short_form_drops_the_options_of_the_defaults(vmplace, tmp_path):
    (tmp_path / "s.yaml").write_text(
        "defaults: {disk: {path: /$name.img, format: qcow2}}\n"
        "vms: [{name: a, vcpus: 2, memory: 1G, disk: /b.img}]"
    )
    assert "qcow2" not in planned(vmplace, tmp_path / "s.yaml").stdout


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ("disk: {format: raw}", "this entry of disk has no path"),
        ("disk: {path: a, fromat: raw}", Code("invalid-spec", "fromat")),
        ("disk: {path: a, format: qcow3}", Code("bad-value", "qcow3")),
        ("disk: {path: a, io: native, cache: writeback}", "native does not work with cache"),
        ("disk: {path: a.iso, bus: virtio}", "is a CD-ROM"),
        ("network: {source: n, mac: 52:54:00}", Code("bad-value", "52:54:00")),
        ("network: {source: n, mac: 01:00:5e:00:00:01}", "multicast"),
        ("network: {source: n, model: e1000, queues: 2}", "takes no queues"),
        ("count: 2, network: {source: n, mac: 52:54:00:00:00:01}", "cannot share a mac"),
        ("network: [&n {source: n, mac: 52:54:00:00:00:01}, *n]", Code("duplicate")),
        ("secure_boot: true", "only UEFI has"),
    ],
)
def test_mistakes_are_named_with_their_line(vmplace, spec, keys, says):
    error = planned(vmplace, spec(keys), status=2).stderr
    assert says in error
    assert "spec.yaml, line 1" in error
    assert "hint: " in error


def test_a_mac_that_another_domain_has_is_refused_unless_they_take_turns(vmplace, spec, tmp_path):
    path = spec("network: {source: n, mac: 52:54:00:00:00:0A}")
    other = planned(vmplace, path).stdout.replace("<name>a<", "<name>b<")
    (tmp_path / "b.xml").write_text(other)
    existing = ("--existing", tmp_path / "b.xml")
    assert 'which "b" has too' in planned(vmplace, path, *existing, status=2).stderr
    path = spec("network: {source: n, mac: 52:54:00:00:00:0A}, share_devices: true")
    assert Code("shared-mac", "b") in planned(vmplace, path, *existing).stderr


def test_xen_refuses_what_it_would_ignore(vmplace, spec):
    path = spec("disk: {path: /a, cache: none}")
    assert "has cache" in planned(vmplace, path, "--hypervisor", "xen", status=2).stderr


@pytest.mark.libvirt
def test_a_vm_that_exists_follows_its_entry(vmplace, embed, spec, tmp_path):
    (tmp_path / "a.img").touch()

    def apply(keys, status=0):
        options = ("--hypervisor", "qemu", "--reserve-cores", 0, "-c", embed.uri, "--yes")
        said = vmplace("apply", spec(f"hugepages: none, {keys}"), *options, status=status).stderr
        return said, etree.fromstring(embed.raw.lookupByName("a").XMLDesc())

    lo = "network: {source: 'bridge:lo'"
    _, first = apply(f"disk: {{path: a.img, bus: sata, io: native}}, {lo}, model: e1000e}}")
    changed = f"disk: {{path: a.img, bus: virtio, cache: writeback}}, {lo}, queues: 2}}"
    _, root = apply(changed)
    assert attributes(root, "devices/disk/target") == [{"dev": "vda", "bus": "virtio"}]
    assert root.xpath(".//disk/driver/@cache | .//disk/driver/@io") == ["writeback"]
    assert root.xpath(".//interface/model/@type | .//interface/driver/@queues") == ["virtio", "2"]
    assert root.xpath(".//mac/@address") == first.xpath(".//mac/@address")
    assert "nothing to change" in apply(changed)[0]
    assert "nothing to change" in apply("disk: a.img, network: 'bridge:lo'")[0]
    assert "but has bios" in apply(f"{changed}, firmware: uefi", status=2)[0]


def test_the_name_may_be_in_braces_and_no_other_word(vmplace, spec):
    root = parse_xml(planned(vmplace, spec("disk: '/${name}_os.qcow2'")).stdout.encode(), "xml")
    assert root.xpath(".//disk/source/@file") == ["/a_os.qcow2"]
    assert "${pool}" in planned(vmplace, spec("disk: '/${pool}/a.qcow2'"), status=2).stderr


def test_a_guest_with_an_iommu_that_gains_a_device_gets_caching_mode(vmplace, spec, tmp_path):
    def caching(keys, *options):
        planned(vmplace, spec(f"base: base.xml{keys}"), "--out-dir", tmp_path / "out", *options)
        return etree.parse(tmp_path / "out/a.xml").xpath("devices/iommu/driver/@caching_mode")

    (tmp_path / "base.xml").write_text("<domain><devices><iommu model='intel'/></devices></domain>")
    device = ", hostdev: '0000:41:00.0'"
    assert caching(device) == ["on"]
    assert caching("") == []
    assert caching(device, "--existing", tmp_path / "out/a.xml") == ["on"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({1: [], 2: [], 3: [], 4: []}, {1: [], 2: []}),
        ({1: [0], 3: [1, 2], 4: [3]}, {1: [0, 1, 2, 3]}),
        ({3: [0, 1], 4: [2, 3]}, {1: [0, 2], 2: [1, 3]}),
    ],
)
def test_a_disks_queues_leave_the_iothreads_that_go(before, after):
    def entry(thread):
        queues = "".join(f"<queue id='{queue}'/>" for queue in before[thread])
        return f"<iothread id='{thread}'>{queues}</iothread>"

    mapping = f"<iothreads>{''.join(map(entry, before))}</iothreads>"
    root = domain("<iothreads>4</iothreads>", f"<disk><driver queues='4'>{mapping}</driver></disk>")
    old = read(root).placement
    place_threads(root, old, replace(old, iothreads={t: old.iothreads[t] for t in (1, 2)}))
    entries = root.iterfind("devices/disk/driver/iothreads/iothread")
    assert {int(e.get("id")): list(map(int, e.xpath("queue/@id"))) for e in entries} == after


PF, VF, OTHER_VF = at(0x15, 0x25, 0x35)
SRIOV = changed(changed(gpu_server(), VF, physical_function=PF), OTHER_VF, physical_function=PF)


def passing(*devices, host=SRIOV):
    vms = (vm(f"vm{i}", 2, 1, hostdevs=some) for i, some in enumerate(devices))
    return plan_on(host, *vms)


@pytest.mark.parametrize("devices", [[(PF,), (VF,)], [(VF,), (PF,)], [(PF, VF)]])
def test_a_physical_function_and_its_virtual_one_are_not_both_passed(devices):
    with pytest.raises(InputError, match=f"{VF} .* virtual function of {PF}"):
        passing(*devices)
    assert len(passing((VF,), (OTHER_VF,)).vms) == 2


def test_a_physical_function_with_virtual_ones_stops_a_start():
    guest = read(build(SRIOV, hostdevs=(PF,))[0])
    with pytest.raises(InputError, match="has virtual functions"):
        check_startable(SRIOV, [guest], ["vm"])


@pytest.mark.parametrize("use", ["disk", "network"])
def test_apply_gives_no_vm_a_device_that_the_host_uses(use):
    plan = passing((PF,), host=gpu_server())
    check_chosen_devices(HostState(changed(gpu_server(), PF, host_use="console")), plan)
    with pytest.raises(InputError) as caught:
        check_chosen_devices(HostState(changed(gpu_server(), PF, host_use=use)), plan)
    assert caught.value == Code("in-use", "pci_0000_15_00_0")


@pytest.mark.libvirt
def test_a_saved_plan_gives_no_mac_that_a_later_domain_has(vmplace, embed, spec, tmp_path):
    mac = "52:54:00:00:00:0a"
    path = spec(f"hugepages: none, cpus: shared, network: {{source: 'bridge:lo', mac: {mac}}}")
    vmplace("plan", path, "--hypervisor", "qemu", "-c", embed.uri, "--out-dir", tmp_path / "out")
    interface = f"<interface type='user'><mac address='{mac}'/></interface>"
    embed.raw.defineXML(small_domain("b", devices=interface))
    said = vmplace("apply", tmp_path / "out/plan.json", "-c", embed.uri, "--yes", status=2).stderr
    assert mac in said
    assert [domain.name() for domain in embed.raw.listAllDomains()] == ["b"]
