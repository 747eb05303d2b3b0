import pytest
from lxml import etree

from tests.domain.helpers import build, cells, domain, plan_of, read, schema_errors
from tests.support.said import Code, raising
from vmplace.domain.notices import domain_notices
from vmplace.domain.read import parse_domain
from vmplace.domain.write import new_domain, to_text
from vmplace.errors import InputError
from vmplace.model.request import VmRequest
from vmplace.units import GIB

UUID = "<uuid>6b1c2a54-7f0e-4c57-9d0c-3a1f5e2b8c41</uuid>"


def disk(path, extra=""):
    return f"<disk type='file'><source file='{path}'/><target dev='vda'/>{extra}</disk>"


def row(base, count=2):
    plan = plan_of(VmRequest("web", count=count, vcpus=2, memory_kib=GIB, base="/base.xml"))
    return plan, [new_domain(vm, plan, base) for vm in plan.vms]


def test_no_identity_is_copied():
    base = domain(
        UUID + "<genid>6b1c2a54-7f0e-4c57-9d0c-3a1f5e2b8c42</genid>",
        "<interface type='network'><mac address='52:54:00:6b:1c:2a'/><target dev='vnet3'/>"
        "<source network='lan'/></interface><channel type='unix'>"
        "<source mode='bind' path='/run/libvirt/qemu/channel/6b-vm/agent'/></channel>",
    )
    base.find("os").append(base.makeelement("nvram", template="/VARS.fd"))
    base.find("os/nvram").text = "/nvram/6b_VARS.fd"
    for root in row(base)[1]:
        assert "6b" not in to_text(root)
        assert root.xpath("genid and os/nvram/@template and devices/interface/source/@network")


def with_state(variables, tpm):
    source = f"<backend type='emulator'><source type='dir' path='{tpm}'/></backend>"
    base = domain(devices=f"<tpm>{source}</tpm>")
    base.find("os").append(etree.fromstring(variables))
    return base


VARIABLES = [
    "<varstore template='/vars.json' path='/state/{}'/>",
    "<nvram template='/vars.fd'>/state/{}</nvram>",
    "<nvram template='/vars.fd' type='file'><source file='/state/{}'/></nvram>",
]


@pytest.mark.parametrize("variables", VARIABLES)
def test_each_copy_has_its_own_firmware_variables_and_tpm_state(variables):
    for root in row(with_state(variables.format("gold"), "/tpm/gold"))[1]:
        assert "gold" not in to_text(root)
        assert root.xpath("os/*/@template and devices/tpm/backend")
    for root in row(with_state(variables.format("${name}"), "/tpm/$name"))[1]:
        name = root.findtext("name")
        assert f"/state/{name}" in to_text(root)
        assert root.xpath("devices/tpm/backend/source/@path") == [f"/tpm/{name}"]


def test_another_word_in_braces_is_refused_only_in_a_path():
    with pytest.raises(InputError, match=r"\$\{pool\}"):
        row(domain(devices=disk("/${pool}/$name.qcow2")))
    _, roots = row(domain("<description>${name}: ${HOME}</description>"))
    assert roots[0].findtext("description") == "web1: ${HOME}"


@pytest.mark.parametrize("word", ["$name", "${name}"])
def test_each_vm_gets_its_name_in_paths(word):
    _, roots = row(domain(devices=disk(f"/images/{word}.qcow2")))
    paths = [root.find("devices/disk/source").get("file") for root in roots]
    assert paths == ["/images/web1.qcow2", "/images/web2.qcow2"]


@pytest.mark.parametrize(
    ("devices", "what"),
    [
        (disk("/images/os.raw"), "writable disk /images/os.raw"),
        ("<hostdev type='pci'><source><address bus='1'/></source></hostdev>", "host device"),
        ("<graphics type='vnc' port='5901'/>", "display port 5901"),
        ("<tpm><backend type='passthrough'><device path='/tpm0'/></backend></tpm>", "host TPM"),
        ("<pstore><path>/crash.raw</path></pstore>", "pstore /crash.raw"),
        ("<serial type='file'><source path='/log'/></serial>", "log file /log"),
    ],
)
def test_what_one_vm_can_use_is_not_given_to_two(devices, what):
    with pytest.raises(InputError, match=f'"web1" and "web2" would share the {what}'):
        row(domain(devices=devices))
    assert len(row(domain(devices=devices), count=1)[1]) == 1


@pytest.mark.parametrize("mark", ["<readonly/>", "<shareable/>", "<transient/>"])
def test_disks_that_are_meant_to_be_shared(mark):
    assert len(row(domain(devices=disk("/images/os.raw", mark)))[1]) == 2


def test_a_disk_of_another_domain_is_announced():
    base = domain(UUID, disk("/images/os.raw"))
    plan, _ = row(base, count=1)
    assert domain_notices(base, plan.vms[0], plan) == [
        '"web" uses the writable disk /images/os.raw of "vm": never run both at once'
    ]


@pytest.mark.libvirt
def test_the_bases_own_placement_is_replaced():
    old = (
        cells("0-1", "2-3") + "<cputune><vcpupin vcpu='3' cpuset='0'/></cputune>"
        "<numatune><memnode cellid='1' mode='strict' nodeset='7'/></numatune>"
    )
    base = domain(old, disk("/a.raw"), vcpu="<vcpu current='2'>4</vcpu>")
    for vcpus in (2, 4):
        root, placement = build(base_xml=base, vcpus=vcpus, disks=("/b.raw",))
        found = read(root).placement
        assert (found.pins, found.cells, found.disabled) == (placement.pins, placement.cells, set())
        assert root.xpath("devices/disk/target/@dev") == ["vda", "vdb"]
        assert not schema_errors(root)


@pytest.mark.libvirt
def test_a_base_may_hold_nothing_but_devices():
    root, placement = build(base_xml=parse_domain(b"<domain><devices/></domain>", "base.xml"))
    assert read(root).placement == placement
    assert not schema_errors(root)


def test_a_base_that_does_not_suit_the_plan():
    with raising(Code("unsupported", "xen")):
        build(base_xml=domain(type="xen"))
    with pytest.raises(InputError, match="its <hard_limit> is 2 GiB"):
        limit = "<memtune><hard_limit unit='G'>2</hard_limit></memtune>"
        build(base_xml=domain(limit, gib=1), page_kib=0)
