from dataclasses import replace

import pytest

from tests.host.dumps import CPU, NODE, Link, sysfs_files, without, write_folder
from tests.support.hosts import make_host
from tests.support.said import Code, raising
from tests.support.sysfs import FILES, HOST, read
from vmplace.host.bootargs import isolated_by
from vmplace.host.load import load_host
from vmplace.host.model import Device, Pool
from vmplace.idset import format_ids
from vmplace.units import GIB, MIB

ONE_NODE = sysfs_files(make_host(sockets=1, nodes=1, l3=1, cores=4))


def test_files_may_end_in_nuls():
    assert read(FILES, end="\n\0\0").cores == HOST.cores


def test_offline_cpus_are_left_out_of_stale_lists():
    host = read(without(FILES, f"{CPU}/online") | {f"{CPU}/cpu8/online": 0})
    assert (host.cores[0].cpus, host.offline) == ((0,), {8})
    assert 8 not in host.node_cpus(0)


def test_an_online_cpu_that_is_not_described_is_noted():
    host = read(without(FILES, "cpu15/"))
    assert Code("cpus-not-described", 15) in host.unknown
    assert not host.offline


def test_nodes_may_list_cpus_only_as_entries():
    entries = {f"{NODE}/node{c.node}/cpu{cpu}": Link("gone") for cpu, c in HOST.core_of.items()}
    assert read(without(FILES, "cpulist") | entries).cores == HOST.cores


def test_cpus_in_no_node():
    host = read(without(FILES, "node0/"))
    assert [core.node for core in host.cores] == [None] * 4 + [1] * 4
    assert host.node[1].distances == {1: 10}
    assert Code("cpus-without-node", "0-3,8-11") in host.unknown


def test_a_cpu_in_every_node_follows_its_own_link():
    everywhere = {f"{NODE}/node{n}/cpulist": "0-15" for n in (0, 1)}
    links = {f"{CPU}/cpu{cpu}/node{c.node}": Link("gone") for cpu, c in HOST.core_of.items()}
    assert read(FILES | everywhere | links).cores == HOST.cores
    assert list(read(FILES | everywhere).node_cores) == [0]


def test_sockets_without_ids_come_from_their_lists_or_else_from_nodes():
    unnumbered = {path: -1 for path in FILES if path.endswith("physical_package_id")}
    lists = {f"{CPU}/cpu{cpu}/topology/core_siblings_list": "0-15" for cpu in HOST.cpus}
    assert read(FILES | unnumbered | lists).sockets == (0,)
    host = read(FILES | unnumbered)
    assert host.cores == HOST.cores
    assert Code("no-sockets") in host.unknown


@pytest.mark.parametrize("missing", ["meminfo", NODE])
def test_one_node_takes_the_whole_hosts_memory_and_pools(missing):
    pool = "sys/kernel/mm/hugepages/hugepages-2048kB"
    whole = {"proc/meminfo": "MemTotal: 4096 kB", f"{pool}/nr_hugepages": 2}
    node = read(without(ONE_NODE, missing) | whole).node[0]
    assert (node.memory_kib, node.pools) == (4096, (Pool(2 * MIB, 2),))


def test_several_nodes_never_share_out_the_hosts_memory():
    host = read(without(FILES, "meminfo") | {"proc/meminfo": "MemTotal: 4096 kB"})
    assert [node.memory_kib for node in host.nodes] == [None, None]
    assert Code("no-node-memory") in host.unknown


def test_pools_give_the_page_sizes():
    pool = f"{NODE}/node1/hugepages/hugepages-524288kB"
    host = read(FILES | {f"{pool}/nr_hugepages": 4, f"{pool}/free_hugepages": 1})
    assert (host.node[1].pools, host.huge_page_kib) == ((Pool(512 * MIB, 4, 1),), (512 * MIB,))
    assert Code("no-page-sizes") not in host.unknown


@pytest.mark.parametrize(
    ("cpuinfo", "arch", "vendor", "sizes"),
    [
        ("vendor_id: AuthenticAMD\ncpu family: 23", "x86_64", "AMD", (2 * MIB, GIB)),
        ("vendor_id: GenuineIntel\ncpu family: 6\nflags: pse lm", "x86_64", "Intel", (2 * MIB,)),
        ("CPU implementer\t: 0x41\nCPU architecture: 8", "aarch64", "", (2 * MIB, GIB)),
        ("cpu\t\t: POWER9, altivec supported", "ppc64le", "", ()),
        ("vendor_id       : IBM/S390", "s390x", "IBM/S390", (MIB,)),
    ],
)
def test_architecture_and_its_usual_pages(cpuinfo, arch, vendor, sizes):
    host = read(FILES | {"proc/cpuinfo": cpuinfo})
    assert (host.arch, host.vendor, host.huge_page_kib) == (arch, vendor, sizes)


def test_without_proc_the_modalias_names_the_cpu():
    host = read(FILES | {f"{CPU}/modalias": "cpu:type:x86,ven0002fam0017mod0001:feature:,0000"})
    assert (host.vendor, Code("no-architecture") in host.unknown) == ("AMD", False)
    assert read(FILES | {f"{CPU}/modalias": "cpu:type:aarch64:feature:,0000"}).arch == "aarch64"


