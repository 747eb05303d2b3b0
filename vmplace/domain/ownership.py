"""What a domain's metadata says is vmplace's to take away: the domain itself, and its devices.

Reading is lenient. What is damaged or missing belongs to nobody, and so is never removed.
"""

from typing import NamedTuple

from vmplace.domain.attributes import ENTRY, NS
from vmplace.domain.edit import add, assign, ensure, remove
from vmplace.domain.identity import own_entry
from vmplace.xmlparse import Element


class OwnDevice(NamedTuple):
    """A device that vmplace added for a VM's entry, as opposed to one added by hand."""

    kind: str  # the entry's key: "disk", "network" or "hostdev"
    source: str  # as the entry has it: a path, a network, or a PCI address
    # How the guest knows it: a disk's target, such as "vdb", or an interface's MAC address. Until
    # an interface has an address, its index among those of the same source stands in.
    known_as: str = ""


def read_own_devices(root: Element) -> list[OwnDevice] | None:
    """The devices that vmplace added, or None if the domain does not record them."""
    entry = own_entry(root)
    record = None if entry is None else entry.find(f"{NS}devices")
    if record is None:
        return None
    return [
        OwnDevice(e.tag.removeprefix(NS), e.get("source", ""), e.get("as", ""))
        for e in record.iterchildren(f"{NS}disk", f"{NS}network", f"{NS}hostdev")
    ]


def write_own_devices(root: Element, devices: list[OwnDevice]) -> None:
    """Store the record, in a domain that has vmplace's entry. Order makes no difference."""
    recorded = read_own_devices(root)
    if recorded is None or sorted(recorded) != sorted(devices):
        record = ensure(root.findall(ENTRY)[0], f"{NS}devices")
        remove(record)
        for kind, source, known_as in devices:
            add(record, NS + kind, **{"source": source, "as": known_as or None})


def read_spec_id(root: Element) -> str | None:
    """The id of the spec that made the domain. A copy has none, nor has one that was renamed."""
    entry = own_entry(root)
    record = None if entry is None or entry.get("created") != "yes" else entry.find(f"{NS}spec")
    if record is None or record.get("name") != root.findtext("name", "").strip():
        return None
    return record.get("id")


def claim(root: Element, spec_id: str | None) -> None:
    """Record the spec of a domain that vmplace created. One that has a spec keeps it."""
    if spec_id and read_spec_id(root) is None:
        record = ensure(root.findall(ENTRY)[0], f"{NS}spec")
        assign(record, id=spec_id, name=root.findtext("name", "").strip())
