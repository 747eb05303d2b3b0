"""The proof that a migrating guest finds its own data on the destination, and harms no other.

Each piece of storage is the same on both hosts, is copied to a place that is empty, or is named by
the operator. What libvirt cannot show is not assumed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from vmplace.domain.read import parse_domain
from vmplace.domain.storage import Medium, Store, nvram_path, stores
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.inventory import Guest, guests_by_name
from vmplace.hypervisor.migration.facts import Departure, Held
from vmplace.hypervisor.migration.volumes import Sight, Storage
from vmplace.model.migration import MigrationOptions, Obstacle
from vmplace.xmlparse import Element

_VOUCH = "pass --shared-storage if both hosts reach that same storage"


class Fate(Enum):
    """How a piece of storage comes to be on the destination."""

    SAME = "is proven to be the same on both hosts"
    VOUCHED = "is taken to be the same on both hosts"
    COPIED = "is copied to a new file; the original stays"
    OVERWRITES = "is copied, and OVERWRITES what the destination has there; the original stays"


@dataclass(frozen=True)
class Passage:
    """A piece of storage, and its way to the destination."""

    store: Store
    fate: Fate
    pool: str | None = None  # on the destination

    @property
    def mirrored(self) -> bool:
        """Whether the migration copies it as a disk."""
        return self.store.own and self.fate in (Fate.COPIED, Fate.OVERWRITES)


class Target:
    """A destination's storage, read once for any number of domains.

    `guests` are its domains, if the caller has just read them.
    """

    def __init__(
        self, connection: Connection, name: str, guests: Mapping[str, Guest] | None = None
    ) -> None:
        self.connection, self.name, self.storage = connection, name, Storage(connection)
        self._guests = guests

    @cached_property
    def _domains(self) -> list[tuple[str, Element]]:
        guests = guests_by_name(self.connection) if self._guests is None else self._guests
        return [
            (guest.name, parse_domain(xml, guest.name))
            for guest in guests.values()
            for xml in filter(None, (guest.xml, guest.live_xml))
        ]

    @cached_property
    def _in_use(self) -> list[tuple[str, Sight]]:
        return [
            (name, sight)
            for name, root in self._domains
            for store in stores(root)
            for _, sight in self.storage.chain(store)
        ]

    def user_of(self, sight: Sight) -> str | None:
        """A domain of this host that has this storage, under any name."""
        users = (name for name, s in self._in_use if s.path == sight.path or _is_one(s, sight))
        return next(users, None)

    def nvram_user(self, root: Element) -> str | None:
        """A domain of this host whose firmware variables an arriving guest would write over."""
        path = nvram_path(root)
        return path and self._nvram_users.get(path)

    @cached_property
    def _nvram_users(self) -> dict[str | None, str]:
        return {nvram_path(root): name for name, root in self._domains}


def on_source(departure: Departure, options: MigrationOptions) -> Iterator[Obstacle]:
    """The storage that no destination could be shown to have, and that is not to be copied."""
    if options.shared_storage:
        return
    for held in _needed(departure, _to_copy(departure, options)):
        if not (held.sight.place or held.sight.wwids or _is_written(held, options)):
            yield _unproven(held, departure, "another host", options)


def passages(
    departure: Departure, target: Target, options: MigrationOptions
) -> list[Passage | Obstacle]:
    """For each piece of a domain's storage, its way to a host or what prevents that."""
    sights = {held: target.storage.look(held.store) for held in departure.storage}
    same = {held for held, there in sights.items() if _is_same(held, there)}
    copied = [held for held in _to_copy(departure, options) if held not in same]
    found: list[Passage | Obstacle] = []
    for held in _needed(departure, copied):
        if held in same and not held.is_among(options.copy_disks):
            found.append(Passage(held.store, Fate.SAME))
        elif held in same or held in copied or _is_written(held, options):
            found.append(_copy(held, sights[held], target, options))
        else:
            found.append(_vouch(held, sights[held], departure, target, options))
    if user := target.nvram_user(departure.root):
        reason = f'would write over the NVRAM of "{user}" on {target.name}'
        found.append(Obstacle(reason, "give one of the two another <nvram> path"))
    return found


def _to_copy(departure: Departure, options: MigrationOptions) -> list[Held]:
    """The disks that the operator wants copied, unless they turn out to be shared."""
    return [
        held
        for held in departure.storage
        if held.copyable
        and (held.is_among(options.copy_disks) or (options.copy_storage and not held.sight.block))
    ]


