"""`capacity`, held to what `plan` does."""

import json
import random

import pytest

from tests.fleet.fleets import Site, vm
from tests.support.said import Code


def capacity(site, vcpus, gib, *options):
    result = site.run("capacity", "--vcpus", vcpus, "--memory", f"{gib}GiB", *options)
    return json.loads(result.stdout) if "json" in options else result.stdout


@pytest.mark.parametrize("seed", range(6))
def test_the_count_is_what_plan_places_and_one_more_is_refused(vmplace, tmp_path, seed):
    rng = random.Random(seed)
    hosts = {
        name: [(rng.randint(2, 8), rng.randint(8, 40)) for _ in range(rng.choice([1, 2, 2, 3]))]
        for name in "abc"
    }
    site = Site(vmplace, tmp_path, hosts, threads=rng.choice([1, 2]))
    if rng.random() < 0.6:
        site.create(vms=[vm("old", 2, 2, count=2, cpus=rng.choice(["dedicated", "shared"]))])
    size = ["--vcpus", str(rng.randint(1, 7)), "--memory", f"{rng.randint(3, 14)}GiB"]
    size += ["--cpus", rng.choice(["dedicated", "dedicated", "one-per-core", "shared"])]
    files = ["--existing", str(tmp_path / "a")] if any((tmp_path / "a").iterdir()) else []
    for where in (["--fleet", str(site.file)], ["--host", str(tmp_path / "a.xml"), *files]):
        found = json.loads(vmplace("capacity", *size, *where, "--format", "json").stdout)
        total = found["total"]
        assert total == sum(host["count"] for host in found["hosts"])
        if total:
            vmplace("plan", "--vms", str(total), *size, *where)
        vmplace("plan", "--vms", str(total + 1), *size, *where, status=3)


def test_it_says_what_runs_out_first(vmplace, tmp_path):
    hosts = {"a": [(4, 64)], "b": [(16, 17)], "c": [(4, 16)], "d": [(4, 16)]}
    site = Site(vmplace, tmp_path, hosts, d={"closed": True})
    found = capacity(site, 4, 8, "--format", "json")
    assert [(host["count"], host["limit"]) for host in found["hosts"]] == [
        (2, "cores"),
        (2, "memory"),
        (2, "cores and memory"),
        (0, "closed"),
    ]
    assert "Room for 6 more VMs of 4 dedicated vCPUs" in capacity(site, 4, 8)
    labels = f'host="b",vcpus="4",memory_bytes="{8 << 30}",cpus="dedicated"'
    assert f"vmplace_capacity_vms{{{labels}}} 2\n" in capacity(site, 4, 8, "--format", "prometheus")


def test_the_loss_of_a_host_keeps_the_rules(vmplace, tmp_path):
    site = Site(vmplace, tmp_path, {"a": [(8, 32)], "b": [(8, 32)], "c": [(2, 32)]})
    site.create(vms=[vm("vm", 6, count=2)], apart={"vms": "vm", "by": "host"})
    found = capacity(site, 2, 1, "--format", "json")
    assert found["total"] == 12  # on top of vm1 and vm2
    assert found["absorbs_any_loss"] is False
    assert [(loss["left_out"], loss["proven"]) for loss in found["losses"]] == [
        (["vm1"], True),
        (["vm2"], True),
        ([], True),
    ]
    site.create(vms=[vm("vm", 6, count=2)])
    assert "the loss of any one host could be absorbed" in capacity(site, 2, 1)


@pytest.mark.parametrize("options", [["--vcpus", "2"], ["--vcpus=2", "--memory=1GiB", "--vms=3"]])
def test_it_takes_a_size_and_no_count(vmplace, options):
    result = vmplace("capacity", "--host", "epyc-7601", *options, status=2)
    assert Code("usage", "--vcpus", "8") in result.stderr


def test_the_roomiest_hosts_absorb_a_loss_only_within_the_rules(vmplace, tmp_path):
    """The two roomiest hosts share a rack with a small host that has the other VM of the rule."""
    racks = {"a": "r1", "b": "r2", "c": "r2", "d": "r2", "e": "r2", "f": "r2"}
    hosts = {name: [(32 if name in "ef" else 2, 32)] for name in racks}
    labels = {name: {"labels": {"rack": rack}} for name, rack in racks.items()}
    site = Site(vmplace, tmp_path, hosts, **labels)
    homes = site.create(vms=[vm("db", 4, count=2)], apart={"vms": "db", "by": "rack"})
    assert set(homes.values()) == {"a", "b"}
    losses = capacity(site, 2, 1, "--format", "json")["losses"]
    assert [loss["host"] for loss in losses if not loss["absorbed"]] == ["a"]
