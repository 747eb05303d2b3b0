"""New pins for the threads that float: pools of shared vCPUs, emulators and I/O threads.

No dedicated vCPU and no memory moves, and a running guest takes the change live.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import cache

from vmplace.arithmetic import grouped
from vmplace.audit.findings import Finding
from vmplace.audit.fix import rules
from vmplace.audit.fix.draft import Change, Draft, Obstacles
from vmplace.audit.fix.goal import state_for_moves
from vmplace.capacity.cpus import Confinement, iothread_cpus, own_l3_cpus, owned_cores
from vmplace.capacity.pools import what_is_left
from vmplace.capacity.taken import free_resources
from vmplace.host.model import CoreKind, cpus_of
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Placement
from vmplace.model.request import VmRequest
from vmplace.planner.guest.emulator import HelperCpus, balanced, idle_siblings, ordinary_cpus

_POOL_RULES = rules.FLOATING_THREADS | {"memory-remote", "socket-straddle", "mixed-core-types"}


def repin_threads(draft: Draft, obstacles: Obstacles) -> dict[str, Change]:
    """Take each pool, emulator and I/O thread off the CPUs where a finding says it must not be."""
    faulty = {
        name: own
        for name, findings in draft.at_fault(_POOL_RULES)
        if name not in obstacles
        if (own := [f for f in findings if draft.is_pooled(name) or _is_about_helpers(draft, f)])
    }
    if not faulty:
        return {}
    cpus, changes = _Cpus(draft, faulty.keys()), {}
    for name in sorted(faulty, key=draft.is_pooled):  # an emulator may take a core from the pools
        old, request = draft.vms[name].placement, draft.request(name)
        new = cpus.with_pool(old, request, {f.rule for f in faulty[name]})
        new = new if draft.vms[name].xen else cpus.with_helpers(new, request)
        if new != old:
            what = "its emulator is" if new.emulator != old.emulator else "its I/O threads are"
            what = f"{what} repinned" if new.pins == old.pins else _pool_change(old)
            changes[name] = draft.repair(name, new, what, faulty[name])
        else:
            obstacles[name] = "no free CPU would clear its finding"
    return changes


def _is_about_helpers(draft: Draft, finding: Finding) -> bool:
    if finding.rule not in rules.CLOSED_CPU:
        return finding.rule in rules.FLOATING_THREADS
    vm = draft.vms[finding.domains[0]]
    cpus = EMPTY.union(*vm.helpers.values(), *(vm.pools if vm.placement.shared_vcpus else ()))
    return not (cpus <= draft.host.cpus and cpus.isdisjoint(draft.set_aside))


def _pool_change(old: Placement) -> str:
    """Words for a change of pool. They name no CPUs, as a later step may change it again."""
    return "its CPU pool changes" if old.pool_cpus else "it gets a CPU pool"


class _Cpus:
    """The CPUs that floating threads may have, beside every dedicated vCPU of a draft."""

    def __init__(self, draft: Draft, repinned: Collection[str]) -> None:
        self.draft, self.scene, self.host = draft, draft.scene, draft.host
        state = state_for_moves(draft, repinned)
        free = free_resources(state)
        placements = [at for domain in state.domains for at in domain.placements]
        self.dedicated = self.host.whole_cores(c for at in placements for c in at.dedicated_cpus)
        self.closed = draft.set_aside
        self.host_cpus = free.reserve.cpus - self.dedicated - self.closed
        self.spare_cores = [core for core in self.host.cores if core in free.cores]
        self.spare_cores.sort(key=lambda core: not self.host.isolated.isdisjoint(core.cpus))
        owned = {core for at in placements for core in owned_cores(self.host, at)}
        shared = cpus_of((free.cores | free.floated) - owned)
        self.for_pools = shared - self.host.isolated - self.closed
        self.open = self.host.cpus - self.dedicated - self.closed
        threads = (iothread_cpus(self.host, domain) for domain in state.domains)
        self.open_to_pools = self.open.difference(self.host.isolated, draft.others_l3(""), *threads)
        self._pool = cache(self._pool_for)
        self._load: Counter[int] = Counter()  # the vCPUs that were put on each socket

    def with_pool(self, old: Placement, request: VmRequest, broken: Collection[str]) -> Placement:
        """A shared VM with its pool cut back to the CPUs that are open to it."""
        if old.shared_vcpus:
            return self._with_pool_beside(old)
        if request.cpus != "shared":
            return old
        pools = set(old.counted_pins)
        misplaced = any(not (pool or self.scene.balanced) <= self.open_to_pools for pool in pools)
        if not (misplaced or "mixed-core-types" in broken or rules.SCATTERED.intersection(broken)):
            return old
        socket = self._one_socket(old) if "socket-straddle" in broken else EMPTY
        cells = (cell for cell in old.cells if cell.mode != "interleave")
        pins, allowed = list(old.pins), self._allowed(old)
        homes = {v: cell.nodes & self.scene.full_nodes for cell in cells for v in cell.vcpus}
        for vcpu, pool in enumerate(old.pins):
            home = homes.get(vcpu, EMPTY) if "memory-remote" in broken or not pool else EMPTY
            pins[vcpu] = self._pool(pool, home or socket, allowed, old.vcpu_count)
        if not all(pins):
            return old
        cpus = EMPTY.union(*{pins[vcpu] for vcpu in old.counted_vcpus})
        following = {EMPTY, old.cpus}  # helpers that floated with the vCPUs go on doing so
        return replace(
            old,
            pins=tuple(pins),
            emulator=cpus if old.emulator in following else old.emulator,
            iothreads={t: cpus if pin in following else pin for t, pin in old.iothreads.items()},
            floating=True,
            automatic=False,
        )

    def _with_pool_beside(self, old: Placement) -> Placement:
        """A mixed VM whose floating vCPUs have an open pool, on the nodes of their cells' cores."""
        own, pins = old.own_cpus, list(old.pins)
        private = own_l3_cpus(self.host, old) & self.open - self.host.isolated
        kinds = self.scene.footprint(old.dedicated_cpus).kinds
        alike = cpus_of(core for core in self.host.cores if core.kind in kinds)
        allowed = alike & (private or self.for_pools)
        for cell in old.cells:
            cpus = [own[vcpu] for vcpu in cell.vcpus if vcpu in own] or old.dedicated_cpus
            floating, home = cell.vcpus & old.shared_vcpus, self.host.nodes_of(cpus)
            for vcpu in floating:
                pool = old.pins[vcpu] or self.scene.balanced
                if not pool <= self.open_to_pools | private:
                    pins[vcpu] = self._pool(pool, home, allowed, len(floating)) or pins[vcpu]
        return replace(old, pins=tuple(pins))

    def _one_socket(self, at: Placement) -> IdSet:
        """For a pool with unbound memory, the nodes of the least loaded socket that holds it."""
        cores = grouped(self.host.cores_of(at.cpus & self.for_pools), lambda core: core.socket)
        width = {socket: sum(len(core.cpus) for core in own) for socket, own in cores.items()}
        wide = [socket for socket in sorted(width) if width[socket] >= at.vcpu_count]
        if at.memory_nodes or not wide:
            return EMPTY
        socket = min(wide, key=lambda s: (self._load[s] + at.vcpu_count) / width[s])
        self._load[socket] += at.vcpu_count
        return frozenset(core.node for core in cores[socket] if core.node is not None)

    def _allowed(self, old: Placement) -> IdSet:
        """The CPUs for pools that meet a VM's recorded constraints."""
        limits = self.draft.confinement(old.name)
        limits = limits._replace(kind=limits.kind or self._one_kind(old))
        if limits == Confinement():
            return self.for_pools
        return self.for_pools & cpus_of(filter(limits.allows, self.host.cores))

    def _one_kind(self, old: Placement) -> CoreKind | None:
        """On a hybrid host, the kind that a pool has more of, if there are enough for a pool."""
        if not self.host.hybrid:
            return None
        offered = (self.host.core_of[cpu].kind for cpu in self.for_pools)
        kinds = [kind for kind, cpus in Counter(offered).items() if cpus > 1]
        now = Counter(self.host.core_of[cpu].kind for cpu in old.cpus & self.for_pools)
        return min(kinds, key=lambda kind: (-now[kind], kind), default=None)

    def _pool_for(self, old: IdSet, home: IdSet, allowed: IdSet, vcpus: int) -> IdSet:
        """What is left of a pool or, if that is too little, all that its nodes have for pools."""
        nodes = home or self.scene.footprint(old).nodes or frozenset(self.host.node_cores)
        offered = allowed & self.host.cpus_on(nodes)
        pool = what_is_left(old, offered, vcpus)
        return pool if len(pool) > 1 else EMPTY  # a pool of one CPU would be a one-to-one pin

    def with_helpers(self, old: Placement, request: VmRequest) -> Placement:
        """A VM with its emulator and I/O threads off dedicated, closed and offline CPUs."""
        host, idle = self.host, idle_siblings(self.host, old) - self.closed

        def spare(within: IdSet) -> IdSet:
            return balanced(host, idle & within) or self._take_core(within)

        closed = self.dedicated - idle | self.closed | self.draft.others_l3(old.name)
        helpers = HelperCpus(host, old, self.host_cpus, closed, spare)
        local = helpers.usable & host.cpus_on(helpers.nodes)

        @cache
        def replacement() -> IdSet:
            own = balanced(host, idle) if request.emulator == "sibling" else EMPTY
            return helpers.best(self._take_core(local) if request.emulator == "core" else own)

        def repaired_iothread(pin: IdSet) -> IdSet:
            if request.dedicated_iothreads and not (pin and pin <= self.open):
                return self._take_core(local) or repaired(pin)
            return repaired(pin)

        def repaired(pin: IdSet) -> IdSet:
            if pin in old.counted_pins and not old.dedicated_cpus:  # it is part of the pool
                return pin
            if not pin:
                return replacement() if old.dedicated_cpus & self.scene.balanced else pin
            left = balanced(host, pin & helpers.usable)
            # With no free CPU, it joins its vCPUs. Unpinned, it could run on a closed CPU again.
            usable = host.cpus - self.closed
            return left or replacement() or pin & usable or ordinary_cpus(old) & usable

        emulator = repaired(old.emulator)
        if emulator and (extra := helpers.to_start(emulator)):
            # CPUs far from the VM are given up, unless it would then have to share with a vCPU.
            is_far = host.nodes_of(emulator).isdisjoint(host.nodes_of(old.cpus) | old.memory_nodes)
            emulator = extra if is_far and extra.isdisjoint(old.cpus) else emulator | extra
        iothreads = {thread: repaired_iothread(pin) for thread, pin in old.iothreads.items()}
        return replace(old, emulator=emulator, iothreads=iothreads)

    def _take_core(self, within: IdSet) -> IdSet:
        """A pin to a free core among these CPUs, which nothing else then gets."""
        core = next((core for core in self.spare_cores if within.issuperset(core.cpus)), None)
        if core is None:
            return EMPTY
        self.spare_cores.remove(core)
        self.for_pools = self.for_pools.difference(core.cpus)
        return balanced(self.host, frozenset(core.cpus))
