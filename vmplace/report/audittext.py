"""An audit for the terminal, and the rules' own descriptions."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from click import style

from vmplace.audit.findings import Finding
from vmplace.audit.rule import Rule
from vmplace.phrases import abridged, count_of, in_full
from vmplace.report import auditview
from vmplace.report.hostlayout import Occupancy, Palette, palette
from vmplace.report.hostmap import WIDTH, draw_host
from vmplace.report.table import table
from vmplace.workflow.auditing import Audit

_COLOURS = {"error": "red", "warning": "yellow", "info": "blue"}
_MOST_OF_A_KIND = 20
_MAP_LINES = 16  # so that the first findings share its screen
REMEDIES = {
    "move": "makes the smallest change of placement that clears the finding",
    "rewrite": "keeps the VM where it is, and has `apply` complete its XML or repin it",
    None: "leaves it to you",
}


def audit_text(audits: Sequence[Audit]) -> str:
    """For each host: who holds what, the findings by severity, and what was not checked."""
    held = [auditview.occupancy(audit.scene) for audit in audits]
    hosts = map(partial(_host_lines, colours=palette(held)), audits, held)
    return "\n".join(line for lines in hosts for line in lines).rstrip() + "\n"


def _host_lines(audit: Audit, held: Occupancy, colours: Palette) -> Iterator[str]:
    scene, report = audit.scene, audit.report
    yield style(auditview.title(audit), bold=True)
    yield draw_host(scene.host, held, colours, most_lines=_MAP_LINES)
    yield ""
    yield from finding_lines(report.findings) if report.findings else ("No findings.", "")
    if report.waived:
        yield style("waived", bold=True)
        for entry in report.waived:
            finding = entry.finding
            yield _wrap(f"{finding.rule} ({', '.join(finding.domains) or 'host'}): {entry.reason}")
        yield ""
    if skipped := auditview.not_checked(report):
        yield style("skipped", bold=True)
        if in_full():
            yield from (_wrap(f"{', '.join(rules)}: {why}") for why, rules in skipped.items())
        else:
            rules = {entry.rule for entry in (*report.skipped, *report.partly_skipped)}
            yield _wrap(f"{count_of(len(rules), 'rule')}, wholly or in part; --full says why")
        yield ""


def finding_lines(findings: Iterable[Finding]) -> Iterator[str]:
    """Each rule's evidence, then once its cost and its fix."""
    for group in auditview.groups(findings):
        yield style(f"{group.severity} {group.rule}", fg=_COLOURS[group.severity], bold=True)
        shown, more = abridged(group.findings, _MOST_OF_A_KIND)
        yield from (_wrap(auditview.evidence(finding)) for finding in shown)
        if more:
            yield _wrap(f"and {more} more, which --full and --format json and html list")
        yield style(_wrap(group.cost, "  cost: "), dim=True)
        yield _wrap(group.fix, "  fix:  ")
        yield ""


def _wrap(text: str, start: str = "  - ") -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    )


def rule_text(rule: Rule) -> str:
    """What `--explain` prints."""
    parts = {
        "finds": rule.finds,
        "cost": rule.cost,
        "fix": rule.fix,
        "allows": rule.spares,
        "--fix": f"It {REMEDIES[rule.remedy]}.",
        "Xen": "It applies." if rule.xen else "It does not apply.",
    }
    lines = (_wrap(text, f"  {label + ':':<8}") for label, text in parts.items())
    return "\n".join([f"{style(rule.id, bold=True)} ({rule.severity})", *lines]) + "\n"


def rule_list(rules: Iterable[Rule]) -> str:
    """Every rule on a line."""
    return table(("RULE", "SEVERITY", "FINDS"), ((r.id, r.severity, r.finds) for r in rules)) + "\n"
