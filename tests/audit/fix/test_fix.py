import os
import random
from dataclasses import replace
from pathlib import Path

import pytest

from tests.audit.domains import HOST, HUGE, cores, domain, hostdev, pool_xml, with_pools, xml
from tests.audit.fix.fixing import NOVA, fixed
from tests.support.embed import small_domain
from tests.support.hosts import make_host
from tests.support.said import Code
from vmplace.host.model import Core, Device
from vmplace.host.snapshot import dump_snapshot
from vmplace.inventory.planfile import read_plan
from vmplace.model.diff import Aspect, diff
from vmplace.model.policy import HostPolicy
from vmplace.model.request import Reserve, SetAside

FIFO = "<vcpusched vcpus='0-3' scheduler='fifo' priority='1'/>"


@pytest.fixture
def fix(vmplace, tmp_path, monkeypatch):
    """Fix these domains. Gives the plan's VMs by name, and what was said.

    Where the fix claims to leave nothing, a second audit of its XML must agree.
    """
    monkeypatch.chdir(tmp_path)
    Path("host.json").write_text(dump_snapshot(HOST))
    Path("domains").mkdir()

    def run(*texts, status=0, options=()):
        for text in texts:
            Path("domains", text.split("name>")[1][:-2] + ".xml").write_text(text)
        audit = ("audit", "domains", "--host", "host.json", *options)
        result = vmplace(*audit, "--fix", status=status)
        if not result.stdout:
            return {}, result.stderr
        Path("plan.json").write_text(result.stdout)
        plan = read_plan(Path("plan.json").read_bytes(), "plan.json")
        vmplace("plan", "plan.json", "--out-dir", "out")
        for path in Path("out").glob("*.xml"):
            path.replace(Path("domains", path.name))
        vmplace(*audit, status=status)
        return {vm.name: vm for vm in plan.vms}, result.stderr

    return run


def test_a_sound_host_gets_no_plan(fix):
    vms, said = fix(xml())
    assert (vms, "no domain needs to move" in said) == ({}, True)


def test_one_vm_over_three_others_moves_alone(fix):
    small = (xml(f"small{core}", cores(core), gib=1) for core in (1, 2, 3))
    assert fix(xml("large", cores(1, 2, 3), gib=8), *small)[0].keys() == {"large"}


def test_of_two_the_smaller_moves(fix):
    assert fix(xml("a", gib=8), xml("b", gib=2))[0].keys() == {"b"}


def test_an_overfull_node_loses_as_few_vms_as_it_must(fix):
    assert len(fix(*(xml(f"vm{core}", cores(core), gib=9) for core in range(1, 6)))[0]) == 2


def test_a_large_vm_leaves_an_overfull_node_before_many_small_ones(fix):
    small = (xml(f"vm{core}", cores(core), gib=2) for core in range(2, 8))
    assert fix(xml("large", cores(1), gib=26), *small)[0].keys() == {"large"}


def test_a_vm_stays_beside_its_memory_so_that_it_needs_no_restart(fix):
    vms, _ = fix(xml("a", gib=8), xml("b"), xml("remote", cores(9), emulator="8", nodes="3"))
    assert {name: vm.placement.memory_nodes for name, vm in vms.items()} == {
        "b": {0},
        "remote": {3},
    }


def test_an_emulator_gets_a_core_on_a_node_where_the_host_has_none(fix):
    Path("host.json").write_text(dump_snapshot(make_host(nodes=2, l3=1, cores=2, vendor="Intel")))
    vms, _ = fix(xml(pins=(4, 12), emulator="2", nodes="1", backing=HUGE))
    at = vms["a"].placement
    assert (at.cpus, at.emulator, at.memory_nodes) == ({3, 11}, {2}, {1})
    vms, _ = fix(xml(pins=(3, 11), emulator="0", nodes="1", backing=HUGE))
    assert (vms["a"].placement.cpus, vms["a"].placement.emulator) == ({3, 11}, {2, 10})


def test_it_leaves_its_memory_if_that_node_is_full(fix):
    vms, _ = fix(xml("a", cores(*range(1, 8)), gib=8), xml("b"))
    assert vms.keys() == {"b"}
    assert vms["b"].placement.memory_nodes != {0}


def test_one_dedicated_vm_leaves_a_pool_of_many(fix):
    pooled = (pool_xml(f"web{i}", "1-7", gib=1) for i in range(3))
    assert fix(xml("db", gib=8), *pooled)[0].keys() == {"db"}


