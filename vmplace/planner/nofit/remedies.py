"""Changes that make the VMs fit, in words. Each is planned, as a user would make it, first."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cache, partial

from vmplace.arithmetic import ceil_div, grouped, largest, largest_near
from vmplace.idset import EMPTY
from vmplace.model.request import Reserve, Spec
from vmplace.phrases import count_of
from vmplace.planner.budget import GLANCE
from vmplace.planner.nofit import trials
from vmplace.planner.nofit.trials import fits, most_that_works, works
from vmplace.planner.passes import Arrangement
from vmplace.planner.request.resolve import ResolvedVm, natural
from vmplace.planner.stages import arrange
from vmplace.planner.task import Task
from vmplace.units import GIB, MIB, format_exact

_ROUNDS = 8  # of leaving out what still does not fit
_FEW_ENTRIES = 20  # the most that are tried one by one
_FEW_DOMAINS = 64  # with more, the search for those to remove goes in steps of several


def remedies(
    task: Task, found: Arrangement, culprit: ResolvedVm, would_place: Callable[[Spec], bool] | None
) -> str:
    """The mildest kind of change that works. `culprit` is the VM to change if that is enough.

    `would_place` says whether the command would place a spec, with all the choices that it has.
    """
    return (
        ", or ".join(_EntryChanges(task, culprit, would_place).each())
        or ", or ".join(filter(None, (_fewer_vms(task, found), _fewer_domains(task))))
        or _one_entry_alone(task, found, culprit)
        or _smaller_reserve(task)
        or "ask for less, or use another host"
    )


def _passes(task: Task | None) -> bool:
    return fits(task) and works(task)


class _EntryChanges:
    """Changes to the entry that one VM comes from. Automatic sizes stay automatic."""

    def __init__(
        self, task: Task, vm: ResolvedVm, would_place: Callable[[Spec], bool] | None = None
    ) -> None:
        self.task, self.vm, self.host, self.would_place = task, vm, task.free.host, would_place
        self.asked = next(request for request in task.spec.vms if request.name == vm.entry)
        self.changed = partial(trials.with_entry, task, vm.entry)
        self.whose = f'"{vm.name}"' if self.asked.count == 1 else f'each "{vm.entry}"'

    def each(self) -> Iterator[str]:
        """Each change that works."""
        yield from self._looser()
        if self.vm.grows:
            yield from self._less_growth()
        elif not self.vm.fixed_cells:
            yield from self._smaller()
            yield from self._wider()
        elif self.vm.far_nodes and _passes(self._without_far_demands()):
            yield f"move the far memory of {self.whose} to its vCPUs' nodes (--forget far_memory)"
        if count := self._highest_count():
            yield _lower_count(self.task, self.vm.entry, count)

    def _highest_count(self) -> int:
        """The most VMs of the entry that the command places, or 0. Brief searches give a guess."""
        numbered, most = _keeps_number(self.task, self.vm.entry), (self.asked.count or 0) - 1
        fewer = cache(lambda count: self.changed(count=count, numbered=numbered))
        guess = most_that_works(most, fewer)

        def placed(count: int) -> bool:
            task = fewer(count)
            if count == guess or not (task and self.would_place):
                return count == guess or works(task)
            return self.would_place(task.spec)

        return largest_near(guess, most, placed)

    def _without_far_demands(self) -> Task | None:
        return self.changed(forget=(*self.asked.forget, "far_memory"), far_demands=EMPTY)

    def as_shared(self) -> str | None:
        """The change to shared CPUs, if that works. It gives up the most, so it is tried last."""
        may = self.vm.dedicated and not self.vm.request.needs_cores
        if may and _passes(self.changed(cpus="shared")):
            return f"let {self.whose} share cores (cpus: shared)"
        return None

    def _looser(self) -> Iterator[str]:
        task, vm, asked = self.task, self.vm, self.asked
        if count := self._fewest_nodes():
            yield f"allow {self.whose} to span nodes (max_nodes: {count})"
        for group in (g for g in task.groups if vm.name in g.vms or vm.entry in g.vms):
            if _passes(replace(task, groups=[other for other in task.groups if other != group])):
                yield f"drop the rule that keeps it {group.rule} by {group.level}"
        if asked.constraints.near and _passes(self.changed(near=())):
            yield f"let {self.whose} be away from its device"
        if asked.constraints.nodes and _passes(self.changed(nodes=EMPTY)):
            yield f"let {self.whose} use any node (drop its `nodes`)"
        if vm.own_l3 and _passes(self.changed(own_l3=False)):
            yield f"let other VMs run in the L3 groups of {self.whose} (own_l3: false)"
        if vm.iothread_cores and _passes(self.changed(dedicated_iothreads=False)):
            yield f"give the I/O threads of {self.whose} no cores (cpus: shared, under iothreads)"
        finer = [size for size in self.host.huge_page_kib if MIB <= size < (asked.page_kib or 0)]
        if finer and _passes(self.changed(page_kib=finer[-1])):
            yield f"give {self.whose} {format_exact(finer[-1])} pages"

    def _fewest_nodes(self) -> int:
        """The lowest `max_nodes` that works, or 0."""
        limit, most = self.asked.constraints.max_nodes, len(self.host.node_cores)
        if not limit or limit >= most or not fits(self.changed(max_nodes=most)):
            return 0
        spare = most_that_works(most - limit, lambda n: self.changed(max_nodes=most + 1 - n))
        return spare and most + 1 - spare

    def _smaller(self) -> Iterator[str]:
        vcpus = self._most_vcpus(self.asked.memory_kib)
        memory_kib = self._most_memory(self.asked.vcpus)
        if vcpus:
            yield f"give {self.whose} {count_of(vcpus, 'vCPU')}"
        if memory_kib:
            yield f"give {self.whose} {format_exact(memory_kib)}iB"
        if far_kib := self._most_far_memory():
            yield f"give {self.whose} far_memory: {format_exact(far_kib)}iB"
        elif not (vcpus or memory_kib) and self.vm.memory_kib:
            vcpus = self._most_vcpus(self._memory_step())
            if vcpus and (memory_kib := self._most_memory(vcpus)):
                size = f"{count_of(vcpus, 'vCPU')} and {format_exact(memory_kib)}iB"
                yield f"give {self.whose} {size}"

    def _less_growth(self) -> Iterator[str]:
        """The largest size that a guest can grow to where it is, and else a restart."""
        vm, now = self.vm, self.vm.existing.current if self.vm.existing else None
        assert now is not None
        threads, block = now.seen_topology.threads, self._memory_step()

        def sized(cores: int, blocks: int) -> Task | None:
            vcpus, kib = now.vcpu_count + cores * threads, now.memory_kib + blocks * block
            return self.changed(vcpus=min(vcpus, vm.vcpus), memory_kib=min(kib, vm.memory_kib))

        more_cores = max(vm.vcpus - now.vcpu_count, 0) // threads
        more_blocks = ceil_div(max(vm.memory_kib - now.memory_kib, 0), block)
        cores = most_that_works(more_cores, lambda n: sized(n, 0))
        blocks = most_that_works(more_blocks, lambda n: sized(cores, n))
        if cores or blocks:
            vcpus = count_of(min(now.vcpu_count + cores * threads, vm.vcpus), "vCPU")
            kib = min(now.memory_kib + blocks * block, vm.memory_kib)
            yield f"give {self.whose} {vcpus} and {format_exact(kib)}iB"
        if _passes(trials.once_shut_off(self.task, vm.name)):
            yield f'shut "{vm.name}" down first, so that it can go to other nodes'

    def _wider(self) -> Iterator[str]:
        """More vCPUs, if the VM has too few to be on every node that its memory needs."""
        nodes, fixed = self._nodes_for(self.vm.memory_kib), self.asked.existing.fixed_topology
        if 0 < self.vm.vcpus < nodes and not fixed and _passes(self.changed(vcpus=nodes)):
            yield f"give {self.whose} {nodes} vCPUs, one for each node that its memory needs"

    def _nodes_for(self, memory_kib: int) -> int:
        """The fewest nodes on which a VM with this memory must have a core."""
        if not self.vm.dedicated or self.vm.memory_nodes:
            return 1
        room = max(self.task.free.total_room([n], self.vm.pages) for n in self.host.node_cores)
        return max(ceil_div(memory_kib, max(room, 1)), 1)

    def _memory_step(self) -> int:
        return max(GIB if self.vm.memory_kib > 4 * GIB else 64 * MIB, self.vm.pages[-1])

    def _most_far_memory(self) -> int:
        asked = self.asked.far_memory_kib
        step = max(GIB if asked > 4 * GIB else 64 * MIB, self.asked.page_kib or 0)
        most = min(asked - 1, self.task.free.total_room(self.vm.far_nodes, self.vm.pages)) // step
        return step * most_that_works(most, lambda n: self.changed(far_memory_kib=n * step))

    def _most_vcpus(self, memory_kib: int | None) -> int:
        """The most vCPUs that fit, in whole cores and no fewer than the memory needs; or 0."""
        step = self.host.most_threads if self.vm.policy == "dedicated" else 1
        most = min(self.vm.vcpus - 1, len(self.host.cpus), self.vm.most_vcpus) // step
        too_few = self._nodes_for(memory_kib or 0) - 1
        more = most_that_works(
            0 if self.asked.existing.fixed_topology else most - too_few,
            lambda n: self.changed(vcpus=(too_few + n) * step, memory_kib=memory_kib),
        )
        return more and (too_few + more) * step

    def _most_memory(self, vcpus: int | None) -> int:
        step, vm = self._memory_step(), self.vm
        most = min(vm.memory_kib - 1, self.task.free.total_room(self.host.node, vm.pages)) // step
        if most < 1 or not fits(self.changed(vcpus=vcpus, memory_kib=step)):
            return 0
        return step * most_that_works(
            most, lambda n: self.changed(vcpus=vcpus, memory_kib=n * step)
        )


def _lower_count(task: Task, entry: str, count: int) -> str:
    counts = {request.name: request.count for request in task.spec.vms}
    whose = f' of "{entry}"' if len(counts) > 1 else ""
    exists = any(vm.request.current for vm in task.vms if vm.entry == entry)  # it keeps its name
    needed = count == 1 and not exists and _keeps_number(task, entry)
    numbered = " (with numbered: true)" if needed else ""
    return f"lower the count{whose} from {counts[entry]} to {count}{numbered}"


def _keeps_number(task: Task, entry: str) -> bool:
    """Whether the first VM of an entry must keep its number when the count falls to 1.

    "web1" would become "web", which is wrong if "web1" exists or a rule names it.
    """
    first = next((vm for vm in task.vms if vm.entry == entry), None)
    named = (name for group in task.spec.groups for name in group.vms)
    return first is not None and bool(first.request.current or first.name in named)


def _quoted(task: Task, names: Collection[str]) -> tuple[str, str]:
    """Names to be removed, and a reminder if the spec's groups name them or their VMs too."""
    gone = {*names, *(vm.name for vm in task.vms if vm.entry in names)}
    listed = any(not gone.isdisjoint(group.vms) for group in task.spec.groups)
    text = ", ".join(f'"{name}"' for name in sorted(names, key=natural))
    return text, " (and out of `apart` and `together`)" if listed else ""


