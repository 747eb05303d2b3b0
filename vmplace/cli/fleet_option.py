"""The option that names a fleet file."""

import click

from vmplace.cli.options import PATH

fleet_option = click.option(
    "--fleet", type=PATH, metavar="FILE", help="A file that lists several hosts, with labels."
)
