"""The pools and mounts that `enforce` makes. Each node has 32 GiB, of which the host keeps 10%."""

import pytest

from tests.audit.domains import HUGE, cores, xml
from tests.support.machinefiles import placed
from vmplace.host import hook
from vmplace.host.model import Pages
from vmplace.units import GIB, MIB


def huge(name, core, gib=4, **parts):
    return xml(name, cores(core), gib=gib, **{"backing": HUGE, "extra": placed(), **parts})


def test_pools_hold_vmplaces_domains_and_those_that_start_at_boot(machine, enforce):
    machine.define(huge("own", 1), "own")
    machine.define(huge("theirs", 2, gib=2, extra=""), "theirs", autostart=True)
    machine.define(huge("template", 3, extra=""), "template")
    machine.run(huge("transient", 4), defined=False)
    enforce()
    assert [machine.pages(node, GIB) for node in range(4)] == [6, 0, 0, 0]
    where = machine.root / "dev/hugepages1G"
    assert machine.calls() == [f"mount -t hugetlbfs -o pagesize=1G,nosuid,nodev hugetlbfs {where}"]


def test_no_pool_shrinks(machine, enforce):
    machine.pages(0, GIB, 9)
    machine.define(huge("a", 1), "a")
    machine.define(huge("b", 9, nodes="1"), "b")
    enforce()
    (machine.root / "etc/libvirt/qemu/b.xml").unlink()
    enforce()
    enforce("--remove")
    assert (machine.pages(0, GIB), machine.pages(1, GIB)) == (9, 4)


def test_pages_that_are_set_aside_come_on_top(machine, enforce, host_policy):
    host_policy.parent.mkdir()
    host_policy.write_text("set_aside: [{name: ovs, hugepages: [{node: 0, size: 1G, count: 3}]}]")
    machine.define(huge("a", 1), "a")
    enforce()
    assert machine.pages(0, GIB) == 7


def test_stopped_domains_on_the_same_cores_run_in_turn_and_share_their_pages(machine, enforce):
    for name, gib in (("a", 4), ("b", 6)):
        machine.define(huge(name, 1, gib), name)
    enforce()
    assert machine.pages(0, GIB) == 6


def test_memory_on_several_nodes_takes_the_spare_pages_first(machine, enforce):
    machine.pages(1, GIB, 6)
    machine.define(huge("a", 1, gib=8, nodes="0-1"), "a")
    enforce()
    assert (machine.pages(0, GIB), machine.pages(1, GIB)) == (1, 7)


def test_pools_take_neither_the_hosts_memory_nor_that_of_running_guests(machine, enforce):
    machine.run(xml("plain", cores(5), gib=12))
    machine.define(huge("later", 1, gib=10), "later")
    machine.define(huge("wanted", 2, gib=10), "wanted", autostart=True)
    assert enforce()["codes"] == [("pool-no-room", "later")]
    assert machine.pages(0, GIB) == 10


@pytest.mark.parametrize(
    "files",
    [
        {hook.QEMU_HOOK: "#!/bin/sh", hook.PAGES: hook.pages_text({"a": [Pages(0, GIB, 4)]})},
        {"etc/libvirt/hooks/qemu": "echo 4 >/proc/sys/vm/nr_hugepages"},
    ],
)
def test_pages_that_a_hook_lends_are_not_made(machine, enforce, files):
    machine.write(files)
    machine.define(huge("a", 1), "a")
    enforce()
    assert machine.pages(0, GIB) == 0 and machine.calls()  # the mount is still needed


def test_the_units_do_not_ask_again_for_pages_that_the_kernel_could_not_find(
    machine, enforce, monkeypatch
):
    asked = []
    monkeypatch.setattr("vmplace.enforce.acting._write", lambda _, count: asked.append(count))
    machine.define(huge("a", 1, backing=HUGE.replace("'1' unit='G'", "'2' unit='M'")), "a")
    assert len(enforce("--unit", "change", status=4)["failures"]) == 1
    assert enforce("--unit", "change")["codes"] == [("pool-short",)]
    assert asked == [str(4 * GIB // (2 * MIB))]
    enforce(status=4)
    assert len(asked) == 2
