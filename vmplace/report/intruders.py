"""Who else ran on a guest's cores, as rows that `stat` and `validate` both show."""

from collections.abc import Iterator, Mapping

from vmplace.idset import format_ids
from vmplace.phrases import SEE_FULL, abridged
from vmplace.report.table import table
from vmplace.runtime.intruders import Intrusion, cpu_share

HEADER = ("INTRUDER", "KIND", "PID", "CPUS", "TOOK")

_MOST_ROWS = 5  # of tasks, and again of interrupts


def intruder_rows(intrusion: Intrusion) -> Iterator[tuple[str, ...]]:
    """The busiest tasks, and then the busiest interrupts."""
    tasks, more_tasks = abridged(intrusion.tasks, _MOST_ROWS)
    for task in tasks:
        took = f"{cpu_share(task.load)} of a CPU"
        yield task.name, task.kind, str(task.pid), format_ids(task.cpus), took
    interrupts, more_interrupts = abridged(intrusion.interrupts, _MOST_ROWS)
    for irq in interrupts:
        rate = f"{irq.per_second:,.1f} a second"
        yield irq.name, f"interrupt {irq.number}", "", format_ids(irq.cpus), rate
    if more := more_tasks + more_interrupts:
        yield f"and {more} more {SEE_FULL}", "", "", "", ""


def intruder_table(heading: str, intrusions: Mapping[str, Intrusion]) -> str:
    """The rows of several intrusions, each under its name. Blank if there are none."""
    rows = [(name, *row) for name, found in intrusions.items() for row in intruder_rows(found)]
    return table((heading, *HEADER), rows, right=(3,)) if rows else ""
