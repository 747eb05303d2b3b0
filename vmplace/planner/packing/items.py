"""VMs and nodes as a few numbers each, which is all that the packing sees.

Nodes and items are referred to by their index.
"""

from collections.abc import Iterable, Sequence
from operator import le, sub
from typing import NamedTuple

# What a node has or a VM needs. The first four numbers are named below. Each further one stands
# for a rule of `apart`: a node has 1, and each VM of the rule needs 1.
Amount = tuple[int, ...]
(
    KIB,  # memory on pages of any size
    PLAIN_KIB,  # the part of it that is not in an idle huge page pool
    CORES,  # that a VM can own
    TIME,  # of the cores that no VM owns yet, in which owners and floating vCPUs compete
) = range(4)
CORE_TIME = 1_000_000  # the time of one core

Shares = dict[int, int]  # a VM's KiB on each of its nodes


class Item(NamedTuple):
    """One VM."""

    need: Amount
    nodes: tuple[int, ...]  # those that it may use
    most_nodes: int = 1
    # Each of its nodes has an equal part of QEMU's own memory, and whole pages of the guest's.
    own_kib: int = 0
    page_kib: int = 1
    least_pages: int = 1  # on each node

    @property
    def pages(self) -> int:
        """The number of the guest's pages."""
        return (self.need[KIB] - self.own_kib) // self.page_kib


def total(amounts: Iterable[Amount]) -> Amount:
    """The sum of one or more amounts."""
    return tuple(map(sum, zip(*amounts, strict=True)))


def less(room: Amount, need: Amount) -> Amount:
    """What a need leaves of a room."""
    return tuple(map(sub, room, need))


def holds(room: Amount, need: Amount) -> bool:
    """Whether a room has enough of everything."""
    return all(map(le, need, room))


def sizes(rooms: Sequence[Amount], items: Sequence[Item]) -> list[float]:
    """Each item's share of all the rooms, in which the scarcest resource counts most."""
    supply, demand = total(rooms), total(item.need for item in items)
    weights = [
        (asked / (had or 1)) ** 4 / (had or 1) for asked, had in zip(demand, supply, strict=True)
    ]
    return [sum(map(float.__mul__, weights, item.need)) for item in items]
