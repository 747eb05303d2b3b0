"""What is left of a host by its own reserve, what is set aside, and its domains."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from vmplace.arithmetic import ceil_div
from vmplace.capacity.cpus import (
    confined_cpus,
    floated_cores,
    iothread_cpus,
    own_l3_cpus,
    owned_cores,
)
from vmplace.capacity.free import FreeResources
from vmplace.capacity.memory import MemoryClaims, memory_claims
from vmplace.capacity.reserve import HostReserve, check_reserved, host_reserve
from vmplace.capacity.xen import open_own_cpupools, outside_first_cpupool
from vmplace.errors import BadReserveError, DoesNotFitError, NotOnHostError
from vmplace.host.model import Core, Host, cpus_of
from vmplace.host.shares import recorded_shares
from vmplace.idset import EMPTY, format_ids
from vmplace.model.placement import Placement
from vmplace.model.request import SetAside
from vmplace.model.state import ExistingDomain, HostState
from vmplace.notice import Notice
from vmplace.units import format_exact


def reserve_of(state: HostState) -> HostReserve:
    """The cores and memory that the host keeps for itself."""
    return host_reserve(state.host, state.policy.reserve, _spoken_for(state), state.chosen_cpus)


def _spoken_for(state: HostState) -> set[Core]:
    """The cores that the host cannot keep: those that are held, or in another Xen cpupool."""
    return held_cores(state) | outside_first_cpupool(state.host)


def held_cores(state: HostState) -> set[Core]:
    """The cores that are set aside or have a dedicated vCPU or I/O thread.

    Those of stopped strangers are left out, so that such a domain never shifts the host's own
    cores onto those of a VM.
    """
    domains = [d for d in state.domains if d.holds_resources and not d.stopped_stranger]
    pins = [at.dedicated_cpus for domain in domains for at in domain.placements]
    pins += (iothread_cpus(state.host, domain) for domain in domains if domain.own_iothreads)
    return state.host.cores_of(state.policy.set_aside_cpus.union(*pins))


def with_host_cpus_clear(state: HostState) -> HostState:
    """The state in which the host's own cores, if they are still open, avoid stopped strangers.

    The plan records the choice, so the host keeps those cores from then on.
    """
    host, stopped = state.host, _stopped_cores(state)
    if not stopped or state.chosen_cpus or any(d.stored.placed_by_vmplace for d in state.domains):
        return state
    usual = reserve_of(state).cpus
    clear = host_reserve(host, state.policy.reserve, _spoken_for(state) | stopped).cpus
    return state if clear == usual else replace(state, chosen_cpus=clear)


def _stopped_cores(state: HostState) -> set[Core]:
    """The cores on which stopped strangers have dedicated vCPUs."""
    return state.host.cores_of(cpu for d in state.stopped_strangers for cpu in d.dedicated)


def free_resources(state: HostState, present: Sequence[Placement] = ()) -> FreeResources:
    """What the host's reserve, what is set aside and the domains leave for more VMs.

    `present` has the places of the existing VMs that are being planned, and so are not in `state`.
    """
    host, policy, owned = state.host, state.policy, _spoken_for(state)
    check_reserved(host, policy.reserve.cpus or EMPTY)
    for item in policy.set_aside:
        _check_set_aside(host, item)
    reserve = host_reserve(host, policy.reserve, owned, state.chosen_cpus)
    free = FreeResources(host, reserve, policy.reserve.per_vm_kib)
    free.cores -= owned
    if host.xen:
        open_own_cpupools(free, held_cores(state))
    for item in policy.set_aside:
        _charge_set_aside(free, item)
    _charge_kept(free, present)
    charge_domains(free, [domain for domain in state.domains if not domain.stopped_stranger])
    if state.stopped_strangers:
        _charge_stopped(free, state.stopped_strangers, [at for at in present if at.cpus])
        owned |= _stopped_cores(state)
    unowned = cpus_of(free.cores | free.floated)
    if len(unowned - host.isolated) < 2 and (unowned or not owned):
        # A pool of one CPU would be a one-to-one pin, so on such a host pools get its cores too.
        free.floated |= host.cores_of(free.reserve.cpus) - owned
    return free


def _charge_kept(free: FreeResources, present: Sequence[Placement]) -> None:
    """Count as taken what host-config has kept for others. What is set aside is part of that."""
    shares = recorded_shares(free.host)
    free.cores -= free.host.cores_of(shares.kept_cpus.difference(*(at.cpus for at in present)))
    for (node, page_kib), count in shares.kept_pages.items():
        free.charge(node, page_kib, max(count * page_kib - free.used[node, page_kib], 0))


def _charge_set_aside(free: FreeResources, item: SetAside) -> None:
    for pages in item.pages:
        most = free.room(pages.node, pages.page_kib) // pages.page_kib
        if pages.count > most:
            raise DoesNotFitError(
                f'"{item.name}" sets aside {pages.count} pages of {format_exact(pages.page_kib)} '
                f"on node {pages.node}, which has room for {most}, short by {pages.count - most}",
                f"set aside {most} there, or keep less for the host (reserve)",
            ).about(item.name)
        free.charge(pages.node, pages.page_kib, pages.count * pages.page_kib)


def charge_domains(free: FreeResources, domains: Sequence[ExistingDomain]) -> None:
    """Count what domains hold as taken, both where they run and where they will next start."""
    _charge_cores(free, domains)
    for domain in domains:
        free.claim(memory_claims(free.host, domain.placements, free.per_vm_kib))


def _charge_stopped(
    free: FreeResources, stopped: Sequence[ExistingDomain], present: Sequence[Placement]
) -> None:
    """Count what stopped strangers hold as taken, but let the `present` VMs keep their places.

    A stopped domain that overlaps a VM runs in turn with it, so it claims only the memory that the
    other domains leave.
    """
    host, open_before = free.host, free.cores | free.floated
    unowned_before, used_before = set(free.cores), set(free.used_l3)
    _charge_cores(free, stopped)
    own_l3 = host.l3_groups_of(cpu for at in present for cpu in own_l3_cpus(host, at))
    free.used_l3 -= own_l3 - used_before
    in_use = host.cores_of(cpu for at in present for cpu in at.thread_cpus)
    free.overlapped = frozenset((unowned_before - free.cores) & in_use)
    free.floated |= open_before.difference(free.cores) & host.cores_of(
        cpu for at in present if at.floating or at.shared_vcpus for cpu in at.pool_cpus
    )
    left = free.copy()
    for at in present:
        left.claim(memory_claims(host, [at], free.per_vm_kib))
    for domain in stopped:
        for key, kib in memory_claims(host, domain.placements, free.per_vm_kib).items():
            nodes, page_kib = key
            room = left.total_room(nodes, [page_kib])
            if room := room - room % (page_kib or 1):
                left.claim(Counter({key: min(kib, room)}))
                free.claim(Counter({key: min(kib, room)}))


def _charge_cores(free: FreeResources, domains: Sequence[ExistingDomain]) -> None:
    host = free.host
    for placement in (placement for domain in domains for placement in domain.placements):
        free.leave_to_pools(floated_cores(host, placement))
    for domain in (domain for domain in domains if domain.placements):
        for placement in domain.placements:
            owned = owned_cores(host, placement)
            free.cores -= owned
            # Its emulator may be on a core of the host's, which pools can still use.
            shared = (free.reserve.cpus & cpus_of(owned)) - placement.dedicated_cpus
            free.floated -= owned - host.cores_of(shared)
            free.close_l3(domain.name, host.l3_groups_of(own_l3_cpus(host, placement)))
        free.note_home(
            domain.name, host.cores_of(EMPTY.union(*(p.cpus for p in domain.placements)))
        )
        if not (stored := domain.stored.placement).dedicated_cpus:
            free.add_load(host.cores_of(stored.cpus), stored.vcpu_count)
        elif stored.shared_vcpus:
            free.add_load(host.cores_of(stored.pool_cpus), len(stored.shared_vcpus))
    pinned = {confined_cpus(host, at) for domain in domains for at in domain.placements}
    free.used_l3 |= host.l3_groups_of(EMPTY.union(*pinned))


def charge_unknown_users(
    free: FreeResources, planned: Iterable[Sequence[Placement]]
) -> list[Notice]:
    """Count as taken the huge pages that are in use by something other than a known domain.

    `planned` has the present placements of each VM that is not counted in `free`.
    """
    in_use = Counter(
        {
            (node.id, pool.page_kib): (pool.total - pool.free) * pool.page_kib
            for node in free.host.nodes
            for pool in node.pools
            if pool.free is not None
        }
    )
    unknown = in_use - free.used
    known: MemoryClaims = Counter(free.spanning)
    for placements in planned if unknown else ():
        known.update(memory_claims(free.host, placements))
    for (nodes, page_kib), kib in sorted(known.items(), key=lambda item: len(item[0][0])):
        for node in sorted(nodes):
            explained = min(kib, unknown[node, page_kib])
            unknown[node, page_kib] -= explained
            kib -= explained
    notices = []
    for (node, page_kib), kib in sorted((+unknown).items()):
        count = ceil_div(kib, page_kib)
        free.charge(node, page_kib, count * page_kib)
        text = (
            f"{count} of the {format_exact(page_kib)} pages on node {node} are in use by "
            "something that the plan does not know; they count as taken"
        )
        notices.append(Notice("pages-in-use", text))
    return notices


def _check_set_aside(host: Host, item: SetAside) -> None:
    if absent := item.cpus - host.cpus:
        raise BadReserveError(
            f'"{item.name}" sets aside CPUs {format_ids(absent)}, which are not online',
            f"choose among {format_ids(host.cpus)}",
        ).about(item.name)
    for pages in item.pages:
        if pages.node not in host.node or host.node[pages.node].memory_kib == 0:
            raise BadReserveError(
                f'"{item.name}" sets aside huge pages on node {pages.node}, which has no memory',
                "see the host's nodes with: vmplace probe",
            ).about(item.name)
        check_page_size(host, item.name, pages.page_kib)


def check_page_size(host: Host, name: str, page_kib: int) -> None:
    """Refuse a huge page size that the host is known not to have."""
    if host.huge_page_kib and page_kib not in host.huge_page_kib:
        raise NotOnHostError(
            f'"{name}" asks for {format_exact(page_kib)} pages, which {host.name} does not have',
            f"its huge page sizes are {', '.join(map(format_exact, host.huge_page_kib))}",
        ).about(name)
