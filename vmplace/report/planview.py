"""What the table and the page both show of a plan. Like VMs are folded once there are many."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vmplace.arithmetic import grouped
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan, PlannedVm
from vmplace.phrases import name_list
from vmplace.report import owners
from vmplace.report.hostlayout import HOST, SHARED, Occupancy
from vmplace.units import format_exact, format_size

MANY = 16  # up to this many VMs, each has a row of its own


class Grid(NamedTuple):
    """A table's header and rows, and the columns that hold amounts."""

    header: Sequence[str]
    rows: list[Sequence[str]]
    amounts: Sequence[int]


class Explanation(NamedTuple):
    """Why some VMs are where they are, and what they gave up."""

    names: str
    reasons: tuple[str, ...]
    given_up: tuple[str, ...]


def vm_grid(plan: Plan) -> Grid:
    """Where each VM is. Sizes are those of one VM; CPUs are those of all the VMs in the row."""
    header = ("VM", "Policy", "vCPUs", "Memory", "Pages", "Socket", "Node", "L3", "CPUs")
    return Grid((*header, "Emulator"), [_vm_row(vms, plan) for vms in _folded(plan)], (2, 3))


def memory_grid(plan: Plan) -> Grid:
    """How each node's memory is shared out, and the huge page pools that it needs."""
    rows: list[Sequence[str]] = []
    for budget in plan.budgets:
        used, total = (budget.host_kib, budget.taken_kib, budget.planned_kib), budget.total_kib
        sizes = (total, *used, None if total is None else max(0, total - sum(used)))
        pools = (p for p in plan.pages if p.node == budget.node and p.count)
        rows.append(
            (
                str(budget.node),
                *("?" if kib is None else format_size(kib) if kib else "-" for kib in sizes),
                ", ".join(f"{p.count} x {format_exact(p.page_kib)}" for p in pools) or "-",
            )
        )
    return Grid(("Node", "Memory", "Host", "Others", "Plan", "Free", "Huge pages"), rows, range(6))


def explanations(plan: Plan) -> list[Explanation]:
    """One for each set of VMs that have the same reasons."""
    texts = {vm.name: (vm.reasons, tuple(given.text for given in vm.given_up)) for vm in plan.vms}
    names = grouped(texts, texts.__getitem__)
    return [Explanation(name_list(vms), *why) for why, vms in names.items() if any(why)]


def occupancy(plan: Plan) -> Occupancy:
    """Who holds each part of the host once the plan is applied."""
    bound = owners.bound_kib(plan.host, _labelled(plan))
    return Occupancy(cpu_owners(plan), memory_owners(plan), plan.device_owners, bound)


def cpu_owners(plan: Plan) -> dict[int, str]:
    """Who holds each CPU."""
    found = owners.cpu_owners(plan.host, _labelled(plan), plan.host_cpus, plan.set_aside)
    return found | {c: HOST for c in plan.host_cpus if found.get(c) in (None, SHARED)}


def memory_owners(plan: Plan) -> dict[int, Counter[str]]:
    """KiB on each node, by owner."""
    held = owners.memory_owners(plan.host, _labelled(plan), plan.set_aside)
    return {b.node: Counter({HOST: b.host_kib}) + held[b.node] for b in plan.budgets}


def _labelled(plan: Plan) -> list[tuple[str, Placement]]:
    stored = {name: held[0] for name, held in grouped(plan.taken, lambda at: at.name).items()}
    placements = stored | {vm.name: vm.placement for vm in plan.vms}
    return owners.labelled(placements, most=math.inf)


def _folded(plan: Plan) -> Iterable[list[PlannedVm]]:
    if len(plan.vms) <= MANY:
        return [[vm] for vm in plan.vms]
    rows = defaultdict(list)
    for vm in plan.vms:
        placement = vm.placement
        nodes = plan.host.nodes_of(placement.cpus), placement.memory_nodes
        rows[vm.name.rstrip("0123456789"), _shape(vm), nodes].append(vm)
    return rows.values()


def _shape(vm: PlannedVm) -> tuple[str, ...]:
    placement = vm.placement
    pages = sorted({d.page_kib for d in placement.demands if d.page_kib is not None})
    notes = {
        f"{len(placement.shared_vcpus)} shared": placement.shared_vcpus,
        "own L3": placement.own_l3,
        "realtime": vm.request.realtime,
        "kept": vm.kept,
    }
    return (
        ", ".join((vm.policy, *filter(notes.get, notes))),
        str(placement.vcpu_count),
        format_size(placement.memory_kib),
        ",".join(format_exact(kib) if kib else "default" for kib in pages) or "-",
    )


def _vm_row(vms: list[PlannedVm], plan: Plan) -> Sequence[str]:
    first = vms[0].placement
    cpus = EMPTY.union(*(vm.placement.cpus for vm in vms))
    own = EMPTY.union(*(vm.placement.dedicated_cpus for vm in vms))
    cores, where = plan.host.cores_of(own or cpus), format_ids(own or cpus) or "any"
    if own and cpus - own:
        where += f", pool {format_ids(cpus - own)}"
    nodes = _ids(plan.host.nodes_of(cpus))
    if first.memory_nodes and first.memory_nodes != plan.host.nodes_of(cpus):
        nodes += f", memory {format_ids(first.memory_nodes)}"
    return (
        name_list(vm.name for vm in vms),
        *_shape(vms[0]),
        _ids(frozenset(core.socket for core in cores)),
        nodes,
        _ids(frozenset(core.l3 for core in cores if core.l3 is not None)),
        where,
        format_ids(EMPTY.union(*(vm.placement.emulator for vm in vms))) or "any",
    )


def _ids(ids: IdSet) -> str:
    return format_ids(ids) or "-"
