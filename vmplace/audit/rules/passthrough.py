"""Passed-through PCI devices: whether a guest can have them, and sees where they are."""

from collections.abc import Iterator

from vmplace.audit import needs
from vmplace.audit.rule import Rule, each_vm
from vmplace.audit.scene import Scene
from vmplace.host.pci import Weight
from vmplace.idset import EMPTY
from vmplace.model.state import ExistingDomain


@Rule(
    "device-node-hidden",
    "warning",
    cost="The guest's drivers, and libraries such as NCCL, put the device's buffers and interrupts "
    "on any node.",
    fix="Put each device behind a pcie-expander-bus whose <node> is its cell. `vmplace plan "
    "--domain FILE` does that for the devices that have no <address> in the guest.",
    spares="Guests with one cell; a device whose node is unknown or has none of the guest's vCPUs; "
    "USB and sound cards.",
    needs=(needs.devices,),
)
@each_vm
def device_node_hidden(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A guest with several cells is not told which of them a passed-through device is near."""
    cells = vm.placement.cells if vm.domain.hostdevs else ()
    homes = [scene.footprint(EMPTY.union(*vm.pins_of(cell))).nodes for cell in cells]
    if len(set(filter(None, homes))) < 2:
        return
    untold = []
    for device in filter(None, map(scene.host.device, vm.domain.hostdevs)):
        near = [number for number, nodes in enumerate(homes) if nodes == {device.node}]
        told = vm.placement.device_cells.get(device.address)
        if near and told not in near and scene.host.pci.weight(device) > Weight.LEAST:
            if told is None:
                untold.append(f"{device.address} (cell {near[0]})")
            else:
                yield f"{device.address} is shown in cell {told}, but is near cell {near[0]}"
    if untold:
        yield f"it is not shown the cell of {', '.join(untold)}"
