"""`vmplace host-config`."""

from pathlib import Path

import click

from vmplace.cli.options import PATH, format_option, plan_options
from vmplace.cli.output import notice, say
from vmplace.cli.sections import PlanCommand
from vmplace.errors import UsageError
from vmplace.phrases import count_of
from vmplace.report.hostconfigdata import host_config_json
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.preparing import configure_host


@click.command("host-config", cls=PlanCommand, common="--out-dir --hook --host")
@plan_options
@click.option(
    "--out-dir",
    type=PATH,
    metavar="DIR",
    help="Where to write the files. Nothing else on the host is touched.",
)
@click.option(
    "--hook",
    is_flag=True,
    help="For a workstation: a libvirt hook takes a VM's huge pages only while it runs.",
)
@click.option(
    "--replace-tuning",
    is_flag=True,
    help="Drop the host's own huge pages and CPU isolation, even if other programs use them.",
)
@format_option("text", "json")
def command(
    inputs: PlanInputs, out_dir: Path | None, hook: bool, replace_tuning: bool, output_format: str
) -> None:
    """Write the files that prepare a host for a plan.

    They hold boot arguments, huge page pools, kernel settings and the confinement of the host to
    its own CPUs. The commands that install the parts for this host are printed. README.txt in
    the folder also has the commands that remove them, and the parts for other kinds of host.

    The host's own pools and isolated CPUs are kept, and the plan's are added to them.

    \b
    Examples:
      vmplace host-config spec.yaml --out-dir host
      vmplace host-config plan.json --out-dir host
      vmplace host-config --domain win11 --profile desktop --hook --out-dir host
      vmplace host-config --vms 4 --host epyc-7601 --hypervisor xen --out-dir host
      vmplace host-config spec.yaml --format json
    """
    if out_dir is None and output_format == "text":
        raise UsageError("there is no folder to write to", "pass --out-dir DIR, or --format json")
    config, notices = configure_host(inputs, out_dir, hook=hook, replacing=replace_tuning)
    as_json = output_format == "json"
    click.echo(host_config_json(config, notices) if as_json else config.recommendation, nl=False)
    notice(*notices)
    if out_dir:
        say(f"wrote {count_of(len(config.files), 'file')} to {out_dir}; none is installed")
