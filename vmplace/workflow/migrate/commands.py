"""The steps of `migrate`, `drain` and `undrain`, around the loop that they share."""

from collections.abc import Collection, Mapping
from typing import cast

from vmplace.errors import (
    BadValueError,
    CannotMigrateError,
    SystemFailureError,
    UnreachableError,
    UsageError,
    WrongHostError,
)
from vmplace.hypervisor import drains
from vmplace.hypervisor.connection import default_uri
from vmplace.hypervisor.hostrecord import read_record
from vmplace.hypervisor.inventory import guests_by_name
from vmplace.hypervisor.migration.marks import marks_on
from vmplace.hypervisor.migration.record import Endpoint
from vmplace.inventory.domains import check_names
from vmplace.inventory.fleet import ask_each, read_fleet
from vmplace.model.fleet import Fleet, FleetHost
from vmplace.model.placement import Placement
from vmplace.notice import Notice
from vmplace.phrases import count_of, listed, name_list
from vmplace.spec.fleet import FleetFile, read_fleet_file
from vmplace.workflow.migrate.hosts import Hosts, endpoints_of
from vmplace.workflow.migrate.moving import Run
from vmplace.workflow.migrate.order import Order, Trip
from vmplace.workflow.migrate.schedule import Schedule, require_read
from vmplace.workflow.migrate.unfinished import finish_earlier
from vmplace.workflow.recovery import changing


def migrate(run: Run, name: str, to: str, uri: str | None) -> None:
    """Move one domain to a URI, or to a host of the fleet. Without a fleet, it is at `uri`."""
    order = run.order
    if order.fleet and uri:
        raise UsageError("--fleet says where each host is", "drop --connect")
    if order.fleet:
        file, ends = _read_file(order, "migrate")
        to = next((entry.name for entry in file.hosts if entry.uri == to), to)
        _check_host(file, to, order, arriving=True)
        _finish_earlier(run, [to, *_marking(file, [name])], ends, [name])
        fleet = read_fleet(order.fleet, order.policy).fleet
        require_read(fleet, to)
        source = _home_in(fleet, name)
        _check_host(file, source, order)
    elif "://" in to:
        source = uri or default_uri()
        policy = str(order.policy.absolute()) if order.policy else None
        ends = {source: Endpoint(source, source), to: Endpoint(to, to, policy)}
        _finish_earlier(run, [source, to], ends, [name])
        with Hosts(run.operator) as hosts:
            hosts.enter_context(hosts.route(ends[source], ends[to], lock=False))
            having = (n for n in ends if name in guests_by_name(hosts.open(ends[n]).connection))
            source = next(having, source)
    else:
        hint = f"write qemu+ssh://root@{to}/system, or pass --fleet"
        raise BadValueError(f'"{to}" is not a URI', hint)
    if source == to:
        run.operator.say(f'"{name}" is on {to} already')
        return
    run.move(Trip(ends, source, to, name))
    if order.dry_run:
        run.operator.say(f'dry run: would migrate "{name}" to {to}')


def drain(run: Run, host: str) -> None:
    """Move all domains of a host to the others of its fleet. Raises unless the host ends empty.

    Before the first move the host is marked as drained, and remembers where each domain was.
    """
    file, ends = _read_file(run.order, "drain")
    _check_host(file, host, run.order)
    _finish_earlier(run, [host], ends, None)

    def mark(hosts: Hosts, schedule: Schedule | None) -> None:
        domains = [leg.leaver.domain for leg in schedule.legs] if schedule else []
        leaving = [drains.Away(d.stored.uuid or "", d.placement) for d in domains]
        with changing(hosts.open(ends[host]).connection, run.operator) as (connection, _):
            run.changed_more |= drains.mark_drained(connection, leaving)

    schedule = run.move(Trip(ends, source=host), mark)
    _raise_if_any_stay(run, f"{host} would keep" if run.order.dry_run else f"{host} still has")
    if run.order.dry_run:
        run.changed_more |= not schedule.fleet.by_name[host].state.drained
        run.operator.say(f"dry run: would move {count_of(len(run.moved), 'domain')} off {host}")
        return
    with Hosts(run.operator) as hosts:
        mark(hosts, None)  # it may have been empty all along
    run.operator.say(f"{host} is empty, and takes no VMs until `vmplace undrain`")


