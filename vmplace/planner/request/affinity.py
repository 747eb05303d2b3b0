"""The devices, and the memory without CPUs, that draw a VM to their nodes."""

from collections.abc import Collection
from itertools import cycle, islice
from typing import NamedTuple

from vmplace.errors import NotOnHostError, suggest
from vmplace.host.model import Host
from vmplace.host.pci import Weight
from vmplace.idset import EMPTY, IdSet
from vmplace.model.request import VmRequest


class Affinity(NamedTuple):
    """A device, or memory without CPUs, that a VM should be near."""

    name: str
    node: int
    sockets: IdSet  # those of the node
    required: bool  # the VM may not leave its socket
    weight: int = Weight.MOST
    switch: bool = False  # any one of the affinities to the virtual switch is enough
    as_near: IdSet = EMPTY  # other nodes that are no farther from it than `node`

    def steps_from(self, nodes: Collection[int], sockets: Collection[int]) -> int:
        """0 for a VM on its node, 1 for one elsewhere on its socket, and 2 beyond."""
        if self.node in nodes or not self.as_near.isdisjoint(nodes):
            return 0
        return 2 if self.sockets.isdisjoint(sockets) else 1


def device_affinities(request: VmRequest, host: Host) -> tuple[Affinity, ...]:
    """One for each device that a VM is to be near or is given, where its node is known."""
    found = []
    for name in dict.fromkeys(request.named_devices):
        device = host.device(name)
        if device is None and name in request.constraints.near and host.devices:
            known = [n for d in host.devices for n in (d.address, *d.interfaces)]
            raise NotOnHostError(
                f'"{request.name}" should be near {name}, which {host.name} does not have',
                suggest(name, known) if len(known) < 20 else "list the devices with: vmplace probe",
            ).about(request.name)
        if device is not None and device.node is not None and device.node in host.node:
            required = name in request.constraints.near
            weight = Weight.MOST if required else host.pci.weight(device)
            found.append(affinity_to(host, name, device.node, weight, required))
    return tuple(found)


def controller_affinities(request: VmRequest, host: Host) -> list[Affinity | None]:
    """The disk controller of each dedicated I/O thread, where its node is known."""
    if not request.dedicated_iothreads:
        return []
    names = request.iothread_near or request.devices.disk_controllers or [""]
    known = {
        name: affinity_to(host, name, device.node, Weight.DISK)
        for name in names
        if (device := host.device(name)) and device.node is not None and device.node in host.node
    }
    return [known.get(name) for name in islice(cycle(names), request.iothreads)]


def affinity_to(host: Host, name: str, node: int, weight: int, required: bool = False) -> Affinity:
    """An affinity to a node, or to the nearest node with CPUs if that one has none."""
    nearest = host.cpu_node(node)
    sockets = frozenset(core.socket for core in host.node_cores[nearest])
    return Affinity(name, nearest, sockets, required, weight)
