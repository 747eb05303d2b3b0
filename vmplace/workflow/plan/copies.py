"""Copies of a spec's VMs, as `virt-clone` makes them, and VMs that have been renamed."""

from collections.abc import Iterator, Mapping

from vmplace.model.plan import Plan
from vmplace.model.request import Spec
from vmplace.model.state import ExistingDomain, HostState
from vmplace.notice import Notice
from vmplace.planner.request.expand import may_name


def copies_in_the_way(state: HostState, spec: Spec) -> dict[str, str]:
    """Each domain outside the spec that has the very place of one of its VMs, with that VM's name.

    A running guest counts only if it has vmplace's metadata, which shows that it is a copy.
    """
    adopted = {entry.name for entry in spec.vms if entry.domain}
    ours = [d for d in state.domains if d.name in adopted or _is_made_by(d, spec)]
    places = {_place(d): d.name for d in ours if d.stored.placement.cpus and not d.stored.copied}
    found = {}
    for domain in state.without({domain.name for domain in ours}).domains:
        original, stored = places.get(_place(domain)), domain.stored
        if original is None:
            continue
        known = stored.copied and stored.former_name == original
        idle = not (domain.running or domain.file)
        # An adopted domain may itself be the copy, and is then the one that is meant to move.
        alike = original not in adopted and stored.placement.dedicated_cpus
        if known or (alike and (idle or stored.copied or stored.created)):
            found[domain.name] = original
    return found


def _is_made_by(domain: ExistingDomain, spec: Spec) -> bool:
    return domain.stored.created and any(may_name(entry, domain.name) for entry in spec.vms)


def _place(domain: ExistingDomain) -> object:
    return domain.stored.placement.pins, domain.stored.placement.memory_nodes


def copy_notices(copies: Mapping[str, str]) -> Iterator[Notice]:
    """A notice for each copy that a VM of the plan stays beside."""
    for copy, original in copies.items():
        text = (
            f'"{copy}" has the pins of "{original}", as a copy of it would; "{original}" stays, '
            f"and `vmplace apply --domain {copy}` gives the copy a place of its own"
        )
        yield Notice("copy-shares-pins", text, copy, original)


def rename_notices(state: HostState, spec: Spec, plan: Plan | None = None) -> Iterator[Notice]:
    """A notice for each domain that may be a VM which the spec misses, under another name."""
    listed = {vm.name for vm in plan.vms if not vm.makes_way} if plan else set()
    for domain in state.without(listed).domains:
        former, stored = domain.stored.former_name, domain.stored
        if former and former not in state.by_name:
            if any(may_name(entry, former) for entry in spec.vms):
                was = "is a copy of, or was," if stored.copied else "was"
                text = (
                    f'"{domain.name}" {was} "{former}", which the spec now makes anew; if they are '
                    f"one VM, use its new name in the spec, or `virsh domrename` it back"
                )
                yield Notice("maybe-renamed", text, domain.name, former)
        elif stored.copied and not former:
            text = (
                f'"{domain.name}" is a copy or has been renamed, so the rules in its metadata do '
                "not bind it"
            )
            yield Notice("copy-or-renamed", text, domain.name)
