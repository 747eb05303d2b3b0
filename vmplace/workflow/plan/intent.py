"""Around the planner: no device or disk is given twice, and the operator's intent is recorded."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from vmplace.capacity.cpus import pinned_within
from vmplace.capacity.devices import Exclusive, device_owners, exclusives
from vmplace.capacity.sharing import check_exclusives, requested
from vmplace.domain.names import path_with_name, with_name
from vmplace.errors import BadReserveError, DoesNotFitError, InputError, NotFoundError, suggest
from vmplace.model.constraints import LEVELS
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.request import Spec
from vmplace.model.spreading import breaches
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import name_list, named
from vmplace.planner.intent import Memberships, inherited_hint, remember
from vmplace.planner.request.expand import may_name


@contextmanager
def naming_inherited_rules(state: HostState, spec: Spec) -> Iterator[None]:
    """Around the planner: a refusal also names the rules that came from domains' records."""
    try:
        yield
    except (DoesNotFitError, InputError) as error:
        if more := inherited_hint(state, spec, error):
            error.hint += f"; {more}"
        raise


def with_intent(
    plan: Plan,
    state: HostState,
    spec: Spec,
    bases: Mapping[str, list[Exclusive]],
    groups: Memberships | None = None,
) -> Plan:
    """The plan with what its domains are to record, unless it gives a device or a disk twice.

    `bases` has the devices and disks of each base XML, by its path. `groups` is for `remember`.
    """
    plan = remember(replace(plan, vms=tuple(map(_with_own_disks, plan.vms))), state, spec, groups)
    bent = list(_check_one_host(plan, state, spec))
    wanted = {vm.name: _exclusives(vm, state, bases) for vm in plan.vms}
    notices = (*bent, *check_exclusives(plan, state, wanted), *_still_on_set_aside(plan))
    had = {other.name: exclusives(other.domain) for other in state.domains}
    owners = device_owners(had | wanted)
    return replace(plan, notices=(*plan.notices, *notices), device_owners=owners)


def _check_one_host(plan: Plan, state: HostState, spec: Spec) -> Iterator[Notice]:
    """Without a fleet, all VMs are on one host, which has no labels. A preferred rule bends."""
    for group in (group for group in spec.groups if group.across_hosts):
        if group.level != "host":
            raise NotFoundError(
                f'`{group}`: without a fleet, there is no label "{group.level}"',
                f"pass --fleet FILE, or {suggest(group.level, LEVELS)}",
            )
        entries = [entry for entry in spec.vms if entry.name in group.vms]
        names = dict.fromkeys([*(vm.name for vm in plan.vms), *state.by_name])
        here = [n for n in names if n in group.vms or any(may_name(e, n) for e in entries)]
        units = dict.fromkeys(here, ("the only host",))
        if breach := next(breaches(replace(group, vms=tuple(here)), units), None):
            if not group.prefer:
                hint = "pass --fleet FILE, keep them apart by socket, or add prefer: true"
                raise DoesNotFitError(f"{breach.message} (no placement exists)", hint)
            yield breach.as_notice()


def _still_on_set_aside(plan: Plan) -> Iterator[Notice]:
    for entry in plan.set_aside:
        if names := {
            at.name: None for at in plan.taken if pinned_within(plan.host, at, entry.cpus)
        }:
            text = (
                f'the CPUs set aside for "{entry.name}" are in use by {name_list(names)}, which '
                "this plan does not move; `vmplace audit --fix` does, once it is applied"
            )
            yield Notice("set-aside-in-use", text, *names)


def _with_own_disks(vm: PlannedVm) -> PlannedVm:
    disks = tuple(path_with_name(disk, vm.name) for disk in vm.request.devices.disks)
    return replace(vm, request=vm.request.changed(disks=disks)) if disks else vm


def _exclusives(
    vm: PlannedVm, state: HostState, bases: Mapping[str, list[Exclusive]]
) -> list[Exclusive]:
    """What a VM will have. One that exists keeps those that were not added for its entry."""
    existing = state.by_name.get(vm.name)
    if existing and vm.request.domain:
        return exclusives(existing.stored)
    if existing and existing.stored.created:
        listed, stored = requested(vm), existing.stored
        others = (held for held in exclusives(stored) if held.name not in stored.own_devices)
        return [held for held in others if held not in listed] + listed
    base = bases.get(vm.request.base or "", ())
    own = [held._replace(name=with_name(held.name, vm.name)) for held in base]
    return own + [held for held in requested(vm) if held.kind == "disk" or held not in own]


def check_saved_plan(plan: Plan, state: HostState) -> None:
    """A plan that did not know the host's policy must not move a VM onto what that sets aside."""
    policy, record = state.policy, plan.policy_record
    known = {record.id, *record.replaces} if record else set()
    if policy.remembered and known.issuperset(r.id for r in state.policy_records.values()):
        return
    for entry in policy.set_aside:
        for at in (vm.placement for vm in plan.vms if not vm.kept):
            if cpus := pinned_within(plan.host, at, entry.cpus):
                raise BadReserveError(
                    f'the plan puts "{at.name}" on {named("CPU", cpus)}, which {policy.source} '
                    f'sets aside for "{entry.name}"',
                    "make the plan again with --connect, or give its spec to apply; if it was made "
                    "with --policy, pass that here too",
                ).about(at.name, entry.name)
