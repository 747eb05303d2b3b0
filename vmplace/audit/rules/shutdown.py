"""What becomes of the guests when the host shuts down and starts again."""

from collections.abc import Iterator

from vmplace.audit.rule import Hit, Rule
from vmplace.audit.scene import Scene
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
    "not enabled; a host with the units of `vmplace enforce`, which shut such guests down first; "
    "USB devices and failover NICs; a guest whose TSC has a frequency.",
    needs=(_settings,),
    xen=True,
)
def killed_at_shutdown(scene: Scene) -> Iterator[Hit]:
    """libvirt-guests is set to suspend guests when the host shuts down, and one cannot be saved."""
    for vm in scene.vms if scene.host.on_shutdown == "suspend" else ():
        if (blockers := vm.domain.save_blockers) and (vm.xen or not scene.host.enforced):
            message = f"libvirt-guests cannot save it, as it has {' and '.join(blockers)}"
            yield Hit((vm.name,), message, vm.dormant)
