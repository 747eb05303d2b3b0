"""`vmplace apply`."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from vmplace.cli.options import fleet_option, format_option, plan_options, yes_option
from vmplace.cli.output import notice, say
from vmplace.cli.recovery import recovering_terminal
from vmplace.cli.sections import PlanCommand
from vmplace.errors import UsageError, VmplaceError
from vmplace.limits import RESIZE_SECONDS
from vmplace.report.applyresult import fleet_result_json, result_json, result_of
from vmplace.report.changes import proposal_report, run_notices, run_summary, step_line
from vmplace.report.driftmetrics import drift_metrics
from vmplace.report.fleet import fleet_summary
from vmplace.report.notices import merged
from vmplace.report.plansummary import summary
from vmplace.workflow.apply.applying import Apply, HostRun
from vmplace.workflow.apply.checks import ApplyOptions
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import FleetPlan


@click.command(
    "apply",
    cls=PlanCommand,
    common="--dry-run --check --start --live --allocate-hugepages --connect --yes",
)
@plan_options
@fleet_option
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@click.option("--check", is_flag=True, help="Like --dry-run, with status 1 if there is drift.")
@click.option("--live", is_flag=True, help="Also repin and resize the guests that are running.")
@click.option(
    "--timeout",
    type=click.IntRange(0, 86400),
    default=RESIZE_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="How long --live waits for each guest to take or give back vCPUs and memory.",
)
@click.option(
    "--start", is_flag=True, help="Start the spec's VMs that are off, if vmplace created them."
)
@click.option(
    "--prune", is_flag=True, help="Undefine the VMs that the spec made and no longer lists."
)
@click.option(
    "--allocate-hugepages",
    is_flag=True,
    help="Grow pools of huge pages that are too small, never into the host's share.",
)
@click.option("--show-xml", is_flag=True, help="Also print the XML of each new domain.")
@format_option("table", "json", "prometheus")
@yes_option
def command(
    inputs: PlanInputs,
    fleet: Path | None,
    output_format: str,
    yes: bool,
    timeout: int,
    show_xml: bool,
    **flags: bool,
) -> None:
    """Define new domains and update existing ones, all or nothing.

    SPEC is a spec or a saved plan.json. apply shows the changes and asks first. It never restarts a
    guest, and `vmplace rollback` undoes it.

    \b
    Examples:
      vmplace apply spec.yaml --dry-run    only show what would change
      vmplace apply spec.yaml --check --format json
      vmplace apply --vms 4 --allocate-hugepages --start
      vmplace apply --domain db --live     place a running guest anew
      vmplace apply plan.json --connect qemu+ssh://root@host/system --yes
    """
    options = ApplyOptions(legacy_cmdline=inputs.legacy_cmdline, timeout=timeout, **flags)
    if output_format == "prometheus" and fleet:
        raise UsageError("--format prometheus is for one host", "use --format json")
    if output_format == "prometheus" and not options.check:
        raise UsageError("--format prometheus reports drift, and applies nothing", "add --check")
    show = partial(_show, options, as_data=output_format != "table", yes=yes, new_xml=show_xml)
    run = Apply(options, recovering_terminal(show, yes=yes))

    def print_data(error: VmplaceError | None = None) -> None:
        if output_format == "json":
            click.echo((fleet_result_json if fleet else result_json)(run, error), nl=False)
        elif output_format == "prometheus":
            result = result_of(run.hosts[""])
            click.echo(drift_metrics(str(inputs.spec or ""), result, error), nl=False)

    try:
        run.run(inputs, fleet)
    except VmplaceError as error:
        print_data(error)
        raise
    print_data()
    if options.check and run.drift:
        sys.exit(1)


def _show(options: ApplyOptions, value: Any, *, as_data: bool, yes: bool, new_xml: bool) -> None:
    """Print a value that the workflow shows.

    With data on standard output, the diff is left out, or goes to standard error for a user who
    is about to be asked.
    """
    if isinstance(value, FleetPlan):
        say(f"planned {fleet_summary(value)}")
        notice(*value.notices)
    elif not isinstance(value, HostRun) or value.proposal is None:
        say(step_line(value))
    else:
        proposal, prefix = value.proposal, value.name and f"{value.name}: "
        if not value.committed:
            if not (as_data and (yes or options.previews)):
                report = proposal_report(proposal, value.name, new_xml=new_xml)
                click.echo(report, nl=False, err=as_data)
            if not value.name:
                say(f"planned {summary(proposal.plan)}")
        notice(*(prefix + text for text in merged(run_notices(value, proposal))))
        if last := run_summary(value, proposal, check=options.check):
            say(prefix + last)
