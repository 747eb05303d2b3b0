"""Placing VMs anew, where no smaller change clears their findings."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from vmplace.arithmetic import ceil_div
from vmplace.audit.findings import Finding
from vmplace.audit.fix import rules
from vmplace.audit.fix.draft import Change, Draft, Obstacles
from vmplace.audit.fix.goal import Goal, choose_goal, state_for_moves
from vmplace.capacity.cpus import own_l3_cpus
from vmplace.capacity.memory import page_size
from vmplace.capacity.taken import free_resources, reserve_of
from vmplace.errors import DoesNotFitError, InputError
from vmplace.model.diff import diff
from vmplace.model.plan import Concession, Plan, PlannedVm
from vmplace.model.request import Spec, VmRequest
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.planner.moves.fewest import fewest_moves
from vmplace.planner.nofit import causes
from vmplace.planner.nofit.shortfall import Shortfall

# Findings that say nothing against the guest's topology and cells.
_ANY_SHAPE = (
    rules.OVERLAP
    | rules.FLOATING_THREADS
    | rules.BINDING
    | rules.WRONG_NODE
    | {"mixed-core-types", "no-housekeeping-cpu"}
)
_MAKES_ROOM = "the host is short of cores, and it can make room by using every thread of its own"
_WHETHER_IT_MOVES = ("moves", "stays")  # codes of reasons
_DENSER = Concession("a core for each vCPU: the host has too few, so its vCPUs use every thread")


@dataclass(frozen=True)
class _Attempt:
    """One call of the search for the fewest moves."""

    goal: Goal
    staying: Mapping[str, Sequence[Finding]]  # planned anew, but on their own cores if they can
    again: Mapping[str, Sequence[Finding]] = field(default_factory=dict)  # moved once already
    reshape: bool = False  # guests may get another topology and cells, which takes a restart
    others: bool = False  # VMs that are well placed may make room
    denser: Sequence[str] = ()  # these go from one vCPU on each core to one on each thread

    @property
    def movers(self) -> dict[str, Sequence[Finding]]:
        """The VMs that get new cores, with the findings that each moves for."""
        making_room = dict.fromkeys(self.denser, ())
        return {**making_room, **self.again, **self.goal.movers}

    @property
    def planned(self) -> dict[str, Sequence[Finding]]:
        """All the VMs that the planner is given."""
        return {**self.movers, **self.staying}


@dataclass(frozen=True)
class _Failure:
    """The VMs that an attempt found no room for."""

    names: Collection[str]
    cause: Shortfall | str

    def why(self, name: str) -> str:
        """The reason for one of them."""
        if isinstance(self.cause, str):
            return self.cause
        found = self.cause.found
        cause = causes.alone(found.free, found.vms[name]) if name in found.vms else None
        return cause or "no placement was found that has room for it"


def relocate(draft: Draft, obstacles: Obstacles) -> dict[str, Change]:
    """Place anew the VMs that have to move, and as few others as must make room."""
    goal = choose_goal(draft, obstacles)
    needs_more = rules.FLOATING_THREADS | rules.OVERLAP | rules.WRONG_NODE | {"no-housekeeping-cpu"}
    staying = {
        name: findings
        for name in draft.job.requests
        if name not in goal.movers and name not in obstacles and not draft.is_pooled(name)
        if (findings := [f for f in draft.against.get(name, ()) if f.rule not in needs_more])
    }
    return _search(draft, _Attempt(goal, staying), obstacles)


def relocate_pools(draft: Draft, obstacles: Obstacles) -> dict[str, Change]:
    """Give a new pool to each shared VM that is still at fault once its own has been cut back."""
    movers = {
        name: findings
        for name, request in draft.job.requests.items()
        if name not in obstacles and request.cpus == "shared"
        if (findings := [f for f in draft.against.get(name, ()) if rules.at_fault(f) == (name,)])
    }
    return _search(draft, _Attempt(Goal(movers, frozenset(), frozenset()), {}), obstacles)


def _search(draft: Draft, first: _Attempt, obstacles: Obstacles) -> dict[str, Change]:
    """Try with more and more freedom. If nothing fits them all, move those that fit."""
    if not first.planned:
        return {}
    for attempts in _wider(draft, first, obstacles):
        if plans := [found for found in attempts if not isinstance(found, _Failure)]:
            return min(plans, key=lambda changes: len(changes.keys() - draft.changes.keys()))
    return _in_part(draft, first, obstacles)


def _wider(
    draft: Draft, first: _Attempt, obstacles: Obstacles
) -> Iterator[list[dict[str, Change] | _Failure]]:
    """The results of attempts, mildest first. Of those in one list, the fewest moves win."""
    again = replace(first, again={n: f for n, f in _moved(draft).items() if n not in obstacles})
    freer = replace(again, reshape=True)
    short = _cores_short(draft, freer)
    if short <= 0:
        yield [found := _try(draft, first, obstacles)]
        if again.again:
            yield [_try(draft, again, obstacles)]
        yield [_try(draft, freer, obstacles)]
        # The other side of a conflict may be easier to move.
        stuck = found.names if isinstance(found, _Failure) else ()
        other = choose_goal(draft, {*obstacles, *stuck})
        conflicts = all(len(f.domains) > 1 for n in stuck for f in first.goal.movers.get(n, ()))
        instead = conflicts and not other.movers.keys() <= first.goal.movers.keys()
        attempts = [replace(freer, goal=other)] * instead + [replace(freer, others=True)]
        yield [_try(draft, attempt, obstacles) for attempt in attempts]
    # As few VMs as free the missing cores become denser; then twice as many, and so on.
    saved = _savings(draft, freer, obstacles)
    count = bisect_left(list(accumulate(saved.values())), short) + 1
    while count <= len(saved):
        yield [_try(draft, replace(freer, denser=list(saved)[:count]), obstacles)]
        count = min(2 * count, len(saved)) if count < len(saved) else count + 1
    if saved and sum(saved.values()) >= short:
        yield [_try(draft, replace(freer, denser=list(saved), others=True), obstacles)]


def _fewest_cores(draft: Draft, name: str, dense: bool = False) -> int:
    """The cores that a dedicated VM needs at the least."""
    at, host = draft.vms[name].placement, draft.host
    vcpus = at.vcpu_count - len(at.shared_vcpus)
    one_each = draft.request(name).cpus == "one-per-core" and not dense
    return vcpus if one_each else ceil_div(vcpus, host.guest_threads(host.most_threads))


def _cores_short(draft: Draft, attempt: _Attempt) -> int:
    """How many more cores the VMs need than the host has left, whichever others make room."""
    free = free_resources(state_for_moves(draft, attempt.goal.yielding).without(attempt.planned))
    need = sum(_fewest_cores(draft, n) for n in attempt.planned if not draft.is_pooled(n))
    return need - len(free.cores | free.floated)


def _savings(draft: Draft, attempt: _Attempt, obstacles: Obstacles) -> dict[str, int]:
    """The cores that each VM would free by using every thread. Those that move anyway come first.

    A VM keeps a core for each vCPU if its record says that this was asked for.
    """
    before, planned = draft.job.scene.state.by_name, attempt.planned
    saved = {
        name: _fewest_cores(draft, name) - _fewest_cores(draft, name, dense=True)
        for name, request in draft.job.requests.items()
        if name not in obstacles
        and not (before[name].stored.placed_by_vmplace or request.existing.fixed_topology)
    }
    order = sorted(saved, key=lambda name: (name not in planned, -saved[name]))
    return {name: saved[name] for name in order if saved[name] > 0}


def _in_part(draft: Draft, attempt: _Attempt, obstacles: Obstacles) -> dict[str, Change]:
    """Leave out the VMs that do not fit until the rest do. Those stay, and hold their place."""
    while planned := attempt.planned:
        denser = [name for name in _savings(draft, attempt, obstacles) if name in planned]
        found = _try(draft, replace(attempt, reshape=True, denser=denser), obstacles)
        if not isinstance(found, _Failure):
            milder = (attempt, replace(attempt, reshape=True))
            results = (_try(draft, one, obstacles) for one in milder)
            return next((one for one in results if not isinstance(one, _Failure)), found)
        stuck = planned.keys() & found.names or planned.keys()
        obstacles.update({name: found.why(name) for name in stuck})
        movers = {n: own for n, own in attempt.goal.movers.items() if n not in stuck}
        staying = {n: own for n, own in attempt.staying.items() if n not in stuck}
        attempt = _Attempt(replace(attempt.goal, movers=movers), staying)
    return {}


def _moved(draft: Draft) -> dict[str, Sequence[Finding]]:
    """The VMs whose dedicated vCPUs this fix has moved for a finding."""
    before = draft.job.scene.state.by_name
    return {
        name: change.findings
        for name, change in draft.changes.items()
        if change.findings and not draft.is_pooled(name)
        if change.vm.placement.pins != before[name].stored.placement.pins
    }


def _try(draft: Draft, attempt: _Attempt, obstacles: Obstacles) -> dict[str, Change] | _Failure:
    goal, planned = attempt.goal, attempt.planned
    state = state_for_moves(draft, goal.yielding - planned.keys())
    denser = set(attempt.denser)

    def request(name: str) -> VmRequest:
        """What the planner is asked for a VM, which is now where the draft has it."""
        own = draft.request(name).changed(current=draft.vms[name].placement)
        if _has_emulator_core(draft, name):
            own = replace(own, emulator=own.emulator or "core")
        if name in denser:
            return replace(own, cpus="dedicated")
        findings = planned.get(name, ())
        if (attempt.reshape and name in planned) or any(f.rule not in _ANY_SHAPE for f in findings):
            return own
        return own.changed(fixed_topology=True, fixed_cells=True)

    asked = _within_pools(draft, state.without(planned), [request(name) for name in planned])
    # A guest that gets a new topology restarts anyway, so it need not stay beside its memory.
    leaving = goal.leaving | denser
    must_move = {
        name: rules.because(own) if own else _MAKES_ROOM
        for name, own in planned.items()
        if name not in attempt.staying
    }
    others = [
        request(name)
        for name in (draft.job.requests if attempt.others else ())
        if name not in planned and name not in obstacles and state.by_name[name].holds_resources
        if not (draft.is_pooled(name) and (name in goal.yielding or not draft.vms[name].pinned))
    ]
    try:
        spec = Spec(asked, hypervisor=draft.job.hypervisor)
        plan = fewest_moves(state, spec, must_move, others, leaving=leaving)
    except (InputError, DoesNotFitError) as error:
        return _Failure([name for name in planned if name in error.subjects], error.message)
    if not isinstance(plan, Plan):
        return _Failure(plan.left_out, plan)
    return {
        vm.name: _change(draft, vm, planned.get(vm.name, ()))
        for vm in (_with_sound_helpers(draft, vm, plan) for vm in plan.vms)
        if diff(draft.vms[vm.name].placement, vm.placement)
    }


def _has_emulator_core(draft: Draft, name: str) -> bool:
    """Whether a real-time guest's emulator has a core of its own, which it needs at a new place."""
    at, host = draft.vms[name].placement, draft.host
    if not at.realtime_vcpus or len(host.cores_of(at.emulator)) != 1:
        return False
    others = (vm.placement.thread_cpus for vm in draft.scene.vms if vm.name != name)
    return host.whole_cores(at.emulator).isdisjoint(
        at.cpus.union(reserve_of(draft.state).cpus, *others)
    )


