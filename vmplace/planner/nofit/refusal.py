"""The error for VMs that do not fit: why, whether that is proven, and what would fit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from vmplace.capacity.free import FreeResources
from vmplace.errors import DoesNotFitError
from vmplace.model.placement import Placement
from vmplace.phrases import count_of, listed
from vmplace.planner.nofit import shortfall
from vmplace.planner.nofit.remedies import Remedies, domains_in_the_way, fits
from vmplace.planner.request.resolve import LEAST_KIB, ResolvedVm, natural
from vmplace.planner.stages import Arrangement, Task
from vmplace.units import format_size

_MOST_SUSPECTS = 50


def refusal(
    task: Task, found: Arrangement, others: Sequence[Placement], without: Callable[[set[str]], Task]
) -> DoesNotFitError:
    """The error for an arrangement that leaves VMs out.

    `without` gives the task as it would be if some of the `others`, by name, did not exist.
    """
    stock = _without_those_staying(task.stock, found)
    asked = {want.name: want for want in task.wants}  # sizes that were open are open in these
    left_out = sorted((asked.get(want.name, want) for want in found.left_out), key=_size)
    suspects = list({want.row: want for want in left_out}.values())
    causes = ((want, shortfall.alone(stock, want)) for want in suspects[:_MOST_SUSPECTS])
    culprit, cause = next(((w, c) for w, c in causes if c), (left_out[-1], None))
    moving = [want for want in task.wants if want.name not in found.stayed]
    cause = cause or shortfall.in_all(stock, moving, task.vcpus_per_cpu)
    cause = cause or shortfall.of_places(stock, moving, task.groups)
    if cause or found.proven:
        verdict = "no placement exists"
    else:
        verdict = "the search found no placement, but has not proven that none exists"
    hint = (
        ", or ".join(Remedies(task, found, culprit).all())
        or ", or ".join(_last_resorts(task, found, others, without))
        or _first_step(task, found, culprit)
    )
    return DoesNotFitError(
        f"{cause or _in_pieces(task, found, culprit)} ({verdict})",
        "; ".join([hint, *_obstacles(task, found)]),
    )


def _size(want: ResolvedVm) -> tuple[int, int]:
    return want.vcpus, want.memory_kib


def _quoted(names: Sequence[str]) -> str:
    return listed([f'"{name}"' for name in sorted(names, key=natural)], most=4)


def _without_those_staying(stock: FreeResources, found: Arrangement) -> FreeResources:
    stock = stock.copy()
    for name in found.stayed:
        stock.take(name, found.seats[name])
    return stock


def _in_pieces(task: Task, found: Arrangement, want: ResolvedVm) -> str:
    """The cause where the totals would do, but what is left is in the wrong places."""
    groups = (g for g in task.groups if want.name in g.vms or want.row in g.vms)
    rules = [f"is to be kept {group.rule} by {group.level}" for group in groups]
    rules += [f"must be on the socket of {a.name}" for a in want.anchors if a.required]
    if not want.dedicated and task.vcpus_per_cpu:
        rules.append(f"may not load a pool past {task.vcpus_per_cpu:g} vCPUs per CPU")
    if cause := shortfall.alone(found.stock, want):
        cause = f"with the other VMs placed, {cause}"
    else:
        size = (
            f"{count_of(want.vcpus or 1, 'vCPU')} and {format_size(want.memory_kib or LEAST_KIB)}"
        )
        cause = f'no set of nodes that "{want.name}" may use has room for its {size}'
        cause += ", with a core for its emulator" if want.helper else ""
    return cause + "".join(f"; it {rule}" for rule in rules)


def _last_resorts(
    task: Task, found: Arrangement, others: Sequence[Placement], without: Callable[[set[str]], Task]
) -> Iterator[str]:
    """Where no change to one row is enough: fewer VMs, or fewer other domains."""
    placed = [want for want in task.wants if want.name in found.seats]
    started = {found.wants[name].row for name in found.seats}
    rows = [row for row in task.open_rows if row.row in started]
    if (placed or rows) and fits(replace(task, wants=placed, open_rows=rows)):
        empty = {row.row for row in task.open_rows} - started
        names = [w.name for w in task.wants if w.name not in found.seats and w.row not in empty]
        yield f"leave out {_quoted([*empty, *names])}"
    if names := domains_in_the_way(others, without):
        yield f"move {_quoted(names)} off this host"


def _first_step(task: Task, found: Arrangement, want: ResolvedVm) -> str:
    """Where no single change is enough: what would make the VM's own row fit."""
    wants = [w for w in task.wants if w.row == want.row or w.name in found.stayed]
    rows = [row for row in task.open_rows if row.row == want.row]
    own = replace(task, wants=wants, open_rows=rows)
    if own != task and not fits(own) and (change := next(Remedies(own, found, want).all(), None)):
        return f"no single change is enough; begin with this: {change}"
    return "keep less for the host (reserve), or ask for less"


def _obstacles(task: Task, found: Arrangement) -> Iterator[str]:
    """What holds resources that the user may not have thought of."""
    pages = {page for want in found.left_out for page in want.pages}
    idle = sum(kib for (_, page), kib in task.stock.idle.items() if kib > 0 and page not in pages)
    if idle:
        yield f"{format_size(idle)} is in idle huge pages of a size that it does not use"
    if any(want.request.domain for want in found.left_out):
        yield "to resize an existing domain, give the size in its entry of a spec"
    if found.stayed:
        yield "VMs that are in place already move only if they are named as a domain"
    if task.stock.floated - task.stock.host.cores_of(task.stock.share.cpus):
        yield "cores that other domains float on count as taken, unless those are placed anew too"
