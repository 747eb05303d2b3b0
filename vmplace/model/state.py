"""A host as it is in use: its hardware, the domains on it, and the operator's policy."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet
from vmplace.model.constraints import Group, recorded_groups
from vmplace.model.diff import domain_diff
from vmplace.model.domain import Domain
from vmplace.model.placement import Cell, Placement
from vmplace.model.policy import HostPolicy, PolicyRecord, held_by_host


@dataclass(frozen=True, eq=False)
class ExistingDomain:
    """A domain on a connection or in a file, as it is defined and as it runs."""

    name: str  # unique on its host: the audit adds the path to files that share a domain name
    stored: Domain  # the definition that it next starts with
    live: Domain | None = None  # what it runs with; None while it is shut off
    file: str | None = None  # the absolute path of its XML; None if it is on the connection
    persistent: bool = True
    autostart: bool = False
    managed_save: bool = False
    pid: int | None = None  # of its QEMU, on a local connection
    on_hold: bool = False  # by its metadata, or because the spec holds it or states its place
    ignored: bool = False  # it is `stopped`, and --ignore-stopped lets plans use what it holds
    fragment: frozenset[str] | None = None  # if its file has only some elements, their tags

    @property
    def running(self) -> bool:
        """Whether it runs, or is paused."""
        return self.live is not None

    @property
    def dormant(self) -> bool:
        """Whether it is shut off and does not start at boot. A file stands for a domain in use."""
        return not (self.running or self.autostart or self.file)

    @property
    def stopped(self) -> bool:
        """Whether it is dormant, with no managed-save image to resume from and no hold."""
        return self.dormant and not (self.managed_save or self.on_hold)

    @property
    def stopped_stranger(self) -> bool:
        """Whether it is stopped and vmplace did not place it. It may run in turn with others."""
        return self.stopped and not self.stored.placed_by_vmplace

    @property
    def holds_resources(self) -> bool:
        """Whether this domain's cores and memory count as taken.

        Every domain counts, unless it is ignored or is a stopped stranger that is neither pinned
        nor bound to a node, such as a template.
        """
        if self.stopped_stranger and not (
            self.placement.thread_cpus or self.placement.memory_nodes
        ):
            return False
        return not (self.ignored and self.stopped)

    @property
    def domain(self) -> Domain:
        """The domain as it runs, or else as it is defined."""
        return self.live or self.stored

    @cached_property
    def placement(self) -> Placement:
        """Where it runs, or else where it will."""
        return self.domain.placement

    @cached_property
    def placements(self) -> tuple[Placement, ...]:
        """What it holds: its stored placement, and its live one where that differs."""
        stored, live = self.stored.placement, self.placement
        return () if not self.holds_resources else (stored,) if live == stored else (stored, live)

    @cached_property
    def edits(self) -> list[str]:
        """The parts of its placement that a restart would change, as messages call them."""
        return [a.value for a in domain_diff(self.live, self.stored).changes] if self.live else []

    @property
    def pool_makes_way(self) -> bool:
        """Whether vmplace gave it a pool, from which later plans may take cores for other VMs."""
        at = self.stored.placement
        mixed = self.stored.placed_by_vmplace and at.shared_vcpus and not at.own_l3
        return bool(mixed) or self.stored.cpu_policy == "shared"

    def on(self, host: Host) -> "ExistingDomain":
        """The domain with the `core_pins` that it has on this host."""
        stored, live = self.stored.on(host), self.live and self.live.on(host)
        same = stored is self.stored and live is self.live
        return self if same else replace(self, stored=stored, live=live)

    def as_defined(self) -> "ExistingDomain":
        """The domain with its stored definition, and shut off if that places it differently."""
        if self.live is None:
            return self
        if self.edits:
            return replace(self, live=None, autostart=True, pid=None)
        return replace(self, live=self.stored)

    @property
    def xen(self) -> bool:
        """Whether Xen runs it, so that it has no QEMU threads and no Linux memory policy."""
        return self.domain.type == "xen"

    @cached_property
    def pins(self) -> Mapping[int, IdSet]:
        """The host CPUs of each vCPU that is plugged in. An empty set is anywhere."""
        return {vcpu: self.placement.pins[vcpu] for vcpu in self.placement.plugged}

    @cached_property
    def cpus(self) -> IdSet:
        """The host CPUs that the plugged vCPUs are pinned to."""
        distinct = set(self.pins.values())
        return distinct.pop() if len(distinct) == 1 else EMPTY.union(*distinct)

    @cached_property
    def pinned(self) -> bool:
        """Whether every plugged vCPU has a pin of some kind."""
        return all(self.pins.values())

    @cached_property
    def own(self) -> Mapping[int, int]:
        """One host CPU for each plugged vCPU that is dedicated, as in `Placement.own_cpus`."""
        return {vcpu: cpu for vcpu, cpu in self.placement.own_cpus.items() if vcpu in self.pins}

    @cached_property
    def dedicated(self) -> IdSet:
        """The host CPUs of the plugged vCPUs that are dedicated."""
        return EMPTY.union(*(self.pins[vcpu] for vcpu in self.own))

    @cached_property
    def own_iothreads(self) -> Mapping[int, IdSet]:
        """The pins of its I/O threads, if its metadata says that each has a core of its own."""
        return self.placement.iothreads if self.domain.dedicated_iothreads else {}

    @cached_property
    def pools(self) -> tuple[IdSet, ...]:
        """The different pins of the plugged vCPUs that float."""
        return tuple(dict.fromkeys(pin for v, pin in self.pins.items() if v not in self.own))

    @cached_property
    def helpers(self) -> Mapping[str, IdSet]:
        """The pins of its emulator and I/O threads, by what a message calls them."""
        iothreads = {f"I/O thread {i}": pin for i, pin in self.placement.iothreads.items()}
        return {} if self.xen else {"the emulator": self.placement.emulator, **iothreads}

    def cells(self) -> Iterator[tuple[str, Cell]]:
        """Each cell, with what a message calls it."""
        for i, cell in enumerate(self.placement.cells):
            yield f"cell {i}" if self.placement.guest_numa else "the guest", cell

    def pins_of(self, cell: Cell) -> set[IdSet]:
        """The different pins of a cell's plugged vCPUs."""
        return {self.pins[vcpu] for vcpu in cell.vcpus if vcpu in self.pins}


