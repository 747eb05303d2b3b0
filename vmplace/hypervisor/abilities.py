"""Asking libvirt what its capabilities XML leaves out. Nothing here changes anything."""

from contextlib import suppress
from dataclasses import replace

from vmplace.errors import SystemFailureError
from vmplace.host.abilities import default_machine
from vmplace.host.model import Host
from vmplace.hypervisor.connection import Connection, libvirt
from vmplace.xmlparse import parse_xml

_TRIAL_DOMAIN = """<domain type='{type}'>
  <name>vmplace-trial</name>
  <memory unit='KiB'>{memory_kib}</memory>
  <memoryBacking><hugepages><page size='{page_kib}' unit='KiB'/></hugepages></memoryBacking>
  <os><type arch='{arch}' machine='{machine}'>hvm</type></os>
</domain>"""
_CGROUP_BY_DEFAULT_SHARES = {1024: 1, 100: 2}


def ask_abilities(connection: Connection, host: Host) -> Host:
    """The host, with the answers of libvirt's QEMU driver. Other drivers have none of these."""
    if connection.raw.getType() != "QEMU" or host.hypervisor is None:
        return host
    return replace(
        host,
        qemu_version=connection.raw.getVersion(),
        cgroup_version=host.cgroup_version or _cgroup_version(connection),
        max_vcpus=_within_kvm_limit(connection, host),
        libvirt_page_kib=_sizes_with_mounts(connection, host),
        enforced=_enforced(connection, host),
    )


def _enforced(connection: Connection, host: Host) -> bool | None:
    """Where systemd's files cannot be seen, the host's note says whether it has the units."""
    if connection.is_system and host.enforced is None:
        from vmplace.hypervisor import notes  # it imports the module that imports this one

        with suppress(SystemFailureError):
            return notes.read_note(connection, notes.ENFORCED) is not None
    return host.enforced if connection.is_system else None


def _within_kvm_limit(connection: Connection, host: Host) -> dict[str, int]:
    """The kernel may allow fewer vCPUs than a machine type does."""
    if host.hypervisor != "kvm":
        return dict(host.max_vcpus)
    most = connection.raw.getMaxVcpus("kvm")
    return {machine: min(vcpus, most) for machine, vcpus in host.max_vcpus.items()}


def _sizes_with_mounts(connection: Connection, host: Host) -> tuple[int, ...] | None:
    """The page sizes for which libvirt knows a hugetlbfs mount, or None if it does not say.

    No call lists them, and /proc/mounts can mislead: the daemon reads it only when it starts, and
    `hugetlbfs_mount` in qemu.conf replaces it. So libvirt is asked for the QEMU command line of a
    domain on each size. That defines and starts nothing, but needs a writable connection.
    """
    if connection.readonly:
        return None
    sizes = []
    for page_kib in host.huge_page_kib:
        trial = _TRIAL_DOMAIN.format(
            type=host.hypervisor,
            memory_kib=max(page_kib, 2**20),
            page_kib=page_kib,
            arch=host.arch,
            machine=default_machine(host.arch),
        )
        try:
            connection.raw.domainXMLToNative("qemu-argv", trial)
            sizes.append(page_kib)
        except libvirt().libvirtError as error:
            if "hugetlbfs" not in str(error):  # the word is the same in every translation
                return None
    return tuple(sizes)


def _cgroup_version(connection: Connection) -> int | None:
    """The host's version of cgroups, if a running guest betrays it.

    A remote host shows its version only in the CPU weight of a guest that does not set one.
    """
    try:
        for domain in connection.raw.listAllDomains(libvirt().VIR_CONNECT_LIST_DOMAINS_RUNNING):
            if parse_xml(domain.XMLDesc().encode(), "a domain").find("cputune/shares") is None:
                shares = domain.schedulerParameters().get("cpu_shares")
                return _CGROUP_BY_DEFAULT_SHARES.get(shares)
    except libvirt().libvirtError:  # the driver has no cgroups, or the guest has just stopped
        pass
    return None
