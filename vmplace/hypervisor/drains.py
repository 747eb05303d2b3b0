"""What a drained host remembers: that it takes no VMs, and which domains are to come back.

The mark is in the host's record, which every plan reads. The list of domains is long and only
`undrain` needs it, so it is a note of its own. The list counts only while there is a mark.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from vmplace.errors import DamagedRecordError, InputError
from vmplace.formats.codec import dump_document, from_json, load_document
from vmplace.formats.stored import DRAIN
from vmplace.hypervisor import notes
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.hostrecord import HostRecord, read_record, update_record
from vmplace.hypervisor.lock import check_lock, this_process
from vmplace.model.placement import Placement

VERSION = 1
_NAME = "drain"


@dataclass(frozen=True)
class Away:
    """A domain that a drain set out to move, and the place that it had."""

    uuid: str
    placement: Placement


@dataclass(frozen=True)
class Drain:
    """The domains of a drained host. This is the description of the secret `/vmplace/drain`."""

    domains: tuple[Away, ...] = ()


def read_away(connection: Connection) -> tuple[Away, ...] | None:
    """The domains that are to come back to a host. None if the host is not drained."""
    if read_record(connection).drained is None:
        return None
    text, source = notes.read_note(connection, _NAME), f"the drain of {connection.uri}"
    if text is None:
        return ()
    try:
        document = load_document(text.encode(), "drain", VERSION, source)
        return from_json(Drain, document, source, DRAIN).domains
    except InputError as error:
        raise DamagedRecordError(
            error.message,
            "if a later vmplace wrote it, upgrade. Otherwise remove it there with "
            f"`{notes.removal_command(connection, _NAME)}`, and migrate the guests back one by one",
        ) from error


def mark_drained(connection: Connection, leaving: Iterable[Away]) -> bool:
    """Mark a locked host as drained, and add domains to its list. Returns whether that was news."""
    before = read_away(connection)
    after = tuple({away.uuid: away for away in (*(before or ()), *leaving)}.values())
    if after == before:
        return False
    check_lock(connection)
    notes.write_note(connection, _NAME, dump_document("drain", VERSION, Drain(after), DRAIN))
    update_record(connection, lambda r: replace(r, drained=r.drained or str(this_process())))
    return True


def lift_mark(connection: Connection) -> None:
    """Let a locked host take VMs again, and forget its list."""
    update_record(connection, lambda record: replace(record, drained=None))
    notes.remove_note(connection, _NAME)


def went_home(records: Mapping[str, HostRecord], host: str, uuid: str) -> bool:
    """Whether a domain was only a visitor on `host`, and another host's `undrain` has fetched it.

    That happens when two hosts are drained at once, and a guest of the first passes through the
    second. Each host records where the domain went next, so the trail is followed from `host`.
    """
    unvisited = dict(records)
    while (record := unvisited.pop(host, None)) and (step := record.departure_of(uuid)):
        if step.home:
            return True
        host = step.to
    return False
