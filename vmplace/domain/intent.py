"""The operator's intent in vmplace's metadata: a domain's constraints, and its host's policy."""

import re
from collections.abc import Iterator
from typing import Any, get_args

from vmplace.domain.edit import add, assign, remove
from vmplace.domain.fields import choice, ids, malformed, number
from vmplace.host.model import CoreKind, Pages
from vmplace.idset import EMPTY, format_ids
from vmplace.limits import MAX_CPUS, MAX_NODES, MAX_SIZE_KIB
from vmplace.model.constraints import Constraints, Group, Membership
from vmplace.model.policy import PolicyRecord
from vmplace.model.request import Reserve, SetAside
from vmplace.xmlparse import Element

NAMESPACE = "urn:vmplace:domain"
_NS = f"{{{NAMESPACE}}}"
_RULES = ("apart", "together")
_ID = re.compile("[0-9a-f]{8}")
# The whole numbers of <reserve>: each attribute's field of Reserve, and its largest value.
_RESERVE_NUMBERS = {
    "cores_per_node": ("cores_per_node", MAX_CPUS),
    "cores_per_socket": ("cores_per_socket", MAX_CPUS),
    "memory_per_node_kib": ("memory_kib", MAX_SIZE_KIB),
    "memory_kib": ("total_memory_kib", MAX_SIZE_KIB),
    "memory_per_vm_kib": ("per_vm_kib", MAX_SIZE_KIB),
}


def read_constraints(entry: Element) -> Constraints:
    """The constraints in a `<placement>` entry."""
    limited = entry.get("max_nodes") is not None
    return Constraints(
        nodes=ids(entry, "nodes"),
        near=tuple(_line(near, "device") for near in entry.iterchildren(f"{_NS}near")),
        max_nodes=number(entry, "max_nodes", least=1, most=MAX_NODES) if limited else None,
        core_kind=choice(entry, "core_kind", get_args(CoreKind)),
        largest_l3=entry.get("largest_l3") == "yes",
        share_devices=entry.get("share_devices") == "yes",
        per_l3=entry.get("per_l3") == "yes",
        memberships=tuple(_memberships(entry)),
    )


def _memberships(entry: Element) -> Iterator[Membership]:
    for element in entry.iterchildren(*(_NS + rule for rule in _RULES)):
        rule: Any = element.tag.removeprefix(_NS)
        level = _line(element, "by") if "by" in element.attrib else "node"
        vms = {_line(vm, "name"): vm.get("other") for vm in element.iterchildren(f"{_NS}vm")}
        others = (name for name in sorted(vms) if vms[name] == "yes")
        yield Membership(Group(rule, level, tuple(sorted(vms))), tuple(others))


def read_policy_record(entry: Element) -> PolicyRecord | None:
    """The host's policy in a `<placement>` entry, if it has one."""
    host = entry.find(f"{_NS}host")
    if host is None:
        return None
    own, replaces = host.get("id", ""), tuple(host.get("replaces", "").split())
    if not all(map(_ID.fullmatch, (own, *replaces))):
        raise malformed(host, "has a damaged id or replaces", "remove it, and apply the spec again")
    entries = tuple(map(_set_aside, host.iterchildren(f"{_NS}set_aside")))
    reserve = host.find(f"{_NS}reserve")
    return PolicyRecord(own, replaces, Reserve() if reserve is None else _reserve(reserve), entries)


def _reserve(element: Element) -> Reserve:
    values: dict[str, Any] = {
        field: number(element, name, most=most)
        for name, (field, most) in _RESERVE_NUMBERS.items()
        if element.get(name) is not None
    }
    if (percent := element.get("memory_percent")) is not None:
        if not re.fullmatch(r"[0-9]{1,2}(\.[0-9]{1,20})?", percent):
            raise malformed(element, f'has memory_percent="{percent[:40]}"', "write 0 to 99")
        values["memory_percent"] = float(percent)
    if (cpus := element.get("cpus")) is not None:
        values["cpus"] = ids(element, "cpus") if cpus else EMPTY
    unused = element.get("unused_cores") == "yes"
    return Reserve(unused_cores=unused, **values)


def _set_aside(element: Element) -> SetAside:
    pages = (
        Pages(
            number(pool, "node", most=MAX_NODES - 1),
            number(pool, "page_kib", least=1, most=MAX_SIZE_KIB),
            number(pool, "count", least=1, most=2**31),
        )
        for pool in element.iterchildren(f"{_NS}pages")
    )
    isolate = element.get("isolate") == "yes"
    return SetAside(_line(element, "name"), ids(element, "cpus"), tuple(pages), isolate)


def _line(element: Element, name: str) -> str:
    text = element.get(name, "")
    if not text or not text.isprintable():
        raise malformed(element, f"has no usable {name}", "write one line of text")
    return text


def set_intent(entry: Element, constraints: Constraints, host: PolicyRecord | None) -> None:
    """Make a `<placement>` entry hold these."""
    assign(
        entry,
        nodes=format_ids(constraints.nodes) or None,
        max_nodes=constraints.max_nodes,
        core_kind=constraints.core_kind,
        largest_l3=_yes(constraints.largest_l3),
        share_devices=_yes(constraints.share_devices),
        per_l3=_yes(constraints.per_l3),
    )
    remove(entry.iterchildren(*(_NS + tag for tag in ("near", *_RULES, "host"))))
    for device in constraints.near:
        add(entry, f"{_NS}near", device=device)
    for membership in constraints.memberships:
        element = add(entry, _NS + membership.group.rule, by=membership.group.level)
        for name in membership.group.vms:
            add(element, f"{_NS}vm", name=name, other=_yes(name in membership.others))
    if host is not None:
        _add_policy(entry, host)


def _add_policy(entry: Element, record: PolicyRecord) -> None:
    host = add(entry, f"{_NS}host", id=record.id, replaces=" ".join(record.replaces) or None)
    if stated := record.reserve.stated():
        cpus, percent = record.reserve.cpus, record.reserve.memory_percent
        add(
            host,
            f"{_NS}reserve",
            cpus=None if cpus is None else format_ids(cpus),
            memory_percent=None if percent is None else f"{percent:.9f}".rstrip("0").rstrip("."),
            unused_cores=_yes(record.reserve.unused_cores),
            **{name: stated.get(field) for name, (field, _) in _RESERVE_NUMBERS.items()},
        )
    for item in record.set_aside:
        element = add(host, f"{_NS}set_aside", name=item.name, cpus=format_ids(item.cpus) or None)
        assign(element, isolate=_yes(item.isolate))
        for pages in item.pages:
            add(element, f"{_NS}pages", node=pages.node, page_kib=pages.page_kib, count=pages.count)


def _yes(value: bool) -> str | None:
    return "yes" if value else None
