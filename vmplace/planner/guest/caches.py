"""Which vCPUs a guest believes to share a cache, against the host's real L3 groups."""

import re
from collections import Counter
from collections.abc import Sequence

from vmplace.host.cpumodels import generation_of
from vmplace.host.model import Core, Host
from vmplace.model.placement import Placement, Topology
from vmplace.units import MIB

_ZEN2_APU = re.compile(r"Ryzen \d (PRO )?[45]\d{3}")  # their L3 groups are as small as Zen 1's
_ZEN1_APIC_IDS = 8  # of one L3 group
_ZEN1_L3_KIB = 8 * MIB


def can_pass_caches(host: Host, cpus: Sequence[int], topology: Topology) -> bool:
    """Whether the host's cache description is true of a guest: each die is a whole L3 group."""
    cores = [host.core_of[cpu] for cpu in cpus]
    used = Counter(core.l3 for core in cores)
    size = topology.die_vcpus
    if None in used or set(used.values()) != {size}:
        return False
    whole = all(host.l3_threads[l3] == size for l3 in used)
    # The description gives the width of a group in APIC ids. That counts offline CPUs too, and
    # Intel's is capped to a socket.
    aligned = len(used) == 1 or (
        size & (size - 1) == 0 and not host.offline and (host.vendor == "AMD" or topology.dies == 1)
    )
    same_cores = all(len(core.cpus) == topology.threads for core in cores)
    return whole and aligned and same_cores and (topology.threads > 1 or _has_no_siblings(host))


def may_keep_caches(host: Host, cpus: Sequence[int], topology: Topology) -> bool:
    """Whether an existing domain's passthrough does no harm: it has real cores in one L3 group."""
    cores = host.cores_of(cpus)
    same_cores = all(len(core.cpus) == topology.threads for core in cores)
    one_group = len({core.l3 for core in cores}) == 1 and len(cpus) == topology.die_vcpus
    return one_group and same_cores and (topology.threads > 1 or _has_no_siblings(host))


def hidden_l3_groups(host: Host, placement: Placement, *, linux: bool) -> int:
    """The number of L3 groups that a dedicated x86 guest takes for one, or else 0.

    It is 0 too where no topology could tell the truth, as the groups hold unequal numbers of vCPUs.
    """
    topology, own = placement.seen_topology, placement.own_cpus
    l3 = {vcpu: host.core_of[cpu].l3 for vcpu, cpu in own.items() if cpu in host.core_of}
    cell = {vcpu: i for i, cell in enumerate(placement.cells) for vcpu in cell.vcpus}
    sizes = set(Counter((cell.get(vcpu), group) for vcpu, group in l3.items()).values())
    if len(l3) < len(placement.pins) or len(sizes) != 1 or None in l3.values():
        return 0
    if linux and is_zen1(host):
        if min(sizes) <= _ZEN1_APIC_IDS // 2:
            return 0
        seen = {vcpu: topology.apic_id(vcpu) // _ZEN1_APIC_IDS for vcpu in l3}
    elif placement.cache_passthrough and host.is_amd_design:
        bits = (max(host.l3_threads.values()) - 1).bit_length()
        seen = {vcpu: topology.apic_id(vcpu) >> bits for vcpu in l3}
    else:
        seen = {vcpu: vcpu // topology.die_vcpus for vcpu in l3}
    most = max(Counter(group for group, _ in {(seen[v], l3[v]) for v in l3}).values())
    return most if most > 1 else 0


def _has_no_siblings(host: Host) -> bool:
    """Whether a host with one thread on each core also describes L1 and L2 as one thread's.

    Under `nosmt` it goes on saying two, and the guest would take two cores to share them. Intel's
    say two even with SMT off in the firmware.
    """
    as_booted = host.cmdline is not None and "nosmt" not in host.cmdline and not host.offline
    return host.vendor == "AMD" and as_booted


def is_zen1(host: Host) -> bool:
    """Whether the L3 groups are those of Zen 1, Zen+ or Hygon: at most 8 threads and 8 MiB.

    On these a Linux guest ignores its topology, and takes each run of 8 APIC ids as one L3 group.
    """
    if not (host.is_amd_design and len(host.l3_kib) > 1) or _ZEN2_APU.search(host.model):
        return False
    if None in host.l3_kib.values():  # later CPUs have groups of as few threads, in larger caches
        known = generation_of(host.model)
        small = host.vendor == "Hygon" or (known is not None and known.model == "EPYC")
    else:
        small = all((kib or 0) <= _ZEN1_L3_KIB for kib in host.l3_kib.values())
    return small and max(host.l3_threads.values()) <= _ZEN1_APIC_IDS


def whole_groups_first(cores: Sequence[Core]) -> list[Core]:
    """The cores, with those of the fullest L3 groups first, so that runs of 8 match on Zen 1."""
    used = Counter(core.l3 for core in cores)
    return sorted(cores, key=lambda core: -used[core.l3])


def zen1_misleads(host: Host, placement: Placement) -> bool:
    """Whether runs of 8 APIC ids would join or cut the real L3 groups of a dedicated guest."""
    topology = placement.seen_topology
    if not placement.dedicated_cpus or not topology.needs_topoext:
        return False
    pairs = {
        (topology.apic_id(vcpu) // _ZEN1_APIC_IDS, host.core_of[cpu].l3)
        for vcpu, cpu in placement.own_cpus.items()
    }
    return any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True))
