"""What the operator asks of `migrate`, `drain` and `undrain`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from vmplace.errors import UsageError
from vmplace.hypervisor.migration.record import Endpoint
from vmplace.model.migration import MigrationOptions
from vmplace.model.placement import Placement


@dataclass(frozen=True)
class Order:
    """The options of a run."""

    options: MigrationOptions
    fleet: Path | None = None
    policy: Path | None = None  # for a destination that names none
    forget: tuple[str, ...] = ()
    move_others: bool = False  # dedicated VMs on a destination may be repinned to make room
    partial: bool = False  # if there is no room for all, move those that fit
    dry_run: bool = False

    def __post_init__(self) -> None:
        if self.options.tls and self.options.plaintext:
            raise UsageError("--tls encrypts, and --plaintext does not", "pass only one of the two")
        if self.options.copy_storage and self.options.shared_storage:
            raise UsageError(
                "a disk that is shared must not be copied",
                "pass only one of the two, or --shared-storage with --copy-disk for the others",
            )


@dataclass(frozen=True)
class Trip:
    """Which domains are to move, and where to. Hosts go by their names.

    `migrate` gives `source`, `to` and `name`. `drain` gives only `source`. `undrain` gives `to`,
    and the domains that are `returning` there from wherever they are.
    """

    ends: Mapping[str, Endpoint]  # the hosts that have a connection; any others are on paper
    source: str | None = None
    to: str | None = None
    name: str | None = None
    returning: Mapping[str, Placement] = field(default_factory=dict)  # old places, by UUID
    going_back: bool = False  # the domain has just come from `to`, and could not stay

    @property
    def on_paper(self) -> bool:
        """Whether a host that it names has no connection, so that it can only be rehearsed."""
        return any(host and host not in self.ends for host in (self.source, self.to))

    @property
    def is_homecoming(self) -> bool:
        """Whether the domains are the destination's own, which it takes even while drained."""
        return self.going_back or self.source is None
