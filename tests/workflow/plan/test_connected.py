"""Planning beside the domains of libvirt's real QEMU driver."""

import json
import re
from pathlib import Path

import pytest
from lxml import etree

from tests.support.embed import small_domain
from tests.support.said import Code

pytestmark = pytest.mark.libvirt
SMALL = ("--vcpus", 2, "--memory", "64MiB", "--hugepages", "none")


def pinned(name, cpu):
    return small_domain(name, f"<cputune><vcpupin vcpu='0' cpuset='{cpu}'/></cputune>")


@pytest.fixture
def plan(vmplace, embed):
    where = ("--connect", embed.uri, "--host", "epyc-7601", "--hypervisor", "qemu")
    return lambda *args, **kwargs: vmplace("plan", *where, *args, **kwargs)


@pytest.fixture
def raw(embed):
    return embed.raw


def taken(result):
    return {held["name"]: held for held in json.loads(result.stdout)["taken"]}


def test_which_domains_count(plan, raw):
    raw.defineXML(pinned("stopped", 1))
    raw.defineXML(small_domain("template"))
    raw.defineXML(pinned("at-boot", 2)).setAutostart(1)
    raw.defineXML(small_domain("running")).create()
    raw.defineXML(plan("--vms", 2, *SMALL, "--vm", "vm2").stdout)
    counted = taken(plan("--vms", 1, *SMALL, "--format", "json"))
    assert set(counted) == {"stopped", "at-boot", "running", "vm2"}


def test_a_running_domain_holds_both_its_placements(plan, raw):
    domain = raw.defineXML(pinned("moving", 0))
    domain.create()
    raw.defineXML(domain.XMLDesc(2).replace("cpuset='0'", "cpuset='9'"))
    held = json.loads(plan("--vms", 1, *SMALL, "--format", "json").stdout)["taken"]
    assert [(h["name"], h["pins"]) for h in held] == [("moving", ["9"]), ("moving", ["0"])]


def test_our_own_vm_stays_in_place_with_its_identity(plan, raw, tmp_path):
    spec = tmp_path / "s.yaml"
    spec.write_text("vms: {name: db, nodes: 5, network: default}")
    before = etree.fromstring(raw.defineXML(plan(spec, *SMALL).stdout).XMLDesc(2))
    spec.write_text("vms: [{name: db, network: [default, other]}, {name: app}]")
    result = plan(spec, *SMALL, "--vm", "db")
    kept = "uuid/text() | devices/interface/mac/@address | cputune/*/@cpuset | numatune//@nodeset"
    assert etree.fromstring(result.stdout).xpath(kept) == before.xpath(kept)
    assert re.findall('source network="(.*)"', result.stdout) == ["default", "other"]


def test_our_own_running_vm_is_planned_from_its_stored_definition(plan, raw):
    arguments = ("--vms", 1, "--vcpus", 1, "--memory", "64MiB", "--hugepages", "none")
    stored = raw.defineXML(plan(*arguments).stdout).XMLDesc(2)
    uuid = etree.fromstring(stored).findtext("uuid")
    raw.createXML(small_domain("vm1", f"<uuid>{uuid}</uuid>"))
    (vm,) = json.loads(plan(*arguments, "--format", "json").stdout)["vms"]
    assert vm["kept"]


def test_a_domain_by_name_keeps_its_password_in_files_only(plan, raw, tmp_path):
    raw.defineXML(small_domain("old", devices="<graphics type='vnc' passwd='hunter2'/>"))
    printed = plan("--domain", "old")
    assert "<vcpupin" in printed.stdout and "hunter2" not in printed.output
    assert Code("secrets-hidden") in printed.stderr
    plan("--domain", "old", "--out-dir", tmp_path)
    assert "hunter2" in Path(tmp_path, "old.xml").read_text()
    assert 'did you mean "old"?' in plan("--domain", "olde", status=2).stderr


def test_the_default_connection_is_used_unless_a_host_is_named(vmplace, embed, monkeypatch):
    monkeypatch.setenv("LIBVIRT_DEFAULT_URI", embed.uri)
    embed.raw.defineXML(small_domain("at-boot")).setAutostart(1)
    arguments = ("plan", "--vms", 1, "--memory", "64MiB", "--format", "json")
    assert set(taken(vmplace(*arguments))) == {"at-boot"}
    assert taken(vmplace(*arguments, "--host", "epyc-7601")) == {}
