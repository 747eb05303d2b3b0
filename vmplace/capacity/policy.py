"""A policy on one host: the CPUs and nodes for what is set aside by count, or near a device."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from vmplace.capacity.reserve import host_reserve
from vmplace.capacity.taken import held_cores
from vmplace.errors import DoesNotFitError, NotOnHostError, suggest
from vmplace.host.model import Core, Host, Pages, cpus_of
from vmplace.idset import EMPTY, IdSet
from vmplace.model.policy import HostPolicy, remembered_policy
from vmplace.model.request import SetAside, Spec
from vmplace.model.state import HostState
from vmplace.phrases import count_of
from vmplace.units import MIB


def policy_for(state: HostState, spec: Spec) -> HostPolicy:
    """The policy that holds for a plan of this spec."""
    return resolved(state.policy.with_spec(spec), state)


def resolved(policy: HostPolicy, state: HostState) -> HostPolicy:
    """The policy with CPUs for each count of cores, and a node for all huge pages.

    An entry keeps the cores that the domains record for it, or else gets ones that no VM owns.
    """
    if not any(item.cores or item.near or item.local_pages for item in policy.set_aside):
        return policy
    host, entries = state.host, []
    recorded = {item.name: item.cpus for item in remembered_policy(state.policy_records).set_aside}
    held = held_cores(replace(state, policy=policy))
    closed = host.cores_of(policy.set_aside_cpus)
    earlier = host.cores_of(EMPTY.union(*(recorded.get(i.name, ()) for i in policy.set_aside)))
    closed |= host.cores_of(
        host_reserve(host, policy.reserve, held | earlier, state.chosen_cpus).cpus
    )
    for item in policy.set_aside:
        nodes, cpus = _nodes_near(host, item), item.cpus
        if item.cores:
            own = host.cores_of(recorded.get(item.name, ()))
            cpus = cpus_of(_cores(host, item, nodes, own, closed | (held | earlier) - own))
            closed |= host.cores_of(cpus)
        node = nodes[0] if len(nodes) == 1 else min(host.nodes_of(cpus), default=nodes[0])
        local = (Pages(host.memory_node(node), p.page_kib, p.total) for p in item.local_pages)
        entries.append(SetAside(item.name, cpus, (*item.pages, *local), item.isolate))
    return replace(policy, set_aside=tuple(entries))


def ovs_settings(host: Host, item: SetAside, host_cpus: IdSet) -> list[str]:
    """Open vSwitch's settings to poll on what is set aside, and do the rest on the host's CPUs."""
    local = host_cpus & host.cpus_on(host.nodes_of(item.cpus))
    masks = {"pmd-cpu-mask": item.cpus, "dpdk-lcore-mask": local or host_cpus}
    words = [f"{key}={sum(1 << cpu for cpu in cpus):#x}" for key, cpus in masks.items() if cpus]
    if item.pages:  # DPDK takes a size in MiB for each node in turn
        kib = (sum(p.count * p.page_kib for p in item.pages if p.node == n) for n in host.node)
        sizes = ",".join(str(size // MIB) for size in kib)
        words += [f"dpdk-socket-mem={sizes}", f"dpdk-socket-limit={sizes}"]
    return [f"other_config:{word}" for word in words]


def _nodes_near(host: Host, item: SetAside) -> list[int]:
    device = host.device(item.near) if item.near else None
    if item.near and host.devices and device is None:
        raise NotOnHostError(
            f'"{item.name}" is to be set aside near {item.near}, which {host.name} does not have',
            suggest(item.near, [name for d in host.devices for name in d.interfaces] or ["none"])
            + "; a port that is bound to vfio-pci has only its PCI address",
        ).about(item.name)
    if device is None or device.node is None:
        return list(host.node_cores)
    return [host.cpu_node(device.node)]


def _cores(
    host: Host, item: SetAside, nodes: Sequence[int], own: set[Core], closed: Collection[Core]
) -> list[Core]:
    """Cores of one node: those that it has, then isolated ones, then fast ones."""

    def rank(core: Core) -> tuple[bool, ...]:
        return core not in own, host.isolated.isdisjoint(core.cpus), core.kind == "slow"

    offers = [sorted((c for c in host.node_cores[n] if c not in closed), key=rank) for n in nodes]
    if enough := [cores[: item.cores] for cores in offers if len(cores) >= item.cores]:
        return min(enough, key=lambda cores: list(map(rank, cores)))
    most = max(map(len, offers))
    where = f"node {nodes[0]}" if len(nodes) == 1 else "the emptiest node"
    raise DoesNotFitError(
        f'"{item.name}" sets aside {count_of(item.cores, "core")}; {where} has {most} that neither '
        f"the host nor a VM has, short by {item.cores - most}",
        "set aside fewer, or name its CPUs with cpus:",
    ).about(item.name)
