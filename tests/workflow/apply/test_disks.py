"""Disks are told apart by what they are, not by what they are called."""

import json
import subprocess

import pytest

from tests.support.daemons import daemons
from tests.support.embed import small_domain
from vmplace.hypervisor.inventory import list_guests

pytestmark = pytest.mark.libvirt


def image(path, kind="qcow2", *options):
    subprocess.run(["qemu-img", "create", "-q", "-f", kind, *options, path, "1M"], check=True)
    return path


def with_disk(name, source, kind="raw"):
    disk_type = "volume" if "pool=" in source else "file"
    disk = f"<disk type='{disk_type}'><driver type='{kind}'/><source {source}/><target dev='vda'/>"
    return small_domain(name, devices=f"{disk}</disk>")


def sharing(vmplace, *arguments):
    report = json.loads(vmplace("audit", *arguments, "--format", "json", status=None).stdout)
    return [sorted(f["domains"]) for f in report["findings"] if f["rule"] == "disk-shared"]


@pytest.fixture
def spec(tmp_path):
    def write(disk):
        path = tmp_path / "spec.yaml"
        path.write_text(f"vms: [{{name: a, vcpus: 1, memory: 32MiB, cpus: shared, disk: {disk}}}]")
        return path

    return write


@pytest.mark.parametrize(
    ("name", "content"),
    [("cloud.img", "qcow2"), ("d.qcow2", "raw"), ("d", "vmdk"), ("d.img", "vdi"), ("d.raw", "vpc")],
)
def test_a_guessed_format_that_the_header_contradicts_is_refused(
    embed, apply, spec, tmp_path, name, content
):
    image(tmp_path / name, content)
    for options in ([], ["--dry-run"]):
        assert content in apply(spec(name), *options, status=2).stderr
    assert not list_guests(embed)


@pytest.mark.parametrize(("stated", "mib"), [("qcow2", 1), ("raw", 0)])
def test_a_stated_format_is_believed(embed, apply, spec, tmp_path, stated, mib):
    image(tmp_path / "cloud.img")
    apply(spec(f"{{path: cloud.img, format: {stated}}}"), "--start")
    assert embed.raw.lookupByName("a").blockInfo("vda")[0] >> 20 == mib


def test_a_disk_that_is_made_after_the_domain_is_checked_at_its_start(embed, apply, spec, tmp_path):
    apply(spec("cloud.img"))
    image(tmp_path / "cloud.img")
    apply(spec("cloud.img"), "--start", status=2)
    assert not embed.raw.lookupByName("a").isActive()


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_one_disk_under_two_names(embed, vmplace, apply, spec, tmp_path, link):
    disk, other = image(tmp_path / "disk.img", "raw"), image(tmp_path / "other.img", "raw")
    getattr(tmp_path / "link.img", link)(disk)
    embed.raw.defineXML(with_disk("first", f"file='{disk}'"))
    embed.raw.defineXML(with_disk("apart", f"file='{other}'"))
    assert "first" in apply(spec("link.img"), status=2).stderr
    embed.raw.defineXML(with_disk("second", f"file='{tmp_path}/link.img'"))
    assert sharing(vmplace, "-c", embed.uri) == [["first", "second"]]
    for guest in list_guests(embed):
        (tmp_path / f"{guest.name}.xml").write_bytes(guest.xml)
    assert sharing(vmplace, tmp_path) == [["first", "second"]]
    assert sharing(vmplace, tmp_path, "--host", "epyc-7601") == []  # these are not its files


def test_the_backing_file_of_a_stopped_domain_is_found_in_its_header(
    embed, vmplace, apply, spec, tmp_path
):
    base = image(tmp_path / "base.qcow2")
    image(tmp_path / "middle.qcow2", "qcow2", "-b", "base.qcow2", "-F", "qcow2")
    top = image(tmp_path / "top.qcow2", "qcow2", "-b", "middle.qcow2", "-F", "qcow2")
    embed.raw.defineXML(with_disk("clone", f"file='{top}'", "qcow2"))
    assert "clone" in apply(spec("base.qcow2"), status=2).stderr
    embed.raw.defineXML(with_disk("gold", f"file='{base}'", "qcow2"))
    assert sharing(vmplace, "-c", embed.uri) == [["clone", "gold"]]
    embed.raw.lookupByName("clone").undefine()
    embed.raw.defineXML(with_disk("forger", f"file='{top}'", "raw"))
    assert sharing(vmplace, "-c", embed.uri) == []


def test_a_remote_host_shows_its_disks_through_its_pools(vmplace, spec):
    with daemons("far") as [far]:
        folder = far.folder / "pool"
        pool = far.raw.storagePoolDefineXML(
            f"<pool type='dir'><name>p</name><target><path>{folder}</path></target></pool>"
        )
        pool.build()
        pool.create()
        pool.createXML(
            "<volume><name>cloud.img</name><capacity>1048576</capacity>"
            "<target><format type='qcow2'/></target></volume>"
        )
        options = "-c", far.uri, "--hypervisor", "qemu", "--yes"
        assert "qcow2" in vmplace("apply", spec(folder / "cloud.img"), *options, status=2).stderr
        outside = spec(image(far.folder / "in-no-pool.img"))
        assert "qcow2" in vmplace("apply", outside, *options, "--start", status=2).stderr
        assert not far.raw.listAllDomains()
        far.raw.defineXML(with_disk("first", "pool='p' volume='cloud.img'", "qcow2"))
        stated = spec(f"{{path: {folder}/cloud.img, format: qcow2}}")
        assert "first" in vmplace("apply", stated, *options, status=2).stderr
        far.raw.defineXML(with_disk("second", f"file='{folder}/cloud.img'", "qcow2"))
        assert sharing(vmplace, "-c", far.uri) == [["first", "second"]]
