"""An audit for programs: JSON, and Prometheus's text format."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vmplace.audit.catalog import RULES
from vmplace.audit.findings import SEVERITIES
from vmplace.capacity.nodes import room_by_node
from vmplace.errors import VmplaceError
from vmplace.formats.codec import dump_document, to_json
from vmplace.report.metrics import Sample, gauge
from vmplace.units import format_exact
from vmplace.workflow.auditing import Audit

VERSION = 1


def audit_json(audits: Sequence[Audit], failures: Mapping[str, str]) -> str:
    """The document of `audit --format json`, for all hosts.

    `summary` counts the findings that are `error`, `warning` and `info`. The lists are `findings`;
    `waived` findings, each with its `reason`; `skipped` and `partly_skipped` rules; and `hosts`,
    each with the names of its `domains`. Every entry has `host`, and `uri`, which is null without a
    connection. `unreachable` has the `uri` and `error` of each failed connection. Files that define
    the same name appear as `NAME (PATH)`.
    """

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


def audit_metrics(
    audits: Sequence[Audit], failures: Mapping[str, str], unreached: Mapping[str, str] | None = None
) -> str:
    """Gauges. A rule that passed is 0, so that an alert on it resolves; a skipped one is absent.

    For a fleet file, `unreached` has the host's name for each URI among the `failures`. Without
    one, a host that is down has no known name, so `audit_up` goes by the URI alone.
    """
    samples: dict[str, list[Sample]] = {name: [] for name in _METRICS}
    for audit in audits:
        place = {key: value or "" for key, value in _place(audit).items()}
        for name, (labels, value) in (
            *_samples(audit),
            *_node_samples(audit),
            *_fence_samples(audit),
        ):
            samples[name].append(({**place, **labels}, value))
    up = [(audit.scene.host.name, audit.uri or "", 1) for audit in audits]
    for host, uri, value in [*up, *(((unreached or {}).get(uri, ""), uri, 0) for uri in failures)]:
        name_label = {} if unreached is None else {"host": host}
        samples["audit_up"].append(({**name_label, "uri": uri}, value))
    return "".join(gauge(f"vmplace_{name}", text, samples[name]) for name, text in _METRICS.items())


_METRICS = {
    "audit_up": "Whether the host could be audited.",
    "audit_domains": "Domains that were read.",
    "audit_findings": "Findings that are not waived.",
    "audit_domain_findings": "Findings that name a domain.",
    "audit_waived": "Findings that are waived.",
    "audit_skipped": "Rules that could not run.",
    "node_free_cores": "Cores that are not reserved, set aside or pinned to.",
    "node_shared_cores": "Cores that only shared VMs are pinned to.",
    "node_free_memory_bytes": "Memory for more VMs, outside huge page pools.",
    "node_free_hugepages": "Pages of a pool that no domain claims, and that are not set aside.",
    "enforce_installed": "Whether systemd runs `vmplace enforce`.",
    "fence_cpus": "CPUs that a fence keeps for a running guest.",
    "fence_missing_cpus": "CPUs that a running guest's fence should have, and lacks.",
    "fence_invalid": "Whether the kernel has marked a partition of a guest's fence as invalid.",
}


def _samples(audit: Audit) -> Iterator[tuple[str, Sample]]:
    report = audit.report
    skipped = [entry.rule for entry in report.skipped]
    counts = Counter({(r.id, r.severity): 0 for r in RULES.values() if r.id not in skipped})
    counts.update((finding.rule, finding.severity) for finding in report.findings)
    named = Counter((name, f.rule, f.severity) for f in report.findings for name in f.domains)
    yield "audit_domains", ({}, len(audit.scene.vms))
    for (rule, severity), count in counts.items():
        yield "audit_findings", ({"rule": rule, "severity": severity}, count)
    for (name, rule, severity), count in named.items():
        yield "audit_domain_findings", ({"domain": name, "rule": rule, "severity": severity}, count)
    for rule, count in Counter(entry.finding.rule for entry in report.waived).items():
        yield "audit_waived", ({"rule": rule}, count)
    yield from (("audit_skipped", ({"rule": rule}, 1)) for rule in skipped)


def _fence_samples(audit: Audit) -> Iterator[tuple[str, Sample]]:
    """Each guest that has a fence or should have one. What is unknown has no sample."""
    if (enforced := audit.scene.host.enforced) is not None:
        yield "enforce_installed", ({}, int(enforced))
    fences = audit.scene.fences
    for name in sorted({*fences.present, *fences.missing}):
        domain, fence = {"domain": name}, fences.present.get(name)
        yield "fence_cpus", (domain, len(fence.cpus) if fence else 0)
        yield "fence_missing_cpus", (domain, len(fences.missing.get(name, ())))
        yield "fence_invalid", (domain, int(bool(fence and fence.invalid)))


def _node_samples(audit: Audit) -> Iterator[tuple[str, Sample]]:
    """None where the figures would be wrong: a domain is unreadable, or the policy does not fit."""
    try:
        rooms = [] if audit.scene.unreadable else room_by_node(audit.scene.state)
    except VmplaceError:
        return
    for room in rooms:
        node = {"node": str(room.node)}
        yield "node_free_cores", (node, room.cores)
        yield "node_shared_cores", (node, room.shared_cores)
        if room.memory_kib is not None:
            yield "node_free_memory_bytes", (node, room.memory_kib * 1024)
        for page_kib, count in room.pages.items():
            yield "node_free_hugepages", ({**node, "size": format_exact(page_kib)}, count)
