"""A host as a JSON document, which gives the same plan anywhere."""

import re
from collections.abc import Iterator
from itertools import pairwise

from vmplace.errors import MalformedError, PastLimitError
from vmplace.formats.codec import dump_document, from_json, load_document, to_json
from vmplace.formats.stored import HOST
from vmplace.host.model import Host, Node
from vmplace.host.pci import PCI_ADDRESS
from vmplace.limits import MAX_CPUS, MAX_NODES, MAX_SIZE_KIB

VERSION = 1


def summary(host: Host) -> dict[str, int | None]:
    """Counts of online CPUs, cores, sockets, nodes with CPUs and L3 groups (None if unknown)."""
    return {
        "cpus": len(host.cpus),
        "cores": len(host.cores),
        "sockets": len(host.sockets),
        "nodes": len(host.node_cores),
        "l3": len(host.l3_kib) or None,
    }


def dump_snapshot(host: Host) -> str:
    """A snapshot, as `probe -o` saves it and `probe --format json` prints it.

    Beside the host's keys, `summary` counts the online `cpus`, `cores`, `sockets`, `nodes` that
    have CPUs, and `l3` groups (null if none is listed). It is not read back.
    """
    return dump_document("host", VERSION, {"summary": summary(host), **to_json(host, HOST)})


def read_snapshot(data: bytes, source: str) -> Host:
    """The host that `dump_snapshot` wrote."""
    host = from_json(Host, load_document(data, "host", VERSION, source), source, HOST)
    check_host(host, source)
    return host


def check_host(host: Host, source: str) -> None:
    """Refuse a host that is past the limits, or whose parts contradict each other."""
    last_cpu, last_node = max(host.cpus | host.offline, default=0), max(host.node, default=0)
    check_counts(last_cpu + 1, last_node + 1, source)
    nodes = map(_node_faults, host.nodes)
    for faults in (
        _core_faults(host),
        *nodes,
        _other_faults(host),
        _xen_faults(host),
        _ability_faults(host),
    ):
        if fault := next(faults, None):
            raise MalformedError(
                f"{source} is damaged: {fault}", "run `vmplace probe -o host.json` on the host"
            )


def check_counts(cpus: int, nodes: int, source: str) -> None:
    """Refuse a host with too many CPUs or nodes, or with ids that count as high."""
    for noun, count, limit in (("CPU", cpus, MAX_CPUS), ("node", nodes, MAX_NODES)):
        if count > limit:
            raise PastLimitError(
                f"{source} is past the limit of {limit} {noun}s",
                f"{noun} ids run from 0 to {limit - 1}",
            )


def _ascending(ids: list[int] | tuple[int, ...]) -> bool:
    return all(a < b for a, b in pairwise([-1, *ids]))


def _core_faults(host: Host) -> Iterator[str]:
    for core in host.cores:
        if not core.cpus or not _ascending(core.cpus):
            yield f"a core's CPUs, {list(core.cpus[:8])}, are not ascending ids"
        if shared := [cpu for cpu in core.cpus if host.core_of[cpu] is not core]:
            yield f"CPU {shared[0]} is in two cores"
        if core.socket < 0:
            yield f"CPU {core.cpus[0]} has a negative socket id"
        if core.node is not None and core.node not in host.node:
            yield f"CPU {core.cpus[0]} is on node {core.node}, which is not listed"
        if core.l3 is not None and core.l3 not in host.l3_kib:
            yield f"CPU {core.cpus[0]} is in L3 group {core.l3}, which is not listed"
    if not _ascending([core.cpus[0] for core in host.cores]):
        yield "the cores are not in order of first CPU"
    if not _ascending([node.id for node in host.nodes]):
        yield "the nodes are not listed once each, in order of id"
    if not host.node_cores:
        yield "no node has a CPU"


