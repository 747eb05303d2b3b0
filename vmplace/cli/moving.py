"""What `migrate` and `drain` share: options, the locks of two hosts, recovery and progress."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from vmplace.cli.options import forget_option, parsed, policy_option, yes_option
from vmplace.cli.output import confirm, notice, say
from vmplace.cli.recovery import recovering_terminal
from vmplace.errors import UsageError, VmplaceError
from vmplace.hypervisor.connection import connect, keep_alive, start_event_loop
from vmplace.hypervisor.history import folder_of
from vmplace.hypervisor.identity import identity_of
from vmplace.hypervisor.lock import SameHostError
from vmplace.hypervisor.migration import marks
from vmplace.hypervisor.migration.copies import Verdict
from vmplace.hypervisor.migration.job import Progress
from vmplace.hypervisor.migration.record import (
    Endpoint,
    Migration,
)
from vmplace.hypervisor.migration.settling import settle
from vmplace.model.migration import MigrationOptions
from vmplace.spec.scalars import parse_whole
from vmplace.workflow.migrate.migrating import Reporter, keep_off_others, whereabouts
from vmplace.workflow.migrate.moveplan import CrowdedOutError, OpenHost
from vmplace.workflow.migrate.unfinished import find_unfinished, forget_own, still_unfinished
from vmplace.workflow.recovery import changing

ATTEMPTS = 3  # at planning anew when a destination fills up meanwhile
UNTRIED = "a dry run does not try TLS or a tunnel; a real run does before any guest moves"
_BAR_WIDTH = 30


def _flag(name: str, text: str) -> Any:
    return click.option(name, is_flag=True, help=text)


def _paths(name: str, text: str) -> Any:
    field = f"{name[2:].replace('-', '_')}s"
    return click.option(name, field, multiple=True, metavar="PATH", help=f"{text} Repeatable.")


_OPTIONS = (
    _flag("--dry-run", "Check and show the plan, and change nothing."),
    _flag("--allocate-hugepages", "Grow the destination's pools of huge pages if they are short."),
    _flag("--auto-converge", "Slow down a guest that changes memory faster than it can be sent."),
    _flag(
        "--post-copy",
        "After one pass over its memory, run the guest on the destination and fetch the rest. "
        "It is lost if either host fails meanwhile.",
    ),
    _flag("--tls", "Encrypt by TLS only. By default, TLS is tried first and then a tunnel."),
    _flag("--plaintext", "Let memory and disks cross the network unencrypted."),
    _flag("--copy-storage", "Copy the image files that are not shared. The originals stay."),
    _paths("--copy-disk", "A disk to copy. A block device overwrites the destination's device."),
    _paths("--overwrite-disk", "A file on the destination that a copy may replace."),
    _flag(
        "--shared-storage", "Vouch that both hosts reach the same disks, where nothing proves it."
    ),
    _flag("--ignore-cpu", "Migrate a running guest even if the hosts' CPUs differ."),
    _flag("--peer-to-peer", "Let the source's daemon log in to the destination and migrate."),
    click.option(
        "--migrate-uri",
        metavar="URI",
        help="Where memory is sent, such as tcp://{host}-fast; {host} is the name in the fleet.",
    ),
    click.option(
        "--bandwidth",
        "bandwidth_mib",
        metavar="MIB",
        default="0",
        callback=parsed(parse_whole, 0, 10**7),
        help="The most MiB to send in a second. Default: no limit.",
    ),
    click.option(
        "--timeout",
        metavar="SECONDS",
        default="3600",
        show_default=True,
        callback=parsed(parse_whole, 0, 10**7),
        help="Cancel a migration after this long, or begin --post-copy. 0 is no limit.",
    ),
    forget_option,
    policy_option,
    yes_option,
)


def migration_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the shared options, and pass on those of the job as `options`."""

    @functools.wraps(command)
    def with_options(**values: Any) -> None:
        names = [field.name for field in dataclasses.fields(MigrationOptions)]
        given = {name: values.pop(name) for name in names if name in values}
        if given["tls"] and given["plaintext"]:
            raise UsageError("--tls encrypts, and --plaintext does not", "pass only one of the two")
        if given["copy_storage"] and given["shared_storage"]:
            raise UsageError(
                "a disk that is shared must not be copied",
                "pass only one of the two, or --shared-storage with --copy-disk for the others",
            )
        values["forget"] = values["forget"] or ()
        start_event_loop()  # before any connection is opened, or none can notice a dead host
        command(options=MigrationOptions(**given), **values)

    for option in reversed(_OPTIONS):
        option(with_options)
    return with_options


