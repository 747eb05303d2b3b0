"""A fix in the making: the changes so far, and the audit of the host as they would leave it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from vmplace.arithmetic import lists_by_key
from vmplace.audit.catalog import RULES
from vmplace.audit.findings import Finding
from vmplace.audit.fix.rules import Mark, at_fault, badness, because, is_minor, marks
from vmplace.audit.scene import Scene
from vmplace.capacity.cpus import Confinement, own_l3_cpus
from vmplace.errors import InputError, UnchangeableError
from vmplace.host.model import Host, Hypervisor
from vmplace.idset import EMPTY, IdSet
from vmplace.model.diff import When, diff
from vmplace.model.domain import Domain
from vmplace.model.placement import Placement
from vmplace.model.plan import PlannedVm
from vmplace.model.request import VmRequest
from vmplace.model.state import ExistingDomain, HostState
from vmplace.notice import Notice


@dataclass(frozen=True)
class Job:
    """What a fix starts from. The caller supplies two pure functions, to audit and to write XML."""

    scene: Scene  # as it was audited
    requests: Mapping[str, VmRequest]  # of the domains that may change
    faults: Callable[[Scene], tuple[Finding, ...]]  # the audit's errors and warnings, less waivers
    written: Callable[[PlannedVm], Domain]  # the XML that apply would write; raises InputError
    hypervisor: Hypervisor | None = None


@dataclass(frozen=True)
class Change:
    """A new placement for one domain."""

    vm: PlannedVm
    findings: tuple[Finding, ...]  # what it is for; none if the VM only makes room


@dataclass(frozen=True, eq=False)
class Draft:
    """The changes so far."""

    job: Job
    scene: Scene  # every domain as it is defined once the changes are applied
    changes: Mapping[str, Change] = field(default_factory=dict)

    @property
    def host(self) -> Host:
        """The host."""
        return self.scene.host

    @cached_property
    def set_aside(self) -> IdSet:
        """The CPUs of the cores that are set aside."""
        return self.host.whole_cores(self.scene.state.policy.set_aside_cpus)

    @cached_property
    def vms(self) -> Mapping[str, ExistingDomain]:
        """The domains of the scene, by name."""
        return self.scene.state.by_name

    @cached_property
    def state(self) -> HostState:
        """What is taken. A guest that is left alone also holds the CPUs that it runs on now."""
        before = self.job.scene.state
        domains = (self.vms[d.name] if d.name in self.changes else d for d in before.domains)
        return replace(before, domains=tuple(domains))

    @cached_property
    def faults(self) -> tuple[Finding, ...]:
        """The errors and warnings that are left."""
        return self.job.faults(self.scene)

    @cached_property
    def marks(self) -> Mapping[Mark, Finding]:
        """Those faults, by rule and domain."""
        return marks(self.faults)

    @cached_property
    def against(self) -> Mapping[str, Sequence[Finding]]:
        """For each domain at fault, a finding of each rule that a new placement can clear."""
        marked = ((name, finding) for (_, name), finding in self.marks.items())
        return lists_by_key((name, f) for name, f in marked if RULES[f.rule].remedy == "move")

    @cached_property
    def _grouped(self) -> frozenset[str]:
        """The domains that are recorded to be apart from others, or together with them."""
        return frozenset(name for group in self.scene.state.groups for name in group.vms)

    @cached_property
    def _own_l3(self) -> Mapping[str, IdSet]:
        owners = (vm for vm in self.scene.vms if vm.stored.constraints.own_l3)
        return {vm.name: own_l3_cpus(self.host, vm.stored.placement) for vm in owners}

    def others_l3(self, name: str) -> IdSet:
        """The CPUs of the L3 groups that other domains than this one have to themselves."""
        return EMPTY.union(*(cpus for owner, cpus in self._own_l3.items() if owner != name))

    def at_fault(self, rules: Collection[str]) -> Iterator[tuple[str, list[Finding]]]:
        """Each domain that may change and is at fault under these rules, with those findings."""
        for name in self.job.requests:
            if findings := [f for f in self.against.get(name, ()) if f.rule in rules]:
                yield name, findings

    def request(self, name: str) -> VmRequest:
        """A domain's request, with the way of holding CPUs that it has in this draft."""
        return self.changes[name].vm.request if name in self.changes else self.job.requests[name]

    def is_pooled(self, name: str) -> bool:
        """Whether a domain that may change has no cores of its own."""
        return self.request(name).cpus in ("shared", "auto")

    def keeps_nodes(self, name: str) -> bool:
        """Whether a domain has constraints that only the planner can check on other nodes."""
        asked = self.request(name).constraints
        return bool(asked.near or asked.max_nodes) or name in self._grouped

    def confinement(self, name: str) -> Confinement:
        """The cores that a domain's vCPUs may be repinned to without asking the planner."""
        cpus = self.vms[name].placement.cpus
        limits = Confinement.of(self.host, self.request(name).constraints, cpus)
        if any(group.level == "l3" and name in group.vms for group in self.scene.state.groups):
            limits = limits._replace(units=frozenset(core.l3 for core in self.host.cores_of(cpus)))
        return limits._replace(nodes=self.host.nodes_of(cpus)) if self.keeps_nodes(name) else limits

    def repair(
        self, name: str, placement: Placement, what: str, findings: Sequence[Finding]
    ) -> Change:
        """A change to part of a domain's placement, on top of any earlier change to it."""
        request = self.request(name)
        unchanged = Change(PlannedVm(request, request.cpus or "dedicated", placement), ())
        earlier = self.changes.get(name, unchanged)
        reasons = (*earlier.vm.reasons, Notice("repaired", f"{what}, as {because(findings)}"))
        vm = replace(earlier.vm, placement=placement, reasons=reasons)
        return Change(vm, (*earlier.findings, *findings))

    def with_changes(self, changes: Mapping[str, Change]) -> tuple["Draft", dict[str, str]]:
        """The draft with these changes, and the error for each whose XML cannot be written."""
        written, errors = {}, {}
        for name, change in changes.items():
            try:
                written[name] = _redefined(self.vms[name], self.job.written(change.vm))
            except InputError as error:
                errors[name] = error.message
        # `apply --live` puts every thread on its pin.
        threads = {n: () if n in written else seen for n, seen in self.scene.threads.items()}
        scene = replace(self.scene.with_vms({**self.vms, **written}.values()), threads=threads)
        return Draft(self.job, scene, {**self.changes, **changes}), errors


