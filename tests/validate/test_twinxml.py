"""What a twin takes from its original, what it leaves, and what it boots from."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from vmplace.domain.effective import read_placement
from vmplace.domain.read import parse_domain
from vmplace.domain.write import to_text
from vmplace.errors import InputError
from vmplace.validate.boot import boot_files, initramfs
from vmplace.validate.twinxml import boot_from, twin_definition

UUID = "11111111-2222-4333-8444-555555555555"
ORIGINAL = b"""<domain type='kvm' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>db</name>
  <uuid>aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa</uuid>
  <metadata><x:y xmlns:x='urn:x'>private</x:y></metadata>
  <maxMemory slots='2' unit='GiB'>16</maxMemory>
  <memory unit='GiB'>5</memory>
  <currentMemory unit='GiB'>1</currentMemory>
  <memoryBacking>
    <hugepages>
      <page size='1' unit='G' nodeset='0'/><page size='2' unit='M' nodeset='1'/>
    </hugepages>
  </memoryBacking>
  <vcpu cpuset='0-7' current='3'>4</vcpu>
  <iothreads>1</iothreads>
  <cputune><vcpupin vcpu='0' cpuset='1'/><emulatorpin cpuset='0'/>
    <vcpusched vcpus='0' scheduler='fifo' priority='1'/>
    <emulatorsched scheduler='fifo' priority='1'/>
  </cputune>
  <numatune><memnode cellid='0' mode='strict' nodeset='1'/></numatune>
  <os firmware='efi'>
    <type arch='x86_64' machine='q35'>hvm</type>
    <nvram>/private/vars.fd</nvram>
  </os>
  <features><acpi/><smm state='on'/><ioapic driver='qemu'/></features>
  <cpu mode='host-passthrough'>
    <topology sockets='2' cores='1' threads='2'/>
    <cache mode='passthrough'/>
    <numa>
      <cell id='0' cpus='0-1' memory='2' unit='GiB'/>
      <cell id='1' cpus='2-3' memory='2' unit='GiB'/>
    </numa>
  </cpu>
  <devices>
    <disk type='file'><source file='/private/db.raw'/><target dev='vda'/></disk>
    <interface type='bridge'><source bridge='private'/></interface>
    <graphics type='vnc' passwd='private'/>
    <hostdev mode='subsystem' type='pci'>
      <source><address domain='0' bus='0x41' slot='0' function='0'/></source>
    </hostdev>
    <iommu model='intel'><driver intremap='on' eim='on'/></iommu>
    <memory model='dimm'><target><size unit='GiB'>1</size><node>1</node></target></memory>
  </devices>
  <qemu:commandline><qemu:arg value='private'/></qemu:commandline>
</domain>"""
OWN_DEVICES = {"emulator", "iommu", "controller", "serial", "memballoon"}


def same_placement(original, twin):
    placement = read_placement(original)
    name = f"vmplace-twin-{placement.name}"
    cells = tuple(replace(cell, devices=()) for cell in placement.cells)  # they count as RAM
    placement = replace(placement, cells=cells)
    return read_placement(twin) == replace(
        placement, name=name, floating=False, realtime_vcpus=frozenset(), device_cells={}
    )


def test_a_twin_has_the_same_placement_and_nothing_else():
    original = parse_domain(ORIGINAL, "db")
    before = to_text(original)
    twin = twin_definition(original, UUID)
    assert same_placement(original, twin)
    assert {device.tag for device in twin.find("devices")} == OWN_DEVICES - {"emulator"}
    for word in ("private", "aaaa", "efi", "currentMemory", "fifo"):
        assert word not in to_text(twin)
    assert to_text(original) == before


def test_the_other_two_variants_drop_the_pins_and_then_the_topology():
    original = parse_domain(ORIGINAL, "db")
    told, flat = (
        read_placement(twin_definition(original, UUID, variant))
        for variant in ("topology only", "no topology")
    )
    for placement in (told, flat):
        assert not (placement.cpus | placement.emulator | placement.memory_nodes)
        assert placement.memory_kib == 5 * 2**20
    assert (told.topology, len(told.cells)) == (read_placement(original).topology, 2)
    assert (flat.topology, flat.guest_numa, flat.cache_passthrough) == (None, False, False)


@pytest.mark.libvirt
@pytest.mark.parametrize("variant", ["no topology", "topology only", "fully placed"])
def test_every_variant_passes_libvirt_s_schema(variant, tmp_path):
    twin = twin_definition(parse_domain(ORIGINAL, "db"), UUID, variant)
    boot_from(twin, Path("/kernel"), Path("/initramfs"), "x86_64")
    (tmp_path / "twin.xml").write_text(to_text(twin))
    subprocess.run(["virt-xml-validate", tmp_path / "twin.xml", "domain"], check=True)


def test_real_domains_give_twins_with_their_placement_and_none_of_their_devices(corpus):
    checked = 0
    for path in sorted(corpus.glob("domains/**/*.xml")):
        try:
            original = parse_domain(path.read_bytes(), path.name)
            twin = twin_definition(original, UUID)
        except InputError:
            continue
        assert same_placement(original, twin), path.name
        assert {device.tag for device in twin.find("devices")} <= OWN_DEVICES
        checked += 1
    assert checked >= 75


@pytest.mark.parametrize("size", range(4))
def test_cpio_reads_the_initramfs(size):
    harness = b"\x7fELF" + b"x" * size

    def cpio(*options):
        done = subprocess.run(["cpio", *options], input=initramfs(harness), capture_output=True)
        return done.stdout

    assert cpio("-t").split() == [b"dev", b"proc", b"sys", b"dev/console", b"init"]
    assert cpio("-i", "--to-stdout", "init") == harness


def test_any_user_can_read_the_boot_files_whatever_the_umask(scratch):
    previous = os.umask(0o077)
    try:
        with boot_files(b"kernel", b"harness") as files:
            modes = [path.stat().st_mode & 0o777 for path in (files[0].parent, *files)]
    finally:
        os.umask(previous)
    assert modes == [0o711, 0o644, 0o644]
