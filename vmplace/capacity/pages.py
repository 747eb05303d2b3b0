"""The memory that a plan needs of a host in use: its pools, and room beside running guests."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from vmplace.arithmetic import ceil_div
from vmplace.capacity.free import UNKNOWN_KIB, FreeResources
from vmplace.capacity.memory import (
    Claim,
    MemoryUse,
    Shortage,
    confining_nodes,
    huge_pages_of,
    is_hooked,
    memory_claims,
    page_size,
    shortages,
)
from vmplace.capacity.taken import charge_unknown_users, free_resources
from vmplace.host.model import Host, Pages
from vmplace.idset import EMPTY
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.policy import HostPolicy
from vmplace.model.request import Reserve, SetAside
from vmplace.model.state import ExistingDomain, HostState


def larger_pools(state: HostState, plan: Plan, starting: Sequence[Placement]) -> list[Pages]:
    """The pools that are too small for the plan's VMs or for what it sets aside, with new sizes.

    A pool must hold every domain once the plan is in effect, plus the pages of unknown users. It
    must also hold the guests that are `starting` now, beside all that is in use. A guest whose
    pages come from vmplace's hook needs none. Stopped strangers count only in the pools that a VM
    newly draws on, as a VM that is there already may run in turn with them.
    """
    host, state = state.host, state.ignoring_stopped() if plan.ignore_stopped else state
    planned = [[vm.placement] for vm in plan.vms if not is_hooked(host, vm.placement)]
    outside = state.without({vm.name for vm in plan.vms}).domains
    outside = tuple(d for d in outside if not is_hooked(host, d.stored.placement))
    in_turn = [d for d in outside if d.stopped_stranger or _is_stopped_copy(d, plan)]
    others = [domain.placements for domain in outside if domain not in in_turn]
    starting = [placement for placement in starting if not is_hooked(host, placement)]
    empty = _empty(host, plan.set_aside)
    running = _with(empty, _running(state))
    known = running.used.copy()
    charge_unknown_users(running, ())
    later = _use(_with(empty, [*planned, *others])) + (running.used - known)
    if stopped := [domain.placements for domain in in_turn]:
        arriving = _use(_with(_empty(host), ([vm.placement] for vm in plan.vms if _draws_anew(vm))))
        theirs = _use(_with(_empty(host), stopped))
        later += Counter({pool: theirs[pool] for pool in arriving})
    now = _use(_with(empty, ([placement] for placement in starting))) - empty.used
    larger = []
    settled = {vm.name for vm in plan.vms if vm.request.existing.stated and not _draws_anew(vm)}
    needing = [placements for placements in planned if placements[0].name not in settled]
    for node, page_kib in sorted(key for key in _use(_with(empty, needing)) if key[1]):
        pool = next((p for p in host.node[node].pools if p.page_kib == page_kib), None)
        total, free = (pool.total, pool.free) if pool else (0, 0)
        in_use = 0 if free is None else (total - free) * page_kib
        count = ceil_div(max(later[node, page_kib], in_use + now[node, page_kib]), page_kib)
        if count > total:
            larger.append(Pages(node, page_kib, count))
    return larger


def _is_stopped_copy(domain: ExistingDomain, plan: Plan) -> bool:
    """Whether a stopped domain is a copy of a VM that stays, judging by their equal pins."""
    at = domain.stored.placement
    owning = domain.stopped and bool(at.dedicated_cpus)
    return owning and any(vm.kept and vm.placement.pins == at.pins for vm in plan.vms)


def _draws_anew(vm: PlannedVm) -> bool:
    """Whether a VM is new, or its memory changes in size, nodes or pages."""
    return vm.request.current is None or vm.request.current.cells != vm.placement.cells


def start_commands(host: Host, placement: Placement) -> str:
    """The virsh commands that start a guest. Huge pages that the host lacks are added first."""
    commands = []
    for pages in () if is_hooked(host, placement) else huge_pages_of(host, placement):
        pools = (pool for pool in host.node[pages.node].pools if pool.page_kib == pages.page_kib)
        free = sum(pool.total if pool.free is None else pool.free for pool in pools)
        if (short := pages.count - free) > 0:
            commands.append(
                f"virsh allocpages {pages.page_kib} {short} --cellno {pages.node} --add"
            )
    return "; ".join([*commands, f"virsh start {shlex.quote(placement.name)}"])


def ordinary_kib(state: HostState, plan: Plan) -> dict[int, int]:
    """The ordinary memory that guests need on each node: as planned, or as they run if more."""
    running = _use(_with(_empty(state.host), _running(state)))
    planned = {budget.node: budget.planned_kib + budget.taken_kib for budget in plan.budgets}
    for pages in plan.pages:
        planned[pages.node] -= pages.count * pages.page_kib
    return {node: max(kib, running[node, 0]) for node, kib in planned.items()}


def bound_shortages(
    plan: Plan,
    host: Host,
    grown: Iterable[Pages],
    active: Sequence[Placement],
    dormant: Sequence[Placement],
) -> Iterator[tuple[int, Shortage]]:
    """Where memory that is confined to nodes exceeds them, with its page size, or 0.

    The `active` guests run at once, and each `dormant` one is tried beside them.
    """
    pools = {**host.pool_pages, **{(pages.node, pages.page_kib): pages.count for pages in grown}}
    room: dict[int, Counter[int]] = defaultdict(Counter)
    for budget in plan.budgets:
        room[0][budget.node] = (budget.total_kib or UNKNOWN_KIB) - budget.host_kib
    for (node, page_kib), count in pools.items():
        room[page_kib][node] = count * page_kib
        room[0][node] -= count * page_kib
    for pages in (pages for item in plan.set_aside for pages in item.pages):
        room[pages.page_kib][pages.node] -= pages.count * pages.page_kib
    claims = defaultdict(list)
    for placements, off in ((active, False), (dormant, True)):
        for at in (at for at in placements if not is_hooked(host, at)):
            for demand in at.demands:
                if nodes := confining_nodes(host, demand):
                    claim = Claim(at.name, nodes, demand.memory_kib, off)
                    claims[page_size(host, demand)].append(claim)
    for page_kib, group in claims.items():
        yield from ((page_kib, short) for short in shortages(group, room[page_kib]))


def _empty(host: Host, set_aside: tuple[SetAside, ...] = ()) -> FreeResources:
    """The host with no domain and no reserve, as only what is used is read from it."""
    policy = HostPolicy(Reserve(cpus=EMPTY, memory_kib=0), set_aside)
    return free_resources(HostState(host, policy=policy))


def _running(state: HostState) -> Iterator[list[Placement]]:
    return ([domain.placement] for domain in state.domains if domain.running)


def _with(free: FreeResources, vms: Iterable[Sequence[Placement]]) -> FreeResources:
    """A copy in which the memory of these VMs, each with its placements, counts as used."""
    free = free.copy()
    for placements in vms:
        free.claim(memory_claims(free.host, placements))
    return free


def _use(free: FreeResources) -> MemoryUse:
    return free.used + free.spanning_use()