def test_a_pool_over_the_whole_host_gives_way(fix):
    assert fix(xml(gib=1), pool_xml("wide", "1-63", nodes=None))[0].keys() == {"wide"}


def test_one_vm_leaves_the_core_of_many_emulators(fix):
    others = (xml(f"vm{core}", cores(core), gib=1) for core in (1, 2, 3))
    assert fix(xml("first", cores(0), emulator="7"), *others)[0].keys() == {"first"}


def test_a_vm_keeps_its_way_of_holding_cpus(fix):
    sparse = xml("sparse", (9, 10), threads=1)
    vms, _ = fix(xml(), pool_xml("loose", None), sparse)
    assert {name: vm.policy for name, vm in vms.items()} == {
        "loose": "shared",
        "sparse": "one-per-core",
    }


@pytest.mark.parametrize("mode", ["interleave", "preferred"])
def test_memory_that_may_spill_stays_so(fix, mode):
    vms, _ = fix(xml(mode=mode, emulator="1"))
    assert [cell.mode for cell in vms["a"].placement.cells] == [mode]


def test_a_missing_setting_moves_nothing(fix):
    vms, _ = fix(xml(pins=cores(2, 3, 4), devices="<interface type='vhostuser'/>"))
    assert vms["a"].kept
    assert vms["a"].placement.cpus == set(cores(2, 3, 4))


def test_others_make_room_only_when_they_must(fix):
    def on(node, name, gib):
        first = 8 * node
        return xml(name, cores(first + 1), emulator=str(first), nodes=str(node), gib=gib)

    wide = xml("late", cores(*range(17, 31)), nodes="5", gib=8)
    pools = (pool_xml("pool", "1-15", nodes="0-1"), on(2, "two", 2), on(3, "three", 2))
    vms, _ = fix(wide, *pools)
    assert "late" in vms
    assert 1 < len(vms) < 4


def test_what_cannot_move_is_named_and_the_rest_is_fixed(fix):
    vms, said = fix(
        xml("managed", cores(1), nodes="1", extra=NOVA),
        xml("vast", cores(2), gib=500, nodes="3"),
        xml("plain", cores(3), nodes="2"),
        status=1,
    )
    assert vms.keys() == {"plain"}
    assert 'OpenStack Nova manages "managed"' in said
    assert '"vast" stays where it is' in said


def test_a_placement_that_apply_would_refuse_is_not_kept_in_a_plan(fix):
    vast = xml(gib=500, nodes="7", devices="<interface type='vhostuser'/>")
    assert fix(vast, status=1)[0] == {}


def test_findings_that_no_plan_clears_are_listed(fix):
    vms, said = fix(xml(backing=HUGE, balloon="virtio", nodes="2"), status=1)
    assert vms.keys() == {"a"}
    assert "this leaves 1 finding:\n\nwarning balloon-with-hugepages" in said


def test_a_waived_finding_moves_nothing(fix):
    Path("w.yaml").write_text("waivers: [{rule: memory-remote, reason: on purpose}]")
    assert fix(xml(nodes="2"), options=("--waivers", "w.yaml"))[0] == {}


def test_a_domain_keeps_what_is_not_placement(fix):
    fix(xml(nodes="2", devices="<graphics type='vnc' passwd='hunter2'/>"))
    assert "hunter2" not in Path("plan.json").read_text()
    assert "hunter2" in Path("domains/a.xml").read_text()


@pytest.mark.parametrize("seed", range(12))
def test_a_tangled_host_ends_clean(fix, seed):
    rng = random.Random(seed)
    texts = [
        pool_xml(f"vm{i}", rng.choice([None, "1-15", "20-31"]), gib=2)
        if rng.random() < 0.2
        else xml(
            f"vm{i}",
            rng.choice([cores(*rng.sample(range(32), 2)), rng.sample(range(66), 2)]),
            emulator=rng.choice([None, "0", "5"]),
            nodes=rng.choice([None, "0", "1-2", "5"]),
            gib=rng.choice([1, 4, 12]),
        )
        for i in range(rng.randint(2, 8))
    ]
    assert fix(*texts)[0]


