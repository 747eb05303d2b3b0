"""Edits to an XML tree that keep its indentation, and libvirt's order of elements."""

import copy
import functools
from collections.abc import Iterable

from lxml import etree

from vmplace.xmlparse import Element, remarks

_ORDER = {
    "domain": "name uuid genid title description metadata maxMemory memory currentMemory "
    "blkiotune memtune memoryBacking vcpu vcpus iothreads iothreadids defaultiothread cputune "
    "numatune resource sysinfo bootloader os idmap features cpu clock devices",
    "memoryBacking": "hugepages nosharepages locked source access allocation",
    "cputune": "shares period quota global_period global_quota emulator_period emulator_quota "
    "iothread_period iothread_quota vcpupin emulatorpin iothreadpin vcpusched",
    "numatune": "memory memnode",
    "cpu": "model vendor topology cache maxphysaddr feature numa",
    "cell": "distances",
    "devices": "emulator disk controller filesystem interface serial console channel input "
    "graphics video hostdev memballoon",
}


def clone(root: Element) -> Element:
    """A copy of a document, with the comments around its root."""
    return copy.deepcopy(root.getroottree()).getroot()


def add(parent: Element, tag: str, text: object = None, /, **attributes: object) -> Element:
    """Add a child. Attributes that are None are left out."""
    child = etree.Element(tag, {k: str(v) for k, v in attributes.items() if v is not None})
    child.text = None if text is None else str(text)
    insert(parent, child)
    return child


def add_lines(parent: Element, tag: str, lines: Iterable[str]) -> None:
    """Add a child whose own children are given as XML text, which must hold no user's text.

    For thousands of elements, this is many times quicker than adding each.
    """
    child = add(parent, tag)
    margin = _margin(child)
    inner = margin and margin + "  "
    parsed = etree.fromstring(f"<{tag}>{inner}{inner.join(lines)}{margin}</{tag}>")
    parsed.tail = child.tail
    parent.replace(child, parsed)


def insert(parent: Element, child: Element) -> None:
    """Put an element on a line of its own, after those that libvirt writes before it."""
    if len(parent) == 0:
        child.tail = _margin(parent)
        parent.text = child.tail and child.tail + "  "
        parent.append(child)
    elif (previous := _predecessor(parent, child.tag)) is None:
        child.tail = _margin(parent[0])
        parent.insert(0, child)
    else:
        tail, previous.tail = previous.tail, _margin(previous)
        previous.addnext(child)
        child.tail = tail


def ensure(parent: Element, path: str) -> Element:
    """The first element at `path`, added if there is none."""
    for tag in path.split("/"):
        child = parent.find(tag)
        parent = add(parent, tag) if child is None else child
    return parent


def assign(element: Element, **attributes: object) -> None:
    """Set attributes, and delete those that are None."""
    for name, value in attributes.items():
        if value is not None:
            element.set(name, str(value))
        elif name in element.attrib:
            del element.attrib[name]


def set_size(element: Element, kib: int) -> None:
    """Make a size the element's text."""
    element.text = str(kib)
    element.set("unit", "KiB")


def remove(elements: Iterable[Element]) -> None:
    """Take elements out, each with its line. The comments inside them stay."""
    for element in list(elements):
        for remark in remarks(element) if len(element) else ():
            remark.tail = _margin(element)
            element.addprevious(remark)
        parent, previous = element.getparent(), element.getprevious()
        assert parent is not None
        if previous is not None:
            previous.tail = element.tail
        elif element.getnext() is None:
            parent.text = None
        parent.remove(element)


def prune(parent: Element, *paths: str) -> None:
    """Take out the elements at these paths that have neither children nor attributes."""
    for path in paths:
        remove(e for e in parent.iterfind(path) if e.find("*") is None and not e.attrib)


def _predecessor(parent: Element, tag: str) -> Element | None:
    last, earlier = parent[-1], _not_after(parent.tag, tag)
    if not earlier or last.tag in earlier:
        return last
    return next((child for child in reversed(parent) if child.tag in earlier), None)


@functools.cache
def _not_after(parent: str, tag: str) -> frozenset[str]:
    """A tag and those that libvirt writes before it; none if its place does not matter."""
    order = _ORDER.get(parent, "").split()
    return frozenset(order[: order.index(tag) + 1] if tag in order else ())


def _margin(element: Element) -> str:
    """The line break and indentation before an element."""
    parent, previous = element.getparent(), element.getprevious()
    if parent is None:
        return "\n"
    space = (parent.text if previous is None else previous.tail) or ""
    return "\n" + space.rpartition("\n")[2] if "\n" in space and space.isspace() else ""
