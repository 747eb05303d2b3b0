"""Autostart, changes of devices and --prune, against libvirt's real QEMU driver."""

import itertools
import json
import re
from pathlib import Path
from unittest import mock

import pytest
from lxml import etree

from tests.hypervisor.guests import database, edit, images, stored
from tests.support.applying import lose_libvirt_after, run
from tests.support.faults import CHANGES, around_libvirt, failing_at, snapshot
from tests.support.said import Code
from vmplace.host.load import local_host
from vmplace.hypervisor.comparison import _in_order, same_definition
from vmplace.hypervisor.journal import journals_of

pytestmark = pytest.mark.libvirt

DEFAULTS = "defaults: {vcpus: 1, memory: 32MiB, hugepages: none, cpus: shared}"
BY_HAND = (
    "<disk type='file'><source file='/hand.img'/><target dev='vdx'/></disk>"
    "<interface type='bridge'><mac address='52:54:00:00:00:99'/><source bridge='a'/></interface>"
    "<hostdev mode='subsystem' type='pci'><source><address bus='0x7e'/></source></hostdev>"
)


@pytest.fixture
def spec(tmp_path):
    def write(*entries, head="id: site"):
        vms = ", ".join(f"{{{e}}}" if ":" in e else f"{{name: {e}}}" for e in entries)
        (tmp_path / "spec.yaml").write_text(f"{head}\n{DEFAULTS}\nvms: [{vms}]\n")
        return tmp_path / "spec.yaml"

    return write


def state(embed):
    """libvirt reorders a q35 machine's controllers when it reads a definition again."""
    return {name: {**seen, "xml": _in_order(seen["xml"])} for name, seen in snapshot(embed).items()}


def names(embed):
    return sorted(domain.name() for domain in embed.raw.listAllDomains())


def devices(embed, name="a"):
    paths = "disk/source/@file", "interface/source/@bridge", "hostdev/source/address/@bus"
    root = etree.fromstring(stored(embed, name))
    return [sorted(Path(text).name for text in root.xpath(f"devices/{p}")) for p in paths]


def test_autostart_is_set_left_alone_when_absent_and_undone(embed, apply, rollback, spec):
    embed.raw.defineXML(database()).setAutostart(1)

    def flags():
        return [embed.raw.lookupByName(name).autostart() for name in ("a", "db")]

    apply(spec("name: a, autostart: true", "domain: db"))
    apply(spec("a", "domain: db"), "--check")
    assert flags() == [1, 1]
    off = spec("name: a, autostart: false", "domain: db, autostart: no")
    changes = json.loads(apply(off, "--format", "json").stdout)["changes"]
    assert [(c["kind"], c["when"]) for c in changes] == [("autostart", "next host boot")] * 2
    assert flags() == [0, 0]
    rollback()
    assert flags() == [1, 1]


def test_devices_follow_the_entry_and_those_added_by_hand_stay(
    embed, apply, rollback, spec, monkeypatch
):
    # A host that lists its devices would be refused a made-up one.
    monkeypatch.setattr("vmplace.host.sysfs.read_devices", lambda _: ())
    apply(spec("a"))
    edit(embed, "a", "</devices>", f"{BY_HAND}</devices>")
    before = stored(embed, "a")
    listed = "disk: [x.img, cd.iso], network: ['bridge:a', 'bridge:b'], hostdev: '0000:7f:00.0'"
    assert "add the bridge b" in apply(spec(f"name: a, {listed}")).stdout
    assert devices(embed) == [["cd.iso", "hand.img", "x.img"], ["a", "a", "b"], ["0x7e", "0x7f"]]
    apply(spec(f"name: a, {listed}"), "--check")
    apply(spec("domain: a"), "--check")
    full = stored(embed, "a")

    assert Code("devices-removed") in apply(spec("name: a, disk: /hand.img")).stderr
    apply(spec("a"))
    assert devices(embed) == [["hand.img"], ["a"], ["0x7e"]] and "00:00:99" in stored(embed, "a")
    rollback()
    assert same_definition(stored(embed, "a"), full)
    rollback()
    assert same_definition(stored(embed, "a"), before)


