"""`vmplace validate`: test a placement from inside the guest."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from vmplace.bench.stream import Stores
from vmplace.cli.measuring import (
    EXISTING_FILE,
    array_option,
    harness_option,
    repeats_option,
    stores_option,
)
from vmplace.cli.options import format_option, names_or_files, parsed, plan_options, yes_option
from vmplace.cli.output import notice, print_result, terminal
from vmplace.cli.sections import PlanCommand
from vmplace.report.validation import validation_html, validation_json, validation_table
from vmplace.spec.scalars import parse_percent
from vmplace.validate.bandwidth import Method
from vmplace.validate.noise import NoiseMethod
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.validating import ValidateOptions, validate

_FORMATS = {"table": validation_table, "json": validation_json, "html": validation_html}


@click.command(cls=PlanCommand, common="--guest --twin --compare --format --yes")
@plan_options
@click.option(
    "--guest",
    "guests",
    metavar="NAME|FILE",
    multiple=True,
    shell_complete=names_or_files(tuple),
    help="Validate an existing domain as it is, instead of a plan. Repeatable.",
)
@click.option("--vm", "only", metavar="NAME", multiple=True, help="Only this VM. Repeatable.")
@click.option("--twin", is_flag=True, help="Boot a twin even of a VM that is running.")
@click.option("--together", is_flag=True, help="Also run all the VMs at once, to test isolation.")
@click.option(
    "--compare", is_flag=True, help="Also run one VM with no topology, and with topology only."
)
@click.option(
    "--threshold",
    metavar="N%",
    default=f"{Method.threshold:.0%}",
    show_default=True,
    callback=parsed(parse_percent, 1, 100),
    help="The share of the host's Triad that a guest must reach.",
)
@click.option(
    "--noise-time",
    type=click.IntRange(0, 43200),
    metavar="SECONDS",
    default=NoiseMethod.seconds,
    show_default=True,
    help="How long the noise check spins, once idle and once beside a load. 0 leaves it out.",
)
@click.option(
    "--max-gap",
    type=click.IntRange(1, 10**7),
    metavar="MICROSECONDS",
    help="The longest gap in a vCPU's clock that passes. Default: 40 if real-time, else 1000.",
)
@repeats_option(Method.repeats)
@stores_option
@array_option
@click.option(
    "--kernel", type=EXISTING_FILE, help="The Linux kernel for twins. Default: this host's."
)
@harness_option
@click.option(
    "--ssh",
    metavar="[NAME=]USER@ADDRESS",
    multiple=True,
    help="Reach a running VM by ssh instead of its guest agent. Repeatable.",
)
@click.option(
    "--ssh-config", type=EXISTING_FILE, help="A configuration file for ssh, as with ssh -F."
)
@click.option(
    "--timeout",
    type=click.IntRange(1, 86400),
    metavar="SECONDS",
    default=ValidateOptions.timeout,
    show_default=True,
    help="How long a guest may take to boot, and for each run.",
)
@yes_option
@format_option(*_FORMATS)
def command(
    inputs: PlanInputs,
    threshold: float,
    noise_time: int,
    max_gap: int | None,
    repeats: int,
    stores: Stores,
    array_kib: int | None,
    yes: bool,
    output_format: str,
    **options: Any,
) -> None:
    """Test a placement from inside the guest.

    For each VM it checks that the host placed threads and pages as planned, that the guest sees
    the planned topology, that it reaches the host's bandwidth on the same CPUs, and that nothing
    else runs on its dedicated cores. A running VM is tested itself; any other as a temporary twin
    with no disks. The exit status is 1 if a check fails.

    \b
    Examples:
      vmplace validate spec.yaml
      vmplace validate --vms 4 --together --format html > report.html
      vmplace validate plan.json --vm db --compare
      vmplace validate --guest db --ssh root@192.0.2.7
    """
    method = Method(threshold, repeats, stores, array_kib)
    noise = NoiseMethod(noise_time, max_gap)
    with _cleaning_up_on_signals():
        operator = terminal(print_result, yes=yes)
        result = validate(inputs, ValidateOptions(method=method, noise=noise, **options), operator)
    print_result(_FORMATS[output_format](result), output_format)
    for vm in result.vms:
        for warning in vm.stream.warnings:
            notice(f"{vm.name}: {warning}")
    if result.failed:
        sys.exit(1)


@contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """Make `kill` and a closed terminal unwind as Ctrl-C does."""
    ending = (signal.SIGTERM, signal.SIGHUP)
    numbers = [number for number in ending if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
