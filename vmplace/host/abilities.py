"""What a host's hypervisor can do, and what is assumed where the host's description is silent."""

from dataclasses import replace

from vmplace.host.model import Host

_DEFAULT_MACHINES = {
    "x86_64": "q35",
    "i686": "q35",
    "ppc64": "pseries",
    "ppc64le": "pseries",
    "s390x": "s390-ccw-virtio",
}

# The shares of a guest that sets none, and the most that can be set. libvirt does not scale them.
_CGROUP_V1, _CGROUP_V2, _XEN = (1024, 10_000), (100, 10_000), (256, 65_535)
_HAS_MAXPHYSADDR = 8_007_000
_LEAST_SHARES = 2  # cgroup v2 takes 1, but cgroup v1 does not


def with_abilities(host: Host, asked: Host) -> Host:
    """`host`, with what the hypervisor of `asked` can do. Both describe the same machine."""
    return replace(
        host,
        qemu_version=asked.qemu_version,
        security_driver=asked.security_driver,
        cgroup_version=asked.cgroup_version or host.cgroup_version,
        max_vcpus=asked.max_vcpus,
        mounted_page_kib=asked.mounted_page_kib,
        libvirt_page_kib=asked.libvirt_page_kib,
        hooked=asked.hooked,
        tsc=asked.tsc,
        l3_way_kib=asked.l3_way_kib,
    )


def has_mount(host: Host, page_kib: int) -> bool | None:
    """Whether libvirt has a hugetlbfs mount for this page size. None if that is unknown.

    A size of 0 asks for any mount. libvirt's own answer counts over the kernel's list of mounts.
    """
    sizes = host.mounted_page_kib if host.libvirt_page_kib is None else host.libvirt_page_kib
    if sizes is None:
        return None
    return page_kib in sizes if page_kib else bool(sizes)


def can_set_address_bits(host: Host) -> bool:
    """Whether libvirt knows `<maxphysaddr>`."""
    return (host.libvirt_version or _HAS_MAXPHYSADDR) >= _HAS_MAXPHYSADDR


def cpu_shares(weight: float, host: Host, *, xen: bool) -> int:
    """The `<shares>` that give `weight` times the CPU time of a guest that sets none."""
    return _scaled(weight, _XEN if xen else _CGROUP_V1 if host.cgroup_version == 1 else _CGROUP_V2)


def shares_range(host: Host) -> range:
    """The `<shares>` that a QEMU guest can start with."""
    return range(1, 10_001) if host.cgroup_version == 2 else range(_LEAST_SHARES, 262_145)


def stands_for_weight(shares: int | None, weight: float) -> bool:
    """Whether these are the shares for this weight on some host."""
    return any(shares == _scaled(weight, scale) for scale in (_CGROUP_V1, _CGROUP_V2, _XEN))


def _scaled(weight: float, scale: tuple[int, int]) -> int:
    default, most = scale
    return min(max(round(default * weight), _LEAST_SHARES), most)


def default_machine(arch: str) -> str:
    """The machine type of a new QEMU domain."""
    return _DEFAULT_MACHINES.get(arch, "virt")


def format_version(version: int) -> str:
    """`9.0.0` for 9000000, which is how libvirt counts its own version and QEMU's."""
    return f"{version // 1_000_000}.{version // 1000 % 1000}.{version % 1000}"
