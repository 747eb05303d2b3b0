"""The huge page arguments that give a plan its pools."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from vmplace.host.bootargs import spread_pages
from vmplace.host.model import Host, Pages
from vmplace.host.shares import PageCounts, as_pages, page_counts, pages_record
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan
from vmplace.notice import Notice
from vmplace.phrases import count_of, listed
from vmplace.tuning.sharing import Pools
from vmplace.units import format_exact, format_size

_UNIT = "the pools unit from `vmplace host-config`"


@dataclass(frozen=True)
class Arguments:
    """Boot arguments, and what the operator should know about them."""

    words: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()


def guests(plan: Plan) -> list[Placement]:
    """The planned VMs and the other domains on the host."""
    return [*(vm.placement for vm in plan.vms), *plan.taken]


def page_sizes(pages: Iterable[Pages]) -> list[int]:
    """The sizes that have any pages, largest first."""
    return sorted({p.page_kib for p in pages if p.count}, reverse=True)


def node_counts(pages: Iterable[Pages], size: int) -> Counter[int]:
    """The number of pages of one size, by node."""
    counts: Counter[int] = Counter()
    for pool in pages:
        if pool.page_kib == size and pool.count:
            counts[pool.node] += pool.count
    return counts


def described(counts: PageCounts) -> str:
    """Such as "64 pages of 1 GiB"."""
    pages = as_pages(counts)
    totals = {size: node_counts(pages, size).total() for size in page_sizes(pages)}
    return listed([f"{count_of(n, 'page')} of {format_size(size)}" for size, n in totals.items()])


def pool_arguments(plan: Plan, pools: Pools, per_node: bool) -> Arguments:
    """Arguments for these pools, and for others' pools of further sizes, which they replace too.

    They never set default_hugepagesz, on which /dev/hugepages, `<hugepages/>` and
    `vm.nr_hugepages` depend. A planned guest names its page size, so it needs no default.
    """
    host, booted = plan.host, as_pages(pools.booted)
    counts, notices = _counts(plan, pools, per_node)
    made = page_counts(Pages(n, size, by[n]) for size, by in counts.items() for n in by)
    texts = {size: _count_text(host, by, per_node) for size, by in counts.items()}
    for size in set(page_sizes(booted)) - set(counts):
        texts[size] = _count_text(host, node_counts(booted, size), per_node=False)
    words = [
        word
        for size in sorted(texts, reverse=True)
        for word in (f"hugepagesz={format_exact(size)}", f"hugepages={texts[size]}")
    ]
    if counts and host.cmdline is not None:
        words.insert(0, pages_record(made - pools.kept))
    return Arguments(tuple(words), tuple(notices))


def _counts(
    plan: Plan, pools: Pools, per_node: bool
) -> tuple[dict[int, Mapping[int, int]], list[Notice]]:
    """By size and node, the pages to ask of the kernel. Without `per_node`, it spreads them."""
    nodes, pages = plan.host.memory_nodes, pools.pages
    asked: dict[int, Mapping[int, int]] = {}
    notices = []
    known = (b.total_kib - b.host_kib for b in plan.budgets if b.total_kib)
    room_kib = min(known, default=None)
    booted = as_pages(pools.booted)
    further = set(page_sizes(booted)) - set(page_sizes(pages))
    spread_kib = sum(size * max(node_counts(booted, size).values()) for size in further)
    for size in page_sizes(pages):
        counts = node_counts(pages, size)
        most, name = max(counts.values()), f"{format_size(size)} pages"
        surplus = most * len(nodes) - counts.total()
        if per_node:
            asked[size] = counts
        elif surplus and room_kib is not None and spread_kib + most * size > room_kib:
            spread_kib += size * max(node_counts(booted, size).values(), default=0)
            text = (
                f"the plan's {name} are left off the command line: spread evenly, enough for every "
                f"node would take the host's own memory. Install {_UNIT}, which makes them at boot"
            )
            notices.append(Notice("pages-left-to-unit", text))
        else:
            asked[size] = dict.fromkeys(nodes, most)
            spread_kib += most * size
            if surplus:
                text = (
                    f"the kernel spreads {name} evenly, so giving each node enough takes "
                    f"{format_size(surplus * size)} too much; {_UNIT} gives that back"
                )
                notices.append(Notice("pages-spread", text))
    return asked, notices


def _count_text(host: Host, counts: Mapping[int, int], per_node: bool) -> str:
    """The value of `hugepages=`. Without `per_node`, a plain count wherever that gives the same."""
    total = sum(counts.values())
    even = +Counter(spread_pages(host, total)) == Counter(counts)
    if even and not (per_node and len(host.memory_nodes) > 1):
        return str(total)
    return ",".join(f"{node}:{count}" for node, count in sorted(counts.items()))
