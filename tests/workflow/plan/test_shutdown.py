"""The notice of guests that a shutdown of the host would kill."""

import json
from dataclasses import replace

import pytest

from tests.audit.domains import HOST, hostdev, xml
from tests.support.embed import small_domain
from vmplace.domain.read import parse_domain
from vmplace.domain.saving import save_blockers
from vmplace.host.snapshot import dump_snapshot
from vmplace.model.saving import HOST_DEVICE, INVARIANT_TSC, XEN_CELLS, shutdown_notices

CANNOT = "can be neither saved nor migrated"
INVTSC = "<feature policy='require' name='invtsc'/>"
FREQUENCY = "<clock><timer name='tsc' frequency='2400000000'/></clock>"
TEAMED = "<interface type='hostdev'><teaming type='transient' persistent='ua-a'/></interface>"


def staying(**parts):
    return xml(**parts).replace("<cpu mode", "<cpu migratable='off' mode")


@pytest.mark.parametrize(
    ("text", "blockers"),
    [
        (xml(), ()),
        (staying(), (INVARIANT_TSC,)),
        (staying(extra=FREQUENCY), ()),
        (staying(cpu=INVTSC.replace("require", "disable")), ()),
        (xml(cpu=INVTSC, devices=hostdev(1)), (INVARIANT_TSC, HOST_DEVICE)),
        (xml(devices="<hostdev mode='subsystem' type='mdev'/>"), (HOST_DEVICE,)),
        (xml(devices="<hostdev mode='subsystem' type='usb'/>" + TEAMED), ()),
        (xml(devices="<disk><transient/></disk>"), ("a transient disk",)),
        (xml(devices="<shmem name='a' role='master'/>"), ()),
        (xml(kind="xen", cells=[("0-3", None)]), (XEN_CELLS,)),
        (xml(cells=[("0-3", "0")]), ()),
    ],
)
def test_what_keeps_a_guest_from_being_saved(text, blockers):
    assert save_blockers(parse_domain(text.encode(), "test")) == blockers


@pytest.fixture
def plan(vmplace, tmp_path):
    """The plan's notices of this kind, and the VMs whose written XML has a blocker."""

    def run(spec, on_shutdown="suspend"):
        (tmp_path / "host.json").write_text(dump_snapshot(replace(HOST, on_shutdown=on_shutdown)))
        (tmp_path / "stays.xml").write_text(staying())
        (tmp_path / "moves.xml").write_text(xml())
        (tmp_path / "spec.yaml").write_text(spec)
        out = tmp_path / "out"
        vmplace("plan", tmp_path / "spec.yaml", "--host", tmp_path / "host.json", "--out-dir", out)
        notices = json.loads((out / "plan.json").read_text())["notices"]
        roots = {path.stem: parse_domain(path.read_bytes(), "x") for path in out.glob("*.xml")}
        return [n for n in notices if CANNOT in n], [n for n in roots if save_blockers(roots[n])]

    return run


@pytest.mark.parametrize(
    ("spec", "blocked"),
    [
        ("vms: [{name: a, vcpus: 2}]", False),
        ("vms: [{name: a, vcpus: 2, migratable: false}]", True),
        ("vms: [{name: a, vcpus: 2, migratable: true}]", False),
        ("vms: [{name: a, vcpus: 2, cpus: shared}]", False),
        ("vms: [{name: a, vcpus: 2, cpus: shared, hostdev: '0000:41:00.0'}]", True),
        ("vms: [{name: a, vcpus: 2, base: moves.xml}]", False),
        ("vms: [{name: a, vcpus: 2, base: stays.xml}]", False),
        ("vms: [{name: a, vcpus: 2, base: stays.xml, migratable: false}]", True),
        ("vms: [{domain: moves.xml}]", False),
        ("vms: [{domain: stays.xml}]", True),
        ("vms: [{domain: stays.xml, migratable: true}]", False),
        ("vms: [{name: a, vcpus: 2, base: stays.xml, migratable: true}]", False),
        ("{hypervisor: qemu, vms: [{name: a, vcpus: 2}]}", False),
        ("{hypervisor: xen, vms: [{name: a, vcpus: 2}]}", False),
        ("{hypervisor: xen, vms: [{name: a, vcpus: 20, nodes: 0-1}]}", False),
        ("{hypervisor: xen, vms: [{name: a, vcpus: 20, nodes: 0-1, migratable: false}]}", True),
    ],
)
def test_the_notice_agrees_with_the_xml_that_is_written(plan, spec, blocked):
    notices, names = plan(spec)
    assert [notice.split()[0] for notice in notices] == names == ["a"] * blocked


@pytest.mark.parametrize(
    ("on_shutdown", "says"),
    [("suspend", "this host shuts down"), ("nothing", "not enabled"), (None, "except on Debian")],
)
def test_one_notice_names_them_all_and_says_what_to_do(plan, on_shutdown, says):
    (notice,), _ = plan("vms: [{name: db, count: 3, vcpus: 2, migratable: false}]", on_shutdown)
    assert notice.startswith(f"db[1-3] {CANNOT}")
    assert all(text in notice for text in (says, "ON_SHUTDOWN=shutdown", "migratable: true"))


def test_a_host_that_shuts_its_guests_down_gets_none(plan):
    assert plan("vms: [{name: a, vcpus: 2, migratable: false}]", "shutdown") == ([], ["a"])


def test_apply_does_not_repeat_the_plans_notice():
    told = shutdown_notices(HOST, {"a": [HOST_DEVICE]})
    assert "migratable" not in told[0]
    assert shutdown_notices(HOST, {"a": [HOST_DEVICE]}, told) == []
    [again] = shutdown_notices(HOST, {"a": [HOST_DEVICE], "b": [HOST_DEVICE]}, told)
    assert again.startswith(f"a, b {CANNOT}")


@pytest.mark.libvirt
def test_apply_tells_of_it_once_even_if_a_saved_plan_does_not(
    vmplace, embed, tmp_path, monkeypatch
):
    monkeypatch.setattr("vmplace.host.sysfs.read_on_shutdown", lambda _: "suspend")
    shmem = "<shmem name='a' role='peer'><model type='ivshmem-plain'/></shmem></devices>"
    (tmp_path / "a.xml").write_text(small_domain("a").replace("</devices>", shmem))
    options = ("--domain", tmp_path / "a.xml", "--cpus", "shared", "-c", embed.uri)
    saved = json.loads(vmplace("plan", *options, "--format", "json").stdout)
    (tmp_path / "plan.json").write_text(json.dumps(saved | {"notices": []}))
    for source in (options, (tmp_path / "plan.json", "-c", embed.uri)):
        assert vmplace("apply", *source, "--dry-run").stderr.count(f"a {CANNOT}") == 1
