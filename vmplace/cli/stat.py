"""`vmplace stat`."""

import contextlib
import sys
from pathlib import Path

import click

from vmplace.cli.options import PATH, connect_option, format_option, parsed
from vmplace.cli.output import print_result, terminal
from vmplace.cli.saving import file_option
from vmplace.files import write_files
from vmplace.inventory.statfile import dump_stat, load_stats
from vmplace.report.stat import stat_tables
from vmplace.report.statchart import History, stat_chart
from vmplace.runtime.baseline import Earlier
from vmplace.runtime.locality import Stat
from vmplace.spec import scalars
from vmplace.workflow.watching import watch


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
@click.option(
    "--baseline",
    type=PATH,
    metavar="FILE",
    help="Compare with an earlier run, whose `--format json` output is in this file.",
)
@format_option("table", "json")
def command(
    names: tuple[str, ...],
    uri: str | None,
    interval: float | None,
    count: int | None,
    chart: Path | None,
    baseline: Path | None,
    output_format: str,
) -> None:
    """Show where running guests' memory is, and where they run.

    LOAD is the number of CPUs that a guest kept busy, and WAITING the number that its vCPUs
    queued for besides. LOCAL is the share of its memory on the nodes where it ran. Under
    that come the tasks, guests and interrupts that ran on the cores of its dedicated vCPUs.

    \b
    Examples:
      vmplace stat
      vmplace stat web1 web2 --interval 5
      vmplace stat --interval 10 --count 60 --chart memory.html
      vmplace stat --format json > before.json; vmplace stat --baseline before.json
    """
    repeats, history = count != 1 and bool(interval or count or chart), History()
    earlier = Earlier(load_stats(baseline)) if baseline else None

    def show(stat: Stat) -> None:
        stat = earlier.beside(stat, names) if earlier else stat
        if chart:
            write_files({chart: stat_chart(history.add(stat))})
        if output_format == "json":
            click.echo(dump_stat(stat), nl=False)
        elif repeats:
            if sys.stdout.isatty():
                click.clear()
            print_result(f"{stat.time}\n{stat_tables(stat)}\n\n")
        else:
            print_result(stat_tables(stat))

    with contextlib.suppress(KeyboardInterrupt):
        watch(uri, names, interval or 1, count if repeats else 1, terminal(show, yes=True))
