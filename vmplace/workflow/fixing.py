"""A plan that clears an audit's findings, and moves as few VMs as it can."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from vmplace.audit.catalog import RULES
from vmplace.audit.cover import cover, suspects
from vmplace.audit.findings import Finding
from vmplace.audit.run import audit
from vmplace.audit.scene import Scene
from vmplace.audit.waivers import Waiver
from vmplace.domain.adopt import adopt
from vmplace.domain.notices import domain_notices
from vmplace.domain.read import read_domain
from vmplace.domain.write import place_domain
from vmplace.errors import DoesNotFitError, InputError
from vmplace.idset import EMPTY, IdSet
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.request import CpuPolicy, Spec, VmRequest
from vmplace.model.state import ExistingDomain
from vmplace.planner.plan import make_plan
from vmplace.planner.request.resolve import natural
from vmplace.workflow.auditing import Audit

_CAREFUL = 12  # rounds that each add a small cover; also the most VMs that are tried left in place
_EFFORT = 6000  # VMs in all the trial plans, which bounds the search on a host that is far too full
_WRONG_NODE = ("node-memory-overcommit", "socket-straddle", "device-remote-node")
_NO_PLAN_KEEPS = ("cpu-unavailable", "bind-to-unusable-node", "vcpu-pin-overlap")
_STAYS = "it stays where it is; apply completes its XML, and --live repins its threads"

_Names = frozenset[str]


@dataclass(frozen=True)
class Fix:
    """What `audit --fix` comes to."""

    plan: Plan | None  # None where no plan would help
    left: tuple[Finding, ...]  # the faults that there would still be once it is applied
    obstacles: tuple[str, ...]  # why domains that should move do not


@dataclass(frozen=True)
class _Outcome:
    """A plan, and the audit of the XML that `apply` would write for it."""

    movers: _Names
    plan: Plan | None
    scene: Scene
    left: tuple[Finding, ...]


def plan_fix(result: Audit, waivers: Sequence[Waiver] = ()) -> Fix:
    """Move a cover of the findings, audit the outcome, and move more only while some are left."""
    files = Counter(vm.file for vm in result.scene.vms if vm.file)
    for vm in result.scene.vms:
        if (name := vm.name) != vm.stored.name or files[vm.file or ""] > 1:
            raise InputError(
                f'a plan cannot name "{name}": its name or file is not its own, or not printable',
                "pass one file for each domain that is in use",
            )
    fixer = _Fixer(result, waivers)
    outcome = fixer.rewrite(fixer.trim(fixer.move()))
    named = {name for f in outcome.left if RULES[f.rule].remedy for name in f.domains}
    obstacles = tuple(why for name, why in sorted(fixer.refused.items()) if name in named)
    if plan := outcome.plan:
        plan = replace(plan, notices=(*plan.notices, *_notices(result, plan)))
    return Fix(plan, outcome.left, obstacles)


class _Fixer:
    def __init__(self, result: Audit, waivers: Sequence[Waiver]) -> None:
        self.result = result
        self.waivers = waivers
        self.scene = result.scene.as_defined()
        self.vms = {vm.name: vm for vm in self.scene.vms}
        self.requests: dict[str, VmRequest] = {}
        self.refused: dict[str, str] = {}
        for name in result.only.intersection(self.vms) if result.only else self.vms:
            try:
                self.requests[name] = self._request(name)
            except InputError as error:
                self.refused[name] = error.message
        by_cost = sorted((vm for vm in result.scene.vms if vm.name in self.requests), key=_cost)
        self.rank = {vm.name: i for i, vm in enumerate(by_cost)}
        self.homes = _homes(self.scene, result.report.faults)
        self.effort = 0
        self.attempt = cache(self._attempt)

    def move(self) -> _Outcome:
        """Move VMs until no finding has one left that can."""
        outcome = self._outcome(frozenset(), None)
        for number in range(len(self.rank)):
            movable = self.rank.keys() - outcome.movers - self.refused.keys()
            choices = suspects(outcome.scene, outcome.left, movable)
            more = cover(choices, self.rank) if number < _CAREFUL else set().union(*choices)
            if not more:
                break
            ordered = sorted(more, key=self.rank.__getitem__)
            outcome = self._widened(outcome.movers | more) or self._in_part(outcome, ordered)
        return outcome

    def trim(self, outcome: _Outcome) -> _Outcome:
        """Leave in place each VM whose move, in the end, clears nothing."""
        for name in sorted(outcome.movers, key=self.rank.__getitem__, reverse=True)[:_CAREFUL]:
            fewer = self.attempt(outcome.movers - {name})
            if isinstance(fewer, _Outcome) and _keys(fewer.left) <= _keys(outcome.left):
                outcome = fewer
        return outcome

    def rewrite(self, outcome: _Outcome) -> _Outcome:
        """Add the VMs that need no move: their XML lacks a setting, or is not how they run."""
        faulty = (f.domains for f in self.result.report.faults if RULES[f.rule].remedy)
        edited = {vm.name for vm in self.result.scene.vms if vm.edits} & set().union(*faulty)
        lacking = [f for f in outcome.left if RULES[f.rule].remedy == "rewrite"]
        names = edited.union(*(f.domains for f in lacking)) & self.requests.keys() - outcome.movers
        names -= {name for f in outcome.left if f.rule in _NO_PLAN_KEEPS for name in f.domains}
        if not names:
            return outcome
        left = self._with_staying(outcome, names).left
        helped = names & edited.union(*(f.domains for f in lacking if f not in left))
        return self._with_staying(outcome, helped) if helped else outcome

    def _request(self, name: str) -> VmRequest:
        source = self.result.scene.state.by_name[name]
        if manager := source.stored.managed_by:
            raise InputError(f'{manager} manages "{name}", and would undo a change', "fix it there")
        policy = None if source.stored.policy else _policy(self.scene, self.vms[name])
        modes = {cell.mode for cell in source.stored.placement.cells}
        loose = modes.pop() if modes in ({"interleave"}, {"preferred"}) else None
        request = VmRequest(name, cpus=policy, memory_mode=loose, domain=source.file or name)
        return adopt(self.result.definitions[name], request)

    def _plan(self, requests: Mapping[str, VmRequest]) -> Plan:
        xen = all(vm.xen for vm in self.scene.vms)
        spec = Spec(tuple(requests.values()), hypervisor="xen" if xen else None)
        plan = make_plan(self.result.scene.state, spec)
        asked = (replace(vm.request, nodes=self.requests[vm.name].nodes) for vm in plan.vms)
        vms = (replace(vm, request=request) for vm, request in zip(plan.vms, asked, strict=True))
        return replace(plan, vms=tuple(vms))  # domains record only the nodes that the user named

    def _attempt(self, movers: _Names) -> _Outcome | str:
        """The outcome of placing these VMs anew, beside their memory if they can; or why not."""
        free = {name: self.requests[name] for name in sorted(movers)}
        near = {
            name: replace(r, nodes=r.nodes or self.homes.get(name, EMPTY))
            for name, r in free.items()
        }
        found = self._with_emulator_cores(near)
        clear = isinstance(found, _Outcome) and not any(
            RULES[f.rule].remedy == "move" and movers.intersection(f.domains) for f in found.left
        )
        return found if clear or near == free else _better(found, self._with_emulator_cores(free))

    def _with_emulator_cores(self, requests: dict[str, VmRequest]) -> _Outcome | str:
        """An emulator that would have to share a vCPU's CPU gets a core, if there is one."""
        found = self._try(requests)
        left = () if isinstance(found, str) else found.left
        sharing = requests.keys() & {f.domains[0] for f in left if f.rule == "emulator-on-vcpu"}
        own = {name: replace(requests[name], emulator="core") for name in sharing}
        return _better(found, self._try(requests | own)) if own else found

    def _try(self, requests: Mapping[str, VmRequest]) -> _Outcome | str:
        if self.effort > _EFFORT:
            return "the search is at its limit; apply what it found, or name fewer domains"
        self.effort += len(requests) + len(self.vms) // 20
        try:
            return self._outcome(frozenset(requests), self._plan(requests) if requests else None)
        except (DoesNotFitError, InputError) as error:
            return error.message

    def _widened(self, movers: _Names) -> _Outcome | None:
        """The outcome for these VMs, with as many others as must make room."""
        others = [name for name in self.rank if name not in movers and not self.vms[name].dormant]
        attempts = (self.attempt(movers.union(others[:n])) for n in _doubling(len(others)))
        return next((found for found in attempts if isinstance(found, _Outcome)), None)

    def _in_part(self, outcome: _Outcome, more: list[str]) -> _Outcome:
        """Add those of `more` that fit, by halves."""
        found = self.attempt(outcome.movers.union(more))
        if isinstance(found, _Outcome):
            return found
        if len(more) == 1:
            self.refused[more[0]] = f'"{more[0]}" stays where it is: {found}'
            return outcome
        half = len(more) // 2
        return self._in_part(self._in_part(outcome, more[:half]), more[half:])

    def _with_staying(self, outcome: _Outcome, names: set[str]) -> _Outcome:
        plan = outcome.plan or self._plan({})
        vms = list(plan.vms)
        for name in names:
            request, placement = self.requests[name], self.vms[name].placement
            vm = PlannedVm(request, request.cpus or "dedicated", placement, (_STAYS,), kept=True)
            try:
                place_domain(self.result.definitions[name], vm, plan)
                vms.append(vm)
            except InputError as error:
                self.refused[name] = error.message
        vms.sort(key=lambda vm: natural(vm.name))
        planned = {vm.name for vm in vms}
        taken = tuple(held for held in plan.taken if held.name not in planned)
        return self._outcome(outcome.movers, replace(plan, vms=tuple(vms), taken=taken))

    def _outcome(self, movers: _Names, plan: Plan | None) -> _Outcome:
        written = dict(self._written(plan)) if plan else {}
        threads = {**self.scene.threads, **dict.fromkeys(written, ())}
        scene = replace(self.scene.with_vms((self.vms | written).values()), threads=threads)
        return _Outcome(movers, plan, scene, audit(scene, self.waivers, self.result.only).faults)

    def _written(self, plan: Plan) -> Iterator[tuple[str, ExistingDomain]]:
        for planned in plan.vms:
            name, old = planned.name, self.vms[planned.name]
            domain = read_domain(place_domain(self.result.definitions[name], planned, plan), name)
            if planned.kept and old.running:  # it is repinned, but its pages stay where they are
                yield name, replace(old, live=domain, stored=domain)
            else:
                yield name, ExistingDomain(name, domain, autostart=not old.dormant)


