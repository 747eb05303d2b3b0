"""What the unit for the pools, from `vmplace host-config`, has recorded since the boot."""

import re

from vmplace.host.model import Pages, PoolShares
from vmplace.host.shares import as_pages, page_counts
from vmplace.host.tree import Dump

PATH = "run/vmplace/pools"
ARCHIVED = (re.escape(PATH) + "$",)
# A row that templates/host/pools.sh.j2 writes: node, page size, vmplace's pages, and others'.
_ROW = re.compile(r"^([0-9]{1,9}) ([1-9][0-9]{0,11}) ([0-9]{1,12}) ([0-9]{1,12})$", re.MULTILINE)


def read_pool_shares(dump: Dump) -> PoolShares | None:
    """Whose pages the unit put in the pools. None if it has not run."""
    rows = [tuple(map(int, row)) for row in _ROW.findall(dump.text(PATH) or "")]
    own = page_counts(Pages(node, size, count) for node, size, count, _ in rows)
    kept = page_counts(Pages(node, size, count) for node, size, _, count in rows)
    return PoolShares(as_pages(own), as_pages(kept)) if rows else None
