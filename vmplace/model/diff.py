"""What differs between two placements, and whether a running guest can take each change."""

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum

from vmplace.arithmetic import ceil_div
from vmplace.frozen import frozen
from vmplace.model.domain import Domain
from vmplace.model.placement import DEFAULT_HUGE_PAGES, Cell, Placement
from vmplace.model.saving import INVARIANT_TSC
from vmplace.units import MIB


class Aspect(Enum):
    """A part of a placement that can differ. The value is what messages call it."""

    VCPU_COUNT = "vCPU count"
    VCPU_PINS = "vCPU pins"
    EMULATOR_PIN = "emulator pin"
    IOTHREAD_PINS = "I/O thread pins"
    IOTHREADS = "I/O threads"
    TOPOLOGY = "CPU topology"
    CELLS = "cells"
    GUEST_NUMA = "guest NUMA"  # whether the guest is told of its cells
    DISTANCES = "cell distances"
    MEMORY_BINDING = "memory binding"
    PAGE_SIZE = "page size"
    MEMORY_SIZE = "memory size"
    REALTIME = "real-time scheduling"
    CPU_WEIGHT = "CPU weight"
    LOCKING = "memory locking"
    CACHE = "cache passthrough"
    MEMORY_SOURCE = "memory source"  # only `domain_diff` sees this and the next
    TSC = "TSC"


PINS = (Aspect.VCPU_PINS, Aspect.EMULATOR_PIN, Aspect.IOTHREAD_PINS)
VCPUS_OR_MEMORY = frozenset([Aspect.VCPU_PINS, Aspect.MEMORY_BINDING])
# These can change while every thread and page stays where it is.
_SETTINGS = (
    Aspect.GUEST_NUMA,
    Aspect.MEMORY_SOURCE,
    Aspect.TSC,
    Aspect.DISTANCES,
    Aspect.REALTIME,
    Aspect.CPU_WEIGHT,
    Aspect.LOCKING,
    Aspect.CACHE,
)


class When(Enum):
    """The earliest that a change can reach a running guest."""

    LIVE = "live"
    NEXT_START = "next VM start"


class MemoryObstacle(Enum):
    """Why libvirt cannot move a running guest's memory. The value follows "as" in a message."""

    HUGE_PAGES = "it is on huge pages"
    LOCKED = "it is locked in place"
    UNBOUND = "it is not bound in restrictive mode"
    MODE = "it is bound in another mode than restrictive"
    CELLS = "the guest is told of its NUMA cells"
    NO_CGROUPS = "this connection has no cgroups"


def memory_obstacle(domain: Domain, *, cgroups: bool = True) -> MemoryObstacle | None:
    """What keeps a running guest's memory on its nodes, or None if libvirt can move it.

    libvirt moves memory through the guest's cgroup, which only the system's daemon has.
    """
    placement = domain.placement
    obstacles = {
        MemoryObstacle.HUGE_PAGES: placement.on_huge_pages,
        MemoryObstacle.LOCKED: placement.locked or bool(domain.hostdevs) or domain.confidential,
        MemoryObstacle.UNBOUND: not placement.memory_nodes,
        MemoryObstacle.MODE: placement.cells[0].mode != "restrictive",
        MemoryObstacle.CELLS: placement.guest_numa,  # a cell's own binding never changes live
        MemoryObstacle.NO_CGROUPS: not cgroups,
    }
    return next((obstacle for obstacle, applies in obstacles.items() if applies), None)


@frozen
class Diff:
    """The changes from one placement to another. It is false if there are none."""

    changes: Mapping[Aspect, When]  # in the order of `Aspect`
    after_live: Placement  # the old placement with only the live changes made

    def __bool__(self) -> bool:
        return bool(self.changes)

    def at(self, when: When) -> list[Aspect]:
        """The changes that can be made live, or those that must wait."""
        return [aspect for aspect, earliest in self.changes.items() if earliest is when]

    def without(self, *aspects: Aspect) -> "Diff":
        """The other changes."""
        return replace(self, changes={a: w for a, w in self.changes.items() if a not in aspects})

    @property
    def moves(self) -> bool:
        """Whether any thread or memory is placed differently, and not only a setting changed."""
        return any(aspect not in _SETTINGS for aspect in self.changes)


def diff(old: Placement, new: Placement, *, memory_moves: bool = False) -> Diff:
    """Compare two placements. For a guest whose `Domain` is at hand, use `running_diff`."""
    after_live = _after_live(old, new, memory_moves)
    waiting = _differing(after_live, new)
    changes = {a: When.NEXT_START if a in waiting else When.LIVE for a in _differing(old, new)}
    return Diff(changes, after_live)


