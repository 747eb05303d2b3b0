"""The stock that is left by the host's share, other domains and what is set aside."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from vmplace.arithmetic import split
from vmplace.capacity.free import FreeResources
from vmplace.capacity.reserve import host_share
from vmplace.errors import DoesNotFitError, InputError
from vmplace.host.bootargs import default_page_kib
from vmplace.host.model import Core, Host
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.placement import Cell, Placement
from vmplace.model.request import SetAside, Spec
from vmplace.units import format_exact


def open_stock(host: Host, spec: Spec, taken: Sequence[Placement]) -> FreeResources:
    """The stock before any VM of the plan is placed."""
    for item in spec.set_aside:
        _check_set_aside(host, item)
    aside = host.cores_of(cpu for item in spec.set_aside for cpu in item.cpus)
    owned = aside.union(*(host.cores_of(placement.dedicated_cpus) for placement in taken))
    stock = FreeResources(host, host_share(host, spec.reserve, owned), spec.reserve.per_vm_kib)
    stock.cores -= aside
    for item in spec.set_aside:
        _charge_set_aside(stock, item)
    charge_domains(stock, taken)
    unowned = {cpu for core in stock.cores | stock.floated for cpu in core.cpus}
    if len(unowned - host.isolated) < 2 and (unowned or not owned):
        # A pool of one CPU would be a one-to-one pin, so on such a host pools get its cores too.
        stock.floated |= host.cores_of(stock.share.cpus) - owned
    return stock


def _charge_set_aside(stock: FreeResources, item: SetAside) -> None:
    for pages in item.pages:
        most = stock.room(pages.node, pages.page_kib) // pages.page_kib
        if pages.count > most:
            raise DoesNotFitError(
                f'"{item.name}" sets aside {pages.count} pages of {format_exact(pages.page_kib)} '
                f"on node {pages.node}, which has room for {most}, short by {pages.count - most}",
                f"set aside {most} there, or keep less for the host (reserve)",
            )
        stock.charge(pages.node, pages.page_kib, pages.count * pages.page_kib)


def charge_domains(stock: FreeResources, taken: Sequence[Placement]) -> None:
    """Count domains as taken. Placements of one name, such as live and stored, count once."""
    host = stock.host
    by_name: dict[str, list[Placement]] = defaultdict(list)
    for placement in taken:
        by_name[placement.name].append(placement)
        pools = EMPTY.union(*(pin for pin in set(placement.pins) if not pin >= host.cpus))
        stock.leave_to_pools(host.cores_of(pools))
    for name, placements in by_name.items():
        needs: Counter[tuple[int, int]] = Counter()
        for placement in placements:
            needs |= memory_use(host, placement, stock.per_vm_kib)
            owned = _owned_cores(host, placement)
            stock.cores -= owned
            stock.floated -= owned - host.cores_of(stock.share.cpus - placement.dedicated_cpus)
        for (node, page_kib), kib in needs.items():
            stock.charge(node, page_kib, kib)
        stock.settle(name, host.cores_of(cpu for p in placements for cpu in p.cpus))
        if not placements[0].dedicated_cpus:
            stock.add_load(host.cores_of(placements[0].cpus), len(placements[0].pins))


def _owned_cores(host: Host, placement: Placement) -> set[Core]:
    """Cores pinned one to one, and those of its emulator unless that only names whole nodes."""
    if not placement.dedicated_cpus:
        return set()
    helpers = placement.emulator.union(*placement.iothreads.values())
    whole = [cpus for node in host.nodes_of(helpers) if (cpus := host.node_cpus(node)) <= helpers]
    return host.cores_of(helpers.difference(*whole) | placement.dedicated_cpus)


def memory_use(host: Host, placement: Placement, per_vm_kib: int = 0) -> Counter[tuple[int, int]]:
    """KiB by node and page size. Memory that may be on several nodes counts on each by its size."""
    use: Counter[tuple[int, int]] = Counter()
    for cell in placement.cells:
        nodes = _likely_nodes(host, placement, cell)
        page_kib = page_size(host, cell)
        sizes = [1 if cell.mode == "interleave" else host.node[n].memory_kib or 1 for n in nodes]
        for node, kib in zip(nodes, split(cell.memory_kib, sizes, page_kib or 1), strict=True):
            use[node, page_kib] += kib
    nodes = sorted({node for node, _ in use})
    for node, kib in zip(nodes, split(per_vm_kib, [1] * len(nodes)), strict=True):
        use[node, 0] += kib
    return +use


def _likely_nodes(host: Host, placement: Placement, cell: Cell) -> list[int]:
    nodes: IdSet = frozenset(node for node in cell.nodes if node in host.node)
    if not nodes:
        pins = {placement.pins[vcpu] for vcpu in cell.vcpus} or {placement.cpus}
        nodes = host.nodes_of(EMPTY.union(*pins)) or frozenset(host.node_cores or host.node)
    return sorted({host.memory_node(node) for node in nodes})


def page_size(host: Host, cell: Cell) -> int:
    """A cell's huge page size, or 0."""
    return default_page_kib(host) if cell.page_kib == 0 else cell.page_kib or 0


def charge_unknown_users(stock: FreeResources, domains: Iterable[Placement]) -> list[str]:
    """Count the huge pages that are in use, but not by `domains` or anything in the stock.

    Placements of one name, such as live and stored, count once.
    """
    uses: dict[str, Counter[tuple[int, int]]] = defaultdict(Counter)
    for placement in domains:
        uses[placement.name] |= memory_use(stock.host, placement)
    known = Counter(stock.used)
    for use in uses.values():
        known.update(use)
    notices = []
    for node in stock.host.nodes:
        for pool in (pool for pool in node.pools if pool.free is not None):
            others = pool.total - (pool.free or 0) - known[node.id, pool.page_kib] // pool.page_kib
            if others > 0:
                stock.charge(node.id, pool.page_kib, others * pool.page_kib)
                notices.append(
                    f"{others} of the {format_exact(pool.page_kib)} pages on node {node.id} are in "
                    "use by something that the plan does not know; they count as taken"
                )
    return notices


def _check_set_aside(host: Host, item: SetAside) -> None:
    if absent := item.cpus - host.cpus:
        raise InputError(
            f'"{item.name}" sets aside CPUs {format_ids(absent)}, which are not online',
            f"choose among {format_ids(host.cpus)}",
        )
    for pages in item.pages:
        if pages.node not in host.node or host.node[pages.node].memory_kib == 0:
            raise InputError(
                f'"{item.name}" sets aside huge pages on node {pages.node}, which has no memory',
                "see the host's nodes with: vmplace probe",
            )
        check_page_size(host, item.name, pages.page_kib)


def check_page_size(host: Host, name: str, page_kib: int) -> None:
    """Refuse a huge page size that the host is known not to have."""
    if host.huge_page_kib and page_kib not in host.huge_page_kib:
        raise InputError(
            f'"{name}" asks for {format_exact(page_kib)} pages, which {host.name} does not have',
            f"its huge page sizes are {', '.join(map(format_exact, host.huge_page_kib))}",
        )
