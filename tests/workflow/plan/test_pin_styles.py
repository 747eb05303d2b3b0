"""Guests whose vCPUs are pinned to whole cores, float in part, or run on POWER8."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.audit.domains import HOST, pool_xml, xml
from tests.audit.fix.fixing import audited, fixed
from tests.support.hosts import make_host
from vmplace.capacity.fences import wanted_fences
from vmplace.domain.read import parse_domain, read_domain
from vmplace.host.snapshot import dump_snapshot
from vmplace.idset import parse_ids
from vmplace.inventory.planfile import read_plan

CORE_PINS = ("1,33", "1,33", "2,34", "2,34")
MIXED = ("5-7,37-39", "5-7,37-39", 1, 33, 2, 34)
POWER8 = make_host(nodes=1, l3=5, cores=1, threads=1, arch="ppc64le", vendor="IBM", model="POWER8E")


def power(name, *cpus):
    text = xml(name, [cpu for cpu in cpus for _ in range(8)], threads=8, emulator="0")
    return text.replace("x86_64", "ppc64le").replace("q35", "pseries")


def faults(host, *texts):
    return [(f.rule, f.domains) for f in audited(host, texts).report.faults]


@pytest.fixture
def plan(vmplace, tmp_path, monkeypatch):
    """Plan a spec among domain files, and give each placement as its XML reads back."""
    monkeypatch.chdir(tmp_path)
    Path("used").mkdir()

    def run(vms, *texts, host=HOST, options=()):
        Path("host.json").write_text(dump_snapshot(host))
        for text in texts:
            Path("used", text.split("name>")[1][:-2] + ".xml").write_text(text)
        Path("spec.yaml").write_text(f"vms: {vms}")
        used = ("--existing", "used") if any(Path("used").iterdir()) else ()
        among = ("--host", "host.json", *used, *options)
        done = vmplace("plan", "spec.yaml", *among, "--format", "json", "--out-dir", "out")
        run.last = read_plan(done.stdout.encode(), "plan")
        roots = (parse_domain(p.read_bytes(), p.name) for p in Path("out").glob("*.xml"))
        return {d.name: d.placement.on(host) for d in (read_domain(r, "out") for r in roots)}

    return run


def test_pins_to_whole_cores_are_dedicated():
    assert faults(HOST, xml("db1", CORE_PINS)) == []
    both = faults(HOST, xml("db1", CORE_PINS), xml("db2", CORE_PINS))
    assert both == [("vcpu-pin-overlap", ("db1", "db2"))]
    pool = faults(HOST, xml("db1", CORE_PINS), pool_xml("web", "2-7"))
    assert pool == [("shared-on-dedicated", ("web", "db1"))]


@pytest.mark.parametrize(
    ("pins", "threads"),
    [(("1-2",) * 2, 2), (("1,33",) * 2, 1), (("1,33",) * 4, 2), (("1,2", "1,2", "3,4", "3,4"), 2)],
)
def test_small_pools_are_not_taken_for_cores(pins, threads):
    (domain,) = audited(HOST, [xml("a", pins, threads=threads)]).scene.vms
    assert domain.dedicated == set()


def test_no_pool_is_planned_on_cores_that_a_guest_is_pinned_to(plan):
    web = "[{name: web, count: 4, vcpus: 8, memory: 1GiB, cpus: shared}]"
    placed = plan(web, xml("db", CORE_PINS))
    assert 0 in {node for at in placed.values() for node in HOST.nodes_of(at.cpus)}
    assert all(at.cpus.isdisjoint({1, 2, 33, 34}) for at in placed.values())


@pytest.mark.parametrize("options", [(), ("--keep-topology",)])
def test_a_guest_keeps_its_style_on_another_node(plan, options):
    vms = "[{domain: used/db.xml, nodes: 2}, {domain: used/upf.xml, nodes: 3}]"
    placed = plan(vms, xml("db", CORE_PINS), xml("upf", MIXED), options=options)
    db, upf = placed["db"], placed["upf"]
    cores = sorted(HOST.cores_of(db.cpus), key=lambda core: core.cpus)
    assert db.pins == tuple(frozenset(core.cpus) for core in cores for _ in range(2))
    assert (HOST.nodes_of(db.cpus), HOST.nodes_of(upf.cpus)) == ({2}, {3})
    assert (upf.shared_vcpus, len(upf.dedicated_cpus)) == ({0, 1}, 4)
    assert upf.pool_cpus.isdisjoint(upf.dedicated_cpus)


@pytest.mark.parametrize("pins", [CORE_PINS, MIXED, ("5-7", "5-7", "1,33", "1,33")])
def test_a_well_placed_guest_stays_as_it_is(plan, pins):
    placed = plan("[{domain: used/a.xml}]", xml("a", pins))
    assert placed["a"].pins == tuple(parse_ids(str(pin)) for pin in pins)
    assert plan.last.vms[0].kept


@pytest.mark.parametrize("keys", ["shared_vcpus: none", "forget: shared_vcpus"])
def test_a_spec_can_give_every_vcpu_a_core(plan, keys):
    placed = plan(f"[{{domain: used/a.xml, {keys}}}]", xml("a", MIXED))
    assert len(placed["a"].dedicated_cpus) == 6


@pytest.mark.parametrize("pins", [CORE_PINS, MIXED])
def test_a_fix_of_an_overlap_keeps_the_style(pins):
    result = fixed(HOST, [xml("a", pins), xml("b", pins)])
    assert result.after.report.faults == ()
    for name in "ab":
        old, new = result.placements(name)
        assert (new.shared_vcpus, bool(new.core_pins)) == (old.shared_vcpus, bool(old.core_pins))


def test_a_fix_cuts_back_the_pool_of_a_mixed_guest_and_moves_no_dedicated_vcpu():
    result = fixed(HOST, [xml("upf", MIXED), xml("db", (5, 37))])
    old, new = result.placements("upf")
    assert list(result.vms) == ["upf"] and result.after.report.faults == ()
    assert (new.own_pins, new.pool_cpus) == (old.own_pins, {6, 7, 38, 39})


def test_on_isolated_cores_each_vcpu_gets_one_thread():
    host = replace(HOST, isolated=parse_ids("1-2,33-34"))
    result = fixed(host, [xml("a", CORE_PINS)])
    assert [f.rule for f in result.before.report.faults] == ["range-on-isolated-cpus"]
    assert result.placements("a")[1].pins == ({1}, {33}, {2}, {34})


@pytest.mark.parametrize("pins", [CORE_PINS, MIXED])
def test_an_export_states_the_style(plan, vmplace, pins):
    plan("[{domain: used/a.xml}]", xml("a", pins))
    Path("all.yaml").write_text(vmplace("export", "used", "--host", "host.json").stdout)
    Path("used/a.xml").write_text(xml("a", range(8, 8 + len(pins))))
    vmplace("plan", "all.yaml", "--host", "host.json", "--out-dir", "back")
    back = read_domain(parse_domain(Path("back/a.xml").read_bytes(), "a"), "a")
    assert back.placement.pins == tuple(parse_ids(str(pin)) for pin in pins)


def test_on_power8_a_guest_core_takes_one_host_core(plan):
    assert faults(POWER8, power("p", 1, 2)) == []
    placed = plan("[{domain: used/p.xml, nodes: 1}]", power("p", 1, 2), host=POWER8)
    first, second = sorted(placed["p"].cpus)
    assert placed["p"].pins == ({first},) * 8 + ({second},) * 8
    assert [rule for given in plan.last.vms[0].given_up for rule in given.rules] == []


def test_on_power8_two_guest_cores_on_one_host_core_do_overlap():
    assert ("vcpu-pin-overlap", ("p",)) in faults(POWER8, power("p", 1, 1))
    assert ("vcpu-pin-overlap", ("p",)) in faults(replace(POWER8, model="POWER9"), power("p", 1))
    result = fixed(POWER8, [power("p", 1, 2), power("q", 2, 3)])
    assert result.after.report.faults == ()
    assert [len(result.placements(name)[1].cpus) for name in "pq"] == [2, 2]


def test_a_later_vm_takes_cores_from_the_pool_of_a_mixed_vm(plan):
    upf = plan("[{name: upf, vcpus: 6, memory: 4GiB, shared_vcpus: 0-1, nodes: 0}]")["upf"]
    Path("out/upf.xml").rename("used/upf.xml")
    assert list(plan("[{name: far, vcpus: 4, memory: 4GiB, nodes: 1}]")) == ["far"]
    placed = plan("[{name: db, vcpus: 8, memory: 4GiB, nodes: 0}]")
    assert placed["upf"].own_pins == upf.own_pins
    assert placed["upf"].pool_cpus == upf.pool_cpus - placed["db"].cpus != set()


def test_later_plans_keep_out_of_an_own_l3_group(plan):
    trade = plan("[{name: trade, vcpus: 2, memory: 4GiB, own_l3: true, nodes: 0}]")["trade"]
    Path("out/trade.xml").rename("used/trade.xml")
    assert HOST.l3_groups_of(trade.cpus) == {1}
    placed = plan(
        "[{name: db, vcpus: 2, memory: 1GiB, nodes: 0, emulator: core},"
        " {name: web, vcpus: 8, memory: 1GiB, nodes: 0, cpus: shared}]"
    )
    assert {name: HOST.l3_groups_of(at.thread_cpus) for name, at in placed.items()} == {
        "db": {0},
        "web": {0},
    }
    assert plan("[{domain: used/trade.xml}]")["trade"].pins == trade.pins
    assert plan.last.vms[0].placement.own_l3


@pytest.mark.parametrize(
    "intruder", [xml("b", (7, 39)), xml("b", (1, 33), emulator="7"), pool_xml("b", "1-3,6-7")]
)
def test_a_fix_clears_an_own_l3_group(plan, intruder):
    plan("[{name: a, vcpus: 2, memory: 4GiB, own_l3: true, nodes: 0, hugepages: none}]")
    result = fixed(HOST, [Path("out/a.xml").read_text(), intruder])
    assert ("l3-not-own", ("b", "a")) in [(f.rule, f.domains) for f in result.before.report.faults]
    assert list(result.vms) == ["b"] and result.after.report.faults == ()


def test_beside_a_pool_of_one_core_the_dedicated_vcpus_get_one_thread_each(plan):
    host = make_host(sockets=1, nodes=1, l3=1)  # the host, two cores for the VM, one for its pool
    text = xml("a", ("1,5", "1,5", "2,6", "2,6"), emulator="0")
    placed = plan("[{domain: used/a.xml, shared_vcpus: 0}]", text, host=host)
    assert (placed["a"].shared_vcpus, placed["a"].pool_cpus) == ({0}, {3, 7})
    assert faults(host, Path("out/a.xml").read_text()) == []


@pytest.mark.parametrize("pins", [CORE_PINS, MIXED])
def test_a_fence_has_the_cores_that_a_guest_owns_and_not_its_pool(plan, pins):
    plan("[{domain: used/a.xml, max_nodes: 1}]", xml("a", pins))
    state = audited(HOST, [Path("out/a.xml").read_text()], running=True).scene.state
    assert wanted_fences(state)["a"].cpus == {1, 2, 33, 34}
