"""The reasons why a plan must not be applied to a connection."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from vmplace.capacity.cpus import share_a_core
from vmplace.domain.adopt import fingerprint
from vmplace.errors import InputError
from vmplace.host.model import Host
from vmplace.hypervisor.inventory import Guest
from vmplace.idset import IdSet, format_ids
from vmplace.inventory.domains import DomainWithXml
from vmplace.inventory.state import take_inventory
from vmplace.model.domain import Domain
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan, PlannedVm
from vmplace.units import format_size
from vmplace.workflow.definitions import is_on_connection

_AGAIN = "make the plan again with --connect, or give its spec to apply"
_MEMORY_SLACK = 0.99  # the kernel keeps a little more or less of a node at each boot


def check_host(plan: Plan, host: Host, uri: str) -> None:
    """The plan's host must be the connection's, as it is now."""
    for difference in _host_differences(plan.host, host):
        raise InputError(
            f'the plan is for a host ("{plan.host.name}") that is not the one behind {uri} as it '
            f"is now: {difference}",
            "plan for this host: leave out --host, and make a saved plan again",
        )
    if host.hypervisor and (plan.hypervisor == "xen") != (host.hypervisor == "xen"):
        raise InputError(
            f"the plan is for {plan.hypervisor}, but {uri} runs {host.hypervisor} guests",
            "leave out --hypervisor, or connect to the right driver",
        )


def _host_differences(planned: Host, real: Host) -> Iterator[str]:
    if planned.arch != real.arch:
        yield f"it is {planned.arch}, not {real.arch}"
    if planned.cpus != real.cpus:
        yield f"it has CPUs {format_ids(planned.cpus)}, not {format_ids(real.cpus)}"
    for ours, theirs in zip(planned.cores, real.cores, strict=False):
        if ours.cpus != theirs.cpus:
            yield f"CPU {ours.cpus[0]} has other siblings"
        if ours.node != theirs.node:
            yield f"CPU {ours.cpus[0]} is on node {ours.node}, not {theirs.node}"
    for level, name in (("socket", "sockets"), ("l3", "L3 groups")):
        groups = [_groups(host, level) for host in (planned, real)]
        if all(groups) and groups[0] != groups[1]:
            yield f"its CPUs form other {name}"
    for node in planned.nodes:
        kib = real.node[node.id].memory_kib if node.id in real.node else 0
        if kib is not None and kib < (node.memory_kib or 0) * _MEMORY_SLACK:
            had = format_size(node.memory_kib or 0)
            yield f"its node {node.id} has {had}, not {format_size(kib)}"
    for device in planned.devices:
        now = real.device(device.address)
        if now and None not in (now.node, device.node) and now.node != device.node:
            yield f"its device {device.address} is on node {device.node}, not {now.node}"


def _groups(host: Host, level: str) -> set[IdSet]:
    """The CPUs of each socket or L3 group, as sources number those differently."""
    groups: dict[int | None, set[int]] = {}
    for core in host.cores:
        groups.setdefault(getattr(core, level), set()).update(core.cpus)
    return set() if None in groups else set(map(frozenset, groups.values()))


def check_others(plan: Plan, guests: Sequence[Guest]) -> None:
    """The plan must have counted the other domains as they are now. Those that left do no harm."""
    for other in _uncounted(plan, guests, plan.taken):
        raise InputError(
            f'the plan is stale: it did not count "{other.name}" as that domain is now',
            f"{_AGAIN}; leave out any --existing file of that domain",
        )


def check_newcomers(plan: Plan, guests: Sequence[Guest], before: Sequence[Placement]) -> None:
    """The lock does not hold back virsh, or a vmplace with another state folder."""
    for other in _uncounted(plan, guests, before):
        if rival := _rival(plan, other):
            raise InputError(
                f'"{other.name}" took cores of "{rival}" while the plan was being applied',
                "run the command again",
            )


def _uncounted(plan: Plan, guests: Sequence[Guest], known: Sequence[Placement]) -> list[Placement]:
    unnamed = [replace(placement, name="") for placement in known]
    others = taken_on(guests, plan)
    return [other for other in others if replace(other, name="") not in unnamed]


def taken_on(guests: Sequence[Guest], plan: Plan) -> list[Placement]:
    """What the domains of a connection hold, but for the plan's own."""
    others = take_inventory(plan.host, guests).state.without({vm.name for vm in plan.vms})
    return [placement for domain in others.domains for placement in domain.placements]


def _rival(plan: Plan, other: Placement) -> str | None:
    return next((vm.name for vm in plan.vms if share_a_core(plan.host, vm.placement, other)), None)


def check_absent(vm: PlannedVm) -> None:
    """A VM whose name no domain has must be new, or come from a file."""
    if is_on_connection(vm):
        raise InputError(f'the plan is stale: there is no domain "{vm.name}" any more', _AGAIN)


def check_uuid(name: str, uuid: str, by_uuid: Mapping[str, str]) -> None:
    """The UUID in a file must be no other domain's."""
    if uuid in by_uuid:
        raise InputError(
            f'"{name}" has the UUID of "{by_uuid[uuid]}"',
            f"remove <uuid> from its XML, or place that domain with --domain {by_uuid[uuid]}",
        )


def check_unmanaged(domain: Domain) -> None:
    """A domain must not belong to a manager that keeps its own record of placement."""
    if manager := domain.managed_by:
        raise InputError(
            f'"{domain.name}" is managed by {manager}, which would undo or trip over any change',
            f"set its placement in {manager}, and leave it out of this plan",
        )


def check_ours(vm: PlannedVm, found: DomainWithXml) -> None:
    """An existing domain must have been named as such, or made by vmplace."""
    check_unmanaged(found.existing.stored)
    if vm.request.domain is None and not found.existing.stored.created:
        raise InputError(
            f'a domain named "{vm.name}" exists, and vmplace did not create it',
            f"give the new VM another name, or place that domain with --domain {vm.name}",
        )


def check_unchanged(vm: PlannedVm, found: DomainWithXml) -> None:
    """A definition that is to change must be the one that the plan was made from."""
    if fingerprint(found.root) == vm.request.fingerprint:
        return
    if vm.request.domain and not is_on_connection(vm):
        raise InputError(
            f'{vm.request.domain} differs from the definition that libvirt has for "{vm.name}"',
            f"place the domain as libvirt has it, with --domain {vm.name}",
        )
    event = "changed" if vm.request.fingerprint else "been defined"
    raise InputError(f'the plan is stale: "{vm.name}" has {event} since it was made', _AGAIN)


def check_no_image(guest: Guest) -> None:
    """A guest that resumes from an image runs with the placement in the image."""
    if guest.managed_save:
        raise InputError(
            f'"{guest.name}" has a managed-save image, so its next start would ignore the plan',
            f"resume it (virsh start {guest.name}) and apply again; or, to discard its saved "
            f"memory, virsh managedsave-remove {guest.name}",
        )
