"""Bandwidth and latency results, as tables with heat maps and as JSON."""

from collections.abc import Mapping, Sequence

import click

from vmplace.bench.latency import LatencyRun, latency_matrix
from vmplace.bench.machine import Machine
from vmplace.bench.modes import StreamRun
from vmplace.bench.stream import KERNEL_BYTES, LABEL
from vmplace.formats.codec import dump_document
from vmplace.report.table import table
from vmplace.units import format_size

_MODES = {"one": "one thread", "l3": "one per L3 group", "cores": "every core"}

# From the best to the worst: a shade for plain text, and a colour of the 256 for terminals.
_HEAT = ((" ", 114), ("░", 186), ("▒", 222), ("▓", 215), ("█", 203))


def heat_map(matrix: Mapping[int, Mapping[int, float]], *, high_is_good: bool) -> str:
    """A node-to-node matrix, shaded by how far each value falls behind the best.

    The scale runs to at least 1.5 times the best, so that noise on an even host stays pale.
    """
    values = [value for row in matrix.values() for value in row.values()]
    best = max(values) if high_is_good else min(values)

    def behind(value: float) -> float:
        return max(value, best) / max(min(value, best), 1e-9) - 1

    scale = max(0.5, *map(behind, values))
    width = max(len(f"{value:.1f}") for value in values) + 1

    def cell(value: float) -> str:
        shade, colour = _HEAT[min(int(len(_HEAT) * behind(value) / scale), len(_HEAT) - 1)]
        return click.style(f"{value:{width}.1f}{shade}", fg="black", bg=colour)

    columns = next(iter(matrix.values()))
    lines = ["CPUs \\ memory" + "".join(f"{node:{width}} " for node in columns).rstrip()]
    for node, row in matrix.items():
        lines.append(f"node {node:<8}" + "".join(map(cell, row.values())))
    return "\n".join(lines)


def stream_table(runs: Sequence[StreamRun]) -> str:
    """A row for each mode, then Triad from each node to each node."""
    rows = [
        (
            _MODES[run.mode],
            len(run.cpus),
            format_size(run.array_kib),
            *(f"{run.mb_per_s[kernel]:.0f}" for kernel in KERNEL_BYTES),
            "ok" if run.checked else "WRONG",
        )
        for run in runs
        if run.mode in _MODES
    ]
    matrix: dict[int, dict[int, float]] = {}
    for run in runs:
        if run.cpu_node is not None and run.memory_node is not None:
            matrix.setdefault(run.cpu_node, {})[run.memory_node] = run.mb_per_s["triad"] / 1000
    parts = [f"Memory bandwidth with {runs[0].kernels} stores\n({LABEL})"]
    if rows:
        header = ("MB/s", "threads", "arrays", *map(str.title, KERNEL_BYTES), "check")
        parts.append(table(header, rows, range(1, 7)))
    if matrix:
        parts.append(
            "Triad from every core of a node, GB/s\n" + heat_map(matrix, high_is_good=True)
        )
    return "\n\n".join(parts) + "\n"


def stream_json(machine: Machine, runs: Sequence[StreamRun]) -> str:
    """The document of `bench stream --format json`: the `runs`, and the `machine`.

    `mb_per_s` has `copy`, `scale`, `add` and `triad` of the run with the most threads. `checked`
    says whether every run's results were right, and `label` that this is a variant of STREAM.
    """
    widest = max(
        runs, key=lambda run: (len(run.cpus), run.mode == "cores", run.cpu_node == run.memory_node)
    )
    body = {
        "label": LABEL,
        "mb_per_s": widest.mb_per_s,
        "checked": all(run.checked for run in runs),
        "runs": runs,
        "machine": machine,
    }
    return dump_document("stream", 1, body)


def latency_table(runs: Sequence[LatencyRun]) -> str:
    """A row for each level that one CPU sees, then each node to each node."""
    first = runs[0]
    rows = [
        (
            run.level,
            format_size(run.kib),
            format_size(run.page_kib),
            f"{run.ns:.1f}",
            f"{run.min_ns:.1f}-{run.max_ns:.1f}",
        )
        for run in runs
        if (run.cpu, run.memory_node) == (first.cpu, first.memory_node)
    ]
    levels = table((f"CPU {first.cpu}", "buffer", "pages", "ns", "range"), rows, range(1, 5))
    nodes = heat_map(latency_matrix(runs), high_is_good=False)
    return f"{levels}\n\nLoad latency, ns\n{nodes}\n"


def latency_json(machine: Machine, runs: Sequence[LatencyRun]) -> str:
    """The document of `bench latency --format json`: the `runs`, and the `machine`.

    `latency_ns` is the matrix, by the node of the CPU and then by that of the memory.
    """
    body = {"latency_ns": latency_matrix(runs), "runs": runs, "machine": machine}
    return dump_document("latency", 1, body)
