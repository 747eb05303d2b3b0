"""The packing's entry: from free resources and VMs to each VM's nodes.

The packing sees only counts for each node, and these never ask more of a VM than the planner does.
So a list that cannot be packed cannot be planned. The planner has the last word on one that can.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from vmplace.arithmetic import ceil_div, fewest_to_reach
from vmplace.capacity.free import FreeResources, grade
from vmplace.host.model import Core
from vmplace.model.constraints import Group
from vmplace.planner.packing.items import (
    CORE_TIME,
    CORES,
    KIB,
    Amount,
    Item,
    Shares,
    holds,
    total,
)
from vmplace.planner.packing.spanning import pack_spanning
from vmplace.planner.packing.whole import pack_whole, too_many
from vmplace.planner.request.resolve import MIN_CELL_KIB, ResolvedVm, node_of
from vmplace.planner.request.shape import cores_in_all, memory_unit

_WHOLE_STEPS = 300_000  # if no VM can span nodes; otherwise a sixth
_SPANNING_STEPS = 60_000
_MOST = 400  # VMs and nodes together, as each is a level of recursion


class Packing(NamedTuple):
    """The result of a packing."""

    shares: Mapping[str, Shares]  # each VM's KiB by node id; empty if no packing was found
    proven: bool = False  # that there is none
    exact: bool = False  # the counts leave out nothing that decides whether the VMs fit

    @property
    def is_final(self) -> bool:
        """Whether none was found, and another search is unlikely to do better."""
        return self.proven or (self.exact and not self.shares)

    @property
    def spans(self) -> bool:
        """Whether some VM is on several nodes."""
        return any(len(shares) > 1 for shares in self.shares.values())


def pack(
    free: FreeResources,
    vms: Sequence[ResolvedVm],
    groups: Sequence[Group],
    limit: float | None,
    effort: float = 1,
) -> Packing:
    """Nodes for all the VMs, each on one if that can be found. `limit` is vCPUs for each CPU."""
    if not (vms and free.cores | free.floated) or len(vms) + len(free.host.node_cores) > _MOST:
        return Packing({})
    packing = _pack(_Counts(free, vms, groups, limit), effort)
    if free.spanning and packing.shares and not _leaves_room(free, vms, packing):
        # Each node was offered the memory that other domains could move off it, but all took it.
        settled = free.copy()
        settled.fix_spanning()
        return _pack(_Counts(settled, vms, groups, limit), effort)._replace(
            proven=False, exact=False
        )
    return packing


def _leaves_room(free: FreeResources, vms: Sequence[ResolvedVm], packing: Packing) -> bool:
    """Whether the domains whose memory may be on any of several nodes can still have it."""
    wanted = sum(map(Counter, packing.shares.values()), Counter[int]())
    return free.has_memory(wanted, free.roomiest(vms[0].pages))


def _pack(counts: "_Counts", effort: float) -> Packing:
    vms = counts.vms
    items = counts.items()
    if sum(item.need[KIB] for item in items) > counts.free.total_room(counts.nodes, counts.pages):
        return Packing({}, proven=True)
    rooms = counts.rooms(items)
    found, proven = _search(rooms, items, effort)
    while found and rooms != (rooms := counts.with_wider_pools(rooms, items, found)):
        found = _search(rooms, items, effort / 2)[0] or found
    by_id = ({counts.nodes[node]: kib for node, kib in shares.items()} for shares in found or ())
    return Packing(dict(zip((vm.name for vm in vms), by_id, strict=False)), proven, counts.exact)


def _search(
    rooms: tuple[Amount, ...], items: tuple[Item, ...], effort: float
) -> tuple[Sequence[Shares] | None, bool]:
    """The shares of each item, and whether it is proven that there are none."""
    if not holds(total(rooms), total(item.need for item in items)):
        return None, True
    if not effort:
        return None, too_many(rooms, [item for item in items if item.most_nodes == 1])
    rigid = tuple(item for item in items if item.most_nodes == 1)
    steps = int(_WHOLE_STEPS * effort) // (1 if len(rigid) == len(items) else 6)
    whole = tuple(Item(item.need, item.nodes) for item in items)
    homes = pack_whole(rooms, whole, steps)
    if homes.nodes:
        return [{n: item.need[KIB]} for n, item in zip(homes.nodes, items, strict=True)], False
    if len(rigid) == len(items):
        return None, homes.proven
    if rigid and not (homes := pack_whole(rooms, rigid, steps)).nodes:
        return None, homes.proven
    return pack_spanning(rooms, items, homes.nodes or (), int(_SPANNING_STEPS * effort)), False


class _Reach(NamedTuple):
    """The rooms that a VM may use."""

    nodes: tuple[int, ...]
    alone: tuple[int, ...]  # those that are near enough to its devices to be its only node
    sizes: list[int]  # the KiB of each of `nodes`


class _Counts:
    """Turns the nodes that have a core to give into rooms, and VMs into items."""

    def __init__(
        self,
        free: FreeResources,
        vms: Sequence[ResolvedVm],
        groups: Sequence[Group],
        limit: float | None,
    ) -> None:
        self.free, self.vms, self.limit = free, vms, limit or math.inf
        names = {vm.name for vm in vms}
        self.groups = [group for group in groups if not names.isdisjoint(group.vms)]
        self.apart = [g for g in self.groups if (g.rule, g.level) == ("apart", "node")]
        self.cores = free.cores | free.floated
        self.nodes = sorted({node_of(core) for core in self.cores})
        self.threads = {len(core.cpus) for core in self.cores}
        self.one_grade = len(set(map(grade, self.cores))) == 1
        self.pages = {page for vm in vms for page in vm.pages}
        self.pools = {page for (_, page), kib in free.idle.items() if kib > 0} & self.pages - {0}
        self.kib = {node: free.total_room([node], self.pages) for node in self.nodes}
        # One core stands for all that are alike, when it comes to which nodes a VM may use.
        alike = {(c.node, c.socket, c.l3, c.kind, c in free.cores): c for c in self.cores}
        self.samples = list(alike.values())
        self._reaches: dict[object, _Reach] = {}

    def rooms(self, items: Sequence[Item]) -> tuple[Amount, ...]:
        """What each node has for these items."""
        free, rooms = self.free, []
        own, unowned = (Counter(map(node_of, cores)) for cores in (free.cores, self.cores))
        floating = any(not item.need[CORES] for item in items)
        for node, kib in self.kib.items():
            if not floating:  # each VM on the node owns one of its cores
                kib = min(kib, own[node] * max(item.need[KIB] for item in items))
            load = free.load.get((node, "fast"), 0) if self.one_grade else 0
            time = max(unowned[node] * CORE_TIME - self._time(load), own[node] * CORE_TIME)
            places = (max(g.at_most - free.use_of(g)[node], 0) for g in self.apart)
            rooms.append((kib, free.room(node), own[node], time, *places))
        return tuple(rooms)

    def with_wider_pools(
        self, rooms: Sequence[Amount], items: Sequence[Item], found: Sequence[Shares]
    ) -> tuple[Amount, ...]:
        """The rooms with fewer cores to own, where a packing leaves a pool only one CPU.

        That can happen only on cores of one thread, where the smallest pool is two cores.
        """
        wider = list(rooms)
        for item, shares in zip(items, found, strict=True):
            for node in shares if self.threads == {1} and not item.need[CORES] else ():
                most = max(sum(c.node == self.nodes[node] for c in self.cores) - 2, 0)
                owned = (o.need[CORES] for o, at in zip(items, found, strict=True) if node in at)
                if sum(owned) > most:
                    room = rooms[node]
                    wider[node] = (*room[:CORES], min(room[CORES], most), *room[CORES + 1 :])
        return tuple(wider)

    def items(self) -> tuple[Item, ...]:
        """An item for each VM. Those of like VMs are worked out once."""
        known: dict[object, Item] = {}
        items = []
        for vm in self.vms:
            rules = tuple(vm.name in group.vms for group in self.groups)
            key = vm.likeness, vm.load, rules, vm.request.current and vm.name
            items.append(known.get(key) or known.setdefault(key, self._item(vm)))
        return tuple(items)

    def _item(self, vm: ResolvedVm) -> Item:
        """What a VM needs at least."""
        free, page = self.free, memory_unit(vm.pages[-1], vm.least_local_kib)
        kib = vm.least_local_kib + free.per_vm_kib
        reach = self._reach(vm)
        nodes_needed = fewest_to_reach(kib, reach.sizes)
        most_nodes = min(vm.request.constraints.max_nodes or len(self.nodes), len(self.nodes))
        cores, time = 0, max(self._time(vm.load), 1)  # even an idle VM needs a core to float on
        if vm.dedicated:
            least = min(nodes_needed, vm.vcpus)  # a core on each node that its memory needs
            counts = [max(cores_in_all(vm, t, free.host.arch), least) for t in self.threads]
            cores, most_nodes = min(counts), min(most_nodes, max(counts))
            time = cores * CORE_TIME
        plain_kib = kib if self.pools.isdisjoint(vm.pages) else 0
        apart = (int(vm.name in group.vms) for group in self.apart)
        nodes = reach.alone if most_nodes == 1 else reach.nodes
        need, least_pages = (kib, plain_kib, cores, time, *apart), ceil_div(MIN_CELL_KIB, page)
        return Item(need, nodes, most_nodes, free.per_vm_kib, page, least_pages)

    def _time(self, load: float) -> int:
        """The time that floating vCPUs need under the limit on load."""
        return int(load * CORE_TIME / self.limit / max(self.threads))

    def _reach(self, vm: ResolvedVm) -> _Reach:
        """Where a VM may run. Of its rules, only those with a VM in place limit that."""
        free = self.free
        rules = [g for g in self.groups if vm.name in g.vms and free.use_of(g, without=vm.name)]
        key = vm.confinement, vm.dedicated, vm.affinities, vm.name if rules else None
        if key not in self._reaches:
            admits = free.admission(rules, vm.name)
            unowned = (core for core in self.samples if core in free.cores or not vm.dedicated)
            usable = [core for core in unowned if vm.confinement.allows(core) and admits([core])]
            near = [c for c in usable if vm.device_steps([node_of(c)], [c.socket]) is not None]
            nodes = self._numbers(usable)
            sizes = [self.kib[self.nodes[number]] for number in nodes]
            self._reaches[key] = _Reach(nodes, self._numbers(near), sizes)
        return self._reaches[key]

    def _numbers(self, cores: Iterable[Core]) -> tuple[int, ...]:
        """The places of these cores' nodes among the rooms."""
        ids = set(map(node_of, cores))
        return tuple(number for number, node in enumerate(self.nodes) if node in ids)

    @property
    def exact(self) -> bool:
        """Whether the planner can follow any packing of these counts."""
        free = self.free
        own_memory = all(free.memory_node[node] == node for node in self.nodes)
        alike = self.one_grade and len(self.pools) <= 1
        simple = own_memory and alike and self.groups == self.apart
        return simple and not any(map(_is_special, self.vms))


def _is_special(vm: ResolvedVm) -> bool:
    """Whether a VM needs more of its nodes than some cores and memory."""
    by_l3 = vm.own_l3 or (vm.unit is not None and vm.request.per == "l3")
    mixed = vm.dedicated and vm.pool_vcpus
    near = any(affinity.required for affinity in vm.affinities)
    return bool(by_l3 or mixed or near or vm.memory_nodes or vm.fixed_cells or vm.extras)
