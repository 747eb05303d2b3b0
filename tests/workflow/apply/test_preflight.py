"""What apply finds out before its first change, on libvirt's real drivers."""

import re
import shutil

import pytest

from tests.hypervisor.guests import NEW, PASSWORD, THREE, database, edit, images
from tests.support.embed import small_domain
from tests.support.faults import CHANGES, around_libvirt
from tests.support.said import Code
from vmplace.domain.attached import Kind, Resource
from vmplace.errors import InputError
from vmplace.host.load import local_host
from vmplace.hypervisor.connection import Connection, connect
from vmplace.hypervisor.inventory import list_guests
from vmplace.hypervisor.pools import Grow
from vmplace.hypervisor.presence import look_for
from vmplace.units import MIB
from vmplace.workflow.apply.room import check_may_grow

pytestmark = pytest.mark.libvirt

SMALL = "vcpus: 1, memory: 32MiB, hugepages: none"
SHARED = f"{SMALL}, cpus: shared"
DISK = "<disk type='file'><source file='/db.img'/><target dev='vda'/></disk>"


@pytest.fixture
def write(tmp_path):
    def file(text, name="spec.yaml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return file


@pytest.fixture
def refused(apply):
    """The error of an apply that stops before any change, as its dry run does."""

    def run(*arguments, status=2, **options):
        calls = set()
        with around_libvirt(lambda name, call: calls.add(name) or call()):
            results = [
                apply(*arguments, *dry, status=status, **options) for dry in ([], ["--dry-run"])
            ]
        assert not calls & CHANGES
        real, dry = (result.stderr.partition("error:")[2] for result in results)
        assert real == dry
        return real

    return run


def running(embed):
    return [guest.name for guest in list_guests(embed) if guest.running]


@pytest.mark.parametrize(
    ("first", "then", "element"),
    [
        (database(), database(devices=DISK), "devices/disk"),
        (database(devices=DISK), database(), "devices/disk"),
        (
            database(devices=DISK),
            database(devices=DISK.replace("db.", "b.")),
            "devices/disk/source",
        ),
        (database(), database(extra="<title>new</title>"), "title"),
        (database(), database(extra="<cputune><quota>9000</quota></cputune>"), "cputune/quota"),
        (database(), database().replace("'pc'", "'q35'"), "os/type"),
    ],
    ids=["more", "less", "other", "title", "quota", "machine"],
)
def test_a_file_that_differs_beyond_placement_is_refused(
    apply, refused, write, state_dir, first, then, element
):
    apply("--cpus", "shared", "--domain", write(first, "db.xml"))
    assert f"<{element}>" in refused("--cpus", "shared", "--domain", write(then, "db.xml"))
    shutil.rmtree(state_dir)  # as from another machine
    for dry in ([], ["--dry-run"]):
        again = apply("--cpus", "shared", "--domain", write(first, "db.xml"), *dry)
        assert "nothing to change" in again.stderr


def test_what_libvirt_dropped_from_a_file_is_no_difference(apply, write):
    file = write(database(devices="<teleporter/>"), "db.xml")
    apply("--domain", file)
    assert "nothing to change" in apply("--domain", file).stderr


def test_a_password_that_is_not_set_is_named_but_not_shown(apply, write):
    apply("--domain", write(database(), "db.xml"))
    said = apply("--domain", write(database().replace(PASSWORD, "another"), "db.xml")).stderr
    assert Code("password-kept") in said and "nothing to change" not in said
    assert PASSWORD not in said and "another" not in said


@pytest.mark.parametrize("device", ["disk: a.qcow2", "network: lan", "network: 'bridge:br9'"])
def test_a_device_that_an_existing_vm_gains_is_looked_for(apply, write, device):
    apply(write(f"vms: [{{name: a, {SHARED}}}]"))
    assert (
        Code("resource-missing") in apply(write(f"vms: [{{name: a, {SHARED}, {device}}}]")).stderr
    )


def test_a_disk_under_a_snapshot_is_not_lacking_and_an_ejected_cd_is_only_named(
    embed, apply, write, tmp_path
):
    images(tmp_path, "a")
    apply(write(f"vms: [{{name: a, {SHARED}, disk: a.qcow2}}]"), "--start")
    embed.raw.lookupByName("a").snapshotCreateXML("<domainsnapshot/>", 16)  # disks only
    assert "nothing to change" in apply(tmp_path / "spec.yaml").stderr
    apply(write(f"vms: [{{name: a, {SHARED}, disk: [a.qcow2, cd.iso]}}]"))
    edit(embed, "a", f"<source file='{tmp_path}/cd.iso'/>", "")
    said = apply(tmp_path / "spec.yaml").stderr
    assert "change-media" in said and "nothing to change" not in said


@pytest.mark.parametrize(
    ("key", "named"),
    [
        ("disk: absent.qcow2", "the disk /.*/absent.qcow2"),
        ("disk: /dev/absent", "the disk /dev/absent"),
        ("network: absent", "the network absent"),
        ("network: 'bridge:absent0'", "the bridge absent0"),
    ],
)
def test_what_a_guest_lacks_is_named_and_stops_its_start(apply, refused, write, key, named):
    spec = write(f"vms: [{{name: a, {SHARED}, {key}}}]")
    named += " of a (does not exist|cannot be checked)"  # the second, beside a real daemon
    assert re.search(named, apply(spec, "--dry-run").stderr)
    assert re.search(named, apply(spec).stderr)
    if "does not exist" in apply(spec).stderr:
        assert re.search(named, refused(spec, "--start"))


def test_an_absent_pci_device_stops_a_start_and_an_optional_disk_does_not(apply, refused, write):
    address = "<address domain='0' bus='0xee' slot='0x1e' function='7'/>"
    device = f"<hostdev mode='subsystem' type='pci'><source>{address}</source></hostdev>"
    file = write(small_domain("a", devices=device), "a.xml")
    assert "0000:ee:1e.7" in refused("--domain", file, "--start")
    optional = DISK.replace("/><t", " startupPolicy='optional'/><t")
    apply("--domain", write(small_domain("a", devices=optional), "a.xml"), "--start")


def test_a_guest_that_no_emulator_can_run_is_refused(refused, write):
    file = write(
        small_domain("a")
        .replace("'qemu'", "'kvm'")
        .replace("x86_64", "aarch64")
        .replace("'pc'", "'virt'"),
        "a.xml",
    )
    assert "a kvm guest for aarch64" in refused("--domain", file)


def test_over_a_remote_connection_the_daemon_looks_for_a_defined_domains_disk(embed, tmp_path):
    remote, path = Connection(embed.raw, embed.uri, local=False), tmp_path / "db.img"
    uuid = embed.raw.defineXML(database(devices=DISK.replace("/db.img", str(path)))).UUIDString()
    disk = Resource(Kind.DISK, str(path))
    assert look_for(remote, disk, uuid).certain and not look_for(remote, disk).certain
    path.write_bytes(bytes(512))
    assert look_for(remote, disk, uuid) is None


def test_over_a_remote_connection_libvirts_own_lists_are_asked():
    with connect("test:///default", readonly=False) as connection:

        def found(kind, name):
            absence = look_for(connection, Resource(kind, name))
            return absence and absence.certain

        network = connection.raw.networkDefineXML("<network><name>off</name></network>")
        pool = connection.raw.storagePoolLookupByName("default-pool")
        volume = pool.createXML("<volume><name>a</name><capacity>1</capacity></volume>")
        try:
            assert look_for(connection, Resource(Kind.NETWORK, "off")).reason == "is not active"
            for kind, there, absent, certain in (
                (Kind.NETWORK, "default", "lan", True),
                (Kind.VOLUME, "default-pool/a", "default-pool/b", True),
                (Kind.DISK, "/default-pool/a", "/default-pool/b", False),
                (Kind.BRIDGE, "eth1", "br9", False),
            ):
                assert (found(kind, there), found(kind, absent)) == (None, certain)
            assert found(Kind.PCI_DEVICE, "0000:41:00.0")
        finally:
            network.undefine()
            volume.delete()


def test_a_disk_of_another_domain_is_refused_also_from_a_saved_plan_or_by_a_link(
    embed, apply, refused, vmplace, write, tmp_path
):
    images(tmp_path, "web1", "web2", "web3", "spare")
    (tmp_path / "link.qcow2").symlink_to("web2.qcow2")
    apply(write(THREE))
    for disk in ("web2", "link"):
        assert '"web2"' in refused(write(f"vms: [{{name: b, {SHARED}, disk: {disk}.qcow2}}]"))
    spec = write(f"vms: [{{name: b, {SHARED}, disk: spare.qcow2}}]")
    options = ("--hypervisor", "qemu", "--reserve-cores", "0", "-c", embed.uri, "--format", "json")
    plan = write(vmplace("plan", spec, *options).stdout, "plan.json")
    embed.raw.defineXML(database(devices=DISK.replace("/db.img", f"{tmp_path}/spare.qcow2")))
    assert 'belongs to "db"' in refused(plan, saved=True)


def test_of_two_vms_that_take_turns_only_one_runs(embed, apply, write, tmp_path):
    images(tmp_path, "one")
    games = f"{{name: games, {SHARED}, disk: one.qcow2, share_devices: true}}"
    both = write(f"vms: [{games}, {{name: work, {SHARED}, disk: one.qcow2}}]")
    said = apply(both, "--start").stderr
    assert Code("not-started", "games", "work") in said and "but not 1" in said
    alone = write(f"vms: [{games}]", "games.yaml")
    for spec in (both, alone):
        said = apply(spec, "--start").stderr
        assert '"work" runs with its disk' in said and "nothing to change" not in said
    assert running(embed) == ["work"]
    work = embed.raw.lookupByName("work")
    work.managedSave()
    assert '"work" was saved with its disk' in apply(alone, "--start").stderr
    work.managedSaveRemove()
    apply(alone, "--start")
    assert running(embed) == ["games"]


def test_pins_for_another_vcpu_count_wait_for_the_next_start(apply):
    apply(*NEW, "--cpus", "shared", "--start")
    for options in (["--live"], [], ["--live"]):
        result = apply(*NEW, "--cpus", "shared", "--vcpus", "2", *options)
        assert re.search("next VM start +vm1 +runs on with its present vCPU count", result.stdout)
        assert "--live" not in result.stdout and "repinned" not in result.stderr
    assert "waiting for the next start: vm1" in result.stderr


def test_what_a_transient_guest_never_gets_is_not_said_to_wait(embed, apply):
    embed.raw.createXML(database())
    for _ in range(2):
        result = apply("--domain", "db", "--live")
        assert Code("transient") in result.stderr
        assert "next VM start" not in result.stdout and "nothing to change" not in result.stderr


def test_a_transient_guest_that_is_in_place_is_told_that_it_cannot_autostart(embed, apply, write):
    entry = f"name: a, {SHARED}"
    apply(write(f"vms: [{{{entry}}}]"), "--start")
    embed.raw.lookupByName("a").undefine()
    said = apply(write(f"vms: [{{{entry}, autostart: true}}]")).stderr
    assert Code("transient") in said and "nothing to change" not in said


def test_a_disk_that_is_shared_through_a_link_is_named(apply, write, tmp_path):
    (tmp_path / "link.img").symlink_to("a.img")
    apply(write(f"vms: [{{name: a, {SHARED}, disk: a.img}}]"))
    in_turn = write(f"vms: [{{name: b, {SHARED}, disk: link.img, share_devices: true}}]")
    assert apply(in_turn).stderr.count("run one at a time") == 1


def test_no_guest_starts_on_cores_that_another_has_not_left(embed, apply, refused, write):
    a = f"{{name: a, {SMALL}, cpus: dedicated}}"
    apply(write(f"vms: [{a}]"), "--start")
    domain = embed.raw.lookupByName("a")
    domain.pinVcpu(0, tuple(not allowed for allowed in domain.vcpus()[1][0]))
    spec = write(f"vms: [{a}, {{name: b, {SMALL}, cpus: dedicated}}]")
    assert "pass --live" in refused(spec, "--start")
    assert Code("cores-shared-until-restart", "a", "b") in apply(spec).stderr
    assert Code("cores-shared-until-restart") not in apply(spec, "--start", "--live").stderr
    assert running(embed) == ["a", "b"]


def test_no_guest_starts_in_memory_that_another_has_not_left(embed, apply, refused, write):
    """The guests touch little of their memory. The host keeps all but 2,200 MiB of each node."""
    node = local_host().nodes[0]

    def spec(**sizes):
        keys = f"vcpus: 1, cpus: shared, hugepages: none, nodes: {node.id}"
        vms = ", ".join(f"{{name: {n}, memory: {mib}MiB, {keys}}}" for n, mib in sizes.items())
        kept = node.memory_kib - node.pooled_kib - 2200 * MIB
        return write(f"reserve: {{memory_per_node: {kept}KiB}}\nvms: [{vms}]")

    apply(spec(a=1400), "--start")
    error = refused(spec(a=32, b=1400), "--start", "--live")
    assert "short by 600 MiB until the restart of a" in error
    assert Code("memory-short-until-restart", "b") in apply(spec(a=32, b=1400)).stderr
    embed.raw.lookupByName("a").destroy()
    apply(spec(a=32, b=1400), "--start")
    assert running(embed) == ["a", "b"]


@pytest.mark.parametrize("change", [lambda cpus: [*cpus, True], lambda cpus: [*cpus[:-1], False]])
def test_cpus_that_came_or_went_since_libvirt_read_them(embed, refused, monkeypatch, change):
    """tests/lab switches real ones off."""
    cpus = change(embed.raw.getCPUMap()[1])
    monkeypatch.setattr(type(embed.raw), "getCPUMap", lambda _: (len(cpus), cpus, sum(cpus)))
    assert "libvirt and sysfs differ" in refused(*NEW)


def test_a_pool_does_not_grow_without_root(embed, monkeypatch):
    growth = [Grow(0, 2 * MIB, 0, 16)]
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    check_may_grow(Connection(embed.raw, "qemu:///system", local=True), growth)
    with pytest.raises(InputError, match="takes root"):
        check_may_grow(embed, growth)
