"""The cores that the host could keep instead of its default ones."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations_with_replacement, islice

from vmplace.arithmetic import grouped
from vmplace.capacity.free import grade
from vmplace.capacity.reserve import cores_to_keep, keepable_cores
from vmplace.host.bootargs import service_cpus
from vmplace.host.model import Core, Host
from vmplace.model.state import HostState
from vmplace.planner.task import Task

_MOST_WAYS = 200  # to divide one node's or socket's count among its bins

Choice = tuple[Core, ...]  # the cores that the host keeps of one node or socket


def is_open(task: Task) -> bool:
    """Whether the host's cores are the plan's to choose: nobody named them, and no VM has them."""
    state = task.state
    placed = any(domain.stored.placed_by_vmplace for domain in state.domains) or bool(
        state.chosen_cpus
    )
    pinned = any(at.thread_cpus for at in task.others)
    existing = any(vm.request.current and not vm.request.domain for vm in task.vms)
    return state.policy.reserve.cpus is None and not (
        placed or pinned or existing or state.host.xen
    )


def partition_cpus(state: HostState) -> frozenset[int]:
    """The CPUs that the host's present set-up gives to the host, if it has such a set-up.

    That is `systemd.cpu_affinity`, or else where the emulators of hand-pinned domains run.
    """
    pinned = [d.stored.placement for d in state.domains if d.stored.placement.dedicated_cpus]
    owned = state.host.cores_of(cpu for at in pinned for cpu in at.dedicated_cpus)
    emulators = state.host.cores_of(cpu for at in pinned for cpu in at.emulator) - owned
    return service_cpus(state.host) or frozenset(cpu for core in emulators for cpu in core.cpus)


def choices(task: Task, wanted: Collection[Core] = ()) -> tuple[list[list[Choice]], bool]:
    """The different choices in each node or socket, and whether those are all.

    The first of each takes the fewest of the `wanted` cores, counting like cores as one.
    """
    free, reserve = task.free, task.state.policy.reserve
    host, kept = free.host, free.host.cores_of(free.reserve.cpus)
    level, _ = cores_to_keep(host, reserve)
    usable = (c for c in keepable_cores(host) if c in kept or c in free.cores)
    confined = any(vm.cpu_nodes or vm.affinities or vm.request.devices.queries for vm in task.vms)
    confined = confined or bool(task.groups or task.others)
    may_leave = reserve.unused_cores and not reserve.counts_cores and len(kept) > 1
    found, complete = [], True
    for cores in grouped(usable, lambda core: getattr(core, level)).values():
        cores.sort(key=lambda core: (core not in kept, core.kind != "slow"))
        bins = list(grouped(cores, lambda core: (core.node, core.l3, grade(core))).values())
        spare = [sum(core not in wanted for core in own) for own in bins]
        ways = list(islice(_ways(bins, len(kept.intersection(cores))), _MOST_WAYS + 1))
        complete = complete and len(ways) <= _MOST_WAYS
        ways += [Counter()] * may_leave
        ways.sort(key=lambda way: sum(max(count - spare[b], 0) for b, count in way.items()))
        distinct: dict[object, Choice] = {}
        for way in ways:
            choice = tuple(core for b, count in way.items() for core in bins[b][:count])
            distinct.setdefault(_likeness(task, bins, way, confined), choice)
        found.append(list(distinct.values()))
    return found, complete


def _ways(bins: Sequence[Sequence[Core]], count: int) -> Iterator[Counter[int]]:
    """Each way to take `count` cores from the bins, as the number from each."""
    ways = map(Counter, islice(combinations_with_replacement(range(len(bins)), count), 10_000))
    return (way for way in ways if all(way[b] <= len(bins[b]) for b in way))


def _likeness(
    task: Task, bins: Sequence[Sequence[Core]], way: Counter[int], confined: bool
) -> object:
    """A value that is equal for two ways that leave the VMs the same, but for CPU numbers."""
    host = task.free.host
    by_node = grouped(range(len(bins)), lambda b: bins[b][0].node)
    nodes = [node for node in by_node if node is not None]

    def left(b: int) -> object:
        core = bins[b][0]
        whole = host.l3_threads[core.l3] == len(bins[b]) * len(core.cpus)
        cache = host.l3_kib[core.l3] if whole and core.l3 is not None else ("shared", core.l3)
        return len(bins[b]) - way[b], grade(core), cache

    def place(node: int | None) -> object:
        if node is None or len(nodes) == 1 or confined or not _equally_far(host, nodes):
            return node
        outside = [host.remoteness(node, other) for other in host.node if other not in nodes]
        return task.free.plain[node], host.node[node].pools, *outside

    return frozenset(
        Counter(
            (place(node), frozenset(Counter(map(left, own)).items()))
            for node, own in by_node.items()
        ).items()
    )


def _equally_far(host: Host, nodes: Sequence[int]) -> bool:
    return len({host.remoteness(a, b) for a in nodes for b in nodes if a != b}) == 1
