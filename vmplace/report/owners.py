"""Whose each CPU and each node's memory is, under the names that a map of the host gives them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from vmplace.capacity.cpus import own_l3_cpus, owned_cores
from vmplace.capacity.memory import MemoryClaims, claims_of, confining_nodes, likely_use
from vmplace.host.model import Host, cpus_of
from vmplace.idset import IdSet
from vmplace.model.placement import Placement
from vmplace.model.request import SetAside
from vmplace.report.hostlayout import HOST, OVERLAP, SHARED

_DEDICATED = "dedicated VMs"


def labelled(placements: Mapping[str, Placement], most: float) -> list[tuple[str, Placement]]:
    """Each VM's label. Those that float have one, as have the dedicated ones past `most`."""
    many = sum(bool(placement.dedicated_cpus) for placement in placements.values()) > most
    return [
        (SHARED if not at.dedicated_cpus else _DEDICATED if many else _label(name, "a VM"), at)
        for name, at in placements.items()
    ]


def cpu_owners(
    host: Host, vms: Iterable[tuple[str, Placement]], reserved: IdSet, aside: Sequence[SetAside]
) -> dict[int, str]:
    """Who holds each CPU. A pin goes over the rest of a core or L3 group, and that over a pool."""
    pools: set[IdSet] = set()
    cores: dict[int, str] = {}
    pins: dict[int, str] = {}
    for label, placement in vms:
        pools.add(placement.pool_cpus)
        for cpu in cpus_of(owned_cores(host, placement)) | own_l3_cpus(host, placement):
            cores[cpu] = label if cores.get(cpu, label) == label else OVERLAP
        pins |= {cpu: OVERLAP if cpu in pins else label for cpu in placement.dedicated_cpus}
    owners = {cpu: SHARED for pool in pools for cpu in pool}
    owners |= {cpu: label for cpu, label in cores.items() if cpu not in reserved}
    owners |= {cpu: _label(item.name, "set aside") for item in aside for cpu in item.cpus}
    return {cpu: label for cpu, label in sorted((owners | pins).items()) if cpu in host.cpus}


def memory_owners(
    host: Host, vms: Iterable[tuple[str, Placement]], aside: Sequence[SetAside]
) -> dict[int, Counter[str]]:
    """KiB on each node, by owner."""
    held: dict[int, Counter[str]] = {node.id: Counter() for node in host.nodes}
    claims: dict[str, MemoryClaims] = defaultdict(Counter)
    for label, placement in vms:
        claims[label].update(claims_of(host, placement))
    for label, own in claims.items():
        for (node, _), kib in likely_use(host, own).items():
            held[node][label] += kib
    for item in aside:
        for pages in (pages for pages in item.pages if pages.node in held):
            held[pages.node][_label(item.name, "set aside")] += pages.count * pages.page_kib
    return held


def bound_kib(host: Host, vms: Iterable[tuple[str, Placement]]) -> Counter[int]:
    """The memory on each node that may use no other node."""
    bound: Counter[int] = Counter()
    for demand in (demand for _, placement in vms for demand in placement.demands):
        if len(nodes := confining_nodes(host, demand)) == 1:
            bound[min(nodes)] += demand.memory_kib
    return bound


def _label(name: str, kind: str) -> str:
    """A name that cannot be mistaken for the host's own reserve."""
    return f"{HOST} ({kind})" if name == HOST else name
