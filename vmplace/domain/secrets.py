"""Hiding the secrets that domain XML can hold, for anything that is printed."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from lxml import etree

from vmplace.domain.edit import add, clone, ensure
from vmplace.domain.fields import text_of
from vmplace.xmlparse import Element

HIDDEN = "(hidden by vmplace)"
_MARK = "secrets hidden by vmplace: do not define this copy"

_WORDS = "pass(?:w|phrase)|secret|token|credential|cookie|(?:api|access|private|auth)[-_]?key"
_NAME = re.compile(rf"{_WORDS}|pass$|(?:^|[-_.])(?:pwd?|psk|key|auth)$", re.IGNORECASE)
_VALUE = re.compile(
    rf"""(?:(?:{_WORDS})(?!validto)[\w.-]{{0,30}}|(?<![a-z])(?:pass|pwd|psk|osk|key))"""
    r"""["']?\s{0,9}[=:]"""  # password=..., "token": ...
    r"""|://[^/\s:%@]{0,200}[:%][^/\s@]{1,200}@"""  # scheme://user:password@host
    r"""|^secret,|"secret"|PRIVATE KEY-----""",  # QEMU's secret objects; PEM keys
    re.IGNORECASE,
)
_holds_secret = lru_cache(maxsize=4096)(_VALUE.search)  # the same values recur in every domain
_FREE_FORM = re.compile(r"\b(?:string|value)=")  # QEMU's -fw_cfg and -smbios

# What is hidden in print besides. A fingerprint covers these, as stored fingerprints do.
_QEMU_ENV = "{http://libvirt.org/schemas/domain/qemu/1.0}env"
_FREE_TEXT: Callable[[Element], Any] = etree.XPath(
    "title | description | os/cmdline | sysinfo//entry | //comment()"
    " | .//*[namespace-uri()][not(starts-with(namespace-uri(), 'urn:vmplace:'))]"
    " | metadata//*[not(namespace-uri())]"
)
_LIKELY_NAME = re.compile(
    r"user[-_]?data|vendor[-_]?data|cloud[-_]?init|ignition|unattend|licen[cs]e|login|bmc|ipmi",
    re.IGNORECASE,
)
_LIKELY_VALUE = re.compile(  # a login; a seed's address or its content; a commented-out variable
    r"\blogin\b|\bds=nocloud|#cloud-config|I2Nsb3VkLWNvbmZpZ|<\w+:env\b", re.IGNORECASE
)


def hide_secrets(root: Element) -> Element:
    """A copy without secrets. If there were any, libvirt refuses to define the copy.

    Otherwise the placeholder would become the password. libvirt passes over unknown elements,
    but not an unknown type of input device, and it quotes that type in its error.
    """
    copy = clone(root)
    if _blank([*_secrets(copy), *_likely_secrets(copy)]) and not is_hidden(copy):
        add(ensure(copy, "devices"), "input", type=_MARK)
    return copy


def blank_secrets(root: Element) -> int:
    """Overwrite the sure secrets in this very tree, and count them. Print only `hide_secrets`."""
    return _blank(list(_secrets(root)))


def _blank(secrets: list[tuple[Element, str | None]]) -> int:
    for element, name in secrets:
        if name is None:
            element.text = HIDDEN
            for child in element:
                child.tail = None
        else:
            element.set(name, HIDDEN)
    return len(secrets)


def has_secrets(root: Element) -> bool:
    """Whether `hide_secrets` would hide anything."""
    return any(_secrets(root)) or any(_likely_secrets(root))


def is_hidden(root: Element) -> bool:
    """Whether this is a copy that `hide_secrets` made."""
    return root.find(f"devices/input[@type='{_MARK}']") is not None


def _secrets(root: Element) -> Iterator[tuple[Element, str | None]]:
    """Each element that holds a secret, with the attribute's name, or None for its text."""
    opaque = {
        *root.iterfind("sysinfo[@type='fwcfg']/entry"),
        *root.iterfind("sysinfo/oemStrings/entry"),
        *root.iterfind("devices//cookie"),
    }
    foreign = set(root.iterfind("metadata//*"))
    numbers = set(root.iterfind("cpu/numa/cell/distances/sibling"))  # up to a million of them
    inside = (element for element in root.iter() if element not in numbers)
    for element in (*root.itersiblings(preceding=True), *inside, *root.itersiblings()):
        text = text_of(element)
        if not isinstance(element.tag, str):  # a comment, perhaps around an old password
            if _VALUE.search(text):
                yield element, None
            continue
        free = element in foreign or element.tag[0] == "{" or element.tag == "initenv"
        labelled = free and _is_labelled(element)
        if text and (labelled or element in opaque or _VALUE.search(text)):
            yield element, None
        for name, value in element.items():
            if _is_secret(element, str(name), str(value), free=free, labelled=labelled):
                yield element, str(name)


def _likely_secrets(root: Element) -> Iterator[tuple[Element, str | None]]:
    """Likewise for every environment variable, and for the usual places of logins and seeds."""
    for variable in root.iterfind(f".//{_QEMU_ENV}[@value]"):
        yield variable, "value"
    for element in _FREE_TEXT(root):
        labels = [element.get("name", ""), element.get("key", "")]
        labels += [str(e.tag).rpartition("}")[2] for e in (element, *element.iterancestors())]
        labelled = any(_LIKELY_NAME.search(label) for label in labels if label)
        if (text := text_of(element)) and (labelled or _LIKELY_VALUE.search(text)):
            yield element, None
        for name, value in element.items():
            named = (labelled and name not in ("name", "key")) or _LIKELY_NAME.search(str(name))
            if named or _LIKELY_VALUE.search(str(value)):
                yield element, str(name)


def _is_labelled(element: Element) -> bool:
    """Whether its tag, a tag above it, its name or the option before it speaks of a secret."""
    previous = next(element.itersiblings("*", preceding=True), None)
    labels = [element.tag, element.get("name", ""), element.get("key", "")]
    labels += [ancestor.tag for ancestor in element.iterancestors()]
    if previous is not None and previous.get("value", "").startswith("-"):
        labels.append(previous.get("value", ""))
    return any(_NAME.search(label.rpartition("}")[2]) for label in labels)


def _is_secret(element: Element, name: str, value: str, *, free: bool, labelled: bool) -> bool:
    if name == "passwd" or (name, element.tag) == ("query", "source") or _holds_secret(value):
        return True
    if free and name == "value":
        return labelled or bool(_FREE_FORM.search(value))
    return free and name != "key" and bool(_NAME.search(name))
