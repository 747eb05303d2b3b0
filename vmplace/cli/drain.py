"""`vmplace drain`."""

import click

from vmplace.cli.moving import migration_options
from vmplace.workflow.migrate.moving import drain
from vmplace.workflow.migrate.schedule import Order
from vmplace.workflow.operator import Operator


@click.command("drain")
@click.argument("host")
@click.option("--partial", is_flag=True, help="If there is no room for all, move those that fit.")
@migration_options
def command(host: str, order: Order, operator: Operator) -> None:
    """Move all domains of a host to the other hosts of a fleet.

    drain finds room for all before it moves the first, and names those that cannot move. It ends
    with status 0 only if the host is empty. If it is interrupted, run it again.

    \b
    Examples:
      vmplace drain kvm1 --fleet fleet.yaml --dry-run
      vmplace drain kvm1 --fleet fleet.yaml --auto-converge --yes
    """
    drain(host, order, operator)
