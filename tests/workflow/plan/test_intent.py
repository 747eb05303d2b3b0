"""The host's policy and each domain's constraints hold for later commands."""

import random
import shutil
from pathlib import Path

import pytest

from tests.support.papersite import EPYC, SMALL, AnyOf, Site
from tests.support.said import Code
from vmplace import load_spec, plan
from vmplace.domain.read import parse_domain, read_domain
from vmplace.idset import parse_ids

PMD = parse_ids("1-3,65-67")
DPDK = """set_aside: [{name: dpdk, cpus: "1-3,65-67"}]
apart: [{vms: [a, b], by: socket}]
vms: [{name: a, nodes: 0}, {name: b}]"""
ON_NODE_0 = "vms: [{name: c, nodes: 0}]"


@pytest.fixture
def site(vmplace, tmp_path):
    return Site(vmplace, tmp_path / "site")


def rules(findings):
    return {finding["rule"] for finding in findings}


# The host's policy


def test_a_later_plan_keeps_off_what_was_set_aside_and_says_so(site):
    site.plan(DPDK)
    said = site.plan(ON_NODE_0)
    assert site.cpus("c").isdisjoint(PMD)
    assert Code("policy-kept", "1-3,65-67", "dpdk", "a") in said


def test_the_policy_outlives_the_domains_that_first_recorded_it(site):
    site.plan(DPDK)
    site.plan("vms: [{name: z, nodes: 7}]")
    site.file("a").unlink()
    site.file("b").unlink()
    site.plan(ON_NODE_0)
    assert site.cpus("c").isdisjoint(PMD)


@pytest.mark.parametrize(
    "policy",
    [
        'reserve: {cpus: "0-2,64-66", memory: 12.5%, memory_per_vm: 1GiB, unused_cores: true}',
        "reserve: {cores_per_node: 0, memory: 20GiB}",
        "reserve: {cores_per_socket: 3, memory_per_node: 3GiB}",
        "reserve: {memory: 0%}",
        "set_aside: [{name: x, hugepages: [{node: 1, size: 1G, count: 2}]}, {name: key, cpus: 9}]",
        "set_aside: [{name: x, cpus: 9}, {name: x, cpus: 10}]",
    ],
)
def test_every_kind_of_policy_is_recorded_whole(site, policy):
    site.plan(f"{policy}\nvms: [{{name: a}}]")
    asked, record = load_spec(site.folder / "spec.yaml"), site.domain("a").policy_record
    assert (record.reserve, set(record.set_aside)) == (asked.reserve, set(asked.set_aside))
    before = site.texts()
    site.plan(f"{policy}\nvms: [{{name: a}}]")
    site.anew("a")
    assert site.texts() == before


def test_a_reserve_from_the_options_holds_until_its_part_is_stated_again(site):
    site.plan("vms: [{name: a, nodes: 7}]", "--reserve-cpus", "0-4", "--reserve-memory", "20%")
    site.plan(ON_NODE_0)
    assert site.cpus("c").isdisjoint(range(5))
    site.plan("reserve: {cores_per_node: 2}\nvms: [{name: d}]")
    reserve = site.domain("d").policy_record.reserve
    assert reserve.stated() == {"cores_per_node": 2, "memory_percent": 20}


@pytest.mark.parametrize(
    ("later", "left"),
    [
        ("", {"x": {9}, "y": {10}}),
        ("set_aside: {name: z, cpus: 11}", {"x": {9}, "y": {10}, "z": {11}}),
        ("set_aside: {name: x, cpus: 11}", {"x": {11}, "y": {10}}),
        ("set_aside: {name: x, cpus: none}", {"y": {10}}),
        ("set_aside: []", {}),
    ],
)
def test_changing_and_lifting_what_is_set_aside(site, later, left):
    site.plan("set_aside: [{name: x, cpus: 9}, {name: y, cpus: 10}]\nvms: [{name: z}]")
    said = site.plan(f"{later}\nvms: [{{name: m}}]")
    assert (Code("policy-ended", "9", "x") in said) == (left.get("x") != {9})
    site.plan("vms: [{name: a}]")
    assert {e.name: e.cpus for e in site.domain("a").policy_record.set_aside} == left


