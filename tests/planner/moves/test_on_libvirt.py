"""`apply --move-others` and `rollback` on libvirt's real QEMU driver, with two cores for guests."""

import os
from pathlib import Path

import pytest
from lxml import etree

from tests.hypervisor.guests import PASSWORD, database, stored
from tests.support.embed import embed_root
from tests.support.faults import AT_ONCE
from vmplace import probe
from vmplace.idset import format_ids

pytestmark = pytest.mark.libvirt
SPEC = "vms: [{name: new, vcpus: 1, memory: 32MiB, hugepages: none, cpus: dedicated}]"


@pytest.fixture
def crowded(embed, vmplace, tmp_path):
    """A guest with its vCPU on one core and its other threads on the second. Gives `apply`."""
    *rest, first, second = probe(uri=embed.uri).cores
    pins = (
        f"<cputune><vcpupin vcpu='0' cpuset='{first.cpus[0]}'/>"
        f"<emulatorpin cpuset='{second.cpus[0]}'/>"
        f"<iothreadpin iothread='1' cpuset='{second.cpus[0]}'/></cputune>"
    )
    embed.raw.defineXML(database(extra=pins)).create()
    (spec := tmp_path / "spec.yaml").write_text(SPEC)
    kept = format_ids(cpu for core in rest for cpu in core.cpus)
    reserve = ("--reserve-cpus", kept) if rest else ("--reserve-cores", 0)
    options = (spec, *reserve, "--hypervisor", "qemu", "-c", embed.uri, "--yes")
    return lambda *more, status=0: vmplace("apply", *options, *more, status=status)


def threads_of(embed, name):
    """The CPUs of QEMU's main, vCPU and I/O threads. Without cgroups, libvirt repins no others."""
    pid = (embed_root(embed.uri) / f"run/qemu/{name}.pid").read_text().strip()
    threads = [
        task.name
        for task in Path(f"/proc/{pid}/task").iterdir()
        if (task / "comm").read_text().startswith(("CPU", "IO iothread"))
    ]
    assert threads
    return set().union(*(os.sched_getaffinity(int(thread)) for thread in (pid, *threads)))


def defined_pins(embed):
    return [etree.fromstring(stored(embed, name)).xpath("//@cpuset") for name in ("db", "new")]


def test_a_running_guest_makes_room_and_gets_its_place_back(embed, vmplace, crowded):
    before, cpus = stored(embed, "db"), threads_of(embed, "db")
    assert "pass --move-others" in crowded("--start", "--live", status=3).stderr
    assert stored(embed, "db") == before

    assert "db" in crowded("--move-others", "--start", "--live").output
    assert threads_of(embed, "db").isdisjoint(threads_of(embed, "new"))
    moved = etree.fromstring(stored(embed, "db"))
    assert moved.xpath("devices/graphics/@passwd") == [PASSWORD]
    assert moved.find("metadata/{urn:o}owner") is not None
    assert "nothing to change" in crowded("--move-others", "--start", "--live").output

    vmplace("rollback", *AT_ONCE, "-c", embed.uri, "--yes")
    assert [domain.name() for domain in embed.raw.listAllDomains()] == ["db"]
    assert (stored(embed, "db"), threads_of(embed, "db")) == (before, cpus)


def test_a_move_that_is_only_defined_is_finished_by_a_later_apply(embed, crowded):
    cpus = threads_of(embed, "db")
    crowded("--move-others")
    planned = defined_pins(embed)
    assert threads_of(embed, "db") == cpus
    crowded("--live", "--start")
    assert defined_pins(embed) == planned
    assert threads_of(embed, "db").isdisjoint(threads_of(embed, "new"))


def test_a_stopped_domain_that_makes_room_is_not_started(embed, crowded):
    db = embed.raw.lookupByName("db")
    db.destroy()
    db.setAutostart(1)
    crowded("--move-others", "--start")
    assert embed.raw.lookupByName("new").isActive()
    assert not db.isActive()
