"""rollback against libvirt's real QEMU driver."""

import stat

import pytest

from tests.hypervisor.guests import NEW, PASSWORD, SPEC, THREE, database, edit, images, stored
from tests.support.faults import around_libvirt, snapshot
from tests.support.said import Code
from vmplace.hypervisor.inventory import list_guests
from vmplace.hypervisor.journal import journals_of

pytestmark = pytest.mark.libvirt


@pytest.fixture
def applied(embed, apply, tmp_path):
    """The snapshot before an apply that changed the running `db` and started a new `web`."""
    embed.raw.defineXML(database()).create()
    before = snapshot(embed)
    (tmp_path / "spec.yaml").write_text(SPEC)
    apply(tmp_path / "spec.yaml", "--live", "--start")
    return before


def test_it_says_what_it_shuts_down_and_asks(embed, applied, vmplace, rollback):
    during = snapshot(embed)
    result = vmplace("rollback", "-c", embed.uri, status=2)
    assert "SHUT DOWN the running web?" in result.stderr
    rollback("--dry-run")
    assert snapshot(embed) == during
    rollback()
    assert snapshot(embed) == applied
    assert "nothing to undo" in rollback(status=2).stderr
    assert "undone already" in rollback(1, status=2).stderr


def test_a_guest_that_ends_just_before_it_is_powered_off(embed, applied, rollback):
    def ended_first(name, call):
        if name == "destroy":
            call()
        return call()

    with around_libvirt(ended_first):
        rollback()
    assert snapshot(embed) == applied


def test_each_rollback_goes_one_further_back(embed, apply, rollback):
    history = []
    for size in ("32MiB", "48MiB", "64MiB"):
        for guest in list_guests(embed):
            embed.raw.defineXML(guest.xml.decode())  # reorders its controllers, which is no edit
        history.append(snapshot(embed))
        apply(*NEW, "--memory", size)
    for options in ([], ["--dry-run"]):
        assert "edited since" in rollback(2, *options, status=2).stderr
    assert "would undo apply 2" in rollback(2, "--dry-run", "--force").stderr
    for earlier in reversed(history):
        rollback()
        assert snapshot(embed) == earlier


def test_a_chosen_apply_is_undone_alone(embed, apply, rollback):
    embed.raw.defineXML(database())
    before = stored(embed, "db")
    apply("--domain", "db")
    apply(*NEW)
    assert Code("later-runs", "2") in rollback(1).stderr
    assert stored(embed, "db") == before and len(list_guests(embed)) == 2
    first, second = rollback("--list").stdout.splitlines()[1:]
    assert "undone" in first and "1 changed domain (db)" in first and "in effect" in second
    assert Code("not-found", "3") in rollback(3, status=2).stderr


def test_a_later_edit_stops_all_of_it(embed, applied, rollback):
    edit(embed, "db", PASSWORD, "changed")
    during = snapshot(embed)
    assert "db: its definition has been edited since" in rollback(status=2).stderr
    assert snapshot(embed) == during


def test_keep_edits_undoes_the_rest(embed, applied, rollback):
    edited = edit(embed, "db")
    assert Code("left-as-it-is", "db") in rollback("--keep-edits").stderr
    assert snapshot(embed) == {"db": applied["db"] | {"xml": edited}}


def test_force_overwrites_an_edit_but_keeps_a_copy(embed, applied, rollback, state_dir):
    edited = edit(embed, "db")
    result = rollback("--force")
    assert snapshot(embed) == applied
    (copy,) = state_dir.glob("*/*.xml")
    assert str(copy) in result.stderr
    assert (copy.read_text(), stat.S_IMODE(copy.stat().st_mode)) == (edited, 0o600)


def test_a_later_repin_is_an_edit_too(embed, applied, rollback):
    domain = embed.raw.lookupByName("db")
    domain.pinVcpu(0, tuple(not allowed for allowed in domain.vcpus()[1][0]))
    assert "repinned since (vCPU 0)" in rollback(status=2).stderr


def test_a_guest_that_someone_else_started_is_never_stopped(embed, applied, rollback):
    web = embed.raw.lookupByName("web")
    web.destroy()
    web.create()
    assert "web: it has been started since" in rollback(status=2).stderr
    rollback("--force")
    assert web.isActive() and not web.isPersistent()


