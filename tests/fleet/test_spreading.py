"""`at_most`, `prefer` and `by: l3`, on one host and in a fleet."""

import json
import random
from collections import Counter

import pytest

import vmplace as api
from tests.fleet.fleets import Site, vm
from tests.support.said import Code, raising
from vmplace.errors import DoesNotFitError
from vmplace.inventory.planfile import read_plan

EPYC = "epyc-7601"  # 2 sockets, 8 nodes and 16 L3 groups


def plan(*vms, host=EPYC, existing=(), **rules):
    spec = api.parse_spec(json.dumps({"vms": vms, **rules}))
    return api.plan(api.probe(host), spec, existing=existing)


def save(made, folder):
    for name, xml in api.domain_xml(made).items():
        (folder / f"{name}.xml").write_text(xml)
    return [folder]


def crowd(made, level, prefix="w"):
    """The number of VMs in each unit."""
    own = (one for one in made.vms if one.name.startswith(prefix))
    cores = (made.host.cores_of(one.placement.cpus) for one in own)
    return Counter(unit for some in cores for unit in {getattr(core, level) for core in some})


def rule(by, vms=("w",), **keys):
    return [{"vms": vms, "by": by, **keys}]


@pytest.mark.parametrize(("by", "units"), [("l3", 16), ("node", 8), ("socket", 2)])
@pytest.mark.parametrize("at_most", [1, 2])
def test_a_rule_within_a_host_takes_at_most_so_many_in_each_unit(by, units, at_most):
    apart, most = rule(by, at_most=at_most), units * at_most
    for count in (most, "max"):
        made = plan(vm("w", 2, 1, count=count), apart=apart)
        assert list(crowd(made, by).values()) == [at_most] * units
    with pytest.raises(DoesNotFitError):
        plan(vm("w", 2, 1, count=most + 1), apart=apart)

    bent = plan(vm("w", 2, 1, count=most + 1), apart=rule(by, at_most=at_most, prefer=True))
    assert sorted(crowd(bent, by).values())[-1] == at_most + 1
    assert Code("rule-bent") in bent.notices


def test_vms_are_together_in_one_l3_group_if_they_fit_there():
    assert len(crowd(plan(vm("w", 2, 1, count=4), together=rule("l3")), "l3")) == 1
    with pytest.raises(DoesNotFitError):
        plan(vm("w", 2, 1, count=5), together=rule("l3"))
    bent = plan(vm("w", 2, 1, count=5), together=rule("l3", prefer=True))
    assert Code("rule-bent") in bent.notices


def test_shared_vms_count_in_every_l3_group_of_their_pools():
    made = plan(vm("w", 2, 1, count=8, cpus="shared"), apart=rule("l3"))
    assert set(crowd(made, "l3").values()) == {1}


def test_only_the_rule_that_cannot_hold_is_bent():
    apart = rule("socket", prefer=True) + rule("node", prefer=True)
    made = plan(vm("w", 2, 1, count=6), apart=apart)
    assert set(crowd(made, "node").values()) == {1}
    assert set(crowd(made, "socket").values()) == {3}


@pytest.mark.parametrize("seed", range(12))
def test_a_preferred_rule_costs_no_vm_and_holds_wherever_it_could_be_required(seed):
    rng = random.Random(seed)
    host = rng.choice([EPYC, "ryzen-7950x3d"])
    kind, by = rng.choice(["apart", "apart", "together"]), rng.choice(["l3", "node", "socket"])
    cpus = rng.choice(["dedicated", "dedicated", "shared"])
    vms = [
        vm("w", rng.choice([2, 4, 6]), 1, count=rng.randint(2, 4), cpus=cpus),
        vm("other", 2, 1, count=rng.choice([1, 2, "max"])),
    ]
    made = plan(*vms, host=host, **{kind: rule(by, prefer=True)})
    assert len(made.vms) == len(plan(*vms, host=host).vms)
    try:
        could = len(plan(*vms, host=host, **{kind: rule(by)}).vms) == len(made.vms)
    except DoesNotFitError:
        could = False
    counts = crowd(made, by)
    holds = max(counts.values()) == 1 if kind == "apart" else len(counts) == 1
    assert holds == could == (Code("rule-bent") not in made.notices)


def test_no_existing_vm_moves_for_a_preference(tmp_path):
    first = plan(vm("w", 2, 1, count=2, nodes=0), apart=rule("node", prefer=True))
    existing = save(first, tmp_path)
    again = plan(vm("w", 2, 1, count=3), existing=existing, apart=rule("node", prefer=True))
    assert [one.placement.pins for one in again.vms[:2]] == [v.placement.pins for v in first.vms]
    assert sorted(crowd(again, "node").values()) == [1, 2]


def test_a_required_limit_moves_only_the_domains_that_exceed_it(tmp_path):
    existing = save(plan(vm("w", 2, 1, count=3, nodes=0)), tmp_path)
    made = plan(vm("w", 2, 1, count=3), existing=existing, apart=rule("node", at_most=2))
    assert crowd(made, "node")[0] == 2


