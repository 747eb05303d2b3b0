"""What apply and rollback are about to do, as text. No secret is in it."""

import difflib
from collections.abc import Iterable

import click

from vmplace.errors import VmplaceError
from vmplace.hypervisor.definitions import Define
from vmplace.hypervisor.enforcement import InstallUnits
from vmplace.hypervisor.holds import Hold
from vmplace.hypervisor.hostrecord import RecordPolicy
from vmplace.hypervisor.journal import JournalFile
from vmplace.hypervisor.lifetime import Autostart, Prune
from vmplace.hypervisor.pinning import Repin
from vmplace.hypervisor.pools import Grow
from vmplace.hypervisor.resizing import Resize
from vmplace.hypervisor.running import Start
from vmplace.hypervisor.steps import Step
from vmplace.model.plan import PlannedVm
from vmplace.phrases import count_of, name_list, named
from vmplace.report.applyresult import changes_of, notices_of, pending_of, public_xml
from vmplace.report.table import table
from vmplace.units import format_size
from vmplace.workflow.apply.applying import HostRun
from vmplace.workflow.apply.proposal import Proposal
from vmplace.workflow.apply.undoing import Rollback

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_DONE = {
    RecordPolicy: "recorded",
    Prune: "undefined",
    Autostart: "set the autostart of",
    Hold: "set the hold of",
    Grow: "grew the pool of",
    InstallUnits: "installed",
    Define: "defined",
    Repin: "repinned",
    Resize: "asked for the new size of",
    Start: "started",
}
_STATES = {
    "running": "unfinished",
    "starting": "unfinished",
    "undoing": "partly undone",
    "applied": "in effect",
    "undone": "undone",
}


def xml_diff(name: str, old: str | None, new: str | None) -> str:
    """A coloured, unified diff of two definitions with their secrets hidden. None is no domain."""
    return _diff(name, public_xml(name, old), public_xml(name, new))


def _diff(name: str, old: str | None, new: str | None) -> str:
    sides = [(xml or "").splitlines() for xml in (old, new)]
    labels = (f"{name} ({'now' if old else 'absent'})", f"{name} ({'then' if new else 'absent'})")
    lines = difflib.unified_diff(sides[0], sides[1], *labels, n=2, lineterm="")
    return "".join(click.style(line, fg=_COLOURS.get(line[0])) + "\n" for line in lines)


def proposal_report(proposal: Proposal, host: str = "", *, new_xml: bool = False) -> str:
    """A diff of each changed definition, then each change and when it takes effect.

    A new domain is summed up in its row, and `new_xml` adds its XML. `host` heads the report.
    """
    changes = [*changes_of(proposal), *pending_of(proposal)]
    shown = ("define", "redefine") if new_xml else ("redefine",)
    diffs = [_diff(c.name, c.before, c.after) for c in changes if c.kind in shown]
    sizes = {("define", vm.name): f": {_sized(vm)}" for vm in proposal.plan.vms}
    rows = [(c.when, c.name, c.description + sizes.get((c.kind, c.name), "")) for c in changes]
    if not rows:
        return ""
    heading = click.style(f"# {host}", bold=True) + "\n" if host else ""
    return heading + "\n".join([*diffs, table(("WHEN", "WHAT", "CHANGE"), rows) + "\n"])


def _sized(vm: PlannedVm) -> str:
    """Such as `4 dedicated vCPUs on CPUs 2-5, 8 GiB on node 0, disk /images/db.qcow2`."""
    at, devices = vm.placement, vm.request.devices
    parts = [
        count_of(at.vcpu_count, f"{vm.policy} vCPU")
        + f" on {named('CPU', at.cpus)}" * bool(at.cpus),
        format_size(at.memory_kib)
        + " of huge pages" * at.on_huge_pages
        + f" on {named('node', at.memory_nodes)}" * bool(at.memory_nodes),
        *(f"disk {path}" for path in devices.disks),
        *(f"network {name}" for name in devices.networks),
        *(f"device {address}" for address in devices.hostdevs),
    ]
    return ", ".join(parts)


