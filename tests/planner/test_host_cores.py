"""The host's cores are chosen with the plan, and what is set aside by count with the host."""

import json
from dataclasses import replace

import pytest

from tests.audit.domains import xml
from tests.support.hosts import make_host
from tests.support.papersite import Site
from tests.support.planning import cpus_of, nodes_of, plan_on, vm
from tests.support.said import Code
from vmplace import probe
from vmplace.host.model import Core
from vmplace.host.pci import Device
from vmplace.idset import parse_ids
from vmplace.model.request import Reserve
from vmplace.tuning.hostconfig import host_config

X3D, LARGE_DIE = probe("ryzen-7950x3d"), parse_ids("0-7,16-23")
GAMES = vm("games", 16, 8, largest_l3=True)
TWO_NODES = make_host(sockets=1, nodes=2, devices=(Device("0000:0d:00.0", 0, "0300"),))


def saved(site):
    return json.loads((site.folder / "out/plan.json").read_text())


@pytest.mark.parametrize("size", ["--vcpus 16", ""])
def test_a_desktop_gets_all_of_the_die_with_the_large_cache(vmplace, size):
    words = f"plan --profile desktop {size} --host ryzen-7950x3d --format json".split()
    plan = json.loads(vmplace(*words).stdout)
    assert parse_ids(",".join(plan["vms"][0]["placement"]["pins"])) == LARGE_DIE
    assert plan["host_cpus"] == "8-15,24-31" and plan["proven"]


def test_the_default_cores_stay_where_others_are_no_better():
    plan = plan_on(X3D, replace(GAMES, vcpus=14))
    assert plan.host_cpus == {0, 16} and not plan.chosen_cpus


def test_cores_that_the_user_named_stay():
    plan = plan_on(X3D, GAMES, reserve=Reserve(cpus=frozenset([0, 16])))
    assert plan.host_cpus == {0, 16} and cpus_of(plan)["games"].isdisjoint(LARGE_DIE)


def test_only_a_host_with_no_stated_count_gives_up_a_node():
    entry = vm("games", 16, 8, hostdevs=("0000:0d:00.0",))
    assert nodes_of(plan_on(TWO_NODES, entry, reserve=Reserve(unused_cores=True))) == {"games": {0}}
    for reserve in (Reserve(), Reserve(unused_cores=True, cores_per_node=1)):
        plan = plan_on(TWO_NODES, entry, reserve=reserve)
        assert TWO_NODES.nodes_of(plan.host_cpus) == {0, 1}


def test_two_cores_come_from_different_groups_if_the_vms_fit_better_so():
    host, reserve = make_host(sockets=1, nodes=1), Reserve(cores_per_node=2)
    plan = plan_on(host, vm("vm", 6, 4, count=2), reserve=reserve)
    assert plan.host_cpus == {0, 4, 8, 12} and plan.score.l3_groups == 2 and plan.proven


def test_a_host_with_vms_keeps_its_cores(vmplace, tmp_path):
    site = Site(vmplace, tmp_path, "ryzen-7950x3d")
    games = "vms: [{name: games, vcpus: 16, largest_l3: true}]"
    assert Code("host-cpus-chosen", "8,24") in site.plan(games)
    text = (site.domains / "games.xml").read_text()
    assert Code("host-cpus-chosen") not in site.plan(games)
    assert (site.domains / "games.xml").read_text() == text
    site.plan("vms: [{name: small}]")
    (site.domains / "games.xml").unlink()
    site.plan("vms: [{name: later, vcpus: 2}]")
    assert saved(site)["host_cpus"] == "8,24"


def test_a_domain_that_was_pinned_well_by_hand_stays_on_the_first_core(vmplace, tmp_path):
    pins = [cpu for core in range(8) for cpu in (core, core + 16)]
    (tmp_path / "a.xml").write_text(xml(pins=pins, emulator="15,31"))
    words = "--domain", tmp_path / "a.xml", "--host", "ryzen-7950x3d", "--format", "json"
    plan = json.loads(vmplace("plan", *words).stdout)
    assert plan["vms"][0]["kept"] and plan["host_cpus"] == "15,31"


