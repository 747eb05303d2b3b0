"""The PCI tree, from each source that has one."""

from dataclasses import replace

from tests.host.dumps import Link, sysfs_files, tar_bytes, write_folder
from tests.support.hosts import make_host
from tests.support.pcihosts import at, gpu_server
from vmplace import probe
from vmplace.host.detect import read_data
from vmplace.host.nodedev import pci_devices
from vmplace.host.pci import Device, Path
from vmplace.report.hosttable import host_table
from vmplace.units import GIB, MIB
from vmplace.xmlparse import parse_xml

PORT, NIC, VF, GPU, DISK, SPARE = "0000:40:01.0", *at(0x41), "0000:41:00.2", *at(0x42, 0x43, 0x44)


def described(address, pci_class, **more):
    folder = f"devices/pci0000:40/{PORT}/{address}"
    own = {"class": f"0x{pci_class}00", "numa_node": 1, "vendor": "0x8086", "device": "0x1592"}
    files = {f"sys/{folder}/{name}": value for name, value in (own | more).items()}
    return files | {f"sys/bus/pci/devices/{address}": Link(f"../../../{folder}")}


def test_sysfs(tmp_path):
    bars = [
        "0xa0000000 0xa0ffffff 0x40200",
        "0x2000000000 0x3fffffffff 0x14220c",
        "0x30 0x4f 0x101",
    ]
    subsystem = "devices/virtual/nvme-subsystem/nvme-subsys0"
    files = (
        sysfs_files(make_host(nodes=1))
        | described(NIC, "0200", **{"net/eth0/flags": "0x1003", "net/eth0/speed": 25000})
        | described(VF, "0200", physfn=Link(f"../{NIC}"), **{"net/eth1/flags": "0x1002"})
        | described(GPU, "0300", boot_vga=1, resource="\n".join(bars))
        | described(DISK, "0108", **{"nvme/nvme0/state": "live"})
        | described(SPARE, "0108", **{"nvme/nvme1/nvme1n1/size": 1})
        | {
            "sys/block/nvme0n1": Link(f"../{subsystem}/nvme0n1"),
            f"sys/{subsystem}/nvme0n1/nvme0n1p1/size": 1,
            f"sys/{subsystem}/nvme0n1/device": Link("../../nvme-subsys0"),
            f"sys/{subsystem}/nvme0": Link(f"../../../pci0000:40/{PORT}/{DISK}/nvme/nvme0"),
            "sys/block/nvme1n1": Link(f"../devices/pci0000:40/{PORT}/{SPARE}/nvme/nvme1/nvme1n1"),
        }
    )
    host = read_data(tar_bytes(files), "dump")
    assert host.devices == probe(str(write_folder(tmp_path, files))).devices
    assert [d.host_use for d in host.devices] == ["network", None, "console", "disk", None]
    assert {(d.pci_id, d.root_bus, d.parent) for d in host.devices} == {
        ("8086:1592", "0000:40", PORT)
    }
    assert host.device(GPU).bars_kib == (16 * MIB, 128 * GIB)
    assert host.device("eth0").speed_mbit == 25000
    assert host.pci.virtual_functions(host.device("eth0")) == [host.device("eth1")]
    mounted = read_data(tar_bytes(files | {"proc/mounts": "/dev/nvme1n1 /srv xfs rw 0 0"}), "dump")
    assert mounted.device(SPARE).host_use == "disk"


def test_libvirts_node_devices():
    path = f"<path>/sys/devices/pci0000:40/{PORT}/{VF}"
    documents = [
        f"""<device>{path}</path><driver><name>iavf</name></driver><capability type='pci'>
          <class>0x020000</class><domain>0</domain><bus>65</bus><slot>0</slot><function>2</function>
          <product id='0x1889'/><vendor id='0x8086'/><numa node='1'/><iommuGroup number='7'/>
          <capability type='phys_function'>
            <address domain='0x0000' bus='0x41' slot='0x00' function='0x0'/></capability>
        </capability></device>""",
        f"""<device>{path}/net/eth1</path><capability type='net'>
          <interface>eth1</interface><link speed='10000' state='up'/></capability></device>""",
    ]
    [device] = pci_devices([parse_xml(text.encode(), "device") for text in documents])
    known = Device(VF, 1, "0200", ("eth1",), 7, "iavf", "8086:1889", "0000:40", PORT, NIC)
    assert device == replace(known, speed_mbit=10000, host_use="network")


def test_hwloc(corpus):
    host = probe(str(corpus / "hosts/hwloc/xeon-8480-spr-snc4.xml"))
    gpu, own, other = map(host.device, ("0000:5f:00.0", "ibp94s0", "ibp218s0"))
    assert (gpu.pci_id, host.pci.switches(gpu)) == ("10de:2330", ("0000:5a:00.0",))
    assert (host.pci.path(gpu, own), host.pci.path(gpu, other)) == (Path.SWITCH, Path.SYSTEM)
    assert host.device("0000:4b:00.0").host_use == "disk"


def test_probe_lists_every_gpu_and_tells_them_from_a_bmcs_display():
    host = gpu_server()
    bmc = Device("0000:03:00.0", 0, "0300", pci_id="1a03:2000")
    rows = [
        row.split() for row in host_table(replace(host, devices=(bmc, *host.devices))).splitlines()
    ]
    assert sum("GPU" in row for row in rows) == 8
    assert ["0", "display", "0000:03:00.0", "1a03:2000"] in rows
    assert ["1", "GPU", "0000:44:00.0", "10de:2330", "switch", "41:00.0", "65", "nvidia"] in rows
