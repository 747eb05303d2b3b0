"""The rules of `apart` and `together` as they bind the choice of hosts."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

from vmplace.errors import NotFoundError, suggest
from vmplace.model.constraints import LEVELS, Group
from vmplace.model.fleet import Fleet, FleetHost


class Rule:
    """A group, and how many of its VMs are in each unit: a host, or a value of a label.

    VMs that are together within a host are on one host. Those that are apart by L3 group, node or
    socket may share a host that has enough of those.
    """

    def __init__(self, group: Group, hosts: Sequence[FleetHost], bent: bool) -> None:
        self.bent = bent  # it is a looser form of a preferred rule
        self.group, self.hosts, self.apart = group, hosts, group.rule == "apart"
        self.level = group.level if group.across_hosts else "host"
        self.counts: Counter[str | None] = Counter()
        self.placed = 0
        self._inner_units = cache(lambda host: len(group.units(hosts[host].state.host.cores)))

    def unit(self, host: int) -> str | None:
        """The unit of the host with this index."""
        return self.hosts[host].unit(self.level)

    def places(self, host: int) -> int:
        """How many VMs that are apart the host's unit holds."""
        return self.group.at_most * (1 if self.group.across_hosts else self._inner_units(host))

    def there(self, host: int) -> int:
        """How many of its VMs are in the host's unit."""
        return self.counts.get(self.unit(host), 0)

    def admits(self, host: int) -> bool:
        """Whether one more of its VMs may go there. None may go to a host that lacks the label."""
        if self.unit(host) is None:
            return False
        there = self.there(host)
        return there < self.places(host) if self.apart else there == self.placed

    def count(self, host: int, change: int) -> None:
        """Note that one of its VMs came to a host, or with -1 that it left."""
        self.counts[self.unit(host)] += change
        self.placed += change


def check_labels(fleet: Fleet, groups: Collection[Group]) -> None:
    """Refuse a rule by a label that no host has."""
    levels = {*LEVELS, *(name for host in fleet.hosts for name in host.labels)}
    for group in groups:
        if group.level not in levels:
            raise NotFoundError(
                f'`{group}`: no host of the fleet has the label "{group.level}"',
                suggest(group.level, levels),
            )


def on_one_host(group: Group, names: Collection[str]) -> Group | None:
    """What a rule within a host asks of a host that has these VMs and domains."""
    here = tuple(name for name in group.vms if name in names)
    binds = len(here) > 1 or (here and group.rule == "together")
    return replace(group, vms=here) if binds and not group.across_hosts else None