def _redefined(vm: ExistingDomain, domain: Domain) -> ExistingDomain:
    """The domain with a new definition.

    A guest runs on if it can take the change live. Otherwise it counts as it next starts.
    """
    if vm.live and not diff(vm.live.placement, domain.placement).at(When.NEXT_START):
        return replace(vm, stored=domain, live=domain)
    if not vm.persistent:
        raise UnchangeableError("it is transient, and the change would take a restart", "define it")
    return replace(vm, stored=domain, live=None, autostart=vm.autostart or vm.running)


# Why each domain was left as it is. A step changes none of these, and may add to them.
Obstacles = dict[str, str]
Step = Callable[[Draft, Obstacles], Mapping[str, Change]]


def take_step(draft: Draft, step: Step, obstacles: Obstacles) -> Draft:
    """The draft with a step's changes, if they make it better. Else the same draft.

    Changes that do harm are barred, and the step is asked again without them.
    """
    while changes := step(draft, obstacles):
        after, barred = draft.with_changes(changes)
        barred = barred or _harm(draft, after, changes.keys()) or _in_vain(draft, after, changes)
        if not barred:
            better = badness(after.marks.values()) < badness(draft.marks.values())
            return after if better else draft
        if barred.keys() <= obstacles.keys():
            break
        obstacles.update(barred)
    return draft


def _harm(before: Draft, after: Draft, changed: Collection[str]) -> Obstacles:
    """The changed domains that bring a new error, or a new warning and no gain for it."""
    harm: Obstacles = {}
    new = [finding for mark, finding in after.marks.items() if mark not in before.marks]
    for finding in dict.fromkeys(new):
        why = f"its change would add {finding.rule} ({finding.message})"
        if finding.severity == "error":
            # Of several that fill a node together, the smaller half gets another try.
            blamed = [name for name in finding.domains if name in changed] or list(changed)
            blamed.sort(key=lambda name: before.vms[name].placement.memory_kib)
            harm |= dict.fromkeys(blamed[len(blamed) // 2 :], why)
            continue
        for name in (name for name in at_fault(finding) if name in changed):
            was, now = (badness(draft.against.get(name, ())) for draft in (before, after))
            if not is_minor(finding) and now[:-1] >= was[:-1]:
                harm[name] = why
    return harm


def _in_vain(before: Draft, after: Draft, changes: Mapping[str, Change]) -> Obstacles:
    """The changed domains whose change clears none of the findings that it is for."""
    vain = {}
    for name, change in changes.items():
        aims = [mark for mark in marks(change.findings) if mark in before.marks]
        if aims and all(mark in after.marks for mark in aims):
            vain[name] = f"no placement was found that clears {aims[0][0]}"
    return vain
