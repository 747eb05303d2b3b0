"""The guest's PCI tree for passed-through devices, made to mirror the host's.

Each device goes behind an expander bus of its cell, and devices that share a switch on the host
share one in the guest. Libraries such as NCCL read both from the guest's sysfs.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count

from vmplace.arithmetic import grouped
from vmplace.domain.edit import add, assign, ensure, set_size
from vmplace.domain.fields import number, size_kib
from vmplace.domain.machine import Machine
from vmplace.domain.pci import BUS_NUMBERS, bus_of, passed_through
from vmplace.errors import PastLimitError
from vmplace.host.abilities import can_set_address_bits
from vmplace.host.model import Host
from vmplace.host.pci import Device
from vmplace.units import GIB
from vmplace.xmlparse import Element

_SLOTS = 32  # of one bus
_USUAL_WINDOW_KIB = 32 * GIB  # what QEMU gives 64-bit BARs unasked
_ASSUMED_BAR_KIB = 256 * GIB  # of a server's GPU, where the host's description has no BARs

Card = Sequence[Device]  # the functions that share a slot in the guest


def plug_in_devices(root: Element, host: Host, cells: Mapping[str, int], machine: Machine) -> None:
    """Plug in the devices that have no address in the guest yet. The others stay where they are."""
    loose = {a: e for a, e in passed_through(root).items() if e.find("address") is None}
    if not (loose and machine.pcie):
        return
    if machine.x86:
        _widen_window(root, host, machine)
    tree = _GuestTree(ensure(root, "devices"), host, loose)
    cards = _cards([host.device(address) or Device(address, None) for address in loose])
    by_cell = grouped(cards, lambda card: cells.get(card[0].address, -1))
    for cell, own in sorted(by_cell.items()):
        for batch in (own[first : first + _SLOTS] for first in range(0, len(own), _SLOTS)):
            if cell >= 0:
                tree.add_expander(cell, batch)
            else:  # libvirt gives a lone card a root port by itself
                sharing = (cards for cards in tree.by_switch(batch, 0) if len(cards) > 1)
                tree.plug([card for cards in sharing for card in cards], tree.add_root_port)


def unshared_switches(root: Element, host: Host) -> list[str]:
    """The devices that share a switch with another card on the host, and have none in the guest."""
    behind = root.iterfind("devices/controller[@model='pcie-switch-downstream-port'][@index]")
    ports, elements = {number(port, "index") for port in behind}, passed_through(root)
    cards = _cards([device for device in map(host.device, elements) if device])
    by_switch = grouped(cards, lambda card: host.pci.switches(card[0])[:1] or card[0].address)
    sharing = (card[0].address for cards in by_switch.values() if cards[1:] for card in cards)
    return [address for address in sharing if bus_of(elements[address]) not in ports]


def _cards(devices: Sequence[Device]) -> list[Card]:
    """The devices by card. Functions stay together if function 0 is there; a VF is a card."""
    firsts = {d.slot for d in devices if d.address.endswith(".0") and not d.physical_function}
    ordered = sorted(devices, key=lambda device: device.address)
    cards = grouped(
        ordered, lambda d: d.slot if d.slot in firsts and not d.physical_function else d
    )
    return list(cards.values())


class _GuestTree:
    """Adds PCI controllers. The index of each is the number of its bus in devices' addresses."""

    def __init__(self, devices: Element, host: Host, loose: Mapping[str, Element]) -> None:
        self.devices, self.pci, self.loose = devices, host.pci, loose
        buses = devices.findall("controller[@type='pci']")
        indexes = (number(bus, "index") for bus in buses if bus.get("index"))
        self.index = max([len(buses), *map(bus_of, devices.iterchildren("*")), *indexes])
        numbered = devices.iterfind("controller/target[@busNr]")
        self.bus_number = min((number(t, "busNr") for t in numbered), default=BUS_NUMBERS)

    def add_expander(self, cell: int, cards: Sequence[Card]) -> None:
        bus = self._add("pcie-expander-bus")
        expander, slots = self.index, count()
        self.plug(cards, lambda: self._add_on("pcie-root-port", expander, next(slots)))
        self.bus_number -= 1 + self.index - expander  # what is below it takes the next numbers
        if self.bus_number <= _SLOTS:
            raise PastLimitError(
                f"{len(self.loose)} passed-through devices need more PCI buses than a guest has",
                "pass fewer devices through to one VM",
            )
        add(add(bus, "target", busNr=self.bus_number), "node", cell)

    def add_root_port(self) -> int:
        self._add("pcie-root-port")
        return self.index

    def by_switch(self, cards: Sequence[Card], depth: int) -> list[list[Card]]:
        """The cards in a list for each of the host's switches at this depth, or else alone."""
        switch = {c[0]: self.pci.switches(c[0])[depth : depth + 1] or c[0] for c in cards}
        return list(grouped(cards, lambda card: switch[card[0]]).values())

    def plug(self, cards: Sequence[Card], add_port: Callable[[], int], depth: int = 0) -> None:
        for sharing in self.by_switch(cards, depth):
            if len(sharing) == 1:
                self._plug_card(sharing[0], add_port())
            elif len(self.by_switch(sharing, depth + 1)) == 1:  # a nearer switch joins them all
                self.plug(sharing, add_port, depth + 1)
            else:
                switch = self._add_on("pcie-switch-upstream-port", add_port(), 0)
                self.plug(sharing, partial(self._add_downstream, switch, count()), depth + 1)

    def _add_downstream(self, switch: int, slots: "count[int]") -> int:
        return self._add_on("pcie-switch-downstream-port", switch, next(slots))

    def _plug_card(self, card: Card, port: int) -> None:
        for device in card:
            function = int(device.address[-1]) if card[1:] else 0
            address = _address(self.loose[device.address], port, 0, function)
            assign(address, multifunction="on" if card[1:] and not function else None)

    def _add(self, model: str) -> Element:
        if not self.index:
            _root_bus(self.devices)
        self.index += 1
        return add(self.devices, "controller", type="pci", index=self.index, model=model)

    def _add_on(self, model: str, bus: int, slot: int) -> int:
        _address(self._add(model), bus, slot, 0)
        return self.index