@dataclass(frozen=True, eq=False)
class HostState:
    """All that decides what is free on a host. Every command starts from one."""

    host: Host
    domains: tuple[ExistingDomain, ...] = ()
    policy: HostPolicy = field(default_factory=HostPolicy)
    # The CPUs that a plan chose for the host, where the default ones would have served VMs worse.
    chosen_cpus: IdSet = EMPTY
    on_host: tuple[PolicyRecord, ...] = ()  # the policy that the host itself records
    drained: bool = False  # it takes no new VMs until `undrain`

    def __post_init__(self) -> None:
        object.__setattr__(self, "domains", tuple(d.on(self.host) for d in self.domains))

    @cached_property
    def by_name(self) -> Mapping[str, ExistingDomain]:
        """The domains, by name."""
        return {domain.name: domain for domain in self.domains}

    @cached_property
    def policy_records(self) -> Mapping[str, PolicyRecord]:
        """What each domain records of the host's policy, by its name, and what the host does."""
        found = {d.name: d.stored.policy_record for d in self.domains if d.stored.policy_record}
        return found | held_by_host(self.on_host)

    @cached_property
    def groups(self) -> Collection[Group]:
        """The rules of apart and together that the domains record, with all that each binds."""
        held = {domain.name: domain.stored.constraints.memberships for domain in self.domains}
        return recorded_groups(held).values()

    def with_held(self, names: Collection[str]) -> "HostState":
        """The same host with these domains on hold."""
        domains = (replace(d, on_hold=True) if d.name in names else d for d in self.domains)
        return replace(self, domains=tuple(domains)) if names else self

    def ignoring_stopped(self) -> "HostState":
        """The same host, on which the stopped domains hold nothing."""
        domains = (replace(d, ignored=True) if d.stopped else d for d in self.domains)
        return replace(self, domains=tuple(domains))

    @cached_property
    def stopped_strangers(self) -> tuple[ExistingDomain, ...]:
        """The stopped domains that vmplace did not place, and whose place counts as taken."""
        return tuple(d for d in self.domains if d.stopped_stranger and d.holds_resources)

    def without(self, names: Collection[str]) -> "HostState":
        """The same host without these domains."""
        return replace(self, domains=tuple(d for d in self.domains if d.name not in names))
