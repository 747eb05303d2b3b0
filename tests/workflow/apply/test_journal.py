"""Journals as files."""

import shutil
from pathlib import Path

import pytest

from tests.hypervisor.guests import NEW, PASSWORD, database, stored
from vmplace.errors import SystemFailureError
from vmplace.hypervisor import journal
from vmplace.hypervisor.history import folder_of
from vmplace.hypervisor.journal import Changes, Journals, journals_of, locked
from vmplace.hypervisor.pools import Grow

SAMPLE = Path(__file__).parents[2] / "formats/journal-v1.json"


def test_a_journal_of_version_1_opens(state_dir):
    journals = Journals(folder_of("qemu:///system"))
    journals.folder.mkdir(parents=True)
    shutil.copy(SAMPLE, journals.folder / "7.apply.applied.json")
    (entry,) = journals.entries()
    changes = entry.read().changes
    assert (
        changes.summary() == "1 larger pool, 1 new domain, 1 changed domain, 1 live move, 1 start"
    )
    assert changes.repins[0].before.vcpus == {0: frozenset(range(16))}


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("qemu:///system", "qemu+unix:///system", True),
        ("qemu:///system", "qemu+ssh://root@localhost/system", True),
        ("qemu+ssh://a@Host/system?no_verify=1", "qemu+tls://host/system", True),
        ("qemu:///embed?root=/a/b/../c", "qemu:///embed?root=/a/c/", True),
        ("qemu:///system", "qemu:///session", False),
        ("qemu:///system", "xen:///system", False),
        ("qemu:///system", "qemu:///system?socket=/tunnel", False),
        ("qemu:///system", "qemu+ssh://localhost:2222/system", False),
        ("qemu+ssh://a/system", "qemu+ssh://b/system", False),
        ("qemu+ssh://a@host/session", "qemu+ssh://b@host/session", False),
        ("qemu:///embed?root=/a/b", "qemu:///embed?root=/a-b", False),
    ],
)
def test_uris_that_differ_only_in_transport_or_user_share_a_folder(one, other, same):
    assert (folder_of(one) == folder_of(other)) == same


@pytest.mark.libvirt
def test_frequent_rebalancing_does_not_push_out_an_apply(monkeypatch):
    monkeypatch.setattr(journal, "KEPT", 2)
    with locked("test:///default", print) as journals:
        for command in ["apply"] + ["rebalance"] * 11:
            journals.begin(command, Changes(pools=(Grow(0, 2048, 0, 1),)))[0].become("applied")
    assert [entry.number for entry in journals.entries()] == [1, 10, 11, 12]


@pytest.mark.libvirt
def test_a_state_folder_that_cannot_be_used_is_named(state_dir):
    state_dir.write_text("")
    with pytest.raises(SystemFailureError) as error, locked("test:///default", print):
        pass
    assert str(state_dir) in error.value.message and "VMPLACE_STATE_DIR" in error.value.hint


@pytest.mark.libvirt
@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[: len(text) // 2],
        lambda text: "\0" * len(text),
        lambda text: "[]",
        lambda text: text.replace('"version": 3', '"version": 99'),
        lambda text: text.replace('"definitions"', '"definitionz"'),
        lambda text: text.replace(PASSWORD, PASSWORD.upper()),
    ],
)
def test_a_damaged_journal_is_named_and_nothing_is_touched(embed, apply, rollback, damage):
    embed.raw.defineXML(database())
    apply("--domain", "db")
    placed, (entry,) = stored(embed, "db"), journals_of(embed.uri).entries()
    entry.path.write_text(damage(entry.path.read_text()))
    said = rollback(status=4).stderr
    assert str(entry.path) in said and PASSWORD not in said
    assert str(entry.path) in rollback("--list").stdout
    apply(*NEW, "--dry-run")
    unfinished = entry.become("running")
    assert "move the file out of its folder" in apply(*NEW, status=4).stderr
    assert stored(embed, "db") == placed
    unfinished.path.unlink()
    apply(*NEW)
