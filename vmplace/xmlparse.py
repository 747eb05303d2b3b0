"""The one XML parser: no entities, no DTDs, no network, and libxml2's limit of 256 levels."""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from lxml import etree

from vmplace.errors import MalformedError

Element: TypeAlias = etree._Element
_Result = TypeVar("_Result")
_MOST_REMEMBERED = 2048  # trees, for each function

# One for all documents, as each document keeps its parser alive. lxml locks it between threads.
_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, load_dtd=False)


def parse_xml(data: bytes, source: str) -> Element:
    """The root element of a document, with comments and white space kept.

    An element's `text` is all of its text, even where a comment stood in the middle of it.
    """
    if not data.strip():
        raise MalformedError(f"{source} is empty", "save the file again")
    try:
        root = etree.fromstring(data.lstrip(), _PARSER)
    except etree.XMLSyntaxError as error:
        raise MalformedError(
            f"{source} is not well-formed XML: {error.msg}",
            "replace its curly quotes with straight ones"
            if re.search("=[‘’“”″′]", data.decode(errors="replace"))  # noqa: RUF001
            else "check that the file is complete and has nothing before or after the XML",
        ) from error
    dtd: Any = root.getroottree().docinfo.internalDTD
    if dtd is not None and any(True for _ in dtd.iterentities()):
        raise MalformedError(f"{source} declares XML entities", "write their values out in place")
    _join_split_text(root)
    return root


def remarks(element: Element) -> list[Element]:
    """The comments and processing instructions in an element, at any depth."""
    return list(element.iter(etree.Comment, etree.ProcessingInstruction))


def _join_split_text(root: Element) -> None:
    """Turn `<vcpu>1<!-- or 4 -->6</vcpu>` into `<vcpu>16<!-- or 4 --></vcpu>`."""
    for parent in {remark.getparent() for remark in remarks(root) if (remark.tail or "").strip()}:
        if parent is not None and parent.find("*") is None:
            parent.text = "".join([parent.text or "", *(child.tail or "" for child in parent)])
            for child in parent:
                child.tail = None


def once_for_each_content(read: Callable[[Element], _Result]) -> Callable[[Element], _Result]:
    """Remember the results of a pure function of a tree, by the tree's text at the time.

    A command meets one domain in several trees, and writing a tree out costs far less than reading
    it in Python.
    """
    known: dict[bytes, _Result] = {}

    @functools.wraps(read)
    def remembering(root: Element) -> _Result:
        text = etree.tostring(root, with_tail=False)
        if (found := known.get(text)) is None:
            if len(known) >= _MOST_REMEMBERED:
                known.clear()
            found = known[text] = read(root)
        return found

    return remembering