def _node_faults(node: Node) -> Iterator[str]:
    if not 0 <= (node.memory_kib or 0) <= MAX_SIZE_KIB:
        yield f"node {node.id} has an impossible memory size"
    if not _ascending([pool.page_kib - 1 for pool in node.pools]):
        yield f"node {node.id} does not list its pools once each, in order of size"
    if any(not 0 <= n <= MAX_SIZE_KIB for p in node.pools for n in (p.total, p.free or 0)):
        yield f"node {node.id} has an impossible count of huge pages"
    if not all(0 < distance < 256 for distance in node.distances.values()):
        yield f"node {node.id} has a distance outside 1 to 255"
    if not all(1e-3 < latency < 1e9 for latency in node.latency_ns.values()):
        yield f"node {node.id} has an impossible latency"


def _other_faults(host: Host) -> Iterator[str]:
    if all(node.memory_kib == 0 for node in host.nodes):
        yield "no node has memory"
    if host.offline & host.cpus or not host.isolated <= host.cpus:
        yield "its offline or isolated CPUs do not agree with its cores"
    if host.l3_kib.keys() - {core.l3 for core in host.cores}:
        yield "an L3 group has no cores"
    if not all(kib is None or 0 < kib <= MAX_SIZE_KIB for kib in host.l3_kib.values()):
        yield "an L3 group has an impossible size"
    ids = {cache_id for cache_id in host.l3_ids.values() if 0 <= cache_id < 2**32}
    if host.l3_ids and (host.l3_ids.keys() != host.l3_kib.keys() or len(ids) < len(host.l3_ids)):
        yield "the L3 groups do not have one id each"
    sizes = host.huge_page_kib
    if not _ascending(sizes) or any(k.bit_count() != 1 or k > MAX_SIZE_KIB for k in sizes):
        yield "the huge page sizes are not ascending powers of two"
    if not re.fullmatch(r"\w{1,20}", host.arch, re.ASCII):
        yield f"{host.arch[:40]!r} is not an architecture"
    texts = [host.name, host.vendor, host.model, host.kernel or "", *host.unknown, *host.max_vcpus]
    texts += (host.cmdline or "").split()
    for device in host.devices:
        texts += [device.pci_class, device.pci_id, device.driver or "", *device.interfaces]
        addresses = (device.address, *filter(None, (device.parent, device.physical_function)))
        yield from (
            f"{a[:40]!r} is not a PCI address" for a in addresses if not PCI_ADDRESS.fullmatch(a)
        )
        if not all(0 < kib <= MAX_SIZE_KIB for kib in device.bars_kib):
            yield f"device {device.address} has a BAR of an impossible size"
        if device.node is not None and device.node not in host.node:
            yield f"device {device.address} is on node {device.node}, which is not listed"
    yield from (f"{t[:40]!r} has a control character" for t in texts if not t.isprintable())


def _ability_faults(host: Host) -> Iterator[str]:
    if host.cgroup_version not in (None, 1, 2):
        yield "the cgroup version is neither 1 nor 2"
    if not 0 <= (host.l3_way_kib or 0) <= MAX_SIZE_KIB:
        yield "the step of its L3 caches has an impossible size"
    if not all(vcpus > 0 for vcpus in host.max_vcpus.values()):
        yield "a machine type takes no vCPUs"
    if host.tsc and not 0 < host.tsc.frequency_hz < 2**64:
        yield "the TSC has an impossible frequency"
    mounted = (*(host.mounted_page_kib or ()), *(host.libvirt_page_kib or ()))
    if not all(0 <= kib <= MAX_SIZE_KIB for kib in mounted):
        yield "a hugetlbfs mount has an impossible page size"


def _xen_faults(host: Host) -> Iterator[str]:
    if (xen := host.xen) is None:
        return
    if not {*xen.free_kib, *xen.dma_zone_kib} <= host.node.keys():
        yield "Xen's free memory is on a node that is not listed"
    sizes = (*xen.free_kib.values(), *xen.dma_zone_kib.values(), xen.dom0_kib)
    if not all(0 <= kib <= MAX_SIZE_KIB for kib in sizes):
        yield "Xen has an impossible amount of memory"
    pooled = [cpu for pool in xen.cpupools for cpu in pool.cpus]
    if len(pooled) > len(set(pooled)):
        yield "a CPU is in two cpupools"
    if not all(pool.name.isprintable() for pool in xen.cpupools):
        yield "a cpupool's name has a control character"
