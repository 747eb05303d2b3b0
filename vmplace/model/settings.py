"""The settings of a domain that are not placement, but that a placement has to agree with."""

from typing import Literal, NamedTuple

from vmplace.frozen import frozen
from vmplace.idset import EMPTY, IdSet

HOST_ADDRESS_BITS = 0  # as `address_bits`: the guest gets as many as the host's CPU has


class CacheShare(NamedTuple):
    """A part of one host cache, or of its memory bandwidth, that some vCPUs have reserved."""

    tag: Literal["cachetune", "memorytune"]
    vcpus: IdSet
    cache_id: int  # the kernel's id of the cache, in <memorytune> too
    level: int = 3
    size_kib: int = 0  # 0 in <memorytune>


@frozen
class Settings:
    """What libvirt and QEMU compare with a domain's vCPUs, cells and memory when it starts."""

    boot_kib: int = 0  # its memory without the memory devices
    max_memory_kib: int = 0  # 0: it has no <maxMemory>
    slots: int = 0
    dimms: int = 0  # the memory devices that take a slot
    device_kib: int = 0  # the full size of its memory devices
    virtio_mem: bool = False
    device_nodes: IdSet = EMPTY  # the host nodes that its memory devices name
    hard_limit_kib: int = 0  # 0: no limit
    anonymous: bool = False  # <source type='anonymous'/>
    on_demand: bool = False  # <allocation mode='ondemand'/>
    acpi: bool = True
    gic_v2: bool = False
    address_bits: int | None = None  # None: its XML leaves that to QEMU
    pci_window_kib: int = 0  # <pcihole64>; 0: the machine's default
    cpu_vendor: str | None = None  # that its CPU model must be of
    named_iothreads: IdSet = EMPTY  # the I/O threads that its devices use
    named_cells: IdSet = EMPTY  # the cells that its PCI buses and latencies refer to
    cache_shares: tuple[CacheShare, ...] = ()
