"""`vmplace rollback`."""

import click

from vmplace.cli.options import connect_option, parsed, yes_option
from vmplace.cli.output import notice, say
from vmplace.cli.recovery import undo
from vmplace.errors import UsageError
from vmplace.hypervisor.connection import Connection, connect
from vmplace.hypervisor.journal import Journals, journals_of, locked
from vmplace.hypervisor.transaction import OnConflict
from vmplace.report.changes import journal_table, rollback_report
from vmplace.spec.scalars import parse_whole
from vmplace.workflow.apply.undoing import Rollback, check_rollback, choose, later_than, rollback_of


@click.command("rollback")
@click.argument("number", type=int, required=False)
@connect_option
@click.option("--list", "listing", is_flag=True, help="List the journals, and undo none.")
@click.option("--dry-run", is_flag=True, help="Show what would be undone, and undo nothing.")
@click.option("--keep-edits", is_flag=True, help="Leave what others have changed since.")
@click.option("--force", is_flag=True, help="Overwrite what others have changed since.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    default="60",
    show_default=True,
    callback=parsed(parse_whole, 0, 10**7),
    help="How long the guests get to shut down.",
)
@click.option(
    "--power-off",
    is_flag=True,
    help="Cut the power of a guest that has not shut down by then. It may lose data.",
)
@yes_option
def command(
    number: int | None,
    uri: str | None,
    listing: bool,
    dry_run: bool,
    keep_edits: bool,
    force: bool,
    timeout: int,
    power_off: bool,
    yes: bool,
) -> None:
    """Undo the last apply or rebalance, or journal NUMBER.

    It restores definitions, live pins and pools of huge pages, and shuts down the guests that the
    apply started. If a guest does not shut down, nothing is undone. rollback shows each step and
    asks first, and it deletes no disk.

    \b
    Examples:
      vmplace rollback                undo the last one that is in effect
      vmplace rollback --list         see what can be undone
      vmplace rollback 3 --dry-run    see what undoing number 3 would do
      vmplace rollback --keep-edits   undo all but the domains edited since
    """
    if keep_edits and force:
        raise UsageError("--keep-edits and --force say opposite things", "pass one of them")
    on_conflict: OnConflict = "overwrite" if force else "skip" if keep_edits else "refuse"
    with connect(uri, readonly=listing) as connection:
        if listing:
            click.echo(journal_table(journals_of(connection.uri).entries()))
        elif dry_run:
            rollback = _show(connection, journals_of(connection.uri), number)
            check_rollback(rollback, on_conflict)
            say(f"dry run: would undo {rollback.entry}")
        else:
            with locked(connection.uri, notice) as journals:
                rollback = _show(connection, journals, number)
                undo(connection, rollback, on_conflict, yes, timeout, power_off)


def _show(connection: Connection, journals: Journals, number: int | None) -> Rollback:
    rollback = rollback_of(connection, choose(journals, number))
    say(f"{rollback.entry} was made at {rollback.time}")
    click.echo(rollback_report(rollback), nl=False)
    if later := ", ".join(map(str, later_than(journals, rollback.entry))):
        notice(f"{later} came later, and may use what this gives back; check with `vmplace audit`")
    return rollback
