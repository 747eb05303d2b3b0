"""Guests can be saved and migrated by default, and keep the invariant TSC where they can."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests.domain.helpers import HOST, build, domain, placed, read, reread, schema_errors
from vmplace.domain.read import parse_domain
from vmplace.domain.write import to_text
from vmplace.errors import InputError
from vmplace.host.model import Tsc
from vmplace.host.snapshot import dump_snapshot
from vmplace.model.diff import Aspect, When, domain_diff
from vmplace.model.saving import INVARIANT_TSC
from vmplace.startable.checks import check_startable

HZ = 2_400_000_000
KNOWN = replace(HOST, tsc=Tsc(HZ, scaling=False))
FASTER = replace(HOST, tsc=Tsc(3_000_000_000, scaling=True))
RELEASE = Path(__file__).parents[1] / "formats" / "0.1.0"
OFF = "<cpu mode='host-passthrough' migratable='off'/>"
NAMED = "<cpu mode='host-model'><feature policy='require' name='invtsc'/></cpu>"
FIXED, WITHOUT, TIED = ("on", True, HZ), ("on", False, None), ("off", False, None)


def tsc_of(root):
    """Its CPU's `migratable`, whether it requires `invtsc`, and its fixed frequency."""
    required = root.find("cpu/feature[@name='invtsc'][@policy='require']") is not None
    return root.find("cpu").get("migratable"), required, read(root).tsc_hz


@pytest.mark.parametrize(
    ("host", "fields", "tsc"),
    [
        (KNOWN, {}, FIXED),
        (KNOWN, {"migratable": True}, FIXED),
        (KNOWN, {"cpus": "one-per-core", "os": "windows"}, FIXED),
        (KNOWN, {"migratable": False}, TIED),
        (HOST, {}, WITHOUT),
    ],
)
def test_a_dedicated_guest_keeps_its_hint_and_what_it_can_of_the_tsc(host, fields, tsc):
    root, _ = build(host, **fields)
    assert tsc_of(root) == tsc
    assert read(root).save_blockers == ((INVARIANT_TSC,) if tsc == TIED else ())
    assert root.find("features/kvm/hint-dedicated").get("state") == "on"
    assert not schema_errors(root)


@pytest.mark.parametrize("fields", [{"cpus": "shared"}, {"hypervisor": "qemu"}])
def test_other_guests_get_no_frequency(fields):
    assert tsc_of(build(KNOWN, **fields)[0])[1:] == (False, None)


@pytest.mark.parametrize("cpu", [OFF, NAMED])
@pytest.mark.parametrize("host", [HOST, KNOWN])
def test_a_base_is_made_savable_and_a_domain_only_when_asked(cpu, host):
    def blocked(root):
        return bool(read(root).save_blockers)

    original = domain(cpu)
    assert blocked(build(host, base_xml=original, migratable=False)[0])
    assert blocked(placed(original, host))
    assert blocked(placed(original, host, migratable=True, keep_topology=True))
    for root in (build(host, base_xml=original)[0], placed(original, host, migratable=True)):
        assert not blocked(root)
        assert tsc_of(root)[1:] == ((True, HZ) if host.tsc else (False, None))
        assert not schema_errors(root)


def test_a_frequency_that_the_host_cannot_give_stops_a_start():
    guest = read(build(FASTER)[0])
    assert check_startable(FASTER, [guest], ["vm"]) == []
    assert len(check_startable(KNOWN, [guest])) == 1
    with pytest.raises(InputError, match="3000 MHz"):
        check_startable(KNOWN, [guest], ["vm"])


def test_a_running_guest_gets_the_change_at_its_next_start():
    old, new = (read(build(KNOWN, migratable=choice)[0]) for choice in (False, None))
    assert domain_diff(old, new).changes == {Aspect.TSC: When.NEXT_START}


@pytest.fixture
def again(vmplace, tmp_path):
    """Plan one entry over the XML that the last call wrote, and return the new XML."""
    folder = tmp_path / "out"

    def run(entry, host=KNOWN):
        (tmp_path / "host.json").write_text(dump_snapshot(host))
        (tmp_path / "spec.yaml").write_text(f"vms: [{{{entry}}}]")
        existing = ("--existing", folder / "a.xml") if folder.exists() else ()
        options = ("--host", tmp_path / "host.json", "--out-dir", folder, *existing)
        vmplace("plan", tmp_path / "spec.yaml", *options)
        return parse_domain((folder / "a.xml").read_bytes(), "a.xml")

    return run


NEW, ANEW = "name: a, vcpus: 4, memory: 4GiB", "domain: out/a.xml"


def test_a_spec_corrects_its_vm_once_and_false_brings_the_old_xml_back(again):
    tied = to_text(again(f"{NEW}, migratable: false"))
    assert to_text(again(ANEW)) == tied
    corrected = again(NEW)
    assert tsc_of(corrected) == FIXED
    for entry, host in ((NEW, KNOWN), (NEW, FASTER), (NEW, HOST), (ANEW, FASTER)):
        assert to_text(again(entry, host)) == to_text(corrected)
    assert to_text(again(f"{NEW}, migratable: false")) == tied


@pytest.mark.parametrize("key", ["", ", migratable: false"])
def test_an_exported_spec_changes_no_cpu(again, vmplace, tmp_path, key):
    again(NEW + key)
    host = ("--host", tmp_path / "host.json")
    (tmp_path / "spec.yaml").write_text(vmplace("export", tmp_path / "out/a.xml", *host).stdout)
    plan = vmplace("plan", tmp_path / "spec.yaml", *host, "--format", "json").stdout
    assert json.loads(plan)["vms"] == []


def test_a_saved_plan_keeps_the_frequency_and_an_explicit_false(again, vmplace, tmp_path):
    for key, tsc in (("", FIXED), (", migratable: false", TIED)):
        again(NEW + key)
        vmplace("plan", tmp_path / "out/plan.json", "--out-dir", tmp_path / "copy")
        assert tsc_of(parse_domain((tmp_path / "copy/a.xml").read_bytes(), "a.xml")) == tsc
        (tmp_path / "out/a.xml").unlink()
        (tmp_path / "out").rename(tmp_path / f"done{len(key)}")


@pytest.mark.parametrize("source", ["plan.json", "spec.yaml"])
def test_the_first_releases_plans_and_vms_become_savable(vmplace, tmp_path, source):
    assert read(parse_domain((RELEASE / "domains/edge.xml").read_bytes(), "x")).save_blockers
    existing = ("--existing", RELEASE / "domains", "--existing", RELEASE / "other.xml")
    options = ("--host", RELEASE / "host.json", *existing) if source == "spec.yaml" else ()
    vmplace("plan", RELEASE / source, *options, "--out-dir", tmp_path)
    for vm in json.loads((tmp_path / "plan.json").read_text())["vms"]:
        root = parse_domain((tmp_path / f"{vm['placement']['name']}.xml").read_bytes(), "x")
        assert INVARIANT_TSC not in read(root).save_blockers


@pytest.mark.libvirt
def test_libvirt_defines_the_fixed_frequency_and_nothing_is_left_to_change(embed):
    root, _ = build(KNOWN)
    root.set("type", "qemu")  # there may be no KVM here
    stored = parse_domain(embed.raw.defineXMLFlags(to_text(root), 1).XMLDesc(2).encode(), "vm")
    stored.set("type", "kvm")
    assert tsc_of(stored) == FIXED
    assert to_text(reread(placed(stored, FASTER, migratable=True))).count(str(HZ)) == 1
