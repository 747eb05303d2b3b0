"""The id of a policy's record, which domains and hosts store.

An id is a hash of the policy in the notation below. The notation reads like English, but it is a
stored format and is never shown: any change to it would give the same policy another id.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from vmplace.idset import IdSet, format_ids
from vmplace.model.request import RESERVE_PARTS, Reserve, SetAside
from vmplace.units import format_exact

_RESERVE: Mapping[str, Callable[[Any], str]] = {
    "cpus": lambda cpus: f"{_cpus(cpus)} for the host",
    "cores_per_node": lambda count: f"{count} core{'s' * (count != 1)} of each node for the host",
    "cores_per_socket": lambda n: f"{n} core{'s' * (n != 1)} of each socket for the host",
    "memory_percent": lambda percent: f"{percent:.12g}% of each node's memory for the host",
    "memory_kib": lambda kib: f"{format_exact(kib)} of each node's memory for the host",
    "total_memory_kib": lambda kib: f"{format_exact(kib)} of memory for the host",
    "unused_cores": lambda _: "all unused cores for the host",
    "per_vm_kib": lambda kib: f"{format_exact(kib)} for each QEMU",
}


def policy_id(
    reserve: Reserve, entries: Iterable[SetAside], replaces: tuple[str, ...], enforce: bool = True
) -> str:
    """The id of a record. `entries` has one entry for each name, in the order of the names."""
    stated = reserve.stated()
    # Of the fields that decide one part of the reserve, only the last that is stated counts.
    last = {part: name for part, names in RESERVE_PARTS.items() for name in names if name in stated}
    parts = [_RESERVE[name](stated[name]) for name in last.values()]
    parts += map(_entry, entries)
    parts += [] if enforce else ["not enforced"]
    return hashlib.sha256(repr((parts, replaces)).encode()).hexdigest()[:8]


def _entry(entry: SetAside) -> str:
    held = ["isolated " * entry.isolate + _cpus(entry.cpus)] if entry.cpus else []
    for pages in entry.pages:
        size = format_exact(pages.page_kib)
        held.append(f"{pages.count} page{'s' * (pages.count != 1)} of {size} on node {pages.node}")
    return f'{" and ".join(held)} set aside for "{entry.name}"'


def _cpus(cpus: IdSet) -> str:
    return f"CPU{'s' * (len(cpus) > 1)} {format_ids(cpus)}"
