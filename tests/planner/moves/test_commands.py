"""Moves through `vmplace plan`, on files."""

import json
import re
from pathlib import Path

import pytest

from tests.support.said import Code
from vmplace.idset import parse_ids

WEB = "vms: [{name: web, vcpus: 2, memory: 1GiB, cpus: shared}]"
PINNED = """<domain type='kvm'><name>db</name><memory unit='GiB'>4</memory><vcpu>2</vcpu>
<cputune><vcpupin vcpu='0' cpuset='2'/><vcpupin vcpu='1' cpuset='3'/></cputune>
<os><type arch='x86_64' machine='q35'>hvm</type></os></domain>"""
BEFORE = """vms:
  - {name: db, vcpus: 16, memory: 64GiB}
  - {name: web, count: 12, vcpus: 4, memory: 8GiB, cpus: shared}
"""
NEW = "  - {name: new, vcpus: 26, memory: 64GiB}\n"
SMALL = "vms: [{name: s, count: 24, vcpus: 8, memory: 16GiB}]"
BIG = "vms: [{name: big, vcpus: 32, memory: 64GiB, max_nodes: 1}]"
NOVA = "<metadata><n:instance xmlns:n='http://openstack.org/xmlns/libvirt/nova/1.1'/>"


@pytest.fixture
def plan(vmplace, tmp_path, monkeypatch):
    """Plan a spec beside the domains in o/, write the result there, and give its VMs by name."""
    monkeypatch.chdir(tmp_path)

    def run(host, spec, *options, status=0):
        Path("spec.yaml").write_text(spec or "")
        options = (*["spec.yaml"] * bool(spec), *options)
        options += ("--existing", "o") if Path("o").exists() else ()
        options += ("--host", host, "--format", "json", "--out-dir", "o")
        result = vmplace("plan", *options, status=status)
        if status:
            return result.stderr
        return {vm["placement"]["name"]: vm for vm in json.loads(result.stdout)["vms"]}

    return run


def cpus(vm):
    return parse_ids(",".join(vm["placement"]["pins"]))


def nodes(vm):
    return {cell["nodes"] for cell in vm["placement"]["cells"]}


def changed(vms):
    return {name for name, vm in vms.items() if not vm["kept"]}


def test_a_pool_shrinks_for_a_dedicated_vm_and_grows_when_that_is_gone(plan, vmplace):
    host = "ryzen-7950x3d"
    whole = cpus(plan(host, WEB)["web"])
    Path("pinned.xml").write_text(PINNED)
    vms = plan(host, None, "--domain", "pinned.xml")
    assert vms["db"]["policy"] == "dedicated"
    assert cpus(vms["web"]) == whole - cpus(vms["db"])
    assert vms["web"]["makes_way"]
    assert "its pool shrinks" in vms["web"]["reasons"][0]
    vmplace("audit", "o", "--host", host)

    again = plan(host, None, "--domain", "o/db.xml")
    assert list(again) == ["db"]
    assert not changed(again)

    Path("o/db.xml").unlink()
    vms = plan(host, WEB.replace("web", "other"))
    assert cpus(vms["web"]) == whole
    assert "its pool grows" in vms["web"]["reasons"][0]


@pytest.mark.parametrize("spec", [BEFORE + NEW, "vms:\n" + NEW], ids=["named", "not named"])
def test_shared_vms_leave_a_node_to_a_dedicated_vm(plan, vmplace, spec):
    plan("xeon-8480", BEFORE)
    vms = plan("xeon-8480", spec)
    assert len(nodes(vms["new"])) == 1
    (mover,) = changed(vms) - {"new"}
    assert vms[mover]["reasons"][0] == "moves to make room for new"
    assert vms[mover]["policy"] == "shared"
    vmplace("audit", "o", "--host", "xeon-8480")
    assert not changed(plan("xeon-8480", spec))


