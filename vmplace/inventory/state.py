"""A host's state, put together from its hardware, its domains and its policy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from vmplace.capacity.policy import resolved
from vmplace.host.model import Host
from vmplace.idset import EMPTY
from vmplace.inventory.domains import DomainWithXml
from vmplace.model.policy import HostPolicy, remembered_policy
from vmplace.model.state import ExistingDomain, HostState
from vmplace.xmlparse import Element


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class Inventory:
    """A host's state, and each domain's stored XML, which stays out of the model."""

    state: HostState
    definitions: Mapping[str, Element]


def inventory_of(
    host: Host, domains: Iterable[DomainWithXml], policy: HostPolicy | None = None
) -> Inventory:
    """The inventory of these domains. Of two with one name, the later stands in for the earlier.

    `policy` is from `find_policy`. Without a file, the host has the one that is recorded.
    """
    found = {read.existing.name: read for read in domains}
    state = state_of(host, (read.existing for read in found.values()), policy)
    return Inventory(state, {name: read.root for name, read in found.items()})


def state_of(host: Host, domains: Iterable[ExistingDomain], policy: HostPolicy | None) -> HostState:
    """The state alone, by the rules of `inventory_of`."""
    existing = tuple({domain.name: domain for domain in domains}.values())
    chosen = EMPTY.union(*(d.stored.host_cpus for d in existing))
    state = HostState(host, existing, chosen_cpus=chosen, on_host=policy.on_host if policy else ())
    state = replace(state, drained=True) if policy and policy.drained else state
    if policy is None or policy.remembered:
        policy = remembered_policy(state.policy_records)
    return replace(state, policy=resolved(policy, state))