def test_a_recorded_limit_binds_a_later_plan(tmp_path):
    first = plan(vm("w", 2, 1, count=4), apart=rule("socket", at_most=2))
    existing = save(first, tmp_path)
    last = {"domain": str(tmp_path / "w4.xml"), "nodes": 0}
    assert 0 not in {core.socket for core in first.host.cores_of(first.vms[-1].placement.cpus)}
    assert plan(last | {"forget": "apart"}, existing=existing).vms
    with pytest.raises(DoesNotFitError):
        plan(last, existing=existing)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("apart", {"at_most": 0}),
        ("apart", {"at_most": "two"}),
        ("apart", {"prefer": "mostly"}),
        ("together", {"at_most": 2}),
    ],
)
def test_a_bad_value_gets_a_cause_and_a_hint(vmplace, tmp_path, kind, keys):
    spec = tmp_path / "spec.yaml"
    spec.write_text(json.dumps({"vms": [vm("w", count=2)], kind: rule("node", **keys)}))
    said = vmplace("plan", spec, "--host", EPYC, status=2).stderr
    assert next(iter(keys)) in said and "hint:" in said


def test_rules_contradict_each_other_only_if_both_must_hold():
    pair, together = vm("w", 2, 1, count=2), rule("node", ["w1", "w2"])
    with raising(Code("contradiction")):
        plan(pair, apart=rule("node", ["w1", "w2"]), together=together)
    for keys in ({"prefer": True}, {"at_most": 2}):
        made = plan(pair, apart=rule("node", ["w1", "w2"], **keys), together=together)
        assert len(crowd(made, "node")) == 1


def test_one_host_is_enough_for_a_rule_by_host_that_allows_it():
    pair = vm("w", 2, 1, count=2)
    assert Code("rule-bent") not in plan(pair, apart=rule("host", at_most=2)).notices
    assert Code("rule-bent", "w1", "w2") in plan(pair, apart=rule("host", prefer=True)).notices


@pytest.fixture
def racks(vmplace, tmp_path):
    """Hosts a and b in one rack, and c in another."""
    labels = {name: {"labels": {"rack": r}} for name, r in zip("abc", "112", strict=True)}
    return Site(vmplace, tmp_path, {name: [(8, 32)] for name in "abc"}, **labels)


def test_a_fleet_keeps_a_limit_and_spreads_evenly_past_a_preferred_one(racks):
    def counts(count, **keys):
        hosts = racks.plan(vms=[vm("w", 2, 1, count=count)], apart=rule("host", **keys))
        return sorted(Counter(hosts.values()).values())

    assert counts(6, at_most=2) == [2, 2, 2]
    racks.run("plan", vms=[vm("w", 2, 1, count=7)], apart=rule("host", at_most=2), status=3)
    assert counts(3, prefer=True) == [1, 1, 1]
    assert counts(4, prefer=True) == [1, 1, 2]
    assert counts(14, prefer=True) == [4, 5, 5]
    refused = racks.run(
        "plan", vms=[vm("w", 16, 1, count=4)], apart=rule("host", prefer=True), status=3
    )
    assert "prefer" not in refused.stderr


@pytest.mark.parametrize("prefer", [False, True])
def test_a_drain_bends_a_preferred_rule_and_the_audit_says_so(racks, vmplace, prefer):
    apart = rule("rack", prefer=prefer) + rule("host", prefer=prefer)
    spec = {"vms": [vm("w", 2, 1, count=2, cpus="shared")], "apart": apart}
    homes = racks.create(**spec)
    [leaver] = [name for name in homes if homes[name] == "c"]
    fleet = ["--fleet", racks.file, "--format", "json"]
    losses = json.loads(vmplace("capacity", "--vcpus", 2, "--memory", "1GiB", *fleet).stdout)
    assert all(loss["absorbed"] for loss in losses["losses"]) == prefer
    drain = vmplace("drain", "c", *fleet, "--dry-run", status=0 if prefer else 3)
    if not prefer:
        assert "prefer: true" in drain.stderr
        return
    assert Code("rule-bent", "w1", "w2") in drain.stderr
    [move] = json.loads(drain.stdout)["moves"]
    assert move["to"] not in homes.values()  # the rule by host still holds

    def findings():
        found = json.loads(vmplace("audit", *fleet).stdout)["findings"]
        return [(f["rule"], f["severity"]) for f in found if f["domains"] == ["w1", "w2"]]

    assert findings() == []
    (racks.folder / f"c/{leaver}.xml").rename(racks.folder / f"{move['to']}/{leaver}.xml")
    assert findings() == [("preference-bent", "info")]
    assert racks.plan(**spec) == homes | {leaver: move["to"]}


def test_a_fix_repins_no_vm_into_the_l3_group_of_one_that_it_is_apart_from(vmplace, tmp_path):
    first = plan(vm("w", 2, 1, count=2, nodes=0, hugepages="none"), apart=rule("l3"))
    [folder] = save(first, tmp_path)
    for path in folder.glob("*.xml"):
        path.write_text(path.read_text().replace(' nodes="0"', ""))
    policy = tmp_path / "policy.yaml"
    policy.write_text("set_aside: [{name: dpdk, cpus: '1-3,65-67'}]")  # the first L3 group
    fix = vmplace("audit", *folder.glob("*.xml"), "--host", EPYC, "--policy", policy, "--fix")
    moved = read_plan(fix.stdout.encode(), "the fix").vms
    cpus = {one.name: one.placement.cpus for one in (*first.vms, *moved)}
    assert moved and first.host.l3_groups_of(cpus["w1"]) != first.host.l3_groups_of(cpus["w2"])
