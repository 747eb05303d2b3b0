"""Domains and options as people paste and type them."""

import json

import pytest
from lxml import etree

from tests.audit.domains import xml
from vmplace.audit import fragments
from vmplace.audit.catalog import RULES
from vmplace.domain.read import parse_domain, read_domain

HOST = ("--host", "epyc-7601")
PINS = "<vcpupin vcpu='0' cpuset='2'/>\n<vcpupin vcpu='1' cpuset='2'/>\n"
CPU = "<cpu mode='host-passthrough'><topology sockets='1' cores='1' threads='2'/></cpu>"


@pytest.fixture
def audited(vmplace, tmp_path):
    """The audit's report of a file with this text."""

    def audit(text, status=None):
        (tmp_path / "vm.xml").write_bytes(text.encode())
        arguments = ("audit", tmp_path / "vm.xml", *HOST, "--format", "json")
        return json.loads(vmplace(*arguments, status=1 if status is None else status).stdout)

    return audit


def with_remarks(data):
    """The document with a comment and a processing instruction wherever one can stand."""
    root = etree.fromstring(data)
    for element in list(root.iter("*")):
        text, element.text = element.text or "", (element.text or "")[:1]
        element.insert(0, etree.Comment(" first "))
        element[0].tail = text[1:]
        element.append(etree.ProcessingInstruction("last", "one"))
        element.addprevious(etree.Comment(" before "))
    return etree.tostring(root.getroottree())


def canonical(text):
    parser = etree.XMLParser(remove_comments=True, remove_pis=True)
    return etree.canonicalize(etree.fromstring(text.encode(), parser), strip_text=True)


def outcomes(vmplace, path):
    """The audit's findings, and the plan's XML and notices or its refusal, without line numbers."""
    report = vmplace("audit", path, *HOST, "--format", "json", status=None).stdout
    planned = vmplace("plan", "--domain", path, *HOST, status=None)
    placed = planned.stdout and canonical(planned.stdout)
    said = [line.partition(" on line ")[0] for line in planned.stderr.splitlines()]
    return report and json.loads(report)["findings"], placed, said, planned.stdout


def check_remarks(vmplace, path, data):
    path.write_bytes(data)
    *plain, _ = outcomes(vmplace, path)
    path.write_bytes(marked := with_remarks(data))
    *remarked, placed = outcomes(vmplace, path)
    assert remarked == plain
    for remark in ("<!-- first -->", "<!-- before -->", "<?last one?>") if placed else ():
        assert placed.count(remark) == marked.decode().count(remark)


def test_remarks_change_nothing_and_survive(vmplace, tmp_path):
    qemu = "http://libvirt.org/schemas/domain/qemu/1.0"
    arguments = "<arg value='-password'/><arg value='hunter2'/>"
    text = xml(extra=f"<commandline xmlns='{qemu}'>{arguments}</commandline>")
    check_remarks(vmplace, tmp_path / "a.xml", text.encode())
    assert "hunter2" not in vmplace("plan", "--domain", tmp_path / "a.xml", *HOST).stdout


def test_so_it_is_for_every_real_domain(vmplace, corpus, tmp_path):
    paths = sorted(corpus.glob("domains/*.xml"))
    assert len(paths) > 70
    for path in paths:
        check_remarks(vmplace, tmp_path / path.name, path.read_bytes())


def test_a_comment_inside_a_number():
    text = "<domain><name><!--a-->b</name><memory>1<!--x-->024</memory></domain>"
    domain = read_domain(parse_domain(text.encode(), "x"), "x")
    assert (domain.name, domain.placement.memory_kib) == ("b", 1024)


def test_prompts_around_and_between_domains(audited):
    a, b = xml("a"), xml("b")
    pasted = f"\ufeffme@kvm ~> virsh dumpxml a\r\n{a}\r\nme@kvm ~> virsh dumpxml b\n{b}\nme@kvm ~> "
    assert audited(pasted) == audited(a + b)


@pytest.mark.parametrize(
    "text",
    [
        PINS,
        f"  <cputune>\n{PINS}<iothreadpin iothread='2' cpuset='0'/></cputune>\n",
        f"My pins:\n<!-- two -->\n<vcpu>2</vcpu>\n...\n<cputune>{PINS}</cputune>\nAny idea?",
        f"<domain type='kvm'>\n  ...\n  <cputune>{PINS}</cputune>\n  ...\n</domain>",
    ],
)
def test_a_fragment_is_audited_by_the_rules_that_can(audited, text):
    report = audited(text)
    assert {(f["rule"], *f["domains"]) for f in report["findings"]} >= {("vcpu-pin-overlap", "vm")}
    assert {f["rule"] for f in report["findings"]} <= fragments.ELEMENTS.keys()
    skipped = {entry["rule"]: entry["reason"] for entry in report["skipped"]}
    assert skipped["smt-sibling-mismatch"] == "vm does not show its <cpu>"
    assert "memory-unbound" in skipped and "balloon-with-hugepages" in skipped


def test_more_of_a_fragment_lets_more_rules_run(audited):
    report = audited(f"<cputune>{PINS.replace('2', '3', 1)}</cputune>\n{CPU}")
    assert "smt-sibling-mismatch" in {finding["rule"] for finding in report["findings"]}
    assert {*fragments.ELEMENTS, *fragments.HOST_RULES} <= RULES.keys()


@pytest.mark.parametrize(
    ("text", "command", "message"),
    [
        (f"<cputune>{PINS}</cputune>", ("audit", "--fix"), "only a part of a domain"),
        ("cores: 4\nmemory: 2048\nname: win\n", ("audit",), "Proxmox"),
        ("cores: 4\nmemory: 2048\nname: win\n", ("plan", "--domain"), "Proxmox"),
        pytest.param("<!-- a -->\n<?b c?>\n" * 100, ("audit",), "not well-formed", id="remarks"),
        ("<vcpupin vcpu=\u20180\u2019/>", ("audit",), "curly quotes"),
        ("vms: [{name: a, disk: “/a.img”}]", ("plan",), "curly quotes"),
        ("vms: [{name: a, network: \u2018lan\u2019}]", ("plan",), "curly quotes"),
    ],
)
def test_what_cannot_be_read_is_named(vmplace, tmp_path, text, command, message):
    (tmp_path / "file").write_text(text)
    assert message in vmplace(*command, tmp_path / "file", *HOST, status=2).stderr


def test_of_two_hosts_the_last_is_used_and_fleets_are_named(vmplace):
    twice = vmplace("plan", "--vms", 1, "--host", "xeon-8480", *HOST)
    once = vmplace("plan", "--vms", 1, *HOST, *HOST)
    assert twice.stdout == once.stdout
    assert "--fleet" in twice.stderr and "--fleet" not in once.stderr


def test_full_shows_what_a_list_leaves_out(vmplace, tmp_path):
    (tmp_path / "vms.xml").write_text("".join(xml(f"vm{i}", pins=(1, 65)) for i in range(9)))
    short, full, again = (
        vmplace("audit", tmp_path / "vms.xml", *HOST, *flag, status=1).stdout
        for flag in ((), ("--full",), ())
    )
    assert "--full" in short and "--full" not in full
    assert full.count("  - ") > short.count("  - ") and again == short
