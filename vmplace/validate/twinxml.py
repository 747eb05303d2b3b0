"""A twin's XML: the original's size, CPU and placement, and nothing else of it.

Elements are copied from a list of what is allowed, so no disk, device, firmware store, secret or
QEMU argument of the original can get in.
"""

import copy
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from lxml import etree

from vmplace.domain.edit import add, assign, ensure, insert, remove
from vmplace.domain.effective import cell_elements, read_placement
from vmplace.domain.record import Record, read_record, write_record
from vmplace.validate.results import Variant
from vmplace.xmlparse import Element

NAME_PREFIX = "vmplace-twin-"

_COPIED = "memtune memoryBacking vcpu vcpus iothreads iothreadids cputune numatune resource cpu"
_FEATURES = ("acpi", "apic", "pae", "ioapic", "gic", "kvm", "pmu", "pvspinlock")

# The kernel must stay up after a panic, for its last words to be read. The next two save time
# and false alarms on a busy host, and the last keeps the kernel from moving the arrays.
_ARGUMENTS = "rdinit=/init panic=0 no_timer_check cryptomgr.notests numa_balancing=disable"


def twin_definition(original: Element, uuid: str, variant: Variant = "fully placed") -> Element:
    """A domain with a serial console, which boots once it has been given its `boot_from`."""
    placement = read_placement(original)
    twin = etree.Element("domain", type=original.get("type", "kvm"))
    add(twin, "name", NAME_PREFIX + placement.name)
    add(twin, "uuid", uuid)
    add(twin, "memory", placement.memory_kib, unit="KiB")
    _copy(original, twin, [*_COPIED.split(), "clock"])
    # The benchmark never sleeps, so a real-time thread would starve whatever else has its CPU.
    for thread in ("vcpu", "emulator", "iothread"):
        remove(twin.findall(f"cputune/{thread}sched"))
    for element, cell in zip(cell_elements(twin), placement.cells, strict=False):
        assign(element, memory=cell.memory_kib, unit="KiB")  # with its memory devices
    _copy(original, twin, ["os/type", *(f"features/{name}" for name in _FEATURES)])
    _copy(original, twin, ["devices/emulator", "devices/iommu[@model='intel']"])
    add(twin, "on_reboot", "destroy")
    devices = ensure(twin, "devices")
    add(devices, "controller", type="usb", model="none")
    add(devices, "serial", type="pty")
    add(devices, "memballoon", model="none")
    if variant != "fully placed":
        _unplace(twin, keep_topology=variant == "topology only")
    elif (placed := read_record(original)).policy:  # so that it is fenced as its original is
        record = Record(placed.policy, emulator=placed.emulator, iothreads=placed.iothreads)
        write_record(twin, replace(record, grows_vcpus=placed.grows_vcpus))
    return twin


def boot_from(twin: Element, kernel: Path, initramfs: Path, arch: str) -> None:
    """Have the twin start this kernel directly."""
    system, arm = ensure(twin, "os"), arch == "aarch64"
    add(system, "kernel", kernel)
    add(system, "initrd", initramfs)
    add(system, "cmdline", f"console={'ttyAMA0' if arm else 'ttyS0'} {_ARGUMENTS}")
    if arm:  # there ACPI needs UEFI, and the device tree carries the same topology
        remove(twin.iterfind("features/acpi"))


def _copy(original: Element, twin: Element, paths: Iterable[str]) -> None:
    for path in paths:
        if (element := original.find(path)) is not None:
            parent = path.rpartition("/")[0]
            insert(ensure(twin, parent) if parent else twin, copy.deepcopy(element))


def _unplace(twin: Element, *, keep_topology: bool) -> None:
    """Huge pages stay: on a host with pools, there is seldom room for the guest outside them."""
    paths = ["cputune", "numatune", "features/kvm/hint-dedicated"]
    if not keep_topology:
        paths += ["cpu/topology", "cpu/numa", "cpu/cache"]
        pages = twin.findall("memoryBacking/hugepages/page")
        remove(pages[1:])
        for page in pages[:1]:
            assign(page, nodeset=None)
    for path in paths:
        remove(twin.iterfind(path))
    for vcpu in twin.iterfind("vcpu"):
        assign(vcpu, cpuset=None, placement=None)