@pytest.mark.parametrize(
    ("later", "left"),
    [
        ("{}", set()),
        ("{unused_cores: false}", {"cores_per_node", "per_vm_kib"}),
        ("{memory_per_vm: 300MiB}", {"cores_per_node", "unused_cores"}),
    ],
)
def test_a_reserve_can_go_back_to_its_defaults(site, later, left):
    site.plan("reserve: {cores_per_node: 2, unused_cores: on, memory_per_vm: 1G}\nvms: {name: z}")
    site.plan(f"reserve: {later}\nvms: [{{name: m}}]")
    site.plan("vms: [{name: a}]")
    assert set(site.domain("a").policy_record.reserve.stated()) == left


def test_a_policy_that_returns_is_the_last_one(site):
    for name, cpu in zip("zyxw", (9, 10, 9, 10), strict=True):
        site.plan(f"set_aside: {{name: pmd, cpus: {cpu}}}\nvms: [{{name: {name}}}]")
        assert Code("policy-kept", cpu) in site.plan(f"vms: [{{name: after-{name}}}]")


def test_the_same_input_gives_the_same_xml_and_other_plans_do_not_disturb_it(vmplace, tmp_path):
    one, other = (Site(vmplace, tmp_path / name) for name in "ab")
    for site in (one, other):
        site.plan("vms: [{name: z, nodes: 7}]")
        site.plan(DPDK)
    assert one.texts() == other.texts()
    one.plan("vms: [{name: z, nodes: 7}]")
    one.plan(DPDK)
    assert one.texts() == other.texts()


def apart_plans(site, first, second):
    site.plan(f"{first}\nvms: [{{name: a, nodes: 6}}]")
    site.plan(f"{second}\nvms: [{{name: b, nodes: 7}}]", alone=True)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("set_aside: {name: x, cpus: 1}", "set_aside: {name: x, cpus: 2}"),
        ("set_aside: {name: x, cpus: 1}", "set_aside: {name: y, cpus: 1-2}"),
        ("set_aside: {name: x, cpus: 1}", "reserve: {cpus: 0-1}"),
        ("reserve: {cores_per_node: 2}", "reserve: {cpus: 0-1}"),
        ("reserve: {memory: 5%}", "reserve: {memory: 6%}"),
    ],
)
def test_conflicting_records_are_named_and_can_be_settled(site, first, second):
    apart_plans(site, first, second)
    said = site.plan(ON_NODE_0, status=2)
    assert '"a" records' in said
    assert 'but "b" records' in said
    assert "--policy" in said
    assert [f["domains"] for f in site.audit() if f["rule"] == "policy-conflict"] == [["a", "b"]]
    site.plan(ON_NODE_0, "--policy", site.write("policy.yaml", first))
    site.plan("vms: [{name: d}]")
    assert "policy-conflict" not in rules(site.audit())
    assert site.domain("d").policy_record.policy == site.domain("a").policy_record.policy


def test_a_spec_settles_a_conflict_by_stating_that_part(site):
    apart_plans(site, "set_aside: {name: x, cpus: 1}", "set_aside: {name: x, cpus: 2}")
    site.plan(f"reserve: {{memory: 5%}}\n{ON_NODE_0}", status=2)
    site.plan(f"set_aside: {{name: x, cpus: 3}}\n{ON_NODE_0}")
    assert Code("policy-kept", "3") in site.plan("vms: [{name: d}]")


def test_a_guest_from_a_host_with_a_longer_history_does_not_override(site, vmplace, tmp_path):
    site.plan(DPDK)
    far = Site(vmplace, tmp_path / "far")
    for cpu in (20, 21, 22):
        far.plan(f"set_aside: {{name: dpdk, cpus: {cpu}}}\nvms: [{{name: z, nodes: 7}}]")
    shutil.copy(far.file("z"), site.domains)
    assert 'but "z" records CPU 22' in site.plan(ON_NODE_0, status=2)


