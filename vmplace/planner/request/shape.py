"""How a VM's vCPUs fall on host cores, and its fixed cells on host nodes."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from vmplace.arithmetic import ceil_div, split
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Cell
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.units import MIB


class Shape(NamedTuple):
    """How a VM uses the threads of its host cores."""

    threads: int  # of each core, as the guest is told
    per_core: int  # vCPUs on each host core: more than `threads` where siblings are hidden
    floating: IdSet = EMPTY  # the vCPUs that need no core

    def cores(self, vcpus: Sequence[int]) -> list[list[int]]:
        """The dedicated ones among these vCPUs in lists, one for each host core."""
        vcpus = [vcpu for vcpu in vcpus if vcpu not in self.floating] if self.floating else vcpus
        if self.per_core == self.threads:
            return [list(core) for _, core in groupby(vcpus, lambda v: v // self.threads)]
        return [list(vcpus[i : i + self.per_core]) for i in range(0, len(vcpus), self.per_core)]

    def cores_for(self, cells: Sequence[Cell]) -> int:
        """The number of host cores for these guest cells, which share none."""
        return sum(len(self.cores(sorted(cell.vcpus))) for cell in cells)


def shape_on(vm: ResolvedVm, host_threads: int, arch: str, least_cores: int = 1) -> Shape:
    """The VM on as few cores as will do. It uses fewer threads of each to reach `least_cores`."""
    for threads in range(host_threads, 0, -1):
        shape = _densest(vm, threads, arch)._replace(floating=vm.request.shared_vcpus)
        if cores_needed(vm, shape) >= least_cores:
            break
    return shape


def _densest(vm: ResolvedVm, host_threads: int, arch: str) -> Shape:
    """The most threads per core with which each guest core is a whole host core in one cell."""
    current = vm.request.current
    if vm.request.existing.fixed_topology and current:
        threads = current.topology.threads if current.topology else 1
        most = 1 if vm.policy == "one-per-core" else vm.guest_threads or host_threads
        if threads == 1 and vm.existing and not vm.existing.fixed_topology:
            return Shape(1, most)  # only its frame fixes its topology, which was chosen as below
        return Shape(threads, min(threads, most))
    if vm.policy == "one-per-core":
        return Shape(1, 1)
    for threads in range(host_threads, 1, -1):
        if arch.startswith("ppc") and threads & (threads - 1):
            continue
        whole = (
            len({v // threads for v in c.vcpus}) * threads == len(c.vcpus) for c in vm.fixed_cells
        )
        if vm.vcpus % threads == vm.request.max_vcpus % threads == 0 and all(whole):
            return Shape(threads, threads)
    return Shape(1, host_threads)


def cores_needed(vm: ResolvedVm, shape: Shape) -> int:
    """The number of host cores for its vCPUs."""
    if shape.floating and not vm.fixed_cells:
        return len(shape.cores(range(vm.vcpus)))
    return shape.cores_for(vm.fixed_cells) or ceil_div(vm.vcpus, shape.per_core)


def anchors(vm: ResolvedVm, shape: Shape) -> dict[int, int]:
    """For each floating vCPU of a mixed VM, the dedicated vCPU whose node it floats on.

    That is a vCPU of its present cell if there is one: its sibling, or else the next in number.
    """
    if not shape.floating:
        return {}
    cells = vm.request.current.cells if vm.request.current else ()
    cell = {vcpu: i for i, cell in enumerate(cells) for vcpu in cell.vcpus}
    dedicated = [vcpu for vcpu in range(vm.vcpus) if vcpu not in shape.floating]

    def distance(vcpu: int, other: int) -> tuple[int, ...]:
        siblings = vcpu // shape.threads == other // shape.threads
        return not siblings, cell.get(vcpu) != cell.get(other), other < vcpu, abs(other - vcpu)

    return {vcpu: min(dedicated, key=partial(distance, vcpu)) for vcpu in shape.floating}


def cores_in_all(vm: ResolvedVm, host_threads: int, arch: str) -> int:
    """The host cores for its vCPUs and its helpers. An auto-sized VM needs one or more."""
    return max(cores_needed(vm, shape_on(vm, host_threads, arch)), 1) + vm.helper_cores


def memory_unit(page_kib: int, memory_kib: int) -> int:
    """The unit in which a VM's memory is divided among nodes."""
    return page_kib or (1 if memory_kib % MIB else MIB)


def chunks(cells: Sequence[Cell], shape: Shape, count: int) -> list[list[int]]:
    """Fixed cells' indexes in `count` lists, one for each host node; none if cells are too few."""
    with_cpus = [i for i, cell in enumerate(cells) if cell.vcpus - shape.floating]
    if count > len(with_cpus):
        return []
    rest = iter(with_cpus)
    found = [[next(rest) for _ in range(size)] for size in split(len(with_cpus), [1] * count)]
    for i in (i for i in range(len(cells)) if i not in with_cpus):
        min(found, key=lambda chunk: sum(cells[j].memory_kib for j in chunk)).append(i)
    return found


def chunk_sizes(cells: Sequence[Cell], shape: Shape, count: int) -> list[tuple[int, int]]:
    """The cores and memory of each of the `chunks`."""
    groups = ([cells[i] for i in chunk] for chunk in chunks(cells, shape, count))
    return [(shape.cores_for(some), sum(cell.memory_kib for cell in some)) for some in groups]
