"""Comparing the XML that libvirt was given with the XML that it stores.

libvirt rewrites units and lists, fills in defaults, reorders elements and adds devices.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lxml import etree

from vmplace.domain.fields import size_kib
from vmplace.domain.read import read_domain
from vmplace.xmlparse import Element, parse_xml

# An element's path, and either "" for the element itself, or an attribute or "text" with its value.
Fact = tuple[str, str, str]

_CONTROLLERS = "devices/controller"

# What libvirt writes in its own way. `read_domain` compares these by meaning.
_REWRITTEN = re.compile(
    r"/(memory|currentMemory|maxMemory|vcpus?|iothreads|iothreadids|numatune|cpu/numa"
    r"|cputune|memoryBacking/hugepages|devices/memory)(/|$)"
)
# The parts of those that `read_domain` does not look at.
_LIMITS = re.compile(r"/(cputune/\w*(period|quota)|maxMemory|devices/memory)$")
# vmplace's own record, and secrets that a read-only connection does not show.
_NOT_COMPARED = re.compile(r"^/metadata$|urn:vmplace:|/cookies")
# What libvirt adds or completes when placement changes.
_COMPLETED = re.compile(r"/(cpu|devices/(controller|memballoon|iommu)|devices/\w+/address)(/|$)")
# The sections and devices that libvirt adds to a new domain.
_IMPLIED = re.compile(
    r"/(clock|features|on_\w+|resource|os"
    r"|devices/(audio|console|emulator|input|panic|serial|video|watchdog))(/|$)"
    r"|/devices/\w+/"
)


def _paths(root: Element) -> dict[Element, str]:
    """The path of each element from the root, whose own is empty."""
    paths: dict[Any, str] = {root: ""}
    for element in root.iterdescendants("*"):
        paths[element] = f"{paths[element.getparent()]}/{element.tag}"
    return paths


def _facts(root: Element) -> Iterator[Fact]:
    for element, path in _paths(root).items():
        yield path, "", ""
        for name, value in element.items():
            yield path, str(name), str(value)
        if text := (element.text or "").strip():
            yield path, "text", text


def _beyond(one: Element, other: Element) -> list[Fact]:
    """What `one` says and `other` does not, apart from what libvirt rewrites."""
    facts = Counter(_facts(one)) - Counter(_facts(other))
    return [fact for fact in facts if not _REWRITTEN.match(fact[0])]


def same_definition(one: str | None, other: str | None) -> bool:
    """Whether two of libvirt's own dumps, or None for no domain, say the same.

    libvirt may reorder controllers whenever it reads a definition again, as it does at each start.
    """
    if one is None or other is None or one == other:
        return one == other
    return _in_order(one) == _in_order(other)


def _in_order(dump: str) -> tuple[list[bytes], bytes]:
    root = parse_xml(dump.encode(), "a domain")
    controllers = sorted(etree.tostring(e, with_tail=False) for e in root.iterfind(_CONTROLLERS))
    for controller in root.findall(_CONTROLLERS):
        controller.clear()
    return controllers, etree.tostring(root)


def same_placement(one: Element, other: Element) -> bool:
    """Whether the two put threads and memory in the same places, and tell the guest the same."""
    return read_domain(one, "a domain").placement == read_domain(other, "a domain").placement


def dropped(wanted: Element, stored: Element) -> list[str]:
    """The outermost elements of `wanted` that libvirt did not keep, such as `features/kvm`."""
    lost = Counter(_paths(wanted).values()) - Counter(_paths(stored).values())
    return outermost({path for path in lost if not _REWRITTEN.match(path)})


def outermost(paths: set[str]) -> list[str]:
    """Those paths whose parent is not among them, without the first slash."""
    return sorted(path[1:] for path in paths if path.rpartition("/")[0] not in paths)


def resembles(stored: Element, wanted: Element, new: bool) -> bool:
    """Whether `stored` can be what libvirt made of `wanted`, with no edit since.

    This is for when vmplace was killed before it could record the answer. In doubt, it says no.
    """
    lost = [(path, name) for path, name, _ in _beyond(wanted, stored)]
    added = [(path, name) for path, name, _ in _beyond(stored, wanted)]
    if new:
        lost = [fact for fact in lost if fact != ("/os/type", "machine")]  # an alias, resolved
        added = [(path, name) for path, name in added if not name and not _IMPLIED.match(path)]
    return same_placement(stored, wanted) and all(_COMPLETED.match(p) for p, _ in lost + added)


def differences(wanted: Element, stored: Element) -> set[Fact]:
    """What a file and libvirt's definition say differently, besides placement and passwords.

    Defaults that libvirt fills in and values that it spells in its own way do not count.
    """
    ours, theirs = Counter(_settings(wanted)), Counter(_settings(stored))
    elements = (fact for fact in theirs - ours if not fact[1] and fact[0] != "/uuid")
    added = {f for f in elements if not (_IMPLIED.match(f[0]) or _COMPLETED.match(f[0]))}
    return set(ours - theirs) | added


def _settings(root: Element) -> Iterator[Fact]:
    """The facts that `differences` compares, in one spelling."""
    for path, name, value in _facts(root):
        sized = name in ("unit", "text") and path.startswith(("/memtune", "/maxMemory"))
        placed = _REWRITTEN.match(path) and not _LIMITS.match(path)
        if placed or sized or name in ("passwd", "id") or _NOT_COMPARED.search(path):
            continue
        if (path, name) == ("/os/type", "machine"):  # libvirt turns q35 into pc-q35-7.2
            value = re.sub(r"^pc-(?=q35)|-i440fx|-(rhel)?[0-9.]+$", "", value)
        elif name == "address" or path == "/uuid":
            value = value.lower().replace("-", "")
        elif re.fullmatch("0x[0-9a-fA-F]{1,16}", value):
            value = str(int(value, 16))
        yield path, name, value
    for limit in (*root.iterfind("memtune/*"), *root.iterfind("maxMemory")):
        yield (
            root.getroottree().getpath(limit).removeprefix("/domain"),
            "text",
            str(size_kib(limit)),
        )
    domain = read_domain(root, "a domain")
    yield "/currentMemory", "text", str(domain.current_memory_kib or domain.placement.memory_kib)