def test_records_that_do_not_disagree_add_up(site):
    apart_plans(site, "set_aside: {name: x, cpus: 1}", "set_aside: {name: y, cpus: 2}")
    site.plan(ON_NODE_0)
    assert site.cpus("c").isdisjoint({1, 2})
    before = site.texts()
    site.plan(ON_NODE_0)
    assert site.texts() == before


@pytest.mark.parametrize(("named", "own"), [("0-3,64-67", {0, 64}), ("1-3", None)])
def test_reserving_what_is_set_aside_leaves_it_set_aside(site, named, own):
    site.plan(DPDK)
    site.plan(ON_NODE_0, "--reserve-cpus", named)
    placed = site.domain("c")
    assert PMD.isdisjoint(placed.placement.cpus | placed.placement.emulator)
    assert placed.policy_record.reserve.cpus == own


def test_a_spec_cannot_give_a_cpu_a_second_use(site):
    policy = site.write("policy.yaml", "set_aside: {name: x, cpus: 1}")
    said = site.plan(ON_NODE_0, "--reserve-cpus", "0-1", "--policy", policy, status=2)
    assert f'CPUs 0-1 for the host, and {policy} keeps CPU 1 set aside for "x"' in said
    site.plan(DPDK)
    said = site.plan("set_aside: {name: y, cpus: 3-4}\nvms: {name: c}", status=2)
    assert Code("contradiction", "a", "1-3,65-67", "dpdk") in said


def test_a_remembered_policy_that_the_host_cannot_meet_says_how_to_lift_it(site):
    site.plan("set_aside: {name: x, cpus: 100}\nvms: [{name: a, nodes: 0}]")
    site.host = "ryzen-7950x3d"
    said = site.anew("a", status=2)
    assert Code("bad-reserve", "a", "100") in said
    assert "`set_aside: []`" in said
    site.plan("set_aside: []\nvms: [{domain: @a}]")


def test_a_file_wins_over_the_records_and_a_spec_adds_to_it(site):
    site.plan(DPDK)
    policy = site.write("policy.yaml", "set_aside: {name: irq, cpus: 6}")
    said = site.plan(f"set_aside: {{name: new, cpus: 7}}\n{ON_NODE_0}", "--policy", policy)
    assert site.cpus("c") <= PMD
    assert Code("policy-ended", "1-3,65-67", "dpdk") in said
    assert Code("policy-file-differs", "7", "new") in said


def test_empty_keys_in_a_spec_leave_a_file_alone(site):
    policy = site.write("policy.yaml", "reserve: {cpus: 0-1}\nset_aside: {name: x, cpus: 2}")
    site.plan(f"reserve: {{}}\nset_aside: []\n{ON_NODE_0}", "--policy", policy)
    assert min(site.cpus("c")) > 2


def test_the_default_file_is_for_this_machine_only(site, vmplace, host_policy):
    host_policy.parent.mkdir()
    host_policy.write_text("set_aside: {name: x, cpus: 9999}")
    site.plan(DPDK)
    site.audit()
    plan(EPYC, load_spec(site.folder / "spec.yaml"))
    said = vmplace("plan", "--vms", 1, status=2).stderr
    assert "CPUs 9999" in said
    assert str(host_policy) in said
    other = site.write("policy.yaml", "version: 1")
    vmplace("plan", "--vms", 1, "--memory", "64M", "--cpus", "shared", "--policy", other)


def test_a_default_file_that_cannot_be_read_is_not_passed_over(vmplace, host_policy):
    host_policy.parent.mkdir()
    host_policy.symlink_to("gone.yaml")
    assert str(host_policy) in vmplace("plan", "--vms", 1, status=2).stderr


