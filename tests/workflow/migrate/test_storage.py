"""A disk is proven to be the same, is copied to an empty place, or is named by the operator.

Each daemon has a pool named "images" in a folder of its own, so one name stands for two files.
"""

import subprocess

import pytest

from tests.support.faults import around_libvirt, failure
from vmplace.hypervisor.connection import libvirt

pytestmark = [pytest.mark.libvirt, pytest.mark.xdist_group("migration")]

LOOPBACK = ["--migrate-uri", "tcp://127.0.0.1"]  # libvirt copies no disk over a unix socket
COPY = ["--copy-storage", *LOOPBACK]
OURS, THEIRS = (word.ljust(2**20, b"\0") for word in (b"ours", b"theirs"))


def disk(source="pool='images' volume='vm.img'", kind="volume", more="", image="raw"):
    parts = f"<driver type='{image}'/><source {source}/><target dev='vda'/>{more}"
    return f"<disk type='{kind}'>{parts}</disk>"


def write(path, data):
    path.write_bytes(data)
    path.chmod(0o666)
    return path


def start_pool(host, folder):
    xml = f"<pool type='dir'><name>images</name><target><path>{folder}</path></target></pool>"
    return host.raw.storagePoolCreateXML(xml)


@pytest.fixture
def images(site, tmp_path):
    """The path of vm.img on each host. Only host a has that file."""
    paths = {}
    for host in site.hosts:
        folder = host.folder / tmp_path.name
        folder.mkdir()
        folder.chmod(0o777)
        paths[host.name] = folder / "vm.img"
        if host is site.a:
            write(paths["a"], OURS)
        start_pool(host, folder)
    yield paths
    for host in site.hosts:
        host.clear()
        for pool in host.raw.listAllStoragePools():
            pool.destroy()


@pytest.mark.parametrize("start", [True, False])
@pytest.mark.parametrize("more", ["", "<readonly/>", "<shareable/>"])
def test_another_volume_of_the_same_name_is_not_taken_for_the_disk(
    site, images, vmplace, start, more
):
    write(images["b"], THEIRS)
    site.define(site.a, "vm", devices=disk(more=more), start=start)
    assert "--shared-storage" in vmplace(*site.migrate(), status=2).stderr
    assert site.copies() == {"a": "running" if start else "off"}
    assert images["b"].read_bytes() == THEIRS


def test_a_disk_outside_any_pool_is_neither_assumed_nor_copied(site, vmplace):
    device = write(site.shared / "lun", OURS)
    site.define(site.a, "vm", devices=disk(f"dev='{device}'", "block"), start=False)
    vmplace(*site.migrate(), status=2)
    site.a.clear()
    # QEMU opens only a real device as a block device, so the whole hosts test that it runs.
    site.define(site.a, "vm", devices=disk(f"file='{device}'", "file"))
    vmplace(*site.migrate(), status=2)
    vmplace(*site.migrate(), *COPY, status=2)  # no pool shows what the destination has there
    vmplace(*site.migrate(), "--shared-storage", "--copy-disk", "/misspelt", status=2)
    assert site.copies() == {"a": "running"}
    vmplace(*site.migrate(), "--shared-storage")
    assert site.copies() == {"b": "running"}


def test_a_copy_goes_there_and_back_only_over_what_is_named(site, images, vmplace):
    site.define(site.a, "vm", devices=disk())
    vmplace(*site.migrate(), *COPY, "--dry-run")
    assert not images["b"].exists()
    vmplace(*site.migrate(), *COPY)
    assert site.copies() == {"b": "running"}
    assert images["b"].read_bytes() == OURS

    write(images["a"], THEIRS)
    back = ["migrate", "vm", "-c", site.b.uri, "--to", site.a.uri, *site.common, *COPY, "--yes"]
    assert "--overwrite-disk images/vm.img" in vmplace(*back, status=2).stderr
    vmplace(*back, "--overwrite-disk", "images/other.img", status=2)
    assert images["a"].read_bytes() == THEIRS
    vmplace(*back, "--overwrite-disk", "images/vm.img")
    assert site.copies() == {"a": "running"}
    assert images["a"].read_bytes() == OURS


def test_a_file_that_came_after_the_pool_was_listed_is_untouched(site, images, vmplace):
    site.define(site.a, "vm", devices=disk())
    write(images["b"], THEIRS)
    vmplace(*site.migrate(), *COPY, status=2)
    assert images["b"].read_bytes() == THEIRS
    assert site.copies() == {"a": "running"}


