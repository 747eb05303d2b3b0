import pytest

from tests.domain.helpers import cells, domain, read
from tests.support.said import Code, raising
from vmplace.domain.read import parse_domain
from vmplace.errors import InputError
from vmplace.model.placement import Topology
from vmplace.units import GIB


def placement(*args, **fields):
    return read(domain(*args, **fields)).placement


def dimm(node):
    size = "<size unit='GiB'>1</size>"
    return f"<memory model='dimm'><target>{size}<node>{node}</node></target></memory>"


def test_an_unplaced_domain_may_run_anywhere():
    found = placement()
    assert (found.cpus, found.emulator, found.memory_nodes) == (set(), set(), set())
    assert [(c.vcpus, c.memory_kib, c.page_kib) for c in found.cells] == [
        ({0, 1, 2, 3}, 4 * GIB, None)
    ]
    assert not found.guest_numa


def test_threads_without_pins_take_the_vcpu_cpuset():
    found = placement(
        "<iothreads>2</iothreads><cputune><vcpupin vcpu='1' cpuset='9'/>"
        "<vcpupin vcpu='7' cpuset='8'/><iothreadpin iothread='2' cpuset='5'/></cputune>",
        vcpu="<vcpu cpuset='1-4,^2'>2</vcpu>",
    )
    assert found.pins == ({1, 3, 4}, {9})
    assert found.emulator == {1, 3, 4}
    assert found.iothreads == {1: {1, 3, 4}, 2: {5}}


def test_io_threads_do_not_follow_the_emulator_and_fill_the_lowest_ids():
    found = placement(
        "<iothreads>3</iothreads><iothreadids><iothread id='5'/><iothread id='1'/></iothreadids>"
        "<cputune><emulatorpin cpuset='3'/></cputune>"
    )
    assert found.iothreads == {1: set(), 2: set(), 5: set()}


def test_automatic_placement_drops_the_sets():
    found = placement(
        "<numatune><memory mode='interleave' placement='auto' nodeset='1'/></numatune>",
        vcpu="<vcpu placement='auto' cpuset='1'>1</vcpu>",
    )
    assert (found.automatic, found.cpus, found.memory_nodes) == (True, set(), set())


def test_listed_vcpus_override_current():
    vcpu = "<vcpu current='2'>4</vcpu>"
    assert placement(vcpu=vcpu).disabled == {2, 3}
    listed = "<vcpus><vcpu id='0' enabled='yes'/><vcpu id='3' enabled='yes'/></vcpus>"
    assert placement(listed, vcpu=vcpu).disabled == {1, 2}


@pytest.mark.parametrize(
    ("size", "unit", "kib"),
    [(2, "MB", 1954), (2, "m", 2048), (1, "GIB", GIB), (1025, "bytes", 2), (1, "kb", 1)],
)
def test_units_are_libvirts(size, unit, kib):
    page = f"<page size='{size}' unit='{unit}'/>"
    found = placement(f"<memoryBacking><hugepages>{page}</hugepages></memoryBacking>")
    assert found.cells[0].page_kib == kib


