"""Numbers, sets and sizes in domain XML, read as libvirt reads them."""

import functools
from typing import Any

from vmplace.errors import InputError, MalformedError
from vmplace.idset import EMPTY, IdSet, parse_ids
from vmplace.limits import MAX_SIZE_KIB
from vmplace.xmlparse import Element

_BYTES = {"b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtpe", 1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}
_cached_ids = functools.lru_cache(maxsize=8192)(parse_ids)


def malformed(element: Element, problem: str, hint: str = "correct the XML") -> InputError:
    """An error that names an element and its line."""
    line = f" on line {element.sourceline}" if element.sourceline else ""
    return MalformedError(f"<{str(element.tag).rpartition('}')[2]}>{line} {problem}", hint)


def attribute(parent: Element, path: str, name: str) -> str | None:
    """An attribute of the first element at `path`, if both exist."""
    element = parent.find(path)
    return None if element is None else element.get(name)


def text_of(element: Element) -> str:
    """An element's text, without comments or surrounding space."""
    if not len(element):
        return (element.text or "").strip()
    return "".join([element.text or "", *(child.tail or "" for child in element)]).strip()


def number(element: Element, name: str | None = None, *, least: int = 0, most: int = 2**64) -> int:
    """The whole number in an attribute, or in the element's text."""
    text = text_of(element) if name is None else element.get(name, "").strip()
    digits = text.removeprefix("+")
    if digits.isascii() and digits.isdigit() and len(digits) < 21 and least <= int(digits) <= most:
        return int(digits)
    found = f'{name}="{text[:40]}"' if name else f'"{text[:40]}"'
    bounds = f"from {least} to {most}" if most < 2**64 else f"of at least {least}"
    raise malformed(element, f"has {found}", f"write a whole number {bounds}")


def choice(entry: Element, name: str, choices: tuple[str, ...]) -> Any:
    """An attribute that is one of a few words, or None if it is absent."""
    value = entry.get(name)
    if value is not None and value not in choices:
        raise malformed(entry, f'has {name}="{value[:40]}"', f"use one of: {', '.join(choices)}")
    return value


def ids(element: Element | None, name: str | None) -> IdSet:
    """The set of CPUs, nodes or cells in an attribute or the text; empty if that is absent."""
    if element is None or (text := element.get(name) if name else text_of(element)) is None:
        return EMPTY
    name = name or "list"
    try:
        found = _cached_ids(text)
    except InputError as error:
        raise malformed(element, f"has a bad {name}: {error}", error.hint) from error
    if not found:
        raise malformed(element, f"has an empty {name}", "list at least one id")
    return found


def size_kib(element: Element, name: str | None = None, *, unit: str = "KiB") -> int:
    """A size, rounded up to KiB. `KB`, `MB` and `GB` are decimal; `k`, `M` and `GiB` binary."""
    unit = element.get("unit") or unit
    if unit.lower() not in _BYTES:
        raise malformed(element, f'has the unknown unit "{unit[:20]}"', "use KiB, MiB or GiB")
    kib: int = -(-number(element, name) * _BYTES[unit.lower()] // 1024)
    if kib > MAX_SIZE_KIB:
        raise malformed(element, "is past the limit of size", "sizes go up to 4096 TiB")
    return kib
