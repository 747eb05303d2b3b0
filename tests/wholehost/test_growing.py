"""A Linux guest under KVM that grows while it runs, seen from inside and from the host's /proc."""

import json

import pytest

from tests.support.fenced import SETTLE, samples_on
from tests.support.growing import BASE, MAKE_INITRD, reports
from tests.support.placed import check_threads, observed, planned
from tests.support.wholehost.operator import audit, faults
from tests.support.wholehost.shell import WORK
from vmplace.units import MIB

pytestmark = pytest.mark.wholehost

SPEC = """
vms:
  - {{name: db, vcpus: {}, memory: {}MiB, max_vcpus: 6, max_memory: 1GiB,
     hugepages: 2M, nodes: 1, base: base.xml}}
"""
APPLY = "vmplace apply spec.yaml --allocate-hugepages --yes"
PID = "cat /run/libvirt/qemu/db.pid"


def last_report(host, until):
    holds = f"grep ^has console | tail -n1 | awk '{until} {{ok=1}} END {{exit !ok}}'"
    host.write("wait", f"until {holds}; do sleep 1; done")
    console = host.run("timeout 400 sh wait || true; cat console").stdout
    assert reports(console), console
    return reports(console)[-1]


def pages_by_node(host):
    _, mappings = observed(host, "db")
    return sorted((page_kib, *share) for page_kib, shares in mappings for share in shares)


def test_a_guest_goes_from_2_to_4_vcpus_and_doubles_its_memory_with_no_restart(host):
    host.write(
        "base.xml", BASE.format(type="kvm", kernel=f"{WORK}/kernel", folder=WORK, devices="")
    )
    host.write("spec.yaml", SPEC.format(2, 256))
    host.run(f"{MAKE_INITRD}\ncp -L /vmlinuz kernel; chmod 644 kernel initrd; {APPLY} --start")
    boot, cpus, kib = last_report(host, '$1 == "has"')
    pid = host.run(PID).stdout
    assert cpus == "0-1" and pages_by_node(host) == [(2 * MIB, "1", 256 * MIB)]

    host.write("spec.yaml", SPEC.format(4, 512))
    db = planned(host, "spec.yaml")["db"]
    result = json.loads(host.run(f"{APPLY} --live --timeout 200 --format json").stdout)
    [resize] = (change for change in result["changes"] if change["kind"] == "resize")
    assert resize["after"] == "4 vCPUs and 512 MiB" and not result["drift"]
    assert not [change for change in result["pending"] if change["name"] == "db"]

    grown = kib + 256 * MIB
    assert last_report(host, f'$3 == "0-3" && $4 + 0 == {grown}') == (boot, "0-3", grown)
    assert host.run(PID).stdout == pid
    assert sorted(map(int, db["pins"][:4])) == [8, 9, 10, 11]
    check_threads(observed(host, "db")[0], {**db, "pins": db["pins"][:4]})
    assert pages_by_node(host) == [(2 * MIB, "1", 256 * MIB)] * 2
    assert samples_on(host, {8, 9, 10, 11}, before=SETTLE) == 0
    host.run("vmplace apply spec.yaml --check")
    # The pool was grown by apply, and so does not outlast a boot.
    assert faults(audit(host)).keys() <= {("hugepage-node-shortfall", "db")}

    host.run("vmplace rollback --yes")
    assert last_report(host, f'$3 == "0-1" && $4 + 0 == {kib}') == (boot, "0-1", kib)
    assert sum(thread.startswith("CPU ") for thread, _ in observed(host, "db")[0]) == 2
    assert pages_by_node(host) == [(2 * MIB, "1", 256 * MIB)]
