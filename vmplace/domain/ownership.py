"""What a domain's metadata says is vmplace's to take away: the domain itself, and its devices.

Reading is lenient. What is damaged or missing belongs to nobody, and so is never removed.
"""

from typing import NamedTuple

from vmplace.domain.edit import add, assign, ensure, remove
from vmplace.domain.identity import own_entry
from vmplace.domain.intent import NAMESPACE
from vmplace.xmlparse import Element

_NS = f"{{{NAMESPACE}}}"
_ENTRY = f"metadata/{_NS}placement"


class OwnDevice(NamedTuple):
    """A device that vmplace added for a VM's entry, as opposed to one added by hand."""

    kind: str  # the entry's key: "disk", "network" or "hostdev"
    source: str  # as the entry has it: a path, a network, or a PCI address
    # How the guest knows it: a disk's target, such as "vdb", or an interface's MAC address. Until
    # an interface has an address, its index among those of the same source stands in.
    known_as: str = ""


def read_own_devices(root: Element) -> list[OwnDevice] | None:
    """None for a domain that has no such record: one of release 0.1.0, or someone else's."""
    entry = own_entry(root)
    record = None if entry is None else entry.find(f"{_NS}devices")
    if record is None:
        return None
    return [
        OwnDevice(e.tag.removeprefix(_NS), e.get("source", ""), e.get("as", ""))
        for e in record.iterchildren(f"{_NS}disk", f"{_NS}network", f"{_NS}hostdev")
    ]


def write_own_devices(root: Element, devices: list[OwnDevice]) -> None:
    """Store the record, in a domain that has vmplace's entry. Order makes no difference."""
    recorded = read_own_devices(root)
    if recorded is None or sorted(recorded) != sorted(devices):
        record = ensure(root.findall(_ENTRY)[0], f"{_NS}devices")
        remove(record)
        for kind, source, known_as in devices:
            add(record, _NS + kind, **{"source": source, "as": known_as or None})


def read_spec_id(root: Element) -> str | None:
    """The id of the spec that made the domain. A copy has none, nor has one that was renamed."""
    entry = own_entry(root)
    record = None if entry is None or entry.get("created") != "yes" else entry.find(f"{_NS}spec")
    if record is None or record.get("name") != root.findtext("name", "").strip():
        return None
    return record.get("id")


def claim(root: Element, spec_id: str | None) -> None:
    """Record the spec of a domain that vmplace created. One that has a spec keeps it."""
    if spec_id and read_spec_id(root) is None:
        record = ensure(root.findall(_ENTRY)[0], f"{_NS}spec")
        assign(record, id=spec_id, name=root.findtext("name", "").strip())
