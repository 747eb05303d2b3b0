import subprocess

import pytest

from tests.support.said import Code, raising
from vmplace.host.detect import read_data
from vmplace.host.load import local_host
from vmplace.host.model import Core, Device, Node, Pool
from vmplace.host.snapshot import summary
from vmplace.units import GIB, MIB

needs_lstopo = pytest.mark.needs("lstopo-no-graphics")


def lstopo(*options):
    command = ["lstopo-no-graphics", "--of", "xml", *options]
    return read_data(subprocess.run(command, check=True, capture_output=True).stdout, "lstopo")


def thing(kind, *inside, **attributes):
    text = " ".join(f'{name}="{value}"' for name, value in attributes.items())
    return f'<object type="{kind}" {text}>{"".join(inside)}</object>'


def core(*cpus):
    return thing("Core", *(thing("PU", os_index=cpu) for cpu in cpus))


def read(machine, version=' version="2.0"', after=""):
    return read_data(f"<topology{version}>{machine}{after}</topology>".encode(), "host.xml")


@needs_lstopo
def test_this_machine_agrees_with_lstopo():
    ours, theirs = local_host(), lstopo("--disallowed", "--whole-io")
    assert [(c.cpus, c.node, c.l3, c.kind) for c in ours.cores] == [
        (c.cpus, c.node, c.l3, c.kind) for c in theirs.cores
    ]
    assert (summary(ours), ours.l3_kib) == (summary(theirs), theirs.l3_kib)
    assert (ours.arch, ours.kernel) == (theirs.arch, theirs.kernel)
    assert [n.memory_kib for n in ours.nodes] == [n.memory_kib for n in theirs.nodes]
    for device in theirs.devices:
        assert ours.device(device.address).pci_class == device.pci_class


@needs_lstopo
@pytest.mark.parametrize("flags", [[], ["--export-xml-flags", "1"]], ids=["v2", "v1"])
def test_what_hwloc_itself_writes(flags):
    host = lstopo("-i", "pack:2 numa:2(memory=1GiB) l3:3(size=8MiB) core:4 pu:2", *flags)
    assert summary(host) == {"cpus": 96, "cores": 48, "sockets": 2, "nodes": 4, "l3": 12}
    assert host.cores[-1] == Core((94, 95), 1, 3, 11)
    assert (host.node[3].memory_kib, host.l3_kib[0]) == (GIB, 8 * MIB)


def test_memory_nodes_do_not_take_their_neighbours_cpus():
    def numa(number, cpuset, **more):
        return thing("NUMANode", os_index=number, cpuset=cpuset, local_memory=2**30, **more)

    host = read(
        thing(
            "Machine",
            numa(0, "0x00000001,,0x00000001"),  # CXL memory, near every CPU
            numa(1, "0x1", subtype="HBM"),
            numa(2, "0x1"),
            numa(3, "0x00000001,,0x0"),
            numa(4, "0x00000001,,0x0"),
            core(0),
            core(64),
        )
    )
    assert [(c.cpus, c.node) for c in host.cores] == [((0,), 2), ((64,), 3)]
    assert list(host.node) == [0, 1, 2, 3, 4]


def test_version_1_with_a_memoryless_node_and_distances_in_file_order():
    latencies = "".join(f'<latency value="{v}"/>' for v in ("1.0", "1.6", "2.0", "1.0"))
    pages = '<page_type size="4096" count="9"/><page_type size="2097152" count="3"/>'
    cache = thing("Cache", core(0), depth=3, cache_size=2**23)
    host = read(
        thing(
            "Machine",
            f'<distances nbobjs="2" latency_base="10.0">{latencies}</distances>',
            thing(
                "Socket",
                thing("NUMANode", pages, cache, os_index=2, cpuset="0x1", local_memory=2**30),
                thing("NUMANode", core(1, 2), os_index=1, cpuset="0x6"),
                os_index=36,
            ),
            online_cpuset="0x3",
            complete_cpuset="0x7",
        ),
        version="",
    )
    assert host.cores == (Core((0,), 36, 2, 0), Core((1,), 36, 1))
    assert host.nodes == (
        Node(1, 0, (), {2: 20, 1: 10}),
        Node(2, GIB, (Pool(2 * MIB, 3),), {2: 10, 1: 16}),
    )
    assert host.offline == {2}


def test_version_1_without_nodes():
    host = read(thing("Machine", core(0, 1), local_memory=2**30), version="")
    assert (host.cores, host.nodes) == ((Core((0, 1), 0, 0),), (Node(0, GIB),))


@pytest.mark.parametrize(("version", "network", "other"), [("2.0", 2, 3), ("3.0", 16, 2)])
def test_devices_and_distances(version, network, other):
    def nic(address):
        names = thing("OSDev", name="eth0", osdev_type=network) * (address == "0000:C1:00.0")
        names += thing("OSDev", name="other", osdev_type=other)
        return thing("Bridge", thing("PCIDev", names, pci_busid=address, pci_type="0200 [1:2]"))

    def package(i, *more):
        node = thing("NUMANode", os_index=i, cpuset=f"0x{1 << i}")
        return thing("Package", node, core(i), *more, cpuset=f"0x{1 << i}")

    matrix = (
        '<distances2 type="NUMANode" kind="{}" indexing="os"><indexes>1 0</indexes>'
        "<u64values>10 {}</u64values><u64values>21 10</u64values></distances2>"
    )
    host = read(
        thing(
            "Machine", package(0), package(1, nic("0000:C1:00.0")), nic("0000:01:00.0"), cpuset=3
        ),
        f' version="{version}"',
        matrix.format(9, 99) + matrix.format(5, 32),  # the first is of bandwidths
    )
    assert host.devices == (
        Device("0000:01:00.0", None, "0200"),
        Device("0000:c1:00.0", 1, "0200", ("eth0",)),
    )
    assert (host.distance(1, 0), host.distance(0, 1), host.sockets) == (32, 21, (0, 1))


def test_core_kinds():
    kinds = '<cpukind cpuset="0x2"><info name="CoreType" value="IntelAtom"/></cpukind>'
    host = read(thing("Machine", core(0), core(1)), after=kinds)
    assert [c.kind for c in host.cores] == ["fast", "slow"]


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ("", "lists no CPUs"),
        (thing("Machine"), "lists no online CPUs"),
        (thing("Machine", core(0), core(0)), "CPU 0 more than once"),
        (thing("Machine", core("one")), Code("malformed", "os_index")),
        (thing("Machine", core(0), complete_cpuset="all"), "not a mask"),
        (thing("Machine", core(0), complete_cpuset="0x1" + "," * 600), Code("malformed", "16384")),
    ],
)
def test_damage_is_named(machine, message):
    with raising(message):
        read(machine)
