"""What becomes of the guests when the host shuts down and starts again."""

from collections.abc import Iterator

from vmplace.audit.rule import Hit, Rule
from vmplace.audit.scene import Scene
from vmplace.host.tsc import REFRESH_TSC, tsc_obstacle
from vmplace.model.saving import MAKE_SAVABLE, SHUT_DOWN_INSTEAD


def _settings(scene: Scene) -> str | None:
    if scene.host.on_shutdown is None and any(vm.domain.save_blockers for vm in scene.vms):
        return "the settings of libvirt-guests are unknown; audit on the host itself"
    return None


@Rule(
    "killed-at-shutdown",
    "warning",
    cost="The save fails and libvirt-guests goes on, so the guest loses power without shutting "
    "down, and with it whatever it had not written.",
    fix=f"To shut guests down instead, {SHUT_DOWN_INSTEAD}. {MAKE_SAVABLE}",
    spares="A host that shuts its guests down, as Debian and Ubuntu do, or where libvirt-guests is "
    "not enabled; USB devices and failover NICs; a guest whose TSC has a frequency.",
    needs=(_settings,),
    xen=True,
)
def killed_at_shutdown(scene: Scene) -> Iterator[Hit]:
    """libvirt-guests is set to suspend guests when the host shuts down, and one cannot be saved."""
    for vm in scene.vms if scene.host.on_shutdown == "suspend" else ():
        if blockers := vm.domain.save_blockers:
            message = f"libvirt-guests cannot save it, as it has {' and '.join(blockers)}"
            yield Hit((vm.name,), message, vm.dormant)


@Rule(
    "tsc-mismatch",
    "error",
    cost="libvirt refuses to start the guest, or to restore it from a saved image.",
    fix=f"To give it this host's frequency, {REFRESH_TSC}.",
    spares="A frequency within 250 ppm of the host's; a host that can scale its TSC, or whose "
    "description does not give one.",
)
def tsc_mismatch(scene: Scene) -> Iterator[Hit]:
    """A guest's TSC has a fixed frequency that the host cannot give it."""
    for vm in scene.vms:
        if obstacle := tsc_obstacle(scene.host, vm.stored.tsc_hz):
            yield Hit((vm.name,), obstacle, vm.dormant)
