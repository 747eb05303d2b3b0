"""Growing a node's pool of huge pages, and shrinking it again."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from vmplace.errors import LibvirtFailedError
from vmplace.host.model import Pool
from vmplace.hypervisor.connection import Connection, failing, libvirt
from vmplace.hypervisor.inventory import read_node
from vmplace.hypervisor.steps import PreemptedError, Undo
from vmplace.notice import Notice
from vmplace.phrases import count_of
from vmplace.units import format_size

_HINT = (
    "this takes root, and enough free, unfragmented memory; pools made at boot always have it: "
    "see `vmplace host-config`"
)


@dataclass(frozen=True)
class Grow:
    """Raise the number of pages of one size on one node."""

    node: int
    page_kib: int
    before: int
    after: int
    granted: bool = False  # the outcome; until then the pool may be anywhere between the two

    @property
    def name(self) -> str:
        """The pool, for people."""
        return f"{format_size(self.page_kib)} pages on node {self.node}"

    def do(self, connection: Connection) -> "Grow":
        """Ask for the pages, and check what the kernel granted."""
        if self._pool(connection).total != self.before:
            raise PreemptedError(f"the pool of {self.name} was changed by someone else just now")
        self._set(connection, self.after)
        if (total := self._pool(connection).total) < self.after:
            raise LibvirtFailedError(
                f"the kernel granted {total} of {self.after} {self.name}", _HINT
            )
        return replace(self, granted=True)

    def assess(self, connection: Connection, stopping: Collection[str] = ()) -> Undo | None:
        """The undo that shrinks the pool. None if it is no larger than before."""
        total = self._pool(connection).total
        if total <= self.before:
            return None
        ours = total == self.after or (total < self.after and not self.granted)
        conflict = None if ours else f"the pool has been set to {total} since"
        return Undo(self.name, f"shrink the pool from {total} to {self.before}", conflict)

    def undo(self, connection: Connection) -> Notice | None:
        """Give back the pages that are free."""
        pool = self._pool(connection)
        used = pool.total - (pool.free or 0)
        self._set(connection, max(self.before, used))
        if used > self.before:
            text = (
                f"the pool of {self.name} keeps {count_of(used, 'page')} in use; once they are "
                f"free, run `virsh allocpages {self.page_kib} {self.before} --cellno {self.node}`"
            )
            return Notice("pages-in-use", text)
        return None

    def _pool(self, connection: Connection) -> Pool:
        node = read_node(connection, self.node)
        pools = (pool for pool in (node.pools if node else ()) if pool.page_kib == self.page_kib)
        return next(pools, Pool(self.page_kib, 0, 0))

    def _set(self, connection: Connection, count: int) -> None:
        with failing(f"set the pool of {self.name} to {count}", _HINT):
            exactly = libvirt().VIR_NODE_ALLOC_PAGES_SET
            connection.raw.allocPages({self.page_kib: count}, self.node, 1, exactly)
