"""Two admins, each with a state folder, at work on the same hosts."""

import json
import signal

import pytest

from vmplace.hypervisor.connection import connect
from vmplace.hypervisor.identity import identity_of
from vmplace.hypervisor.migration.marks import marks_on
from vmplace.workflow.apply import applying

pytestmark = [pytest.mark.libvirt, pytest.mark.xdist_group("migration")]

RACES = [4, pytest.param(50, marks=pytest.mark.slow)]
KILLED_AFTER = """
import os, libvirt
from vmplace.cli.main import main
call = libvirt.{0}
libvirt.{0} = lambda *given: (call(*given), os.kill(os.getpid(), 9))
main()
"""


@pytest.fixture
def at_once(site, tmp_path):
    """Run each command as another admin. Returns their exit statuses and what they printed."""

    def run(*commands):
        folders = (str(tmp_path / f"admin{number}") for number in range(len(commands)))
        runs = [site.spawn(c, VMPLACE_STATE_DIR=f) for c, f in zip(commands, folders, strict=True)]
        said = [run.communicate()[0] for run in runs]
        return [run.returncode for run in runs], said

    return run


@pytest.fixture
def killed(site):
    """Run a command as this admin, and kill it after its first libvirt call of a kind."""

    def run(command, call="virConnect.defineXML"):
        process = site.spawn(command, ("-c", KILLED_AFTER.format(call)))
        said = process.communicate()[0]
        assert process.returncode == -signal.SIGKILL, said

    return run


def apply(site, mib=8, where=None):
    """The arguments that apply a spec of three VMs."""
    spec = site.folder / f"{mib}.yaml"
    sizes = f"count: 3, vcpus: 1, memory: {mib}MiB, cpus: shared, hugepages: none"
    spec.write_text(f"hypervisor: qemu\nvms: [{{name: web, {sizes}}}]")
    return ["apply", spec, *(where or ("-c", site.a.uri)), "--policy", site.policy, "--yes"]


def migrate(site, source, destination):
    return ["migrate", "vm", "-c", source.uri, "--to", destination.uri, *site.common, "--yes"]


def sizes(host):
    return {domain.name(): domain.maxMemory() >> 10 for domain in host.raw.listAllDomains()}


def uuids(host):
    return {domain.UUIDString() for domain in host.raw.listAllDomains()}


def identity(host):
    with connect(host.uri) as connection:
        return identity_of(connection)


def marks(host):
    with connect(host.uri) as connection:
        return marks_on(connection)


@pytest.mark.parametrize("races", RACES)
def test_a_vm_sent_to_two_hosts_at_once_is_on_one(site, at_once, races):
    site.define(site.a, "vm", start=False).setAutostart(1)
    home = site.a
    for _ in range(races):
        others = [host for host in site.hosts if host is not home]
        statuses, said = at_once(*(migrate(site, home, other) for other in others))
        assert sorted(statuses) == [0, 2], said
        home = others[statuses.index(0)]
        assert site.copies() == {home.name: "off"}
        assert home.raw.lookupByName("vm").autostart()


@pytest.mark.parametrize("races", RACES)
def test_the_same_edit_applied_at_once_stays(site, at_once, races):
    for mib in range(8, 8 + 2 * races, 2):
        command = apply(site, mib)
        statuses, said = at_once(command, command)
        assert statuses == [0, 0], said
        assert sizes(site.a) == {"web1": mib, "web2": mib, "web3": mib}
    assert len(list(site.folder.glob("admin*/*/*.applied.json"))) == races


def test_migrations_in_opposite_directions_do_not_wait_for_each_other(site, at_once):
    site.define(site.a, "vm", start=False)
    site.define(site.b, "other", start=False)
    back = ["migrate", "other", *migrate(site, site.b, site.a)[2:]]
    statuses, said = at_once(migrate(site, site.a, site.b), back)
    assert statuses == [0, 0], said
    assert (site.copies(), site.copies("other")) == ({"b": "off"}, {"a": "off"})


def test_one_spec_applied_to_a_fleet_at_once_makes_each_vm_once(site, at_once):
    command = apply(site, where=("--fleet", site.fleet))
    statuses, said = at_once(command, command)
    assert statuses == [0, 0], said
    assert sorted(name for host in site.hosts for name in sizes(host)) == ["web1", "web2", "web3"]


