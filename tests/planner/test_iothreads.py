"""I/O threads on cores of their own."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.said import Code
from vmplace.host.load import load_host
from vmplace.host.storage import controllers_of
from vmplace.idset import parse_ids
from vmplace.model.plan import Plan
from vmplace.model.request import Spec, VmRequest
from vmplace.model.state import HostState
from vmplace.planner.plan import try_plan
from vmplace.units import GIB
from vmplace.xmlparse import parse_xml

EPYC = load_host("epyc-7601")
HOST = ("--host", "epyc-7601")
ON = {device.node: device.address for device in EPYC.devices}
FAR = max(ON)
TWO = "iothreads: {count: 2, cpus: dedicated}"


@pytest.fixture
def plan(vmplace, tmp_path):
    def run(entries, *options, status=0):
        spec = tmp_path / "spec.yaml"
        spec.write_text(f"defaults: {{memory: 2G, hugepages: none}}\nvms: [{entries}]")
        result = vmplace("plan", spec, *HOST, "--format", "json", *options, status=status)
        vms = json.loads(result.stdout)["vms"] if status == 0 else ()
        return {vm["placement"]["name"]: vm for vm in vms} or result.stderr

    return run


def thread_cores(vm):
    return [EPYC.cores_of(parse_ids(pin)) for pin in vm["placement"]["iothreads"].values()]


def vcpu_cores(vm):
    return EPYC.cores_of(parse_ids(",".join(vm["placement"]["pins"])))


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.integers(1, 30),
            st.integers(1, 5),
            st.booleans(),
            st.sampled_from([*ON.values(), ""]),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_no_core_has_two_uses(shapes):
    requests = tuple(
        VmRequest.of(
            f"vm{i}",
            vcpus=vcpus,
            memory_kib=8 * GIB,
            iothreads=threads,
            dedicated_iothreads=True,
            emulator="core" if own else "host",
            disk_controllers=(controller,),
        )
        for i, (vcpus, threads, own, controller) in enumerate(shapes)
    )
    found = try_plan(HostState(EPYC), Spec(requests))
    assert isinstance(found, Plan) or len(shapes) > 2
    if isinstance(found, Plan):
        used = list(EPYC.cores_of(found.host_cpus))
        for vm in found.vms:
            at = vm.placement
            own = [EPYC.core_of[min(pin)] for pin in at.iothreads.values()]
            assert [set(core.cpus) for core in own] == list(at.iothreads.values())
            assert len(own) == vm.request.iothreads
            assert {core.node for core in own} <= EPYC.nodes_of(at.cpus)
            used += [*EPYC.cores_of(at.cpus), *own]
            used += EPYC.cores_of(at.emulator - found.host_cpus)
        assert len(used) == len(set(used))


def test_the_vm_goes_to_its_disks_controller(plan):
    disk = f"/dev/disk/by-path/pci-{ON[FAR]}-nvme-1"
    db = plan(f"{{name: db, vcpus: 4, {TWO}, disk: '{disk}'}}")["db"]
    assert {core.node for cores in (*thread_cores(db), vcpu_cores(db)) for core in cores} == {FAR}
    assert "each I/O thread has a core of its own, near its disk's controller" in db["reasons"]
    assert "has 1 I/O thread with a core and no disk" in str(db["given_up"])


def test_in_a_wide_vm_each_thread_is_on_its_own_controllers_node(plan):
    near = f"iothreads: {{count: 2, cpus: dedicated, near: ['{ON[FAR]}', '{ON[min(ON)]}']}}"
    db = plan(f"{{name: db, vcpus: 96, {near}}}")["db"]
    assert [core.node for cores in thread_cores(db) for core in cores] == [FAR, min(ON)]


def test_the_cores_stay_taken_and_the_wish_is_remembered(plan, vmplace, tmp_path):
    out, entry = tmp_path / "out", f"{{name: db, vcpus: 4, nodes: 0, {TWO}}}"
    db = plan(entry, "--out-dir", out)["db"]
    again = plan(entry, "--existing", out)["db"]
    assert again["kept"]
    assert again["placement"] == db["placement"]
    vmplace("audit", out, *HOST)
    assert "hold:" not in vmplace("export", out, *HOST).stdout.partition("vms:")[2]

    rest = plan("{name: rest, vcpus: max, nodes: 0}", "--existing", out)["rest"]
    assert len(vcpu_cores(rest)) == 3
    assert vcpu_cores(rest).isdisjoint(set.union(*thread_cores(db)))
    greedy = ("--existing", out, "--reserve-cores", 6, "--format", "json")
    kept = json.loads(vmplace("plan", "--vms", 1, "--vcpus", 2, *HOST, *greedy).stdout)["host_cpus"]
    assert EPYC.cores_of(parse_ids(kept)).isdisjoint(set.union(*thread_cores(db)))

    moved = plan("{domain: out/db.xml, nodes: 3}")["db"]
    assert [[core.node for core in cores] for cores in thread_cores(moved)] == [[3], [3]]
    assert not set.union(*thread_cores(moved)) & EPYC.cores_of({24})  # the host's core
    for lift in ("forget: iothreads", "iothreads: {count: 2, cpus: shared}"):
        at = plan(f"{{domain: out/db.xml, {lift}}}")["db"]["placement"]
        assert list(at["iothreads"].values()) == [at["emulator"]] * 2


def test_an_existing_vm_keeps_its_vcpus_and_gets_its_disks_bound(plan, tmp_path):
    before = plan("{name: db, vcpus: 4, disk: [a, b, c]}", "--out-dir", tmp_path / "a")["db"]
    after = plan(f"{{domain: a/db.xml, {TWO}}}", "--out-dir", tmp_path / "b")["db"]
    assert after["placement"]["pins"] == before["placement"]["pins"]
    root = parse_xml((tmp_path / "b/db.xml").read_bytes(), "db.xml")
    assert root.xpath("devices/disk/driver/@iothread") == ["1", "2", "1"]


def test_the_audit_finds_and_clears_a_pool_over_a_threads_core(plan, vmplace, tmp_path):
    out = tmp_path / "out"
    vms = (
        f"{{name: db, vcpus: 4, nodes: 0, {TWO}}}, {{name: web, vcpus: 2, nodes: 0, cpus: shared}}"
    )
    made = plan(vms, "--out-dir", out)
    pool, thread = made["web"]["placement"]["pins"][0], made["db"]["placement"]["iothreads"]["1"]
    assert parse_ids(pool).isdisjoint(parse_ids(thread))
    vmplace("audit", out, *HOST)
    (out / "web.xml").write_text((out / "web.xml").read_text().replace(pool, f"{pool},{thread}"))
    assert "web floats over the cores of db" in vmplace("audit", out, *HOST, status=1).stdout
    vmplace("audit", out, *HOST, "--fix", "-o", tmp_path / "fix.json")
    [web] = json.loads((tmp_path / "fix.json").read_text())["vms"]
    assert web["placement"]["pins"][0] == pool


def test_a_shared_vm_makes_way_for_a_threads_core(plan, tmp_path):
    plan("{name: web, vcpus: 2, nodes: 0, cpus: shared}", "--out-dir", tmp_path / "out")
    made = plan(f"{{name: db, vcpus: 4, nodes: 0, {TWO}}}", "--existing", tmp_path / "out")
    assert vcpu_cores(made["web"]).isdisjoint(set.union(*thread_cores(made["db"])))


def test_a_refusal_counts_the_threads_and_offers_to_share(plan):
    error = plan(f"{{name: db, vcpus: 12, nodes: 0, {TWO}}}", status=3)
    assert "needs 8 cores" in error
    assert "12 vCPUs and 2 I/O threads" in error
    assert Code("does-not-fit", "cpus: shared") in error


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        (f"cpus: shared, {TWO}", "it owns no core"),
        ("iothreads: {cpus: dedicated}", "iothreads has no count"),
        ("iothreads: {count: 1, cpus: 4}", 'cpus: "4" is not one of'),
        ("iothreads: {count: 1, near: eth0}", "near is for threads on cores of their own"),
    ],
)
def test_mistakes(plan, keys, says):
    error = plan(f"{{name: db, {keys}}}", status=2)
    assert says in error
    assert "spec.yaml, line 2" in error


def test_a_controller_is_found_through_lvm_a_partition_and_nvme_multipath(tmp_path):
    def link(path, target):
        (tmp_path / target).mkdir(parents=True, exist_ok=True)
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).symlink_to(tmp_path / target)

    number, subsystem = tmp_path.stat().st_dev, "devices/virtual/nvme-subsystem/nvme-subsys0"
    image = str(tmp_path / "not/made/yet.img")
    assert controllers_of(image, local=True, sysfs=tmp_path) == []
    link(f"dev/block/{os.major(number)}:{os.minor(number)}", "devices/virtual/block/dm-0")
    link("devices/virtual/block/dm-0/slaves/nvme0n1p2", f"{subsystem}/nvme0n1/nvme0n1p2")
    (tmp_path / subsystem / "nvme0n1/nvme0n1p2/partition").touch()
    link(f"{subsystem}/nvme0", "devices/pci0000:40/0000:40:01.0/0000:42:00.0/nvme/nvme0")
    assert controllers_of(image, local=True, sysfs=tmp_path) == ["0000:42:00.0"]
    assert controllers_of(image, local=False, sysfs=tmp_path) == []
