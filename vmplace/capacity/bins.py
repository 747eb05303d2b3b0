"""Free memory as the bins of a flow, so that memory bound to a set of nodes can make way."""

from collections import Counter
from collections.abc import Iterable, Mapping

from vmplace.arithmetic import largest
from vmplace.capacity.flow import BinFlow, Draw
from vmplace.capacity.memory import MemoryClaims, MemoryUse


class MemoryBins:
    """A bin for each node's ordinary memory, and one for each pool with idle huge pages.

    The `spanning` claims are drawn at once. Each may be on its nodes in any shares, so it shifts
    when a later draw needs room. With 28 GiB free on each of two nodes and 36 GiB bound to both,
    either node can still give 20 GiB, but the two together no more than that.
    """

    def __init__(self, sizes: Mapping[tuple[int, int], int], spanning: MemoryClaims) -> None:
        self._number = {key: number for number, key in enumerate(sizes)}
        self.flow = BinFlow(list(sizes.values()))
        narrowest_first = sorted(spanning, key=lambda key: (len(key[0]), sorted(key[0]), key[1]))
        self._draws = {key: self._take_most(spanning[key], *key) for key in narrowest_first}
        self.flow.exact = True

    def of(self, nodes: Iterable[int], page_kib: int) -> tuple[int, ...]:
        """The bins that pages of this size can come from on these nodes, pools first."""
        keys = dict.fromkeys((node, size) for size in (page_kib, 0) for node in sorted(nodes))
        return tuple(self._number[key] for key in keys if key in self._number)

    def room(self, nodes: Iterable[int], pages: Iterable[int]) -> int:
        """An upper limit on the memory that can still be drawn from these nodes."""
        bins = {number for page_kib in (0, *pages) for number in self.of(nodes, page_kib)}
        trapped = (d.flexible for d in self._draws.values() if d.flexible.keys() <= bins)
        return sum(self.flow.claimable[b] for b in bins) - sum(sum(f.values()) for f in trapped)

    def spanning_use(self) -> MemoryUse:
        """Where the spanning claims are now."""
        use: MemoryUse = Counter()
        for (nodes, page_kib), draw in self._draws.items():
            for node in nodes:
                use[node, page_kib] += sum(map(draw.amount, self.of([node], page_kib)))
        return +use

    def _take_most(self, kib: int, nodes: Iterable[int], page_kib: int) -> Draw:
        """Draw a claim from its nodes, or all that they have left if that is less."""
        bins, unit = self.of(nodes, page_kib), page_kib or 1

        def fits(units: int) -> bool:
            if draw := self.flow.take(units * unit, bins, unit):
                self.flow.give_back(draw)
            return draw is not None

        return self.flow.take(largest(kib // unit, fits) * unit, bins, unit) or Draw(unit)
