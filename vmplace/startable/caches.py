"""Reasons in the parts of host caches that a guest reserves."""

from collections.abc import Iterator

from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.placement import Placement
from vmplace.startable.reason import Clause, Start, reason
from vmplace.units import format_exact


def cpus_of_vcpus(placement: Placement, vcpus: IdSet, host: Host) -> IdSet:
    """The host CPUs that these vCPUs may run on."""
    pins = {pin for vcpu, pin in enumerate(placement.pins) if vcpu in vcpus}
    return EMPTY.union(*(pin or host.cpus for pin in pins))


def cache_ids_of(host: Host, cpus: IdSet) -> IdSet | None:
    """The kernel's ids of the L3 caches of these CPUs. None if the host's ids are unknown."""
    known = host.cache_ids
    groups = (core.l3 for core in host.cores_of(cpus) if core.l3 is not None)
    return frozenset(known[group] for group in groups) if known else None


@reason(
    "cache-reservation-invalid",
    cost="libvirt does not define the domain, or cannot make its resctrl group at the start.",
    hint="reserve a part of a cache that `virsh capabilities` lists as a <bank>",
    spares="A host whose description does not give the ids or the sizes of its caches. Whether "
    "resctrl is mounted, and has a free part of the cache, is not checked.",
)
def cache_reservation_invalid(start: Start) -> Iterator[Clause]:
    """A `<cachetune>` or `<memorytune>` names a cache that the host lacks, or a wrong size."""
    host, shares = start.host, start.settings.cache_shares
    if shares and start.domain.type != "kvm":
        yield f"it has a <{shares[0].tag}>, which needs KVM", f"remove <{shares[0].tag}>"
        return
    groups = {cache_id: group for group, cache_id in host.cache_ids.items()} if shares else {}
    for share in (share for share in shares if groups and share.level == 3):
        reserves = f"its <{share.tag}> reserves {format_exact(share.size_kib)}"
        if share.cache_id not in groups:
            yield (
                f"its <{share.tag}> names cache {share.cache_id}, and the host's L3 caches are "
                f"{format_ids(groups)}"
            )
        elif (whole := host.l3_kib[groups[share.cache_id]]) and share.size_kib >= whole:
            yield f"{reserves}, which is not less than the whole cache of {format_exact(whole)}"
        elif host.l3_way_kib and share.size_kib % host.l3_way_kib:
            step = format_exact(host.l3_way_kib)
            yield f"{reserves}, and the host divides its caches in steps of {step}"