def test_the_library_takes_a_policy(site):
    spec = load_spec(site.write("spec.yaml", SMALL + ON_NODE_0))
    made = plan(EPYC, spec, policy=site.write("policy.yaml", "set_aside: {name: x, cpus: 1-3}"))
    assert made.vms[0].placement.cpus.isdisjoint(PMD)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "is empty"),
        ("- 1", Code("wrong-format")),
        ("<domain/>", "is XML, not a policy"),
        ("reserv: {}", 'did you mean "reserve"'),
        ("vms: [{name: a}]", "vms belongs in a spec"),
        ("\nreserve: {memory: 10}", "line 2: memory: the size"),
        ("reserve: {cpus: 1, cores_per_node: 1}", "set in 2 ways"),
        ("reserve: {cpus: 1}\nset_aside: {name: x, cpus: 1}", Code("contradiction")),
        ("version: 2", "upgrade vmplace"),
    ],
)
@pytest.mark.parametrize("command", [("plan", "--vms", 1), ("audit",)])
def test_a_bad_policy_is_refused_like_a_bad_spec(site, vmplace, command, text, says):
    path = site.write("policy.yaml", text)
    said = vmplace(*command, "--host", "epyc-7601", "--policy", path, status=2).stderr
    assert says in said
    assert str(path) in said


def test_a_fix_keeps_off_what_is_set_aside_and_keeps_nodes_and_apart(site):
    site.plan(DPDK)
    site.intrude("c", (4, 68))
    assert "vcpu-pin-overlap" in rules(site.audit())
    before = site.domain("a").constraints, site.domain("b").constraints
    site.fix()
    assert not {"vcpu-pin-overlap", "vm-on-set-aside"} & rules(site.audit())
    assert all(site.cpus(name).isdisjoint(PMD) for name in "abc")
    assert site.nodes("a") == {0}
    assert site.sockets("a").isdisjoint(site.sockets("b"))
    assert (site.domain("a").constraints, site.domain("b").constraints) == before
    assert not list(site.domain("c").constraints.phrases())


def test_the_audit_finds_and_fixes_a_vm_on_what_a_file_sets_aside(site):
    site.intrude("c", (4, 68))
    policy = "--policy", site.write("policy.yaml", "set_aside: {name: x, cpus: 1-4}")
    assert "vm-on-set-aside" not in rules(site.audit())
    assert "vm-on-set-aside" in rules(site.audit(*policy))
    site.fix(*policy)
    assert site.cpus("c").isdisjoint({1, 2, 3, 4, 68})


# A domain's constraints

EVERY = "nodes: 6-7, near: eth, max_nodes: 1, core_kind: fast, largest_l3: on, share_devices: on"
DEVICE = max(EPYC.devices, key=lambda device: device.node).address
EVERY = EVERY.replace("eth", f'"{DEVICE}"')


def test_constraints_survive_a_move_and_a_change_of_cpu_policy(site):
    site.plan(f"vms: [{{name: a, {EVERY}}}]")
    recorded = site.domain("a").constraints
    assert len(list(recorded.phrases())) == 6
    was = site.cpus("a")
    site.intrude("x", sorted(was))
    for options in ((), ("--cpus", "shared"), ("--cpus", "one-per-core")):
        site.anew("a", *options)
        assert site.cpus("a").isdisjoint(was)
        assert site.nodes("a") <= {6, 7}
        assert site.domain("a").constraints == recorded
    assert "--forget nodes,near" in site.anew("a", "--cpus", "auto", status=2)
    site.anew("a", "--cpus", "auto", "--forget", "nodes,near")


@pytest.mark.parametrize(
    ("entry", "gone"),
    [
        ("forget: nodes", {"nodes"}),
        ("forget: [near, Max-Nodes]", {"near", "max_nodes"}),
        ("near: [], largest_l3: false, share_devices: no", {"near", "largest_l3", "share_devices"}),
        ("forget: all", {"nodes", "near", "max_nodes", "core_kind", "largest_l3", "share_devices"}),
    ],
)
def test_lifting_constraints(site, entry, gone):
    site.plan(f"vms: [{{name: a, {EVERY}}}]")
    before, was = dict(site.domain("a").constraints.phrases()), site.cpus("a")
    site.plan(f"vms: [{{domain: @a, {entry}}}]")
    assert before.keys() - dict(site.domain("a").constraints.phrases()).keys() == gone
    assert site.cpus("a") == was


