"""What a domain asks of its hypervisor, against what that one can do.

Each fault is an error with its hint. The planner and apply decide which to raise, and which to
show as a notice.
"""

import re
from collections.abc import Iterator

from vmplace.errors import CannotStartError, InputError, PastLimitError, UnsupportedError
from vmplace.host.abilities import cpu_shares, format_version, has_mount, stands_for_weight
from vmplace.host.bootargs import default_page_kib
from vmplace.host.model import Host
from vmplace.model.domain import Domain
from vmplace.model.placement import Placement
from vmplace.units import format_exact, format_size

_PREFERS_MANY = 9_000_000  # the first libvirt that takes `preferred` with several nodes
_KERNEL_PREFERS_MANY = (5, 15)
_RESTART = (
    "restart libvirt's daemon (systemctl restart libvirtd, or virtqemud); guests keep running"
)


def past_limits(host: Host, domain: Domain) -> Iterator[InputError]:
    """The hypervisor's limits that a domain exceeds, which no other place would cure."""
    if domain.type == "xen":
        return
    vcpus, most = len(domain.placement.pins), vcpu_limit(host, domain)
    if most is not None and vcpus > most:
        yield PastLimitError(
            f'"{domain.name}" has {vcpus} vCPUs, and a {domain.machine} machine takes {most} on '
            f"{host.name}",
            f"give it at most {most} vCPUs, or use a newer QEMU and machine type",
        ).about(domain.name)
    if prefers_several_nodes(domain.placement) and (old := _too_old_to_prefer_many(host)):
        yield UnsupportedError(
            f'"{domain.name}" prefers several nodes for its memory, and {old} can prefer only one',
            "use another memory_mode, or keep it on one node with max_nodes: 1",
        ).about(domain.name)


def vcpu_limit(host: Host, domain: Domain) -> int | None:
    """The most vCPUs that the domain's machine type takes on this host, if that is known."""
    native = domain.arch in (None, host.arch)
    return host.max_vcpus.get(domain.machine or "") if native else None


def prefers_several_nodes(placement: Placement) -> bool:
    """Whether a cell's memory has the `preferred` mode over more than one node."""
    return any(cell.mode == "preferred" and len(cell.nodes) > 1 for cell in placement.cells)


def _too_old_to_prefer_many(host: Host) -> str | None:
    if host.libvirt_version and host.libvirt_version < _PREFERS_MANY:
        return f"libvirt {format_version(host.libvirt_version)}"
    release = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", host.kernel or "")
    backports = ".el" in (host.kernel or "")  # Red Hat's kernels have more than their number says
    if release and not backports and tuple(map(int, release.groups())) < _KERNEL_PREFERS_MANY:
        return f"Linux {release[0]}"
    return None


def hugetlbfs_sizes(domain: Domain) -> list[int]:
    """The page sizes for which the domain needs a mount. 0 is the host's default size."""
    if domain.memfd or domain.type == "xen":
        return []
    return sorted({cell.page_kib for cell in domain.placement.cells if cell.page_kib is not None})


def missing_mounts(host: Host, domain: Domain) -> Iterator[InputError]:
    """The domain's page sizes that libvirt is known to have no hugetlbfs mount for."""
    for page_kib in hugetlbfs_sizes(domain):
        if has_mount(host, page_kib) is False:
            kib = page_kib or default_page_kib(host)
            yield CannotStartError(
                f'"{domain.name}" is on {format_size(kib)} pages, and libvirt knows no hugetlbfs '
                "mount of that size",
                _mount_hint(host, kib),
            ).about(domain.name)


def _mount_hint(host: Host, page_kib: int) -> str:
    size = format_exact(page_kib)
    listed = "if qemu.conf sets hugetlbfs_mount, or the connection is a session, list it there"
    if page_kib in (host.mounted_page_kib or ()):
        return f"one is mounted, but libvirt looks only when it starts: {_RESTART}; {listed}"
    folder = f"/dev/hugepages{size}"
    return (
        "install the files of `vmplace host-config` and reboot; or on the host, "
        f"`mkdir -p {folder} && mount -t hugetlbfs -o pagesize={size} none {folder}`, then "
        f"{_RESTART}; {listed}. Or plan with another --hugepages"
    )


def misscaled_weight(host: Host, domain: Domain) -> str | None:
    """How the shares that vmplace wrote for a weight differ from those that this host needs."""
    shares, xen = domain.placement.shares, domain.type == "xen"
    right = cpu_shares(domain.weight, host, xen=xen)
    if shares in (None, right) or domain.weight == 1:
        return None
    if not stands_for_weight(shares, domain.weight):
        return None  # someone has set it by hand
    return f"has shares of {shares} for a weight of {domain.weight:g}, which here is {right}"