def test_a_host_whose_second_threads_are_all_isolated_still_keeps_a_core():
    host = make_host(sockets=1, nodes=1, isolated=parse_ids("8-15"))
    plan = plan_on(host, vm("win", 8, 8))
    assert (cpus_of(plan)["win"], plan.vms[0].placement.emulator) == (
        parse_ids("4-7,12-15"),
        {0, 8},
    )
    assert any("isolation-splits-core" in notice for notice in plan.notices)


def test_on_arm_the_emulator_is_on_the_kind_of_core_that_the_vcpus_have():
    cores = tuple(Core((cpu,), 0, 0, 0, "slow" if cpu < 4 else "fast") for cpu in range(8))
    host = make_host(sockets=1, nodes=1, l3=1, cores=8, threads=1)
    for arch, emulator in (("aarch64", {4, 5, 6, 7}), ("x86_64", {0})):
        plan = plan_on(replace(host, cores=cores, arch=arch), vm("a", 4, 1))
        assert plan.vms[0].placement.emulator == emulator


def test_cores_are_set_aside_near_a_device_and_stay_there(vmplace, tmp_path):
    site = Site(vmplace, tmp_path)
    aside = "set_aside: [{name: pmd, cores: 2, near: enp65s0, isolate: true, "
    aside += "hugepages: {size: 1G, count: 4}}]\n"
    said = site.plan(aside + "vms: [{name: a, near: enp65s0}]")
    pages = [{"node": 2, "page_kib": 2**20, "count": 4}]
    entry = {"name": "pmd", "cpus": "17-18,81-82", "pages": pages, "isolate": True}
    assert saved(site)["set_aside"] == [entry]
    assert f"pmd-cpu-mask={0b11 << 17 | 0b11 << 81:#x} " in said
    assert f"dpdk-lcore-mask={1 << 16 | 1 << 80:#x} " in said
    assert "dpdk-socket-mem=0,0,4096,0,0,0,0,0 " in said
    assert "isolcpus=managed_irq,domain,17-18,81-82" in (tmp_path / "out/cmdline.txt").read_text()

    for spec in (aside + "vms: [{name: a, near: enp65s0}]", "vms: [{name: b, nodes: 2}]"):
        site.plan(spec)
        assert saved(site)["set_aside"] == [entry] and not saved(site)["policy_changed"]
    assert "short by 2" in site.plan(aside.replace("2", "5") + "vms: [{name: c}]", status=3)


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ("cores: 1, cpus: 3", "both cpus and cores"),
        ("hugepages: {size: 1G, count: 1}", "on no node"),
        ("cores: 1, near: enp65s1", 'did you mean "enp65s0"'),
    ],
)
def test_an_entry_of_set_aside_that_cannot_be_met(vmplace, tmp_path, entry, says):
    spec = f"set_aside: [{{name: pmd, {entry}}}]\nvms: [{{name: a}}]"
    assert says in Site(vmplace, tmp_path).plan(spec, status=2)


PARTITION = (
    "isolcpus=managed_irq,0-1,4-9,12-15 nohz_full=0-1,4-9,12-15 systemd.cpu_affinity=2,3,10,11"
)
PARTITIONED = make_host(
    sockets=1, nodes=1, l3=1, cores=8, cmdline=f"{PARTITION} tuned.non_isolcpus=c0c"
)


def test_a_partition_that_has_room_is_kept():
    plan = plan_on(PARTITIONED, vm("rt", 8, 4, realtime=True))
    assert plan.host_cpus == {2, 10} and plan.isolate.isdisjoint([2, 3, 10, 11])
    assert plan.vms[0].placement.emulator.isdisjoint([2, 3, 10, 11])
    assert set(PARTITIONED.cmdline.split()) <= set(host_config(plan).boot.merged.split())


def test_one_that_has_none_is_added_to():
    boot = host_config(plan_on(PARTITIONED, vm("rt", 14, 4, realtime=True, emulator="host"))).boot
    words = dict(word.split("=") for word in boot.merged.split())
    assert words["nohz_full"] == words["rcu_nocbs"] == "0-1,3-9,11-15"
    assert words["irqaffinity"] == words["systemd.cpu_affinity"] == "2,10"
    assert int(words["tuned.non_isolcpus"], 16) == 1 << 2 | 1 << 10
    assert words["isolcpus"] == "managed_irq,domain,0-1,3-9,11-15"
