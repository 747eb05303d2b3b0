"""A rule for each reason why a guest would not start. `vmplace.startable` has the reasons."""

from collections.abc import Iterator
from functools import partial

from vmplace.arithmetic import grouped
from vmplace.audit import needs
from vmplace.audit.rule import Gap, Hit, Need, Remedy, Rule
from vmplace.audit.scene import Scene
from vmplace.phrases import listed
from vmplace.startable import addresses, caches, cpus, hostsetup, memory
from vmplace.startable.checks import REASONS
from vmplace.startable.reason import Reason, Start

_NEEDS: dict[Reason, Need] = {
    hostsetup.memfd_under_apparmor: needs.security_driver,
    hostsetup.hugetlbfs_mount_missing: needs.mounts,
    hostsetup.iommu_group_split: needs.iommu_groups,
    hostsetup.pin_outside_cpupool: needs.cpupools,
}
_REMEDIES: dict[Reason, Remedy] = {
    cpus.cpu_unavailable: "move",
    cpus.large_guest_prereqs: "rewrite",
    cpus.shares_out_of_range: "rewrite",
    memory.bind_to_unusable_node: "move",
    memory.emulator_misses_node: "move",
    memory.memory_not_whole_pages: "move",
    memory.vhostuser_not_shared: "rewrite",
    addresses.address_bits_too_few: "rewrite",
    caches.cache_reservation_invalid: "rewrite",
    hostsetup.memfd_under_apparmor: "rewrite",
    hostsetup.pin_outside_cpupool: "move",
}
# These depend on how libvirt or QEMU was built, so a guest that runs shows that they do not hold.
_DISPROVED_BY_RUNNING = (
    cpus.cpu_model_unavailable,
    memory.emulator_misses_node,
    addresses.address_bits_too_few,
)


def _hits(reason: Reason, scene: Scene) -> Iterator[Hit | Gap]:
    host = scene.host
    if reason is hostsetup.pin_outside_cpupool and host.xen and host.xen.other_hook:
        yield Gap("one of the host's own libxl hooks may move guests into cpupools")
    passing = (vm for vm in scene.vms if vm.domain.hostdevs and not vm.dormant)
    rivals = [vm.domain for vm in passing if not vm.stored.constraints.share_devices]
    for vm in scene.vms:
        if vm.running and reason in _DISPROVED_BY_RUNNING:
            continue
        others = () if vm.stored.constraints.share_devices else rivals
        found = reason.faults(Start(host, vm.domain, others))
        for hint, faults in grouped(found, lambda fault: fault.hint).items():
            message = listed([fault.clause for fault in faults], "; ")
            yield Hit((vm.name,), message, vm.dormant and reason.of_host, _sentence(hint))


def _sentence(hint: str) -> str:
    return f"{hint[0].upper()}{hint[1:]}."


def _rule(reason: Reason) -> Rule:
    return Rule(
        id=reason.code,
        severity="error",
        check=partial(_hits, reason),
        finds=" ".join((reason.check.__doc__ or "").split()),
        cost=reason.cost,
        fix=_sentence(reason.hint),
        spares=reason.spares,
        needs=(_NEEDS[reason],) if reason in _NEEDS else (),
        xen=reason.xen,
        remedy=_REMEDIES.get(reason),
    )


START_RULES = tuple(map(_rule, REASONS))
