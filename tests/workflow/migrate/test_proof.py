"""What counts as the same storage, and as the same CPU, on two hosts.

No test has an NFS server or a SAN, so libvirt's test driver shows their pools and devices.
"""

from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from vmplace.domain.read import parse_domain
from vmplace.domain.storage import relabels_files
from vmplace.hypervisor.connection import connect
from vmplace.hypervisor.inventory import list_guests
from vmplace.hypervisor.migration import facts
from vmplace.hypervisor.migration.job import post_copy_obstacle
from vmplace.hypervisor.migration.record import Link
from vmplace.hypervisor.migration.volumes import Storage
from vmplace.model.migration import MigrationOptions, Obstacle
from vmplace.workflow.migrate import storage
from vmplace.workflow.migrate.storage import Fate, Target

pytestmark = pytest.mark.libvirt

WWN = "6001405aabbccddeeff0011223344556"
REFUSED = None


def disk(source, kind="file", more=""):
    return f"<disk type='{kind}'>{source}<target dev='vda'/>{more}</disk>"


def domain(devices, more=""):
    basics = "<name>vm</name><memory>8192</memory><os><type>hvm</type></os>"
    return f"<domain type='test'>{basics}<devices>{devices}</devices>{more}</domain>"


def nfs(server="filer", export="/vms", kind="netfs"):
    source = f"<host name='{server}'/><dir path='{export}'/>" * (kind == "netfs")
    return f"""<pool type='{kind}'><name>vms</name><source>{source}</source>
      <target><path>/vms</path></target>
      <volume><name>vm.img</name><capacity>1</capacity><target/></volume></pool>"""


def lun(node, wwn=WWN, link="wwn-0x"):
    return f"""<device><name>block</name><devnode type='dev'>{node}</devnode>
      <devnode type='link'>/dev/disk/by-id/{link}{wwn}</devnode>
      <capability type='storage'><block>{node}</block><size>1</size></capability></device>"""


@pytest.fixture
def fates(tmp_path):
    """The fate of each piece of a running guest's storage, between two hosts that have this."""

    def find(devices, here="", there="", **options):
        with ExitStack() as stack:
            hosts = []
            for name, body in (("here", here + domain(devices)), ("there", there)):
                (tmp_path / name).write_text(f"<node>{body}</node>")
                hosts.append(
                    stack.enter_context(connect(f"test://{tmp_path / name}", readonly=False))
                )
            [guest] = list_guests(hosts[0])
            departure = SimpleNamespace(
                storage=tuple(facts.held_by(Storage(hosts[0]), guest)),
                root=(root := parse_domain(guest.xml, "vm")),
                live=root,
            )
            ways = storage.passages(
                departure, Target(hosts[1], "there"), MigrationOptions(**options)
            )
            return [REFUSED if isinstance(way, Obstacle) else way.fate for way in ways]

    return find


FILE = disk("<source file='/vms/vm.img'/>")
VOLUME = disk("<source pool='vms' volume='vm.img'/>", "volume")
BLOCK = disk("<source dev='/dev/sdb'/>", "block")


@pytest.mark.parametrize("devices", [FILE, VOLUME])
@pytest.mark.parametrize(
    ("here", "there", "fate"),
    [
        (nfs(), nfs(), Fate.SAME),
        (nfs(), nfs(server="other"), REFUSED),
        (nfs(), nfs(export="/other"), REFUSED),
        (nfs(), nfs(kind="dir"), REFUSED),
        (nfs(), "", REFUSED),
        (nfs("localhost"), nfs("localhost"), REFUSED),
        (nfs(kind="dir"), nfs(kind="dir"), REFUSED),
    ],
    ids=range(7),
)
def test_a_pool_is_shared_only_if_both_hosts_have_its_source(fates, devices, here, there, fate):
    assert fates(devices, here, there) == [fate]
    assert fates(devices, here, there, copy_storage=True) == [fate]


