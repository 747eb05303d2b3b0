"""`vmplace rollback`."""

import click

from vmplace.cli.options import connect_option, parsed, yes_option
from vmplace.cli.output import terminal
from vmplace.errors import UsageError
from vmplace.report.changes import journal_table, rollback_report
from vmplace.spec.scalars import parse_whole
from vmplace.workflow.recovery import UndoOptions, list_journals, roll_back_run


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
    if listing:
        click.echo(journal_table(list_journals(uri)))
        return
    options = UndoOptions(
        "overwrite" if force else "skip" if keep_edits else "refuse", timeout, power_off
    )
    operator = terminal(lambda rollback: click.echo(rollback_report(rollback), nl=False), yes=yes)
    roll_back_run(uri, number, options, operator, dry_run)
