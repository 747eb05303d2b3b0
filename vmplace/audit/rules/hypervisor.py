"""What a domain asks of its hypervisor, against what that one can do."""

from collections.abc import Iterator

from vmplace.audit.rule import each_vm, rule
from vmplace.audit.scene import Scene
from vmplace.model.state import ExistingDomain


def _security_driver(scene: Scene) -> str | None:
    if scene.host.security_driver is None:
        return "the host's description does not name libvirt's security driver; use --connect"
    return None


@rule(
    "memfd-under-apparmor",
    "error",
    cost='The guest does not start: QEMU fails with "failed to resize memfd: Permission denied".',
    fix="Remove <source type='memfd'/> from <memoryBacking>, so that the pages come from a "
    "hugetlbfs mount of their size.",
    spares="memfd on ordinary pages; SELinux, or no security driver; a domain that its <seclabel> "
    "leaves unconfined.",
    needs=(_security_driver,),
    remedy="rewrite",
)
@each_vm
def memfd_under_apparmor(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A domain takes huge pages from memfd, which libvirt's AppArmor profile denies."""
    domain = vm.domain
    denied = scene.host.security_driver == "apparmor" and domain.confined
    if denied and domain.memfd and domain.placement.on_huge_pages:
        yield "its huge pages come from memfd, and libvirt confines it with AppArmor"