def running_diff(guest: Domain, new: Placement, *, cgroups: bool = True) -> Diff:
    """Compare a guest as it runs with a placement, counting on its memory to move if it can."""
    return diff(guest.placement, new, memory_moves=not memory_obstacle(guest, cgroups=cgroups))


def domain_diff(guest: Domain, new: Domain, *, cgroups: bool = True) -> Diff:
    """Compare a guest as it runs with the definition that it is to have."""
    found = running_diff(guest, new.placement, cgroups=cgroups)
    differs = {Aspect.MEMORY_SOURCE: guest.memfd != new.memfd, Aspect.TSC: _tsc(guest) != _tsc(new)}
    settings = {aspect: When.NEXT_START for aspect in differs if differs[aspect]}
    return replace(found, changes={**found.changes, **settings})


def _tsc(domain: Domain) -> tuple[int | None, bool]:
    return domain.tsc_hz, INVARIANT_TSC in domain.save_blockers


def _after_live(old: Placement, new: Placement, memory_moves: bool) -> Placement:
    """The old placement with the live changes. libvirt can repin a thread, but not unpin it."""
    if len(old.pins) != len(new.pins):
        return old
    cells = old.cells
    if memory_moves and new.memory_nodes:
        cells = (replace(cells[0], nodes=new.memory_nodes),)
    if new.grows_memory and _same_but_for_requests(old, new):
        cells = tuple(
            replace(cell, memory_kib=wanted.memory_kib, devices=wanted.devices)
            for cell, wanted in zip(cells, new.cells, strict=True)
        )
    same_vcpus = [c.vcpus for c in old.cells] == [c.vcpus for c in new.cells]
    if new.grows_vcpus and same_vcpus and old.topology == new.topology:
        old = replace(old, disabled=new.disabled, grows_vcpus=True)
    return replace(
        old,
        pins=tuple(pin or present for pin, present in zip(new.pins, old.pins, strict=True)),
        emulator=new.emulator or old.emulator,
        iothreads={t: new.iothreads.get(t) or present for t, present in old.iothreads.items()},
        cells=cells,
        floating=new.floating,
    )


def _same_but_for_requests(old: Placement, new: Placement) -> bool:
    """Whether a guest has the planned memory devices, on the planned nodes and pages."""

    def layout(at: Placement) -> list[object]:
        return [
            (d.cell, d.device, d.memory_kib + d.growth_kib, d.nodes, d.mode, d.huge)
            for d in at.demands
        ]

    return layout(old) == layout(new) and Aspect.PAGE_SIZE not in _differing(old, new)


def _differing(old: Placement, new: Placement) -> list[Aspect]:
    if all(cell.page_kib == DEFAULT_HUGE_PAGES for cell in new.cells):
        # libvirt fills in the default size at start, so any size of huge pages matches it.
        cells = (replace(c, page_kib=DEFAULT_HUGE_PAGES) if c.huge else c for c in old.cells)
        old = replace(old, cells=tuple(cells))
    ours, theirs = _aspects(old, new), _aspects(new, old)
    return [aspect for aspect in Aspect if ours.get(aspect) != theirs.get(aspect)]


def _binding(cell: Cell) -> object:
    return cell.nodes, cell.mode, *(device.nodes for device in cell.devices if device.nodes)


def _aspects(placement: Placement, other: Placement) -> dict[Aspect, object]:
    """Each aspect in a form that compares with `other`'s, so that a change shows only once."""
    cells = placement.cells
    # Cells are compared one by one only if both sides have as many.
    by_cell = list if len(cells) == len(other.cells) else set
    mib = [ceil_div(cell.memory_kib, MIB) for cell in cells]  # as libvirt rounds at start
    return {
        Aspect.MEMORY_BINDING: by_cell(map(_binding, cells)),
        Aspect.PAGE_SIZE: by_cell(cell.page_kib for cell in cells),
        Aspect.MEMORY_SIZE: mib if by_cell is list else sum(mib),
        Aspect.VCPU_COUNT: (len(placement.pins), placement.disabled),
        Aspect.VCPU_PINS: placement.pins,
        Aspect.EMULATOR_PIN: placement.emulator,
        Aspect.IOTHREAD_PINS: {
            t: p for t, p in placement.iothreads.items() if t in other.iothreads
        },
        Aspect.IOTHREADS: set(placement.iothreads),
        Aspect.TOPOLOGY: placement.topology,
        Aspect.CELLS: [cell.vcpus for cell in cells],
        Aspect.GUEST_NUMA: placement.guest_numa,
        Aspect.DISTANCES: [cell.distances for cell in cells] if by_cell is list else None,
        Aspect.REALTIME: placement.realtime_vcpus,
        Aspect.CPU_WEIGHT: placement.shares,
        Aspect.LOCKING: placement.locked,
        Aspect.CACHE: placement.cache_passthrough,
    }
