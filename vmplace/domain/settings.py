"""Reading the settings that a domain's placement has to agree with."""

from collections.abc import Iterable

from vmplace.domain.fields import attribute, ids, number, size_kib, text_of
from vmplace.domain.qemuargs import cpu_argument
from vmplace.domain.resctrl import read_cache_shares
from vmplace.idset import EMPTY, parse_ids
from vmplace.model.settings import HOST_ADDRESS_BITS, Settings
from vmplace.xmlparse import Element

_UNLIMITED = "9007199254740991"  # how libvirt writes a limit that is not set
_IOTHREAD_USERS = (
    ("devices/*/driver[@iothread]", "iothread"),
    ("devices/*/driver/iothreads/iothread", "id"),
)
_CELL_USERS = (
    ("devices/controller/target/node", None),
    ("cpu/numa/interconnects/*", "initiator"),
    ("cpu/numa/interconnects/*", "target"),
)


def read_settings(root: Element) -> Settings:
    """The domain's settings."""
    most, limit = root.find("maxMemory"), root.find("memtune/hard_limit")
    devices = [d for d in root.iterfind("devices/memory") if d.get("model") != "sgx-epc"]
    models = [device.get("model") for device in devices]
    masks = (text_of(mask) for device in devices for mask in device.iterfind("source/nodemask"))
    device_kib = _total_kib(size for device in devices for size in device.iterfind("target/size"))
    in_cells = sum(size_kib(cell, "memory") for cell in root.iterfind("cpu/numa/cell"))
    return Settings(
        boot_kib=in_cells or _total_kib(root.iterfind("memory")) - device_kib,
        max_memory_kib=0 if most is None else size_kib(most),
        slots=number(most, "slots") if most is not None and "slots" in most.attrib else 0,
        dimms=sum(model in ("dimm", "nvdimm") for model in models),
        device_kib=device_kib,
        virtio_mem="virtio-mem" in models,
        device_nodes=EMPTY.union(*map(parse_ids, masks)),
        hard_limit_kib=0 if limit is None or text_of(limit) == _UNLIMITED else size_kib(limit),
        anonymous=attribute(root, "memoryBacking/source", "type") == "anonymous",
        on_demand=attribute(root, "memoryBacking/allocation", "mode") == "ondemand",
        acpi=root.find("features/acpi") is not None,
        gic_v2=attribute(root, "features/gic", "version") == "2",
        address_bits=_address_bits(root),
        pci_window_kib=_total_kib(root.iterfind("devices/controller/pcihole64")),
        cpu_vendor=root.findtext("cpu/vendor", "").strip() or None,
        named_iothreads=frozenset(
            number(user, name) for path, name in _IOTHREAD_USERS for user in root.iterfind(path)
        ),
        named_cells=frozenset(
            number(user, name) for path, name in _CELL_USERS for user in root.iterfind(path)
        ).union(*(ids(acpi, "nodeset") for acpi in root.iterfind("devices/*/acpi"))),
        cache_shares=read_cache_shares(root),
    )


def _total_kib(sizes: Iterable[Element]) -> int:
    return sum(map(size_kib, sizes))


def _address_bits(root: Element) -> int | None:
    """Under KVM, QEMU gives a guest with the host's own CPU the host's address width too."""
    width, mode = root.find("cpu/maxphysaddr"), attribute(root, "cpu", "mode")
    if cpu_argument(root):  # its writer may have set the width in any of several ways
        return HOST_ADDRESS_BITS
    if width is not None and width.get("mode") == "passthrough":
        return number(width, "limit", most=64) if "limit" in width.attrib else HOST_ADDRESS_BITS
    if root.get("type") == "kvm" and mode in ("host-passthrough", "maximum"):
        return HOST_ADDRESS_BITS
    return number(width, "bits", most=64) if width is not None and "bits" in width.attrib else None