@pytest.mark.parametrize("topology", ["", '<topology sockets="1" cores="1" threads="2"/>'])
def test_a_shared_vm_keeps_its_topology_when_its_pool_shrinks(plan, topology):
    host, web = "ryzen-7950x3d", Path("o/web.xml")
    whole = cpus(plan(host, WEB)["web"])
    web.write_text(re.sub("<topology [^>]*>", topology, web.read_text()))
    assert cpus(plan(host, "vms: [{name: db, vcpus: 2, memory: 1GiB}]")["web"]) < whole
    assert "".join(re.findall("<topology [^>]*>", web.read_text())) == topology


def test_a_pool_of_one_l3_group_stays_within_it(plan):
    pools = plan("ryzen-7950x3d", "vms: [{name: w, per: l3, vcpus: 2, memory: 1GiB, cpus: shared}]")
    vms = plan("ryzen-7950x3d", "vms: [{name: db, vcpus: 4, memory: 1GiB}]")
    (name,) = vms.keys() - {"db"}
    assert cpus(vms[name]) == cpus(pools[name]) - cpus(vms["db"])


def test_of_many_named_domains_only_those_in_the_way_move(plan):
    names = plan("epyc-9655", SMALL)
    domains = [word for name in names for word in ("--domain", f"o/{name}.xml")]
    vms = plan("epyc-9655", BIG, *domains)
    assert len(vms) == 25
    assert len(changed(vms) - {"big"}) == 2
    assert not changed(plan("epyc-9655", BIG, *domains))


@pytest.mark.parametrize("spec", [BIG, SMALL[:-1] + ", " + BIG[6:]], ids=["others", "its own"])
def test_the_hint_names_the_moves_that_the_option_makes(plan, vmplace, spec):
    plan("epyc-9655", SMALL)
    hint = plan("epyc-9655", spec, status=3)
    vms = plan("epyc-9655", spec, "--move-others")
    movers = changed(vms) - {"big"}
    assert "pass --move-others, which moves 2 VMs" in hint
    assert len(movers) == 2
    assert all(f'"{name}" to node {nodes(vms[name]).pop()}' in hint for name in movers)
    vmplace("audit", "o", "--host", "epyc-9655")
    assert not changed(plan("epyc-9655", spec, "--move-others"))


def test_a_domain_that_moves_keeps_its_policy_and_its_constraints(plan):
    plan("epyc-9655", "vms: [{name: s, vcpus: 12, memory: 8GiB, cpus: one-per-core, nodes: 0-7}]")
    Path("o/s.xml").write_text(Path("o/s.xml").read_text().replace('nodes="0-7"', 'nodes="0,5"'))
    vms = plan("epyc-9655", BIG.replace("max_nodes: 1", "nodes: 0"), "--move-others")
    assert (vms["s"]["policy"], nodes(vms["s"])) == ("one-per-core", {"5"})
    assert 'nodes="0,5"' in Path("o/s.xml").read_text()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<metadata>", NOVA),
        (
            "</cputune>",
            "</cputune><q:commandline xmlns:q='http://libvirt.org/schemas/domain/qemu/1.0'>"
            "<q:arg value='-smp'/><q:arg value='24'/></q:commandline>",
        ),
        (
            "</cputune>",
            "<cachetune vcpus='0'><cache id='0' level='3' size='1'/></cachetune></cputune>",
        ),
    ],
    ids=["managed", "not adoptable", "cache ids unknown"],
)
def test_domains_that_vmplace_must_leave_alone_never_move(plan, old, new):
    plan("epyc-9655", "vms: [{name: s, vcpus: 24, memory: 8GiB}]")
    Path("o/s.xml").write_text(Path("o/s.xml").read_text().replace(old, new))
    spec = BIG.replace("max_nodes: 1", "nodes: 0")
    assert "--move-others" not in plan("epyc-9655", spec, status=3)
    assert Code("does-not-fit", "s") in plan("epyc-9655", spec, "--move-others", status=3)
