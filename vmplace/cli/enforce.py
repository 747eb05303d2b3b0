"""`vmplace enforce`."""

import sys

import click

from vmplace.cli.options import connect_option, format_option
from vmplace.cli.output import notice, print_result, say
from vmplace.errors import SystemFailureError, UsageError
from vmplace.report.enforced import enforced_json, enforced_text
from vmplace.workflow.enforcing import Units, before_shutdown, enforce


@click.command("enforce")
@click.option(
    "--check", is_flag=True, help="Change nothing, and exit with 1 if there is something to change."
)
@click.option(
    "--install",
    is_flag=True,
    help="Also install the systemd units that do this at boot and whenever a guest changes.",
)
@click.option(
    "--remove", is_flag=True, help="Remove the units, lift the fences, and put interrupts back."
)
@click.option("--unit", type=click.Choice(["change", "stop"]), hidden=True)
@connect_option
@format_option("table", "json")
def command(
    check: bool, install: bool, remove: bool, unit: str | None, uri: str | None, output_format: str
) -> None:
    """Keep this host as its domains were planned.

    It fences the cores of running dedicated guests, so that nothing else runs there, and moves
    interrupts off them. It grows the huge page pools that the defined domains need. Run it as root.

    \b
    Examples:
      vmplace enforce --check
      vmplace enforce --install
    """
    if install and remove:
        raise UsageError("--install and --remove cannot go together", "drop one of them")
    wanted: Units | None = "install" if install else "remove" if remove else None
    if unit == "stop":
        result = before_shutdown()
    else:
        result = enforce(uri, check=check, wanted=wanted, by_unit=unit is not None)
    if output_format == "json":
        click.echo(enforced_json(result), nl=False)
    elif result.changes or not unit:  # the units' log gets no line for a run that changes nothing
        print_result(enforced_text(result, check=check, brief=unit is not None))
        notice(*result.notices)
    for failure in result.failures:
        say(f"{click.style('error:', fg='red', bold=True)} {failure}")
    if result.failures:
        sys.exit(SystemFailureError.exit_status)
    sys.exit(1 if check and result.changes else 0)
