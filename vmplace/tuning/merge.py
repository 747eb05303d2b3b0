"""A plan's boot arguments merged with those that the host boots with now."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from vmplace.errors import PastLimitError
from vmplace.host.bootargs import MAX_LENGTH, kernel_words, key_of, parse_bootargs, split_words
from vmplace.host.shares import OWN_PAGES, RECORD_KEYS, page_counts
from vmplace.idset import EMPTY
from vmplace.notice import Notice
from vmplace.tuning.cmdline import BootNeeds, kernel_arguments
from vmplace.tuning.isolation import PARTITION_KEYS
from vmplace.tuning.pools import described
from vmplace.tuning.sharing import Pools

# A count binds to the size before it, so they can only be replaced together.
_POOL_KEYS = ("hugepagesz", "hugepages", OWN_PAGES)


@dataclass(frozen=True)
class BootChange:
    """Take out every argument with one of `keys`, then put in `added`."""

    keys: tuple[str, ...]
    added: tuple[str, ...]
    replaced: tuple[str, ...] = ()  # the present arguments that have those keys
    merged: str | None = None  # the whole new line, where the present one is known
    notices: tuple[Notice, ...] = ()
    restored: tuple[str, ...] = ()  # `replaced`, without what vmplace added to them earlier
    unseen: tuple[str, ...] = ()  # keys that must not be taken out, as their values are unknown

    @property
    def in_effect(self) -> bool | None:
        """Whether the host runs with just these arguments now. None if its own are unknown."""
        return None if self.merged is None else _acting(self.replaced) == _acting(self.added)


def merge_cmdline(needs: BootNeeds, legacy: bool | None = None) -> BootChange:
    """Replace the arguments that the plan adds to with their sums, and keep all others."""
    host, shares = needs.plan.host, needs.shares
    arguments = kernel_arguments(needs, legacy)
    words = kernel_words(host.cmdline or "")
    present = set(map(key_of, words))
    keys = set(map(key_of, arguments.words))
    if "hugepages" in keys or (shares.own_pages and "hugepages" in present):
        keys.update(_POOL_KEYS)
    if shares.own_cpus or not keys.isdisjoint(PARTITION_KEYS):
        keys.update(present.intersection(PARTITION_KEYS))
    notices = [*arguments.notices, *_pool_notices(needs)]
    if host.cmdline is None:
        _check_length(" ".join(arguments.words))
        unseen = tuple(sorted(keys.intersection([*_POOL_KEYS, *PARTITION_KEYS]) - {OWN_PAGES}))
        if unseen and not shares.own_cpus:
            message = (
                "the host's present kernel arguments are unknown, so the new ones take effect only "
                "if it has no huge pages or isolation among them; to add to those, run this on the "
                "host, or with its snapshot from `vmplace probe -o`"
            )
            notices.append(Notice("cmdline-unknown", message))
        change = BootChange(tuple(sorted(keys)), arguments.words, notices=tuple(notices))
        return change if shares.own_cpus else replace(change, unseen=unseen)
    for_init = split_words(host.cmdline)[len(words) :]
    merged = " ".join([*(w for w in words if key_of(w) not in keys), *arguments.words, *for_init])
    _check_length(merged)
    notices += [
        Notice("cmdline-conflict", f"on the merged line, {text}")
        for text in parse_bootargs(merged, host).conflicts
    ]
    replaced = tuple(word for word in words if key_of(word) in keys)
    restored = replaced
    if present.intersection(RECORD_KEYS):
        settings = (w for w in replaced if key_of(w) not in (*_POOL_KEYS, *PARTITION_KEYS))
        restored = (*_without_vmplace(needs, legacy), *settings)
    return BootChange(
        tuple(sorted(keys)), arguments.words, replaced, merged, tuple(notices), restored
    )


def _without_vmplace(needs: BootNeeds, legacy: bool | None) -> tuple[str, ...]:
    """The host's pools and isolation, less vmplace's share of them."""
    empty = replace(needs.plan, vms=(), taken=(), set_aside=(), isolate=EMPTY, max_cstate=None)
    pools = Pools(booted=needs.pools.booted)
    return kernel_arguments(BootNeeds(empty, needs.shares, pools), legacy).words


def _acting(words: Iterable[str]) -> list[str]:
    return [word for word in words if key_of(word) not in RECORD_KEYS]


def _check_length(cmdline: str) -> None:
    if (length := len(cmdline.encode())) > MAX_LENGTH:
        raise PastLimitError(
            f"the kernel command line would take {length} bytes; the kernel reads {MAX_LENGTH}",
            "remove arguments that the host does not need, or give real-time VMs whole nodes, "
            "which shortens the CPU lists",
        )


def _pool_notices(needs: BootNeeds) -> Iterator[Notice]:
    pools = needs.pools
    if kept := pools.kept | pools.booted:
        text = f"{described(kept)} that vmplace did not make are kept for other programs"
        yield Notice("pages-kept", text)
    now = needs.shares.own_pages & Counter(needs.plan.host.pool_pages)
    if lost := now - page_counts(pools.pages):
        text = f"the pools lose {described(lost)} at the next boot, which the plan does not need"
        yield Notice("pools-shrink", text)
