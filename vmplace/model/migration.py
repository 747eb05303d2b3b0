"""What keeps a domain on its host, and how a migration is to be made."""

from dataclasses import dataclass

from vmplace.model.saving import HOST_DEVICE
from vmplace.model.state import ExistingDomain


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


def migration_blockers(domain: ExistingDomain, *, live: bool = True) -> list[str]:
    """Why a domain can go to no other host, as far as its XML says. Each follows its name.

    Without `live`, only what also keeps the definition of a stopped domain from moving.
    """
    causes = [cause for cause in domain.domain.save_blockers if live or cause == HOST_DEVICE]
    found = [f"has {cause}" for cause in causes]
    if domain.managed_save:
        found.append("has a managed-save image, which would stay behind")
    if domain.stored.managed_by:
        found.append(f"is managed by {domain.stored.managed_by}")
    if domain.on_hold:
        found.append("is on hold")
    return found
