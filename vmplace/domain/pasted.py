"""Domain XML as people paste it: between prompts, or only the part that a guide shows."""

import math
import re

from lxml import etree

from vmplace.domain.edit import add, ensure
from vmplace.domain.fields import number, text_of
from vmplace.errors import WrongFormatError
from vmplace.limits import MAX_VCPUS
from vmplace.xmlparse import Element, parse_xml

_FIRST_TAG = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*<[A-Za-z?!]", re.MULTILINE)
# A comment ends at its first "-->". If it could end at any, many comments would take for ever.
_FIRST_ELEMENT = re.compile(
    rb"(?:\xef\xbb\xbf|\s|<!--(?:(?!-->).)*-->|<\?(?:(?!\?>).)*\?>)*<(\w+)", re.DOTALL
)
_LAST_TAG = re.compile(rb".*(?:</[\w:.-]+\s*|/|--|\?)>", re.DOTALL)
_PROXMOX_KEY = re.compile(rb"^(?:cores|memory|ostype|sockets|vmgenid): ", re.MULTILINE)
_OMISSION = re.compile(r"\.\.\.|…")

# What guides show of a domain: its children, and the children of these three without their parent.
_PARENTS = {
    "domain": "name uuid metadata memory currentMemory memoryBacking vcpu iothreads iothreadids "
    "cputune numatune os features cpu clock devices",
    "cputune": "vcpupin emulatorpin iothreadpin vcpusched iothreadsched emulatorsched",
    "cpu": "topology cache feature numa",
    "devices": "hostdev",
}
_PARENT_OF = {tag: parent for parent, tags in _PARENTS.items() for tag in tags.split()}


def xml_in(data: bytes, source: str) -> bytes:
    """A file's XML, without the lines of prompts and remarks above and below it."""
    if (first := _FIRST_TAG.search(data)) is None:
        if len(_PROXMOX_KEY.findall(data)) > 1:
            raise WrongFormatError(
                f"{source} is the configuration of a Proxmox VM, and Proxmox does not use libvirt",
                "vmplace reads only libvirt's XML; for CPU numbers to use as its `affinity`, run "
                "`vmplace plan --vms 1 --vcpus N --format table` on that host",
            )
        return data
    last = _LAST_TAG.match(data)
    is_whole = last is not None and b"<" not in data[last.end() :]
    return data[first.start() : last.end() if last and is_whole else None]


def parse_fragment(data: bytes, source: str) -> Element | None:
    """Parts of a domain, under a `<domain>`. None for a whole domain, or any other document.

    A `<domain>` is a fragment too if `...` stands for what was left out.
    """
    first = _FIRST_ELEMENT.match(data[: 2**16])
    tag = first[1].decode() if first else None
    if first and tag in _PARENT_OF:
        root = parse_xml(b"<domain><" + data[first.start(1) :] + b"</domain>", source)
        for child in root.findall("*"):
            if (parent := _PARENT_OF.get(child.tag, "domain")) != "domain":
                ensure(root, parent).append(child)
        return root
    if tag == "domain" and _OMISSION.search(data.decode(errors="replace")):
        root = parse_xml(data, source)
        return root if _OMISSION.search(text_of(root)) else None
    return None


def complete(root: Element, name: str) -> frozenset[str]:
    """Add what a fragment lacks to be read as a domain. The result is the tags that it had."""
    parts = frozenset(str(child.tag) for child in root.iterchildren(etree.Element))
    pinned = (number(pin, "vcpu", most=MAX_VCPUS - 1) + 1 for pin in root.iterfind("*/vcpupin"))
    shown = (math.prod(number(t, str(k)) for k in t.attrib) for t in root.iterfind("cpu/topology"))
    threads = (number(pin, "iothread", most=MAX_VCPUS) for pin in root.iterfind("*/iothreadpin"))
    for tag, value in (
        ("name", name),
        ("memory", 2**20),  # no rule that reads it runs
        ("vcpu", max([1, *pinned, *shown])),
        ("iothreads", max(threads, default=0)),
    ):
        if tag not in parts:
            add(root, tag, value)
    return parts
