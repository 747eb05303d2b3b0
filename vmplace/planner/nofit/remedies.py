"""Changes that would make the VMs fit. Each is planned before it is offered."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from vmplace.arithmetic import ceil_div, largest
from vmplace.phrases import count_of
from vmplace.planner.nofit import causes
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.stages import Arrangement, arrange
from vmplace.planner.task import Task, prepare
from vmplace.units import GIB, MIB, format_exact


def fits(task: Task) -> bool:
    """Whether a brief search finds a place for every VM."""
    if causes.of_apart(task.free, task.vms, task.groups):
        return False
    return _may_fit(task) and not arrange(replace(task, trial=True)).left_out


def _may_fit(task: Task) -> bool:
    """By totals alone. A VM that stays where it is need not be within them."""
    staying = any(vm.request.current for vm in task.vms)
    return staying or not causes.in_all(task.free, task.vms, task.spec.vcpus_per_cpu)


def _most(top: int, changed: Callable[[int], Task]) -> int:
    """The largest number up to `top` whose task fits. It is seldom far below what totals allow."""
    top = largest(top, lambda number: _may_fit(changed(number)))
    low, step = top, 1
    while low > 0 and not fits(changed(low)):
        top, low, step = low - 1, max(low - step, min(low - 1, 1)), step * 4
    return low + largest(top - low, lambda more: fits(changed(low + more)))


def domains_in_the_way(task: Task) -> list[str]:
    """Few and small domains whose removal makes room, or none if even that of all does not."""

    def without(names: set[str]) -> Task:
        groups = (replace(g, vms=tuple(set(g.vms) - names)) for g in task.spec.groups)
        return prepare(task.state.without(names), replace(task.spec, groups=tuple(groups)))

    by_size = sorted(
        task.others, key=lambda p: (-len(p.dedicated_cpus), -len(p.pins), -p.memory_kib)
    )
    names = list(dict.fromkeys(placement.name for placement in by_size))
    if not names or not fits(without(set(names))):
        return []
    spared = largest(len(names) - 1, lambda count: fits(without(set(names[:-count]))))
    *large, _ = names[: len(names) - spared]
    rest = names[len(large) :]
    last = largest(len(rest) - 1, lambda i: fits(without({*large, rest[i]})))
    return [*large, rest[last]]


class Remedies:
    """Changes to one VM, or to its whole row. Sizes that the spec leaves open stay open."""

    def __init__(self, task: Task, found: Arrangement, vm: ResolvedVm) -> None:
        self.task, self.vm, self.host = task, vm, task.free.host
        self.entry = [m for m in task.vms if m.entry == vm.entry and m.name not in found.stayed]
        self.names = {member.name for member in self.entry}
        self.fills_host = any(entry.entry == vm.entry for entry in task.max_entries)
        many = self.fills_host or len(self.entry) > 1
        self.whose = f'each "{vm.entry}"' if many else f'"{vm.name}"'

    def all(self) -> Iterator[str]:
        """Each change that fits, in words."""
        yield from self._looser()
        if not self.vm.fixed_cells:
            yield from self._smaller()
            yield from self._wider()
        if len(self.entry) > 1 and self.vm.unit is None and not self.fills_host:
            others = [vm for vm in self.task.vms if vm.name not in self.names]
            count = _most(
                len(self.entry) - 1, lambda n: replace(self.task, vms=others + self.entry[:n])
            )
            if count:
                yield f"lower the count from {len(self.entry)} to {count}"

    def _looser(self) -> Iterator[str]:
        task, vm = self.task, self.vm
        if count := self._fewest_nodes():
            yield f"allow {self.whose} to span nodes (max_nodes: {count})"
        for group in (g for g in task.groups if vm.name in g.vms or vm.entry in g.vms):
            if fits(replace(task, groups=[other for other in task.groups if other != group])):
                yield f"drop the rule that keeps it {group.rule} by {group.level}"
        required = any(affinity.required for affinity in vm.affinities)
        if required and fits(self._changed(lambda vm: replace(vm, affinities=()))):
            yield f"let {self.whose} be away from its device"
        page = vm.request.page_kib
        finer = [size for size in self.host.huge_page_kib if MIB <= size < (page or 0)]
        if finer and fits(self._changed(lambda vm: replace(vm, pages=(finer[-1],)))):
            yield f"give {self.whose} {format_exact(finer[-1])} pages"

    def _fewest_nodes(self) -> int:
        """The lowest `max_nodes` that fits, or 0."""
        limit, most = self.vm.request.max_nodes, len(self.host.node_cores)
        if not limit or limit >= most or not fits(self._with_nodes(most)):
            return 0
        if fits(self._with_nodes(limit + 1)):
            return limit + 1
        return most - largest(most - limit - 2, lambda n: fits(self._with_nodes(most - n)))

    def _smaller(self) -> Iterator[str]:
        vm = self.vm
        vcpus = self._most_vcpus(vm.memory_kib)
        memory_kib = self._most_memory(vm.vcpus)
        if vcpus:
            yield f"give {self.whose} {count_of(vcpus, 'vCPU')}"
        if memory_kib:
            yield f"give {self.whose} {format_exact(memory_kib)}iB"
        if not (vcpus or memory_kib) and vm.memory_kib:
            vcpus = self._most_vcpus(self._memory_step())
            if vcpus and (memory_kib := self._most_memory(vcpus)):
                size = f"{count_of(vcpus, 'vCPU')} and {format_exact(memory_kib)}iB"
                yield f"give {self.whose} {size}"

    def _wider(self) -> Iterator[str]:
        """Memory follows vCPUs, so a VM may have too few of them to reach its memory."""
        nodes = self._nodes_for(self.vm.memory_kib)
        if 0 < self.vm.vcpus < nodes and fits(self._resized(nodes, 0)):
            yield f"give {self.whose} {nodes} vCPUs, one for each node that its memory needs"

    def _nodes_for(self, memory_kib: int) -> int:
        """The fewest nodes on which a VM with this memory must have a core."""
        if not self.vm.dedicated or self.vm.memory_nodes:
            return 1
        free = self.task.free
        room = max(free.total_room([node], self.vm.pages) for node in self.host.node_cores)
        return max(ceil_div(memory_kib, max(room, 1)), 1)

    def _memory_step(self) -> int:
        return max(GIB if self.vm.memory_kib > 4 * GIB else 64 * MIB, self.vm.pages[-1])

    def _most_vcpus(self, memory_kib: int) -> int:
        """In whole cores, and no fewer than the memory needs."""
        threads = max(len(core.cpus) for core in self.host.cores)
        step = threads if self.vm.policy == "dedicated" else 1
        most = min(ceil_div(self.vm.vcpus, step) - 1, len(self.host.cpus) // step)
        too_few = self._nodes_for(memory_kib) - 1
        more = _most(most - too_few, lambda n: self._resized((too_few + n) * step, memory_kib))
        return (too_few + more) * step if more else 0

    def _most_memory(self, vcpus: int) -> int:
        step, free = self._memory_step(), self.task.free
        most = min(
            ceil_div(self.vm.memory_kib, step) - 1,
            free.total_room(self.host.node, self.vm.pages) // step,
        )
        if most < 1 or not fits(self._resized(vcpus, step)):
            return 0
        return _most(most, lambda steps: self._resized(vcpus, steps * step)) * step

    def _with_nodes(self, count: int) -> Task:
        return self._changed(lambda vm: vm.within(count))

    def _resized(self, vcpus: int, memory_kib: int) -> Task:
        return self._changed(lambda vm: vm.resized(vcpus, memory_kib))

    def _changed(self, change: Callable[[ResolvedVm], ResolvedVm]) -> Task:
        task = self.task
        return replace(
            task,
            vms=[change(vm) if vm.name in self.names else vm for vm in task.vms],
            max_entries=[change(r) if r.entry == self.vm.entry else r for r in task.max_entries],
        )
