"""Which hosts of a fleet have a CPU that a domain can run on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from vmplace.inventory.fleet import FleetInventory, ask_each
from vmplace.model.domain import Domain
from vmplace.startable.checks import faults
from vmplace.startable.cpus import architecture_mismatch, cpu_model_unavailable
from vmplace.startable.reason import Start
from vmplace.xmlparse import Element

if TYPE_CHECKING:
    from vmplace.hypervisor.connection import Connection

Obstacles = Mapping[str, str]  # why a domain cannot run on a host, by the host's name


def cpu_obstacles(found: FleetInventory) -> dict[str, dict[str, Obstacles]]:
    """The hosts that each domain could not start on, by the names of its own host and itself.

    A host with a connection is asked, as it is for a migration. Of a host on paper, the
    architecture and the CPU's generation are compared.
    """
    kinds: dict[str, dict[str, object]] = {host: {} for host in found.inventories}
    examples: dict[object, tuple[Domain, Element]] = {}  # a fleet has few kinds of guest CPU
    for host, inventory in found.inventories.items():
        for existing in inventory.state.domains:
            domain = replace(
                existing.stored, arch=existing.stored.arch or inventory.state.host.arch
            )
            kinds[host][existing.name] = kind = _kind(domain)
            examples.setdefault(kind, (domain, inventory.definitions[existing.name]))
    named = {kind: root for kind, (domain, root) in examples.items() if domain.cpu_model}
    answers = ask_each(found.file, lambda asked: _refusals(asked, named)) if named else {}

    obstacles: dict[object, dict[str, str]] = {kind: {} for kind in examples}
    for fleet_host in found.fleet.hosts:
        answer = answers.get(fleet_host.name, {})
        for kind, (domain, _) in examples.items():
            reasons = [architecture_mismatch] + [cpu_model_unavailable] * (kind not in answer)
            fault = next(faults(Start(fleet_host.state.host, domain), reasons), None)
            if why := fault.clause if fault else answer.get(kind):
                obstacles[kind][fleet_host.name] = why
    return {
        host: {name: obstacles[kind] for name, kind in own.items()} for host, own in kinds.items()
    }


def _kind(domain: Domain) -> object:
    model = domain.cpu_mode, domain.cpu_model, domain.settings.cpu_vendor
    return domain.type, domain.arch, model, domain.cpu_features, domain.cpu_features_off


def _refusals(
    connection: "Connection", roots: Mapping[object, Element]
) -> dict[object, str | None]:
    """libvirt's verdict on each CPU. A host that lacks a domain's machine type gives none."""
    from vmplace.hypervisor.migration.facts import cpu_refusal, machine_refusal

    return {
        kind: cpu_refusal(connection, root)
        for kind, root in roots.items()
        if not machine_refusal(connection, root)
    }
