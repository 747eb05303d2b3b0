"""What apply and rollback are about to do, as text. No secret is in it."""

import difflib
from collections.abc import Iterable

import click

from vmplace.errors import VmplaceError
from vmplace.hypervisor.journal import JournalFile
from vmplace.phrases import count_of, name_list
from vmplace.report.applyresult import changes_of, pending_of, public_xml
from vmplace.report.table import table
from vmplace.workflow.apply.applying import Proposal
from vmplace.workflow.apply.undoing import Rollback

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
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


def proposal_report(proposal: Proposal) -> str:
    """A diff of each definition, then each change and when it takes effect."""
    changes = [*changes_of(proposal), *pending_of(proposal)]
    diffs = [_diff(c.name, c.before, c.after) for c in changes if c.kind in ("define", "redefine")]
    rows = [(change.when, change.name, change.description) for change in changes]
    return "\n".join([*diffs, table(("WHEN", "WHAT", "CHANGE"), rows) + "\n"] if rows else [])


def proposal_summary(proposal: Proposal) -> str:
    """Such as `2 new domains, 1 start, but not 1 change (see the notices)`."""
    rest = f", but not {_unmade(proposal)}" if proposal.unmade else ""
    return proposal.changes.summary() + rest


def idle_summary(proposal: Proposal) -> str:
    """The last line of an apply that has no step to take."""
    if proposal.unmade:
        return f"nothing was changed: apply cannot make {_unmade(proposal)}"
    if proposal.waiting:
        return f"nothing to change now; waiting for the next start: {name_list(proposal.waiting)}"
    return "nothing to change"


def check_summary(proposal: Proposal) -> str:
    """The last line of `apply --check`."""
    found = [f"{entry} did not finish" for entry in proposal.unfinished]
    if proposal.changes.steps:
        found.append(f"apply would make {proposal_summary(proposal)}")
    if proposal.stray_pins:
        found.append(f"--live would repin {name_list(r.name for r in proposal.stray_pins)}")
    return f"drift: {'; '.join(found)}" if found else idle_summary(proposal)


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
        changes.starts,
    )
    names = list(dict.fromkeys(step.name for kind in steps for step in kind))
    listed = ", ".join(names[:4]) + (", ..." if names[4:] else "")
    return journal.time, changes.summary() + (f" ({listed})" if names else "")
