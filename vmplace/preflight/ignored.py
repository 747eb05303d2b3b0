"""What is asked of an existing domain, and would not be done.

Each check refuses it, or yields a line for each change that apply goes ahead without.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vmplace.domain.adopt import fingerprint
from vmplace.domain.attached import lacking_devices
from vmplace.domain.write import place_domain
from vmplace.errors import InputError, VmplaceError
from vmplace.hypervisor.comparison import Fact, differences, outermost
from vmplace.hypervisor.journal import Journals
from vmplace.inventory.lenient import domains_in
from vmplace.model.diff import When
from vmplace.model.plan import Plan
from vmplace.phrases import listed
from vmplace.preflight.targets import Target
from vmplace.xmlparse import Element, parse_xml


def check_devices(target: Target) -> Iterator[str]:
    """Refuse a device that the domain would not get. An ejected CD is only named."""
    lacking = lacking_devices(target.vm, target.root)
    if devices := [name for name in lacking if not name.lower().endswith(".iso")]:
        raise InputError(
            f'"{target.name}" exists and keeps its devices, so it would not get '
            + ", ".join(devices),
            "add each with `virsh attach-disk`, `attach-interface` or `attach-device` and "
            "--config; or take it out of the spec",
        )
    for image in lacking:
        yield f'"{target.name}" does not get {image}; insert it with `virsh change-media`'


def check_transient(target: Target) -> Iterator[str]:
    """A transient guest has no next start, so it never gets what cannot change live."""
    if target.transient and target.diff and (rest := target.diff.at(When.NEXT_START)):
        yield (
            f'"{target.name}" is transient, and keeps its {", ".join(a.value for a in rest)}; '
            "make it persistent with `virsh define`, and apply again"
        )


def check_file(target: Target, plan: Plan, journals: Journals) -> Iterator[str]:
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
            yield f'"{target.name}" keeps its password, not that of {path}; use `virsh edit`'
        if fingerprint(read.root) == fingerprint(target.old.root):
            continue
        found = differences(place_domain(read.root, target.vm, plan), target.root)
        if found := found and found - _rewritten_by_libvirt(journals, target.domain.uuid):
            outer = [f"<{name}>" for name in outermost({p or "/domain" for p, _, _ in found})]
            raise InputError(
                f'{path} differs from the definition that libvirt has for "{target.name}", '
                f"in {listed(outer)}",
                "apply changes only the placement of a domain that exists: `virsh define` the "
                f"file first, or place the domain as libvirt has it, with --domain {target.name}",
            )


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
