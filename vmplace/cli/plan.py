"""`vmplace plan`."""

from pathlib import Path

import click

from vmplace.cli.options import PATH, fleet_option, format_option, plan_options
from vmplace.cli.output import notice, print_result, say, terminal
from vmplace.cli.sections import PlanCommand
from vmplace.errors import DoesNotFitError, UsageError
from vmplace.phrases import count_of
from vmplace.report.fleet import fleet_summary
from vmplace.report.planoutput import boot_notices, formatted, plan_notices
from vmplace.workflow.plan.definitions import public_xml
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import plan_hosts


@click.command("plan", cls=PlanCommand, common="--vms --vcpus --memory --host --connect --format")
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
    legacy, boot = inputs.legacy_cmdline, output_format == "cmdline"
    try:
        planned = plan_hosts(inputs, fleet, terminal(yes=False), for_boot=boot)
    except DoesNotFitError as error:
        if output_format == "json":
            from vmplace.formats.codec import dump_document
            from vmplace.formats.codes import code_of

            refusal = {"error": error.message, "hint": error.hint, **code_of(error)}
            click.echo(dump_document("refusal", 1, refusal), nl=False)
        raise
    notices = plan_notices(planned, output_format)
    result = "" if output_format == "xml" else formatted(planned, output_format, legacy)
    if output_format == "xml" and not out_dir:
        result, hidden = public_xml(planned, only, say)
        notices += hidden
    if out_dir or boot:
        notices += boot_notices(planned, legacy)
    if out_dir:
        from vmplace.workflow.plan.outdir import write_plans

        notices += write_plans(planned, out_dir, legacy)
    print_result(result, output_format)
    if fleet or output_format != "table":
        say(f"planned {fleet_summary(planned)}")
    if out_dir:
        plan = planned.alone
        files = count_of(len(plan.vms), "XML file") if plan else "each host's XML files"
        say(f"wrote {files}, plan.json and cmdline.txt to {out_dir if plan else out_dir / 'HOST'}")
    notice(*notices)
