"""What would stop a domain from starting on a host, found before anything is changed."""

from collections.abc import Collection, Iterator, Sequence

from vmplace.errors import InputError
from vmplace.host.abilities import has_mount
from vmplace.host.bootargs import default_page_kib
from vmplace.host.model import Host
from vmplace.model.domain import Domain
from vmplace.units import format_exact, format_size

_RESTART = (
    "restart libvirt's daemon (systemctl restart libvirtd, or virtqemud); guests keep running"
)


def check_startable(
    host: Host,
    domains: Sequence[Domain],
    starting: Collection[str] = (),
    others: Sequence[Domain] = (),
) -> list[str]:
    """Refuse domains that this host cannot start, and return notices of what is in doubt.

    `starting` names those that are to start now, and `others` are the guests that run beside them.
    """
    for domain in domains:
        for error in _missing_mounts(host, domain):
            raise error
    return []


def _missing_mounts(host: Host, domain: Domain) -> Iterator[InputError]:
    if domain.memfd or domain.type == "xen":
        return
    for page_kib in sorted({c.page_kib for c in domain.placement.cells if c.page_kib is not None}):
        if has_mount(host, page_kib) is False:
            kib = page_kib or default_page_kib(host)
            yield InputError(
                f'"{domain.name}" is on {format_size(kib)} pages, and libvirt knows no hugetlbfs '
                "mount of that size",
                _mount_hint(host, kib),
            )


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
