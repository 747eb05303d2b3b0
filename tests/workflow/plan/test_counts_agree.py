"""`capacity`, `count: max` and the count in a hint all give the most VMs that `plan` places."""

import json
import random
import re

import pytest

HOST = ("--host", "epyc-7601")  # 8 nodes, each with 7 cores and 28 GiB for VMs


def drawn_vms(rng, prefix, count, kinds):
    def drawn(number):
        size = {"vcpus": rng.choice([2, 4, 6, 8]), "memory": f"{rng.randint(2, 18)}GiB"}
        return {"name": f"{prefix}{number}x", "cpus": rng.choice(kinds), **size}

    return list(map(drawn, range(count)))


class Case:
    """A seeded host that is in use, and one entry whose count is open."""

    def __init__(self, vmplace, folder, seed, old_kinds):
        self.vmplace, self.folder, self.rng = vmplace, folder, random.Random(seed)
        old = drawn_vms(self.rng, "old", self.rng.randint(2, 7), old_kinds)
        vmplace("plan", self.spec(old), *HOST, "--out-dir", folder / "old")
        (self.entry,) = drawn_vms(self.rng, "new", 1, ["dedicated", "dedicated", "shared"])
        self.options = (*HOST, "--existing", folder / "old", "--format", "json")
        self.settings, self.others = {}, []

    def spec(self, vms, **settings):
        (self.folder / "spec.yaml").write_text(json.dumps({"vms": vms, **settings}))
        return self.folder / "spec.yaml"

    def run(self, command, status=0, **more):
        spec = self.spec([*self.others, self.entry | more], **self.settings)
        return json.loads(self.vmplace(command, spec, *self.options, status=status).stdout)

    def check_is_the_most(self, count):
        self.run("plan", count=count)
        refusal = self.run("plan", 3, count=count + self.rng.choice([1, 1, 5]))
        assert re.search(rf"lower the count.* from \d+ to {count}\b", json.dumps(refusal))


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, slow))]


@pytest.mark.parametrize("seed", seeds(6, 100))
def test_capacity_and_the_hint_give_the_most_that_plan_places(vmplace, tmp_path, seed):
    case = Case(vmplace, tmp_path, seed, ["dedicated", "shared"])
    case.entry |= case.rng.choice([{}, {}, {"max_nodes": 1}])
    case.options += ("--move-others",) * (seed % 3 == 2)
    case.check_is_the_most(case.run("capacity")["hosts"][0]["count"])


@pytest.mark.parametrize("seed", seeds(6, 100))
def test_count_max_gives_the_most_that_plan_places_under_its_rules(vmplace, tmp_path, seed):
    case = Case(vmplace, tmp_path, seed, ["dedicated"])
    case.others = drawn_vms(case.rng, "other", case.rng.randint(0, 4), ["dedicated", "shared"])
    case.entry["max_nodes"] = case.rng.choice([1, 1, 2])
    case.settings = {"vcpus_per_cpu": case.rng.choice([1, 2, 4])}
    names = [vm["placement"]["name"] for vm in case.run("plan", count="max")["vms"]]
    count = sum(name.startswith("new") for name in names)
    case.run("plan", count=count)
    case.run("plan", 3, count=count + 1)
