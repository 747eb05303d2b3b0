"""libvirt's migration job. The call blocks, so it has a thread, and the caller's watches it."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from vmplace.errors import TimedOutError, VmplaceError
from vmplace.hypervisor.connection import failing, libvirt
from vmplace.hypervisor.migration.record import Link, Migration
from vmplace.model.migration import Channel, MigrationOptions, Progress

_POLL_SECONDS = 0.25
_LOG_HINT = "the guest's log on each host says more: /var/log/libvirt/qemu/NAME.log"
# Parts of libvirt's messages, and the way forward from each.
_HINTS = {
    "Unsafe migration": "libvirt sees a local file, and would take it away from the destination "
    "afterwards. If the source exports it, list its folder under shared_filesystems in the "
    "source's qemu.conf",
    "resolve": "name an address of the destination with --migrate-uri tcp://ADDRESS",
    "unable to connect": "open the destination's ports 49152-49215, or pass --migrate-uri",
    "Postcopy is not supported": "let QEMU use userfaultfd on the destination, or drop --post-copy",
    "TLS": "set migrate_tls_x509_cert_dir in qemu.conf on both hosts",
}


def post_copy_obstacle(link: Link) -> str | None:
    """Why a post-copy migration between these hosts could not be resumed if it broke off."""
    with failing("read the hosts' versions of libvirt"):
        versions = [connection.raw.getLibVersion() for connection in link]
    if min(versions) < 8_005_000 or not hasattr(libvirt(), "VIR_MIGRATE_POSTCOPY_RESUME"):
        return "that needs libvirt 8.5 on both hosts, and in Python's module here"
    if 11_002_000 <= versions[1] < 11_004_000:  # libvirt's NEWS for 11.4.0
        return "that would crash the destination's libvirt, in releases 11.2 and 11.3"
    return None


def resume_post_copy(link: Link, migration: Migration) -> None:
    """Join the two halves of a guest whose post-copy migration broke off."""
    send(link, migration, {}, libvirt().VIR_MIGRATE_POSTCOPY_RESUME, lambda _: None)


def migrate(
    domain: Any, link: Link, options: MigrationOptions, parameters: Mapping[str, object], flags: int
) -> None:
    """libvirt's call, which blocks until the job has ended."""
    api, tunnel = libvirt(), options.channel is Channel.TUNNEL
    chosen = {"migrate_uri": options.migrate_uri, "bandwidth": options.bandwidth_mib, **parameters}
    given = {name: value for name, value in chosen.items() if value}
    wanted = {
        api.VIR_MIGRATE_LIVE: True,
        api.VIR_MIGRATE_AUTO_CONVERGE: options.auto_converge,
        api.VIR_MIGRATE_POSTCOPY: options.post_copy,
        api.VIR_MIGRATE_TLS: options.tls,
        api.VIR_MIGRATE_TUNNELLED: tunnel,
        api.VIR_MIGRATE_PEER2PEER: options.peer_to_peer or tunnel,
        api.VIR_MIGRATE_NON_SHARED_DISK: "migrate_disks" in given,
    }
    flags |= sum(flag for flag, on in wanted.items() if on)
    if flags & api.VIR_MIGRATE_PEER2PEER:
        domain.migrateToURI3(_uri_from(link), given, flags)
    else:
        domain.migrate3(link.destination.raw, given, flags)


def _uri_from(link: Link) -> str:
    """The destination's URI for the source's daemon, without a program of this machine."""
    if not urlsplit(link.source.uri).netloc:
        return link.destination.uri
    address, _, query = link.destination.uri.partition("?")
    kept = "&".join(part for part in query.split("&") if not part.startswith("command="))
    return f"{address}?{kept}" if kept else address


def send(
    link: Link,
    migration: Migration,
    parameters: Mapping[str, object],
    flags: int,
    watch: Callable[[Progress], None],
) -> None:
    """Migrate a running guest. If `watch` raises, or at Ctrl-C, the job is cancelled.

    The source keeps its definition: libvirt's own flag for removing it deletes TPM state.
    """
    flags |= libvirt().VIR_MIGRATE_PERSIST_DEST * (migration.fingerprint is not None)
    with failing(f'find "{migration.name}"'):
        domain = link.source.raw.lookupByUUIDString(migration.uuid)
    errors: list[Exception] = []
    ended = threading.Event()

    def run() -> None:
        try:
            migrate(domain, link, migration.options, parameters, flags)
        except Exception as error:  # raised again in the caller's thread
            errors.append(error)
        finally:
            ended.set()

    threading.Thread(target=run, name="migration", daemon=True).start()
    try:
        _follow(domain, migration, ended, watch)
    except (VmplaceError, KeyboardInterrupt) as error:
        _cancel(domain, ended)
        if errors or isinstance(error, KeyboardInterrupt):  # else it was too late to cancel
            raise
    for failure in errors:
        hints = (hint for text, hint in _HINTS.items() if text in str(failure))
        with failing(f'migrate "{migration.name}"', next(hints, _LOG_HINT)):
            raise failure


def _follow(
    domain: Any, migration: Migration, ended: threading.Event, watch: Callable[[Progress], None]
) -> None:
    """Watch a job until it ends. Post-copy begins after one pass over memory, or at timeout."""
    options, began, switched = migration.options, time.monotonic(), False
    while not ended.wait(_POLL_SECONDS):
        late = 0 < options.timeout < time.monotonic() - began
        stats = {}
        with suppress(libvirt().libvirtError):  # the job has not begun, or has just ended
            stats = domain.jobStats()
            if (
                options.post_copy
                and not switched
                and (late or stats.get("memory_iteration", 0) > 1)
            ):
                domain.migrateStartPostCopy()
                switched = True
        if late and not options.post_copy:
            raise TimedOutError(
                f"{migration} was cancelled, as it took over {options.timeout} s",
                "raise --timeout, or pass --auto-converge or --post-copy for a busy guest",
            )
        watch(Progress(migration.name, stats.get("data_remaining", 0), stats.get("data_total", 0)))


def _cancel(domain: Any, ended: threading.Event) -> None:
    """Cancel a job. libvirt refuses before it has begun and in post-copy, so this keeps asking."""
    while not ended.is_set():
        with suppress(libvirt().libvirtError):
            domain.abortJob()
        ended.wait(_POLL_SECONDS)