def test_a_domain_removed_since_comes_back_only_by_force(embed, apply, rollback):
    domain = embed.raw.defineXML(database())
    before = snapshot(embed)
    apply("--domain", "db")
    domain.undefine()
    assert "undefined since" in rollback(status=2).stderr
    rollback("--force")
    assert snapshot(embed) == before


def take_snapshot(domain):
    domain.snapshotCreateXML("<domainsnapshot><name>s1</name></domainsnapshot>")


def take_checkpoint(domain):
    domain.create()
    domain.checkpointCreateXML("<domaincheckpoint><name>c1</name></domaincheckpoint>")
    domain.destroy()


def save(domain):
    domain.create()
    domain.managedSave()


@pytest.fixture
def three(embed, apply, tmp_path):
    """The middle one of three new domains."""
    images(tmp_path, "web1", "web2", "web3")
    (tmp_path / "three.yaml").write_text(THREE)
    apply(tmp_path / "three.yaml")
    return embed.raw.lookupByName("web2")


@pytest.mark.parametrize(
    ("event", "command"),
    [
        (take_snapshot, "snapshot-delete"),
        (take_checkpoint, "checkpoint-delete"),
        (save, "managedsave-remove"),
    ],
)
def test_force_stops_before_the_first_change_if_state_would_be_lost(
    embed, apply, rollback, three, event, command
):
    event(three)
    edit(embed, "web2")  # which alone, --force would overwrite
    during = snapshot(embed)
    for options in ([], ["--force"], ["--force", "--dry-run"]):
        assert f"virsh {command} web2" in rollback(*options, status=2).stderr
    assert snapshot(embed) == during and not journals_of(embed.uri).unfinished()
    assert "web2 was left as it is" in rollback("--keep-edits").stderr
    assert snapshot(embed) == {"web2": during["web2"]}
    apply(*NEW, "--cpus", "shared")


def test_a_snapshot_taken_while_rollback_asks_stops_all_of_it(embed, vmplace, three, monkeypatch):
    monkeypatch.setattr("vmplace.cli.output.confirm", lambda *_, **__: take_snapshot(three))
    assert "snapshots" in vmplace("rollback", "--force", "-c", embed.uri, status=2).stderr
    assert len(list_guests(embed)) == 3


def test_force_stops_before_the_first_change_if_a_name_is_in_the_way(embed, applied, rollback):
    db = embed.raw.lookupByName("db")
    db.destroy()
    db.rename("old")
    assert "virsh domrename old db" in rollback("--force", status=2).stderr
    db.undefine()
    embed.raw.defineXML(database())
    assert "another domain has its name" in rollback("--force", status=2).stderr
    assert embed.raw.lookupByName("web").isActive()


def test_no_disk_or_nvram_is_deleted(embed, apply, rollback, tmp_path):
    files = [tmp_path / name for name in ("code.fd", "vars.fd", "disk.img")]
    for path in files:
        path.write_bytes(b"\xf4" * 2**16)
    firmware = f"<loader readonly='yes' type='pflash'>{files[0]}</loader><nvram>{files[1]}</nvram>"
    disk = f"<disk type='file'><source file='{files[2]}'/><target dev='vda'/></disk>"
    xml = database(extra="<features><acpi/></features>", devices=disk)
    (tmp_path / "db.xml").write_text(xml.replace("</os>", f"{firmware}</os>"))
    apply("--domain", tmp_path / "db.xml", "--start")
    rollback()
    assert not list_guests(embed)
    assert all(path.stat().st_size == 2**16 for path in files)


def test_force_and_keep_edits_exclude_each_other(rollback):
    assert "pass one" in rollback("--force", "--keep-edits", status=2).stderr


def test_force_stops_before_the_first_change_if_old_cpus_are_offline(
    embed, apply, rollback, monkeypatch
):
    domain = embed.raw.defineXML(database())
    apply("--domain", "db")
    domain.create()
    planned = domain.vcpus()[1][0]
    domain.pinVcpu(0, tuple(not allowed for allowed in planned))
    apply("--domain", "db", "--live")
    monkeypatch.setattr(type(embed.raw), "getCPUMap", lambda _: (len(planned), planned, 1))
    assert "chcpu --enable" in rollback("--force", status=2).stderr
    assert not journals_of(embed.uri).unfinished()
