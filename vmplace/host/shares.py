"""Which of a host's huge pages and isolated CPUs vmplace added, and which it kept for others.

The configuration from `vmplace host-config` leaves two records, both of the present boot: some
`vmplace.` arguments, which the kernel passes over, and a file that the unit for the pools writes.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from vmplace.arithmetic import lists_by_key
from vmplace.host.bootargs import kernel_words, key_of, listed_cpus, parse_bootargs
from vmplace.host.model import Host, Pages, PoolShares
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.limits import MAX_NODES
from vmplace.units import format_exact

PageCounts = Counter[tuple[int, int]]  # by node and page size

OWN_PAGES = "vmplace.pages"  # how many of the pages that follow it on the line are vmplace's
OWN_CPUS = "vmplace.cpus"  # the CPUs that vmplace added to the isolated ones
KEPT_CPUS = "vmplace.kept_cpus"  # isolated CPUs that were someone else's, and still are
RECORD_KEYS = (OWN_PAGES, OWN_CPUS, KEPT_CPUS)

_ITEM = re.compile(r"([1-9][0-9]{0,8})([KMG])/([0-9]{1,9})(?:-([0-9]{1,9}))?/([0-9]{1,12})")


class Shares(NamedTuple):
    """What the records say. Everything is empty on a host that booted without them."""

    own_pages: PageCounts
    kept_pages: PageCounts
    own_cpus: IdSet = EMPTY
    kept_cpus: IdSet = EMPTY


def page_counts(pages: Iterable[Pages]) -> PageCounts:
    """The pages, summed by node and size."""
    counts: PageCounts = Counter()
    for pool in pages:
        counts[pool.node, pool.page_kib] += pool.count
    return +counts


def as_pages(counts: PageCounts) -> tuple[Pages, ...]:
    """The counts above zero, in order of node and size."""
    return tuple(Pages(*key, count) for key, count in sorted((+counts).items()))


def recorded_shares(host: Host) -> Shares:
    """Both records together."""
    unit = host.pool_shares or PoolShares()
    own, kept = page_counts(unit.own), page_counts(unit.kept)
    words = kernel_words(host.cmdline) if host.cmdline and "vmplace." in host.cmdline else []
    cpus = dict.fromkeys((OWN_CPUS, KEPT_CPUS), EMPTY)
    for index, word in enumerate(words):
        key, value = key_of(word), word.partition("=")[2]
        if key == OWN_PAGES:
            added = _read_pages(value)
            own |= added
            kept |= page_counts(parse_bootargs(" ".join(words[index:]), host).pages) - added
        elif key in cpus:
            cpus[key] |= listed_cpus(value, host)
    kept = Counter(
        {key: count for key, count in kept.items() if key[0] in host.node and key[1] > 0}
    )
    return Shares(own, kept, cpus[OWN_CPUS], cpus[KEPT_CPUS])


def with_kept_pages(host: Host, pages: PageCounts) -> Host:
    """The host as it will be once these pages are recorded as kept for others."""
    own = host.pool_shares.own if host.pool_shares else ()
    return replace(host, pool_shares=PoolShares(own, as_pages(pages)))


def with_kept_cpus(host: Host, cpus: IdSet) -> Host:
    """The host as it will be once these CPUs are recorded as kept for others."""
    return replace(host, cmdline=f"{KEPT_CPUS}={format_ids(cpus)} {host.cmdline}")


def without_records(host: Host) -> Host:
    """The host as it would be if nothing were recorded as kept for others."""
    words = (word for word in kernel_words(host.cmdline or "") if key_of(word) not in RECORD_KEYS)
    return replace(host, pool_shares=None, cmdline=host.cmdline and " ".join(words))


def pages_record(own: PageCounts) -> str:
    """The argument for these pages. `1G/0-3/8` stands for 8 pages of 1 GiB on nodes 0 to 3 each."""
    nodes = lists_by_key(((size, count), node) for (node, size), count in sorted(own.items()))
    items = (
        f"{format_exact(size)}/{run}/{count}"
        for (size, count), ids in nodes.items()
        for run in format_ids(ids).split(",")
    )
    return f"{OWN_PAGES}={','.join(items) or 0}"


def _read_pages(value: str) -> PageCounts:
    return page_counts(
        Pages(node, int(size) << 10 * "KMG".index(unit), int(count))
        for size, unit, first, last, count in _ITEM.findall(value)
        for node in range(int(first), min(int(last or first) + 1, MAX_NODES))
    )
