"""Whether a placement that was planned a while ago is still free."""

from collections.abc import Iterable

from vmplace.capacity.cpus import floated_cores
from vmplace.capacity.memory import memory_claims
from vmplace.capacity.taken import free_resources
from vmplace.model.placement import Placement
from vmplace.model.state import HostState
from vmplace.phrases import named


def rivals(others: HostState, placements: Iterable[Placement]) -> list[str]:
    """The domains that are confined to a core that a VM owns, or own one that it is confined to."""
    host = others.host
    return sorted(
        {
            domain.name
            for ours in placements
            for domain in others.domains
            for theirs in domain.placements
            for a, b in ((ours, theirs), (theirs, ours))
            if host.cores_of(a.dedicated_cpus) & floated_cores(host, b)
        }
    )


def lacking_memory(others: HostState, placements: Iterable[Placement]) -> str | None:
    """The nodes, in words, on which the other domains leave too little for a VM's memory."""
    free = free_resources(others)
    for (nodes, page_kib), kib in memory_claims(others.host, placements).items():
        if kib > free.total_room(nodes, [page_kib]):
            return named("node", nodes)
    return None
