"""What `migrate`, `drain` and `undrain` share: their options, and what they show."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any

import click

from vmplace.cli.options import (
    Command,
    fleet_option,
    forget_option,
    format_option,
    parsed,
    policy_option,
    yes_option,
)
from vmplace.cli.output import notice, print_result
from vmplace.cli.recovery import recovering_terminal
from vmplace.errors import VmplaceError
from vmplace.model.migration import DEFAULT_TIMEOUT, MOST_SECONDS_OR_MIB, MigrationOptions, Progress
from vmplace.report.migration import given_up, migration_json, moves_table
from vmplace.spec.scalars import parse_whole
from vmplace.workflow.migrate.moving import Run
from vmplace.workflow.migrate.order import Order
from vmplace.workflow.migrate.schedule import Schedule

_BAR_WIDTH = 30


def _flag(name: str, text: str) -> Callable[[Command], Command]:
    return click.option(name, is_flag=True, help=text)


def _paths(name: str, text: str) -> Any:
    field = f"{name[2:].replace('-', '_')}s"
    return click.option(name, field, multiple=True, metavar="PATH", help=f"{text} Repeatable.")


partial_option = _flag("--partial", "If there is no room for all, move those that fit.")
_OPTIONS = (
    fleet_option,
    _flag("--dry-run", "Check and show the plan, and change nothing."),
    _flag("--move-others", "Repin the fewest dedicated VMs of a destination, live, to make room."),
    _flag("--allocate-hugepages", "Grow the destination's pools of huge pages if they are short."),
    _flag("--auto-converge", "Slow down a guest that changes memory faster than it can be sent."),
    _flag(
        "--post-copy",
        "After one pass over its memory, run the guest on the destination and fetch the rest. "
        "It is lost if either host fails meanwhile.",
    ),
    _flag("--tls", "Encrypt by TLS only. By default, TLS is tried first and then a tunnel."),
    _flag("--plaintext", "Let memory and disks cross the network unencrypted."),
    _flag("--copy-storage", "Copy the image files that are not shared. The originals stay."),
    _paths("--copy-disk", "A disk to copy. A block device overwrites the destination's device."),
    _paths("--overwrite-disk", "A file on the destination that a copy may replace."),
    _flag(
        "--shared-storage", "Vouch that both hosts reach the same disks, where nothing proves it."
    ),
    _flag("--ignore-cpu", "Migrate a running guest even if the hosts' CPUs differ."),
    _flag("--peer-to-peer", "Let the source's daemon log in to the destination and migrate."),
    click.option(
        "--migrate-uri",
        metavar="URI",
        help="Where memory is sent, such as tcp://{host}-fast; {host} is the name in the fleet.",
    ),
    click.option(
        "--bandwidth",
        "bandwidth_mib",
        metavar="MIB",
        default="0",
        callback=parsed(parse_whole, 0, MOST_SECONDS_OR_MIB),
        help="The most MiB to send in a second. Default: no limit.",
    ),
    click.option(
        "--timeout",
        metavar="SECONDS",
        default=str(DEFAULT_TIMEOUT),
        show_default=True,
        callback=parsed(parse_whole, 0, MOST_SECONDS_OR_MIB),
        help="Cancel a migration after this long, or begin --post-copy. 0 is no limit.",
    ),
    forget_option,
    policy_option,
    format_option("table", "json"),
    yes_option,
)


def migration_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the shared options, and pass them on as a `Run`."""

    @functools.wraps(command)
    def with_options(
        yes: bool, forget: tuple[str, ...] | None, output_format: str, **values: Any
    ) -> None:
        options = MigrationOptions(**_take_fields(MigrationOptions, values))
        order = Order(options, forget=forget or (), **_take_fields(Order, values))
        as_data = output_format == "json"
        show = functools.partial(_show, as_data=as_data, asking=not (yes or order.dry_run))
        run = Run(order, recovering_terminal(show, yes=yes))
        try:
            command(run, **values)
        except VmplaceError as error:
            if as_data:
                click.echo(migration_json(run, error), nl=False)
            raise
        if as_data:
            click.echo(migration_json(run), nl=False)

    for option in reversed(_OPTIONS):
        option(with_options)
    return with_options


def _take_fields(kind: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Take those of the values that are named like the fields of a dataclass."""
    return {f.name: values.pop(f.name) for f in dataclasses.fields(kind) if f.name in values}


def _show(value: Schedule | Progress, as_data: bool, asking: bool) -> None:
    """With data on standard output, someone who is asked sees the plan on standard error."""
    if isinstance(value, Schedule):
        if not as_data:
            print_result(moves_table(value))
        elif asking:
            click.echo(moves_table(value), err=True)
        notice(*given_up(value))
    elif sys.stderr.isatty():
        line = ""
        if value.total:
            done = 1 - value.remaining / value.total
            bar = ("#" * int(done * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
            line = f"{value.name} [{bar}] {done:4.0%}, {value.remaining >> 20} MiB to go"
        click.echo(f"\r\033[K{line}", nl=False, err=True)
