"""The first check: are QEMU's threads and pages where the placement says?"""

from collections import Counter
from collections.abc import Iterator, Sequence

from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.placement import DEFAULT_HUGE_PAGES, Placement
from vmplace.phrases import count_of
from vmplace.runtime.process import Process, Region, Thread, node_kib
from vmplace.units import format_size
from vmplace.validate.results import Check

_STRAY_SHARE = 0.01  # of a cell's pages; KSM, for one, moves a few whatever the binding


def check_placement(
    placement: Placement, process: Process, online: IdSet, fenced: IdSet = EMPTY
) -> Check:
    """Compare a QEMU process with its placement, after the guest has touched its memory.

    A fence gives each of its CPUs to one thread, so a thread may lack the `fenced` CPUs of its pin.
    """
    pinned = list(_pinned_threads(placement, process))
    faults = [
        f"{what} may run on CPUs {format_ids(thread.affinity)}; planned {format_ids(cpus)}"
        for what, cpus, thread in pinned
        if thread and not (cpus & online) - fenced <= thread.affinity <= cpus & online
    ]
    faults += _memory_faults(placement, process.guest_ram)
    if faults:
        return Check("fail", tuple(faults))
    if missing := [what for what, _, thread in pinned if not thread]:
        return Check("not judged", (f"QEMU has no thread of its own for {missing[0]}",))
    if not pinned and not placement.memory_nodes:
        return Check("not judged", ("nothing is pinned or bound",))
    if not (resident := node_kib(process.guest_ram)):
        return Check("not judged", ("threads are as planned; the guest's pages were not seen",))
    where = ", ".join(f"{format_size(kib)} on node {node}" for node, kib in resident.items())
    return Check("pass", (f"{count_of(len(pinned), 'thread')} pinned as planned; {where}",))


def _pinned_threads(
    placement: Placement, process: Process
) -> Iterator[tuple[str, IdSet, Thread | None]]:
    """Each thread that the placement pins. QEMU's other threads inherit from one of these."""
    threads = {(t.role, t.index): t for t in process.threads}
    for vcpu, cpus in enumerate(placement.pins):
        if cpus and vcpu not in placement.disabled:
            yield f"vCPU {vcpu}", cpus, threads.get(("vcpu", vcpu))
    for index, cpus in placement.iothreads.items():
        if cpus:
            yield f"I/O thread {index}", cpus, threads.get(("iothread", index))
    if placement.emulator:
        main = next((t for t in process.threads if t.tid == process.pid), None)
        yield "the emulator", placement.emulator, main


def _memory_faults(placement: Placement, regions: Sequence[Region]) -> Iterator[str]:
    for region in regions:
        known = region.cell is not None and region.cell < len(placement.cells)
        demands = [d for d in placement.demands if d.cell == region.cell or not known]
        what = f"cell {region.cell}" if known and placement.guest_numa else "its memory"
        nodes = EMPTY.union(*(demand.nodes for demand in demands))
        stray = Counter({n: kib for n, kib in region.node_kib.items() if n not in nodes})
        bound = all(demand.nodes for demand in demands)
        if bound and stray.total() > _STRAY_SHARE * sum(region.node_kib.values()):
            yield (
                f"{what} has {format_size(stray.total())} on node {format_ids(stray)}; "
                f"planned node {format_ids(nodes)}"
            )
        found, planned = region.page_kib if region.huge else None, {d.page_kib for d in demands}
        if (
            region.node_kib
            and found not in planned
            and not (found and DEFAULT_HUGE_PAGES in planned)
        ):
            yield f"{what} is on {_pages(found)}; planned {_pages(demands[0].page_kib)}"


def _pages(page_kib: int | None) -> str:
    if page_kib is None:
        return "normal pages"
    return f"{format_size(page_kib)} pages" if page_kib else "huge pages"
