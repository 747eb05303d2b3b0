"""What each host has of a migrating domain, and which of the two is the real one."""

from enum import Enum
from typing import Any

from vmplace.hypervisor.connection import Connection, failing, libvirt
from vmplace.hypervisor.incoming import is_incoming
from vmplace.hypervisor.migration.record import Migration


class Copy(Enum):
    """A domain's state on one host, as messages word it."""

    ABSENT = "not there"
    STOPPED = "shut off"
    SENT = "shut off by the migration"
    RUNNING = "running"
    PAUSED = "paused"
    HELD = "paused for the migration"  # on the source, whose job has ended
    SENDING = "still being sent"
    INCOMING = "still arriving"
    STOPPING = "shutting down"  # as when libvirt ends the copy that is no longer needed
    SPLIT = "in a post-copy migration that broke off"
    RESTARTED = "running, having been started since"  # on the source


class Verdict(Enum):
    """Where the domain is."""

    ARRIVED = "on the destination"
    STAYED = "on the source"
    GONE = "it arrived, and has left the destination since; or neither host has it"
    UNDER_WAY = "libvirt is still at work"
    SPLIT = "each host has a part of its memory"
    UNCLEAR = "only the operator can tell"


_ACTIVE = (Copy.RUNNING, Copy.PAUSED)
_OFF = (Copy.STOPPED, Copy.SENT)


def judge(migration: Migration, source: Copy, destination: Copy) -> Verdict:
    """Which copy counts. A copy is given up only where the other is known to be the later one."""
    if Copy.SPLIT in (source, destination):
        return Verdict.SPLIT if Copy.ABSENT not in (source, destination) else Verdict.UNCLEAR
    if (
        source is Copy.SENDING
        or destination is Copy.INCOMING
        or Copy.STOPPING in (source, destination)
    ):
        return Verdict.UNDER_WAY
    live = migration.run_id is not None
    left = migration.arrived or (live and source is Copy.SENT)
    frozen = source is Copy.HELD or (source is Copy.PAUSED and migration.paused)
    if destination in _ACTIVE:
        return Verdict.ARRIVED if frozen or source in (Copy.ABSENT, *_OFF) else Verdict.UNCLEAR
    if destination is Copy.ABSENT:
        # libvirt defines a guest before it lets it run, so a transient one alone can have run on
        # the destination and left no trace. The source's memory would be older than its disks.
        if frozen and (left or (source is Copy.HELD and migration.fingerprint is None)):
            return Verdict.UNCLEAR
        return Verdict.GONE if left or source is Copy.ABSENT else Verdict.STAYED
    if destination not in _OFF:
        return Verdict.UNCLEAR
    if source is Copy.ABSENT or (source in _OFF and left):
        return Verdict.ARRIVED
    return Verdict.STAYED if not live or (source is Copy.RUNNING and not left) else Verdict.UNCLEAR


def observe(connection: Connection, migration: Migration, *, source: bool) -> Copy:
    """The domain's state on one of the two hosts."""
    api = libvirt()
    with failing(f'read "{migration.name}" on {connection.uri}', "run this again once it answers"):
        try:
            domain = connection.raw.lookupByUUIDString(migration.uuid)
            return _on_source(domain, migration) if source else _on_destination(domain)
        except api.libvirtError as error:
            if error.get_error_code() == api.VIR_ERR_NO_DOMAIN:
                return Copy.ABSENT
            if error.get_error_code() == api.VIR_ERR_OPERATION_INVALID:  # it stopped just now
                return Copy.SENDING if source else Copy.INCOMING
            raise


def _on_source(domain: Any, migration: Migration) -> Copy:
    """The state of the source's copy.

    The job is read before the state, which can change for as long as there is a job.
    """
    api = libvirt()
    job = domain.jobStats().get("operation") if domain.isActive() else None
    state, reason = domain.state()
    if state == api.VIR_DOMAIN_SHUTOFF:
        return Copy.SENT if reason == api.VIR_DOMAIN_SHUTOFF_MIGRATED else Copy.STOPPED
    if state == api.VIR_DOMAIN_SHUTDOWN:
        return Copy.STOPPING
    if str(domain.ID()) != (migration.run_id or "").partition(":")[0]:
        return Copy.RESTARTED
    if (state, reason) == (api.VIR_DOMAIN_PAUSED, api.VIR_DOMAIN_PAUSED_POSTCOPY_FAILED):
        return Copy.SPLIT
    if job == api.VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT:
        return Copy.SENDING
    if state != api.VIR_DOMAIN_PAUSED:
        return Copy.RUNNING
    reasons = {
        api.VIR_DOMAIN_PAUSED_MIGRATION: Copy.HELD,
        api.VIR_DOMAIN_PAUSED_POSTCOPY: Copy.SENDING,
    }
    return reasons.get(reason, Copy.PAUSED)


def _on_destination(domain: Any) -> Copy:
    api = libvirt()
    state, reason = domain.state()
    if state == api.VIR_DOMAIN_SHUTOFF:
        return Copy.STOPPED if domain.isPersistent() else Copy.INCOMING
    if state == api.VIR_DOMAIN_SHUTDOWN:
        return Copy.STOPPING
    if state == api.VIR_DOMAIN_PAUSED:
        if reason == api.VIR_DOMAIN_PAUSED_POSTCOPY_FAILED:
            return Copy.SPLIT
        waits = reason in (api.VIR_DOMAIN_PAUSED_MIGRATION, api.VIR_DOMAIN_PAUSED_STARTING_UP)
        return Copy.INCOMING if waits or is_incoming(domain) else Copy.PAUSED
    reasons = {
        api.VIR_DOMAIN_RUNNING_POSTCOPY: Copy.INCOMING,
        getattr(api, "VIR_DOMAIN_RUNNING_POSTCOPY_FAILED", None): Copy.SPLIT,  # from libvirt 8.5
    }
    return reasons.get(reason, Copy.RUNNING) if state == api.VIR_DOMAIN_RUNNING else Copy.RUNNING
