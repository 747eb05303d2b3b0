"""What `stat` saw, as tables."""

from collections.abc import Iterable, Iterator, Mapping

from vmplace.phrases import listed, some_names
from vmplace.report.intruders import intruder_table
from vmplace.report.table import table
from vmplace.runtime.intruders import cpu_share
from vmplace.runtime.locality import Baseline, Comparison, Figures, GuestStat, Stat
from vmplace.units import MIB

_COMPARED = ("LOAD", "WAITING", "LOCAL", "INTRUDERS", "INTERRUPTS/s")
_NODE_RATES = {
    "numa_hit": "HIT/s",
    "numa_miss": "MISS/s",
    "numa_foreign": "FOREIGN/s",
    "local_node": "LOCAL/s",
    "other_node": "OTHER/s",
}
_HOST_RATES = {
    "numa_hint_faults": "NUMA hint faults",
    "numa_pages_migrated": "pages moved by NUMA balancing",
    "pgmigrate_success": "pages moved in all",
}


def stat_tables(stat: Stat) -> str:
    """The guests, who else ran on their cores, the kernel's counters, and any comparison."""
    header = ["GUEST", "VCPUS", "LOAD", "WAITING", "LOCAL"]
    header += [*(f"N{node} MiB" for node in stat.nodes), "RAN ON NODES"]
    rows = (_guest_row(guest, stat.nodes) for guest in stat.guests)
    guests = table(header, rows, right=range(1, len(header) - 1))
    nodes = table(
        ["NODE", *_NODE_RATES.values()],
        (
            [node, *(f"{r.get(k, 0):.0f}" for k in _NODE_RATES)]
            for node, r in stat.rates.nodes.items()
        ),
        right=range(1, 6),
    )
    parts = [guests if stat.guests else "No guest is running.", _intruders(stat.guests), nodes]
    parts += [_host_line(stat.rates.host), _comparison(stat.baseline) if stat.baseline else ""]
    return "\n\n".join(filter(None, parts))


def _guest_row(guest: GuestStat, nodes: tuple[int, ...]) -> list[object]:
    return [
        guest.name,
        guest.vcpus,
        f"{guest.load:.2f}",
        f"{guest.waiting:.2f}",
        "-" if guest.local is None else f"{guest.local:.0%}",
        *(f"{guest.memory_kib.get(node, 0) / MIB:.0f}" for node in nodes),
        ", ".join(f"{node} ({share:.0%})" for node, share in guest.ran_on.items()) or "-",
    ]


def _intruders(guests: Iterable[GuestStat]) -> str:
    found = {guest.name: guest.intrusion for guest in guests if guest.intrusion}
    lines = [intruder_table("ON THE CORES OF", found)]
    if not all(intrusion.complete for intrusion in found.values()):
        lines.append("Some of the host's tasks are hidden. Run as root, and not in a container.")
    elif alone := [name for name, one in found.items() if not one.tasks and not one.interrupts]:
        lines.append(f"Nothing else was seen on the cores of {some_names(alone)}.")
    return "\n".join(filter(None, lines))


def _comparison(baseline: Baseline) -> str:
    rows = [
        (guest.name, *map(" -> ".join, zip(_cells(guest.before), _cells(guest.after), strict=True)))
        for guest in baseline.guests
    ]
    mean = f", the mean of {baseline.measurements} measurements" * (baseline.measurements > 1)
    lines = [f"Before ({baseline.time}{mean}) -> now:", table(("GUEST", *_COMPARED), rows)]
    for guest in baseline.guests:
        lines += _changed_intruders(guest)
    return "\n".join(lines)


def _cells(figures: Figures | None) -> list[str]:
    if figures is None:
        return ["-"] * len(_COMPARED)
    return [
        f"{figures.load:.2f}",
        f"{figures.waiting:.2f}",
        "-" if figures.local is None else f"{figures.local:.0%}",
        "-" if figures.intruder_load is None else cpu_share(figures.intruder_load),
        "-" if figures.interrupt_rate is None else f"{figures.interrupt_rate:.0f}",
    ]


def _changed_intruders(guest: Comparison) -> Iterator[str]:
    before, after = guest.before, guest.after
    if before and after and None not in (before.intruder_load, after.intruder_load):
        for change, one, other in (("Gone from", before, after), ("New on", after, before)):
            if names := [name for name in one.intruders if name not in other.intruders]:
                yield f"{change} the cores of {guest.name}: {listed(names)}"


def _host_line(rates: Mapping[str, float]) -> str:
    known = [f"{rates[key]:.0f} {name}" for key, name in _HOST_RATES.items() if key in rates]
    return f"Each second: {', '.join(known)}" if known else ""
