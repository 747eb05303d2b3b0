"""What release 0.1.0 wrote opens whole, and its guests stay where they are.

The files in `0.1.0/` must never be regenerated. `plan.json` and `domains/` are that release's
output for `plan spec.yaml --host host.json --existing other.xml`, `spec-as-read.json` is the Spec
that it read, and `journal.json` is from an `apply` on libvirt's embedded driver.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.layouts import lost
from vmplace import load_spec
from vmplace.audit.waivers import Waiver
from vmplace.domain.edit import clone
from vmplace.domain.read import parse_domain, read_domain
from vmplace.domain.record import Record, read_record, write_record
from vmplace.domain.write import to_text
from vmplace.formats.codec import to_json
from vmplace.host.snapshot import dump_snapshot, read_snapshot
from vmplace.hypervisor.journal import JournalFile, journals_of
from vmplace.inventory.planfile import dump_plan, read_plan
from vmplace.inventory.waiverfile import read_waivers

SAMPLES = Path(__file__).parent
RELEASE = SAMPLES / "0.1.0"
DOMAINS = sorted((RELEASE / "domains").iterdir())
HOST = ("--host", RELEASE / "host.json", "--existing", RELEASE / "other.xml")


def test_a_lost_value_is_noticed():
    assert lost({"a": [{"b": None}], "c": 1}, {"a": [{}], "c": 2, "d": 3}) == [".a[0].b", ".c"]


@pytest.mark.parametrize(
    ("path", "read", "dump"),
    [
        (RELEASE / "host.json", read_snapshot, dump_snapshot),
        (SAMPLES / "host-v1.json", read_snapshot, dump_snapshot),
        (RELEASE / "plan.json", read_plan, dump_plan),
        (SAMPLES / "plan-v1.json", read_plan, dump_plan),
    ],
)
def test_snapshots_and_plans_open_whole(path, read, dump):
    again = dump(read(path.read_bytes(), path.name))
    assert not lost(json.loads(path.read_text()), json.loads(again))


@pytest.mark.parametrize(
    "path", [RELEASE / "journal.json", *sorted(SAMPLES.glob("journal-v*.json"))]
)
def test_journals_open_whole(path, tmp_path):
    old, new = (JournalFile(number, "apply", "applied", tmp_path) for number in (1, 2))
    shutil.copy(path, old.path)
    new.write(old.read())
    changed = lost(json.loads(path.read_text()), json.loads(new.path.read_text()))
    assert set(changed) <= {".sha256", ".version"}


def test_a_spec_means_what_it_did():
    read_then = json.loads((RELEASE / "spec-as-read.json").read_text())
    for vm in read_then["vms"]:  # false stood for a key that was left out
        vm["migratable"] = vm["migratable"] or None
    read_now = to_json(load_spec(RELEASE / "spec.yaml"))
    for vm in read_now["vms"]:
        vm |= vm["constraints"] | vm["devices"] | vm["existing"]
    assert not lost(read_then, read_now)


def test_waivers_open_whole():
    path = RELEASE / "waivers.yaml"
    reason = "Build machines run only at night."
    assert read_waivers(path) == (
        Waiver("unpinned", reason, ("build*", "ci"), ("rack7", "lab?"), f"{path}, line 3"),
    )


def test_metadata_opens_whole_and_is_written_back_as_it_was():
    roots = [parse_domain(path.read_bytes(), path.name) for path in DOMAINS]
    assert list(map(read_record, roots)) == [
        Record("dedicated", created=True, migratable=True),
        Record("one-per-core", created=True, realtime=True, emulator="core"),
        Record("shared", created=True, weight=0.5),
    ]
    for root in roots:
        copy = clone(root)
        write_record(copy, read_record(root))
        assert to_text(copy) == to_text(root)


def places(folder):
    """The pins and memory of each domain in a folder."""
    paths = sorted(folder.glob("*.xml"))
    found = (read_domain(parse_domain(p.read_bytes(), p.name), p.name).placement for p in paths)
    return {at.name: (at.pins, at.emulator, at.iothreads, at.cells, at.topology) for at in found}


def test_a_saved_plan_gives_the_places_that_it_did(vmplace, tmp_path):
    vmplace("plan", RELEASE / "plan.json", "--out-dir", tmp_path / "out")
    assert places(tmp_path / "out") == places(RELEASE / "domains")


def test_its_guests_stay_when_their_spec_is_planned_again(vmplace, tmp_path):
    again = RELEASE / "spec.yaml", "--existing", RELEASE / "domains"
    vmplace("plan", *again, *HOST, "--out-dir", tmp_path / "out")
    assert places(tmp_path / "out") == places(RELEASE / "domains")


@pytest.mark.parametrize("path", DOMAINS[:2], ids=lambda path: path.stem)
def test_its_dedicated_guests_stay_when_they_are_placed_anew(vmplace, tmp_path, path):
    anew = "--domain", path, "--existing", RELEASE / "domains", "--reserve-cpus", "0,16,8,24"
    vmplace("plan", *anew, *HOST, "--out-dir", tmp_path / "out")
    assert places(tmp_path / "out")[path.stem] == places(RELEASE / "domains")[path.stem]


@pytest.mark.libvirt
def test_its_apply_can_be_rolled_back(embed, vmplace):
    journal = json.loads((RELEASE / "journal.json").read_text())
    for step in journal["changes"]["definitions"]:
        embed.raw.defineXML(step["stored"])
    folder = journals_of(embed.uri).folder
    folder.mkdir(parents=True)
    shutil.copy(RELEASE / "journal.json", folder / "1.apply.applied.json")
    assert len(embed.raw.listAllDomains()) == 2
    vmplace("rollback", "--connect", embed.uri, "--yes")
    assert not embed.raw.listAllDomains()
