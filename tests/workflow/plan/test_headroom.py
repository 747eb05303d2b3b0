"""Planning VMs with `max_vcpus` and `max_memory`, on a host on paper. A file stands for a guest."""

import json
import random

import pytest

from tests.support.papersite import EPYC, SMALL, Site
from tests.support.said import Code, raising
from vmplace import load_spec
from vmplace.domain.read import parse_domain, read_domain
from vmplace.domain.write import place_domain
from vmplace.hypervisor.inventory import Guest
from vmplace.inventory.domains import from_guest
from vmplace.inventory.state import inventory_of
from vmplace.model.diff import Aspect, When, diff, domain_diff
from vmplace.model.state import HostState
from vmplace.units import GIB
from vmplace.workflow.apply.handover import Handover
from vmplace.workflow.apply.targets import Target
from vmplace.workflow.migrate.arrival import placed_as, plan_alone, request_for
from vmplace.workflow.plan.neighbours import may_make_way, try_among

ROOM = "max_vcpus: 12, max_memory: 24GiB"
MANAGED = "<metadata><o:vm xmlns:o='http://ovirt.org/vm/1.0'/></metadata>"


@pytest.fixture
def site(vmplace, tmp_path):
    return Site(vmplace, tmp_path)


def db(vcpus=4, gib=4, room=ROOM, more=""):
    return f"vms: [{{name: db, vcpus: {vcpus}, memory: {gib}GiB, {room}}}{more}]"


def at(site, name="db"):
    return site.domain(name).placement


def faults(site):
    findings = (f for f in site.audit() if f["severity"] != "info")
    return {finding["rule"] for finding in findings}


def test_headroom_is_in_the_xml_and_reserves_nothing(site):
    site.plan(db(room=f"{ROOM}, nodes: 1", more=", {name: b, vcpus: 10, memory: 22GiB, nodes: 1}"))
    found = at(site)
    assert (len(found.pins), found.plugged, len(found.cpus)) == (12, [0, 1, 2, 3], 4)
    assert (found.memory_kib, found.most_kib) == (4 * GIB, 24 * GIB)
    assert found.topology.threads == 2 and site.nodes("b") == site.nodes("db") == {1}
    before = site.texts()
    site.plan(db(room=f"{ROOM}, nodes: 1"))
    assert site.texts() == before


@pytest.mark.parametrize("entry", ["name: db", "domain: @db"])
def test_growing_keeps_every_pin_and_can_be_made_live(site, entry):
    site.plan(db())
    old = at(site)
    room = f", {ROOM}" * ("name" in entry)  # a domain remembers its headroom
    site.plan(f"vms: [{{{entry}, vcpus: 6, memory: 10GiB{room}}}]")
    new = at(site)
    assert new.pins[:4] == old.pins[:4] and len(new.cpus) == 6 and new.memory_kib == 10 * GIB
    assert len(EPYC.l3_groups_of(new.cpus)) == 1
    changes = diff(old, new).changes
    assert set(changes.values()) == {When.LIVE} and Aspect.MEMORY_SIZE in changes


def test_each_cell_grows_on_its_own_node(site):
    room = "max_vcpus: 28, max_memory: 48GiB"
    site.plan(db(16, 16, room))
    old = at(site)
    assert [len(cell.devices) for cell in old.cells] == [1, 1]
    site.plan(db(24, 32, room))
    new = at(site)
    assert set(diff(old, new).changes.values()) == {When.LIVE}
    for cell in new.cells:
        cpus = [cpu for vcpu in cell.vcpus for cpu in new.pins[vcpu]]
        assert (len(cpus), EPYC.nodes_of(cpus), cell.memory_kib) == (12, cell.nodes, 16 * GIB)


def test_a_full_node_is_refused_and_move_others_makes_room(site):
    site.plan(db())
    old = at(site)
    [node] = site.nodes("db")
    site.intrude("other", sorted(EPYC.node_cpus(node) - old.thread_cpus, key=lambda c: c % 64))
    said = site.plan(db(8), status=3)
    assert "--move-others" in said and at(site) == old
    site.plan(db(8), "--move-others")
    assert at(site).pins[:4] == old.pins[:4] and site.nodes("db") == {node}
    assert node not in site.nodes("other")


