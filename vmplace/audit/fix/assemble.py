"""A finished draft as a plan for `apply`."""

from collections.abc import Iterator
from dataclasses import replace

from vmplace.arithmetic import lists_by_key
from vmplace.audit.fix.draft import Draft
from vmplace.audit.fix.rules import marks
from vmplace.idset import EMPTY
from vmplace.model.diff import Aspect, When, diff, running_diff
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.request import Spec
from vmplace.model.state import ExistingDomain
from vmplace.notice import Notice
from vmplace.phrases import name_list
from vmplace.planner.intent import remember
from vmplace.planner.plan import make_plan
from vmplace.planner.request.resolve import natural


def assemble(draft: Draft) -> Plan | None:
    """The plan of the changed VMs, or None if there are none."""
    if not draft.changes:
        return None
    before = draft.job.scene.state
    vms = [
        _final(before.by_name[name], draft.changes[name].vm)
        for name in sorted(draft.changes, key=natural)
    ]
    # A plan of no VMs gives the host's reserve, its pools and each node's budget.
    nothing = Spec((), hypervisor=draft.job.hypervisor)
    whole = make_plan(draft.state, nothing)
    others = make_plan(draft.state.without(draft.changes), nothing)
    budgets = (
        replace(theirs, planned_kib=max(0, total.taken_kib - theirs.taken_kib))
        for theirs, total in zip(others.budgets, whole.budgets, strict=True)
    )
    # That plan takes the changed VMs for other domains, so its notice about those is misleading.
    notices = [notice for notice in whole.notices if notice.code != "node-overcommitted"]
    notices += [text for vm in vms for text in _waits(before.by_name[vm.name], vm)]
    notices += _added(draft)
    realtime = (vm.placement.dedicated_cpus for vm in vms if vm.request.realtime)
    plan = replace(
        whole,
        vms=tuple(vms),
        budgets=tuple(budgets),
        taken=others.taken,
        isolate=draft.host.whole_cores(EMPTY.union(*realtime)),
        notices=tuple(notices),
    )
    return remember(plan, before, nothing)


def _final(domain: ExistingDomain, vm: PlannedVm) -> PlannedVm:
    return replace(vm, kept=not diff(domain.stored.placement, vm.placement).moves)


def _added(draft: Draft) -> Iterator[Notice]:
    """The warnings that the plan brings, as the price of clearing worse ones."""
    job = draft.job
    known = marks(job.faults(job.scene)) if draft.marks else {}
    for rule, added in lists_by_key(mark for mark in draft.marks if mark not in known).items():
        text = f"to clear worse findings, the plan adds {rule} for {name_list(added)}"
        yield Notice("adds-finding", text, *added)


def _waits(domain: ExistingDomain, vm: PlannedVm) -> Iterator[Notice]:
    """What a running guest cannot take live."""
    waiting = running_diff(domain.live, vm.placement).at(When.NEXT_START) if domain.live else []
    if Aspect.MEMORY_BINDING in waiting:
        text = f'the memory of "{vm.name}" moves only when it is shut down and started'
        yield Notice("memory-waits", text, vm.name)
    if Aspect.TOPOLOGY in waiting or Aspect.CELLS in waiting:
        text = f'"{vm.name}" sees its new topology only when it is shut down and started'
        yield Notice("topology-waits", text, vm.name)
