"""A fix places the emulator and the I/O threads by the planner's rule, and only if it must."""

from dataclasses import replace

import pytest

from tests.audit.domains import HOST, xml
from tests.audit.fix.fixing import fixed
from tests.support.hosts import make_host
from vmplace.idset import parse_ids
from vmplace.model.diff import Aspect, diff

FIFO = "<vcpusched vcpus='2-3' scheduler='fifo' priority='1'/>"


@pytest.mark.parametrize("emulator", ["4", "0", "0,4", None])
def test_on_arm_the_emulator_moves_to_a_free_core_of_the_vcpus_kind(emulator):
    host = make_host(sockets=1, nodes=1, l3=1, cores=8, threads=1, arch="aarch64", vendor="")
    cores = (replace(core, kind="slow") if core.cpus[0] < 4 else core for core in host.cores)
    text = xml("a", (4, 5), threads=1, emulator=emulator).replace("x86_64", "aarch64")
    result = fixed(replace(host, cores=tuple(cores)), [text.replace("q35", "virt")])
    old, new = result.placements("a")
    assert (new.pins, new.emulator) == (old.pins, {6})
    assert result.after.report.faults == ()


@pytest.mark.parametrize("emulator", ["3", "3,35", "3-4", "8"])
@pytest.mark.parametrize("scheduler", ["", FIFO])
def test_a_fix_of_the_topology_leaves_the_emulator_and_io_threads_alone(emulator, scheduler):
    tune = f"{scheduler}<iothreadpin iothread='1' cpuset='5'/>"
    text = xml(threads=1, emulator=emulator, cputune=tune, extra="<iothreads>1</iothreads>")
    old, new = fixed(HOST, [text]).placements("a")
    assert list(diff(old, new).changes) == [Aspect.TOPOLOGY]
    assert new.emulator == parse_ids(emulator)


def test_a_real_time_guest_that_changes_nodes_still_has_a_core_for_its_emulator():
    big = xml("big", (4, 36, 5, 37), gib=24)
    result = fixed(HOST, [xml("a", emulator="3", cputune=FIFO, gib=12), big])
    new = result.placements("a")[1]
    (core,) = HOST.cores_of(new.emulator)
    assert HOST.nodes_of(new.cpus) == {core.node} != {0}
    assert result.fix.plan.host_cpus.union(new.cpus).isdisjoint(core.cpus)
