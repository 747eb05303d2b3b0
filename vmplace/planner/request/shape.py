"""How a VM's vCPUs fall on host cores, and its fixed cells on host nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from vmplace.arithmetic import ceil_div, split
from vmplace.model.placement import Cell
from vmplace.planner.request.resolve import ResolvedVm


@dataclass(frozen=True)
class Shape:
    """A VM on cores with a given number of threads."""

    threads: int  # of each core, as the guest is told
    per_core: int  # vCPUs on each host core: more than `threads` where siblings are hidden

    def cores(self, vcpus: Sequence[int]) -> list[list[int]]:
        """These vCPUs in lists, one for each host core."""
        if self.per_core == self.threads:
            return [list(core) for _, core in groupby(vcpus, lambda v: v // self.threads)]
        return [list(vcpus[i : i + self.per_core]) for i in range(0, len(vcpus), self.per_core)]


def shape_on(vm: ResolvedVm, host_threads: int, arch: str, least_cores: int = 1) -> Shape:
    """The VM on as few cores as it can have, or thinned out to reach `least_cores`."""
    for threads in range(host_threads, 0, -1):
        shape = _densest(vm, threads, arch)
        if cores_needed(vm, shape) >= least_cores:
            break
    return shape


def _densest(vm: ResolvedVm, host_threads: int, arch: str) -> Shape:
    """The most threads per core that are true of every guest core."""
    current = vm.request.current
    if vm.request.fixed_topology and current:
        threads = current.topology.threads if current.topology else 1
        return Shape(threads, 1 if vm.policy == "one-per-core" else min(threads, host_threads))
    if vm.policy == "one-per-core":
        return Shape(1, 1)
    for threads in range(host_threads, 1, -1):
        if arch.startswith("ppc") and threads & (threads - 1):
            continue
        whole = (
            len({v // threads for v in c.vcpus}) * threads == len(c.vcpus) for c in fixed_cells(vm)
        )
        if vm.vcpus % threads == 0 and all(whole):
            return Shape(threads, threads)
    return Shape(1, host_threads)


def fixed_cells(vm: ResolvedVm) -> tuple[Cell, ...]:
    """The guest cells that must stay as they are, if any must."""
    current = vm.request.current
    return current.cells if current and vm.request.fixed_cells else ()


def cores_needed(vm: ResolvedVm, shape: Shape) -> int:
    """The number of host cores for its vCPUs."""
    if cells := fixed_cells(vm):
        return sum(len(shape.cores(sorted(cell.vcpus))) for cell in cells)
    return ceil_div(vm.vcpus, shape.per_core)


def cores_in_all(vm: ResolvedVm, host_threads: int, arch: str) -> int:
    """The host cores for its vCPUs and its emulator. An open size needs at least one for vCPUs."""
    return max(cores_needed(vm, shape_on(vm, host_threads, arch)), 1) + vm.emulator_cores


def chunks(cells: Sequence[Cell], count: int) -> list[list[int]]:
    """The numbers of fixed cells in `count` lists, one for each host node. Empty if too few."""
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
    return [
        (
            sum(len(shape.cores(sorted(cells[i].vcpus))) for i in chunk),
            sum(cells[i].memory_kib for i in chunk),
        )
        for chunk in chunks(cells, count)
    ]
