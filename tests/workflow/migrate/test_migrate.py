"""`vmplace migrate` between real daemons."""

import re

import pytest

from tests.support.faults import around_libvirt
from tests.support.said import Code
from vmplace.hypervisor.connection import libvirt

pytestmark = [pytest.mark.libvirt, pytest.mark.xdist_group("migration")]

VNC = "<graphics type='vnc' passwd='hush'><listen type='none'/></graphics>"


def record(body):
    entry = f"<v:placement xmlns:v='urn:vmplace:domain' version='1' policy='dedicated'>{body}"
    return f"<metadata>{entry}</v:placement></metadata>"


def disk(path):
    path.write_bytes(b"data".ljust(2**20, b"\0"))
    path.chmod(0o666)
    return f"<disk type='file'><source file='{path}'/><target dev='vda'/></disk>"


def test_a_guest_arrives_beside_another_with_all_that_it_had(site, vmplace, state_dir):
    old_policy = "<v:host id='0badc0de'><v:set_aside name='dpdk' cpus='900'/></v:host>"
    site.define(site.a, "vm", 0, record(old_policy), VNC).setAutostart(1)
    site.define(site.b, "theirs", 0, start=False).setAutostart(1)

    dry = vmplace(*site.migrate(), "--dry-run")
    assert re.search(rf"vm .* dedicated +{site.cpus[1]} ", dry.stdout)
    assert site.copies() == {"a": "running"}
    assert not state_dir.exists()

    done = vmplace(*site.migrate())
    assert "hush" not in done.output
    assert site.copies() == {"b": "running"}
    assert site.core_of(site.b) == 1
    domain = site.b.raw.lookupByName("vm")
    assert domain.autostart()
    for flags in (0, libvirt().VIR_DOMAIN_XML_INACTIVE):
        xml = domain.XMLDesc(flags | libvirt().VIR_DOMAIN_XML_SECURE)
        assert "passwd='hush'" in xml
        assert "dpdk" not in xml
        assert 'cores_per_node="0"' in xml
    assert not list((state_dir / "migrations").iterdir())
    assert "already" in vmplace(*site.migrate()).stderr


def test_a_paused_guest_stays_paused_and_keeps_its_pending_edit(site, vmplace):
    domain = site.define(site.a, "vm")
    domain.suspend()
    larger = re.sub(r"8192</(memory|currentMemory)", r"16384</\1", domain.XMLDesc(2))
    site.a.raw.defineXML(larger)
    assert Code("edits-placed-apart") in vmplace(*site.migrate(), "--peer-to-peer").stderr
    assert site.copies() == {"b": "paused"}
    arrived = site.b.raw.lookupByName("vm")
    assert "8192</memory" in arrived.XMLDesc()
    assert "16384</memory" in arrived.XMLDesc(2)


def test_a_transient_guest_that_floats_stays_both(site, vmplace):
    domain = site.define(site.a, "vm", start=False)
    xml = re.sub(r"(?s)<cputune>.*</cputune>", "", domain.XMLDesc())
    domain.undefine()
    site.a.raw.createXML(xml)
    assert " shared " in vmplace(*site.migrate(), "--auto-converge").stdout
    assert site.copies() == {"b": "running"}
    assert not site.b.raw.lookupByName("vm").isPersistent()


def test_a_stopped_domain_moves_only_if_its_disk_does_not_stay_behind(site, vmplace):
    image = site.shared / "stopped.img"
    site.define(site.a, "vm", devices=disk(image), start=False).setAutostart(1)
    assert "--shared-storage" in vmplace(*site.migrate(), status=2).stderr

    image.rename(site.shared / "away")
    assert "does not exist" in vmplace(*site.migrate(), "--shared-storage", status=2).stderr
    assert site.copies() == {"a": "off"}
    assert site.a.raw.lookupByName("vm").autostart()

    (site.shared / "away").rename(image)
    vmplace(*site.migrate(), "--shared-storage")
    assert site.copies() == {"b": "off"}
    assert site.b.raw.lookupByName("vm").autostart()
    assert image.read_bytes().startswith(b"data")


