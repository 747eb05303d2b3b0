"""Which differences between a plan's host and the real one make the plan stale."""

from dataclasses import replace

import pytest

from tests.support.hosts import make_host
from tests.support.planning import plan_for
from vmplace.errors import InputError
from vmplace.host.model import Device, Pool
from vmplace.model.request import Spec, VmRequest
from vmplace.units import MIB
from vmplace.workflow.apply.host import check_host

HOST = make_host(devices=(Device("0000:41:00.0", 1),))


def check(host):
    check_host(plan_for(HOST, Spec((VmRequest("a"),))), host, "qemu:///system")


def each_node(change):
    return replace(HOST, nodes=tuple(replace(node, **change(node)) for node in HOST.nodes))


def each_core(change):
    return replace(HOST, cores=tuple(replace(core, **change(core)) for core in HOST.cores))


@pytest.mark.parametrize(
    ("host", "reason"),
    [
        (make_host(threads=1), "it has CPUs 0-127, not 0-63"),
        (each_core(lambda c: {"cpus": (2 * c.cpus[0], 2 * c.cpus[0] + 1)}), "other siblings"),
        (make_host(nodes=2, l3=4), "CPU 8 is on node 1, not 0"),
        (make_host(alternate=True), "other sockets"),
        (make_host(l3=1, cores=8), "other L3 groups"),
        (make_host(gib=16), "node 0 has 32 GiB, not 16 GiB"),
        (make_host(arch="aarch64"), "x86_64, not aarch64"),
        (make_host(devices=(Device("0000:41:00.0", 2),)), "is on node 1, not 2"),
        (make_host(hypervisor="xen"), "runs xen guests"),
    ],
)
def test_another_topology_is_refused(host, reason):
    with pytest.raises(InputError, match=reason):
        check(host)


@pytest.mark.parametrize(
    "host",
    [
        each_node(lambda node: {"memory_kib": node.memory_kib - 100 * MIB}),
        each_node(lambda node: {"pools": (Pool(2 * MIB, 9, 3),)}),
        each_core(lambda core: {"socket": 5 - core.socket, "l3": core.l3 + 100}),
        each_core(lambda core: {"l3": None}),
        replace(HOST, name="renamed", isolated=frozenset({1}), cmdline="quiet", devices=()),
    ],
)
def test_what_a_reboot_or_another_source_changes_is_accepted(host):
    check(host)
