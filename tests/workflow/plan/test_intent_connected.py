"""Intent on libvirt's real driver."""

import json
import subprocess

import pytest

from tests.support.embed import small_domain
from tests.support.said import Code
from vmplace.domain.read import parse_domain, read_domain

pytestmark = pytest.mark.libvirt

SHARED = "hypervisor: qemu\ndefaults: {vcpus: 1, memory: 64MiB, cpus: shared}\n"


@pytest.fixture
def apply(embed, vmplace, tmp_path):
    def run(text, *options, status=0):
        (tmp_path / "spec.yaml").write_text(SHARED + text)
        words = "apply", tmp_path / "spec.yaml", "--connect", embed.uri, "--yes", *options
        return vmplace(*words, status=status).stderr

    return run


def stored(embed, name):
    return read_domain(parse_domain(embed.raw.lookupByName(name).XMLDesc().encode(), name), name)


def image(path):
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", path, "1M"], check=True)
    return path


def disk(path):
    return f"<disk type='file'><source file='{path}'/><target dev='vda'/></disk>"


def test_libvirt_keeps_the_record_and_applying_again_changes_nothing(embed, apply, vmplace):
    spec = "reserve: {memory: 7%}\ntogether: {vms: web}\nvms: {name: web, count: 2, nodes: 0}"
    apply(spec)
    web = stored(embed, "web1")
    assert dict(web.constraints.phrases()).keys() == {"nodes", "together"}
    assert "nothing to change" in apply(spec)
    assert "nothing to change" in vmplace("apply", "--domain", "web2", "-c", embed.uri, "-y").stderr
    assert Code("policy-kept", "7%") in apply("vms: {name: later}")
    assert stored(embed, "later").policy_record == web.policy_record


def test_a_rollback_brings_the_earlier_policy_back(embed, apply, vmplace):
    apply("reserve: {memory: 7%}\nvms: {name: a}")
    assert Code("policy-ended", "7%") in apply("reserve: {memory: 9%}\nvms: {name: b}")
    assert "nothing to change" in apply("vms: {name: a}")
    vmplace("rollback", "--connect", embed.uri, "--yes")
    assert "keeps 7%" in apply("vms: {name: c}")


def test_a_local_connection_reads_this_machines_file(embed, apply, vmplace, host_policy):
    host_policy.parent.mkdir()
    host_policy.write_text("reserve: {memory: 7%}")
    apply("vms: {name: a}")
    assert stored(embed, "a").policy_record.reserve.memory_percent == 7
    host_policy.write_text("reserve: {memory: 7}")
    for command in (("audit",), ("rebalance", "--seconds", 0.1)):
        assert str(host_policy) in vmplace(*command, "--connect", embed.uri, status=2).stderr


def test_a_saved_plan_is_not_applied_over_what_is_set_aside(embed, vmplace, tmp_path, host_policy):
    (tmp_path / "spec.yaml").write_text(SHARED + "vms: {name: a}")
    saved = tmp_path / "plan.json"
    words = "plan", tmp_path / "spec.yaml", "--connect", embed.uri, "--format", "json"
    saved.write_text(vmplace(*words).stdout)
    cpus = json.loads(saved.read_text())["vms"][0]["placement"]["pins"][0]
    host_policy.parent.mkdir()
    host_policy.write_text(f"set_aside: {{name: pmd, cpus: '{cpus}'}}")
    said = vmplace("apply", saved, "--connect", embed.uri, "--yes", status=2).stderr
    assert Code("bad-reserve", host_policy, "pmd") in said
    assert not embed.raw.listAllDomains()


def test_a_disk_is_not_given_to_a_second_domain(embed, apply, vmplace, tmp_path):
    for number in (1, 2, 3):
        image(tmp_path / f"web{number}.qcow2")
    apply("vms: {name: web, count: 3, disk: $name.qcow2}")
    (tmp_path / "link.qcow2").symlink_to("web2.qcow2")
    for path in ("web2.qcow2", "link.qcow2"):
        assert Code("in-use", "web2") in apply(f"vms: {{name: other, disk: {path}}}", status=2)
    from_file = tmp_path / "other.xml"
    from_file.write_text(small_domain("other", devices=disk(tmp_path / "web2.qcow2")))
    assert Code("in-use", "web2") in apply(f"vms: {{domain: {from_file}}}", status=2)
    assert len(embed.raw.listAllDomains()) == 3

    embed.raw.defineXML(from_file.read_text())
    report = json.loads(vmplace("audit", "-c", embed.uri, "--format", "json", status=1).stdout)
    (finding,) = (f for f in report["findings"] if f["rule"] == "disk-shared")
    assert (finding["severity"], sorted(finding["domains"])) == ("error", ["other", "web2"])


def test_a_saved_plan_does_not_take_the_disk_of_a_domain_defined_since(embed, vmplace, tmp_path):
    path = image(tmp_path / "a.qcow2")
    (tmp_path / "spec.yaml").write_text(SHARED + "vms: {name: a, disk: a.qcow2}")
    words = "plan", tmp_path / "spec.yaml", "--connect", embed.uri, "--format", "json"
    (tmp_path / "plan.json").write_text(vmplace(*words).stdout)
    embed.raw.defineXML(small_domain("other", devices=disk(path)))
    said = vmplace("apply", tmp_path / "plan.json", "-c", embed.uri, "--dry-run", status=2).stderr
    assert Code("in-use", "other") in said
