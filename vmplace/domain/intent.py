"""The operator's intent in vmplace's metadata: a domain's constraints, and its host's policy."""

import re
from collections.abc import Iterator
from typing import Any

from vmplace.domain.attributes import IDS, NS, Attributes, flag, fraction, one_of, whole
from vmplace.domain.edit import add, remove
from vmplace.domain.fields import ids, malformed
from vmplace.host.model import CoreKind, Pages
from vmplace.idset import EMPTY
from vmplace.limits import MAX_CPUS, MAX_FLEET_VMS, MAX_NODES, MAX_SIZE_KIB
from vmplace.model.constraints import Constraints, Group, Membership
from vmplace.model.policy import PolicyRecord
from vmplace.model.request import Reserve, SetAside
from vmplace.units import format_decimal
from vmplace.xmlparse import Element

RULES = (f"{NS}apart", f"{NS}together")
_ID = re.compile("[0-9a-f]{8}")
_CONSTRAINTS = Attributes(
    Constraints,
    nodes=IDS,
    max_nodes=whole(1, MAX_NODES),
    core_kind=one_of(CoreKind),
    largest_l3=flag(),
    own_l3=flag(),
    share_devices=flag(),
    per_l3=flag(),
)
_GROUP = Attributes(Group, at_most=whole(1, MAX_FLEET_VMS), prefer=flag())
_RESERVE = Attributes(
    Reserve,
    cpus=IDS._replace(read=lambda e, name: ids(e, name) if e.get(name) else EMPTY),
    memory_percent=fraction(r"[0-9]{1,2}(\.[0-9]{1,20})?", "write 0 to 99", format_decimal),
    unused_cores=flag(),
    cores_per_node=whole(0, MAX_CPUS),
    cores_per_socket=whole(0, MAX_CPUS),
    memory_per_node_kib=whole(0, MAX_SIZE_KIB, "memory_kib"),
    memory_kib=whole(0, MAX_SIZE_KIB, "total_memory_kib"),
    memory_per_vm_kib=whole(0, MAX_SIZE_KIB, "per_vm_kib"),
)
_SET_ASIDE = Attributes(SetAside, cpus=IDS, isolate=flag())
_PAGES = Attributes(
    Pages, node=whole(0, MAX_NODES - 1), page_kib=whole(1, MAX_SIZE_KIB), count=whole(1, 2**31)
)


def read_constraints(entry: Element) -> Constraints:
    """The constraints in a `<placement>` entry."""
    near = tuple(_line(near, "device") for near in entry.iterchildren(f"{NS}near"))
    return _CONSTRAINTS.read(entry, near=near, memberships=tuple(_memberships(entry)))


def _memberships(entry: Element) -> Iterator[Membership]:
    for element in entry.iterchildren(*RULES):
        rule: Any = element.tag.removeprefix(NS)
        level = _line(element, "by") if "by" in element.attrib else "node"
        vms = {_line(vm, "name"): vm.get("other") for vm in element.iterchildren(f"{NS}vm")}
        others = (name for name in sorted(vms) if vms[name] == "yes")
        group = _GROUP.read(element, rule=rule, level=level, vms=tuple(sorted(vms)))
        yield Membership(group, tuple(others))


def read_policy_record(entry: Element) -> PolicyRecord | None:
    """The host's policy in a `<placement>` entry, if it has one."""
    host = entry.find(f"{NS}host")
    if host is None:
        return None
    own, replaces = host.get("id", ""), tuple(host.get("replaces", "").split())
    if not all(map(_ID.fullmatch, (own, *replaces))):
        raise malformed(host, "has a damaged id or replaces", "remove it, and apply the spec again")
    entries = tuple(map(_set_aside, host.iterchildren(f"{NS}set_aside")))
    reserve = next(map(_RESERVE.read, host.iterchildren(f"{NS}reserve")), Reserve())
    return PolicyRecord(own, replaces, reserve, entries, host.get("enforce") != "no")


def _set_aside(element: Element) -> SetAside:
    pages = tuple(map(_PAGES.read, element.iterchildren(f"{NS}pages")))
    return _SET_ASIDE.read(element, name=_line(element, "name"), pages=pages)


def _line(element: Element, name: str) -> str:
    text = element.get(name, "")
    if not text or not text.isprintable():
        raise malformed(element, f"has no usable {name}", "write one line of text")
    return text


def set_intent(entry: Element, constraints: Constraints, host: PolicyRecord | None) -> None:
    """Make a `<placement>` entry hold these."""
    _CONSTRAINTS.write(entry, constraints)
    remove(entry.iterchildren(f"{NS}near", *RULES, f"{NS}host"))
    for device in constraints.near:
        add(entry, f"{NS}near", device=device)
    for membership in constraints.memberships:
        element = add(entry, NS + membership.group.rule, by=membership.group.level)
        _GROUP.write(element, membership.group)
        for name in membership.group.vms:
            add(element, f"{NS}vm", name=name, other="yes" if name in membership.others else None)
    if host is not None:
        _add_policy(entry, host)


def _add_policy(entry: Element, record: PolicyRecord) -> None:
    host = add(entry, f"{NS}host", id=record.id, replaces=" ".join(record.replaces) or None)
    if not record.enforce:
        host.set("enforce", "no")
    if record.reserve.stated():
        _RESERVE.write(add(host, f"{NS}reserve"), record.reserve)
    for item in record.set_aside:
        element = add(host, f"{NS}set_aside", name=item.name)
        _SET_ASIDE.write(element, item)
        for pages in item.pages:
            _PAGES.write(add(element, f"{NS}pages"), pages)
