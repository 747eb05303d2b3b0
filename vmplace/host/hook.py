"""The libvirt hooks from `vmplace host-config`, and the lists that tell them what to do.

Each line of a list has a guest's name and some values, with a slash between them, as libvirt allows
no slash in a name.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from vmplace.arithmetic import lists_by_key
from vmplace.host.model import Pages
from vmplace.host.tree import Dump
from vmplace.idset import IdSet, format_ids

QEMU_HOOK, PAGES = "etc/libvirt/hooks/qemu.d/50-vmplace", "etc/vmplace/hook-pages"
LIBXL_HOOK, CPUPOOLS = "etc/libvirt/hooks/libxl.d/50-vmplace", "etc/vmplace/hook-cpupools"
ARCHIVED = (re.escape(QEMU_HOOK) + "$", re.escape(PAGES) + "$")

_PAGES_ROW = re.compile(r"^([^/\n]+)/([0-9]{1,9})/([1-9][0-9]{0,11})/([0-9]{1,12})$", re.MULTILINE)
_CPUPOOL_ROW = re.compile(r"^([^/\n]+)/([^/\n]+)/[-,0-9]+$", re.MULTILINE)


def pages_text(guests: Mapping[str, Sequence[Pages]]) -> str:
    """The list for the QEMU hook."""
    rows = ((name, p.node, p.page_kib, p.count) for name in guests for p in guests[name])
    return _text("a guest, a node, a page size in KiB, and a number of pages", rows)


def read_hooked(dump: Dump) -> dict[str, tuple[Pages, ...]]:
    """The huge pages that the installed hook makes, by the name of each guest."""
    rows = _PAGES_ROW.findall(_installed(dump, QEMU_HOOK, PAGES))
    found = lists_by_key((name, Pages(*map(int, pool))) for name, *pool in rows)
    return {name: tuple(pages) for name, pages in found.items()}


def cpupools_text(guests: Iterable[tuple[str, str, IdSet]]) -> str:
    """The list for the libxl hook, from each guest's name, its cpupool and that pool's CPUs."""
    rows = ((name, pool, format_ids(cpus)) for name, pool, cpus in guests)
    return _text("a guest, its cpupool, and the CPUs of that cpupool", rows)


def read_cpupool_guests(dump: Dump) -> dict[str, tuple[str, ...]]:
    """The guests that the installed hook moves into each cpupool, by the name of that cpupool."""
    rows = _CPUPOOL_ROW.findall(_installed(dump, LIBXL_HOOK, CPUPOOLS))
    return {pool: tuple(names) for pool, names in lists_by_key((p, n) for n, p in rows).items()}


def _text(columns: str, rows: Iterable[Sequence[object]]) -> str:
    heading = f"# From vmplace host-config. Each line has {columns}."
    return "".join(f"{line}\n" for line in (heading, *("/".join(map(str, row)) for row in rows)))


def _installed(dump: Dump, hook: str, listing: str) -> str:
    """A list does nothing without its hook."""
    return (dump.text(listing) or "") if dump.text(hook) else ""
