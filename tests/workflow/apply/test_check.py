"""apply --check and --format json against libvirt's real QEMU driver."""

import json
import os
from unittest import mock

import pytest

from tests.hypervisor.guests import NEW, PASSWORD, SPEC, database
from tests.support.applying import arguments, lose_libvirt_after
from tests.support.faults import CHANGES, around_libvirt, failure, snapshot
from vmplace.hypervisor.inventory import list_guests

pytestmark = pytest.mark.libvirt


@pytest.fixture
def result(apply):
    """The JSON of a run. Anything else on standard output would fail to parse."""

    def run(*options, status=0):
        done = apply(*options, "--format", "json", status=status)
        assert PASSWORD not in done.output
        return json.loads(done.stdout)

    return run


def rows(changes):
    return [(change["kind"], change["name"], change["when"], change["made"]) for change in changes]


def test_a_check_changes_nothing_and_a_run_says_what_it_made(embed, result, tmp_path, state_dir):
    embed.raw.defineXML(database())
    (spec := tmp_path / "spec.yaml").write_text(SPEC)
    calls = set()
    with around_libvirt(lambda name, call: calls.add(name) or call()):
        check = result(spec, "--check", status=1)
    assert not calls & CHANGES and not list(state_dir.glob("*"))
    assert check["changed"] and check["drift"] and check["journal"] is None
    wanted = [("define", "web", "live"), ("redefine", "db", "next VM start")]
    assert rows(check["changes"]) == [(*row, False) for row in wanted]
    assert result(spec, "--dry-run")["changed"]

    run = result(spec)
    assert rows(run["changes"]) == [(*row, True) for row in wanted]
    assert (run["changed"], run["journal"], run["error"]) == (True, 1, None)
    web, db = run["changes"]
    assert web["before"] is None and "<vcpupin" not in db["before"] and "<vcpupin" in db["after"]
    for again in (result(spec), result(spec, "--check")):
        assert (again["changed"], again["drift"], again["changes"]) == (False, False, [])


def test_a_stopped_guest_and_a_pin_set_by_hand_are_drift(embed, apply, result):
    apply(*NEW)
    assert rows(result(*NEW, "--check", "--start", status=1)["changes"]) == [
        ("start", "vm1", "live", False)
    ]
    apply(*NEW, "--start")
    apply(*NEW, "--check", "--start")
    domain, before = embed.raw.lookupByName("vm1"), snapshot(embed)
    domain.pinVcpu(0, tuple(not allowed for allowed in domain.vcpus()[1][0]))

    assert "drift: --live would repin vm1" in apply(*NEW, "--check", status=1).stderr
    check = result(*NEW, "--check", status=1)
    assert (check["changed"], check["drift"]) == (False, True)
    assert rows(check["pending"])[0] == ("repin", "vm1", "next VM start", False)
    (move,) = result(*NEW, "--check", "--live", status=1)["changes"]
    assert move["before"] != move["after"] and move["after"].startswith("vCPU 0: ")
    assert rows(result(*NEW, "--live")["changes"]) == [("repin", "vm1", "live", True)]
    assert snapshot(embed) == before
    apply(*NEW, "--check")

    pid = list_guests(embed)[0].pid
    os.sched_setaffinity(pid, os.sched_getaffinity(0) - os.sched_getaffinity(pid) or {0})
    assert "emulator: moved behind libvirt's back" in apply(*NEW, "--check", status=1).stdout


def test_a_failure_is_json_too(embed, result):
    with mock.patch.object(type(embed.raw), "defineXML", side_effect=failure()):
        failed = result(*NEW, status=4)
    assert rows(failed["changes"]) == [("define", "vm1", "live", False)] and not failed["changed"]
    assert "injected failure" in failed["error"]["message"] and failed["error"]["status"] == 4
    assert result("--domain", "nobody", "--check", status=2)["error"]["hint"]


def test_recovery_is_a_change(embed, result, tmp_path):
    embed.raw.defineXML(database())
    lose_libvirt_after("defineXML", arguments(tmp_path, embed.uri, start=False))
    assert rows(result(*NEW, "--check", status=1)["changes"])[0][:2] == ("recover", "apply 1")
    assert rows(result(*NEW)["changes"])[0] == ("recover", "apply 1", "live", True)