def test_a_disk_moves_between_vms_and_one_taken_by_hand_comes_back(embed, apply, spec):
    apply(spec("name: a, disk: x.img", "name: b, network: 'bridge:a'"))
    moved = spec("a", "name: b, disk: x.img, network: 'bridge:a'")
    apply(moved)
    assert (devices(embed, "a")[0], devices(embed, "b")[0]) == ([], ["x.img"])
    embed.raw.defineXML(re.sub(r"(?s)<(disk|interface) .*?</\1>", "", stored(embed, "b")))
    apply(moved)
    assert devices(embed, "b") == [["x.img"], ["a"], []]


def as_released(embed, name):
    """Take out what release 0.1.0 did not record."""
    record = r"(?s)<vmplace:devices/>|<vmplace:devices>.*</vmplace:devices>|<vmplace:spec .*?/>"
    embed.raw.defineXML(re.sub(record, "", stored(embed, name)))


def test_a_vm_of_the_first_release_gains_devices_and_loses_none(embed, apply, spec):
    entry = "name: a, disk: x.img, network: 'bridge:a'"
    apply(spec(entry))
    as_released(embed, "a")
    apply(spec(entry, head=""), "--check")
    apply(spec("name: a, disk: y.img, network: 'bridge:b'"))
    apply(spec("a"))
    assert devices(embed) == [["x.img", "y.img"], ["a", "b"], []]


@pytest.mark.parametrize("released", [False, True])
def test_the_base_of_a_snapshot_is_never_added(embed, apply, spec, tmp_path, released):
    images(tmp_path, "a")
    apply(file := spec("name: a, disk: a.qcow2"))
    if released:
        as_released(embed, "a")
    overlay = f"<disks><disk name='vda'><source file='{tmp_path}/top'/></disk></disks>"
    domain = embed.raw.lookupByName("a")
    domain.snapshotCreateXML(f"<domainsnapshot>{overlay}</domainsnapshot>", 16)  # disks only
    embed.raw.defineXML(re.sub(r"(?s)<backingStore .*</backingStore>", "", stored(embed, "a")))
    assert "virsh domblklist a" in apply(file, status=2 if released else 0).stderr
    assert devices(embed)[0] == ["top"]


def test_prune_takes_only_what_its_id_made_and_no_file(embed, apply, rollback, spec, tmp_path):
    images(tmp_path, "old")
    embed.raw.defineXML(database())
    apply(spec("other", head="id: elsewhere"))
    apply(spec("plain", head=""))
    apply(spec("a", "held", "name: old, disk: old.qcow2, autostart: true", "domain: db"))
    clone = stored(embed, "a").replace("<name>a<", "<name>clone<")
    embed.raw.defineXML(re.sub("<uuid>.*</uuid>", "", clone))
    (nvram := tmp_path / "vars.fd").write_bytes(b"keys")
    firmware = f"<loader readonly='yes' type='pflash'>/code.fd</loader><nvram>{nvram}</nvram></os>"
    edit(embed, "old", "</os>", firmware)
    before, fewer = state(embed), spec("a", "domain: held, hold: true")
    assert Code("left-behind", "--prune") in apply(fewer, "--check", status=1).stderr
    assert "undefine it" in apply(fewer, "--check", "--prune", status=1).stdout

    apply(fewer, "--prune")
    assert names(embed) == ["a", "clone", "db", "held", "other", "plain"]
    assert nvram.exists() and (tmp_path / "old.qcow2").exists()
    apply(fewer, "--prune", "--check")
    versions = [json.loads(e.path.read_text())["version"] for e in journals_of(embed.uri).entries()]
    assert versions == [3, 3, 3, 3]
    rollback()
    assert state(embed) == before


def test_a_vm_in_use_or_with_saved_state_stays(embed, apply, spec, tmp_path):
    images(tmp_path, "old")
    apply(spec("a", "name: old, disk: old.qcow2"))
    old = embed.raw.lookupByName("old")

    def stays(reason):
        said = apply(spec("a"), "--prune").stderr
        assert f'--prune leaves "old", as it {reason}' in said and "old" in names(embed)

    old.create()
    stays("is running")
    old.managedSave()
    stays("has a managed-save image")
    old.managedSaveRemove()
    taken = old.snapshotCreateXML("<domainsnapshot/>")
    stays("has snapshots")
    taken.delete()
    with mock.patch.object(type(old), "listAllCheckpoints", return_value=["one"]):
        stays("has checkpoints")


