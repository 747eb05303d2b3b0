"""Telling the operator of the guests that a shutdown of the host would kill."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.saving import HOST_DEVICE, INVARIANT_TSC, XEN_CELLS, shutdown_notices
from vmplace.notice import Notice

if TYPE_CHECKING:
    from vmplace.xmlparse import Element


def about_shutdown(plan: Plan, originals: "Mapping[str, Element]") -> list[Notice]:
    """The plan's notice, if it needs one. `originals` has the XML that VMs start from, by name."""
    blockers = {vm.name: _blockers(vm, plan, originals.get(vm.name)) for vm in plan.vms}
    return shutdown_notices(plan.host, blockers)


def _blockers(vm: PlannedVm, plan: Plan, original: "Element | None") -> list[str]:
    """This follows the domain writer, which is too slow to run for a notice."""
    request, kind = vm.request, plan.hypervisor
    is_new = request.is_new
    found: dict[str, object] = {}
    if original is not None:
        from vmplace.domain.saving import save_blockers

        found = dict.fromkeys(save_blockers(original), True)
        kind = "xen" if original.get("type") == "xen" else kind
    if request.is_made_savable:
        found[INVARIANT_TSC] = False
    elif is_new and (original is None or original.find("cpu") is None):
        dedicated = vm.policy in ("dedicated", "one-per-core")
        found[INVARIANT_TSC] = dedicated and (kind, plan.host.arch) == ("kvm", "x86_64")
    if is_new and request.devices.hostdevs:
        found[HOST_DEVICE] = True
    found[XEN_CELLS] = kind == "xen" and vm.placement.guest_numa
    return [cause for cause, holds in found.items() if holds]