def test_settings_of_the_cpu_policy_can_be_lifted_too(site):
    site.plan("vms: [{name: a, realtime: true, migratable: true, memory_mode: restrictive}]")
    site.plan("vms: [{domain: @a, realtime: false}]")
    placement = site.domain("a").placement
    assert (placement.realtime_vcpus, placement.cells[0].mode) == (set(), "restrictive")
    assert 'migratable="yes"' in site.texts()["a"]
    site.anew("a", "--forget", "migratable")
    assert 'migratable="yes"' not in site.texts()["a"]


def test_a_new_value_replaces_the_recorded_one(site):
    site.plan("vms: [{name: a, nodes: 0}]")
    site.plan("vms: [{domain: @a, nodes: 5}]")
    assert site.nodes("a") == site.domain("a").constraints.nodes == {5}


def test_someone_elses_domain_records_a_constraint_that_it_meets_already(site):
    site.intrude("x", (4, 68))
    site.anew("x")
    site.plan("vms: [{domain: @x, nodes: 0}]")
    assert site.domain("x").constraints.nodes == {0}


def test_a_named_entry_lifts_what_it_leaves_out_with_a_notice(site):
    site.plan(DPDK)
    said = site.plan("vms: [{name: a}, {name: b}]")
    assert Code("rule-lifted", "nodes: 0") in said
    assert Code("rule-lifted", "apart: {vms: [a, b], by: socket}") in said
    assert not list(site.domain("a").constraints.phrases())


def test_a_remembered_constraint_that_blocks_a_plan_is_named_and_its_hint_works(site):
    site.plan("vms: [{name: a, nodes: 0}]")
    larger = "vms: [{domain: @a, vcpus: 24}]"
    assert Code("does-not-fit", "a", "nodes: 0", "--forget") in site.plan(larger, status=3)
    site.plan(larger, "--forget", "nodes")


def test_an_unknown_key_cannot_be_forgotten(site):
    assert 'did you mean "nodes"' in site.plan("vms: {name: a}", "--forget", "node", status=2)


@pytest.mark.parametrize(("per", "too_many"), [("socket", 64), ("node", 16), ("l3", 16)])
def test_per_keeps_a_vm_inside_one_place(site, per, too_many):
    site.plan(f"vms: [{{name: a, per: {per}, count: 1}}]")
    before = site.texts()
    site.anew("a")
    assert site.texts() == before
    site.plan(f"vms: [{{domain: @a, vcpus: {too_many}}}]", status=3)
    site.plan(f"vms: [{{domain: @a, vcpus: {too_many}, forget: all}}]")


# Groups

PAIR = "apart: {vms: [a, b], by: socket}\nvms: [{name: a, nodes: 0}, {name: b}]"


@pytest.mark.parametrize("entry", ["domain: @b", "name: b"])
def test_a_group_binds_a_member_that_is_planned_alone(site, entry):
    site.plan(PAIR)
    site.plan(f"vms: [{{{entry}, nodes: 1}}]", status=3)
    site.plan(f"vms: [{{{entry}, nodes: '1,6'}}]")
    assert site.nodes("b") == {6}
    assert site.domain("b").constraints.memberships == site.domain("a").constraints.memberships
    site.plan(f"vms: [{{{entry}, nodes: 1, forget: apart}}]")
    site.anew("a")
    site.anew("b")
    assert (site.nodes("a"), site.nodes("b")) == ({0}, {1})


def test_a_group_binds_a_domain_that_was_not_in_its_plan(site):
    site.plan("vms: [{name: old, nodes: 0}]")
    site.plan("apart: {vms: [old, new], by: socket}\nvms: [{name: new}]")
    said = site.plan("vms: [{name: old, nodes: 5}]", status=3)
    assert "{domain: new, forget: apart}" in said
    site.plan("vms: [{name: old, nodes: 5}, {domain: @new, forget: apart}]")
    assert site.nodes("old") == {5}


def test_a_later_rule_adds_to_a_recorded_one(site):
    site.plan(PAIR)
    site.plan("together: {vms: [b, c]}\nvms: [{name: c}]")
    assert site.nodes("c") == site.nodes("b")
    site.plan("vms: [{domain: @b, nodes: '1,7'}, {domain: @c}]")
    assert site.nodes("b") == site.nodes("c") == {7}


