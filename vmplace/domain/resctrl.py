"""`<cachetune>` and `<memorytune>`: the parts of host caches that a domain's vCPUs reserve.

Both name a cache by the kernel's id. Those ids can skip numbers, and are not node ids.
"""

import copy
from collections.abc import Iterable, Iterator

from vmplace.arithmetic import grouped
from vmplace.domain.edit import insert, remove
from vmplace.domain.fields import ids, number, size_kib
from vmplace.errors import UnsupportedError
from vmplace.host.model import Host
from vmplace.idset import IdSet
from vmplace.model.placement import Placement
from vmplace.model.settings import CacheShare
from vmplace.startable.caches import cache_ids_of, cpus_of_vcpus
from vmplace.xmlparse import Element


def read_cache_shares(root: Element) -> tuple[CacheShare, ...]:
    """Each reservation in the domain."""
    return tuple(_share(tune, entry) for tune in _tunes(root) for entry in _entries(tune))


def follow_vcpus(root: Element, old: Placement, new: Placement, host: Host) -> None:
    """Move each reservation to the L3 caches that its vCPUs have in `new`."""
    for tune in _tunes(root):
        vcpus, entries = ids(tune, "vcpus"), _entries(tune)
        cpus = cpus_of_vcpus(new, vcpus, host)
        if not cpus or not entries:  # libvirt passes over vCPUs that do not exist
            continue
        shares = [_share(tune, entry) for entry in entries]
        moved = cpus != cpus_of_vcpus(old, vcpus, host)
        if moved:
            check_can_follow(new.name, shares, host)
        wanted = cache_ids_of(host, cpus)
        if not wanted or any(share.level != 3 for share in shares):
            continue
        if moved or any(share.cache_id not in wanted for share in shares):
            _reserve_in(tune, wanted)


def check_can_follow(name: str, shares: Iterable[CacheShare], host: Host) -> None:
    """Refuse to move vCPUs whose reservations could not follow them on this host."""
    for share in shares:
        subject = f'cannot move "{name}": its <{share.tag}> names caches by the kernel\'s ids'
        if share.level != 3:
            raise UnsupportedError(
                f"{subject}, and vmplace knows those only for L3 caches",
                "remove its <cache> of another level, place the domain, and add that again",
            ).about(name)
        if not host.cache_ids:
            raise UnsupportedError(
                f"{subject}, and the description of {host.name} does not give those",
                "describe the host with `vmplace probe -o FILE` or `virsh capabilities`",
            ).about(name)


def _tunes(root: Element) -> Iterator[Element]:
    return (t for e in root.iterfind("cputune") for t in e.iterchildren("cachetune", "memorytune"))


def _entries(tune: Element) -> list[Element]:
    return list(tune.iterchildren("cache", "node"))


def _share(tune: Element, entry: Element) -> CacheShare:
    vcpus, cache_id = ids(tune, "vcpus"), number(entry, "id")
    if entry.tag == "node":
        return CacheShare("memorytune", vcpus, cache_id)
    kib = size_kib(entry, "size", unit="bytes")
    return CacheShare("cachetune", vcpus, cache_id, number(entry, "level"), kib)


def _reserve_in(tune: Element, wanted: IdSet) -> None:
    """Give each wanted cache a reservation, and no other cache.

    A cache that has one keeps it. The others take over those of the caches that are given up, in
    order of id. Any further cache gets a copy of the first reservation.
    """
    by_id = grouped(_entries(tune), lambda entry: number(entry, "id"))
    spare = [by_id[cache_id] for cache_id in sorted(by_id.keys() - wanted)]
    for cache_id in sorted(wanted - by_id.keys()):
        for entry in spare.pop(0) if spare else map(copy.deepcopy, by_id[min(by_id)]):
            entry.set("id", str(cache_id))
            if entry.getparent() is None:
                insert(tune, entry)
    remove(entry for entries in spare for entry in entries)
