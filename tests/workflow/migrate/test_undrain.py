"""A drained host takes no VMs, and `undrain` brings its own back."""

import itertools
import json

import pytest

import vmplace as api
from tests.support.said import Code, raising

pytestmark = [pytest.mark.libvirt, pytest.mark.xdist_group("migration")]

NEW = ["--vms", 1, "--vcpus", 1, "--memory", "8MiB", "--hugepages", "none", "--hypervisor", "qemu"]


def command(site, verb, host, *more):
    return [verb, host, "--fleet", site.fleet, *site.common, "--yes", *more]


def moves(result):
    return [(move["vm"], move["from"], move["to"]) for move in json.loads(result.stdout)["moves"]]


def test_another_admin_brings_the_guests_back_to_their_cores(site, vmplace, tmp_path, monkeypatch):
    site.write_fleet(c="closed: true")
    site.define(site.a, "vm", 1).setAutostart(1)
    site.define(site.a, "cold", 0, start=False)
    assert moves(vmplace(*site.drain("--format", "json"))) == [("vm", "a", "b"), ("cold", "a", "b")]

    monkeypatch.setenv("VMPLACE_STATE_DIR", str(tmp_path / "another admin"))
    undrain = command(site, "undrain", "a", "--format", "json")
    assert moves(vmplace(*undrain, "--dry-run")) == [("vm", "b", "a"), ("cold", "b", "a")]
    assert site.copies() == {"b": "running"}
    assert moves(vmplace(*undrain)) == [("vm", "b", "a"), ("cold", "b", "a")]
    assert (site.copies(), site.copies("cold")) == ({"a": "running"}, {"a": "off"})
    assert (site.core_of(site.a), site.core_of(site.a, "cold")) == (1, 0)
    assert site.a.raw.lookupByName("vm").autostart()
    assert not json.loads(vmplace(*undrain).stdout)["changed"]


@pytest.mark.parametrize("old", [0, 1])
def test_a_guest_gets_its_old_core_if_that_is_free_and_else_another(site, vmplace, old):
    site.define(site.a, "vm", old, start=False)
    for taken in (False, True):
        vmplace(*site.drain())
        if taken:
            site.define(site.a, "squatter", old, start=False)
        vmplace(*command(site, "undrain", "a"))
        assert site.core_of(site.a) == (1 - old if taken else old)


def test_a_drained_host_takes_no_vm_from_any_command(site, vmplace):
    site.write_fleet(c="closed: true")
    site.define(site.b, "vm", start=False)
    alone, fleet = (
        ["--policy", site.policy, *w] for w in (["-c", site.a.uri], ["--fleet", site.fleet])
    )
    saved = site.folder / "saved"
    vmplace("plan", *NEW, *alone, "--out-dir", saved)
    vmplace(*site.drain())

    back = ["migrate", "vm", "-c", site.b.uri, "--to", site.a.uri, *site.common, "--yes"]
    assert Code("drained") in vmplace("plan", *NEW, *alone).stderr
    refused = (
        back,
        ["apply", *NEW, *alone, "--yes"],
        ["apply", saved / "plan.json", *alone, "--yes"],
    )
    for arguments in refused:
        assert Code("drained") in vmplace(*arguments, status=3).stderr
    assert "undrain" in vmplace(*command(site, "drain", "b"), status=3).stderr
    counted = vmplace("capacity", *NEW[2:], *fleet, "--format", "json").stdout
    assert [host["count"] for host in json.loads(counted)["hosts"]] == [0, 1, 0]
    vmplace("apply", *NEW, *fleet, "--yes")
    assert not site.a.raw.listAllDomains()

    vmplace(*command(site, "undrain", "a"))
    vmplace(*back)


