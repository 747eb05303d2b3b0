"""Sorting existing domains into those placed anew, those kept, and those planned around."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from vmplace.domain.adopt import adopt, fingerprint
from vmplace.domain.base import NAME
from vmplace.domain.effective import is_preallocated, is_xen
from vmplace.domain.notices import domain_notices
from vmplace.host.model import Host
from vmplace.limits import MAX_VMS
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.request import Spec, VmRequest
from vmplace.planner.plan import make_plan
from vmplace.workflow.occupancy import Existing, from_files, from_guest, held_by, locate, read_xml
from vmplace.xmlparse import Element

if TYPE_CHECKING:
    from vmplace.hypervisor.inventory import Guest


def plan_among(
    host: Host, spec: Spec, files: Sequence[Path], guests: "Sequence[Guest] | None"
) -> Plan:
    """The plan for a spec, with what other domains hold counted as taken."""
    by_name = None if guests is None else {guest.name: guest for guest in guests}
    originals = {base: read_xml(Path(base)) for base in {vm.base for vm in spec.vms} if base}
    originals |= {vm.domain: locate(vm.domain, by_name).root for vm in spec.vms if vm.domain}
    requests = tuple(_completed(vm, originals) for vm in spec.vms)
    spec = replace(spec, vms=requests)
    if not (spec.hypervisor or host.hypervisor) and _all_xen(originals.values()):
        spec = replace(spec, hypervisor="xen")
    # A file stands in for the connection's domain of the same name.
    others = {guest.name: from_guest(guest) for guest in guests or ()} | from_files(files)
    adopted = [others.pop(vm.name) for vm in requests if vm.domain and vm.name in others]
    new_names = _possible_names(requests)
    taken = [held for name, e in others.items() for held in _taken(e, name in new_names)]
    taken += [e.live for e in adopted if e.live]  # it explains the huge pages that it holds now
    plan = make_plan(host, spec, taken)
    notices = [text for vm in plan.vms for text in _notices(vm, plan, others, originals)]
    vms = tuple(_with_origin(vm, others.get(vm.name)) for vm in plan.vms)
    return replace(plan, vms=vms, notices=(*plan.notices, *notices))


def _completed(vm: VmRequest, originals: Mapping[str, Element]) -> VmRequest:
    """The request, with what its domain or its base adds to it."""
    if vm.domain:
        return adopt(originals[vm.domain], vm)
    return replace(vm, preallocated=is_preallocated(originals[vm.base])) if vm.base else vm


def _all_xen(roots: Collection[Element]) -> bool:
    return bool(roots) and all(map(is_xen, roots))


def _possible_names(requests: Sequence[VmRequest]) -> set[str]:
    return {name for vm in requests if not vm.domain for name in vm.names(vm.count or MAX_VMS)}


def _taken(existing: Existing, named_again: bool) -> list[Placement]:
    """The planner keeps a VM where a taken placement of its name is: right only for our own."""
    if not named_again:
        return held_by(existing)
    if existing.domain.created:
        return held_by(existing)[::-1]  # it goes by the last, which must be the stored one
    return [replace(held, name=f"{held.name} (existing)") for held in held_by(existing)]


def _with_origin(vm: PlannedVm, namesake: Existing | None) -> PlannedVm:
    """Mark a VM that vmplace created earlier, so that its XML starts from its definition.

    It gets a fingerprint, and as its base the file that it is in; no base means the connection.
    """
    if namesake is None or not namesake.domain.created:
        return vm
    base = namesake.origin if namesake.origin.startswith("/") else None
    return replace(
        vm, request=replace(vm.request, base=base, fingerprint=fingerprint(namesake.root))
    )


def _notices(
    vm: PlannedVm, plan: Plan, others: Mapping[str, Existing], originals: Mapping[str, Element]
) -> Iterator[str]:
    namesake = others.get(vm.name)
    if namesake is None:
        if origin := vm.request.domain or vm.request.base:
            yield from domain_notices(originals[origin], vm, plan)
    elif not namesake.domain.created:
        yield (
            f'a domain named "{vm.name}" exists, and vmplace did not create it, so apply will '
            f"refuse this plan; choose another name, or place that domain with domain: {vm.name}"
        )
    elif lacking := _devices_lacking(vm, namesake):
        yield (
            f'"{vm.name}" exists and keeps its devices, so it does not get {", ".join(lacking)}; '
            "add devices with `virsh edit`"
        )


def _devices_lacking(vm: PlannedVm, own: Existing) -> list[str]:
    sources = own.root.iterfind("devices/*/source")
    present = {*own.domain.hostdevs, *(value for source in sources for value in source.values())}
    networks = (network.removeprefix("bridge:") for network in vm.request.networks)
    disks = (disk.replace(NAME, vm.name) for disk in vm.request.disks)
    return [name for name in (*disks, *networks, *vm.request.hostdevs) if name not in present]
