"""Each planned VM's full XML: new, or its present definition with the placement changed."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from vmplace.domain.secrets import has_secrets, hide_secrets
from vmplace.domain.write import new_domain, place_domain, to_text
from vmplace.errors import NotFoundError, StaleError, suggest
from vmplace.model.plan import Plan, PlannedVm
from vmplace.notice import Notice
from vmplace.phrases import name_list
from vmplace.xmlparse import Element

if TYPE_CHECKING:
    from vmplace.hypervisor.connection import Access
    from vmplace.hypervisor.inventory import Guest
    from vmplace.workflow.plan.planning import FleetPlan

_MOST_SUGGESTED = 200


def domain_trees(
    plan: Plan, access: "Access | None", *, secrets: bool = True
) -> dict[str, Element]:
    """Each VM's XML, by name.

    libvirt is asked if `access` is given or the plan names a domain. It shows a domain's secrets
    only on a writable connection, which is opened only for `secrets`, and changes nothing.
    """
    guests = (
        _guests(access, readonly=True) if access or any(map(is_on_connection, plan.vms)) else {}
    )
    if secrets and any(vm.name in guests for vm in plan.vms):
        guests = _guests(access, readonly=False)
    read_base, read_file = functools.cache(_read_base), functools.cache(_read_file)
    trees = {}
    for vm in plan.vms:
        exists = vm.request.existing.fingerprint or guests
        tree = _placed_anew(vm, plan, guests, read_file) if exists else None
        if tree is None:
            tree = new_domain(vm, plan, read_base(vm.request.base) if vm.request.base else None)
        trees[vm.name] = tree
    return trees


def public_xml(
    planned: "FleetPlan", only: Collection[str], say: Callable[[str], None]
) -> tuple[str, list[Notice]]:
    """The XML of all VMs or `only` some, without secrets, and a notice where it may lack any."""
    names = [vm.name for plan in planned.plans.values() for vm in plan.vms]
    if (name := next((name for name in only if name not in names), None)) is not None:
        hint = suggest(name, names[:_MOST_SUGGESTED])
        raise NotFoundError(f'the plan has no VM named "{name}"', hint).about(name)
    texts, notices = [], []
    for host, plan in planned.plans.items():
        if not (shown := [vm for vm in plan.vms if not only or vm.name in only]):
            continue
        trees = domain_trees(plan, planned.uris[host], secrets=False)
        secret = [vm.name for vm in shown if has_secrets(trees[vm.name]) or is_on_connection(vm)]
        trees.update({name: hide_secrets(trees[name]) for name in secret})
        texts += [to_text(trees[vm.name]) for vm in shown]
        if host:
            say(f"on {host}: {', '.join(vm.name for vm in shown)}")
        if secret:
            text = (
                f"any passwords of {name_list(secret)} are hidden, so do not define this XML; "
                "`vmplace apply` and the files from --out-dir keep them"
            )
            notices.append(Notice("secrets-hidden", text, *secret))
    return "".join(texts), notices


def absent_trees(plan: Plan, present: Collection[str]) -> dict[str, Element]:
    """The XML of each VM whose name is not `present`. Each must be new, or come from a file."""
    absent = tuple(vm for vm in plan.vms if vm.name not in present)
    if vm := next(filter(is_on_connection, absent), None):
        raise StaleError(
            f'the plan is stale: there is no domain "{vm.name}" any more', "make the plan again"
        ).about(vm.name)
    return domain_trees(replace(plan, vms=absent), None)


def is_on_connection(vm: PlannedVm) -> bool:
    """Whether the VM was found on the connection, as opposed to in a file, or being new."""
    return vm.request.existing.fingerprint is not None and vm.request.existing.file is None


def _guests(access: "Access | None", readonly: bool) -> "dict[str, Guest]":
    from vmplace.hypervisor.connection import connect
    from vmplace.hypervisor.inventory import guests_by_name

    with connect(access, readonly=readonly) as connection:
        return guests_by_name(connection)


def _read_base(path: str) -> Element:
    from vmplace.inventory.domains import read_xml

    return read_xml(Path(path))


def _read_file(path: str) -> dict[str, Element]:
    """The domains in a file, by name. `audit --fix` plans from files that hold several."""
    from vmplace.inventory.lenient import domains_in

    return {read.existing.name: read.root for read in domains_in(Path(path)).values()}


def _placed_anew(
    vm: PlannedVm,
    plan: Plan,
    guests: "Mapping[str, Guest]",
    read_file: Callable[[str], Mapping[str, Element]],
) -> Element | None:
    """The present definition of a VM with its new placement, or None if the VM is new.

    A VM that was new in a saved plan may have been made since.
    """
    from vmplace.domain.adopt import fingerprint
    from vmplace.inventory.domains import from_guest, locate

    if not vm.request.domain and vm.name in guests:
        namesake = from_guest(guests[vm.name])
        if namesake.existing.stored.created:
            return place_domain(namesake.root, vm, plan)
    if vm.request.is_new:
        return None
    file = vm.request.existing.file
    root = read_file(file).get(vm.name) if file else locate(vm.name, guests).root
    if root is None:
        raise StaleError(f"{file} has changed since the plan was made", "make the plan again")
    placed = place_domain(root, vm, plan)
    if file and fingerprint(root) not in (vm.request.existing.fingerprint, fingerprint(placed)):
        raise StaleError(f"{file} has changed since the plan was made", "make the plan again")
    return placed
