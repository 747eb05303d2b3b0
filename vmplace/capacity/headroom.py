"""What a guest that is asked to shrink still holds."""

from vmplace.capacity.free import FreeResources
from vmplace.capacity.memory import memory_claims
from vmplace.model.placement import Placement


def charge_surplus(free: FreeResources, wanted: Placement, live: Placement) -> None:
    """Count as taken what a guest is to give back. It is free only once the guest has done so."""
    host = free.host
    leaving = (cpu for vcpu, cpu in live.own_cpus.items() if vcpu in wanted.spare_vcpus)
    cores = host.cores_of(leaving) - host.cores_of(wanted.dedicated_cpus)
    free.cores -= cores
    free.floated -= cores
    if any(a.memory_kib > b.memory_kib for a, b in zip(live.cells, wanted.cells, strict=False)):
        free.claim(memory_claims(host, [live]) - memory_claims(host, [wanted]))
