"""Whether a plan's domains may be changed, and whether it knew of all the others."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from vmplace.capacity.cpus import share_a_core
from vmplace.capacity.memory import MemoryClaims, memory_claims
from vmplace.capacity.pages import start_commands
from vmplace.capacity.taken import free_resources
from vmplace.domain.adopt import fingerprint
from vmplace.errors import DuplicateError, NotOursError, StaleError, UnchangeableError
from vmplace.host.model import Host
from vmplace.inventory.domains import DomainWithXml
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.state import HostState
from vmplace.workflow.apply.targets import Target

_AGAIN = "make the plan again with --connect, or give its spec to apply"


def check_domain(target: Target, host: Host, *, live: bool, starting: bool) -> None:
    """Refuse a domain that is not vmplace's to change, or would not take the change."""
    name, old = target.name, target.old
    if manager := target.domain.managed_by:
        raise NotOursError(
            f'"{name}" is managed by {manager}, which would undo or trip over any change',
            f"set its placement in {manager}, and leave it out of this plan",
        ).about(name)
    if old is None:
        return
    if target.vm.request.domain is None and not old.existing.stored.created:
        raise NotOursError(
            f'a domain named "{name}" exists, and vmplace did not create it',
            f"give the new VM another name, or place that domain with --domain {name}",
        ).about(name)
    if target.changed:
        _check_unchanged(target.vm, old)
    if old.existing.managed_save and (target.changed or starting):
        raise UnchangeableError(
            f'"{name}" has a managed-save image, so its next start would ignore the plan',
            f"resume it ({start_commands(host, old.existing.placement)}) and apply again; or, to "
            f"discard its saved memory, virsh managedsave-remove {name}",
        ).about(name)
    if target.changed and target.transient and not live:
        raise UnchangeableError(
            f'"{name}" is transient: it has no stored definition to change',
            "pass --live to repin it as it runs, or make it persistent with virsh define",
        ).about(name)


def _check_unchanged(vm: PlannedVm, old: DomainWithXml) -> None:
    """A definition that is to change must be the one that the plan was made from."""
    if fingerprint(old.root) == vm.request.existing.fingerprint:
        return
    if vm.request.domain and vm.request.existing.file:
        raise StaleError(
            f'{vm.request.domain} differs from the definition that libvirt has for "{vm.name}"',
            f"place the domain as libvirt has it, with --domain {vm.name}",
        ).about(vm.name)
    event = "changed" if vm.request.existing.fingerprint else "been defined"
    message = f'the plan is stale: "{vm.name}" has {event} since it was made'
    raise StaleError(message, _AGAIN).about(vm.name)


def check_uuids(state: HostState, targets: Sequence[Target]) -> None:
    """The UUID in a file must be no other domain's."""
    names = {domain.stored.uuid: domain.name for domain in state.domains}
    for target in targets:
        if (owner := names.setdefault(target.domain.uuid, target.name)) != target.name:
            raise DuplicateError(
                f'"{target.name}" has the UUID of "{owner}"',
                f"remove <uuid> from its XML, or place that domain with --domain {owner}",
            ).about(target.name)


def check_others(state: HostState, plan: Plan) -> None:
    """The plan must have counted the other domains as they are now. Those that left do no harm.

    Nor does a stopped stranger, unless the plan puts a VM on its cores or memory.
    """
    stopped = {domain.name for domain in state.stopped_strangers}
    for other in _uncounted(state, plan):
        if other.name in stopped and not _is_taken_from(other, state, plan):
            continue
        raise StaleError(
            f'the plan is stale: it did not count "{other.name}" as that domain is now',
            f"{_AGAIN}; leave out any --existing file of that domain",
        ).about(other.name)


def _is_taken_from(other: Placement, state: HostState, plan: Plan) -> bool:
    """Whether the VMs that the plan creates or moves get cores or memory that a domain holds."""
    moving = [vm for vm in plan.vms if not vm.kept]
    if any(share_a_core(plan.host, vm.placement, other) for vm in moving):
        return True
    beside = [vm.placement for vm in moving if vm.placement.memory_nodes & other.memory_nodes]
    needs = sum((memory_claims(plan.host, [at]) for at in beside), MemoryClaims())
    free = free_resources(state.without({vm.name for vm in moving}))
    return any(kib > free.total_room(nodes, [page]) for (nodes, page), kib in needs.items())


def check_newcomers(state: HostState, plan: Plan) -> None:
    """Fail if another domain took a VM's cores while the plan was being applied.

    The lock stops only runs of vmplace that use the same state folder, and not virsh.
    """
    stopped = {domain.name for domain in state.stopped_strangers}
    for other in _uncounted(state, plan):
        exposed = (vm for vm in plan.vms if not (vm.kept and other.name in stopped))
        if vm := next((v for v in exposed if share_a_core(plan.host, v.placement, other)), None):
            raise StaleError(
                f'"{other.name}" took cores of "{vm.name}" while the plan was being applied',
                "run the command again",
            ).about(other.name, vm.name)


def _uncounted(state: HostState, plan: Plan) -> Iterator[Placement]:
    """The placements of other domains that the plan did not count.

    Names are ignored, as a plan of the first release may know a domain by another name.
    """
    state = state.ignoring_stopped() if plan.ignore_stopped else state
    unnamed = [replace(placement, name="") for placement in plan.taken]
    for domain in state.without({vm.name for vm in plan.vms}).domains:
        yield from (held for held in domain.placements if replace(held, name="") not in unnamed)
