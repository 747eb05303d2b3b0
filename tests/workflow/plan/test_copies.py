"""A copy of a domain is a stranger to its original's spec."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.sites import HOST, copied, definition
from vmplace.domain.read import parse_domain, read_domain
from vmplace.host.load import load_host
from vmplace.host.model import Pool
from vmplace.hypervisor import inventory
from vmplace.model.constraints import Constraints

SAMPLE = (Path(__file__).parents[2] / "formats/domain-metadata-v1-held.xml").read_text()
APART = """
defaults: {hugepages: none, vcpus: 4, memory: 2GiB}
hypervisor: qemu
vms: [{name: db1}, {name: db2}]
apart: [{vms: [db1, db2], by: socket}]
"""


def read(xml):
    return read_domain(parse_domain(xml.encode(), "a.xml"), "a.xml")


def unsigned(xml):
    """The record as releases 0.1.0 and 0.2.0 wrote it, without the domain's name and UUID."""
    return re.sub(r'(<vmplace:placement[^>]*?) name="[^"]*"( uuid="[^"]*")?', r"\1", xml)


def test_the_sample_opens_whole():
    domain = read(SAMPLE)
    assert (domain.created, domain.on_hold, domain.copied) == (True, True, False)
    assert (domain.spec_id, domain.own_devices) == ("site-a", ("default",))
    assert (domain.constraints.nodes, len(domain.constraints.memberships)) == ({0}, 1)


@pytest.mark.parametrize(
    "xml",
    [SAMPLE, unsigned(SAMPLE), re.sub("<vmplace:spec.*", "", unsigned(SAMPLE))],
    ids=["signed", "by its spec", "by its rule"],
)
def test_a_copy_inherits_nothing(xml):
    assert read(xml).created
    copy = read(copied(xml, "router-clone"))
    assert not (copy.created or copy.placed_by_vmplace or copy.on_hold)
    assert (copy.spec_id, copy.own_devices, copy.policy_record) == (None, (), None)
    assert copy.constraints == Constraints()


def test_a_copy_is_known_by_its_uuid_even_if_its_name_was_replaced_everywhere():
    copy = read(SAMPLE.replace("router", "spare").replace("<uuid>6", "<uuid>7"))
    assert (copy.copied, copy.on_hold, copy.spec_id) == (True, False, None)


def test_a_renamed_domain_keeps_all_but_what_names_it():
    domain = read(SAMPLE.replace("<name>router<", "<name>edge<"))
    assert (domain.created, domain.on_hold, domain.spec_id) == (True, True, None)
    assert domain.constraints == Constraints(nodes=frozenset({0}))


@pytest.mark.parametrize("record", [str, unsigned])
def test_the_original_stays_and_the_clone_is_named(vmplace, write, record):
    spec = write("vms: [{name: db, vcpus: 8, memory: 16GiB}]")
    xml = record(vmplace("plan", spec, *HOST).stdout)
    files = [("--existing", write(copied(xml, name), f"{name}.xml")) for name in ("db", "twin")]
    result = vmplace("plan", spec, *HOST, *files[0], *files[1], "--format", "json")
    plan = json.loads(result.stdout)
    assert [vm["kept"] for vm in plan["vms"]] == [True]
    assert [at["name"] for at in plan["taken"]] == ["twin"]
    assert "--domain twin" in result.stderr


@pytest.mark.libvirt
@pytest.mark.parametrize("record", [str, unsigned])
def test_a_clone_joins_no_rule_and_can_be_placed(vmplace, embed, large_host, write, record):
    apply = ("apply", write(APART), "-c", embed.uri)
    vmplace(*apply, "--yes")
    for name in ("db1", "db2"):
        embed.raw.defineXML(record(definition(embed, name)))
    before = definition(embed, "db1")
    embed.raw.defineXML(copied(before, "db1-clone"))
    assert "db1-clone" in vmplace(*apply, "--check").stderr
    vmplace("apply", "--domain", "db1-clone", "-c", embed.uri, "--yes")
    clone = read(definition(embed, "db1-clone"))
    assert (clone.created, clone.copied, clone.constraints) == (False, False, Constraints())
    assert not clone.placement.cpus & read(before).placement.cpus
    vmplace(*apply, "--check")
    assert definition(embed, "db1") == before


@pytest.mark.libvirt
@pytest.mark.parametrize("record", [str, unsigned])
def test_a_stopped_clone_needs_no_huge_pages_of_its_own(vmplace, embed, write, monkeypatch, record):
    host = load_host("epyc-7601")
    nodes = tuple(replace(node, pools=(Pool(2048, 512, 512),)) for node in host.nodes)
    monkeypatch.setattr(inventory, "prefer_local", lambda _: replace(host, nodes=nodes))
    spec = write("hypervisor: qemu\nvms: [{name: db, vcpus: 2, memory: 1G, hugepages: 2M}]")
    embed.raw.defineXML(xml := record(vmplace("plan", spec, "-c", embed.uri).stdout))
    embed.raw.defineXML(copied(xml, "twin"))
    vmplace("apply", spec, "-c", embed.uri, "--check")


@pytest.mark.libvirt
@pytest.mark.parametrize("record", [str, unsigned])
def test_a_renamed_vm_is_named(vmplace, embed, large_host, write, record):
    apply = ("apply", write(APART), "-c", embed.uri)
    vmplace(*apply, "--yes")
    embed.raw.defineXML(record(definition(embed, "db1"))).rename("primary")
    assert '"primary"' in vmplace(*apply, "--check", status=1).stderr


@pytest.mark.libvirt
def test_a_spec_can_follow_a_rename(vmplace, embed, large_host, write):
    vmplace("apply", write(APART), "-c", embed.uri, "--yes")
    exported = write(vmplace("export", "-c", embed.uri).stdout, "export.yaml")
    before = read(definition(embed, "db1"))
    embed.raw.lookupByName("db1").rename("primary")
    assert '"primary"' in vmplace("apply", exported, "-c", embed.uri, "--check", status=2).stderr
    vmplace("apply", write(APART.replace("db1", "primary")), "-c", embed.uri, "--yes")
    after = read(definition(embed, "primary"))
    assert after.placement.pins == before.placement.pins
    assert [m.group.vms for m in after.constraints.memberships] == [("db2", "primary")]


@pytest.mark.libvirt
def test_a_spec_does_not_change_the_vm_of_another_spec(vmplace, embed, large_host, write):
    vmplace("apply", write(f"id: ours{APART}"), "-c", embed.uri, "--yes")
    before = definition(embed, "db1")
    theirs = write("id: theirs\nvms: [{name: db1, vcpus: 2, memory: 1G, hugepages: none}]")
    assert '"ours"' in vmplace("apply", theirs, "-c", embed.uri, "--yes", status=2).stderr
    assert definition(embed, "db1") == before
