"""`vmplace migrate`."""

from pathlib import Path

import click

from vmplace.cli import moving
from vmplace.cli.fleet_option import fleet_option
from vmplace.cli.options import connect_option
from vmplace.cli.output import confirm, notice, say
from vmplace.errors import (
    BadValueError,
    CannotMigrateError,
    DuplicateError,
    UnreachableError,
    UsageError,
)
from vmplace.hypervisor.connection import connect, default_uri
from vmplace.hypervisor.inventory import list_guests
from vmplace.hypervisor.migration.channel import is_settled
from vmplace.hypervisor.migration.record import Endpoint
from vmplace.inventory.domains import check_names
from vmplace.inventory.fleet import read_fleet
from vmplace.model.migration import MigrationOptions
from vmplace.model.plan import Plan
from vmplace.report.migration import moves_table
from vmplace.report.plansummary import concessions
from vmplace.spec.fleet import read_fleet_file
from vmplace.workflow.migrate.checks import check_named_disks
from vmplace.workflow.migrate.draining import endpoint_of, plan_drain
from vmplace.workflow.migrate.migrating import carry_out
from vmplace.workflow.migrate.moveplan import CrowdedOutError, Move, prepare_move


@click.command("migrate")
@click.argument("name")
@click.option(
    "--to", required=True, metavar="URI|HOST", help="The destination: a URI, or a host of --fleet."
)
@connect_option
@fleet_option
@moving.migration_options
def command(
    name: str,
    to: str,
    uri: str | None,
    fleet: Path | None,
    policy: Path | None,
    forget: tuple[str, ...],
    options: MigrationOptions,
    dry_run: bool,
    yes: bool,
) -> None:
    """Move a domain to another host, and place it anew there.

    A running guest migrates live; of a stopped one, the definition moves. migrate checks, shows
    the new place and asks first. If it is interrupted, run it again. --policy is the destination's.

    \b
    Examples:
      vmplace migrate db --to qemu+ssh://root@kvm2/system --dry-run
      vmplace migrate db --to kvm2 --fleet fleet.yaml --auto-converge
    """
    if fleet and uri:
        raise UsageError("--fleet says where each host is", "drop --connect")
    if fleet:
        file = read_fleet_file(fleet)
        entry = next((entry for entry in file.hosts if entry.uri == to), None) or file.entry(to)
        if entry.closed:
            raise CannotMigrateError(
                f"{entry.name} is closed", f"take closed: true out of {entry.where}"
            )
        destination = endpoint_of(file, entry.name, policy)
        ends = [endpoint_of(file, entry.name, policy) for entry in file.hosts if entry.uri]
    elif "://" not in to:
        raise BadValueError(
            f'"{to}" is not a URI', f"write qemu+ssh://root@{to}/system, or pass --fleet"
        )
    else:
        destination = Endpoint(to, to, str(policy.absolute()) if policy else None)
        ends = [Endpoint(uri or default_uri(), uri or default_uri()), destination]
    moving.finish_earlier([destination] if fleet else ends, ends, [name], yes=yes, dry_run=dry_run)
    source = _home_in(fleet, name, destination, policy) if fleet else _home_among(ends, name)
    if source is destination or (fleet and source.name == destination.name):
        say(f'"{name}" is on {destination.name} already')
        return
    options = moving.towards(options, destination)
    for attempts_left in reversed(range(moving.ATTEMPTS)):
        with moving.opened(source, destination, yes=yes, dry_run=dry_run) as hosts:
            plan = None
            said: tuple[str, ...] = ()
            if fleet:
                plan, said = _plan_in(fleet, name, source, destination, options, policy, forget)
            try:
                move = prepare_move(*hosts, name, options, plan=plan, forget=forget)
                check_named_disks([move.departure], options)
                _show(move, said, dry_run)
                if dry_run:
                    say(f'dry run: would migrate "{name}" to {destination.name}')
                    return
                confirm(f"Migrate {name} from {source.name} to {destination.name}?", yes)
                carry_out(move, moving.REPORTER)
            except CrowdedOutError as error:
                if not attempts_left:
                    raise
                notice(f"{error.message} Planning anew.")
            else:
                say(f'migrated "{name}" to {destination.name}')
                return


def _home_among(ends: list[Endpoint], name: str) -> Endpoint:
    """The source, or the destination if that alone has the domain."""
    known = []
    for end in ends:
        with connect(end.uri, timeout=end.timeout) as connection:
            known.append([guest.name for guest in list_guests(connection)])
        if name in known[-1]:
            return end
    check_names([name], known[0])
    return ends[0]


def _home_in(path: Path, name: str, destination: Endpoint, policy: Path | None) -> Endpoint:
    found = read_fleet(path, policy)
    if cause := found.fleet.unreachable.get(destination.name):
        hint = "check it with `virsh -c URI version`"
        raise UnreachableError(f"cannot read {destination.name}: {cause}", hint)
    if name not in found.fleet.homes and found.fleet.unreachable:
        host, cause = next(iter(found.fleet.unreachable.items()))
        raise UnreachableError(
            f'no host that answers has "{name}"; {host}: {cause}', "try again"
        ).about(name)
    check_names([name], found.fleet.homes)
    first, *others = found.fleet.homes[name]
    if others:
        raise DuplicateError(
            f'{first.name} and {others[0].name} both have a domain named "{name}"',
            "if it is migrating, wait for that to end; else undefine the unused one",
        ).about(name)
    return endpoint_of(found.file, first.name, policy)


def _plan_in(
    path: Path,
    name: str,
    source: Endpoint,
    destination: Endpoint,
    options: MigrationOptions,
    policy: Path | None,
    forget: tuple[str, ...],
) -> tuple[Plan, tuple[str, ...]]:
    """The fleet's planner keeps the rules by host and label, which one host cannot see."""
    only = name, destination.name
    drain = plan_drain(path, source, options, policy=policy, forget=forget, only=only)
    if drain.choice is None:
        raise drain.blocked[name].error(name)
    if drain.choice.left_out:
        raise drain.choice.error()
    return drain.moves[name][1], drain.notices


def _show(move: Move, about_fleet: tuple[str, ...], dry_run: bool) -> None:
    plan = move.arrival.plan
    click.echo(moves_table([(plan.vms[0], move.destination.endpoint.name)]))
    growth = (f"the pool of {g.name} grows from {g.before} to {g.after}" for g in move.growth)
    for text in dict.fromkeys(
        (*plan.notices, *concessions(plan), *move.notices, *about_fleet, *growth)
    ):
        notice(text)
    if dry_run and move.departure.guest.running and not is_settled(move.options):
        notice(moving.UNTRIED)
