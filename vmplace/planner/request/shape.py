"""How a VM's vCPUs fall on host cores, and its fixed cells on host nodes."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from vmplace.arithmetic import ceil_div, split
from vmplace.model.placement import Cell
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.units import MIB


class Shape(NamedTuple):
    """How a VM uses the threads of its host cores."""

    threads: int  # of each core, as the guest is told
    per_core: int  # vCPUs on each host core: more than `threads` where siblings are hidden

    def cores(self, vcpus: Sequence[int]) -> list[list[int]]:
        """These vCPUs in lists, one for each host core."""
        if self.per_core == self.threads:
            return [list(core) for _, core in groupby(vcpus, lambda v: v // self.threads)]
        return [list(vcpus[i : i + self.per_core]) for i in range(0, len(vcpus), self.per_core)]

    def cores_for(self, cells: Sequence[Cell]) -> int:
        """The number of host cores for these guest cells, which share none."""
        return sum(len(self.cores(sorted(cell.vcpus))) for cell in cells)


def shape_on(vm: ResolvedVm, host_threads: int, arch: str, least_cores: int = 1) -> Shape:
    """The VM on as few cores as will do. It uses fewer threads of each to reach `least_cores`."""
    for threads in range(host_threads, 0, -1):
        shape = _densest(vm, threads, arch)
        if cores_needed(vm, shape) >= least_cores:
            break
    return shape


def _densest(vm: ResolvedVm, host_threads: int, arch: str) -> Shape:
    """The most threads per core with which each guest core is a whole host core in one cell."""
    current = vm.request.current
    if vm.request.existing.fixed_topology and current:
        threads = current.topology.threads if current.topology else 1
        return Shape(threads, 1 if vm.policy == "one-per-core" else min(threads, host_threads))
    if vm.policy == "one-per-core":
        return Shape(1, 1)
    for threads in range(host_threads, 1, -1):
        if arch.startswith("ppc") and threads & (threads - 1):
            continue
        whole = (
            len({v // threads for v in c.vcpus}) * threads == len(c.vcpus) for c in vm.fixed_cells
        )
        if vm.vcpus % threads == 0 and all(whole):
            return Shape(threads, threads)
    return Shape(1, host_threads)


def cores_needed(vm: ResolvedVm, shape: Shape) -> int:
    """The number of host cores for its vCPUs."""
    return shape.cores_for(vm.fixed_cells) or ceil_div(vm.vcpus, shape.per_core)


def cores_in_all(vm: ResolvedVm, host_threads: int, arch: str) -> int:
    """The host cores for its vCPUs and its helpers. An auto-sized VM needs one or more."""
    return max(cores_needed(vm, shape_on(vm, host_threads, arch)), 1) + vm.helper_cores


def memory_unit(page_kib: int, memory_kib: int) -> int:
    """The unit in which a VM's memory is divided among nodes."""
    return page_kib or (1 if memory_kib % MIB else MIB)


def chunks(cells: Sequence[Cell], count: int) -> list[list[int]]:
    """Fixed cells' indexes in `count` lists, one for each host node; none if cells are too few."""
    with_cpus = [i for i, cell in enumerate(cells) if cell.vcpus]
    if count > len(with_cpus):
        return []
    rest = iter(with_cpus)
    found = [[next(rest) for _ in range(size)] for size in split(len(with_cpus), [1] * count)]
    for i in (i for i, cell in enumerate(cells) if not cell.vcpus):
        min(found, key=lambda chunk: sum(cells[j].memory_kib for j in chunk)).append(i)
    return found


def chunk_sizes(cells: Sequence[Cell], shape: Shape, count: int) -> list[tuple[int, int]]:
    """The cores and memory of each of the `chunks`."""
    groups = ([cells[i] for i in chunk] for chunk in chunks(cells, count))
    return [(shape.cores_for(some), sum(cell.memory_kib for cell in some)) for some in groups]
