"""`vmplace migrate`."""

import click

from vmplace.cli.moving import migration_options
from vmplace.cli.options import connect_option
from vmplace.workflow.migrate.commands import migrate
from vmplace.workflow.migrate.moving import Run


@click.command("migrate")
@click.argument("name")
@click.option(
    "--to", required=True, metavar="URI|HOST", help="The destination: a URI, or a host of --fleet."
)
@connect_option
@migration_options
def command(run: Run, name: str, to: str, uri: str | None) -> None:
    """Move a domain to another host, and place it anew there.

    A running guest migrates live; of a stopped one, the definition moves. migrate checks, shows
    the new place and asks first. If it is interrupted, run it again. --policy is the destination's.

    \b
    Examples:
      vmplace migrate db --to qemu+ssh://root@kvm2/system --dry-run
      vmplace migrate db --to kvm2 --fleet fleet.yaml --auto-converge
    """
    migrate(run, name, to, uri)
