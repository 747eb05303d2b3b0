"""What was required of a VM's place. Its metadata keeps this, so that it holds at every move."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from vmplace.arithmetic import lists_by_key
from vmplace.frozen import frozen
from vmplace.host.model import Core, CoreKind
from vmplace.idset import EMPTY, IdSet, format_ids

# The levels within a host, narrowest first, each with the attribute of a core that says its unit.
_UNIT = {"l3": "l3_group", "node": "node", "socket": "socket"}
LEVELS = (*_UNIT, "host")


@frozen
class Group:
    """VMs that are to be spread over nodes, hosts or other units ("apart"), or all be in one."""

    rule: Literal["apart", "together"]
    level: str  # "l3", "node", "socket", "host", or the name of a label of a fleet's hosts
    vms: tuple[str, ...]  # names of VMs, of whole entries, or of domains that are in place already
    at_most: int = 1  # how many VMs that are apart may be in one unit
    prefer: bool = False  # it is kept where it can be, and is never the cause of a refusal

    @property
    def across_hosts(self) -> bool:
        """Whether it bears only on the choice of hosts, and not on the place within one."""
        return self.level not in _UNIT

    @property
    def noun(self) -> str:
        """What a sentence calls one of its units."""
        return "L3 group" if self.level == "l3" else self.level

    def units(self, cores: Iterable[Core]) -> set[int]:
        """The L3 groups, nodes or sockets of these cores, for a rule within a host."""
        attribute = _UNIT[self.level]
        return {getattr(core, attribute) for core in cores if core.node is not None}

    def forbids(self, units: Collection[int], others: Mapping[int, int]) -> bool:
        """Whether a VM may not be in these units, given the number of its other VMs in each."""
        if self.rule == "apart":
            return any(others.get(unit, 0) >= self.at_most for unit in units)
        return len({*units, *(unit for unit, count in others.items() if count)}) > 1

    def __str__(self) -> str:
        more = f", at_most: {self.at_most}" * (self.at_most > 1) + ", prefer: true" * self.prefer
        return f"{self.rule}: {{vms: [{', '.join(self.vms)}], by: {self.level}{more}}}"


# A label is wider than these. An L3 group may be a part of a node, or span several nodes.
_WIDTH = {"l3": 0, "node": 0, "socket": 1, "host": 2}


def contradictions(groups: Collection[Group]) -> Iterator[tuple[Group, Group, list[str]]]:
    """Each rule of apart and rule of together that cannot both hold, with two VMs of both."""
    groups = [group for group in groups if not group.prefer]
    together = [group for group in groups if group.rule == "together"]
    for apart in (group for group in groups if group.rule == "apart"):
        names = set(apart.vms)
        for group in together:
            both = sorted(names.intersection(group.vms))
            within = _WIDTH.get(group.level, 3) < _WIDTH.get(apart.level, 3)
            if len(both) > apart.at_most and (within or group.level == apart.level):
                yield apart, group, both[:2]


@frozen
class Membership:
    """A VM's place in a group, as its metadata records it.

    The group binds every domain that records it, and the `others`. Those are the domains that it
    names but that were not part of its plan, and so have no record of it.
    """

    group: Group  # as the spec stated it, with the names sorted
    others: tuple[str, ...] = ()


@frozen
class Constraints:
    """Where a VM may be, whatever its size and CPU policy."""

    nodes: IdSet = EMPTY  # use only these; nodes without CPUs among them hold the memory
    near: tuple[str, ...] = ()  # PCI addresses (0000:41:00.0) or network interface names
    max_nodes: int | None = None
    core_kind: CoreKind | None = None
    largest_l3: bool = False  # prefer the L3 groups with the most cache
    own_l3: bool = False  # no other VM runs in its L3 groups
    share_devices: bool = False  # it takes turns with other domains that have its devices or disks
    per_l3: bool = False  # it was made with `per: l3`, so a shared VM's pool is one L3 group
    memberships: tuple[Membership, ...] = ()  # the groups that its metadata records

    def without(self, keys: Collection[str]) -> "Constraints":
        """What is left when these keys of a spec are forgotten."""
        if not keys:
            return self
        kept = {name: value for name, value in vars(self).items() if name not in keys}
        kept["memberships"] = tuple(m for m in self.memberships if m.group.rule not in keys)
        kept["per_l3"] = self.per_l3 and "max_nodes" not in keys
        return Constraints(**kept)

    def over(self, recorded: "Constraints") -> "Constraints":
        """These constraints, and the `recorded` value of each one that is not set here."""
        return replace(recorded, **{name: value for name, value in vars(self).items() if value})

    def phrases(self) -> Iterator[tuple[str, str]]:
        """Each constraint's key in a spec, and the constraint as a spec would write it."""
        values = {
            "nodes": format_ids(self.nodes),
            "near": ", ".join(self.near),
            "max_nodes": self.max_nodes,
            "core_kind": self.core_kind,
            "largest_l3": self.largest_l3 and "true",
            "own_l3": self.own_l3 and "true",
            "share_devices": self.share_devices and "true",
        }
        yield from ((key, f"{key}: {value}") for key, value in values.items() if value)
        yield from ((m.group.rule, str(m.group)) for m in self.memberships)


def holders_of(memberships: Mapping[str, Sequence[Membership]]) -> dict[Group, list[str]]:
    """Each group as it was stated, with the VMs whose memberships these are."""
    held = ((m.group, name) for name in sorted(memberships) for m in memberships[name])
    return lists_by_key(dict.fromkeys(held))


def recorded_groups(memberships: Mapping[str, Sequence[Membership]]) -> dict[Group, Group]:
    """Each group as it was stated, and with the names of all the domains that it binds now."""
    bound = {group: set(names) for group, names in holders_of(memberships).items()}
    for membership in {m for held in memberships.values() for m in held}:
        bound[membership.group].update(membership.others)
    return {group: replace(group, vms=tuple(sorted(names))) for group, names in bound.items()}
