"""Running the planner among the domains that exist already."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from vmplace.domain.base import NAME
from vmplace.errors import InputError
from vmplace.host.model import Host
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.request import Spec
from vmplace.model.state import HostState
from vmplace.planner.plan import make_plan

if TYPE_CHECKING:
    from vmplace.hypervisor.inventory import Guest


def place(
    host: Host,
    spec: Spec,
    files: Sequence[Path] = (),
    guests: "Sequence[Guest] | None" = None,
    *,
    move_others: bool = False,
) -> Plan:
    """Plan a spec beside the domains in `files` and, if there is a connection, its `guests`."""
    if files or guests or any(vm.domain or vm.base for vm in spec.vms):
        from vmplace.workflow.neighbours import plan_among

        plan = plan_among(host, spec, files, guests, move_others)
    else:
        plan = make_plan(HostState(host), spec)
    vms = tuple(map(_with_own_disks, plan.vms))
    plan = replace(plan, vms=vms, notices=(*host.unknown, *plan.notices))
    _check_devices(plan)
    return plan


def _with_own_disks(vm: PlannedVm) -> PlannedVm:
    disks = tuple(disk.replace(NAME, vm.name) for disk in vm.request.disks)
    return (
        vm if disks == vm.request.disks else replace(vm, request=replace(vm.request, disks=disks))
    )


def _check_devices(plan: Plan) -> None:
    """Two guests that write one disk destroy it, and only one can have a PCI device."""
    users: dict[str, str] = {}
    for vm in plan.vms:
        disks = [disk for disk in vm.request.disks if not disk.lower().endswith(".iso")]
        devices = () if vm.request.domain else vm.request.hostdevs
        for device in (*disks, *devices):
            if device in users:
                raise InputError(
                    f'{device} is given to "{users[device]}" and again to "{vm.name}"',
                    f"give each VM its own, as in disk: {NAME}.qcow2"
                    if device in disks
                    else "pass it to one VM; others can be placed beside it with near:",
                )
            users[device] = vm.name
