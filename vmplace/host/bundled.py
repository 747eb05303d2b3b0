"""The hosts that ship with vmplace, for trying it out without the hardware.

Cores and caches in `bundled.json` are the makers' published figures. Memory sizes are typical,
and the PCI devices are illustrative. In that file:

- `cores` lists runs of like cores; `sibling` is how far a core's second CPU is from its first.
- `per_socket`, `per_node` and `per_l3` count cores.
- The last value of `l3_mib` and of `node_mib` stands for all the rest.
- `distances` holds the distance between nodes of one socket, then between sockets.
- `switches` has a PCI switch on each of `buses` (a number and a node), with the same `cards`.
"""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from vmplace.host.model import Core, CoreKind, Host, Node
from vmplace.host.pci import Device
from vmplace.units import GIB, MIB

_HOSTS: dict[str, Any] = json.loads(Path(__file__).with_suffix(".json").read_bytes())
NAMES = tuple(_HOSTS)


def bundled_host(name: str) -> Host:
    """The host with one of the `NAMES`."""
    figures = _HOSTS[name]
    cores = tuple(
        Core(
            cpus,
            socket=i // figures["per_socket"],
            node=i // figures["per_node"],
            l3=i // figures["per_l3"] if "per_l3" in figures else None,
            kind=kind,
        )
        for i, (cpus, kind) in enumerate(_threads(figures["cores"]))
    )
    socket_of = {core.node: core.socket for core in cores if core.node is not None}

    def distance(a: int, b: int) -> int:
        return 10 if a == b else int(figures["distances"][socket_of[a] != socket_of[b]])

    return Host(
        name=name,
        cores=cores,
        nodes=tuple(
            Node(a, _kib(figures["node_mib"], a), distances={b: distance(a, b) for b in socket_of})
            for a in socket_of
        ),
        arch=figures.get("arch", "x86_64"),
        vendor=figures["vendor"],
        model=figures["model"],
        l3_kib={c.l3: _kib(figures["l3_mib"], c.l3) for c in cores if c.l3 is not None},
        huge_page_kib=tuple(figures.get("huge_page_kib", (2 * MIB, GIB))),
        devices=tuple(_devices(figures)),
    )


def _devices(figures: dict[str, Any]) -> Iterator[Device]:
    for address, node, pci_class, *interfaces in figures["devices"]:
        yield Device(address, node, pci_class, tuple(interfaces))
    switches = figures.get("switches", {"buses": []})
    for bus, node in switches["buses"]:
        port, upstream = f"0000:{bus:02x}:01.0", f"0000:{bus + 1:02x}:00.0"
        on_bus = partial(Device, node=node, pci_class="0604", root_bus=f"0000:{bus:02x}")
        ports = [f"0000:{bus + 2:02x}:{slot:02x}.0" for slot in range(len(switches["cards"]))]
        yield from (on_bus(port), on_bus(upstream, parent=port))
        yield from (on_bus(downstream, parent=upstream) for downstream in ports)
        for slot, (pci_class, pci_id) in enumerate(switches["cards"]):
            address = f"0000:{bus + 3 + slot:02x}:00.0"
            yield on_bus(address, pci_class=pci_class, pci_id=pci_id, parent=ports[slot])


def _threads(runs: list[dict[str, Any]]) -> Iterator[tuple[tuple[int, ...], CoreKind]]:
    """Each core's CPUs and kind. A core starts at the lowest CPU that no earlier core has."""
    used: set[int] = set()
    first = 0
    for run in runs:
        for _ in range(run["count"]):
            while first in used:
                first += 1
            cpus = (first, first + run["sibling"]) if "sibling" in run else (first,)
            used.update(cpus)
            yield cpus, run.get("kind", "fast")


def _kib(sizes_mib: list[int], index: int) -> int:
    return sizes_mib[min(index, len(sizes_mib) - 1)] * MIB
