"""Whether an x86 guest's physical addresses reach all of its memory."""

from collections.abc import Iterator

from vmplace.arithmetic import ceil_div
from vmplace.host.cpumodels import generation_of
from vmplace.model.settings import HOST_ADDRESS_BITS
from vmplace.startable.reason import Clause, Start, reason
from vmplace.units import GIB

_DEFAULT_BITS = 40
_AMD_HOLE_GIB, _PAST_AMD_HOLE_GIB = 1012, 1024  # AMD's IOMMU keeps the addresses in between


def missing_address_bits(start: Start) -> int | None:
    """The address bits that the guest needs, if it has fewer."""
    has = start.settings.address_bits
    # Red Hat's QEMU, and Ubuntu's machine types that end in -hpb, default to the host's width.
    machine = start.domain.machine or ""
    patched = start.host.is_red_hat or "rhel" in machine or machine.endswith("-hpb")
    if start.arch != "x86_64" or has == HOST_ADDRESS_BITS or (has is None and patched):
        return None
    needs = (_end_gib(start) * 2**30 - 1).bit_length()
    return needs if needs > (has or _DEFAULT_BITS) else None


def _end_gib(start: Start) -> int:
    """Where the guest's addresses end, as QEMU lays them out (`pc_max_used_gpa` in its pc.c).

    From 4 GiB up come the memory that does not fit below, the room for hotplug with 1 GiB more for
    each slot, and a window for PCI devices.
    """
    settings, q35 = start.settings, "q35" in (start.domain.machine or "")
    below_4g, window = (2, 32) if q35 else (3, 2)
    size = max(0, ceil_div(settings.boot_kib, GIB) - below_4g)
    size += ceil_div(settings.pci_window_kib, GIB) or window
    if settings.max_memory_kib > settings.boot_kib:
        size += ceil_div(settings.max_memory_kib - settings.boot_kib, GIB) + settings.slots
    moved = _sees_amd(start) and 4 + size > _AMD_HOLE_GIB
    return size + (_PAST_AMD_HOLE_GIB if moved else 4)


def _sees_amd(start: Start) -> bool:
    """Under KVM a guest sees the host's vendor. QEMU's generic models say that they are AMD's."""
    if start.domain.type == "kvm":
        return start.host.vendor == "AMD"
    known = generation_of(start.domain.cpu_model or "")
    return known is None or known.vendor == "AMD"


@reason(
    "address-bits-too-few",
    cost='QEMU refuses to start the guest, with "phys-bits too low". Before 7.1 it starts, and '
    "the guest crashes.",
    hint="add <maxphysaddr mode='passthrough'/> to <cpu>",
    spares="A KVM guest with the host's own CPU; a `-cpu` argument; Red Hat's QEMU and Ubuntu's "
    "`-hpb` machines, which take the host's width; a guest that has started as defined.",
)
def address_bits_too_few(start: Start) -> Iterator[Clause]:
    """An x86 guest's memory, or its `<maxMemory>`, ends beyond its CPU's physical addresses."""
    if needs := missing_address_bits(start):
        has = start.settings.address_bits
        source = "its <maxphysaddr> gives" if has else "without <maxphysaddr> it has"
        yield (
            f"its memory needs {needs} address bits, and {source} {has or _DEFAULT_BITS}",
            f"put <maxphysaddr mode='emulate' bits='{needs}'/> in <cpu>, which needs libvirt 8.7",
        )
