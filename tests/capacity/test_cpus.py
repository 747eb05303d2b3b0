"""Which cores a VM holds, and which it may use."""

from dataclasses import replace

import pytest

from tests.support.hosts import make_host
from tests.support.planning import plan_on, state_of, vm
from vmplace.capacity.cpus import Confinement, share_a_core
from vmplace.capacity.crowding import rivals
from vmplace.host.model import Node
from vmplace.idset import parse_ids
from vmplace.model.constraints import Constraints
from vmplace.model.placement import Cell, Placement
from vmplace.units import GIB

HOST = make_host(nodes=1)  # two nodes of eight cores; the sibling of CPU n is n+16


def pinned(name, *pins):
    cell = Cell(frozenset(range(len(pins))), GIB)
    return Placement(name, tuple(map(parse_ids, pins)), (cell,))


@pytest.mark.parametrize(
    ("pin", "shares"), [("17", True), ("1-3", True), ("2-4", False), ("0-31", False), ("", False)]
)
def test_a_pin_to_every_cpu_shares_no_core_just_as_no_pin(pin, shares):
    ours, theirs = pinned("ours", "1"), pinned("theirs", pin)
    assert share_a_core(HOST, ours, theirs) == share_a_core(HOST, theirs, ours) == shares
    assert rivals(state_of(HOST, [theirs]), [ours]) == ["theirs"] * shares


@pytest.mark.parametrize(
    ("constraints", "first_cpus"),
    [
        (Constraints(nodes=frozenset([1, 2])), "8-15"),
        (Constraints(nodes=frozenset([2])), "0-15"),
        (Constraints(per_l3=True), "4-7"),
    ],
)
def test_a_node_without_cpus_does_not_confine_vcpus(constraints, first_cpus):
    host = replace(HOST, nodes=(*HOST.nodes, Node(2, 64 * GIB)))
    limits = Confinement.of(host, constraints, frozenset([5]))
    assert {core.cpus[0] for core in host.cores if limits.allows(core)} == parse_ids(first_cpus)


@pytest.mark.parametrize("isolated", ["2-3,18-19", "1-3,17-19"])
def test_a_new_emulator_keeps_off_cores_that_were_isolated_for_something_else(isolated):
    host = make_host(sockets=1, nodes=1, l3=4, cmdline=f"isolcpus={isolated}")
    (planned,) = plan_on(host, vm("rt", 4, 4, realtime=True)).vms
    assert len(host.cores_of(planned.placement.emulator)) == 1
    assert planned.placement.thread_cpus.isdisjoint(parse_ids(isolated))
