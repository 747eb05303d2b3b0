import json
import re
from pathlib import Path

import pytest
from lxml import html

from tests.audit.domains import HOST, ONE_NODE, cores, pool_xml, scene, xml
from tests.host.dumps import capabilities_xml, lscpu_text
from tests.support.embed import small_domain
from tests.support.said import Code
from vmplace.audit.catalog import RULES
from vmplace.capacity.taken import free_resources
from vmplace.host.snapshot import dump_snapshot
from vmplace.report.auditview import cpu_owners

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture
def run(vmplace, tmp_path, monkeypatch):
    """Audit these domains, as the files of a folder, on HOST."""
    monkeypatch.chdir(tmp_path)
    Path("host.json").write_text(dump_snapshot(HOST))
    Path("domains").mkdir()

    def audit(texts, *options, status=1, host="host.json"):
        for i, text in enumerate(texts):
            Path(f"domains/{i}.xml").write_text(text)
        return vmplace("audit", "domains", "--host", host, *options, status=status)

    return audit


def report(result):
    return json.loads(result.stdout)


def rules(result, key="findings"):
    return [entry["rule"] for entry in report(result)[key]]


def test_the_table_has_a_map_then_the_worst_first(run):
    result = run([xml(nodes=None), xml("b", cores(3), emulator="99"), pool_xml("c", None)])
    headings = re.findall(r"^(?:error|warning|info) \S+|^skipped", result.stdout, re.MULTILINE)
    assert headings == [
        "error cpu-unavailable",
        "warning shared-on-dedicated",
        "warning memory-unbound",
        "info unpinned",
        "skipped",
    ]
    assert re.search(r"node 0 .*\[·AAB\]", result.stdout)
    assert result.stderr.startswith("audited 3 domains: 1 error, 2 warnings, 1 info")


def test_info_alone_exits_with_0(run):
    assert rules(run([pool_xml("a", None)], "--format", "json", status=0)) == ["unpinned"]


def test_json_has_the_documented_shape(run):
    document = report(run([xml(), xml("b")], "--format", "json"))
    assert (document["format"], document["version"]) == ("vmplace-audit", 1)
    assert document["summary"] == {"error": 0, "warning": 1, "info": 0}
    assert document["findings"] == [
        {
            "rule": "vcpu-pin-overlap",
            "severity": "warning",
            "domains": ["a", "b"],
            "message": "a and b both pin a vCPU to CPUs 1-2,33-34",
            "cost": RULES["vcpu-pin-overlap"].cost,
            "fix": RULES["vcpu-pin-overlap"].fix,
            "host": "synthetic",
            "uri": None,
        }
    ]
    page = (FORMATS.parents[1] / "docs/reference/formats.md").read_text()
    keys = {*document, *document["findings"][0], *document["skipped"][0], *document["hosts"][0]}
    assert [key for key in keys if f"`{key}`" not in page] == []


@pytest.mark.parametrize(
    ("write", "lacking"),
    [
        (capabilities_xml, {"range-on-isolated-cpus", "amd-topoext-missing"}),
        (lscpu_text, {"node-memory-overcommit", "host-memory-starved", "hugepage-node-shortfall"}),
    ],
)
def test_a_rule_that_lacks_its_data_is_skipped(run, write, lacking):
    Path("other").write_text(write(HOST))
    skipped = set(rules(run([xml()], "--format", "json", host="other", status=0), "skipped"))
    assert lacking | {"runtime-drift", "device-remote-node", "cmdline-conflict"} <= skipped
    assert "memory-remote" not in skipped


def test_capabilities_cannot_tell_whether_a_desktop_is_hybrid(run):
    Path("other").write_text(capabilities_xml(ONE_NODE))
    result = run([xml()], "--format", "json", host="other", status=0)
    assert "mixed-core-types" in rules(result, "skipped")


def test_an_unreadable_domain_does_not_stop_the_others(run):
    result = run(["<domain><name>", xml(nodes="2"), "<network/>"], "--format", "json")
    assert rules(result) == ["domain-unreadable", "domain-unreadable", "memory-remote"]


def test_with_no_readable_domain_it_is_bad_input(run):
    assert "not well-formed" in run(["<domain><name>"], status=2).stderr
    Path("domains/0.xml").unlink()
    assert Code("not-found") in run([], status=2).stderr


def test_files_of_one_name_are_told_apart_and_one_file_counts_once(run):
    (finding,) = report(run([xml(), xml()], "./domains/0.xml", "--format", "json"))["findings"]
    assert finding["domains"] == ["a (domains/0.xml)", "a (domains/1.xml)"]
    assert "one file for each domain" in run([], "--fix", status=2).stderr


def test_a_file_may_hold_what_plan_prints(run, vmplace):
    printed = vmplace("plan", "--vms", "3", "--host", "host.json").stdout
    (host,) = report(run([printed], "--format", "json", status=0))["hosts"]
    assert host["domains"] == ["vm1", "vm2", "vm3"]
    assert "no domain needs to move" in run([], "--fix", status=0).stderr


def test_names_stay_text_in_every_format(run):
    texts = [xml('&lt;b&gt;"\\&#10;x', nodes="2")]
    page = html.fromstring(run(texts, "--format", "html").stdout)
    assert [item.text for item in page.iterfind(".//article//li")] == [
        '<b>"\\?x: the guest has memory on node 2, but vCPUs on node 0'
    ]
    assert r'domain="<b>\"\\?x",rule="memory-remote"' in run(texts, "--format", "prometheus").stdout


