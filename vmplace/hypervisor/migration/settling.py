"""The steps before and after the job, which leave a domain on exactly one host.

`settle` goes by what the hosts show, so it serves after success, failure and a kill alike, and
may itself be interrupted and run again. No disk, NVRAM or TPM state is deleted.
"""

import shlex
import time
from collections.abc import Callable
from dataclasses import replace

from vmplace.domain.adopt import fingerprint
from vmplace.domain.read import parse_domain
from vmplace.errors import SystemFailureError, UnfinishedError
from vmplace.files import write_files
from vmplace.hypervisor.connection import Connection, failing
from vmplace.hypervisor.definitions import undefine
from vmplace.hypervisor.inventory import find_guest
from vmplace.hypervisor.lock import check_lock
from vmplace.hypervisor.migration import marks
from vmplace.hypervisor.migration.copies import Copy, Verdict, judge, observe
from vmplace.hypervisor.migration.job import post_copy_obstacle, resume_post_copy
from vmplace.hypervisor.migration.record import Migration, folder

WAIT_SECONDS = 60  # for libvirt to end a job that has lost its client


def set_out(source: Connection, destination: Connection, migration: Migration) -> None:
    """Write the records, and see that a boot of the source starts no second copy."""
    marks.keep_policy(source, migration.uuid)
    marks.save(source, destination, migration)
    _set_autostart(source, migration, False)


def call_off(source: Connection, destination: Connection, migration: Migration) -> None:
    """Undo `set_out`, where nothing else has been done."""
    _set_autostart(source, migration, True)
    marks.forget(source, destination, migration)


def settle(
    source: Connection, destination: Connection, migration: Migration, say: Callable[[str], None]
) -> Verdict:
    """Keep the copy that counts, and remove the other. Returns ARRIVED, STAYED or GONE."""
    verdict, here, there = _wait(source, destination, migration, say)
    check_lock(source)
    check_lock(destination)
    if verdict is Verdict.ARRIVED:
        if not migration.arrived:
            marks.save(source, destination, replace(migration, arrived=True))
        marks.note_arrival(source, destination, migration)
        if here in (Copy.HELD, Copy.PAUSED):
            with failing(f'end the paused copy of "{migration.name}" on {migration.source.name}'):
                source.raw.lookupByUUIDString(migration.uuid).destroy()
        _undefine(source, migration, say)
        _set_autostart(destination, migration, True)
    elif verdict is Verdict.STAYED:
        if there is Copy.STOPPED:
            _undefine(destination, migration, None)
        if here is Copy.HELD:
            with failing(f'resume "{migration.name}" on {migration.source.name}'):
                source.raw.lookupByUUIDString(migration.uuid).resume()
        _set_autostart(source, migration, True)
    elif verdict is not Verdict.GONE:
        raise _undecided(migration, verdict, here, there)
    return verdict


def _wait(
    source: Connection, destination: Connection, migration: Migration, say: Callable[[str], None]
) -> tuple[Verdict, Copy, Copy]:
    """A verdict counts once two readings in a row agree, as the hosts are read one by one."""
    deadline, last, resumed = time.monotonic() + WAIT_SECONDS, None, False
    while True:
        here = observe(source, migration, source=True)
        there = observe(destination, migration, source=False)
        verdict, late = judge(migration, here, there), time.monotonic() > deadline
        if (here, there) != last:
            last = here, there
        elif verdict is Verdict.SPLIT and not resumed:
            if obstacle := post_copy_obstacle(source, destination):
                raise UnfinishedError(
                    f"{migration} broke off in post-copy, and cannot be resumed: {obstacle}",
                    "destroy neither copy. Upgrade libvirt, which keeps its guests, and run this "
                    "again",
                )
            say(f'resuming the post-copy migration of "{migration.name}"')
            resumed = True
            try:
                resume_post_copy(source, destination, migration, lambda _: None)
            except SystemFailureError as error:
                say(error.message)
        elif verdict is not Verdict.UNDER_WAY or late:
            return verdict, here, there
        else:
            time.sleep(0.2)


def _set_autostart(connection: Connection, migration: Migration, on: bool) -> None:
    guest = find_guest(connection, migration.uuid) if migration.autostart else None
    if guest and guest.persistent and guest.autostart != on:
        check_lock(connection)
        with failing(f'set the autostart of "{migration.name}" on {connection.uri}'):
            connection.raw.lookupByUUIDString(migration.uuid).setAutostart(int(on))


def _undefine(
    connection: Connection, migration: Migration, say: Callable[[str], None] | None
) -> None:
    """With `say`, a definition that was edited during the migration is kept in a file."""
    guest = find_guest(connection, migration.uuid)
    if guest is None or not guest.persistent:
        return
    if guest.running:
        raise _undecided(migration, Verdict.UNCLEAR, Copy.RESTARTED, Copy.RUNNING)
    root = parse_domain(guest.xml, f'domain "{guest.name}"')
    if say and (digest := fingerprint(root)) != migration.fingerprint:
        path = folder() / f"{migration.uuid}.edited.{digest[:12]}.xml"
        write_files({path: guest.xml.decode()}, private=[path])
        say(f'"{guest.name}" was edited on {migration.source.name} meanwhile; that is now {path}')
    check_lock(connection)
    with failing(f'undefine "{guest.name}" on {connection.uri}'):
        undefine(connection, guest.uuid)


def _undecided(
    migration: Migration, verdict: Verdict, here: Copy, there: Copy
) -> SystemFailureError:
    name = shlex.quote(migration.name)
    hints = {
        Verdict.UNDER_WAY: f"run this again later, or cancel it: virsh domjobabort {name}",
        Verdict.SPLIT: "destroy neither copy. Mend the hosts' network, and run this again",
        Verdict.UNCLEAR: "see in each host's /var/log/libvirt/qemu which copy ran last. Remove the "
        f"other (virsh destroy {name}; virsh undefine --keep-nvram --keep-tpm {name}), resume the "
        "one that you keep if it is paused, and run this again",
    }
    return UnfinishedError(
        f"{migration} is not finished: on {migration.source.name} it is {here.value}, and on "
        f"{migration.destination.name} it is {there.value}. Neither copy was touched",
        hints[verdict],
    )
