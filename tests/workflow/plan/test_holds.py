"""A hold binds every command, until a spec lifts it."""

import json
import re
from pathlib import Path

import pytest
import yaml

import vmplace as api
from tests.support.embed import small_domain
from tests.support.said import Code, raising
from tests.support.sites import HOST, copied, definition, redefine
from vmplace.domain.hold import is_held
from vmplace.domain.read import parse_domain

SAMPLES = Path(__file__).parents[2] / "formats"
PINNED = "<cputune><vcpupin vcpu='0' cpuset='2'/></cputune>"
DEFAULTS = "id: site\ndefaults: {vcpus: 2, memory: 1G, hugepages: none}\nhypervisor: qemu\n"


@pytest.fixture
def apply(vmplace, embed, write):
    def run(entries, *options, status=0):
        spec = write(f"{DEFAULTS}vms: [{entries}]")
        return vmplace("apply", spec, "-c", embed.uri, "--yes", *options, status=status)

    return run


def held(embed):
    names = sorted(domain.name() for domain in embed.raw.listAllDomains())
    return [name for name in names if is_held(parse_domain(definition(embed, name).encode(), name))]


def without_metadata(xml):
    return re.sub(r"(?s)\s*<metadata(/>|>.*</metadata>)", "", xml)


@pytest.mark.parametrize("output", ["xml", "json", "table", "cmdline", "html"])
def test_a_spec_may_hold_all_that_it_lists(vmplace, write, tmp_path, output):
    write(small_domain("old"), "old.xml")
    spec = write("vms: [{domain: old.xml, hold: true}]")
    vmplace("plan", spec, *HOST, "--format", output, "--out-dir", tmp_path / "out")
    saved = json.loads(vmplace("plan", tmp_path / "out/plan.json", "--format", "json").stdout)
    assert saved["held"] == saved["holding"] == ["old"]


@pytest.mark.parametrize(
    ("entries", "says"),
    [
        ("{name: a, hold: true}", "line 1: hold is for a domain that exists"),
        ("{name: a, placement: keep}", "line 1: placement is for a domain that exists"),
        ("{domain: a1.xml, hold: maybe}", Code("bad-value", "line 1", "maybe")),
        ("{domain: a1.xml, hold: true}, {domain: a1.xml}", "is used twice"),
        ("{domain: a1.xml, hold: true}, {name: a, count: max, vcpus: 2}", "is also a VM of"),
        ("{domain: {name: a/b}}", "is not a domain's name"),
    ],
)
def test_mistakes_with_hold(vmplace, write, entries, says):
    write(small_domain("a1"), "a1.xml")
    assert says in vmplace("plan", write(f"vms: [{entries}]"), *HOST, status=2).stderr


@pytest.mark.libvirt
@pytest.mark.parametrize("kind", ["stopped", "running", "transient", "saved"])
def test_a_hold_changes_nothing_else_and_is_journalled(vmplace, embed, apply, kind):
    if kind == "transient":
        domain = embed.raw.createXML(small_domain("db"))
    else:
        domain = embed.raw.defineXML(small_domain("db"))
    if kind in ("running", "saved"):
        domain.create()
    if kind == "saved":
        domain.managedSave()
    before = definition(embed, "db"), domain.state()
    apply("{domain: db, hold: true}", "--check", status=1)
    apply("{domain: db, hold: true}")
    apply("{domain: db, hold: true}", "--check")
    assert (held(embed), without_metadata(definition(embed, "db")), domain.state()) == (
        ["db"],
        *before,
    )
    apply("{domain: db, hold: false, placement: keep}")
    assert (held(embed), without_metadata(definition(embed, "db"))) == ([], before[0])
    for expected in (["db"], []):
        vmplace("rollback", "-c", embed.uri, "--yes")
        assert held(embed) == expected


