"""`vmplace capacity`."""

import sys
from pathlib import Path

import click

from vmplace.cli.options import fleet_option, format_option, plan_options
from vmplace.cli.output import notice, print_result, terminal
from vmplace.cli.sections import PlanCommand
from vmplace.errors import SystemFailureError
from vmplace.report.capacity import capacity_json, capacity_metrics, capacity_table
from vmplace.workflow.plan.counting import measure_capacity
from vmplace.workflow.plan.inputs import PlanInputs

_FORMATS = {"table": capacity_table, "json": capacity_json, "prometheus": capacity_metrics}


@click.command(
    "capacity",
    cls=PlanCommand,
    common="--vcpus --memory --cpus --host --connect --fleet",
    refused="--vms --domain --keep-topology",
)
@plan_options
@fleet_option
@format_option(*_FORMATS)
def command(inputs: PlanInputs, fleet: Path | None, output_format: str) -> None:
    """Say how many more VMs of one size fit, and why no more.

    Here --vcpus and --memory have no default: give both, or a SPEC or profile that has them. The
    count is the most that `plan` places with the same --cpus, which is dedicated by default.
    With --fleet, it also says whether the loss of any one host could be absorbed. Nothing changes.

    \b
    Examples:
      vmplace capacity --vcpus 8 --memory 32GiB
      vmplace capacity --vcpus 4 --memory 8GiB --fleet fleet.yaml --format json
    """
    found = measure_capacity(inputs, fleet, terminal(yes=True))
    print_result(_FORMATS[output_format](found), output_format)
    notice(*found.notices)
    if found.unreachable:
        sys.exit(SystemFailureError.exit_status)
