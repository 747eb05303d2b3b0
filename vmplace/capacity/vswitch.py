"""Where the virtual switch runs that serves guests' vhost-user interfaces."""

import re

from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet
from vmplace.model.policy import HostPolicy

# A policy has no key for what its CPUs are set aside for, so the entry's name tells.
_SWITCH = re.compile(r"(?<![a-z])(ovs|(open)?v?switchd?|vpp|dpdk|pmd)(?![a-z])", re.IGNORECASE)


def switch_nodes(host: Host, policy: HostPolicy) -> IdSet:
    """The nodes on which the policy sets CPUs aside for a switch such as OVS-DPDK."""
    polling = (entry.cpus for entry in policy.set_aside if _SWITCH.search(entry.name))
    return host.nodes_of(EMPTY.union(*polling))