@pytest.mark.libvirt
def test_a_hold_binds_an_admin_who_has_no_spec(
    vmplace, embed, large_host, apply, tmp_path, monkeypatch
):
    for name in ("a", "b"):
        embed.raw.defineXML(small_domain(name, PINNED)).setAutostart(1)
    vmplace("plan", "--domain", "a", "-c", embed.uri, "--out-dir", tmp_path / "early")
    apply("{domain: a, hold: true}")
    before = definition(embed, "a")
    monkeypatch.setenv("VMPLACE_STATE_DIR", str(tmp_path / "another"))
    connect = ("-c", embed.uri)
    for arguments in (["plan"], ["apply", "--yes"], ["apply", "--yes", "--forget", "all"]):
        assert "hold: false" in vmplace(*arguments, "--domain", "a", *connect, status=2).stderr
    vmplace("apply", tmp_path / "early/plan.json", *connect, "--yes", status=2)
    apply("{domain: a, autostart: false, placement: keep}", status=2)
    with raising(Code("on-hold")):
        api.apply(api.parse_spec("vms: [{domain: a}]"), uri=embed.uri)
    vmplace("audit", "--fix", "-o", tmp_path / "fix.json", *connect, status=None)
    vmplace("apply", tmp_path / "fix.json", *connect, "--yes")
    assert definition(embed, "a") == before
    assert "cpuset='2'" not in definition(embed, "b")

    apply("{domain: a, hold: false, cpus: shared}")
    assert held(embed) == []
    assert "cpuset='2'" not in definition(embed, "a")


@pytest.mark.libvirt
def test_a_held_vm_is_not_resized_pruned_or_moved_for_others(embed, large_host, apply):
    web = "{name: web, cpus: shared, nodes: 0}"
    apply(f"{web}, {{name: app, nodes: 1}}")
    apply("{domain: web, hold: true}")
    before = definition(embed, "web")
    apply(web)
    apply(web.replace("}", ", vcpus: 4}"), status=2)
    apply("{name: app, nodes: 1}", "--prune")
    for options in (["--move-others"], ["--ignore-stopped"]):
        assert "hold: false" in apply("{name: db, nodes: 0}", *options, status=3).stderr
    assert definition(embed, "web") == before
    apply(web.replace("}", ", vcpus: 4, hold: false}"))
    assert held(embed) == []


@pytest.mark.libvirt
def test_a_hold_follows_a_rename_and_no_copy(vmplace, embed, large_host, apply):
    domain = embed.raw.defineXML(small_domain("db"))
    apply("{domain: db, hold: true}")
    embed.raw.defineXML(copied(definition(embed, "db"), "copy"))
    domain.rename("old")
    assert held(embed) == ["old"]
    exported = yaml.safe_load(vmplace("export", "-c", embed.uri).stdout)["vms"]
    assert {entry["domain"]: entry.get("hold") for entry in exported} == {"copy": None, "old": True}
    apply("{domain: copy, hold: true}")
    assert held(embed) == ["copy", "old"]


@pytest.mark.libvirt
def test_the_export_of_a_held_domain_puts_it_back(vmplace, embed, large_host, apply, write):
    embed.raw.defineXML(small_domain("db", PINNED))
    apply("{domain: db, hold: true}")
    before = definition(embed, "db")
    spec = write(vmplace("export", "-c", embed.uri).stdout, "export.yaml")
    redefine(embed, "db", "cpuset='2'", "cpuset='3'")
    vmplace("apply", spec, "-c", embed.uri, "--check", status=1)
    vmplace("apply", spec, "-c", embed.uri, "--yes")
    assert definition(embed, "db") == before


@pytest.mark.libvirt
def test_another_managers_domain_gets_no_record(embed, large_host, apply):
    nova = (
        "<metadata><n:instance xmlns:n='http://openstack.org/xmlns/libvirt/nova/1.1'/></metadata>"
    )
    embed.raw.defineXML(small_domain("db", nova))
    apply("{domain: db, hold: true}", "--check")


@pytest.mark.libvirt
def test_the_holds_that_an_earlier_export_set_are_not_recorded(vmplace, embed, large_host):
    for name in ("old", "mine"):
        embed.raw.defineXML(small_domain(name))
    vmplace("apply", SAMPLES / "spec-v1-exported.yaml", "-c", embed.uri, "--yes")
    assert held(embed) == ["mine"]
