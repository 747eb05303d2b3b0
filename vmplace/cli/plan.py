"""`vmplace plan`."""

from pathlib import Path

import click

from vmplace.cli.fleet_option import fleet_option
from vmplace.cli.options import PATH, format_option, plan_options
from vmplace.cli.output import notice
from vmplace.cli.sections import PlanCommand
from vmplace.domain.secrets import has_secrets, hide_secrets
from vmplace.domain.write import to_text
from vmplace.errors import DoesNotFitError, NotFoundError, UsageError, suggest
from vmplace.model.plan import Plan
from vmplace.notice import Notice
from vmplace.phrases import count_of, name_list
from vmplace.report.plansummary import (
    concessions,
    first_concessions,
    mount_notice,
    pool_notice,
    summary,
)
from vmplace.workflow.plan.definitions import domain_trees, is_on_connection
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import plan_from


@click.command("plan", cls=PlanCommand)
@plan_options
@fleet_option
@format_option("xml", "json", "table", "cmdline", "html")
@click.option(
    "--vm", "only", metavar="NAME", multiple=True, help="Print the XML of this VM only. Repeatable."
)
@click.option(
    "--out-dir",
    type=PATH,
    metavar="DIR",
    help="Write NAME.xml for each VM, plan.json and cmdline.txt here, instead of printing XML.",
)
def command(
    inputs: PlanInputs,
    fleet: Path | None,
    output_format: str,
    only: tuple[str, ...],
    out_dir: Path | None,
) -> None:
    """Work out where VMs go, and print their XML.

    Nothing on the host changes. SPEC is a YAML or JSON spec, or a saved plan.json. Profiles apply
    in order, then SPEC, then options: so --vcpus and --memory resize every new VM of a spec.

    \b
    Examples:
      vmplace plan --vms 4                           four equal VMs on this host
      vmplace plan --vms 2 --vcpus 48 --memory 100GiB --host epyc-7601
      vmplace plan --profile per-node --profile realtime --format cmdline
      vmplace plan spec.yaml --format table          where each VM goes, and why
      vmplace plan spec.yaml --out-dir out           XML, plan.json and cmdline.txt
      vmplace plan spec.yaml --fleet fleet.yaml --out-dir out   the same in out/HOST/
      vmplace plan --domain win11 --profile desktop  place an existing domain anew
    """
    if only and (out_dir or output_format != "xml"):
        raise UsageError(
            "--vm picks the VMs whose XML is printed", "drop --vm, or drop --format and --out-dir"
        )
    try:
        if fleet:
            from vmplace.cli.fleet_plan import run

            run(inputs, fleet, output_format, only, out_dir)
            return
        plan = _plan(inputs, output_format)
    except DoesNotFitError as error:
        if output_format == "json":
            from vmplace.formats.codec import dump_document
            from vmplace.formats.codes import code_of

            refusal = {"error": error.message, "hint": error.hint, **code_of(error)}
            click.echo(dump_document("refusal", 1, refusal), nl=False)
        raise
    notices = _notices(plan, output_format)
    if output_format != "xml":
        result = _formatted(plan, output_format, inputs.legacy_cmdline)
    elif out_dir is None:
        result, hidden = printed_xml(plan, only, inputs.uri)
        notices += hidden
    else:
        result = ""
    if out_dir or output_format == "cmdline":
        from vmplace.tuning.cmdline import cmdline_notices

        notices += cmdline_notices(plan, legacy=inputs.legacy_cmdline)
    if out_dir:
        from vmplace.workflow.plan.outdir import write_plan

        notices += write_plan(plan, out_dir, inputs)
    click.echo(result, nl=False)
    if output_format != "table":
        click.echo(f"planned {summary(plan)}", err=True)
    if out_dir:
        files = count_of(len(plan.vms), "XML file")
        click.echo(f"wrote {files}, plan.json and cmdline.txt to {out_dir}", err=True)
    notice(*notices)


def _plan(inputs: PlanInputs, output_format: str) -> Plan:
    """Boot arguments alone are for the same plan as `host-config` makes."""
    if output_format != "cmdline":
        return plan_from(inputs)
    from vmplace.workflow.plan.preparing import plan_for_boot

    return plan_for_boot(inputs)


def _notices(plan: Plan, output_format: str) -> list[str]:
    given_up = [] if output_format == "table" else first_concessions(concessions(plan))
    pools = None if output_format == "cmdline" else pool_notice(plan)
    mounts = mount_notice(plan) if output_format == "xml" else None
    return [*plan.notices, *given_up, *filter(None, [pools, mounts])]


def _formatted(plan: Plan, output_format: str, legacy: bool | None) -> str:
    """Each format's code is imported only for it, to keep start-up short."""
    if output_format == "json":
        from vmplace.inventory.planfile import dump_plan

        return dump_plan(plan)
    if output_format == "table":
        from vmplace.report.plantable import plan_table

        return plan_table(plan) + "\n"
    if output_format == "html":
        from vmplace.report.planpage import plan_page

        return plan_page(plan, legacy=legacy)
    from vmplace.tuning.cmdline import cmdline_text

    return cmdline_text(plan, legacy=legacy)


def printed_xml(plan: Plan, only: tuple[str, ...], uri: str | None) -> tuple[str, list[Notice]]:
    """The XML of every VM or of some, without secrets, and a notice if it may lack any."""
    trees = domain_trees(plan, uri, secrets=False)
    for name in only:
        if name not in trees:
            message = f'the plan has no VM named "{name}"'
            raise NotFoundError(message, suggest(name, trees)).about(name)
    shown = [vm for vm in plan.vms if vm.name in (only or trees)]
    secret = [vm.name for vm in shown if has_secrets(trees[vm.name]) or is_on_connection(vm)]
    trees.update({name: hide_secrets(trees[name]) for name in secret})
    text = (
        f"any passwords of {name_list(secret)} are hidden, so do not define this XML; "
        "`vmplace apply` and the files from --out-dir keep them"
    )
    warning = Notice("secrets-hidden", text, *secret)
    return "".join(to_text(trees[vm.name]) for vm in shown), [warning] if secret else []
