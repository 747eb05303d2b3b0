"""The steps of `migrate` and `drain`: finish what an earlier run left, plan, show, ask and move.

The operator is shown a `Schedule` before each question, and `Progress` while a guest is sent.
"""

from typing import cast

from vmplace.errors import (
    BadValueError,
    CannotMigrateError,
    DoesNotFitError,
    StaleError,
    SystemFailureError,
    UnreachableError,
    UsageError,
    VmplaceError,
)
from vmplace.hypervisor.connection import default_uri
from vmplace.hypervisor.inventory import guests_by_name
from vmplace.hypervisor.migration.channel import needs_channel
from vmplace.hypervisor.migration.record import Endpoint, unfinished_migrations
from vmplace.inventory.domains import check_names
from vmplace.inventory.fleet import read_fleet
from vmplace.model.fleet import Fleet, FleetHost
from vmplace.notice import Notice
from vmplace.phrases import count_of, name_list
from vmplace.spec.fleet import read_fleet_file
from vmplace.workflow.migrate.checks import check_named_disks
from vmplace.workflow.migrate.hosts import Hosts, endpoint_of, endpoints_of
from vmplace.workflow.migrate.migrating import carry_out, with_channels
from vmplace.workflow.migrate.schedule import Only, Order, Schedule, make_schedule, require_read
from vmplace.workflow.migrate.transfer import CrowdedOutError
from vmplace.workflow.migrate.unfinished import finish_earlier
from vmplace.workflow.operator import Operator

_ATTEMPTS = 3  # at planning anew, when the hosts keep changing between a plan and its first move
_UNTRIED = Notice(
    "encryption-untried",
    "a dry run does not try TLS or a tunnel; a real run does before any guest moves",
)


def migrate(name: str, to: str, uri: str | None, order: Order, operator: Operator) -> None:
    """Move one domain to a URI, or to a host of the fleet. Without a fleet, it is at `uri`."""
    if order.fleet and uri:
        raise UsageError("--fleet says where each host is", "drop --connect")
    if order.fleet:
        file = read_fleet_file(order.fleet)
        entry = next((entry for entry in file.hosts if entry.uri == to), None) or file.entry(to)
        if entry.closed:
            hint = f"take closed: true out of {entry.where}"
            raise CannotMigrateError(f"{entry.name} is closed", hint)
        destination = endpoint_of(file, entry.name, order.policy)
        known = endpoints_of(file, order.policy)
        finish_earlier([destination], known, [name], operator, order.dry_run)
        fleet = read_fleet(order.fleet, order.policy).fleet
        require_read(fleet, destination.name)
        source = endpoint_of(file, _home_in(fleet, name), order.policy)
    elif "://" in to:
        source = Endpoint(uri or default_uri(), uri or default_uri())
        destination = Endpoint(to, to, str(order.policy.absolute()) if order.policy else None)
        ends = source, destination
        finish_earlier(ends, ends, [name], operator, order.dry_run)
        with Hosts(operator) as hosts:
            homes = (end for end in ends if name in guests_by_name(hosts.open(end).connection))
            source = next(homes, source)
    else:
        hint = f"write qemu+ssh://root@{to}/system, or pass --fleet"
        raise BadValueError(f'"{to}" is not a URI', hint)
    if source is destination or (order.fleet and source == destination):
        operator.say(f'"{name}" is on {destination.name} already')
        return
    _move(source, Only(name, destination), order, operator)
    if order.dry_run:
        operator.say(f'dry run: would migrate "{name}" to {destination.name}')


def _home_in(fleet: Fleet, name: str) -> str:
    """The name of the one host that has a domain."""
    if name not in fleet.homes and fleet.unreachable:
        host, cause = next(iter(fleet.unreachable.items()))
        message = f'no host that answers has "{name}"; {host}: {cause}'
        raise UnreachableError(message, "try again").about(name)
    check_names([name], fleet.homes)
    return cast(FleetHost, fleet.home_of(name)).name


