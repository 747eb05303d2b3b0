"""An audit as one self-contained HTML page."""

from collections.abc import Mapping, Sequence

from vmplace.report import auditview
from vmplace.report.hostlayout import palette
from vmplace.report.picture import host_picture
from vmplace.templating import render
from vmplace.workflow.auditing import Audit


def audit_page(audits: Sequence[Audit], failures: Mapping[str, str]) -> str:
    """Each host coloured by owner, with all of its findings."""
    held = [auditview.occupancy(audit.scene) for audit in audits]
    colours = palette(held)
    hosts = [
        {
            "title": auditview.title(audit),
            "summary": auditview.summary([audit]),
            "picture": host_picture(audit.scene.host, occupancy, colours),
            "groups": auditview.groups(audit.report.findings),
            "waived": audit.report.waived,
            "skipped": auditview.not_checked(audit.report),
        }
        for audit, occupancy in zip(audits, held, strict=True)
    ]
    return render("audit.html.j2", hosts=hosts, failures=failures, evidence=auditview.evidence)
