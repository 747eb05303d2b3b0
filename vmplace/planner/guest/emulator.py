"""The one rule for where a VM's emulator and I/O threads go. Plans, fixes and rebalancing use it.

These threads are called *helpers*, as they work for the vCPUs and should not compete with them.
"""

from collections.abc import Callable

from vmplace.host.model import Host, cpus_of
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Placement


class HelperCpus:
    """The CPUs for the helpers of a VM whose vCPUs and memory are placed.

    `host_cpus` are those that the host keeps for itself, and no helper goes on a `closed` CPU.
    `spare` is asked for a pin within some CPUs when the host keeps none there that would do.
    """

    def __init__(
        self,
        host: Host,
        at: Placement,
        host_cpus: IdSet,
        closed: IdSet = EMPTY,
        spare: Callable[[IdSet], IdSet] = lambda cpus: EMPTY,
    ) -> None:
        self.host, self.at, self.spare = host, at, spare
        self.nodes = host.nodes_of(at.cpus) or frozenset(host.node_cores)
        self.usable = host.cpus - closed if closed else host.cpus
        if host.needs_one_kind and (kinds := {core.kind for core in host.cores_of(at.cpus)}):
            self.usable &= cpus_of(core for core in host.cores if core.kind in kinds)
        self.host_cpus = host_cpus & self.usable

    def best(self, own: IdSet = EMPTY) -> IdSet:
        """The best pin for a helper, or none if it would have to share a dedicated vCPU's CPU.

        A helper gets the CPUs that are its `own`, and the host's CPUs on the VM's other nodes. If
        there are none, it joins the VM's floating vCPUs. If the VM has none, it goes to the
        host's nearest CPUs, or else to spare ones.
        """
        host, at = self.host, self.at
        cpus = own | self.host_cpus & host.cpus_on(self.nodes - host.nodes_of(own))
        return (
            cpus
            or at.pool_cpus & self.usable
            or self._nearest_host_cpus()
            or self.spare(self.usable & host.cpus_on(self.nodes))
            or self.spare(self.usable)
        )

    def to_start(self, emulator: IdSet) -> IdSet:
        """More CPUs for the emulator: some on each node where libvirt needs it to preallocate."""
        host, at, extra = self.host, self.at, EMPTY
        needed = EMPTY.union(*at.nodes_filled_locally(host.libvirt_version))
        for local in map(host.node_cpus, sorted(needed - host.nodes_of(emulator))):
            extra |= (
                self.host_cpus & local
                or _first(idle_siblings(host, at) & self.usable & local)
                or self.spare(self.usable & local)
                or _first(ordinary_cpus(at) & local or at.cpus & local)
            )
        return extra

    def _nearest_host_cpus(self) -> IdSet:
        """The host's CPUs that are nearest to the VM; among equals, those on the same socket."""
        host = self.host
        sockets = {core.socket for node in self.nodes for core in host.node_cores[node]}
        rank = {
            node: (
                min(host.remoteness(own, node) for own in self.nodes),
                host.node_cores[node][0].socket not in sockets,
            )
            for node in host.nodes_of(self.host_cpus)
        }
        nearest = (node for node in rank if rank[node] == min(rank.values()))
        return self.host_cpus & host.cpus_on(nearest) or self.host_cpus


def balanced(host: Host, cpus: IdSet) -> IdSet:
    """A pin within these CPUs. Nothing balances load among isolated CPUs, so there it has one."""
    return cpus - host.isolated or _first(cpus)


def idle_siblings(host: Host, at: Placement) -> IdSet:
    """The threads of a VM's own cores that no vCPU uses."""
    return host.whole_cores(at.dedicated_cpus) - at.cpus


def ordinary_cpus(at: Placement) -> IdSet:
    """The CPUs of the vCPUs that are not real-time, or of all vCPUs if every one is."""
    return EMPTY.union(*(p for v, p in enumerate(at.pins) if v not in at.realtime_vcpus)) or at.cpus


def _first(cpus: IdSet) -> IdSet:
    return frozenset(sorted(cpus)[:1])