def _better(first: _Outcome | str, second: _Outcome | str) -> _Outcome | str:
    """The one that leaves fewer faults, or else the first."""
    if isinstance(first, str):
        return second
    return first if isinstance(second, str) or len(first.left) <= len(second.left) else second


def _notices(result: Audit, plan: Plan) -> Iterator[str]:
    running = {vm.name: vm.placement for vm in result.scene.vms if vm.running}
    for vm in plan.vms:
        yield from domain_notices(result.definitions[vm.name], vm, plan)
        now = running.get(vm.name, vm.placement)
        if now.memory_nodes != vm.placement.memory_nodes and now.cells[0].mode != "restrictive":
            yield f'the memory of "{vm.name}" moves only when it is shut down and started'


def _homes(scene: Scene, faults: Sequence[Finding]) -> dict[str, IdSet]:
    """The nodes that each VM's memory is on. A VM that stays on them needs no restart."""
    leaving = {name for f in faults if f.rule in _WRONG_NODE for name in f.domains}
    homes = {
        vm.name: vm.placement.memory_nodes or scene.footprint(vm.dedicated).nodes
        for vm in scene.vms
        if vm.name not in leaving
    }
    return {name: nodes for name, nodes in homes.items() if nodes and nodes <= scene.full_nodes}


def _keys(findings: Sequence[Finding]) -> set[tuple[str, tuple[str, ...]]]:
    return {(finding.rule, finding.domains) for finding in findings}


def _cost(vm: ExistingDomain) -> tuple[object, ...]:
    """Stopped VMs are the cheapest to move, then those that float, then the small ones."""
    return vm.running, bool(vm.dedicated), vm.placement.memory_kib, len(vm.pins), natural(vm.name)


def _policy(scene: Scene, vm: ExistingDomain) -> CpuPolicy:
    """The way in which a VM holds its CPUs now, which a fix keeps."""
    if not vm.pinned or any(len(scene.footprint(pool).cores) != 1 for pool in vm.pools):
        return "dedicated" if vm.dedicated or vm.placement.realtime_vcpus else "shared"
    cores = len(scene.footprint(vm.cpus).cores)
    flat = vm.placement.topology is None or vm.placement.topology.threads == 1
    spare_siblings = len(scene.whole_cores(vm.cpus)) > cores
    return "one-per-core" if flat and spare_siblings and cores == len(vm.pins) else "dedicated"


def _doubling(most: int) -> Iterator[int]:
    """0, 1, 2, 4 and so on, up to and with `most`."""
    count = 0
    while count < most:
        yield count
        count = count * 2 or 1
    yield most
