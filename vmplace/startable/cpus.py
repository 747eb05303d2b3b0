"""Reasons in a guest's vCPUs and threads: their number, pins, topology, model and weight."""

from collections.abc import Iterator

from vmplace.host import gaps
from vmplace.host.abilities import shares_range
from vmplace.host.cpumodels import generation_of
from vmplace.host.model import Host
from vmplace.idset import EMPTY
from vmplace.model.domain import Domain
from vmplace.model.placement import XAPIC_IDS
from vmplace.phrases import listed, named
from vmplace.startable.reason import Clause, Start, Stops, reason

_ADDS_IOMMU = 10_010_000  # this libvirt adds the IOMMU by itself, past 255 vCPUs
_GIC_V2_VCPUS = 8
_ALSO_RUNS = {"x86_64": "i686", "aarch64": "armv7l", "ppc64le": "ppc64", "ppc64": "ppc64le"}
_HOSTS_OWN = ("host-passthrough", "maximum")


def vcpu_limit(host: Host, domain: Domain) -> int | None:
    """The most vCPUs that the domain's machine type takes on this host, if that is known."""
    native = domain.arch in (None, host.arch)
    return host.max_vcpus.get(domain.machine or "") if native else None


@reason(
    "too-many-vcpus",
    Stops.PLAN,
    cost="libvirt does not define the domain, or QEMU does not start it.",
    hint="give it fewer vCPUs, or a newer machine type or interrupt controller",
    spares="A machine type whose limit the host's description does not give.",
)
def too_many_vcpus(start: Start) -> Iterator[Clause]:
    """A guest has more vCPUs than its machine type, or its Arm interrupt controller, takes."""
    host, domain, vcpus = start.host, start.domain, len(start.placement.pins)
    if (most := vcpu_limit(host, domain)) is not None and vcpus > most:
        yield (
            f"it has {vcpus} vCPUs, and a {domain.machine} machine takes {most} on {host.name}",
            f"give it at most {most} vCPUs, or use a newer QEMU and machine type",
        )
    if start.settings.gic_v2 and vcpus > _GIC_V2_VCPUS:
        yield (
            f"it has {vcpus} vCPUs, and version 2 of the GIC takes {_GIC_V2_VCPUS}",
            "set <gic version='3'/> in its <features>",
        )


@reason(
    "cpu-unavailable",
    cost="libvirt checks pins only at start, so the guest fails to start or gets fewer CPUs.",
    hint="pin to CPUs that are online, or bring these online",
    spares="The pins of vCPUs that are not plugged in; CPUs that `^` takes out of a set.",
    xen=True,
)
def cpu_unavailable(start: Start) -> Iterator[Clause]:
    """A vCPU, the emulator or an I/O thread is pinned to a CPU that is absent or offline."""
    host, at = start.host, start.placement
    if at.thread_cpus <= host.cpus:
        return
    threads = {
        "a vCPU": EMPTY.union(*{at.pins[vcpu] for vcpu in at.plugged}),
        "the emulator": at.emulator,
        **{f"I/O thread {number}": pin for number, pin in at.iothreads.items()},
    }
    for who, cpus in threads.items():
        missing = cpus - host.cpus
        if offline := missing & host.offline:
            yield f"{who} is pinned to offline {named('CPU', offline)}"
        if absent := missing - host.offline:
            yield f"{who} is pinned to {named('CPU', absent)}, which the host does not have online"


@reason(
    "topology-invalid",
    cost="libvirt does not define the domain, or QEMU does not start it.",
    hint="correct its <topology>, or let `vmplace plan --domain` write one",
    spares="A topology that counts the vCPUs that are not plugged in, as it must.",
)
def topology_invalid(start: Start) -> Iterator[Clause]:
    """A guest's topology does not multiply to its vCPUs, or has a level that its machine lacks."""
    at, shape = start.placement, start.placement.seen_topology
    if (product := shape.sockets * shape.socket_vcpus) != len(at.pins):
        yield f"its topology has room for {product} vCPUs, but it has {len(at.pins)}"
    if shape.dies > 1 and not start.x86:
        yield f"its topology has dies, which a machine for {start.arch} lacks"
    if shape.clusters > 1 and start.x86:
        yield "its topology has clusters, which a PC lacks"
    if (start.domain.machine or "").startswith("pseries") and len(at.plugged) % shape.threads:
        yield f"it starts with {len(at.plugged)} vCPUs, and a pseries machine takes whole cores"


