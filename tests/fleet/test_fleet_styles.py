"""`shared_vcpus` and `own_l3` in a fleet. Each socket of these hosts counts as one L3 group."""

import json
from collections import Counter

import pytest

from tests.fleet.fleets import Site, vm

HOSTS = {"a": [(5, 32), (5, 32)], "b": [(5, 32)]}


@pytest.mark.parametrize(
    ("keys", "counts"), [({"own_l3": True}, [2, 1]), ({"shared_vcpus": "0-1"}, [8, 4])]
)
def test_capacity_counts_what_a_plan_places(vmplace, tmp_path, keys, counts):
    site = Site(vmplace, tmp_path, HOSTS)
    found = json.loads(site.run("capacity", "--format", "json", vms=[vm("x", 4, 1, **keys)]).stdout)
    assert [host["count"] for host in found["hosts"]] == counts
    homes = Counter(site.plan(vms=[vm("x", 4, 1, count=sum(counts), **keys)]).values())
    assert [homes["a"], homes["b"]] == counts
    site.run("plan", vms=[vm("x", 4, 1, count=sum(counts) + 1, **keys)], status=3)


def test_a_later_plan_leaves_an_own_l3_group_idle_and_shrinks_a_mixed_pool(vmplace, tmp_path):
    site = Site(vmplace, tmp_path, {"a": [(5, 32)], "b": [(5, 32)]})
    homes = site.create(vms=[vm("t", 2, 1, own_l3=True), vm("u", 4, 1, shared_vcpus="0-1")])
    assert homes["t"] != homes["u"]
    assert site.plan(vms=[vm("db", 6, 1)])["db"] == homes["u"]
    site.run("plan", vms=[vm("db", 8, 1, cpus="dedicated")], status=3)
