import json
import re
from dataclasses import replace

import pytest
from lxml import html

from tests.support.embed import small_domain
from tests.support.hosts import make_host
from tests.support.said import Code
from vmplace.model.placement import Cell, Placement
from vmplace.report.statchart import MAX_POINTS, History, stat_chart
from vmplace.runtime.counters import Rates, available_kib, rates, read_counters
from vmplace.runtime.locality import Stat, guest_stat
from vmplace.runtime.process import Process, Region, Thread
from vmplace.runtime.sampling import Activity, activity

HOST = make_host(sockets=2, nodes=1, l3=1, cores=2, threads=1)  # CPUs 0-1 and 2-3
FLAT = Placement("db", (frozenset(),) * 2, (Cell(frozenset({0, 1}), 800),))


def stat_of(ran_on, *regions, placement=FLAT):
    """`regions` holds (cell, KiB by node). QEMU has 100 KiB of its own on node 0."""
    own = Region(0, 100, {0: 100}, 4, False, "default", frozenset(), None)
    ram = [replace(own, node_kib=kib, guest_ram=True, cell=cell) for cell, kib in regions]
    return guest_stat(HOST, placement, Activity(1, 0, ran_on, Process(1, (), (own, *ram))))


def test_time_is_added_up_by_the_cpu_that_each_look_saw():
    def look(seconds, cpu, used, waited):
        vcpu = Thread(2, "", "vcpu", 0, frozenset(), cpu, used, waited)
        return seconds, (replace(vcpu, tid=1, role="emulator", index=None), vcpu)

    seen = activity([look(10, 0, 50, 9), look(12, 1, 52, 9), look(14, 3, 53, 10)], None)
    assert (seen.load, seen.waiting, seen.ran_on) == (1.5, 0.25, {0: {1: 0.5, 3: 0.25}})


def test_memory_is_local_for_the_time_that_vcpus_ran_on_its_node():
    stat = stat_of({0: {2: 0.75}, 1: {0: 0.25}}, (0, {1: 800}))
    assert (stat.ran_on, stat.local) == ({0: 0.25, 1: 0.75}, 0.75)
    assert stat.memory_kib == {0: 100, 1: 800}
    assert stat_of({0: {2: 0.0}, 1: {3: 0.0}}, (0, {1: 800})).local == 1  # idle
    assert stat_of({0: {2: 1.0}}, (0, {})).local is None


def test_each_cell_is_judged_by_its_own_vcpus():
    cells = replace(FLAT, cells=(Cell(frozenset({0}), 400), Cell(frozenset({1}), 400)))
    ran_on = {0: {0: 1}, 1: {2: 1}}
    assert stat_of(ran_on, (0, {0: 400}), (1, {1: 400}), placement=cells).local == 1
    assert stat_of(ran_on, (0, {1: 400}), (1, {0: 400}), placement=cells).local == 0
    assert stat_of(ran_on, (0, {0: 400, 1: 400})).local == 0.5


def test_counters_become_rates(tmp_path):
    node = tmp_path / "sys/devices/system/node/node16"
    node.mkdir(parents=True)
    (node / "meminfo").write_text("Node 16 MemFree:   7 kB\nNode 16 Inactive(file): 20 kB\n")
    (node / "numastat").write_text("numa_hit 100\nnuma_miss 1\n")
    before = read_counters(tmp_path)
    (node / "numastat").write_text("numa_hit 400\nnuma_miss 1\n")
    after = replace(read_counters(tmp_path), seconds=before.seconds + 2)
    assert rates(before, after) == Rates({16: {"numa_hit": 150, "numa_miss": 0}}, {})
    assert available_kib(tmp_path) == {16: 27}


def at(seconds, *guests):
    return Stat("2030-01-01T00:00:00Z", seconds, (0, 1), guests, Rates({}, {}))


def test_the_chart_stacks_nodes_over_time_and_keeps_names_as_text():
    guest = replace(stat_of({0: {0: 1}}), name="<b>&")
    memory = ({0: 800}, {0: 200, 1: 600}, {1: 800})
    stats = [at(t, replace(guest, memory_kib=m)) for t, m in zip((1, 2, 5), memory, strict=True)]
    page = html.fromstring(stat_chart(stats))
    assert page.xpath("//h2/text()") == ["<b>&"]
    (points,) = page.xpath("//polygon[@class='node0']/@points")
    assert points.split()[:3] == ["0.0,0.0", "250.0,150.0", "1000.0,200.0"]


def test_a_long_history_is_thinned_but_keeps_both_ends():
    history = History()
    for second in range(5 * MAX_POINTS):
        kept = history.add(at(second))
        assert (kept[0].elapsed, kept[-1].elapsed) == (0, second)
    assert MAX_POINTS / 2 <= len(kept) <= MAX_POINTS + 1


@pytest.mark.libvirt
def test_a_real_guest(embed, vmplace, tmp_path):
    backing = "<memoryBacking><allocation mode='immediate'/></memoryBacking>"
    embed.raw.defineXML(small_domain("db", backing)).create()
    embed.raw.defineXML(small_domain("off"))
    options = ("--connect", embed.uri, "--interval", 0.2, "--count")
    result = vmplace("stat", "db", "off", *options, 1, "--format", "json")
    (guest,) = json.loads(result.stdout)["guests"]
    assert sum(guest["memory_kib"].values()) > 32 * 1024
    assert guest["cpus"]
    assert '"off" is not running' in result.stderr
    result = vmplace("stat", *options, 2, "--chart", tmp_path / "chart.html")
    assert len(re.findall("^db ", result.stdout, re.MULTILINE)) == 2
    assert "<polygon" in (tmp_path / "chart.html").read_text()
    assert 'did you mean "db"' in vmplace("stat", "dbb", *options, 1, status=2).stderr


@pytest.mark.libvirt
@pytest.mark.parametrize("command", ["stat", "rebalance"])
def test_guests_of_another_machine_cannot_be_watched(vmplace, command):
    result = vmplace(command, "--connect", "test:///default", status=2)
    assert Code("wrong-host") in result.stderr
