"""What differs between two placements, and when a running guest can get it."""

from dataclasses import replace

import pytest

from vmplace.model.diff import Aspect, MemoryObstacle, When, diff, memory_obstacle, running_diff
from vmplace.model.domain import Domain
from vmplace.model.placement import Cell, Placement, Topology
from vmplace.units import GIB

LIVE, LATER = When.LIVE, When.NEXT_START


def ids(*numbers):
    return frozenset(numbers)


OLD = Placement(
    "db",
    pins=(ids(2), ids(3)),
    cells=(Cell(ids(0, 1), GIB, ids(0), "restrictive"),),
    emulator=ids(0),
    iothreads={1: ids(0)},
)


def memory(**fields):
    return {"cells": (replace(OLD.cells[0], **fields),)}


@pytest.mark.parametrize(
    ("fields", "changes"),
    [
        ({}, {}),
        ({"name": "other"}, {}),
        (memory(memory_kib=GIB - 1), {}),
        ({"pins": (ids(3), ids(2))}, {Aspect.VCPU_PINS: LIVE}),
        ({"pins": (ids(), ids())}, {Aspect.VCPU_PINS: LATER}),
        ({"emulator": ids(1)}, {Aspect.EMULATOR_PIN: LIVE}),
        ({"iothreads": {1: ids(1)}}, {Aspect.IOTHREAD_PINS: LIVE}),
        ({"iothreads": {1: ids(0), 2: ids(0)}}, {Aspect.IOTHREADS: LATER}),
        ({"pins": (ids(2),)}, {Aspect.VCPU_COUNT: LATER, Aspect.VCPU_PINS: LATER}),
        ({"disabled": ids(1)}, {Aspect.VCPU_COUNT: LATER}),
        ({"topology": Topology(threads=2)}, {Aspect.TOPOLOGY: LATER}),
        ({"guest_numa": True}, {Aspect.GUEST_NUMA: LATER}),
        ({"shares": 200}, {Aspect.CPU_WEIGHT: LATER}),
        ({"locked": True}, {Aspect.LOCKING: LATER}),
        (memory(nodes=ids(1)), {Aspect.MEMORY_BINDING: LIVE}),
        (memory(nodes=ids()), {Aspect.MEMORY_BINDING: LATER}),
        (memory(mode="strict"), {Aspect.MEMORY_BINDING: LATER}),
        (memory(page_kib=2048), {Aspect.PAGE_SIZE: LATER}),
        (memory(memory_kib=2 * GIB), {Aspect.MEMORY_SIZE: LATER}),
    ],
)
def test_each_change_is_named_once_with_its_time(fields, changes):
    found = running_diff(Domain(OLD), replace(OLD, **fields))
    assert found.changes == changes
    assert bool(found) == bool(changes)
    assert list(diff(found.after_live, replace(OLD, **fields)).changes) == found.at(LATER)


def test_a_setting_is_not_a_move():
    assert not diff(OLD, replace(OLD, shares=200)).moves
    assert diff(OLD, replace(OLD, emulator=ids(1))).moves


def test_the_default_page_size_is_whichever_the_guest_started_with():
    started, defined = (replace(OLD, **memory(page_kib=kib)) for kib in (2048, 0))
    assert not diff(started, defined)
    assert diff(OLD, defined).at(LATER) == [Aspect.PAGE_SIZE]


@pytest.mark.parametrize(
    ("guest", "cgroups", "obstacle"),
    [
        (Domain(replace(OLD, **memory(page_kib=2048))), True, MemoryObstacle.HUGE_PAGES),
        (Domain(OLD, hostdevs=("0000:41:00.0",)), True, MemoryObstacle.LOCKED),
        (Domain(replace(OLD, locked=True)), True, MemoryObstacle.LOCKED),
        (Domain(replace(OLD, **memory(nodes=ids()))), True, MemoryObstacle.UNBOUND),
        (Domain(replace(OLD, **memory(mode="strict"))), True, MemoryObstacle.MODE),
        (Domain(replace(OLD, guest_numa=True)), True, MemoryObstacle.CELLS),
        (Domain(OLD), False, MemoryObstacle.NO_CGROUPS),
    ],
)
def test_memory_that_cannot_move_waits_while_the_pins_move(guest, cgroups, obstacle):
    assert memory_obstacle(guest, cgroups=cgroups) is obstacle
    cells = (replace(guest.placement.cells[0], nodes=ids(1)),)
    new = replace(guest.placement, pins=(ids(6), ids(7)), cells=cells)
    found = running_diff(guest, new, cgroups=cgroups)
    assert found.changes == {Aspect.MEMORY_BINDING: LATER, Aspect.VCPU_PINS: LIVE}
    assert found.after_live == replace(guest.placement, pins=new.pins)
