"""docs/reference/formats.md: JSON from the dataclasses and their comments, and the gauges."""

import dataclasses
import inspect
import re
from collections.abc import Mapping
from typing import Literal, get_args, get_origin

from tests.support.layouts import stored_fields
from tests.support.reference import code, link, page, table
from vmplace.audit.findings import Finding, Skipped
from vmplace.bench.latency import LatencyRun
from vmplace.bench.machine import Machine
from vmplace.bench.modes import StreamRun
from vmplace.enforce.converge import Enforced
from vmplace.fleet.count import HostCount, Loss
from vmplace.formats import stored
from vmplace.formats.codec import Converted
from vmplace.host.ledger import Ledger
from vmplace.host.model import Host
from vmplace.host.snapshot import dump_snapshot
from vmplace.hypervisor.drains import Drain
from vmplace.hypervisor.hostrecord import HostRecord
from vmplace.hypervisor.identity import Identity
from vmplace.hypervisor.journal import Journal
from vmplace.hypervisor.lock import Holder
from vmplace.hypervisor.migration.marks import Mark
from vmplace.hypervisor.migration.record import Migration
from vmplace.inventory.planfile import dump_plan
from vmplace.inventory.statfile import dump_stat
from vmplace.model.plan import Plan
from vmplace.model.request import VmRequest
from vmplace.rebalance.proposal import Rebalancing
from vmplace.report.applyresult import ApplyResult, result_json
from vmplace.report.auditdata import audit_json, audit_metrics
from vmplace.report.bench import latency_json, stream_json
from vmplace.report.capacity import capacity_json, capacity_metrics
from vmplace.report.driftmetrics import drift_metrics
from vmplace.report.enforced import enforced_json
from vmplace.report.fleet import fleet_json
from vmplace.report.hostconfigdata import host_config_json
from vmplace.report.migration import MigrationResult, migration_json
from vmplace.report.validation import validation_json
from vmplace.runtime.locality import Stat
from vmplace.validate.results import Validation
from vmplace.workflow.plan.counting import Capacity

# Each format: the function whose docstring describes it, its records, and their stored layout.
DOCUMENTS = {
    "host": (dump_snapshot, [Host], stored.HOST),
    "plan": (dump_plan, [Plan], stored.PLAN),
    "fleet-plan": (fleet_json, [], None),
    "apply": (result_json, [ApplyResult], None),
    "audit": (audit_json, [Finding, Skipped], None),
    "capacity": (capacity_json, [HostCount, Loss], None),
    "host-config": (host_config_json, [], None),
    "enforce": (enforced_json, [Enforced], None),
    "validation": (validation_json, [Validation], None),
    "stream": (stream_json, [StreamRun, Machine], None),
    "latency": (latency_json, [LatencyRun], None),
    "stat": (dump_stat, [Stat], None),
    "rebalance": (None, [Rebalancing], None),
    "moves": (migration_json, [MigrationResult], None),
    "journal": (None, [Journal], stored.JOURNAL),
    "migration": (None, [Migration], stored.MIGRATION),
    "mark": (None, [Mark], stored.MARK),
    "record": (None, [HostRecord], stored.HOST_RECORD),
    "drain": (None, [Drain], stored.DRAIN),
    "lock": (None, [Holder], stored.LOCK),
    "ledger": (None, [Ledger], stored.LEDGER),
    "identity": (None, [Identity], stored.IDENTITY),
}
PLAIN = {int: "integer", float: "number", str: "text", bool: "boolean", type(None): "null"}


def describe_type(kind):
    origin, args = get_origin(kind), get_args(kind)
    if kind in PLAIN:
        return PLAIN[kind]
    if dataclasses.is_dataclass(kind):
        return f"[{kind.__name__}](#{kind.__name__.lower()})"
    if origin is Literal:
        return code(args)
    if origin is frozenset:
        return "ids"
    if origin is tuple:
        return f"list of {describe_type(args[0])}"
    if origin is Mapping:
        return f"object of {describe_type(args[1])}"
    return " or ".join(map(describe_type, args))


def records_in(kind):
    if dataclasses.is_dataclass(kind):
        return [kind]
    return [record for part in get_args(kind) for record in records_in(part)]


def comments(record):
    """The comment at the end of each field's line."""
    source = "".join(map(inspect.getsource, filter(dataclasses.is_dataclass, record.__mro__)))
    found = re.findall(r"^    (\w+): .*?  # (.*)", source, re.M)
    return {name: re.sub(r"\bNone\b", "null", text) for name, text in found}


def record_tables(record, layout, seen):
    """A table for a record, then one for each record inside it that has had none."""
    if record in seen:
        return
    seen.add(record)
    fields, rows, inside = stored_fields(record, layout), [], []
    for key, name in (layout.fields if layout else {name: name for name in fields}).items():
        inner = layout and layout.inner.get(key)
        owner, field = fields[name]
        kind = inner.stored_type if isinstance(inner, Converted) else field.type
        rows.append((f"`{key}`", describe_type(kind), comments(owner).get(field.name, "")))
        inside += [(part, inner) for part in records_in(kind)]
    yield from (f"### {record.__name__}", inspect.getdoc(record))
    yield table(("Key", "Value", "Meaning"), rows)
    for part, inner in inside:
        yield from record_tables(part, inner, seen)


def gauges():
    outputs = {
        "audit": audit_metrics([], {}),
        "apply --check": drift_metrics("", ApplyResult()),
        "capacity": capacity_metrics(Capacity(VmRequest("vm"), (), None, {}, ())),
    }
    rows = [
        (f"`{name}`", f"`{command}`", meaning)
        for command, text in outputs.items()
        for name, meaning in re.findall(r"^# HELP (\S+) (.*)", text, re.M)
    ]
    return table(("Gauge", "Command", "Meaning"), rows)


def formats():
    parts, seen = [", ".join(link(f"vmplace-{name}") for name in DOCUMENTS) + "."], set()
    for name, (writer, records, layout) in DOCUMENTS.items():
        parts += [f"## vmplace-{name}", *([inspect.getdoc(writer)] if writer else [])]
        for record in records:
            parts += record_tables(record, layout, seen)
    return page(
        "JSON documents and metrics",
        "Every document has a `format`, which is one of those below, and a `version`. "
        'Sizes are in KiB, and sets of ids are text such as `"0-3,8"`. '
        "Each list of notices or reasons is followed by a list of [their codes](codes.md).",
        [*parts, "## Prometheus gauges", gauges()],
    )
