"""`vmplace rebalance`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import click

from vmplace.cli.options import (
    connect_option,
    format_option,
    parsed,
    policy_option,
    reserve_cores_option,
    reserve_cpus_option,
    reserve_memory_option,
    yes_option,
)
from vmplace.cli.output import print_result
from vmplace.cli.recovery import recovering_terminal
from vmplace.formats.codec import dump_document
from vmplace.idset import IdSet
from vmplace.model.request import Reserve
from vmplace.rebalance.moves import DEFAULT_TARGET
from vmplace.rebalance.proposal import Rebalancing
from vmplace.report.rebalance import rebalance_tables
from vmplace.spec import scalars
from vmplace.workflow.rebalancing import RebalanceOptions, rebalance_host

VERSION = 1


@click.command("rebalance")
@connect_option
@click.option(
    "--target",
    metavar="N%",
    default=f"{DEFAULT_TARGET:.0%}",
    show_default=True,
    callback=parsed(scalars.parse_percent, 10, 1000),
    help="The use to keep each node's pool under.",
)
@click.option(
    "--seconds",
    metavar="SECONDS",
    default="10",
    show_default=True,
    callback=parsed(scalars.parse_positive),
    help="How long to measure the load.",
)
@click.option("--exclude", metavar="NAME", multiple=True, help="Never move this guest. Repeatable.")
@policy_option
@reserve_cpus_option
@reserve_cores_option
@reserve_memory_option
@click.option("--apply", is_flag=True, help="Carry the moves out, live.")
@yes_option
@format_option("table", "json")
def command(
    uri: str | None,
    reserve_cpus: IdSet | None,
    reserve_cores: int | None,
    reserve_memory: Mapping[str, Any] | None,
    yes: bool,
    output_format: str,
    **given: Any,
) -> None:
    """Spread shared and unplaced guests over the nodes.

    It measures their load, then proposes the fewest moves that put each on the fewest nodes and
    keep every node under the target. Dedicated guests and their cores are never touched. It runs
    once, and `vmplace rollback` undoes it.

    \b
    Examples:
      vmplace rebalance                  only show the moves
      vmplace rebalance --apply          ask, then move vCPUs and memory
      vmplace rebalance --apply --yes --seconds 60 --target 75% --exclude db
    """

    def show(rebalancing: Rebalancing) -> None:
        if output_format == "json":
            click.echo(dump_document("rebalance", VERSION, rebalancing), nl=False)
        else:
            print_result(rebalance_tables(rebalancing))

    reserve = replace(Reserve(reserve_cpus, reserve_cores), **reserve_memory or {})
    options = RebalanceOptions(reserve=reserve, **given)
    rebalance_host(uri, options, recovering_terminal(show, yes=yes))
