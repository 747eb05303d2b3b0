"""Xen's guests, against its cpupools and the memory that its nodes really have."""

from collections.abc import Iterable, Iterator

from vmplace.audit import needs
from vmplace.audit.rule import Hit, Rule
from vmplace.audit.scene import Scene
from vmplace.capacity.memory import Claim, shortages
from vmplace.capacity.xen import in_use_kib, usable_kib
from vmplace.host.model import XenState
from vmplace.idset import EMPTY
from vmplace.model.state import ExistingDomain
from vmplace.phrases import named
from vmplace.units import MIB, format_size

_SLACK_KIB = 16 * MIB  # node sizes are worked out from totals that libvirt rounds


@Rule(
    "xen-memory-spills",
    "warning",
    cost="Xen takes the rest from other nodes without an error, so part of the guest's memory is "
    "remote for as long as it runs.",
    fix="Give the guests less memory, or place one on another node with `vmplace plan --domain "
    "NAME`, and restart it. `xl debug-keys u; xl dmesg` shows where each guest's pages are.",
    spares="A guest that is pinned to every node, or not at all; memory that a balloon has given "
    "back; a need that arises only if a running guest's memory is counted twice.",
    needs=(needs.xen_memory,),
    xen=True,
)
def xen_memory_spills(scene: Scene) -> Iterator[Hit]:
    """Some of a Xen guest's memory is outside the nodes of its pins, or will be when it starts. For
    running guests, the sign is that they have more memory than is in use on those nodes. For
    stopped guests, it is that they need more than is free there.
    """
    xen = scene.host.xen
    if xen is None:
        return
    guests = [vm for vm in scene.vms if vm.xen]
    running = _claims(scene, (vm for vm in guests if vm.name in xen.running))
    for short in shortages(running, in_use_kib(scene.host, xen)):
        if (away := short.need - short.room) > _SLACK_KIB:
            yield Hit(
                short.domains,
                f"{format_size(short.need)} belongs on {named('node', short.nodes)}, where only "
                f"{format_size(short.room)} is in use, so at least {format_size(away)} "
                "is elsewhere",
            )
    yield from _to_start(scene, xen, [vm for vm in guests if vm.name not in xen.running])


def _to_start(scene: Scene, xen: XenState, guests: list[ExistingDomain]) -> Iterator[Hit]:
    fix = None
    if xen.dom0_balloons:
        fix = "Give Dom0 a fixed size, with the dom0_mem from `vmplace host-config`, and reboot."
    for short in shortages(_claims(scene, guests), usable_kib(xen)):
        dma = " outside Xen's DMA zone" if short.nodes & xen.dma_zone_kib.keys() else ""
        message = (
            f"{format_size(short.need)} is to come from {named('node', short.nodes)}, which has "
            f"room for {format_size(short.room)}{dma}"
        )
        yield Hit(short.domains, message, short.dormant, fix)


def _claims(scene: Scene, guests: Iterable[ExistingDomain]) -> list[Claim]:
    """The memory that Xen guests need of some nodes.

    Xen takes a guest's memory from the nodes of its pins, or a cell's from that cell's node.
    """
    host, claims = scene.host, []
    for vm in guests:
        at = vm.placement
        for cell in at.cells:
            pinned = host.nodes_of(vm.cpus) if vm.pinned else EMPTY
            nodes = (cell.nodes if at.guest_numa else pinned) & host.memory_nodes
            if nodes and nodes != host.memory_nodes:
                claims.append(Claim(vm.name, nodes, cell.memory_kib, vm.dormant))
    return claims
