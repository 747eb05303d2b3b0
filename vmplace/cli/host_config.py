"""`vmplace host-config`."""

from collections.abc import Iterable
from pathlib import Path

import click

from vmplace.cli.options import PATH, format_option, plan_options
from vmplace.cli.output import notice
from vmplace.cli.sections import PlanCommand
from vmplace.errors import UsageError, WouldLoseDataError
from vmplace.files import read_bytes, write_files
from vmplace.phrases import count_of
from vmplace.report.hostconfigdata import host_config_json
from vmplace.tuning.hostconfig import host_config, is_own_file
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.preparing import plan_for_boot


@click.command("host-config", cls=PlanCommand)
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
    help="For a workstation: a libvirt hook takes a VM's CPUs and huge pages only while it runs.",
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
    its own CPUs. The commands to install and remove each part are printed, and saved as README.txt.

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
    if out_dir and out_dir.resolve() == Path("/"):
        raise WouldLoseDataError(
            "--out-dir / would install every part at once, though some exclude each other",
            "name a folder of its own, then run the commands of the parts that you want",
        )
    plan = plan_for_boot(inputs, replacing=replace_tuning)
    config = host_config(plan, legacy=inputs.legacy_cmdline, hook=hook, replacing=replace_tuning)
    notices = (*plan.notices, *config.boot.notices)
    files = {out_dir / path: text for path, text in config.files.items()} if out_dir else {}
    _spare_others(files)
    write_files(files)
    as_json = output_format == "json"
    click.echo(host_config_json(config, notices) if as_json else config.instructions, nl=False)
    notice(*notices)
    if out_dir:
        count = count_of(len(files), "file")
        click.echo(f"wrote {count} to {out_dir}; none is installed", err=True)


def _spare_others(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.is_file() and not is_own_file(read_bytes(path)):
            raise WouldLoseDataError(
                f"--out-dir would overwrite {path}, which is not from vmplace",
                "name a folder of its own, or move that file away",
            )
