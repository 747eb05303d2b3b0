"""Telling the fast cores of a hybrid CPU from the slow ones."""

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from vmplace.host.model import CoreKind

# Favoured cores, and the two dies of an X3D part, differ by up to a tenth.
_KIND_GAP = 1.15


@dataclass(frozen=True)
class Traits:
    """What a source says that bears on a core's kind."""

    kind: CoreKind | None = None  # where the source names it outright
    capacity: int | None = None  # the scheduler's figure
    max_mhz: float | None = None
    l2: Hashable | None = None  # equal for cores that share an L2


def core_kinds(cores: Sequence[Traits]) -> list[CoreKind]:
    """Each core's kind, from the surest evidence that sets some cores apart.

    In order: the source names them as efficiency cores; their scheduler capacity lies below a gap
    of 15%; they share an L2 in clusters; their highest clock lies below such a gap.
    """
    for slow in (
        [core.kind == "slow" for core in cores],
        _below_gap([core.capacity or 0 for core in cores]),
        _clustered(cores),
        _below_gap([core.max_mhz or 0 for core in cores]),
    ):
        if any(slow) and not all(slow):
            return ["slow" if is_slow else "fast" for is_slow in slow]
    return ["fast"] * len(cores)


def _below_gap(speeds: Sequence[float]) -> list[bool]:
    """Which speeds lie below the highest wide gap. One missing speed spoils the comparison."""
    steps = itertools.pairwise(sorted(set(speeds), reverse=True))
    limit = next((low for high, low in steps if high >= low * _KIND_GAP), 0)
    return [speed <= limit for speed in speeds] if all(speeds) else []


def _clustered(cores: Sequence[Traits]) -> list[bool]:
    """Intel's slow cores share an L2 in fours, beside fast cores that have one each.

    Like cores can share unevenly too: in pairs on POWER9, or where some are offline.
    """
    sharers = Counter(core.l2 for core in cores)
    sizes = list(sharers.values())
    clocks = {core.max_mhz for core in cores}
    same_clock = len(clocks) == 1 and None not in clocks
    if None in sharers or same_clock or max(sizes) < 3 or sizes.count(1) < 2:
        return []
    return [sharers[core.l2] > 1 for core in cores]
