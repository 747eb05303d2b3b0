"""Why VMs have no place in a fleet, and the counts that prove it where they can."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from vmplace.arithmetic import grouped
from vmplace.fleet.packing import Packing, Shape
from vmplace.fleet.room import Need
from vmplace.model.request import VmRequest
from vmplace.phrases import count_of, listed
from vmplace.units import format_size

Obstacles = Mapping[Shape, Mapping[str, str]]  # what keeps each shape off a host, by its name


def proof(packing: Packing, vms: Sequence[VmRequest], obstacles: Obstacles) -> str | None:
    """A count that shows that no choice of hosts places all the VMs, if there is one."""
    able = {shape: _able(packing, shape) for shape in obstacles}
    counts = Counter(packing.shapes)
    for shape, needs in able.items():
        vm = vms[packing.shapes.index(shape)]
        most = sum(packing.rooms[host].most(need) for host, need in needs.items())
        if not most:
            return f'no host has room for "{vm.name}" ({_size(vm)}){_besides(obstacles[shape])}'
        if most < counts[shape]:
            return (
                f'{counts[shape]} VMs are like "{vm.name}" ({_size(vm)}), and the fleet has room '
                f"for {most} at most{_besides(obstacles[shape])}"
            )
    return next(_short_in_all(packing, able), None) or next(_broken(packing, able), None)


def _able(packing: Packing, shape: Shape) -> dict[int, Need]:
    needs = ((host, shape.need_on(host)) for host in range(len(packing.rooms)))
    return {host: need for host, need in needs if need and packing.rooms[host].most(need)}


def _short_in_all(packing: Packing, able: Mapping[Shape, Mapping[int, Need]]) -> Iterator[str]:
    rooms = [packing.rooms[host] for host in {host for needs in able.values() for host in needs}]
    counts = Counter(packing.shapes).items()
    cores = sum(count * min(need.cores for need in able[s].values()) for s, count in counts)
    kib = sum(count * min(need.kib for need in able[s].values()) for s, count in counts)
    free_cores = sum(sum(room.cores) + sum(room.pool_cores) for room in rooms)
    free_kib = sum(room.all_kib for room in rooms)
    if cores > free_cores + 1e-6:
        yield (
            f"the VMs need {cores:g} cores, and the hosts that could take any have {free_cores} "
            f"free, short by {cores - free_cores:g}"
        )
    if kib > free_kib:
        yield (
            f"the VMs need {format_size(kib)}, and the hosts that could take any have "
            f"{format_size(free_kib)} free, short by {format_size(kib - free_kib)}"
        )


def _broken(packing: Packing, able: Mapping[Shape, Mapping[int, Need]]) -> Iterator[str]:
    """The rules that cannot hold, wherever the other VMs go."""
    pairs = [(rule, vm) for vm, rules in enumerate(packing.rules) for rule in rules]
    for rule, own in grouped(pairs, lambda pair: pair[0]).items():
        vms = [vm for _, vm in own]
        if packing.left.isdisjoint(vms):
            continue
        fixed = rule.counts - Counter(
            rule.unit(packing.host_of[v]) for v in set(vms) - packing.left
        )
        usable = sorted({host for vm in vms for host in able[packing.shapes[vm]]})
        units = grouped(usable, rule.unit)
        units.pop(None, None)
        if rule.apart:
            places = sum(max(rule.places(some[0]) - fixed[u], 0) for u, some in units.items())
            if places < len(vms):
                noun = "free place" if rule.group.at_most > 1 else f"free {rule.group.noun}"
                yield (
                    f"`{rule.group}` needs {count_of(len(vms), noun)} with room, and the fleet "
                    f"has {places}"
                )
            continue
        needs = [able[packing.shapes[vm]].values() for vm in vms]
        cores = sum(min(need.cores for need in some) for some in needs)
        kib = sum(min(need.kib for need in some) for some in needs)
        if not any(
            sum(sum(packing.rooms[h].cores) + sum(packing.rooms[h].pool_cores) for h in some)
            >= cores
            and sum(packing.rooms[h].all_kib for h in some) >= kib
            for unit, some in units.items()
            if fixed[unit] == fixed.total()
        ):
            where = (
                f"the {rule.level} of those that exist lacks" if fixed else f"no {rule.level} has"
            )
            yield f"`{rule.group}` needs {cores:g} cores and {format_size(kib)}, which {where}"


def why_left_out(
    packing: Packing, vms: Sequence[VmRequest], obstacles: Obstacles
) -> dict[str, str]:
    """A reason for each VM that has no place, by its name."""
    reasons = {}
    for index in sorted(packing.left):
        vm, shape = vms[index], packing.shapes[index]
        rules = " and ".join(f"`{rule.group}`" for rule in packing.rules[index])
        reasons[vm.name] = (
            f"{'with the other VMs placed, ' if packing.host_of else ''}no host "
            f'has room for "{vm.name}" ({_size(vm)}){rules and f" under {rules}"}'
            f"{_besides(obstacles[shape])}"
        )
    return reasons


def _size(vm: VmRequest) -> str:
    most = vm.constraints.max_nodes
    span = f" on {count_of(most, 'node')} at most" if most else ""
    far = f", with {format_size(vm.far_memory_kib)} of far memory" if vm.far_memory_kib else ""
    return f"{count_of(vm.vcpus or 0, 'vCPU')} and {format_size(vm.memory_kib or 0)}{span}{far}"


def _besides(obstacles: Mapping[str, str]) -> str:
    reasons = [f"on {host}, {reason}" for host, reason in obstacles.items()]
    return f"; {listed(reasons, '; ', 2)}" if reasons else ""
