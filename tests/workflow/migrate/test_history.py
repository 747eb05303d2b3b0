"""Journals belong to a host, however its URI is spelled."""

import hashlib
import json
import re
import shutil

import pytest

from vmplace.hypervisor.history import folder_of, folders_of, label
from vmplace.hypervisor.identity import Identity
from vmplace.hypervisor.journal import journals_of

pytestmark = pytest.mark.xdist_group("migration")

HOST = Identity("uuid", "kvm1", "id")
LOCAL, REMOTE = "qemu:///system", "qemu+ssh://root@kvm1/system"


@pytest.mark.parametrize(
    ("uri", "host", "shared"),
    [
        (REMOTE, HOST, True),
        (LOCAL, Identity("made up at a restart", "kvm1", "id"), True),
        (LOCAL, Identity("uuid", "renamed", "id"), True),
        ("qemu:///session", Identity("uuid", "kvm1", "the session's"), False),
        (REMOTE, Identity("uuid", "kvm1", "a clone's"), False),
        (REMOTE, Identity("uuid", "a copy of its disk", "id"), False),
        (REMOTE, Identity("a copy of its disk", "kvm1", "id"), False),
        (LOCAL, Identity("uuid", "kvm1", "installed anew"), False),
        (LOCAL, Identity("uuid", "kvm1", ""), False),
    ],
)
def test_which_hosts_share_a_history(uri, host, shared):
    label([folder_of(LOCAL)], HOST)
    assert (folder_of(LOCAL) in folders_of(uri, host)) == shared


def test_a_new_uuid_keeps_all_of_a_history_together():
    folders = [folder_of(LOCAL), folder_of(REMOTE)]
    label(folders, HOST)
    assert folders_of(LOCAL, Identity("new", "kvm1", "id")) == folders


@pytest.fixture
def other_uri(site, tmp_path):
    (tmp_path / "s").symlink_to(site.a.folder / "libvirt/libvirt-sock")
    (tmp_path / "s-ro").symlink_to(site.a.folder / "libvirt/libvirt-sock")
    return f"qemu+unix:///session?socket={tmp_path}/s"


@pytest.fixture
def apply(site, vmplace):
    def run(name, uri):
        sizes = "vcpus: 1, memory: 8MiB, cpus: shared, hugepages: none"
        (site.folder / "s.yaml").write_text(f"hypervisor: qemu\nvms: [{{name: {name}, {sizes}}}]")
        vmplace("apply", site.folder / "s.yaml", "--policy", site.policy, "-c", uri, "--yes")

    return run


def history(uri):
    entries = journals_of(uri).entries()
    return [(entry.number, entry.read().changes.definitions[0].name) for entry in entries]


def domains(host):
    return sorted(domain.name() for domain in host.raw.listAllDomains())


@pytest.mark.libvirt
def test_two_uris_of_a_host_have_one_history(site, other_uri, apply, vmplace):
    apply("one", site.a.uri)
    assert history(other_uri) == [(1, "one")]
    apply("two", other_uri)
    apply("three", site.b.uri)
    assert history(site.a.uri) == history(other_uri) == [(1, "one"), (2, "two")]
    assert history(site.b.uri) == [(1, "three")]
    vmplace("rollback", "-c", site.a.uri, "--yes")
    assert domains(site.a) == ["one"]


@pytest.mark.libvirt
def test_a_host_keeps_its_history_when_its_uuid_changes(site, apply):
    apply("one", site.a.uri)
    settings = site.a.folder / "libvirt/libvirtd.conf"
    settings.write_text(re.sub('"[0-9a-f]{8}', '"0123abcd', settings.read_text()))
    site.a.kill()
    site.a.start()
    site.a.wait()
    assert "<uuid>0123abcd" in site.a.raw.getCapabilities()
    assert history(site.a.uri) == [(1, "one")]


@pytest.fixture
def leave_old_journal(site, apply, state_dir, tmp_path, monkeypatch):
    """Define a domain, and leave what release 0.2.0 would have: a journal in the URI's folder."""

    def leave(name, uri, file, day):
        with monkeypatch.context() as patch:
            patch.setenv("VMPLACE_STATE_DIR", str(tmp_path / "scratch"))
            apply(name, uri)
            (entry,) = journals_of(uri).entries()
        journal = json.loads(entry.path.read_text())
        shutil.rmtree(tmp_path / "scratch")
        for secret in site.a.raw.listAllSecrets():
            secret.undefine()
        changes = {"definitions": journal["changes"]["definitions"]}
        digest = hashlib.sha256(json.dumps(changes, sort_keys=True).encode()).hexdigest()
        old = {"version": 1, "sha256": digest, "time": f"2026-01-0{day}T00:00:00Z"}
        folder_of(uri).mkdir(parents=True, exist_ok=True)
        text = json.dumps({"format": "vmplace-journal", **old, "changes": changes})
        (folder_of(uri) / file).write_text(text)

    return leave


@pytest.mark.libvirt
def test_histories_of_earlier_releases_merge_by_time(site, other_uri, leave_old_journal, vmplace):
    leave_old_journal("one", site.a.uri, "1.apply.applied.json", 1)
    leave_old_journal("two", other_uri, "1.apply.applied.json", 2)
    leave_old_journal("three", site.a.uri, "2.apply.applied.json", 3)
    assert history(site.a.uri) == [(1, "one"), (2, "three")]
    vmplace("rollback", "-c", site.a.uri, status=2)  # it locks the host, and cannot ask
    merged = [(1, "one"), (2, "two"), (3, "three")]
    assert history(other_uri) == merged
    for left in (["one", "two"], ["one"], []):
        vmplace("rollback", "-c", other_uri, "--yes")
        assert domains(site.a) == left and history(site.a.uri) == merged


@pytest.mark.libvirt
@pytest.mark.parametrize("built_on", [False, True])
def test_an_unfinished_journal_of_an_earlier_release_is_undone_unless_built_on(
    site, other_uri, leave_old_journal, apply, built_on
):
    leave_old_journal("killed", site.a.uri, "1.apply.running.json", 1)
    if built_on:
        leave_old_journal("later", other_uri, "1.apply.applied.json", 2)
        apply("later", other_uri)
    apply("new", site.a.uri)
    assert domains(site.a) == (["killed", "later", "new"] if built_on else ["new"])