def test_recovery_keeps_a_killed_apply_that_another_admin_has_completed(
    site, killed, at_once, vmplace
):
    killed(apply(site))
    assert len(uuids(site.a)) == 1
    assert at_once(apply(site))[0] == [0]
    theirs = uuids(site.a)
    for options in ((), ("--keep-edits",)):
        vmplace("rollback", "-c", site.a.uri, "--yes", *options, status=2)
    vmplace(*apply(site))
    assert uuids(site.a) == theirs and len(theirs) == 3
    vmplace(*apply(site), "--check")


def test_another_admin_resumes_the_guests_that_a_killed_apply_left_paused(site, killed, at_once):
    command = [*apply(site), "--start"]
    killed(command, "virDomain.createWithFlags")
    assert site.copies("web1") == {"a": "paused"}
    assert at_once(command)[0] == [0]
    assert [site.copies(f"web{number}") for number in (1, 2, 3)] == [{"a": "running"}] * 3


def test_a_fleets_apply_does_not_make_a_vm_again_that_has_just_been_migrated(
    site, at_once, vmplace, monkeypatch
):
    command = apply(site, where=("--fleet", site.fleet))
    site.write_fleet(a="closed: true", c="closed: true")
    vmplace(*command)
    site.write_fleet()
    first = min(site.hosts, key=identity)  # the apply has this one locked while it plans
    source, destination = (host for host in site.hosts if host is not first)
    if source is not site.b:
        vmplace("migrate", "web1", *migrate(site, site.b, source)[2:])

    def plan_then_migrate(*given, plan=applying.plan_hosts):
        planned = plan(*given)
        assert at_once(["migrate", "web1", *migrate(site, source, destination)[2:]])[0] == [0]
        return planned

    monkeypatch.setattr(applying, "plan_hosts", plan_then_migrate)
    vmplace(*command, status=2)
    assert site.copies("web1") == {destination.name: "off"}


def test_recovery_undoes_a_killed_apply_if_nobody_has_come_since(site, killed, at_once, vmplace):
    killed(apply(site))
    assert at_once([*apply(site), "--dry-run"])[0] == [0]
    vmplace("rollback", "-c", site.a.uri, "--yes")
    assert not uuids(site.a)


def test_a_half_migrated_vm_is_left_alone_until_any_admin_finishes_it(
    site, killed, at_once, vmplace, state_dir
):
    site.define(site.a, "vm", start=False).setAutostart(1)
    killed(migrate(site, site.a, site.b))
    assert site.copies() == {"a": "off", "b": "off"}
    place = ["apply", "--domain", "vm", "--policy", site.policy, "--yes", "-c", site.a.uri]
    for command in (migrate(site, site.a, site.c), migrate(site, site.b, site.c), place):
        (status,), (said,) = at_once(command)
        assert status == 2 and "has not finished" in said
    assert site.copies() == {"a": "off", "b": "off"}

    statuses, said = at_once(site.drain())
    assert statuses == [0], said
    (home,) = (host for host in site.hosts if host.name in site.copies())
    assert home.raw.lookupByName("vm").autostart() and not any(map(marks, site.hosts))
    if home is site.c:
        assert at_once(migrate(site, site.c, site.b))[0] == [0]

    # The first admin's record is out of date, and must not be acted on.
    site.b.raw.lookupByName("vm").setAutostart(0)
    vmplace(*migrate(site, site.a, site.b))
    assert site.copies() == {"b": "off"} and not site.b.raw.lookupByName("vm").autostart()
    assert not list((state_dir / "migrations").iterdir())


def test_a_migration_that_an_earlier_release_left_is_finished(site, killed, vmplace, state_dir):
    site.define(site.a, "vm", start=False).setAutostart(1)
    killed(migrate(site, site.a, site.b))
    for host in site.hosts:
        for secret in host.raw.listAllSecrets():
            secret.undefine()
    (path,) = (state_dir / "migrations").iterdir()
    record = json.loads(path.read_text()) | {"version": 1}
    del record["source"]["id"], record["destination"]["id"]
    path.write_text(json.dumps(record))
    vmplace(*migrate(site, site.a, site.b))
    assert site.copies() == {"b": "off"} and site.b.raw.lookupByName("vm").autostart()
