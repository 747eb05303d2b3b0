"""Whether VMs keep a rule of `apart` or `together`, and how far a preferred rule has to bend."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from vmplace.arithmetic import lists_by_key
from vmplace.host.model import Host
from vmplace.model.constraints import Group
from vmplace.model.placement import Placement
from vmplace.notice import Notice
from vmplace.phrases import listed, name_list

T = TypeVar("T")
_MOST_RETRIES = 12  # to tighten rules that were bent further than they had to be


class Breach(NamedTuple):
    """VMs whose places break a rule."""

    group: Group
    vms: tuple[str, ...]
    message: str

    def as_notice(self) -> Notice:
        """What a plan says of it."""
        if self.group.prefer:
            return Notice("rule-bent", f"a preferred rule is bent: {self.message}", *self.vms)
        return Notice("rule-broken", self.message, *self.vms)


def breaches(group: Group, units: Mapping[str, Collection[str]]) -> Iterator[Breach]:
    """How VMs break a rule. `units` has the names of the hosts, racks or nodes that each is in."""
    on = lists_by_key((unit, name) for name in group.vms for unit in units.get(name, ()))
    if group.rule == "together" and len(on) > 1:
        where = listed([f"{name_list(names)} on {unit}" for unit, names in on.items()], most=9)
        vms = tuple(dict.fromkeys(name for names in on.values() for name in names))
        yield Breach(group, vms, f"VMs that are to be together by {group.level} are not: {where}")
    limit = f", with at most {group.at_most} on each" if group.at_most > 1 else ""
    for unit, names in on.items():
        if group.rule == "apart" and len(names) > group.at_most:
            text = f"{name_list(names)} are to be apart by {group.level}{limit}, but share {unit}"
            yield Breach(group, tuple(names), text)


def breaches_within(group: Group, host: Host, places: Mapping[str, Placement]) -> Iterator[Breach]:
    """How the VMs of one host break a rule by L3 group, node or socket."""
    units = {}
    for name in filter(places.__contains__, group.vms):
        cores = host.cores_of(places[name].dedicated_cpus or places[name].cpus)
        units[name] = [f"{group.noun} {unit}" for unit in sorted(group.units(cores))]
    return breaches(group, units)


def bent_as_needed(
    preferred: Sequence[Group], attempt: Callable[[Sequence[Group]], tuple[T, Collection[str]]]
) -> T:
    """The result of an attempt under the preferred rules, each bent as little as was found to do.

    An attempt takes the rules to keep. It gives its result, and the VMs that fare worse than they
    would with none of those rules. The rules of these VMs are then eased by one step. Once an
    attempt succeeds, each rule is tightened again as far as the others allow.
    """
    ladders = [[*_steps(group), None] for group in preferred]

    def at(rungs: Sequence[int]) -> tuple[T, Collection[str]]:
        return attempt([g for steps, n in zip(ladders, rungs, strict=True) if (g := steps[n])])

    rungs = [0] * len(ladders)
    best, losers = at(rungs)
    while losers and (held := [i for i, rung in enumerate(rungs) if ladders[i][rung]]):
        for i in [i for i in held if any(n in losers for n in preferred[i].vms)] or held:
            rungs[i] += 1
        best, losers = at(rungs)
    retries = _MOST_RETRIES if sum(map(bool, rungs)) > 1 else 0
    for i in range(len(rungs)):
        while rungs[i] and retries:
            retries -= 1
            result, losers = at([rung - (j == i) for j, rung in enumerate(rungs)])
            if losers:
                break
            best = result
            rungs[i] -= 1
    return best


def _steps(group: Group) -> Iterator[Group]:
    """A rule, and then looser forms of it that still bind: at most 1, 2, 3, 4, 6, 9 and so on."""
    yield group
    most, last = group.at_most, len(group.vms) - 1
    while group.rule == "apart" and most < last:
        most = min(max(most + 1, most * 3 // 2), last)
        yield replace(group, at_most=most)