def _needed(departure: Departure, copied: Sequence[Held]) -> list[Held]:
    """The storage that the destination needs. A copied disk needs no image under it."""
    flat = {held.store.target for held in copied}
    return [h for h in departure.storage if h.store.own or h.store.target not in flat or h.pending]


def _is_written(held: Held, options: MigrationOptions) -> bool:
    """Whether the operator lets the migration write to the destination's storage of that name."""
    if held.store.medium is Medium.NVDIMM:
        return held.live and held.is_among(options.overwrite_disks)
    by_default = options.copy_storage and not held.sight.block
    return held.copyable and (by_default or held.is_among(options.copy_disks))


def _is_same(held: Held, there: Sight) -> bool:
    """Whether both hosts reach the same storage, by its WWID or by its place on a server.

    Two mounts of one export can still differ, through a link that leads out of it. libvirt looks
    for that in the disks that a running guest writes. Other files must agree in size and times.
    """
    here = held.sight
    if here.wwids & there.wwids:
        return True
    alike = here.stamp == there.stamp or held.copyable
    return here.place is not None and here.place == there.place and alike


def _is_one(first: Sight, second: Sight) -> bool:
    """Whether two views may well show one file or device. It is enough to forbid a write."""
    return bool(
        first.wwids & second.wwids
        or (first.place and first.place == second.place)
        or (first.stamp and first.stamp == second.stamp)
    )


def _copy(
    held: Held, there: Sight, target: Target, options: MigrationOptions
) -> Passage | Obstacle:
    store, host = held.store, target.name
    if _is_one(held.sight, there):
        return Obstacle(
            f"would have {store.name} copied onto itself, as {host} reaches that same disk",
            "do not copy it; pass --shared-storage if vmplace asks for proof",
        )
    if user := target.user_of(there):
        return Obstacle(
            f'would have {store.name} copied over a disk of "{user}" on {host}',
            "give one of the two disks another name",
        )
    if there.exists is False and not (there.block or held.sight.block):
        return Passage(store, Fate.COPIED, there.pool)
    if there.exists is False:
        return Obstacle(
            f"needs the device {store.name}, which does not exist on {host}",
            "create it there, with the same size",
        )
    if held.is_among(options.overwrite_disks + options.copy_disks * held.sight.block):
        return Passage(store, Fate.OVERWRITES)
    overwrite = f"--overwrite-disk {store.name}"
    if there.exists:
        return Obstacle(
            f"would have {store.name} copied over the file of that name on {host}",
            f"move that file away; or if nothing in it is needed, pass {overwrite}",
        )
    return Obstacle(
        f"would have {store.name} copied to a place that no active storage pool of {host} shows",
        "define and start a pool for its folder there (virsh pool-define-as NAME dir --target "
        f"FOLDER); or create the file there, and pass {overwrite}",
    )


def _vouch(
    held: Held, there: Sight, departure: Departure, target: Target, options: MigrationOptions
) -> Passage | Obstacle:
    name = held.store.name
    if held.sight.wwids and there.wwids:
        copy = f"; --copy-disk {name} overwrites that device" * held.copyable
        return Obstacle(
            f"has the disk {name}, which is another device on {target.name}, by its WWID",
            f"name the disk by its link in /dev/disk/by-id{copy}",
        )
    if options.shared_storage:  # a pool does not list a file that only QEMU's user may read
        return Passage(held.store, Fate.VOUCHED)
    if there.exists is False:
        return Obstacle(
            f"needs {name}, which does not exist on {target.name}",
            "provide it there" + ", or pass --copy-storage" * held.copyable,
        )
    return _unproven(held, departure, target.name, options)


def _unproven(held: Held, departure: Departure, host: str, options: MigrationOptions) -> Obstacle:
    name = held.store.name
    copy = f"--copy-disk {name}" if held.sight.block else "--copy-storage"
    if held.copyable:
        other = f"pass {copy} to copy it" + " over the destination's device" * held.sight.block
    elif held.store.medium is Medium.NVDIMM and held.live:
        other = f"pass --overwrite-disk {name} to replace the destination's file of that name"
    elif departure.live is None and held.store.own and held.store.medium is not Medium.OTHER:
        other = f"start it, and migrate it with {copy}"
    else:
        other = "take it out of the domain, as it cannot be copied"
    instead = ", with --copy-disk for each disk to copy in place of --copy-storage"
    return Obstacle(
        f"has the disk {name}, which no shared pool or WWID proves to be the same on {host}",
        f"{_VOUCH}{instead * options.copy_storage}; or {other}",
    )
