"""The search for the smallest sets of occupants whose moves make room for some VMs.

A VM picks some nodes and evicts from them until it fits. Those that it evicts then need a place
in turn. Iterative deepening allows one eviction in all, then two, and so on.
"""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from math import comb

from vmplace.arithmetic import fewest_to_reach, grouped
from vmplace.planner.moves.attempts import Names
from vmplace.planner.moves.room import Occupant, Room
from vmplace.planner.request.resolve import ResolvedVm

_STEPS_FOR_TIES = 300  # once a set is found, to find a cheaper one of its size
_MOST_NODE_SETS = 40  # beyond this, a VM that spans nodes tries only neighbours
_MOST_EVICTIONS = 200  # for one VM; each is a level of recursion

_Nodes = tuple[int, ...]


class EvictionSearch:
    """Proposes sets of occupants to move. `rank` orders them, cheapest to move first."""

    def __init__(
        self,
        room: Room,
        needy: Sequence[ResolvedVm],
        occupants: Sequence[Occupant],
        rank: Mapping[str, int],
    ) -> None:
        self.room, self.host, self.rank = room, room.host, rank
        self.occupants = {occupant.vm.name: occupant for occupant in occupants}
        self.on_node: dict[int | None, list[Occupant]] = defaultdict(list)
        for occupant in occupants:
            cores, memory = occupant.cores, occupant.memory
            for node in {*(core.node for core in cores), *(node for node, _ in memory)}:
                self.on_node[node].append(occupant)
        self.likeness = {occupant: self._likeness(occupant) for occupant in occupants}
        self.waiting = sorted(needy, key=_urgency)  # the most urgent is last
        self.evicted: set[str] = set()
        self.known: set[Names] = set()  # the sets that have been proposed
        self.most = self.steps = 0  # the evictions that are allowed, and the effort that is left
        self.next_most: int | None = None  # the fewest evictions that were refused as too many
        self._node_sets: dict[str, list[_Nodes]] = {}

    def smallest(self, steps: int) -> Iterator[Names]:
        """Sets of occupants that are not known yet: the smallest first, then the cheapest.

        A step is one test of whether a VM fits some nodes.
        """
        self.steps, self.next_most = steps + self._one_pass // 2, 1
        while self.next_most is not None and self.steps > 0:
            self.most, self.next_most = self.next_most, None
            yield from self._round()

    def greedy(self) -> Iterator[Names]:
        """The first sets that are found with any number of evictions allowed."""
        self.most, self.steps = len(self.occupants), _STEPS_FOR_TIES + 4 * self._one_pass
        yield from self._round()

    @property
    def _one_pass(self) -> int:
        """The steps that it takes to try each VM on each node."""
        return (len(self.waiting) + len(self.occupants)) * len(self.host.node_cores)

    def _round(self) -> list[Names]:
        """Depth first. Each generator on the stack holds one VM in a place while it is paused."""
        found: list[Names] = []
        stack, saved = [self._places()] if self.waiting else [], 0
        while stack:
            if not next(stack[-1], False):
                stack.pop()
            elif self.evicted in self.known:
                continue
            elif self.waiting:
                stack.append(self._places())
            else:
                if not found:
                    saved, self.steps = self.steps, _STEPS_FOR_TIES
                found.append(frozenset(self.evicted))
                self.known.add(found[-1])
                self.most = len(self.evicted)
        if found:
            self.steps, self.next_most = saved, self.most + 1
        return sorted(found, key=lambda names: (len(names), sum(self.rank[n] for n in names)))

    def _places(self) -> Iterator[bool]:
        """Put the most urgent VM in each place in turn: free ones first, then by evictions."""
        vm = self.waiting.pop()
        full = []
        for nodes in self._targets(vm):
            self.steps -= 1
            if self.steps <= 0:
                break
            if booking := self.room.booking(vm, nodes):
                self.room.book(booking)
                yield True
                self.room.book(booking, -1)
            else:
                full.append(nodes)
        if len(self.evicted) < self.most and self.steps > 0:
            options = [(nodes, self._in_the_way(vm, nodes)) for nodes in full]
            options.sort(key=lambda option: self._promise(vm, *option))
            for nodes, occupants in options:
                yield from self._evictions(vm, nodes, occupants)
        elif full:
            self._allow_later(len(self.evicted) + 1)
        self.waiting.append(vm)

    def _evictions(
        self, vm: ResolvedVm, nodes: _Nodes, occupants: Sequence[Occupant]
    ) -> Iterator[bool]:
        """Evict these occupants, in each way that makes the VM fit the nodes."""
        tried = set()
        for number, occupant in enumerate(occupants):
            if self.likeness[occupant] in tried:
                continue
            tried.add(self.likeness[occupant])
            fewest = self._fewest(vm, nodes, occupants[number:])
            if self.steps <= 0 or fewest > _MOST_EVICTIONS:
                return
            if len(self.evicted) + fewest > self.most:
                self._allow_later(len(self.evicted) + fewest)
                return
            self.steps -= 1
            self._evict(occupant)
            if booking := self.room.booking(vm, nodes):
                self.room.book(booking)
                yield True
                self.room.book(booking, -1)
            else:
                yield from self._evictions(vm, nodes, occupants[number + 1 :])
            self._bring_back(occupant)

    def _evict(self, occupant: Occupant) -> None:
        self.room.occupy(occupant, -1)
        self.evicted.add(occupant.vm.name)
        insort(self.waiting, occupant.vm, key=_urgency)

    def _bring_back(self, occupant: Occupant) -> None:
        self.waiting[:] = [vm for vm in self.waiting if vm is not occupant.vm]
        self.evicted.remove(occupant.vm.name)
        self.room.occupy(occupant)

    def _allow_later(self, count: int) -> None:
        if count <= len(self.occupants):
            self.next_most = min(self.next_most or count, count)

    def _in_the_way(self, vm: ResolvedVm, nodes: _Nodes) -> list[Occupant]:
        """The occupants that share a group with the VM, then those of the nodes, largest first.

        Any that is no smaller than the VM comes last, as it is as hard to place.
        """
        mates = {name for group in self.room.groups if vm.name in group.vms for name in group.vms}
        homes = {*nodes, *(self.room.free.memory_node[node] for node in nodes)}
        found = {occupant for node in homes for occupant in self.on_node[node]}
        found.update(self.occupants[name] for name in mates & self.occupants.keys())
        cores, kib = self.room.lack(vm, nodes)

        def order(occupant: Occupant) -> tuple[bool, bool, float, int]:
            name, other = occupant.vm.name, occupant.vm
            as_large = other.vcpus >= vm.vcpus and other.memory_kib >= vm.memory_kib
            helps = min(len(occupant.cores), cores) / (cores or 1)
            helps += min(occupant.memory.total(), kib) / (kib or 1)
            return name not in mates, as_large, -helps, self.rank[name]

        return sorted((o for o in found if o.vm.name not in self.evicted), key=order)

    def _promise(
        self, vm: ResolvedVm, nodes: _Nodes, occupants: Sequence[Occupant]
    ) -> tuple[int, tuple[int, int]]:
        return self._fewest(vm, nodes, occupants), self.room.lack(vm, nodes)

    def _fewest(self, vm: ResolvedVm, nodes: _Nodes, occupants: Sequence[Occupant]) -> int:
        """A lower bound on the evictions that these nodes need, and at least one."""
        cores, kib = self.room.lack(vm, nodes)
        for_cores = _count_to_reach(cores, [len(occupant.cores) for occupant in occupants])
        return max(for_cores, _count_to_reach(kib, [o.memory.total() for o in occupants]))

    def _targets(self, vm: ResolvedVm) -> list[_Nodes]:
        """Each node that the VM may use, then the sets of nodes that it may span."""
        if vm.name not in self._node_sets:
            host = self.host
            nodes = [node for node in host.node_cores if node in (vm.cpu_nodes or host.node_cores)]
            sets = [
                *((node,) for node in nodes),
                *self._spans(nodes, vm.request.constraints.max_nodes),
            ]
            self._node_sets[vm.name] = [
                nodes
                for nodes in dict.fromkeys(sets)
                if not vm.affinities or vm.device_steps(nodes, self._sockets(nodes)) is not None
            ]
        return self._node_sets[vm.name]

    def _spans(self, nodes: Sequence[int], most: int | None) -> Iterator[_Nodes]:
        if most is None or most >= len(nodes):
            by_socket = grouped(nodes, lambda node: min(self._sockets([node])))
            yield from map(tuple, (*by_socket.values(), nodes))
        elif most > 1 and comb(len(nodes), most) <= _MOST_NODE_SETS:
            yield from combinations(nodes, most)
        elif most > 1:
            for first in nodes:
                near = sorted(nodes, key=lambda node: self.host.remoteness(first, node))
                yield tuple(sorted(near[:most]))

    def _sockets(self, nodes: Sequence[int]) -> set[int]:
        return {core.socket for node in nodes for core in self.host.node_cores[node]}

    def _likeness(self, occupant: Occupant) -> object:
        """What is equal for two occupants if it makes no difference which of them moves."""
        vm, room = occupant.vm, self.room
        cores = Counter((core.node, core.kind, room.holders[core]) for core in occupant.cores)
        groups = tuple(vm.name in group.vms for group in room.groups)
        return vm.likeness, frozenset(cores.items()), frozenset(occupant.memory.items()), groups


def _urgency(vm: ResolvedVm) -> tuple[bool, bool, int, int]:
    """Dedicated VMs choose before shared ones, those of one node first, and of them the largest."""
    return (
        vm.dedicated,
        vm.request.constraints.max_nodes == 1 or len(vm.cpu_nodes) == 1,
        vm.vcpus,
        vm.memory_kib,
    )


def _count_to_reach(amount: int, gains: Sequence[int]) -> int:
    """How many of the largest gains add up to the amount: too many to try, if all do not."""
    return fewest_to_reach(amount, gains) if gains and sum(gains) >= amount else _MOST_EVICTIONS + 1
