"""Giving a VM other cores while its memory, and all that its guest sees, stay as they are.

Only the vCPUs that are on a wrong core move, and a running guest takes the change live.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import cycle

from vmplace.audit.fix import rules
from vmplace.audit.fix.draft import Change, Draft, Obstacles
from vmplace.audit.fix.goal import Goal, choose_goal, state_for_moves
from vmplace.audit.fix.threads import repin_threads
from vmplace.capacity.cpus import floated_cores, owned_cores
from vmplace.capacity.taken import free_resources
from vmplace.host.model import Core
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Cell, Placement
from vmplace.phrases import named

_GuestCore = list[int]  # vCPUs that belong on one host core


def repin(draft: Draft, obstacles: Obstacles) -> dict[str, Change]:
    """Repin the fewest VMs that end the conflicts, as far as their own nodes have room."""
    goal = choose_goal(draft, obstacles)
    changes = _repin_all(draft, goal, goal.leaving, anywhere=False)
    if stuck := goal.movers.keys() - changes.keys() - goal.leaving:
        other = choose_goal(draft, obstacles, reluctant=stuck)
        if other.movers.keys() != goal.movers.keys():
            second = _repin_all(draft, other, other.leaving, anywhere=False)
            return max(changes, second, key=len)
    return changes


def repin_anyway(draft: Draft, obstacles: Obstacles) -> dict[str, Change]:
    """The last resort, for VMs that could not move with their memory: any cores of their own.

    If one side of a conflict finds none, the other side is tried.
    """
    fixed = set(obstacles)
    while (goal := choose_goal(draft, fixed)).movers:
        if changes := _repin_all(draft, goal, (), anywhere=True):
            return changes
        fixed |= goal.movers.keys()
    return {}


def _repin_all(
    draft: Draft, goal: Goal, skip: Collection[str], anywhere: bool
) -> dict[str, Change]:
    waiting = {
        name: own
        for name, findings in goal.movers.items()
        if name not in skip and _can_repin(draft, name, anywhere)
        if (own := [f for f in findings if f.rule not in rules.WRONG_NODE])
    }
    if not waiting:
        return {}
    cores, changes, progress = _Cores(draft, goal.yielding), {}, True
    while progress:  # the cores that one VM leaves may be those that another waits for
        progress = False
        for name, findings in list(waiting.items()):
            old = draft.vms[name].placement
            new = _Repin(draft, cores, name, {f.rule for f in findings}, anywhere).placement()
            if new and new.pins != old.pins:
                cores.move(old, new)
                changes[name] = draft.repair(name, new, _repinned(old, new), waiting.pop(name))
                progress = True
    # A finding about a closed CPU is cleared only when the emulator has left it too.
    closed = {name for name, _ in draft.at_fault(rules.CLOSED_CPU) if name in changes}
    if closed:
        others = dict.fromkeys(draft.job.requests.keys() - closed, "")
        changes |= repin_threads(draft.with_changes(changes)[0], others)
    return changes


def _can_repin(draft: Draft, name: str, anywhere: bool) -> bool:
    """Whether a VM's vCPUs can be given other cores without the planner.

    Only the planner keeps a VM to its L3 groups, or true to the caches that it is told of.
    """
    request = draft.request(name)
    by_cache = request.constraints.largest_l3 or draft.vms[name].placement.cache_passthrough
    by_group = request.constraints.per_l3 or request.constraints.own_l3
    return not (draft.is_pooled(name) or by_group or (by_cache and not anywhere))


def _repinned(old: Placement, new: Placement) -> str:
    moved = [vcpu for vcpu, pin in enumerate(new.pins) if pin != old.pins[vcpu]]
    return f"{named('vCPU', moved)} {'are' if moved[1:] else 'is'} repinned"


class _Cores:
    """Who is on each core, while VMs are repinned one after another."""

    def __init__(self, draft: Draft, yielding: Collection[str]) -> None:
        self.host = host = draft.host
        state = state_for_moves(draft, yielding)
        kept = free_resources(state).reserve.cpus
        self.closed = host.cores_of(kept | draft.set_aside | draft.others_l3(""))
        self.users: dict[Core, set[str]] = defaultdict(set)
        pools, helpers = {}, set()
        for domain in state.domains:
            may_move = domain.name in draft.job.requests and not draft.is_pooled(domain.name)
            for at in domain.placements:
                helpers.update(at.helper_pins)
                if may_move or at.dedicated_cpus:
                    for core in owned_cores(host, at) | floated_cores(host, at):
                        self.users[core].add(domain.name)
                else:
                    pools[frozenset(at.pins)] = at  # hundreds of VMs may share one pool
        self.closed.update(*(floated_cores(host, at) for at in pools.values()))
        self.with_helpers = host.cores_of(EMPTY.union(*helpers))

    def open_to(self, name: str, core: Core) -> bool:
        """Whether a VM may have this core."""
        return core not in self.closed and self.users[core] <= {name}

    def move(self, old: Placement, new: Placement) -> None:
        """Note that a VM has left some cores for others."""
        for core in floated_cores(self.host, old) - owned_cores(self.host, new):
            self.users[core].discard(old.name)
        for core in self.host.cores_of(new.cpus):
            self.users[core].add(new.name)


class _Repin:
    """The search for one VM's cores, cell by cell."""

    def __init__(
        self, draft: Draft, cores: _Cores, name: str, broken: Collection[str], anywhere: bool
    ) -> None:
        self.scene, self.host, self.cores, self.name = draft.scene, draft.host, cores, name
        self.limits, self.old = draft.confinement(name), draft.vms[name].placement
        self.scattered = not rules.SCATTERED.isdisjoint(broken)
        self.anywhere = anywhere and not (rules.OVERLAP | rules.CLOSED_CPU).isdisjoint(broken)
        self.cpus = self.old.dedicated_cpus if self.old.shared_vcpus else self.old.cpus
        self.present = self.scene.footprint(self.cpus)
        self.isolated = not self.cpus.isdisjoint(self.host.isolated)
        self.pool = floated_cores(self.host, self.old) - self.host.cores_of(self.cpus)
        self.keeps_nodes = draft.keeps_nodes(name)

    def placement(self) -> Placement | None:
        """The VM on cores of one kind that are open to it, or None if there are too few."""
        have = Counter(core.kind for core in self.host.cores_of(self.cpus))
        kinds = [kind for kind, _ in have.most_common()] or ["fast", "slow"]
        for kind in [self.limits.kind] if self.limits.kind else kinds:
            pins, used = list(self.old.pins), set(self.pool)
            if all(self._place_cell(cell, kind, pins, used) for cell in self.old.cells):
                new = replace(self.old, pins=tuple(pins), automatic=False, floating=False)
                return self._in_its_style(new)
        return None

    def _in_its_style(self, new: Placement) -> Placement:
        """The VM pinned to whole cores if it was, unless some are isolated, where that fails."""
        own = {v: self.host.whole_cores(new.pins[v]) for v in range(len(new.pins))}
        own = {vcpu: pin for vcpu, pin in own.items() if vcpu not in self.old.shared_vcpus}
        if not self.old.core_pins or any(pin & self.host.isolated for pin in own.values()):
            return new.on(self.host)
        pins = tuple(own.get(vcpu, pin) for vcpu, pin in enumerate(new.pins))
        return replace(new, pins=pins).on(self.host)

    def _place_cell(self, cell: Cell, kind: str, pins: list[IdSet], used: set[Core]) -> bool:
        guest_cores = self._guest_cores(cell)
        if not guest_cores:
            return True
        threads = max(map(len, guest_cores))
        for nodes in self._node_choices(cell):
            candidates = [
                core
                for node in nodes
                for core in self.host.node_cores.get(node, ())
                if core.kind == kind and core not in used
                if self.host.guest_threads(len(core.cpus)) >= threads
                if self.limits.allows(core) and self.cores.open_to(self.name, core)
            ]
            if len(candidates) >= len(guest_cores):
                for vcpus, core in self._match(guest_cores, self._compact(candidates, guest_cores)):
                    used.add(core)
                    self._pin(vcpus, core, pins)
                return True
        return False

    def _compact(self, candidates: list[Core], guest_cores: list[_GuestCore]) -> list[Core]:
        """The cores to choose from: for a guest in one L3 group, those of groups that hold it.

        A second group would need a new topology, so it is used only if no group has room.
        """
        room = Counter(core.l3 for core in candidates)
        roomy = [core for core in candidates if room[core.l3] >= len(guest_cores)]
        return roomy if roomy and len(self.present.l3_groups) == 1 else candidates

    def _guest_cores(self, cell: Cell) -> list[_GuestCore]:
        """The siblings that the guest is told of or, if it is told of none, those that it has."""
        old, threads = self.old, self.old.seen_topology.threads
        found: dict[object, _GuestCore] = defaultdict(list)
        seen = set()
        for vcpu in sorted(cell.vcpus - old.shared_vcpus - old.spare_vcpus):
            cpu = old.own_cpus.get(vcpu)
            if threads > 1:
                found[vcpu // threads].append(vcpu)
            elif cpu is not None and cpu in self.host.cpus and cpu not in seen:
                found[self.host.core_of[cpu]].append(vcpu)
            else:
                found[vcpu].append(vcpu)
            seen.add(cpu)
        return list(found.values())

    def _node_choices(self, cell: Cell) -> Iterator[Sequence[int]]:
        """The lists of nodes that a cell's vCPUs may go to, best first."""
        cpus = EMPTY.union(*(self.old.pins[vcpu] for vcpu in cell.vcpus - self.old.shared_vcpus))
        now = Counter(core.node for core in self.host.cores_of(cpus) if core.node is not None)
        memory = EMPTY if cell.mode == "interleave" else cell.nodes & self.scene.full_nodes
        choices: list[Sequence[int]] = [sorted(now)]
        if self.scattered or not now:
            homes = sorted(memory or now, key=lambda node: (-now[node], node))
            choices = [[node] for node in homes] + choices * self.anywhere
        if self.anywhere:
            near = min(memory or now or self.host.node_cores)
            others = sorted(self.host.node_cores, key=lambda n: self.host.remoteness(n, near))
            choices += [*([node] for node in others), others]
        return (nodes for nodes in choices if not self.keeps_nodes or now.keys() == set(nodes))

    def _match(
        self, guest_cores: list[_GuestCore], candidates: list[Core]
    ) -> Iterator[tuple[_GuestCore, Core]]:
        """Each guest core stays on a host core that it has, if it can. The rest come close by."""
        spare, homeless, kept = dict.fromkeys(candidates), [], []
        for vcpus in guest_cores:
            pins = (self.old.pins[vcpu] for vcpu in vcpus)
            held = (self.scene.footprint(pin).cores for pin in pins)
            cores = (self.host.core_of[min(first)] for first in held if len(first) == 1)
            if core := next((core for core in cores if core in spare), None):
                del spare[core]
                kept.append(core)
                yield vcpus, core
            else:
                homeless.append(vcpus)
        kept_l3, room = {core.l3 for core in kept}, Counter(core.l3 for core in spare)

        def cost(core: Core) -> tuple[object, ...]:
            # The L3 group that holds them all with least to spare, or else the emptiest.
            fit = room[core.l3] - len(homeless)
            return (
                self.host.isolated.isdisjoint(core.cpus) == self.isolated,
                core in self.cores.with_helpers,
                core.l3 not in kept_l3,
                (fit < 0, abs(fit), core.l3 or 0),
                core.cpus[0] not in self.present.cores,
            )

        yield from zip(homeless, sorted(spare, key=cost), strict=False)

    def _pin(self, vcpus: _GuestCore, core: Core, pins: list[IdSet]) -> None:
        """Give each vCPU a thread of the core. One that has its own thread there keeps it."""
        threads, moving = list(core.cpus), []
        for vcpu in vcpus:
            if (cpu := self.old.own_cpus.get(vcpu)) in threads:
                threads.remove(cpu)
                pins[vcpu] = frozenset([cpu])
            else:
                moving.append(vcpu)
        for vcpu, cpu in zip(moving, cycle(threads or core.cpus)):  # POWER8 has one for all
            pins[vcpu] = frozenset([cpu])
