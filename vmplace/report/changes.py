"""What apply and rollback are about to do, as text. No secret is in it."""

import difflib
from collections.abc import Iterable, Iterator

import click

from vmplace.domain.read import parse_domain
from vmplace.domain.secrets import hide_secrets
from vmplace.domain.write import to_text
from vmplace.errors import VmplaceError
from vmplace.hypervisor.journal import Entry
from vmplace.hypervisor.pinning import Repin
from vmplace.idset import format_ids
from vmplace.model.diff import PINS, Aspect, Diff, When
from vmplace.phrases import count_of, name_list
from vmplace.report.table import table
from vmplace.workflow.applying import Proposal
from vmplace.workflow.undoing import Rollback

LIVE, NEXT_START, NEXT_BOOT = When.LIVE.value, When.NEXT_START.value, "next host boot"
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
    sides = [
        to_text(hide_secrets(parse_domain(xml.encode(), name))).splitlines() if xml else []
        for xml in (old, new)
    ]
    labels = (f"{name} ({'now' if old else 'absent'})", f"{name} ({'then' if new else 'absent'})")
    lines = difflib.unified_diff(sides[0], sides[1], *labels, n=2, lineterm="")
    return "".join(click.style(line, fg=_COLOURS.get(line[0])) + "\n" for line in lines)


def proposal_report(proposal: Proposal) -> str:
    """A diff of each definition, then each change and when it takes effect."""
    diffs = [xml_diff(d.name, d.before, d.wanted) for d in proposal.changes.definitions]
    rows = list(_proposal_rows(proposal))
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


def _unmade(proposal: Proposal) -> str:
    return f"{count_of(len(proposal.unmade), 'change')} (see the notices)"


def _proposal_rows(proposal: Proposal) -> Iterator[tuple[str, str, str]]:
    changes = proposal.changes
    for grow in changes.pools:
        yield LIVE, grow.name, f"grow the pool from {grow.before} to {grow.after}, until a reboot"
    for repin in changes.repins:
        yield from ((LIVE, repin.name, move) for move in _moves(repin))
    starting = [start.name for start in changes.starts]
    waits = {d.name: bool(d.before) and d.name not in starting for d in changes.definitions}
    for define in (d for d in changes.definitions if not waits[d.name]):
        yield LIVE, define.name, "change its definition" if define.before else "define it"
    yield from ((LIVE, name, "start it") for name in starting)
    yield from ((NEXT_START, name, "change its definition") for name in waits if waits[name])
    for name, rest in proposal.waiting.items():
        yield NEXT_START, name, f"runs on with its present {', '.join(_lacking(rest))}"
    if proposal.boot_arguments:
        arguments = " ".join(proposal.boot_arguments)
        yield NEXT_BOOT, "kernel", f"for you to set, with `vmplace host-config`: {arguments}"


def _lacking(rest: Diff) -> Iterable[str]:
    """Memory first, as it matters most, and one word for the pins of all threads."""
    words = []
    for aspect in sorted(rest.changes, key=lambda aspect: aspect is not Aspect.MEMORY_BINDING):
        word, them = ("pins", "them") if aspect in PINS else (aspect.value, "it")
        live = rest.changes[aspect] is When.LIVE
        words.append(f"{word} (--live sets {them} now)" if live else word)
    return dict.fromkeys(words)


def _moves(repin: Repin) -> Iterator[str]:
    before = repin.before.parts()
    for part, ids in repin.after.parts().items():
        old = "moved behind libvirt's back" if before[part] == ids else format_ids(before[part])
        yield f"{part}: {old} -> {format_ids(ids)}"


def rollback_report(rollback: Rollback) -> str:
    """A diff of each definition that is restored, then each thing that is undone."""
    restored = (undo for undo in rollback.undos if undo.restored_xml)
    diffs = [xml_diff(undo.subject, undo.present_xml, undo.restored_xml) for undo in restored]
    rows = [
        (undo.subject, undo.action + (f"; BUT {undo.conflict}" if undo.conflict else ""))
        for undo in rollback.undos
    ]
    return "\n".join([*diffs, table(("WHAT", "UNDO"), rows) + "\n"] if rows else [])


def journal_table(entries: Iterable[Entry]) -> str:
    """A line for each journal. One that cannot be read is listed with the reason."""
    header = ("NUMBER", "COMMAND", "STATE", "TIME", "CHANGES")
    return table(header, ((e.number, e.command, _STATES[e.state], *_content(e)) for e in entries))


def _content(entry: Entry) -> tuple[str, str]:
    try:
        journal = entry.read()
    except VmplaceError as error:
        return "?", error.message
    changes = journal.changes
    steps = (changes.definitions, changes.repins, changes.starts)
    names = list(dict.fromkeys(step.name for kind in steps for step in kind))
    listed = ", ".join(names[:4]) + (", ..." if names[4:] else "")
    return journal.time, changes.summary() + (f" ({listed})" if names else "")
