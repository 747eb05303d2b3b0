"""An audit for programs: JSON, and Prometheus's text format."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from vmplace.audit.catalog import RULES
from vmplace.audit.findings import SEVERITIES
from vmplace.formats.codec import dump_document, to_json
from vmplace.workflow.auditing import Audit

VERSION = 1

_Sample = tuple[Mapping[str, str], int]


def audit_json(audits: Sequence[Audit], failures: Mapping[str, str]) -> str:
    """One document for all hosts. `failures` has the error of each URI that was not audited."""

    def entries(field: str) -> Iterator[dict[str, Any]]:
        for audit in audits:
            for entry in to_json(getattr(audit.report, field)):
                yield {**entry.pop("finding", {}), **entry, **_place(audit)}

    counts = Counter(finding.severity for audit in audits for finding in audit.report.findings)
    body = {
        "summary": {severity: counts[severity] for severity in SEVERITIES},
        **{key: list(entries(key)) for key in ("findings", "skipped", "partly_skipped", "waived")},
        "hosts": [{**_place(a), "domains": [vm.name for vm in a.scene.vms]} for a in audits],
        "unreachable": [{"uri": uri, "error": error} for uri, error in failures.items()],
    }
    return dump_document("audit", VERSION, body)


def _place(audit: Audit) -> dict[str, str | None]:
    return {"host": audit.scene.host.name, "uri": audit.uri}


def audit_metrics(audits: Sequence[Audit], failures: Mapping[str, str]) -> str:
    """Gauges. A rule that passed is 0, so that an alert on it resolves; a skipped one is absent."""
    samples: dict[str, list[_Sample]] = {name: [] for name in _METRICS}
    for audit in audits:
        place = {key: value or "" for key, value in _place(audit).items()}
        for name, (labels, value) in _samples(audit):
            samples[name].append(({**place, **labels}, value))
    samples["up"] = [({"uri": audit.uri or ""}, 1) for audit in audits]
    samples["up"] += [({"uri": uri}, 0) for uri in failures]
    return "".join(line for name in _METRICS for line in _family(name, samples[name]))


_METRICS = {
    "up": "Whether the host could be audited.",
    "domains": "Domains that were read.",
    "findings": "Findings that are not waived.",
    "domain_findings": "Findings that name a domain.",
    "waived": "Findings that are waived.",
    "skipped": "Rules that could not run.",
}


def _samples(audit: Audit) -> Iterator[tuple[str, _Sample]]:
    report = audit.report
    skipped = [entry.rule for entry in report.skipped]
    counts = Counter({(r.id, r.severity): 0 for r in RULES.values() if r.id not in skipped})
    counts.update((finding.rule, finding.severity) for finding in report.findings)
    named = Counter((name, f.rule, f.severity) for f in report.findings for name in f.domains)
    yield "domains", ({}, len(audit.scene.vms))
    for (rule, severity), count in counts.items():
        yield "findings", ({"rule": rule, "severity": severity}, count)
    for (name, rule, severity), count in named.items():
        yield "domain_findings", ({"domain": name, "rule": rule, "severity": severity}, count)
    for rule, count in Counter(entry.finding.rule for entry in report.waived).items():
        yield "waived", ({"rule": rule}, count)
    yield from (("skipped", ({"rule": rule}, 1)) for rule in skipped)


def _family(name: str, samples: Iterable[_Sample]) -> Iterator[str]:
    metric = f"vmplace_audit_{name}"
    yield f"# HELP {metric} {_METRICS[name]}\n# TYPE {metric} gauge\n"
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    for labels, value in samples:
        pairs = ",".join(f'{key}="{text.translate(escapes)}"' for key, text in labels.items())
        yield f"{metric}{{{pairs}}} {value}\n"
