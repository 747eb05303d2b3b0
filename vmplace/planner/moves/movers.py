"""Which existing domains must move in a plan, which may, and which may not."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from vmplace.capacity.cpus import floated_cores, owned_cores
from vmplace.errors import InputError
from vmplace.host.model import Core
from vmplace.model.domain import Domain
from vmplace.model.request import Spec, VmRequest
from vmplace.model.state import ExistingDomain, HostState
from vmplace.planner.moves.attempts import Attempts, Names
from vmplace.planner.moves.conflicts import Displaced, displaced
from vmplace.planner.moves.domains import move_cost, needs_restart
from vmplace.planner.request.resolve import resolve
from vmplace.planner.task import Task


@dataclass(frozen=True)
class Movers:
    """The existing VMs of a plan, and the other domains that may come into it."""

    attempts: Attempts
    rank: Mapping[str, int]  # the order of all of them by their cost to move, cheapest first
    displaced: Displaced
    adopted: Names  # the dedicated domains that the spec adopts
    shared: Names  # the shared VMs that can move without a restart
    movable: Names  # all that may move to make room


def movers_of(
    state: HostState,
    spec: Spec,
    leaving: Collection[str],
    may_move: Sequence[VmRequest],
    under_way: Sequence[VmRequest],
) -> Movers:
    """Sort the domains, given the arguments of `fewest_moves`."""
    attempts = Attempts(state, spec)
    task = attempts.task()
    existing = {vm.name: vm.request for vm in task.vms if vm.request.current}
    mixed = (guest for guest in under_way if _only_its_pool_gives(state.by_name[guest.name]))
    pending = _usable((*_in_the_way(under_way, task), *mixed), task)
    others = pending | _usable(may_move, task)
    rank = _ranks(state, [*existing.values(), *others.values()])
    pooled = (name for name in others if state.by_name[name].stored.cpu_policy == "shared")
    attempts = replace(attempts, others=others, joined=frozenset((*pooled, *pending)))
    found = displaced(attempts.task(), leaving, rank)
    while stuck := attempts.joined.intersection(found.moving):  # these count as taken instead
        attempts = replace(attempts, joined=attempts.joined - stuck)
        found = displaced(attempts.task(), leaving, rank)

    vms = [vm for vm in attempts.task().vms if vm.name in rank]
    adopted = {vm.name for vm in vms if vm.dedicated and vm.request.domain} & existing.keys()
    shared = {vm.name for vm in vms if vm.policy == "shared"}
    slow = {name for name in shared & state.by_name.keys() if needs_restart(state.by_name[name])}
    movable = adopted | shared | {vm.name for vm in may_move if vm.name in rank}
    return Movers(attempts, rank, found, *map(frozenset, (adopted, shared - slow, movable)))


def _only_its_pool_gives(domain: ExistingDomain) -> bool:
    """Whether a domain is a mixed VM of vmplace's that runs on the cores of its definition."""
    stored, live = domain.stored.placement, domain.placement
    same = (stored.own_pins, stored.cells) == (live.own_pins, live.cells)
    return domain.pool_makes_way and bool(stored.own_pins) and same


def _usable(requests: Iterable[VmRequest], task: Task) -> dict[str, VmRequest]:
    """The requests that are not the spec's, and ask for no node or page that the host lacks."""
    planned, usable = {vm.name for vm in task.vms}, {}
    for request in (request for request in requests if request.name not in planned):
        try:
            resolve(request, task.state.host, task.hypervisor, request.cpus or "dedicated")
        except InputError:
            continue
        usable[request.name] = request
    return usable


def _in_the_way(guests: Sequence[VmRequest], task: Task) -> Iterator[VmRequest]:
    """The guests that still run where they would keep a VM of the spec off its present cores."""
    host = task.state.host
    present = [vm.request.current for vm in task.vms if vm.request.current and guests]
    used = host.cores_of(cpu for at in present for cpu in at.cpus)
    owned = set[Core]().union(*(owned_cores(host, at) for at in present))
    for guest in guests:
        live = task.state.by_name[guest.name].placement
        if owned_cores(host, live) & (used | owned) or floated_cores(host, live) & owned:
            yield guest


def _ranks(state: HostState, requests: Sequence[VmRequest]) -> dict[str, int]:
    costs = {
        vm.name: move_cost(
            state.by_name.get(vm.name) or ExistingDomain(vm.name, Domain(vm.current))
        )
        for vm in requests
        if vm.current
    }
    return {name: number for number, name in enumerate(sorted(costs, key=costs.__getitem__))}
