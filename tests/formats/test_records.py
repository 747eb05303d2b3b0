"""What is kept on a host, and beside the journals, opens whole."""

import json
from pathlib import Path

import pytest

from tests.support.layouts import lost
from vmplace.formats.codec import to_json
from vmplace.formats.stored import HOST_RECORD, IDENTITY, LOCK, MARK, MIGRATION
from vmplace.host import ledger
from vmplace.host.tree import Dump, Folder
from vmplace.hypervisor import notes
from vmplace.hypervisor.connection import connect
from vmplace.hypervisor.drains import read_away
from vmplace.hypervisor.history import folders_of
from vmplace.hypervisor.hostrecord import read_record
from vmplace.hypervisor.identity import Identity
from vmplace.hypervisor.lock import read_holder
from vmplace.hypervisor.migration.marks import marks_on
from vmplace.hypervisor.migration.record import read_migration

SAMPLES = Path(__file__).parent


def body(name):
    document = json.loads((SAMPLES / name).read_text())
    return {key: document[key] for key in document.keys() - {"format", "version"}}


@pytest.mark.libvirt
def test_a_record_and_a_mark():
    with connect("test:///default", readonly=False) as connection:
        notes.write_note(connection, "record", (SAMPLES / "record-v1.json").read_text())
        notes.write_note(connection, "migration-1", (SAMPLES / "mark-v1.json").read_text())
        assert not lost(body("record-v1.json"), to_json(read_record(connection), HOST_RECORD))
        assert to_json(marks_on(connection), MARK) == [body("mark-v1.json")]


@pytest.mark.libvirt
def test_the_domains_of_a_drained_host():
    with connect("test:///default", readonly=False) as connection:
        notes.write_note(connection, "drain", (SAMPLES / "drain-v1.json").read_text())
        assert read_away(connection) is None
        notes.write_note(connection, "record", (SAMPLES / "record-v1.json").read_text())
        (away,) = read_away(connection)
    assert (away.placement.name, away.placement.pins) == ("db", ({4}, {68}))
    assert away.placement.memory_nodes == {0}


def test_a_migration():
    migration = read_migration(SAMPLES / "migration-v2.json")
    assert to_json(migration, MIGRATION) == body("migration-v2.json")


def test_a_ledger(tmp_path):
    text = (SAMPLES / "ledger-v1.json").read_text()
    (tmp_path / ledger.PATH).parent.mkdir(parents=True)
    (tmp_path / ledger.PATH).write_text(text)
    again = ledger.ledger_text(ledger.read_ledger(Dump(Folder(tmp_path))))
    assert not lost(json.loads(text), json.loads(again))


def test_a_lock():
    holder = read_holder((SAMPLES / "lock-v1.json").read_text())
    assert to_json(holder, LOCK) == body("lock-v1.json") and not holder.is_dead


def test_the_label_of_a_folder_of_journals(state_dir):
    state_dir.mkdir()
    (state_dir / "folder.host").write_text((SAMPLES / "identity-v1.json").read_text())
    host = Identity(**body("identity-v1.json"))
    assert to_json(host, IDENTITY) == body("identity-v1.json")
    assert state_dir / "folder" in folders_of("qemu:///system", host)