def test_metrics_tell_passed_from_skipped(run):
    run([xml(nodes="2")], "--format", "prometheus", "-o", "audit.prom")
    lines = Path("audit.prom").read_text().replace('host="synthetic",uri="",', "").splitlines()
    assert 'vmplace_audit_findings{rule="memory-remote",severity="warning"} 1' in lines
    assert 'vmplace_audit_findings{rule="memory-unbound",severity="warning"} 0' in lines
    assert [line for line in lines if "runtime-drift" in line] == [
        'vmplace_audit_skipped{rule="runtime-drift"} 1'
    ]


def waiving(text):
    Path("w.yaml").write_bytes(text.encode())
    return "--waivers", "w.yaml", "--format", "json"


def test_a_waived_finding_keeps_its_reason_and_does_not_fail(run):
    options = "--waivers", FORMATS / "waivers-v1.yaml", "--format", "json"
    result = run([xml("queue", nodes="2")], *options, status=0)
    (waived,) = report(result)["waived"]
    assert (waived["rule"], waived["reason"][:8]) == ("memory-remote", "Its node")
    assert "line 6: this waiver of unpinned matches no finding" in result.stderr


@pytest.mark.parametrize(
    ("scope", "status"),
    [
        ("", 0),
        ("domains: [a, 'b*'],", 0),
        ("domains: a,", 1),
        ("hosts: syn*,", 0),
        ("hosts: x,", 1),
    ],
)
def test_a_waiver_must_cover_every_domain_and_the_host(run, scope, status):
    text = f"\ufeffWaivers:\r\n- {{rule: VCPU_pin_overlap, {scope} reason: never together}}\r\n"
    assert len(rules(run([xml(), xml("b1")], *waiving(text), status=status))) == status


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", Code("wrong-format")),
        ("waivers: [{rule: unpinned}]", "has no reason"),
        ("waivers: [{rule: unpinned, reason: ' '}]", "reason has no value"),
        ("waivers:\n- {rule: unpined, reason: x}", Code("not-found", "line 2", "unpined")),
        ("waivers: [{rule: unpinned, reason: x, domain: a}]", 'did you mean "domains"'),
        ("version: 2\nwaivers: []", "version"),
    ],
)
def test_a_bad_waiver_file_is_refused(run, text, message):
    assert message in run([xml()], *waiving(text), status=2).stderr


def test_explain(vmplace):
    assert "allows: Windows Server" in vmplace("audit", "--explain", "windows-socket-limit").stdout
    assert len(vmplace("audit", "--explain", "all").stdout.splitlines()) == len(RULES) + 1
    assert 'mean "unpinned"' in vmplace("audit", "--explain", "unpined", status=2).stderr


def test_a_host_alone_is_audited_offline(vmplace):
    assert "only the host was audited" in vmplace("audit", "--host", "epyc-7601").stderr


def pinned(name, devices=""):
    tune = "<cputune><vcpupin vcpu='0' cpuset='0'/></cputune>"
    return small_domain(name, tune, devices)


@pytest.mark.libvirt
def test_on_a_connection_only_active_domains_conflict(vmplace, embed, monkeypatch):
    monkeypatch.setattr("vmplace.workflow.auditing._SAMPLE_SECONDS", 0)
    monkeypatch.setenv("LIBVIRT_DEFAULT_URI", embed.uri)
    graphics = "<graphics type='vnc' passwd='hunter2'><listen type='none'/></graphics>"
    embed.raw.defineXML(pinned("runs", graphics)).create()
    embed.raw.defineXML(pinned("boots")).setAutostart(True)
    embed.raw.defineXML(pinned("idle"))

    def overlaps(*names):
        result = vmplace("audit", *names, "--format", "json", status=1)
        assert "hunter2" not in result.output
        assert not {"runtime-drift", "pending-restart"} & {
            *rules(result),
            *rules(result, "skipped"),
        }
        found = (f for f in report(result)["findings"] if f["rule"] == "vcpu-pin-overlap")
        return {tuple(f["domains"]): f["severity"] for f in found}

    assert overlaps() == {
        ("boots", "runs"): "warning",
        ("boots", "idle"): "info",
        ("idle", "runs"): "info",
    }
    assert overlaps("runs").keys() == {("boots", "runs"), ("idle", "runs")}
    assert 'did you mean "runs"' in vmplace("audit", "rnus", status=2).stderr


@pytest.mark.libvirt
def test_a_fleet_is_audited_past_a_host_that_is_down(vmplace, embed, tmp_path):
    embed.raw.defineXML(small_domain("db"))
    down = f"test://{tmp_path}/absent.xml"
    uris = ("-c", down, "-c", embed.uri, "-c", "test:///default")
    document = report(vmplace("audit", *uris, "--format", "json", status=4))
    assert [host["domains"] for host in document["hosts"]] == [["db"], ["test"]]
    assert [entry["uri"] for entry in document["unreachable"]] == [down]
    assert Code("usage") in vmplace("audit", *uris, "--fix", status=2).stderr


def test_the_map_shows_every_core_that_a_plan_would_keep_off():
    """Unplugged vCPUs hold their core, and so does an emulator that is not on the host's."""
    text = xml(pins=cores(1, 2), emulator="3,35").replace("<vcpu", "<vcpu current='2'", 1)
    audited = scene(text, xml("b", cores(5)))
    shown = HOST.cores_of(cpu_owners(audited))
    free = free_resources(audited.state)
    assert sorted(core.cpus[0] for core in shown) == [1, 2, 3, 5]
    assert shown == set(HOST.cores) - free.cores - HOST.cores_of(free.reserve.cpus)
