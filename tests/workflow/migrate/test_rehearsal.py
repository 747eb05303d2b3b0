"""`migrate` and `drain` on a fleet of snapshots, and that they agree with `plan` and `capacity`."""

import json
import random
from dataclasses import replace

import pytest

import vmplace as api
from tests.support.said import Code
from vmplace.errors import DoesNotFitError
from vmplace.host.snapshot import dump_snapshot

HOST = "epyc-7601"
HOSTS = (HOST, "ryzen-7950x3d", "core-i9-13900k", "altra-q80")


def place(folder, host, entries):
    """Plan these VMs beside the domains in a folder, and put all their XML there."""
    folder.mkdir(exist_ok=True)
    existing = [folder] if any(folder.iterdir()) else []
    spec = api.parse_spec(json.dumps({"vms": entries}))
    plan = api.plan(api.probe(host), spec, existing=existing)
    for name, xml in api.domain_xml(plan).items():
        (folder / f"{name}.xml").write_text(xml)


def vm(name, vcpus, gib=1, cpus="dedicated", **more):
    size = {"vcpus": vcpus, "memory": f"{gib}GiB", "hugepages": "none"}
    return {"name": name, "cpus": cpus, **size, **more}


def fleet_of(tmp_path, **hosts):
    entries = [{"name": name, "host": host, "existing": [name]} for name, host in hosts.items()]
    for name in hosts:
        (tmp_path / name).mkdir(exist_ok=True)
    (tmp_path / "fleet.yaml").write_text(json.dumps({"hosts": entries}))
    return tmp_path / "fleet.yaml"


def test_one_small_shared_vm_on_each_node_keeps_no_guest_out(vmplace, tmp_path, state_dir):
    place(tmp_path / "a", HOST, [vm("db", 8, count=2)])
    place(tmp_path / "b", HOST, [vm("web", 2, cpus="shared", per="node")])
    fleet = fleet_of(tmp_path, a=HOST, b=HOST)
    rehearse = ["--fleet", fleet, "--dry-run", "--format", "json"]
    document = json.loads(vmplace("drain", "a", *rehearse).stdout)
    assert document["moves"] == [{"vm": f"db{n}", "from": "a", "to": "b"} for n in (1, 2)]
    assert document["made_way"] and {entry["host"] for entry in document["made_way"]} == {"b"}
    document = json.loads(vmplace("migrate", "db2", "--to", "b", *rehearse).stdout)
    assert document["moves"] == [{"vm": "db2", "from": "a", "to": "b"}]
    assert not state_dir.exists()
    for real in (["drain", "a"], ["migrate", "db1", "--to", "b"], ["undrain", "a"]):
        assert Code("wrong-host") in vmplace(*real, "--fleet", fleet, "--yes", status=2).stderr


@pytest.mark.parametrize("enforced", [False, True])
def test_a_destination_that_would_not_fence_the_guest_is_named(vmplace, tmp_path, enforced):
    place(tmp_path / "a", HOST, [vm("db", 4)])
    (tmp_path / "b.json").write_text(dump_snapshot(replace(api.probe(HOST), enforced=enforced)))
    fleet = fleet_of(tmp_path, a=HOST, b="b.json")
    said = vmplace("drain", "a", "--fleet", fleet, "--dry-run").stderr
    assert (Code("not-enforced", "b") in said) != enforced


def test_a_rehearsal_names_what_cannot_move(vmplace, tmp_path):
    place(tmp_path / "a", HOST, [vm("db", 4), vm("tied", 4, migratable=False)])
    fleet = fleet_of(tmp_path, a=HOST, b="xeon-8480")
    rehearse = ["drain", "a", "--fleet", fleet, "--dry-run", "--format", "json"]
    document = json.loads(vmplace(*rehearse, status=3).stdout)
    remedies = {entry["vm"]: entry["remedy"] for entry in document["staying"]}
    assert (document["moves"], remedies) == ([], {"db": "other", "tied": "shut-down"})
    document = json.loads(vmplace(*rehearse, "--ignore-cpu", status=2).stdout)
    assert [move["vm"] for move in document["moves"]] == ["db"]