def test_an_entry_that_grows_changes_none_of_its_members(site):
    spec = "apart: {{vms: db}}\nvms: [{{name: db, count: {}}}]"
    site.plan(spec.format(2))
    before = site.texts()
    site.plan(spec.format(3))
    assert before.items() <= site.texts().items()
    assert len({min(site.nodes(f"db{i}")) for i in (1, 2, 3)}) == 3


def test_new_vms_of_an_entry_join_a_group_that_another_member_upholds(site):
    site.plan("together: {vms: [db, web]}\nvms: [{name: db, nodes: 5}, {name: web, count: 2}]")
    site.plan("vms: [{name: web, count: 3, vcpus: 2}]")
    assert site.nodes("web3") == {5}
    assert site.domain("web3").constraints.memberships == site.domain("db").constraints.memberships


def test_a_member_that_is_gone_binds_nothing(site):
    site.plan(PAIR)
    site.file("a").unlink()
    site.plan("vms: [{domain: @b, nodes: 0}]")


def test_a_rule_against_a_recorded_one_names_both_and_its_hint_works(site):
    site.plan(PAIR)
    spec = "together: {{vms: [a, b]}}\nvms: [{{domain: @a{0}}}, {{domain: @b{0}}}]"
    said = site.plan(spec.format(""), status=2)
    assert Code("contradiction", "a") in said
    assert Code("contradiction") in said
    assert "forget: apart" in said
    site.plan(spec.format(", forget: apart"))
    assert site.nodes("b") == {0}


def test_a_saved_plan_carries_the_intent(site, vmplace):
    site.plan(DPDK)
    before = site.texts()
    saved = shutil.copy(site.folder / "out/plan.json", site.folder)
    vmplace("plan", saved, "--out-dir", site.folder / "again")
    assert {p.stem: p.read_text() for p in (site.folder / "again").glob("*.xml")} == before


@pytest.mark.parametrize("seed", range(4))
def test_intent_holds_through_any_run_of_commands(site, seed):
    rng, either = random.Random(seed), AnyOf(0, 3)
    kept = rng.sample(range(64), 14)
    reserved, aside = kept[:4], kept[4:]
    nodes = {name: set(rng.sample(range(8), 3)) | {i} for i, name in enumerate("ab")}
    site.plan(f"""reserve: {{cpus: {reserved}}}
set_aside: {{name: x, cpus: {aside}}}
apart: {{vms: [a, b]}}
together: {{vms: [c, d]}}
vms: [{{name: a, nodes: {[*nodes["a"]]}}}, {{name: b, nodes: {[*nodes["b"]]}, cpus: shared}},
      {{name: c}}, {{name: d, cpus: shared}}]""")
    for step in range(6):
        name, action = rng.choice("abcd"), rng.choice(["add", "crowd", "anew", "fix"])
        if action in ("add", "crowd"):
            where = f"nodes: {min(site.nodes(name))}, vcpus: {rng.choice([2, 6, 10])}"
            options = ["--move-others"] * (action == "crowd")
            site.plan(f"vms: [{{name: n{step}, {where}}}]", *options, status=either)
        elif action == "anew":
            site.anew(name, "--cpus", rng.choice(["shared", "dedicated"]), status=either)
        else:
            site.intrude(f"x{step}", sorted(site.cpus(name))[:2])
            site.fix()
        for own in (name for name in site.texts() if not name.startswith("x")):
            at = site.domain(own).placement
            assert not EPYC.cores_of(at.cpus) & EPYC.cores_of(kept), (step, action, own)
            assert not EPYC.cores_of(at.emulator) & EPYC.cores_of(aside), (step, action, own)
        assert all(
            site.nodes(name) <= site.domain(name).constraints.nodes == nodes[name] for name in "ab"
        )
        assert site.nodes("a").isdisjoint(site.nodes("b"))
        assert len(site.nodes("c") | site.nodes("d")) == 1
        assert not any(site.domain(name).constraints.nodes for name in "cd")


# Devices and disks

GPU = "0000:41:00.0"


