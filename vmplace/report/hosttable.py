"""What `probe` prints: the drawing of a host, and the facts that a drawing cannot hold."""

import textwrap
from collections.abc import Iterator

from click import style

from vmplace.arithmetic import lists_by_key
from vmplace.host.abilities import default_machine, format_version, has_mount
from vmplace.host.model import Host, Node, XenState
from vmplace.host.pci import Device, PciTree
from vmplace.idset import format_ids
from vmplace.phrases import abridged, count_of
from vmplace.report.hostlayout import headline
from vmplace.report.hostmap import WIDTH, draw_host
from vmplace.report.table import table
from vmplace.units import format_exact, format_size

# The kinds of device that people pass to guests, or want guests near.
_KINDS = {
    "gpu": "GPU",
    "accelerator": "accelerator",
    "nic": "network",
    "nvme": "NVMe",
    "storage": "storage",
    "usb": "USB",
    "display": "display",
}
_USES = {"disk": "a disk of the host", "network": "up on the host", "console": "the host's console"}


def host_table(host: Host) -> str:
    """The host, for people to read."""
    title = ", ".join(filter(None, [host.model or host.vendor, host.arch]))
    facts = [
        textwrap.fill(text, WIDTH, initial_indent=f"{name:<12}", subsequent_indent=" " * 12)
        for name, text in _facts(host).items()
        if text
    ]
    parts = [
        f"{style(host.name, bold=True)}: {title}\n{headline(host)}",
        draw_host(host),
        "\n".join(facts),
        _nodes(host),
        _devices(host),
    ]
    return "\n\n".join(filter(None, parts))


def _facts(host: Host) -> dict[str, str | None]:
    l3_sizes = sorted({kib for kib in host.l3_kib.values() if kib})
    return {
        "siblings": _siblings(host),
        "L3 sizes": ", ".join(map(format_size, l3_sizes)),
        "slow cores": format_ids(c for k in host.cores if k.kind == "slow" for c in k.cpus),
        "isolated": format_ids(host.isolated),
        "offline": format_ids(host.offline),
        "huge pages": ", ".join(_page_size(host, kib) for kib in host.huge_page_kib),
        "kernel": host.kernel,
        "hypervisor": ", ".join(filter(None, _hypervisor(host))),
        **(_xen(host.xen) if host.xen else {}),
    }


def _xen(xen: XenState) -> dict[str, str]:
    free = (f"{format_size(kib)} on node {node}" for node, kib in xen.free_kib.items())
    dma = (f"{format_size(kib)} on node {node}" for node, kib in xen.dma_zone_kib.items())
    return {
        "Dom0": format_size(xen.dom0_kib) + ", with no fixed size" * xen.dom0_balloons,
        "free memory": ", ".join(free),
        "DMA zone": ", ".join(dma),
        "cpupools": ", ".join(f"{pool.name} ({format_ids(pool.cpus)})" for pool in xen.cpupools),
    }


def _hypervisor(host: Host) -> Iterator[str | None]:
    yield host.hypervisor
    for name, version in (("libvirt", host.libvirt_version), ("QEMU", host.qemu_version)):
        if version:
            yield f"{name} {format_version(version)}"
    yield {"apparmor": "AppArmor", "selinux": "SELinux"}.get(host.security_driver or "")
    if host.cgroup_version:
        yield f"cgroup v{host.cgroup_version}"
    if most := host.max_vcpus.get(default_machine(host.arch)):
        yield f"up to {most} vCPUs"


def _page_size(host: Host, kib: int) -> str:
    return format_size(kib) + (" (not mounted)" if has_mount(host, kib) is False else "")


def _siblings(host: Host) -> str:
    """`n, n+64`, for each way in which cores number their threads."""
    shapes = {tuple(cpu - core.cpus[0] for cpu in core.cpus[1:]) for core in host.cores} - {()}
    if len(shapes) > 3:
        return "irregular; see --format json"
    return " or ".join(", ".join(["n", *(f"n+{i}" for i in shape)]) for shape in sorted(shapes))


def _nodes(host: Host) -> str:
    columns = {
        "node": [str(node.id) for node in host.nodes],
        "CPUs": [_clip(format_ids(host.node_cpus(node.id)), 24) for node in host.nodes],
        "huge pages": [", ".join(_pools(node)) for node in host.nodes],
    }
    room = WIDTH - sum(max(map(len, [title, *cells])) + 2 for title, cells in columns.items())
    columns["distance: nodes"] = [_clip(_distances(node), max(room, 16)) for node in host.nodes]
    filled = {title: cells for title, cells in columns.items() if any(cells)}
    return table(list(filled), zip(*filled.values(), strict=True), right={0})


def _pools(node: Node) -> Iterator[str]:
    for pool in node.pools:
        if pool.total:
            free = "" if pool.free is None else f" ({pool.free} free)"
            yield f"{pool.total} x {format_exact(pool.page_kib)}{free}"


def _distances(node: Node) -> str:
    others = lists_by_key((far, other) for other, far in node.distances.items() if other != node.id)
    return "  ".join(f"{distance}: {format_ids(others[distance])}" for distance in sorted(others))


def _devices(host: Host) -> str:
    """Every device of a kind that matters. Virtual functions are counted on their parent's row."""
    pci, order = host.pci, list(_KINDS)
    shown = [d for d in host.devices if pci.kind(d) in _KINDS and d.physical_function not in pci.at]
    shown.sort(key=lambda d: (d.node is None, d.node, order.index(pci.kind(d))))
    columns = {
        "node": ["?" if d.node is None else str(d.node) for d in shown],
        "device": [_KINDS[pci.kind(d)] for d in shown],
        "PCI address": [" ".join([d.address, *d.interfaces]) for d in shown],
        "id": [d.pci_id for d in shown],
        "behind": [_behind(pci, d) for d in shown],
        "group": ["" if d.iommu_group is None else str(d.iommu_group) for d in shown],
        "driver": [d.driver or "" for d in shown],
        "notes": [", ".join(_notes(pci, d)) for d in shown],
    }
    filled = {title: cells for title, cells in columns.items() if any(cells)}
    return table(list(filled), zip(*filled.values(), strict=True), right={0}) if shown else ""


def _behind(pci: PciTree, device: Device) -> str:
    """The outermost switch above a device, or else its root port."""
    for what, above in (("switch", pci.switches(device)), ("port", pci.bridges(device))):
        if above:
            return f"{what} {above[0].removeprefix('0000:')}"
    return ""


def _notes(pci: PciTree, device: Device) -> Iterator[str]:
    if device.host_use:
        yield _USES[device.host_use]
    if functions := pci.virtual_functions(device):
        yield count_of(len(functions), "VF")


def _clip(text: str, width: int) -> str:
    """A list of ids, cut after a whole item."""
    if not abridged(text, width)[1]:
        return text
    return text[: max(text.rfind(mark, 0, width - 3) for mark in (",", "  ")) + 1] + "..."
