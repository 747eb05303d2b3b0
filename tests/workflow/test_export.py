"""`export`, and domains with `hold: true`."""

import json
import re

import pytest
import yaml

from tests.support.embed import small_domain
from vmplace.host.load import load_host
from vmplace.hypervisor import inventory
from vmplace.hypervisor.connection import libvirt

HOST = ("--host", "epyc-7601")
VNC = "<graphics type='vnc' passwd='hunter2'><listen type='none'/></graphics>"


@pytest.fixture
def large_host(monkeypatch):
    """libvirt checks CPUs and nodes only at a start, and nothing is started here."""
    monkeypatch.setattr(inventory, "prefer_local", lambda _: load_host("epyc-7601"))


@pytest.fixture
def write(tmp_path):
    def to(text, name="spec.yaml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return to


def held(text):
    return {str(e["domain"]).rpartition("/")[2]: "hold" in e for e in yaml.safe_load(text)["vms"]}


def plan(vmplace, *arguments):
    return json.loads(vmplace("plan", *arguments, "--format", "json").stdout)


def test_what_vmplace_placed_is_exported_free_and_stays(vmplace, write, tmp_path):
    spec = """
    reserve: {cores_per_node: 2, memory: 7.5%, memory_per_vm: 200MiB}
    set_aside: [{name: dpdk, cpus: "2,66"}]
    defaults: {hugepages: none, memory: 2GiB}
    apart: [{vms: [db]}]
    vms:
      - {name: db, count: 2, vcpus: 4, emulator: core}
      - {name: rt, vcpus: 2, realtime: true}
      - {name: web, count: 2, vcpus: 2, cpus: shared, weight: 2}
    """
    vmplace("plan", write(spec), *HOST, "--out-dir", tmp_path / "a")
    text = vmplace("export", tmp_path / "a", *HOST).stdout
    assert set(held(text).values()) == {False}
    exported = yaml.safe_load(text)
    assert exported["reserve"] == yaml.safe_load(spec)["reserve"]
    assert exported["set_aside"] == yaml.safe_load(spec)["set_aside"]
    assert "record_policy" not in exported
    vmplace("plan", write(text), *HOST, "--out-dir", tmp_path / "b")
    for path in (tmp_path / "a").glob("*.xml"):
        assert (tmp_path / "b" / path.name).read_text() == path.read_text()


def test_a_host_tuned_by_hand_gives_its_reserve_and_holds_only_the_bad(vmplace, write, tmp_path):
    spec = write("vms: [{name: db, count: 2, vcpus: 4, memory: 2G, hugepages: none, nodes: 0}]")
    good = []
    for name in ("db1", "db2"):
        xml = vmplace("plan", spec, *HOST, "--reserve-cpus", "7,71", "--vm", name).stdout
        good.append(write(re.sub("(?s)<metadata>.*</metadata>", "", xml), f"{name}.xml"))
    bad = write(small_domain("old", vcpus=2, mib=512), "old.xml")
    huge = write(small_domain("huge", vcpus=2, mib=2**20), "huge.xml")
    text = vmplace("export", *good, bad, *HOST).stdout
    assert held(text) == {"db1.xml": False, "db2.xml": False, "old.xml": True}
    assert yaml.safe_load(text)["reserve"] == {"cpus": "7,71"}
    assert "Better: vCPUs floating on" in re.sub(r"\n *#", "", text)
    assert vmplace("plan", write(text), *HOST).stdout == "".join(p.read_text() for p in good)
    assert "could not place it" in vmplace("export", huge, *HOST).stdout


@pytest.mark.parametrize("output", ["xml", "json", "table", "cmdline", "html"])
def test_a_spec_may_hold_all_that_it_lists(vmplace, write, tmp_path, output):
    write(small_domain("old"), "old.xml")
    spec = write("vms: [{domain: old.xml, hold: true}]")
    vmplace("plan", spec, *HOST, "--format", output, "--out-dir", tmp_path / "out")
    assert plan(vmplace, tmp_path / "out/plan.json")["held"] == ["old"]


def test_a_held_domain_never_makes_way(vmplace, write, tmp_path):
    first = "vms: [{name: web, vcpus: 2, memory: 1G, cpus: shared, nodes: 0}]"
    vmplace("plan", write(first), *HOST, "--out-dir", tmp_path / "out")
    among = (*HOST, "--existing", tmp_path / "out", "--move-others")
    db = "{name: db, vcpus: 4, memory: 1G, nodes: 0}"
    free = plan(vmplace, write(f"vms: [{db}]"), *among)
    assert [vm["placement"]["name"] for vm in free["vms"]] == ["db", "web"]
    spec = write(f"vms: [{db}, {{domain: web, hold: true}}]")
    assert '"web" may not move' in vmplace("plan", spec, *among, status=3).stderr


@pytest.mark.parametrize(
    ("entries", "says"),
    [
        ("{name: a, hold: true}", "line 1: hold is for a domain that exists"),
        ("{domain: a1.xml, hold: maybe}", 'line 1: hold: "maybe" is neither'),
        ("{domain: a1.xml, hold: true}, {domain: a1.xml}", "is used twice"),
        ("{domain: a1.xml, hold: true}, {name: a, count: max, vcpus: 2}", "is also a VM of"),
        ("{domain: {name: a/b}}", "is not a domain's name"),
    ],
)
def test_mistakes_with_hold(vmplace, write, entries, says):
    write(small_domain("a1"), "a1.xml")
    assert says in vmplace("plan", write(f"vms: [{entries}]"), *HOST, status=2).stderr


@pytest.mark.libvirt
def test_a_held_domain_counts_as_taken_while_it_is_off(vmplace, embed, large_host, write):
    pins = "".join(f"<vcpupin vcpu='{v}' cpuset='{v + 1}'/>" for v in range(7))
    embed.raw.defineXML(small_domain("old", f"<cputune>{pins}</cputune>", vcpus=7))
    db = "{name: db, vcpus: 4, memory: 1G, nodes: 0}"
    vmplace("plan", write(f"vms: [{db}]"), "-c", embed.uri)
    vmplace("plan", write(f"vms: [{db}, {{domain: old, hold: true}}]"), "-c", embed.uri, status=3)


@pytest.mark.libvirt
def test_odd_names_survive_and_secrets_stay_out(vmplace, embed, large_host, write):
    names = ["no", "null", "a: b", "x.xml", "#1", "{a}, b", 'q"\\', "007", "é 字", "*a", "~", "a'b"]
    for name in (*names, " lead", "a\u2028vms: []"):
        embed.raw.defineXML(small_domain(name, devices=VNC))
    result = vmplace("export", "-c", embed.uri)
    assert "hunter2" not in result.output
    assert result.stderr.count("is left out") == 2
    spec = write(result.stdout)
    assert sorted(plan(vmplace, spec, "-c", embed.uri)["held"]) == sorted(names)
    vmplace("apply", spec, "-c", embed.uri, "--check")
    assert held(vmplace("export", "no", "-c", embed.uri).stdout) == {"no": True}
    assert "no domain named" in vmplace("export", "nul", "-c", embed.uri, status=2).stderr


@pytest.mark.libvirt
def test_a_file_that_the_connection_lacks_is_not_defined(vmplace, embed, large_host, write):
    xml = vmplace("plan", "--vms", 1, "--vcpus", 2, "--memory", "1G", "--hugepages", "none", *HOST)
    text = vmplace("export", write(xml.stdout, "vm1.xml"), "-c", embed.uri).stdout
    assert "apply would define it" in text
    vmplace("apply", write(text), "-c", embed.uri, "--check")


@pytest.mark.libvirt
def test_a_vm_that_starts_at_boot_is_exported_so(vmplace, embed, large_host, write):
    spec = write("vms: [{name: db, vcpus: 2, memory: 1G, hugepages: none, autostart: true}]")
    vmplace("apply", spec, "--hypervisor", "qemu", "-c", embed.uri, "--yes")
    text = vmplace("export", "-c", embed.uri).stdout
    assert "{domain: db, vcpus: 2, memory: 1GiB, cpus: dedicated, autostart: true}" in text
    vmplace("apply", write(text), "-c", embed.uri, "--check")
    embed.raw.lookupByName("db").setAutostart(False)
    vmplace("apply", write(text), "-c", embed.uri, "--check", status=1)


@pytest.mark.libvirt
def test_a_connection_without_domains_is_refused(vmplace, embed):
    assert "no domains to export" in vmplace("export", "-c", embed.uri, status=2).stderr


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