@pytest.mark.parametrize("cpus", ["dedicated", "shared"])
def test_memory_that_its_node_lacks_is_refused(site, cpus):
    room = f"{ROOM}, cpus: {cpus}, nodes: 1"
    web = ", {name: web, cpus: shared, memory: 16GiB, nodes: 1}"
    site.plan(db(room=room, more=web))
    assert 'give "db" 4 vCPUs and 12GiB' in site.plan(db(4, 20, room, web), status=3)
    site.plan(db(4, 8, room, web))
    assert at(site).memory_kib == 8 * GIB


def test_a_shared_vm_gives_cores_of_its_pool_to_a_guest_that_grows(site):
    site.plan(db(room=f"{ROOM}, nodes: 1", more=", {name: web, cpus: shared, nodes: 1}"))
    old = at(site)
    site.plan(db(8, room=f"{ROOM}, nodes: 1"))
    assert at(site).pins[:4] == old.pins[:4]
    assert site.cpus("web").isdisjoint(site.cpus("db")) and site.nodes("web") == {1}


def test_shrinking_below_the_memory_that_it_booted_with_waits_for_a_restart(site):
    site.plan(db(4, 8))
    old = at(site)
    site.plan(db(4, 4))
    assert (at(site).cells[0].own_kib, at(site).most_kib) == (4 * GIB, 24 * GIB)
    assert diff(old, at(site)).changes[Aspect.MEMORY_SIZE] is When.NEXT_START


def test_headroom_is_added_to_a_vm_and_taken_away_again(site):
    site.plan(db(room=""))
    plain = site.texts()
    site.plan(f"vms: [{{domain: @db, {ROOM}}}]")
    assert (at(site).vcpu_count, len(at(site).pins), at(site).most_kib) == (4, 12, 24 * GIB)
    site.anew("db", "--forget", "max_vcpus,max_memory")
    assert not at(site).has_headroom and "virtio-mem" not in site.texts()["db"]
    assert at(site) == read_domain(parse_domain(plain["db"].encode(), "db"), "db").placement


def test_a_real_time_guest_has_the_scheduler_ready_for_its_spare_vcpus(site):
    site.plan(db(room="max_vcpus: 8, realtime: true"))
    assert at(site).realtime_vcpus == set(range(1, 8))
    old = at(site)
    site.plan(db(6, room="max_vcpus: 8, realtime: true"))
    assert set(diff(old, at(site)).changes.values()) == {When.LIVE}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("vcpus: 4, max_vcpus: 2", "max_vcpus"),
        ("memory: 4GiB, max_memory: 2GiB", "max_memory"),
        ("vcpus: max, max_vcpus: 8", "add vcpus"),
        ("memory: max, max_memory: 8GiB", "add memory"),
        ("max_memory: 8GiB, realtime: true", "locked"),
        ("max_vcpus: 8, cpus: auto", "numad"),
        ("max_vcpus: 8, shared_vcpus: 0", "shared_vcpus"),
        ("max_memory: 8GiB, far_memory: 8GiB", "far_memory"),
        ("max_memory: 8193MiB", "8194M"),
        ("max_memory: 8704MiB, hugepages: 1G", "whole number"),
    ],
)
def test_bad_values_get_a_cause_and_a_hint(site, entry, words):
    said = site.plan(f"vms: [{{name: db, {entry}}}]", status=2)
    assert Code("invalid-spec") in said and words in said and "hint" in said


def test_a_running_guest_grows_only_by_whole_cores_and_blocks(site):
    site.plan(db())
    hints = {"vcpus: 5": "vcpus: 6", "memory: 4097MiB": "memory: 4098M", "vcpus: 14": "max_vcpus"}
    for size, hint in hints.items():
        assert hint in site.plan(f"vms: [{{domain: @db, {size}}}]", status=2)


