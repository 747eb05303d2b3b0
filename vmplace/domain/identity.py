"""Whose vmplace's metadata is. `virt-clone` copies it, and `virsh domrename` leaves it as it was.

So an entry has the name and the UUID of the domain that it was written for. Any other domain is a
copy, and the entry says nothing about it.
"""

import re

from vmplace.domain.attributes import ENTRY, NS
from vmplace.domain.edit import assign, remove
from vmplace.domain.intent import RULES
from vmplace.xmlparse import Element


def identity(root: Element) -> dict[str, str]:
    """The attributes by which an entry names this domain. One that is not defined has no UUID."""
    uuid = "".join(root.findtext("uuid", "").split()).lower()
    return {"name": root.findtext("name", "").strip(), **({"uuid": uuid} if uuid else {})}


def is_about(entry: Element, root: Element) -> bool:
    """Whether an entry has the domain's UUID or, if either of them lacks one, its name."""
    own = identity(root)
    ours, theirs = (named.get("uuid", "").replace("-", "") for named in (own, entry))
    return ours == theirs if ours and theirs else entry.get("name") == own["name"]


def own_entry(root: Element) -> Element | None:
    """The domain's `<placement>` entry. None if it has none, or only that of another domain."""
    entry = root.find(ENTRY)
    return None if entry is None or _is_copied(entry, root) else entry


def is_copy(root: Element) -> bool:
    """Whether the domain has the entry of another domain."""
    return root.find(ENTRY) is not None and own_entry(root) is None


def former_name(root: Element) -> str | None:
    """The name that a renamed domain had, or that of a copy's original, if its entry has it."""
    entry = root.find(ENTRY)
    name = None if entry is None else _recorded_name(entry)
    return None if name == identity(root)["name"] else name


def disown(root: Element) -> None:
    """Take out what is not about this domain: a copied entry, or the rules of its former name."""
    if is_copy(root):
        remove(root.iterfind(ENTRY))
    elif former_name(root):
        remove(root.findall(ENTRY)[0].iterchildren(*RULES))
        sign(root)


def sign(root: Element) -> None:
    """Have the domain's own entry name the domain."""
    if (entry := own_entry(root)) is not None:
        assign(entry, **{"name": None, "uuid": None, **identity(root)})


def _recorded_name(entry: Element) -> str | None:
    spec = entry.find(f"{NS}spec")
    return entry.get("name") or (None if spec is None else spec.get("name"))


def _is_copied(entry: Element, root: Element) -> bool:
    """Whether the entry is another domain's: by its name, or else by its spec or its rules."""
    if entry.get("name"):
        return not is_about(entry, root)
    name = identity(root)["name"]
    if recorded := _recorded_name(entry):
        return recorded != name
    return not all(_lists(rule, name) for rule in entry.iterchildren(*RULES))


def _lists(rule: Element, name: str) -> bool:
    """Whether a rule names this VM, or an entry whose VMs are numbered like it."""
    listed = {vm.get("name") for vm in rule.iterchildren(f"{NS}vm")}
    return not listed.isdisjoint(
        (name, re.sub(r"[0-9]+$", "", name), re.sub(r"-[0-9]+$", "", name))
    )