def drain(host: str, order: Order, operator: Operator) -> None:
    """Move all domains of a host to the others of its fleet. Raises unless the host ends empty."""
    if order.fleet is None:
        raise UsageError("drain needs the other hosts", "list them in a file, and pass --fleet")
    file = read_fleet_file(order.fleet)
    source = endpoint_of(file, host, order.policy)
    finish_earlier([source], endpoints_of(file, order.policy), None, operator, order.dry_run)
    schedule, failed = _move(source, None, order, operator)
    reasons = {
        **{name: f"it {why.reason}; {why.hint}" for name, why in schedule.blocked.items()},
        **{name: f"{e.message.splitlines()[0]}; {e.hint}" for name, e in failed.items()},
        **schedule.no_room,
    }
    waiting = [] if order.dry_run else [transfer.name for transfer in schedule.transfers]
    if not (staying := [*reasons, *waiting]):
        would = f"dry run: would move {count_of(len(schedule.transfers), 'domain')} off {host}"
        operator.say(would if order.dry_run else f"{host} is empty")
        return
    message = f"{host} {'would keep' if order.dry_run else 'still has'} {name_list(staying)}"
    message += "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
    if schedule.no_room:
        more = "; --partial moves those that fit" if schedule.transfers else ""
        hint = f"`vmplace capacity --fleet` shows the room{more}"
        raise DoesNotFitError(message, hint).about(*staying)
    kind = SystemFailureError if failed or waiting else CannotMigrateError
    raise kind(message, "see to those, or shut them down, and run the drain again").about(*staying)


def _move(
    source: Endpoint, only: Only | None, order: Order, operator: Operator
) -> tuple[Schedule, dict[str, VmplaceError]]:
    """Plan and move until nothing more can move. Returns the last schedule, and what failed.

    Of `only` one domain, a failure is raised, and both hosts stay locked while the operator reads
    the plan. In a drain a domain that fails stays, and the others are planned anew, as their rules
    may bind them to it.
    """
    failed: dict[str, VmplaceError] = {}
    attempts, first = _ATTEMPTS, True
    while True:
        with Hosts(operator) as hosts:
            if only:
                hosts.enter_context(hosts.route(source, only.to, lock=not order.dry_run))
            with operator.working("finding room"):
                schedule = make_schedule(hosts, source, order, only, skip=failed)
            if not schedule.transfers:
                return schedule, failed
            if first and (only or order.options.shared_storage):
                check_named_disks([one.departure for one in schedule.transfers], order.options)
            _show(schedule, order, operator)
            if order.dry_run or (schedule.no_room and not order.partial):
                return schedule, failed
            count = count_of(len(schedule.transfers), "domain")
            operator.ask(
                f"Migrate {only.name} from {source.name} to {only.to.name}?"
                if only
                else f"Move {count} off {source.name}?"
            )
            attempts, first = attempts - 1, False
            for transfer in with_channels(schedule.transfers, hosts):
                name, destination = transfer.name, transfer.route.destination.endpoint
                try:
                    with hosts.route(source, destination):
                        carry_out(transfer, hosts)
                except VmplaceError as error:
                    stale = isinstance(error, StaleError) and not only
                    if (stale or isinstance(error, CrowdedOutError)) and attempts:
                        operator.notice(error.as_notice(f"{error.message} Planning anew."))
                        break
                    if only or any(migration.name == name for migration in unfinished_migrations()):
                        raise
                    operator.notice(error.as_notice(error.message))
                    failed[name], attempts = error, _ATTEMPTS
                    break
                operator.say(f'migrated "{name}" to {destination.name}')
                if only:
                    return schedule, failed
                attempts = _ATTEMPTS


def _show(schedule: Schedule, order: Order, operator: Operator) -> None:
    operator.show(schedule)
    staying = (
        Notice("stays", f'"{name}" will stay: it {obstacle.reason}', name)
        for name, obstacle in schedule.blocked.items()
    )
    for text in dict.fromkeys((*schedule.notices, *staying)):
        operator.notice(text)
    if order.dry_run and any(t.starting and needs_channel(t.options) for t in schedule.transfers):
        operator.notice(_UNTRIED)
