"""`vmplace plan --fleet`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from vmplace.cli.output import notice, say, working
from vmplace.cli.plan import printed_xml
from vmplace.errors import NotFoundError, suggest
from vmplace.model.plan import Plan
from vmplace.notice import Notice
from vmplace.report import fleet as report
from vmplace.report.plansummary import mount_notice
from vmplace.tuning.cmdline import cmdline_notices, cmdline_text
from vmplace.workflow.plan.definitions import is_on_connection
from vmplace.workflow.plan.fleet import FleetPlan, plan_fleet
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.outdir import write_plans


def run(
    inputs: PlanInputs, fleet: Path, output_format: str, only: tuple[str, ...], out_dir: Path | None
) -> None:
    """Plan a fleet, and print or write the result."""
    with working("planning the fleet"):
        planned = plan_fleet(inputs, fleet)
    plans, legacy = planned.plans, inputs.legacy_cmdline
    notices = [*planned.notices, *report.by_host(plans, lambda plan: plan.notices)]
    notices += report.given_up(plans) if output_format != "table" else ()
    notices += report.pools_notice(plans) if output_format != "cmdline" else ()
    result = ""
    if output_format == "json":
        result = report.fleet_json(planned)
    elif output_format == "table":
        result = report.fleet_table(planned)
    elif output_format == "html":
        from vmplace.report.planpage import fleet_page

        result = fleet_page(planned, legacy=legacy)
    elif output_format == "cmdline":
        result = "".join(f"# {n}\n{cmdline_text(plan, legacy=legacy)}" for n, plan in plans.items())
    else:
        notices += report.by_host(plans, lambda plan: filter(None, [mount_notice(plan)]))
        result = "" if out_dir else "".join(_xml(planned, only, notices))
    if out_dir or output_format == "cmdline":
        notices += report.by_host(plans, partial(cmdline_notices, legacy=legacy))
    if out_dir:
        folders = {out_dir / name: (plan, _uri(planned, plan)) for name, plan in plans.items()}
        unused = [out_dir / entry.name for entry in planned.file.hosts if entry.name not in plans]
        notices += write_plans(folders, legacy, unused)
    click.echo(result, nl=False)
    say(f"planned {report.fleet_summary(planned)}")
    if out_dir:
        say(f"wrote each host's XML files, plan.json and cmdline.txt to {out_dir / 'HOST'}")
    notice(*notices)


def _uri(planned: FleetPlan, plan: Plan) -> str | None:
    """The host's connection, if any VM's XML has to come from there."""
    return planned.file.entry(plan.host.name).uri if any(map(is_on_connection, plan.vms)) else None


def _xml(planned: FleetPlan, only: tuple[str, ...], notices: list[Notice]) -> Iterator[str]:
    names = {vm.name for plan in planned.plans.values() for vm in plan.vms}
    for name in (name for name in only if name not in names):
        raise NotFoundError(
            f'the plan has no VM named "{name}"', suggest(name, sorted(names)[:200])
        ).about(name)
    for host, plan in planned.plans.items():
        if shown := tuple(vm.name for vm in plan.vms if not only or vm.name in only):
            text, hidden = printed_xml(plan, shown, _uri(planned, plan))
            notices += hidden
            say(f"on {host}: {', '.join(shown)}")
            yield text
