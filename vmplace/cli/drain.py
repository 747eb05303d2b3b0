"""`vmplace drain`."""

import click

from vmplace.cli.moving import migration_options, partial_option
from vmplace.workflow.migrate.commands import drain
from vmplace.workflow.migrate.moving import Run


@click.command("drain")
@click.argument("host")
@partial_option
@migration_options
def command(run: Run, host: str) -> None:
    """Move all domains of a host to the other hosts of a fleet.

    drain finds room for all before it moves the first, and names those that cannot move. It ends
    with status 0 only if the host is empty. If it is interrupted, run it again. The host then takes
    no VMs until `vmplace undrain`.

    \b
    Examples:
      vmplace drain kvm1 --fleet fleet.yaml --dry-run
      vmplace drain kvm1 --fleet fleet.yaml --auto-converge --yes
    """
    drain(run, host)