@pytest.mark.parametrize("options", [("--hypervisor", "xen"), ("--host", "altra-q80")])
def test_other_hypervisors_and_architectures_are_refused(site, vmplace, options):
    spec = site.write("spec.yaml", db())
    said = vmplace("plan", spec, "--host", "epyc-7601", *options, status=2).stderr
    assert Code("unsupported", "db") in said


@pytest.mark.parametrize("cpus", ["dedicated", "shared"])
def test_an_exported_spec_states_the_headroom_and_changes_nothing(site, vmplace, cpus):
    site.plan(db(room=f"{ROOM}, cpus: {cpus}"))
    site.plan(db(6, 8, f"{ROOM}, cpus: {cpus}"))
    text = vmplace("export", site.domains, "--host", site.host).stdout
    assert all(f" {key}\n" in text for key in ("vcpus: 6", "max_vcpus: 12", "max_memory: 24GiB"))
    before = site.texts()
    for spec in (text, text.partition("    placement:")[0]):
        site.plan(None, site.write("exported.yaml", spec), alone=True)
        assert at(site) == read_domain(parse_domain(before["db"].encode(), "db"), "db").placement
    site.plan(db(8, 12, f"{ROOM}, cpus: {cpus}"))
    site.plan(None, site.write("exported.yaml", text), alone=True)
    assert (at(site).vcpu_count, at(site).memory_kib) == (6, 8 * GIB)


def test_headroom_that_its_nodes_can_never_give_gets_a_notice(site):
    assert Code("headroom-out-of-reach") not in site.plan(db())
    assert Code("headroom-out-of-reach", "db", "14") in site.plan(db(room="max_vcpus: 16"))


@pytest.mark.parametrize("cpus", ["dedicated", "shared"])
def test_a_fix_moves_only_the_vcpus_that_are_plugged_in(site, cpus):
    site.plan(db(room=f"{ROOM}, cpus: {cpus}"))
    old = at(site)
    site.intrude("other", sorted(EPYC.cores_of(old.pins[0]).pop().cpus))
    site.file("other").write_text(site.texts()["other"].replace("</name>", f"</name>{MANAGED}"))
    broken = faults(site)
    site.fix()
    new = at(site)
    assert faults(site) < broken and new.cpus.isdisjoint(site.cpus("other"))
    assert (new.disabled, new.cells[0].devices) == (old.disabled, old.cells[0].devices)
    assert cpus == "shared" or len(new.cpus) == 4


def test_a_fleet_counts_only_what_its_guests_have(site, vmplace):
    """Eight such guests fill a host, whose loss an empty one can absorb."""
    room = "max_vcpus: 64, max_memory: 200GiB, count: 8"
    site.plan(db(14, 16, room))
    hosts = "hosts: [{name: a, host: epyc-7601, existing: domains}, {name: b, host: epyc-7601}]"
    fleet = site.write("fleet.yaml", hosts)
    size = "--vcpus", 14, "--memory", "16GiB", "--format", "json"
    counted = json.loads(vmplace("capacity", "--fleet", fleet, *size).stdout)
    assert counted["total"] == 8 and counted["absorbs_any_loss"]
    drained = vmplace("drain", "a", "--fleet", fleet, "--dry-run", "--format", "json")
    assert len(json.loads(drained.stdout)["moves"]) == 8
    spec = site.write("spec.yaml", SMALL + db(14, 20, room))
    vmplace("plan", spec, "--fleet", fleet, "--out-dir", site.folder / "fleet")
    assert len(list((site.folder / "fleet/a").glob("db*.xml"))) == 8


def test_capacity_counts_what_a_vm_starts_with(site, vmplace):
    def total(room):
        spec = site.write("one.yaml", db(room=room))
        said = vmplace("capacity", spec, "--host", site.host, "--format", "json")
        return json.loads(said.stdout)["total"]

    assert total(ROOM) == total("") > 1


