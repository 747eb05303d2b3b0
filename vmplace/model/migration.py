"""What keeps a domain on its host, and how a migration is to be made."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Literal, NamedTuple

from vmplace.errors import CannotMigrateError, InputError
from vmplace.model.saving import HOST_DEVICE, INVARIANT_TSC, MAKE_SAVABLE
from vmplace.model.state import ExistingDomain
from vmplace.model.stated import lift_hint

DEFAULT_TIMEOUT = 3600  # seconds for one guest
MOST_SECONDS_OR_MIB = 10**7  # of the time limit, and of the bandwidth
REMOVE_FIRST = "end or remove that first"
START_FIRST = "start it, and migrate it as it runs"

# The first step of a hint. To `cure` is to take out of a definition what keeps it from being saved.
Remedy = Literal["start", "shut-down", "restart", "cure", "lift-hold", "other"]


class Obstacle(NamedTuple):
    """A reason not to migrate, which follows the domain's name, and the way forward."""

    reason: str
    hint: str
    remedy: Remedy = "other"

    def error(self, name: str) -> InputError:
        """The refusal to show."""
        message = f'cannot migrate "{name}": it {self.reason}'
        return CannotMigrateError(message, self.hint).about(name)


class Channel(Enum):
    """An encrypted way for a guest's memory."""

    TLS = "TLS"  # from QEMU to QEMU
    TUNNEL = "a tunnel"  # inside the source daemon's connection to the destination's


@dataclass(frozen=True)
class MigrationOptions:
    """The operator's choices. They are stored with a migration until it is finished."""

    auto_converge: bool = False
    post_copy: bool = False
    tls: bool = False
    peer_to_peer: bool = False
    migrate_uri: str | None = None  # where the memory is sent; None: the destination's host name
    bandwidth_mib: int = 0  # for each second; 0 is no limit
    timeout: int = 0  # seconds; 0 is no limit
    copy_storage: bool = False
    shared_storage: bool = False  # the operator vouches that both hosts reach the same disks
    ignore_cpu: bool = False
    allocate_hugepages: bool = False
    # The rest is not stored: it holds for one job, and a later run must not act on it.
    plaintext: bool = False
    copy_disks: tuple[str, ...] = ()
    overwrite_disks: tuple[str, ...] = ()
    channel: Channel | None = None  # the way that was found to work between the two hosts


class Progress(NamedTuple):
    """How much of a guest's memory and disks is still to be sent, in bytes. 0 of 0 at the end."""

    name: str
    remaining: int = 0
    total: int = 0


def migration_blockers(domain: ExistingDomain, *, live: bool = True) -> Iterator[Obstacle]:
    """Why a domain can go to no other host, as far as its XML says.

    Without `live`, only what also keeps the definition of a stopped domain from moving.
    """
    if domain.on_hold:
        yield Obstacle("is on hold", lift_hint(domain.name), "lift-hold")
    for cause in domain.domain.save_blockers:
        if cause == HOST_DEVICE:
            yield Obstacle(f"has {cause}", "detach the device from it first")
        elif live:
            cure = f". {MAKE_SAVABLE}" if cause == INVARIANT_TSC else ""
            yield Obstacle(f"has {cause}", f"shut it down, and move it stopped{cure}", "shut-down")
    if domain.managed_save:
        yield Obstacle("has a managed-save image, which would stay behind", START_FIRST, "start")
    if domain.stored.managed_by:
        yield Obstacle(f"is managed by {domain.stored.managed_by}", "move it with that program")
