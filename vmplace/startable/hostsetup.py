"""Reasons in the host's settings: its mounts, security driver, clock, scheduler and devices."""

from collections.abc import Iterator

from vmplace.capacity.iommu import group_faults
from vmplace.capacity.xen import cpupool_obstacle
from vmplace.host.abilities import has_mount
from vmplace.host.bootargs import default_page_kib
from vmplace.host.model import Host
from vmplace.host.tsc import REFRESH_TSC, tsc_obstacle
from vmplace.idset import EMPTY
from vmplace.phrases import named
from vmplace.startable.memory import lacks_page_size
from vmplace.startable.reason import Clause, Start, Stops, reason
from vmplace.units import format_exact, format_size

_FILLS_LOCALLY = 7_002_000  # the first QEMU that can preallocate from a thread on a given node
_RESTART = (
    "restart libvirt's daemon (systemctl restart libvirtd, or virtqemud); guests keep running"
)


@reason(
    "hugetlbfs-mount-missing",
    Stops.APPLY,
    cost="The guest does not start, however many pages the pool has.",
    hint="mount hugetlbfs with that page size, as the files of `vmplace host-config` do, and "
    "restart libvirt's daemon",
    spares="Huge pages from memfd; a host whose description does not list its mounts.",
    of_host=True,
)
def hugetlbfs_mount_missing(start: Start) -> Iterator[Clause]:
    """A guest is on huge pages of a size for which libvirt knows no hugetlbfs mount."""
    host, demands = start.host, () if start.domain.memfd else start.placement.demands
    for page_kib in sorted({d.page_kib for d in demands if d.page_kib is not None}):
        kib = page_kib or default_page_kib(host)
        if has_mount(host, page_kib) is False and not lacks_page_size(host, kib):
            yield (
                f"it is on {format_size(kib)} pages, and libvirt knows no hugetlbfs mount of that "
                "size",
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


@reason(
    "far-memory-preallocated",
    Stops.START,
    cost='QEMU does not start the guest, and says "The nodes select no CPUs".',
    hint="put that memory on ordinary pages without <allocation mode='immediate'/>, or use "
    "libvirt 9.2 or later",
    spares="A libvirt whose release is unknown, or is not 8.10 to 9.1; QEMU before 7.2.",
    of_host=True,
)
def far_memory_preallocated(start: Start) -> Iterator[Clause]:
    """libvirt would have QEMU fill memory from a thread on a node that has no CPUs."""
    host = start.host
    if host.libvirt_version and (host.qemu_version or _FILLS_LOCALLY) >= _FILLS_LOCALLY:
        for nodes in dict.fromkeys(start.placement.nodes_filled_locally(host.libvirt_version)):
            if EMPTY < nodes <= host.far_nodes:
                where = named("node", nodes)
                yield f"this libvirt cannot preallocate its memory on {where}, without CPUs"


@reason(
    "memfd-under-apparmor",
    cost='The guest does not start: QEMU fails with "failed to resize memfd: Permission denied".',
    hint="remove <source type='memfd'/> from <memoryBacking>, so that the pages come from a "
    "hugetlbfs mount of their size",
    spares="memfd on ordinary pages; SELinux, or no security driver; a domain that its <seclabel> "
    "leaves unconfined.",
)
def memfd_under_apparmor(start: Start) -> Iterator[Clause]:
    """A domain takes huge pages from memfd, which libvirt's AppArmor profile denies."""
    denied = start.host.security_driver == "apparmor" and start.domain.confined
    if denied and start.domain.memfd and start.placement.on_huge_pages:
        yield "its huge pages come from memfd, and libvirt confines it with AppArmor"


@reason(
    "tsc-mismatch",
    cost="libvirt refuses to start the guest, or to restore it from a saved image.",
    hint=f"to give it this host's frequency, {REFRESH_TSC}",
    spares="A frequency within 250 ppm of the host's; a host that can scale its TSC, or whose "
    "description does not give one.",
    of_host=True,
)
def tsc_mismatch(start: Start) -> Iterator[Clause]:
    """A guest's TSC has a fixed frequency that the host cannot give it."""
    if obstacle := tsc_obstacle(start.host, start.domain.tsc_hz):
        yield obstacle


@reason(
    "realtime-denied",
    cost="libvirt cannot set the scheduler of the vCPUs, so the start fails.",
    hint="run `sysctl kernel.sched_rt_runtime_us=-1`; the settings from `vmplace host-config` do "
    "that at each boot",
    spares="A kernel without CONFIG_RT_GROUP_SCHED, or that does not throttle real-time threads.",
    of_host=True,
)
def realtime_denied(start: Start) -> Iterator[Clause]:
    """A guest has real-time vCPUs, on a kernel that denies real time to a guest's cgroup."""
    if start.host.denies_realtime and start.placement.realtime_vcpus:
        yield (
            "it has real-time vCPUs, which this kernel denies to a guest's cgroup while it "
            "throttles real-time threads (CONFIG_RT_GROUP_SCHED)"
        )


@reason(
    "iommu-group-split",
    cost='The guest does not start: QEMU says that the group "is not viable", or is busy.',
    hint="pass every device of the group to one VM, or bind the rest to vfio-pci. Of a card "
    "with SR-IOV, pass either the physical function or virtual ones",
    spares="Bridges in the group; members that have no driver, or vfio-pci; VMs that take turns "
    "with `share_devices`.",
    of_host=True,
)
def iommu_group_split(start: Start) -> Iterator[Clause]:
    """A passed-through device shares its IOMMU group or SR-IOV card with the host or another VM."""
    for error in group_faults(*start):
        yield error.message, error.hint


@reason(
    "pin-outside-cpupool",
    cost="The guest does not start, as Xen refuses a pin that holds no CPU of the guest's cpupool.",
    hint="pin it to CPUs of the cpupool that it starts in, as a plan that root makes on the host "
    "does. If it belongs in one of vmplace's cpupools, install the files of `vmplace host-config` "
    "again",
    spares="A guest that vmplace's hook moves into its cpupool; one that runs in a cpupool that "
    "has its pins; a host with a libxl hook of its own that handles cpupools.",
    of_host=True,
    xen=True,
)
def pin_outside_cpupool(start: Start) -> Iterator[Clause]:
    """A Xen guest's vCPU is pinned to CPUs that are in another cpupool, or in none."""
    xen, at = start.host.xen, start.placement
    if xen is None or xen.other_hook or start.domain.type != "xen":
        return
    runs_in = next((pool.cpus for pool in xen.cpupools if at.name in pool.domains), EMPTY)
    if runs_in and all(not at.pins[vcpu] or at.pins[vcpu] & runs_in for vcpu in at.plugged):
        return
    if obstacle := cpupool_obstacle(start.host, at):
        yield obstacle
