"""The first VM of an entry keeps its name, and so its disks, when the entry's count changes."""

from collections.abc import Iterable
from dataclasses import replace

from vmplace.model.request import Spec, VmRequest
from vmplace.model.state import ExistingDomain
from vmplace.planner.request.expand import may_name


def with_existing_names(spec: Spec, domains: Iterable[ExistingDomain]) -> Spec:
    """The spec in which each entry's first VM has the name that it was created with.

    Raising `{name: db}` to a count of 2 gives db and db2, and lowering a count to 1 leaves db1. A
    domain that another entry stands for, or that a spec with another id made, is not that VM.
    """
    made = (d for d in domains if d.stored.created and d.stored.spec_id in (None, spec.id))
    listed = {*spec.unplanned, *(entry.domain for entry in spec.vms if entry.domain)}
    ours = {d.name for d in made if listed.isdisjoint([d.name, d.file])}
    if not ours:
        return spec
    return replace(spec, vms=tuple(_with_first(entry, spec, ours) for entry in spec.vms))


def _with_first(entry: VmRequest, spec: Spec, existing: set[str]) -> VmRequest:
    if entry.domain:
        return entry
    usual = entry.names(entry.count or 2)[0]
    other = entry.numbered_name(1) if usual == entry.name else entry.name
    if usual in existing or other not in existing:
        return entry
    if any(may_name(rival, other) for rival in spec.vms if rival is not entry):
        return entry
    return replace(entry, numbered=True, bare_first=other == entry.name)