def changed(result, name):
    """The parts of a domain's placement that a fix changed."""
    return set(diff(*result.placements(name)).changes)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (xml(emulator="1"), {Aspect.EMULATOR_PIN}),
        (xml(emulator=None), {Aspect.EMULATOR_PIN}),
        (xml(emulator="0,99"), {Aspect.EMULATOR_PIN}),
        (xml(emulator="1", cputune=FIFO), {Aspect.EMULATOR_PIN}),
        (xml(emulator="8", backing=HUGE), {Aspect.EMULATOR_PIN}),
        (xml(extra="<iothreads>1</iothreads>"), {Aspect.IOTHREAD_PINS}),
        (xml(nodes=None), {Aspect.MEMORY_BINDING}),
        (xml(nodes="9"), {Aspect.MEMORY_BINDING}),
        (xml(nodes="2"), {Aspect.VCPU_PINS}),
        (xml(pins=(1, 2, 33, 34)), {Aspect.VCPU_PINS}),
        (xml(pins=(1, 1, 2, 34)), {Aspect.VCPU_PINS}),
        (xml(pins=(1, 33, 98, 99)), {Aspect.VCPU_PINS}),
        (xml(pins=cores(1, 17)), {Aspect.VCPU_PINS}),
        (xml(threads=1), {Aspect.TOPOLOGY}),
    ],
)
def test_only_what_the_finding_needs_changes(text, parts):
    result = fixed(HOST, [text, xml("good", cores(7), gib=1)])
    left = {finding.rule for finding in result.after.report.faults}
    assert (result.vms.keys(), left - {"rt-not-isolated"}) == ({"a"}, set())  # that needs a boot
    assert changed(result, "a") == parts
    assert any(f.rule in " ".join(result.vms["a"].reasons) for f in result.before.report.faults)


@pytest.mark.parametrize(
    ("cpus", "words"), [(None, "it gets a CPU pool"), ("1-7,33-39", "its CPU pool changes")]
)
def test_the_reason_for_a_pool_names_no_cpus_that_a_later_step_could_change(cpus, words):
    texts = [pool_xml("a", cpus, gib=1), xml("b", cores(5), gib=1)]
    reasons = [text for vm in fixed(HOST, texts).vms.values() for text in vm.reasons]
    assert reasons[0].startswith(f"{words}, as the audit finds shared-on-dedicated")


def test_only_the_vcpus_on_a_contested_core_move_and_stay_in_their_l3_group():
    result = fixed(HOST, [xml("a", cores(4, 5), gib=1), xml("b", cores(5), gib=8)])
    assert result.vms.keys() == {"a"}
    assert result.vms["a"].placement.pins == tuple({cpu} for cpu in cores(4, 6))


def test_an_emulator_leaves_the_cores_of_another_vm_and_keeps_the_rest_of_its_pin():
    result = fixed(HOST, [xml(emulator="3-5", gib=8), xml("b", cores(3), gib=1)])
    assert (result.vms.keys(), result.vms["a"].placement.emulator) == ({"a"}, {4, 5})


def test_a_pool_is_cut_back_and_keeps_its_memory_and_topology():
    result = fixed(HOST, [xml(), pool_xml("pool", "2-7,34-39", gib=8)])
    assert (result.vms.keys(), result.after.report.faults) == ({"pool"}, ())
    assert result.vms["pool"].placement.cpus == set(cores(3, 4, 5, 6, 7))
    assert changed(result, "pool") == {Aspect.VCPU_PINS, Aspect.EMULATOR_PIN}


def test_memory_follows_the_vcpus_if_its_own_node_has_no_cores():
    result = fixed(
        HOST,
        [xml("full", cores(*range(9, 16)), emulator="8", nodes="1"), xml(nodes="1")],
        running=True,
    )
    assert (result.vms.keys(), changed(result, "a")) == ({"a"}, {Aspect.MEMORY_BINDING})
    assert Code("memory-waits", "a") in result.fix.plan.notices


def test_cpus_are_repinned_where_no_node_has_room_for_the_memory():
    hogs = (
        xml(f"hog{n}", cores(8 * n + 1), emulator=str(8 * n), nodes=str(n), gib=26)
        for n in (1, 2, 3)
    )
    result = fixed(HOST, [xml("a", gib=20), xml("b", gib=20), *hogs])
    assert [finding.rule for finding in result.fix.left] == ["node-memory-overcommit"]
    (name,) = result.vms
    assert changed(result, name) == {Aspect.VCPU_PINS}
    assert "GiB" in result.fix.obstacles[0]