def step_line(step: Step) -> str:
    """Such as `defined web-1`."""
    return f"{_DONE[type(step)]} {step.name}"


def run_notices(host: HostRun, proposal: Proposal) -> list[str]:
    """The notices of a host's changes: as they are proposed, or once they have been made."""
    if host.committed:
        return list(host.committed.notices)
    waits = "has not finished; a real run would wait for it, or recover first"
    texts = [f"{entry} {waits}" for entry in proposal.unfinished]
    texts += dict.fromkeys((*notices_of(proposal), *proposal.unmade))
    if host.stage == "previewed" and proposal.pruning.sweeping:
        texts.append("the spec lists none of the VMs that its id made, so --yes will be refused")
    return texts


def run_summary(host: HostRun, proposal: Proposal, *, check: bool) -> str | None:
    """The last line about a host. There is none while its changes wait to be made."""
    if host.committed:
        return f"applied {_summary(proposal)}; `{host.undo_command}` undoes it"
    if check:
        return _check_summary(proposal)
    if not proposal.changes.steps:
        return _idle_summary(proposal)
    return f"dry run: would apply {_summary(proposal)}" if host.stage == "previewed" else None


def _summary(proposal: Proposal) -> str:
    """Such as `2 new domains, 1 start, but not 1 change (see the notices)`."""
    rest = f", but not {_unmade(proposal)}" if proposal.unmade else ""
    return proposal.changes.summary() + rest


def _idle_summary(proposal: Proposal) -> str:
    """The last line of an apply that has no step to take."""
    if proposal.unmade:
        return f"nothing was changed: apply cannot make {_unmade(proposal)}"
    if proposal.waiting:
        return f"nothing to change now; waiting for the next start: {name_list(proposal.waiting)}"
    return "nothing to change"


def _check_summary(proposal: Proposal) -> str:
    """The last line of `apply --check`."""
    found = [f"{entry} did not finish" for entry in proposal.unfinished]
    if proposal.changes.steps:
        found.append(f"apply would make {_summary(proposal)}")
    if proposal.stray_pins:
        found.append(f"--live would repin {name_list(r.name for r in proposal.stray_pins)}")
    if proposal.stray_sizes:
        found.append(f"--live would resize {name_list(r.name for r in proposal.stray_sizes)}")
    return f"drift: {'; '.join(found)}" if found else _idle_summary(proposal)


def _unmade(proposal: Proposal) -> str:
    return f"{count_of(len(proposal.unmade), 'change')} (see the notices)"


def rollback_report(rollback: Rollback) -> str:
    """A diff of each definition that is restored, then each thing that is undone."""
    restored = (undo for undo in rollback.undos if undo.restored_xml)
    diffs = [xml_diff(undo.subject, undo.present_xml, undo.restored_xml) for undo in restored]
    rows = [
        (undo.subject, undo.action + (f"; BUT {undo.conflict}" if undo.conflict else ""))
        for undo in rollback.undos
    ]
    return "\n".join([*diffs, table(("WHAT", "UNDO"), rows) + "\n"] if rows else [])


def journal_table(entries: Iterable[JournalFile]) -> str:
    """A line for each journal. One that cannot be read is listed with the reason."""
    header = ("NUMBER", "COMMAND", "STATE", "TIME", "CHANGES")
    return table(header, ((e.number, e.command, _STATES[e.state], *_content(e)) for e in entries))


def _content(entry: JournalFile) -> tuple[str, str]:
    try:
        journal = entry.read()
    except VmplaceError as error:
        return "?", error.message
    changes = journal.changes
    steps = (
        changes.prunes,
        changes.definitions,
        changes.autostarts,
        changes.holds,
        changes.repins,
        changes.resizes,
        changes.starts,
    )
    names = list(dict.fromkeys(step.name for kind in steps for step in kind))
    listed = ", ".join(names[:4]) + (", ..." if names[4:] else "")
    return journal.time, changes.summary() + (f" ({listed})" if names else "")
