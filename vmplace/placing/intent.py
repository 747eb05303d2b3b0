"""The steps around the planner for a spec that a user gave: its devices, and its intent."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from vmplace.capacity.cpus import pinned_within
from vmplace.capacity.devices import Exclusive, exclusives
from vmplace.capacity.sharing import check_exclusives, requested
from vmplace.domain.base import NAME
from vmplace.errors import DoesNotFitError, InputError
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.request import Spec
from vmplace.model.state import HostState
from vmplace.phrases import name_list, named
from vmplace.planner.intent import inherited_hint, remember


def plan_with_intent(
    state: HostState,
    spec: Spec,
    make: Callable[[], Plan],
    bases: Mapping[str, list[Exclusive]],
) -> Plan:
    """The plan from `make`, with what its domains are to record.

    `bases` has the devices and disks of each base XML, by its path.
    """
    try:
        plan = make()
    except (DoesNotFitError, InputError) as error:
        no_room = isinstance(error, DoesNotFitError)
        if more := inherited_hint(state, spec, error.message, all_of_it=no_room):
            error.hint += f"; {more}"
        raise
    plan = remember(replace(plan, vms=tuple(map(_with_own_disks, plan.vms))), state, spec)
    wanted = {vm.name: _exclusives(vm, state, bases) for vm in plan.vms}
    notices = (*check_exclusives(plan, state, wanted), *_still_on_set_aside(plan))
    return replace(plan, notices=(*plan.notices, *notices))


def _still_on_set_aside(plan: Plan) -> Iterator[str]:
    for entry in plan.set_aside:
        if names := {
            at.name: None for at in plan.taken if pinned_within(plan.host, at, entry.cpus)
        }:
            yield (
                f'the CPUs set aside for "{entry.name}" are in use by {name_list(names)}, which '
                "this plan does not move; `vmplace audit --fix` does, once it is applied"
            )


def _with_own_disks(vm: PlannedVm) -> PlannedVm:
    disks = tuple(disk.replace(NAME, vm.name) for disk in vm.request.disks)
    return (
        vm if disks == vm.request.disks else replace(vm, request=replace(vm.request, disks=disks))
    )


def _exclusives(
    vm: PlannedVm, state: HostState, bases: Mapping[str, list[Exclusive]]
) -> list[Exclusive]:
    """What a VM will have. One that exists keeps its devices, whatever the spec lists."""
    existing = state.by_name.get(vm.name)
    if existing and (vm.request.domain or existing.stored.created):
        return exclusives(existing.stored)
    base = bases.get(vm.request.base or "", ())
    own = [held._replace(name=held.name.replace(NAME, vm.name)) for held in base]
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
                raise InputError(
                    f'the plan puts "{at.name}" on {named("CPU", cpus)}, which {policy.source} '
                    f'sets aside for "{entry.name}"',
                    "make the plan again with --connect, or give its spec to apply; if it was made "
                    "with --policy, pass that here too",
                )
