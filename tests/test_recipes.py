"""The recipes of examples/README.md for making VMs."""

import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from vmplace.host.load import load_host
from vmplace.idset import parse_ids
from vmplace.xmlparse import parse_xml

EXAMPLES = Path(__file__).parents[1] / "examples"
# A boot sector that has the BIOS write it to the disk's second sector, and then halts.
BOOT = bytes.fromhex("b80103 b90200 b600 31db 8ec3 bb007c cd13 f4 ebfd").ljust(510) + b"\x55\xaa"


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Copy a recipe's files to the working folder, and give its commands as lists of words."""

    def commands(title, folder):
        shutil.copytree(EXAMPLES / folder, tmp_path, dirs_exist_ok=True)
        monkeypatch.chdir(tmp_path)
        section = (EXAMPLES / "README.md").read_text().partition(f"## {title}")[2]
        script = re.search(r"```sh\n(.*?)```", section, re.S)[1].replace("\\\n", "")
        return [shlex.split(line) for line in script.splitlines()]

    return commands


def run(command):
    words = shlex.split(command) if isinstance(command, str) else command
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.libvirt
@pytest.mark.needs("xorriso", "qemu-img")
def test_a_cloud_image_boots_beside_its_seed(recipe, vmplace, embed):
    make, apply = recipe("A cloud image", "cloud-image")
    Path("raw").write_bytes(BOOT.ljust(1 << 20))
    run("qemu-img convert -f raw -O qcow2 raw cloud.qcow2")
    run(make)
    assert Path("app-seed.img").read_bytes()[0x8028:0x8048].strip() == b"cidata"  # its label
    run("xorriso -osirrox on -indev app-seed.img -extract / seed")
    assert Path("seed/user-data").read_text() == Path("user-data").read_text()
    assert 'local-hostname: "app"' in Path("seed/meta-data").read_text()

    spec = Path("spec.yaml")
    spec.write_text(re.sub(" *network:.*\n", "", spec.read_text()))
    small = "--hypervisor qemu --reserve-cores 0 --vcpus 1 --memory 64MiB --hugepages none"
    vmplace(*apply[1:], *small.split(), "-c", embed.uri, "--yes")
    guest, deadline = embed.raw.lookupByName("app"), time.monotonic() + 120
    while not guest.blockStats("vda")[2]:  # its writes
        assert time.monotonic() < deadline, "the image did not boot"
        time.sleep(0.1)
    guest.destroy()
    run(make)  # which must leave the disk as the guest left it
    run("qemu-img dd -f qcow2 if=app.img of=written bs=512 count=2")
    assert Path("written").read_bytes() == BOOT * 2


@pytest.mark.needs("virt-install", "qemu-img")
def test_what_virt_install_makes_is_placed(recipe, vmplace):
    install, *_ = recipe("Making a VM", "virt-install")
    run("qemu-img create -f qcow2 files.qcow2 1M")
    # The test driver stands in for KVM, which would choose virtio.
    install[install.index("files.qcow2")] += ",bus=virtio"
    xml = run([*install, "--connect", "test:///default", "--print-xml"])
    Path("files.xml").write_text(xml.replace('type="test"', 'type="kvm"'))
    spec = Path("spec.yaml")
    spec.write_text(spec.read_text().replace("domain: files", "domain: files.xml"))
    root = parse_xml(vmplace("plan", spec, "--host", "epyc-7601").stdout.encode(), "the plan")
    pins = root.xpath("cputune/vcpupin/@cpuset | cputune/iothreadpin/@cpuset")
    first, second, thread = (load_host("epyc-7601").cores_of(parse_ids(pin)) for pin in pins)
    assert first == second != thread
    assert [core.node for core in thread] == [core.node for core in first]
    assert pins[2] != root.find("cputune/emulatorpin").get("cpuset")
    assert root.xpath("devices/disk/driver/@iothread") == ["1"]
    assert root.xpath("devices/interface/source/@bridge") == ["br0"]
    assert root.find("memoryBacking/hugepages/page") is not None
