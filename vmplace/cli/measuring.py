"""The options that `bench` and `validate` share."""

from collections.abc import Callable
from pathlib import Path
from typing import get_args

import click

from vmplace.bench.stream import Stores
from vmplace.cli.options import Command, parsed
from vmplace.spec import scalars

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

harness_option = click.option(
    "--harness",
    type=EXISTING_FILE,
    metavar="FILE",
    help="The measuring program, from `vmplace bench build`. Default: the one in the .deb, else "
    "one that is compiled on first use.",
)
stores_option = click.option(
    "--stores",
    type=click.Choice(get_args(Stores), case_sensitive=False),
    default="non-temporal",
    show_default=True,
    help="Plain stores read each line before writing it, as most programs do.",
)
array_option = click.option(
    "--array-size",
    "array_kib",
    metavar="SIZE",
    callback=parsed(scalars.parse_memory),
    help="The size of each of the three arrays. Default: 4 times the last-level caches in use.",
)


def repeats_option(default: int) -> Callable[[Command], Command]:
    """`--repeats`, with its default."""
    return click.option(
        "--repeats",
        type=click.IntRange(1, 1000),
        metavar="N",
        default=default,
        show_default=True,
        help="How often to measure; the median counts.",
    )
