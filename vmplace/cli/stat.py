"""`vmplace stat`."""

import contextlib
import sys
from pathlib import Path

import click

from vmplace.cli.options import connect_option, format_option, parsed
from vmplace.cli.output import terminal
from vmplace.cli.saving import file_option
from vmplace.files import write_files
from vmplace.formats.codec import dump_document
from vmplace.report.stat import stat_tables
from vmplace.report.statchart import History, stat_chart
from vmplace.runtime.locality import Stat
from vmplace.spec import scalars
from vmplace.workflow.watching import watch

VERSION = 1


@click.command("stat")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@connect_option
@click.option(
    "--interval",
    metavar="SECONDS",
    callback=parsed(scalars.parse_positive),
    help="Measure for this long, again and again until Ctrl-C. Default: once, for a second.",
)
@click.option(
    "--count",
    metavar="N",
    callback=parsed(scalars.parse_whole, 1, 10**9),
    help="Stop after this many measurements.",
)
@file_option(
    "--chart",
    help="Keep an HTML chart of each guest's memory per node over time in this file.",
)
@format_option("table", "json")
def command(
    names: tuple[str, ...],
    uri: str | None,
    interval: float | None,
    count: int | None,
    chart: Path | None,
    output_format: str,
) -> None:
    """Show where running guests' memory is, and where they run.

    LOAD is the number of CPUs that a guest kept busy, and WAITING the number that its vCPUs
    queued for besides. LOCAL is the share of its memory on the nodes where it ran.

    \b
    Examples:
      vmplace stat
      vmplace stat web1 web2 --interval 5
      vmplace stat --interval 10 --count 60 --chart memory.html
    """
    repeats, history = count != 1 and bool(interval or count or chart), History()

    def show(stat: Stat) -> None:
        if chart:
            write_files({chart: stat_chart(history.add(stat))})
        if output_format == "json":
            click.echo(dump_document("stat", VERSION, stat), nl=False)
        elif repeats:
            if sys.stdout.isatty():
                click.clear()
            click.echo(f"{stat.time}\n{stat_tables(stat)}\n")
        else:
            click.echo(stat_tables(stat))

    with contextlib.suppress(KeyboardInterrupt):
        watch(uri, names, interval or 1, count if repeats else 1, terminal(show, yes=True))
