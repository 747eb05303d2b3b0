"""Which VMs hold which CPUs, and which of them meet.

Sets of VMs are bit masks, so that the work grows with the number of pins, not of pairs of VMs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, reduce
from itertools import islice
from operator import or_

from vmplace.audit.rule import Hit
from vmplace.idset import IdSet
from vmplace.model.state import ExistingDomain

CROWD = 16  # a finding names no more than this many other VMs


class Holders:
    """An index of the CPUs that `held` gives for each VM."""

    def __init__(
        self, vms: Sequence[ExistingDomain], held: Callable[[ExistingDomain], Iterable[int]]
    ) -> None:
        self._vms = vms
        self._bit = {vm: 1 << i for i, vm in enumerate(vms)}
        self._active = sum(bit for vm, bit in self._bit.items() if not vm.dormant)
        self._by_cpu: dict[int, int] = {}
        for vm, bit in self._bit.items():
            for cpu in held(vm):
                self._by_cpu[cpu] = self._by_cpu.get(cpu, 0) | bit
        self.among = cache(self._among)

    def _among(self, cpus: IdSet) -> tuple[IdSet, int]:
        """Those of the CPUs that are held, and their holders."""
        held = cpus.intersection(self._by_cpu)
        return held, reduce(or_, map(self._by_cpu.__getitem__, held), 0)

    def others(self, vm: ExistingDomain, cpus: IdSet) -> int:
        """The VMs other than `vm` that hold any of these CPUs."""
        return self.among(cpus)[1] & ~self._bit[vm]

    def foremost(self, mask: int) -> tuple[list[ExistingDomain], int]:
        """The first few of these VMs, and their number. Dormant ones count only if all are."""
        mask = mask & self._active or mask
        return list(islice(self._members(mask), CROWD)), mask.bit_count()

    def pairs(
        self,
        reach: Callable[[ExistingDomain], IdSet],
        evidence: Callable[[ExistingDomain, ExistingDomain], str | None],
    ) -> Iterator[Hit]:
        """A hit for each two VMs that meet and for which `evidence` has something to say.

        Where more than CROWD VMs all meet, each is paired with just one of them.
        """
        rivals = {vm: self.others(vm, reach(vm)) for vm in self._vms}
        found: set[tuple[int, int]] = set()
        for vm, mask in rivals.items():
            crowded = mask.bit_count() > CROWD
            for other in self.foremost(mask)[0] if crowded else self._members(mask):
                a, b = (vm, other) if self._bit[vm] < self._bit[other] else (other, vm)
                key = self._bit[a].bit_length(), self._bit[b].bit_length()
                if key not in found and (message := evidence(a, b)):
                    found.add(key)
                    yield Hit((a.name, b.name), message, a.dormant or b.dormant)
                if crowded and key in found:
                    break

    def _members(self, mask: int) -> Iterator[ExistingDomain]:
        while mask:
            lowest = mask & -mask
            yield self._vms[lowest.bit_length() - 1]
            mask ^= lowest
