"""Several hosts that are planned together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from vmplace.arithmetic import lists_by_key
from vmplace.errors import DrainedError, DuplicateError
from vmplace.host.model import Host
from vmplace.model.constraints import Group
from vmplace.model.spreading import Breach, breaches
from vmplace.model.state import HostState


@dataclass(frozen=True, eq=False)
class FleetHost:
    """A host of a fleet that could be read."""

    name: str
    state: HostState
    labels: Mapping[str, str] = field(default_factory=dict)
    closed: bool = False  # it keeps its VMs, and takes no more

    @classmethod
    def of(
        cls, state: HostState, labels: Mapping[str, str] | None = None, closed: bool = False
    ) -> "FleetHost":
        """A host under the name in its state. A drained host is closed."""
        return cls(state.host.name, state, labels or {}, closed or state.drained)

    def unit(self, level: str) -> str | None:
        """Its name for the level "host", or else its value of that label, if it has one."""
        return self.name if level == "host" else self.labels.get(level)


def drained_error(host: str) -> DrainedError:
    """The refusal to put a VM on a drained host."""
    hint = "`vmplace undrain` brings its guests back and opens it; --leave-guests only opens it"
    return DrainedError(f"the host {host} is drained, so it takes no VMs", hint).about(host)


def breaches_of(group: Group, homes: Mapping[str, Sequence[FleetHost]]) -> Iterator[Breach]:
    """How the domains in `homes` break a rule. Together within a host means by host, too."""
    if group.across_hosts or group.rule == "together":
        level = group.level if group.across_hosts else "host"
        units = {name: homes[name][0].unit(level) for name in group.vms if name in homes}
        yield from breaches(group, {name: [unit] for name, unit in units.items() if unit})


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

    @cached_property
    def breaches(self) -> list[Breach]:
        """How the domains break the rules that they record."""
        return [found for group in self.as_one.groups for found in breaches_of(group, self.homes)]

    def home_of(self, name: str) -> FleetHost | None:
        """The host that has a domain, if one does. Raises DuplicateError if several do."""
        homes = self.homes.get(name, [])
        if len(homes) > 1:
            raise DuplicateError(
                f'{homes[0].name} and {homes[1].name} both have a domain named "{name}"',
                "if it is migrating, wait for that to end; else undefine the unused one",
            ).about(name)
        return homes[0] if homes else None

    def closing(self, name: str) -> "Fleet":
        """The same fleet, with one host closed to more VMs."""
        hosts = (replace(host, closed=True) if host.name == name else host for host in self.hosts)
        return replace(self, hosts=tuple(hosts))
