"""Keeping interrupts, kernel threads and work queues off fenced CPUs, and putting them back."""

from collections.abc import Mapping

from vmplace.capacity.fences import WantedFence
from vmplace.enforce.values import (
    DEFAULT_AFFINITY,
    IRQBALANCE_SETTINGS,
    KTHREADD,
    WORK_QUEUES,
    Action,
    Affinity,
    Decision,
    Kernel,
    Verb,
)
from vmplace.host.ledger import Altered, Ledger
from vmplace.idset import EMPTY, IdSet, format_ids, kernel_mask
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import count_of, named


def decide_interrupts(
    decision: Decision, state: HostState, kernel: Kernel, fences: Mapping[str, WantedFence]
) -> None:
    """Add the actions that leave a fenced CPU only the interrupts of its guest's own devices."""
    fenced = EMPTY.union(*(fence.cpus for fence in fences.values()))
    purpose = Notice("interrupts", f"keep interrupts and kernel work off {named('CPU', fenced)}")
    if not fenced:
        purpose = Notice("interrupts-back", "put interrupts and kernel work back")
    _ban(decision, state, kernel, fenced, purpose)
    welcome: dict[str | None, IdSet] = {
        device: fence.cpus
        for name, fence in fences.items()
        for device in state.by_name[name].domain.hostdevs
    }
    spare, immovable = _spare_cpus(state, fenced), 0
    # A guest that has no cgroups of its own may have its very vCPUs among the root cgroup's tasks.
    confined = EMPTY.union(*decision.fenced.values())
    for affinity in kernel.affinities:
        before = _original(kernel.ledger, affinity)
        barred = confined if affinity.is_task else fenced - welcome.get(affinity.device, EMPTY)
        left = before - barred
        if left != before and left.isdisjoint(state.host.cpus):
            near = EMPTY if affinity.node is None else state.host.node_cpus(affinity.node)
            left = spare & near or spare
        value = kernel_mask(left) if left else ""
        if left != affinity.cpus and decision.is_refused(affinity.path, value):
            immovable += not affinity.is_task
            decision.alter(affinity.path, before, affinity.cpus, affinity.cpus)  # keeps `before`
        elif decision.alter(affinity.path, before, affinity.cpus, left):
            verb: Verb = "pin" if affinity.is_task else "steer"
            decision.actions.append(Action(verb, affinity.path, value, purpose))
    _note_lookalikes(decision, kernel)
    if immovable and fenced:
        text = (
            f"the kernel does not let {count_of(immovable, 'interrupt')} move off fenced CPUs. "
            "Most such interrupts are per-CPU queues, which fire only for I/O from their own CPU"
        )
        decision.notices.append(Notice("interrupts-immovable", text))


def _original(ledger: Ledger, affinity: Affinity) -> IdSet:
    """An interrupt or a task that is new has inherited the CPUs that vmplace left to the others."""
    known = affinity.path in ledger.altered or affinity.path == WORK_QUEUES
    return ledger.original(affinity.path if known else _model(affinity), affinity.cpus)


def _model(affinity: Affinity) -> str:
    """The path of the affinity that a new interrupt or task starts with."""
    return KTHREADD if affinity.is_task else DEFAULT_AFFINITY


def _note_lookalikes(decision: Decision, kernel: Kernel) -> None:
    """Put in the ledger each affinity that someone set to the very CPUs that the fences leave.

    A later run would otherwise take that affinity for an inherited one, and widen it.
    """
    for affinity in (a for a in kernel.affinities if a.path not in decision.altered):
        model, cpus = decision.altered.get(_model(affinity)), affinity.cpus
        if model and cpus in model.values and cpus != model.before:
            decision.altered[affinity.path] = Altered(cpus, (cpus,))


def _spare_cpus(state: HostState, fenced: IdSet) -> IdSet:
    """The CPUs for an interrupt that has only fenced ones."""
    host = state.host
    unfenced = host.cpus - fenced
    special = host.isolated.union(*(entry.cpus for entry in state.policy.set_aside))
    return unfenced - special or unfenced


def _ban(
    decision: Decision, state: HostState, kernel: Kernel, fenced: IdSet, purpose: Notice
) -> None:
    """irqbalance would move the interrupts back within seconds, so it is told first."""
    if kernel.irqbalance is None:
        return
    banned = fenced and fenced | kernel.irqbalance.by_operator
    if banned != kernel.irqbalance.by_vmplace and (state.host.enforced or not banned):
        decision.actions.append(Action("ban", IRQBALANCE_SETTINGS, format_ids(banned), purpose))
    elif banned and not state.host.enforced:
        text = "irqbalance may move interrupts back until you run `vmplace enforce --install`"
        decision.notices.append(Notice("irqbalance-untold", text))
