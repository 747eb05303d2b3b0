"""What would stop a domain from starting on a host, found before anything is changed."""

from collections.abc import Collection, Sequence

from vmplace.capacity.hypervisor import missing_mounts, past_limits
from vmplace.capacity.iommu import group_faults
from vmplace.host.model import Host
from vmplace.model.domain import Domain


def check_startable(
    host: Host,
    domains: Sequence[Domain],
    starting: Collection[str] = (),
    others: Sequence[Domain] = (),
) -> list[str]:
    """Refuse domains that this host cannot start, and return notices of what is in doubt.

    `starting` names those that are to start now, and `others` are the guests that run beside them.
    A fault in an IOMMU group stops only those, as a hook may release the group at a later start.
    """
    running = [*others, *(domain for domain in domains if domain.name in starting)]
    notices = []
    for domain in domains:
        for error in (*past_limits(host, domain), *missing_mounts(host, domain)):
            raise error
        for error in group_faults(host, domain, running):
            if domain.name in starting:
                raise error
            notices.append(f"{error.message}; {error.hint}")
    return notices
