"""What the error for VMs that do not fit says about moving other domains."""

from collections.abc import Collection

from vmplace.errors import DoesNotFitError
from vmplace.idset import EMPTY
from vmplace.model.plan import Plan, PlannedVm
from vmplace.phrases import count_of, named
from vmplace.planner.moves.result import has_moved
from vmplace.planner.nofit.shortfall import Shortfall


def moves_might_help(shortfall: Shortfall) -> bool:
    """Whether moves could make room, which they cannot if dedicated vCPUs outnumber the CPUs."""
    task = shortfall.task
    others = {at.name: at.dedicated_cpus for at in task.others}  # one placement of each domain
    pinned = EMPTY.union(*others.values())
    new = sum(
        vm.vcpus - vm.pool_vcpus for vm in task.vms if vm.dedicated and not vm.request.current
    )
    return len(pinned) + new <= len(task.free.host.cpus)


def unless_others_move(shortfall: Shortfall, if_moving: Plan) -> DoesNotFitError:
    """The error, with first in its hint the moves of the plan that `--move-others` would give."""
    moves = [_move(if_moving, vm) for vm in if_moving.vms if has_moved(vm)]
    what = f"moves {count_of(len(moves), 'VM')} ({'; '.join(moves)})"
    error = shortfall.error()
    error.hint = f"pass --move-others, which {what if moves else 'makes room'}; or {error.hint}"
    return error


def despite_moves(shortfall: Shortfall, movable: Collection[str]) -> DoesNotFitError:
    """The error where `--move-others` was given. Its cause and remedies move no other domain."""
    error = shortfall.error()
    error.hint += "; no moves of other domains were found that make room"
    taken = dict.fromkeys(held.name for held in shortfall.task.others)
    if fixed := [f'"{name}"' for name in taken if name not in movable]:
        error.hint += f", and {', '.join(fixed)} may not move"
    return error


def _move(plan: Plan, vm: PlannedVm) -> str:
    nodes = plan.host.nodes_of(vm.placement.cpus)
    before = plan.host.nodes_of(vm.request.current.cpus) if vm.request.current else None
    return f'"{vm.name}" {"within" if nodes == before else "to"} {named("node", nodes)}'
