"""The memory of seated VMs: even cells, the page size, and sizes that were left open."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import lcm

from vmplace.arithmetic import largest, split
from vmplace.capacity.free import Allocation, FreeResources
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.planner.request.shape import fixed
from vmplace.planner.solver.state import granule
from vmplace.units import GIB, MIB

_FINE_KIB = 16 * MIB  # the step of an open size where whole GiB would waste too much


def _weights(seat: Allocation) -> list[int]:
    """Memory follows the cores, unless the seat has parts for memory alone."""
    if all(part.cores for part in seat.parts):
        return [len(part.cores) for part in seat.parts]
    return [int(not part.cores) for part in seat.parts]


def _with_sizes(seat: Allocation, sizes: Sequence[int], page_kib: int) -> Allocation:
    parts = (replace(part, memory_kib=kib) for part, kib in zip(seat.parts, sizes, strict=True))
    return replace(seat, parts=tuple(parts), page_kib=page_kib)


def divisions(seat: Allocation, memory_kib: int, pages: Sequence[int]) -> Iterator[Allocation]:
    """The seat with memory in proportion to its cores: exactly if some page size allows that."""
    weights = _weights(seat)
    total, cells = sum(weights), sum(map(bool, weights))
    usable = [
        p for p in pages if memory_kib % granule(p, memory_kib) == 0 and p * cells <= memory_kib
    ]
    exact = [p for p in usable if all(memory_kib * w % (total * (p or MIB)) == 0 for w in weights)]
    for page in exact + usable:
        sizes = split(memory_kib, weights, granule(page, memory_kib))
        if sum(map(bool, sizes)) == cells:
            yield _with_sizes(seat, sizes, page)


def is_uneven(seat: Allocation) -> bool:
    """Whether a cell has less than the smallest would have in an even division."""
    parts = [part for part in seat.parts if part.cores]
    total = len(seat.cores)
    cores = total // len(parts)
    kib = sum(part.memory_kib for part in parts) * cores // total
    kib -= kib % (seat.page_kib or MIB)
    return any(len(part.cores) < cores or part.memory_kib < kib for part in parts)


def even_out(want: ResolvedVm, seat: Allocation, stock: FreeResources) -> Allocation:
    """The seat with the evenest cells and the largest pages that the stock has room for."""
    settled = len(seat.parts) == 1 and seat.page_kib == want.pages[0]
    if settled or want.memory_nodes or fixed(want):
        return seat
    stock.charge_seat(seat, -1)
    better = (other for other in divisions(seat, want.memory_kib, want.pages) if stock.holds(other))
    seat = next(better, None) or _as_even_as_room_allows(want, seat, stock)
    stock.charge_seat(seat)
    return seat


def _as_even_as_room_allows(want: ResolvedVm, seat: Allocation, stock: FreeResources) -> Allocation:
    weights, unit = _weights(seat), granule(seat.page_kib, want.memory_kib)
    overhead = stock.per_vm_kib // len(weights) + 1
    most = [(stock.room(part.node, seat.page_kib) - overhead) // unit for part in seat.parts]
    units, sizes = want.memory_kib // unit, [0] * len(weights)
    # Nodes that cannot hold their part give what they have; the others share what is left.
    for i in sorted(range(len(weights)), key=lambda i: most[i] / weights[i]):
        left = sum(weight for weight, size in zip(weights, sizes, strict=True) if not size)
        sizes[i] = max(1, min(most[i], -(-units * weights[i] // left)))
        units -= sizes[i]
    other = _with_sizes(seat, [size * unit for size in sizes], seat.page_kib)
    better = units == 0 and stock.holds(other) and is_uneven(other) <= is_uneven(seat)
    return other if better else seat


def grow(
    wants: Sequence[ResolvedVm], seats: Mapping[str, Allocation], stock: FreeResources
) -> dict[str, Allocation]:
    """The seats of VMs with open sizes, with the largest equal memory that fits where they are."""
    for want in wants:
        stock.charge_seat(seats[want.name], -1)
    cells = lcm(*(sum(map(bool, _weights(seats[want.name]))) for want in wants))
    cells = cells if cells <= 64 else 1
    smallest = max(_FINE_KIB, *(want.pages[-1] for want in wants))
    coarse_kib, coarse = _largest(wants, seats, stock, max(GIB, smallest) * cells)
    fine_kib, fine = (
        (0, None)
        if coarse_kib >= 2 * GIB * cells
        else _largest(wants, seats, stock, smallest * cells)
    )
    grown = (coarse if 3 * coarse_kib >= 2 * fine_kib else fine) or {
        w.name: seats[w.name] for w in wants
    }
    for seat in grown.values():
        stock.charge_seat(seat)
    return grown


def _largest(
    wants: Sequence[ResolvedVm], seats: Mapping[str, Allocation], stock: FreeResources, step: int
) -> tuple[int, dict[str, Allocation] | None]:
    shares: Counter[int] = Counter()  # of one VM's memory, in millionths
    overhead: Counter[int] = Counter()
    for want in wants:
        seat = seats[want.name]
        for part, share in zip(seat.parts, split(10**6, _weights(seat)), strict=True):
            shares[stock.memory_node[part.node]] += share
        for node in seat.nodes:
            overhead[stock.memory_node[node]] += stock.per_vm_kib // len(seat.nodes)
    pages = {page for want in wants for page in want.pages}
    most = min(
        (stock.total_room([node], pages) - overhead[node]) * 10**6 // share
        for node, share in (+shares).items()
    )
    found: dict[int, dict[str, Allocation] | None] = {0: None}

    def fits(steps: int) -> bool:
        found[steps] = _resized(wants, seats, stock.copy(), steps * step)
        return found[steps] is not None

    steps = largest(most // step, fits)
    return steps * step, found[steps]


def _resized(
    wants: Sequence[ResolvedVm],
    seats: Mapping[str, Allocation],
    stock: FreeResources,
    memory_kib: int,
) -> dict[str, Allocation] | None:
    resized = {}
    for want in wants:
        choices = divisions(seats[want.name], memory_kib, want.pages)
        seat = next((seat for seat in choices if stock.holds(seat)), None)
        if seat is None:
            return None
        stock.charge_seat(seat)
        resized[want.name] = seat
    return resized
