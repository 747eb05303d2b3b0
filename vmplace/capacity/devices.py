"""Who holds the things that only one running guest can have: PCI devices and writable disks."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from vmplace.arithmetic import lists_by_key
from vmplace.model.domain import Domain
from vmplace.model.state import ExistingDomain


class Exclusive(NamedTuple):
    """A passed-through PCI device by its host address, or a writable disk by its source."""

    kind: Literal["device", "disk"]
    name: str


def exclusives(domain: Domain) -> list[Exclusive]:
    """What a domain needs for itself alone while it runs."""
    devices = (Exclusive("device", address) for address in domain.hostdevs)
    return [*devices, *(Exclusive("disk", source) for source in domain.disks)]


def holders(domains: Iterable[ExistingDomain]) -> Mapping[Exclusive, list[ExistingDomain]]:
    """The domains that have each device or disk, as they run or as they are defined."""
    held = ((one, d) for d in domains for one in (*exclusives(d.stored), *exclusives(d.domain)))
    return lists_by_key(dict.fromkeys(held))


def device_owners(held: Mapping[str, Iterable[Exclusive]]) -> dict[str, list[str]]:
    """The names of the VMs that have each device, from what each VM has."""
    pairs = ((one.name, vm) for vm, all_ in held.items() for one in all_ if one.kind == "device")
    return lists_by_key(dict.fromkeys(pairs))


def based_on(domains: Iterable[ExistingDomain]) -> Mapping[Exclusive, list[str]]:
    """The names of the domains with a disk on top of each image, which a write to it destroys."""
    pairs = (
        (Exclusive("disk", image), domain.name)
        for domain in domains
        for image in (*domain.stored.backing_files, *domain.domain.backing_files)
    )
    return lists_by_key(dict.fromkeys(pairs))
