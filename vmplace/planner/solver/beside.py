"""The cores that a VM keeps from the others without having a vCPU on them.

A mixed VM needs cores left over for its pool, and a VM with `own_l3` holds the rest of its L3
groups. Both are draws on the same flow as the vCPUs' cores, so no other VM can be given them.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from vmplace.arithmetic import ceil_div, grouped
from vmplace.capacity.flow import BinFlow, Draw
from vmplace.capacity.pools import CpuPool, lacking_pool_cpus, least_pool_cpus
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.solver.problem import Problem, Variant, Zone

Need = tuple[int, tuple[int, ...], int]  # an amount, the bins that may give it, and its unit


def needs_beside(
    problem: Problem, vm: ResolvedVm, variant: Variant, bins: Sequence[tuple[int, ...]]
) -> list[Need]:
    """What a VM needs beside its vCPUs' cores, given its bins in each zone. Helpers come first.

    With `own_l3`, its floating vCPUs run on spare cores of its groups. So do its helpers, if
    enough cores are left. Its last need is all that remains of the groups.
    """
    zones = (problem.zone_of[some[0]] for some in bins)
    helpers = tuple(b for z in zones for b in variant.region.zones[z]) if vm.helper_cores else ()
    if not vm.own_l3:
        return [(vm.helper_cores, helpers, 1)] if vm.helper_cores else []
    own = tuple(b for some in bins for b in some)
    pool = vm.pool_vcpus and ceil_div(least_pool_cpus(vm.load, problem.limit), variant.grade[1])
    inside = variant.cores + pool * len(bins)
    if sum(problem.sizes[b] for b in own) - inside >= vm.helper_cores:
        helpers, inside = own, inside + vm.helper_cores
    groups = {problem.l3[b] for b in own}
    whole = tuple(b for b, group in enumerate(problem.l3) if group in groups)
    rest = sum(problem.sizes[b] for b in whole) - inside
    balanced = (tuple(b for b in some if problem.pool_cpus[b] == variant.grade[1]) for some in bins)
    pools = [(pool, some, 1) for some in balanced]
    needs = [(vm.helper_cores, helpers, 1), *pools, (rest, whole, 1)]
    return [need for need in needs if need[0] > 0]


class PoolDraws:
    """The cores that are held back for the pool of each node that has a mixed VM."""

    def __init__(self, problem: Problem, flow: BinFlow) -> None:
        self.problem, self.flow = problem, flow
        self.draws: dict[CpuPool, Draw] = {}
        self.exact = True  # no pool could have been made of cores of several widths
        self._loads: dict[CpuPool, Counter[float]] = {}  # the number of VMs with each load

    def add(self, vm: ResolvedVm, zones: Iterable[int]) -> bool:
        """Hold back what the pools of these zones need with one more VM, if that can be had."""
        if not (pools := self.pools_of(vm, zones)):
            return True
        enough = [self._change(pool, vm.load, 1) for pool in pools]
        for pool in () if all(enough) else pools:
            self._change(pool, vm.load, -1)
        return all(enough)

    def remove(self, vm: ResolvedVm, zones: Iterable[int]) -> None:
        """Undo `add`."""
        for pool in self.pools_of(vm, zones):
            self._change(pool, vm.load, -1)

    def has_draw(self, zone: Zone) -> bool:
        """Whether cores are held back for the pool of this zone."""
        return CpuPool(zone.node, zone.grade[0]) in self.draws

    def pools_of(self, vm: ResolvedVm, zones: Iterable[int]) -> list[CpuPool]:
        """The pools that a VM in these zones floats in."""
        if not vm.shares_a_pool:
            return []
        found = (self.problem.zones[z] for z in zones)
        return list(dict.fromkeys(CpuPool(zone.node, zone.grade[0]) for zone in found))

    def _change(self, pool: CpuPool, load: float, count: int) -> bool:
        problem, loads = self.problem, self._loads.setdefault(pool, Counter())
        loads[load] += count
        if pool in self.draws:
            self.flow.give_back(self.draws.pop(pool))
        lacking = lacking_pool_cpus(problem.free, pool, sum(loads.elements()), problem.limit)
        if not (lacking and loads.total()):
            return True
        bins = problem.pool_bins.get(pool, [])
        by_width = grouped(bins, problem.pool_cpus.__getitem__)
        self.exact = self.exact and len(by_width) < 2
        # The narrowest cores are tried first, as VMs have least use for them. A mixture comes last.
        for width, some in (*sorted(by_width.items()), (min(by_width, default=1), bins)):
            if draw := self.flow.take(ceil_div(lacking, width), some):
                self.draws[pool] = draw
                return True
        return False
