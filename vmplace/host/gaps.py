"""The gaps in a host's description that code acts on, and the notes that stand for them.

A snapshot stores only the notes, in `Host.unknown`. So their text is a stored value, and must stay.
"""

from vmplace.host.model import Host

NO_CORES = "cores are not listed; assuming no SMT"
NO_CORES_OR_SOCKETS = "cores and sockets are not listed; assuming no SMT and a socket per node"
NO_ISOLATION = "isolated CPUs are not listed; assuming none"
NO_KINDS_OR_ISOLATION = (
    "core kinds and isolated CPUs are not listed; assuming like cores, none isolated"
)

SIBLINGS = frozenset([NO_CORES, NO_CORES_OR_SOCKETS])
CORE_KINDS = frozenset([NO_KINDS_OR_ISOLATION])
ISOLATION = frozenset([NO_ISOLATION, NO_KINDS_OR_ISOLATION])


def lacks(host: Host, notes: frozenset[str]) -> bool:
    """Whether the host's description leaves out SIBLINGS, CORE_KINDS or ISOLATION."""
    return not notes.isdisjoint(host.unknown)
