"""`vmplace apply`."""

from dataclasses import replace

import click

from vmplace.cli.options import plan_options, yes_option
from vmplace.cli.output import confirm, notice, say
from vmplace.cli.recovery import changing
from vmplace.hypervisor.connection import Connection, connect
from vmplace.hypervisor.definitions import Define, Start
from vmplace.hypervisor.journal import journals_of
from vmplace.hypervisor.pinning import Repin
from vmplace.hypervisor.pools import Grow
from vmplace.hypervisor.steps import Step
from vmplace.hypervisor.transaction import rollback_command
from vmplace.preflight.checks import ApplyOptions
from vmplace.preflight.host import check_topology
from vmplace.report.changes import idle_summary, proposal_report, proposal_summary
from vmplace.report.plansummary import concessions, summary
from vmplace.workflow.applying import Proposal, carry_out, propose
from vmplace.workflow.inputs import PlanInputs
from vmplace.workflow.planning import plan_from

_DONE = {Grow: "grew the pool of", Define: "defined", Repin: "repinned", Start: "started"}


@click.command("apply")
@plan_options
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@click.option("--live", is_flag=True, help="Also repin the guests that are running.")
@click.option("--start", is_flag=True, help="Start the new guests.")
@click.option(
    "--allocate-hugepages",
    is_flag=True,
    help="Grow pools of huge pages that are too small, never into the host's share.",
)
@yes_option
def command(inputs: PlanInputs, dry_run: bool, yes: bool, **flags: bool) -> None:
    """Define new domains and update existing ones, all or nothing.

    SPEC is a spec or a saved plan.json. apply shows a diff and asks first. It never restarts a
    guest, and `vmplace rollback` undoes it.

    \b
    Examples:
      vmplace apply spec.yaml --dry-run    only show what would change
      vmplace apply --vms 4 --allocate-hugepages --start
      vmplace apply --domain db --live     place a running guest anew
      vmplace apply plan.json --connect qemu+ssh://root@host/system --yes
    """
    options = ApplyOptions(legacy_cmdline=inputs.legacy_cmdline, **flags)
    if dry_run:
        with connect(inputs.uri) as connection:
            for entry in journals_of(connection.uri).unfinished():
                notice(f"{entry} has not finished; a real run would wait for it, or recover first")
            proposal = _show(connection, inputs, options)
        would = f"dry run: would apply {proposal_summary(proposal)}"
        say(would if proposal.changes.steps else idle_summary(proposal))
        return
    with changing(inputs.uri, yes) as (connection, journals):
        proposal = _show(connection, inputs, options)
        if not proposal.changes.steps:
            say(idle_summary(proposal))
            return
        confirm(f"Apply {proposal.changes.summary()} to {connection.uri}?", yes)
        outcome = carry_out(connection, journals, proposal, _progress)
    for text in outcome.notices:
        notice(text)
    undo = f"`{rollback_command(connection, outcome.entry)}` undoes it"
    say(f"applied {proposal_summary(proposal)}; {undo}")


def _show(connection: Connection, inputs: PlanInputs, options: ApplyOptions) -> Proposal:
    check_topology(connection)  # first, as a plan would be made from the wrong CPUs
    plan = plan_from(replace(inputs, uri=connection.uri))
    proposal = propose(connection, plan, options)
    click.echo(proposal_report(proposal), nl=False)
    say(f"planned {summary(plan)}")
    notices = (*plan.notices, *concessions(plan), *proposal.notices, *proposal.unmade)
    for text in dict.fromkeys(notices):  # apply repeats some of the planner's checks
        notice(text)
    return proposal


def _progress(step: Step) -> None:
    say(f"{_DONE[type(step)]} {step.name}")
