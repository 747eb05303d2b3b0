"""`vmplace bench`: measure this host's memory."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from vmplace.bench import latency, modes
from vmplace.bench.build import compile_harness
from vmplace.bench.stream import PASSES, Stores
from vmplace.cli.measuring import (
    array_option,
    harness_option,
    repeats_option,
    stores_option,
)
from vmplace.cli.options import connect_option, format_option, parsed, yes_option
from vmplace.cli.output import notice, print_result, terminal
from vmplace.cli.saving import file_option, require_regular
from vmplace.files import write_files
from vmplace.host.load import local_host
from vmplace.host.snapshot import dump_snapshot
from vmplace.idset import IdSet
from vmplace.report.bench import latency_json, latency_table, stream_json, stream_table
from vmplace.spec import scalars
from vmplace.workflow.benching import Bench

T = TypeVar("T")


def _measuring(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that both measurements have, and pass on this machine as `bench`."""

    @click.option(
        "--on-cpus",
        "cpus",
        metavar="LIST",
        callback=parsed(scalars.parse_cpus),
        help="Use only these CPUs, such as 0-7.",
    )
    @harness_option
    @connect_option
    @yes_option
    @format_option("table", "json")
    @functools.wraps(command)
    def with_bench(
        cpus: IdSet | None, harness: Path | None, uri: str | None, yes: bool, **others: Any
    ) -> None:
        command(Bench(harness, cpus, uri, terminal(print_result, yes=yes)), **others)

    return with_bench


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
@_measuring
def stream_command(
    bench: Bench,
    wanted: tuple[modes.Mode, ...],
    passes: int,
    stores: Stores,
    array_kib: int | None,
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
    runs = bench.stream(wanted or get_args(modes.Mode), stores, passes, array_kib, _bar)
    text = stream_json(bench.machine, runs) if output_format == "json" else stream_table(runs)
    _show(text, output_format, (run.warnings for run in runs))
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
@_measuring
def latency_command(bench: Bench, repeats: int, output: Path | None, output_format: str) -> None:
    """Measure load latency from each cache, and between nodes.

    \b
    Examples:
      vmplace bench latency
      vmplace bench latency -o host.json && vmplace plan --vms 2 --host host.json
    """
    runs = bench.latency(repeats, _bar)
    text = latency_json(bench.machine, runs) if output_format == "json" else latency_table(runs)
    _show(text, output_format, (run.warnings for run in runs))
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


def _bar(jobs: Sequence[T]) -> Iterator[T]:
    with click.progressbar(jobs, label="measuring", file=sys.stderr, show_pos=True) as bar:
        yield from bar


def _show(text: str, output_format: str, warnings: Iterable[Iterable[str]]) -> None:
    print_result(text, output_format)
    notice(*dict.fromkeys(warning for some in warnings for warning in some))
