"""What is asked of an existing domain, and would not be done.

Each check refuses it, or yields a line for each change that apply goes ahead without.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vmplace.domain.adopt import fingerprint
from vmplace.domain.entry import lacking_disks
from vmplace.domain.write import place_domain
from vmplace.errors import StaleError, VmplaceError, WouldLoseDataError
from vmplace.hypervisor.comparison import Fact, differences, outermost
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.journal import Journals
from vmplace.hypervisor.presence import under_snapshots
from vmplace.inventory.lenient import domains_in
from vmplace.model.diff import When
from vmplace.model.plan import Plan
from vmplace.notice import Notice
from vmplace.phrases import listed
from vmplace.workflow.apply.targets import Target
from vmplace.xmlparse import Element, parse_xml


def check_disks(connection: Connection, target: Target) -> Iterator[Notice]:
    """Refuse to add a disk that a snapshot rests on, and name each that was replaced by hand."""
    if target.old is None:
        return
    name, request = target.name, target.vm.request
    lacking = lacking_disks(target.root, request)
    added = {disk.path for disk in lacking_disks(target.old.root, request) if disk not in lacking}
    frozen = added and added & under_snapshots(connection, target.domain.uuid or "")
    if path := min(frozen, default=None):
        raise WouldLoseDataError(
            f'a snapshot of "{name}" rests on {path}, so a write to that disk would destroy it',
            f"in the spec, write the path that `virsh domblklist {name}` shows in its place",
        ).about(name)
    for disk in lacking:
        if disk.cdrom:
            text = f'"{name}" does not get {disk.path}; insert it with `virsh change-media`'
            yield Notice("disk-not-added", text, name)
        else:
            text = (
                f'"{name}" does not get {disk.path}, as another image has taken its place; in the '
                f"spec, write the path that `virsh domblklist {name}` shows"
            )
            yield Notice("disk-not-added", text, name)


def check_transient(target: Target) -> Iterator[Notice]:
    """Name each change that a transient guest will never get, as it has no next start."""
    if not target.transient:
        return
    if target.vm.request.autostart:
        text = f'"{target.name}" is transient, so it cannot start with the host; `virsh define` it'
        yield Notice("transient", text, target.name)
    if target.live_diff and (rest := target.live_diff.at(When.NEXT_START)):
        text = (
            f'"{target.name}" is transient, and keeps its {", ".join(a.value for a in rest)}; '
            "make it persistent with `virsh define`, and apply again"
        )
        yield Notice("transient", text, target.name)


def check_file(target: Target, plan: Plan, journals: Journals) -> Iterator[Notice]:
    """Refuse a `--domain` file that says something else than the domain of its name.

    The file need not be a dump: one that libvirt would store as this very domain is the same.
    """
    path = target.vm.request.domain or ""
    if not (target.old and os.path.isabs(path) and os.path.exists(path)):  # noqa: PTH110, PTH117
        return  # a saved plan may outlive its files
    for read in domains_in(Path(path)).values():
        if read.existing.name != target.name:
            continue
        given, stored = (_passwords(root) for root in (read.root, target.root))
        if given and stored and given != stored:
            text = f'"{target.name}" keeps its password, not that of {path}; use `virsh edit`'
            yield Notice("password-kept", text, target.name)
        if fingerprint(read.root) == fingerprint(target.old.root):
            continue
        found = differences(place_domain(read.root, target.vm, plan), target.root)
        if found := found and found - _rewritten_by_libvirt(journals, target.domain.uuid):
            outer = [f"<{name}>" for name in outermost({p or "/domain" for p, _, _ in found})]
            raise StaleError(
                f'{path} differs from the definition that libvirt has for "{target.name}", '
                f"in {listed(outer)}",
                "apply changes only the placement of a domain that exists: `virsh define` the "
                f"file first, or place the domain as libvirt has it, with --domain {target.name}",
            ).about(target.name)


def _passwords(root: Element) -> list[str | None]:
    return [graphics.get("passwd") for graphics in root.iterfind("devices/graphics[@passwd]")]


def _rewritten_by_libvirt(journals: Journals, uuid: str | None) -> set[Fact]:
    """What libvirt dropped or added when vmplace first defined the domain, if a journal tells."""
    for entry in reversed(journals.entries()):
        with suppress(VmplaceError):
            for step in entry.read().changes.definitions:
                if step.uuid == uuid and step.before is None and step.stored:
                    sides = (parse_xml(x.encode(), str(entry)) for x in (step.wanted, step.stored))
                    return differences(*sides)
    return set()