def _with_sound_helpers(draft: Draft, vm: PlannedVm, plan: Plan) -> PlannedVm:
    """A VM that stays on its nodes keeps the emulator and I/O thread pins that nothing faults."""
    host, old, new = draft.host, draft.vms[vm.name].placement, vm.placement
    others = [other.placement for other in plan.vms if other is not vm]
    taken = new.dedicated_cpus.union(*(at.thread_cpus for at in others)) - plan.host_cpus
    taken = taken.union(*(own_l3_cpus(host, at) for at in others))
    stays = len({(host.nodes_of(at.cpus), at.memory_nodes) for at in (old, new)}) == 1
    faulted = any(f.rule in rules.HELPERS for f in draft.against.get(vm.name, ()))
    free = all(pin and taken.isdisjoint(pin) for pin in old.helper_pins)
    if faulted or old.helper_pins == new.helper_pins or not (stays and free and new.dedicated_cpus):
        return vm
    return replace(
        vm,
        placement=replace(new, emulator=old.emulator, iothreads=old.iothreads),
        reasons=tuple(why for why in vm.reasons if not why.code.startswith("emulator-")),
        given_up=tuple(c for c in vm.given_up if rules.FLOATING_THREADS.isdisjoint(c.rules)),
    )


def _within_pools(draft: Draft, rest: HostState, asked: list[VmRequest]) -> tuple[VmRequest, ...]:
    """The requests, with each VM on huge pages kept to the nodes that have its pages free.

    A plan may grow a pool of huge pages, but a fix may not.
    """
    huge = [r for r in asked if r.current and r.current.on_huge_pages and r.memory_mode is None]
    free, steered = free_resources(rest) if huge else None, {}
    for request in huge:
        cell = draft.vms[request.name].placement.cells[0]
        if free and ("hugepage-node-shortfall", request.name) not in draft.marks:
            size = page_size(draft.host, cell)
            idle = {n: free.idle.get((free.memory_node[n], size), 0) for n in draft.host.node_cores}
            nodes = frozenset(node for node, kib in idle.items() if kib >= cell.memory_kib)
            nodes = nodes & request.constraints.nodes if request.constraints.nodes else nodes
            if nodes and request.constraints.nodes <= draft.host.node_cores.keys():
                steered[request.name] = request.changed(nodes=nodes)
    return tuple(steered.get(request.name, request) for request in asked)


def _change(draft: Draft, vm: PlannedVm, findings: Sequence[Finding]) -> Change:
    """A planned VM, with its own request in place of the one that steered the planner."""
    own, earlier = draft.job.requests[vm.name], draft.changes.get(vm.name)
    reasons = vm.reasons
    if findings := tuple(dict.fromkeys((*(earlier.findings if earlier else ()), *findings))):
        stays = own.current is not None and own.current.cpus == vm.placement.cpus
        what = "keeps its CPUs in a new layout" if stays else "moves"
        first = Notice("moves", f"{what}, as {rules.because(findings)}")
        # The planner says what changed since the fix's last step, and `first` since its start.
        reasons = (first, *(why for why in reasons if why.code not in _WHETHER_IT_MOVES))
    given_up = (*vm.given_up, *([_DENSER] if vm.policy != own.cpus else []))
    request = replace(own, cpus=vm.policy)
    return Change(replace(vm, request=request, reasons=reasons, given_up=given_up), tuple(findings))