def _leave_out(task: Task, entries: Collection[str]) -> str:
    return "leave out {}{}".format(*_quoted(task, entries))


def _fewer_vms(task: Task, found: Arrangement) -> str | None:
    """Do without the VMs that found no place, and then without any others that still find none."""
    counts = {request.name: request.count for request in task.spec.vms}
    lower: dict[str, int] = {}  # the new count of each entry; 0 leaves it out
    for turn in range(_ROUNDS):
        for entry, left_out in grouped(found.left_out, lambda vm: vm.entry).items():
            lower[entry] = max(lower.get(entry, counts[entry] or 0) - len(left_out), 0)
        gone = [entry for entry, count in lower.items() if not count]
        kept = {entry: count for entry, count in lower.items() if count}
        vms = (
            replace(r, count=kept[r.name], numbered=True) if r.name in kept else r
            for r in task.spec.vms
        )
        rest = trials.without_entries(replace(task, spec=replace(task.spec, vms=tuple(vms))), gone)
        brief = GLANCE._replace(partial=True)
        if rest and not (found := arrange(replace(rest, trial=True, budget=brief))).left_out:
            steps = [_lower_count(task, entry, count) for entry, count in kept.items()]
            return " and ".join([*steps, *([_leave_out(task, gone)] if gone else [])])
        if turn == 0 and (entry_in_the_way := _entry_in_the_way(task)):
            return _leave_out(task, [entry_in_the_way])
        if not rest:
            break
    return None


