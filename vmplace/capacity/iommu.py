"""IOMMU groups. The kernel hands a group to a guest whole, or not at all."""

from collections.abc import Iterable, Iterator, Mapping

from vmplace.errors import CannotStartError, InputError, InUseError
from vmplace.host.model import Host
from vmplace.host.pci import Device
from vmplace.model.domain import Domain
from vmplace.phrases import listed

_DO_NO_DMA = ("pci-stub", "pcieport")  # with VFIO's own, the drivers that a group's rest may have


def group_faults(host: Host, domain: Domain, others: Iterable[Domain]) -> Iterator[InputError]:
    """Why QEMU could not open the domain's devices, as the host is now and beside `others`."""
    devices = [device for device in map(host.device, domain.hostdevs) if device]
    if not devices or domain.type == "xen":
        return
    if _lacks_iommu(host):
        yield CannotStartError(
            f'"{domain.name}" passes {devices[0].address} through, and the host shows no IOMMU',
            "turn on VT-d or AMD-Vi in the firmware, and on Intel boot with intel_iommu=on",
        ).about(domain.name)
    yield from split_groups(host, domain, others)
    for device in devices:
        if host.pci.virtual_functions(device) and "vfio" not in (device.driver or ""):
            yield CannotStartError(
                f'{device.address} of "{domain.name}" has virtual functions, which bars VFIO',
                "pass a virtual function instead, or write 0 to the device's sriov_numvfs",
            ).about(domain.name)


def split_groups(host: Host, domain: Domain, others: Iterable[Domain]) -> Iterator[InputError]:
    """Each IOMMU group or SR-IOV card of which the domain cannot have its part."""
    devices = [device for device in map(host.device, domain.hostdevs) if device]
    holder = {address: o.name for o in others if o.name != domain.name for address in o.hostdevs}
    yield from _split_cards(host, domain, holder)
    for group in sorted({d.iommu_group for d in devices if d.iommu_group is not None}):
        passed = [device.address for device in devices if device.iommu_group == group]
        rest = [d for d in host.pci.group_mates(host.pci.at[passed[0]]) if d.address not in passed]
        shares = f'{passed[0]} of "{domain.name}" shares IOMMU group {group} with'
        if taken := [f'{d.address} of "{holder[d.address]}"' for d in rest if d.address in holder]:
            yield InUseError(
                f"{shares} {listed(taken)}, and only one running guest can have a group",
                "give the whole group to one VM, or move a card to another slot",
            ).about(domain.name, *(holder[d.address] for d in rest if d.address in holder))
        elif busy := [f"{d.address} ({d.driver})" for d in rest if has_host_driver(d)]:
            yield InUseError(
                f"{shares} {listed(busy)}, which the host uses",
                "pass the whole group through, or release the rest with `virsh nodedev-detach`",
            ).about(domain.name)
        if len(passed) > 1 and domain.emulated_iommu:
            yield CannotStartError(
                f"{shares} {listed(passed[1:])}, which its emulated IOMMU would put in separate "
                "address spaces",
                "pass one and bind the rest to vfio-pci, or do without the IOMMU, which a guest "
                "needs from APIC id 255 up",
            ).about(domain.name)


def _split_cards(host: Host, domain: Domain, holder: Mapping[str, str]) -> Iterator[InputError]:
    """The SR-IOV cards of which VMs have both the physical function and a virtual one.

    A physical function that is passed through loses its virtual functions.
    """
    owner = {**holder, **dict.fromkeys(domain.hostdevs, domain.name)}
    for function in filter(None, map(host.device, owner)):
        parent = function.physical_function or ""
        if parent in owner and domain.name in (owner[parent], owner[function.address]):
            yield InUseError(
                f'{function.address} of "{owner[function.address]}" is a virtual function of '
                f'{parent}, which "{owner[parent]}" passes through whole',
                "give each VM a virtual function, as with hostdev: {vf_of: INTERFACE}",
            ).about(owner[function.address], owner[parent])


def has_host_driver(device: Device) -> bool:
    """Whether a device keeps the rest of its group from being passed through."""
    driver = device.driver or "vfio"
    return not ("vfio" in driver or driver in _DO_NO_DMA)


def _lacks_iommu(host: Host) -> bool:
    """Whether the host is known to have no IOMMU: its devices have drivers, but no groups."""
    return any(d.driver for d in host.devices) and all(d.iommu_group is None for d in host.devices)
