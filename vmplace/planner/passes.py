"""One pass over a task's VMs, which gives cores and memory to one kind of VM after another.

Existing VMs stay if they can. Dedicated VMs with a given size come next, then auto-sized ones and
entries with `count: max`. Shared VMs get what is left, or choose earlier where that is too little.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from vmplace.arithmetic import largest
from vmplace.capacity.free import Allocation, FreeResources
from vmplace.limits import MAX_VMS
from vmplace.model.constraints import Group
from vmplace.planner.budget import GLANCE, Budget
from vmplace.planner.dedicated import allocate
from vmplace.planner.growing import grown_allocation
from vmplace.planner.keep import present_allocation, present_pool, staying_order
from vmplace.planner.memory import size_memory
from vmplace.planner.packing.nodes import Packing, pack
from vmplace.planner.repack import allocate_shared, as_packed, balanced
from vmplace.planner.request.expand import member
from vmplace.planner.request.proportion import GUESSED_KIB_PER_VCPU
from vmplace.planner.request.resolve import ResolvedVm, natural
from vmplace.planner.request.shape import cores_in_all
from vmplace.planner.request.sizing import count_that_fits, fewest_vcpus, size_vcpus
from vmplace.planner.shared import CpuPools
from vmplace.planner.task import Task

USUAL_RATIO = 4  # vCPUs for each CPU that pools keep when dedicated VMs take all they can


class SharedVms(Enum):
    """When the shared VMs choose their pools."""

    LAST = auto()
    BEFORE_AUTO_SIZED = auto()  # which would take every core; the pools keep `USUAL_RATIO`
    FIRST = auto()  # packed together, and the pools keep as few cores as they can
    PACKED = auto()  # on the nodes that a packing of both kinds of VM gives them


_TIGHT = SharedVms.FIRST, SharedVms.PACKED


@dataclass
class Arrangement:
    """Allocations for the VMs that fit, and what is free after them."""

    free: FreeResources
    vms: dict[str, ResolvedVm]  # all of them, with their numbers of vCPUs chosen
    allocations: dict[str, Allocation] = field(default_factory=dict)
    stayed: set[str] = field(default_factory=set)  # existing VMs that keep their place
    proven: bool = True  # that nothing is better or, if a VM is left out, that they cannot fit
    steps: int = 0  # that the solver took
    may_improve: bool = False  # a longer search might find better places for the dedicated VMs
    pools_kept_spare: bool = False  # some pool was left more cores than it must have

    @property
    def left_out(self) -> list[ResolvedVm]:
        """The VMs that have no allocation."""
        return [vm for name, vm in self.vms.items() if name not in self.allocations]


def takes_all(task: Task) -> bool:
    """Whether some dedicated VM or entry takes all the cores that it can."""
    return any(vm.dedicated for vm in (*task.max_entries, *_auto_sized(task.vms)))


def with_members(
    entry: ResolvedVm, count: int, taken: Collection[str], groups: Sequence[Group]
) -> tuple[list[ResolvedVm], Sequence[Group]]:
    """More VMs for an entry, under names that are not `taken`, and the groups with those VMs."""
    names = [n for n in entry.request.names(max(2, len(taken) + count)) if n not in taken][:count]
    joined = [
        replace(g, vms=tuple(dict.fromkeys((*g.vms, *names)))) if entry.entry in g.vms else g
        for g in groups
    ]
    return [member(entry, name) for name in names], joined


def _memory_nodes_now(vm: ResolvedVm) -> int:
    return len(vm.request.current.memory_nodes) if vm.request.current else 0


def _auto_sized(vms: Sequence[ResolvedVm]) -> list[ResolvedVm]:
    return [vm for vm in vms if not vm.vcpus]


class Pass:
    """One pass over the VMs, on its own copy of the free resources.

    A `late` entry with `count: max` has one VM like any other, and gets more only at the end.
    """

    def __init__(
        self,
        task: Task,
        free: FreeResources,
        moving: Collection[str],
        late: Sequence[ResolvedVm],
        budget: Budget,
    ) -> None:
        self.budget = budget
        self.task, self.moving, self.groups, self.free = task, moving, task.groups, free.copy()
        self.found = Arrangement(self.free, {vm.name: vm for vm in task.vms})
        self.late, self.max_entries, self.searches = late, (*task.max_entries, *late), 0
        for entry in late:
            self._with_sizes(self._new_members(entry, 0))

    def run(self, shared: SharedVms) -> Arrangement:
        found = self.found
        self._keep_existing()
        self._grow_in_place()
        if shared is SharedVms.FIRST:
            self._place_shared(pack=True)
        if shared is not SharedVms.PACKED:
            self._hold_back_pools()
            if not self.budget.partial and self._plainly_too_many():
                return found
            self._allocate([vm for vm in found.left_out if vm.dedicated and vm.vcpus])
        elif not self._pack_both_kinds():
            return found
        if shared in (SharedVms.BEFORE_AUTO_SIZED, SharedVms.PACKED):
            self._place_shared()
        if takes_all(self.task) and shared not in _TIGHT:
            self._hold_back_pools(USUAL_RATIO)
        if auto_sized := _auto_sized([vm for vm in found.left_out if vm.dedicated]):
            self._allocate_largest(size_vcpus(self.free, auto_sized))
        self._fill([entry for entry in self.task.max_entries if entry.dedicated])
        if shared is SharedVms.LAST:
            self._place_shared()
        if self.late and not found.left_out:
            self._hold_back_pools(USUAL_RATIO)
            self._fill([entry for entry in self.late if entry.dedicated])
            self._fill([entry for entry in self.late if not entry.dedicated])
        self._drop_surplus()
        unsized = [vm for vm in found.vms.values() if not vm.memory_kib]
        if unsized and not found.left_out and not self.task.trial:
            found.allocations |= size_memory(unsized, found.allocations, self.free)
        found.vms = dict(sorted(found.vms.items(), key=lambda item: natural(item[0])))
        found.proven = found.proven and self.searches <= 1 and shared not in _TIGHT
        return found

    def _pools(self) -> CpuPools:
        return CpuPools(self.free, self.groups, self.task.spec.vcpus_per_cpu)

    def _keep_existing(self) -> None:
        """Keep each existing VM whose place meets its request. vmplace's own VMs choose first."""
        kept = self.found.allocations
        existing = [vm for vm in self.task.vms if vm.request.current and vm.name not in self.moving]
        for vm in sorted(existing, key=staying_order):
            if vm.dedicated and (alloc := present_allocation(vm, self.free, self.groups)):
                self.free.take(vm.name, alloc)
                kept[vm.name] = alloc
        pools = self._pools()
        for vm in sorted(existing, key=_memory_nodes_now):  # the least flexible first
            if vm.policy == "shared" and (alloc := present_pool(vm, pools)):
                pools.take(vm, alloc)
                kept[vm.name] = alloc
        self.found.stayed = set(kept)

    def _grow_in_place(self) -> None:
        """Give guests that grow more cores beside their own, of those that the pools can spare."""
        free, growing = self.free, [vm for vm in self.found.left_out if vm.grows and vm.dedicated]
        if not growing:
            return
        own = {}  # the cores that each has now, which neither a pool nor another of them may take
        for vm in growing:
            now = vm.request.current
            own[vm.name] = free.cores & free.host.cores_of(now.thread_cpus if now else ())
            free.cores -= own[vm.name]
        self._hold_back_pools(spare=False)
        for vm in growing:
            free.cores |= own[vm.name]
            if alloc := grown_allocation(vm, free, self.groups):
                free.take(vm.name, alloc)
                self.found.allocations[vm.name] = alloc
                self.found.proven = False

    def _plainly_too_many(self) -> bool:
        """Whether a packing shows, without a search, that the VMs with a size cannot all fit."""
        vms = [vm for vm in self.found.left_out if vm.vcpus]
        return pack(self.free, vms, self.groups, self.task.spec.vcpus_per_cpu, effort=0).proven

    def _pack_both_kinds(self) -> bool:
        """Place the VMs that have a size as one packing has them. False if there is none."""
        found, limit = self.found, self.task.spec.vcpus_per_cpu
        self._hold_back_pools(spare=False)
        vms = self._with_sizes([vm for vm in found.left_out if vm.vcpus])
        packing = pack(self.free, vms, self.groups, limit, self.budget.to_place)
        shared = [vm for vm in vms if not vm.dedicated]
        packed = as_packed(self._pools(), shared, packing) if shared else {}
        if shared and not packed:
            found.proven = found.proven and packing.proven
            return False
        found.allocations |= packed
        self._hold_back_pools(spare=False)
        self._allocate([vm for vm in vms if vm.dedicated], packed=packing)
        whole = [vm for vm in shared if len(packed[vm.name].nodes) == 1]
        found.allocations |= balanced(self._pools(), whole, packed)
        return True

    def _hold_back_pools(self, ratio: float = math.inf, *, spare: bool = True) -> None:
        """Close to dedicated VMs the cores that the floating vCPUs placed so far need.

        With `spare`, the pools also keep what they would like of the cores that are left over.
        """
        found, pools, arch = self.found, self._pools(), self.free.host.arch
        if shared := [name for name in found.allocations if found.vms[name].shares_a_pool]:
            threads = min((len(core.cpus) for core in self.free.cores), default=1)
            waiting = (vm for vm in (*found.left_out, *self.task.max_entries) if vm.dedicated)
            leave = sum(cores_in_all(vm, threads, arch) for vm in waiting) if spare else math.inf
            for name in shared:
                vm, alloc = found.vms[name], found.allocations[name]
                found.pools_kept_spare |= pools.hold_back(vm, alloc, ratio, leave)
            found.proven = False

    def _place_shared(self, pack: bool = False) -> None:
        found, pools = self.found, self._pools()
        sized = [vm for vm in found.left_out if not vm.dedicated and vm.vcpus]
        if pack:
            found.allocations |= pools.allocate(self._with_sizes(sized), pack)
        else:
            self._place_sized_shared(pools, self._with_sizes(sized))
        waiting = _auto_sized(found.left_out)
        if auto_sized := [vm for vm in waiting if not vm.dedicated]:
            sized = pools.size_vcpus(auto_sized, dedicated=len(waiting) - len(auto_sized))
            found.allocations |= pools.allocate(self._with_sizes(sized), pack)
        self._fill([entry for entry in self.task.max_entries if not entry.dedicated])
        if auto_sized or self.task.max_entries:
            found.proven = found.proven and all(vm.dedicated for vm in found.left_out)

    def _place_sized_shared(self, pools: CpuPools, vms: Sequence[ResolvedVm]) -> None:
        # Beside dedicated VMs that have just been placed, a later pass packs both kinds together.
        effort = self.budget.to_place * (GLANCE.to_place if self.searches else 1)
        placed, proven = allocate_shared(pools, vms, effort)
        self.found.allocations |= placed
        if len(placed) < len(vms):
            self.found.proven = self.found.proven and proven and not self.searches

    def _with_sizes(self, vms: Sequence[ResolvedVm]) -> list[ResolvedVm]:
        """Record the VMs' sizes. If the host's memory is unknown, the default is 1 GiB a vCPU."""
        guesses, kib = self.task.guesses_memory, GUESSED_KIB_PER_VCPU
        vms = [vm.resized(memory_kib=vm.vcpus * kib) if guesses(vm) else vm for vm in vms]
        self.found.vms |= {vm.name: vm for vm in vms}
        return list(vms)

    def _allocate(
        self, vms: Sequence[ResolvedVm], ratio: float | None = None, packed: Packing | None = None
    ) -> None:
        limit = self.task.spec.vcpus_per_cpu or ratio
        sized = self._with_sizes(vms)
        found, work = allocate(self.free, sized, self.groups, self.budget, limit, packed)
        self.found.allocations |= found
        self.found.proven = self.found.proven and work.proven
        self.found.steps += work.steps
        self.found.may_improve |= not work.proven
        self.searches += bool(vms)

    def _allocate_largest(self, vms: Sequence[ResolvedVm]) -> None:
        """Place VMs whose sizes were estimated, with fewer vCPUs if the estimate does not fit."""

        def capped(vcpus: int) -> list[ResolvedVm]:
            return [vm.resized(min(vm.vcpus, vcpus)) for vm in vms]

        def fits(vcpus: int) -> bool:
            sized = self._with_sizes(capped(vcpus))
            return len(allocate(self.free.copy(), sized, self.groups, GLANCE)[0]) == len(vms)

        threads = self.free.host.most_threads
        step = threads if all(vm.vcpus % threads == 0 for vm in vms) else 1
        most = step * largest(max(vm.vcpus for vm in vms) // step, lambda n: fits(n * step))
        if most or fits(1):
            self._allocate(capped(most or 1))
        else:
            self._allocate([vm.resized(fewest_vcpus(self.free, vm, len(vms))) for vm in vms])

    def _fill(self, entries: Sequence[ResolvedVm]) -> None:
        """Add VMs to entries with `count: max` until none fits, so planning again adds none."""
        stayed = [self.found.vms[name] for name in self.found.stayed]
        existing = {vm.entry for vm in stayed}
        if entries and all(entry.dedicated and entry.entry in existing for entry in entries):
            # Entries that have their VMs already do not grow into the pools of shared VMs.
            for cpus in {at.cpus for vm in stayed if (at := vm.request.current) and at.floating}:
                self.free.leave_to_pools(self.free.host.cores_of(cpus))
        for entry in entries:
            while self._add_to(entry):
                self._drop_surplus()

    def _add_to(self, entry: ResolvedVm) -> bool:
        """Add VMs to an entry, each on no more nodes than those that it has. True if any fit."""
        found, before = self.found, len(self.found.allocations)
        own = (at for name, at in found.allocations.items() if found.vms[name].entry == entry.entry)
        most_nodes = max((len(at.nodes) for at in own), default=entry.request.constraints.max_nodes)
        narrow = entry.within(most_nodes)
        if entry.dedicated:
            count = count_that_fits(self.free, narrow)
            self._allocate(self._new_members(entry, count), USUAL_RATIO)
        else:
            count = self._pools().count_that_fits(narrow)
            # They are placed as they were counted. Only an entry's first VM may overload a pool.
            limit = self.task.spec.vcpus_per_cpu or (1 if count else None)
            new = [
                vm.within(most_nodes) for vm in self._with_sizes(self._new_members(entry, count))
            ]
            found.allocations |= CpuPools(self.free, self.groups, limit).allocate(new)
        return len(found.allocations) > before

    def _new_members(self, entry: ResolvedVm, count: int) -> list[ResolvedVm]:
        """New VMs for an entry, under its unused names. If it has none yet, at least one."""
        vms, host = self.found.vms, self.free.host
        present = sum(vm.entry == entry.entry for vm in vms.values())
        for group in (g for g in self.groups if g.rule == "apart" and entry.entry in g.vms):
            count = min(count, group.at_most * len(group.units(host.cores)) - present)
        count = min(max(count, not present), MAX_VMS - len(vms))
        new, self.groups = with_members(entry, count, vms, self.groups)
        return new

    def _drop_surplus(self) -> None:
        """`count: max` is estimated, so forget the new VMs that did not fit, if another did."""
        found = self.found
        started = {found.vms[name].entry for name in found.allocations}
        started &= {entry.entry for entry in self.max_entries}
        for vm in (vm for vm in found.left_out if vm.entry in started and not vm.request.current):
            del found.vms[vm.name]
