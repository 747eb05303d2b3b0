"""`vmplace drain`."""

import itertools
from pathlib import Path

import click

from vmplace.cli import moving
from vmplace.cli.fleet_option import fleet_option
from vmplace.cli.output import confirm, notice, say, working
from vmplace.errors import DoesNotFitError, InputError, SystemFailureError, UsageError, VmplaceError
from vmplace.hypervisor.migration.channel import is_settled, secured
from vmplace.hypervisor.migration.record import Endpoint, unfinished_migrations
from vmplace.model.migration import MigrationOptions
from vmplace.phrases import count_of, name_list
from vmplace.report.migration import moves_table
from vmplace.report.plansummary import concessions
from vmplace.spec.fleet import read_fleet_file
from vmplace.workflow.migrate.checks import check_named_disks
from vmplace.workflow.migrate.draining import Drain, endpoint_of, plan_drain
from vmplace.workflow.migrate.migrating import carry_out
from vmplace.workflow.migrate.moveplan import CrowdedOutError, prepare_move


@click.command("drain")
@click.argument("host")
@fleet_option
@click.option("--partial", is_flag=True, help="If there is no room for all, move those that fit.")
@moving.migration_options
def command(
    host: str,
    fleet: Path | None,
    partial: bool,
    policy: Path | None,
    forget: tuple[str, ...],
    options: MigrationOptions,
    dry_run: bool,
    yes: bool,
) -> None:
    """Move all domains of a host to the other hosts of a fleet.

    drain finds room for all before it moves the first, and names those that cannot move. It ends
    with status 0 only if the host is empty. If it is interrupted, run it again.

    \b
    Examples:
      vmplace drain kvm1 --fleet fleet.yaml --dry-run
      vmplace drain kvm1 --fleet fleet.yaml --auto-converge --yes
    """
    if fleet is None:
        raise UsageError("drain needs the other hosts", "list them in a file, and pass --fleet")
    file = read_fleet_file(fleet)
    source = endpoint_of(file, host, policy)
    ends = [endpoint_of(file, entry.name, policy) for entry in file.hosts if entry.uri]
    moving.finish_earlier([source], ends, None, yes=yes, dry_run=dry_run)
    failed: dict[str, VmplaceError] = {}
    # It ends, as a domain that fails is not tried again. The last round only looks.
    for done in itertools.count():
        with working("finding room"):
            drain = plan_drain(fleet, source, options, policy=policy, forget=forget, skip=[*failed])
        if not drain.moves or done == moving.ATTEMPTS + len(failed):
            break
        if options.shared_storage and not done:  # else a misspelt name leads to a refusal anyway
            check_named_disks(drain.running, options)
        _show(drain)
        if dry_run and drain.running and not is_settled(options):
            notice(moving.UNTRIED)
        if dry_run or (drain.choice and drain.choice.left_out and not partial):
            break
        confirm(f"Move {count_of(len(drain.moves), 'domain')} off {host}?", yes)
        failed |= _move_all(source, drain, options, yes)
    _conclude(host, drain, failed, dry_run)


def _show(drain: Drain) -> None:
    planned = [
        (vm, end.name)
        for name, (end, plan) in drain.moves.items()
        for vm in plan.vms
        if vm.name == name
    ]
    click.echo(moves_table(planned))
    plans = drain.choice.plans.values() if drain.choice else ()
    staying = (f'"{name}" will stay: it {why.reason}' for name, why in drain.blocked.items())
    given_up = (text for plan in plans for text in concessions(plan))
    for text in dict.fromkeys((*drain.notices, *given_up, *staying)):
        notice(text)


def _ways(
    source: Endpoint, drain: Drain, options: MigrationOptions, yes: bool
) -> dict[Endpoint, MigrationOptions]:
    """The options for each destination. One without an encrypted way stops the whole drain."""
    ways = {end: moving.towards(options, end) for end, _ in drain.moves.values()}
    for end, way in ways.items():
        running = [guest for guest in drain.running if drain.moves[guest.name][0] == end]
        if running and not is_settled(way):
            with moving.opened(source, end, yes=yes) as (here, there):
                copies = any(guest.name in drain.copying for guest in running)
                ways[end] = secured(here.connection, there.connection, running[0].root, way, copies)
    return ways


def _move_all(
    source: Endpoint, drain: Drain, options: MigrationOptions, yes: bool
) -> dict[str, VmplaceError]:
    """Make the moves until the plan is out of date. Returns those that failed, and stay."""
    ways = _ways(source, drain, options, yes)
    for name, (destination, plan) in drain.moves.items():
        try:
            with moving.opened(source, destination, yes=yes) as hosts:
                move = prepare_move(*hosts, name, ways[destination], plan=plan)
                for text in (text for text in move.notices if text not in drain.notices):
                    notice(text)
                carry_out(move, moving.REPORTER)
        except CrowdedOutError as error:
            notice(f"{error.message} Planning anew.")
            break
        except VmplaceError as error:
            if any(migration.name == name for migration in unfinished_migrations()):
                raise
            notice(error.message)
            return {name: error}  # the rules of the others now bind them to where it stays
        say(f'migrated "{name}" to {destination.name}')
    return {}


def _conclude(host: str, drain: Drain, failed: dict[str, VmplaceError], dry_run: bool) -> None:
    """Return only if the host is empty, or would be."""
    no_room = drain.choice.left_out if drain.choice else {}
    reasons = {
        **{name: f"it {why.reason}; {why.hint}" for name, why in drain.blocked.items()},
        **{
            name: f"{error.message.splitlines()[0]}; {error.hint}" for name, error in failed.items()
        },
        **no_room,
    }
    waiting = [] if dry_run else list(drain.moves)
    if not (reasons or waiting):
        moves = count_of(len(drain.moves), "domain")
        say(f"dry run: would move {moves} off {host}" if dry_run else f"{host} is empty")
        return
    lines = "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
    message = f"{host} {'would keep' if dry_run else 'still has'} {name_list([*reasons, *waiting])}"
    if no_room:
        more = "; --partial moves those that fit" if drain.moves else ""
        raise DoesNotFitError(message + lines, f"`vmplace capacity --fleet` shows the room{more}")
    kind = SystemFailureError if failed or waiting else InputError
    raise kind(message + lines, "see to those, or shut them down, and run the drain again")