def test_a_file_that_comes_after_the_last_check_is_untouched(site, images, vmplace):
    def sneak_in(name, call):
        if name == "setAutostart":
            write(images["b"], THEIRS)
        return call()

    site.define(site.a, "vm", devices=disk()).setAutostart(1)
    with around_libvirt(sneak_in):
        vmplace(*site.migrate(), *COPY, status=4)
    assert images["b"].read_bytes() == THEIRS
    assert site.copies() == {"a": "running"}


def test_no_option_overwrites_another_domains_disk_or_the_disk_itself(site, images, vmplace):
    site.define(site.a, "vm", devices=disk())
    named = [*site.migrate(), *COPY, "--overwrite-disk", "images/vm.img"]
    link = images["b"].with_name("link.img")
    link.symlink_to(write(images["b"], THEIRS))
    site.define(site.b, "theirs", devices=disk(f"file='{link}'", "file"), start=False)
    assert '"theirs"' in vmplace(*named, status=2).stderr
    assert images["b"].read_bytes() == THEIRS

    site.b.clear()
    images["b"].unlink()
    images["b"].symlink_to(images["a"])
    assert "onto itself" in vmplace(*named, status=2).stderr
    assert site.copies() == {"a": "running"}


def test_a_failed_copy_leaves_nothing_in_the_way_of_the_next(site, images, vmplace):
    def fail(name, call):
        if name == "migrate3":
            assert images["b"].exists()
            raise failure()
        return call()

    site.define(site.a, "vm", devices=disk())
    with around_libvirt(fail):
        vmplace(*site.migrate(), *COPY, status=4)
    assert not images["b"].exists()
    vmplace(*site.migrate(), *COPY)
    assert images["b"].read_bytes() == OURS


def test_a_guest_that_is_sent_back_takes_its_disk_along(site, images, vmplace):
    def crowd(name, call):
        result = call()
        if name == "migrate3" and "b" in site.copies() and site.copies()["b"] == "running":
            write(images["a"], THEIRS)  # the original is out of date from now on
            for core in (0, 1):
                site.define(site.b, f"theirs{core}", core, start=False).setAutostart(1)
        return result

    site.define(site.a, "vm", devices=disk())
    with around_libvirt(crowd):
        vmplace(*site.migrate(), *COPY, status=2)  # the next attempt finds the first one's copy
    assert site.copies() == {"a": "running"}
    assert images["a"].read_bytes() == OURS


def test_a_copy_needs_no_backing_file_and_uses_none_that_is_there(site, images, vmplace):
    base = write(images["a"].with_name("base.img"), OURS)
    overlay = ["-q", "-f", "qcow2", "-b", base, "-F", "raw", images["a"]]
    subprocess.run(["qemu-img", "create", *overlay], check=True)
    site.a.raw.storagePoolLookupByName("images").refresh()
    site.define(site.a, "vm", devices=disk(image="qcow2"))
    vmplace(*site.migrate(), *COPY)
    arrived = site.b.raw.lookupByName("vm")
    assert "base.img" not in arrived.XMLDesc() + arrived.XMLDesc(libvirt().VIR_DOMAIN_XML_INACTIVE)
    arrived.destroy()
    copy = base.rename(base.with_name("away.img"))
    subprocess.run(["qemu-img", "compare", "-q", images["b"], copy], check=True)


def test_a_disk_that_waits_for_the_next_start_is_not_left_behind(site, images, vmplace):
    write(images["b"], THEIRS)
    site.define(site.a, "vm").attachDeviceFlags(
        disk().replace("'vda'", "'vda' bus='virtio'"), libvirt().VIR_DOMAIN_AFFECT_CONFIG
    )
    vmplace(*site.migrate(), status=2)
    vmplace(*site.migrate(), *COPY, "--overwrite-disk", "images/vm.img", status=2)
    assert site.copies() == {"a": "running"}


def test_a_missing_pool_is_found_before_the_first_guest_of_a_drain_moves(site, images, vmplace):
    site.write_fleet(c="closed: true")
    site.b.raw.storagePoolLookupByName("images").destroy()
    site.define(site.a, "first", 0)
    site.define(site.a, "vm", 1, devices=disk(f"file='{images['a']}'", "file"))
    assert "storage pool" in vmplace(*site.drain(*COPY), status=3).stderr
    assert site.copies("first") == site.copies() == {"a": "running"}
    assert not any(images["b"].parent.iterdir())
