"""The steps of `audit --fleet`."""

from dataclasses import replace
from pathlib import Path

from vmplace.errors import UsageError
from vmplace.inventory.domains import sort_targets
from vmplace.inventory.fleet import read_distinct
from vmplace.model.fleet import Fleet, FleetHost
from vmplace.spec.fleet import read_fleet_file
from vmplace.workflow.auditing import AuditInputs, Audits, judged, observe


def audit_fleet(inputs: AuditInputs, path: Path) -> Audits:
    """The audit of each host among the others."""
    names, paths = sort_targets(inputs.targets)
    if paths:
        raise UsageError(
            f"{paths[0]} belongs to no host of the fleet", "list it under existing: of its host"
        )
    file = read_fleet_file(path)
    only = frozenset(names)
    found, causes = read_distinct(file, inputs.policy, lambda source: observe(source, names))
    reached = (entry for entry in file.hosts if entry.name in found)
    fleet = Fleet(tuple(FleetHost(e.name, found[e.name].scene.state, e.labels) for e in reached))
    among = (
        replace(seen, scene=replace(seen.scene, fleet=fleet), only=only) for seen in found.values()
    )
    audits = [judged(seen, inputs.waivers) for seen in among]
    unreached = {file.entry(name).uri or name: name for name in causes}
    failures = {uri: f"{name} is left out: {causes[name]}" for uri, name in unreached.items()}
    return Audits(audits, failures, unreached)
