"""What the hypervisor can do, from each source that says."""

import json
from pathlib import Path

import pytest

from tests.host.dumps import Link
from tests.support.capabilities import XML
from tests.support.capabilities import read as read_capabilities
from tests.support.sysfs import FILES, read
from vmplace.host.abilities import has_mount
from vmplace.host.snapshot import dump_snapshot, read_snapshot
from vmplace.hypervisor.inventory import read_host
from vmplace.units import GIB, MIB

V2 = "cgroup2 /sys/fs/cgroup cgroup2 rw,nosuid 0 0\n"
CPUSET = "cgroup /sys/fs/cgroup/cpuset cgroup rw,cpuset 0 0\n"
CPU = "cgroup /sys/fs/cgroup/cpu,cpuacct cgroup rw,cpu,cpuacct 0 0\n"
PAGES = """hugetlbfs /dev/hugepages hugetlbfs rw,relatime,pagesize=2M 0 0
none /mnt/huge\\040pages hugetlbfs rw,pagesize=1024M,size=4294967296 0 0
"""


@pytest.mark.parametrize(
    ("mounts", "cgroup", "sizes"),
    [
        (V2 + PAGES, 2, (2 * MIB, GIB)),
        (V2 + CPU, 1, ()),
        (V2 + CPUSET, 2, ()),
        ("none /dev/hugepages hugetlbfs rw 0 0\nshort line", None, None),
        ("", None, None),
    ],
)
def test_mounts(mounts, cgroup, sizes):
    host = read(FILES | {"proc/mounts": mounts})
    assert (host.cgroup_version, host.mounted_page_kib) == (cgroup, sizes)
    assert read_snapshot(dump_snapshot(host).encode(), "x") == host


def test_a_devices_group_and_driver():
    folder = "sys/bus/pci/devices/0000:41:00.0"
    links = {
        f"{folder}/class": "0x030000",
        f"{folder}/iommu_group": Link("../../../kernel/iommu_groups/17"),
        f"{folder}/driver": Link("../../drivers/vfio-pci"),
    }
    host = read_snapshot(dump_snapshot(read(FILES | links)).encode(), "x")
    assert [(d.iommu_group, d.driver) for d in host.devices] == [(17, "vfio-pci")]


@pytest.mark.parametrize(
    ("models", "driver"),
    [("apparmor dac", "apparmor"), ("dac selinux", "selinux"), ("none dac", "none"), ("", None)],
)
def test_the_security_driver(models, driver):
    listed = "".join(f"<secmodel><model>{name}</model></secmodel>" for name in models.split())
    assert read_capabilities(XML.replace("</host>", listed + "</host>")).security_driver == driver


def test_vcpu_limits_are_those_of_the_hosts_own_architecture():
    text = XML.replace("'x86_64'>", "'x86_64'><machine maxCpus='288'>q35</machine>").replace(
        "'aarch64'>", "'aarch64'><machine maxCpus='512'>virt</machine><machine>old</machine>"
    )
    assert read_capabilities(text).max_vcpus == {"virt": 512}


def test_a_snapshot_of_the_first_release_knows_none_of_this():
    data = (Path(__file__).parents[1] / "formats/host-v1.json").read_bytes()
    assert "max_vcpus" not in json.loads(data)
    host = read_snapshot(data, "x")
    assert (host.security_driver, host.max_vcpus, has_mount(host, GIB)) == (None, {}, None)


@pytest.mark.libvirt
def test_a_connection_answers(embed):
    host = read_host(embed)
    assert (host.qemu_version, host.security_driver) == (embed.raw.getVersion(), "none")
    assert host.max_vcpus["pc"] == 255
    assert set(host.libvirt_page_kib) <= set(host.mounted_page_kib)
    assert embed.raw.listAllDomains() == []
