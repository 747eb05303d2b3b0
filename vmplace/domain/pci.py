"""Passed-through PCI devices, and the guest cell that each is shown to be near."""

from collections.abc import Iterator, Mapping

from vmplace.domain.edit import add, ensure, prune, remove
from vmplace.domain.fields import malformed, number
from vmplace.xmlparse import Element

_PARTS = ("domain", "bus", "slot", "function")
BUS_NUMBERS = 256


def passed_through(root: Element) -> dict[str, Element]:
    """The `<hostdev>`, `<interface>` or NVMe `<disk>` for each host PCI address."""
    found = {}
    for device in root.iterfind("devices/*"):
        kind = (device.tag, device.get("type"))
        if kind in (("hostdev", "pci"), ("interface", "hostdev"), ("disk", "nvme")):
            source = device.find("source/address")
            if source is not None and source.get("type", "pci") == "pci":
                parts = (_address_part(source, part) for part in _PARTS)
                found["{:04x}:{:02x}:{:02x}.{:x}".format(*parts)] = device
    return found


def read_device_cells(root: Element) -> dict[str, int]:
    """The guest cell of each passed-through device whose bus names one."""
    cells = {address: bus.find("target/node") for address, bus in _root_buses(root)}
    return {address: number(node) for address, node in cells.items() if node is not None}


def add_hostdev(root: Element, address: str) -> None:
    """Pass a device through. `buses.plug_in_devices` or libvirt gives it its place in the guest."""
    hostdev = add(ensure(root, "devices"), "hostdev", mode="subsystem", type="pci", managed="yes")
    parts = zip(_PARTS, address.replace(".", ":").split(":"), strict=True)
    add(add(hostdev, "source"), "address", **{name: f"0x{part}" for name, part in parts})


def place_buses(root: Element, cells: Mapping[str, int], *, cells_changed: bool) -> None:
    """Make each expander bus name the cell of its devices. No device changes its address."""
    wanted: dict[Element, set[int]] = {}
    for address, bus in _root_buses(root):
        if address in cells:
            wanted.setdefault(bus, set()).add(cells[address])
    for bus in root.iterfind("devices/controller[@type='pci']"):
        if bus.get("model", "").endswith("-expander-bus"):
            if len(wanted.get(bus, ())) == 1:
                ensure(bus, "target/node").text = str(min(wanted[bus]))
            elif cells_changed:
                remove(bus.iterfind("target/node"))
                prune(bus, "target")


def _root_buses(root: Element) -> Iterator[tuple[str, Element]]:
    """Each passed-through device, with the topmost controller above it other than bus 0."""
    devices = passed_through(root)
    controllers = root.iterfind("devices/controller[@type='pci'][@index]") if devices else ()
    buses = {number(bus, "index"): bus for bus in controllers}
    for address, device in devices.items():
        top, below = device, BUS_NUMBERS
        while 0 < (index := bus_of(top)) < below and index in buses:  # indexes fall upwards
            top, below = buses[index], index
        if top is not device:
            yield address, top


def bus_of(device: Element) -> int:
    """The index of the guest's PCI bus that a device is on, or 0 if it has no address."""
    address = device.find("address[@type='pci']")
    return 0 if address is None else _address_part(address, "bus")


def _address_part(address: Element, name: str) -> int:
    """A number as C writes it: hexadecimal after `0x`, octal after `0`, else decimal."""
    text = address.get(name, "0").strip().lower()[:20]
    try:
        return int(text, 16 if text.startswith("0x") else 8 if text.startswith("0") else 10)
    except ValueError as error:
        raise malformed(address, f'has {name}="{text}"', "write a number such as 0x41") from error
