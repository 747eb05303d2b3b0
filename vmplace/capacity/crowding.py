"""Whether a placement that was planned a while ago is still free."""

from collections.abc import Iterable
from itertools import product

from vmplace.capacity.cpus import share_a_core
from vmplace.capacity.memory import memory_claims
from vmplace.capacity.taken import free_resources
from vmplace.model.placement import Placement
from vmplace.model.state import HostState
from vmplace.phrases import named


def rivals(others: HostState, placements: Iterable[Placement]) -> list[str]:
    """The names of the domains that would share a core with a VM in any of these placements."""
    pairs = product(placements, (at for domain in others.domains for at in domain.placements))
    return sorted({at.name for ours, at in pairs if share_a_core(others.host, ours, at)})


def lacking_memory(others: HostState, placements: Iterable[Placement]) -> str | None:
    """The nodes, in words, on which the other domains leave too little for a VM's memory."""
    free = free_resources(others)
    for (nodes, page_kib), kib in memory_claims(others.host, placements).items():
        if kib > free.total_room(nodes, [page_kib]):
            return named("node", nodes)
    return None
