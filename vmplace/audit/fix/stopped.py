"""Keeping the domains that a fix changes off the cores and memory of domains that are shut off.

The audit calls such an overlap mere information, as the two guests may run in turn. So it never
starts a fix. But a domain that the fix changes anyway is recorded in its place, which must be free.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from vmplace.audit.findings import Finding
from vmplace.audit.fix import rules
from vmplace.audit.fix.draft import Draft, Job
from vmplace.audit.scene import Scene

_CLASHES = rules.OVERLAP | {"shared-on-dedicated", "node-memory-overcommit"}


def clear_of_stopped(draft: Draft) -> Job | None:
    """The job in which the changed domains' overlaps are faults too, or None if they have none."""
    job, changed = draft.job, frozenset(draft.changes)
    clashes = list(_clashes(job, draft.scene, changed))
    if not clashes:
        return None
    others = {name for finding in clashes for name in finding.domains} - changed
    return replace(
        job,
        requests={name: request for name, request in job.requests.items() if name not in others},
        faults=lambda scene: tuple(
            dict.fromkeys([*job.faults(scene), *_clashes(job, scene, changed)])
        ),
    )


def _clashes(job: Job, scene: Scene, changed: Collection[str]) -> Iterator[Finding]:
    """The faults that the changed domains would have if the dormant domains ran too."""
    before = job.scene.state.by_name
    dormant = {vm.name for vm in scene.vms if vm.dormant and vm.holds_resources}
    if not (dormant and changed):
        return
    woken = (replace(vm, autostart=True) if vm.name in dormant else vm for vm in scene.vms)
    for finding in job.faults(scene.with_vms(woken)):
        ours = [name for name in rules.at_fault(finding) if name in changed]
        if finding.rule not in _CLASHES or not ours or dormant.isdisjoint(finding.domains):
            continue
        # A VM that vmplace placed keeps its place beside a stopped stranger, as in a plan.
        strangers = all(before[name].stopped_stranger for name in dormant & set(finding.domains))
        if not (strangers and all(before[name].stored.placed_by_vmplace for name in ours)):
            yield finding
