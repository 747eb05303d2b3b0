"""New CPUs beside the same memory: the move that a running guest can make without a restart."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from vmplace.idset import EMPTY, IdSet
from vmplace.model.state import HostState
from vmplace.planner.moves.attempts import Attempt, Attempts, Limit, Limits, coarse
from vmplace.planner.moves.room import Room
from vmplace.planner.request.resolve import ResolvedVm

_ROUNDS = 3


def home_nodes(state: HostState, vm: ResolvedVm) -> IdSet:
    """The nodes whose CPUs are beside a VM's present memory. Empty if that may be anywhere."""
    domain, host = state.by_name.get(vm.name), state.host
    now = domain.placement if domain and domain.running else vm.request.current
    if now is None or vm.request.current is None or vm.memory_nodes:
        return EMPTY
    memory = now.memory_nodes or {host.memory_node(node) for node in host.nodes_of(now.cpus)}
    nodes = frozenset(node for node in host.node_cores if host.memory_node(node) in memory)
    return EMPTY if len(nodes) == len(host.node_cores) else nodes


def beside_memory(attempts: Attempts, free_to_go: Attempt, leaving: Collection[str]) -> Attempt:
    """The same movers, with as many as possible on their home nodes, but for those `leaving`.

    That must cost no VM a node, a socket or its fast cores, against the attempt `free_to_go`.
    """
    allocations, state = free_to_go.found.allocations, attempts.state
    movers = (vm for vm in free_to_go.placed if vm.name not in leaving)
    homes = {vm.name: nodes for vm in movers if (nodes := home_nodes(state, vm))}
    away = {name for name, nodes in homes.items() if not nodes.issuperset(allocations[name].nodes)}
    harmed: set[str] = set()  # these keep the nodes that they have in `free_to_go`
    for _ in range(_ROUNDS):
        limits = _home_limits(free_to_go, homes, harmed)
        if away.isdisjoint(limits):
            break
        attempt = attempts.run(free_to_go.moving, {**free_to_go.limits, **limits})
        worse = {vm.name for vm in attempt.found.left_out} or _worse(attempt, free_to_go)
        if not worse:
            attempt.found.proven = free_to_go.found.proven and attempt.total <= free_to_go.total
            return attempt
        if worse <= harmed or not worse <= allocations.keys():
            break
        harmed |= worse
    return free_to_go


def _worse(attempt: Attempt, before: Attempt) -> set[str]:
    """The VMs that are placed worse than before, unless others are placed as much better."""
    now, then = attempt.costs, before.costs
    if not attempt.worse_than(before):
        return set()
    return {name for name in now if coarse(now[name]) > coarse(then[name])}


def _home_limits(before: Attempt, homes: Mapping[str, IdSet], harmed: Collection[str]) -> Limits:
    """A limit to its home for each VM that has room there. The smallest choose first."""
    found, free = before.found, before.free_beside((*before.found.stayed, *harmed))
    room, limits = Room(free, before.task.groups), {}
    movers = (found.vms[name] for name in homes if name not in harmed)
    for vm in sorted(movers, key=lambda vm: (not vm.dedicated, vm.vcpus, vm.memory_kib)):
        limit = before.limits.get(vm.name, Limit())
        limited = limit.on(vm)
        nodes = homes[vm.name] & (limited.cpu_nodes or homes[vm.name])
        if booking := room.booking(limited, sorted(nodes)):
            room.book(booking)
            limits[vm.name] = replace(limit, nodes=nodes)
    return limits
