"""`vmplace undrain`."""

import click

from vmplace.cli.moving import migration_options, partial_option
from vmplace.workflow.migrate.commands import undrain
from vmplace.workflow.migrate.moving import Run


@click.command("undrain")
@click.argument("host")
@partial_option
@click.option("--leave-guests", is_flag=True, help="Only let the host take VMs again.")
@migration_options
def command(run: Run, host: str, leave_guests: bool) -> None:
    """Bring back a drained host's domains, and open it again.

    Each domain gets its old cores where those are free. The host itself remembers the drain, so
    any admin can run this. If it is interrupted, run it again.

    \b
    Examples:
      vmplace undrain kvm1 --fleet fleet.yaml --dry-run
      vmplace undrain kvm1 --fleet fleet.yaml --auto-converge --yes
    """
    undrain(run, host, leave_guests)
