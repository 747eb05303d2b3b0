"""The steps of `audit --fix`: adopt each domain, find the fix, and add what the XML has to say."""

from collections.abc import Sequence
from dataclasses import replace

from vmplace.audit.catalog import any_remedy
from vmplace.audit.fix.draft import Job
from vmplace.audit.fix.steps import Fix, find_fix
from vmplace.audit.run import audit
from vmplace.audit.waivers import Waiver
from vmplace.domain.notices import domain_notices
from vmplace.domain.read import read_domain
from vmplace.domain.write import place_domain
from vmplace.errors import BadValueError, InputError, MalformedError
from vmplace.host.model import Hypervisor
from vmplace.inventory.movable import movable_request
from vmplace.inventory.state import Inventory
from vmplace.model.request import Spec, VmRequest
from vmplace.planner.plan import make_plan
from vmplace.workflow.auditing import Audit


def plan_fix(result: Audit, waivers: Sequence[Waiver] = ()) -> Fix:
    """The smallest changes that clear an audit's findings, and the findings that they leave."""
    state, definitions, faults = result.scene.state, result.definitions, result.report.faults
    _check_names(result)
    if not any_remedy(faults):
        return Fix(None, faults, ())
    requests, refused = _adopt_all(result)
    hypervisor: Hypervisor | None = "xen" if all(vm.xen for vm in state.domains) else None
    blank = make_plan(state, Spec((), hypervisor=hypervisor))
    job = Job(
        scene=result.scene,
        requests=requests,
        faults=lambda scene: audit(scene, waivers, result.only).faults,
        written=lambda vm: read_domain(place_domain(definitions[vm.name], vm, blank), vm.name),
        hypervisor=hypervisor,
    )
    fix = find_fix(job, faults, refused)
    if (plan := fix.plan) is None:
        return fix
    notices = (text for vm in plan.vms for text in domain_notices(definitions[vm.name], vm, plan))
    return replace(fix, plan=replace(plan, notices=(*plan.notices, *notices)))


def _check_names(result: Audit) -> None:
    for vm in result.scene.vms:
        if vm.fragment is not None:
            raise MalformedError(
                f"{vm.file} is only a part of a domain, and a plan needs all of it",
                "save the domain with `virsh dumpxml --inactive --security-info NAME`",
            )
        if vm.name != vm.stored.name:
            raise BadValueError(
                f'a plan cannot name "{vm.name}": its name is not its own, or not printable',
                "pass one file for each domain that is in use",
            ).about(vm.name)


def _adopt_all(result: Audit) -> tuple[dict[str, VmRequest], dict[str, str]]:
    """The request of each domain that may change, and the reason for each that cannot."""
    inventory = Inventory(result.scene.state, result.definitions)
    requests, refused = {}, {}
    for name in inventory.state.by_name:
        if name in result.only or not result.only:
            try:
                requests[name] = movable_request(inventory, name, transient=True)
            except InputError as error:
                refused[name] = error.message
    return requests, refused
