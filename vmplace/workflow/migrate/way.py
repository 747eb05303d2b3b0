"""The VMs that make way for an arriving guest, and that get the room back once a guest has left.

Both are changes of the kind that `apply --live` makes, and go through the host's journal.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vmplace.errors import VmplaceError
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.definitions import Define
from vmplace.hypervisor.inventory import Guest
from vmplace.hypervisor.journal import Changes, journals_of
from vmplace.hypervisor.migration.marks import refuse_if_migrating
from vmplace.hypervisor.migration.record import Migration
from vmplace.hypervisor.transaction import commit, roll_back
from vmplace.inventory.domains import DomainWithXml
from vmplace.inventory.state import Inventory
from vmplace.model.domain import Domain
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.policy import next_record
from vmplace.model.request import Spec
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import name_list
from vmplace.planner.moves.result import has_moved
from vmplace.startable.checks import check_realtime
from vmplace.workflow.apply.domains import check_domain
from vmplace.workflow.apply.handover import Handover
from vmplace.workflow.apply.targets import Target, old_target, repin_of
from vmplace.workflow.migrate.hosts import OpenHost
from vmplace.workflow.operator import Operator
from vmplace.workflow.plan.neighbours import may_make_way, try_among
from vmplace.workflow.recovery import changing

COMMAND = "migrate"  # of the journals


def way_in(plan: Plan) -> list[PlannedVm]:
    """The VMs of a plan that are on the host already, and change to make room."""
    return [vm for vm in plan.vms if vm.makes_way]


def way_targets(inventory: Inventory, plan: Plan, *, cgroups: bool) -> list[Target]:
    """Each VM that makes way, with its new definition. `cgroups` lets its memory move live."""
    state = inventory.state
    plan = replace(plan, policy_record=next_record(state.policy, state.policy_records))
    targets = []
    for vm in way_in(plan):
        old = DomainWithXml(state.by_name[vm.name], inventory.definitions[vm.name])
        targets.append(old_target(vm, plan, old, cgroups=cgroups))
    return targets


def once_made(state: HostState, targets: Sequence[Target]) -> HostState:
    """The host as it will be when these VMs have made way."""
    domains = dict(state.by_name)
    for target in targets:
        old, running = domains[target.name], target.running_as(live=True)
        live = replace(old.live, placement=running) if old.live and running else None
        domains[target.name] = replace(old, stored=target.domain, live=live)
    return replace(state, domains=tuple(domains.values()))


def check_clears_in_time(inventory: Inventory, plan: Plan, *, cgroups: bool) -> None:
    """Refuse a plan that counts on cores or memory that a guest gives up only at its restart."""
    state = inventory.state
    changing_much = (vm for vm in way_in(plan) if has_moved(vm) or state.by_name[vm.name].edits)
    if not any(state.by_name[vm.name].running for vm in changing_much):
        return
    targets = way_targets(inventory, plan, cgroups=cgroups)
    for target in targets:
        if has_moved(target.vm) and (now := target.running_as(live=True)):
            check_realtime(state.host, now)
    # `Handover` looks only at the placement of a VM that is not on the host yet.
    arriving = [vm for vm in plan.vms if not vm.makes_way]
    targets += [Target(vm, targets[0].root, Domain(vm.placement)) for vm in arriving]
    handover = Handover(state, plan, targets, {vm.name for vm in arriving}, live=True)
    try:
        [*handover.check_cores(), *handover.check_memory(())]
    except VmplaceError as error:
        names = name_list(vm.name for vm in way_in(plan))
        hint = f"move {names} with `vmplace apply` and restart it first, or choose another host"
        raise error.reworded(error.message, hint) from error


def way_changes(host: OpenHost, guests: Mapping[str, Guest], targets: Sequence[Target]) -> Changes:
    """The steps that redefine and repin these VMs. Raises if one has changed since the plan."""
    refuse_if_migrating(host.connection, {target.name for target in targets})
    for target in targets:
        check_domain(target, host.host, live=True, starting=False)
    repins = (repin_of(host.connection, guests[target.name], target) for target in targets)
    return Changes(
        definitions=tuple(Define.over(guests[t.name], t.root) for t in targets if t.changed),
        repins=tuple(filter(None, repins)),
    )


def prepare(connection: Connection, migration: Migration, changes: Changes) -> None:
    """Make the changes on the destination that a migration needs, under a journal of its own."""
    if changes.steps:
        journal_id = _journal_id(migration)
        commit(connection, journals_of(connection), COMMAND, changes, journal_id=journal_id)


def undo_preparation(connection: Connection, migration: Migration, operator: Operator) -> bool:
    """Undo `prepare` for a domain that stayed. False if this user has no such journal in effect."""
    entries = reversed(journals_of(connection).entries())
    ours = (e for e in entries if e.command == COMMAND and e.id == _journal_id(migration))
    if (entry := next(ours, None)) is None or entry.state == "undone":
        return False
    for notice in roll_back(connection, entry, "skip").notices:
        operator.notice(notice)
    return True


def _journal_id(migration: Migration) -> str:
    """An id that a later run can work out from the migration's record."""
    return f"{migration.uuid}@{migration.time}"


def give_back(host: OpenHost, operator: Operator) -> None:
    """Let the pools of a host's shared VMs grow into the cores that no VM owns any more.

    This is what the next `apply` would do. A failure is only a notice, as no guest comes to harm.
    """
    name = host.endpoint.name
    try:
        with changing(host.connection, operator) as (connection, journals):
            raw = host.read()
            inventory = raw.parsed()
            shared = may_make_way(inventory, move_others=False)
            plan = try_among(inventory, Spec(()), shared) if shared else None
            if not (isinstance(plan, Plan) and (gaining := tuple(filter(_gains, plan.vms)))):
                return
            targets = way_targets(inventory, replace(plan, vms=gaining), cgroups=False)
            commit(connection, journals, COMMAND, way_changes(host, raw.guests, targets))
        names = [vm.name for vm in gaining]
        text = f"on {name}, the CPU pools of {name_list(names)} grew into the cores that are free"
        operator.notice(Notice("pools-restored", text, name, *names))
    except VmplaceError as error:
        text = f"on {name}, the CPU pools stay as they are until the next apply: {error.message}"
        operator.notice(error.as_notice(text))


def _gains(vm: PlannedVm) -> bool:
    now, new = vm.request.current, vm.placement
    return now is not None and new.cpus > now.cpus and new.memory_nodes == now.memory_nodes