def test_what_hwloc_notes_beside_the_files():
    info = "OSRelease: 5.4.0-1\nHostName: kvm1\nArchitecture: aarch64"
    host = read(FILES | {"proc/hwloc-nofile-info": info})
    assert (host.name, host.kernel, host.arch) == ("kvm1", "5.4.0-1", "aarch64")


@pytest.mark.parametrize(
    ("cmdline", "expected"),
    [
        ("quiet isolcpus=2-3,7 ro", "2-3,7"),
        ("isolcpus=managed_irq,2-3", ""),
        ("isolcpus=nohz,domain,managed_irq,2-3", "2-3"),
        ("isolcpus=12-N", "12-15"),
        ("isolcpus=all:1/8", "0,8"),
        ("isolcpus=0-7:2/4 isolcpus=9", "0-1,4-5"),  # the kernel keeps the first
        ("isolcpus=2-16", ""),  # and drops a list that goes past its last CPU
        ("skew.isolcpus=1 -- isolcpus=2", ""),
    ],
)
def test_isolcpus(cmdline, expected):
    assert format_ids(isolated_by(cmdline, 15)) == expected


def test_the_kernels_own_list_of_isolated_cpus_comes_first():
    files = FILES | {"proc/cmdline": "isolcpus=1,9,40", f"{CPU}/possible": "0-63"}
    assert read(files).isolated == set()
    assert read(without(files, "isolated")).isolated == {1, 9}


@pytest.mark.parametrize(
    "evidence",
    [
        {"sys/devices/cpu_atom/cpus": "2-3,6-7"},
        {f"{CPU}/cpu{i}/cpu_capacity": n for i, n in enumerate([1024, 997, 731, 718])},
        {
            f"{CPU}/cpu{i}/cpufreq/cpuinfo_max_freq": mhz * 1000
            for i, mhz in enumerate([5200, 5000, 3900, 3900])
        },
    ],
)
def test_core_kinds(evidence):
    assert [core.kind for core in read(ONE_NODE | evidence).cores] == ["fast"] * 2 + ["slow"] * 2


def test_devices_in_a_folder_and_an_archive(tmp_path):
    nic, disk = "devices/pci0000:40/0000:40:01.0/0000:41:00.0", "devices/pci10000:00/10000:00:04.0"
    files = FILES | {
        f"sys/{nic}/numa_node": 1,
        f"sys/{nic}/class": "0x020000",
        f"sys/{nic}/virtio0/net/eth0/mtu": 1500,
        f"sys/{disk}/numa_node": -1,
        f"sys/{disk}/class": "0x010802",
        "sys/class/net/eth0": Link(f"../../{nic}/virtio0/net/eth0"),
        "sys/class/net/lo": Link("../../devices/virtual/net/lo"),
        "sys/bus/pci/devices/10000:00:04.0": Link(f"../../../{disk}"),
    }
    host = read(files)
    assert host.devices == (
        Device("0000:41:00.0", 1, "0200", ("eth0",), root_bus="0000:40", parent="0000:40:01.0"),
        Device("10000:00:04.0", None, "0108", root_bus="10000:00"),
    )
    assert load_host(str(write_folder(tmp_path / "dump", files))) == host


@pytest.mark.parametrize("named", ["", "report", "report/root", "report/root/sys"])
def test_a_folder_at_any_level(tmp_path, named):
    write_folder(tmp_path / "report/root", FILES | {"proc/cmdline": "quiet"})
    host = load_host(str(tmp_path / named))
    assert (host.cores, host.cmdline) == (HOST.cores, "quiet")


def test_a_renamed_sys_folder_borrows_nothing_from_beside_it(tmp_path):
    write_folder(tmp_path, FILES | {"proc/cmdline": "quiet"})
    host = load_host(str((tmp_path / "sys").rename(tmp_path / "copy")))
    assert (host.cores, host.cmdline) == (HOST.cores, None)


def test_a_folder_of_several_hosts_is_refused(tmp_path):
    for name in "ab":
        write_folder(tmp_path / name, ONE_NODE)
    with raising(Code("wrong-format", "a/", "b/")):
        load_host(str(tmp_path))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (without(FILES, "thread_siblings"), "no CPU with its siblings"),
        (FILES | {f"{NODE}/node0/cpulist": "0-x"}, "node0/cpulist"),
        (without(FILES, "cpulist") | {f"{NODE}/node0/cpumap": "zz"}, "not a mask"),
        (FILES | {f"{NODE}/node0/distance": "10 far"}, Code("malformed", "node0/distance")),
        (FILES | {f"{CPU}/online": "0-99999"}, "past the limit"),
        ({"etc/motd": "hello"}, Code("wrong-format", "sys/devices/system/cpu")),
    ],
)
def test_damage_is_named(files, message):
    with raising(message):
        read(files)


def test_a_memoryless_node_is_not_an_unknown_one():
    nodes = (HOST.nodes[0], replace(HOST.nodes[1], memory_kib=0))
    assert read(sysfs_files(replace(HOST, nodes=nodes))).nodes == nodes
