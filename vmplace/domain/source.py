"""Where a guest's memory comes from: `<memoryBacking><source>`.

Huge pages come from hugetlbfs, which is what libvirt uses when no source is named. memfd needs no
mount, but AppArmor denies QEMU a memfd on huge pages. Ordinary pages come from memfd only when
another process must share them, as libvirt would otherwise put them in a file on disk.
"""

from vmplace.domain.edit import ensure, prune, remove
from vmplace.domain.fields import attribute
from vmplace.domain.read import has_shared_memory, is_confined, vhostuser_devices
from vmplace.domain.record import Record
from vmplace.host.abilities import has_mount
from vmplace.host.bootargs import default_page_kib
from vmplace.host.model import Host
from vmplace.model.placement import Placement
from vmplace.xmlparse import Element


def source_of(root: Element) -> str | None:
    """`memfd`, `file` or `anonymous`. None leaves it to libvirt."""
    return attribute(root, "memoryBacking/source", "type")


def has_own_memfd(root: Element, record: Record) -> bool:
    """Whether the domain has a memfd source that its user chose, as opposed to vmplace."""
    return source_of(root) == "memfd" and (record.policy is None or record.own_memfd)


def choose_source(
    root: Element, old: Placement, new: Placement, record: Record, host: Host
) -> str | None:
    """The source for a domain, whose XML is still as it was, once it is placed as `new`."""
    source = source_of(root)
    if source == "file":
        return source
    if new.on_huge_pages:
        stays = source == "memfd" and _memfd_stays(root, new, record, host)
        return "memfd" if stays else None
    shared = has_shared_memory(root)
    if (vhostuser_devices(root) and not shared) or (shared and old.on_huge_pages):
        return "memfd"
    if old.on_huge_pages and not has_own_memfd(root, record):
        return None  # anonymous memory gets transparent huge pages
    return source


def set_source(root: Element, source: str | None) -> None:
    """Write the source, if it differs."""
    if source == source_of(root):
        return
    if source is None:
        remove(root.iterfind("memoryBacking/source"))
        prune(root, "memoryBacking")
    else:
        ensure(root, "memoryBacking/source").set("type", source)


def denies_huge_memfd(root: Element, host: Host) -> bool:
    """Whether AppArmor is known to confine this domain."""
    return host.security_driver == "apparmor" and is_confined(root)


def _memfd_stays(root: Element, new: Placement, record: Record, host: Host) -> bool:
    """Whether memfd stays on huge pages: the user's if it starts, vmplace's if no mount does."""
    if denies_huge_memfd(root, host):
        return False
    if has_own_memfd(root, record):
        return True
    sizes = {demand.page_kib for demand in new.demands if demand.page_kib is not None}
    return host.security_driver is not None and not all(_mounted(host, kib) for kib in sizes)


def _mounted(host: Host, page_kib: int) -> bool:
    """Whether hugetlbfs is mounted for a size. If unknown, systemd mounts the default size."""
    known = has_mount(host, page_kib)
    return page_kib in (0, default_page_kib(host)) if known is None else known
