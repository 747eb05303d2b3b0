"""What the error for VMs that do not fit says about moving other domains."""

from vmplace.errors import DoesNotFitError
from vmplace.idset import format_ids
from vmplace.model.plan import Plan, PlannedVm
from vmplace.moves.outcome import has_moved
from vmplace.phrases import count_of, listed


def with_moves_hint(error: DoesNotFitError, if_moving: Plan) -> DoesNotFitError:
    """The error, with first in its hint the moves of the plan that `--move-others` would give."""
    moves = [_move(if_moving, vm) for vm in if_moving.vms if has_moved(vm)]
    what = f"moves {count_of(len(moves), 'VM')} ({listed(moves, '; ', most=8)})"
    hint = f"pass --move-others, which {what if moves else 'makes room'}; or {error.hint}"
    return DoesNotFitError(error.message, hint)


def _move(plan: Plan, vm: PlannedVm) -> str:
    nodes = plan.host.nodes_of(vm.placement.cpus)
    before = plan.host.nodes_of(vm.request.current.cpus) if vm.request.current else None
    return f'"{vm.name}" {"within" if nodes == before else "to"} node {format_ids(nodes)}'
