"""Synthetic hosts with a PCI tree."""

from dataclasses import replace

from tests.support.hosts import make_host
from vmplace.host.pci import Device
from vmplace.units import GIB


def switch(bus, node, *cards):
    """A root port on `bus` with a switch, and behind it each card, as its functions' fields."""
    port, upstream = f"0000:{bus:02x}:01.0", f"0000:{bus + 1:02x}:00.0"
    common = {"node": node, "root_bus": f"0000:{bus:02x}"}
    yield Device(port, pci_class="0604", **common)
    yield Device(upstream, pci_class="0604", parent=port, **common)
    for slot, functions in enumerate(cards):
        down = f"0000:{bus + 2:02x}:{slot:02x}.0"
        yield Device(down, pci_class="0604", parent=upstream, **common)
        for number, fields in enumerate(functions):
            address, group = f"0000:{bus + 3 + slot:02x}:00.{number}", {"iommu_group": bus + slot}
            yield Device(address, parent=down, **common | group | fields)


GPU = {"pci_class": "0302", "pci_id": "10de:2330", "driver": "nvidia", "bars_kib": (128 * GIB,)}
NIC = {"pci_class": "0207", "pci_id": "15b3:1021", "driver": "mlx5_core"}


def gpu_server(**fields):
    """Two nodes of 16 cores. Each has two switches, with two GPUs and a NIC behind each.

    The switch on bus N has its GPUs on N+3 and N+4 and its NIC on N+5, for N of 10, 20, 30 and 40.
    """
    buses = {0x10: 0, 0x20: 0, 0x30: 1, 0x40: 1}
    devices = (d for bus, node in buses.items() for d in switch(bus, node, [GPU], [GPU], [NIC]))
    return make_host(**{"nodes": 1, "cores": 8, "gib": 128, "devices": tuple(devices)} | fields)


def changed(host, address, **fields):
    """The host with other fields in one device."""
    devices = (replace(d, **fields) if d.address == address else d for d in host.devices)
    return replace(host, devices=tuple(devices))


def at(*buses):
    """The addresses of function 0 on these buses."""
    return tuple(f"0000:{bus:02x}:00.0" for bus in buses)
