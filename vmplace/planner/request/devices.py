"""The sets of PCI devices that would meet a VM's `hostdev` queries, with how near each set is."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, product
from math import comb, prod
from typing import NamedTuple

from vmplace.arithmetic import grouped
from vmplace.capacity.hostdevs import companions, footprint, matching, obstacles
from vmplace.errors import (
    NotOnHostError,
    TooFewDevicesError,
    VmplaceError,
)
from vmplace.host.pci import Device
from vmplace.model.devices import DeviceQuery
from vmplace.model.state import HostState
from vmplace.phrases import listed
from vmplace.planner.request.resolve import ResolvedVm

_ALL_SETS = 1000  # up to this many, every set is offered; past it, one around each device


class DeviceSet(NamedTuple):
    """Devices for one VM."""

    addresses: tuple[str, ...]  # each device, followed by the functions that go with it
    footprint: frozenset[str]  # these, and the rest of their IOMMU groups
    paths: int  # what `Host.paths_between` gives for the VM


class DeviceOffers:
    """The devices of a host that the VMs of one plan can choose among."""

    def __init__(self, state: HostState, vms: Sequence[ResolvedVm]) -> None:
        self.host = state.host
        self.complete = True  # no set has been left out to save time
        choosing = {vm.name for vm in vms if vm.request.devices.queries}
        own = {d.name: d.stored.own_devices for d in state.domains if d.name in choosing}
        self.had = {name: frozenset(addresses) for name, addresses in own.items()}
        self.holders = {
            address: domain.name
            for domain in state.domains
            for address in (*domain.stored.hostdevs, *domain.domain.hostdevs)
        }
        for vm in vms:
            self.holders |= dict.fromkeys(self._named(vm), vm.name)
        self._open: dict[tuple[str, DeviceQuery], list[Device]] = {}

    def open_to(self, vm: ResolvedVm, query: DeviceQuery) -> list[Device]:
        """The devices that a VM may have for a query, with those that it has now first."""
        if (vm.name, query) not in self._open:
            had, named = self.had.get(vm.name, ()), self._named(vm)
            self._open[vm.name, query] = sorted(
                (
                    device
                    for device in matching(self.host, query)
                    if device.address not in named
                    and (device.address in had or not any(self._obstacles(vm, device)))
                ),
                key=lambda device: device.address not in had,
            )
        return self._open[vm.name, query]

    def sets_for(self, vm: ResolvedVm, taken: Collection[str]) -> list[DeviceSet]:
        """The different sets that a VM could have beside the `taken` addresses, nearest first."""
        offers = [self._offer(vm, query, taken) for query in vm.request.devices.queries]
        choices: Iterable[Iterable[Device]]
        if prod(comb(len(devices), count) for devices, count in offers) <= _ALL_SETS:
            choices = map(chain.from_iterable, product(*(combinations(*o) for o in offers)))
        else:
            self.complete = False
            choices = (self._around(seed, offers) for devices, _ in offers for seed in devices)
        wanted, had = sum(count for _, count in offers), self.had.get(vm.name, ())
        sets: dict[object, DeviceSet] = {}
        for devices in (list(dict.fromkeys(choice)) for choice in choices):
            likeness = tuple(sorted(d.physical_function or d.address for d in devices))
            if len(devices) == wanted and likeness not in sets:
                sets[likeness] = self._as_set(vm, devices)
        kept = {found: sum(a in had for a in found.addresses) for found in sets.values()}
        most = max(kept.values(), default=0)
        return sorted((found for found in kept if kept[found] == most), key=lambda s: s.paths)

    def shortage(self, vms: Sequence[ResolvedVm]) -> VmplaceError:
        """The error for VMs that cannot all have their devices."""
        host = self.host
        asked = ((vm, query) for vm in vms for query in vm.request.devices.queries)
        for kind, pairs in grouped(asked, lambda pair: str(pair[1])).items():
            (vm, query), needed = pairs[0], sum(query.count for _, query in pairs)
            if not (devices := matching(host, query)):
                return NotOnHostError(
                    f'"{vm.entry}" asks for hostdev: {kind}, and {host.name} lists no such device',
                    "make virtual functions first, by writing to the device's sriov_numvfs in /sys"
                    if query.vf_of
                    else "`vmplace probe` shows the devices; lscpu and capabilities list none",
                ).about(vm.entry)
            usable = {device for vm, query in pairs for device in self.open_to(vm, query)}
            if (free := len({footprint(host, device) for device in usable})) < needed:
                closed = (device for device in devices if device not in usable)
                why = [next(self._obstacles(vm, d), f"{d.address} is named") for d in closed]
                why += ["some share an IOMMU group, which only one VM can have"] * (
                    free < len(usable)
                )
                return TooFewDevicesError(
                    f"the VMs need {needed} of hostdev: {kind}; {host.name} has {len(devices)}, "
                    f"of which {free} free, short by {needed - free}"
                    + (f" ({listed(why, '; ', most=len(why))})" if why else ""),
                    "ask for fewer; to take a device that the host uses, give its address",
                )
        return TooFewDevicesError(
            "the VMs' kinds of hostdev overlap, and there are too few devices for all of them",
            "ask for fewer, or tell the kinds apart by vendor and device",
        )

    def _named(self, vm: ResolvedVm) -> set[str]:
        return set(vm.request.devices.hostdevs).difference(vm.request.devices.chosen)

    def _obstacles(self, vm: ResolvedVm, device: Device) -> Iterator[str]:
        others: Mapping[str, str] = {
            address: name
            for address, name in self.holders.items()
            if name != vm.name or address == device.address
        }
        return obstacles(self.host, device, others)

    def _offer(
        self, vm: ResolvedVm, query: DeviceQuery, taken: Collection[str]
    ) -> tuple[list[Device], int]:
        """The devices to choose among for a query. Of like VFs, as many as the VM could use."""
        most = sum(query.count for query in vm.request.devices.queries)
        devices, seen = [], Counter[str]()
        for device in self.open_to(vm, query):
            if footprint(self.host, device).isdisjoint(taken):
                seen[parent := device.physical_function or device.address] += 1
                devices += [device] * (seen[parent] <= most)
        had = [device for device in devices if device.address in self.had.get(vm.name, ())]
        return had if len(had) == query.count == most else devices, query.count

    def _around(self, seed: Device, offers: Sequence[tuple[list[Device], int]]) -> list[Device]:
        """A set that grows from one device, each time by the nearest to those that it has."""
        chosen: list[Device] = []
        for devices, count in sorted(offers, key=lambda offer: seed not in offer[0]):
            for _ in range(count):
                far = {
                    device: sum(self.host.pci.path(device, other) for other in chosen or [seed])
                    for device in sorted(devices, key=lambda device: device is not seed)
                    if device not in chosen
                }
                chosen += sorted(far, key=far.__getitem__)[:1]
        return chosen

    def _as_set(self, vm: ResolvedVm, devices: Sequence[Device]) -> DeviceSet:
        host, named = self.host, self._named(vm)
        ordered = sorted(devices, key=lambda device: device.address)
        passed = (one.address for d in ordered for one in (d, *companions(host, d)))
        addresses = tuple(a for a in dict.fromkeys(passed) if a not in named)
        return DeviceSet(
            addresses,
            frozenset[str]().union(*(footprint(host, device) for device in devices)),
            host.paths_between((*named, *vm.request.constraints.near, *addresses)),
        )


def with_first_devices(
    state: HostState, vms: Sequence[ResolvedVm], settled: Mapping[str, Sequence[str]]
) -> list[ResolvedVm]:
    """The VMs with their `settled` devices, or else with the nearest sets that leave enough."""
    offers = DeviceOffers(state, vms)
    choosing = [vm for vm in vms if vm.request.devices.queries]
    chosen, taken = {}, set[str]()
    # The VM with the narrowest choice goes first, so that "any GPU" does not take its only one.
    for vm in sorted(choosing, key=lambda vm: (vm.name not in settled, *choice_order(offers, vm))):
        if vm.name in settled:
            chosen[vm.name] = settled[vm.name]
            taken.update(*(footprint(state.host, state.host.pci.at[a]) for a in settled[vm.name]))
        elif sets := offers.sets_for(vm, taken):
            chosen[vm.name] = sets[0].addresses
            taken |= sets[0].footprint
        else:
            raise offers.shortage(choosing)
    return [vm.with_devices(state.host, chosen[vm.name]) if vm.name in chosen else vm for vm in vms]


def choice_order(offers: DeviceOffers, vm: ResolvedVm) -> tuple[int, ...]:
    """A sort key for VMs: the fewest devices to spare first, then the most vCPUs."""
    queries = vm.request.devices.queries
    return min(len(offers.open_to(vm, query)) - query.count for query in queries), -vm.vcpus
