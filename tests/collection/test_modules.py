"""The built collection in a playbook, with a local connection and libvirt's real QEMU driver."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.audit.domains import xml
from tests.hypervisor.guests import PASSWORD, SPEC, database
from tests.support.embed import fresh_root
from tests.support.playbooks import BIN, COLLECTION, Controller, changed_tasks

POLICY = "reserve: {cores_per_node: 0}"


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    return Controller(tmp_path_factory.mktemp("controller"))


@pytest.fixture
def uri(tmp_path):
    """A driver that has the domain `db`, with a password."""
    (tmp_path / "db.xml").write_text(database())
    with fresh_root() as uri:
        subprocess.run(["virsh", "-q", "-c", uri, "define", tmp_path / "db.xml"], check=True)
        yield uri


@pytest.mark.libvirt
def test_a_playbook_checks_applies_and_audits(controller, uri, tmp_path):
    spec = SPEC.replace("name: web,", "name: web, disk: images/web.img,")
    inputs = {"spec_content": spec, "policy_content": POLICY, "hypervisor": "qemu"}
    apply = {"vmplace.host.apply": inputs | {"chdir": str(tmp_path)}}
    truths = [
        "ansible_facts.vmplace.summary.cpus == ansible_facts.vmplace.cores "
        "| map(attribute='cpus') | flatten | length",
        "check.drift and check.changes | map(attribute='made') | list == [false, false]",
        "first.journal == 1 and first.changes | map(attribute='name') | list == ['web', 'db']",
        "second.journal is none and not again.drift",
        "audit.summary.error == 0 and audit is not skipped and audit.skipped_rules | length > 0",
    ]
    play = {
        "hosts": "all",
        "gather_facts": False,
        "module_defaults": {
            "group/vmplace.host.vmplace": {"uri": uri, "executable": str(BIN / "vmplace")}
        },
        "tasks": [
            {"name": "facts", "vmplace.host.probe_facts": {}},
            {"name": "check", **apply, "register": "check", "check_mode": True},
            {"name": "first", **apply, "register": "first"},
            {"name": "second", **apply, "register": "second"},
            {"name": "again", **apply, "register": "again", "check_mode": True},
            {"name": "audit", "vmplace.host.audit": {"fail_on": "error"}, "register": "audit"},
            {"name": "results", "ansible.builtin.assert": {"that": truths}},
        ],
    }
    (tmp_path / "play.yml").write_text(yaml.safe_dump([play]))
    local = "-i", "here,", "-c", "local", "-e", f"ansible_python_interpreter={sys.executable}"
    said = controller.run("ansible-playbook", tmp_path / "play.yml", *local, "--diff", "-vv")
    assert changed_tasks(said) == ["check", "first"]
    assert "+++ after: db (redefine, next VM start)" in said and "+    <vcpupin" in said
    assert f"{tmp_path}/images/web.img" in said and PASSWORD not in said


@pytest.mark.libvirt
def test_a_vm_that_leaves_the_spec_is_pruned(module):
    spec = (
        "id: a\nvms: [{name: w, count: %d, vcpus: 1, memory: 32M, cpus: shared, autostart: true}]"
    )
    with fresh_root() as uri:
        inputs = {"policy_content": POLICY, "hypervisor": "qemu", "uri": uri, "prune": True}
        assert module("apply", spec_content=spec % 3, **inputs)["changed"]
        fewer = module("apply", spec_content=spec % 2, **inputs)
    assert [(c["kind"], c["name"], c["made"]) for c in fewer["changes"]] == [("prune", "w3", True)]
    assert "<name>w3</name>" in fewer["diff"][0]["before"] and not fewer["diff"][0]["after"]
    assert len(fewer["notice_codes"]) == len(fewer["notices"])


@pytest.mark.libvirt
def test_a_failure_has_the_commands_message_and_hint(module, uri):
    huge = "vms: [{name: big, vcpus: 1, memory: 4TiB}]"
    failed = module("apply", spec_content=huge, policy_content=POLICY, uri=uri, failed=True)
    assert (failed["rc"], failed["changed"]) == (3, False) and '"big"' in failed["msg"]
    assert failed["hint"]
    assert (failed["code"], failed["subjects"]) == ("does-not-fit", ["big"])
    policy = module("apply", spec_content=SPEC, policy_content="vms: []", uri=uri, failed=True)
    assert policy["msg"].startswith("policy_content, line 1: vms belongs in a spec")
    assert "cannot find" in module("probe_facts", executable="/no/vmplace", failed=True)["msg"]


def test_the_audit_fails_on_findings_unless_they_are_waived(module, tmp_path):
    (tmp_path / "a.xml").write_text(xml(pins=(8000, 8001), threads=1))
    domains = [str(tmp_path / "a.xml")]
    failed = module("audit", domains=domains, failed=True)
    rules = {finding["rule"] for finding in failed["findings"]}
    assert failed["summary"]["error"] and failed["findings"][0]["rule"] in failed["msg"]
    assert module("audit", domains=domains, fail_on="never")["findings"] == failed["findings"]
    waivers = json.dumps({"waivers": [{"rule": rule, "reason": "known"} for rule in rules]})
    waived = module("audit", domains=domains, waivers_content=waivers)
    assert not waived["findings"] and len(waived["waived"]) == len(failed["findings"])


def test_each_module_takes_just_the_options_that_it_documents(controller, module):
    names = [path.stem for path in COLLECTION.glob("plugins/modules/*.py")]
    docs = json.loads(controller.run("ansible-doc", "-j", *(f"vmplace.host.{n}" for n in names)))
    for name in names:
        options = docs[f"vmplace.host.{name}"]["doc"]["options"]
        spec = {key: "x" for key, about in options.items() if key == "spec" or "required" in about}
        taken = module(name, **spec, executable="/no/vmplace", failed=True)["invocation"]
        documented = {key: option.get("default") for key, option in options.items()}
        assert taken["module_args"] == documented | spec | {"executable": "/no/vmplace"}


def test_the_role_reports_the_reboot_and_does_not_make_it(controller, root, tmp_path):
    role = {
        "role": "vmplace.host.prepare",
        "prepare_spec_content": "vms: [{name: a, vcpus: 1, memory: 32MiB, cpus: shared}]",
        "prepare_policy_content": POLICY,
        "prepare_enforce": False,  # the units would go onto the machine that runs the tests
    }
    due = {"ansible.builtin.assert": {"that": "prepare_reboot_required"}}
    play = {"hosts": "all", "gather_facts": False, "roles": [role], "tasks": [due]}
    (tmp_path / "play.yml").write_text(yaml.safe_dump([play]))
    local = "-i", "here,", "-c", "local", "-e", f"ansible_python_interpreter={sys.executable}"
    said = controller.run("ansible-playbook", tmp_path / "play.yml", *local)
    assert changed_tasks(said) == ["Install the host's configuration"] and "reboot is due" in said
    assert (root / "etc/vmplace/settings.sh").exists()


def test_enforce_changes_nothing_where_guests_have_no_cgroups(module):
    result = module("enforce", uri="qemu:///session")
    assert not result["changed"] and result["notice_codes"][0]["code"] == "enforce-not-system"