def _entry_in_the_way(task: Task) -> str | None:
    """The smallest entry without which the others fit."""
    by_entry = grouped(task.vms, lambda vm: vm.entry)
    sizes = {e: (len(vms), vms[0].vcpus, vms[0].memory_kib) for e, vms in by_entry.items()}
    entries = sorted(sizes, key=sizes.__getitem__) if len(sizes) <= _FEW_ENTRIES else ()
    return next((e for e in entries if _passes(trials.without_entries(task, [e]))), None)


def _fewer_domains(task: Task) -> str | None:
    """Few and small domains to remove: the largest until one more will do, then the smallest."""
    without = partial(trials.without_domains, task)
    by_size = sorted(
        task.others, key=lambda p: (-len(p.dedicated_cpus), -len(p.pins), -p.memory_kib)
    )
    names = list(dict.fromkeys(placement.name for placement in by_size))
    if not names or not fits(without(set(names))):
        return None
    step = ceil_div(len(names), _FEW_DOMAINS)
    spared = step * largest((len(names) - 1) // step, lambda n: fits(without(names[: -n * step])))
    large, rest = names[: len(names) - spared - 1], names[len(names) - spared - 1 :]
    last = largest(len(rest) - 1 if step == 1 else 0, lambda i: fits(without({*large, rest[i]})))
    chosen = next((c for c in ({*large, rest[last]}, set(names)) if works(without(c))), None)
    return "move {} off this host{}".format(*_quoted(task, chosen)) if chosen else None


def _one_entry_alone(task: Task, found: Arrangement, culprit: ResolvedVm) -> str | None:
    """Where each of several VMs is too large: one entry, made to fit, and none of the rest."""
    new = (culprit, *task.max_entries, *(vm for vm in task.vms if vm.name not in found.stayed))
    entries = dict.fromkeys(vm.entry for vm in new)
    counts = {request.name: request.count or 0 for request in task.spec.vms}
    for entry in list(entries)[:_FEW_ENTRIES]:
        others = entries.keys() - {entry}
        steps = [_leave_out(task, others)] if others else []
        alone = trials.without_entries(task, others)
        if steps and _passes(alone):
            return steps[0]
        change = _first_change(alone, entry)
        if alone and not change and counts[entry] > 1:
            steps.append(_lower_count(task, entry, 1))
            numbered = _keeps_number(task, entry)
            change = _first_change(
                trials.with_entry(alone, entry, count=1, numbered=numbered), entry
            )
        if change:
            return "no single change is enough; " * bool(steps) + " and ".join([*steps, change])
    return None


def _first_change(task: Task | None, entry: str) -> str | None:
    if task is None:
        return None
    vm = next(vm for vm in (*task.vms, *task.max_entries) if vm.entry == entry)
    changes = _EntryChanges(task, vm)
    return next(changes.each(), None) or changes.as_shared()


def _smaller_reserve(task: Task) -> str | None:
    reserve = Reserve(cores_per_node=0, memory_kib=0, per_vm_kib=task.free.per_vm_kib)
    if _passes(trials.with_spec(task, reserve=reserve)):
        return "keep less for the host (reserve)"
    return None