def test_cells_hold_their_devices_and_cell_0_the_unlisted_vcpus():
    found = placement(cells("1", "2", ""), dimm(1))
    assert [(c.vcpus, c.memory_kib // GIB) for c in found.cells] == [
        ({0, 1, 3}, 2),
        ({2}, 3),
        (set(), 2),
    ]


def test_a_file_backed_device_takes_no_host_memory():
    assert placement(cells("0-3"), dimm(0).replace("dimm", "nvdimm")).memory_kib == 2 * GIB


def test_memnode_wins_over_memory():
    found = placement(
        cells("0-1", "2-3") + "<numatune><memnode cellid='1' mode='preferred' nodeset='5'/>"
        "<memory mode='interleave' nodeset='0-1'/></numatune>"
    )
    assert [(c.nodes, c.mode) for c in found.cells] == [({0, 1}, "interleave"), ({5}, "preferred")]


@pytest.mark.parametrize(
    ("pages", "sizes"),
    [
        ("", [0, 0]),
        ("<page size='2048' nodeset='1'/>", [None, 2048]),
        ("<page size='2048' nodeset='0'/><page size='1' unit='G'/>", [2048, GIB]),
    ],
)
def test_page_nodesets_name_guest_cells(pages, sizes):
    backing = f"<memoryBacking><hugepages>{pages}</hugepages></memoryBacking>"
    assert [c.page_kib for c in placement(cells("0-1", "2-3") + backing).cells] == sizes


def test_distances_are_mirrored_and_cells_ordered_by_id():
    found = placement(
        "<cpu><topology sockets='2' cores='1' threads='2'/><numa><cell id='2' memory='1'/>"
        "<cell id='1' cpus='2-3' memory='2'/><cell id='0' cpus='0-1' memory='3'><distances>"
        "<sibling id='1' value='16'/></distances></cell></numa></cpu>"
    )
    assert [c.distances for c in found.cells] == [(10, 16, 20), (16, 10, 20), (20, 20, 10)]
    assert [c.memory_kib for c in found.cells] == [3, 2, 1]
    assert found.topology == Topology(sockets=2, threads=2)


def test_devices_are_traced_up_to_their_expander_bus():
    found = read(
        domain(
            cells("0-1", "2-3"),
            """<controller type='pci' index='1' model='pcie-expander-bus'>
                 <target><node>1</node></target></controller>
               <controller type='pci' index='10' model='pcie-root-port'>
                 <address type='pci' bus='0x01'/></controller>
               <hostdev type='pci'><source><address bus='65' slot='010' function='1'/></source>
                 <address type='pci' bus='0x0a'/></hostdev>
               <interface type='hostdev'>
                 <source><address type='pci' domain='0x10000' bus='0xAF'/></source></interface>
               <hostdev type='usb'><source><address bus='1' device='2'/></source></hostdev>""",
        )
    )
    assert found.hostdevs == ("0000:41:08.1", "10000:af:00.0")
    assert found.placement.device_cells == {"0000:41:08.1": 1}


def test_xen_ignores_qemus_elements_and_fixes_cells_to_nodes():
    body = "<numatune><memory nodeset='5'/></numatune><cputune><emulatorpin cpuset='1'/></cputune>"
    found = placement(body + cells("0-1", "2-3"), type="xen")
    assert ([c.nodes for c in found.cells], found.emulator) == ([{0}, {1}], set())
    assert placement(body, type="xen").memory_nodes == set()


def test_memory_is_shared_only_if_every_cell_is():
    shared = "<memoryBacking><access mode='shared'/></memoryBacking>"
    assert read(domain(shared)).shared_memory
    assert read(domain(cells("0-1", "2-3", extra="memAccess='shared'"))).shared_memory
    assert not read(domain(shared + cells("0-3", extra="memAccess='private'"))).shared_memory


@pytest.mark.parametrize(
    ("os_id", "expected"),
    [
        ("microsoft.com/win/11", "windows"),
        ("microsoft.com/win/2k19", "windows-server"),
        ("debian.org/debian/12", "other"),
    ],
)
def test_libosinfo_wins_over_hyperv_features(os_id, expected):
    hyperv = "<features><hyperv/></features>"
    info = "<libosinfo xmlns='http://libosinfo.org/xmlns/libvirt/domain/1.0'>"
    metadata = f"<metadata>{info}<os id='http://{os_id}'/></libosinfo></metadata>"
    assert read(domain(hyperv + metadata)).os == expected
    assert read(domain(hyperv)).os == "windows"


@pytest.mark.parametrize(
    ("body", "manager"),
    [
        (
            "<metadata><i xmlns='http://openstack.org/xmlns/libvirt/nova/1.1'/></metadata>",
            "OpenStack Nova",
        ),
        ("<metadata><kubevirt xmlns='http://kubevirt.io'/></metadata>", "KubeVirt"),
        ("<sysinfo><system><entry name='manufacturer'>oVirt</entry></system></sysinfo>", "oVirt"),
        ("<description>moved here from oVirt</description>", None),
    ],
)
def test_managers(body, manager):
    assert read(domain(body)).managed_by == manager


def pins(*cpusets):
    return "".join(f"<vcpupin vcpu='{i}' cpuset='{text}'/>" for i, text in enumerate(cpusets))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"vcpu": "<vcpu>four</vcpu>"}, '<vcpu> on line 1 has "four"'),
        ({"vcpu": "<vcpu>4097</vcpu>"}, 'has "4097"'),
        ({"vcpu": f"<vcpu>{'9' * 5000}</vcpu>"}, 'has "9999'),
        ({"vcpu": "<vcpu current='5'>4</vcpu>"}, 'current="5"'),
        ({"vcpu": "<vcpu cpuset='3-1'>4</vcpu>"}, "runs backwards"),
        ({"vcpu": "<vcpu cpuset='1,^1'>4</vcpu>"}, "empty cpuset"),
        ({"gib": "1.5"}, 'has "1.5"'),
        ({"gib": 0}, "has no memory"),
        ({"gib": 10**10}, "past the limit"),
        ({"body": "<currentMemory unit='Gi'>1</currentMemory>"}, 'unknown unit "Gi"'),
        ({"body": "<iothreads>1000000000</iothreads>"}, "<iothreads>"),
        ({"body": f"<cputune>{pins('1') * 2}</cputune>"}, "repeats vcpu 0"),
        (
            {"body": f"<cputune>{pins(*(f'{i}-16383' for i in range(200)))}</cputune>"},
            "past the limit",
        ),
        ({"body": "<cputune><iothreadpin iothread='1' cpuset='1'/></cputune>"}, "not declare"),
        ({"body": cells("0-2", "2-3")}, "vCPU 2, which is in another cell"),
        ({"body": cells("0-4")}, "vCPU 4, which does not exist"),
        ({"body": cells("0-3"), "devices": dimm(1)}, "<node>"),
        ({"body": "<numatune><memnode cellid='0' nodeset='1'/></numatune>"}, "names cell 0"),
        ({"body": "<numatune><memory mode='bind' nodeset='1'/></numatune>"}, 'mode="bind"'),
        ({"body": "<cpu><topology sockets='0' cores='1' threads='1'/></cpu>"}, 'sockets="0"'),
        ({"devices": "<hostdev type='pci'><source><address bus='zz'/></source></hostdev>"}, "zz"),
    ],
)
def test_bad_values_are_named(fields, message):
    with pytest.raises(InputError, match=r"^vm\.xml: ") as error:
        read(domain(**fields))
    assert message in error.value.message


def test_other_xml_is_not_a_domain():
    with raising(Code("wrong-format", "<network>")):
        parse_domain(b"<network/>", "net.xml")
