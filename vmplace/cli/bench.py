"""`vmplace bench`: measure this host's memory."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar, get_args

import click

from vmplace.bench import latency, modes
from vmplace.bench.build import compile_harness, find_harness
from vmplace.bench.machine import CONFINED_HINT, Machine
from vmplace.bench.runner import LocalRunner
from vmplace.bench.stream import PASSES, Stores
from vmplace.cli.measuring import (
    array_option,
    ask_about,
    harness_option,
    repeats_option,
    stores_option,
)
from vmplace.cli.options import connect_option, format_option, parsed, yes_option
from vmplace.cli.output import notice
from vmplace.cli.saving import file_option, require_regular
from vmplace.errors import InputError, NotOnHostError, SystemFailureError
from vmplace.files import write_files
from vmplace.host.load import local_host
from vmplace.host.snapshot import dump_snapshot
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.report.bench import latency_json, latency_table, stream_json, stream_table
from vmplace.spec import scalars
from vmplace.workflow.benching import core_owners, machine_within, running_guests

T = TypeVar("T")


_cpus_option = click.option(
    "--on-cpus",
    "cpus",
    metavar="LIST",
    callback=parsed(scalars.parse_cpus),
    help="Use only these CPUs, such as 0-7.",
)


@click.group()
def command() -> None:
    """Measure this host's memory bandwidth and latency.

    \b
    Examples:
      vmplace bench stream
      vmplace bench latency -o host.json
      vmplace bench build -o harness
    """


@command.command("stream")
@click.option(
    "--mode",
    "wanted",
    type=click.Choice(get_args(modes.Mode), case_sensitive=False),
    multiple=True,
    help="One thread, one per L3 group, one on every core, or each node to each node. "
    "Repeatable. Default: all four.",
)
@click.option(
    "--passes",
    type=click.IntRange(2, 1000),
    metavar="N",
    default=PASSES,
    show_default=True,
    help="Passes over the four kernels; the first is dropped and the best counts.",
)
@stores_option
@array_option
@_cpus_option
@harness_option
@connect_option
@yes_option
@format_option("table", "json")
def stream_command(
    wanted: tuple[modes.Mode, ...],
    passes: int,
    stores: Stores,
    array_kib: int | None,
    cpus: IdSet | None,
    harness: Path | None,
    uri: str | None,
    yes: bool,
    output_format: str,
) -> None:
    """Measure memory bandwidth with a variant of STREAM.

    The exit status is 1 if the arrays fail the result check.

    \b
    Examples:
      vmplace bench stream
      vmplace bench stream --mode cores --stores plain --format json
      vmplace bench stream --mode nodes --on-cpus 0-15
    """
    runner, machine = _prepare(harness, cpus)
    jobs = list(modes.stream_jobs(machine, wanted or get_args(modes.Mode)))
    _ask_first(machine, EMPTY.union(*(seat.cpus for job in jobs for seat in job.seats)), uri, yes)
    runs = [modes.run_job(runner, machine, job, stores, passes, array_kib) for job in _bar(jobs)]
    text = stream_json(machine, runs) if output_format == "json" else stream_table(runs)
    _show(text, (run.warnings for run in runs))
    if not all(run.checked for run in runs):
        notice("the result check failed, so these rates are void: suspect the compiler or the RAM")
        sys.exit(1)


@command.command("latency")
@repeats_option(latency.REPEATS)
@file_option(
    "-o",
    "--output",
    help="Save a snapshot of this host with the latencies, for `plan --host FILE`.",
)
@_cpus_option
@harness_option
@connect_option
@yes_option
@format_option("table", "json")
def latency_command(
    repeats: int,
    output: Path | None,
    cpus: IdSet | None,
    harness: Path | None,
    uri: str | None,
    yes: bool,
    output_format: str,
) -> None:
    """Measure load latency from each cache, and between nodes.

    \b
    Examples:
      vmplace bench latency
      vmplace bench latency -o host.json && vmplace plan --vms 2 --host host.json
    """
    runner, machine = _prepare(harness, cpus)
    probes = list(latency.latency_probes(machine))
    _ask_first(machine, frozenset(probe.cpu for probe in probes), uri, yes)
    runs = [latency.run_probe(runner, machine, probe, repeats) for probe in _bar(probes)]
    text = latency_json(machine, runs) if output_format == "json" else latency_table(runs)
    _show(text, (run.warnings for run in runs))
    if output:
        host = latency.with_latencies(local_host(), runs)
        write_files({output: dump_snapshot(host)})
        if all(host.node[node].latency_ns for node in host.node_cores):
            notice(f"saved {output}; plan with --host {output} to use these latencies")
        else:
            notice(f"saved {output}, but the planner needs latencies from a CPU of every node")


@command.command("build")
@file_option("-o", "--output", required=True, help="Where to put it.")
def build_command(output: Path) -> None:
    """Compile the harness, for a host that has no compiler.

    It uses $CC. Pass the result as --harness.

    \b
    Examples:
      vmplace bench build -o harness
      CC=aarch64-linux-gnu-gcc vmplace bench build -o harness-arm
    """
    require_regular(output, "the harness is renamed into place, so name a file")
    compile_harness(output.absolute())


def _prepare(harness: Path | None, cpus: IdSet | None) -> tuple[LocalRunner, Machine]:
    runner = LocalRunner(find_harness(harness))
    machine = machine_within(runner, cpus)
    if cpus is None and (barred := [cpu.id for cpu in machine.cpus if not cpu.usable]):
        notice(f"this cgroup may not use CPUs {format_ids(barred)}; to use them, {CONFINED_HINT}")
    if machine.emulated:
        notice("this machine's CPUs are emulated, so its figures say nothing of any hardware")
    return runner, machine


def _ask_first(machine: Machine, cpus: IdSet, uri: str | None, yes: bool) -> None:
    if not cpus:
        raise NotOnHostError(
            "none of the usable CPUs is in a NUMA node", "name others with --on-cpus"
        )
    try:
        warnings = core_owners(machine, cpus, running_guests(uri))
    except (SystemFailureError, InputError) as error:
        if uri:
            raise
        notice(f"running VMs were not looked for: {error.message}")
    else:
        ask_about(warnings, yes)


def _bar(jobs: Sequence[T]) -> Iterator[T]:
    with click.progressbar(jobs, label="measuring", file=sys.stderr, show_pos=True) as bar:
        yield from bar


def _show(text: str, warnings: Iterable[Iterable[str]]) -> None:
    click.echo(text, nl=False)
    for warning in dict.fromkeys(warning for some in warnings for warning in some):
        notice(warning)
