from dataclasses import replace

import pytest

from tests.audit import cases, start_cases
from tests.audit.cases import running
from tests.audit.domains import HOST, HUGE, cores, found, pool_xml, scene, vm, with_pools, xml
from vmplace.audit.catalog import RULES
from vmplace.audit.run import audit

FIRES, SPARED = cases.FIRES + start_cases.FIRES, cases.SPARED + start_cases.SPARED


def of_rule(rule, case):
    report = audit(case)
    assert rule not in [skipped.rule for skipped in report.skipped]
    return [finding for finding in report.findings if finding.rule == rule]


def ids(rows):
    return [f"{rule}: {text}" for rule, text, _ in rows]


@pytest.mark.parametrize(("rule", "evidence", "case"), FIRES, ids=ids(FIRES))
def test_a_rule_fires_once_with_its_evidence(rule, evidence, case):
    (finding,) = of_rule(rule, case)
    assert evidence in finding.message
    assert finding.severity == RULES[rule].severity


@pytest.mark.parametrize(("rule", "what", "case"), SPARED, ids=ids(SPARED))
def test_a_rule_spares_a_near_miss(rule, what, case):
    assert of_rule(rule, case) == []


def test_every_rule_has_both_kinds_of_case():
    assert {case[0] for case in FIRES} == {case[0] for case in SPARED} == set(RULES)


def test_the_domain_that_the_cases_start_from_is_flawless():
    assert audit(scene(xml())).findings == ()


def test_each_pair_of_vms_is_one_finding():
    findings = found("vcpu-pin-overlap", *(xml(name) for name in "abc"))
    assert [finding.domains for finding in findings] == [("a", "b"), ("a", "c"), ("b", "c")]


def test_a_crowd_on_one_core_has_a_finding_for_each_vm_not_each_pair():
    names = [f"vm{i}" for i in range(200)]
    findings = found("vcpu-pin-overlap", *map(xml, names))
    assert len(findings) == len(names) - 1
    assert {name for finding in findings for name in finding.domains} == set(names)


def test_one_vm_over_many_others_is_paired_with_each():
    small = [xml(f"vm{core}", cores(core)) for core in range(1, 31)]
    assert len(found("vcpu-pin-overlap", *small, xml("large", cores(*range(1, 31))))) == 30


@pytest.mark.parametrize(
    ("rule", "first", "second"),
    [
        ("vcpu-pin-overlap", xml(), xml("b")),
        ("core-shared-across-vms", xml(pins=(1,), threads=1), xml("b", (33,), threads=1)),
        ("shared-on-dedicated", xml(), pool_xml("b", "1-7")),
        ("shared-on-dedicated", pool_xml("b", "1-7"), xml()),
        ("emulator-on-vcpu", xml(), xml("b", cores(3), emulator="1")),
        ("no-housekeeping-cpu", xml(pins=cores(*range(1, 32))), xml("b", cores(0))),
        ("node-memory-overcommit", xml(gib=20), xml("b", cores(3), gib=20)),
        ("hugepage-node-shortfall", xml(backing=HUGE), xml("b", cores(3), backing=HUGE)),
        ("host-memory-starved", *(xml(n, gib=60, nodes=None, backing="<locked/>") for n in "ab")),
    ],
)
def test_a_conflict_with_a_dormant_domain_is_only_info(rule, first, second):
    host = with_pools([4])
    (together,) = found(rule, first, second, host=host)
    (apart,) = found(rule, first, vm(second, dormant=True), host=host)
    assert (together.severity, apart.severity) == (RULES[rule].severity, "info")


@pytest.mark.parametrize(
    ("rule", "text"),
    [("cpu-unavailable", xml(emulator="99")), ("node-memory-overcommit", xml(gib=40))],
)
def test_a_dormant_domains_own_fault_keeps_its_severity(rule, text):
    assert [f.severity for f in found(rule, vm(text, dormant=True))] == ["error"]


def test_an_overfull_node_names_its_guests_on_huge_pages_too():
    plain = xml(gib=20), xml("b", cores(3), gib=20)
    (finding,) = found("node-memory-overcommit", *plain, xml("c", cores(4), gib=9, backing=HUGE))
    assert finding.domains == ("a", "b", "c")
    assert finding.message.startswith("49 GiB")


def test_a_fault_in_a_running_guests_definition_is_found_before_it_restarts():
    edited = running(xml(), stored=xml(pins=cores(3, 4)))
    (finding,) = found("vcpu-pin-overlap", edited, running(xml("b", cores(4))))
    assert finding.message == "after a restart, a and b both pin a vCPU to CPUs 4,36"


def test_what_libvirt_fills_in_at_start_is_no_edit():
    parts = {"pins": cores(9), "nodes": "1", "backing": HUGE}
    live = xml(**parts, cpu_mode="custom", cpu="<model>Skylake-Server</model>")
    assert audit(scene(running(live, stored=xml(**parts, cpu_mode="host-model")))).findings == ()


def test_only_named_domains_and_the_host_are_reported():
    host = replace(HOST, cmdline="numa_balancing=0")
    crowded = scene(xml(), xml("b", cores(2)), xml("c", cores(5), nodes=None), host=host)
    faults = audit(crowded, only={"b"}).faults
    assert [(f.rule, f.domains) for f in faults] == [
        ("vcpu-pin-overlap", ("a", "b")),
        ("cmdline-conflict", ()),
    ]


XEN = {"kind": "xen", "emulator": None, "nodes": None, "balloon": "xen", "threads": 1}


def test_rules_about_qemu_and_linux_are_skipped_on_xen():
    report = audit(scene(xml(**XEN), xml("b", cores(2), **XEN)))
    assert [finding.rule for finding in report.findings] == ["vcpu-pin-overlap"]
    skipped = {entry.rule for entry in report.skipped if "Xen" in entry.reason}
    assert skipped == {rule.id for rule in RULES.values() if not rule.xen}
    assert {"memory-unbound", "emulator-on-vcpu", "hugepage-node-shortfall"} <= skipped


def test_a_xen_cell_is_on_the_host_node_of_its_number():
    cells = [("0-1", None), ("2-3", None)]
    assert found("memory-remote", xml(pins=cores(1, 9), cells=cells, **XEN)) == []
    (finding,) = found("memory-remote", xml(pins=cores(1, 17), cells=cells, **XEN))
    assert "cell 1 has memory on node 1, but vCPUs on node 2" in finding.message


def test_kvm_domains_beside_xen_ones_still_get_every_rule():
    report = audit(scene(xml(**XEN), xml("b", cores(3), nodes=None)))
    assert [(f.rule, f.domains) for f in report.findings] == [("memory-unbound", ("b",))]
    assert "memory-unbound" in [entry.rule for entry in report.partly_skipped]