def test_a_host_stays_drained_until_all_are_back_or_left(site, vmplace):
    site.define(site.a, "vm", start=False)
    site.define(site.a, "gone", 1, start=False)
    site.write_fleet(c="closed: true")
    vmplace(*site.drain())
    site.b.raw.lookupByName("gone").undefine()
    for core in (0, 1):
        site.define(site.a, f"squatter{core}", core, start=False)
    undrain = command(site, "undrain", "a")
    assert Code("does-not-fit", "vm", "squatter0") in vmplace(*undrain, status=3).stderr
    site.a.raw.lookupByName("squatter0").undefine()

    site.fleet.write_text(site.fleet.read_text().replace("/c/libvirt/", "/gone/libvirt/"))
    assert Code("unreachable", "gone") in vmplace(*undrain, status=4).stderr
    assert site.copies() == {"a": "off"}
    site.write_fleet()
    assert Code("gone", "gone") in vmplace(*undrain).stderr

    vmplace(*site.drain())
    vmplace(*undrain, "--leave-guests")
    vmplace(*undrain)
    assert not site.a.raw.listAllDomains()


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_guest_that_passed_through_a_second_drained_host_ends_at_home(site, vmplace, order):
    site.define(site.a, "vm", start=False)
    site.write_fleet(c="closed: true")
    vmplace(*site.drain())
    site.write_fleet()
    site.define(site.b, "theirs", 1 - site.core_of(site.b), start=False)
    vmplace(*command(site, "drain", "b"))
    assert site.copies() == site.copies("theirs") == {"c": "off"}
    for host in order:
        vmplace(*command(site, "undrain", host))
    assert (site.copies(), site.copies("theirs")) == ({"a": "off"}, {"b": "off"})


@pytest.mark.parametrize(
    ("killed", "step"),
    [("undrain", 28), *(pytest.param(c, 2, marks=pytest.mark.slow) for c in ("undrain", "drain"))],
)
def test_after_a_kill_at_each_step_undrain_brings_all_back(site, vmplace, state_dir, killed, step):
    for core in (0, 1):
        site.define(site.a, f"vm{core}", core, start=False).setAutostart(1)
    undrain = command(site, "undrain", "a")
    for point in itertools.count(1, step):
        if killed == "undrain":
            vmplace(*site.drain())
        died = site.killed_at(point, undrain if killed == "undrain" else site.drain())
        vmplace(*undrain)
        for core in (0, 1):
            assert (site.copies(f"vm{core}"), site.core_of(site.a, f"vm{core}")) == (
                {"a": "off"},
                core,
            )
            assert site.a.raw.lookupByName(f"vm{core}").autostart()
        assert not list(state_dir.glob("migrations/*.json"))
        if not died:
            break
    assert point > 20


@pytest.mark.slow
@pytest.mark.parametrize("back", [["undrain", "a"], ["migrate", "vm", "--to", "c"]])
def test_a_migration_that_marked_only_its_source_is_finished(site, vmplace, back):
    site.define(site.a, "vm", start=False)
    site.write_fleet(c="closed: true")
    vmplace(*site.drain())
    site.write_fleet()
    again = [*back, "--fleet", site.fleet, *site.common, "--yes"]
    point = itertools.count(1, 2)
    while not any("migration-" in secret.usageID() for secret in site.b.raw.listAllSecrets()):
        assert site.killed_at(next(point), again)
    vmplace(*again)
    assert list(site.copies()) == [back[-1]]


def test_from_python(site):
    site.define(site.a, "vm", start=False)
    site.write_fleet(c="closed: true")
    for check in (True, False):
        result = api.drain("a", site.fleet, check=check, policy=site.policy)
        assert result.changed and [(m.vm, m.source, m.to) for m in result.moves] == [
            ("vm", "a", "b")
        ]
        assert list(site.copies()) == ["a" if check else "b"]
    assert not api.drain("a", site.fleet, check=True).changed
    assert not api.drain("a", site.fleet).changed
    assert api.undrain("a", site.fleet, policy=site.policy).moves[0].to == "a"
    assert api.migrate("vm", site.c.uri, uri=site.a.uri, policy=site.policy, timeout=9).changed
    assert site.copies() == {"c": "off"}
    for wrong in ({"postcopy": True}, {"copy_disk": "/a"}, {"tls": True, "plaintext": True}):
        with raising(Code("usage")):
            api.migrate("vm", "b", fleet=site.fleet, **wrong)


@pytest.mark.slow
def test_each_host_in_turn_with_no_drift(site, vmplace):
    site.write_fleet(c="closed: true")
    spec, size = site.folder / "spec.yaml", "vcpus: 1, memory: 8MiB, hugepages: none"
    vms = f"[{{name: db, {size}}}, {{name: web, count: 2, cpus: shared, {size}}}]"
    spec.write_text(f"hypervisor: qemu\nvms: {vms}")
    apply = ["apply", spec, "--fleet", site.fleet, "--policy", site.policy]
    vmplace(*apply, "--start", "--yes")
    names = ("db", "web1", "web2")
    before = [site.copies(name) for name in names]
    for host, verb in itertools.product("ab", ("drain", "undrain")):
        vmplace(*command(site, verb, host))
        vmplace(*apply, "--check")
    assert [site.copies(name) for name in names] == before
