"""`vmplace rebalance`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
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
from vmplace.cli.output import confirm, notice, say
from vmplace.cli.recovery import changing
from vmplace.formats.codec import dump_document
from vmplace.hypervisor.connection import connect
from vmplace.hypervisor.transaction import rollback_command
from vmplace.idset import IdSet
from vmplace.model.placement import Placement
from vmplace.model.request import Reserve
from vmplace.phrases import count_of
from vmplace.rebalance.moves import DEFAULT_TARGET
from vmplace.rebalance.proposal import Observed, propose
from vmplace.report.rebalance import rebalance_tables
from vmplace.spec import scalars
from vmplace.workflow.rebalancing import carry_out, observe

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
    target: float,
    seconds: float,
    exclude: tuple[str, ...],
    policy: Path | None,
    reserve_cpus: IdSet | None,
    reserve_cores: int | None,
    reserve_memory: Mapping[str, Any] | None,
    apply: bool,
    yes: bool,
    output_format: str,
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
    reserve = replace(Reserve(reserve_cpus, reserve_cores), **reserve_memory or {})
    if not apply:
        with connect(uri) as connection:
            placements = _show(
                observe(connection, seconds, exclude, policy, reserve),
                target,
                exclude,
                output_format,
            )
        if placements:
            click.echo("nothing was changed; --apply carries the moves out", err=True)
        return
    with changing(uri, yes) as (connection, journals):
        seen = observe(connection, seconds, exclude, policy, reserve)
        if placements := _show(seen, target, exclude, output_format):
            guests = count_of(len(placements), "guest")
            confirm(f"Move {guests} now?", yes)
            entry = carry_out(connection, journals, seen, placements).entry
            undo = rollback_command(connection, entry)
            say(f"moved {guests}; `{undo}` undoes it")


def _show(
    seen: Observed, target: float, excluded: tuple[str, ...], output_format: str
) -> Mapping[str, Placement]:
    proposal, placements = propose(seen, target, excluded)
    if output_format == "json":
        click.echo(dump_document("rebalance", VERSION, proposal), nl=False)
    else:
        click.echo(rebalance_tables(proposal))
    for text in proposal.notices:
        notice(text)
    return placements
