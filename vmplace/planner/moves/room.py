"""An estimate of what fits where, in cores and memory by node, that is cheap to change and undo.

It only proposes moves: the planner checks each of them, and chooses the cores.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from vmplace.arithmetic import grouped
from vmplace.capacity.free import FreeResources, Grade, grade
from vmplace.capacity.memory import MemoryUse
from vmplace.host.model import Core
from vmplace.model.constraints import Group
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.request.shape import cores_in_all

_Choice = tuple[int, Mapping[int, Sequence[int]]]  # the cores that a VM needs; the bins, by node


@dataclass(frozen=True, eq=False)
class Occupant:
    """An existing VM that may move, and what its move would free."""

    vm: ResolvedVm  # as it would be placed anew
    cores: frozenset[Core]  # the free ones that it closes to dedicated VMs; these may overlap
    memory: MemoryUse
    runs_on: Collection[Core]


@dataclass(frozen=True)
class Booking:
    """What a VM would take."""

    vm: ResolvedVm
    cores: Mapping[int, int]  # how many, from each bin of like cores
    memory: MemoryUse
    runs_on: Sequence[Core]  # one core of each of its nodes


class Room:
    """Free cores and memory, beside occupants that can leave and come back."""

    def __init__(
        self, free: FreeResources, groups: Sequence[Group], occupants: Sequence[Occupant] = ()
    ) -> None:
        """`free` is what there would be without the occupants."""
        self.host, self.groups, self.free = free.host, groups, free.copy()
        self.free.fix_spanning()
        bins = free.bins()
        self.sample = [cores[0] for cores in bins]  # a core that stands for each bin
        self.spare = [len(cores) for cores in bins]
        self.bin_of = {core: number for number, cores in enumerate(bins) for core in cores}
        self.node_bins = grouped(range(len(bins)), lambda number: self.sample[number].node)
        self.holders: Counter[Core] = Counter()
        self.floaters = Counter({core.node: 1 for core in free.floated})  # shared VMs, by node
        self._known_choices: dict[tuple[object, ...], list[_Choice]] = {}
        for occupant in occupants:
            self.occupy(occupant)

    def occupy(self, occupant: Occupant, sign: int = 1) -> None:
        """Count an occupant as present, or with sign -1 as gone."""
        for core in occupant.cores:
            before = self.holders[core]
            self.holders[core] += sign
            self.spare[self.bin_of[core]] += bool(before) - bool(before + sign)
        self._count(occupant, sign)

    def book(self, booking: Booking, sign: int = 1) -> None:
        """Count a VM as placed, or with sign -1 take that back."""
        for number, count in booking.cores.items():
            self.spare[number] -= sign * count
        self._count(booking, sign)

    def _count(self, holder: Occupant | Booking, sign: int) -> None:
        for (node, page_kib), kib in holder.memory.items():
            self.free.charge(node, page_kib, sign * kib)
        if self.groups:
            self.free.note_home(holder.vm.name, holder.runs_on if sign > 0 else ())
        if not holder.vm.dedicated:
            for on in {core.node for core in holder.runs_on}:
                self.floaters[on] += sign

    def lack(self, vm: ResolvedVm, nodes: Sequence[int]) -> tuple[int, int]:
        """The cores and the KiB that these nodes lack in all, for this VM."""
        kib = max(self._kib_needed(vm) - self.free.total_room(nodes, vm.pages), 0)
        if not vm.dedicated and any(self.floaters[node] for node in nodes):
            return 0, kib
        lacking = (
            needed - sum(map(self._spare_in, bins.values()))
            for needed, bins in self._choices(vm, nodes)
        )
        return max(min(lacking, default=len(self.host.cores)), 0), kib

    def booking(self, vm: ResolvedVm, nodes: Sequence[int]) -> Booking | None:
        """What the VM would take of these nodes, or None if they have no room for it."""
        if self.groups:
            nodes = [node for node in nodes if self._admits_on(vm, node)]
        if not vm.dedicated and (booking := self._in_a_pool(vm, nodes)):
            return booking
        for needed, bins in self._choices(vm, nodes):
            spare = {node: count for node in bins if (count := self._spare_in(bins[node]))}
            if sum(spare.values()) >= needed and (counts := self._divide(vm, needed, spare)):
                cores = dict(pair for n in counts for pair in self._draw(bins[n], counts[n]))
                if booking := self._with_memory(vm, cores, sorted(counts, key=spare.__getitem__)):
                    return booking
        return None

    def _in_a_pool(self, vm: ResolvedVm, nodes: Sequence[int]) -> Booking | None:
        """The booking of a shared VM on nodes where others float already, which takes no core."""
        return self._with_memory(vm, {}, [node for node in nodes if self.floaters[node]])

    def _admits_on(self, vm: ResolvedVm, node: int) -> bool:
        samples = {core.l3: core for core in self.host.node_cores[node]}
        return any(self._admits(vm, [core]) for core in samples.values())

    def _admits(self, vm: ResolvedVm, cores: Collection[Core]) -> bool:
        return self.free.admits(self.groups, vm.name, cores)

    def _choices(self, vm: ResolvedVm, nodes: Sequence[int]) -> list[_Choice]:
        """One for each grade of core that the VM may use on these nodes, fast ones first."""
        key = vm.name, *nodes
        if key not in self._known_choices:
            bins: dict[Grade, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
            for node in nodes:
                for number in self.node_bins.get(node, ()):
                    if vm.confinement.allows(core := self.sample[number]):
                        bins[grade(core)][node].append(number)
            self._known_choices[key] = [
                (cores_in_all(vm, threads, self.host.arch) if vm.dedicated else 1, by_node)
                for (_, threads), by_node in sorted(bins.items())
            ]
        return self._known_choices[key]

    def _spare_in(self, bins: Sequence[int]) -> int:
        return sum(map(self.spare.__getitem__, bins))

    def _kib_needed(self, vm: ResolvedVm) -> int:
        """The memory that has to be beside its vCPUs."""
        return self.free.per_vm_kib + vm.least_local_kib

    def _divide(self, vm: ResolvedVm, cores: int, spare: Mapping[int, int]) -> dict[int, int]:
        """One core on each node that its memory needs, and the rest where memory is scarcest."""
        room = {node: self.free.total_room([node], vm.pages) for node in spare}
        counts, kib = dict.fromkeys(spare, 0), self._kib_needed(vm)
        for node in sorted(spare, key=lambda node: -room[node])[: max(cores, vm.vcpus)]:
            if kib > 0:
                counts[node], kib, cores = 1, kib - room[node], cores - 1
        for node in sorted(spare, key=lambda node: room[node] / spare[node]):
            more = max(min(cores, spare[node] - counts[node]), 0) if room[node] else 0
            counts[node], cores = counts[node] + more, cores - more
        return {} if cores > 0 else {node: count for node, count in counts.items() if count}

    def _draw(self, bins: Sequence[int], count: int) -> Iterator[tuple[int, int]]:
        for number in bins:
            taken = min(count, self.spare[number])
            count -= taken
            yield number, taken

    def _with_memory(
        self, vm: ResolvedVm, cores: Mapping[int, int], nodes: Sequence[int]
    ) -> Booking | None:
        """The booking with memory from these nodes, which give all that they have in turn."""
        runs_on = [self.host.node_cores[node][0] for node in nodes]
        if not nodes or not self._admits(vm, runs_on):
            return None
        homes = dict.fromkeys(self.free.memory_node[node] for node in nodes)
        for page_kib in vm.pages:
            memory: MemoryUse = Counter()
            kib = self._kib_needed(vm)
            for home in homes:
                memory[home, page_kib] = min(kib, self.free.room(home, page_kib))
                kib -= memory[home, page_kib]
            if not kib:
                return Booking(vm, cores, memory, runs_on)
        return None
