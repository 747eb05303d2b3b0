"""A hold in a domain's `<metadata>`.

It has a namespace of its own. libvirt sets one namespace's entry at a time, so it can add a hold
to any domain, even a transient or a saved one, and change nothing else.
"""

from lxml import etree

from vmplace.domain.edit import ensure, insert, prune, remove
from vmplace.domain.identity import identity, is_about
from vmplace.xmlparse import Element

NAMESPACE = "urn:vmplace:hold"
PREFIX = "vmplace-hold"
VERSION = 1
_TAG = f"{{{NAMESPACE}}}hold"


def is_held(root: Element) -> bool:
    """Whether the domain is on hold. A hold of any version binds, but not a copy of the domain."""
    entry = root.find(f"metadata/{_TAG}")
    return entry is not None and is_about(entry, root)


def hold_xml(root: Element) -> str:
    """The entry that holds this domain, without the namespace that libvirt adds."""
    return etree.tostring(etree.Element("hold", _attributes(root)), encoding="unicode")


def set_hold(root: Element, held: bool) -> None:
    """Put the domain on hold, or lift its hold."""
    if held == is_held(root):
        return
    remove(root.iterfind(f"metadata/{_TAG}"))
    if held:
        entry = etree.Element(_TAG, _attributes(root), nsmap={PREFIX: NAMESPACE})
        insert(ensure(root, "metadata"), entry)
    prune(root, "metadata")


def _attributes(root: Element) -> dict[str, str]:
    return {"version": str(VERSION), **identity(root)}