def _address(device: Element, bus: int, slot: int, function: int) -> Element:
    where = {"bus": f"{bus:#04x}", "slot": f"{slot:#04x}", "function": f"{function:#x}"}
    return add(device, "address", type="pci", domain="0x0000", **where)


def _root_bus(devices: Element) -> Element:
    bus = devices.find("controller[@model='pcie-root']")
    return (
        add(devices, "controller", type="pci", index=0, model="pcie-root") if bus is None else bus
    )


def _widen_window(root: Element, host: Host, machine: Machine) -> None:
    """Make room for large BARs. Each is aligned to its size, so twice their sum is enough."""
    devices = filter(None, map(host.device, passed_through(root)))
    needed = 2 * sum(sum(device.bars_kib) or _assumed_kib(host, device) for device in devices)
    if needed <= _USUAL_WINDOW_KIB:
        return
    hole = ensure(_root_bus(ensure(root, "devices")), "pcihole64")
    if not hole.text or size_kib(hole) < needed:
        set_size(hole, 1 << (needed - 1).bit_length())
    # A named CPU model has 40 bits of address, where the host's own has all of the host's.
    narrow = machine.type == "kvm" and machine.cpu_mode not in ("host-passthrough", "maximum")
    settable = can_set_address_bits(host)
    if narrow and settable and root.find("cpu/maxphysaddr") is None:
        add(ensure(root, "cpu"), "maxphysaddr", mode="passthrough")


def _assumed_kib(host: Host, device: Device) -> int:
    """A guess at a device's BARs: large for a GPU without a screen in a host of several nodes."""
    computes = device.pci_class in ("0302", "0380", "1200") and len(host.node_cores) > 1
    return _ASSUMED_BAR_KIB * computes
