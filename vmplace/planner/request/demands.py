"""The parts of a VM's memory that the search does not place.

The search gives a VM memory of one page size, on the nodes of its vCPUs. An *extra* is any other
demand: *far* memory, which is on a node without CPUs, or a cell or a DIMM with its own page size.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from vmplace.capacity.memory import page_size
from vmplace.errors import NotOnHostError, UnsupportedError
from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.placement import MemoryDemand, Placement
from vmplace.model.request import NO_HUGE_PAGES, VmRequest
from vmplace.units import MIB

NEW_CELL = -1  # stands for the number of the cell that `far_memory` adds


class Extra(NamedTuple):
    """One such demand."""

    cell: int
    memory_kib: int
    page_kib: int  # a huge page size, or NO_HUGE_PAGES
    far: bool


def with_far_demands(request: VmRequest, host: Host) -> VmRequest:
    """The request of an existing domain, marked with the memory that it has on nodes without CPUs.

    `host` is where the domain is now. The marks keep that memory far wherever the domain goes.
    """
    far = request.existing.far_demands or _far_now(request, host)
    if not far or request.current is None or whole_far_nodes(request, host):
        return request
    at = request.current
    if (request.vcpus, request.memory_kib) != (at.vcpu_count, at.memory_kib):
        raise UnsupportedError(
            f'"{request.name}" cannot be resized, as some of its memory is on nodes without CPUs',
            "leave its size out, or add forget: far_memory to move that memory to its vCPUs' nodes",
        ).about(request.name)
    return request.changed(far_demands=far, fixed_cells=True)


def whole_far_nodes(request: VmRequest, host: Host) -> IdSet:
    """The nodes without CPUs that hold all of a guest with one cell, which may still be resized."""
    at = request.current
    is_flat = at is not None and len(at.cells) == 1 and not request.existing.fixed_cells
    return at.memory_nodes if at and is_flat and _far_now(request, host) else EMPTY


def _far_now(request: VmRequest, host: Host) -> IdSet:
    """The indexes of the demands that are far now, unless the entry says where they are to be."""
    at = request.current
    if not (at and request.domain) or request.far_memory_kib or "far_memory" in request.forget:
        return EMPTY
    asked = request.constraints.nodes
    if asked & host.far_nodes and at.memory_nodes <= host.far_nodes:
        return EMPTY  # `nodes` names these for all of its memory
    by_nodes = bool(asked or "nodes" in request.forget)
    others = frozenset(host.node).union(*(cell.nodes for cell in at.cells if cell.vcpus))

    def is_far(demand: MemoryDemand) -> bool:
        cell = at.cells[demand.cell]
        if not cell.vcpus and demand.nodes and demand.nodes.isdisjoint(others):
            return True  # its node is on another host, or is CXL memory that is not online yet
        follows_nodes = by_nodes and cell.vcpus and demand.nodes == cell.nodes
        return EMPTY < demand.nodes <= host.far_nodes and not follows_nodes

    return frozenset(i for i, demand in enumerate(at.demands) if is_far(demand))


def far_nodes_for(request: VmRequest, host: Host) -> IdSet:
    """The nodes that may hold the VM's far memory, if it has any. Raises InputError."""
    if not (request.far_memory_kib or request.existing.far_demands):
        return EMPTY
    name = request.name
    way_out = "leave far_memory out" if request.far_memory_kib else "pass --forget far_memory"
    if not host.far_nodes:
        raise NotOnHostError(
            f'"{name}" needs memory on a node without CPUs, and {host.name} has no such node '
            f"(its nodes are {format_ids(host.node)})",
            f"{way_out}; CXL memory is a node only once it is online, see `daxctl list`",
        ).about(name)
    if request.cpus == "auto":
        message = f'"{name}" has memory on a node without CPUs, which numad would not keep there'
        raise UnsupportedError(message, f"drop cpus: auto, or {way_out}").about(name)
    return request.constraints.nodes & host.far_nodes or host.far_nodes


def planned_demands(request: VmRequest) -> tuple[MemoryDemand, ...]:
    """The demands of a VM whose cells must stay, on the pages that they are to have."""
    at = request.current
    if at is None or not request.existing.fixed_cells:
        return ()
    if request.page_kib is not None:
        cells = (replace(cell, page_kib=request.page_kib or None) for cell in at.cells)
        at = replace(at, cells=tuple(cells))
    return at.demands


def main_page(at: Placement, far: IdSet, host: Host) -> int:
    """The page size of most of the memory that is not far."""
    by_page: Counter[int] = Counter()
    for i, demand in enumerate(at.demands):
        by_page[page_size(host, demand)] += 0 if i in far else demand.memory_kib
    return max(by_page, key=by_page.__getitem__)


def extras_of(request: VmRequest, host: Host, page_kib: int) -> tuple[Extra, ...]:
    """The extras of a VM whose other memory is on pages of this size."""
    if kib := request.far_memory_kib:
        now = request.current.cells[-1] if request.domain and request.current else None
        page = page_size(host, now) if now and not now.vcpus else request.page_kib or NO_HUGE_PAGES
        return (Extra(NEW_CELL, kib + -kib % (page or MIB), page, far=True),)
    demands = (
        Extra(d.cell, d.memory_kib, page_size(host, d), i in request.existing.far_demands)
        for i, d in enumerate(planned_demands(request))
    )
    return tuple(extra for extra in demands if extra.far or extra.page_kib != page_kib)
