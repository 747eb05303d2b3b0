"""The attributes of vmplace's own metadata, each declared once for reading and writing."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar, get_args

from vmplace.domain.edit import assign
from vmplace.domain.fields import choice, ids, malformed, number
from vmplace.idset import format_ids
from vmplace.xmlparse import Element

T = TypeVar("T")
NS = "{urn:vmplace:domain}"  # the namespace, as lxml puts it before a tag
ENTRY = f"metadata/{NS}placement"


class Attribute(NamedTuple):
    """How one value is read from an element's attribute, and written as its text."""

    read: Callable[[Element, str], Any]
    write: Callable[[Any], str] = str
    field: str = ""  # the field that holds the value, if it is not named like the attribute


class Attributes(Generic[T]):
    """The attributes that hold a dataclass's fields. A field at its default has no attribute."""

    def __init__(self, kind: type[T], **attributes: Attribute) -> None:
        self.kind = kind
        self.rows = [(name, how.field or name, how) for name, how in attributes.items()]

    def read(self, element: Element, **others: Any) -> T:
        """The value in an element. `others` are the fields that its attributes do not hold."""
        for name, field, how in self.rows:
            if name in element.attrib or not hasattr(self.kind, field):
                others[field] = how.read(element, name)
        return self.kind(**others)

    def write(self, element: Element, value: T) -> None:
        """Make an element hold the value."""
        for name, field, how in self.rows:
            own = getattr(value, field)
            is_default = own == getattr(self.kind, field, None)
            assign(element, **{name: None if is_default else how.write(own)})


def flag(field: str = "", word: str = "yes") -> Attribute:
    """A switch, which is on if the attribute is this word."""
    return Attribute(lambda element, name: element.get(name) == word, lambda _: word, field)


def whole(least: int, most: int, field: str = "") -> Attribute:
    """A whole number within bounds."""
    return Attribute(partial(number, least=least, most=most), field=field)


def fraction(pattern: str, hint: str, write: Callable[[float], str] = str) -> Attribute:
    """A number whose text matches the pattern."""

    def read(element: Element, name: str) -> float:
        if not re.fullmatch(pattern, text := element.get(name, "")):
            raise malformed(element, f'has {name}="{text[:40]}"', hint)
        return float(text)

    return Attribute(read, write)


def one_of(literal: Any) -> Attribute:
    """One of the words of a `Literal`."""
    return Attribute(partial(choice, choices=get_args(literal)))


IDS = Attribute(ids, format_ids)
