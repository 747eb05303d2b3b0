"""What `migrate` and `drain` show before they ask."""

from collections.abc import Iterable

from vmplace.idset import format_ids
from vmplace.model.plan import PlannedVm
from vmplace.report.table import table
from vmplace.units import format_size


def moves_table(moves: Iterable[tuple[PlannedVm, str]]) -> str:
    """Each VM, the name of its destination, and its place there."""
    rows = [
        (
            vm.name,
            host,
            vm.policy,
            format_ids(vm.placement.cpus) or "any",
            format_ids(vm.placement.memory_nodes) or "any",
            format_size(vm.placement.memory_kib),
        )
        for vm, host in moves
    ]
    return table(("VM", "To", "Policy", "Host CPUs", "Nodes", "Memory"), rows)
