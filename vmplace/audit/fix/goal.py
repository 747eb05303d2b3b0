"""From findings to a goal: the fewest VMs whose vCPUs or memory have to move."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from vmplace.audit.findings import Finding
from vmplace.audit.fix import rules
from vmplace.audit.fix.draft import Draft
from vmplace.capacity.memory import overcommitted
from vmplace.idset import EMPTY
from vmplace.model.state import ExistingDomain, HostState
from vmplace.planner.moves.cover import Conflict, cover
from vmplace.planner.moves.domains import move_cost


@dataclass(frozen=True)
class Goal:
    """The VMs that have to move, each with the findings that it moves for, cheapest first."""

    movers: Mapping[str, Sequence[Finding]]
    leaving: frozenset[str]  # the movers that have to leave their node
    yielding: frozenset[str]  # VMs whose pool or emulator will be repinned around the movers


def choose_goal(draft: Draft, fixed: Collection[str], reluctant: Collection[str] = ()) -> Goal:
    """Move each VM that is wrong in itself, and as few more as end the conflicts between VMs.

    The `fixed` ones do not move. A `reluctant` one moves only if that saves a move.
    """
    before = draft.job.scene.state.by_name

    def cost(name: str) -> tuple[object, ...]:
        changes_anyway = name in draft.changes or any(
            rules.at_fault(finding) == (name,) for finding in draft.against.get(name, ())
        )
        return name in reluctant, not changes_anyway, move_cost(before[name])

    order = sorted((name for name in draft.job.requests if name not in fixed), key=cost)
    rank = {name: i for i, name in enumerate(order)}
    movers = {name: own for name in rank if (own := _own_faults(draft, name))}
    memory = list(_memory_conflicts(draft, rank))
    conflicts = [*memory, *_core_conflicts(draft, rank)]
    chosen = movers.keys() | cover((c.without(movers) for c, _ in conflicts), rank)
    leaving = {n for n, own in movers.items() if any(f.rule in rules.WRONG_NODE for f in own)}
    leaving |= cover((c.among(chosen).without(leaving) for c, _ in memory), rank)
    for conflict, finding in conflicts:
        needed = leaving if finding.rule in rules.WRONG_NODE else chosen
        for name in needed.intersection(conflict.weights):
            movers.setdefault(name, []).append(finding)
    intruders, victims = _intrusions(draft, rank, movers.keys())
    movers |= victims
    return Goal({n: movers[n] for n in order if n in movers}, frozenset(leaving), intruders)


def _own_faults(draft: Draft, name: str) -> list[Finding]:
    """The findings about this VM alone that other cores would clear."""
    findings = [f for f in draft.against.get(name, ()) if f.domains == (name,)]
    wanted = rules.WRONG_CORES | rules.WRONG_NODE
    if name not in draft.against or draft.is_pooled(name):
        return [f for f in findings if f.rule in rules.AWAY_FROM_IO]
    vm = draft.vms[name]
    cpus = vm.dedicated if vm.placement.shared_vcpus else vm.cpus
    if cpus <= draft.host.cpus and cpus.isdisjoint(draft.set_aside):
        wanted -= rules.CLOSED_CPU
    if not _has_false_siblings(draft, vm):  # hidden siblings need a topology, not other cores
        wanted -= {"smt-sibling-mismatch"}
    # A mixed VM's pool is repinned like any other. These vCPUs are to have a CPU or a core each.
    pins = [pin for vcpu, pin in vm.pins.items() if vcpu not in vm.placement.shared_vcpus]
    if any(len(pin) > 1 for pin in pins):
        wanted |= {"range-on-isolated-cpus"}
    own = [f for f in findings if f.rule in wanted and f.rule != "node-memory-overcommit"]
    intrudes = {
        "shared-on-dedicated": len(pins) > len(vm.own),
        "l3-not-own": not vm.dedicated.isdisjoint(draft.others_l3(name)),
    }
    return own + [finding for finding in draft.against[name] if intrudes.get(finding.rule)]


def _has_false_siblings(draft: Draft, vm: ExistingDomain) -> bool:
    threads = vm.placement.seen_topology.threads
    own = (vcpu for vcpu in vm.pins if vcpu not in vm.placement.shared_vcpus)
    pairs = {(vcpu // threads, draft.scene.footprint(vm.pins[vcpu]).cores) for vcpu in own}
    return len(pairs) > len({guest_core for guest_core, _ in pairs})


def _core_conflicts(draft: Draft, rank: Mapping[str, int]) -> Iterator[tuple[Conflict, Finding]]:
    """One conflict for each core with dedicated vCPUs of several VMs.

    In a crowd, the audit does not report every pair, so the cores are counted here.
    """
    holders = defaultdict(list)
    for name, findings in draft.against.items():
        if overlap := next((f for f in findings if f.rule in rules.OVERLAP), None):
            for core in draft.scene.footprint(draft.vms[name].dedicated).cores:
                holders[core].append((name, overlap))
    about = {frozenset(f.domains): f for f in draft.faults if f.rule in rules.OVERLAP}
    for names, first in {frozenset(dict(held)): held[0][1] for held in holders.values()}.items():
        if len(names) > 1:
            yield Conflict.over_one(names).among(rank), about.get(names, first)
    for finding in (f for f in draft.faults if f.rule == "no-housekeeping-cpu"):
        yield Conflict(dict.fromkeys(finding.domains, 1), 1).among(rank), finding


def _memory_conflicts(draft: Draft, rank: Mapping[str, int]) -> Iterator[tuple[Conflict, Finding]]:
    """One conflict for each overfull set of nodes, unless no moves can relieve it."""
    for finding in (f for f in draft.faults if f.rule == "node-memory-overcommit"):
        placements = {name: draft.vms[name].placement for name in finding.domains}
        for short, claims in overcommitted(draft.host, placements):
            weights: Counter[str] = Counter()
            for claim in (c for c in claims if c.nodes <= short.nodes and c.name in rank):
                weights[claim.name] += claim.amount
            if weights.total() >= short.need - short.room:
                yield Conflict(weights, short.need - short.room), finding


def _intrusions(
    draft: Draft, rank: Mapping[str, int], movers: Collection[str]
) -> tuple[frozenset[str], dict[str, list[Finding]]]:
    """The VMs whose pool or emulator is to be repinned, and the victims that move instead.

    A victim moves if that leaves several other VMs untouched, or if the intruder may not change.
    """
    intruders = {name for name, _ in draft.at_fault(rules.FLOATING_THREADS)}
    by_victim = defaultdict(list)
    for finding in (f for f in draft.faults if f.rule in rules.INTRUSION):
        intruder, *victims = finding.domains
        untouched = intruder not in draft.changes and intruder not in movers
        only_fault = all(f.domains == finding.domains for f in draft.against[intruder])
        if len(victims) == 1 and untouched and only_fault and draft.vms[intruder].pinned:
            by_victim[victims[0]].append(finding)
    moving = {}
    for victim, findings in by_victim.items():
        spared = {finding.domains[0] for finding in findings}
        if victim in rank and (victim in movers or len(spared) > 1 or not spared <= intruders):
            intruders -= spared
            moving[victim] = findings
    return frozenset(intruders), {v: found for v, found in moving.items() if v not in movers}


def state_for_moves(draft: Draft, yielding: Collection[str]) -> HostState:
    """The state in which movers look for room, without what will make way for them.

    The `yielding` VMs' pools and emulators are about to be repinned. Memory that is tied to no node
    goes wherever there is room, and a fix adds nothing to the total.
    """

    def lifted(vm: ExistingDomain) -> ExistingDomain:
        at = vm.stored.placement
        tied = at.memory_nodes or at.dedicated_cpus or at.on_huge_pages or at.locked
        if not (tied or vm.stored.hostdevs or vm.edits):
            at = replace(
                at, cells=tuple(replace(cell, memory_kib=0, devices=()) for cell in at.cells)
            )
        if vm.name in yielding:
            floating = range(len(at.pins)) if draft.is_pooled(vm.name) else at.shared_vcpus
            pins = tuple(EMPTY if vcpu in floating else pin for vcpu, pin in enumerate(at.pins))
            at = replace(
                at, pins=pins, emulator=EMPTY, iothreads=dict.fromkeys(at.iothreads, EMPTY)
            )
        if at is vm.stored.placement:
            return vm
        stored = replace(vm.stored, placement=at)
        return replace(vm, stored=stored, live=vm.live if vm.edits else vm.live and stored)

    return replace(draft.state, domains=tuple(map(lifted, draft.state.domains)))
