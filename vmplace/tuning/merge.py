"""A plan's boot arguments merged with those that the host boots with now."""

from collections.abc import Iterator
from dataclasses import dataclass

from vmplace.errors import InputError
from vmplace.host.bootargs import MAX_LENGTH, kernel_words, key_of, parse_bootargs, split_words
from vmplace.host.model import Pages
from vmplace.model.plan import Plan
from vmplace.tuning.cmdline import kernel_arguments
from vmplace.tuning.pools import node_counts, page_sizes
from vmplace.units import format_size

_SET_ASIDE = "if other software uses them, add them to set_aside in the spec"


@dataclass(frozen=True)
class BootChange:
    """Take out every argument with one of `keys`, then put in `added`."""

    keys: tuple[str, ...]
    added: tuple[str, ...]
    replaced: tuple[str, ...] = ()  # the present arguments that have those keys
    merged: str | None = None  # the whole new line, where the present one is known
    notices: tuple[str, ...] = ()

    @property
    def in_effect(self) -> bool | None:
        """Whether the host runs with just these arguments now. None if its own are unknown."""
        return None if self.merged is None else self.replaced == self.added


def merge_cmdline(plan: Plan, legacy: bool | None = None) -> BootChange:
    """Keep the operator's unrelated arguments and pools, and replace those that conflict."""
    host = plan.host
    present = parse_bootargs(host.cmdline or "", host)
    others = [pool for pool in present.pages if pool.page_kib not in page_sizes(plan.pages)]
    kept = _fitting(plan, others)
    rewrite = bool(plan.pages) or len(kept) < len(others)
    arguments = kernel_arguments(plan, (*plan.pages, *kept) if rewrite else (), legacy)
    keys = {key_of(word) for word in arguments.words}
    if rewrite:  # a count binds to the size before it, so they can only be replaced together
        keys |= {"hugepagesz", "hugepages"}
    notices = [*arguments.notices, *_pool_notices(plan, others, kept)]
    if host.cmdline is None:
        if keys:
            notices.append(
                "the host's present kernel arguments are unknown, so any huge page pools in them "
                "are not kept; run this on the host, or with its snapshot from `vmplace probe -o`"
            )
        _check_length(" ".join(arguments.words))
        return BootChange(tuple(sorted(keys)), arguments.words, notices=tuple(notices))
    words = kernel_words(host.cmdline)
    for_init = split_words(host.cmdline)[len(words) :]
    merged = " ".join([*(w for w in words if key_of(w) not in keys), *arguments.words, *for_init])
    _check_length(merged)
    notices += [f"on the merged line, {text}" for text in parse_bootargs(merged, host).conflicts]
    replaced = tuple(word for word in words if key_of(word) in keys)
    return BootChange(tuple(sorted(keys)), arguments.words, replaced, merged, tuple(notices))


def _check_length(cmdline: str) -> None:
    if (length := len(cmdline.encode())) > MAX_LENGTH:
        raise InputError(
            f"the kernel command line would take {length} bytes; the kernel reads {MAX_LENGTH}",
            "remove arguments that the host does not need, or give real-time VMs whole nodes, "
            "which shortens the CPU lists",
        )


def _fitting(plan: Plan, pools: list[Pages]) -> list[Pages]:
    """The pools, a whole size at a time, that fit in the memory which the plan leaves over."""
    spare = {
        b.node: b.total_kib - b.host_kib - b.taken_kib - b.planned_kib
        for b in plan.budgets
        if b.total_kib is not None
    }
    kept = []
    for size in page_sizes(pools):
        counts = node_counts(pools, size)
        left = {node: kib - counts[node] * size for node, kib in spare.items()}
        if all(kib >= 0 for node, kib in left.items() if counts[node]):
            kept += [pool for pool in pools if pool.page_kib == size]
            spare = left
    return kept


def _pool_notices(plan: Plan, others: list[Pages], kept: list[Pages]) -> Iterator[str]:
    for size in page_sizes(others):
        pool = f"{format_size(node_counts(others, size).total() * size)} of {format_size(size)}"
        if size in page_sizes(kept):
            yield f"the host boots with {pool} pages that the plan does not use; they are kept"
        else:
            yield f"the host's {pool} pages no longer fit and are dropped; {_SET_ASIDE}"
    now = [Pages(n.id, pool.page_kib, pool.total) for n in plan.host.nodes for pool in n.pools]
    for size in page_sizes(plan.pages):
        if lost := (node_counts(now, size) - node_counts(plan.pages, size)).total():
            yield f"the pools of {format_size(size)} pages lose {lost} of them; {_SET_ASIDE}"
