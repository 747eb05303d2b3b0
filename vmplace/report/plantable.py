"""A plan as text for the terminal."""

import re
import sys
import textwrap
from collections.abc import Iterator
from itertools import zip_longest

from vmplace.idset import format_ids
from vmplace.model.plan import Plan
from vmplace.phrases import in_full
from vmplace.report.hostlayout import Palette
from vmplace.report.hostmap import draw_host
from vmplace.report.plansummary import summary, verdict
from vmplace.report.planview import (
    Grid,
    explanations,
    memory_grid,
    occupancy,
    vm_grid,
)
from vmplace.report.table import table
from vmplace.report.wrapping import wrapped

_WIDTH = 100
_CELL_WIDTH = 28
_MAP_LINES = 30  # a longer map gives a mark to each core, and not its CPUs' numbers


def plan_table(plan: Plan, colours: Palette | None = None) -> str:
    """Where each VM is and why, the host's map, memory per node, and how good the result is."""
    map_lines = sys.maxsize if in_full() else _MAP_LINES
    parts = (
        summary(plan),
        _grid(vm_grid(plan)),
        "\n".join(_explained(plan)),
        draw_host(plan.host, occupancy(plan), colours, map_lines).rstrip("\n"),
        _grid(memory_grid(plan)),
        "\n".join(part for line in _closing(plan) for part in wrapped(line, _WIDTH)),
    )
    return "\n\n".join(filter(None, parts))


def _grid(grid: Grid) -> str:
    lines = (line for row in grid.rows for line in zip_longest(*map(_broken, row), fillvalue=""))
    return table(grid.header, lines, grid.amounts)


def _broken(cell: str, width: int = _CELL_WIDTH) -> list[str]:
    """A long list in lines that end at commas."""
    lines = [""]
    for part in re.split("(?<=,)", cell):
        if lines[-1] and len(lines[-1] + part) > width:
            lines.append(part.lstrip())
        else:
            lines[-1] += part
    return lines


def _explained(plan: Plan) -> Iterator[str]:
    for names, reasons, given_up in explanations(plan):
        yield from _broken(names, _WIDTH)
        for label, texts in (("why:", reasons), ("given up:", given_up)):
            for i, text in enumerate(texts):
                yield _wrapped(text, f"  {'' if i else label:<10}")


def _closing(plan: Plan) -> Iterator[str]:
    yield (
        f"CPUs that the host keeps: {format_ids(plan.host_cpus)}."
        if plan.host_cpus
        else ("The host keeps no CPU to itself.")
    )
    if plan.isolate:
        yield f"The kernel is to isolate CPUs {format_ids(plan.isolate)}."
    if text := verdict(plan):
        yield text


def _wrapped(text: str, label: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=label, subsequent_indent=" " * len(label))
