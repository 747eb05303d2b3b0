"""The gaps in a host's description that code acts on, and the notices that stand for them."""

from vmplace.host.model import Host
from vmplace.notice import Notice

NO_CORES = Notice("no-cores", "cores are not listed; assuming no SMT")
NO_CORES_OR_SOCKETS = Notice(
    "no-cores-or-sockets", "cores and sockets are not listed; assuming no SMT and a socket per node"
)
NO_ISOLATION = Notice("no-isolation", "isolated CPUs are not listed; assuming none")
NO_KINDS_OR_ISOLATION = Notice(
    "no-kinds-or-isolation",
    "core kinds and isolated CPUs are not listed; assuming like cores, none isolated",
)
NO_ARCH = Notice("no-architecture", "the architecture is unknown; assuming x86_64")
NO_PAGE_SIZES = Notice("no-page-sizes", "huge page sizes are not listed")

ARCH = frozenset([NO_ARCH])
PAGE_SIZES = frozenset([NO_PAGE_SIZES])
SIBLINGS = frozenset([NO_CORES, NO_CORES_OR_SOCKETS])
CORE_KINDS = frozenset([NO_KINDS_OR_ISOLATION])
ISOLATION = frozenset([NO_ISOLATION, NO_KINDS_OR_ISOLATION])


def lacks(host: Host, gaps: frozenset[Notice]) -> bool:
    """Whether the host's description leaves out one of the subjects above, such as SIBLINGS."""
    return any(found.code == gap.code for found in host.unknown for gap in gaps)
