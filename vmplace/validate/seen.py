"""The second check: does the guest see the planned cells, siblings, caches and distances?"""

from collections.abc import Callable, Iterable, Iterator

from vmplace.arithmetic import grouped
from vmplace.bench.machine import Cache, Cpu, Machine
from vmplace.idset import IdSet, format_ids
from vmplace.model.placement import Placement, Topology
from vmplace.phrases import count_of
from vmplace.units import format_size
from vmplace.validate.results import Check


def check_topology(placement: Placement, guest: Machine, host: Machine) -> Check:
    """Compare what the guest's kernel shows with what the placement should show it."""
    vcpus = placement.plugged
    if len(guest.cpus) != len(vcpus):
        found = count_of(len(guest.cpus), "CPU")
        return Check("fail", (f"the guest has {found} online; planned {len(vcpus)}",))
    cpus = dict(zip(vcpus, guest.cpus, strict=True))
    shape = placement.seen_topology
    faults = [
        *_differ("cores", cpus, lambda v: cpus[v].siblings, lambda v: v // shape.threads),
        *_differ("sockets", cpus, lambda v: cpus[v].socket, lambda v: v // shape.socket_vcpus),
        *_cache_faults(placement, shape, cpus, host),
        *_cell_faults(placement, cpus, guest),
    ]
    return Check("fail", tuple(faults)) if faults else Check("pass", (_summary(placement, guest),))


def _l3(cpu: Cpu) -> Cache | None:
    return next((cache for cache in cpu.caches if cache.level == 3), None)


def _summary(placement: Placement, guest: Machine) -> str:
    groups = {_l3(cpu) for cpu in guest.cpus} - {None}
    cores = {cpu.siblings for cpu in guest.cpus}
    parts = [
        count_of(len(guest.nodes), "cell"),
        count_of(len({cpu.socket for cpu in guest.cpus}), "socket"),
        count_of(len(groups), "L3 group") if groups else "no L3 shown",
        count_of(len(cores), "core"),
        count_of(len(guest.cpus), "CPU"),
    ]
    return ", ".join(parts) + (", distances as planned" if placement.cells[0].distances else "")


def _differ(
    what: str, vcpus: Iterable[int], seen: Callable[[int], object], planned: Callable[[int], object]
) -> Iterator[str]:
    """A fault if the two keys group the vCPUs differently, from the first group that differs."""
    found, wanted = (list(grouped(vcpus, key).values()) for key in (seen, planned))
    if found != wanted:
        first = next(i for i, (a, b) in enumerate(zip(found, wanted, strict=False)) if a != b)
        yield f"{what} hold vCPUs {_listed(found[first:])}; planned {_listed(wanted[first:])}"


def _listed(groups: list[list[int]]) -> str:
    return " ".join(f"[{format_ids(group)}]" for group in groups[:4]) + " ..." * (len(groups) > 4)


def _cache_faults(
    placement: Placement, shape: Topology, cpus: dict[int, Cpu], host: Machine
) -> Iterator[str]:
    """QEMU makes up one L3 for each die. A cache that is passed through must be the real one."""
    seen = {vcpu: _l3(cpu) for vcpu, cpu in cpus.items()}
    of_host = {cpu.id: _l3(cpu) for cpu in host.cpus}
    real = {vcpu: {of_host.get(cpu) for cpu in placement.pins[vcpu]} for vcpu in cpus}
    if placement.cache_passthrough and all(len(caches) == 1 for caches in real.values()):
        under = {vcpu: caches.pop() for vcpu, caches in real.items()}
        yield from _differ("L3 groups", cpus, seen.get, under.get)
        for a, b in sorted({(_kib(seen[vcpu]), _kib(under[vcpu])) for vcpu in cpus}):
            if a != b:
                yield f"the guest sees an L3 of {format_size(a)}; the host's is {format_size(b)}"
    elif placement.topology and not placement.cache_passthrough and any(seen.values()):
        yield from _differ("L3 groups", cpus, seen.get, lambda v: v // shape.die_vcpus)


def _kib(cache: Cache | None) -> int:
    return cache.kib if cache else 0


def _cell_faults(placement: Placement, cpus: dict[int, Cpu], guest: Machine) -> Iterator[str]:
    cells = placement.cells
    if len(guest.nodes) != len(cells):
        yield f"the guest has {count_of(len(guest.nodes), 'cell')}; planned {len(cells)}"
        return
    node_of = {cpu: i for i, node in enumerate(guest.nodes) for cpu in node.cpus}
    cell_of = {vcpu: i for i, cell in enumerate(cells) for vcpu in cell.vcpus}
    if faults := list(_differ("cells", cpus, lambda v: node_of.get(cpus[v].id), cell_of.get)):
        yield from faults
        return
    order = _node_order(placement, cpus, guest)
    for i, (cell, position) in enumerate(zip(cells, order, strict=True)):
        node = guest.nodes[position]
        # The guest's kernel keeps some memory out of its total, and so does a balloon.
        if len(cells) > 1 and not cell.memory_kib / 2 <= node.memory_kib <= cell.memory_kib:
            sizes = format_size(node.memory_kib), format_size(cell.memory_kib)
            yield f"cell {i} has {sizes[0]}; planned {sizes[1]}"
        found = [node.distances[other] for other in order if other < len(node.distances)]
        planned = list(cell.distances) or [10 if j == i else 20 for j in range(len(cells))]
        if found != planned:
            yield f"cell {i} has distances {found}; planned {planned}"


def _node_order(placement: Placement, cpus: dict[int, Cpu], guest: Machine) -> list[int]:
    """Each cell's position among the guest's nodes, which Linux numbers in order of first CPU."""

    def position(vcpus: IdSet) -> int | None:
        ids = {cpus[vcpu].id for vcpu in vcpus if vcpu in cpus}
        return next((i for i, node in enumerate(guest.nodes) if node.cpus & ids), None)

    found = [position(cell.vcpus) for cell in placement.cells]
    rest = (i for i in range(len(guest.nodes)) if i not in found)
    return [next(rest) if i is None else i for i in found]
