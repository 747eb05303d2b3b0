"""`vmplace apply`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from vmplace.cli.fleet_option import fleet_option
from vmplace.cli.options import format_option, plan_options, yes_option
from vmplace.cli.output import confirm, notice, say
from vmplace.cli.recovery import recovering_terminal
from vmplace.cli.sections import PlanCommand
from vmplace.errors import UsageError, VmplaceError
from vmplace.hypervisor.definitions import Define
from vmplace.hypervisor.holds import Hold
from vmplace.hypervisor.hostrecord import RecordPolicy
from vmplace.hypervisor.journal import JournalFile
from vmplace.hypervisor.lifetime import Autostart, Prune
from vmplace.hypervisor.pinning import Repin
from vmplace.hypervisor.pools import Grow
from vmplace.hypervisor.running import Start
from vmplace.hypervisor.steps import Step
from vmplace.hypervisor.transaction import rollback_command
from vmplace.report.applyresult import (
    ApplyResult,
    failed_result,
    notices_of,
    preview_result,
    result_json,
    run_result,
)
from vmplace.report.changes import check_summary, idle_summary, proposal_report, proposal_summary
from vmplace.report.driftmetrics import drift_metrics
from vmplace.report.plansummary import summary
from vmplace.workflow.apply.applying import Proposal, carry_out, plan_and_propose, preview
from vmplace.workflow.apply.checks import ApplyOptions
from vmplace.workflow.apply.pruning import refuse_unasked
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import plan_source
from vmplace.workflow.recovery import changing

_DONE = {
    RecordPolicy: "recorded",
    Prune: "undefined",
    Autostart: "set the autostart of",
    Hold: "set the hold of",
    Grow: "grew the pool of",
    Define: "defined",
    Repin: "repinned",
    Start: "started",
}


@click.command("apply", cls=PlanCommand)
@plan_options
@fleet_option
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@click.option("--check", is_flag=True, help="Like --dry-run, with status 1 if there is drift.")
@click.option("--live", is_flag=True, help="Also repin the guests that are running.")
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
@format_option("table", "json", "prometheus")
@yes_option
def command(
    inputs: PlanInputs,
    fleet: Path | None,
    dry_run: bool,
    output_format: str,
    yes: bool,
    **flags: bool,
) -> None:
    """Define new domains and update existing ones, all or nothing.

    SPEC is a spec or a saved plan.json. apply shows a diff and asks first. It never restarts a
    guest, and `vmplace rollback` undoes it.

    \b
    Examples:
      vmplace apply spec.yaml --dry-run    only show what would change
      vmplace apply spec.yaml --check --format json
      vmplace apply --vms 4 --allocate-hugepages --start
      vmplace apply --domain db --live     place a running guest anew
      vmplace apply plan.json --connect qemu+ssh://root@host/system --yes
    """
    options = ApplyOptions(legacy_cmdline=inputs.legacy_cmdline, **flags)
    if fleet:
        from vmplace.cli.fleet_apply import FleetRun

        FleetRun(inputs, fleet, options, output_format, _progress).run(dry_run, yes)
        return
    run = _Run(inputs, options, as_data=output_format != "table")
    data: Callable[[ApplyResult, VmplaceError | None], str] = result_json
    if output_format == "prometheus":
        if not options.check:
            raise UsageError(
                "--format prometheus reports drift, and applies nothing", "add --check"
            )
        data = partial(drift_metrics, str(inputs.spec or ""))
    try:
        result = run.preview() if dry_run or options.check else run.apply(yes)
    except VmplaceError as error:
        if run.as_data:
            click.echo(data(failed_result(run.proposal, run.recovered), error), nl=False)
        raise
    if run.as_data:
        click.echo(data(result, None), nl=False)
    if options.check and result.drift:
        sys.exit(1)


class _Run:
    """One run of the command. It keeps how far it got, for the JSON of a run that fails."""

    def __init__(self, inputs: PlanInputs, options: ApplyOptions, as_data: bool) -> None:
        self.inputs, self.options, self.as_data = inputs, options, as_data
        self.proposal: Proposal | None = None
        self.recovered: list[JournalFile] = []

    def preview(self) -> ApplyResult:
        proposal = preview(self.inputs.uri, plan_source(self.inputs), self.options)
        for entry in proposal.unfinished:
            notice(f"{entry} has not finished; a real run would wait for it, or recover first")
        self._show(proposal, asking=False)
        if proposal.pruning.sweeping:
            notice("the spec lists none of the VMs that its id made, so --yes will be refused")
        if self.options.check:
            say(check_summary(proposal))
        elif proposal.changes.steps:
            say(f"dry run: would apply {proposal_summary(proposal)}")
        else:
            say(idle_summary(proposal))
        return preview_result(proposal)

    def apply(self, yes: bool) -> ApplyResult:
        source = plan_source(self.inputs)  # first, so that a mistyped spec changes nothing
        operator = recovering_terminal(yes=yes)
        with changing(self.inputs.uri, operator, self.recovered.append) as (connection, journals):
            proposal = self.proposal = plan_and_propose(connection, source, self.options)
            self._show(proposal, asking=not yes)
            if not proposal.changes.steps:
                say(idle_summary(proposal))
                return run_result(proposal, None, self.recovered)
            if yes:
                refuse_unasked(proposal.pruning)
            pruned = ", ".join(step.name for step in proposal.changes.prunes)
            removal = f", and UNDEFINE {pruned}" if pruned else ""
            confirm(f"Apply {proposal.changes.summary()} to {connection.uri}{removal}?", yes)
            outcome = carry_out(connection, journals, proposal, _progress)
        for text in outcome.notices:
            notice(text)
        undo = f"`{rollback_command(connection, outcome.entry)}` undoes it"
        say(f"applied {proposal_summary(proposal)}; {undo}")
        return run_result(proposal, outcome, self.recovered)

    def _show(self, proposal: Proposal, asking: bool) -> None:
        """With data on standard output, someone who is asked sees the diff on standard error."""
        if asking or not self.as_data:
            click.echo(proposal_report(proposal), nl=False, err=self.as_data)
        say(f"planned {summary(proposal.plan)}")
        for text in dict.fromkeys((*notices_of(proposal), *proposal.unmade)):
            notice(text)


def _progress(step: Step) -> None:
    say(f"{_DONE[type(step)]} {step.name}")