@pytest.mark.parametrize(
    ("given", "again", "rule"),
    [
        (f'hostdev: "{GPU}"', 'hostdev: "41:00.0"', "device-shared"),
        ("disk: /i/a.qcow2", "disk: /i/x/../a.qcow2", "disk-shared"),
        ("disk: /i/$name.qcow2", "disk: [/i/b.qcow2, /i/a.qcow2]", "disk-shared"),
    ],
)
def test_what_another_domain_has_is_refused_unless_they_take_turns(site, given, again, rule):
    site.plan(f"vms: [{{name: a, {given}}}]")
    said = site.plan(f"vms: [{{name: b, {again}}}]", status=2)
    assert Code("in-use", "a") in said
    assert "share_devices: true" in said
    assert Code("shared-device") in site.plan(f"vms: [{{name: b, {again}, share_devices: true}}]")
    assert [f["severity"] for f in site.audit() if f["rule"] == rule] == ["info"]
    site.plan(f"vms: [{{name: c, {again}}}]", status=2)

    site.plan(f"vms: [{{name: b, {again}}}]", alone=True)
    assert [f["severity"] for f in site.audit() if f["rule"] == rule] == ["error"]
    assert Code("shared-device", "a", "b") in site.anew("b")


def test_vms_of_one_plan_may_take_turns_too(site):
    spec = f'vms: [{{name: g, count: 3, hostdev: "{GPU}", share_devices: SHARE}}]'
    assert Code("in-use", "g1", "g2") in site.plan(spec.replace("SHARE", "no"), status=2)
    assert Code("shared-device", "g1", "g2", "g3", GPU) in site.plan(spec.replace("SHARE", "yes"))


def test_the_devices_of_a_base_count(site):
    site.plan("vms: [{name: a, disk: /i/b.qcow2}]")
    text = "<domain><os><type>hvm</type></os><devices><disk><source file='/i/$name.qcow2'/>{}"
    base = site.write("base.xml", text.format("</disk></devices></domain>"))
    assert Code("in-use", "a") in site.plan(f"vms: [{{name: b, base: {base}}}]", status=2)
    site.plan(f"vms: [{{name: c, base: {base}}}]")
    site.write("base.xml", text.format("<readonly/></disk></devices></domain>"))
    site.plan(f"vms: [{{name: b, base: {base}}}]")


def test_the_backing_file_of_another_domain_is_given_to_no_vm(site):
    base = site.write(
        "base.xml",
        "<domain><os><type>hvm</type></os><devices><disk><source file='/i/$name.top'/>"
        "<backingStore><source file='/i/middle'/><backingStore><source file='/i/gold'/>"
        "</backingStore></backingStore></disk></devices></domain>",
    )
    site.plan(f"vms: [{{name: a, count: 2, base: {base}}}]")
    assert "disk-shared" not in [finding["rule"] for finding in site.audit()]
    for keys in ("disk: /i/middle", "disk: /i/gold", "disk: /i//gold, share_devices: true"):
        said = site.plan(f"vms: [{{name: b, {keys}}}]", status=2)
        assert Code("would-lose-data", "a1") in said

    site.plan("vms: [{name: b, disk: /i/gold}]", alone=True)
    (finding,) = (f for f in site.audit() if f["rule"] == "disk-shared")
    assert (finding["severity"], sorted(finding["domains"])) == ("error", ["a1", "a2", "b"])
    site.anew("b")


def test_a_vm_does_not_clash_with_itself_or_over_a_cd(site):
    spec = (
        f'vms: [{{name: a, hostdev: "{GPU}", disk: [/a.img, /x.iso]}}, {{name: b, disk: /x.iso}}]'
    )
    for said in (site.plan(spec), site.plan(spec), site.anew("a")):
        assert Code("shared-device") not in said


def test_the_manual_shows_a_record_that_opens():
    manual = (Path(__file__).parents[3] / "docs/intent.md").read_text()
    entry = manual.split("```xml\n")[1].split("```")[0]
    text = f"<domain><name>db</name><memory>9</memory><metadata>{entry}</metadata></domain>"
    domain = read_domain(parse_domain(text.encode(), "intent.md"), "intent.md")
    assert domain.constraints.memberships[0].others == ("legacy",)
    assert domain.policy_record.set_aside[0].pages[0].count == 4
