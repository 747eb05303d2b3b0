"""The steps of a fix, from the smallest change to the largest, repeated until none helps."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from vmplace.audit.catalog import RULES
from vmplace.audit.findings import Finding
from vmplace.audit.fix import binding, relocate, repin, threads
from vmplace.audit.fix.assemble import assemble
from vmplace.audit.fix.draft import Draft, Job, Obstacles, Step, take_step
from vmplace.audit.fix.rules import FENCES
from vmplace.audit.fix.stopped import clear_of_stopped
from vmplace.model.plan import Plan
from vmplace.planner.request.resolve import natural
from vmplace.units import format_size

_STEPS: tuple[Step, ...] = (
    repin.repin,
    binding.bind,
    relocate.relocate,
    threads.repin_threads,
    binding.bind_anyway,
    relocate.relocate_pools,
    repin.repin_anyway,
    binding.prefer,
)
_STAYS = "apply completes its XML where it is, and --live repins its threads"


@dataclass(frozen=True)
class Fix:
    """What `audit --fix` comes to."""

    plan: Plan | None  # None where no plan would help
    left: tuple[Finding, ...]  # the faults that there would still be once it is applied
    obstacles: tuple[str, ...]  # why the domains of those faults do not move


def find_fix(job: Job, faults: Collection[Finding], refused: Mapping[str, str]) -> Fix:
    """The fix for the `faults` of an audit. `refused` says why a domain has no request."""
    draft, obstacles = _search(job, faults)
    if stricter := clear_of_stopped(draft):
        draft, obstacles = _search(stricter, faults)
        draft = replace(draft, job=job)
    texts = dict(refused)
    for name, why in obstacles.items():
        outcome = "gets only part of its fix" if name in draft.changes else "stays where it is"
        texts[name] = f'"{name}" {outcome}: {why}'
    at_fault = {name for rule, name in draft.marks if RULES[rule].remedy}
    shown = sorted(at_fault & texts.keys(), key=natural)
    unfenced = () if draft.changes else (f for f in faults if f.rule in FENCES)
    left = (*draft.faults, *unfenced)
    return Fix(assemble(draft), left, tuple(texts[name] for name in shown))


def _search(job: Job, faults: Collection[Finding]) -> tuple[Draft, Obstacles]:
    """The best draft, and why each domain that it leaves at fault cannot change."""
    obstacles: Obstacles = {}
    unusable = dict(_never_starting(job))
    while True:
        obstacles |= unusable
        job = replace(job, requests={n: r for n, r in job.requests.items() if n not in unusable})
        start = Draft(job, replace(job.scene.as_defined(), applied=True))
        draft = _complete(_improve(start, obstacles), faults)
        # The other changes may count on those of such a domain, so the search starts again.
        if not (unusable := dict(_not_for_a_plan(draft))):
            return draft, obstacles


def _improve(draft: Draft, obstacles: Obstacles) -> Draft:
    """Go round the steps until each has failed to improve the same draft.

    That ends, as each improvement lowers the badness. It also means that a second fix, which
    starts from this draft, finds nothing to change.
    """
    failed = turn = 0
    while failed < len(_STEPS) and draft.against:
        found: Obstacles = {}
        better = take_step(draft, _STEPS[turn % len(_STEPS)], found)
        obstacles |= found
        failed = failed + 1 if better is draft else 0
        draft, turn = better, turn + 1
    return draft


def _complete(draft: Draft, faults: Collection[Finding]) -> Draft:
    """Add the VMs that need no new placement: their XML lacks a setting, or is not how they run."""
    before = draft.job.scene.state.by_name
    lacking = {m: f for m, f in draft.marks.items() if RULES[f.rule].remedy == "rewrite"}
    edited = {
        (finding.rule, name): finding
        for finding in faults
        for name in finding.domains
        if RULES[finding.rule].remedy and name in before and before[name].edits
    }
    changes = {
        name: draft.repair(name, draft.vms[name].placement, _STAYS, [finding])
        for (_, name), finding in (edited | lacking).items()
        if name in draft.job.requests and name not in draft.changes
    }
    if not changes:
        return draft
    after, errors = draft.with_changes(changes)
    helped = {name for _, name in edited}
    helped |= {name for (rule, name), f in lacking.items() if after.marks.get((rule, name)) != f}
    useful = {n: change for n, change in changes.items() if n in helped and n not in errors}
    return after if len(useful) == len(changes) else draft.with_changes(useful)[0]


def _never_starting(job: Job) -> Iterator[tuple[str, str]]:
    """The domains that bind more memory than the whole host has. No placement is of use to them."""
    sizes = [node.memory_kib for node in job.scene.host.nodes]
    total = sum(filter(None, sizes))
    for vm in job.scene.vms if None not in sizes else ():
        at = vm.stored.placement
        if at.memory_kib > total and at.memory_nodes and not vm.running:
            yield vm.name, f"it has {format_size(at.memory_kib)}, and the host {format_size(total)}"


def _not_for_a_plan(draft: Draft) -> Iterator[tuple[str, str]]:
    """The changed domains that no saved plan may hold, because of a fault that they still have."""
    host = draft.host
    for name, change in draft.changes.items():
        at = change.vm.placement
        if not at.thread_cpus <= host.cpus:
            yield name, "no CPUs were found to replace those that are not online"
        elif not at.memory_nodes <= host.node.keys():
            yield name, "no node has room for its memory"
