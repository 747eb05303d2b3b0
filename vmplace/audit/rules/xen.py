"""Xen's guests, against its cpupools and the memory that its nodes really have."""

from collections.abc import Iterable, Iterator

from vmplace.audit.rule import Gap, Hit, Rule
from vmplace.audit.scene import Scene
from vmplace.capacity.memory import Claim, shortages
from vmplace.capacity.xen import cpupool_obstacle, in_use_kib, usable_kib
from vmplace.host.model import XenState
from vmplace.idset import EMPTY
from vmplace.model.state import ExistingDomain
from vmplace.phrases import named
from vmplace.units import MIB, format_size

_SNAPSHOT = "or give --host a snapshot from `vmplace probe -o` there"
_SLACK_KIB = 16 * MIB  # node sizes are worked out from totals that libvirt rounds


def _has_xen(scene: Scene) -> bool:
    return any(vm.xen for vm in scene.vms)


def _cpupools(scene: Scene) -> str | None:
    if _has_xen(scene) and not (scene.host.xen and scene.host.xen.cpupools):
        return f"the cpupools are unknown; audit as root on the host itself, {_SNAPSHOT}"
    return None


def _free_memory(scene: Scene) -> str | None:
    if _has_xen(scene) and not scene.host.xen:
        return f"the nodes' free memory is unknown; --connect to the host, {_SNAPSHOT}"
    return None


@Rule(
    "pin-outside-cpupool",
    "error",
    cost="The guest does not start, as Xen refuses a pin that holds no CPU of the guest's cpupool.",
    fix="Pin it to CPUs of the first cpupool, in which libvirt builds every guest. For a shared VM "
    "in one of vmplace's cpupools, install the files of `vmplace host-config` again.",
    spares="A guest that vmplace's hook moves into its cpupool; one that runs in a cpupool that "
    "has its pins; a host with a libxl hook of its own that handles cpupools.",
    needs=(_cpupools,),
    xen=True,
    remedy="move",
)
def pin_outside_cpupool(scene: Scene) -> Iterator[Hit | Gap]:
    """A Xen guest's vCPU is pinned to CPUs that are in another cpupool, or in none."""
    xen = scene.host.xen
    if xen is None:
        return
    if xen.other_hook:
        yield Gap("one of the host's own libxl hooks may move guests into cpupools")
        return
    for vm in (vm for vm in scene.vms if vm.xen):
        runs_in = next((pool.cpus for pool in xen.cpupools if vm.name in pool.domains), EMPTY)
        if runs_in and all(not pin or pin & runs_in for pin in vm.pins.values()):
            continue
        if obstacle := cpupool_obstacle(scene.host, vm.placement):
            yield Hit((vm.name,), obstacle, vm.dormant)


@Rule(
    "xen-memory-spills",
    "warning",
    cost="Xen takes the rest from other nodes without an error, so part of the guest's memory is "
    "remote for as long as it runs.",
    fix="Give the guests less memory, or place one on another node with `vmplace plan --domain "
    "NAME`, and restart it. `xl debug-keys u; xl dmesg` shows where each guest's pages are.",
    spares="A guest that is pinned to every node, or not at all; memory that a balloon has given "
    "back; a running guest's memory a second time.",
    needs=(_free_memory,),
    xen=True,
)
def xen_memory_spills(scene: Scene) -> Iterator[Hit]:
    """Xen guests have more memory than is in use on the nodes of their pins, or will need more than
    is free there.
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
