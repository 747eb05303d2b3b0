"""What apply does about holds, and about placements that a spec states."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from vmplace.capacity.crowding import lacking_memory, rivals
from vmplace.domain.adopt import differs_beyond_metadata
from vmplace.errors import DoesNotFitError
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.holds import Hold
from vmplace.hypervisor.inventory import Guest
from vmplace.hypervisor.pinning import Repin, pins_of, plan_repin
from vmplace.model.diff import diff
from vmplace.model.plan import Plan
from vmplace.model.state import HostState
from vmplace.model.stated import held_error
from vmplace.phrases import name_list
from vmplace.workflow.apply.targets import Target


def check_holds(targets: Sequence[Target], touched: Collection[str]) -> None:
    """Refuse to change a held domain, even by a plan that was saved before the hold.

    `touched` names the guests that would be repinned or have their autostart switched.
    """
    for target in targets:
        old = target.old
        if old is None or not old.existing.stored.on_hold or target.vm.request.hold is not None:
            continue
        if target.name in touched or differs_beyond_metadata(old.root, target.root):
            raise held_error(target.name)


def hold_steps(state: HostState, plan: Plan, defined: Collection[str]) -> Iterator[Hold]:
    """The holds to set and to lift, but for those that come with a new definition.

    A domain that another program manages gets none, as no command of vmplace changes it anyway.
    """
    wanted = dict.fromkeys(plan.holding, True) | dict.fromkeys(plan.lifting, False)
    for name, held in wanted.items():
        domain = state.by_name.get(name)
        if domain is None or name in defined or domain.stored.on_hold == held:
            continue
        if not (held and domain.stored.managed_by):
            yield Hold(name, domain.stored.uuid or "", held)


def stated_repins(
    connection: Connection, state: HostState, plan: Plan, guests: Mapping[str, Guest]
) -> Iterator[Repin]:
    """For guests that are as stated to libvirt: the threads that were moved behind its back."""
    planned = {vm.name for vm in plan.vms}
    for domain in (d for d in state.domains if d.name in plan.stated and d.name not in planned):
        if domain.running and not (domain.edits or domain.on_hold or domain.stored.managed_by):
            pins = pins_of(domain.placement, memory=False)
            yield from filter(None, [plan_repin(connection, guests[domain.name], pins)])


def check_stated(state: HostState, plan: Plan, targets: Sequence[Target]) -> None:
    """A domain goes back to its stated place only if no other domain has been given that since.

    Domains whose placements the same spec states may overlap, as the spec then says so.
    """
    planned = {target.name: target for target in targets}
    for target in targets:
        before, wanted = target.vm.request.current, target.domain.placement
        if not (target.vm.request.existing.stated and before and diff(before, wanted).moves):
            continue
        others = _once_applied(state.without({target.name, *plan.stated}), planned)
        if names := sorted(set(rivals(others, [wanted])) - set(rivals(others, [before]))):
            cause = f"its cores are in use by {name_list(names)}"
        elif wanted.cells != before.cells and (nodes := _newly_short(state, target, planned)):
            cause = f"there is too little memory on {nodes}"
        else:
            continue
        raise DoesNotFitError(
            f'"{target.name}" cannot be put where the spec states, as {cause}',
            "run `vmplace export` again to keep it where it is, or remove its placement to have "
            "vmplace place it",
        ).about(target.name)


def _newly_short(state: HostState, target: Target, planned: Mapping[str, Target]) -> str | None:
    at = target.domain.placement
    if not at.memory_nodes:  # nothing confines it
        return None
    return lacking_memory(_once_applied(state.without({target.name}), planned), [at])


def _once_applied(state: HostState, planned: Mapping[str, Target]) -> HostState:
    domains = (
        replace(d, stored=planned[d.name].domain, live=None) if d.name in planned else d
        for d in state.domains
    )
    return replace(state, domains=tuple(domains))