def undrain(run: Run, host: str, leave_guests: bool = False) -> None:
    """Bring back the domains that a drain moved off a host, and then let it take VMs again.

    Raises, and leaves the host drained, if one of them cannot come back.
    """
    order, say = run.order, run.operator.say
    file, ends = _read_file(order, "undrain")
    _check_host(file, host, order, arriving=not leave_guests)
    if host not in ends:
        raise WrongHostError(f"{host} is on paper, so no drain is recorded", "give it connect: URI")
    with Hosts(run.operator) as hosts:
        away = drains.read_away(hosts.open(ends[host]).connection)
    names = [domain.placement.name for domain in away or () if not leave_guests]
    _finish_earlier(run, [host, *_marking(file, names)], ends, None)
    if away is None:
        say(f"{host} is not drained")
        return
    if away and not leave_guests:
        records = ask_each(file, read_record)
        own = {a.uuid: a.placement for a in away if not drains.went_home(records, host, a.uuid)}
        schedule = run.move(Trip(ends, to=host, returning=own))
        lift = "; --leave-guests opens the host without them"
        _raise_if_any_stay(run, f"{host} stays drained, as it cannot take back", lift)
        _account_for_missing(run, schedule.fleet, own, lift)
    run.changed_more = True
    if order.dry_run:
        say(f"dry run: would bring {count_of(len(run.moved), 'domain')} back, and open {host}")
        return
    with changing(ends[host].uri, run.operator, timeout=file.timeout) as (connection, _):
        drains.lift_mark(connection)
    say(f"{host} takes VMs again")


def _read_file(order: Order, command: str) -> tuple[FleetFile, dict[str, Endpoint]]:
    if order.fleet is None:
        raise UsageError(
            f"{command} needs the other hosts", "list them in a file, and pass --fleet"
        )
    file = read_fleet_file(order.fleet)
    return file, endpoints_of(file, order.policy)


def _check_host(file: FleetFile, name: str, order: Order, *, arriving: bool = False) -> None:
    """Refuse a host that the fleet lacks, that is only on paper, or that is closed to arrivals."""
    entry = file.entry(name)
    if arriving and entry.closed:
        raise CannotMigrateError(f"{name} is closed", f"take closed: true out of {entry.where}")
    if not (entry.uri or order.dry_run):
        hint = "give it a connect: URI, or rehearse with --dry-run"
        raise WrongHostError(f'{entry.where}: "{name}" is on paper', hint).about(name)


def _finish_earlier(
    run: Run, hosts: list[str], ends: Mapping[str, Endpoint], names: list[str] | None
) -> None:
    if asked := [ends[host] for host in dict.fromkeys(hosts) if host in ends]:
        known, dry_run = list(ends.values()), run.order.dry_run
        run.changed_more |= finish_earlier(asked, known, names, run.operator, dry_run)


def _marking(file: FleetFile, names: Collection[str]) -> list[str]:
    """The hosts that mark an unfinished migration of one of these domains.

    A run that was killed as it set out has marked only the domain's source.
    """
    found = ask_each(file, marks_on) if names else {}
    return [host for host in found if any(mark.migration.name in names for mark in found[host])]


def _home_in(fleet: Fleet, name: str) -> str:
    """The name of the one host that has a domain."""
    if name not in fleet.homes and fleet.unreachable:
        host, cause = next(iter(fleet.unreachable.items()))
        message = f'no host that answers has "{name}"; {host}: {cause}'
        raise UnreachableError(message, "try again").about(name)
    check_names([name], fleet.homes)
    return cast(FleetHost, fleet.home_of(name)).name


def _raise_if_any_stay(run: Run, opening: str, more: str = "") -> None:
    """Raise unless every domain has moved, or in a dry run would. `more` is added to the hint."""
    schedule, staying = cast(Schedule, run.schedule), run.staying
    if not staying:
        return
    waiting = [leg.vm.name for leg in schedule.legs if not run.order.dry_run]
    message = f"{opening} {name_list([*staying, *waiting])}"
    for name, why in staying.items():
        message += f"\n  {name}: {why.reason}" + f"; {why.hint}" * (name not in schedule.left_out)
    if no_room := schedule.no_room:
        more = "; --partial moves those that fit" * bool(schedule.legs) + more
        raise no_room.reworded(f"{message}\n{no_room.message}", no_room.hint + more)
    kind = SystemFailureError if run.failed else CannotMigrateError
    raise kind(message, f"follow the hint for each, and run this again{more}").about(*staying)


def _account_for_missing(run: Run, fleet: Fleet, own: Mapping[str, Placement], more: str) -> None:
    """Tell of the host's domains that no host has. Raises if a silent host may have them."""
    present = {d.stored.uuid for host in fleet.hosts for d in host.state.domains}
    if not (missing := [at.name for uuid, at in own.items() if uuid not in present]):
        return
    text = f"no host that answers has {name_list(missing)}"
    if fleet.unreachable:
        hint = f"try again when {listed(list(fleet.unreachable))} can be reached{more}"
        raise UnreachableError(text, hint).about(*missing)
    run.operator.notice(Notice("gone", f"{text} any more", *missing))