@pytest.mark.parametrize(
    ("model", "status"),
    [
        (api.probe("xeon-8480-8gpu").model, 0),
        ("Intel(R) Xeon(R) Platinum 8480+", 0),
        ("SapphireRapids-noTSX", 0),
        ("Icelake-Server", 3),
        ("An unheard-of CPU", 3),
    ],
)
def test_one_cpu_under_two_names_keeps_no_guest_from_moving(vmplace, tmp_path, model, status):
    place(tmp_path / "a", "xeon-8480", [vm("db", 4)])
    (tmp_path / "b.json").write_text(dump_snapshot(replace(api.probe("xeon-8480"), model=model)))
    fleet = fleet_of(tmp_path, a="xeon-8480", b="b.json")
    done = vmplace("drain", "a", "--fleet", fleet, "--dry-run", "--format", "json", status=status)
    assert len(json.loads(done.stdout)["moves"]) == (status == 0)


def test_a_refusal_names_the_vms_in_the_way_and_the_fewest_to_repin(vmplace, tmp_path):
    place(tmp_path / "a", HOST, [vm("db", 14, max_nodes=1)])
    place(tmp_path / "b", HOST, [vm("small", 2, per="node")])
    move = [
        "migrate",
        "db",
        "--to",
        "b",
        "--fleet",
        fleet_of(tmp_path, a=HOST, b=HOST),
        "--dry-run",
    ]
    assert Code("does-not-fit", "small1", "--move-others") in vmplace(*move, status=3).stderr
    document = json.loads(vmplace(*move, "--move-others", "--format", "json").stdout)
    assert len(document["made_way"]) == 1


def fits(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except DoesNotFitError:
        return False
    return True


@pytest.mark.parametrize(
    "seeds", [range(6, 12), pytest.param(range(100), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_capacity_plan_migrate_and_drain_agree_on_whether_a_vm_fits(vmplace, tmp_path, seeds):
    verdicts, disagreements = set(), []
    for seed in seeds:
        rng, folder = random.Random(seed), tmp_path / str(seed)
        folder.mkdir()
        name = rng.choice(HOSTS)
        host = api.probe(name)
        cpus = len(host.cpus) // len(host.node_cores)
        gib = min(host.node[node].memory_kib for node in host.node_cores) >> 20

        def any_vm(name, rng=rng, cpus=cpus, gib=gib):
            policy = rng.choice(["dedicated", "dedicated", "shared"])
            most = rng.choice([{}, {"max_nodes": 1}])
            size = 2 * rng.randint(1, cpus // 2 - 1), rng.randint(1, gib * rng.choice([1, 3]) // 4)
            return vm(name, *size, policy, **most)

        place(folder / "b", name, [vm("first", 2, cpus="shared")])
        for number in range(rng.randint(1, 3 * len(host.node_cores))):
            fits(place, folder / "b", name, [any_vm(f"other{number}")])
        entry, move_others = any_vm("guest"), rng.random() < 0.4
        if not fits(place, folder / "a", name, [entry]):
            continue
        fleet, spec = fleet_of(folder, a=name, b=name), folder / "spec.yaml"
        spec.write_text(json.dumps({"vms": [entry]}))
        there = [spec, "--host", name, "--existing", folder / "b", *["--move-others"] * move_others]
        counted = json.loads(vmplace("capacity", *there, "--format", "json").stdout)
        options = {"fleet": fleet, "check": True, "move_others": move_others}
        answers = {
            "capacity": counted["hosts"][0]["count"] > 0,
            "plan": vmplace("plan", *there, status=None).exit_code == 0,
            "migrate": fits(api.migrate, "guest", "b", **options),
            "drain": fits(api.drain, "a", **options),
        }
        verdicts.add(answers["plan"])
        if len(set(answers.values())) > 1:
            disagreements.append((seed, name, entry, move_others, answers))
    assert not disagreements
    assert verdicts == {True, False}


def test_a_rehearsal_counts_the_huge_pages_of_a_snapshot(vmplace, tmp_path):
    place(tmp_path / "a", HOST, [vm("db", 4, hugepages="1GiB")])
    rehearse = ["drain", "a", "--fleet", fleet_of(tmp_path, a=HOST, b=HOST), "--dry-run"]
    assert Code("too-few-pages", "--allocate-hugepages") in vmplace(*rehearse, status=3).stderr
    assert Code("pool-grows", "b") in vmplace(*rehearse, "--allocate-hugepages").stderr