def test_a_block_device_goes_by_its_wwid(fates):
    here, other = lun("/dev/sdb"), lun("/dev/sdb", WWN[::-1])
    assert fates(BLOCK, here, lun("/dev/sdb", link="scsi-3")) == [Fate.SAME]
    assert fates(BLOCK, here, here, copy_storage=True) == [Fate.SAME]
    assert fates(BLOCK, here, here, copy_disks=("/dev/sdb",)) == [REFUSED]  # onto itself
    assert fates(BLOCK, here, lun("/dev/sdc")) == [REFUSED]
    for options in ({}, {"copy_storage": True}, {"shared_storage": True}):
        assert fates(BLOCK, here, other, **options) == [REFUSED]
    assert fates(BLOCK, here, other, copy_disks=("/dev/sdb",)) == [Fate.OVERWRITES]
    by_id = disk(f"<source dev='/dev/disk/by-id/wwn-0x{WWN}'/>", "block")
    assert fates(by_id, here, lun("/dev/sdc")) == [Fate.SAME]


def test_a_serial_number_proves_nothing(fates):
    virtual = lun("/dev/sdb", "QEMU_HARDDISK_drive-scsi0", "scsi-0")
    assert fates(BLOCK, virtual, virtual) == [REFUSED]
    assert fates(BLOCK, virtual, virtual, shared_storage=True) == [Fate.VOUCHED]


@pytest.mark.parametrize(
    ("host", "found"),
    [
        ("<host name='filer'/>", []),
        ("<host name='127.0.0.1'/>", [REFUSED]),
        ("<host transport='unix' socket='/run/nbd'/>", [REFUSED]),
    ],
)
def test_a_network_disk_is_the_same_if_its_server_is(fates, host, found):
    assert fates(disk(f"<source protocol='nbd' name='vm'>{host}</source>", "network")) == found


def test_a_shared_disk_on_a_local_backing_file_is_refused(fates):
    under = "<backingStore type='file'><format type='raw'/><source file='/base'/></backingStore>"
    devices = disk("<source file='/vms/vm.img'/>", more=under)
    assert fates(devices, nfs(), nfs(), copy_storage=True) == [Fate.SAME, REFUSED]


def test_libvirts_check_of_files_stays_on_where_it_relabels_them():
    label = "<seclabel type='dynamic' model='dac' relabel='yes'/>"
    exempt = disk("<source file='/a'><seclabel model='dac' relabel='no'/></source>")
    cases = {(FILE, label): True, (FILE, ""): False, (exempt, label): False, (BLOCK, label): False}
    for parts, relabels in cases.items():
        assert relabels_files(parse_domain(domain(*parts).encode(), "vm")) is relabels


def of_version(connection, version):
    raw = SimpleNamespace(getLibVersion=lambda: version, baselineCPU=connection.raw.baselineCPU)
    return replace(connection, raw=raw)


@pytest.mark.parametrize(
    ("source", "destination", "resumable"),
    [
        (8_000_000, 9_000_000, False),
        (9_000_000, 9_000_000, True),
        (9_000_000, 11_003_000, False),
        (11_003_000, 11_004_000, True),
    ],
)
def test_post_copy_is_resumed_only_where_libvirt_can(source, destination, resumable):
    with connect("test:///default") as connection:
        hosts = (of_version(connection, version) for version in (source, destination))
        assert (post_copy_obstacle(Link(*hosts)) is None) is resumable


def test_features_that_an_older_libvirt_cannot_name_are_no_difference(monkeypatch):
    def differences(ours, theirs):
        monkeypatch.setattr(facts, "host_cpu", lambda *_: frozenset(theirs))
        with connect("test:///default", readonly=False) as connection:
            old, new = (of_version(connection, version) for version in (9_000_000, 11_003_000))
            departure = SimpleNamespace(host_cpu=frozenset(ours), root=None, origin=old)
            return facts.cpu_differences(departure, new)

    assert differences({"Skylake", "vmx"}, {"Skylake", "vmx", "vmx-ept"}) == set()
    assert differences({"vmx-ept"}, {"vmx-ept", "vmx-vpid"}) == {"vmx-vpid"}
    assert differences({"Skylake", "avx2"}, {"Skylake", "no avx2"}) == {"avx2", "no avx2"}
    assert differences({"Skylake"}, {"Icelake"}) == {"Skylake", "Icelake"}
