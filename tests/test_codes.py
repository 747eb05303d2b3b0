"""The codes and subjects of notices and errors, in Python and in JSON."""

import json
import pickle
from pathlib import Path

import pytest

from vmplace.errors import InputError, MalformedError, NotOnHostError
from vmplace.formats.codec import to_json
from vmplace.host import gaps
from vmplace.host.model import Pages
from vmplace.host.snapshot import dump_snapshot, read_snapshot
from vmplace.inventory.planfile import dump_plan, read_plan
from vmplace.model.policy import HostPolicy, PolicyRecord, next_record
from vmplace.model.request import Reserve, SetAside
from vmplace.notice import Notice

SAMPLES = Path(__file__).with_name("formats")
PLAN = ("plan", "--host", "epyc-7601", "--format", "json")


def test_an_error_keeps_its_code_and_subjects():
    error = NotOnHostError("cause", "hint").about("db")
    for same in (error.reworded("other"), error.as_notice(), pickle.loads(pickle.dumps(error))):
        assert (same.code, same.subjects) == ("not-on-host", ("db",))
    assert isinstance(error.reworded("other"), InputError)
    assert NotOnHostError("cause", "hint").subjects == ()


def test_a_prefix_keeps_a_notices_code():
    notice = Notice("stays", "text", "db").prefixed("a: ", "a")
    assert (notice, notice.code, notice.subjects) == ("a: text", "stays", ("a", "db"))


def test_a_plan_has_a_code_for_each_text_and_reads_them_back(vmplace, tmp_path):
    spec = "{vms: [{name: web, vcpus: 4, cpus: shared}], set_aside: [{name: ovs, cores: 1}]}"
    (tmp_path / "spec.yaml").write_text(spec)
    text = vmplace(*PLAN, tmp_path / "spec.yaml").stdout
    plan = json.loads(text)
    [vm] = plan["vms"]
    assert {"code": "set-aside-chosen", "subjects": ["ovs"]} in plan["notice_codes"]
    assert len(plan["notice_codes"]) == len(plan["notices"])
    assert len(vm["reason_codes"]) == len(vm["reasons"])
    assert vm["reason_codes"][0]["code"] == "pool-on-one-node"
    assert dump_plan(read_plan(text.encode(), "plan")) == text


def test_a_refusal_has_a_code_and_subjects(vmplace, tmp_path):
    (tmp_path / "spec.yaml").write_text("vms: [{name: big, vcpus: 512, memory: 1GiB}]")
    refusal = json.loads(vmplace(*PLAN, tmp_path / "spec.yaml", status=3).stdout)
    assert (refusal["code"], refusal["subjects"]) == ("does-not-fit", ["big"])


def test_a_key_that_is_only_named_like_notices_gets_no_codes():
    assert to_json({"notices": "a file's text", "reasons": [1]}).keys() == {"notices", "reasons"}


def old_snapshot():
    return read_snapshot((SAMPLES / "host-v1-gaps.json").read_bytes(), "old")


def test_the_gaps_of_an_earlier_snapshot_are_known_by_their_texts():
    host = old_snapshot()
    assert all(gaps.lacks(host, gap) for gap in (gaps.SIBLINGS, gaps.CORE_KINDS, gaps.ISOLATION))
    assert [gap.code for gap in host.unknown][1:3] == ["no-node-memory", "uncoded"]


def test_the_gaps_of_a_new_snapshot_are_known_by_their_codes():
    document = json.loads(dump_snapshot(old_snapshot()))
    document["unknown"] = [f"reworded {n}" for n, _ in enumerate(document["unknown"])]
    assert gaps.lacks(read_snapshot(json.dumps(document).encode(), "new"), gaps.SIBLINGS)


def test_codes_that_no_longer_match_an_edited_list_are_ignored():
    document = json.loads(dump_snapshot(old_snapshot()))
    del document["unknown"][0]
    assert not gaps.lacks(read_snapshot(json.dumps(document).encode(), "new"), gaps.SIBLINGS)


def test_damaged_codes_are_refused():
    document = json.loads(dump_snapshot(old_snapshot())) | {"unknown_codes": [{"code": 1}]}
    with pytest.raises(MalformedError):
        read_snapshot(json.dumps(document).encode(), "new")


OVS = SetAside("ovs", frozenset({2, 3}), (Pages(0, 1 << 20, 1), Pages(1, 2048, 512)), isolate=True)


@pytest.mark.parametrize(
    ("policy", "released"),
    [
        (HostPolicy(Reserve(cpus=frozenset({0}))), "3dcc5fb7"),
        (HostPolicy(Reserve(cpus=frozenset({0, 1, 4}), memory_percent=7.5)), "7355c909"),
        (HostPolicy(Reserve(cores_per_node=1, memory_kib=1 << 20)), "3f0dd058"),
        (HostPolicy(Reserve(cores_per_socket=2, total_memory_kib=1572864)), "3b3254cc"),
        (HostPolicy(Reserve(unused_cores=True, per_vm_kib=204800)), "e168f11e"),
        (HostPolicy(Reserve(cpus=frozenset({0}), cores_per_node=2)), "313ac756"),
        (HostPolicy(set_aside=(OVS, SetAside("app", frozenset({5})))), "bb191662"),
    ],
)
def test_a_policy_has_the_id_that_the_last_release_gave_it(policy, released):
    assert next_record(policy, {}).id == released


def test_so_does_a_policy_that_replaces_others():
    earlier = PolicyRecord("12345678", ("abcdef01",), Reserve(cores_per_node=2))
    assert next_record(HostPolicy(), {"db": earlier}).id == "80cdb3a0"