def test_a_vm_does_not_leave_its_device_for_its_memory():
    host = replace(HOST, devices=(Device("0000:41:00.0", 0, "0200"),))
    texts = [xml(nodes="2", devices=hostdev(0x41)), xml("b", cores(3), nodes="1")]
    result = fixed(host, texts)
    assert (changed(result, "a"), changed(result, "b")) == (
        {Aspect.MEMORY_BINDING},
        {Aspect.VCPU_PINS},
    )


def test_vcpus_and_emulator_leave_what_is_set_aside_together():
    policy = HostPolicy(set_aside=(SetAside("dpdk", frozenset({2, 3})),))
    result = fixed(HOST, [xml(emulator="35")], policy)
    assert result.after.report.faults == ()
    assert changed(result, "a") == {Aspect.VCPU_PINS, Aspect.EMULATOR_PIN}
    assert len({core.l3 for core in HOST.cores_of(result.vms["a"].placement.cpus)}) == 1


@pytest.mark.parametrize("pins", [(1,), (0,)])
def test_an_emulator_with_no_free_cpu_joins_its_vcpus_to_leave_what_is_set_aside(pins):
    host = make_host(sockets=1, nodes=1, l3=1, cores=2, threads=1, vendor="Intel")
    policy = HostPolicy(Reserve(cores_per_node=0), (SetAside("dpdk", frozenset({1})),))
    result = fixed(host, [xml(pins=pins, threads=1, emulator="1", gib=1)], policy)
    placement = result.vms["a"].placement
    assert (placement.pins, placement.emulator) == (({0},), {0})
    assert fixed(host, result.texts, policy).vms == {}


def test_no_more_vms_give_up_their_idle_siblings_than_free_the_missing_cores():
    host = make_host(sockets=1, nodes=1, l3=1, cores=12, vendor="Intel")
    pins = {"a": range(1, 5), "b": range(5, 9), "c": range(9, 11), "d": range(10, 12)}
    result = fixed(host, [xml(name, own, threads=1, emulator="0") for name, own in pins.items()])
    assert result.after.report.faults == ()
    assert [vm.policy for vm in result.vms.values()] == ["dedicated"]


def test_a_vm_on_huge_pages_goes_only_where_there_are_pages():
    host = with_pools([8, 0, 0, 4])
    result = fixed(host, [xml("a", cores(*range(1, 8)), backing=HUGE), xml("b", backing=HUGE)])
    assert result.after.report.faults == ()
    assert [vm.placement.memory_nodes for vm in result.vms.values()] == [{3}]


def test_memory_that_its_node_cannot_hold_is_preferred_and_not_bound():
    result = fixed(
        make_host(nodes=1, vendor="Intel"), [xml(pins=(1, 17), emulator="0", nodes=None, gib=60)]
    )
    assert result.after.report.faults == ()
    assert [cell.mode for cell in result.vms["a"].placement.cells] == ["preferred"]


def test_a_fix_keeps_off_what_is_set_aside_and_keeps_the_recorded_constraints(vmplace, tmp_path):
    (tmp_path / "dpdk.yaml").write_text("""
set_aside: [{name: dpdk, cpus: "1-3,65-67"}]
apart: [{vms: [a, b], by: socket}]
vms:
 - {name: a, vcpus: 4, memory: 4GiB, hugepages: none, nodes: 0}
 - {name: b, vcpus: 4, memory: 4GiB, hugepages: none}
""")
    out, host = tmp_path / "o", ("--host", "epyc-7601")
    vmplace("plan", tmp_path / "dpdk.yaml", *host, "--out-dir", out)
    intruders = (("c", (4, 68, 5, 69, 6, 70)), ("d", (2, 66)), ("e", (7, 71)))
    for name, pins in intruders:
        text = xml(name, pins, emulator="0,64", gib=6, cpu_mode="host-model")
        (out / f"{name}.xml").write_text(text)
    vmplace("audit", out, *host, "--fix", "-o", tmp_path / "fix.json")
    vmplace("plan", tmp_path / "fix.json", "--out-dir", tmp_path / "fixed")
    for path in (tmp_path / "fixed").glob("*.xml"):
        path.replace(out / path.name)
    vmplace("audit", out, *host)
    at = {name: domain((out / f"{name}.xml").read_text()).placement for name in "abcde"}
    assert all(p.cpus.union(p.emulator).isdisjoint({1, 2, 3, 65, 66, 67}) for p in at.values())
    assert at["a"].memory_nodes == {0}
    assert at["b"].memory_nodes <= {4, 5, 6, 7}


