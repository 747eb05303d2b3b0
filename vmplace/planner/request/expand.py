"""A spec's entries into single, named VMs. An entry with `count` or `per` stands for several."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from vmplace.capacity.free import FreeResources
from vmplace.errors import DuplicateError, NotFoundError, PastLimitError, suggest
from vmplace.host.model import Hypervisor
from vmplace.limits import MAX_VMS
from vmplace.model.constraints import Group
from vmplace.model.placement import Placement
from vmplace.model.request import Spec, VmRequest
from vmplace.planner.request.resolve import ResolvedVm, natural, node_of, resolve


def expand_spec(
    spec: Spec, free: FreeResources, hypervisor: Hypervisor, currents: Mapping[str, Placement]
) -> tuple[list[ResolvedVm], list[ResolvedVm]]:
    """The single VMs, and the entries with `count: max`. `currents` has the VMs that exist."""
    _check_count(sum(request.count or 1 for request in spec.vms))
    vms: list[ResolvedVm] = []
    max_entries = []
    for request in sorted(spec.vms, key=lambda r: (_has_max_count(r), natural(r.name))):
        entry = resolve(request, free.host, hypervisor, request.cpus or "dedicated")
        if _has_max_count(request):
            named = {vm.name for vm in vms}  # its numbering skips the names of other entries
            own = (name for name in currents if may_name(request, name) and name not in named)
            vms += [member(entry, name, currents[name]) for name in own]
            one_core = free.host.most_threads if entry.policy == "dedicated" else 1
            max_entries.append(entry.resized(entry.vcpus or one_core))
        else:
            vms += _expand(entry, free, currents)
    if len(max_entries) + any(not vm.vcpus for vm in vms) > 1:
        # Whichever came first would take all the cores, so each entry is sure of one VM.
        vms += first_members(max_entries, vms)
    _check_count(len(vms))
    if name := next((n for n, count in Counter(vm.name for vm in vms).items() if count > 1), None):
        raise DuplicateError(
            f'two VMs are named "{name}"',
            "rename one; a row with a count takes its name with 1, 2 and so on added",
        ).about(name)
    return sorted(vms, key=lambda vm: natural(vm.name)), max_entries


def _check_count(count: int) -> None:
    if count > MAX_VMS:
        raise PastLimitError(f"{count} VMs are past the limit of {MAX_VMS}", "plan fewer at once")


def _has_max_count(request: VmRequest) -> bool:
    return request.count is None and request.per is None


def may_name(request: VmRequest, name: str) -> bool:
    """Whether one of an entry's VMs can have this name, as "web3" for "web" with a count of 4."""
    if request.count == 1 and not request.numbered:
        return name == request.name
    if request.bare_first and name in (request.name, request.numbered_name(1)):
        return name == request.name
    prefix = request.numbered_name(1)[:-1]
    number = name[len(prefix) :] if name.startswith(prefix) else ""
    if not (number.isascii() and number.isdecimal() and len(number) < 9 and number[0] != "0"):
        return request.count is None and not request.numbered and name == request.name
    return int(number) <= (request.count or MAX_VMS)


def existing_members(entries: Sequence[VmRequest], at: Sequence[Placement]) -> dict[str, Placement]:
    """Of these placements, by name, those that are named like a VM of one of the entries."""
    single = {entry.name for entry in entries if entry.count == 1 and not entry.numbered}
    many = [entry for entry in entries if entry.name not in single]
    return {p.name: p for p in at if p.name in single or any(may_name(e, p.name) for e in many)}


def member(
    entry: ResolvedVm, name: str, current: Placement | None = None, unit: int | None = None
) -> ResolvedVm:
    """One VM of an entry. If it exists, it keeps the sizes that the entry leaves out."""
    current = entry.request.current or current
    request = entry.request.changed(name=name, count=1, numbered=False, current=current)
    vm = replace(entry, request=request, unit=unit)
    if now := vm.present:
        return vm.resized(vm.vcpus or now.vcpu_count, vm.memory_kib or now.memory_kib)
    return vm


def first_members(max_entries: Sequence[ResolvedVm], vms: Sequence[ResolvedVm]) -> list[ResolvedVm]:
    """A first VM for each entry with `count: max` that has none among `vms`."""
    started = {vm.entry for vm in vms}
    return [member(e, e.request.names(2)[0]) for e in max_entries if e.entry not in started]


def _expand(
    entry: ResolvedVm, free: FreeResources, currents: Mapping[str, Placement]
) -> list[ResolvedVm]:
    request = entry.request
    if request.constraints.largest_l3 and not (request.per or request.vcpus):
        entry = replace(entry, request=replace(request, per="l3" if free.host.l3_kib else "node"))
    present = [at for n, at in currents.items() if may_name(request, n)] if request.per else []
    units = _units(entry, free, present) or [None]
    count = request.count or len(units) * request.each
    _check_count(count)
    dealt = sorted(number % len(units) for number in range(count))
    names = request.names(count)
    return [member(entry, n, currents.get(n), units[i]) for n, i in zip(names, dealt, strict=True)]


def _units(
    entry: ResolvedVm, free: FreeResources, present: Sequence[Placement]
) -> list[int | None]:
    """The sockets, nodes or L3 groups that `per` spreads an entry over: those with a free core.

    Where there is a choice, the units that hold the entry's `present` VMs come first.
    """
    request, host = entry.request, free.host
    if request.per is None or request.per == "host":
        return []
    cores = entry.usable_cores(free.for_staying() if present else free)
    homes = {getattr(core, request.per) for at in present for core in host.cores_of(at.cpus)}
    size = Counter(getattr(core, request.per) for core in cores)
    del size[None]
    if request.constraints.largest_l3 and request.per == "l3":
        fast = {core.l3 for core in cores if core.kind == "fast"}
        far = {c.l3: entry.device_steps([node_of(c)], [c.socket]) for c in cores}
        return sorted(
            size,
            key=lambda l3: (
                far[l3] is None,
                far[l3],
                l3 not in fast,
                -(host.l3_kib[l3] or 0),
                l3 not in homes,
                -size[l3],
            ),
        )
    units = sorted(size) if request.per != "l3" else list(size)
    if request.count is None or request.count >= len(units):
        return units
    # With fewer VMs than units, take the emptiest; among equals, one from each socket in turn.
    socket = {getattr(core, request.per): core.socket for core in cores}
    seen: Counter[int] = Counter()
    turn = {}
    for unit in sorted(units, key=lambda unit: -size[unit]):
        seen[socket[unit]] += 1
        turn[unit] = seen[socket[unit]]
    best = sorted(units, key=lambda unit: (unit not in homes, -size[unit], turn[unit]))
    return sorted(best[: request.count])


def expand_group(group: Group, vms: Sequence[ResolvedVm], known: Sequence[str]) -> Group:
    """The group with the VMs of each entry that it names. `known` is what else it may name."""
    names = {*known, *(vm.name for vm in vms), *(vm.entry for vm in vms)}
    if name := next((name for name in group.vms if name not in names), None):
        raise NotFoundError(
            f'"{name}" is to be kept {group.rule}, but no VM has that name',
            suggest(name, sorted(names)[:200]),
        ).about(name)
    listed = set(group.vms)
    return replace(group, vms=tuple(sorted(listed | {vm.name for vm in vms if vm.entry in listed})))
