"""What was required of a VM's place. Its metadata keeps this, so that it holds at every move."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace

from vmplace.arithmetic import lists_by_key
from vmplace.host.model import CoreKind
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.request import Group, Membership, VmRequest


@dataclass(frozen=True)
class Constraints:
    """The fields of a VmRequest that hold whatever the VM's size and CPU policy."""

    nodes: IdSet = EMPTY
    near: tuple[str, ...] = ()
    max_nodes: int | None = None
    core_kind: CoreKind | None = None
    largest_l3: bool = False
    share_devices: bool = False
    per_l3: bool = False
    memberships: tuple[Membership, ...] = ()

    @classmethod
    def of(cls, request: VmRequest) -> "Constraints":
        """Those of a request."""
        return cls(*(getattr(request, field.name) for field in fields(cls)))

    def without(self, keys: Collection[str]) -> "Constraints":
        """What is left when these keys of a spec are forgotten."""
        if not keys:
            return self
        kept = {name: value for name, value in vars(self).items() if name not in keys}
        kept["memberships"] = tuple(m for m in self.memberships if m.group.rule not in keys)
        kept["per_l3"] = self.per_l3 and "max_nodes" not in keys
        return Constraints(**kept)

    def restored_to(self, request: VmRequest) -> VmRequest:
        """The request, with each of these that it neither sets nor forgets."""
        kept = vars(self.without(request.forget))
        return replace(request, **{name: getattr(request, name) or kept[name] for name in kept})

    def phrases(self) -> Iterator[tuple[str, str]]:
        """Each constraint's key in a spec, and the constraint as a spec would write it."""
        values = {
            "nodes": format_ids(self.nodes),
            "near": ", ".join(self.near),
            "max_nodes": self.max_nodes,
            "core_kind": self.core_kind,
            "largest_l3": self.largest_l3 and "true",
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
