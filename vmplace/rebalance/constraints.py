"""The pools that each guest's recorded constraints rule out."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from vmplace.capacity.cpus import Confinement
from vmplace.capacity.pools import CpuPool
from vmplace.host.model import Host
from vmplace.idset import IdSet
from vmplace.model.constraints import Group
from vmplace.model.state import ExistingDomain, HostState
from vmplace.rebalance.loads import PoolSet


def barred_pools(state: HostState, pools: Collection[CpuPool]) -> dict[str, PoolSet]:
    """The pools that each domain must keep off, by its name."""
    limits = defaultdict(list)
    for group in (group for group in state.groups if not group.across_hosts):
        for name, nodes in _group_limits(state, group):
            limits[name].append(nodes)
    barred, samples = {}, {(core.node, core.kind): core for core in state.host.cores}
    for domain in state.domains:
        own = Confinement.of(state.host, domain.stored.constraints)
        allowed = [*limits[domain.name], *_device_limits(state.host, domain)]
        barred[domain.name] = frozenset(
            pool
            for pool in pools
            if not own.allows(samples[pool]) or any(pool.node not in nodes for nodes in allowed)
        )
    return barred


def _device_limits(host: Host, domain: ExistingDomain) -> Iterator[IdSet]:
    """The nodes that `near` leaves a guest: those of its devices, and those of its plan."""
    devices = filter(None, map(host.device, domain.stored.constraints.near))
    if homes := frozenset(device.node for device in devices if device.node is not None):
        yield homes | host.nodes_of(domain.stored.placement.cpus)


def _group_limits(state: HostState, group: Group) -> Iterator[tuple[str, IdSet]]:
    """The nodes that a rule within a host leaves each of its members.

    Each member stays within its node or socket, so the rule holds whichever of them move.
    A member that is not confined yet goes where the rule wants it.
    """
    host, members = state.host, (state.by_name[n] for n in group.vms if n in state.by_name)
    homes = {d.name: _widened(host, d.cpus, group) for d in members if d.holds_resources}
    counts = Counter(node for nodes in homes.values() for node in nodes)
    taken = frozenset(counts)
    elsewhere = frozenset(node for node in host.node_cores if counts[node] < group.at_most)
    for name, nodes in homes.items() if len(homes) > 1 or len(group.vms) == 1 else ():
        if nodes or taken:
            allowed = nodes or (taken if group.rule == "together" else elsewhere)
            if allowed or not group.prefer:
                yield name, allowed


def _widened(host: Host, cpus: IdSet, group: Group) -> IdSet:
    """The nodes of these CPUs, or for a rule by socket, all the nodes of their sockets."""
    if group.level != "socket":
        return host.nodes_of(cpus)
    sockets = {core.socket for core in host.cores_of(cpus)}
    return host.nodes_of(core.cpus[0] for core in host.cores if core.socket in sockets)
