"""Writing a placement that a spec states. Nothing is tuned, and vmplace's record stays as it is."""

from dataclasses import replace

from vmplace.domain import guestcpu, headroom, memory
from vmplace.domain.edit import ensure, prune, remove, set_size
from vmplace.domain.effective import is_xen, read_placement
from vmplace.domain.fields import number, size_kib
from vmplace.domain.pins import place_threads
from vmplace.domain.resctrl import follow_vcpus
from vmplace.host.model import Host
from vmplace.idset import EMPTY
from vmplace.model.placement import Placement
from vmplace.xmlparse import Element


def restore(root: Element, new: Placement, current_memory_kib: int | None, host: Host) -> None:
    """Give a domain this placement, and at its start this much of its memory, or else all."""
    old = read_placement(root)
    if new.pins != old.pins:
        follow_vcpus(root, old, new, host)
    place_threads(root, old, new)
    resized = len(new.pins) != len(old.pins)  # then `place_threads` has plugged in every vCPU
    if new.disabled != (EMPTY if resized else old.disabled):
        headroom.plug_vcpus(root, new)
    memory.place_size(root, old, new)
    guestcpu.place_cpu(root, old, new)
    headroom.write_devices(root, new)
    if not is_xen(root):
        remove(e for e in root.iterfind("numatune/memnode") if _is_gone(e, new))
        # numad may place the vCPUs of a guest whose memory is bound to fixed nodes.
        memory.bind_memory(
            root, old, replace(new, automatic=new.automatic and not new.memory_nodes)
        )
        prune(root, "numatune")
        if [cell.page_kib for cell in new.cells] != [cell.page_kib for cell in old.cells]:
            memory.back_memory(root, old, new)
    current, wanted = root.find("currentMemory"), current_memory_kib or new.memory_kib
    present = new.memory_kib if current is None else size_kib(current) or new.memory_kib
    if min(present, new.memory_kib) != wanted:
        set_size(ensure(root, "currentMemory"), wanted)


def _is_gone(memnode: Element, new: Placement) -> bool:
    return not new.guest_numa or number(memnode, "cellid") >= len(new.cells)
