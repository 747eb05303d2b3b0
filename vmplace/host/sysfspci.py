"""The PCI devices in /sys: how they are connected, and which the host itself uses."""

import re
from collections.abc import Iterator

from vmplace.host.pci import PCI_ADDRESS, Device, HostUse
from vmplace.host.tree import Dump

_PCI = "sys/bus/pci/devices"
_NET = "sys/class/net"
# What to keep of an archive.
ARCHIVED = (
    r"(?:numa_node|class|vendor|device|resource|boot_vga)$",
    r"net/[^/]+/(?:flags|operstate|speed)$",
    r"proc/swaps$",
)
_ROOT_BUS = re.compile(r"pci([0-9a-f]{4,8}:[0-9a-f]{2})/")
_REGION = re.compile(r"0x([0-9a-f]{1,16}) 0x([0-9a-f]{1,16}) 0x([0-9a-f]{1,16})")
_BARS, _IS_MEMORY = 6, 0x200  # later lines of `resource` are the ROM, and the BARs of VFs


def read_devices(dump: Dump) -> Iterator[Device]:
    """The PCI devices. A copy without the PCI bus may still show those behind interfaces."""
    paths = {a: dump.link(f"{_PCI}/{a}") for a in dump.names(_PCI) if PCI_ADDRESS.fullmatch(a)}
    folders = {address: f"{_PCI}/{address}" for address in paths}
    interfaces = {
        address: {name: f"{folder}/net/{name}" for name in dump.names(f"{folder}/net")}
        for address, folder in folders.items()
    }
    for name in dump.names(_NET):
        target = dump.link(f"{_NET}/{name}")
        if found := list(PCI_ADDRESS.finditer(target)):
            address, path = found[-1][0], target[: found[-1].end()]
            paths.setdefault(address, path)
            folders.setdefault(address, f"{_NET}/{path}")
            interfaces.setdefault(address, {})[name] = f"{_NET}/{name}"
    with_disks = set(_controllers_in_use(dump))
    for address, folder in folders.items():
        links = interfaces[address].values()
        ids = "".join(dump.text(f"{folder}/{name}") or "" for name in ("vendor", "device"))
        pci_id = re.fullmatch("0x([0-9a-f]{4})0x([0-9a-f]{4})", ids)
        group, driver, physical = (
            dump.link(f"{folder}/{name}").rpartition("/")[2]
            for name in ("iommu_group", "driver", "physfn")
        )
        root, above = _ROOT_BUS.search(paths[address]), PCI_ADDRESS.findall(paths[address])[:-1]
        uses: dict[HostUse, bool] = {
            "disk": address in with_disks,
            "network": any(_is_up(dump, link) for link in links),
            "console": dump.text(f"{folder}/boot_vga") == "1" and "vfio" not in driver,
        }
        yield Device(
            address,
            dump.number(f"{folder}/numa_node"),
            (dump.text(f"{folder}/class") or "")[2:6],
            tuple(sorted(interfaces[address])),
            iommu_group=int(group) if re.fullmatch("[0-9]{1,9}", group) else None,
            driver=driver or None,
            pci_id=f"{pci_id[1]}:{pci_id[2]}" if pci_id else "",
            root_bus=root[1] if root else "",
            parent=above[-1] if above else None,
            physical_function=physical if PCI_ADDRESS.fullmatch(physical) else None,
            bars_kib=_bars(dump.text(f"{folder}/resource") or ""),
            speed_mbit=max((dump.number(f"{link}/speed") or 0 for link in links), default=0)
            or None,
            host_use=next((use for use, found in uses.items() if found), None),
        )


def _bars(resource: str) -> tuple[int, ...]:
    regions = ([int(part, 16) for part in found] for found in _REGION.findall(resource)[:_BARS])
    sizes = ((end - start + 1) // 1024 for start, end, flags in regions if flags & _IS_MEMORY)
    return tuple(kib for kib in sizes if kib > 0)


def _is_up(dump: Dump, interface: str) -> bool:
    """Whether someone has brought an interface up, be its cable plugged in or not."""
    flags = dump.text(f"{interface}/flags") or ""
    return flags.endswith(tuple("13579bdf")) or dump.text(f"{interface}/operstate") == "up"


def _controllers_in_use(dump: Dump) -> Iterator[str]:
    """The controllers of every disk that is not blank and idle.

    Partitions count as use, as ZFS and others hold a disk without saying so in sysfs.
    """
    listed = "\n".join(dump.text(f"proc/{name}") or "" for name in ("mounts", "swaps"))
    mounted = set(re.findall(r"(?m)^/dev/(\S+)", listed))
    for pool in dump.names("sys/fs/btrfs"):
        mounted.update(dump.names(f"sys/fs/btrfs/{pool}/devices"))
    for name in dump.names("sys/block"):
        disk = f"sys/block/{name}"
        partitioned = any(entry.startswith(name) for entry in dump.names(disk))
        if name in mounted or partitioned or dump.names(f"{disk}/holders"):
            # With multipath, an NVMe disk is under its subsystem, which links to each controller.
            subsystem = (n for n in dump.names(f"{disk}/device") if n.startswith("nvme"))
            links = (dump.link(disk), *(dump.link(f"{disk}/device/{n}") for n in subsystem))
            yield from (address for link in links for address in PCI_ADDRESS.findall(link))
