"""The result of `apply --check`, in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterable

from vmplace.errors import VmplaceError
from vmplace.report.applyresult import ApplyResult, Change
from vmplace.report.metrics import Sample, gauge


def drift_metrics(spec: str, result: ApplyResult, error: VmplaceError | None = None) -> str:
    """Gauges. After a check that failed, drift is unknown, and so is absent."""
    labels = {"spec": spec}

    def counted(changes: Iterable[Change]) -> list[Sample]:
        counts = Counter((change.kind, change.name) for change in changes)
        return [({**labels, "kind": kind, "name": name}, n) for (kind, name), n in counts.items()]

    up = gauge("vmplace_drift_up", "Whether the spec could be checked.", [(labels, int(not error))])
    if error:
        return up
    families = (
        ("drift", "Whether the host differs from the spec.", [(labels, int(result.drift))]),
        ("drift_changes", "Changes that apply would make.", counted(result.changes)),
        ("drift_pending", "What waits for a restart, a reboot or --live.", counted(result.pending)),
    )
    return up + "".join(gauge(f"vmplace_{name}", text, some) for name, text, some in families)