def test_cores_are_free_for_the_same_plan_only_if_their_vm_goes(embed, apply, spec):
    if len(cores := local_host().cores) < 2:
        pytest.skip("needs two cores")
    entry = f"cpus: one-per-core, vcpus: {len(cores)}"
    apply(spec(f"name: old, {entry}"), "--start")
    new = spec(f"name: new, {entry}")
    apply(new, "--prune", status=3)
    embed.raw.lookupByName("old").destroy()
    apply(new, status=3)
    apply(new, "--prune")
    assert names(embed) == ["new"]


def test_a_slip_in_the_spec_does_not_clear_the_host(embed, apply, spec, vmplace, tmp_path):
    apply(good := spec("name: web, count: 5"))
    options = "--hypervisor", "qemu", "--reserve-cores", "0", "-c", embed.uri
    (saved := tmp_path / "p.json").write_text(
        vmplace("plan", good, *options, "--format", "json").stdout
    )
    before, everyone = state(embed), "web1, web2, web3, web4, web5"
    assert "saved plan" in apply(saved, "--prune", saved=True, status=2).stderr
    assert "has no id" in apply(spec("a", head=""), "--prune", status=2).stderr
    assert "spec.yaml, line 1" in apply(spec("a", head="id: a b"), "--prune", status=2).stderr
    for text in ("", "id: site", "id: site\nvms: []", "id: site\nvm: [{name: web}]"):
        good.write_text(text)
        apply(good, "--prune", status=2)
    assert everyone in apply(spec("wbe"), "--prune", status=2).stderr
    assert f"UNDEFINE {everyone}?" in vmplace("apply", good, "--prune", *options, status=2).stderr
    assert state(embed) == before
    apply(spec("name: web, count: 2"), "--prune")
    assert names(embed) == ["web1", "web2"]


def test_a_vm_that_is_edited_while_apply_runs_is_not_pruned(embed, apply, spec):
    apply(spec("a", "old1", "old2"))
    edited = []

    def around(name, call):
        if name == "undefineFlags" and not edited:
            edited.append(edit(embed, "old2"))
        return call()

    with around_libvirt(around):
        assert Code("preempted") in apply(spec("a"), "--prune", status=4).stderr
    assert names(embed) == ["a", "old1", "old2"] and stored(embed, "old2") == edited[0]


@pytest.fixture
def everything(embed, apply, spec):
    """The arguments of an apply that prunes, swaps a disk and sets autostart."""
    apply(spec("name: a, disk: x.img", "name: old, autostart: true"))
    file = spec("name: a, disk: y.img, autostart: true")
    options = ["--hypervisor", "qemu", "--reserve-cores", "0", "--prune", "--yes"]
    return ["apply", str(file), "-c", embed.uri, *options]


def test_a_failure_at_each_change_of_apply_restores_everything(embed, everything):
    before, hit = state(embed), set()
    for point in itertools.count():
        with failing_at(point, from_first_change=True) as failed:
            result = run(everything)
        if not failed:
            break
        hit.update(failed)
        assert result.exit_code == 4 and state(embed) == before, (point, failed)
    assert result.exit_code == 0 and hit & CHANGES == {"undefineFlags", "defineXML", "setAutostart"}


def test_a_failure_at_each_change_of_rollback_is_finished_by_the_next(embed, rollback, everything):
    before = state(embed)
    for point in itertools.count():
        assert run(everything).exit_code == 0
        with failing_at(point, from_first_change=True) as failed:
            run(["rollback", "-c", embed.uri, "--yes"])
        if failed:
            rollback()
        assert state(embed) == before, (point, failed)
        if not failed:
            break
    assert point > 8


@pytest.mark.parametrize("change", ["undefineFlags", "setAutostart"])
def test_after_a_lost_connection_rollback_restores_everything(embed, rollback, everything, change):
    before = state(embed)
    lose_libvirt_after(change, everything)
    rollback()
    assert state(embed) == before


def test_rollback_does_not_take_a_name_back(embed, rollback, everything):
    run(everything)
    embed.raw.defineXML(database("old"))
    assert "virsh domrename old" in rollback("--force", status=2).stderr