@reason(
    "large-guest-prereqs",
    cost="The guest does not start, or cannot bring up its higher CPUs.",
    hint="use a q35 machine with <ioapic driver='qemu'/> and an Intel <iommu> whose driver has "
    "intremap='on' eim='on'",
    spares="Other architectures; a missing IOMMU on a libvirt that adds it (10.10 or later).",
)
def large_guest_prereqs(start: Start) -> Iterator[Clause]:
    """An x86 guest has over 255 vCPUs or APIC ids, but not the interrupt settings for them."""
    domain, vcpus = start.domain, len(start.placement.pins)
    ids = start.placement.seen_topology.apic_ids
    if max(vcpus, ids) <= XAPIC_IDS or not start.x86:
        return
    added = vcpus > XAPIC_IDS and (start.host.libvirt_version or 0) >= _ADDS_IOMMU
    has = {
        "a q35 machine": "q35" in (domain.machine or ""),
        "a split I/O APIC": domain.split_irqchip or added,
        "an IOMMU with extended interrupts": domain.extended_interrupts or added,
    }
    if lacking := [what for what, present in has.items() if not present]:
        yield f"its {vcpus} vCPUs have APIC ids up to {ids - 1}, but it lacks {listed(lacking)}"


@reason(
    "architecture-mismatch",
    cost="The guest does not start, as only software emulation runs another architecture.",
    hint="run it on a host of its own architecture",
    spares="Emulated guests; a 32-bit guest on a 64-bit host of the same family; a host whose "
    "description does not give its architecture.",
    of_host=True,
    xen=True,
)
def architecture_mismatch(start: Start) -> Iterator[Clause]:
    """A KVM or Xen guest is for another architecture than the host's."""
    host = start.host
    native = start.arch in (host.arch, _ALSO_RUNS.get(host.arch))
    if start.domain.type in ("kvm", "xen") and not (native or gaps.lacks(host, gaps.ARCH)):
        yield f"it is a guest for {start.arch}, and {host.name} is {host.arch}"


@reason(
    "cpu-mode-conflict",
    cost="libvirt does not define the domain, or does not start it.",
    hint="give <cpu> the mode 'maximum', which works with and without KVM",
    spares="A `-cpu` argument, which replaces libvirt's.",
)
def cpu_mode_conflict(start: Start) -> Iterator[Clause]:
    """An emulated guest asks for the host's own CPU, or a named CPU model for the host's caches."""
    domain = start.domain
    if domain.cpu_argument:
        return
    if domain.type == "qemu" and domain.cpu_mode == "host-passthrough":
        yield "it asks for the host's own CPU, which needs KVM"
    if start.placement.cache_passthrough and domain.cpu_mode not in _HOSTS_OWN:
        yield (
            f"it is shown the host's caches, which the CPU mode {domain.cpu_mode} does not allow",
            "remove <cache mode='passthrough'/>",
        )


@reason(
    "cpu-model-unavailable",
    Stops.NOTHING,
    cost="libvirt refuses to start the guest. With check='none' it starts, but without features "
    "that its programs may rely on.",
    hint="give it an older CPU model, or run it on a newer host of that vendor",
    spares="Emulated guests; features that the XML disables; a model or a host whose generation "
    "vmplace does not know.",
    of_host=True,
)
def cpu_model_unavailable(start: Start) -> Iterator[Clause]:
    """A KVM guest's named CPU model is of another vendor than the host's CPU, or is newer."""
    host, domain, vendor = start.host, start.domain, start.settings.cpu_vendor
    if domain.type != "kvm" or domain.cpu_mode != "custom" or host.arch != "x86_64":
        return
    if vendor and host.vendor and vendor != host.vendor:
        yield f"its CPU must be from {vendor}, and that of {host.name} is from {host.vendor}"
        return
    wanted = domain.cpu_model and generation_of(domain.cpu_model)
    if wanted and (real := generation_of(host.model)):
        needs = wanted.features.difference(domain.cpu_features_off, host.cpu_features)
        if lacking := sorted(needs - real.features):
            yield (
                f"its CPU model {domain.cpu_model} needs {listed(lacking)}, which the "
                f"{host.model} of {host.name} lacks"
            )


@reason(
    "shares-out-of-range",
    cost="libvirt cannot set the guest's CPU weight, so the start fails.",
    hint="put <shares> within that range; `vmplace plan --domain` does",
    spares="Up to 262144 on a host whose cgroup version is 1 or unknown.",
)
def shares_out_of_range(start: Start) -> Iterator[Clause]:
    """A guest's `<shares>` are outside the range that the host's cgroup version takes."""
    shares, allowed = start.placement.shares, shares_range(start.host)
    if shares and shares not in allowed:
        version = start.host.cgroup_version
        who = f"cgroup v{version}" if version else "libvirt"
        yield f"its <shares> are {shares}, and {who} takes {allowed[0]} to {allowed[-1]}"


@reason(
    "reference-missing",
    cost="libvirt does not define the domain.",
    hint="name an I/O thread or a cell that the domain has",
    spares="I/O threads that no device uses.",
)
def reference_missing(start: Start) -> Iterator[Clause]:
    """A device names an I/O thread or a guest cell that the domain does not have."""
    at, settings = start.placement, start.settings
    if threads := settings.named_iothreads.difference(at.iothreads):
        yield f"a device uses {named('I/O thread', threads)}, which it does not have"
    if cells := settings.named_cells.difference(range(len(at.cells) * at.guest_numa)):
        yield f"a device or a latency names {named('cell', cells)}, which it does not have"