def test_a_host_that_is_short_of_memory_gets_no_new_error_and_loses_its_overlaps():
    """Binding the unpinned VMs' memory as well would starve the host."""
    numbered_in_turn = tuple(Core((c, c + 56), c % 2, c % 2, c % 2) for c in range(56))
    nic = Device("0000:98:00.0", 1, "0200")
    host = make_host(nodes=1, l3=1, gib=125, vendor="Intel")
    host = replace(host, cores=numbered_in_turn, devices=(nic,))
    flat = {"topology": "", "emulator": None}
    result = fixed(
        host,
        [
            *(pool_xml(f"app{i}", None, 4, gib=8) for i in range(6)),
            pool_xml("batch", None, 64, gib=40),
            pool_xml("win", None, 8, gib=16),
            xml("erp", range(16), gib=96, **flat),
            xml("pg", range(8, 16), gib=48, emulator=None),
            xml("fw", (20, 22, 24, 26), gib=8, devices=hostdev(0x98), **flat),
            xml("lb", (28, 30, 32, 34), gib=8, **flat),
        ],
    )
    assert result.before.report.faults[0].rule == "node-memory-overcommit"
    # No socket has a CPU for each of the 64 vCPUs of "batch".
    assert [(f.rule, *f.domains) for f in result.fix.left] == [("socket-straddle", "batch")]
    assert result.vms["erp"].placement.memory_nodes == {0}


def test_seventy_domains_in_one_file_with_more_vcpus_than_cores_end_clean(vmplace, tmp_path):
    rng = random.Random(70)
    texts = []
    for i in range(70):
        vcpus = (2, 4, 8)[i % 3]
        first = rng.randrange(384 - vcpus)
        pins, nodes = range(first, first + vcpus), str(rng.randrange(8))
        texts.append(xml(f"d{i}", pins, topology="", emulator=None, nodes=nodes))
    (tmp_path / "all.xml").write_text("".join(texts))
    host = ("--host", "epyc-9655")
    vmplace("audit", tmp_path / "all.xml", *host, "--fix", "-o", tmp_path / "fix.json")
    vmplace("plan", tmp_path / "fix.json", "--out-dir", tmp_path / "out")
    assert len(list(tmp_path.glob("out/*.xml"))) == 70
    vmplace("audit", tmp_path / "out", *host)


@pytest.mark.libvirt
def test_apply_takes_the_plan(vmplace, embed, tmp_path, monkeypatch):
    monkeypatch.setattr("vmplace.workflow.auditing._SAMPLE_SECONDS", 0)
    embed.raw.defineXML(small_domain("db").replace("<vcpu>", "<vcpu cpuset='0-999'>"))
    plan = tmp_path / "plan.json"
    assert "cpu-unavailable" in vmplace("audit", "-c", embed.uri, status=1).stdout
    assert "db  shared" in vmplace("audit", "-c", embed.uri, "--fix", "-o", plan).stdout
    vmplace("apply", plan, "-c", embed.uri, "--yes")
    assert "cpu-unavailable" not in vmplace("audit", "-c", embed.uri).stdout


@pytest.mark.libvirt
def test_a_running_guests_emulator_is_repinned_live(vmplace, embed, tmp_path, monkeypatch):
    monkeypatch.setattr("vmplace.workflow.auditing._SAMPLE_SECONDS", 0)
    cpu = max(os.sched_getaffinity(0))
    pins = f"<cputune><vcpupin vcpu='0' cpuset='{cpu}'/><emulatorpin cpuset='{cpu}'/></cputune>"
    guest = embed.raw.defineXML(small_domain("db", pins))
    guest.create()
    plan, waivers, started = tmp_path / "plan.json", tmp_path / "waivers.yaml", guest.ID()
    waivers.write_text("""waivers:
  - {rule: irq-on-dedicated, reason: this machine's own interrupts}
  - {rule: runtime-drift, reason: without cgroups libvirt repins only QEMU's main thread}
""")
    fix = ("audit", "-c", embed.uri, "--waivers", waivers, "--fix")
    assert "the plan completes or repins db" in vmplace(*fix, "-o", plan).stderr
    vmplace("apply", plan, "-c", embed.uri, "--live", "--yes")
    live = domain(guest.XMLDesc()).placement
    assert (live.cpus, cpu in live.emulator, guest.ID()) == ({cpu}, False, started)
    assert "no domain needs to move" in vmplace(*fix).stderr
