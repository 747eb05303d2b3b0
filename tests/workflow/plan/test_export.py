"""`export`, and the placements that a spec states."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from tests.support.embed import small_domain
from tests.support.said import Code
from tests.support.sites import HOST, definition, redefine
from vmplace.domain.read import parse_domain, read_domain
from vmplace.hypervisor.connection import libvirt
from vmplace.hypervisor.inventory import find_guest
from vmplace.model.placement import DEFAULT_HUGE_PAGES, Cell, Placement, Topology
from vmplace.model.stated import Stated
from vmplace.spec.load import read_spec
from vmplace.spec.merge import merge
from vmplace.units import GIB

SAMPLES = Path(__file__).parents[2] / "formats"
VNC = "<graphics type='vnc' passwd='hunter2'><listen type='none'/></graphics>"
PINS = "<vcpupin vcpu='0' cpuset='2'/><vcpupin vcpu='1' cpuset='4'/><emulatorpin cpuset='0,64'/>"
TUNED = f"<cputune>{PINS}</cputune><numatune><memory mode='strict' nodeset='0'/></numatune>"
CELLS = (
    f"<cputune>{PINS}</cputune><numatune><memnode cellid='0' mode='strict' nodeset='0'/></numatune>"
    "<cpu><numa><cell id='0' cpus='0-1' memory='512' unit='MiB'/></numa></cpu>"
)
POOL = "<cputune><vcpupin vcpu='0' cpuset='2-9'/><vcpupin vcpu='1' cpuset='2-9'/></cputune>"
LIVE = 1  # VIR_DOMAIN_AFFECT_LIVE


def entries(text):
    return {str(e["domain"]).rpartition("/")[2]: e for e in yaml.safe_load(text)["vms"]}


def plan(vmplace, *arguments):
    return json.loads(vmplace("plan", *arguments, "--format", "json").stdout)


def facts(embed, name):
    domain = read_domain(parse_domain(definition(embed, name).encode(), name), name)
    return domain.placement, domain.current_memory_kib, embed.raw.lookupByName(name).autostart()


def cpu_map(*cpus):
    return "".join(f"<vcpupin vcpu='{v}' cpuset='{cpu}'/>" for v, cpu in enumerate(cpus))


def test_what_vmplace_placed_is_exported_with_its_policy(vmplace, write, tmp_path):
    spec = """
    reserve: {cores_per_node: 2, memory: 7.5%, memory_per_vm: 200MiB}
    set_aside: [{name: dpdk, cpus: "2,66"}]
    defaults: {memory: 2GiB}
    apart: [{vms: [db]}, {vms: [db, web], by: l3, at_most: 2, prefer: true}]
    vms:
      - {name: db, count: 2, vcpus: 4, emulator: core}
      - {name: wide, vcpus: 20, iothreads: 2}
      - {name: rt, vcpus: 2, realtime: true}
      - {name: web, count: 2, vcpus: 2, cpus: shared, weight: 2}
    """
    vmplace("plan", write(spec), *HOST, "--out-dir", tmp_path / "a")
    first = plan(vmplace, tmp_path / "a/plan.json")
    text = vmplace("export", tmp_path / "a", *HOST).stdout
    exported = yaml.safe_load(text)
    assert exported["reserve"] == yaml.safe_load(spec)["reserve"]
    assert exported["set_aside"] == yaml.safe_load(spec)["set_aside"]
    assert "record_policy" not in exported
    again = plan(vmplace, write(text), *HOST)
    assert (again["vms"], again["held"], len(again["stated"])) == ([], [], 6)
    assert (again["pages"], again["isolate"]) == (first["pages"], first["isolate"])


def test_a_host_tuned_by_hand_gives_its_reserve_and_no_hold(vmplace, write):
    tuned = write(small_domain("db", TUNED.replace("0,64", "7,71"), vcpus=2), "db.xml")
    huge = write(small_domain("huge", vcpus=2, mib=2**20), "huge.xml")
    text = vmplace("export", tuned, huge, *HOST).stdout
    assert yaml.safe_load(text)["reserve"] == {"cpus": "7,71"}
    assert list(entries(text).values()) == [
        {
            "domain": str(tuned),
            "vcpus": 2,
            "memory": "32MiB",
            "placement": {"pins": [2, 4], "emulator": "7,71", "nodes": 0},
        },
        {"domain": str(huge), "vcpus": 2, "memory": "1024GiB", "placement": {}},
    ]


def test_a_domain_that_no_spec_can_state_stops_no_export(vmplace, write):
    odd = write(
        small_domain("odd", "<cpu><topology sockets='3' cores='1' threads='1'/></cpu>"), "o.xml"
    )
    result = vmplace("export", odd, write(small_domain("a", CELLS, vcpus=2), "a.xml"), *HOST)
    assert entries(result.stdout)["o.xml"]["placement"] == "keep"
    assert plan(vmplace, write(result.stdout), *HOST)["stated"] == ["a", "odd"]


def test_memory_is_bound_again_where_numad_places_only_the_vcpus(vmplace, write):
    xml = small_domain("a", "<numatune><memory mode='interleave' nodeset='0'/></numatune>")
    path = write(xml.replace("<vcpu>", "<vcpu placement='auto'>"), "a.xml")
    exported = vmplace("export", path, *HOST).stdout
    write(small_domain("a", f"<cputune>{cpu_map(2)}</cputune>"), "a.xml")
    write(vmplace("plan", write(exported), *HOST).stdout, "a.xml")
    assert entries(vmplace("export", path, *HOST).stdout) == entries(exported)


def test_the_sample_opens_whole():
    spec = merge([read_spec((SAMPLES / "spec-v1-placement.yaml").read_bytes(), "s", Path())])
    ids = frozenset
    db = Placement(
        name="",
        pins=(ids({1}), ids({2, 3}), ids(), ids({9})),
        cells=(
            Cell(ids({0, 1}), 6 * GIB, ids({0}), "preferred", GIB),
            Cell(ids({2, 3}), 2 * GIB, ids({1}), "preferred"),
        ),
        guest_numa=True,
        topology=Topology(sockets=2, cores=2),
        disabled=ids({3}),
        emulator=ids({0, 64}),
        iothreads={2: ids({4}), 5: ids()},
    )
    web = Placement(
        "", (ids(range(4, 8)),) * 2, (Cell(ids({0, 1}), GIB, page_kib=DEFAULT_HUGE_PAGES),)
    )
    batch = Placement("", (ids(),) * 2, (Cell(ids({0, 1}), GIB),), automatic=True)
    assert spec.stated == (
        Stated("db", db, 7 * GIB, True),
        Stated("web", web),
        Stated("batch", batch),
        Stated("legacy"),
    )
    assert (spec.vms, spec.held, spec.lifted) == ((), ("db",), ("legacy",))


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ("placement: {pins: [1]}", "needs the domain's size"),
        ("vcpus: 2, placement: keep", "also keeps the size"),
        ("placement: stay", "keep"),
        ("SIZE, nodes: 1, placement: {}", "takes no other keys"),
        ("SIZE, placement: {pins: [1, 2, 3]}", "has pins for 3 vCPUs"),
        ("SIZE, placement: {pins: [1, 2], pool: 3}", "both pins and pool"),
        ("SIZE, placement: {topology: {cores: 4}}", "a topology of 4"),
        ("SIZE, placement: {cells: [{vcpus: 0, memory: 1G}]}", "each vCPU once"),
        ("SIZE, placement: {cells: [{vcpus: 0-1, memory: 2G}]}", "2 GiB in its cells"),
        ("SIZE, placement: {unplugged: 0-1}", "unplugs every vCPU"),
        ("SIZE, placement: {current_memory: 2G}", "a current_memory of"),
        ("SIZE, placement: {iothreads: [{id: 1}, {id: 1}]}", "with one id"),
        ("SIZE, placement: {pins: [1, 999]}", "CPU 999, which epyc-7601 lacks"),
        ("SIZE, placement: {hugepages: 3M}", "not a huge page size"),
        ("SIZE, placement: {nodes: 9}", "node 9, which epyc-7601 lacks"),
        ("SIZE, placement: {pin: 1}", 'did you mean "pins"'),
    ],
)
def test_mistakes_in_a_placement(vmplace, write, keys, says):
    write(small_domain("a"), "a.xml")
    spec = write(f"vms: [{{domain: a.xml, {keys.replace('SIZE', 'vcpus: 2, memory: 1G')}}}]")
    error = vmplace("plan", spec, *HOST, status=2).stderr
    assert says in error
    assert "hint: " in error


PAGES = "<memoryBacking><hugepages><page size='2' unit='MiB'/></hugepages></memoryBacking>"
EDITS = {
    "vcpus": ("<vcpu .*</vcpu>", "<vcpu>3</vcpu>"),
    "unplugged": ("<vcpu ", "<vcpu current='1' "),
    "memory": ("524288", "1048576"),
    "balloon": ("<currentMemory.*", "<currentMemory>262144</currentMemory>"),
    "pins": ("<os>", f"<cputune>{cpu_map(20, 21)}</cputune><os>"),
    "binding": ("<os>", "<numatune><memory mode='preferred' nodeset='3'/></numatune><os>"),
    "pages": ("<os>", f"{PAGES}<os>"),
    "iothreads": ("<os>", "<iothreads>2</iothreads><os>"),
}


@pytest.mark.libvirt
@pytest.mark.parametrize(
    "tuning", ["", TUNED, CELLS, POOL], ids=["plain", "tuned", "cells", "pool"]
)
def test_each_change_is_drift_and_apply_puts_it_back(vmplace, embed, large_host, write, tuning):
    embed.raw.defineXML(small_domain("db", tuning, VNC, vcpus=2, mib=512))
    before, xml = facts(embed, "db"), definition(embed, "db")
    apply = ("apply", write(vmplace("export", "-c", embed.uri).stdout), "-c", embed.uri)
    vmplace(*apply, "--yes")
    assert definition(embed, "db") == xml
    for pattern, replacement in EDITS.values():
        edited = xml
        if replacement.startswith(("<cputune", "<numatune")):
            tag = replacement[1:].partition(">")[0]
            edited = re.sub(f"(?s)<{tag}>.*</{tag}>", "", xml)
        embed.raw.defineXML(re.sub(pattern, replacement, edited))
        assert facts(embed, "db") != before
        vmplace(*apply, "--check", status=1)
        vmplace(*apply, "--yes")
        assert facts(embed, "db") == before
        assert "hunter2" in definition(embed, "db")
        vmplace(*apply, "--check")


@pytest.mark.libvirt
@pytest.mark.parametrize("on", [True, False])
def test_autostart_is_put_back_either_way(vmplace, embed, large_host, write, on):
    domain = embed.raw.defineXML(small_domain("db", PAGES, mib=512))
    domain.setAutostart(on)
    apply = ("apply", write(vmplace("export", "-c", embed.uri).stdout), "-c", embed.uri)
    vmplace(*apply, "--check")
    domain.setAutostart(not on)
    vmplace(*apply, "--check", status=1)
    vmplace(*apply, "--yes")
    assert domain.autostart() == on


@pytest.mark.libvirt
@pytest.mark.parametrize("behind_libvirt", [False, True])
def test_a_running_guest_that_was_repinned_is_drift(vmplace, embed, write, behind_libvirt):
    if len(cpus := sorted(os.sched_getaffinity(0))) < 2:
        pytest.skip("this needs two CPUs")
    domain = embed.raw.defineXML(small_domain("db", f"<cputune>{cpu_map(cpus[0])}</cputune>"))
    domain.create()
    apply = ("apply", write(vmplace("export", "-c", embed.uri).stdout), "-c", embed.uri)
    vmplace(*apply, "--check")
    pinned = domain.vcpus()[1]
    if behind_libvirt:
        tasks = Path(f"/proc/{find_guest(embed, domain.UUIDString()).pid}/task")
        for thread in (int(task.name) for task in tasks.iterdir()):
            if os.sched_getaffinity(thread) == {cpus[0]}:
                os.sched_setaffinity(thread, {cpus[1]})
    else:
        domain.pinVcpuFlags(0, tuple(cpu == cpus[1] for cpu in range(cpus[1] + 1)), LIVE)
    vmplace(*apply, "--check", status=1)
    vmplace(*apply, "--live", "--yes")
    assert domain.vcpus()[1] == pinned
    vmplace(*apply, "--check")


@pytest.mark.libvirt
def test_an_export_blocks_no_fix_and_reports_it(vmplace, embed, large_host, write, tmp_path):
    for name in ("a", "b"):
        embed.raw.defineXML(small_domain(name, TUNED, vcpus=2)).setAutostart(1)
    before = [facts(embed, name) for name in "ab"]
    apply = ("apply", write(vmplace("export", "-c", embed.uri).stdout), "-c", embed.uri)
    vmplace(*apply, "--yes")
    vmplace("audit", "--fix", "-o", tmp_path / "fix.json", "-c", embed.uri, status=None)
    vmplace("apply", tmp_path / "fix.json", "-c", embed.uri, "--yes")
    assert not facts(embed, "a")[0].cpus & facts(embed, "b")[0].cpus
    vmplace(*apply, "--check", status=1)
    vmplace("plan", *apply[1:], "--out-dir", tmp_path / "back")
    vmplace("apply", tmp_path / "back/plan.json", "-c", embed.uri, "--yes")
    assert [facts(embed, name) for name in "ab"] == before


@pytest.mark.libvirt
def test_a_domain_is_not_put_back_onto_a_newcomer(vmplace, embed, large_host, write):
    embed.raw.defineXML(small_domain("db", TUNED, vcpus=2))
    apply = ("apply", write(vmplace("export", "-c", embed.uri).stdout), "-c", embed.uri)
    redefine(embed, "db", "cpuset='2'", "cpuset='3'")
    embed.raw.defineXML(small_domain("new", f"<cputune>{cpu_map(2)}</cputune>"))
    vmplace(*apply, "--check", status=1)
    assert "new" in vmplace(*apply, "--yes", status=3).stderr
    assert facts(embed, "db")[0].cpus == {3, 4}


@pytest.mark.libvirt
def test_a_vm_can_be_added_to_an_export_beside_shared_vms(vmplace, embed, large_host, write):
    size = "vcpus: 2, memory: 1G, hugepages: none, nodes: 0"
    options = ("--hypervisor", "qemu", "-c", embed.uri)
    vmplace("apply", write(f"vms: [{{name: web, cpus: shared, {size}}}]"), *options, "--yes")
    spec = write(f"{vmplace('export', '-c', embed.uri).stdout}  - {{name: app, {size}}}")
    vmplace("apply", spec, *options, "--yes")
    assert not facts(embed, "web")[0].cpus & facts(embed, "app")[0].cpus
    vmplace("apply", spec, *options, "--check")


@pytest.mark.libvirt
def test_an_exported_template_takes_nothing_from_a_new_vm(vmplace, embed, large_host, write):
    embed.raw.defineXML(small_domain("template", mib=2**18))
    exported = vmplace("export", "-c", embed.uri).stdout
    spec = write(f"{exported}  - {{name: app, vcpus: 2, memory: 16G}}")
    assert plan(vmplace, spec, "-c", embed.uri)["taken"] == []


@pytest.mark.libvirt
def test_odd_names_survive_and_secrets_stay_out(vmplace, embed, large_host, write):
    names = ["no", "null", "a: b", "x.xml", "#1", "{a}, b", 'q"\\', "007", "é 字", "*a", "~", "a'b"]
    for name in (*names, " lead", "a\u2028vms: []"):
        embed.raw.defineXML(small_domain(name, devices=VNC))
    result = vmplace("export", "-c", embed.uri)
    assert "hunter2" not in result.output
    assert result.stderr.count("is left out") == 2
    spec = write(result.stdout)
    assert sorted(plan(vmplace, spec, "-c", embed.uri)["stated"]) == sorted(names)
    vmplace("apply", spec, "-c", embed.uri, "--check")
    assert list(entries(vmplace("export", "no", "-c", embed.uri).stdout)) == ["no"]
    assert Code("not-found") in vmplace("export", "nul", "-c", embed.uri, status=2).stderr


@pytest.mark.libvirt
def test_a_domain_that_cannot_be_read_is_left_out(vmplace, embed, large_host):
    later = "<metadata><v:placement xmlns:v='urn:vmplace:domain' version='9'/></metadata>"
    embed.raw.defineXML(small_domain("later", later))
    embed.raw.defineXML(small_domain("db"))
    assert list(entries(vmplace("export", "-c", embed.uri).stdout)) == ["db"]


@pytest.mark.libvirt
def test_a_file_that_the_connection_lacks_is_not_defined(vmplace, embed, large_host, write):
    text = vmplace(
        "export", write(small_domain("a", TUNED, vcpus=2), "a.xml"), "-c", embed.uri
    ).stdout
    vmplace("apply", write(text), "-c", embed.uri, "--yes")
    assert not embed.raw.listAllDomains()


@pytest.mark.libvirt
def test_a_connection_without_domains_is_refused(vmplace, embed):
    assert Code("not-found") in vmplace("export", "-c", embed.uri, status=2).stderr


@pytest.mark.libvirt
def test_real_domains_export_to_a_spec_that_changes_nothing(
    corpus, vmplace, embed, large_host, write
):
    def check(*names):
        spec = write(vmplace("export", *names, "-c", embed.uri).stdout)
        vmplace("apply", spec, "-c", embed.uri, "--check")

    defined = []
    for path in sorted((corpus / "domains").glob("*.xml")):
        try:
            domain = embed.raw.defineXML(re.sub("<emulator>.*</emulator>", "", path.read_text()))
        except libvirt().libvirtError:
            continue  # it needs KVM, firmware or an emulator that this machine lacks
        check()
        defined.append(re.sub("<(name|uuid)>.*</.*>", "", domain.XMLDesc(), count=2))
        domain.undefineFlags(libvirt().VIR_DOMAIN_UNDEFINE_KEEP_NVRAM)
    assert len(defined) >= 50
    for number, xml in enumerate(defined):
        embed.raw.defineXML(xml.replace(">", f"><name>vm{number}</name>", 1))
    check()
