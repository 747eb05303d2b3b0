"""What would stop a domain from starting on a host, found before anything is changed."""

from collections.abc import Collection, Iterator, Sequence

from vmplace.capacity.hypervisor import missing_mounts, past_limits
from vmplace.capacity.iommu import group_faults
from vmplace.capacity.xen import cpupool_obstacle
from vmplace.errors import CannotStartError, InputError
from vmplace.host.model import Host
from vmplace.host.tsc import REFRESH_TSC, tsc_obstacle
from vmplace.idset import EMPTY
from vmplace.model.domain import Domain
from vmplace.model.placement import Placement
from vmplace.notice import Notice
from vmplace.phrases import named


def check_startable(
    host: Host,
    domains: Sequence[Domain],
    starting: Collection[str] = (),
    others: Sequence[Domain] = (),
) -> list[Notice]:
    """Refuse domains that this host cannot start, and return notices of what is in doubt.

    `starting` names those that are to start now, and `others` are the guests that run beside them.
    A fault in an IOMMU group or in the host's settings stops only those, as it may be gone by a
    later start.
    """
    running = [*others, *(domain for domain in domains if domain.name in starting)]
    notices = []
    for domain in domains:
        for error in (*past_limits(host, domain), *missing_mounts(host, domain)):
            raise error
        for error in (*group_faults(host, domain, running), *_host_settings(host, domain)):
            if domain.name in starting:
                raise error
            notices.append(error.as_notice())
    return notices


def check_realtime(host: Host, placement: Placement) -> None:
    """Refuse to run real-time vCPUs on CPUs that are not isolated."""
    if error := _unisolated(host, placement):
        raise error


def _unisolated(host: Host, placement: Placement) -> InputError | None:
    """A FIFO vCPU never yields, so it starves the host's own tasks on its CPU."""
    cpus = EMPTY.union(*(placement.pins[vcpu] or host.cpus for vcpu in placement.realtime_vcpus))
    if not (exposed := cpus - host.isolated):
        return None
    message = f'"{placement.name}" has real-time vCPUs, which would starve the host\'s own tasks'
    if host.cmdline is None:
        return CannotStartError(
            f"{message} on {named('CPU', exposed)}; libvirt cannot say if those are isolated",
            "run this command on that host itself; or, for apply, run `vmplace probe -o FILE` "
            "there and pass that file with --host",
        ).about(placement.name)
    return CannotStartError(
        f"{message} on {named('CPU', exposed)}; those are not isolated",
        "install the kernel arguments from `vmplace host-config` for the same spec, and reboot",
    ).about(placement.name)


def _host_settings(host: Host, domain: Domain) -> Iterator[InputError]:
    if mismatch := tsc_obstacle(host, domain.tsc_hz):
        message = f'"{domain.name}" cannot start: {mismatch}'
        yield CannotStartError(message, REFRESH_TSC).about(domain.name)
    if unisolated := _unisolated(host, domain.placement):
        yield unisolated
    elif host.denies_realtime and domain.placement.realtime_vcpus:
        yield CannotStartError(
            f'"{domain.name}" cannot start: it has real-time vCPUs, which this kernel denies to a '
            "guest's cgroup while it throttles real-time threads (CONFIG_RT_GROUP_SCHED)",
            "run `sysctl kernel.sched_rt_runtime_us=-1`; the settings from `vmplace host-config` "
            "do that at each boot",
        ).about(domain.name)
    obstacle = cpupool_obstacle(host, domain.placement)
    if obstacle and host.xen and not host.xen.other_hook:
        yield CannotStartError(
            f'"{domain.name}" cannot start: {obstacle}',
            "make the plan on the host itself, as root; for one of vmplace's cpupools, install "
            "the files of `vmplace host-config` again",
        ).about(domain.name)
