"""Several hosts that are planned together."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from vmplace.arithmetic import lists_by_key
from vmplace.host.model import Host
from vmplace.model.state import HostState


@dataclass(frozen=True, eq=False)
class FleetHost:
    """A host of a fleet that could be read."""

    name: str
    state: HostState
    labels: Mapping[str, str] = field(default_factory=dict)
    closed: bool = False  # it keeps its VMs, and takes no more

    def unit(self, level: str) -> str | None:
        """Its name for the level "host", or else its value of that label, if it has one."""
        return self.name if level == "host" else self.labels.get(level)


@dataclass(frozen=True, eq=False)
class Fleet:
    """The hosts of a fleet file, in its order."""

    hosts: tuple[FleetHost, ...]
    unreachable: Mapping[str, str] = field(default_factory=dict)  # the cause, by the host's name

    @cached_property
    def by_name(self) -> Mapping[str, FleetHost]:
        """The hosts that could be read, by name."""
        return {host.name: host for host in self.hosts}

    @cached_property
    def homes(self) -> Mapping[str, list[FleetHost]]:
        """The hosts that have a domain of each name."""
        return lists_by_key((d.name, host) for host in self.hosts for d in host.state.domains)

    @cached_property
    def as_one(self) -> HostState:
        """All domains as if on one host, for reading their records. Its hardware means nothing."""
        first: Host = self.hosts[0].state.host
        domains = (hosts[0].state.by_name[name] for name, hosts in self.homes.items())
        return HostState(first, tuple(domains))

    def closing(self, name: str) -> "Fleet":
        """The same fleet, with one host closed to more VMs."""
        hosts = (replace(host, closed=True) if host.name == name else host for host in self.hosts)
        return replace(self, hosts=tuple(hosts))