def test_a_grown_guest_arrives_elsewhere_at_its_new_size(site):
    room = "max_vcpus: 28, max_memory: 48GiB"
    site.plan(db(16, 16, room))
    site.plan(db(20, 24, room))
    request = request_for(parse_domain(site.file("db").read_bytes(), "db"), EPYC)
    [vm] = plan_alone(HostState(EPYC), placed_as(request, None)).vms
    old, new = at(site), vm.placement
    assert (new.disabled, new.topology, len(new.cpus)) == (old.disabled, old.topology, 20)
    assert [(c.vcpus, c.devices) for c in new.cells] == [(c.vcpus, c.devices) for c in old.cells]


@pytest.mark.parametrize("seed", range(12))
def test_any_size_is_planned_once_and_passes_the_audit_as_it_would_without_headroom(site, seed):
    draw = random.Random(seed)
    cpus = draw.choice(["dedicated", "dedicated", "one-per-core", "shared"])
    vcpus, gib = draw.choice([1, 2, 3, 4, 6, 8, 18]), draw.choice([2, 4, 6])
    keys = f"cpus: {cpus}, hugepages: {draw.choice(['none', '2M', '1G'])}"
    site.plan(db(vcpus, gib, keys))
    usual = faults(site)
    site.file("db").unlink()
    room = f"{keys}, max_vcpus: {vcpus + draw.choice([2, 4, 6])}, max_memory: 20GiB"
    site.plan(db(vcpus, gib, room))
    assert faults(site) <= usual
    for size in ((vcpus + 2, gib + 3), (vcpus, gib + 1)):
        old = at(site)
        if cpus == "one-per-core" and vcpus == 6:  # a node has seven free cores
            site.plan(db(*size, room), status=3)
            return
        site.plan(db(*size, room))
        assert (at(site).vcpu_count, at(site).memory_kib) == (size[0], size[1] * GIB)
        assert set(diff(old, at(site)).changes.values()) == {When.LIVE}
        before = site.texts()
        site.plan(db(*size, room))
        assert site.texts() == before and faults(site) <= usual | {"llc-straddle"}


def running(site):
    """The site's domains as guests that run as they are defined."""
    guests = (
        Guest(name, name, text.encode(), text.encode(), True, False, True, False, None)
        for name, text in site.texts().items()
    )
    return {guest.name: from_guest(guest) for guest in guests}


def plan_beside(found, site, spec, move_others=False):
    inventory = inventory_of(EPYC, found.values())
    wanted = load_spec(site.write("spec.yaml", SMALL + spec))
    return try_among(inventory, wanted, may_make_way(inventory, move_others))


def test_memory_that_a_guest_is_asked_for_goes_to_no_other_vm_of_the_plan(site):
    room, new = f"{ROOM}, nodes: 1", ", {name: new, memory: 16GiB, nodes: 1}"
    site.plan(db(4, 4, room))
    site.plan(db(4, 20, room))
    assert plan_beside(running(site), site, db(4, 4, room, new)).left_out == ["new"]
    site.plan(db(4, 4, room))
    assert len(plan_beside(running(site), site, db(4, 4, room, new)).vms) == 2


def test_a_guest_does_not_grow_into_memory_that_another_leaves_only_at_its_restart(site):
    site.plan(db(room=f"{ROOM}, nodes: 1"))
    site.intrude("other", [14, 78])
    site.file("other").write_text(site.texts()["other"].replace(">8</memory>", ">20</memory>"))
    found = running(site)
    plan = plan_beside(found, site, db(4, 20, f"{ROOM}, nodes: 1"), move_others=True)
    targets = []
    for vm in plan.vms:
        root = place_domain(found[vm.name].root, vm, plan)
        domain = read_domain(root, vm.name)
        lacks = domain_diff(found[vm.name].existing.live, domain)
        targets.append(Target(vm, root, domain, found[vm.name], lacks))
    state = inventory_of(EPYC, found.values()).state
    with raising(Code("in-use", "db", "other")):
        list(Handover(state, plan, targets, (), live=True).check_memory([]))
