"""Which hosts of a fleet have a CPU that a guest can run on.

A host with a connection is asked, as it is for a migration. Of a host on paper, the architecture
and the CPU's generation are compared.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from vmplace.domain.edit import clone, ensure, remove
from vmplace.domain.read import read_domain
from vmplace.fleet.choose import Veto
from vmplace.inventory.fleet import FleetInventory, ask_each
from vmplace.model.domain import Domain
from vmplace.model.request import Spec
from vmplace.startable.checks import faults
from vmplace.startable.cpus import architecture_mismatch, cpu_model_unavailable
from vmplace.startable.reason import Start
from vmplace.xmlparse import Element

if TYPE_CHECKING:
    from vmplace.hypervisor.connection import Connection

_Key = TypeVar("_Key")


def vetoes_of_domains(found: FleetInventory) -> dict[str, Veto | None]:
    """For each host, what keeps its domains off other hosts. None if nothing does."""
    guests = {
        (host, d.name): (
            replace(d.stored, arch=d.stored.arch or inventory.state.host.arch),
            inventory.definitions[d.name],
        )
        for host, inventory in found.inventories.items()
        for d in inventory.state.domains
    }
    obstacles = _obstacles(found, guests)

    def veto_from(home: str) -> Veto:
        return lambda vm, host: obstacles[home, vm.name].get(host.name)

    hindered = {home for (home, _), hosts in obstacles.items() if hosts.keys() - {home}}
    return {home: veto_from(home) if home in hindered else None for home in found.inventories}


def veto_of_bases(
    found: FleetInventory, spec: Spec, originals: Mapping[str, Element]
) -> Veto | None:
    """What keeps new VMs off hosts, given the CPU of their base XML. None if nothing does."""
    bases = {vm.base for vm in spec.vms if vm.base}
    obstacles = _obstacles(found, {base: _as_guest(originals[base], base) for base in bases})
    if not any(obstacles.values()):
        return None
    return lambda vm, host: obstacles.get(vm.base or "", {}).get(host.name)


def _as_guest(base: Element, source: str) -> tuple[Domain, Element]:
    """A domain with the machine and the CPU model of a base, which need have no name or size."""
    root = clone(base)
    remove(root.iterfind("cpu/numa"))
    remove(e for e in root.iterchildren("*") if e.tag not in ("os", "cpu"))
    ensure(root, "name").text, ensure(root, "memory").text = "base", "1"
    ensure(root, "os/type")
    return read_domain(root, source), root


def _obstacles(
    found: FleetInventory, guests: Mapping[_Key, tuple[Domain, Element]]
) -> dict[_Key, dict[str, str]]:
    """For each guest, why it cannot run on a host, by that host's name."""
    kinds = {key: _kind(domain) for key, (domain, _) in guests.items()}
    examples = {kinds[key]: guest for key, guest in guests.items()}  # a fleet has few kinds
    named = {kind: root for kind, (d, root) in examples.items() if d.cpu_model and d.type == "kvm"}
    answers = ask_each(found.file, lambda asked: _refusals(asked, named)) if named else {}

    obstacles: dict[object, dict[str, str]] = {kind: {} for kind in examples}
    for host in found.fleet.hosts:
        answer = answers.get(host.name, {})
        for kind, (domain, _) in examples.items():
            on_paper = [] if kind in answer else [cpu_model_unavailable]
            found_here = faults(Start(host.state.host, domain), [architecture_mismatch, *on_paper])
            if why := next((fault.clause for fault in found_here), answer.get(kind)):
                obstacles[kind][host.name] = why
    return {key: obstacles[kind] for key, kind in kinds.items()}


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
