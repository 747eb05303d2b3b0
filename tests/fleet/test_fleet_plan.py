"""`plan --fleet` and `audit --fleet` on paper."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest

from tests.fleet.fleets import Site, vm
from tests.support.said import Code
from vmplace.limits import MAX_FLEET_VMS, MAX_HOSTS
from vmplace.spec.fleet import HostEntry, read_fleet_file

SMALL = [(8, 32), (8, 32)]
RACKS = {name: {"labels": {"rack": rack}} for name, rack in zip("abcd", "1122", strict=True)}


@pytest.fixture
def site(vmplace, tmp_path):
    return Site(vmplace, tmp_path, dict.fromkeys("abcd", SMALL), **RACKS)


def findings(site):
    result = site.vmplace("audit", "--fleet", str(site.file), "--format", "json", status=1)
    return {(f["rule"], f["host"], *f["domains"]) for f in json.loads(result.stdout)["findings"]}


def test_the_sample_of_version_1_opens_whole():
    folder = Path(__file__).parents[1].resolve() / "formats"
    file = read_fleet_file(folder / "fleet-v1.yaml")
    assert (file.timeout, file.description) == (10, "Every key of version 1.")
    other, policy = folder / "0.1.0/other.xml", folder / "kvm2.yaml"
    assert file.hosts == (
        HostEntry("kvm1", "test:///default", labels={"rack": "r1", "power_feed": "A"}, closed=True),
        HostEntry("kvm2", None, "epyc-7601", (other,), policy, 32 << 20, {"rack": "r2"}),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("hosts: []", "lists no hosts"),
        ("version: 2\nhosts: [{name: a, host: x}]", "reads fleets up to version 1"),
        ("hosts: [{name: a}]", "neither connect nor host"),
        ("hosts: [{name: a, conect: x}]", 'did you mean "connect"'),
        ("hosts: [{name: ../a, host: x}]", "not safe as a file name"),
        (
            "hosts:\n- {name: a, host: x}\n- {name: A, host: y}",
            Code("duplicate", "3", "a"),
        ),
        ("hosts: [{name: a, connect: x}, {name: b, connect: x}]", Code("duplicate", "x")),
        ("hosts: [{name: a, host: x, labels: {node: 1}}]", "cannot be the name of a label"),
        ("hosts: [{name: a, host: x, labels: [r1]}]", "takes keys with values"),
        ("hosts: [{name: a, host: missing.xml}]", 'line 1: host "a": '),
        ("hosts:\n" + "- {}\n" * (MAX_HOSTS + 1), f"the limit is {MAX_HOSTS}"),
    ],
    ids=lambda text: str(text)[:40],
)
def test_a_bad_fleet_file_is_refused(site, text, message):
    site.file.write_text(text)
    result = site.run("plan", vms=[vm("x")], status=2)
    assert message in result.stderr


def test_a_file_from_windows_reads_the_same(site):
    site.file.write_bytes(b"\xef\xbb\xbfHosts:\r\n\r\n- {Name: a, Host: a.xml}\r\n")
    assert site.plan(vms=[vm("x")]) == {"x": "a"}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"vms": [{"name": "x", "vcpus": 2}]}, "no one host to size it by"),
        ({"vms": [{"name": "x", "vcpus": 2, "memory": "max"}]}, "memory: max"),
        ({"vms": [{"name": "x", "vcpus": "max", "memory": "1GiB"}]}, "vcpus: max"),
        ({"vms": [vm("x", count="max")]}, "which is for one host"),
        ({"vms": [vm("x", count=2)], "apart": {"vms": "x", "by": "rak"}}, 'did you mean "rack"'),
        ({"vms": [vm("x")], "apart": {"vms": ["x", "y"], "by": "host"}}, "no VM has that name"),
        ({"vms": [vm(n, count=MAX_FLEET_VMS) for n in "xy"]}, f"limit of {MAX_FLEET_VMS}"),
        ({"vms": [{"domain": "x"}]}, "no host of the fleet has"),
    ],
)
def test_a_spec_that_does_not_suit_a_fleet_is_refused(site, spec, message):
    result = site.run("plan", **spec, status=2)
    assert message in result.stderr


def test_each_host_gets_its_files_and_they_pass_the_audit(site):
    homes = site.create(vms=[vm("x", 16, 24, count=8)], defaults={"hugepages": "none"})
    assert Counter(homes.values()) == dict.fromkeys("abcd", 2)
    site.vmplace("plan", str(site.folder / "c/plan.json"), "--format", "table")
    assert (site.folder / "c/cmdline.txt").exists()
    site.vmplace("audit", "--fleet", str(site.file))


def test_rules_by_host_and_label(site):
    homes = site.plan(
        vms=[vm("db", count=2), vm("web", count=4), vm("cache", 12), vm("app", 12), vm("log", 16)],
        apart=[{"vms": ["db"], "by": "Rack"}, {"vms": ["web"], "by": "host"}],
        together=[{"vms": ["cache", "app"], "by": "host"}, {"vms": ["log", "db1"], "by": "rack"}],
    )
    rack = {name: RACKS[host]["labels"]["rack"] for name, host in homes.items()}
    assert rack["log"] == rack["db1"] != rack["db2"]
    assert {homes[f"web{i}"] for i in range(1, 5)} == set("abcd")
    assert homes["cache"] == homes["app"]


def test_rules_by_node_hold_within_hosts(site):
    rules = {"apart": {"vms": ["x"]}, "together": {"vms": ["y"]}}
    homes = site.create(vms=[vm("x", 2, count=8), vm("y", 4, count=3)], **rules)
    nodes = {n: (homes[n], site.xml(n).find("numatune/memory").get("nodeset")) for n in homes}
    assert len({nodes[f"x{i}"] for i in range(1, 9)}) == 8
    assert nodes["y1"] == nodes["y2"] == nodes["y3"]


def test_vms_stay_and_a_second_run_changes_nothing(site):
    spec = {"vms": [vm("db", count=3)], "apart": {"vms": ["db"], "by": "host"}}
    homes = site.create(**spec)
    files = {path: path.read_text() for path in site.folder.glob("*/*.xml")}
    site.entries.reverse()
    site.save()
    assert site.create(**spec) == homes
    assert {path: path.read_text() for path in files} == files


def test_a_recorded_rule_binds_later_plans(site):
    site.create(vms=[vm("db", count=2)], apart={"vms": ["db"], "by": "host"})
    homes = site.plan(
        vms=[{"domain": "db1"}, vm("x")], together={"vms": ["x", "db2"], "by": "host"}
    )
    assert homes["x"] == "b"
    both = site.run(
        "plan", vms=[{"domain": "db1"}], together={"vms": ["db1", "db2"], "by": "host"}, status=2
    )
    assert Code("contradiction") in both.stderr


def test_a_broken_rule_is_refused_and_reported(site):
    spec = {"vms": [vm("db", count=2)], "apart": {"vms": ["db"], "by": "host"}}
    site.create(**spec)
    (site.folder / "b/db2.xml").rename(site.folder / "a/db2.xml")
    result = site.run("plan", **spec, status=3)
    assert Code("does-not-fit", "db1", "db2") in result.stderr
    assert ("fleet-rule-broken", "a", "db1", "db2") in findings(site)


def test_a_domain_on_two_hosts_is_refused_and_reported(site):
    site.create(vms=[vm("db")])
    (site.folder / "c/db.xml").write_text((site.folder / "a/db.xml").read_text())
    assert Code("duplicate") in site.run("plan", vms=[vm("db")], status=2).stderr
    assert ("domain-on-two-hosts", "c", "db") in findings(site)


def test_new_vms_are_migratable_and_the_audit_names_the_others(site):
    vms = [vm("x"), vm("y", migratable=False), vm("z", hostdev="0000:41:00.0")]
    site.create(vms=vms)
    assert {found[2] for found in findings(site) if found[0] == "cannot-migrate"} == {"y", "z"}
    site.create(vms=[vm("x"), vm("y")])
    assert {found[2] for found in findings(site) if found[0] == "cannot-migrate"} == {"z"}


def test_vms_that_want_one_address_go_to_different_hosts(site):
    assert len(set(site.plan(vms=[vm("x", count=3, hostdev="0000:41:00.0")]).values())) == 3


def test_a_mac_of_another_hosts_domain_is_refused(site):
    network = {"source": "lan", "mac": "52:54:00:00:00:0a"}
    home = site.create(vms=[vm("x", network=network)])["x"]
    next(entry for entry in site.entries if entry["name"] == home)["closed"] = True
    site.save()
    assert network["mac"] in site.run("plan", vms=[vm("y", network=network)], status=2).stderr


def test_a_closed_host_gets_nothing(site):
    site.entries[0]["closed"] = True
    site.save()
    assert "a" not in site.plan(vms=[vm("x", count=12)]).values()


def test_shared_vms_spread_and_make_way(site):
    homes = site.create(vms=[vm("s", cpus="shared", count=8)])
    assert Counter(homes.values()) == dict.fromkeys("abcd", 2)
    assert "big" in site.plan(vms=[vm("big", 8)])


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"vms": [vm("x", 18, max_nodes=1)]}, 'no host has room for "x"'),
        ({"vms": [vm("x", 16, count=7), vm("y", 10, count=2)]}, "need 66 cores"),
        ({"vms": [vm("x", count=3)], "apart": {"vms": "x", "by": "rack"}}, "the fleet has 2"),
        ({"vms": [vm("x", 12, count=3)], "together": {"vms": "x", "by": "host"}}, "18 cores"),
    ],
)
def test_a_refusal_gives_its_proof(site, spec, cause):
    result = site.run("plan", **spec, status=3)
    assert cause in result.stderr
    assert "(no placement exists)" in result.stderr


def test_a_refusal_without_proof_says_so(site):
    result = site.run(
        "plan", vms=[vm("x", 10, count=5, max_nodes=1), vm("y", 12, count=4, max_nodes=1)], status=3
    )
    assert Code("unproven") in result.stderr


def test_one_host_cannot_keep_vms_apart_by_host(vmplace, tmp_path):
    for level, status in (("host", 3), ("rack", 2)):
        spec = {"vms": [vm("x", count=2)], "apart": {"vms": "x", "by": level}}
        (tmp_path / "s.yaml").write_text(json.dumps(spec))
        vmplace("plan", str(tmp_path / "s.yaml"), "--host", "epyc-7601", status=status)


@pytest.mark.parametrize("seed", range(4))
def test_a_list_that_fills_every_core_is_placed_the_same_each_time(vmplace, tmp_path, seed):
    rng = random.Random(seed)
    hosts, vms = {}, []
    for number in range(5):
        nodes = [
            [(c := rng.choice([1, 2, 3, 5]), c * rng.choice([2, 4])) for _ in "123"] for _ in "12"
        ]
        hosts[f"h{number}"] = [tuple(map(sum, zip(*node, strict=True))) for node in nodes]
        vms += [size for node in nodes for size in node]
    site = Site(vmplace, tmp_path, {name: [(c, g + 2) for c, g in n] for name, n in hosts.items()})
    entries = [vm(f"v{i}", 2 * cores, gib, max_nodes=1) for i, (cores, gib) in enumerate(vms)]
    homes = site.plan(vms=entries)
    assert len(homes) == len(vms)
    assert site.plan(vms=entries) == homes


def test_move_others_makes_room_within_a_host(vmplace, tmp_path):
    site = Site(vmplace, tmp_path, {"a": SMALL})
    site.create(vms=[vm("old", 8, count=2)])
    site.run("plan", vms=[vm("x", 16, max_nodes=1)], status=3)
    result = site.run("plan", "--move-others", "--format=json", vms=[vm("x", 16, max_nodes=1)])
    (host,) = json.loads(result.stdout)["hosts"]
    assert len(host["vms"]) == 2


def test_dedicated_vms_first_take_cores_that_a_pool_can_spare(vmplace, tmp_path):
    site = Site(vmplace, tmp_path, {"busy": [(8, 64)], "idle": [(8, 8)]})
    shared = [vm("large", 16, 32, cpus="shared"), vm("small", 2, 1, cpus="shared")]
    assert site.create(vms=shared) == {"large": "busy", "small": "idle"}
    assert site.plan(vms=[vm("db", 8, 4, cpus="dedicated")])["db"] == "idle"