def towards(options: MigrationOptions, destination: Endpoint) -> MigrationOptions:
    """The options for one destination."""
    uri = options.migrate_uri and options.migrate_uri.replace("{host}", destination.name)
    return dataclasses.replace(options, migrate_uri=uri)


def _show_progress(name: str, progress: Progress | None) -> None:
    if not sys.stderr.isatty():
        return
    line = ""
    if progress and progress.total:
        done = 1 - progress.remaining / progress.total
        bar = ("#" * int(done * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
        line = f"{name} [{bar}] {done:4.0%}, {progress.remaining >> 20} MiB to go"
    click.echo(f"\r\033[K{line}", nl=False, err=True)


REPORTER = Reporter(notice, _show_progress)


@contextmanager
def opened(
    source: Endpoint, destination: Endpoint, *, yes: bool, dry_run: bool = False
) -> Iterator[tuple[OpenHost, OpenHost]]:
    """Both hosts, locked unless it is a dry run. All runs lock in one order, so none deadlock."""
    same = UsageError(f"{source.name} is both source and destination", "name another with --to")
    if folder_of(source.uri) == folder_of(destination.uri):
        raise same
    with ExitStack() as stack:
        hosts = []
        for end in (source, destination):
            connection = stack.enter_context(connect(end.uri, readonly=False, timeout=end.timeout))
            keep_alive(connection)
            hosts.append(OpenHost(end, connection))
        for host in () if dry_run else sorted(hosts, key=lambda h: identity_of(h.connection)):
            try:
                stack.enter_context(changing(host.endpoint.uri, recovering_terminal(yes=yes)))
            except SameHostError as error:
                raise same from error
        yield hosts[0], hosts[1]


def finish_earlier(
    asked: Collection[Endpoint],
    known: Collection[Endpoint],
    names: Collection[str] | None,
    *,
    yes: bool,
    dry_run: bool,
) -> None:
    """Finish the interrupted migrations that `find_unfinished` finds, whoever began them.

    One that cannot be finished is an error if its domain is among `names` (None is all), and
    else a notice.
    """
    for migration in find_unfinished(asked, known, names or ()):
        if dry_run:
            notice(f"{migration} has not finished; a real run would wait for it, or finish it")
            continue
        try:
            _finish(migration, yes, min(end.timeout for end in asked))
        except CrowdedOutError as error:
            notice(error.message)
        except VmplaceError as error:
            if names is None or migration.name in names:
                raise
            notice(f"{migration} could not be finished: {error.message}")


def _finish(found: Migration, yes: bool, timeout: int) -> None:
    ends = (dataclasses.replace(end, timeout=timeout) for end in (found.source, found.destination))
    with opened(*ends, yes=yes) as (source, destination):
        # A run that was still at work has ended by now, as it held the locks.
        connections = source.connection, destination.connection
        if (migration := still_unfinished(*connections, found)) is None:
            forget_own(found)
            return
        notice(f"{migration}, begun at {migration.time}, did not finish")
        confirm(f"Keep the copy of {migration.name} that ran last, and remove the other?", yes)
        verdict = settle(*connections, migration, notice)
        if verdict is Verdict.ARRIVED:
            keep_off_others(source, destination, migration, REPORTER)
        marks.forget(*connections, migration)
        say(f"finished it: {whereabouts(migration, verdict)}")
