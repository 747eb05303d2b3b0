"""The VMs of a destination make way for an arriving guest, and get the room back afterwards."""

import itertools
import json
import signal

import pytest

from tests.support.embed import small_domain
from tests.support.faults import around_libvirt, failure
from tests.support.said import Code

pytestmark = [pytest.mark.libvirt, pytest.mark.xdist_group("migration")]


def refusing(call):
    """Make every libvirt call of this name fail."""

    def around(name, real):
        if name == call:
            raise failure()
        return real()

    return around_libvirt(around)


@pytest.fixture
def pooled(site, vmplace):
    """Host b, on which a running shared VM floats on both cores. Returns its `apply` command."""
    spec = site.folder / "web.yaml"
    size = "vcpus: 1, memory: 8MiB, cpus: shared, hugepages: none"
    spec.write_text(f"hypervisor: qemu\nvms: [{{name: web, {size}}}]")
    apply = ["apply", spec, "-c", site.b.uri, "--policy", site.policy]
    vmplace(*apply, "--start", "--yes")
    site.write_fleet(c="closed: true")
    assert site.cores_of(site.b, "web") == [0, 1]
    return apply


@pytest.mark.parametrize("command", ["migrate", "drain"])
def test_a_shared_vm_makes_way_and_gets_its_core_back(site, vmplace, pooled, command):
    site.define(site.a, "vm")
    dry = json.loads(vmplace(*getattr(site, command)(), "--dry-run", "--format", "json").stdout)
    assert site.cores_of(site.b, "web") == [0, 1]
    done = json.loads(vmplace(*getattr(site, command)(), "--format", "json").stdout)
    for document in (dry, done):
        assert [move["vm"] for move in document["moves"]] == ["vm"]
        assert [entry["vm"] for entry in document["made_way"]] == ["web"]
    assert site.cores_of(site.b, "web") == [1 - site.core_of(site.b)]
    vmplace(*pooled, "--check")

    undo = ["rollback", "-c", site.b.uri, "--yes"]
    assert Code("cannot-undo") in vmplace(*undo, 2, status=2).stderr

    away = ["migrate", "vm", "-c", site.b.uri, "--to", site.c.uri, *site.common, "--yes"]
    assert Code("pools-restored", "web") in vmplace(*away).stderr
    assert site.cores_of(site.b, "web") == [0, 1]
    vmplace(*pooled, "--check")


def test_the_way_is_undone_if_the_migration_fails(site, vmplace, pooled):
    site.define(site.a, "vm")
    before = site.b.raw.lookupByName("web").XMLDesc(2)
    with refusing("migrate3"):
        document = json.loads(vmplace(*site.migrate(), "--format", "json", status=4).stdout)
    assert (document["moves"], document["made_way"], document["changed"]) == ([], [], False)
    assert document["error"]["status"] == 4
    assert site.copies() == {"a": "running"}
    assert site.cores_of(site.b, "web") == [0, 1]
    assert site.b.raw.lookupByName("web").XMLDesc(2) == before


def test_a_dedicated_guest_is_repinned_only_with_move_others(site, vmplace):
    """The other guest holds both cores: it runs on one, and is defined on the other."""
    site.define(site.a, "vm")
    theirs = site.define(site.b, "theirs", 0)
    theirs.pinVcpu(0, tuple(cpu == site.cpus[1] for cpu in range(site.cpus[1] + 1)))
    run = theirs.ID()
    assert (
        Code("does-not-fit", "theirs", "--move-others") in vmplace(*site.migrate(), status=3).stderr
    )
    with refusing("migrate3"):
        vmplace(*site.migrate(), "--move-others", status=4)
    assert theirs.vcpus()[1][0][site.cpus[1]]
    vmplace(*site.migrate(), "--move-others")
    assert {site.core_of(site.b), site.core_of(site.b, "theirs")} == {0, 1}
    assert site.b.raw.lookupByName("theirs").ID() == run


def test_a_signal_while_way_is_made_undoes_it_and_ends_the_drain(site, vmplace, pooled):
    site.define(site.a, "vm")
    site.a.raw.defineXML(small_domain("later", mib=4))

    def around(name, call):
        if name == "pinVcpu":
            signal.raise_signal(signal.SIGTERM)
        return call()

    with around_libvirt(around):
        assert Code("signalled") in vmplace(*site.drain(), status=4).stderr
    assert (site.copies(), site.copies("later")) == ({"a": "running"}, {"a": "off"})
    assert site.cores_of(site.b, "web") == [0, 1]


@pytest.mark.parametrize("step", [14, pytest.param(2, marks=pytest.mark.slow)])
def test_a_kill_at_each_step_of_making_way(site, vmplace, pooled, state_dir, step):
    """Whether the next run finds the guest arrived or not, no core is lost or given out twice."""
    site.define(site.a, "vm", start=False)
    there = site.migrate()
    back = ["migrate", "vm", "-c", site.b.uri, "--to", site.a.uri, *site.common, "--yes"]
    vmplace(*there), vmplace(*back)  # the files that a first lock writes are no steps
    for point in itertools.count(1, step):
        if not site.killed_at(point, there):
            break
        vmplace(*back)
        assert site.copies() == {"a": "off"}
        assert (site.copies("web"), site.cores_of(site.b, "web")) == ({"b": "running"}, [0, 1])
        assert not list(state_dir.glob("migrations/*.json"))
        assert not list(state_dir.glob("*/*ing.json"))
        vmplace(*pooled, "--check")
    assert point > 16
    assert site.cores_of(site.b, "web") == [1 - site.core_of(site.b)]
