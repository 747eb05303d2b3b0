"""The PCI devices that a VM could be given by their kind, and what keeps the others from it."""

from collections.abc import Iterator, Mapping

from vmplace.capacity.iommu import has_host_driver
from vmplace.errors import NotOnHostError, suggest
from vmplace.host.model import Host
from vmplace.host.pci import Device
from vmplace.model.devices import DeviceQuery

HOST_USES = {
    "disk": "has a disk that the host may be using",
    "network": "has an interface that is up on the host",
    "console": "shows the host's console",
}


def matching(host: Host, query: DeviceQuery) -> list[Device]:
    """The devices of the kind that is asked for, free or not. A class alone means no VFs."""
    devices = list(host.devices)
    if query.vf_of:
        if (parent := host.device(query.vf_of)) is None:
            names = [name for device in devices for name in device.interfaces]
            raise NotOnHostError(
                f"{host.name} has no interface or device {query.vf_of}",
                suggest(query.vf_of, names) if names else "list the devices with: vmplace probe",
            )
        devices = host.pci.virtual_functions(parent)
    elif not query.device:
        devices = [d for d in devices if not d.physical_function and not _follows(host, d)]
    return [
        device
        for device in devices
        if query.kind in (None, host.pci.kind(device))
        and device.pci_id.startswith(":".join(filter(None, (query.vendor, query.device))))
        and host.pci.kind(device) not in ("bridge", "display")
    ]


def companions(host: Host, device: Device) -> list[Device]:
    """The functions of its card that go with a device: those in its group, or all of a GPU's."""
    pci = host.pci
    group, whole = pci.group_mates(device), pci.kind(device) == "gpu"
    return [mate for mate in pci.card_mates(device) if whole or mate in group]


def footprint(host: Host, device: Device) -> frozenset[str]:
    """The addresses that no other VM can have once one has this device."""
    passed = (device, *companions(host, device))
    return frozenset(d.address for one in passed for d in (one, *host.pci.group_mates(one)))


def obstacles(host: Host, device: Device, holders: Mapping[str, str]) -> Iterator[str]:
    """Why a device cannot be given out. `holders` names the VM that has each address."""
    pci = host.pci
    passed = {d.address for d in (device, *companions(host, device))}
    if pci.virtual_functions(device):
        yield f"{device.address} has virtual functions"
    if owner := holders.get(device.physical_function or ""):
        yield f'{device.address} is a virtual function of a device of "{owner}"'
    for address in sorted(footprint(host, device), key=lambda a: (a != device.address, a)):
        other = pci.at[address]
        what = address if other is device else f"{device.address} goes with {address}, which"
        if address in holders:
            yield f'{what} belongs to "{holders[address]}"'
        elif other.host_use:
            yield f"{what} {HOST_USES[other.host_use]}"
        elif address not in passed and has_host_driver(other):
            yield f"{what} is in its IOMMU group and on the host's driver {other.driver}"


def _follows(host: Host, device: Device) -> bool:
    """Whether it is a lesser function of a GPU, such as its audio."""
    kinds = map(host.pci.kind, host.pci.card_mates(device))
    return host.pci.kind(device) != "gpu" and "gpu" in kinds