def test_refusals_come_before_any_change(site, vmplace):
    def refused(says, status=2):
        calls = []
        with around_libvirt(lambda name, call: calls.append(name) or call()):
            assert says in vmplace(*site.migrate(), status=status).stderr
        assert not {"migrate3", "defineXML", "setAutostart"}.intersection(calls)

    refused('no domain named "vm"')
    domain = site.define(site.a, "vm")
    site.define(site.b, "vm", start=False)
    refused('would replace "vm"')
    site.b.clear()
    for core in (0, 1):
        site.define(site.b, f"theirs{core}", core, start=False).setAutostart(1)
    refused("has no room", status=3)
    site.b.clear()
    domain.managedSave()
    refused("managed-save image")
    site.a.clear()
    network = "<interface type='network'><source network='none'/></interface>"
    site.define(site.a, "vm", devices=network, start=False)
    refused("needs the network none")


def test_bad_usage(site, vmplace):
    assert Code("bad-value") in vmplace("migrate", "vm", "--to", "kvm2", status=2).stderr
    both = vmplace(*site.migrate(), "--copy-storage", "--shared-storage", status=2)
    assert "must not be copied" in both.stderr
    site.define(site.a, "vm", start=False)
    same = vmplace("migrate", "vm", "-c", site.a.uri, "--to", site.a.uri, status=2)
    assert "both source and destination" in same.stderr


def apart(*names, by="host"):
    return record(f"<v:apart by='{by}'>{''.join(f'<v:vm name={n!r}/>' for n in names)}</v:apart>")


def test_with_a_fleet_the_rules_by_host_hold(site, vmplace):
    site.define(site.a, "vm", extra=apart("vm", "twin"), start=False)
    site.define(site.b, "twin", extra=apart("vm", "twin"), start=False)
    command = ["migrate", "vm", "--fleet", site.fleet, *site.common, "--yes", "--to"]
    assert "apart" in vmplace(*command, "b", status=3).stderr
    vmplace(*command, "c")
    assert site.copies() == {"c": "off"}


def test_without_a_fleet_a_vm_is_still_kept_off_its_twins_host(site, vmplace):
    site.define(site.a, "vm", extra=apart("vm", "twin"), start=False)
    site.define(site.b, "twin", extra=apart("vm", "twin"), start=False)
    assert '"twin"' in vmplace(*site.migrate(), status=2).stderr
    assert site.copies() == {"a": "off"}


def test_a_vm_stays_if_its_twin_may_be_on_a_host_that_does_not_answer(site, vmplace):
    site.define(site.a, "vm", extra=apart("vm", "twin", by="rack"), start=False)
    site.write_fleet(**{name: f"labels: {{rack: {name}}}" for name in "abc"})
    site.fleet.write_text(site.fleet.read_text().replace("/c/libvirt/", "/gone/libvirt/"))
    assert '"twin"' in vmplace(*site.drain(), status=2).stderr
    assert site.copies() == {"a": "off"}


def test_drain_keeps_the_rules_and_can_be_run_again(site, vmplace):
    site.define(site.a, "db1", 0, apart("db1", "db2"))
    site.define(site.a, "db2", 1, apart("db1", "db2"))
    site.define(site.a, "cold", 1, start=False)
    site.define(site.b, "theirs", 0, start=False).setAutostart(1)
    assert "would move 3 domains" in vmplace(*site.drain("--dry-run")).stderr
    assert len(site.a.raw.listAllDomains()) == 3

    assert "a is empty" in vmplace(*site.drain()).stderr
    assert sorted([*site.copies("db1").items(), *site.copies("db2").items()]) == [
        ("b", "running"),
        ("c", "running"),
    ]
    for host in (site.b, site.c):
        assert sorted(site.core_of(host, d.name()) for d in host.raw.listAllDomains()) == [0, 1]
    assert "a is empty" in vmplace(*site.drain()).stderr


def test_drain_moves_nothing_without_room_for_all_and_names_what_stays(site, vmplace):
    site.write_fleet(c="closed: true")
    site.define(site.b, "theirs", 0, start=False).setAutostart(1)
    for core in (0, 1):
        site.define(site.a, f"vm{core}", core, start=False)
    site.define(site.a, "local", devices=disk(site.shared / "local.img"), start=False)
    assert "--partial" in vmplace(*site.drain(), status=3).stderr
    assert len(site.a.raw.listAllDomains()) == 3

    said = vmplace(*site.drain("--partial"), status=3).stderr
    assert "local: it has the disk" in said
    assert len(site.a.raw.listAllDomains()) == 2

    site.write_fleet()
    assert Code("cannot-migrate", "local") in vmplace(*site.drain(), status=2).stderr
