"""Requests into single, named VMs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from vmplace.capacity.free import FreeResources
from vmplace.errors import InputError, suggest
from vmplace.limits import MAX_VMS
from vmplace.model.placement import Placement
from vmplace.model.request import Group, VmRequest
from vmplace.planner.request.resolve import ResolvedVm


def may_name(request: VmRequest, name: str) -> bool:
    """Whether the request can give a VM of this name, which is then not a different domain."""
    if request.count == 1 and not request.numbered:
        return name == request.name
    prefix = request.names(2)[0][:-1]
    number = name[len(prefix) :] if name.startswith(prefix) else ""
    if not (number.isascii() and number.isdecimal() and len(number) < 9 and number[0] != "0"):
        return request.count is None and not request.numbered and name == request.name
    return int(number) <= (request.count or MAX_VMS)


def existing_members(
    requests: Sequence[VmRequest], taken: Sequence[Placement]
) -> dict[str, Placement]:
    """The taken domains that the requests can yield. Of two with one name, the last counts."""
    single = {request.name for request in requests if request.count == 1 and not request.numbered}
    many = [request for request in requests if request.name not in single]
    return {p.name: p for p in taken if p.name in single or any(may_name(r, p.name) for r in many)}


def fills_host(request: VmRequest) -> bool:
    """Whether the row has as many VMs as fit."""
    return request.count is None and request.per is None


def member(
    entry: ResolvedVm, name: str, current: Placement | None = None, unit: int | None = None
) -> ResolvedVm:
    """One VM of a row."""
    current = entry.request.current or current
    request = replace(entry.request, name=name, count=1, numbered=False, current=current)
    vm = replace(entry, request=request, unit=unit)
    if current:  # sizes that are left open stay as they are
        return vm.resized(vm.vcpus or len(current.pins), vm.memory_kib or current.memory_kib)
    return vm


def expand(
    entry: ResolvedVm, free: FreeResources, currents: Mapping[str, Placement]
) -> list[ResolvedVm]:
    """The VMs of a row. For an open row, only those that exist already."""
    request = entry.request
    if fills_host(request):
        return [member(entry, name, at) for name, at in currents.items() if may_name(request, name)]
    if request.largest_l3 and not (request.per or request.vcpus):
        entry = replace(entry, request=replace(request, per="l3" if free.host.l3_kib else "node"))
    units = _units(entry, free)
    count = request.count or len(units) * request.each
    if count > MAX_VMS:
        raise too_many(count)
    slots = (units * count)[:count]
    slots.sort(key=units.index)
    return [
        member(entry, name, currents.get(name), unit)
        for name, unit in zip(request.names(count), slots, strict=True)
    ]


def _units(entry: ResolvedVm, free: FreeResources) -> list[int | None]:
    """The sockets, nodes or L3 groups that a row is spread over: those with a free core."""
    request, host = entry.request, free.host
    if request.per in (None, "host"):
        return [None]
    cores = free.cores if entry.dedicated else free.cores | free.floated
    allowed = [core for core in host.cores if core in cores and entry.allows(core)]
    free_cores = Counter(getattr(core, request.per or "") for core in allowed)
    del free_cores[None]
    if request.largest_l3 and request.per == "l3":
        fast = {core.l3 for core in allowed if core.kind == "fast"}
        ranked = sorted(
            free_cores, key=lambda l3: (l3 not in fast, -(host.l3_kib[l3] or 0), -free_cores[l3])
        )
        return ranked or [None]
    units = sorted(free_cores) if request.per != "l3" else list(free_cores)
    if request.count is not None and request.count < len(units):
        # Fewer VMs than places: go round the sockets, and take each one's emptiest place first.
        socket = {getattr(core, request.per or ""): core.socket for core in allowed}
        turns: Counter[int] = Counter()
        turn = {}
        for unit in sorted(units, key=lambda unit: -free_cores[unit]):
            turns[socket[unit]] += 1
            turn[unit] = turns[socket[unit]]
        units = sorted(
            sorted(units, key=lambda unit: (-free_cores[unit], turn[unit]))[: request.count]
        )
    return units or [None]


def check_names(vms: Sequence[ResolvedVm]) -> None:
    """Refuse two VMs of one name, and more VMs than the limit."""
    if len(vms) > MAX_VMS:
        raise too_many(len(vms))
    for name, count in Counter(vm.name for vm in vms).items():
        if count > 1:
            raise InputError(
                f'two VMs are named "{name}"',
                "rename one; a row with a count takes its name with 1, 2 and so on added",
            )


def too_many(count: int) -> InputError:
    """The error for more VMs than the limit."""
    return InputError(f"{count} VMs are past the limit of {MAX_VMS}", "plan fewer at once")


def expand_group(group: Group, vms: Sequence[ResolvedVm], known: Sequence[str]) -> Group:
    """The group with each row replaced by its VMs. `known` names what else it may mention."""
    names = {*known, *(vm.name for vm in vms), *(vm.entry for vm in vms)}
    for name in group.vms:
        if name not in names:
            raise InputError(
                f'"{name}" is to be kept {group.rule}, but no VM has that name',
                suggest(name, sorted(names)[:200]),
            )
    listed = set(group.vms)
    return replace(group, vms=tuple(sorted(listed | {vm.name for vm in vms if vm.entry in listed})))
